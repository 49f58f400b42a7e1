-- Updates the 0.2.0 catalog to match a fresh 0.3.0 install. `make test-update` compares the two.
--
-- Users' views and columns depend on the objects of 0.2.0, so alter or replace those objects, and never drop them. This
-- script runs as a superuser for any database owner, in a schema that other roles may write to. The script therefore
-- contains only DDL with exact argument types: a query could call a shadowing overload.

\echo Use "ALTER EXTENSION pg_sketch UPDATE" to load this file. \quit

COMMENT ON AGGREGATE bloom_agg(anycompatible) IS 'a default filter of the values, at a rate of 1%';
COMMENT ON AGGREGATE bloom_agg(anycompatible, float8) IS 'a default filter of the values, at this rate';
CREATE FUNCTION bloom_table_create(name text, template ttl_filter, capacity bigint DEFAULT NULL, if_not_exists boolean DEFAULT false)
    RETURNS regclass AS 'MODULE_PATHNAME', 'bloom_table_create_expiring_bigint' LANGUAGE c;
COMMENT ON FUNCTION bloom_table_create(text, ttl_filter, bigint, boolean) IS 'creates an expiring filter table; capacity is required';

CREATE FUNCTION hll_template(key_type regtype, log2m integer DEFAULT 11) RETURNS sketch
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION hll_template(regtype, integer) IS 'an empty sketch that parses text as key_type';

COMMENT ON FUNCTION hll_merge(sketch, sketch) IS 'the union, in which a sparse sketch never lowers the precision';
COMMENT ON OPERATOR || (sketch, sketch) IS 'the union, in which a sparse sketch never lowers the precision';

-- The aggregates over the elements of arrays have the states of hll_agg.

CREATE FUNCTION hll_agg_all_step(internal, anycompatiblearray) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION hll_agg_all_step(internal, anycompatiblearray) IS 'support function of pg_sketch';
CREATE FUNCTION hll_agg_all_step(internal, anycompatiblearray, integer) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION hll_agg_all_step(internal, anycompatiblearray, integer) IS 'support function of pg_sketch';
CREATE FUNCTION hll_agg_all_step(internal, anycompatiblearray, sketch) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION hll_agg_all_step(internal, anycompatiblearray, sketch) IS 'support function of pg_sketch';
CREATE FUNCTION hll_window_push_all(internal, anycompatiblearray) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION hll_window_push_all(internal, anycompatiblearray) IS 'support function of pg_sketch';
CREATE FUNCTION hll_window_push_all(internal, anycompatiblearray, integer) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION hll_window_push_all(internal, anycompatiblearray, integer) IS 'support function of pg_sketch';
CREATE FUNCTION hll_window_push_all(internal, anycompatiblearray, sketch) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION hll_window_push_all(internal, anycompatiblearray, sketch) IS 'support function of pg_sketch';
CREATE FUNCTION hll_window_pop_all(internal, anycompatiblearray) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION hll_window_pop_all(internal, anycompatiblearray) IS 'support function of pg_sketch';
CREATE FUNCTION hll_window_pop_all(internal, anycompatiblearray, integer) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION hll_window_pop_all(internal, anycompatiblearray, integer) IS 'support function of pg_sketch';
CREATE FUNCTION hll_window_pop_all(internal, anycompatiblearray, sketch) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION hll_window_pop_all(internal, anycompatiblearray, sketch) IS 'support function of pg_sketch';

CREATE AGGREGATE hll_agg_all(vals anycompatiblearray) (
    SFUNC = hll_agg_all_step, STYPE = internal, SSPACE = 512, FINALFUNC = hll_agg_final, PARALLEL = SAFE,
    COMBINEFUNC = hll_agg_combine, SERIALFUNC = hll_agg_serial, DESERIALFUNC = pg_sketch_deserial,
    MSFUNC = hll_window_push_all, MINVFUNC = hll_window_pop_all, MSTYPE = internal, MFINALFUNC = hll_window_final
);
COMMENT ON AGGREGATE hll_agg_all(anycompatiblearray) IS 'a sketch of the arrays'' elements, at precision 11';

CREATE AGGREGATE hll_agg_all(vals anycompatiblearray, log2m integer) (
    SFUNC = hll_agg_all_step, STYPE = internal, SSPACE = 4096, FINALFUNC = hll_agg_final, PARALLEL = SAFE,
    COMBINEFUNC = hll_agg_combine, SERIALFUNC = hll_agg_serial, DESERIALFUNC = pg_sketch_deserial,
    MSFUNC = hll_window_push_all, MINVFUNC = hll_window_pop_all, MSTYPE = internal, MFINALFUNC = hll_window_final
);
COMMENT ON AGGREGATE hll_agg_all(anycompatiblearray, integer) IS 'a sketch of the arrays'' elements, with 2^log2m buckets';

CREATE AGGREGATE hll_agg_all(vals anycompatiblearray, template sketch) (
    SFUNC = hll_agg_all_step, STYPE = internal, SSPACE = 4096, FINALFUNC = hll_agg_final, PARALLEL = SAFE,
    COMBINEFUNC = hll_agg_combine, SERIALFUNC = hll_agg_serial, DESERIALFUNC = pg_sketch_deserial,
    MSFUNC = hll_window_push_all, MINVFUNC = hll_window_pop_all, MSTYPE = internal, MFINALFUNC = hll_window_final
);
COMMENT ON AGGREGATE hll_agg_all(anycompatiblearray, sketch) IS 'a sketch of the arrays'' elements, with the template''s precision and key class';

CREATE AGGREGATE hll_count_all(vals anycompatiblearray) (
    SFUNC = hll_agg_all_step, STYPE = internal, SSPACE = 512, FINALFUNC = hll_count_final, PARALLEL = SAFE,
    COMBINEFUNC = hll_agg_combine, SERIALFUNC = hll_agg_serial, DESERIALFUNC = pg_sketch_deserial,
    MSFUNC = hll_window_push_all, MINVFUNC = hll_window_pop_all, MSTYPE = internal, MFINALFUNC = hll_count_window_final
);
COMMENT ON AGGREGATE hll_count_all(anycompatiblearray) IS 'an estimate of the number of distinct elements in the arrays';

CREATE AGGREGATE hll_count_all(vals anycompatiblearray, log2m integer) (
    SFUNC = hll_agg_all_step, STYPE = internal, SSPACE = 4096, FINALFUNC = hll_count_final, PARALLEL = SAFE,
    COMBINEFUNC = hll_agg_combine, SERIALFUNC = hll_agg_serial, DESERIALFUNC = pg_sketch_deserial,
    MSFUNC = hll_window_push_all, MINVFUNC = hll_window_pop_all, MSTYPE = internal, MFINALFUNC = hll_count_window_final
);
COMMENT ON AGGREGATE hll_count_all(anycompatiblearray, integer) IS 'an estimate of the number of distinct elements in the arrays, from 2^log2m buckets';

-- Each row of an old table stays readable, so only the table definition changes. With the raised toast_tuple_target, new
-- rows are stored inline and uncompressed.
CREATE OR REPLACE FUNCTION bloom_table_upgrade(tbl regclass) RETURNS regclass
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old_key name;
    header record;
BEGIN
    IF tbl IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'tbl must not be NULL';
    END IF;
    EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE', tbl);
    IF (SELECT count(*) FROM pg_attribute WHERE attrelid = tbl AND attname IN ('slot', 'filter', 'slots', 'capacity')) < 4 THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a filter table', tbl);
    END IF;
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = tbl AND reloptions @> '{toast_tuple_target=8160}') THEN
        EXECUTE format('ALTER TABLE %s SET (toast_tuple_target = 8160)', tbl);
    END IF;
    SELECT conname INTO old_key FROM pg_constraint WHERE conrelid = tbl AND contype = 'p' AND conkey = '{1}';
    IF NOT FOUND THEN
        RETURN tbl;
    END IF;
    EXECUTE format('SELECT filter::text, slots, capacity::numeric FROM ONLY %s WHERE slot = -1', tbl) INTO header;
    IF header.slots IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a filter table', tbl), DETAIL = 'It lacks its header row, slot -1.';
    END IF;
    EXECUTE format(
        'ALTER TABLE %s DROP CONSTRAINT %I, ALTER filter DROP NOT NULL, ALTER filter SET DEFAULT %L,
            ALTER slots SET DEFAULT %s, ALTER capacity SET DEFAULT %L,
            ADD node integer NOT NULL DEFAULT 1, ADD seq bigint NOT NULL DEFAULT 0, ADD detail bytea,
            ADD CONSTRAINT %2$I PRIMARY KEY (slot, node, seq), RESET (fillfactor)',
        tbl, old_key, header.filter, header.slots, header.capacity);
    RETURN tbl;
END $$;
COMMENT ON FUNCTION bloom_table_upgrade(regclass) IS 'converts a filter table that an earlier release made, and keeps every value';

CREATE FUNCTION bloom_table_plan_write(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloom_table_plan_write(internal) IS 'support function of pg_sketch';

ALTER FUNCTION bloom_table_insert(regclass, anycompatible) CALLED ON NULL INPUT SUPPORT bloom_table_plan_write;
ALTER FUNCTION bloom_table_insert(regclass, anycompatible, timestamptz) CALLED ON NULL INPUT SUPPORT bloom_table_plan_write;
ALTER FUNCTION bloom_table_insert_all(regclass, anycompatiblearray) CALLED ON NULL INPUT SUPPORT bloom_table_plan_write;
ALTER FUNCTION bloom_table_insert_all(regclass, anycompatiblearray, timestamptz) CALLED ON NULL INPUT SUPPORT bloom_table_plan_write;
ALTER FUNCTION bloom_table_remove(regclass, anycompatible) CALLED ON NULL INPUT SUPPORT bloom_table_plan_write;
ALTER FUNCTION bloom_table_remove(regclass, anycompatible, timestamptz) CALLED ON NULL INPUT SUPPORT bloom_table_plan_write;
ALTER FUNCTION bloom_table_contains(regclass, anycompatible) CALLED ON NULL INPUT;
ALTER FUNCTION bloom_table_contains(regclass, anycompatible, timestamptz) CALLED ON NULL INPUT;
ALTER FUNCTION bloom_table_contains_each(regclass, anycompatiblearray) CALLED ON NULL INPUT;
ALTER FUNCTION bloom_table_contains_each(regclass, anycompatiblearray, timestamptz) CALLED ON NULL INPUT;
ALTER FUNCTION bloom_table_stats(regclass) CALLED ON NULL INPUT;
ALTER FUNCTION bloom_table_stats(regclass, timestamptz) CALLED ON NULL INPUT;

CREATE FUNCTION bloom_table_insert_if_absent(tbl regclass, value anycompatible) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c COST 1000 SUPPORT bloom_table_plan_write;
COMMENT ON FUNCTION bloom_table_insert_if_absent(regclass, anycompatible) IS 'inserts the value unless it is present, and tells whether it was new';

CREATE FUNCTION bloom_table_insert_all_if_absent(tbl regclass, vals anycompatiblearray) RETURNS boolean[]
    AS 'MODULE_PATHNAME' LANGUAGE c COST 10000 SUPPORT bloom_table_plan_write;
COMMENT ON FUNCTION bloom_table_insert_all_if_absent(regclass, anycompatiblearray) IS 'inserts each element unless it is present, and tells whether it was new';

CREATE FUNCTION bloom_table_purge(tbl regclass) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c COST 10000;
COMMENT ON FUNCTION bloom_table_purge(regclass) IS 'drops the entries that are expired, and returns their number';

CREATE FUNCTION bloom_table_insert_if_absent(tbl regclass, value anycompatible, at timestamptz) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c COST 1000 SUPPORT bloom_table_plan_write;
COMMENT ON FUNCTION bloom_table_insert_if_absent(regclass, anycompatible, timestamptz) IS 'inserts the value at that time unless it is present, and tells whether it was new';

CREATE FUNCTION bloom_table_insert_all_if_absent(tbl regclass, vals anycompatiblearray, at timestamptz) RETURNS boolean[]
    AS 'MODULE_PATHNAME' LANGUAGE c COST 10000 SUPPORT bloom_table_plan_write;
COMMENT ON FUNCTION bloom_table_insert_all_if_absent(regclass, anycompatiblearray, timestamptz) IS 'inserts each element at that time unless it is present, and tells whether it was new';

CREATE FUNCTION bloom_table_purge(tbl regclass, at timestamptz) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c COST 10000;
COMMENT ON FUNCTION bloom_table_purge(regclass, timestamptz) IS 'drops the entries that are expired at that time, and returns their number';

CREATE FUNCTION bloom_table_grow(tbl regclass, capacity float8) RETURNS regclass
    AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bloom_table_grow(regclass, float8) IS 'raises the capacity of a filter table, and keeps every value';

CREATE FUNCTION bloom_table_to_bloom(tbl regclass) RETURNS bloom
    AS 'MODULE_PATHNAME' LANGUAGE c COST 10000;
COMMENT ON FUNCTION bloom_table_to_bloom(regclass) IS 'the values of a filter table, as one filter';

CREATE FUNCTION bloom_table_to_ttl_filter(tbl regclass) RETURNS ttl_filter
    AS 'MODULE_PATHNAME' LANGUAGE c COST 10000;
COMMENT ON FUNCTION bloom_table_to_ttl_filter(regclass) IS 'the values of an expiring filter table, as one expiring filter';

CREATE FUNCTION hll_relabel(sketch sketch, hashed_as text) RETURNS sketch
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
COMMENT ON FUNCTION hll_relabel(sketch, text) IS 'the same sketch, with its key class changed to or from ''other''';

CREATE FUNCTION hll_export_as(sketch sketch, format text) RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100;
COMMENT ON FUNCTION hll_export_as(sketch, text) IS 'the sketch in the format ''datasketches'', ''trino'' or ''redis''';

COMMENT ON FUNCTION hll_import(bytea, text) IS 'a sketch from a value of postgresql-hll, DataSketches, Trino or Redis, whose keys were hashed as hashed_as';
