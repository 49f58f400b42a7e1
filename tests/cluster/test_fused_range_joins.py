"""Nested loops with range conditions give exactly the rows of the standard plan."""

import re

import pytest

from tests.support.fused_scan import assert_fused_result_matches
from tests.support.harness import Session

CONDITIONS = [
    "e.ts >= c.day - 6 AND e.ts < c.day + 1",
    "e.ts::date BETWEEN c.day - 27 AND c.day",
    "c.day - interval '6 days' < e.day AND c.day >= e.day",
    "e.day > c.ts - interval '3 days' AND e.day <= c.ts",
    "e.ts::timestamp BETWEEN c.ts AND c.day + 2",
    "e.day = c.ts",
    "e.value > c.low AND e.value < c.high",
    "e.value >= c.low",
    "c.high > e.value",
    "e.value / 10 = c.low / 10 AND e.ts >= c.day",
    "e.i < c.high AND e.i + 50 > c.low",
    "e.value BETWEEN c.low AND c.high AND e.i % 7 <> c.id % 7 AND e.value < c.low + 0.5 * c.id",
]
SOURCES = [
    "events e JOIN ranges c ON {}",
    "events e LEFT JOIN ranges c ON {}",
    "ranges c LEFT JOIN events e ON {}",
    "events e WHERE EXISTS (SELECT FROM ranges c WHERE {})",
    "events e WHERE NOT EXISTS (SELECT FROM ranges c WHERE {})",
]
INT8_LIMITS = "9223372036854775807, -9223372036854775808"


def create_tables(db: Session, event_order: str, event_count: int = 3000, range_count: int = 90) -> None:
    """The days include a change of offset at midnight. Some ranges are empty, and some contain many others."""
    db.execute(f"""
        SET TimeZone = 'America/Sao_Paulo';
        CREATE TABLE events AS
            SELECT i, ts, ts::date AS day, nullif(i / 3, 400)::int8 AS value
            FROM generate_series(1, {event_count}) i,
                LATERAL (SELECT timestamptz '2011-09-20' + nullif(i, 700) * interval '30 minutes') t (ts)
            ORDER BY {event_order};
        INSERT INTO events SELECT -n, t, t, v FROM
            unnest(ARRAY['infinity', '-infinity']::timestamptz[], ARRAY[{INT8_LIMITS}]) WITH ORDINALITY u (t, v, n);
        CREATE TABLE ranges AS
            SELECT id, day, day::timestamptz AS ts, nullif(id * 37 % 900, 74)::int8 AS low,
                nullif(id * 37 % 900 + (ARRAY[9, 0, 30, -5, 2, 500, 12])[1 + id % 7], 113)::int8 AS high
            FROM generate_series(1, {range_count}) id, LATERAL (SELECT date '2011-09-25' + nullif(id % 45, 9)) d (day);
        INSERT INTO ranges SELECT -n, t, t, v, v FROM
            unnest(ARRAY['infinity', '-infinity']::timestamptz[], ARRAY[{INT8_LIMITS}]) WITH ORDINALITY u (t, v, n);
        ANALYZE events, ranges;
        SET enable_hashjoin = off;
        SET enable_mergejoin = off
    """)


def make_query(source: str, condition: str) -> str:
    """The sum is a checksum of the pairs. The union gets a fused scan however few pairs the planner expects."""
    pair = "e.i" if "EXISTS" in source else "coalesce(e.i, 0) * 10000 + coalesce(c.id, 0)"
    pairs = f"SELECT {pair} AS pair FROM {source.format(condition)} UNION ALL SELECT 0 FROM events"
    return f"SELECT hll_count(pair), count(*), sum(hashint4(pair::int)) FROM ({pairs}) pairs"


@pytest.mark.parametrize("event_order", ["i", "md5(i::text)"])
@pytest.mark.parametrize("source", SOURCES)
def test_range_joins_match_standard_plan(db: Session, source: str, event_order: str) -> None:
    create_tables(db, event_order)
    for condition in CONDITIONS:
        assert_fused_result_matches(db, make_query(source, condition))


@pytest.mark.parametrize("source", SOURCES)
def test_spilled_ranges_match_standard_plan(db: Session, source: str) -> None:
    create_tables(db, "md5(i::text)", event_count=2100, range_count=2000)
    db.execute("SET work_mem = '64kB'; SET hash_mem_multiplier = 1")
    assert_fused_result_matches(db, make_query(source, "e.value > c.low AND e.value < c.high"))


def test_filter_guards_division_in_bound(db: Session) -> None:
    create_tables(db, "i")
    assert_fused_result_matches(db, make_query(SOURCES[0], "e.i * c.id % 2 = 1 AND e.i + 0 < 1000 / (c.id % 2)"))


@pytest.mark.parametrize("event_order", ["i", "md5(i::text)"])
def test_explain_counts_removed_pairs(db: Session, event_order: str) -> None:
    create_tables(db, event_order)
    condition = "e.value BETWEEN c.low AND c.high AND e.i % 7 <> c.id % 7"
    query = make_query(SOURCES[0], condition)
    [(pair_count,)] = db.fetch_all(f"SELECT count(*) FROM {SOURCES[0].format(condition)}")
    plan = db.explain_query(query, "ANALYZE")
    assert set(re.findall(r"loops=(\d+)", plan)) == {"1"}, plan
    removed_counts = re.findall(r"Rows Removed by Join Filter: (\d+)", plan)
    assert [3002 * 92 - int(count) for count in removed_counts] == [pair_count]
