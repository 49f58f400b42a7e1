
-- The aggregates of hll. The support functions are pg_sketch's, declared again with this extension's types and schema.
-- The fused scan recognizes them by their C symbols.

CREATE FUNCTION sketch_hll.pg_sketch_deserial(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'pg_sketch_deserial' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.pg_sketch_deserial(bytea, internal) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_agg_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_agg_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_agg_combine(internal, internal) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_agg_serial(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'hll_agg_serial' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_agg_serial(internal) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_add_agg_final(internal) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_add_agg_final' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_add_agg_final(internal) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_add_window_final(internal) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_add_window_final' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_add_window_final(internal) IS 'support function of pg_sketch_hll_compat';

CREATE FUNCTION sketch_hll.hll_agg_step(internal, sketch_hll.hll_hashval) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_agg_step' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT pg_sketch_load;
COMMENT ON FUNCTION sketch_hll.hll_agg_step(internal, sketch_hll.hll_hashval) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_window_push(internal, sketch_hll.hll_hashval) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_window_push' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_window_push(internal, sketch_hll.hll_hashval) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_window_pop(internal, sketch_hll.hll_hashval) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_window_pop' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_window_pop(internal, sketch_hll.hll_hashval) IS 'support function of pg_sketch_hll_compat';
CREATE AGGREGATE sketch_hll.hll_add_agg(sketch_hll.hll_hashval) (
    SFUNC = sketch_hll.hll_agg_step, STYPE = internal, SSPACE = 512, FINALFUNC = sketch_hll.hll_add_agg_final, PARALLEL = SAFE,
    COMBINEFUNC = sketch_hll.hll_agg_combine, SERIALFUNC = sketch_hll.hll_agg_serial,
    DESERIALFUNC = sketch_hll.pg_sketch_deserial, MSTYPE = internal, MSFUNC = sketch_hll.hll_window_push,
    MINVFUNC = sketch_hll.hll_window_pop, MFINALFUNC = sketch_hll.hll_add_window_final
);
COMMENT ON AGGREGATE sketch_hll.hll_add_agg(sketch_hll.hll_hashval) IS 'a sketch of hash values, or NULL if there is no row';

CREATE FUNCTION sketch_hll.hll_agg_step(internal, sketch_hll.hll_hashval, integer) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_agg_step' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT pg_sketch_load;
COMMENT ON FUNCTION sketch_hll.hll_agg_step(internal, sketch_hll.hll_hashval, integer) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_window_push(internal, sketch_hll.hll_hashval, integer) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_window_push' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_window_push(internal, sketch_hll.hll_hashval, integer) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_window_pop(internal, sketch_hll.hll_hashval, integer) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_window_pop' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_window_pop(internal, sketch_hll.hll_hashval, integer) IS 'support function of pg_sketch_hll_compat';
CREATE AGGREGATE sketch_hll.hll_add_agg(sketch_hll.hll_hashval, integer) (
    SFUNC = sketch_hll.hll_agg_step, STYPE = internal, SSPACE = 4096, FINALFUNC = sketch_hll.hll_add_agg_final, PARALLEL = SAFE,
    COMBINEFUNC = sketch_hll.hll_agg_combine, SERIALFUNC = sketch_hll.hll_agg_serial,
    DESERIALFUNC = sketch_hll.pg_sketch_deserial, MSTYPE = internal, MSFUNC = sketch_hll.hll_window_push,
    MINVFUNC = sketch_hll.hll_window_pop, MFINALFUNC = sketch_hll.hll_add_window_final
);
COMMENT ON AGGREGATE sketch_hll.hll_add_agg(sketch_hll.hll_hashval, integer) IS 'a sketch of hash values, or NULL if there is no row';

CREATE FUNCTION sketch_hll.hll_agg_step(internal, sketch_hll.hll_hashval, integer, integer) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_agg_step' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT pg_sketch_load;
COMMENT ON FUNCTION sketch_hll.hll_agg_step(internal, sketch_hll.hll_hashval, integer, integer) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_window_push(internal, sketch_hll.hll_hashval, integer, integer) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_window_push' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_window_push(internal, sketch_hll.hll_hashval, integer, integer) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_window_pop(internal, sketch_hll.hll_hashval, integer, integer) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_window_pop' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_window_pop(internal, sketch_hll.hll_hashval, integer, integer) IS 'support function of pg_sketch_hll_compat';
CREATE AGGREGATE sketch_hll.hll_add_agg(sketch_hll.hll_hashval, integer, integer) (
    SFUNC = sketch_hll.hll_agg_step, STYPE = internal, SSPACE = 4096, FINALFUNC = sketch_hll.hll_add_agg_final, PARALLEL = SAFE,
    COMBINEFUNC = sketch_hll.hll_agg_combine, SERIALFUNC = sketch_hll.hll_agg_serial,
    DESERIALFUNC = sketch_hll.pg_sketch_deserial, MSTYPE = internal, MSFUNC = sketch_hll.hll_window_push,
    MINVFUNC = sketch_hll.hll_window_pop, MFINALFUNC = sketch_hll.hll_add_window_final
);
COMMENT ON AGGREGATE sketch_hll.hll_add_agg(sketch_hll.hll_hashval, integer, integer) IS 'a sketch of hash values, or NULL if there is no row';

CREATE FUNCTION sketch_hll.hll_agg_step(internal, sketch_hll.hll_hashval, integer, integer, bigint) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_agg_step' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT pg_sketch_load;
COMMENT ON FUNCTION sketch_hll.hll_agg_step(internal, sketch_hll.hll_hashval, integer, integer, bigint) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_window_push(internal, sketch_hll.hll_hashval, integer, integer, bigint) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_window_push' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_window_push(internal, sketch_hll.hll_hashval, integer, integer, bigint) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_window_pop(internal, sketch_hll.hll_hashval, integer, integer, bigint) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_window_pop' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_window_pop(internal, sketch_hll.hll_hashval, integer, integer, bigint) IS 'support function of pg_sketch_hll_compat';
CREATE AGGREGATE sketch_hll.hll_add_agg(sketch_hll.hll_hashval, integer, integer, bigint) (
    SFUNC = sketch_hll.hll_agg_step, STYPE = internal, SSPACE = 4096, FINALFUNC = sketch_hll.hll_add_agg_final, PARALLEL = SAFE,
    COMBINEFUNC = sketch_hll.hll_agg_combine, SERIALFUNC = sketch_hll.hll_agg_serial,
    DESERIALFUNC = sketch_hll.pg_sketch_deserial, MSTYPE = internal, MSFUNC = sketch_hll.hll_window_push,
    MINVFUNC = sketch_hll.hll_window_pop, MFINALFUNC = sketch_hll.hll_add_window_final
);
COMMENT ON AGGREGATE sketch_hll.hll_add_agg(sketch_hll.hll_hashval, integer, integer, bigint) IS 'a sketch of hash values, or NULL if there is no row';

CREATE FUNCTION sketch_hll.hll_agg_step(internal, sketch_hll.hll_hashval, integer, integer, bigint, integer) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_agg_step' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT pg_sketch_load;
COMMENT ON FUNCTION sketch_hll.hll_agg_step(internal, sketch_hll.hll_hashval, integer, integer, bigint, integer) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_window_push(internal, sketch_hll.hll_hashval, integer, integer, bigint, integer) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_window_push' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_window_push(internal, sketch_hll.hll_hashval, integer, integer, bigint, integer) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_window_pop(internal, sketch_hll.hll_hashval, integer, integer, bigint, integer) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_window_pop' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_window_pop(internal, sketch_hll.hll_hashval, integer, integer, bigint, integer) IS 'support function of pg_sketch_hll_compat';
CREATE AGGREGATE sketch_hll.hll_add_agg(sketch_hll.hll_hashval, integer, integer, bigint, integer) (
    SFUNC = sketch_hll.hll_agg_step, STYPE = internal, SSPACE = 4096, FINALFUNC = sketch_hll.hll_add_agg_final, PARALLEL = SAFE,
    COMBINEFUNC = sketch_hll.hll_agg_combine, SERIALFUNC = sketch_hll.hll_agg_serial,
    DESERIALFUNC = sketch_hll.pg_sketch_deserial, MSTYPE = internal, MSFUNC = sketch_hll.hll_window_push,
    MINVFUNC = sketch_hll.hll_window_pop, MFINALFUNC = sketch_hll.hll_add_window_final
);
COMMENT ON AGGREGATE sketch_hll.hll_add_agg(sketch_hll.hll_hashval, integer, integer, bigint, integer) IS 'a sketch of hash values, or NULL if there is no row';

CREATE FUNCTION sketch_hll.hll_merge_agg_step(internal, sketch_hll.hll) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_merge_agg_step' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10 SUPPORT pg_sketch_load;
COMMENT ON FUNCTION sketch_hll.hll_merge_agg_step(internal, sketch_hll.hll) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_merge_window_push(internal, sketch_hll.hll) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_merge_window_push' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION sketch_hll.hll_merge_window_push(internal, sketch_hll.hll) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_merge_window_pop(internal, sketch_hll.hll) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_merge_window_pop' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION sketch_hll.hll_merge_window_pop(internal, sketch_hll.hll) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_merge_agg_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'hll_merge_agg_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_merge_agg_combine(internal, internal) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_merge_agg_serial(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'hll_merge_agg_serial' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_merge_agg_serial(internal) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_union_agg_final(internal) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_union_agg_final' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_union_agg_final(internal) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_union_window_final(internal) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_union_window_final' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_union_window_final(internal) IS 'support function of pg_sketch_hll_compat';
CREATE AGGREGATE sketch_hll.hll_union_agg(sketch_hll.hll) (
    SFUNC = sketch_hll.hll_merge_agg_step, STYPE = internal, SSPACE = 4096, FINALFUNC = sketch_hll.hll_union_agg_final, PARALLEL = SAFE,
    COMBINEFUNC = sketch_hll.hll_merge_agg_combine, SERIALFUNC = sketch_hll.hll_merge_agg_serial,
    DESERIALFUNC = sketch_hll.pg_sketch_deserial, MSTYPE = internal, MSFUNC = sketch_hll.hll_merge_window_push,
    MINVFUNC = sketch_hll.hll_merge_window_pop, MFINALFUNC = sketch_hll.hll_union_window_final
);
COMMENT ON AGGREGATE sketch_hll.hll_union_agg(sketch_hll.hll) IS 'the union of the values, or NULL if there is none';
