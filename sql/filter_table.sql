-- Filter tables: one filter shared by many writers.
--
-- Lookups are also VOLATILE, so that they see the keys that the same statement has inserted.
-- No function is STRICT, because a NULL table is an error. A NULL value or time gives NULL.

CREATE FUNCTION bloom_table_plan_lookup(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloom_table_plan_lookup(internal) IS 'support function of pg_sketch';

CREATE FUNCTION bloom_table_plan_write(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloom_table_plan_write(internal) IS 'support function of pg_sketch';

-- The two overloads without if_not_exists cannot be replaced by a DEFAULT: users' views may depend on them, so an update
-- script cannot drop them.
CREATE FUNCTION bloom_table_create(name text, template bloom) RETURNS regclass
    AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bloom_table_create(text, bloom) IS 'creates a table that holds one filter of this shape, spread over its rows';

CREATE FUNCTION bloom_table_create(name text, template ttl_filter, capacity float8) RETURNS regclass
    AS 'MODULE_PATHNAME', 'bloom_table_create_expiring' LANGUAGE c;
COMMENT ON FUNCTION bloom_table_create(text, ttl_filter, float8) IS 'creates a table that holds one expiring filter, for about this many live values';

CREATE FUNCTION bloom_table_insert(tbl regclass, value anycompatible) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c COST 1000 SUPPORT bloom_table_plan_write;
COMMENT ON FUNCTION bloom_table_insert(regclass, anycompatible) IS 'inserts the value, and tells atomically whether it was new';

CREATE FUNCTION bloom_table_insert_all(tbl regclass, vals anycompatiblearray) RETURNS boolean[]
    AS 'MODULE_PATHNAME' LANGUAGE c COST 10000 SUPPORT bloom_table_plan_write;
COMMENT ON FUNCTION bloom_table_insert_all(regclass, anycompatiblearray) IS 'inserts each element, and tells whether it was new';

CREATE FUNCTION bloom_table_remove(tbl regclass, value anycompatible) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c COST 1000 SUPPORT bloom_table_plan_write;
COMMENT ON FUNCTION bloom_table_remove(regclass, anycompatible) IS 'removes the value from a counting or expiring table, and tells whether it was there';

CREATE FUNCTION bloom_table_contains(tbl regclass, value anycompatible) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c COST 200 PARALLEL SAFE SUPPORT bloom_table_plan_lookup;
COMMENT ON FUNCTION bloom_table_contains(regclass, anycompatible) IS 'whether the value is probably there';

CREATE FUNCTION bloom_table_stats(tbl regclass) RETURNS jsonb
    AS 'MODULE_PATHNAME' LANGUAGE c COST 10000;
COMMENT ON FUNCTION bloom_table_stats(regclass) IS 'kind, rows, values, capacity, rates, key class and size';

CREATE FUNCTION bloom_table_contains_each(tbl regclass, vals anycompatiblearray) RETURNS boolean[]
    AS 'MODULE_PATHNAME' LANGUAGE c COST 2000 PARALLEL SAFE SUPPORT bloom_table_plan_lookup;
COMMENT ON FUNCTION bloom_table_contains_each(regclass, anycompatiblearray) IS 'whether each element is probably there';

CREATE FUNCTION bloom_table_create(name text, template bloom, if_not_exists boolean) RETURNS regclass
    AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bloom_table_create(text, bloom, boolean) IS 'creates a filter table, unless asked to keep one of this name and shape';

CREATE FUNCTION bloom_table_create(name text, template ttl_filter, capacity float8, if_not_exists boolean) RETURNS regclass
    AS 'MODULE_PATHNAME', 'bloom_table_create_expiring' LANGUAGE c;
COMMENT ON FUNCTION bloom_table_create(text, ttl_filter, float8, boolean) IS 'creates an expiring filter table, unless asked to keep one of this name and shape';

-- A call that omits capacity resolves to this overload, whose error names the argument. Its capacity is a bigint so that
-- other calls stay unambiguous: PostgreSQL prefers float8 for every other numeric type, and for an untyped parameter.
CREATE FUNCTION bloom_table_create(name text, template ttl_filter, capacity bigint DEFAULT NULL, if_not_exists boolean DEFAULT false)
    RETURNS regclass AS 'MODULE_PATHNAME', 'bloom_table_create_expiring_bigint' LANGUAGE c;
COMMENT ON FUNCTION bloom_table_create(text, ttl_filter, bigint, boolean) IS 'creates an expiring filter table; capacity is required';

-- Overloads with an explicit time, for expiring tables.

CREATE FUNCTION bloom_table_insert(tbl regclass, value anycompatible, at timestamptz) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c COST 1000 SUPPORT bloom_table_plan_write;
COMMENT ON FUNCTION bloom_table_insert(regclass, anycompatible, timestamptz) IS 'inserts the value at that time, and tells whether it was new';

CREATE FUNCTION bloom_table_insert_all(tbl regclass, vals anycompatiblearray, at timestamptz) RETURNS boolean[]
    AS 'MODULE_PATHNAME' LANGUAGE c COST 10000 SUPPORT bloom_table_plan_write;
COMMENT ON FUNCTION bloom_table_insert_all(regclass, anycompatiblearray, timestamptz) IS 'inserts each element at that time, and tells whether it was new';

CREATE FUNCTION bloom_table_remove(tbl regclass, value anycompatible, at timestamptz) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c COST 1000 SUPPORT bloom_table_plan_write;
COMMENT ON FUNCTION bloom_table_remove(regclass, anycompatible, timestamptz) IS 'removes the value, and tells whether it was there at that time';

CREATE FUNCTION bloom_table_contains(tbl regclass, value anycompatible, at timestamptz) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c COST 200 PARALLEL SAFE SUPPORT bloom_table_plan_lookup;
COMMENT ON FUNCTION bloom_table_contains(regclass, anycompatible, timestamptz) IS 'whether the value is probably there at that time';

CREATE FUNCTION bloom_table_contains_each(tbl regclass, vals anycompatiblearray, at timestamptz) RETURNS boolean[]
    AS 'MODULE_PATHNAME' LANGUAGE c COST 2000 PARALLEL SAFE SUPPORT bloom_table_plan_lookup;
COMMENT ON FUNCTION bloom_table_contains_each(regclass, anycompatiblearray, timestamptz) IS 'whether each element is probably there at that time';

CREATE FUNCTION bloom_table_stats(tbl regclass, at timestamptz) RETURNS jsonb
    AS 'MODULE_PATHNAME' LANGUAGE c COST 10000;
COMMENT ON FUNCTION bloom_table_stats(regclass, timestamptz) IS 'kind, rows, values at that time, capacity, rates, key class and size';

-- Each row of an old table stays readable, so only the table definition changes. With the raised toast_tuple_target, new
-- rows are stored inline and uncompressed.
CREATE FUNCTION bloom_table_upgrade(tbl regclass) RETURNS regclass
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
