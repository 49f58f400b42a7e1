"""`make test-citus`: aggregates run on the shards, and return the same bytes as on a single server."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from tests.support.citus import assert_distributed_matches_local, get_shard_plan, start_citus_cluster, start_citus_node
from tests.support.docs import CITUS_EXAMPLE_COUNT, SHARDING_PAGE, extract_examples, run_example
from tests.support.harness import Session

PUSHDOWN_CALLS = [
    "hll_agg(user_id)",
    "hll_agg(name, 14)",
    "hll_agg(user_id::int, hll_new(9, 'integer'))",
    "hll_agg(user_id, hll_new(12, 'datasketches bigint'))",
    "hll_agg_all(ARRAY[name, ''], hll_new(12, 'datasketches utf16'))",
    "hll_estimate(hll_agg(user_id, hll_new(14, 'redis')))",
    "hll_agg(name, hll_new(12, 'trino text'))",
    "hll_agg((day, name))",
    "hll_agg(mood)",
    "hll_agg(user_id, 8) FILTER (WHERE id < 3)",
    "hll_agg(user_id ORDER BY name)",
    "hll_count(user_id)",
    "sketch_hll.approx_count_distinct(user_id) + sketch_hll.approx_distinct(name, 13)",
    "hll_count(name, 13) / 2 + count(*)",
    "hll_agg(ARRAY[user_id, id])",
    "hll_agg_all(ARRAY[user_id, id])",
    "hll_agg_all(ARRAY[user_id::text, NULL], hll_template('bigint', 9))",
    "hll_count_all(ARRAY[name, day::text], 13)",
    "hll_merge_agg(users)",
    "sketch_hll.hll_union_agg(users)",
    "bloom_agg(user_id, bloom_standard(1e5))",
    "bloom_agg(name, bloom_counting(capacity => 1e5, seed => 3))",
    "bloom_agg(user_id, bloom_sized(4096, 2))",
    "bloom_merge_agg(seen)",
    "ttl_filter_agg(user_id, timestamptz '2030-01-01', ttl_filter_new('1 day'))",
    "ttl_filter_merge_agg(ttl_filter_insert(ttl_filter_new('1 day'), user_id % 500, to_timestamp(id)))",
]
COORDINATOR_CALLS = [
    "bloom_agg(user_id)",
    "bloom_agg(user_id, 0.001)",
    "bloom_agg(user_id, bloom_scalable(100))",
    "hll_agg(user_id, 10 + id * 0)",
    "hll_count(DISTINCT user_id)",
    "hll_count(user_id) + percentile_disc(0.5) WITHIN GROUP (ORDER BY id)",
    "bloom_map_agg(id::text, user_id::text)",
]
NONEMPTY_CLAUSES = [
    "",
    "GROUP BY day",
    "WHERE id = 7",
    "WHERE id IN (1, 2, 3)",
    "GROUP BY id % 3 HAVING hll_count(name) > 9",
]
EMPTY_CLAUSES = ["WHERE user_id < 0", "WHERE false", "WHERE id = -1", "WHERE id IN (-1, -2, -3)"]


@pytest.mark.parametrize("call", PUSHDOWN_CALLS)
def test_mergeable_aggregate_runs_on_shards(db: Session, call: str) -> None:
    for clause in NONEMPTY_CLAUSES + EMPTY_CLAUSES:
        assert_distributed_matches_local(db, f"SELECT ({call})::text FROM {{}} {clause}")
    for clause in ("", "GROUP BY day"):
        node = "Aggregate" if "ORDER BY" in call else "SketchScan"
        assert node in get_shard_plan(db, f"SELECT {call} FROM distributed {clause}")


@pytest.mark.parametrize("call", COORDINATOR_CALLS)
def test_unmergeable_aggregate_runs_on_coordinator(db: Session, call: str) -> None:
    for clause in NONEMPTY_CLAUSES:
        assert_distributed_matches_local(db, f"SELECT ({call})::text FROM {{}} {clause}")
    assert "SketchScan" not in get_shard_plan(db, f"SELECT {call} FROM distributed")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT day, hll_count(user_id) FROM {} GROUP BY day ORDER BY hll_count(user_id) DESC, day LIMIT 2",
        "SELECT id, hll_count(name) FROM {} WHERE id < 20 GROUP BY id",
        "WITH daily AS (SELECT hll_agg(name) AS s FROM {} GROUP BY day) SELECT hll_merge_agg(s)::text FROM daily",
        "SELECT day, hll_merge_agg(hll_agg(name)) OVER (ORDER BY day ROWS 1 PRECEDING)::text FROM {} GROUP BY day",
        "SELECT hll_count(a.name) FROM {0} a JOIN {0} b USING (id) WHERE b.user_id < 5000",
        "SELECT count(*) FROM {} WHERE id < (SELECT hll_count(name) FROM local)",
        "SELECT count(*) FROM {0} WHERE user_id <@ (SELECT bloom_agg(id, bloom_standard(1e4)) FROM {0} WHERE id < 999)",
        "SELECT hll_count(name) FROM {} UNION ALL SELECT hll_count(id) FROM local",
        "SELECT hll_agg(name, (SELECT 12))::text FROM {}",
        "SELECT sketch_hll.hll_cardinality(sketch_hll.hll_union_agg(users)) FROM {} ORDER BY 1 LIMIT 1",
        "SELECT sketch_hll.hll_cardinality(sketch_hll.hll_union_agg(users)) FROM {} GROUP BY day",
    ],
)
def test_complex_query_matches_local_result(db: Session, query: str) -> None:
    assert_distributed_matches_local(db, query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT hll_count(name) FROM {} ORDER BY 1 DESC LIMIT 10",
        "SELECT count(*) FROM {} ORDER BY hll_count(name) FETCH FIRST 1 ROW WITH TIES",
        "SELECT DISTINCT ON (1) hll_estimate(hll_agg(name)) FROM {} ORDER BY 1",
    ],
)
def test_sorted_ungrouped_aggregate_runs_on_shards(db: Session, query: str) -> None:
    assert_distributed_matches_local(db, query)
    assert "SketchScan" in get_shard_plan(db, query.format("distributed"))


def test_repartition_join_matches_local_result(db: Session) -> None:
    db = db.open_connection()
    db.execute("SET citus.enable_repartition_joins = on")
    db.execute("CREATE TABLE links AS SELECT id, id * 7 AS target FROM generate_series(1, 5) id")
    db.execute("SELECT create_distributed_table('links', 'id')")
    query = "SELECT hll_agg(name, 16)::text FROM {} t JOIN links ON t.id = target"
    assert "MapMergeJob" in db.explain_query(query.format("distributed"))
    assert_distributed_matches_local(db, query)


def test_view_prepared_statement_and_insert_match_local_result(db: Session) -> None:
    db.execute("CREATE VIEW counted AS SELECT day, hll_count(user_id) AS n FROM distributed GROUP BY day")
    assert "SketchScan" in get_shard_plan(db, "TABLE counted")
    assert "hll_count" in db.fetch_scalar("SELECT pg_get_viewdef('counted')")

    prepared = "SELECT hll_agg(name, $1::int)::text, bloom_agg(id, bloom_standard($2))::text FROM {} WHERE id > $3"
    for table in ("distributed", "local"):
        db.execute(f"PREPARE of_{table} AS {prepared.format(table)}")
    # PostgreSQL considers a generic plan from the sixth execution on.
    for execution in range(8):
        assert_distributed_matches_local(db, f"EXECUTE of_{{}}({8 + execution}, 1e5, {execution * 6000})")

    db.execute("CREATE TABLE daily (day date PRIMARY KEY, users sketch)")
    db.execute("SELECT create_distributed_table('daily', 'day')")
    db.execute("INSERT INTO daily SELECT day, hll_agg(user_id) FROM distributed GROUP BY day")
    assert db.fetch_scalar("SELECT hll_merge_agg(users)::text FROM daily") == db.fetch_scalar(
        "SELECT hll_agg(user_id)::text FROM local"
    )


def test_shard_plan_replaces_alias_with_native_aggregate(db: Session) -> None:
    shard_task = db.explain_query("SELECT hll_agg(user_id) FROM distributed", "VERBOSE").partition("->  Task")[2]
    query, _, plan = shard_task.partition("Node:")
    assert "sketch_citus.hll_add_agg(" in query
    assert "hll_agg(user_id)" in plan and "hll_add_agg" not in plan


def test_unprivileged_role_can_use_aliases(db: Session) -> None:
    db.execute("CREATE ROLE analyst LOGIN")
    db.execute("GRANT SELECT ON distributed, local TO analyst")
    assert_distributed_matches_local(
        db.open_connection("analyst"), "SELECT hll_count(user_id), hll_merge_agg(users)::text FROM {}"
    )


@contextmanager
def connect_without_execute_privilege(db: Session, function: str) -> Iterator[Session]:
    """Yields a session whose role can read the tables, but cannot execute `function`."""
    db.execute("CREATE ROLE reader LOGIN")
    db.execute("GRANT SELECT ON distributed, local TO reader")
    db.execute(f"REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC")
    try:
        yield db.open_connection("reader")
    finally:
        db.execute(f"GRANT EXECUTE ON FUNCTION {function} TO PUBLIC")
        db.execute("REVOKE SELECT ON distributed, local FROM reader")
        db.execute("DROP ROLE reader")


def test_alias_does_not_bypass_revoked_privilege(db: Session) -> None:
    with connect_without_execute_privilege(db, "hll_count(anycompatible)") as reader:
        assert "hll_count" in reader.expect_error("SELECT hll_count(id) FROM distributed")["message_primary"]
        owner = db.open_connection()
        owner.execute("PREPARE total AS SELECT hll_count(id) FROM distributed")
        owner.execute("EXECUTE total")
        owner.execute("SET ROLE reader")
        assert "hll_count" in owner.expect_error("EXECUTE total")["message_primary"]


@pytest.mark.parametrize("function", ["hll_estimate(sketch, text)", "sketch_hll.hll_union_agg(sketch)"])
def test_query_needs_no_privilege_on_rewritten_functions(db: Session, function: str) -> None:
    with connect_without_execute_privilege(db, function) as reader:
        assert_distributed_matches_local(reader, "SELECT hll_count(user_id) FROM {}")


@pytest.mark.parametrize("argument", ["sketch", "anyelement"])
def test_user_defined_hll_union_agg_does_not_merge_shards(db: Session, argument: str) -> None:
    with db.connection.transaction(force_rollback=True):
        db.execute("SET LOCAL citus.enable_ddl_propagation = off")
        db.execute(
            f"CREATE FUNCTION keep({argument}, {argument}) RETURNS {argument} STRICT LANGUAGE sql AS 'SELECT $1'"
        )
        db.execute(f"CREATE AGGREGATE public.hll_union_agg({argument}) (SFUNC = keep, STYPE = {argument})")
        assert_distributed_matches_local(db, "SELECT hll_count(user_id) FROM {}")


def test_distributed_sqlstate_matches_local_sqlstate(db: Session) -> None:
    for call in ("hll_agg(user_id, 99)", "hll_agg(user_id, 8 + id % 2)", "bloom_agg(id, bloom_standard(15000))"):
        distributed_sqlstate, local_sqlstate = (
            db.expect_error(f"SELECT {call} FROM {table}")["sqlstate"] for table in ("distributed", "local")
        )
        assert distributed_sqlstate == local_sqlstate


def test_distributed_filter_table_is_rejected(db: Session) -> None:
    db.execute("SELECT bloom_table_insert(bloom_table_create('marks', bloom_counting(1e4)), 1)")
    db.execute("SELECT create_distributed_table('marks', 'slot')")
    for call in ("insert('marks', 2)", "contains('marks', 1)", "remove('marks', 1)", "stats('marks')"):
        assert "Citus" in db.expect_error(f"SELECT bloom_table_{call}")["message_primary"]


def test_sharding_page_examples_run_on_shards() -> None:
    with start_citus_cluster() as db:
        db.execute("DROP EXTENSION pg_sketch CASCADE")
        for example in extract_examples(SHARDING_PAGE)[:CITUS_EXAMPLE_COUNT]:
            run_example(db, example)
        assert "SketchScan" in get_shard_plan(db, "SELECT hll_count(user_id) FROM visits")


@pytest.mark.parametrize("libraries", ["citus", "citus, pg_sketch", "pg_sketch, citus"])
def test_user_defined_alias_is_not_called_without_companion(libraries: str) -> None:
    with start_citus_node(libraries=libraries) as cluster:
        db = cluster.create_database(extensions=("citus", "pg_sketch"))
        db.execute("CREATE TABLE t AS SELECT generate_series(1, 100) AS id")
        db.execute("SELECT create_distributed_table('t', 'id', shard_count => 2)")
        db.execute("CREATE SCHEMA sketch_citus")
        db.execute("CREATE FUNCTION other(sketch, anycompatible) RETURNS sketch LANGUAGE sql AS 'SELECT hll_new()'")
        db.execute("CREATE AGGREGATE sketch_citus.hll_add_agg(anycompatible) (SFUNC = other, STYPE = sketch)")
        # If pg_sketch is not preloaded, the first query loads the library.
        for _ in range(2):
            assert db.fetch_scalar("SELECT hll_count(id) FROM t") == 100
