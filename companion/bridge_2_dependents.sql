
-- Finds the objects that depend on postgresql-hll. An object is addressed as in pg_depend: catalog, OID and column number.

CREATE FUNCTION sketch_hll.find_direct_dependents(
    catalog_id oid, object_id oid, column_number integer, OUT classid oid, OUT objid oid, OUT objsubid integer
) RETURNS SETOF record LANGUAGE sql STABLE STRICT ROWS 3 SET search_path = pg_catalog, pg_temp AS $$
    -- A view stands for its query and its columns, an index for its columns, and a generated column for its expression.
    SELECT DISTINCT
        CASE WHEN coalesce(view_rule.ev_class, generated.attrelid) IS NULL THEN d.classid ELSE 'pg_class'::regclass::oid END,
        coalesce(view_rule.ev_class, generated.attrelid, d.objid),
        CASE WHEN relation.relkind IN ('v', 'm', 'i', 'I') THEN 0 ELSE coalesce(generated.attnum, d.objsubid) END
    FROM pg_depend d
    LEFT JOIN pg_class relation ON d.classid = 'pg_class'::regclass AND relation.oid = d.objid
    LEFT JOIN pg_rewrite view_rule ON d.classid = 'pg_rewrite'::regclass AND view_rule.oid = d.objid AND rulename = '_RETURN'
    LEFT JOIN pg_attrdef expression ON d.classid = 'pg_attrdef'::regclass AND expression.oid = d.objid
    LEFT JOIN pg_attribute generated ON attrelid = adrelid AND attnum = adnum AND attgenerated <> ''
    WHERE d.refclassid = catalog_id AND d.refobjid = object_id AND column_number IN (0, d.refobjsubid)
$$;
COMMENT ON FUNCTION sketch_hll.find_direct_dependents IS 'support function of pg_sketch_hll_bridge';

CREATE FUNCTION sketch_hll.find_dependents(
    catalog_id oid, object_id oid, column_number integer, OUT classid oid, OUT objid oid, OUT objsubid integer
) RETURNS SETOF record LANGUAGE sql STABLE STRICT ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE dependents AS (
        SELECT * FROM sketch_hll.find_direct_dependents(catalog_id, object_id, column_number)
        UNION
        SELECT child.* FROM dependents parent, sketch_hll.find_direct_dependents(parent.classid, parent.objid, parent.objsubid) child
    )
    SELECT * FROM dependents
$$;
COMMENT ON FUNCTION sketch_hll.find_dependents IS 'support function of pg_sketch_hll_bridge';

CREATE FUNCTION sketch_hll.is_hypertable(relation regclass) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('timescaledb_information.hypertables') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (
        SELECT FROM timescaledb_information.hypertables WHERE format('%I.%I', hypertable_schema, hypertable_name) = relation::text);
END $$;
COMMENT ON FUNCTION sketch_hll.is_hypertable IS 'support function of pg_sketch_hll_bridge';

-- Returns no row for an object that only exists as part of another, such as an array type or a TimescaleDB chunk's index.
CREATE FUNCTION sketch_hll.describe_object(catalog_id oid, object_id oid, column_number integer)
RETURNS TABLE (object_type text, object_name text)
LANGUAGE plpgsql STABLE STRICT ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object_schema text;
    aggregate_name text;
BEGIN
    SELECT type, identity, schema INTO object_type, object_name, object_schema
    FROM pg_identify_object(catalog_id, object_id, column_number);

    IF object_type = 'view' AND to_regclass('_timescaledb_catalog.continuous_agg') IS NOT NULL THEN
        SELECT format('%I.%I', user_view_schema, user_view_name) INTO aggregate_name
        FROM _timescaledb_catalog.continuous_agg
        WHERE object_name IN (format('%I.%I', user_view_schema, user_view_name), format('%I.%I', direct_view_schema, direct_view_name));
        IF FOUND THEN
            RETURN QUERY VALUES ('continuous aggregate', aggregate_name);
            RETURN;
        END IF;
    END IF;
    IF object_schema IN ('pg_toast', '_timescaledb_internal') OR object_name ~ '(^for| on) _timescaledb_internal\.' THEN
        RETURN;
    END IF;

    IF object_type = 'type' THEN
        IF EXISTS (SELECT FROM pg_depend WHERE classid = catalog_id AND objid = object_id AND deptype = 'i') THEN
            RETURN;
        END IF;
        SELECT CASE typtype WHEN 'd' THEN 'domain' ELSE 'type' END INTO object_type FROM pg_type WHERE oid = object_id;
    ELSIF object_type = 'table column' THEN
        SELECT CASE
            WHEN attgenerated <> '' THEN 'generated column'
            WHEN typcategory = 'A' THEN 'array column'
            WHEN typtype = 'd' THEN 'domain column'
            WHEN sketch_hll.is_hypertable(attrelid) THEN 'hypertable column'
            ELSE 'table column'
        END INTO object_type
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid WHERE attrelid = object_id AND attnum = column_number;
    END IF;
    RETURN NEXT;
END $$;
COMMENT ON FUNCTION sketch_hll.describe_object IS 'support function of pg_sketch_hll_bridge';

CREATE FUNCTION sketch_hll.hll_list_dependents() RETURNS TABLE (object_type text, object_name text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH members AS (
        SELECT classid, objid, extname
        FROM pg_depend JOIN pg_extension ON refclassid = 'pg_extension'::regclass AND refobjid = pg_extension.oid
        WHERE deptype = 'e'
    ), body_pattern AS (
        -- PostgreSQL records no dependencies for a function body that is a string.
        SELECT '\m(' || string_agg(DISTINCT proname, '|') || '|hll|hll_hashval)\M' AS pattern
        FROM members JOIN pg_proc ON classid = 'pg_proc'::regclass AND objid = pg_proc.oid
        WHERE extname = 'hll'
    )
    SELECT description.*
    FROM pg_extension,
        sketch_hll.find_dependents('pg_extension'::regclass, pg_extension.oid, 0) d,
        sketch_hll.describe_object(d.classid, d.objid, d.objsubid) description
    WHERE extname = 'hll' AND d.classid <> 'pg_extension'::regclass
        AND (d.classid, d.objid) NOT IN (SELECT classid, objid FROM members WHERE extname IN ('hll', 'pg_sketch_hll_bridge'))
        -- An inherited column is converted at its parent.
        AND NOT EXISTS (
            SELECT FROM pg_attribute
            WHERE d.classid = 'pg_class'::regclass AND attrelid = d.objid AND attnum = d.objsubid AND attinhcount > 0)
    UNION
    SELECT 'function body', pg_proc.oid::regprocedure::text
    FROM pg_proc JOIN pg_language ON pg_language.oid = prolang, body_pattern
    WHERE lanname NOT IN ('c', 'internal') AND prosrc ~* pattern
        AND ('pg_proc'::regclass::oid, pg_proc.oid) NOT IN (SELECT classid, objid FROM members)
    ORDER BY 1, 2
$$;
COMMENT ON FUNCTION sketch_hll.hll_list_dependents IS 'every object that depends on postgresql-hll or on a column of its types';
