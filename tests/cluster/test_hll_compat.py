"""pg_sketch_hll_compat's type hll, and its functions, operators and aggregates, compared with postgresql-hll."""

from collections.abc import Iterator

import psycopg
import pytest

from tests.support.fused_scan import assert_fused_result_matches
from tests.support.harness import FORCE_PARALLEL, Cluster, Session, get_bindir, run_command
from tests.support.owners import connect_as_database_owner, create_shadowing_objects

INSTALL = "CREATE EXTENSION pg_sketch_hll_compat CASCADE; SET search_path = public, sketch_hll"
CREATE_EVENTS = "CREATE TABLE events AS SELECT i, i % 3 AS site FROM generate_series(1, 20000) i; ANALYZE events"
ONE = "(hll_empty() || hll_hash_integer(1))"
TWO = "(hll_empty() || hll_hash_integer(2))"

# Each count is small enough to be exact in both extensions.
EXACT_QUERIES = (
    "SELECT #hll_empty(), #hll_empty(12), #hll_empty(12, 4), #hll_empty(12, 4, 8), #hll_empty(12, 4, 8, 0)",
    "SELECT hll_empty(NULL) IS NULL, hll_empty(12, 4, 8, NULL) IS NULL",
    f"SELECT #hll_add({ONE}, hll_hash_text('a')), #hll_add_rev(hll_hash_integer(1), {ONE}), #(2::hll_hashval || {ONE})",
    f"SELECT #({ONE} || {TWO}), #hll_union({ONE}, {ONE}), hll_cardinality({ONE} || hll_empty())",
    f"SELECT {ONE} = {ONE}, {ONE} <> {ONE}, {ONE} = {TWO}, {ONE} <> {TWO}, hll_eq({ONE}, NULL), hll_ne({ONE}, {TWO})",
    f"SELECT #({ONE} || NULL), #(NULL || {ONE}), #({ONE} || NULL::hll_hashval), #hll_union({ONE}, NULL)",
    "SELECT #(NULL || hll_hash_integer(1)), #(hll_hash_integer(1) || NULL), #hll_add(NULL, '1'), hll_cardinality(NULL)",
    r"SELECT hll_cardinality('\x128b7f0000000000000001'), #hll_union('\x118b7f', '\x118b7f'), #hll_add('\x118b7f', '1')",
    r"SELECT #('\x118b7f' || hll_hash_integer(1)), #'\x118b7f'::bytea::hll, hll_empty() = '\x118b7f'",
    "SELECT #hll_add_agg(hll_hash_integer(i)), #hll_add_agg(hll_hash_integer(i), 12) FROM events WHERE i < 0",
    "SELECT #hll_add_agg(NULL), hll_log2m(hll_add_agg(NULL, 10)), hll_add_agg(NULL) = hll_empty() FROM events",
    "SELECT #hll_union_agg(NULL), #hll_union_agg(hll_empty()) FROM events",
    f"SELECT #hll_union_agg({ONE}) FROM events WHERE i < 0",
    """SELECT #hll_add_agg(h), #hll_add_agg(h, 12), #hll_add_agg(h, 12, 4), #hll_add_agg(h, 12, 4, 512),
              hll_log2m(hll_add_agg(h, 12, 4, 512, 0)), #hll_add_agg(h) FILTER (WHERE i < 0)
       FROM events, hll_hash_integer(i % 100) h GROUP BY site ORDER BY site""",
    """SELECT #hll_add_agg(h) OVER w, #hll_add_agg(h, 12, 4, 512, 0) OVER w, #hll_union_agg(hll_empty() || h) OVER w,
              #hll_add_agg(h) OVER (ORDER BY i), (hll_add_agg(h) OVER w) = hll_empty()
       FROM events, hll_hash_integer(CASE WHEN i NOT BETWEEN 5 AND 9 THEN i / 2 END) h WHERE i < 16
       WINDOW w AS (ORDER BY i ROWS BETWEEN 2 FOLLOWING AND 4 FOLLOWING) ORDER BY i""",
    f"SELECT hll_log2m({ONE}), hll_regwidth({ONE}), hll_sparseon({ONE}), hll_schema_version({ONE}), hll_regwidth(NULL)",
    f"SELECT hll_type(hll_empty()), hll_type({ONE}), (hll_expthresh({ONE})).specified",
    "SELECT hll_type(hll_add_agg(hll_hash_integer(i))) FROM events",
    "SELECT hll_set_defaults(11, 5, -1, 1)::text, hll_set_max_sparse(-1), hll_set_output_version(1)",
    "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'shapes'::regclass ORDER BY attnum",
)


@pytest.fixture
def compat_db(cluster: Cluster) -> Iterator[Session]:
    """A database other than `db`, so that a test can also use `hll_db`."""
    session = cluster.create_database()
    session.execute(f"{INSTALL}; {CREATE_EVENTS}")
    yield session
    session.connection.close()


def test_exact_results_match_postgresql_hll(compat_db: Session, hll_db: Session) -> None:
    hll_db.execute(CREATE_EVENTS)
    for session in (compat_db, hll_db):
        session.execute(
            "CREATE TABLE shapes (a hll, b hll(12), c hll(13, 2, 1, 0), d hll(17, 7, 8192), e hll(4, 0, 0))"
        )
    for settings in ("RESET max_parallel_workers_per_gather", FORCE_PARALLEL):
        compat_db.execute(settings)
        for query in EXACT_QUERIES:
            assert compat_db.fetch_all(query) == hll_db.fetch_all(query), query


def test_postgresql_hll_values_restore_and_continue(compat_db: Session, hll_db: Session) -> None:
    compat_db.execute("CREATE TABLE history (users hll(12, 5, -1, 1))")
    for key_count in (10, 500, 20000):
        aggregate = f"hll_add_agg(hll_hash_integer(i, 7), 12) FROM generate_series(1, {key_count}) i"
        for copy_format in ("text", "binary"):
            compat_db.execute("TRUNCATE history")
            with (
                hll_db.connection.cursor().copy(
                    f"COPY (SELECT {aggregate}) TO STDOUT (FORMAT {copy_format})"
                ) as source,
                compat_db.connection.cursor().copy(f"COPY history FROM STDIN (FORMAT {copy_format})") as target,
            ):
                for chunk in source:
                    target.write(chunk)
            exported = compat_db.fetch_scalar(f"SELECT hll_export(users || (SELECT {aggregate})) FROM history")
            assert compat_db.fetch_scalar(f"SELECT users = users || (SELECT {aggregate}) FROM history")
            if key_count > 10:
                assert exported == hll_db.fetch_scalar(f"SELECT hll_send(users) FROM (SELECT {aggregate}) t(users)")


@pytest.mark.parametrize("column_type", ["hll", "hll(13, 2, 1, 0)", "hll(10)", "sketch", "sketch(13)"])
def test_writers_work_on_column(compat_db: Session, column_type: str) -> None:
    compat_db.execute(f"""
        CREATE TABLE t (id int PRIMARY KEY, c {column_type});
        INSERT INTO t VALUES (1, NULL), (2, hll_empty());
        INSERT INTO t SELECT 3, hll_add_agg(hll_hash_integer(i)) FROM events WHERE i <= 10;
        UPDATE t SET c = COALESCE(c, hll_empty()) || hll_hash_text('a');
        UPDATE t SET c = hll_hash_text('b') || c || hll_hash_text('c');
        UPDATE t SET c = hll_empty() || hll_hash_text('d') || c;
        UPDATE t SET c = hll_union(c, hll_add(hll_empty(), hll_hash_text('e')));
        UPDATE t SET c = hll_add(c, '1');
        INSERT INTO t VALUES (1, {ONE}) ON CONFLICT (id) DO UPDATE SET c = t.c || excluded.c;
        PREPARE add_hash AS UPDATE t SET c = hll_add(c, $1) || hll_hash_text($2) WHERE id = 2;
        EXECUTE add_hash('2', 'f');
        PREPARE merge_value AS UPDATE t SET c = c || ($1 || hll_hash_text('g')) || $2 WHERE id = 2;
        EXECUTE merge_value(hll_empty(), {ONE})
    """)
    assert compat_db.fetch_all("SELECT #c FROM t ORDER BY id") == [(7,), (10,), (16,)]
    assert compat_db.fetch_scalar("SELECT #hll_union_agg(c) FROM t") == 19
    comparisons = "c = c::bytea::hll AND c <> hll_empty() AND hll_empty() <> c AND c = c::text::hll"
    assert compat_db.fetch_scalar(f"SELECT bool_and({comparisons}) FROM t")
    expected_log2m = 13 if "13" in column_type else 10 if "10" in column_type else 11
    assert compat_db.fetch_all("SELECT DISTINCT hll_log2m(c) FROM t") == [(expected_log2m,)]


@pytest.mark.parametrize("column_type", ["hll", "hll(13)", "sketch(13)"])
def test_default_precision_never_lowers_column_precision(compat_db: Session, column_type: str) -> None:
    select = "(SELECT hll_add_agg(hll_hash_integer(i){}) FROM events WHERE {})".format
    compat_db.execute(f"CREATE TABLE t (c {column_type}); INSERT INTO t VALUES ({select(', 13', 'i > 100')})")
    compat_db.execute(f"UPDATE t SET c = hll_empty() || c || {select('', 'i <= 100')}")
    assert compat_db.fetch_scalar(f"SELECT c = {select(', 13', 'true')} FROM t")

    error = compat_db.expect_error(f"UPDATE t SET c = c || {select('', 'true')}")
    assert error["message_primary"] == "cannot merge hll values of log2m 13 and 11 without losing precision"
    assert "hll_add_agg(hash, 13)" in error["message_hint"]
    if column_type != "hll":
        error = compat_db.expect_error(f"INSERT INTO t VALUES ({select('', 'true')})")
        assert error["message_primary"] == "cannot increase sketch precision from 11 to 13"


@pytest.mark.parametrize("parameters", ["", ", 13", ", 13, 4", ", 13, 4, 8", ", 13, 4, 8, 0"])
def test_add_aggregate_is_fused_and_parallel(compat_db: Session, parameters: str) -> None:
    query = f"SELECT hll_add_agg(hll_hash_integer(i){parameters})::bytea FROM events GROUP BY site ORDER BY site"
    native_query = f"SELECT hll_agg(hll_hash_integer(i){parameters[:4]})::bytea FROM events GROUP BY site ORDER BY site"
    expected = compat_db.fetch_all(native_query)
    assert assert_fused_result_matches(compat_db, query) == expected
    compat_db.execute(f"{FORCE_PARALLEL}; SET pg_sketch.enable_fused_scan = off")
    assert "Partial" in compat_db.explain_query(query)
    assert compat_db.fetch_all(query) == expected


def test_union_aggregate_is_fused_and_parallel(compat_db: Session) -> None:
    compat_db.execute("CREATE TABLE t AS SELECT site, hll_empty() || hll_hash_integer(i) AS c FROM events; ANALYZE t")
    query = "SELECT hll_union_agg(c)::bytea FROM t GROUP BY site ORDER BY site"
    expected = compat_db.fetch_all(
        "SELECT hll_add_agg(hll_hash_integer(i))::bytea FROM events GROUP BY site ORDER BY site"
    )
    assert assert_fused_result_matches(compat_db, query) == expected
    compat_db.execute(f"{FORCE_PARALLEL}; SET pg_sketch.enable_fused_scan = off")
    assert "Partial" in compat_db.explain_query(query)
    assert compat_db.fetch_all(query) == expected


def test_invalid_input_raises_error_that_names_cause(compat_db: Session) -> None:
    for expression, expected_message in (
        ("NULL::hll(3)", "precision must be between 4 and 20"),
        ("NULL::hll(11, 8)", "regwidth must be between 0 and 7"),
        ("NULL::hll(11, 5, 3)", "expthresh must be -1, 0 or a power of 2"),
        ("NULL::hll(11, 5, -1, 2)", "sparseon must be between 0 and 1"),
        ("NULL::hll(11, 5, -1, 1, 0)", "at most 4 modifiers"),
        ("hll_empty(11, 5, 4294967296)", "expthresh must be -1, 0 or a power of 2"),
        ("hll_typmod_out(-5)", "expthresh must be -1, 0 or a power of 2"),
        ("'abc'::hll", "invalid input syntax for type hll"),
        (r"'\x128b7f00'::hll", "invalid postgresql-hll value"),
        (r"'\x108b7f'::bytea::hll", "UNDEFINED"),
        ("bloom_standard(10)::bytea::hll", "sketch"),
        ("hll_empty() || 'a'::text", "cannot merge a sketch with text"),
        ("'a'::varchar || hll_empty()", "cannot merge a sketch with text"),
        ("hll_agg(1) || hll_hash_integer(1)", "other"),
        ("hll_set_defaults(12, 5, -1, 1)", "cannot change the default log2m from 11 to 12"),
        ("hll_set_defaults(11, 9, -1, 1)", "regwidth must be between 0 and 7"),
        ("hll_set_max_sparse(0)", "cannot change the sparse threshold"),
        ("hll_set_output_version(2)", "output version must be 1"),
    ):
        assert expected_message in compat_db.expect_error(f"SELECT {expression}")["message_primary"], expression


def test_zero_bytes_are_an_empty_value(compat_db: Session) -> None:
    assert compat_db.fetch_scalar(r"SELECT '\x'::bytea::hll(13) = hll_empty(13)")


def test_print_and_expthresh_describe_sketch(compat_db: Session) -> None:
    assert compat_db.fetch_all(f"SELECT hll_print({ONE})::text, (hll_expthresh(hll_empty(13))).effective") == [
        ("EXPLICIT, 1 elements, nregs=2048, expthresh=-1(256)", 1024)
    ]


def test_dump_restores_columns_and_views(compat_db: Session, cluster: Cluster) -> None:
    compat_db.execute("""
        CREATE TABLE t (c hll(13, 2, 1, 0) DEFAULT hll_empty());
        INSERT INTO t SELECT hll_add_agg(hll_hash_integer(i), 13) FROM events;
        CREATE VIEW total AS SELECT hll_union_agg(c || hll_hash_text('a'))::bytea FROM t
    """)
    restored = cluster.create_database(extensions=())
    dump = run_command(get_bindir() / "pg_dump", compat_db.get_conninfo())
    run_command(get_bindir() / "psql", "-X", "-v", "ON_ERROR_STOP=1", restored.get_conninfo(), input=dump)
    assert restored.fetch_all("TABLE total") == compat_db.fetch_all("TABLE total")


def test_install_fails_beside_postgresql_hll(hll_db: Session) -> None:
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match='has the extension "hll"'):
        hll_db.execute(INSTALL)


def test_install_by_owner_runs_no_shadowing_object(cluster: Cluster) -> None:
    owner = connect_as_database_owner(cluster)
    create_shadowing_objects(owner)
    owner.execute("CREATE EXTENSION pg_sketch; CREATE DOMAIN hll AS int; CREATE DOMAIN pg_temp.sketch AS int")
    owner.execute("CREATE FUNCTION hll_cardinality(mine.sketch) RETURNS float8 LANGUAGE sql RETURN -1")
    owner.execute("CREATE EXTENSION pg_sketch_hll_compat CASCADE; SET search_path = sketch_hll")
    assert owner.fetch_scalar(f"SELECT #(hll_hash_integer(2) || {ONE})") == 2
