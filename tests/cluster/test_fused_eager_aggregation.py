"""A range join to a calendar aggregates the fact rows first, with the results and the errors of the standard plan."""

from collections.abc import Iterator

import pytest

from tests.support.fused_joins import NO_STANDARD_EAGER_AGGREGATION
from tests.support.fused_plans import assert_fused_rows_match, get_plan, iter_plan_nodes
from tests.support.fused_scan import assert_fused_error_matches, fetch_without_fused_scan
from tests.support.harness import FORCE_PARALLEL, Cluster, Session

# The events span the 30 days from January 1. The calendar starts five days later, and ends 20 days after them.
CREATE_TABLES = """
    SET timezone = 'UTC';
    CREATE TABLE calendar AS SELECT date '2030-01-06' + i AS day, i / 7 AS week, i % 7 < 2 AS is_weekend
    FROM generate_series(0, 44) i;
    INSERT INTO calendar VALUES ('2030-01-20', 2, false), (NULL, NULL, NULL);
    CREATE TABLE events AS
    SELECT i AS id, CASE WHEN i % 500 > 0 THEN timestamptz '2030-01-01' + i * interval '172.7 s' END AS ts,
        nullif(i * 7919 % 3001, 7) AS user_id, (ARRAY['view', 'click', NULL])[1 + i % 3] AS name,
        (i % 100 / 7.0)::numeric(10, 2) AS revenue, (ARRAY[1.0, 1.00])[1 + i % 2] AS weight
    FROM generate_series(1, 15000) i;
    CREATE TABLE daily AS SELECT ts::date AS day, id % 100 AS site_id, hll_agg(user_id, 10 + id % 2) AS users
    FROM events GROUP BY 1, 2, id % 2;
    CREATE TABLE partitioned_events (LIKE events) PARTITION BY HASH (id);
    CREATE TABLE events_0 PARTITION OF partitioned_events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE events_1 PARTITION OF partitioned_events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO partitioned_events SELECT * FROM events;
    ANALYZE
"""
LAST_WEEK = "e.ts::date BETWEEN c.day - 6 AND c.day"
INNER_JOIN = f"calendar c JOIN events e ON {LAST_WEEK}"
LEFT_JOIN = f"calendar c LEFT JOIN events e ON {LAST_WEEK}"
STORED_JOIN = "calendar c JOIN daily d ON d.day BETWEEN c.day - 6 AND c.day"


@pytest.fixture(scope="module")
def calendar_database(cluster: Cluster) -> Iterator[Session]:
    session = cluster.create_database()
    session.execute(CREATE_TABLES)
    yield session
    session.connection.close()


@pytest.fixture
def tables(calendar_database: Session) -> Iterator[Session]:
    """A transaction that is rolled back."""
    calendar_database.execute("BEGIN")
    yield calendar_database
    calendar_database.execute("ROLLBACK")


def is_aggregated_before_join(db: Session, query: str) -> bool:
    joins = [node for node in iter_plan_nodes(get_plan(db, query)) if node["Node Type"] == "Nested Loop"]
    return any(node.get("Custom Plan Provider") == "SketchScan" for join in joins for node in iter_plan_nodes(join))


def assert_eager_rows_match(db: Session, query: str, *expected_nodes: str) -> None:
    assert is_aggregated_before_join(db, query), db.explain_query(query, "COSTS")
    assert_fused_rows_match(db, query, *expected_nodes)


@pytest.mark.parametrize("is_parallel", [False, True])
@pytest.mark.parametrize(
    "query",
    [
        f"SELECT c.day, hll_agg(user_id), hll_count(user_id) FROM {INNER_JOIN} GROUP BY 1",
        f"SELECT c.day, hll_merge_agg(users), count(*) FROM {STORED_JOIN} GROUP BY 1",
        f"SELECT week, upper(name), hll_agg(user_id, 12), count(*), sum(revenue), avg(id), max(ts) FROM {INNER_JOIN}"
        " WHERE NOT is_weekend AND id % 5 > 0 GROUP BY 1, 2 HAVING sum(id) > 100000",
        f"SELECT c.day - e.ts::date, hll_agg(coalesce(user_id, id)) FILTER (WHERE name = 'view') FROM {INNER_JOIN}"
        " GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id) FROM {INNER_JOIN} AND (is_weekend OR name = 'view') GROUP BY 1",
        f"SELECT hll_agg(user_id), count(*) FROM {INNER_JOIN}",
        f"SELECT hll_agg(user_id, 14), count(*) FROM {INNER_JOIN} WHERE c.day + 0 > '2040-01-01'",
        "SELECT c.day, hll_agg(user_id) FROM events e, calendar c WHERE e.ts::date <= c.day GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id) FROM calendar c JOIN partitioned_events e ON {LAST_WEEK} GROUP BY 1",
        "SELECT g, hll_agg(user_id) FROM generate_series(0, 40) g"
        " JOIN events e ON e.ts::date BETWEEN date '2030-01-01' + g - 6 AND date '2030-01-01' + g GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id, 14), hll_count(id), count(id), sum(revenue), avg(id) FROM {LEFT_JOIN} GROUP BY 1",
        f"SELECT week % 4, hll_agg(user_id) FROM {LEFT_JOIN} AND NOT is_weekend AND id > 10 GROUP BY 1",
        f"SELECT hll_agg(user_id, 14), count(id) FROM {LEFT_JOIN} AND week + 0 > 100",
        f"SELECT c.day, hll_agg(name) FROM calendar c LEFT JOIN partitioned_events e ON {LAST_WEEK} GROUP BY 1",
        f"SELECT c.day, hll_merge_agg(users) FROM {STORED_JOIN.replace('JOIN', 'LEFT JOIN')} GROUP BY 1",
    ],
)
def test_rows_match_standard_plan(tables: Session, query: str, is_parallel: bool) -> None:
    if is_parallel:
        tables.execute(FORCE_PARALLEL)
    assert_eager_rows_match(tables, query)


def test_workers_compute_partial_states(tables: Session) -> None:
    tables.execute(FORCE_PARALLEL)
    assert_eager_rows_match(tables, f"SELECT c.day, hll_agg(user_id, 14) FROM {LEFT_JOIN} GROUP BY 1", "Gather")


@pytest.mark.parametrize("join", [INNER_JOIN, LEFT_JOIN])
def test_rescan_uses_new_parameters(tables: Session, join: str) -> None:
    counts = f"SELECT c.day, hll_count(user_id) AS n FROM {join} AND id % 3 <> k WHERE week <> k GROUP BY 1"
    assert_eager_rows_match(tables, f"SELECT k, (SELECT sum(n) FROM ({counts}) x) FROM generate_series(0, 2) k")


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT c.day, hll_agg(user_id), count(*) FROM {LEFT_JOIN} GROUP BY 1",
        f"SELECT c.day, hll_agg(coalesce(user_id, 0)) FROM {LEFT_JOIN} GROUP BY 1",
        f"SELECT c.day, name, hll_agg(user_id) FROM {LEFT_JOIN} GROUP BY 1, 2",
        f"SELECT c.day, hll_agg(user_id) FROM {LEFT_JOIN} WHERE name IS NULL GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id) FROM calendar c RIGHT JOIN events e ON {LAST_WEEK} GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id + week) FROM {INNER_JOIN} GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id) FILTER (WHERE is_weekend) FROM {INNER_JOIN} GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id), count(DISTINCT name) FROM {INNER_JOIN} GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id), sum(id::float8) FROM {INNER_JOIN} GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id) FROM {INNER_JOIN} AND week = id % 7 GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id) FROM {INNER_JOIN} AND (is_weekend OR weight::text = '1.0') GROUP BY 1",
        f"SELECT c.day, hll_agg(user_id) FROM {INNER_JOIN} WHERE random() < 2 GROUP BY 1",
        f"SELECT week, name, hll_agg(user_id) FROM {INNER_JOIN} GROUP BY ROLLUP (1, 2)",
        f"SELECT c.day, GROUPING(c.day), hll_agg(user_id) FROM {INNER_JOIN} GROUP BY 1",
    ],
)
def test_unsupported_query_is_joined_first(tables: Session, query: str) -> None:
    assert not is_aggregated_before_join(tables, query)
    assert sorted(map(repr, tables.fetch_all(query))) == sorted(map(repr, fetch_without_fused_scan(tables, query)))


def test_few_calendar_rows_keep_index_scan(tables: Session) -> None:
    tables.execute("CREATE INDEX ON daily (day)")
    query = "SELECT c.day, hll_merge_agg(users) FROM calendar c JOIN daily d ON d.day BETWEEN c.day - 1 AND c.day"
    assert is_aggregated_before_join(tables, f"{query.replace('- 1', '- 13')} GROUP BY 1")
    assert not is_aggregated_before_join(tables, f"{query} WHERE week = 1 GROUP BY 1")


def test_argument_is_not_evaluated_for_unmatched_rows(calendar_database: Session) -> None:
    query = f"SELECT c.day, hll_agg(100000 / (id - 1)) FROM {INNER_JOIN} WHERE week <> {{}} GROUP BY 1"
    assert_eager_rows_match(calendar_database, query.format(0))
    assert_fused_error_matches(calendar_database, query.format(1))


def test_unmatched_sketches_are_not_merged(tables: Session) -> None:
    tables.execute(NO_STANDARD_EAGER_AGGREGATION)
    tables.execute("INSERT INTO daily SELECT '2030-01-01', 0, hll_agg('text'::text)")
    assert_eager_rows_match(tables, f"SELECT c.day, hll_merge_agg(users) FROM {STORED_JOIN} WHERE week <> 0 GROUP BY 1")
