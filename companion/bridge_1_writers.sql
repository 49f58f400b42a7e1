
-- The cast and the overloads that let a statement written for an hll column run against a sketch column.

-- postgresql-hll's cast from bytea checks nothing. django-pg-hll sends zero bytes through it for an unset field, and
-- sends back the bytes that it read, which after the conversion are a sketch's (first byte 0x53).
CREATE FUNCTION sketch_hll.sketch_from_hll(hll) RETURNS sketch
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    RETURN CASE substr(hll_send($1), 1, 1)
        WHEN ''::bytea THEN hll_new(11, 'other'::text)
        WHEN '\x53'::bytea THEN hll_send($1)::sketch
        ELSE hll_import(hll_send($1), 'other'::text)
    END;
COMMENT ON FUNCTION sketch_hll.sketch_from_hll(hll) IS 'the hll value as a sketch of the key class ''other''';

-- COALESCE(sketch, hll) and CASE accept only an implicit cast. The cast also serves hll_union(sketch, hll).
CREATE CAST (hll AS sketch) WITH FUNCTION sketch_hll.sketch_from_hll(hll) AS IMPLICIT;
COMMENT ON CAST (hll AS sketch) IS 'imports the value with the key class ''other''';

-- Explicit only, because an export is never exact. Django's bulk_update casts its CASE expression to the field's type.
CREATE FUNCTION sketch_hll.hll_from_sketch(sketch) RETURNS hll
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN hll_export($1, 5, -1::bigint, 1)::hll;
COMMENT ON FUNCTION sketch_hll.hll_from_sketch(sketch) IS 'hll_export, as an hll value';
CREATE CAST (sketch AS hll) WITH FUNCTION sketch_hll.hll_from_sketch(sketch);
COMMENT ON CAST (sketch AS hll) IS 'hll_export, with postgresql-hll''s default parameters';

CREATE FUNCTION sketch_hll.merge_hll(sketch, hll) RETURNS sketch
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN hll_merge_strict($1, $2::sketch);
COMMENT ON FUNCTION sketch_hll.merge_hll(sketch, hll) IS 'support function of pg_sketch_hll_bridge';
CREATE OPERATOR sketch_hll.|| (LEFTARG = sketch, RIGHTARG = hll, FUNCTION = sketch_hll.merge_hll);
COMMENT ON OPERATOR sketch_hll.|| (sketch, hll) IS 'the union, or NULL if either operand is NULL';

CREATE FUNCTION sketch_hll.merge_hll(hll, sketch) RETURNS sketch
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN hll_merge_strict($1::sketch, $2);
COMMENT ON FUNCTION sketch_hll.merge_hll(hll, sketch) IS 'support function of pg_sketch_hll_bridge';
CREATE OPERATOR sketch_hll.|| (LEFTARG = hll, RIGHTARG = sketch, FUNCTION = sketch_hll.merge_hll);
COMMENT ON OPERATOR sketch_hll.|| (hll, sketch) IS 'the union, or NULL if either operand is NULL';

-- An overload on hll_hashval itself would make hll_add($1, hash) ambiguous for an untyped $1. With a domain,
-- postgresql-hll's function remains the closer match.
CREATE DOMAIN sketch_hll.hashval_operand AS hll_hashval;
COMMENT ON DOMAIN sketch_hll.hashval_operand IS 'an hll_hashval that is added to a sketch';

-- hll_insert is polymorphic, so a call by name would prefer another role's hll_insert(sketch, hll_hashval).
CREATE FUNCTION sketch_hll.hll_add(sketch, sketch_hll.hashval_operand) RETURNS sketch
    AS 'MODULE_PATHNAME', 'hll_insert' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION sketch_hll.hll_add(sketch, sketch_hll.hashval_operand) IS 'hll_insert, but NULL if either argument is NULL';
CREATE OPERATOR sketch_hll.|| (LEFTARG = sketch, RIGHTARG = sketch_hll.hashval_operand, FUNCTION = sketch_hll.hll_add);
COMMENT ON OPERATOR sketch_hll.|| (sketch, sketch_hll.hashval_operand) IS 'hll_insert, but NULL if either operand is NULL';

CREATE FUNCTION sketch_hll.hll_add_rev(sketch_hll.hashval_operand, sketch) RETURNS sketch
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN sketch_hll.hll_add($2, $1);
COMMENT ON FUNCTION sketch_hll.hll_add_rev(sketch_hll.hashval_operand, sketch) IS 'hll_add, with its arguments reversed';
CREATE OPERATOR sketch_hll.|| (LEFTARG = sketch_hll.hashval_operand, RIGHTARG = sketch, FUNCTION = sketch_hll.hll_add_rev);
COMMENT ON OPERATOR sketch_hll.|| (sketch_hll.hashval_operand, sketch) IS 'hll_insert, but NULL if either operand is NULL';

-- The parameters of a sketch, as pg_sketch_hll_compat reports them.
CREATE FUNCTION sketch_hll.hll_log2m(sketch) RETURNS integer
    AS 'MODULE_PATHNAME', 'hll_compat_log2m' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_log2m(sketch) IS 'the precision';
CREATE FUNCTION sketch_hll.hll_type(sketch) RETURNS integer
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    RETURN CASE WHEN hll_estimate($1, 'mle'::text) = 0 THEN 1 WHEN hll_stats($1) ->> 'mode'::text = 'tokens' THEN 2 ELSE 4 END;
COMMENT ON FUNCTION sketch_hll.hll_type(sketch) IS '1 if empty, 2 if the count is exact, otherwise 4';
CREATE FUNCTION sketch_hll.hll_regwidth(sketch) RETURNS integer
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN 5;
COMMENT ON FUNCTION sketch_hll.hll_regwidth(sketch) IS 'the default regwidth, 5';
CREATE FUNCTION sketch_hll.hll_sparseon(sketch) RETURNS integer
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION sketch_hll.hll_sparseon(sketch) IS 'the default sparseon, 1';
CREATE FUNCTION sketch_hll.hll_schema_version(sketch) RETURNS integer
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION sketch_hll.hll_schema_version(sketch) IS 'the only schema version, 1';
CREATE FUNCTION sketch_hll.hll_expthresh(sketch, OUT specified bigint, OUT effective bigint)
    AS 'MODULE_PATHNAME', 'hll_compat_expthresh' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_expthresh(sketch) IS '-1, and the greatest count that is exact';

-- The implicit cast makes pg_sketch's sketch || text a candidate for hll || text, which would then be ambiguous. These
-- exact matches keep the concatenation. They are in pg_catalog because the cast applies under every search_path.
CREATE FUNCTION sketch_hll.concatenate_text(hll, text) RETURNS text
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN textcat($1::text, $2);
COMMENT ON FUNCTION sketch_hll.concatenate_text(hll, text) IS 'support function of pg_sketch_hll_bridge';
CREATE OPERATOR pg_catalog.|| (LEFTARG = hll, RIGHTARG = text, FUNCTION = sketch_hll.concatenate_text);
COMMENT ON OPERATOR pg_catalog.|| (hll, text) IS 'concatenates as text';

CREATE FUNCTION sketch_hll.concatenate_text(text, hll) RETURNS text
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN textcat($1, $2::text);
COMMENT ON FUNCTION sketch_hll.concatenate_text(text, hll) IS 'support function of pg_sketch_hll_bridge';
CREATE OPERATOR pg_catalog.|| (LEFTARG = text, RIGHTARG = hll, FUNCTION = sketch_hll.concatenate_text);
COMMENT ON OPERATOR pg_catalog.|| (text, hll) IS 'concatenates as text';
