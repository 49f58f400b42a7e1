"""The fused scan reuses no result that could differ from row to row."""

import psycopg
import pytest

from tests.support.fused_scan import assert_fused_result_matches, fetch_without_fused_scan
from tests.support.harness import Session

SET_ID = "set_config('app.id', id::text, true) IS NOT NULL"


@pytest.fixture
def populated_db(db: Session) -> Session:
    db.execute("""
        CREATE TABLE t AS SELECT i % 200 AS id, timestamptz '2030-01-01 00:00Z' + i * interval '1 s' AS ts
        FROM generate_series(0, 999) i;
        ANALYZE t;
        SET timezone = 'UTC';
        SET app.id = 0;
        CREATE FUNCTION add_setting(total bigint) RETURNS bigint STABLE RETURN total + current_setting('app.id')::int;
        CREATE AGGREGATE sum_setting(*) (SFUNC = add_setting, STYPE = bigint, INITCOND = 0)
    """)
    return db


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (f"SELECT hll_count(current_setting('app.id')) FROM t WHERE {SET_ID}", 200),
        (f"SELECT hll_count(current_setting('app.id')::int - id) FROM t WHERE {SET_ID}", 1),
        (f"SELECT hll_count(current_setting('app.id')) FROM t WHERE (SELECT {SET_ID})", 200),
        (f"SELECT hll_count((SELECT current_setting('app.id')::int - id)) FROM t WHERE {SET_ID}", 1),
        (f"SELECT sum_setting(*) + hll_count(id) FROM t WHERE {SET_ID}", 5 * sum(range(200)) + 200),
        ("SELECT hll_count(ts::date) FROM t WHERE set_config('timezone', (-id % 2)::text, true) > ''", 2),
    ],
)
def test_setting_changed_by_where_clause_is_read_for_each_row(populated_db: Session, query: str, expected: int) -> None:
    assert populated_db.fetch_all(query) == fetch_without_fused_scan(populated_db, query) == [(expected,)]


def test_volatile_subqueries_in_arguments_run_in_row_order(populated_db: Session) -> None:
    populated_db.execute("CREATE SEQUENCE s")
    query = "SELECT hll_count(id), sum((SELECT nextval('s') + 0 * id)), sum((SELECT currval('s') + 0 * id)) FROM t"
    assert populated_db.fetch_all(query) == [(200, 500500, 500500)]


def test_query_with_only_volatile_condition_is_fused(populated_db: Session) -> None:
    assert assert_fused_result_matches(populated_db, "SELECT hll_count(id) FROM t WHERE random() < 2") == [(200,)]


@pytest.mark.parametrize("day", ["date_trunc('day', ts, 'right/UTC')::date", "(ts AT TIME ZONE 'right/UTC')::date"])
def test_time_zone_with_leap_seconds_matches_standard_plan(populated_db: Session, day: str) -> None:
    try:
        populated_db.execute("SELECT now() AT TIME ZONE 'right/UTC'")
    except psycopg.errors.InvalidParameterValue:
        pytest.skip("this server's time zone data has no zones with leap seconds")
    assert_fused_result_matches(populated_db, f"SELECT {day}, count(*), hll_count(ts) FROM t GROUP BY 1 ORDER BY 1")


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("a = (id % 100 IN (SELECT generate_series(1, k))) AND a = b", [(1, 1000), (9, 9000)]),
        ("id < CASE WHEN 5 IN (SELECT generate_series(1, k)) THEN 50000 ELSE 10 END", [(1, 9), (9, 49999)]),
    ],
    ids=["shared_subplan", "bitmap_recheck"],
)
def test_rescan_sees_new_members_of_subquery(db: Session, condition: str, expected: list[tuple[int, int]]) -> None:
    db.execute("""
        CREATE TABLE t AS SELECT i AS id, true AS a, true AS b FROM generate_series(1, 100000) i;
        CREATE INDEX ON t USING brin (id);
        ANALYZE t;
        SET enable_seqscan = off;
        SET jit = off
    """)

    def make_query(aggregate: str) -> str:
        return f"SELECT k, (SELECT {aggregate} FROM t WHERE {condition}) FROM unnest(ARRAY[1, 9]) k"

    if db.fetch_all(make_query("count(*)")) != expected:
        pytest.skip("this minor release of PostgreSQL reuses stale members even without pg_sketch")
    assert assert_fused_result_matches(db, make_query("count(*) + 0 * hll_count(id)")) == expected
