"""Joins under a fused scan keep the standard plan's memory limit, instrumentation, access control and cancellation."""

import time

import psycopg
import pytest

from tests.support.fused_joins import HASH_JOINS_ONLY, SERIAL, assert_fused_join_matches, find_fused_joins
from tests.support.fused_plans import PlanNode, get_plan, iter_plan_nodes
from tests.support.fused_scan import assert_fused_error_matches
from tests.support.harness import FORCE_PARALLEL, Session

HASH_MEMORY_KB = 1024
LIMIT_MEMORY = f"{SERIAL}; SET work_mem = '{HASH_MEMORY_KB}kB'; SET hash_mem_multiplier = 1"
# Always true, and estimated to select 0.5% of the rows.
UNDERESTIMATED = "id * 0 = 0"
# Half the size of the dimensions in the memory tests.
MAX_PROCESS_GROWTH_KB = 5000


@pytest.fixture
def star_db(db: Session) -> Session:
    db.execute(f"""
        CREATE TABLE events AS SELECT i AS id, nullif(i % 120, 7) AS site_id, i % 11 AS kind, 'n' || i AS name
        FROM generate_series(1, 12000) i;
        CREATE TABLE sites AS SELECT i AS id, i % 4 AS category, 's' || i AS domain FROM generate_series(1, 100) i;
        CREATE TABLE kinds AS SELECT i % 8 AS id, i AS weight FROM generate_series(0, 11) i;
        ANALYZE; {SERIAL}
    """)
    return db


def create_wide_dimension(db: Session, key: str) -> None:
    """Creates 10 MB of distinct dimension rows. `key` is an expression of the row number `id`."""
    db.execute(f"""
        CREATE UNLOGGED TABLE dimension AS
        SELECT id, {key} AS key, repeat(md5(id::text), 12) AS payload FROM generate_series(1, 25000) id;
        CREATE TABLE facts AS SELECT id, id * 7 AS key FROM generate_series(1, 10000) id;
        SET default_statistics_target = 1; ANALYZE; {LIMIT_MEMORY}
    """)


def analyze_in_bounded_memory(db: Session, query: str) -> PlanNode:
    """Returns the top join of EXPLAIN ANALYZE, after checking how much the process grew."""
    db.execute("SELECT hll_new()")
    assert find_fused_joins(get_plan(db, query)), db.explain_query(query)
    peak_before_kb = db.get_peak_memory_kb()
    plan = get_plan(db, query, "ANALYZE")
    assert db.get_peak_memory_kb() - peak_before_kb < MAX_PROCESS_GROWTH_KB, plan
    return find_fused_joins(plan)[0]


@pytest.mark.parametrize(
    "key", ["id", "hashint4(id) % 500000", "CASE WHEN id % 50 = 0 THEN id ELSE 700 END", "nullif(id % 2 * id, 0)"]
)
def test_underestimated_dimension_is_joined_in_bounded_memory(db: Session, key: str) -> None:
    """The keys are dense, sparse, nearly all equal, and half NULL."""
    create_wide_dimension(db, key)
    session = db.open_connection()
    session.execute(f"{LIMIT_MEMORY}; {HASH_JOINS_ONLY}")
    query = f"""
        SELECT count(*), hll_agg(f.id), hll_agg(d.payload)
        FROM facts f FULL JOIN (SELECT * FROM dimension WHERE {UNDERESTIMATED}) d USING (key)
    """
    hash_node = analyze_in_bounded_memory(session, query)["Plans"][1]
    assert hash_node["Plans"][0]["Relation Name"] == "dimension"
    assert hash_node["Hash Batches"] > 1 and 0 < hash_node["Peak Memory Usage"] <= 1.5 * HASH_MEMORY_KB, hash_node
    assert_fused_join_matches(session, query)


@pytest.mark.parametrize(
    "source",
    [
        "facts f LEFT JOIN {dimension} ON {condition}",
        "facts f WHERE EXISTS (SELECT FROM {dimension} WHERE {condition})",
        "facts f WHERE NOT EXISTS (SELECT FROM {dimension} WHERE {condition})",
    ],
)
def test_duplicated_key_with_join_filter_matches_standard_plan(db: Session, source: str) -> None:
    """The rows of one key do not fit in memory together, and only one of those rows passes the join filter."""
    db.execute(f"""
        CREATE TABLE dimension AS SELECT id, 1 AS key, md5(id::text) AS payload FROM generate_series(1, 20000) id;
        CREATE TABLE facts AS SELECT id, id % 300 AS key FROM generate_series(1, 30000, 7) id;
        ANALYZE; {SERIAL}; {HASH_JOINS_ONLY}; SET work_mem = '64kB'; SET hash_mem_multiplier = 1
    """)
    dimension = f"(SELECT * FROM dimension WHERE {UNDERESTIMATED}) d"
    source = source.format(
        dimension=dimension, condition="f.key = d.key AND f.id - d.id = 0 AND d.payload > f.id::text"
    )
    assert_fused_join_matches(db, f"SELECT count(*), hll_agg(f.id) FROM {source}")


def test_underestimated_side_of_range_join_is_joined_in_bounded_memory(db: Session) -> None:
    create_wide_dimension(db, "id")
    session = db.open_connection()
    session.execute(LIMIT_MEMORY)
    query = f"""
        SELECT count(*), hll_agg(f.id), hll_agg(d.payload) FROM (SELECT * FROM facts WHERE id <= 1000) f
        LEFT JOIN (SELECT * FROM dimension WHERE {UNDERESTIMATED} AND key * 0 = 0) d ON {{}}
    """
    range_query = query.format("f.key * 4 BETWEEN d.key AND d.id")
    assert analyze_in_bounded_memory(session, range_query)["Node Type"] == "Nested Loop"
    session.execute(f"PREPARE range_join AS {range_query}; EXPLAIN EXECUTE range_join; {HASH_JOINS_ONLY}")
    assert_fused_join_matches(session, "EXECUTE range_join", query.format("f.key * 4 = d.key"))


def get_total(node: PlanNode, counter: str) -> float:
    """EXPLAIN divides each counter by the number of loops."""
    return float(node.get(counter, 0) * node["Actual Loops"])


@pytest.mark.parametrize("settings", [SERIAL, FORCE_PARALLEL], ids=["serial", "parallel"])
def test_explain_analyze_counts_rows_of_each_join(star_db: Session, settings: str) -> None:
    star_db.execute(f"{settings}; {HASH_JOINS_ONLY}; SET join_collapse_limit = 1")
    first_join = "events e JOIN sites s ON s.id = e.site_id AND s.category < 3"
    filtered_join = f"{first_join} AND e.kind > s.category"
    second_join = f"{filtered_join} LEFT JOIN kinds k ON k.id = e.kind"
    source = f"{second_join} WHERE coalesce(k.weight, 1) % 3 > 0"
    key_matches, first_rows, unfiltered_rows, second_rows = (
        star_db.fetch_scalar(f"SELECT count(*) FROM {rows}")
        for rows in (first_join, filtered_join, second_join, source)
    )
    plan = get_plan(star_db, f"SELECT hll_agg(e.id + k.weight + s.category) FROM {source}", "ANALYZE")
    upper_join, lower_join = find_fused_joins(plan)
    scans = {node["Relation Name"]: node for node in iter_plan_nodes(plan) if "Relation Name" in node}
    for node, counter, expected in (
        (upper_join, "Actual Rows", second_rows),
        (upper_join, "Rows Removed by Filter", unfiltered_rows - second_rows),
        (lower_join, "Actual Rows", first_rows),
        (lower_join, "Rows Removed by Join Filter", key_matches - first_rows),
        (scans["events"], "Actual Rows", 12000),
    ):
        # Each average is rounded to an integer.
        assert abs(get_total(node, counter) - expected) <= node["Actual Loops"] / 2, (counter, node)
    assert (scans["sites"]["Actual Rows"], scans["sites"]["Rows Removed by Filter"]) == (75, 25)
    assert lower_join["Plans"][1]["Actual Rows"] == 75


@pytest.mark.parametrize(
    "source",
    [
        "events e WHERE EXISTS (SELECT FROM sites s WHERE s.id = e.site_id AND s.category < e.kind)",
        "events e WHERE NOT EXISTS (SELECT FROM kinds k WHERE k.id = e.kind)",
        "events e FULL JOIN sites s ON s.id = e.site_id + 50",
        "events e JOIN kinds k ON e.kind BETWEEN k.id AND k.weight WHERE e.id + k.id > 0",
    ],
)
def test_explain_analyze_counts_rows_of_each_join_type(star_db: Session, source: str) -> None:
    (join,) = find_fused_joins(get_plan(star_db, f"SELECT hll_agg(e.id) FROM {source}", "ANALYZE"))
    assert get_total(join, "Actual Rows") == star_db.fetch_scalar(f"SELECT count(*) FROM {source}")


SITE_COUNTS = "SELECT s.category, count(*), hll_agg(e.id) FROM events e JOIN sites s ON s.id = e.site_id GROUP BY 1"


@pytest.mark.parametrize(
    ("table", "columns"), [("events", "id, site_id"), ("sites", "id, category")], ids=["fact", "dimension"]
)
def test_table_and_column_privileges_are_enforced(star_db: Session, table: str, columns: str) -> None:
    role = f"reader_of_{star_db.database}"
    star_db.execute(f"CREATE ROLE {role}; GRANT SELECT ON events, sites TO {role}; PREPARE counts AS {SITE_COUNTS}")
    assert_fused_join_matches(star_db, "EXECUTE counts", SITE_COUNTS)
    for statement in (f"REVOKE SELECT ON {table} FROM {role}", f"GRANT SELECT (id) ON {table} TO {role}"):
        star_db.execute(f"RESET ROLE; {statement}; SET ROLE {role}")
        for query in (SITE_COUNTS, "EXECUTE counts"):
            assert star_db.expect_error(query)["message_primary"] == f"permission denied for table {table}"
    star_db.execute(f"RESET ROLE; GRANT SELECT ({columns}) ON {table} TO {role}; SET ROLE {role}")
    assert_fused_join_matches(star_db, SITE_COUNTS)


@pytest.mark.parametrize("mechanism", ["policy", "view"])
def test_hidden_rows_are_not_joined_or_passed_to_functions(star_db: Session, mechanism: str) -> None:
    role = f"reader_of_{star_db.database}"
    for table in ("events", "sites"):
        star_db.execute(
            f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY; CREATE POLICY visible ON {table} USING (id % 7 > 0)"
            if mechanism == "policy"
            else f"""
                ALTER TABLE {table} RENAME TO all_{table};
                CREATE VIEW {table} WITH (security_barrier) AS SELECT * FROM all_{table} WHERE id % 7 > 0
            """
        )
    star_db.execute(f"""
        CREATE FUNCTION assert_visible(id int) RETURNS boolean IMMUTABLE COST 0.01 LANGUAGE plpgsql
        AS 'BEGIN ASSERT id % 7 > 0; RETURN true; END';
        CREATE ROLE {role}; GRANT SELECT ON events, sites TO {role}; {HASH_JOINS_ONLY}; SET ROLE {role}
    """)
    query = """
        SELECT count(*), hll_agg(e.id) FROM events e JOIN sites s ON s.id = e.site_id
        WHERE assert_visible(e.id) AND assert_visible(s.id) AND (assert_visible(e.id) = assert_visible(s.id))
    """
    assert_fused_join_matches(star_db, query)
    expected_count = sum(i % 7 > 0 and i % 120 % 7 > 0 and i % 120 <= 100 for i in range(1, 12001))
    assert star_db.fetch_all(query)[0][0] == expected_count


def test_expression_is_evaluated_only_for_joined_rows(star_db: Session) -> None:
    """No event has site 7, and site 110 does not exist."""
    star_db.execute(HASH_JOINS_ONLY)
    query = """
        SELECT 100 / (s.id - {}), hll_agg(e.id / (e.site_id - 110)) FROM events e JOIN sites s ON s.id = e.site_id GROUP BY 1
    """
    assert_fused_join_matches(star_db, query.format(7))
    assert assert_fused_error_matches(star_db, query.format(8))["message_primary"] == "division by zero"


@pytest.mark.parametrize(
    ("condition", "work_mem"),
    [
        ("a.key = b.key", "64kB"),
        ("a.key = b.key AND a.id + b.id < 0", "64MB"),
        ("a.id >= b.id", "64MB"),
        ("a.id + b.id < 0", "64MB"),
    ],
)
def test_join_of_billions_of_pairs_is_cancellable(db: Session, condition: str, work_mem: str) -> None:
    db.execute(f"""
        CREATE UNLOGGED TABLE t AS SELECT id, id % 2 AS key FROM generate_series(1, 70000) id; {SERIAL};
        SET enable_mergejoin = off; SET work_mem = '{work_mem}'
    """)
    query = f"SELECT hll_count(a.id # b.id) FROM t a JOIN t b ON {condition}"
    assert find_fused_joins(get_plan(db, query)), db.explain_query(query)
    db.execute("SET statement_timeout = 100")
    start_time = time.monotonic()
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.execute(query)
    assert time.monotonic() - start_time < 1.1
    db.execute("RESET statement_timeout")
    assert (
        db.fetch_all(f"SELECT FROM pg_ls_tmpdir() WHERE name LIKE 'pgsql_tmp{db.connection.info.backend_pid}.%'") == []
    )
