
-- Converts an hll column to a sketch column. Every function runs with the caller's privileges. Those without a
-- search_path of their own use the one that hll_convert_column sets.

-- The column in the table and in each of its partitions and inheritance children.
CREATE FUNCTION sketch_hll.find_inherited_columns(relation regclass, column_name name) RETURNS SETOF pg_attribute
LANGUAGE sql STABLE STRICT ROWS 10 AS $$
    WITH RECURSIVE tables(table_id) AS (
        SELECT relation::oid UNION SELECT inhrelid FROM pg_inherits JOIN tables ON inhparent = table_id
    )
    SELECT pg_attribute.* FROM tables JOIN pg_attribute ON attrelid = table_id AND attname = column_name
$$;
COMMENT ON FUNCTION sketch_hll.find_inherited_columns IS 'support function of pg_sketch_hll_bridge';

CREATE FUNCTION sketch_hll.check_column_is_convertible(relation regclass, column_name name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    target pg_attribute;
    problem text;
BEGIN
    SELECT * INTO target FROM pg_attribute WHERE attrelid = relation AND attname = column_name AND NOT attisdropped;
    IF NOT FOUND THEN
        RAISE undefined_column USING MESSAGE = format('column %I of %s does not exist', column_name, relation);
    END IF;
    problem := CASE
        WHEN target.atttypid <> 'hll'::regtype THEN format('its type is %s, not hll', target.atttypid::regtype)
        WHEN target.attinhcount > 0 THEN 'it is inherited, so convert the parent table'
        WHEN target.attgenerated <> '' THEN 'it is a generated column'
        ELSE (
            SELECT format('%s is not an ordinary or partitioned table', attrelid::regclass)
            FROM sketch_hll.find_inherited_columns(relation, column_name) JOIN pg_class ON pg_class.oid = attrelid
            WHERE relkind NOT IN ('r', 'p') LIMIT 1)
    END;
    IF problem IS NOT NULL THEN
        RAISE wrong_object_type USING MESSAGE = format('cannot convert column %I of %s: %s', column_name, relation, problem);
    END IF;
END $$;
COMMENT ON FUNCTION sketch_hll.check_column_is_convertible IS 'support function of pg_sketch_hll_bridge';

-- Returns the views that depend on the column, each after the views that it reads. Raises an error that names every
-- dependent that neither ALTER TABLE nor build_view_statements can recreate.
CREATE FUNCTION sketch_hll.find_views_to_recreate(relation regclass, column_name name) RETURNS regclass[]
LANGUAGE plpgsql AS $$
DECLARE
    view_ids oid[];
    blocker_names text;
BEGIN
    WITH dependents AS (
        SELECT DISTINCT d.*, description.*, own_default.oid IS NOT NULL AS is_own_default
        FROM sketch_hll.find_inherited_columns(relation, column_name) c
        CROSS JOIN sketch_hll.find_dependents('pg_class'::regclass, c.attrelid, c.attnum) d
        CROSS JOIN sketch_hll.describe_object(d.classid, d.objid, d.objsubid) description
        LEFT JOIN pg_attrdef own_default
            ON d.classid = 'pg_attrdef'::regclass AND own_default.oid = d.objid AND (adrelid, adnum) = (c.attrelid, c.attnum)
    ), classified AS (
        SELECT *, CASE
            WHEN object_type = 'view' THEN NOT EXISTS (
                -- A view's copy could not have the same session, security labels or grantors.
                SELECT FROM pg_class v WHERE v.oid = objid AND (
                    v.relpersistence = 't'
                    OR EXISTS (SELECT FROM pg_seclabel WHERE classoid = classid AND objoid = v.oid)
                    OR EXISTS (SELECT FROM aclexplode(v.relacl) WHERE grantor <> v.relowner)
                    OR EXISTS (SELECT FROM pg_attribute, aclexplode(attacl) WHERE attrelid = v.oid AND grantor <> v.relowner)))
            ELSE is_own_default OR object_type IN ('index', 'table constraint', 'statistics object')
        END AS is_recreatable
        FROM dependents
    )
    SELECT array_agg(objid) FILTER (WHERE object_type = 'view'),
        string_agg(DISTINCT object_type || ' ' || object_name, ', ') FILTER (WHERE NOT is_recreatable)
    INTO view_ids, blocker_names FROM classified;

    IF blocker_names IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot convert column %I of %s because other objects depend on it', column_name, relation),
            DETAIL = format('These objects cannot be recreated automatically: %s.', blocker_names),
            HINT = 'In one transaction, drop them, convert the column and create them again. Copy the rows of a materialized '
                'view or continuous aggregate to a table first.';
    END IF;
    -- A view has more transitive dependents than any view that reads it.
    RETURN ARRAY(
        SELECT view_id::regclass FROM unnest(view_ids) view_id
        ORDER BY (SELECT count(*) FROM sketch_hll.find_dependents('pg_class'::regclass, view_id, 0)) DESC);
END $$;
COMMENT ON FUNCTION sketch_hll.find_views_to_recreate IS 'support function of pg_sketch_hll_bridge';

-- ALTER DEFAULT PRIVILEGES can add grants to a new view that the original did not have.
CREATE FUNCTION sketch_hll.revoke_view_privileges(view_id regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (
        SELECT format('REVOKE ALL ON %s FROM PUBLIC, %s', view_id, string_agg(DISTINCT grantee::regrole::text, ', '))
        FROM pg_class, aclexplode(acldefault('r', relowner) || relacl) WHERE pg_class.oid = view_id AND grantee <> 0);
END $$;
COMMENT ON FUNCTION sketch_hll.revoke_view_privileges IS 'support function of pg_sketch_hll_bridge';

CREATE FUNCTION sketch_hll.build_view_statements(view_id regclass) RETURNS text[] LANGUAGE sql STABLE STRICT AS $$
    SELECT ARRAY[
        format('CREATE VIEW %s %s AS %s', view_name, options.clause, pg_get_viewdef(view_id)),
        format('ALTER VIEW %s OWNER TO %s', view_name, relowner::regrole),
        format('COMMENT ON VIEW %s IS %L', view_name, obj_description(view_id, 'pg_class')),
        format('SELECT sketch_hll.revoke_view_privileges(%L)', view_name)
    ] || ARRAY(
        SELECT format('COMMENT ON COLUMN %s.%I IS %L', view_name, attname, description)
        FROM pg_attribute, col_description(view_id, attnum) description WHERE attrelid = view_id AND description IS NOT NULL
    ) || ARRAY(
        SELECT format(
            'GRANT %s %s ON %s TO %s %s', privilege_type, column_list, view_name,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM (
            SELECT '', coalesce(relacl, acldefault('r', relowner))
            UNION ALL
            SELECT format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = view_id
        ) privileges(column_list, acl), aclexplode(acl)
    )
    FROM pg_class, format('%s.%I', relnamespace::regnamespace, relname) view_name, LATERAL (
        SELECT 'WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')' FROM pg_options_to_table(reloptions)
    ) options(clause)
    WHERE pg_class.oid = view_id
$$;
COMMENT ON FUNCTION sketch_hll.build_view_statements IS 'support function of pg_sketch_hll_bridge';

-- Returns NULL if the column has no default. The value replaces the expression, which would depend on postgresql-hll.
CREATE FUNCTION sketch_hll.evaluate_default(relation regclass, column_name name) RETURNS sketch LANGUAGE plpgsql AS $$
DECLARE
    expression_tree pg_node_tree;
    default_value sketch;
BEGIN
    SELECT adbin INTO expression_tree FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
    WHERE adrelid = relation AND attname = column_name;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- pg_depend omits built-in functions, so the volatility comes from the expression's node tree.
    IF expression_tree::text ~ '\{(SQLVALUEFUNCTION|NEXTVALUEEXPR|COERCEVIAIO) ' OR EXISTS (
        SELECT FROM regexp_matches(expression_tree::text, ':(?:op)?funcid (\d+)', 'g') function_id
        JOIN pg_proc ON pg_proc.oid = function_id[1]::oid WHERE provolatile <> 'i'
    ) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot convert column %I of %s: its default is not a constant', column_name, relation),
            HINT = 'Drop the default, convert the column, and set a new default.';
    END IF;
    EXECUTE format('SELECT (%s)::hll::sketch', pg_get_expr(expression_tree, relation)) INTO default_value;
    RETURN default_value;
END $$;
COMMENT ON FUNCTION sketch_hll.evaluate_default IS 'support function of pg_sketch_hll_bridge';

-- The first statement sets the default of the whole hierarchy, and the others restore the children's own defaults.
CREATE FUNCTION sketch_hll.build_default_statements(relation regclass, column_name name, log2m integer) RETURNS text[]
LANGUAGE sql AS $$
    WITH defaults AS (
        SELECT attrelid::regclass AS table_id, CASE
            WHEN default_value IS NULL THEN 'DROP DEFAULT'
            WHEN hll_estimate(default_value) = 0 THEN format('SET DEFAULT hll_new(%s, ''other'')', log2m)
            ELSE format('SET DEFAULT %L', hll_reduce(default_value, log2m))
        END AS action
        FROM sketch_hll.find_inherited_columns(relation, column_name), sketch_hll.evaluate_default(attrelid, column_name) default_value
    )
    SELECT format('ALTER TABLE %s ALTER %I %s', relation, column_name, parent.action) || ARRAY(
        SELECT format('ALTER TABLE ONLY %s ALTER %I %s', table_id, column_name, action) FROM defaults WHERE action <> parent.action)
    FROM defaults parent WHERE table_id = relation
$$;
COMMENT ON FUNCTION sketch_hll.build_default_statements IS 'support function of pg_sketch_hll_bridge';

CREATE FUNCTION sketch_hll.infer_log2m(relation regclass, column_name name) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    declared_log2m integer := (
        SELECT substring(format_type(atttypid, atttypmod) FROM '\((\d+),[^(]*$')
        FROM pg_attribute WHERE attrelid = relation AND attname = column_name);
    nonempty_log2ms integer[];
    highest_log2m integer;
BEGIN
    IF declared_log2m IS NOT NULL THEN
        RETURN declared_log2m;
    END IF;
    EXECUTE format(
        'SELECT array_agg(DISTINCT hll_log2m(%1$I)) FILTER (WHERE hll_type(%1$I) > 1), max(hll_log2m(%1$I)) '
        'FROM %2$s WHERE length(hll_send(%1$I)) > 0',
        column_name, relation
    ) INTO nonempty_log2ms, highest_log2m;
    IF cardinality(nonempty_log2ms) > 1 THEN
        RAISE data_exception USING
            MESSAGE = format('cannot convert column %I of %s: its values differ in log2m: %s', column_name, relation, nonempty_log2ms),
            HINT = format('Pass log2m => %s to reduce every value to the lowest.', nonempty_log2ms[1]);
    END IF;
    RETURN coalesce(
        nonempty_log2ms[1], highest_log2m, (hll_stats(sketch_hll.evaluate_default(relation, column_name)) ->> 'precision')::integer, 11);
END $$;
COMMENT ON FUNCTION sketch_hll.infer_log2m IS 'support function of pg_sketch_hll_bridge';

-- TimescaleDB cannot change a column's type while a chunk is compressed. Returns the statements that compress them again.
CREATE FUNCTION sketch_hll.decompress_chunks(relation regclass) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    timescaledb_schema regnamespace := (SELECT extnamespace FROM pg_extension WHERE extname = 'timescaledb');
    chunk regclass;
    statements text[] := '{}';
BEGIN
    IF NOT sketch_hll.is_hypertable(relation) THEN
        RETURN statements;
    END IF;
    FOREACH chunk IN ARRAY ARRAY(
        SELECT format('%I.%I', chunk_schema, chunk_name) FROM timescaledb_information.chunks
        WHERE is_compressed AND to_regclass(format('%I.%I', hypertable_schema, hypertable_name)) = relation
    ) LOOP
        EXECUTE format('SELECT %s.decompress_chunk($1)', timescaledb_schema) USING chunk;
        statements := statements || format('SELECT %s.compress_chunk(%L::regclass)', timescaledb_schema, chunk);
    END LOOP;
    RETURN statements;
END $$;
COMMENT ON FUNCTION sketch_hll.decompress_chunks IS 'support function of pg_sketch_hll_bridge';

-- ALTER TABLE parses the column's indexes and constraints again. One that still calls postgresql-hll would be lost with it.
CREATE FUNCTION sketch_hll.check_constraints_are_independent(relation regclass, column_name name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    blocker_names text;
BEGIN
    SELECT string_agg(DISTINCT object_type || ' ' || object_name, ', ') INTO blocker_names
    FROM sketch_hll.find_inherited_columns(relation, column_name) c,
        sketch_hll.find_direct_dependents('pg_class'::regclass, c.attrelid, c.attnum) d,
        sketch_hll.describe_object(d.classid, d.objid, d.objsubid)
    WHERE object_type IN ('index', 'table constraint') AND EXISTS (
        SELECT FROM pg_depend used
        JOIN pg_depend member ON (member.classid, member.objid) = (used.refclassid, used.refobjid) AND member.deptype = 'e'
        JOIN pg_extension ON pg_extension.oid = member.refobjid
        WHERE (used.classid, used.objid) = (d.classid, d.objid) AND extname IN ('hll', 'pg_sketch_hll_bridge'));
    IF blocker_names IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot convert column %I of %s because other objects depend on it', column_name, relation),
            DETAIL = format('These objects would still depend on postgresql-hll: %s.', blocker_names),
            HINT = 'In one transaction, drop them, convert the column and create them with pg_sketch''s functions.';
    END IF;
END $$;
COMMENT ON FUNCTION sketch_hll.check_constraints_are_independent IS 'support function of pg_sketch_hll_bridge';

-- The conversion adds the extensions' schemas to search_path, where another role's overload could be the closest match
-- and would run with the caller's privileges. A role that is a member of the caller's role already has those privileges.
CREATE FUNCTION sketch_hll.check_names_are_not_overloaded(relation regclass, column_name name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    overload_names text;
BEGIN
    WITH used_names AS (
        SELECT proname::text FROM pg_proc WHERE pronamespace = 'sketch_hll'::regnamespace
        UNION
        SELECT identifier[1] FROM pg_proc, regexp_matches(prosrc, '([a-z0-9_]+)[(]', 'g') identifier
        WHERE pronamespace = 'sketch_hll'::regnamespace
    ), candidates(object_name, schema_id, owner_id) AS (
        SELECT 'function ' || oid::regprocedure::text, pronamespace, proowner FROM pg_proc WHERE proname IN (TABLE used_names)
        UNION ALL
        SELECT 'operator ' || oid::regoperator::text, oprnamespace, oprowner FROM pg_operator
        WHERE oprname IN ('=', '<>', '>', '~', '||', '#', '->>')
        UNION ALL
        SELECT 'type ' || oid::regtype::text, typnamespace, typowner FROM pg_type WHERE typname IN ('hll', 'sketch')
    )
    SELECT string_agg(object_name, ', ' ORDER BY object_name) INTO overload_names FROM candidates
    WHERE schema_id IN (SELECT extnamespace FROM pg_extension WHERE extname IN ('hll', 'pg_sketch'))
        AND NOT pg_has_role(owner_id, current_user, 'MEMBER');
    IF overload_names IS NOT NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('cannot convert column %I of %s: objects of other roles overload names that the conversion uses',
                column_name, relation),
            DETAIL = format('These objects could run with the privileges of role %I: %s.', current_user, overload_names),
            HINT = 'Convert the column as their owner, or move them to another schema first.';
    END IF;
END $$;
COMMENT ON FUNCTION sketch_hll.check_names_are_not_overloaded IS 'support function of pg_sketch_hll_bridge';

CREATE FUNCTION sketch_hll.hll_convert_column(relation regclass, column_name name, log2m integer DEFAULT NULL) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET extra_float_digits = 3 AS $$
DECLARE
    view_ids regclass[];
    view_id regclass;
    restore_statements text[] := '{}';
    statement text;
BEGIN
    IF relation IS NULL OR column_name IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'relation and column_name must not be NULL';
    END IF;
    PERFORM sketch_hll.check_names_are_not_overloaded(relation, column_name);
    -- With both extensions' names visible, definitions are printed unqualified and then resolve to the sketch overloads.
    -- The function's SET clause restores the caller's search_path.
    PERFORM set_config('search_path', format('pg_catalog, %s, sketch_hll, pg_temp', string_agg(extnamespace::regnamespace::text, ', ')), true)
    FROM pg_extension WHERE extname IN ('hll', 'pg_sketch');

    -- Citus cannot change a view or an extension after a parallel statement in the same transaction.
    PERFORM set_config('citus.multi_shard_modify_mode', 'sequential', true) FROM pg_extension WHERE extname = 'citus';

    IF (SELECT relkind IN ('r', 'p') FROM pg_class WHERE oid = relation) THEN
        EXECUTE format('LOCK TABLE %s IN ACCESS EXCLUSIVE MODE', relation);
    END IF;
    -- An older snapshot would miss the rows, views and grants that were committed before the lock was granted.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING MESSAGE = 'hll_convert_column requires the isolation level READ COMMITTED';
    END IF;
    PERFORM sketch_hll.check_column_is_convertible(relation, column_name);
    view_ids := sketch_hll.find_views_to_recreate(relation, column_name);
    log2m := coalesce(log2m, sketch_hll.infer_log2m(relation, column_name));

    restore_statements := sketch_hll.build_default_statements(relation, column_name, log2m);
    FOREACH view_id IN ARRAY view_ids LOOP
        restore_statements := restore_statements || sketch_hll.build_view_statements(view_id);
    END LOOP;
    IF cardinality(view_ids) > 0 THEN
        EXECUTE format('DROP VIEW %s', array_to_string(view_ids, ', '));
    END IF;
    restore_statements := restore_statements || sketch_hll.decompress_chunks(relation);

    EXECUTE format('ALTER TABLE %s ALTER %I DROP DEFAULT', relation, column_name);
    EXECUTE format('ALTER TABLE %1$s ALTER %2$I TYPE sketch(%3$s) USING %2$I::sketch', relation, column_name, log2m);
    PERFORM sketch_hll.check_constraints_are_independent(relation, column_name);
    -- hll_merge raises the error that names both key classes. It accepts NULL, and an empty sketch that has no class yet.
    EXECUTE format(
        'ALTER TABLE %s ADD CONSTRAINT %I CHECK (hll_merge(%I, hll_new(%s, ''other'')) IS NOT NULL)',
        relation, column_name || '_key_class', column_name, log2m);
    FOREACH statement IN ARRAY restore_statements LOOP
        EXECUTE statement;
    END LOOP;
    RETURN format('sketch(%s)', log2m);
END $$;
COMMENT ON FUNCTION sketch_hll.hll_convert_column IS 'converts an hll column to a sketch column, and returns the new type';
