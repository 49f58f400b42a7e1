"""A fused scan above joins returns the rows and the sketch bytes of the standard plan."""

import random
from collections.abc import Iterator

import pytest

from tests.support.fused_joins import (
    HASH_JOINS_ONLY,
    SERIAL,
    assert_fused_join_matches,
    assert_rows_match,
    find_fused_joins,
)
from tests.support.fused_plans import get_plan
from tests.support.harness import FORCE_PARALLEL, Cluster, Session
from tests.support.random_joins import COMPARABLE_KEYS, JoinQueryBuilder, create_join_tables

LOW_MEMORY = "SET work_mem = '64kB'; SET hash_mem_multiplier = 1"
SETTINGS = {
    "default": SERIAL,
    "hash_joins": f"{SERIAL}; {HASH_JOINS_ONLY}",
    "low_memory": f"{SERIAL}; {HASH_JOINS_ONLY}; {LOW_MEMORY}",
    "parallel": f"{FORCE_PARALLEL}; {HASH_JOINS_ONLY}",
    "parallel_low_memory": f"{FORCE_PARALLEL}; {HASH_JOINS_ONLY}; {LOW_MEMORY}",
    "partitionwise": f"{HASH_JOINS_ONLY}; SET enable_partitionwise_join = on; SET enable_partitionwise_aggregate = on",
}
RANDOM_QUERY_COUNT = 30
OUTPUTS = "count(*), hll_agg(f.id), hll_agg(d.id), sum(f.id::int8 * d.id)"


@pytest.fixture(scope="module")
def shared_db(cluster: Cluster) -> Iterator[Session]:
    session = cluster.create_database()
    create_join_tables(session)
    yield session
    session.connection.close()


@pytest.fixture
def db(shared_db: Session) -> Iterator[Session]:
    """A new session on the module's tables, which no test modifies."""
    session = shared_db.open_connection()
    yield session
    session.connection.close()


@pytest.mark.parametrize("settings", SETTINGS)
def test_random_join_trees_match_standard_plan(db: Session, settings: str) -> None:
    rng = random.Random(settings)
    db.execute(SETTINGS[settings])
    fused_count = 0
    for _ in range(RANDOM_QUERY_COUNT):
        query = JoinQueryBuilder(rng).build_query()
        fused_count += bool(find_fused_joins(get_plan(db, query)))
        assert_rows_match(db, query)
    assert fused_count >= RANDOM_QUERY_COUNT / 2


@pytest.mark.parametrize("settings", ["hash_joins", "low_memory"])
def test_each_key_type_matches_standard_plan(db: Session, settings: str) -> None:
    db.execute(SETTINGS[settings])
    for keys in COMPARABLE_KEYS:
        for fact_key, dimension_key in {(keys[0], keys[-1]), (keys[-1], keys[0])}:
            join = f"facts f FULL JOIN large_duplicated d ON f.{fact_key} = d.{dimension_key}"
            assert_fused_join_matches(db, f"SELECT {OUTPUTS} FROM {join}")


@pytest.mark.parametrize("settings", ["hash_joins", "low_memory"])
@pytest.mark.parametrize("join_type", ["INNER", "LEFT", "RIGHT", "FULL"])
def test_empty_side_and_null_keys_match_standard_plan(db: Session, settings: str, join_type: str) -> None:
    db.execute(SETTINGS[settings])
    for condition in ("id + 1 < 0", "dense_int4 + 1 IS NULL"):
        for fact_condition, dimension_condition in ((condition, "true"), ("true", condition)):
            query = f"""
                SELECT {OUTPUTS} FROM (SELECT * FROM facts WHERE {fact_condition}) f
                {join_type} JOIN (SELECT * FROM large_duplicated WHERE {dimension_condition}) d USING (dense_int4)
            """
            assert_rows_match(db, query)
    assert_fused_join_matches(db, query)


RANGE_CONDITIONS = [
    "f.day BETWEEN d.day - 6 AND d.day",
    "f.ts::date > d.day - 7 AND f.ts::date <= d.day",
    "f.ts >= d.day - 27 AND f.ts < d.day + 1",
    "d.ts >= f.ts AND d.ts - interval '3 days' < f.ts",
    "f.ts::timestamp BETWEEN d.day AND d.ts + interval '2 days'",
    "f.day < d.ts",
    "f.dense_int8 BETWEEN d.dense_int2 AND d.parent_id",
    "f.extreme_int8 > d.extreme_int4 AND f.category = d.category + 0 * f.id",
    "f.day BETWEEN d.day - 6 AND d.day AND f.label <> d.label",
]


@pytest.mark.parametrize("condition", RANGE_CONDITIONS)
def test_range_join_matches_standard_plan(db: Session, condition: str) -> None:
    """The calendar has NULL, infinite and duplicate days, and days without facts. Both hours of a day occur."""
    db.execute("SET timezone = 'America/New_York'")
    calendar = "(SELECT * FROM small_duplicated WHERE id < 9 OR id > 110 UNION ALL TABLE small_unique LIMIT 30) d"
    db.execute(f"CREATE TEMP TABLE calendar AS SELECT * FROM {calendar}; ANALYZE calendar")
    for join_type in ("INNER", "LEFT"):
        join = f"calendar d {join_type} JOIN facts f ON {condition}"
        assert_fused_join_matches(db, f"SELECT d.day::text, hll_agg(f.id), count(*) FROM {join} GROUP BY d.day")
    assert_fused_join_matches(db, f"SELECT {OUTPUTS} FROM facts f LEFT JOIN calendar d ON {condition}")
    for operator in ("EXISTS", "NOT EXISTS"):
        subquery = f"SELECT FROM calendar d WHERE {condition}"
        assert_fused_join_matches(db, f"SELECT count(*), hll_agg(f.id) FROM facts f WHERE {operator} ({subquery})")


@pytest.mark.parametrize("settings", ["default", "low_memory", "parallel"])
@pytest.mark.parametrize("fact_table", ["facts", "partitioned_facts"])
def test_rolling_count_matches_standard_plan(db: Session, settings: str, fact_table: str) -> None:
    db.execute(f"{SETTINGS[settings]}; RESET enable_nestloop")
    for condition, aggregates in (
        (RANGE_CONDITIONS[0], "hll_merge_agg(f.users), sum(f.amount)"),
        (RANGE_CONDITIONS[2], "hll_agg(f.id) FILTER (WHERE f.category > 2), avg(f.id), max(d.id)"),
    ):
        join = f"small_unique d JOIN {fact_table} f ON {condition}"
        assert_fused_join_matches(db, f"SELECT d.day::text, f.label, {aggregates} FROM {join} GROUP BY d.day, f.label")


@pytest.mark.parametrize(
    "aggregate", ["bloom_agg(dense_int8)", "ttl_filter_agg(dense_int8, now(), ttl_filter_new('1 day'))"]
)
@pytest.mark.parametrize("settings", ["default", "parallel"])
def test_filter_probe_in_join_matches_standard_plan(db: Session, aggregate: str, settings: str) -> None:
    table = f"filters_{settings}_{aggregate.partition('(')[0]}"
    db.execute(f"""
        BEGIN; {SETTINGS[settings]}; RESET enable_nestloop;
        CREATE TABLE {table} AS SELECT category, {aggregate} AS filter FROM large_unique GROUP BY ROLLUP (1);
        INSERT INTO {table} VALUES (9, NULL); ANALYZE {table}
    """)
    for query in (
        f"SELECT count(*) FROM facts, {table} k WHERE k.category = 1 AND k.filter @> dense_int8",
        f"SELECT k.category, count(*), sum(id) FROM facts, {table} k WHERE dense_int8 <@ k.filter GROUP BY 1",
        f"SELECT k.category, hll_agg(id) FROM {table} k LEFT JOIN facts ON k.filter @> dense_int8 GROUP BY 1",
        f"SELECT hll_agg(id) FROM facts JOIN {table} k USING (category) WHERE NOT k.filter @> dense_int8",
        f"SELECT hll_agg(id) FROM facts WHERE NOT EXISTS (SELECT FROM {table} k WHERE k.filter @> dense_int8)",
    ):
        assert_fused_join_matches(db, query)


@pytest.mark.parametrize("settings", ["hash_joins", "low_memory"])
@pytest.mark.parametrize(
    "join",
    [
        "facts f JOIN large_duplicated d ON f.dense_int4 = d.dense_int8 AND d.category <> {0}",
        "facts f JOIN large_duplicated d ON f.short_text = d.short_text AND f.category <> {0}",
        "facts f LEFT JOIN large_duplicated d ON f.dense_int4 = d.dense_int4 + {0}",
        "facts f LEFT JOIN large_duplicated d ON f.uuid_key = d.uuid_key AND f.category + d.category > {0}",
        "(SELECT * FROM facts WHERE category <> {0}) f FULL JOIN large_duplicated d USING (sparse_int8)",
        "partitioned_facts f JOIN small_unique d ON f.parent_id = d.id AND f.dense_int4 < 300 * {0}",
        "facts f JOIN small_unique d ON f.day BETWEEN d.day - {0} AND d.day AND d.category = {0}",
    ],
)
def test_rescan_with_new_parameter_matches_standard_plan(db: Session, settings: str, join: str) -> None:
    db.execute(f"{SETTINGS[settings]}; SET plan_cache_mode = force_generic_plan")
    query = f"SELECT f.label, {OUTPUTS} FROM {join} GROUP BY 1"
    parameters = "(VALUES (1), (NULL), (3), (3)) parameters (k)"
    assert_fused_join_matches(db, f"SELECT * FROM {parameters}, LATERAL ({query.format('k')}) counts")
    db.execute(f"PREPARE counts (int) AS {query.format('$1')}")
    for value in ("1", "NULL::int", "3"):
        assert_fused_join_matches(db, f"EXECUTE counts({value})", query.format(value))


def test_rescan_of_gather_matches_standard_plan(db: Session) -> None:
    db.execute(f"{FORCE_PARALLEL}; SET enable_material = off")
    counts = "SELECT hll_agg(f.id) AS users FROM facts f JOIN small_duplicated d USING (dense_int4)"
    query = f"SELECT k, users FROM generate_series(1, 3) k LEFT JOIN ({counts}) counts ON hll_estimate(users) > k"
    assert "Gather" in db.explain_query(query)
    assert_fused_join_matches(db, query)
