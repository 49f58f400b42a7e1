"""Memory use and cancellation latency are bounded. `make test-soak` sets the variable CALLS to ten million."""

import os
import time
from contextlib import suppress

import psycopg
import pytest

from tests.support.harness import Cluster, Session, compile_c_library

CALL_COUNT = int(os.environ.get("CALLS", 100_000))
MAX_GROWTH_KB = 600
ARGUMENTS_BY_TYPE = {
    "sketch": "s",
    "bloom": "f",
    "ttl_filter": "r",
    "bloom_map": "m",
    "sketch[]": "ARRAY[s, hll_insert(NULL, key)]",
    "anycompatible": "key",
    "anycompatiblearray": "ARRAY[key]",
    "regclass": "'seen'",
    "regtype": "'int'",
    "interval": "'1 hour'",
    "timestamp with time zone": "now()",
    "bytea": "exported",
}
ARGUMENTS_BY_NAME = {
    **dict.fromkeys(
        ("log2m", "regwidth", "hashes", "counter_bits", "growth", "max_stages", "seed", "expthresh"), "four"
    ),
    **dict.fromkeys(("capacity", "bits", "items"), "four * 9"),
    **dict.fromkeys(("fp_rate", "confidence"), "2.0::float8 / four"),
    **dict.fromkeys(("when_full", "on_overflow"), "'error'"),
    **dict.fromkeys(("key", "value"), "key::text"),
    "hashed_as": "'bigint'",
    "format": "'trino'",
    "estimator": "'loglog'",
    "sparseon": "1",
}
SCALAR_FUNCTIONS_QUERY = """
    SELECT proname, proargtypes::regtype[]::text[], proargnames FROM pg_proc
    WHERE pronamespace = 'public'::regnamespace AND prokind = 'f' AND proname <> 'bloom_table_create'
        AND obj_description(oid, 'pg_proc') NOT LIKE 'support%'
"""


def measure_growth_kb(db: Session, template: str, iteration_count: int) -> int:
    """Returns the growth of the backend's peak memory between runs of `iteration_count / 20` and `iteration_count`."""
    db.execute(template.format(iteration_count // 20))
    before = db.get_peak_memory_kb()
    db.execute(template.format(iteration_count))
    return db.get_peak_memory_kb() - before


def measure_call_growth_kb(db: Session, call: str, iteration_count: int) -> int:
    """Returns the memory growth of a new session that evaluates `call` repeatedly on the single row of table `t`."""
    session = db.open_connection()
    # Arguments come from a row, so that the planner cannot fold the call into a constant.
    rows = "SELECT *, generate_series(1, {}) FROM t OFFSET 0"
    with session.connection:
        return measure_growth_kb(
            session, f"SELECT count(x) FROM (SELECT {call} AS x FROM ({rows}) r OFFSET 0) c", iteration_count
        )


LEAKS_SOURCE = """
    #include "utils/memutils.h"
    PG_FUNCTION_INFO_V1(leak_in_call);
    Datum leak_in_call(PG_FUNCTION_ARGS) { PG_RETURN_BOOL(palloc(16) != NULL); }
    PG_FUNCTION_INFO_V1(leak_in_query);
    Datum leak_in_query(PG_FUNCTION_ARGS) { PG_RETURN_BOOL(MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, 16) != NULL); }
    PG_FUNCTION_INFO_V1(leak_in_session);
    Datum leak_in_session(PG_FUNCTION_ARGS) { PG_RETURN_BOOL(MemoryContextAlloc(TopMemoryContext, 16) != NULL); }
    PG_FUNCTION_INFO_V1(leak_in_heap);
    Datum leak_in_heap(PG_FUNCTION_ARGS) { PG_RETURN_BOOL(malloc(16) != NULL); }
"""


def test_growth_measurement_detects_injected_leak(db: Session) -> None:
    library = compile_c_library("leaks", LEAKS_SOURCE)
    db.execute("CREATE TABLE t AS SELECT 1 AS key; ANALYZE t")
    # PostgreSQL resets the per-tuple context after each row, so leak_in_call does not leak.
    for scope, leaks in (("call", False), ("query", True), ("session", True), ("heap", True)):
        db.execute(f"CREATE FUNCTION leak_in_{scope}(int) RETURNS boolean LANGUAGE c AS '{library}'")
        assert (measure_call_growth_kb(db, f"leak_in_{scope}(key)", 100_000) >= MAX_GROWTH_KB) == leaks, scope


def test_memory_is_flat_over_many_calls(db: Session) -> None:
    db.execute("""
        CREATE TABLE t AS SELECT 1 AS key, 4 AS four, hll_agg(i, 4) AS s, hll_export(hll_agg(i, 4)) AS exported,
            bloom_agg(i, bloom_counting(99)) AS f, ttl_filter_agg(i, now(), ttl_filter_new('1 day')) AS r, bloom_map_agg(i::text, '') AS m
        FROM generate_series(1, 20) i;
        ANALYZE t;
        SELECT bloom_table_insert(bloom_table_create('seen', bloom_standard(99)), 1);
        SELECT bloom_table_create('empty', bloom_counting(99));
        SELECT bloom_table_create('recent', ttl_filter_new('1 day'), 99);
    """)
    calls = [f"{column}::text::{name}" for name, column in list(ARGUMENTS_BY_TYPE.items())[:4]]
    calls += [
        f"hll_insert(NULL, {key})"
        for key in ("(key, ARRAY[key])", "to_jsonb(key)", "key / 3.0", "int4range(key, four)")
    ]
    calls.append("hll_overlap(ARRAY[s, hll_insert(s, -key)], ARRAY[hll_import(exported, 'bigint')])")
    for name, types, names in db.fetch_all(SCALAR_FUNCTIONS_QUERY):
        arguments = ", ".join(
            ARGUMENTS_BY_TYPE.get(type_name) or ARGUMENTS_BY_NAME[argument]
            for type_name, argument in zip(types, names, strict=False)
        )
        if "regclass" in types and ("at" in names or name in ("bloom_table_purge", "bloom_table_to_ttl_filter")):
            arguments = arguments.replace("'seen'", "'recent'")
        if name == "hll_export_as":
            arguments = arguments.replace("s,", "hll_insert(hll_new(four, 'trino bigint'), key),")
        call = f"{name}({arguments})".replace("remove('seen'", "remove('empty'")
        calls.append(call.replace("remove('recent', key", "remove('recent', four"))
    assert len(calls) > 60
    for call in calls:
        varying = call.replace("'1 hour'", "four * interval '1 hour'")
        assert measure_call_growth_kb(db, varying, CALL_COUNT) < MAX_GROWTH_KB, call


@pytest.mark.parametrize(
    "failing",
    [
        "hll_estimate(hll_new(), i::text)",
        "('\\x4d01' || i)::bloom_map",
        "bloom_insert(bloom_insert(NULL, i), 'x')",
        "bloom_table_create('nowhere.t', bloom_standard(i))",
    ],
)
def test_memory_is_flat_over_caught_errors(db: Session, failing: str) -> None:
    attempt = f"BEGIN PERFORM {failing}; RAISE assert_failure; EXCEPTION WHEN OTHERS THEN NULL; END"
    # PostgreSQL frees a failed subtransaction's memory only when the transaction ends.
    loop = f"DO $$BEGIN FOR i IN 1..{{}} LOOP {attempt}; IF i % 1000 = 0 THEN COMMIT; END IF; END LOOP; END$$"
    assert measure_growth_kb(db, loop, 100_000) < MAX_GROWTH_KB


def test_out_of_memory_is_a_recoverable_error() -> None:
    with Cluster.create("shared_buffers = 16MB", "jit = off").start("prlimit", f"--as={420 << 20}") as cluster:
        db = cluster.create_database()
        large_source = "FROM (SELECT generate_series(1, 100000000) AS i) s"
        db.execute("SET work_mem = '9GB'")
        for query in (
            "SELECT bloom_insert(bloom_sized(2 ^ 31, 1), 1) || bloom_insert(bloom_sized(2 ^ 31, 1), 2)",
            "SELECT bloom_insert(bloom_sized(2 ^ 30, 1), 1)::text",
            f"SELECT bloom_agg(i) {large_source}",
            f"SELECT ttl_filter_agg(i, now(), ttl_filter_new('1 day')) {large_source}",
            f"SELECT bloom_map_agg(i::text, repeat('x', 999)) {large_source}",
            "SELECT array_agg(hll_insert_all(hll_new(20), vals || i)) FROM generate_series(1, 99999) i, "
            "(SELECT array_agg(j) AS vals FROM generate_series(1, 20000) j) v",
        ):
            with pytest.raises(psycopg.errors.OutOfMemory):
                db.execute(query)
            assert db.fetch_scalar("SELECT hll_count(1)") == 1


@pytest.mark.parametrize(
    "call",
    [
        "bloom_insert_all(bloom_sized(2 ^ 31, 64), vals)",
        "bloom_insert_all(bloom_scalable(9000, 1e-9, 1), vals)",
        "bloom_contains_all(bloom_insert(bloom_sized(1, 64, 8), 1), vals || vals || vals || vals)",
        "bloom_table_insert_all('seen', vals)",
        "hll_overlap(ARRAY[hll_insert_all(hll_new(4), vals[:99])], "
        "array_fill(hll_insert_all(hll_new(20), vals[:17000]), '{2000}'))",
    ],
)
def test_statement_timeout_stops_a_long_call_within_a_second(db: Session, call: str) -> None:
    db.execute("SELECT bloom_table_create('seen', bloom_standard(1e9)); CREATE TABLE t (vals int[])")
    db.execute(
        "ALTER TABLE t ALTER vals SET STORAGE external; INSERT INTO t SELECT array_agg(i) FROM generate_series(1, 4000000) i"
    )
    db.execute("SET statement_timeout = 300")
    start_time = time.monotonic()
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.execute(f"SELECT {call} IS NULL FROM t")
    assert time.monotonic() - start_time < 1.3


@pytest.fixture
def nested_types_db(db: Session) -> Session:
    """Row types r0 to r22, each with twice the fields of the one before."""
    db.execute("CREATE TYPE r0 AS (a int, b int)")
    for depth in range(1, 23):
        db.execute(f"CREATE TYPE r{depth} AS (a r{depth - 1}, b r{depth - 1})")
    return db


NESTED_CALLS = [
    "hll_count(ROW(NULL, NULL)::r22)",
    "hll_count(ARRAY[ROW(NULL, NULL)::r22])",
    "bloom_standard(100, key_type => 'r22')",
    "ttl_filter_new('1 day', 'r22')",
]


@pytest.mark.parametrize("call", NESTED_CALLS)
def test_deeply_nested_key_type_finishes_or_fails_within_timeout(nested_types_db: Session, call: str) -> None:
    nested_types_db.execute("SET statement_timeout = 100")
    start_time = time.monotonic()
    with suppress(psycopg.errors.QueryCanceled, psycopg.errors.ProgramLimitExceeded):
        assert nested_types_db.fetch_scalar(f"SELECT {call} IS NOT NULL")
    assert time.monotonic() - start_time < 1.1


@pytest.mark.parametrize("call", NESTED_CALLS)
def test_deeply_nested_key_type_under_memory_limit_does_not_crash(nested_types_db: Session, call: str) -> None:
    nested_types_db.execute("SELECT hll_new()")
    nested_types_db.limit_memory(headroom_kb=30_000)
    with suppress(psycopg.errors.OutOfMemory, psycopg.errors.ProgramLimitExceeded):
        assert nested_types_db.fetch_scalar(f"SELECT {call} IS NOT NULL")
    assert nested_types_db.fetch_scalar("SELECT hll_count(1)") == 1


GROUPS = "FROM (SELECT generate_series(1, 100000000) AS i) s GROUP BY i"
SMALL_ALLOCATIONS = {
    "sketches": f"SELECT hll_agg(i) {GROUPS}",
    "filters": f"SELECT bloom_agg(i) {GROUPS}",
    "expiring filters": f"SELECT ttl_filter_agg(i, now(), ttl_filter_new('1 day')) {GROUPS}",
    "maps": f"SELECT bloom_map_agg(i::text, 'value') {GROUPS}",
    # Each call site resolves and caches its key type separately.
    "key types": f"SELECT ARRAY[{', '.join(['hll_insert(NULL, wide)'] * 3000)}] FROM keys",
}


@pytest.mark.parametrize("workload", SMALL_ALLOCATIONS)
def test_out_of_memory_on_small_allocation_is_recoverable(db: Session, workload: str) -> None:
    db.execute(
        f"CREATE TABLE fields ({', '.join(f'c{i} int[]' for i in range(500))}); INSERT INTO fields DEFAULT VALUES"
    )
    db.execute("CREATE TABLE keys AS SELECT fields AS wide FROM fields")
    # Each limit makes a different allocation fail.
    for headroom_kb in range(6000, 18000, 1500):
        session = db.open_connection()
        session.execute("SELECT hll_new(); SET work_mem = '9GB'; SET enable_sort = off")
        session.limit_memory(headroom_kb)
        with pytest.raises(psycopg.errors.OutOfMemory):
            session.execute(SMALL_ALLOCATIONS[workload])
        assert session.fetch_scalar("SELECT hll_count(1)") == 1
        session.connection.close()


def test_out_of_memory_while_hashing_key_fields_is_recoverable(db: Session) -> None:
    """Detoasting the fields exhausts the memory context into which an error would be copied."""
    db.execute("""
        CREATE TYPE part AS (numbers int[]);
        CREATE TABLE t AS SELECT array_agg(ROW(ARRAY[i])::part) AS parts FROM generate_series(1, 100000) i
    """)
    query = "SELECT hll_insert_all(NULL, parts) FROM t"
    expected, failure_count = db.fetch_scalar(query), 0
    for headroom_kb in range(4000, 16000, 500):
        session = db.open_connection()
        session.execute("SELECT hll_new()")
        session.limit_memory(headroom_kb)
        try:
            assert session.fetch_scalar(query) == expected
        except psycopg.errors.OutOfMemory:
            failure_count += 1
        assert session.fetch_scalar("SELECT hll_count(1)") == 1
        session.connection.close()
    assert failure_count > 0
