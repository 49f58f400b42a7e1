"""Keys of every length, and hash tables of every load factor, give the results of the standard plan."""

import pytest

from tests.support.fused_joins import (
    HASH_JOINS_ONLY,
    SERIAL,
    assert_fused_join_matches,
    find_fused_joins,
)
from tests.support.fused_plans import get_plan
from tests.support.fused_scan import assert_fused_result_matches
from tests.support.harness import Session


@pytest.fixture
def strings(db: Session) -> Session:
    """Strings of up to 20 bytes that differ in one byte. `plain` has a four-byte header, and `short` a one-byte one."""
    db.execute(f"""
        CREATE TABLE strings (id serial, short text, plain text);
        ALTER TABLE strings ALTER plain SET STORAGE PLAIN;
        INSERT INTO strings (short, plain)
        SELECT s, s FROM generate_series(0, 20) len, generate_series(0, len) position, generate_series(1, 20),
            LATERAL (SELECT substr(overlay(repeat('a', len + 1) PLACING 'b' FROM position + 1), 2)) strings (s);
        ANALYZE; {SERIAL}
    """)
    return db


def test_strings_of_every_length_are_grouped_and_joined(strings: Session) -> None:
    key = "CASE WHEN id % 2 = 0 THEN short ELSE plain END"
    assert (
        len(assert_fused_result_matches(strings, f"SELECT {key}, hll_agg(id) FROM strings GROUP BY 1 ORDER BY 1"))
        == 231
    )
    strings.execute(HASH_JOINS_ONLY)
    assert_fused_join_matches(
        strings, "SELECT count(*), hll_agg(a.id) FROM strings a JOIN strings b ON a.short = b.plain"
    )


@pytest.mark.parametrize("member_count", [1, 3, 12])
def test_strings_of_every_length_are_compared_with_constants(strings: Session, member_count: int) -> None:
    for first_len in range(21):
        members = ", ".join(f"'{'a' * ((first_len + 5 * index) % 21)}'" for index in range(member_count))
        aggregates = (f"hll_agg(id) FILTER (WHERE {column} IN ({members}))" for column in ("short", "plain"))
        assert_fused_result_matches(strings, f"SELECT {', '.join(aggregates)} FROM strings")


def create_sparse_dimension(db: Session, key: str, row_count: int) -> None:
    """`key` is an expression of `id`. A third of the facts have no match, and some have a NULL key."""
    db.execute(f"""
        CREATE UNLOGGED TABLE dimension AS SELECT {key} AS key, id % 7 AS category FROM generate_series(1, {row_count}) id;
        CREATE UNLOGGED TABLE facts AS
        SELECT id, CASE WHEN id % 99 > 0 THEN {key} END AS key FROM generate_series(1, {row_count} * 3 / 2) id;
        ANALYZE; {SERIAL}; {HASH_JOINS_ONLY}; SET work_mem = '2MB'; SET hash_mem_multiplier = 1
    """)


BY_CATEGORY = "SELECT category, count(*), hll_agg(id) FROM facts LEFT JOIN dimension USING (key) GROUP BY 1"


@pytest.mark.parametrize(
    ("key", "row_count"), [("hashint8extended(id, 0)", 90000), ("md5(id::text)::uuid", 60000), ("'k' || id", 30000)]
)
def test_sparse_keys_fill_memory_before_spilling(db: Session, key: str, row_count: int) -> None:
    create_sparse_dimension(db, key, row_count)
    hash_node = find_fused_joins(get_plan(db, BY_CATEGORY, "ANALYZE"))[0]["Plans"][1]
    assert hash_node["Hash Batches"] == 1 and hash_node["Peak Memory Usage"] <= 2048, hash_node
    assert_fused_join_matches(db, BY_CATEGORY)


@pytest.mark.parametrize("key", ["hashint8extended(id, 0)", "hashint8extended(id / 2, 0)", "md5(id::text)"])
def test_sparse_keys_spill_from_full_table(db: Session, key: str) -> None:
    create_sparse_dimension(db, key, 150000)
    hash_node = find_fused_joins(get_plan(db, BY_CATEGORY, "ANALYZE"))[0]["Plans"][1]
    assert hash_node["Hash Batches"] > 1 and hash_node["Peak Memory Usage"] <= 2048, hash_node
    assert_fused_join_matches(db, BY_CATEGORY)
