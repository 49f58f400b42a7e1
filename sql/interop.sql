-- Import and export of other systems' sketches. Both use bytea, so that pg_sketch depends on no other extension.

CREATE FUNCTION hll_import(bytes bytea, hashed_as text) RETURNS sketch
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
COMMENT ON FUNCTION hll_import(bytea, text) IS 'a sketch from a value of postgresql-hll, DataSketches, Trino or Redis, whose keys were hashed as hashed_as';

CREATE FUNCTION hll_export(sketch sketch, regwidth integer DEFAULT 5, expthresh bigint DEFAULT -1, sparseon integer DEFAULT 1) RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100;
COMMENT ON FUNCTION hll_export(sketch, integer, bigint, integer) IS 'the sketch in postgresql-hll''s format';

CREATE FUNCTION hll_relabel(sketch sketch, hashed_as text) RETURNS sketch
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
COMMENT ON FUNCTION hll_relabel(sketch, text) IS 'the same sketch, with its key class changed to or from ''other''';

CREATE FUNCTION hll_export_as(sketch sketch, format text) RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100;
COMMENT ON FUNCTION hll_export_as(sketch, text) IS 'the sketch in the format ''datasketches'', ''trino'' or ''redis''';
