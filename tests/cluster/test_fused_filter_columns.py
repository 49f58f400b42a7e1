"""Lookups in a column of filters give exactly the results of the standard plan."""

import pytest

from tests.support.fused_scan import assert_fused_error_matches, assert_fused_result_matches
from tests.support.harness import Session

# The filters of each size are stored inline, compressed inline, compressed out of line, and out of line.
BUILD_FILTER = {
    "inline": "bloom_agg(user_id)",
    "compressed": "bloom_agg(user_id, bloom_standard(1e4))",
    "external_compressed": "bloom_agg(user_id, bloom_standard(1e6))",
    "external": "bloom_agg(user_id, bloom_standard(1e5))",
    "expiring": "ttl_filter_agg(user_id, now() - user_id % 4 * interval '25 minutes', ttl_filter_new('1 hour'))",
}
PROBES = ["f @> user_id", "user_id <@ f", "NOT f @> user_id::text", "user_id % 2 = 0 OR f @> user_id + 1", "f @> 30"]


def create_filters(db: Session, storage: str) -> None:
    db.execute(f"""
        CREATE TABLE events AS
            SELECT i, i * 7 % 40 AS tenant_id, i / 100 AS period_id, nullif(i * 13 % 3001, 5) AS user_id FROM generate_series(1, 4000) i;
        CREATE TABLE filters AS SELECT tenant_id, {BUILD_FILTER[storage]} AS f FROM events GROUP BY 1 LIMIT 0;
        ALTER TABLE filters ALTER f SET STORAGE {"EXTERNAL" if storage == "external" else "EXTENDED"};
        INSERT INTO filters
            SELECT tenant_id, CASE WHEN tenant_id <> 3 THEN {BUILD_FILTER[storage]} END
            FROM events WHERE i % 3 = 0 GROUP BY 1;
        ANALYZE events, filters
    """)


@pytest.mark.parametrize("storage", BUILD_FILTER)
@pytest.mark.parametrize(
    "join_condition", ["f.tenant_id = e.tenant_id", "f.tenant_id = 7", "f.tenant_id = e.period_id"]
)
def test_joined_filters_match_standard_plan(db: Session, storage: str, join_condition: str) -> None:
    create_filters(db, storage)
    source = f"(SELECT i, user_id, f FROM events e JOIN filters f ON {join_condition} OFFSET 0) joined"
    aggregates = ", ".join(f"sum(i) FILTER (WHERE {probe}), count({probe})" for probe in PROBES)
    assert_fused_result_matches(db, f"SELECT hll_count(i), {aggregates} FROM {source}")
    for probe in PROBES[:4]:
        join = f"events e JOIN filters f ON {join_condition} AND ({probe})"
        assert_fused_result_matches(db, f"SELECT count(*), sum(i) FROM {join}")


def test_filter_in_each_row_matches_standard_plan(db: Session) -> None:
    """The filters have keys of two classes, for which one text has different hashes."""
    db.execute("""
        CREATE TABLE t AS
            SELECT i, (i + i % 5)::text AS key, CASE WHEN i % 2 = 0 THEN bloom_agg(i + j) ELSE bloom_agg((i + j)::text) END AS f
            FROM generate_series(1, 1000) i, generate_series(0, 2) j GROUP BY i
    """)
    [(_, match_count)] = assert_fused_result_matches(db, "SELECT hll_count(i), count(*) FROM t WHERE f @> key")
    assert isinstance(match_count, int)
    assert 600 <= match_count < 700


def test_key_of_another_class_raises_standard_error(db: Session) -> None:
    create_filters(db, "inline")
    source = "(SELECT * FROM events JOIN filters USING (tenant_id) OFFSET 0) joined"
    assert_fused_error_matches(db, f"SELECT hll_count(i) FROM {source} GROUP BY f @> (date '2030-01-01' + user_id)")
