"""The size of a filter table, and the work of a write, depend on the live keys and not on the table's history."""

import pytest

from tests.support.filter_tables import (
    count_buffer_hits,
    create_filter_table,
    find_present_keys,
    get_disk_bytes,
    get_stats,
    insert_batch,
    insert_key,
)
from tests.support.harness import Session

START_TIME = "timestamptz '2020-01-01 00:00+00'"
UUID_PRIMARY_KEY_BYTES_PER_KEY = 80


def get_live_bytes(db: Session, table: str = "t") -> int:
    return int(db.fetch_scalar(f"SELECT coalesce(sum(pg_column_size({table}.*)), 0) FROM {table}"))


def insert_range(db: Session, keys: range, at: str | None = None, table: str = "t") -> None:
    arguments = f"'{table}', ARRAY(SELECT generate_series({keys.start}, {keys.stop - 1}))" + (f", {at}" if at else "")
    db.execute(f"SELECT cardinality(bloom_table_insert_all({arguments}))")


@pytest.mark.parametrize(
    ("template", "min_size_ratio"),
    [("bloom_standard(1e6)", 6), ("bloom_scalable(1000)", 3), ("ttl_filter_new('1 day'), 1e6", 3)],
)
def test_table_is_smaller_than_primary_key_without_vacuum(db: Session, template: str, min_size_ratio: int) -> None:
    create_filter_table(db, template)
    db.execute("ALTER TABLE t SET (autovacuum_enabled = off)")
    for start in range(0, 1_000_000, 10_000):
        insert_range(db, range(start, start + 10_000))
    assert get_disk_bytes(db) / 1_000_000 < UUID_PRIMARY_KEY_BYTES_PER_KEY / min_size_ratio
    assert get_stats(db)["bytes"] == get_disk_bytes(db)


def test_small_scalable_table_reports_its_size_and_takes_few_bytes_per_key(db: Session) -> None:
    create_filter_table(db, "bloom_scalable(1000, 0.01, 2)")
    for start in range(0, 40_000, 100):
        insert_range(db, range(start, start + 100))
        if start + 100 in (20_000, 40_000):
            db.execute("VACUUM FULL t")
            # A bigint primary key takes 60 bytes for each key.
            assert get_stats(db)["bytes"] == get_disk_bytes(db) < 12 * (start + 100)


def test_writes_free_the_space_of_an_expired_burst(db: Session) -> None:
    for table in ("calm", "burst"):
        db.execute(f"SELECT bloom_table_create('{table}', ttl_filter_new('1 hour', 'bigint'), 5000)")
    insert_range(db, range(-100_000, 0), at="now() - interval '1 day'", table="burst")
    assert get_live_bytes(db, "burst") > 500_000
    for table in ("calm", "burst"):
        insert_range(db, range(1000), table=table)
    assert get_live_bytes(db, "burst") < 1.5 * get_live_bytes(db, "calm")
    assert get_stats(db, "burst")["rows"] <= 2 * get_stats(db, "calm")["rows"]
    assert get_stats(db, "burst")["items"] == 1000


def test_writes_free_the_space_of_a_burst_under_steady_traffic(db: Session) -> None:
    for table in ("calm", "burst"):
        db.execute(f"SELECT bloom_table_create('{table}', ttl_filter_new('20 ms', 'bigint'), 5000)")
    insert_range(db, range(-100_000, 0), table="burst")
    for start in range(0, 50_000, 5000):
        db.execute("SELECT pg_sleep(0.025)")
        for table in ("calm", "burst"):
            insert_range(db, range(start, start + 5000), table=table)
    assert get_live_bytes(db, "burst") < 2 * get_live_bytes(db, "calm")


def test_write_at_current_time_frees_the_space_of_replayed_events(db: Session) -> None:
    db.execute("SELECT bloom_table_create('t', ttl_filter_new('10 minutes', key_type => 'bigint'), 1000)")
    db.execute(f"SELECT bloom_table_insert('t', i, {START_TIME} + i * interval '1 s') FROM generate_series(1, 20000) i")
    # This precedes the scan of `get_stats`, which on PostgreSQL 19 can create the visibility map.
    disk_bytes = get_disk_bytes(db)
    assert get_stats(db)["bytes"] == disk_bytes
    db.execute("SELECT bloom_table_insert('t', -i) FROM generate_series(1, 1000) i")
    assert get_live_bytes(db) < 40 * 1000


def test_purge_frees_expired_keys_and_keeps_live_keys(db: Session) -> None:
    db.execute("SELECT bloom_table_create('t', ttl_filter_new('10 minutes', key_type => 'bigint'), 1e4)")
    for hour in range(10):
        insert_range(db, range(10_000 * hour, 10_000 * (hour + 1)), at=f"{START_TIME} + interval '{hour} hours'")
    last_time, bytes_before = f"{START_TIME} + interval '9 hours'", get_live_bytes(db)
    assert db.fetch_scalar(f"SELECT bloom_table_purge('t', {START_TIME})") == 0
    assert db.fetch_scalar(f"SELECT bloom_table_purge('t', {last_time})") == 90_000
    assert db.fetch_scalar(f"SELECT bloom_table_purge('t', {last_time})") == 0
    assert get_live_bytes(db) < bytes_before / 5
    present_keys = (
        f"SELECT min(i), count(*) FROM generate_series(80000, 99999) i WHERE bloom_table_contains('t', i, {last_time})"
    )
    assert db.fetch_all(present_keys) == [(90_000, 10_000)]

    assert db.fetch_scalar("SELECT bloom_table_purge('t')") == 10_000
    assert insert_key(db, 1)
    db.execute("VACUUM FULL t")
    assert get_disk_bytes(db) <= 64 * 1024


def test_purge_rolls_back_and_does_not_block_on_open_writer(db: Session) -> None:
    db.execute("SELECT bloom_table_create('t', ttl_filter_new('1 hour', key_type => 'bigint'), 1e4)")
    insert_range(db, range(-20_000, 0), at=START_TIME)
    db.execute("BEGIN")
    assert db.fetch_scalar("SELECT bloom_table_purge('t')") == 20_000
    db.execute("ROLLBACK")
    assert db.fetch_scalar(f"SELECT bloom_table_stats('t', {START_TIME}) -> 'items'") == 20_000

    writer = db.open_connection()
    writer.execute("BEGIN")
    insert_range(writer, range(20_000), at="now()")
    db.execute("SET lock_timeout = '3s'; SELECT bloom_table_purge('t')")
    writer.execute("COMMIT")
    db.execute("SELECT bloom_table_purge('t')")
    assert find_present_keys(db, range(20_000)) == list(range(20_000))
    assert db.fetch_scalar(f"SELECT bloom_table_stats('t', {START_TIME}) -> 'items'") == 20_000


def test_purge_requires_expiring_table(db: Session) -> None:
    create_filter_table(db, "bloom_counting(100)")
    assert 'kind "counting"' in db.expect_error("SELECT bloom_table_purge('t')")["message_primary"]


def test_open_writer_does_not_make_inserts_of_new_keys_quadratic(db: Session) -> None:
    create_filter_table(db, "bloom_scalable()")
    open_writer = db.open_connection()
    open_writer.execute("BEGIN")
    insert_batch(open_writer, range(-30_000, -1))
    hits_by_quarter = [
        count_buffer_hits(db, f"SELECT count(bloom_table_insert('t', {start} + i)) FROM generate_series(1, 5000) i")
        for start in range(0, 20_000, 5000)
    ]
    # With quadratic work, the last quarter would have seven times the buffer hits of the first.
    assert hits_by_quarter[-1] < 1.5 * hits_by_quarter[0], hits_by_quarter


def test_open_writer_does_not_make_inserts_of_one_key_quadratic(db: Session) -> None:
    create_filter_table(db, "bloom_counting(1e6)")
    open_writer = db.open_connection()
    open_writer.execute("BEGIN; SELECT bloom_table_insert('t', -1) FROM generate_series(1, 20)")
    hits_by_quarter = [
        sum(count_buffer_hits(db, "SELECT bloom_table_insert('t', -1)") for _ in range(500)) for _ in range(4)
    ]
    assert hits_by_quarter[-1] < 1.5 * hits_by_quarter[0], hits_by_quarter
