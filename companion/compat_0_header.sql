-- The names of postgresql-hll that pg_sketch_hll lacks.

\echo Use "CREATE EXTENSION pg_sketch_hll_compat" to load this file. \quit

-- This script runs as a superuser for any database owner. It qualifies every name but the type sketch, which is unique in
-- pg_sketch's schema; only pg_catalog precedes that schema in the script's search_path.

DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname OPERATOR(pg_catalog.=) 'hll'::pg_catalog.name) THEN
        RAISE EXCEPTION 'cannot install pg_sketch_hll_compat in a database that has the extension "hll"' USING
            ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = 'Both extensions define the types hll and hll_hashval, so search_path would decide which one a query uses.',
            HINT = 'Convert the hll columns with pg_sketch_hll_bridge, and then drop that extension and hll.';
    END IF;
END
$$;
