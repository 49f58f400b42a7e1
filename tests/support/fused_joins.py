"""Finds the joins under a fused scan, and compares their results with the standard plan's."""

from collections import Counter

from tests.support.fused_plans import PlanNode, get_plan, iter_plan_nodes
from tests.support.fused_scan import fetch_without_fused_scan
from tests.support.harness import Session

HASH_JOINS_ONLY = "SET enable_mergejoin = off; SET enable_nestloop = off"
SERIAL = "SET max_parallel_workers_per_gather = 0"
# From PostgreSQL 19, the standard plan can aggregate before a join.
NO_STANDARD_EAGER_AGGREGATION = (
    "SELECT set_config(name, 'off', false) FROM pg_settings WHERE name = 'enable_eager_aggregate'"
)


def find_fused_joins(plan: PlanNode) -> list[PlanNode]:
    """Returns the hash joins and nested loops that have a SketchScan above them, from the top down."""
    return [
        node
        for ancestor in iter_plan_nodes(plan)
        if ancestor.get("Custom Plan Provider") == "SketchScan"
        for node in iter_plan_nodes(ancestor)
        if node["Node Type"] in ("Hash Join", "Nested Loop") and not node["Parallel Aware"]
    ]


def assert_rows_match(db: Session, query: str, reference_query: str | None = None) -> None:
    """`query` returns, in any order, the rows of the standard plan of `reference_query`, by default `query` itself."""
    actual = Counter(map(repr, db.fetch_all(query)))
    expected = Counter(map(repr, fetch_without_fused_scan(db, reference_query or query)))
    assert actual == expected, f"{query}\n{db.explain_query(query)}"


def assert_fused_join_matches(db: Session, query: str, reference_query: str | None = None) -> None:
    assert find_fused_joins(get_plan(db, query)), f"{query}\n{db.explain_query(query)}"
    assert_rows_match(db, query, reference_query)
