
-- The scalar functions and operators of hll. All are STRICT, as in postgresql-hll.

CREATE FUNCTION sketch_hll.hll_empty(
    log2m integer DEFAULT 11, regwidth integer DEFAULT 5, expthresh bigint DEFAULT -1, sparseon integer DEFAULT 1
) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_compat_empty' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_empty(integer, integer, bigint, integer) IS 'an empty sketch of hash values';

CREATE FUNCTION sketch_hll.hll_add(sketch_hll.hll, sketch_hll.hll_hashval) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_insert' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION sketch_hll.hll_add(sketch_hll.hll, sketch_hll.hll_hashval) IS 'adds a hash value';
CREATE OPERATOR sketch_hll.|| (LEFTARG = sketch_hll.hll, RIGHTARG = sketch_hll.hll_hashval, FUNCTION = sketch_hll.hll_add);
COMMENT ON OPERATOR sketch_hll.|| (sketch_hll.hll, sketch_hll.hll_hashval) IS 'adds a hash value';

CREATE FUNCTION sketch_hll.hll_add_rev(sketch_hll.hll_hashval, sketch_hll.hll) RETURNS sketch_hll.hll
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN sketch_hll.hll_add($2, $1);
COMMENT ON FUNCTION sketch_hll.hll_add_rev(sketch_hll.hll_hashval, sketch_hll.hll) IS 'adds a hash value';
CREATE OPERATOR sketch_hll.|| (LEFTARG = sketch_hll.hll_hashval, RIGHTARG = sketch_hll.hll, FUNCTION = sketch_hll.hll_add_rev);
COMMENT ON OPERATOR sketch_hll.|| (sketch_hll.hll_hashval, sketch_hll.hll) IS 'adds a hash value';

CREATE FUNCTION sketch_hll.hll_union(sketch_hll.hll, sketch_hll.hll) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_compat_union' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION sketch_hll.hll_union(sketch_hll.hll, sketch_hll.hll) IS 'the union of two values';
CREATE OPERATOR sketch_hll.|| (LEFTARG = sketch_hll.hll, RIGHTARG = sketch_hll.hll, FUNCTION = sketch_hll.hll_union);
COMMENT ON OPERATOR sketch_hll.|| (sketch_hll.hll, sketch_hll.hll) IS 'the union of two values';

-- Without these operators, || with text would be ambiguous.
CREATE FUNCTION sketch_hll.hll_reject_text(sketch_hll.hll, text) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'sketch_refuse_text' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_reject_text(sketch_hll.hll, text) IS 'support function of pg_sketch_hll_compat';
CREATE OPERATOR sketch_hll.|| (LEFTARG = sketch_hll.hll, RIGHTARG = text, FUNCTION = sketch_hll.hll_reject_text);
COMMENT ON OPERATOR sketch_hll.|| (sketch_hll.hll, text) IS 'raises an error';
CREATE FUNCTION sketch_hll.hll_reject_text(text, sketch_hll.hll) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'sketch_refuse_text' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_reject_text(text, sketch_hll.hll) IS 'support function of pg_sketch_hll_compat';
CREATE OPERATOR sketch_hll.|| (LEFTARG = text, RIGHTARG = sketch_hll.hll, FUNCTION = sketch_hll.hll_reject_text);
COMMENT ON OPERATOR sketch_hll.|| (text, sketch_hll.hll) IS 'raises an error';

CREATE FUNCTION sketch_hll.hll_cardinality(sketch_hll.hll) RETURNS double precision
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN sketch_hll.hll_cardinality($1::sketch);
COMMENT ON FUNCTION sketch_hll.hll_cardinality(sketch_hll.hll) IS 'hll_estimate, as double precision';
CREATE OPERATOR sketch_hll.# (RIGHTARG = sketch_hll.hll, FUNCTION = sketch_hll.hll_cardinality);
COMMENT ON OPERATOR sketch_hll.# (NONE, sketch_hll.hll) IS 'hll_estimate, as double precision';

CREATE FUNCTION sketch_hll.hll_log2m(sketch_hll.hll) RETURNS integer
    AS 'MODULE_PATHNAME', 'hll_compat_log2m' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_log2m(sketch_hll.hll) IS 'the precision';
CREATE FUNCTION sketch_hll.hll_type(sketch_hll.hll) RETURNS integer
    AS 'MODULE_PATHNAME', 'hll_compat_type' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_type(sketch_hll.hll) IS '1 if empty, 2 if the count is exact, otherwise 4';
CREATE FUNCTION sketch_hll.hll_expthresh(sketch_hll.hll, OUT specified bigint, OUT effective bigint)
    AS 'MODULE_PATHNAME', 'hll_compat_expthresh' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_expthresh(sketch_hll.hll) IS '-1, and the greatest count that is exact';
CREATE FUNCTION sketch_hll.hll_print(sketch_hll.hll) RETURNS cstring
    AS 'MODULE_PATHNAME', 'hll_compat_print' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_print(sketch_hll.hll) IS 'a one-line summary';

-- A sketch does not store these parameters. The results describe the value that hll_export returns by default.
CREATE FUNCTION sketch_hll.hll_regwidth(sketch_hll.hll) RETURNS integer
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN 5;
COMMENT ON FUNCTION sketch_hll.hll_regwidth(sketch_hll.hll) IS 'the default regwidth, 5';
CREATE FUNCTION sketch_hll.hll_sparseon(sketch_hll.hll) RETURNS integer
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION sketch_hll.hll_sparseon(sketch_hll.hll) IS 'the default sparseon, 1';
CREATE FUNCTION sketch_hll.hll_schema_version(sketch_hll.hll) RETURNS integer
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION sketch_hll.hll_schema_version(sketch_hll.hll) IS 'postgresql-hll''s only schema version, 1';

-- postgresql-hll's session settings. A sketch has none, so these functions accept only a request that changes nothing.

CREATE FUNCTION sketch_hll.hll_set_defaults(
    i_log2m integer, i_regwidth integer, i_expthresh bigint, i_sparseon integer,
    OUT o_log2m integer, OUT o_regwidth integer, OUT o_expthresh bigint, OUT o_sparseon integer
) LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- hll_empty validates the parameters.
    IF sketch_hll.hll_log2m(sketch_hll.hll_empty(i_log2m, i_regwidth, i_expthresh, i_sparseon)) <> 11 THEN
        RAISE EXCEPTION 'cannot change the default log2m from 11 to %', i_log2m USING
            ERRCODE = 'feature_not_supported',
            DETAIL = 'hll_empty and hll_add_agg are immutable, so their results cannot depend on the session.',
            HINT = format('Pass log2m in each call: hll_empty(%1$s), hll_add_agg(hash, %1$s).', i_log2m);
    END IF;
    SELECT 11, 5, -1, 1 INTO o_log2m, o_regwidth, o_expthresh, o_sparseon;
END
$$;
COMMENT ON FUNCTION sketch_hll.hll_set_defaults(integer, integer, bigint, integer) IS 'raises an error unless log2m is 11';

CREATE FUNCTION sketch_hll.hll_set_max_sparse(integer) RETURNS integer
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF $1 <> -1 THEN
        RAISE EXCEPTION 'cannot change the sparse threshold from -1 (automatic) to %', $1 USING
            ERRCODE = 'feature_not_supported',
            DETAIL = 'A sketch has one canonical encoding, which depends only on its precision and its keys.';
    END IF;
    RETURN -1;
END
$$;
COMMENT ON FUNCTION sketch_hll.hll_set_max_sparse(integer) IS 'raises an error unless the threshold is -1';

CREATE FUNCTION sketch_hll.hll_set_output_version(integer) RETURNS integer
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF $1 <> 1 THEN
        RAISE EXCEPTION 'output version must be 1, not %', $1 USING
            ERRCODE = 'feature_not_supported', DETAIL = 'postgresql-hll''s format has only one schema version.';
    END IF;
    RETURN 1;
END
$$;
COMMENT ON FUNCTION sketch_hll.hll_set_output_version(integer) IS 'raises an error unless the version is 1';
