"""Filter tables bypass the SQL executor, so they must handle VACUUM, SSI, triggers and constraints explicitly."""

import psycopg
import pytest

from tests.support.filter_tables import create_filter_table, find_present_keys, insert_individually, insert_key
from tests.support.harness import Cluster, Session

TYPED_TEMPLATE = "bloom_standard(200, 1e-10, key_type => 'int')"
UNTYPED_TEMPLATE = "bloom_standard(1000, 1e-10)"


def create_trigger(db: Session, trigger_definition: str, body: str) -> None:
    db.execute(f"""
        CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; RETURN coalesce(NEW, OLD); END$$;
        CREATE {trigger_definition} EXECUTE FUNCTION act()
    """)


def compact_and_vacuum(db: Session) -> list[int]:
    """Inserts keys until compaction has replaced every row that had keys, removes the dead rows, and returns the keys."""
    keys: list[int] = []
    db.execute("CREATE TABLE initial_rows AS SELECT slot, node, seq FROM t WHERE slot < -1")
    while db.fetch_scalar("SELECT count(*) FROM t JOIN initial_rows USING (slot, node, seq)"):
        keys.append(len(keys))
        assert insert_key(db, keys[-1])
    assert keys
    db.execute("VACUUM t")
    return keys


def test_cached_call_state_detects_compaction_and_vacuum_between_statements(cluster: Cluster, db: Session) -> None:
    create_filter_table(db, TYPED_TEMPLATE)
    # PL/pgSQL keeps the call's state until the transaction ends.
    db.execute("""
        CREATE FUNCTION add(tbl regclass, key int) RETURNS bool LANGUAGE plpgsql AS
            'BEGIN RETURN bloom_table_insert(tbl, key); END'
    """)
    # A transaction in another database fixes the xmin of every snapshot, and does not hold back VACUUM in this one.
    other_database, writer = Session(cluster, "postgres"), db.open_connection()
    with other_database.connection, writer.connection:
        other_database.execute("BEGIN; SELECT pg_current_xact_id()")
        writer.execute("BEGIN; SELECT add('t', -1) FROM generate_series(1, 50)")
        keys = compact_and_vacuum(db)
        results = writer.fetch_all("SELECT add('t', unnest(ARRAY[0, 1000]))")
        writer.execute("COMMIT")
    assert (results, find_present_keys(db, [*keys, 1000])) == ([(False,), (True,)], [*keys, 1000])


def test_insert_loop_detects_each_truncate(db: Session) -> None:
    """Every TRUNCATE after the first truncates the relation file in place."""
    create_filter_table(db, TYPED_TEMPLATE)
    db.execute("""DO $$BEGIN FOR round IN 1..3 LOOP
        TRUNCATE t;
        FOR n IN 1..50 LOOP ASSERT bloom_table_insert('t', 1) = (n = 1); END LOOP;
    END LOOP; END$$""")


@pytest.mark.parametrize(
    ("read", "write"),
    [
        # At an earlier time, a repeat has no expiry to extend.
        ("bloom_table_insert('t', -1, now() - interval '1 hour')", "bloom_table_remove('t', -1)"),
        ("bloom_table_remove('t', 5)", "bloom_table_insert('t', 5)"),
    ],
)
def test_call_that_writes_nothing_is_a_serializable_read(db: Session, read: str, write: str) -> None:
    create_filter_table(db, "ttl_filter_new('1 day'), 1e5")
    # With enough pages in the index, the write is not on the page of the header row, which every call reads.
    db.execute("SELECT bloom_table_insert('t', -n) FROM generate_series(2, 5000) n; CREATE TABLE notes (note int)")
    first, second = db.open_connection(), db.open_connection()
    for session in (first, second):
        session.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
    assert first.fetch_scalar(f"SELECT {read}") is False
    assert second.fetch_scalar("SELECT count(*) FROM notes") == 0
    with pytest.raises(psycopg.errors.SerializationFailure):
        first.execute("INSERT INTO notes VALUES (1)")
        second.execute(f"SELECT {write}")
        first.execute("COMMIT")
        second.execute("COMMIT")


def test_trigger_that_suppresses_compaction_delete_is_an_error(db: Session) -> None:
    create_filter_table(db, TYPED_TEMPLATE)
    create_trigger(db, "TRIGGER act BEFORE DELETE ON t FOR EACH ROW", "RETURN NULL")
    with pytest.raises(psycopg.Error, match="no effect"):
        insert_individually(db, range(19))


@pytest.mark.parametrize("timing", ["BEFORE INSERT", "AFTER INSERT", "BEFORE DELETE", "AFTER DELETE"])
@pytest.mark.parametrize("command", ["TRUNCATE t", "ALTER TABLE t DROP detail", "DROP TABLE t", "REINDEX TABLE t"])
def test_ddl_in_trigger_during_write_is_rejected(db: Session, timing: str, command: str) -> None:
    create_filter_table(db, TYPED_TEMPLATE)
    create_trigger(db, f"TRIGGER act {timing} ON t FOR EACH ROW", command)
    with pytest.raises(psycopg.errors.ObjectInUse):
        insert_individually(db, range(19))
    assert find_present_keys(db, range(-1, 19)) == [-1]


@pytest.mark.parametrize(
    "ddl",
    [
        "ALTER TABLE t ADD id bigint GENERATED ALWAYS AS IDENTITY UNIQUE DEFERRABLE INITIALLY DEFERRED",
        "ALTER TABLE t ADD size int GENERATED ALWAYS AS (length(detail)) STORED; CREATE INDEX ON t USING brin (size)",
        "CREATE TABLE owners AS SELECT 1 id; ALTER TABLE owners ADD UNIQUE (id); "
        "ALTER TABLE t ADD owner int DEFAULT 1 REFERENCES owners (id)",
        "ALTER TABLE t ADD UNIQUE (slot, node, seq); "
        "CREATE TABLE marks (s int, n int, q bigint, FOREIGN KEY (s, n, q) REFERENCES t ON DELETE CASCADE)",
        "ALTER TABLE t ADD wide text DEFAULT repeat('x', 9000), ALTER wide SET STORAGE EXTERNAL, "
        "SET (toast_tuple_target = 128)",
        "ALTER TABLE t ADD note text, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (slot, node, seq) INCLUDE (note)",
        "CREATE DOMAIN tag AS int NOT NULL DEFAULT 1; ALTER TABLE t ADD tag tag NOT NULL",
        "ALTER TABLE t REPLICA IDENTITY FULL; CREATE PUBLICATION everything FOR TABLE t",
    ],
)
def test_added_columns_and_constraints_preserve_keys(db: Session, ddl: str) -> None:
    create_filter_table(db, UNTYPED_TEMPLATE)
    db.execute(ddl)
    assert db.fetch_scalar("SELECT true = ALL (bloom_table_insert_all('t', ARRAY(SELECT generate_series(0, 199))))")
    assert insert_individually(db, range(500)) == 300
    assert find_present_keys(db, range(600)) == list(range(500))
    assert db.fetch_scalar("SELECT count(*) FROM t") < 100, "no compaction occurred"


@pytest.mark.parametrize(
    "trigger_definition",
    [
        "CONSTRAINT TRIGGER act AFTER INSERT ON t DEFERRABLE INITIALLY DEFERRED FOR EACH ROW",
        "TRIGGER act AFTER INSERT ON t REFERENCING NEW TABLE added FOR EACH ROW",
        "TRIGGER act AFTER DELETE ON t FOR EACH ROW WHEN (OLD.slot < -1)",
    ],
)
def test_after_trigger_can_write_the_same_table(db: Session, trigger_definition: str) -> None:
    create_filter_table(db, UNTYPED_TEMPLATE)
    create_trigger(db, trigger_definition, "PERFORM bloom_table_insert('t', 599)")
    assert insert_individually(db, range(500)) == 500
    assert find_present_keys(db, range(600)) == [*range(500), 599]


@pytest.mark.parametrize("function", ["bloom_table_insert", "bloom_table_contains"])
@pytest.mark.parametrize("source", ["BEFORE INSERT", "BEFORE DELETE", "default"])
def test_nested_call_during_a_row_write_is_rejected(db: Session, source: str, function: str) -> None:
    """The outer call has deleted rows whose replacement is not inserted yet, and has chosen the replacement's key."""
    create_filter_table(db, TYPED_TEMPLATE)
    if source == "default":
        db.execute(f"ALTER TABLE t ADD is_present boolean, ALTER is_present SET DEFAULT {function}('t', -1)")
    else:
        create_trigger(db, f"TRIGGER act {source} ON t FOR EACH ROW", f"PERFORM {function}('t', -1)")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="while one of its rows is being written"):
        insert_individually(db, range(19))
    assert find_present_keys(db, range(-1, 19)) == [-1]


def test_before_trigger_can_write_another_table(db: Session) -> None:
    create_filter_table(db, TYPED_TEMPLATE)
    db.execute(f"SELECT bloom_table_create('other', {TYPED_TEMPLATE})")
    create_trigger(db, "TRIGGER act BEFORE INSERT ON t FOR EACH ROW", "PERFORM bloom_table_insert('other', 1)")
    assert insert_individually(db, range(19)) == 19
    assert db.fetch_scalar("SELECT bloom_table_contains('other', 1)")
