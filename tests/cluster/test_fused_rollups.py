"""Grouped queries return the same rows and errors with the fused scan on and off, and respect work_mem."""

import random
import re

import psycopg
import pytest

from tests.support.collations import create_case_insensitive_collation
from tests.support.fused_scan import (
    FUSED_SCAN_NODE,
    assert_fused_error_matches,
    assert_fused_result_matches,
    fetch_without_fused_scan,
)
from tests.support.harness import FORCE_PARALLEL, Session

ZONES = ["UTC", "America/St_Johns", "Australia/Lord_Howe", "Asia/Kathmandu", "Pacific/Apia"]
# Each start time is shortly before a UTC offset transition in one of ZONES.
START_TIMES = "'{1987-10-24,1988-04-02,2006-10-28,2010-11-06,2011-04-01,2011-12-29,1985-12-31}'::timestamptz[]"
ROWS_QUERY = f"""
    SELECT id, nullif(id % 7, 6) AS small, (ARRAY['0', '-0', 'NaN', '1.5', NULL])[1 + id % 5]::float8 AS real,
        (ARRAY[1.0, 1.00, 2, NULL])[1 + id % 4] AS exact, (ARRAY['a', 'a ', 'b'])[1 + id % 3]::bpchar AS padded,
        (ARRAY['a', 'A', 'b', '', NULL])[1 + id % 5] AS word, md5((id % 40)::text)::uuid AS uid,
        repeat((id % 3)::text, CASE WHEN id % 50 = 0 THEN 9000 ELSE id % 20 END) AS long,
        ARRAY[id % 2, nullif(id % 3, 0)] AS list, (random() * 2000)::bigint AS user_id, nullif(id % 3, 2) = 0 AS flag,
        CASE id % 101 WHEN 0 THEN 'infinity' WHEN 1 THEN '-infinity' WHEN 2 THEN NULL
            ELSE ({START_TIMES})[1 + id / 430] + random() * interval '48 hours' END AS ts
    FROM generate_series(1, 3000) id
"""
TIME_KEYS = [
    *(f"date_trunc('{unit}', ts)" for unit in ("minute", "hour", "day", "week", "month", "year")),
    *("ts::date", "date_trunc('day', ts, '{zone}')", "date_trunc('hour', ts AT TIME ZONE '{zone}')"),
    "(ts AT TIME ZONE '{zone}')::date",
]
# Maps each grouping key to its output expression. Any member can represent a group, so the expression normalizes equal
# members.
KEYS = {
    **{key: "({})::text" for key in ("id", "small", "padded", "word", "uid", "long", "list", "flag", *TIME_KEYS)},
    "real": "({} + 0)::text",
    "exact": "trim_scale({})",
    "word::citext": "citext_hash({})",
    "word COLLATE case_insensitive": """lower((({}) || '') COLLATE "C")""",
}
SKETCH_AGGREGATES = [
    *(
        "hll_agg(user_id)",
        "hll_count(long)",
        "hll_agg(uid, 6)",
        "bloom_agg(user_id)",
        "hll_agg(CASE WHEN flag THEN id END)",
    ),
    *("hll_merge_agg(hll_insert(NULL, user_id))", "hll_count((small, word))", "hll_agg(word || id, (SELECT 5))"),
    *("bloom_agg(user_id, bloom_counting(3000))", "bloom_map_agg(user_id::text, 'v')", "hll_agg(6000 / (id - 2999))"),
    "ttl_filter_agg(user_id, '2030-01-01', ttl_filter_new('1 day'))",
]
OTHER_AGGREGATES = [
    *("count(*)", "count(word)", "sum(small)", "sum(user_id)", "avg(id)", "min(word)", "max(ts)", "bool_or(flag)"),
    *("total(id)", "sum(CASE WHEN small <> 0 THEN 100 / small END)", "max(real + 0)::text"),
]
COLLECTING_AGGREGATES = ["cardinality(array_agg(id))", "length(string_agg(word, ','))"]
CLAUSES = [
    *("flag", "NOT flag", "flag IS NOT TRUE", "small IS NULL", "word = 'a'", "word <> ''", "padded = 'a'"),
    *(
        "word COLLATE case_insensitive = 'A'",
        "word IN ('a', 'b', NULL)",
        "small NOT IN (1, 2)",
        "small NOT IN (1, NULL)",
    ),
    *("small = ANY ('{}')", "small <> ALL ('{}')", "user_id BETWEEN 100 AND 1500", "real >= 0", "small < 5000000000"),
    *("ts >= date '2006-10-29'", "ts::date < timestamp '2010-11-07 12:00'", "ts < now() - interval '20 years'"),
    *("(small = 0 OR 100 / small > 30)", "id < (SELECT 2000)", "id NOT IN (SELECT generate_series(1, 99))"),
    *("user_id <@ (SELECT f FROM known)", "(SELECT f FROM known) @> user_id", "NOT user_id <@ (SELECT f FROM known)"),
    *(
        "bloom_contains((SELECT f FROM known), small)",
        "user_id <@ (SELECT r FROM known)",
        "long IN ('', repeat('2', 9000))",
    ),
    *("uid = md5('7')::uuid", "ts::timestamp < date '1988-04-03'", "6 / small > 1"),
]
SETTINGS = [FORCE_PARALLEL, "SET work_mem = '64kB'", "SET enable_partitionwise_aggregate = on"]


def create_test_table(db: Session, partitioned: bool = False) -> None:
    create_case_insensitive_collation(db)
    db.execute(f"""
        CREATE EXTENSION citext;
        CREATE AGGREGATE total(int) (sfunc = int4pl, stype = int, combinefunc = int4pl, parallel = safe);
        CREATE TABLE known AS SELECT bloom_agg(i) AS f, ttl_filter_agg(i, now(), ttl_filter_new('1 day')) AS r
            FROM generate_series(1, 2000, 3) i;
        CREATE TABLE source AS {ROWS_QUERY};
        CREATE TABLE t (LIKE source, PRIMARY KEY (id)) {"PARTITION BY RANGE (id)" * partitioned}
    """)
    if partitioned:
        db.execute("CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1200)")
        db.execute("CREATE TABLE high PARTITION OF t DEFAULT")
    db.execute("INSERT INTO t TABLE source; ANALYZE t")


def generate_query(rng: random.Random) -> str:
    def generate_aggregate(choices: list[str]) -> str:
        call = rng.choice(choices)
        has_filter = call.endswith(")") and rng.random() < 0.3
        return f"({call} FILTER (WHERE {rng.choice(CLAUSES)}))::text" if has_filter else f"({call})::text"

    chosen = rng.sample(list(KEYS), rng.randrange(4))
    keys = [key.format(zone=rng.choice(ZONES)) for key in chosen]
    outputs = [KEYS[name].format(key) for name, key in zip(chosen, keys, strict=True)]
    outputs += [
        generate_aggregate(SKETCH_AGGREGATES),
        *(generate_aggregate(SKETCH_AGGREGATES + OTHER_AGGREGATES) for _ in range(rng.randrange(3))),
    ]
    outputs += rng.sample(COLLECTING_AGGREGATES, int(rng.random() < 0.2))
    grouping = ", ".join(keys) or "()"
    if keys and rng.random() < 0.3:
        outputs.append(f"GROUPING({grouping})")
        grouping = rng.choice(["ROLLUP ({})", "CUBE ({})", "GROUPING SETS ({}, ())"]).format(grouping)
    where = " AND ".join(["true", *rng.sample(CLAUSES, rng.randrange(3))])
    having = rng.choice(["", "", "HAVING count(*) > 2", "HAVING hll_count(user_id) > 5"])
    return f"SELECT {', '.join(outputs)} FROM t WHERE {where} GROUP BY {grouping} {having}"


def assert_same_in_any_order(db: Session, query: str) -> None:
    """Compares the unordered rows, or the SQLSTATE of a division by zero, with the fused scan on and off."""

    def fetch_result_or_sqlstate(setting: str) -> list[str] | str | None:
        db.execute(f"SET pg_sketch.enable_fused_scan = {setting}")
        try:
            return sorted(map(repr, db.fetch_all(query)))
        except psycopg.errors.DivisionByZero as error:
            return error.sqlstate

    assert fetch_result_or_sqlstate("off") == fetch_result_or_sqlstate("on"), query


@pytest.mark.parametrize("seed", range(10))
def test_random_rollups_match_standard_plan(db: Session, seed: int) -> None:
    rng = random.Random(seed)
    db.execute(f"SELECT setseed({seed / 100})")
    create_test_table(db, partitioned=seed % 2 == 1)
    fused_count = 0
    for _ in range(30):
        db.execute(
            "; ".join(["RESET ALL", f"SET timezone = '{rng.choice(ZONES)}'", *rng.sample(SETTINGS, rng.randrange(3))])
        )
        query = generate_query(rng)
        fused_count += FUSED_SCAN_NODE in db.explain_query(query, "VERBOSE")
        assert_same_in_any_order(db, query)
    assert fused_count >= 20


@pytest.mark.parametrize("zone", ZONES)
def test_time_keys_around_offset_transitions_match_standard_plan(db: Session, zone: str) -> None:
    db.execute(f"SELECT setseed(0); SET timezone = '{zone}'")
    create_test_table(db)
    for key in TIME_KEYS:
        assert_fused_result_matches(
            db,
            f"SELECT ({key.format(zone=zone)})::text, hll_agg(id) FROM t GROUP BY {key.format(zone=zone)} ORDER BY 1",
        )


def test_edge_case_queries_and_errors_match_standard_plan(db: Session) -> None:
    create_test_table(db)
    for query in (
        "SELECT id, word, hll_agg(user_id) FROM t GROUP BY id ORDER BY id + 0",
        "SELECT 'constant'::text, hll_agg(user_id) FROM t GROUP BY 1",
        "SELECT small, hll_agg(user_id), count(*) FROM t WHERE user_id < 0 GROUP BY ROLLUP (small)",
        "SELECT hll_agg(user_id) FILTER (WHERE id > 1 / (length(current_user) * 0)) FROM t WHERE user_id < 0",
        "SELECT hll_agg(100 / small) FILTER (WHERE small <> 0) FROM t",
        "SELECT hll_agg(user_id) FROM t WHERE small <> 0 GROUP BY 100 / small ORDER BY 100 / small",
        "SELECT n, (SELECT sum(c) FROM (SELECT hll_count(user_id) c FROM t WHERE user_id > n GROUP BY small) g)::int"
        " FROM generate_series(0, 3000, 1000) n",
    ):
        assert_fused_result_matches(db, query)
    for query in ("SELECT hll_agg(100 / small) FROM t GROUP BY word", "SELECT hll_agg(id) FROM t GROUP BY 1 / small"):
        assert_fused_error_matches(db, query)


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT small, hll_agg(small), sum(small) FROM t GROUP BY ROLLUP (small) HAVING small IS NULL",
        "SELECT small, word, hll_agg(user_id) FROM t GROUP BY small, ROLLUP (word) HAVING small > 2 OR word IS NULL",
        "SELECT small, word, hll_agg(user_id) FROM t GROUP BY small, CUBE (word) HAVING small > 2 AND word <> 'a'",
        "SELECT small, small + 1, (small + 1) * 2, hll_agg(user_id) FROM t GROUP BY CUBE (small, small + 1)",
        "SELECT id % 3 IS NULL, coalesce(id % 3, -1), hll_agg(id % 3) FROM t GROUP BY ROLLUP (id % 3)",
        "SELECT id IS NULL, id, word, hll_agg(user_id) FROM t GROUP BY GROUPING SETS ((id, word), (id))",
        "SELECT small, hll_agg(user_id) FROM t WHERE small = 2 GROUP BY ROLLUP (small)",
        "SELECT a, small, hll_agg(user_id) FROM (SELECT 1 a, small, user_id FROM t) s GROUP BY CUBE (a, small)",
        "SELECT a, a + 1, hll_agg(a) FROM (SELECT id % 3 a FROM t) s GROUP BY ROLLUP (a) HAVING a + 1 IS DISTINCT FROM 2",
        "SELECT small, (SELECT small + 1), (SELECT GROUPING(small)), hll_agg(user_id) FROM t GROUP BY ROLLUP (small)",
        "SELECT small, rank() OVER (ORDER BY small, hll_count(user_id)) FROM t GROUP BY ROLLUP (small)",
        "SELECT DISTINCT small, hll_count(user_id) > 0 FROM t GROUP BY DISTINCT ROLLUP (small), CUBE (small, flag)",
        "SELECT NOT flag, hll_agg(user_id) FROM t GROUP BY ROLLUP (NOT flag) HAVING (NOT flag) IS NOT FALSE",
        "SELECT word::varchar, hll_agg(user_id) FROM t GROUP BY ROLLUP (word::varchar), ROLLUP (word)",
        "SELECT (SELECT small), hll_agg(user_id) FROM t GROUP BY ROLLUP (1)",
    ],
)
def test_keys_nulled_by_grouping_set_match_standard_plan(db: Session, query: str, partitioned: bool) -> None:
    create_test_table(db, partitioned)
    assert FUSED_SCAN_NODE in db.explain_query(query, "VERBOSE")
    assert_same_in_any_order(db, query)


def test_one_column_as_two_keys_matches_standard_plan(db: Session) -> None:
    """The fused scan applies only if the planner distinguishes the two keys, as PostgreSQL 18 does."""
    create_test_table(db)
    query = "SELECT a, b, hll_agg(user_id) FROM (SELECT small a, small b, user_id FROM t) s GROUP BY CUBE (a, b)"
    assert_same_in_any_order(db, query)


def test_generic_plan_over_mixed_partition_scans_matches_standard_plan(db: Session) -> None:
    create_test_table(db, partitioned=True)
    db.execute("SET plan_cache_mode = force_generic_plan")
    query = "SELECT small, hll_agg(user_id) FROM t WHERE word = ANY ({}) AND id > {} AND now() IS NOT NULL GROUP BY 1 ORDER BY 1"
    db.execute(f"PREPARE q(text[], int) AS {query.format('$1', '$2')}")
    for words, min_id in (("'{a,b}'", 0), ("'{}'", 0), ("NULL", 0), ("'{A,NULL}'", 2000)):
        assert db.fetch_all(f"EXECUTE q({words}, {min_id})") == fetch_without_fused_scan(
            db, query.format(words, min_id)
        )
    # An index scan is cheapest for the few matching rows of the first partition.
    assert_same_in_any_order(db, query.format("'{a,b}'", 1195))


def test_aggregate_privileges_and_row_security_are_enforced(db: Session) -> None:
    create_test_table(db)
    reader = f"reader_{db.database}"
    db.execute(f"""
        CREATE ROLE {reader}; GRANT SELECT ON t TO {reader}; REVOKE ALL ON FUNCTION total(int) FROM PUBLIC;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY visible ON t USING (small + 0 <> 0); SET ROLE {reader}
    """)
    assert_fused_result_matches(
        db, "SELECT 6 / small, hll_agg(user_id) FROM t WHERE 6 / small > 0 GROUP BY 1 ORDER BY 1"
    )
    assert "permission denied" in str(db.expect_error("SELECT hll_agg(user_id), total(id) FROM t GROUP BY small"))


@pytest.mark.parametrize("key", ["i", "i % 2000"], ids=["many groups", "groups that grow late"])
def test_groups_stay_within_work_mem(db: Session, key: str) -> None:
    db.execute(f"CREATE TABLE t AS SELECT {key} AS k, i FROM generate_series(1, 400000) i; ANALYZE t")
    db.execute("SET work_mem = '512kB'; SET hash_mem_multiplier = 2; SET max_parallel_workers_per_gather = 0")
    query = "SELECT sum(hashtext(s::text)) FROM (SELECT hll_agg(i) AS s FROM t GROUP BY k) g"
    before = db.get_peak_memory_kb()
    plan = db.explain_query(query, "ANALYZE")
    assert FUSED_SCAN_NODE in plan and "Disk Usage" in plan, plan
    # The memory limit is checked after each batch, so usage can exceed the limit by one batch.
    assert int(re.findall(r"Memory Usage: (\d+)kB", plan)[0]) <= 1024 * 1.5, plan
    assert db.get_peak_memory_kb() - before < 16_000
    assert_fused_result_matches(db, query)


def test_statement_timeout_interrupts_scan_within_page(db: Session) -> None:
    db.execute("""
        CREATE TABLE t AS SELECT generate_series(1, 1000) i; ANALYZE t; CREATE SEQUENCE seen;
        SET statement_timeout = '100ms'
    """)
    query = "SELECT hll_count(i) FROM t WHERE md5(lpad('', 4000000 + i + 0 * nextval('seen')::int, 'x')) <> ''"
    assert FUSED_SCAN_NODE in db.explain_query(query)
    assert "statement timeout" in str(db.expect_error(query))
    assert db.fetch_scalar("SELECT last_value FROM seen") < 200


def test_index_scan_is_chosen_with_high_cpu_tuple_cost(db: Session) -> None:
    db.execute(
        "CREATE TABLE t AS SELECT i, i AS v FROM generate_series(1, 1000000) i; ALTER TABLE t ADD PRIMARY KEY (i)"
    )
    db.execute("ANALYZE t; SET cpu_tuple_cost = 0.03")
    plan = db.explain_query("SELECT hll_count(v) FROM t WHERE i = 7", "COSTS")
    assert "Index Scan" in plan and "cost=-" not in plan, plan


def test_explain_counts_the_rows_of_partitions(db: Session) -> None:
    create_test_table(db, partitioned=True)
    plan = db.explain_query("SELECT hll_count(user_id) FROM t", "ANALYZE, COSTS OFF, TIMING OFF")
    assert FUSED_SCAN_NODE in plan and "Append (actual rows=3000" in plan, plan


def test_per_row_temporary_values_are_freed(db: Session) -> None:
    db.execute("CREATE TABLE t AS SELECT i, array_fill(i, ARRAY[50000]) AS a FROM generate_series(1, 400) i; ANALYZE t")
    session = db.open_connection()
    query = "SELECT hll_count(i) FROM t WHERE cardinality(array_append(a, i)) > 0"
    assert FUSED_SCAN_NODE in session.explain_query(query)
    before = session.get_peak_memory_kb()
    session.execute(query)
    assert session.get_peak_memory_kb() - before < 8_000


def test_results_and_filters_are_computed_once(db: Session) -> None:
    db.execute("""
        CREATE TABLE t AS SELECT i AS x, i % 40 AS g FROM generate_series(1, 20000) i; ANALYZE t;
        CREATE FUNCTION wrap(s int) RETURNS int[] LANGUAGE plpgsql AS 'DECLARE a int[]; BEGIN a[1] := s; RETURN a; END';
        CREATE AGGREGATE wrapped(int) (sfunc = int4larger, stype = int, finalfunc = wrap)
    """)
    assert_fused_result_matches(
        db, "SELECT array_append(wrapped(x), 1), array_append(wrapped(x), 2), hll_count(x) FROM t"
    )
    # The count has mean 10,000 and standard deviation 71. Evaluating the condition twice would halve the mean.
    random_filter_query = "SELECT count(x + 1) FILTER (WHERE (SELECT random() + 0 * x < 0.5)), hll_count(x) FROM t"
    assert abs(db.fetch_all(random_filter_query)[0][0] - 10000) < 6 * 71
    db.execute("SET work_mem = '64kB'; SET enable_sort = off")
    assert_fused_result_matches(
        db, "SELECT g, array_agg(ROW(x, g))::text, hll_count(x) FROM t GROUP BY g ORDER BY g + 0"
    )
