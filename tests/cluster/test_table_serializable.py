"""SERIALIZABLE transactions conflict on a filter table only if they have a key in common."""

import psycopg
import pytest

from tests.support.filter_tables import (
    KINDS_WITH_REMOVAL,
    TEMPLATES_BY_KIND,
    create_filter_table,
    find_present_keys,
    insert_batch,
    insert_individually,
    insert_key,
    parametrize_kind,
)
from tests.support.harness import Session


def begin_serializable_sessions(db: Session, session_count: int) -> list[Session]:
    sessions = [db.open_connection() for _ in range(session_count)]
    for session in sessions:
        session.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL lock_timeout = '3s'; SELECT 1")
    return sessions


def assert_write_skew_fails(db: Session, read: str, write: str, keys: tuple[int, int]) -> None:
    """Each of two transactions reads one of `keys` and writes the other. Tries each order of the reads and writes."""
    for order in ("rrww", "wwrr", "rwwr", "wrrw"):
        db.execute("TRUNCATE t; INSERT INTO t TABLE initial_rows")
        sessions = begin_serializable_sessions(db, 2)
        try:
            for step_index, step in enumerate(order):
                session_index = step_index % 2 if order[0] == order[1] else step_index // 2
                call = read.format(keys[session_index]) if step == "r" else write.format(keys[1 - session_index])
                sessions[session_index].execute(f"SELECT bloom_table_{call}")
            for session in sessions:
                session.execute("COMMIT")
        except psycopg.errors.SerializationFailure:
            continue
        finally:
            for session in sessions:
                session.connection.close()
        pytest.fail(f"both transactions committed: {read}, {write}, order {order}")


def create_populated_table(db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    insert_batch(db, range(15_000))
    db.execute("CREATE TABLE initial_rows AS TABLE t")


@parametrize_kind
def test_writers_of_different_new_keys_all_commit(db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    writers = begin_serializable_sessions(db, 3)
    for round_index in range(9):
        writer, start = writers[round_index % 3], 2000 * round_index
        assert all(insert_batch(writer, range(start, start + 1800)))
        assert insert_individually(writer, range(start + 1800, start + 2000)) == 200
    for writer in writers:
        writer.execute("COMMIT")
    assert len(find_present_keys(db, range(18_000))) == 18_000


@parametrize_kind
def test_transactions_that_look_up_and_insert_their_own_keys_all_commit(db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    writers = begin_serializable_sessions(db, 3)
    for key in range(30):
        assert find_present_keys(writers[key % 3], [key]) == []
        assert insert_key(writers[key % 3], key)
    for writer in writers:
        writer.execute("COMMIT")


@parametrize_kind
def test_write_skew_between_lookups_and_inserts_fails(db: Session, kind: str) -> None:
    create_populated_table(db, kind)
    for read, write in (
        ("contains('t', {})", "insert('t', {})"),
        ("contains_each('t', ARRAY[{}])", "insert_all_if_absent('t', ARRAY[{}])"),
        # PostgreSQL replaces this many predicate locks with one on the table.
        ("contains_each('t', ARRAY(SELECT generate_series(1, 500)) || {})", "insert('t', {})"),
        ("stats('t')", "insert('t', {})"),
    ):
        assert_write_skew_fails(db, read, write, keys=(-2, -3))


@pytest.mark.parametrize("kind", KINDS_WITH_REMOVAL)
def test_write_skew_between_lookups_and_removals_fails(db: Session, kind: str) -> None:
    create_populated_table(db, kind)
    assert_write_skew_fails(db, "contains('t', {})", "remove('t', {})", keys=(2, 3))


@parametrize_kind
def test_write_skew_fails_if_lookup_follows_commit_and_compaction(db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    first, second = begin_serializable_sessions(db, 2)
    assert find_present_keys(first, [-2]) == []
    assert insert_key(first, -3)
    first.execute("COMMIT")
    for start in range(0, 15_000, 500):
        insert_batch(db, range(start, start + 500))
    with pytest.raises(psycopg.errors.SerializationFailure):
        assert find_present_keys(second, [-3]) == []
        insert_key(second, -2)
        second.execute("COMMIT")
