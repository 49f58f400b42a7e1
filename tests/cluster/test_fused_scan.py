"""The fused scan returns the same bytes as the standard plan, or is not used."""

import random
import re
import time

import psycopg
import pytest

from tests.support.fused_scan import (
    FUSED_SCAN_NODE,
    assert_fused_error_matches,
    assert_fused_result_matches,
    fetch_without_fused_scan,
)
from tests.support.harness import FORCE_PARALLEL, Session, compile_c_library

# For each type: a value from the integer n, and a constant to compare with.
TYPES = {
    "smallint": ("n % 30000", "500"),
    "integer": ("n", "500"),
    "bigint": ("n * 99991::bigint", "50000000"),
    "float8": ("n / 8.0", "60.5"),
    "numeric": ("n / 7.0", "70"),
    "boolean": ("n % 3 = 0", "true"),
    "date": ("date '2030-01-01' + n", "'2031-05-01'"),
    "timestamptz": ("to_timestamp(n)", "'1970-01-01 00:09+00'"),
    "interval": ("n * interval '1 hour'", "'20 days'"),
    "uuid": ("md5(n::text)::uuid", "'80000000-0000-0000-0000-000000000000'"),
    "macaddr": ("left(md5(n::text), 12)::macaddr", "'80:00:00:00:00:00'"),
    "name": ("'n' || n", "'n5'"),
    "char(5)": ("n % 999", "'5'"),
    "varchar": ("repeat('v', n % 200) || n", "'vvvvv'"),
    # Short, long, compressed and out of line.
    "text": (
        "CASE n % 97 WHEN 0 THEN repeat(n::text, 9999) WHEN 1 THEN make_incompressible_text(n) ELSE repeat('é', n % 90) || n END",
        "'éé'",
    ),
    "integer[]": ("ARRAY[n, nullif(n % 3, 0)]", "'{500}'"),
    "jsonb": ("jsonb_build_object('k', n)", """'{"k": 500}'"""),
}
AGGREGATES = [
    *("hll_agg({})", "hll_count({})", "hll_agg({}, 6)", "hll_agg({}, hll_new(14))", "count({})", "count(*)"),
    *("bloom_agg({})", "bloom_agg({}, 0.1)", "bloom_agg({}, bloom_counting(1e4))", "hll_estimate(hll_agg({})) + 1"),
]
CLAUSES = [
    *("{0} < {1}", "{1} <= {0}", "{0} <> {1}", "{0} = {1}", "{0} IS NULL", "{0} IS NOT NULL", "NOT {0} > {1}"),
    *(
        "({0} > {1} OR id % 3 = 0)",
        "{0}::text LIKE '%1%'",
        "id < (SELECT 900)",
        "id NOT IN (SELECT generate_series(1, 99))",
    ),
    *(
        "ctid > '(1,3)'",
        "id < 1500",
        "id >= 700",
        "now() IS NOT NULL",
        "length(t::text) > 40",
        "id <@ bloom_insert_all(NULL, ARRAY[1, 600, 1001])",
    ),
]


def create_random_table(db: Session, rng: random.Random) -> dict[str, str]:
    """Creates table `t` with added and dropped columns and dead rows. Returns the types of the live columns."""
    columns: dict[str, str] = {}
    layout = rng.choice(["plain", "plain", "temporary", "partitioned", "inherited"])
    db.execute(
        f"CREATE {'TEMP' * (layout == 'temporary')} TABLE t (id int) {'PARTITION BY RANGE (id)' * (layout == 'partitioned')}"
    )
    if layout == "partitioned":
        db.execute("CREATE TABLE t_low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (800)")
    for step in range(6):
        type_name, name = rng.choice(list(TYPES)), f"c{step}"
        db.execute(f"ALTER TABLE t ADD {name} {type_name} DEFAULT {rng.choice(['NULL', TYPES[type_name][1]])}")
        columns[name] = type_name
        if len(columns) > 2 and rng.random() < 0.4:
            db.execute(f"ALTER TABLE t DROP {(dropped := rng.choice(list(columns)))}")
            del columns[dropped]
        target = "t"
        if step == 1 and layout in ("partitioned", "inherited"):
            # The child table's columns are in a different order.
            db.execute(f"CREATE TABLE t_rest ({', '.join(f'{c} {k}' for c, k in reversed(columns.items()))}, id int)")
            db.execute(
                "ALTER TABLE t ATTACH PARTITION t_rest DEFAULT"
                if layout == "partitioned"
                else "ALTER TABLE t_rest INHERIT t"
            )
        if step % 2 and layout == "inherited":
            target = "t_rest"
        values = [
            f"CASE WHEN random() >= {rng.choice([0, 0, 0.2, 1])} THEN ({TYPES[k][0]})::{k} END"
            for k in columns.values()
        ]
        rows = f"generate_series({500 * step}, {500 * step + rng.randrange(500)}) id, LATERAL (SELECT id * 7 % 1500 AS n) n"
        insert = f"INSERT INTO {target} (id, {', '.join(columns)}) SELECT id, {', '.join(values)} FROM {rows}"
        db.execute(f"{insert}; COMMIT; BEGIN; {insert}; ROLLBACK" if rng.random() < 0.3 else insert)
        db.execute(
            rng.choice(
                ["DELETE FROM t WHERE id % 11 = 0", "UPDATE t SET id = id WHERE id % 13 = 0", "VACUUM t", "ANALYZE t"]
            )
        )
    return columns


@pytest.mark.parametrize("seed", range(24))
def test_random_queries_on_random_tables_match_standard_plan(db: Session, seed: int) -> None:
    rng = random.Random(seed)
    db.execute(f"SELECT setseed({seed / 100}); SET client_min_messages = error")
    db.execute(
        "CREATE FUNCTION make_incompressible_text(int) RETURNS text RETURN (SELECT string_agg(md5(($1 + i)::text), '') FROM generate_series(1, 200) i)"
    )
    columns = create_random_table(db, rng)
    fused_count = 0
    for _ in range(30):
        db.execute(
            rng.choice(
                [
                    "RESET ALL",
                    "RESET ALL",
                    FORCE_PARALLEL,
                    "SET enable_partitionwise_aggregate = on",
                    "SET parallel_leader_participation = off",
                ]
            )
        )
        outputs = [
            rng.choice(choices).format(rng.choice(list(columns)))
            for choices in [AGGREGATES[:4], *[AGGREGATES] * rng.randrange(4)]
        ]
        filtered_columns = rng.choices(list(columns), k=rng.randrange(3))
        where = " AND ".join(
            ["true", *(rng.choice(CLAUSES).format(name, TYPES[columns[name]][1]) for name in filtered_columns)]
        )
        query = f"SELECT {', '.join(outputs)} FROM t WHERE {where} {rng.choice(['', '', 'HAVING count(*) > 300'])}"
        fused_count += FUSED_SCAN_NODE in db.explain_query(query, "VERBOSE")
        assert db.fetch_all(query) == fetch_without_fused_scan(db, query), query
    assert fused_count >= 20


@pytest.fixture
def events_db(db: Session) -> Session:
    db.execute(
        "CREATE TABLE events AS SELECT i AS id, i % 7 AS kind, 'n' || i AS name FROM generate_series(1, 20000) i; ANALYZE events"
    )
    return db


def test_first_query_of_session_is_fused(events_db: Session) -> None:
    for aggregate in ("hll_agg(id)", "hll_count(id, 12)", "bloom_agg(id)"):
        assert FUSED_SCAN_NODE in events_db.open_connection().explain_query(f"SELECT {aggregate} FROM events")
    session = events_db.open_connection()
    session.execute("SET pg_sketch.enable_fused_scan = off")
    assert FUSED_SCAN_NODE not in session.explain_query("SELECT hll_agg(id) FROM events")


PREVIOUS_HOOK_SOURCE = """
    #include "optimizer/planner.h"
    static void hook(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output, void *extra) {
        if (stage == UPPERREL_GROUP_AGG) elog(NOTICE, "previous hook");
    }
    void _PG_init(void) { create_upper_paths_hook = hook; }
"""


def test_planner_hook_calls_previous_hook(events_db: Session) -> None:
    library = compile_c_library("earlier", PREVIOUS_HOOK_SOURCE)
    session, notices = events_db.open_connection(), []
    session.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    session.execute(f"LOAD '{library}'")
    assert FUSED_SCAN_NODE in session.explain_query("SELECT hll_agg(id) FROM events")
    assert notices == ["previous hook"]


def test_custom_private_list_contains_nodes(events_db: Session) -> None:
    """Citus reads the first item of every custom scan's list as a pointer to a node."""
    printed_plans: list[str] = []
    events_db.connection.add_notice_handler(lambda notice: printed_plans.append(notice.message_detail or ""))
    events_db.execute("SET debug_print_plan = on; SET client_min_messages = log")
    events_db.execute("SELECT hll_count(id), count(*) FROM events")
    (first_token,) = re.findall(r"\{CUSTOMSCAN\s.*?:custom_private\s+(\S+)", " ".join(printed_plans), re.DOTALL)
    # Lists of bare integers, oids and transaction ids are printed with these prefixes.
    assert first_token not in ("(i", "(o", "(x")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*), count(id) FROM events",
        "SELECT hll_agg(DISTINCT id) FROM events",
        "SELECT kind, sum(id) FROM events GROUP BY kind",
        "SELECT hll_agg(id + random()) FROM events",
        "SELECT hll_agg(id), array_agg(id ORDER BY id) FROM events",
        "SELECT hll_agg(i) FROM generate_series(1, 20000) i",
        "SELECT hll_agg(id) FROM (SELECT id FROM events LIMIT 9) e",
        "SELECT hll_agg(id) FROM events WHERE false",
    ],
)
def test_unsupported_query_uses_standard_plan(events_db: Session, query: str) -> None:
    assert FUSED_SCAN_NODE not in events_db.explain_query(query, "ANALYZE")


def test_index_scan_is_chosen_only_for_selective_condition(events_db: Session) -> None:
    events_db.execute("CREATE INDEX ON events (id)")
    assert (
        "Index" in (plan := events_db.explain_query("SELECT hll_agg(name) FROM events WHERE id < 100"))
        and FUSED_SCAN_NODE not in plan
    )
    assert_fused_result_matches(events_db, "SELECT hll_agg(name) FROM events WHERE id > 100")


@pytest.mark.parametrize("where", ["kind < 2", "kind + 0 < 2"])
def test_explain_and_the_statistics_count_every_row(events_db: Session, where: str) -> None:
    read_query = "SELECT pg_stat_get_xact_tuples_returned('events'::regclass)"
    events_db.execute("BEGIN")
    before = events_db.fetch_scalar(read_query)
    plan = events_db.explain_query(f"SELECT hll_agg(id) FROM events WHERE {where}", "ANALYZE, COSTS OFF")
    assert (
        FUSED_SCAN_NODE in plan
        and re.search(r"Seq Scan .* rows=5715\b", plan)
        and "Rows Removed by Filter: 14285" in plan
    )
    assert events_db.fetch_scalar(read_query) - before == 20000


@pytest.mark.parametrize("isolation_level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_scan_respects_snapshot_visibility(events_db: Session, isolation_level: str) -> None:
    query, other = "SELECT count(*), hll_agg(id) FROM events", events_db.open_connection()
    events_db.execute("VACUUM events")
    events_db.execute(
        f"BEGIN ISOLATION LEVEL {isolation_level}; DELETE FROM events WHERE id <= 10; SAVEPOINT s; DELETE FROM events; ROLLBACK TO s"
    )
    other.execute("BEGIN; DELETE FROM events WHERE id > 19000; INSERT INTO events VALUES (0)")
    assert assert_fused_result_matches(events_db, query)[0][0] == 19990
    other.execute("COMMIT")
    assert assert_fused_result_matches(events_db, query)[0][0] == (
        18991 if isolation_level == "READ COMMITTED" else 19990
    )


@pytest.mark.parametrize("write_first", [False, True])
def test_serializable_scan_detects_read_write_conflict(events_db: Session, write_first: bool) -> None:
    read_query, sessions = "SELECT hll_agg(id) FROM events WHERE kind < 9", [events_db, events_db.open_connection()]
    assert FUSED_SCAN_NODE in events_db.explain_query(read_query)
    with pytest.raises(psycopg.errors.SerializationFailure):
        for session in sessions:
            session.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
        for is_write in (write_first, not write_first):
            for session in sessions:
                session.execute("INSERT INTO events VALUES (0, 0)" if is_write else read_query)
        for session in sessions:
            session.execute("COMMIT")


def test_rescans_parameters_and_pruning_match_standard_plan(events_db: Session) -> None:
    events_db.execute("CREATE TABLE parts (LIKE events) PARTITION BY LIST (kind)")
    for kind in range(7):
        events_db.execute(f"CREATE TABLE part_{kind} PARTITION OF parts FOR VALUES IN ({kind})")
    events_db.execute(
        "INSERT INTO parts TABLE events; CREATE INDEX ON part_1 (id); ANALYZE parts; SET plan_cache_mode = force_generic_plan"
    )
    for table in ("events", "parts"):
        inner = f"SELECT hll_agg(id) AS s FROM {table} WHERE kind = k"
        assert_fused_result_matches(events_db, f"SELECT k, ({inner}) FROM generate_series(-1, 7) k")
        assert_fused_result_matches(
            events_db, f"SELECT * FROM generate_series(-1, 7) k, LATERAL ({inner} AND id < 99 * k) i"
        )
        assert_fused_result_matches(events_db, f"SELECT hll_agg(name) FROM {table} WHERE id < 50")
        events_db.execute(f"DEALLOCATE ALL; PREPARE count_of(int) AS {inner.replace('= k', '= $1')}")
        for kind in (0, 6, 9):
            assert FUSED_SCAN_NODE in (plan := events_db.explain_query(f"EXECUTE count_of({kind})"))
            assert ("Subplans Removed" in plan) == (table == "parts")
            assert events_db.fetch_all(f"EXECUTE count_of({kind})") == fetch_without_fused_scan(
                events_db, inner.replace("= k", f"= {kind}")
            )
    events_db.execute(f"{FORCE_PARALLEL}; SET enable_material = off")
    for table in ("events", "parts"):
        rescan_query = f"SELECT k, s FROM generate_series(1, 3) k LEFT JOIN (SELECT hll_agg(id) AS s FROM {table}) a ON hll_estimate(s) > k"
        assert "Gather" in events_db.explain_query(rescan_query)
        assert_fused_result_matches(events_db, rescan_query)


def test_scroll_cursor_and_replanned_statement_return_same_result(events_db: Session) -> None:
    query = "SELECT hll_agg(id) FROM events"
    expected = assert_fused_result_matches(events_db, query)
    events_db.execute(f"PREPARE saved AS {query}; EXECUTE saved; BEGIN; DECLARE c SCROLL CURSOR FOR {query}")
    assert [events_db.fetch_all(f"FETCH {where} c") for where in ("ALL", "PRIOR", "FIRST")] == [expected] * 3
    events_db.execute("COMMIT; ALTER TABLE events ALTER id TYPE numeric")
    assert events_db.fetch_all("EXECUTE saved") == expected


def test_view_privileges_and_row_security_are_enforced(events_db: Session) -> None:
    role = f"reader_of_{events_db.database}"
    events_db.execute(f"""
        CREATE ROLE {role}; CREATE VIEW threes AS SELECT name FROM events WHERE kind = 3;
        GRANT SELECT (id) ON events TO {role}; GRANT SELECT ON threes TO {role};
        ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON events USING (id % 100 = 0);
        CREATE FUNCTION assert_visible(id int) RETURNS boolean COST 0.01 LANGUAGE plpgsql AS 'BEGIN ASSERT id % 100 = 0; RETURN true; END';
        SET ROLE {role}
    """)
    assert assert_fused_result_matches(events_db, "SELECT count(*), hll_agg(name) FROM threes")[0][0] == 2857
    assert assert_fused_result_matches(events_db, "SELECT hll_count(id) FROM events WHERE assert_visible(id)") == [
        (200,)
    ]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        events_db.execute("SELECT hll_agg(name) FROM events")
    events_db.execute(f"RESET ROLE; REVOKE ALL ON FUNCTION hll_count(anycompatible) FROM PUBLIC; SET ROLE {role}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        events_db.execute("SELECT hll_count(id) FROM events")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT hll_agg(id) FROM events WHERE 1 / (id - 5000) < 9", "division by zero"),
        ("SELECT hll_agg(id) FROM events WHERE name ~ (name || '(')", "regular expression"),
        ("SELECT hll_agg(name, hll_new(11, 'bigint')) FROM events", "as a number key"),
        ("SELECT hll_agg(id) FROM events WHERE id::small > 0", "violates check constraint"),
        ("SELECT hll_agg(id) FROM events WHERE misspelt(id)", "does not exist"),
        ("SELECT hll_agg(id) FROM events WHERE name::jsonb IS NULL", "invalid input syntax"),
        ("SELECT hll_agg(id) FROM events WHERE id < (SELECT 1 / min(kind) FROM events)", "division by zero"),
        ("SELECT hll_agg(id, 99) FROM events", "precision must be"),
        ("SELECT bloom_agg(id, bloom_standard(9)) FROM events", "is full"),
    ],
)
def test_errors_match_standard_plan(events_db: Session, query: str, message: str) -> None:
    events_db.execute("""
        CREATE DOMAIN small AS int CHECK (VALUE < 5000);
        CREATE FUNCTION misspelt(int) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN nowhere; END'
    """)
    assert message in assert_fused_error_matches(events_db, query)["message_primary"]


def test_result_with_jit_matches_standard_plan(events_db: Session) -> None:
    events_db.execute("SET jit = on; SET jit_above_cost = 0")
    assert_fused_result_matches(events_db, "SELECT hll_agg(name), count(*) FROM events WHERE id % 3 = kind")


def test_result_on_standby_matches_standard_plan(events_db: Session, standby: Session) -> None:
    events_db.execute("VACUUM events")
    events_db.execute("DELETE FROM events WHERE kind = 0")
    events_db.open_connection().execute("BEGIN; DELETE FROM events")
    standby.wait_for_replay(events_db)
    assert assert_fused_result_matches(standby, "SELECT count(*), hll_agg(name) FROM events")[0][0] == 17143


def test_scan_of_large_values_has_bounded_memory_and_is_cancellable(db: Session) -> None:
    db.execute(
        "CREATE TABLE long AS SELECT repeat('x', 1000000) AS body; INSERT INTO long SELECT body FROM long, generate_series(1, 500)"
    )
    query = "SELECT hll_agg(body) FROM long WHERE body > 'a'"
    session = db.open_connection()
    session.execute("SELECT hll_new()")
    before = session.get_peak_memory_kb()
    assert FUSED_SCAN_NODE in session.explain_query(query, "ANALYZE")
    assert session.get_peak_memory_kb() - before < 8000

    session.execute("SET statement_timeout = 100")
    start_time = time.monotonic()
    with pytest.raises(psycopg.errors.QueryCanceled):
        session.execute(f"SELECT ({query} AND k > 0) FROM generate_series(1, 9999) k")
    assert time.monotonic() - start_time < 1.1
