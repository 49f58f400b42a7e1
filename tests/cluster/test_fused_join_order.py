"""The join operator reorders rows, so it must not run a nested loop whose order a subquery relies on."""

from tests.support.fused_scan import assert_fused_result_matches
from tests.support.harness import Session


def test_sorted_subquery_over_nested_loop_keeps_its_order(db: Session) -> None:
    db.execute("""
        CREATE TABLE facts AS SELECT generate_series(1, 5000) AS id;
        CREATE INDEX ON facts (id);
        CREATE TABLE factors AS SELECT generate_series(1, 3) AS factor;
        ANALYZE facts, factors
    """)
    db.execute("SET enable_sort = off")
    query = """
        SELECT hll_count(id), md5(string_agg(id::text, ','))
        FROM (SELECT id FROM facts JOIN factors ON id % factor <> 1 ORDER BY id) sorted
    """
    plan = db.explain_query(query)
    assert "Nested Loop" in plan and "Sort" not in plan
    assert_fused_result_matches(db, query)
