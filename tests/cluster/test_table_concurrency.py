"""Writers of one filter table block only on common keys, and rollbacks and crashes lose no committed key."""

import os
import random
import signal
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import psycopg
import pytest

from tests.support.concurrency import SESSION_COUNT, run_concurrently
from tests.support.filter_tables import (
    KINDS_WITH_REMOVAL,
    TEMPLATES_BY_KIND,
    count_buffer_hits,
    create_filter_table,
    find_present_keys,
    insert_batch,
    insert_individually,
    insert_key,
    parametrize_kind,
)
from tests.support.harness import Cluster, Session

ISOLATION_LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]


def connect_with_lock_timeout(db: Session) -> Session:
    """Opens a session in which blocking on an open transaction raises a lock timeout."""
    session = db.open_connection()
    session.execute("SET lock_timeout = '3s'")
    return session


def wait_for_blocked_backends(db: Session, backend_count: int) -> None:
    db.wait_until(f"SELECT count(*) = {backend_count} FROM pg_locks WHERE NOT granted", timeout_seconds=10)


@parametrize_kind
@pytest.mark.parametrize("isolation_level", ISOLATION_LEVELS)
def test_open_transactions_with_disjoint_keys_do_not_block(db: Session, kind: str, isolation_level: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    writers = [connect_with_lock_timeout(db) for _ in range(3)]
    for writer in writers:
        writer.execute(f"BEGIN ISOLATION LEVEL {isolation_level}")
    # One thread runs all the writers, so a blocked writer can only time out.
    for round_index in range(9):
        writer, start = writers[round_index % 3], 1000 * round_index
        assert all(insert_batch(writer, range(start, start + 400)))
        assert insert_individually(writer, range(start + 400, start + 1000)) == 600
    for writer, end_command in zip(writers, ("COMMIT", "ROLLBACK", "COMMIT"), strict=True):
        writer.execute(end_command)
    assert find_present_keys(db, range(9000)) == [key for key in range(9000) if key // 1000 % 3 != 1]


@parametrize_kind
@pytest.mark.parametrize("other_xid", ["assigned_during_statement", "after_snapshot_xmax", "before_snapshot_xmax"])
def test_statement_with_cached_roots_waits_for_new_writer(db: Session, kind: str, other_xid: str) -> None:
    """No transaction ends between the cached calls and the conflicting one, so the statement keeps its cache."""
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    writer, other_writer = db.open_connection(), db.open_connection()
    other_writer.execute("BEGIN; SELECT pg_advisory_lock(1)")
    if other_xid != "assigned_during_statement":
        other_writer.execute("SELECT pg_current_xact_id()")
    if other_xid == "before_snapshot_xmax":
        db.execute("SELECT pg_current_xact_id()")
    with ThreadPoolExecutor() as executor:
        present_keys = executor.submit(
            writer.fetch_scalar,
            """SELECT array_agg(i) FILTER (WHERE NOT bloom_table_insert(
                   't', CASE WHEN i < 1000 THEN i WHEN pg_advisory_xact_lock(1) IS NOT NULL THEN i END))
               FROM generate_series(1, 1000) i""",
        )
        try:
            wait_for_blocked_backends(db, 1)
            assert insert_key(other_writer, 1000)
            other_writer.execute("SELECT pg_advisory_unlock(1)")
            db.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted", 10)
        finally:
            other_writer.execute("SELECT pg_advisory_unlock_all(); COMMIT")
        assert present_keys.result() == [1000]


@pytest.mark.parametrize("kind", KINDS_WITH_REMOVAL)
def test_removals_and_reinserts_of_disjoint_keys_do_not_block(db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    insert_batch(db, range(1200))
    writers = [connect_with_lock_timeout(db), connect_with_lock_timeout(db)]
    for start, writer in zip((0, 600), writers, strict=True):
        writer.execute("BEGIN")
        assert not any(insert_batch(writer, range(start, start + 300)))
        assert writer.fetch_scalar(
            f"SELECT bool_and(bloom_table_remove('t', {start} + i)) FROM generate_series(300, 599) i"
        )
    for writer in writers:
        writer.execute("COMMIT")
    assert find_present_keys(db, range(1200)) == [*range(300), *range(600, 900)]


def test_first_writers_do_not_block_when_key_type_is_declared(db: Session) -> None:
    db.execute("SELECT bloom_table_create('t', bloom_standard(1000, 1e-10, key_type => 'int'))")
    db.execute("BEGIN")
    assert insert_individually(db, range(300)) == 300
    assert insert_individually(connect_with_lock_timeout(db), range(300, 600)) == 300


@pytest.mark.parametrize("end_command", ["COMMIT", "ROLLBACK"])
def test_concurrent_first_writers_cannot_set_different_key_classes(db: Session, end_command: str) -> None:
    db.execute("SELECT bloom_table_create('t', bloom_standard(1e6))")
    db.execute("BEGIN; SELECT bloom_table_insert('t', 1)")
    with ThreadPoolExecutor() as pool:
        insert_future = pool.submit(db.open_connection().fetch_scalar, "SELECT bloom_table_insert('t', 'one'::text)")
        wait_for_blocked_backends(db, 1)
        db.execute(end_command)
        if end_command == "COMMIT":
            assert "cannot use text keys" in str(insert_future.exception())
        else:
            assert insert_future.result()


@parametrize_kind
def test_batches_do_not_deadlock_with_concurrent_reindex(db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])

    def insert_or_reindex(session: Session, session_index: int) -> None:
        for start in range(2000 * session_index, 2000 * (session_index + 1), 200):
            if session_index == 0:
                session.execute("REINDEX TABLE t")
                continue
            with session.connection.transaction():
                assert all(insert_batch(session, range(start, start + 100)))
                assert all(insert_batch(session, range(start + 100, start + 200)))

    run_concurrently(db, insert_or_reindex)
    assert find_present_keys(db, range(2000 * SESSION_COUNT)) == list(range(2000, 2000 * SESSION_COUNT))


@parametrize_kind
@pytest.mark.parametrize("end_command", ["COMMIT", "ROLLBACK", "ROLLBACK TO before"])
def test_conflicting_inserts_block_and_exactly_one_reports_new_key(db: Session, kind: str, end_command: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    db.execute("BEGIN; SAVEPOINT before")
    assert insert_key(db, 0)
    # Insert enough keys to compact the pending row of key 0.
    assert insert_individually(db, range(1, 3000)) == 2999
    with ThreadPoolExecutor() as pool:
        insert_futures = [pool.submit(insert_key, db.open_connection(), 0) for _ in range(3)]
        try:
            wait_for_blocked_backends(db, 3)
            # The blocked sessions do not block inserts of other keys.
            assert all(insert_batch(connect_with_lock_timeout(db), range(3000, 4000)))
        finally:
            db.execute(end_command)
        assert sum(insert_future.result(timeout=10) for insert_future in insert_futures) == (end_command != "COMMIT")
    assert find_present_keys(db, range(3000)) == list(range(3000 if end_command == "COMMIT" else 1))


@parametrize_kind
@pytest.mark.parametrize("isolation_level", ISOLATION_LEVELS[1:])
def test_lookups_use_snapshot_and_inserts_see_all_committed_keys(db: Session, kind: str, isolation_level: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    insert_individually(db, range(500))
    db.execute(f"BEGIN ISOLATION LEVEL {isolation_level}; SELECT 1")
    assert insert_individually(db.open_connection(), range(500, 4000)) == 3500
    assert find_present_keys(db, range(4000)) == list(range(500))
    for key in range(0, 4000, 97):
        with suppress(psycopg.errors.SerializationFailure), db.connection.transaction():
            assert not insert_key(db, key)


def test_writer_holds_no_buffer_pin_while_waiting_for_partition_lock(db: Session) -> None:
    """A pin would block `VACUUM`, and the deadlock detector ignores pins."""
    db.execute("CREATE EXTENSION pg_buffercache")
    create_filter_table(db, TEMPLATES_BY_KIND["standard"])
    insert_batch(db, range(1000))
    db.execute("""
        CREATE FUNCTION wait_for_test_lock() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
        CREATE TRIGGER block_last_partition BEFORE INSERT ON t
            FOR EACH ROW WHEN (NEW.slot = -2 AND NEW.node = 15) EXECUTE FUNCTION wait_for_test_lock();
        SELECT pg_advisory_lock(1)
    """)
    pin_count_query = "SELECT sum(pinning_backends) FROM pg_buffercache WHERE relfilenode = pg_relation_filenode('t')"
    pin_counts = []
    with ThreadPoolExecutor() as pool:
        futures = []
        try:
            # The first writer blocks with the last partition's lock. The second writes the others, and then waits.
            for keys in (range(1000, 2000), range(2000, 3000)):
                futures.append(pool.submit(insert_batch, db.open_connection(), keys))
                wait_for_blocked_backends(db, len(futures))
                pin_counts.append(db.fetch_scalar(pin_count_query))
        finally:
            db.execute("SELECT pg_advisory_unlock(1)")
        assert all(all(future.result(timeout=10)) for future in futures)
    assert pin_counts[1] == pin_counts[0]


def test_insert_that_exceeds_capacity_fails(db: Session) -> None:
    create_filter_table(db, "bloom_standard(100, 1e-6)")
    db.execute("BEGIN")
    for key in range(5000):
        db.execute("SAVEPOINT before")
        try:
            insert_key(db, key)
        except psycopg.Error as error:
            assert "is full" in str(error)
            break
    else:
        pytest.fail("the table never filled")
    db.execute("ROLLBACK TO before; COMMIT")
    assert key >= 99
    assert find_present_keys(db, range(key + 1)) == list(range(key))
    assert not any(insert_batch(db, range(key)))
    assert db.fetch_scalar("SELECT (bloom_table_stats('t') -> 'fp_rate')::float8") <= 2e-6


def test_concurrent_transactions_cannot_jointly_exceed_capacity(db: Session) -> None:
    create_filter_table(db, "bloom_standard(100, 1e-6)")
    writers, inserted_keys = [connect_with_lock_timeout(db) for _ in range(4)], []
    for writer in writers:
        writer.execute("BEGIN")
    for key in range(1000):
        try:
            with writers[key % 4].connection.transaction():
                insert_key(writers[key % 4], key)
            inserted_keys.append(key)
        except psycopg.Error as error:
            assert "is full" in str(error)
    for writer in writers:
        writer.execute("COMMIT")
    assert 99 <= len(inserted_keys) < 1000
    assert find_present_keys(db, inserted_keys) == inserted_keys
    assert db.fetch_scalar("SELECT (bloom_table_stats('t') -> 'fp_rate')::float8") <= 2e-6


@pytest.mark.parametrize("end_command", ["COMMIT", "SELECT 'still open'"])
def test_insert_that_overflows_counter_fails(db: Session, end_command: str) -> None:
    create_filter_table(db, "bloom_counting(1000, 1e-9, 4, on_overflow => 'error')")
    db.execute("BEGIN")
    assert [insert_key(db, 7) for _ in range(15)] == [True] + [False] * 14
    db.execute(end_command)
    with pytest.raises(psycopg.Error, match="overflow"), db.connection.transaction():
        insert_key(db, 7)
    removals = [db.fetch_scalar("SELECT bloom_table_remove('t', 7)") for _ in range(16)]
    assert removals == [True] * 15 + [False]


@pytest.mark.parametrize("template", ["bloom_scalable(1000)", "ttl_filter_new('1 day'), 1000"])
def test_rows_stay_small_at_a_hundred_times_the_capacity(db: Session, template: str) -> None:
    create_filter_table(db, template)
    insert_batch(db, range(50_000))
    for start in range(50_000, 90_000, 2000):
        insert_batch(db, range(start, start + 2000))
    insert_individually(db, range(90_000, 100_000))
    # Each row fits in one page, so none is moved to the TOAST table.
    assert db.fetch_scalar("SELECT max(coalesce(length(filter::bytea), 0) + coalesce(length(detail), 0)) FROM t") < 7200
    assert db.fetch_scalar("SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE oid = 't'::regclass") == 0
    assert len(find_present_keys(db, range(100_000))) == 100_000
    # The rate is at most 1%, and the count has a standard deviation of at most 10.
    assert len(find_present_keys(db, range(100_000, 110_000))) < 140


def test_per_row_inserts_use_linear_work_and_space(db: Session) -> None:
    query = "SELECT count(bloom_table_insert('t', {} + i)) FROM generate_series(1, 20000) i"
    create_filter_table(db, "bloom_standard(1e5)")
    # Within one transaction, dead rows cannot be pruned.
    db.execute("BEGIN")
    hits_by_quarter = [count_buffer_hits(db, query.format(start)) for start in range(0, 80_000, 20_000)]
    # With quadratic work, the last quarter would have seven times the buffer hits of the first.
    assert hits_by_quarter[-1] < 2 * hits_by_quarter[0]
    assert db.fetch_scalar("SELECT pg_total_relation_size('t')") < 400 * 80_000


@pytest.mark.parametrize(
    "template", ["bloom_standard(1e4)", "bloom_counting(1e4)", "bloom_scalable(1000)", "ttl_filter_new('1 day'), 1000"]
)
def test_table_size_under_old_snapshot_is_linear_in_key_count(db: Session, template: str) -> None:
    create_filter_table(db, template)
    snapshot_holder = db.open_connection()
    snapshot_holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("DO $$BEGIN FOR i IN 1..10000 LOOP PERFORM bloom_table_insert('t', i); COMMIT; END LOOP; END$$")
    assert db.fetch_scalar("SELECT pg_total_relation_size('t')") < 400 * 10_000
    assert find_present_keys(snapshot_holder, range(-1, 100)) == [-1]


@dataclass(frozen=True)
class Workload:
    template: str
    supports_removal: bool = False
    has_false_positives: bool = False


WORKLOADS = {
    **{
        kind: Workload(template, supports_removal=kind in KINDS_WITH_REMOVAL)
        for kind, template in TEMPLATES_BY_KIND.items()
    },
    "overfull standard": Workload("bloom_standard(300, when_full => 'degrade')", has_false_positives=True),
    "overfull counting": Workload("bloom_counting(300, when_full => 'degrade')", has_false_positives=True),
}
WRITER_COUNT, TRANSACTION_COUNT, SHARED_KEY_COUNT, PRIVATE_KEYS_PER_WRITER = 4, 60, 300, 100_000


def connect_after_crash(cluster: Cluster, database: str) -> Session:
    deadline = time.monotonic() + 60
    while True:
        try:
            return Session(cluster, database)
        except psycopg.OperationalError:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def vacuum_until_crash(db: Session) -> None:
    """Runs in a separate thread, because `VACUUM` can block for seconds, during which the writers would fill the table."""
    try:
        while True:
            db.execute("VACUUM t")
            time.sleep(0.05)
    except psycopg.OperationalError:
        if not db.connection.broken:
            raise


class Writer:
    """Runs random transactions.

    Each transaction records its results in table `change_log`, atomically with its writes.
    """

    def __init__(self, db: Session, workload: Workload, session_index: int) -> None:
        self.db, self.workload, self.random = db.open_connection(), workload, random.Random(session_index)
        self.private_key_sequence = count(PRIVATE_KEYS_PER_WRITER * (session_index + 1))
        self.attempted_keys: list[int] = []
        self.committed_keys: list[int] = []
        self.commit_count, self.has_crashed = 0, False

    def run_transactions(self) -> None:
        # The countdown starts at the crash, so every writer also runs transactions after recovery.
        deadline, remaining = time.monotonic() + 60, TRANSACTION_COUNT
        while remaining > 0 and time.monotonic() < deadline:
            try:
                self.run_transaction(self.random.choice(ISOLATION_LEVELS))
            except psycopg.OperationalError:
                if not self.db.connection.broken:
                    raise
                # The killed session can reconnect before the server restarts, and then reaches this handler twice.
                self.has_crashed = True
                self.db = connect_after_crash(self.db.cluster, self.db.database)
            remaining -= self.has_crashed

    def run_transaction(self, isolation_level: str) -> None:
        self.db.execute(f"BEGIN ISOLATION LEVEL {isolation_level}; SET LOCAL lock_timeout = '20s'")
        try:
            # Shared keys are inserted in ascending order, so any deadlock is a filter table bug.
            shared = sorted(self.random.sample(range(SHARED_KEY_COUNT), self.random.randint(1, 4)))
            retained_keys = [key for shared_key in shared for key in self.run_subtransaction(shared_key)]
            if self.random.random() < 0.2:
                self.db.execute("ROLLBACK")
                return
            self.db.execute("COMMIT")
            self.committed_keys += retained_keys
            self.commit_count += 1
        except psycopg.errors.SerializationFailure:
            assert isolation_level != "READ COMMITTED"
            self.db.execute("ROLLBACK")

    def run_subtransaction(self, shared_key: int) -> list[int]:
        """Inserts `shared_key` and some private keys. Returns the private keys, or none after a rollback."""
        self.db.execute("SAVEPOINT step")
        private_keys = [next(self.private_key_sequence) for _ in range(self.random.choice([1, 3, 25]))]
        self.attempted_keys += private_keys
        keys = [shared_key, *private_keys]
        results = (
            insert_batch(self.db, keys) if self.random.random() < 0.5 else [insert_key(self.db, key) for key in keys]
        )
        assert all(results[1:]) or self.workload.has_false_positives
        self.db.execute("INSERT INTO change_log SELECT unnest(%s::int[]), unnest(%s::bool[])::int", keys, results)
        previous_keys = self.random.sample(self.committed_keys, min(5, len(self.committed_keys)))
        assert find_present_keys(self.db, private_keys + previous_keys) == private_keys + previous_keys
        if self.workload.supports_removal and previous_keys:
            self.committed_keys.remove(previous_keys[0])
            assert self.db.fetch_scalar("SELECT bloom_table_remove('t', %s)", previous_keys[0])
            self.db.execute("INSERT INTO change_log VALUES (%s, -1)", previous_keys[0])
        if self.random.random() < 0.25:
            self.db.execute("ROLLBACK TO step")
            return []
        self.db.execute("RELEASE step")
        return private_keys


@pytest.fixture(scope="module")
def crash_cluster() -> Iterator[Cluster]:
    with Cluster.create("fsync = off", "jit = off", "restart_after_crash = on").start() as cluster:
        yield cluster
    assert cluster.read_log().count("terminated by signal") == cluster.read_log().count("terminated by signal 9")


@pytest.mark.parametrize("name", WORKLOADS)
def test_random_transactions_with_crash_preserve_committed_keys(crash_cluster: Cluster, name: str) -> None:
    db, workload = crash_cluster.create_database(), WORKLOADS[name]
    create_filter_table(db, workload.template)
    db.execute("CREATE TABLE change_log (key int, change int)")
    writers = [Writer(db, workload, session_index) for session_index in range(WRITER_COUNT)]
    killed_pid = writers[0].db.connection.info.backend_pid
    with ThreadPoolExecutor(WRITER_COUNT + 1) as pool:
        futures = [pool.submit(vacuum_until_crash, db), *(pool.submit(writer.run_transactions) for writer in writers)]
        while sum(writer.commit_count for writer in writers) < 2 * TRANSACTION_COUNT and not any(
            r.done() for r in futures
        ):
            time.sleep(0.01)
        os.kill(killed_pid, signal.SIGKILL)
        for result in futures:
            result.result()
    assert all(writer.has_crashed for writer in writers)

    db = Session(crash_cluster, db.database)
    changes = db.fetch_all("SELECT key, change FROM change_log")
    new_key_counts = Counter(key for key, change in changes if change == 1)
    assert set(new_key_counts.values()) == {1}
    expected = {key for key, _ in changes} - {key for key, change in changes if change == -1}
    assert len(expected) > 1000
    assert {key for writer in writers for key in writer.committed_keys} <= expected
    present = set(
        find_present_keys(db, [*range(SHARED_KEY_COUNT), *(key for writer in writers for key in writer.attempted_keys)])
    )
    assert expected - present == set()
    if not workload.has_false_positives:
        assert present - expected == set()
        assert expected <= set(new_key_counts)
    assert not any(insert_batch(db, sorted(expected)))
