"""pg_sketch_hll: queries written for postgresql-hll return the same results on sketches."""

import math
from typing import Any

import psycopg
import pytest

from tests.support.fused_scan import FUSED_SCAN_NODE, assert_fused_result_matches
from tests.support.harness import FORCE_PARALLEL, Cluster, Session, get_bindir, run_command
from tests.support.owners import connect_as_database_owner, create_shadowing_objects

INSTALL = "CREATE EXTENSION pg_sketch_hll; SET search_path = public, sketch_hll"
MIGRATE = "CREATE EXTENSION pg_sketch_hll_bridge; SELECT hll_convert_column('daily', 'users')"

# Site 1 is small enough to be exact, and site 4 has only NULLs. No site has a sketch on days 8 to 11, and day 12's are empty.
CREATE_HISTORY = """
    CREATE TABLE daily AS
    SELECT day, site, CASE WHEN day = 12 AND site < 4 THEN hll_empty() WHEN site < 4 AND day NOT BETWEEN 8 AND 11 THEN (
        SELECT hll_add_agg(hll_hash_bigint(day * size / 4 + i)) FROM generate_series(1, size) i
    ) END AS users
    FROM generate_series(1, 16) day, unnest('{20,2000,8000,0}'::bigint[]) WITH ORDINALITY sites(size, site);
    ANALYZE daily
"""
CREATE_VIEW = "CREATE VIEW by_site AS SELECT site, #hll_union_agg(users) AS uniques FROM daily GROUP BY site"
PAIRS = "FROM (SELECT day, site, users AS a, lag(users) OVER (PARTITION BY site ORDER BY day) AS b FROM daily) p"
ROLLING = "SELECT #hll_union_agg(users) OVER (PARTITION BY site ORDER BY day ROWS {}) FROM daily ORDER BY site, day"
DASHBOARD_QUERIES = (
    "SELECT hll_cardinality(users), #users FROM daily ORDER BY day, site",
    "SELECT hll_cardinality(hll_union_agg(users)) FROM daily",
    "SELECT hll_cardinality(hll_union_agg(users)) FROM daily WHERE day > 99",
    "SELECT hll_cardinality(hll_union_agg(users)) FROM daily WHERE site = 4",
    "SELECT day, #hll_union_agg(users) FROM daily GROUP BY day ORDER BY day",
    "SELECT day / 4, site, #hll_union_agg(users) FROM daily GROUP BY ROLLUP (1, 2) ORDER BY 1, 2",
    "SELECT avg(n), count(n) FROM (SELECT #hll_union_agg(users) AS n FROM daily GROUP BY day) d",
    "SELECT (#hll_union_agg(users) FILTER (WHERE day = 9)), (#hll_union_agg(users) FILTER (WHERE day = 1)) FROM daily",
    """SELECT hll_cardinality(hll_union_agg(users) FILTER (WHERE day = 1)) / hll_cardinality(hll_union_agg(users))
       FROM daily GROUP BY site ORDER BY site""",
    "SELECT site FROM daily GROUP BY site HAVING #hll_union_agg(users) < 20000 ORDER BY #hll_union_agg(users) DESC",
    "SELECT site FROM daily GROUP BY site ORDER BY hll_cardinality(hll_union_agg(users)) DESC",
    f"SELECT #hll_union(a, b) {PAIRS} ORDER BY site, day",
    f"SELECT (#a) + (#b) - (#(a || b)) {PAIRS} WHERE day NOT IN (12, 13) ORDER BY site, day",
    ROLLING.format("2 PRECEDING"),
    ROLLING.format("UNBOUNDED PRECEDING"),
    ROLLING.format("BETWEEN 3 PRECEDING AND 1 PRECEDING"),
    "SELECT * FROM by_site ORDER BY site",
    "EXECUTE since(13)",
    "EXECUTE since(99)",
)
# Both extensions read the same registers, so their estimates differ by less than two independent estimates. An overlap
# or a ratio accumulates the error of several counts.
TOLERANCE = 3 * 1.04 / math.sqrt(2048)


def fetch_dashboard_results(db: Session) -> dict[str, list[Any]]:
    return {query: [value for row in db.fetch_all(query) for value in row] for query in DASHBOARD_QUERIES}


@pytest.mark.parametrize("fused", [True, False], ids=["fused", "plain"])
@pytest.mark.parametrize("settings", ["", FORCE_PARALLEL], ids=["serial", "parallel"])
def test_dashboard_results_are_preserved_by_migration(hll_db: Session, settings: str, fused: bool) -> None:
    hll_db.execute(f"{CREATE_HISTORY}; {CREATE_VIEW}; SET pg_sketch.enable_fused_scan = {fused}; {settings}")
    hll_db.execute("PREPARE since(int) AS SELECT #hll_union_agg(users) FROM daily WHERE day >= $1")
    before = fetch_dashboard_results(hll_db)
    hll_db.execute(INSTALL)
    assert fetch_dashboard_results(hll_db) == before

    hll_db.execute(MIGRATE)
    after = fetch_dashboard_results(hll_db)
    for query in DASHBOARD_QUERIES:
        expected = [None if value is None else pytest.approx(value, rel=TOLERANCE) for value in before[query]]
        assert after[query] == expected, query
        assert list(map(type, after[query])) == list(map(type, before[query])), query
    null_input_plan = hll_db.explain_query(DASHBOARD_QUERIES[3])
    assert ("Gather" in null_input_plan, FUSED_SCAN_NODE in null_input_plan) == (settings == FORCE_PARALLEL, fused)
    hll_db.execute("DROP EXTENSION pg_sketch_hll_bridge, hll")
    assert fetch_dashboard_results(hll_db) == after


def test_documented_differences_from_hll_hold(hll_db: Session) -> None:
    hll_db.execute(INSTALL)
    assert hll_db.fetch_all("SELECT #(hll_empty() || NULL::hll), #(hll_new() || NULL::sketch)") == [(None, 0)]
    no_rows = "SELECT #hll_add_agg(hll_hash_bigint(1)), #hll_agg(1) WHERE false"
    assert hll_db.fetch_all(no_rows) == [(None, 0)]
    for untyped in ("hll_cardinality('\\x118b7f')", "#'\\x118b7f'", "hll_union(NULL, NULL)", "hll_union_agg(NULL)"):
        with pytest.raises(psycopg.errors.AmbiguousFunction):
            hll_db.execute(f"SELECT {untyped}")
    assert hll_db.fetch_all("SELECT hll_cardinality('\\x118b7f'::hll), #hll_union(hll_empty(), '\\x118b7f')") == [
        (0, 0)
    ]


@pytest.mark.usefixtures("hll_db")
@pytest.mark.parametrize("order", [("hll", "pg_sketch", "pg_sketch_hll"), ("pg_sketch", "pg_sketch_hll", "hll")])
@pytest.mark.parametrize("path", ["public, sketch_hll", "sketch_hll, public"])
def test_hll_results_are_unchanged_by_companion(cluster: Cluster, order: tuple[str, ...], path: str) -> None:
    hll_only_db, combined_db = cluster.create_database(extensions=("hll",)), cluster.create_database(extensions=order)
    for db in (hll_only_db, combined_db):
        db.execute(f"{CREATE_HISTORY}; {CREATE_VIEW}; SET search_path = {path}")
        db.execute("PREPARE since(int) AS SELECT #hll_union_agg(users) FROM daily WHERE day >= $1")
    assert fetch_dashboard_results(combined_db) == fetch_dashboard_results(hll_only_db)
    assert (
        combined_db.fetch_scalar(
            "SELECT #hll_union_agg(hll_import(hll_send(users), 'bigint')) FROM daily WHERE day = 1 AND site = 1"
        )
        == 20
    )


CREATE_SKETCHES = """
    CREATE TABLE t AS SELECT i % 10 AS day, hll_agg(i % 100) AS s FROM generate_series(1, 2000) i GROUP BY i; ANALYZE t
"""
ALL_ALIASES_QUERY = "SELECT hll_cardinality(hll_union_agg(s)), #hll_union_agg(hll_union(s, s)) AS again FROM t"


def test_aliases_use_same_plans_as_native_functions(db: Session) -> None:
    db.execute(f"{INSTALL}; {CREATE_SKETCHES}")
    assert assert_fused_result_matches(db, "SELECT #hll_union_agg(s) FROM t GROUP BY day") == [(10,)] * 10
    assert assert_fused_result_matches(db, "SELECT hll_union_agg(nullif(s, s)) FROM t GROUP BY day") == [(None,)] * 10
    assert FUSED_SCAN_NODE in db.open_connection().explain_query("SELECT sketch_hll.hll_union_agg(s) FROM t")
    inlined_plan = db.explain_query(
        "SELECT #s, hll_cardinality(hll_union(s || s, hll_insert(s, day))) FROM t", "VERBOSE"
    )
    assert inlined_plan.count("hll_estimate(") == 2
    assert "hll_union" not in inlined_plan

    moving_functions_query = (
        "SELECT aggmtransfn::text, aggminvtransfn::text FROM pg_aggregate WHERE aggfnoid = %s::regproc"
    )
    assert db.fetch_all(moving_functions_query, "hll_union_agg") == db.fetch_all(
        moving_functions_query, "hll_merge_agg"
    )


def test_companion_works_after_pg_sketch_changes_schema(cluster: Cluster) -> None:
    db = cluster.create_database(extensions=())
    db.execute('CREATE SCHEMA "odd $$ ""name"; CREATE SCHEMA later; CREATE EXTENSION pg_sketch SCHEMA "odd $$ ""name"')
    db.execute(f'SET search_path = public, "odd $$ ""name"; {CREATE_SKETCHES}; SET search_path = \'\'; {INSTALL}')
    assert db.fetch_all(ALL_ALIASES_QUERY) == [(100, 100)]
    db.execute("ALTER EXTENSION pg_sketch SET SCHEMA later")
    assert db.fetch_all(ALL_ALIASES_QUERY) == [(100, 100)]


def test_install_by_owner_serves_other_roles_and_runs_no_shadowing_object(cluster: Cluster) -> None:
    owner = connect_as_database_owner(cluster)
    create_shadowing_objects(owner)
    raising_body = "LANGUAGE plpgsql AS 'BEGIN RAISE ''ran as %'', current_user; END'"
    owner.execute("CREATE EXTENSION pg_sketch; CREATE DOMAIN pg_temp.sketch AS int")
    for shadowing_signature in (
        "hll_estimate(mine.sketch)",
        "hll_estimate(mine.sketch, varchar)",
        "hll_merge_strict(anyelement, anyelement)",
    ):
        owner.execute(f"CREATE FUNCTION {shadowing_signature} RETURNS bigint {raising_body}")
    owner.execute(f"CREATE EXTENSION pg_sketch_hll; {CREATE_SKETCHES}; GRANT SELECT ON t TO PUBLIC")
    owner.execute("GRANT USAGE ON SCHEMA mine TO PUBLIC")

    name = f"reader_of_{owner.database}"
    owner.open_connection().execute(f"CREATE ROLE {name} LOGIN")
    reader = owner.open_connection(name)
    reader.execute("SET search_path = mine, sketch_hll")
    assert reader.fetch_all(ALL_ALIASES_QUERY) == [(100, 100)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        owner.execute("CREATE TABLE sketch_hll.planted ()")
    owner.execute("DROP EXTENSION pg_sketch_hll")


def test_install_fails_if_companion_schema_exists(cluster: Cluster) -> None:
    owner = connect_as_database_owner(cluster)
    owner.execute(
        "CREATE EXTENSION pg_sketch; CREATE SCHEMA sketch_hll; CREATE DOMAIN sketch_hll.sketch AS mine.sketch"
    )
    assert (
        owner.expect_error("CREATE EXTENSION pg_sketch_hll")["message_primary"] == 'schema "sketch_hll" already exists'
    )


def test_dump_and_restore_preserves_dependent_view(cluster: Cluster, db: Session) -> None:
    db.execute(f"{INSTALL}; {CREATE_SKETCHES}; CREATE VIEW dashboard AS {ALL_ALIASES_QUERY}; CREATE INDEX ON t ((#s))")
    db.execute("CREATE SCHEMA moved; ALTER EXTENSION pg_sketch SET SCHEMA moved")
    restored = cluster.create_database(extensions=())
    run_command(
        get_bindir() / "psql",
        "-Xq",
        "-v",
        "ON_ERROR_STOP=1",
        restored.get_conninfo(),
        input=run_command(get_bindir() / "pg_dump", db.get_conninfo()),
    )
    assert restored.fetch_all("TABLE dashboard") == [(100, 100)]
    assert restored.fetch_scalar("SELECT has_schema_privilege('public', 'sketch_hll', 'USAGE')")


def test_drop_companion_removes_its_schemas_and_preserves_sketches(db: Session) -> None:
    schemas = "SELECT nspname FROM pg_namespace ORDER BY 1"
    before = db.fetch_all(schemas)
    db.execute(f"{INSTALL}; {CREATE_SKETCHES}; DROP EXTENSION pg_sketch_hll")
    assert db.fetch_all(schemas) == before
    assert db.fetch_scalar("SELECT hll_estimate(hll_merge_agg(s)) FROM t") == 100
    db.execute("DROP EXTENSION pg_sketch CASCADE; CREATE EXTENSION pg_sketch_hll CASCADE")
    assert db.fetch_scalar("SELECT #hll_agg(1)") == 1


def test_every_object_has_a_comment_and_none_is_in_pg_catalog(db: Session) -> None:
    db.execute(INSTALL)
    objects = db.fetch_all("""
        SELECT o.identity, o.schema, obj_description(objid, classid::regclass::text)
        FROM pg_depend, pg_identify_object(classid, objid, 0) o
        WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_sketch_hll')
    """)
    assert len(objects) >= 5
    assert [identity for identity, schema, comment in objects if not comment or schema == "pg_catalog"] == []
