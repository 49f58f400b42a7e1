-- Updates the companion's 0.2.0 catalog to match a fresh 0.3.0 install. `make test-update` compares the two.

\echo Use "ALTER EXTENSION pg_sketch_hll UPDATE" to load this file. \quit

CREATE AGGREGATE sketch_citus.hll_add_agg(anycompatible, timestamptz, ttl_filter) (
    SFUNC = ttl_filter_agg_step, STYPE = internal, SSPACE = 8192, FINALFUNC = ttl_filter_agg_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE sketch_citus.hll_add_agg(anycompatible, timestamptz, ttl_filter) IS 'ttl_filter_agg, for Citus';

CREATE AGGREGATE sketch_citus.hll_union_agg(ttl_filter) (
    SFUNC = ttl_filter_merge_agg_step, STYPE = internal, SSPACE = 8192, FINALFUNC = ttl_filter_agg_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE sketch_citus.hll_union_agg(ttl_filter) IS 'ttl_filter_merge_agg, for Citus';

CREATE AGGREGATE sketch_citus.hll_union_agg(anycompatiblearray) (
    SFUNC = hll_agg_all_step, STYPE = internal, SSPACE = 512, FINALFUNC = hll_agg_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE sketch_citus.hll_union_agg(anycompatiblearray) IS 'hll_agg_all, for Citus';

CREATE AGGREGATE sketch_citus.hll_union_agg(anycompatiblearray, integer) (
    SFUNC = hll_agg_all_step, STYPE = internal, SSPACE = 4096, FINALFUNC = hll_agg_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE sketch_citus.hll_union_agg(anycompatiblearray, integer) IS 'hll_agg_all, for Citus';

CREATE AGGREGATE sketch_citus.hll_union_agg(anycompatiblearray, sketch) (
    SFUNC = hll_agg_all_step, STYPE = internal, SSPACE = 4096, FINALFUNC = hll_agg_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE sketch_citus.hll_union_agg(anycompatiblearray, sketch) IS 'hll_agg_all, for Citus';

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
