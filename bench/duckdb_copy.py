"""Copies PostgreSQL tables and views into an in-memory DuckDB database that uses one thread."""

import tempfile
from collections.abc import Iterable

import duckdb

from tests.support.harness import Session, get_bindir, get_sandbox_directory, run_command

CONFIGURATION: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
}
# The benchmark's time zone is UTC, so `timestamp` gives the same days without DuckDB's time zone conversion.
REPLACED_TYPES = {"timestamp with time zone": "timestamp", "jsonb": "text"}


def copy_table(db: Session, copy: duckdb.DuckDBPyConnection, table: str) -> None:
    columns = db.fetch_all(
        """
        SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum
        """,
        table,
    )
    definitions = (f"{name} {REPLACED_TYPES.get(type_name, type_name)}" for name, type_name in columns)
    copy.execute(f"CREATE TABLE {table} ({', '.join(definitions)})")
    with tempfile.NamedTemporaryFile(dir=get_sandbox_directory()) as file:
        export = f"COPY {table} TO STDOUT (FORMAT csv)"
        run_command(get_bindir() / "psql", "-X", "-d", db.get_conninfo(), "-o", file.name, "-c", export)
        copy.execute(f"COPY {table} FROM '{file.name}' (FORMAT csv, HEADER false, ALLOW_QUOTED_NULLS false)")


def copy_database(db: Session, tables: Iterable[str], views: Iterable[str]) -> duckdb.DuckDBPyConnection:
    copy = duckdb.connect(config=CONFIGURATION)
    copy.execute("SET integer_division = true; SET enable_progress_bar = false")
    for table in tables:
        copy_table(db, copy, table)
    for view in views:
        copy.execute(f"CREATE VIEW {view} AS {db.fetch_scalar('SELECT pg_get_viewdef(%s::regclass)', view)}")
    return copy
