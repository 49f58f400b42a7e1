"""Dumps the extension's catalog entries with names instead of OIDs, so that two databases can be compared.

The column list is read from the server, so new attributes and object types are covered automatically.
"""

from typing import Any

from psycopg import sql

from tests.support.harness import Session

# pg_sketch and its companions, their members, and the members' dependent objects, such as an operator class's entries.
OBJECTS_QUERY = """
    WITH RECURSIVE objects(classid, objid) AS (
        SELECT tableoid, oid FROM pg_extension WHERE starts_with(extname, 'pg_sketch')
        UNION
        SELECT d.classid, d.objid FROM pg_depend d JOIN objects o ON (d.refclassid, d.refobjid) = (o.classid, o.objid)
        WHERE d.deptype IN ('e', 'i', 'a')
    )
    SELECT classid::regclass::text, array_agg(objid) FROM objects GROUP BY classid
"""

COLUMNS_QUERY = """
    SELECT attname, atttypid = 'pg_node_tree'::regtype, pktable::text, is_array
    FROM pg_attribute LEFT JOIN pg_get_catalog_foreign_keys()
        ON fktable = attrelid AND fkcols = ARRAY[attname::text] AND pkcols = '{oid}'
    WHERE attrelid = %s::regclass AND attnum > 0 AND attname <> 'oid'
"""

DEPENDENCIES_QUERY = """
    SELECT pg_describe_object(tableoid, oid, 0), obj_description(oid, tableoid::regclass::text), ARRAY(
        SELECT concat(deptype, ' ', pg_describe_object(refclassid, refobjid, refobjsubid))
        FROM pg_depend WHERE classid = entry.tableoid AND objid = entry.oid GROUP BY 1 ORDER BY 1
    )
    FROM {} entry WHERE oid = ANY (%s::oid[])
"""

# For each catalog, the catalogs that store more attributes of its objects, and their foreign key columns.
DETAIL_CATALOGS = {
    "pg_proc": [("pg_aggregate", "aggfnoid")],
    "pg_type": [("pg_enum", "enumtypid"), ("pg_range", "rngtypid")],
    "pg_class": [("pg_attribute", "attrelid"), ("pg_index", "indexrelid")],
}

# A parse tree contains OIDs and script offsets, so the comparison uses the deparsed SQL.
DEPARSE_EXPRESSIONS = {"proargdefaults": "pg_get_function_arguments(oid)", "prosqlbody": "pg_get_function_sqlbody(oid)"}

# The object's description, the attribute's name, and the attribute's value.
CatalogEntry = tuple[str, str, str]


def build_column_expression(column: str, is_tree: bool, target: str | None, is_array: bool) -> sql.Composable:
    """Returns an expression that formats `column` without OIDs. `target` is the referenced catalog, if any."""
    name = sql.Identifier(column)
    if is_tree and column in DEPARSE_EXPRESSIONS:
        return sql.SQL(DEPARSE_EXPRESSIONS[column])
    if target is None:
        return sql.SQL("{}::text").format(name)
    describe = "pg_describe_object({target}::regclass, nullif(id::oid, 0), 0)"
    ids = "unnest({name}::oid[])" if is_array else "unnest(ARRAY[{name}])"
    return sql.SQL(f"ARRAY(SELECT {describe} FROM {ids} id)").format(target=sql.Literal(target), name=name)


def fetch_attributes(db: Session, catalog_name: str, oids: list[int], table: str, key: str) -> set[CatalogEntry]:
    """Returns every column of the rows of `table` whose `key` is in `oids`, which are objects of `catalog_name`."""
    columns: list[Any] = db.fetch_all(COLUMNS_QUERY, table)
    query = sql.SQL(
        "SELECT pg_describe_object(%s::regclass, {key}, 0), {values} FROM {table} WHERE {key} = ANY (%s::oid[])"
    )
    values = sql.SQL(", ").join(build_column_expression(*column) for column in columns)
    text = query.format(key=sql.Identifier(key), values=values, table=sql.Identifier(table)).as_string(db.connection)
    return {
        (name, column, str(value))
        for name, *row in db.fetch_all(text, catalog_name, oids)
        for (column, *_), value in zip(columns, row, strict=True)
    }


def dump_catalog(db: Session) -> set[CatalogEntry]:
    entries: set[CatalogEntry] = set()
    for catalog_name, oids in db.fetch_all(OBJECTS_QUERY):
        for table, key in [(catalog_name, "oid"), *DETAIL_CATALOGS.get(catalog_name, [])]:
            entries |= fetch_attributes(db, catalog_name, oids, table, key)
        dependencies_query = sql.SQL(DEPENDENCIES_QUERY).format(sql.Identifier(catalog_name)).as_string(db.connection)
        for name, comment, dependencies in db.fetch_all(dependencies_query, oids):
            entries |= {(name, "comment", str(comment)), (name, "dependencies", str(dependencies))}
    return entries
