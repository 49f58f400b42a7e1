"""Which joins the planner rebuilds under the fused scan, and which it leaves to PostgreSQL."""

from collections.abc import Iterator

import pytest

from tests.support.fused_plans import PlanNode, assert_fused_rows_match, get_fused_node, get_plan, iter_plan_nodes
from tests.support.fused_scan import FUSED_SCAN_NODE
from tests.support.harness import FORCE_PARALLEL, Cluster, Session

# The events span 300 days, and the calendar has the first 20 of them.
CREATE_TABLES = """
    SET timezone = 'UTC';
    CREATE TABLE events AS
    SELECT i AS id, timestamptz '2030-01-01' + i * interval '864 s' AS ts, nullif(i * 7919 % 3100, 7)::bigint AS user_id,
        i % 60 AS site_id, md5(i::text) AS url
    FROM generate_series(1, 30000) i;
    CREATE INDEX ON events (ts);
    CREATE INDEX ON events (user_id);
    CREATE TABLE users AS SELECT i AS id, i % 20 AS country_id, i % 5 AS plan FROM generate_series(1, 3000) i;
    ALTER TABLE users ADD PRIMARY KEY (id);
    CREATE TABLE countries AS SELECT i AS id, 'region ' || i % 4 AS region FROM generate_series(0, 19) i;
    CREATE TABLE sites AS SELECT i AS id, 'category ' || i % 6 AS category FROM generate_series(10, 69) i;
    CREATE TABLE calendar AS SELECT date '2030-01-01' + i AS day FROM generate_series(0, 19) i;
    CREATE TABLE known AS SELECT bloom_agg(id) AS f FROM users WHERE plan = 1;
    CREATE TABLE partitioned_events (LIKE events) PARTITION BY HASH (id);
    CREATE TABLE events_0 PARTITION OF partitioned_events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE events_1 PARTITION OF partitioned_events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO partitioned_events SELECT * FROM events;
    ANALYZE
"""
COUNT_USERS = "SELECT hll_agg(e.user_id), count(*) FROM"
BY_CATEGORY = "SELECT s.category, hll_agg(e.user_id) FROM events e JOIN sites s ON s.id = e.site_id GROUP BY 1"
JOIN_NODE_TYPES = {"Hash Join", "Nested Loop", "Merge Join"}


@pytest.fixture(scope="module")
def star_database(cluster: Cluster) -> Iterator[Session]:
    session = cluster.create_database()
    session.execute(CREATE_TABLES)
    yield session
    session.connection.close()


@pytest.fixture
def tables(star_database: Session) -> Iterator[Session]:
    """A transaction that is rolled back."""
    star_database.execute("BEGIN")
    yield star_database
    star_database.execute("ROLLBACK")


def describe_joins(node: PlanNode) -> str:
    """The join tree under `node`, such as `Hash Left(e, s)`, with the outer child first."""
    children = [child for child in node.get("Plans", []) if child["Parent Relationship"] in {"Outer", "Inner"}]
    if node["Node Type"] in JOIN_NODE_TYPES:
        return f"{node['Node Type'].split()[0]} {node['Join Type']}({', '.join(map(describe_joins, children))})"
    if node["Node Type"] == "Append":
        return "Append"
    return str(node["Alias"]) if "Alias" in node else describe_joins(children[0])


def assert_join_tree(db: Session, query: str, expected_tree: str, *expected_nodes: str) -> None:
    assert describe_joins(get_fused_node(db, query)) == expected_tree, db.explain_query(query, "COSTS")
    assert_fused_rows_match(db, query, *expected_nodes)


@pytest.mark.parametrize("is_parallel", [False, True])
@pytest.mark.parametrize(
    ("source", "expected_tree"),
    [
        ("sites s JOIN events e ON s.id = e.site_id", "Hash Inner(e, s)"),
        ("events e LEFT JOIN sites s ON s.id = e.site_id WHERE coalesce(s.id, 0) < 30", "Hash Left(e, s)"),
        ("events e WHERE NOT EXISTS (SELECT FROM users u WHERE u.id = e.user_id AND plan = 1)", "Hash Anti(e, u)"),
        ("events e WHERE EXISTS (SELECT FROM sites s WHERE s.id = e.site_id AND s.id < e.id)", "Hash Semi(e, s)"),
        ("partitioned_events e JOIN sites s ON s.id = e.site_id", "Hash Inner(Append, s)"),
        (
            "events e LEFT JOIN (users u JOIN countries c ON c.id = u.country_id) ON u.id = e.user_id",
            "Hash Left(e, Hash Inner(u, c))",
        ),
        ("events e, known k WHERE k.f @> e.user_id", "Nested Inner(e, k)"),
    ],
)
def test_fact_table_is_outer_child(tables: Session, source: str, expected_tree: str, is_parallel: bool) -> None:
    if is_parallel:
        tables.execute(f"{FORCE_PARALLEL}; SET min_parallel_table_scan_size = '256kB'")
    assert_join_tree(tables, f"{COUNT_USERS} {source}", expected_tree, *["Gather"] * is_parallel)


@pytest.mark.parametrize(("join", "expected_tree"), [("LEFT", "Hash Right(e, s)"), ("FULL", "Hash Full(e, s)")])
def test_join_that_preserves_dimension_is_serial(tables: Session, join: str, expected_tree: str) -> None:
    tables.execute(f"{FORCE_PARALLEL}; SET enable_parallel_hash = off")
    query = (
        f"SELECT s.id, hll_agg(e.user_id), count(*) FROM sites s {join} JOIN events e ON s.id = e.site_id GROUP BY 1"
    )
    assert_join_tree(tables, query, expected_tree)
    assert "Gather" not in tables.explain_query(query)


@pytest.mark.parametrize(("join", "expected_tree"), [("INNER", "Nested Inner"), ("LEFT", "Nested Left(c, e)")])
def test_wide_range_join_scans_fact_table_once(tables: Session, join: str, expected_tree: str) -> None:
    source = f"calendar c {join} JOIN events e ON e.ts >= c.day - 27 AND e.ts < c.day + 1"
    query = f"SELECT c.day, hll_agg(e.user_id) FROM {source} GROUP BY 1"
    fused_node = get_fused_node(tables, query, "ANALYZE")
    assert describe_joins(fused_node).startswith(expected_tree)
    assert [node["Actual Loops"] for node in iter_plan_nodes(fused_node) if node.get("Alias") == "e"] == [1]
    assert_fused_rows_match(tables, query)


@pytest.mark.parametrize(
    "source",
    [
        "users u JOIN events e ON e.user_id = u.id WHERE u.id < 20",
        "events e WHERE user_id IN (SELECT country_id FROM users)",
        "calendar c JOIN events e ON e.ts >= c.day AND e.ts < c.day + 1 WHERE c.day < '2030-01-06'",
    ],
)
def test_selective_index_lookups_are_kept(tables: Session, source: str) -> None:
    nodes = iter_plan_nodes(get_plan(tables, f"{COUNT_USERS} {source}"))
    (scan_type,) = [node["Node Type"] for node in nodes if node.get("Alias") == "e"]
    assert scan_type != "Seq Scan"


@pytest.mark.parametrize("is_parallel", [False, True])
@pytest.mark.parametrize(
    "subquery",
    [
        "SELECT * FROM secure_events",
        "SELECT * FROM secure_events UNION ALL SELECT id::bigint, 'none' FROM users",
        "SELECT v.* FROM secure_events v JOIN users u ON u.id = v.user_id",
    ],
)
def test_join_in_subquery_is_rebuilt(tables: Session, subquery: str, is_parallel: bool) -> None:
    """In PostgreSQL's own plan of the view, the scan of the events returns all columns."""
    tables.execute("""
        CREATE VIEW secure_events WITH (security_barrier) AS
        SELECT user_id, upper(region) AS region FROM events e JOIN countries c ON e.site_id = c.id
    """)
    if is_parallel:
        tables.execute(FORCE_PARALLEL)
    query = f"SELECT region, hll_agg(user_id), count(*) FROM ({subquery}) x GROUP BY 1"
    assert_fused_rows_match(tables, query, *["Gather"] * is_parallel)
    plan = tables.explain_query(query, "VERBOSE")
    assert "e.url" not in plan, plan


def test_children_return_only_needed_columns(tables: Session) -> None:
    for query in [BY_CATEGORY, "SELECT count(*) FROM events e, known k WHERE k.f @> e.user_id"]:
        nodes = iter_plan_nodes(get_fused_node(tables, query, "VERBOSE"))
        (columns,) = [node["Output"] for node in nodes if node.get("Alias") == "e"]
        assert set(columns) <= {"e.user_id", "e.site_id"}


@pytest.mark.parametrize("operator", ["<", ">"])
def test_join_under_one_time_filter_is_rebuilt(tables: Session, operator: str) -> None:
    """The standard plan materializes the inner child of its nested loop."""
    source = f"events e JOIN countries c ON e.site_id < c.id WHERE current_date {operator} '2000-01-01'"
    plan = tables.explain_query(f"{COUNT_USERS} {source}", "ANALYZE")
    assert "Materialize" not in plan and ("never executed" in plan) == (operator == "<"), plan
    assert_fused_rows_match(tables, f"{COUNT_USERS} {source}", "One-Time Filter")


@pytest.mark.parametrize(
    "condition", ["n % 2 = 0", "nullif(n, 2) > 0", "n IN (SELECT id FROM countries WHERE id <> n % 3)"]
)
def test_one_time_filter_is_evaluated_for_each_scan(tables: Session, condition: str) -> None:
    subquery = f"{COUNT_USERS} events e JOIN countries c ON e.site_id = c.id WHERE {condition}"
    query = f"SELECT * FROM generate_series(1, 4) n, LATERAL ({subquery}) counts"
    assert_fused_rows_match(tables, query, "One-Time Filter")


@pytest.mark.parametrize(("unused_column_count", "is_vectorized"), [(8, True), (9, False)])
def test_wide_scan_under_one_time_filter_is_not_vectorized(
    db: Session, unused_column_count: int, is_vectorized: bool
) -> None:
    """Such a scan returns every column of its table, and a vectorized one would load them all. The error shows which
    executor ran it: the second condition fails on the first row, and the first condition on the second row."""
    unused_columns = ", ".join(f"id AS unused_{index}" for index in range(unused_column_count))
    db.execute(f"CREATE TABLE wide AS SELECT id, {unused_columns} FROM generate_series(1, 20000) id; ANALYZE wide")
    query = "SELECT hll_agg(id) FROM wide WHERE current_date > '2000-01-01' AND 1 / (id - 2) < 2 AND sqrt(id - 2) >= 0"
    plan = db.explain_query(query)
    assert "SketchScan" in plan and "One-Time Filter" in plan, plan
    expected_message = "division by zero" if is_vectorized else "cannot take square root of a negative number"
    assert db.expect_error(query)["message_primary"] == expected_message


def test_disabled_hash_join_is_not_used(tables: Session) -> None:
    tables.execute("SET enable_hashjoin = off")
    assert "Hash Join" not in tables.explain_query(BY_CATEGORY)


def test_parameterized_join_keeps_all_conditions(tables: Session) -> None:
    """With these costs PostgreSQL's own plan looks up the users by index, and its join has no condition."""
    tables.execute("SET cpu_index_tuple_cost = 0; SET random_page_cost = 0; SET enable_mergejoin = off")
    query = f"{COUNT_USERS} events e LEFT JOIN users u ON u.id = e.site_id AND u.plan < e.id WHERE u.plan IS NULL"
    assert_fused_rows_match(tables, query, "Hash Cond")


def test_group_estimate_uses_conditions_under_join(tables: Session) -> None:
    source = "events e JOIN sites s ON s.id = e.site_id WHERE ts < '2030-05-31'"
    query = f"SELECT ts::date, hll_agg(user_id) FROM {source} GROUP BY 1"
    assert get_fused_node(tables, query)["Plan Rows"] == pytest.approx(150, rel=0.1)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM events e JOIN sites s ON s.id = e.site_id",
        f"{COUNT_USERS} events e JOIN sites s ON s.id = e.site_id AND s.id + e.id > random()",
        f"{COUNT_USERS} events e JOIN sites s ON s.id = e.site_id AND s.id > random()",
        f"{COUNT_USERS} events e JOIN generate_series(1, (60 + random())::int) s ON s = e.site_id",
        "SELECT hll_agg(s.id) FROM sites s JOIN countries c USING (id)",
        "SELECT hll_agg(e.id), array_agg(e.id) FROM (SELECT * FROM events ORDER BY url) e JOIN sites s ON s.id = site_id",
    ],
)
def test_unsupported_join_uses_standard_plan(tables: Session, query: str) -> None:
    assert FUSED_SCAN_NODE not in tables.explain_query(query)


@pytest.mark.parametrize(
    "source",
    [
        "events e LEFT JOIN (SELECT id, 1 AS one FROM sites) s ON s.id = e.site_id WHERE coalesce(one, 0) < e.id % 2",
        "events e JOIN sites s ON s.id = e.site_id, LATERAL generate_series(1, s.id % 3)",
        "events e JOIN sites s ON s.id::float4 = e.site_id::float8",
        "events e LEFT JOIN sites s ON false",
        "events e WHERE site_id IN (SELECT country_id FROM users)",
        "partitioned_events e JOIN partitioned_events other USING (id)",
    ],
)
@pytest.mark.parametrize("settings", ["SET enable_partitionwise_join = on", "SET geqo_threshold = 2"])
def test_unusual_join_matches_standard_plan(tables: Session, source: str, settings: str) -> None:
    tables.execute(settings)
    assert_fused_rows_match(tables, f"SELECT e.id % 3, hll_agg(e.user_id), count(*) FROM {source} GROUP BY 1")
