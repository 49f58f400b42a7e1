"""PostgreSQL's errors propagate through the extension unchanged, and are never reported as invalid input."""

from collections.abc import Callable
from pathlib import Path

import psycopg
import pytest

from tests.support.fused_scan import assert_fused_error_matches
from tests.support.harness import Cluster, Session, get_bindir, run_command

RAISE_EVERY_FIELD = """
    RAISE 'café' USING ERRCODE = 'AB123', DETAIL = 'détail 100%s', HINT = 'hînt', SCHEMA = 'schéma', TABLE = 'tâble',
        COLUMN = 'côlumn', DATATYPE = 'typé', CONSTRAINT = 'cönstraint'
"""
ENCODINGS = ["UTF8", "LATIN1"]
WRITES = [
    "SELECT bloom_table_insert('seen', 2)",
    "SELECT bloom_table_insert_all('seen', ARRAY[2, 3])",
    "SELECT bloom_table_remove('seen', 1)",
]
READS = ["SELECT bloom_table_contains('seen', 1)", "SELECT bloom_table_stats('seen')"]
PLAIN_WRITE = "INSERT INTO seen (slot, seq) VALUES (-2, 1000)"


def create_seen_table(db: Session) -> None:
    db.execute("SELECT bloom_table_insert_all(bloom_table_create('seen', bloom_counting(100)), ARRAY[0, 1])")


def create_trigger(db: Session, timing: str, body: str) -> None:
    db.execute(f"""
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; RETURN NEW; END$$;
        CREATE TRIGGER audit {timing} INSERT OR UPDATE OR DELETE ON seen FOR EACH ROW EXECUTE FUNCTION audit()
    """)


def assert_same_error(db: Session, call: str, plain_statement: str) -> dict[str, str]:
    """Asserts that both statements raise the same error. The context of `call` may have additional trailing lines."""
    expected, error = db.expect_error(plain_statement), db.expect_error(call)
    assert {**error, "context": error["context"][: len(expected["context"])]} == expected, call
    return error


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_fused_scan_preserves_every_error_field(cluster: Cluster, encoding: str) -> None:
    db = cluster.create_database(f"ENCODING '{encoding}'")
    db.execute(f"""
        CREATE TABLE t AS SELECT i FROM generate_series(1, 1000) i;
        CREATE FUNCTION refusé(int) RETURNS boolean LANGUAGE plpgsql AS $$BEGIN {RAISE_EVERY_FIELD}; END$$
    """)
    error = assert_fused_error_matches(db, "SELECT hll_count(i) FROM t WHERE refusé(i)")
    assert (error["sqlstate"], error["message_primary"], error["column_name"]) == ("AB123", "café", "côlumn")
    assert "refusé" in error["context"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("body", [RAISE_EVERY_FIELD, "PERFORM nowhére"], ids=["raised", "misspelt"])
def test_table_function_preserves_trigger_error(cluster: Cluster, encoding: str, body: str) -> None:
    db = cluster.create_database(f"ENCODING '{encoding}'")
    create_seen_table(db)
    create_trigger(db, "BEFORE", body)
    for call in WRITES:
        error = assert_same_error(db, call, PLAIN_WRITE)
        assert "é" in error["message_primary"] and "audit()" in error["context"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_table_creation_preserves_event_trigger_error(cluster: Cluster, encoding: str) -> None:
    db = cluster.create_database(f"ENCODING '{encoding}'")
    db.execute(f"""
        CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN {RAISE_EVERY_FIELD}; END$$;
        CREATE EVENT TRIGGER refuse ON ddl_command_start EXECUTE FUNCTION refuse()
    """)
    assert_same_error(db, "SELECT bloom_table_create('seen', bloom_standard(9))", "CREATE TABLE seen ()")


@pytest.mark.parametrize("call", WRITES)
def test_constraint_violation_names_constraint(db: Session, call: str) -> None:
    create_seen_table(db)
    db.execute("ALTER TABLE seen ADD CONSTRAINT header_only CHECK (slot = -1) NOT VALID")
    error, expected = db.expect_error(call), db.expect_error(PLAIN_WRITE)
    # The detail shows the failing row, and the context the statement.
    differing = {field for field in error if error[field] != expected[field]}
    assert differing <= {"message_detail", "context"}
    assert (error["schema_name"], error["table_name"], error["constraint_name"]) == ("public", "seen", "header_only")


@pytest.mark.parametrize("timing", ["BEFORE", "AFTER"])
@pytest.mark.parametrize("timeout", ["lock_timeout", "statement_timeout"])
def test_timeout_inside_trigger_propagates_and_table_stays_usable(db: Session, timing: str, timeout: str) -> None:
    create_seen_table(db)
    db.execute("CREATE SEQUENCE s")
    create_trigger(db, timing, "PERFORM nextval('s')")
    lock_holder = db.open_connection()
    lock_holder.execute("BEGIN; ALTER SEQUENCE s RESTART")
    db.execute(f"SET {timeout} = 200")
    for call in WRITES:
        assert timeout.replace("_", " ") in db.expect_error(call)["message_primary"]
        db.execute(
            f"DO $$BEGIN EXECUTE $q${call}$q$; ASSERT false; EXCEPTION WHEN lock_not_available OR query_canceled THEN END$$"
        )
    lock_holder.execute("ROLLBACK")
    assert db.open_connection().fetch_scalar("SELECT bloom_table_contains('seen', 1)")
    db.execute(f"RESET {timeout}")
    assert db.fetch_scalar("SELECT bloom_table_insert('seen', 2)")


def test_lock_timeout_on_filter_table_matches_standard_error(db: Session) -> None:
    create_seen_table(db)
    lock_holder = db.open_connection()
    lock_holder.execute("BEGIN; LOCK seen")
    db.execute("SET lock_timeout = 20")
    expected = db.expect_error("TRUNCATE seen")
    for call in [*WRITES, *READS]:
        error = db.expect_error(call)
        for field in ("sqlstate", "message_primary", "source_file", "source_line", "source_function"):
            assert error[field] == expected[field], call


# Detoasting checks for interrupts, so the text is detoasted before the cancel request is sent.
DETOASTED_INPUT = "SELECT text || '' AS text FROM input OFFSET 0"


# The two interfaces that request soft errors. Each function returns whether the stored text was accepted.
def read_with_validity_check(db: Session, type_name: str) -> bool:
    return bool(
        db.fetch_scalar(
            f"SELECT pg_input_is_valid(CASE WHEN before_input() THEN text END, '{type_name}') FROM ({DETOASTED_INPUT}) i"
        )
    )


def read_with_copy(db: Session, type_name: str) -> bool:
    copied = db.connection.execute(
        f"COPY copied FROM '{db.cluster.data_directory}/{db.database}.txt' (ON_ERROR ignore)"
    )
    return copied.rowcount == 1


Reader = Callable[[Session, str], bool]
MIN_VERSION_BY_READER: dict[Reader, int] = {read_with_validity_check: 16, read_with_copy: 17}
LARGE_VALUES = {
    "bloom": "bloom_insert(bloom_sized(2 ^ 24, 1), 1)",
    "bloom_map": "bloom_map_put(NULL, 'key', repeat('x', 2000000))",
    "sketch": "hll_agg(i, 20) FROM generate_series(1, 500000) i",
    "ttl_filter": "ttl_filter_agg(i, now(), ttl_filter_new('1 day')) FROM generate_series(1, 200000) i",
}


def prepare_input(db: Session, reader: Reader, type_name: str) -> None:
    """Stores one valid value. Both readers call before_input() immediately before the type's input function."""
    if db.connection.info.server_version < MIN_VERSION_BY_READER[reader] * 10000:
        pytest.skip(f"this soft error interface requires PostgreSQL {MIN_VERSION_BY_READER[reader]}")
    db.execute(f"""
        CREATE FUNCTION before_input() RETURNS boolean RETURN true;
        CREATE DOMAIN first_column AS int CHECK (before_input());
        CREATE TABLE copied (first first_column, value {type_name});
        CREATE TABLE input (text text);
        ALTER TABLE input ALTER text SET STORAGE external;
        INSERT INTO input SELECT value::text FROM (SELECT {LARGE_VALUES[type_name]}) v (value);
        COPY (SELECT 1, text FROM input) TO '{db.cluster.data_directory}/{db.database}.txt'
    """)
    assert reader(db, type_name)


@pytest.mark.parametrize("type_name", LARGE_VALUES)
@pytest.mark.parametrize("reader", MIN_VERSION_BY_READER)
def test_cancel_is_not_a_soft_error(db: Session, reader: Reader, type_name: str) -> None:
    prepare_input(db, reader, type_name)
    # The cancel request is pending when the input function starts, so that function's interrupt check is the first.
    db.execute("CREATE OR REPLACE FUNCTION before_input() RETURNS boolean RETURN pg_cancel_backend(pg_backend_pid())")
    session = db.open_connection()
    session.execute("SELECT hll_new()")
    with pytest.raises(psycopg.errors.QueryCanceled):
        assert reader(session, type_name), "the cancel request was reported as invalid input"


@pytest.mark.parametrize("type_name", ["bloom", "bloom_map"])
@pytest.mark.parametrize("reader", MIN_VERSION_BY_READER)
def test_out_of_memory_is_not_a_soft_error(db: Session, reader: Reader, type_name: str) -> None:
    prepare_input(db, reader, type_name)
    # The step is smaller than the value, so some limit fits the text but not the decoded bytes.
    for step, headroom_kb in enumerate(range(2000, 60000, 1000)):
        session = db.open_connection()
        with session.connection:
            session.execute("SELECT hll_new()")
            session.limit_memory(headroom_kb)
            try:
                assert reader(session, type_name), f"a valid value was rejected with {headroom_kb} kB of headroom"
            except psycopg.errors.OutOfMemory:
                continue
        assert step > 0, "the smallest limit caused no out-of-memory error"
        return
    pytest.fail("every limit caused an out-of-memory error")


def test_library_does_not_import_copy_error_data() -> None:
    """pgrx's bindings copy an error and discard most fields, so the library must not call through them."""
    library = Path(run_command(get_bindir() / "pg_config", "--pkglibdir").strip()) / "pg_sketch.so"
    imported_symbols = run_command("nm", "--dynamic", "--undefined-only", library).split()
    assert "pg_re_throw" in imported_symbols
    assert "CopyErrorData" not in imported_symbols
