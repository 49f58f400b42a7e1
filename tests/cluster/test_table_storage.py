"""How a filter table's rows are written: with the owner's additions to the table, and into the space of dead rows."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.filter_tables import create_filter_table, find_present_keys, insert_batch, insert_key
from tests.support.harness import Cluster, Session

TEMPLATE = "bloom_standard(1e6, 1e-6, key_type => 'integer')"


def test_added_column_enforces_domain_constraint(db: Session) -> None:
    db.execute(f"SELECT bloom_table_create('t', {TEMPLATE})")
    db.execute("CREATE DOMAIN required_text AS text NOT NULL; ALTER TABLE t ADD tenant required_text")
    error = db.expect_error("SELECT bloom_table_insert('t', 1)")
    assert "domain required_text does not allow null values" in error.values()
    db.execute("ALTER DOMAIN required_text SET DEFAULT 'a'")
    assert insert_key(db, 1)
    assert db.fetch_all("SELECT DISTINCT tenant::text FROM t") == [("a",)]


@pytest.mark.parametrize(("event", "transition"), [("INSERT", "NEW"), ("DELETE", "OLD")])
def test_row_trigger_receives_transition_table(db: Session, event: str, transition: str) -> None:
    db.execute(f"SELECT bloom_table_create('t', {TEMPLATE})")
    db.execute(f"""
        CREATE TABLE log (seq bigint, transition_seqs bigint[]);
        CREATE FUNCTION log_row() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO log SELECT {transition}.seq, array_agg(seq) FROM changed; RETURN NULL; END $$;
        CREATE TRIGGER log_row AFTER {event} ON t REFERENCING {transition} TABLE AS changed
            FOR EACH ROW EXECUTE FUNCTION log_row()""")
    insert_batch(db, range(500))
    db.execute("TRUNCATE log")
    # The second batch replaces the row of each of the 16 partitions.
    assert all(insert_batch(db, range(500, 1000)))
    rows = db.fetch_all("SELECT seq, transition_seqs FROM log")
    assert len(rows) == 16
    assert all(sorted(transition_seqs) == sorted(seq for seq, _ in rows) for _, transition_seqs in rows)


@pytest.mark.parametrize(
    "definition",
    [
        "ALTER TABLE t ADD CHECK (node < 0) NOT VALID",
        "ALTER TABLE t ADD CHECK (slot < -5) NOT VALID",
        "ALTER TABLE t ADD CHECK (slot > 0) NOT VALID",
        "TRUNCATE t; ALTER TABLE t ALTER capacity SET NOT NULL",
        "TRUNCATE t; CREATE UNIQUE INDEX ON t (slot)",
    ],
)
def test_write_enforces_constraint_added_after_first_write(db: Session, definition: str) -> None:
    create_filter_table(db, TEMPLATE)
    db.execute(definition)
    error = db.expect_error("SELECT bloom_table_insert_all('t', ARRAY(SELECT generate_series(1, 100)))")
    assert any("violates" in field for field in error.values())


@pytest.mark.parametrize("persistence", ["LOGGED", "UNLOGGED", "TEMPORARY"])
def test_inserts_reuse_space_without_vacuum(db: Session, persistence: str) -> None:
    name = "pg_temp.t" if persistence == "TEMPORARY" else "t"
    db.execute(f"SELECT bloom_table_create('{name}', {TEMPLATE})")
    db.execute("ALTER TABLE t SET (autovacuum_enabled = false)")
    if persistence == "UNLOGGED":
        db.execute("ALTER TABLE t SET UNLOGGED")
    for start in range(0, 300_000, 1000):
        insert_batch(db, range(start, start + 1000))
    assert db.fetch_scalar("SELECT pg_relation_size('t') / sum(pg_column_size(t))::float8 FROM t") < 2.5
    assert len(find_present_keys(db, range(0, 300_000, 7))) == len(range(0, 300_000, 7))


def test_space_reuse_keeps_rows_of_older_snapshot(db: Session) -> None:
    create_filter_table(db, TEMPLATE)
    insert_batch(db, range(5000))
    reader = db.open_connection()
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for start in range(5000, 100_000, 1000):
        insert_batch(db, range(start, start + 1000))
    assert find_present_keys(reader, range(10_000)) == list(range(5000))


def test_concurrent_grow_calls_keep_larger_capacity(db: Session) -> None:
    create_filter_table(db, TEMPLATE)
    blocker = db.open_connection()
    blocker.execute("BEGIN; SELECT bloom_table_insert('t', 1)")
    # A call that changes nothing does not wait for the writer.
    db.execute("SET lock_timeout = '5s'; SELECT bloom_table_grow('t', 1e6)")
    with ThreadPoolExecutor() as executor:
        calls = []
        for capacity in (3e6, 2e6):
            calls.append(executor.submit(db.open_connection().execute, f"SELECT bloom_table_grow('t', {capacity})"))
            db.wait_until(
                f"SELECT count(*) = {len(calls)} FROM pg_locks WHERE relation = 't'::regclass AND NOT granted"
            )
        blocker.execute("COMMIT")
        for call in calls:
            call.result()
    assert db.fetch_scalar("SELECT bloom_table_stats('t')")["capacity"] == 3e6


def test_lookup_fails_when_old_snapshot_threshold_has_expired_snapshot(db: Session) -> None:
    if db.fetch_scalar("SELECT current_setting('old_snapshot_threshold', true)") is None:
        pytest.skip("PostgreSQL 17 removed old_snapshot_threshold")
    with Cluster.create("old_snapshot_threshold = 0").start() as cluster:
        writer = cluster.create_database()
        create_filter_table(writer, TEMPLATE)
        reader = writer.open_connection()
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert find_present_keys(reader, [-1]) == [-1]
        # With a threshold of 0, a snapshot expires after 5 seconds.
        writer.execute("SELECT pg_sleep(5.5)")
        insert_batch(writer, range(500))
        writer.execute("VACUUM t")
        assert "snapshot too old" in reader.expect_error("SELECT bloom_table_contains('t', -1)").values()


def test_grow_calls_that_validate_table_concurrently_do_not_deadlock(db: Session) -> None:
    create_filter_table(db, TEMPLATE)
    blocker = db.open_connection()
    blocker.execute("BEGIN; LOCK TABLE t")
    with ThreadPoolExecutor() as executor:
        queries = [f"SELECT bloom_table_grow('t', {capacity})" for capacity in (3e6, 2e6)]
        calls = [executor.submit(db.open_connection().execute, query) for query in queries]
        db.wait_until("SELECT count(*) = 2 FROM pg_locks WHERE relation = 't'::regclass AND NOT granted")
        blocker.execute("COMMIT")
        for call in calls:
            call.result()
    assert db.fetch_scalar("SELECT bloom_table_stats('t')")["capacity"] == 3e6


def create_table_with_toasted_rows(db: Session) -> Session:
    """Returns a session that has inserted the keys 1 to 10,000 into table `t`, out of line, and has not committed."""
    create_filter_table(db, TEMPLATE)
    db.execute("ALTER TABLE t RESET (toast_tuple_target)")
    writer = db.open_connection()
    writer.execute("BEGIN; SELECT bloom_table_insert_all('t', ARRAY(SELECT generate_series(1, 10000)))")
    assert db.fetch_scalar("SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE oid = 't'::regclass") > 0
    return writer


def test_insert_waits_for_key_in_uncommitted_toasted_row(db: Session) -> None:
    writer = create_table_with_toasted_rows(db)
    with ThreadPoolExecutor() as executor:
        call = executor.submit(insert_key, db.open_connection(), 5)
        db.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted")
        writer.execute("COMMIT")
        assert not call.result()


def test_scan_skips_uncommitted_row_whose_toast_chunks_are_removed(db: Session) -> None:
    """`heap_force_kill` simulates a rollback and a VACUUM between a scan's visibility test and its read of the row."""
    writer = create_table_with_toasted_rows(db)
    db.execute("CREATE EXTENSION pg_surgery")
    db.execute(
        "SELECT heap_force_kill(reltoastrelid, ARRAY("
        "SELECT format('(%s,%s)', block, item)::tid "
        "FROM generate_series(0, pg_relation_size(reltoastrelid) / 8192 - 1) block, generate_series(1, 10) item"
        ")) FROM pg_class WHERE oid = 't'::regclass"
    )
    assert find_present_keys(db, range(-1, 100)) == [-1]
    assert all(insert_batch(db, range(30000, 30100)))
    writer.execute("ROLLBACK")
    assert len(find_present_keys(db, range(30000, 30100))) == 100


def test_counting_table_rejects_own_backup_after_removals(db: Session) -> None:
    create_filter_table(db, "bloom_counting(1e4, 1e-9)")
    insert_batch(db, range(100))
    db.execute("CREATE TABLE backup AS TABLE t")
    db.execute("SELECT bloom_table_remove('t', key) FROM generate_series(0, 99) key")
    db.execute("INSERT INTO t TABLE backup ON CONFLICT DO NOTHING")
    for function in ("contains", "insert", "remove"):
        assert "two versions" in db.expect_error(f"SELECT bloom_table_{function}('t', 1)")["message_primary"]
    db.execute("TRUNCATE t; INSERT INTO t TABLE backup")
    assert find_present_keys(db, range(200)) == list(range(100))
