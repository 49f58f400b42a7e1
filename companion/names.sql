-- Aliases for the postgresql-hll functions that queries use to read sketches, and other engines' names for hll_count.
-- The planner inlines the functions.

\echo Use "CREATE EXTENSION pg_sketch_hll" to load this file. \quit

-- postgresql-hll fails if its schema contains a second hll_union_agg. The prefix pg_ is reserved.
CREATE SCHEMA sketch_hll;
COMMENT ON SCHEMA sketch_hll IS 'postgresql-hll''s names for reading sketches; add it to search_path';
GRANT USAGE ON SCHEMA sketch_hll TO PUBLIC;

-- Double precision, as in postgresql-hll, so that a ratio of two counts does not use integer division.
CREATE FUNCTION sketch_hll.hll_cardinality(sketch) RETURNS double precision
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN hll_estimate($1, 'mle'::text);
COMMENT ON FUNCTION sketch_hll.hll_cardinality(sketch) IS 'hll_estimate, as double precision';

CREATE OPERATOR sketch_hll.# (RIGHTARG = sketch, FUNCTION = sketch_hll.hll_cardinality);
COMMENT ON OPERATOR sketch_hll.# (NONE, sketch) IS 'hll_estimate, as double precision';

CREATE FUNCTION sketch_hll.hll_union(sketch, sketch) RETURNS sketch
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE RETURN hll_merge_strict($1, $2);
COMMENT ON FUNCTION sketch_hll.hll_union(sketch, sketch) IS 'hll_merge, but NULL if either sketch is NULL';

CREATE AGGREGATE sketch_hll.hll_union_agg(sketch) (
    SFUNC = hll_merge_agg_step, STYPE = internal, SSPACE = 4096, FINALFUNC = hll_union_agg_final, PARALLEL = SAFE,
    COMBINEFUNC = hll_merge_agg_combine, SERIALFUNC = hll_merge_agg_serial, DESERIALFUNC = pg_sketch_deserial,
    MSFUNC = hll_merge_window_push, MINVFUNC = hll_merge_window_pop, MSTYPE = internal, MFINALFUNC = hll_union_window_final
);
COMMENT ON AGGREGATE sketch_hll.hll_union_agg(sketch) IS 'hll_merge_agg, but NULL if there is no sketch';

-- TimescaleDB Toolkit has an approx_count_distinct(anyelement). With the same argument type, search_path chooses between
-- the two aggregates. With anycompatible, every call would be ambiguous.
CREATE AGGREGATE sketch_hll.approx_count_distinct(value anyelement) (
    SFUNC = hll_agg_step, STYPE = internal, SSPACE = 512, FINALFUNC = hll_count_final, PARALLEL = SAFE,
    COMBINEFUNC = hll_agg_combine, SERIALFUNC = hll_agg_serial, DESERIALFUNC = pg_sketch_deserial,
    MSFUNC = hll_window_push, MINVFUNC = hll_window_pop, MSTYPE = internal, MFINALFUNC = hll_count_window_final
);
COMMENT ON AGGREGATE sketch_hll.approx_count_distinct(anyelement) IS 'hll_count, under the name that other engines use';

CREATE AGGREGATE sketch_hll.approx_count_distinct(value anycompatible, log2m integer) (
    SFUNC = hll_agg_step, STYPE = internal, SSPACE = 4096, FINALFUNC = hll_count_final, PARALLEL = SAFE,
    COMBINEFUNC = hll_agg_combine, SERIALFUNC = hll_agg_serial, DESERIALFUNC = pg_sketch_deserial,
    MSFUNC = hll_window_push, MINVFUNC = hll_window_pop, MSTYPE = internal, MFINALFUNC = hll_count_window_final
);
COMMENT ON AGGREGATE sketch_hll.approx_count_distinct(anycompatible, integer) IS 'hll_count, under the name that other engines use';

CREATE AGGREGATE sketch_hll.approx_distinct(value anycompatible) (
    SFUNC = hll_agg_step, STYPE = internal, SSPACE = 512, FINALFUNC = hll_count_final, PARALLEL = SAFE,
    COMBINEFUNC = hll_agg_combine, SERIALFUNC = hll_agg_serial, DESERIALFUNC = pg_sketch_deserial,
    MSFUNC = hll_window_push, MINVFUNC = hll_window_pop, MSTYPE = internal, MFINALFUNC = hll_count_window_final
);
COMMENT ON AGGREGATE sketch_hll.approx_distinct(anycompatible) IS 'hll_count, under the name that other engines use';

CREATE AGGREGATE sketch_hll.approx_distinct(value anycompatible, log2m integer) (
    SFUNC = hll_agg_step, STYPE = internal, SSPACE = 4096, FINALFUNC = hll_count_final, PARALLEL = SAFE,
    COMBINEFUNC = hll_agg_combine, SERIALFUNC = hll_agg_serial, DESERIALFUNC = pg_sketch_deserial,
    MSFUNC = hll_window_push, MINVFUNC = hll_window_pop, MSTYPE = internal, MFINALFUNC = hll_count_window_final
);
COMMENT ON AGGREGATE sketch_hll.approx_distinct(anycompatible, integer) IS 'hll_count, under the name that other engines use';
