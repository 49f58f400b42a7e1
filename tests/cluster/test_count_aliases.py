"""approx_count_distinct and approx_distinct, the aliases of hll_count in pg_sketch_hll."""

import pytest

from tests.support.fused_scan import FUSED_SCAN_NODE, assert_fused_result_matches
from tests.support.harness import FORCE_PARALLEL, Session

SETUP = """
    CREATE EXTENSION pg_sketch_hll; SET search_path = public, sketch_hll; CREATE DOMAIN user_name AS varchar(32);
    CREATE TABLE events AS
    SELECT i AS id, i % 7 AS day, nullif(i % 5003, 0) AS user_id, md5((i % 900)::text)::user_name AS name
    FROM generate_series(1, 20000) i;
    ANALYZE events
"""
AGGREGATE_QUERY = "SELECT {0}(user_id), {0}(name), {0}(user_id, 14) FROM events GROUP BY day ORDER BY day"
OTHER_QUERIES = (
    "SELECT {0}((day, name)), {0}(DISTINCT name), {0}(id) FILTER (WHERE false) FROM events",
    "SELECT {0}(name) OVER w, {0}(id, 8) OVER w FROM events WHERE id < 999 WINDOW w AS (ORDER BY id ROWS 400 PRECEDING)",
)
DEFINITION_QUERY = """
    SELECT to_jsonb(a) - 'aggfnoid' FROM pg_aggregate a JOIN pg_proc p ON p.oid = aggfnoid
    WHERE proname = %s ORDER BY pronargs
"""


@pytest.mark.parametrize("alias", ["approx_count_distinct", "approx_distinct"])
def test_alias_has_results_and_plans_of_hll_count(db: Session, alias: str) -> None:
    db.execute(SETUP)
    assert db.fetch_all(DEFINITION_QUERY, alias) == db.fetch_all(DEFINITION_QUERY, "hll_count")
    for query in OTHER_QUERIES:
        assert db.fetch_all(query.format(alias)) == db.fetch_all(query.format("hll_count"))
    expected = db.fetch_all(AGGREGATE_QUERY.format("hll_count"))
    assert assert_fused_result_matches(db, AGGREGATE_QUERY.format(alias)) == expected
    db.execute(FORCE_PARALLEL)
    assert f"Parallel {FUSED_SCAN_NODE}" in db.explain_query(AGGREGATE_QUERY.format(alias))
    assert assert_fused_result_matches(db, AGGREGATE_QUERY.format(alias)) == expected
    # In Trino and Spark, the second argument is a relative error, which must not be rounded to a precision.
    assert db.expect_error(f"SELECT {alias}(id, 0.01) FROM events")["sqlstate"] == "42883"


def test_search_path_chooses_between_alias_and_aggregate_of_another_extension(db: Session) -> None:
    db.execute("""
        CREATE AGGREGATE approx_count_distinct(anyelement) (SFUNC = int8inc_any, STYPE = bigint, INITCOND = 0);
        CREATE EXTENSION pg_sketch_hll
    """)
    for search_path, expected in (("public, sketch_hll", 10), ("sketch_hll, public", 2)):
        db.execute(f"SET search_path = {search_path}")
        assert db.fetch_scalar("SELECT approx_count_distinct(i % 2) FROM generate_series(1, 10) i") == expected
