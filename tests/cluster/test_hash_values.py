"""Hash values as keys, and the hash functions of pg_sketch_hll_compat."""

import pytest

from tests.support.fused_scan import (
    FUSED_SCAN_NODE,
    assert_fused_error_matches,
    assert_fused_result_matches,
    fetch_without_fused_scan,
)
from tests.support.harness import Cluster, Session

SEEDS = "unnest('{0, 1, 123, 2147483647, -1, -2147483648}'::int[]) seed"
TYPED_VALUES = {
    "boolean": "i % 2 = 0",
    "smallint": "(i * 401 - 20000)::smallint",
    "integer": "hashint4(i)",
    "bigint": "hashint8extended(i, 0)",
    "bytea": "convert_to(left(repeat(md5(i::text), 4), i), 'UTF8')",
    "text": "repeat('é', i)",
}
OTHER_VALUES = [
    'chr(65 + i % 26)::"char"',
    "i::oid",
    "(i / -7.0)::real",
    "(i / -7.0)::float8",
    "i / 7.0",
    "i::money",
    "i::char(5)",
    "i::varchar",
    "i::text::name",
    "md5(i::text)::uuid",
    "date '1999-12-01' + i",
    "timestamp '1999-12-01' + i * interval '1 day'",
    "timetz '01:00+02' + i * interval '1 s'",
    "i * interval '1 day 1 s'",
    "left(md5(i::text), 12)::macaddr",
    "inet '10.0.0.0' + i",
    "point(i, 1)",
    "i::bit(11)",
    "jsonb_build_object('key', i)",
    "ARRAY[i, NULL]",
    "int4range(0, i)",
    "NULL::integer",
]


@pytest.fixture
def compat_db(db: Session) -> Session:
    db.execute("CREATE EXTENSION pg_sketch_hll_compat CASCADE; SET search_path = public, sketch_hll")
    return db


@pytest.fixture(params=["compat_db", "hll_db"])
def hashing_db(request: pytest.FixtureRequest) -> Session:
    """A database with either implementation of hll_hashval."""
    session: Session = request.getfixturevalue(request.param)
    return session


def test_hashes_match_postgresql_hll(hll_db: Session, cluster: Cluster) -> None:
    compat_db = cluster.create_database()
    compat_db.execute("CREATE EXTENSION pg_sketch_hll_compat CASCADE; SET search_path = public, sketch_hll")
    for session in (hll_db, compat_db):
        session.execute("""
            SET client_min_messages = error;
            CREATE DOMAIN identifier AS uuid;
            CREATE TABLE toasted AS SELECT n AS i, repeat(md5(n::text), n * n) AS body FROM generate_series(0, 69) n
        """)
    calls = [*TYPED_VALUES.items(), ("text", "body"), ("any", "body"), ("any", "md5(body)::identifier")]
    calls += [("any", value) for value in [*TYPED_VALUES.values(), *OTHER_VALUES]]
    for suffix, value in calls:
        hashes = f"hll_hash_{suffix}({value})::text, hll_hash_{suffix}({value}, seed)::text"
        query = f"SELECT {hashes} FROM toasted, {SEEDS} ORDER BY i, seed"
        assert compat_db.fetch_all(query) == hll_db.fetch_all(query), (suffix, value)
    compat_db.connection.close()


def test_macaddr8_hash_depends_only_on_value(compat_db: Session) -> None:
    query = r"SELECT hll_hash_any('01:02:03:04:05:06:07:08'::macaddr8) = hll_hash_bytea('\x0102030405060708')"
    assert compat_db.fetch_scalar(query)


def test_cstring_hash_equals_text_hash(compat_db: Session) -> None:
    """postgresql-hll is not the reference here, because some of its releases crash on a cstring."""
    assert compat_db.fetch_scalar("SELECT hll_hash_any('key'::cstring, 7) = hll_hash_text('key', 7)")


def test_negative_seed_warns_and_null_returns_null(hashing_db: Session) -> None:
    warnings: list[str | None] = []
    hashing_db.connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    assert hashing_db.fetch_scalar("SELECT hll_hash_any(1, NULL) IS NULL AND hll_hash_text(NULL, -1) IS NULL")
    hashing_db.execute("SELECT hll_hash_integer(1, 0), hll_hash_integer(1, -1)")
    assert warnings == ["negative seed values not compatible"]


def test_hash_value_io_casts_and_operators(compat_db: Session) -> None:
    assert compat_db.fetch_all("""
        SELECT ' -5 '::hll_hashval::text, (-5)::hll_hashval = (-5)::bigint::hll_hashval,
            hll_hashval(7) <> hll_hashval_int4(7), hll_hashval_send('258') = int8send(258)
    """) == [("-5", True, False, True)]
    assert "invalid input syntax" in compat_db.expect_error("SELECT 'x'::hll_hashval")["message_primary"]


def test_hash_values_are_keys_of_class_other(hashing_db: Session) -> None:
    hashing_db.execute("""
        CREATE DOMAIN user_hash AS hll_hashval;
        CREATE TABLE events AS SELECT i, hll_hash_bigint(i) AS hash FROM generate_series(1, 3000) i
    """)
    expected = hashing_db.fetch_scalar("SELECT hll_relabel(hll_agg(i), 'other')::text FROM events")
    for sketch in (
        "hll_agg(hash)",
        "hll_agg(hash::user_hash)",
        "hll_agg_all(ARRAY[hash, NULL])",
        "hll_insert_all(hll_agg(hash) FILTER (WHERE false), array_agg(hash))",
        "hll_insert(hll_agg(hash) FILTER (WHERE i > 1), hll_hash_bigint(1))",
    ):
        assert hashing_db.fetch_scalar(f"SELECT {sketch}::text FROM events") == expected, sketch
    assert hashing_db.fetch_scalar("SELECT hll_count(hash) = hll_count(i) FROM events")
    assert hashing_db.fetch_scalar("""
        SELECT bool_and(is_equal) FROM (
            SELECT hll_count(hash) OVER recent = hll_count(i) OVER recent
                AND hll_agg(hash) OVER recent = hll_relabel(hll_agg(i) OVER recent, 'other') AS is_equal
            FROM events WINDOW recent AS (ORDER BY i ROWS 20 PRECEDING)
        ) frames
    """)


def test_nonuniform_hash_values_produce_valid_values(compat_db: Session) -> None:
    compat_db.execute("CREATE TABLE hashes AS SELECT i::hll_hashval AS hash FROM generate_series(-5000, 5000) i")
    assert compat_db.fetch_scalar("SELECT hll_agg(hash)::text::sketch = hll_agg(hash) FROM hashes")
    assert compat_db.fetch_scalar("SELECT hll_estimate(hll_insert(hll_new(11), 0::hll_hashval)::text::sketch)") == 1
    query = "SELECT bool_and((SELECT bloom_agg(hash)::text::bloom FROM hashes) @> hash) FROM hashes"
    assert compat_db.fetch_scalar(query)


def test_class_mismatch_names_hll_relabel(hashing_db: Session) -> None:
    for expression in (
        "hll_insert(hll_insert(hll_new(11), 1), hll_hash_bigint(1))",
        "hll_insert(hll_new(11, 'integer'), hll_hash_integer(1))",
        "hll_insert(hll_insert(hll_new(11), true), hll_hash_boolean(true))",
        "hll_insert(hll_new(11, 'other'), 1)",
        "hll_insert(hll_new(11, 'other'), 'key'::text)",
        "hll_agg(1) || hll_agg(hll_hash_bigint(1))",
    ):
        assert "hll_relabel(" in hashing_db.expect_error(f"SELECT {expression}")["message_hint"], expression


@pytest.mark.parametrize("hashed_as", ["smallint", "integer", "bigint", "real", "numeric", "text"])
def test_relabel_round_trip_preserves_sketch(compat_db: Session, hashed_as: str) -> None:
    for key_count in (10, 20000):
        assert compat_db.fetch_scalar(f"""
            SELECT hll_relabel(typed, 'other') = hashed AND hll_relabel(hashed, '{hashed_as}') = typed
            FROM (
                SELECT hll_agg(i::{hashed_as}, hll_new(11, '{hashed_as}')) AS typed,
                    hll_agg(hll_hash_any(i::{hashed_as}), 11) AS hashed
                FROM generate_series(1, {key_count}) i
            ) sketches
        """)


def test_relabel_rejects_other_conversions(db: Session) -> None:
    for arguments, message in (
        ("hll_agg(1), 'text'", "cannot relabel a sketch of number keys as 'text'"),
        ("hll_agg(true), 'other'", "cannot relabel a sketch of boolean keys as 'other'"),
        ("hll_agg(1), NULL", "hashed_as must not be NULL"),
    ):
        assert db.expect_error(f"SELECT hll_relabel({arguments})")["message_primary"] == message
    assert db.fetch_scalar("SELECT hll_relabel(NULL, 'other') IS NULL")


@pytest.fixture
def events_db(hashing_db: Session) -> Session:
    """Has the table `events`, with a column for each typed hash function. Every value of group 0 is NULL."""
    columns = ", ".join(f"{value} AS {name}_value" for name, value in TYPED_VALUES.items())
    hashing_db.execute(f"""
        CREATE TABLE events AS SELECT id % 3 AS group_id, i, {columns}, md5(i::text)::uuid AS uuid_value,
            i / 7.0 AS numeric_value, i * interval '1 s' AS interval_value, repeat(md5(i::text), i * 3) AS toasted_value
        FROM generate_series(1, 2000) id, LATERAL (SELECT CASE WHEN id % 3 > 0 THEN id % 101 END AS i) nullable;
        ANALYZE events
    """)
    return hashing_db


def test_fused_hash_functions_match_standard_plan(events_db: Session) -> None:
    calls = [(name, f"{name}_value") for name in TYPED_VALUES]
    calls += [("any", f"{name}_value") for name in [*TYPED_VALUES, "uuid", "numeric", "interval", "toasted"]]
    calls += [("bigint", "integer_value"), ("any", "(i / -7.0)::real"), ("text", "text_value::varchar")]
    for suffix, value in calls:
        hashes = [f"hll_hash_{suffix}({value}{seed})" for seed in ("", ", 2147483647", ", i")]
        hashes.append(f"CASE WHEN i > 50 THEN {hashes[0]} END")
        sketches = ", ".join(f"hll_agg({hash_value})::text" for hash_value in hashes)
        assert_fused_result_matches(events_db, f"SELECT group_id, {sketches} FROM events GROUP BY 1 ORDER BY 1")
    assert_fused_error_matches(events_db, "SELECT hll_agg(hll_hash_any(i), hll_new(11, 'integer')) FROM events")


def test_fused_hash_function_warns_about_negative_seed(events_db: Session) -> None:
    warnings: list[str | None] = []
    events_db.connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    events_db.execute("SELECT hll_agg(hll_hash_any(i, -1)) FROM events")
    assert set(warnings) == {"negative seed values not compatible"}


def test_fused_hash_function_requires_execute_privilege(events_db: Session) -> None:
    events_db.execute("REVOKE EXECUTE ON FUNCTION hll_hash_integer FROM PUBLIC; SET ROLE pg_read_all_data")
    error = events_db.expect_error("SELECT hll_agg(hll_hash_integer(i)) FROM events")["message_primary"]
    assert error == "permission denied for function hll_hash_integer"


@pytest.mark.parametrize("parameters", ["", ", 12", ", 12, 5, -1, 1"])
def test_fused_add_agg_distinguishes_null_keys_from_no_rows(compat_db: Session, parameters: str) -> None:
    compat_db.execute("""
        CREATE TABLE visits AS
        SELECT id, id % 3 AS group_id, CASE WHEN id > 600 AND id % 3 > 0 AND id % 7 > 0 THEN id END AS user_id
        FROM generate_series(1, 5000) id;
        ANALYZE visits
    """)
    call = f"hll_add_agg(hll_hash_any(user_id){parameters})"
    outputs = f"{call}::text, {call} FILTER (WHERE id < 100)::text, {call} FILTER (WHERE id < 0)::text"
    for clause in ("", "GROUP BY group_id ORDER BY group_id", "GROUP BY id / 2 ORDER BY id / 2"):
        rows = assert_fused_result_matches(compat_db, f"SELECT {outputs} FROM visits {clause}")
        assert [value is None for value in rows[0]] == [False, False, True]


def test_add_agg_reads_unmatched_rows_of_left_join(compat_db: Session) -> None:
    compat_db.execute("""
        CREATE TABLE visits AS SELECT id % 30 AS day, hll_hash_any(id) AS hash FROM generate_series(1, 30000) id;
        CREATE TABLE calendar AS SELECT generate_series(0, 50) AS day;
        ANALYZE visits, calendar
    """)
    query = """
        SELECT calendar.day, hll_add_agg(hash)::text
        FROM calendar LEFT JOIN visits ON visits.day <= calendar.day AND visits.day > calendar.day - 7
        GROUP BY 1 ORDER BY 1
    """
    assert compat_db.fetch_all(query) == fetch_without_fused_scan(compat_db, query)


def test_first_query_of_session_uses_fused_scan(compat_db: Session) -> None:
    compat_db.execute(
        "CREATE TABLE visits AS SELECT hll_hash_any(id) AS hash, hll_empty() AS users FROM generate_series(1, 5000) id"
    )
    for call in ("hll_add_agg(hash)", "hll_add_agg(hash, 12, 5, -1, 1)", "hll_union_agg(users)"):
        session = Session(compat_db.cluster, compat_db.database)
        assert FUSED_SCAN_NODE in session.explain_query(f"SELECT sketch_hll.{call} FROM visits"), call
        session.connection.close()
