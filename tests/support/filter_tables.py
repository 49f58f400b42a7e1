"""Creates, writes and reads a filter table named `t`."""

from typing import Any

import pytest

from tests.support.harness import Session

# The rates are low enough to make false positives negligible. The scalable and expiring tables exceed their initial
# capacity. Without max_stages, the scalable table would be sized for more keys than a hash can distinguish at its rate.
TEMPLATES_BY_KIND = {
    "standard": "bloom_standard(20000, 1e-10)",
    "counting": "bloom_counting(20000, 1e-10, 8)",
    "scalable": "bloom_scalable(100, 1e-10, max_stages => 16)",
    "expiring": "ttl_filter_new('1 day'), 100",
}
KINDS_WITH_REMOVAL = ("counting", "expiring")
parametrize_kind = pytest.mark.parametrize("kind", TEMPLATES_BY_KIND)


def create_filter_table(db: Session, template: str) -> None:
    """Creates table `t` and inserts key -1. The first insert sets the key class, which can block other writers."""
    db.execute(f"SELECT bloom_table_insert(bloom_table_create('t', {template}), -1)")


def insert_key(db: Session, key: int) -> bool:
    return bool(db.fetch_scalar("SELECT bloom_table_insert('t', %s)", key))


def insert_batch(db: Session, keys: range | list[int]) -> list[bool]:
    return list(db.fetch_scalar("SELECT bloom_table_insert_all('t', %s::int[])", list(keys)))


def insert_individually(db: Session, keys: range) -> int:
    """Inserts `keys` with one call per key, and returns the number of new keys."""
    return int(
        db.fetch_scalar("SELECT count(*) FROM unnest(%s::int[]) key WHERE bloom_table_insert('t', key)", list(keys))
    )


def find_present_keys(db: Session, keys: range | list[int]) -> list[int]:
    """Returns the present subset of `keys`, and asserts that scalar and batch lookups agree."""
    scalar_results, batch_results = db.fetch_all(
        "SELECT ARRAY(SELECT bloom_table_contains('t', unnest(keys))), bloom_table_contains_each('t', keys) "
        "FROM (SELECT %s::int[]) input (keys)",
        list(keys),
    )[0]
    assert scalar_results == batch_results
    return [key for key, is_present in zip(keys, scalar_results, strict=True) if is_present]


def get_disk_bytes(db: Session, table: str = "t") -> int:
    return int(db.fetch_scalar("SELECT pg_total_relation_size(%s)", table))


def get_stats(db: Session, table: str = "t") -> dict[str, Any]:
    return dict(db.fetch_scalar("SELECT bloom_table_stats(%s)", table))


def count_buffer_hits(db: Session, query: str) -> int:
    return int(db.fetch_scalar(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")[0]["Plan"]["Shared Hit Blocks"])
