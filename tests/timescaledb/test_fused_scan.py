"""The fused scan is chosen for hypertables in any load order, and returns the standard plan's rows."""

import pytest

from tests.support.fused_joins import assert_fused_join_matches
from tests.support.fused_plans import assert_fused_rows_match, get_fused_node
from tests.support.fused_scan import FUSED_SCAN_NODE, assert_fused_result_matches, fetch_without_fused_scan
from tests.support.harness import FORCE_PARALLEL, Session

QUERIES = [
    "SELECT hll_agg(user_id) FROM visits",
    "SELECT site, hll_agg(user_id) FROM visits GROUP BY site",
    "SELECT site, hll_agg(user_id) FROM visits GROUP BY site ORDER BY site",
    "SELECT time_bucket('1 day', ts), hll_agg(user_id) FROM visits GROUP BY 1 ORDER BY 1",
    "SELECT time_bucket('1 day', ts), hll_agg(user_id) FROM visits GROUP BY 1 ORDER BY 1 LIMIT 2000",
    "SELECT site, ts::date, hll_agg(user_id) FROM visits GROUP BY ROLLUP (1, 2)",
    "SELECT site, hll_agg(user_id) FROM visits WHERE ts > now() - interval '5 days' AND user_id > 9 GROUP BY site",
    "SELECT time_bucket('1 day', ts), hll_agg(user_id + site) FROM visits WHERE ts > current_date - 7 GROUP BY 1 ORDER BY 1",
    "SELECT hll_agg(user_id), count(*) FROM visits WHERE ts > (SELECT now() - interval '7 days')",
]
LAST_DAYS = "ts > now() - interval '12 days' AND ts < now() + interval '3 days'"
JOIN_QUERIES = [
    "SELECT category, hll_agg(user_id) FROM visits JOIN sites USING (site) GROUP BY 1",
    "SELECT time_bucket('1 day', ts), category, hll_agg(user_id) FROM visits LEFT JOIN sites USING (site) GROUP BY 1, 2",
    "SELECT hll_agg(user_id) FROM visits WHERE ts > current_date - 7 AND site IN (SELECT site FROM sites)",
    "SELECT hll_agg(user_id) FROM visits v WHERE NOT EXISTS (SELECT FROM sites s WHERE s.site = v.site)",
    "SELECT day, hll_agg(user_id) FROM calendar JOIN visits ON ts::date BETWEEN day - 2 AND day GROUP BY 1",
]
GAPFILL_QUERIES = [
    f"SELECT time_bucket_gapfill('1 day', ts), hll_count(user_id) FROM visits WHERE {LAST_DAYS} GROUP BY 1 ORDER BY 1",
    "SELECT time_bucket_gapfill('1 day', ts, 'Asia/Tokyo'), site, locf(hll_count(user_id)), interpolate(count(*))"
    f" FROM visits WHERE {LAST_DAYS} GROUP BY 1, 2",
    "SELECT time_bucket_gapfill(5, site, -20, 30), sum(hll_count(user_id)) OVER () FROM visits GROUP BY 1",
]


@pytest.fixture
def visits(db: Session) -> Session:
    """Ten days of rows. The session is new, so pg_sketch loads after TimescaleDB unless it is preloaded."""
    db.execute("""
        CREATE TABLE visits (ts timestamptz NOT NULL, site int, user_id bigint);
        SELECT FROM create_hypertable('visits', 'ts', chunk_time_interval => interval '2 days');
        INSERT INTO visits SELECT now() - i * interval '28.8 s', i % 7, i % 5003 FROM generate_series(1, 30000) i;
        CREATE TABLE sites AS SELECT i AS site, 'category ' || i % 3 AS category FROM generate_series(2, 40) i;
        CREATE TABLE calendar AS SELECT current_date - i AS day FROM generate_series(0, 12) i;
        ANALYZE visits, sites, calendar
    """)
    return db.open_connection()


@pytest.mark.parametrize("compressed_chunks", ["none", "some", "all"])
def test_hypertable_query_matches_standard_plan(visits: Session, compressed_chunks: str) -> None:
    if compressed_chunks != "none":
        age = "5 days" if compressed_chunks == "some" else "-9 days"
        visits.execute("ALTER TABLE visits SET (timescaledb.compress, timescaledb.compress_segmentby = 'site')")
        visits.execute(f"SELECT compress_chunk(c) FROM show_chunks('visits', older_than => interval '{age}') c")
        visits.execute("INSERT INTO visits SELECT now() - i * interval '9 min', 8, i FROM generate_series(1, 1500) i")
        visits.execute("ANALYZE visits")
    # `now()` is constant in a transaction.
    visits.execute("BEGIN")
    for settings in ("SET max_parallel_workers_per_gather = 0", FORCE_PARALLEL):
        visits.execute(settings)
        for query in QUERIES + GAPFILL_QUERIES:
            assert_fused_rows_match(visits, query)
        for query in JOIN_QUERIES:
            assert_fused_join_matches(visits, query)


def test_chunks_are_excluded_at_startup(visits: Session) -> None:
    query = "SELECT site, hll_agg(user_id) FROM visits WHERE ts > current_date - 3 GROUP BY site"
    plan = visits.explain_query(query, "ANALYZE")
    assert FUSED_SCAN_NODE in plan and "Chunks excluded during startup: 0" not in plan and "ChunkAppend" in plan


def test_gapfill_returns_missing_buckets(visits: Session) -> None:
    rows = assert_fused_result_matches(visits, GAPFILL_QUERIES[0])
    assert len(rows) == 16 and rows[0][1] is None and rows[-1][1] is None


def test_time_bucket_estimate_uses_statistics(visits: Session) -> None:
    query = "SELECT hll_count(user_id) FROM visits GROUP BY time_bucket('1 hour', ts)"
    assert 200 <= get_fused_node(visits, query)["Plan Rows"] <= 300


def test_continuous_aggregate_refresh_is_fused(visits: Session) -> None:
    query = "SELECT time_bucket('1 day', ts) AS day, site, hll_agg(user_id) AS users FROM visits GROUP BY 1, 2"
    visits.execute(f"CREATE MATERIALIZED VIEW daily WITH (timescaledb.continuous) AS {query} WITH NO DATA")
    messages: list[str] = []
    visits.connection.add_notice_handler(lambda notice: messages.append(notice.message_primary or ""))
    visits.execute("""
        LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; SET auto_explain.log_nested_statements = on;
        SET auto_explain.log_level = notice
    """)
    visits.execute("CALL refresh_continuous_aggregate('daily', NULL, now() + interval '2 days')")
    assert any(FUSED_SCAN_NODE in message for message in messages), messages
    assert visits.fetch_all("TABLE daily ORDER BY 1, 2") == fetch_without_fused_scan(visits, f"{query} ORDER BY 1, 2")
