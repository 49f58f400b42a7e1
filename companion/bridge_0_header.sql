-- Every object that mentions a type of postgresql-hll, so that dropping that extension drops only these.

\echo Use "CREATE EXTENSION pg_sketch_hll_bridge" to load this file. \quit

-- postgresql-hll's schema precedes pg_sketch's in this script's search_path, so an object there could hide one of pg_sketch.
DO $$
DECLARE
    sketch_schema oid := (SELECT extnamespace FROM pg_extension WHERE extname = 'pg_sketch'::name);
BEGIN
    IF NOT pg_type_is_visible((SELECT oid FROM pg_type WHERE typnamespace = sketch_schema AND typname = 'sketch'::name)) OR EXISTS (
        SELECT FROM pg_proc WHERE pronamespace = sketch_schema AND proname::text ^@ 'hll_'::text AND NOT pg_function_is_visible(oid)
    ) THEN
        RAISE duplicate_object USING
            MESSAGE = 'cannot install pg_sketch_hll_bridge: objects in the schema of postgresql-hll hide objects of pg_sketch',
            HINT = 'Rename the type named sketch, or the hll_* function that has the signature of a pg_sketch function.';
    END IF;
END
$$;
