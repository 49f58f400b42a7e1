"""Each vector form of an expression, and each cache, returns what PostgreSQL's evaluator does."""

import random
import re

import pytest

from tests.support.fused_scan import assert_fused_error_matches, assert_fused_result_matches
from tests.support.harness import Session

TIME_ZONES = ["UTC", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu", "America/Sao_Paulo"]
TIME_EXPRESSIONS = [
    *(f"to_char({{}}, '{format}')" for format in ("YYYY-MM", "IYYY-IW Dy", "HH24", "HH12:MI am", "MI:SS", "DD TZ", "")),
    *(f"extract({field} FROM {{}})" for field in ("hour", "minute", "second", "isodow", "doy", "week", "epoch")),
    "date_part('Days', {})",
    "date_bin('6 hours', {}, '2001-01-01')",
    "date_bin('7 minutes 0.5 seconds', {}, '2018-03-11 01:02:03')",
    "date_bin('9 days', {}, '2040-01-01')",
    "floor(extract(epoch FROM {}) / 3600) * 3600",
    "floor(date_part('epoch', {}) / 90)",
    "floor(extract(epoch FROM {}) / 0.5)",
    "floor(extract(epoch FROM {}) / -86400)",
    "extract(isodow FROM {0})::text || to_char({0}, 'HH24')",
    "to_char({0}, 'DD') || date_bin('5 hours', {0}, '2001-01-01')",
    "nullif(extract(dow FROM {}), 0)",
    "CASE extract(hour FROM {0}) WHEN 1 THEN 'one' ELSE coalesce(to_char({0}, 'Dy'), 'unknown') END",
    "to_char({} AT TIME ZONE 'Europe/Berlin', 'DD HH24')",
    "to_char({}::date, 'YYYY-MM') || id % 2",
    "date_trunc('month', {}::date + id % 40)",
]


def assert_each_row_matches(db: Session, expression: str, table: str) -> None:
    """A sketch of the row numbers in each group differs if any row has another result."""
    assert_fused_result_matches(
        db, f"SELECT ({expression})::text, count(*), hll_agg(id, 14) FROM {table} GROUP BY {expression} ORDER BY 1, 3"
    )


@pytest.mark.parametrize("zone", TIME_ZONES)
def test_time_buckets_across_offset_changes(db: Session, zone: str) -> None:
    db.execute(f"""
        SELECT setseed(0.5);
        SET timezone = '{zone}';
        CREATE TABLE times AS SELECT row_number() OVER ()::int AS id, ts, ts::timestamp AS local FROM (
            SELECT day + step * interval '10 minutes' + nudge
            FROM unnest('{{1969-12-31, 2018-02-17, 2018-03-10, 2018-03-31, 2018-11-03}}'::timestamptz[]) day,
                generate_series(0, 300) step, unnest('{{-1 microsecond, 0}}'::interval[]) nudge
            UNION ALL SELECT timestamptz '2018-01-01' + random() * interval '400 days' FROM generate_series(1, 1500)
            UNION ALL SELECT NULL FROM generate_series(1, 9)
        ) samples(ts);
        ANALYZE times
    """)
    for expression in TIME_EXPRESSIONS:
        for column in ("ts", "local"):
            assert_each_row_matches(db, expression.format(column), "times")


def test_time_under_case_is_not_evaluated_for_other_rows(db: Session) -> None:
    db.execute(
        "CREATE TABLE t AS SELECT i AS id, CASE WHEN i < 900 THEN i ELSE 'NaN'::float8 END AS seconds FROM generate_series(1, 999) i"
    )
    db.execute("ANALYZE t")
    assert_each_row_matches(db, "CASE (SELECT 1) WHEN 2 THEN to_timestamp(seconds)::date END", "t")
    assert_fused_error_matches(db, "SELECT hll_count(to_timestamp(seconds)::date) FROM t")


def generate_json(rng: random.Random, depth: int = 0) -> str:
    scalars = ['"x"', '"é"', '""', "1", "1.0", "-2.5e30", "0", "true", "false", "null", f'"{"long" * 40}"']
    if depth > 2 or rng.random() < (0.6 if depth else 0.05):
        return rng.choice(scalars)
    if rng.random() < 0.15:
        return f"[{', '.join(generate_json(rng, depth + 1) for _ in range(rng.randrange(3)))}]"
    keys = rng.sample(["a", "b", "ab", "", "é", "plan"], rng.randrange(7))
    # An object stores an offset in place of a length in every 32nd entry.
    pairs = [f'"{index}": {index}' for index in range(rng.choice([0, 0, 0, 40]))]
    return "{" + ", ".join(pairs + [f'"{key}": {generate_json(rng, depth + 1)}' for key in keys]) + "}"


def test_jsonb_fields_and_containment(db: Session) -> None:
    rng = random.Random(1)
    compressed = f'{{"a": "x", "b": "{"z" * 9999}"}}'
    documents = [*(generate_json(rng) for _ in range(2000)), None, compressed, compressed]
    db.execute("CREATE TABLE documents (id serial, document jsonb)")
    db.execute("INSERT INTO documents (document) SELECT unnest(%s::text[])::jsonb", documents)
    db.execute("ANALYZE documents")
    paths = ["->>'a'", "->>''", "->>'é'", "->>'plan'", "->>'33'", "->'a'->>'b'", "->'a'->'ab'->>'a'", "->>0", "->'a'"]
    patterns = ["{}", '{"a": "x"}', '{"a": 1.00}', '{"b": null, "a": true}', '{"39": 39}', '{"a": {}}', "[]", "1"]
    for expression in [
        *(f"document{path}" for path in paths),
        *(f"document @> '{pattern}'" for pattern in patterns),
        "document->>'a' = 'x' OR document->>'b' IN ('true', '1.0')",
        "coalesce(document->>'a', document->>'b', 'none')",
        "(document->>'7')::int",
    ]:
        assert_each_row_matches(db, expression, "documents")


def test_like_patterns(db: Session) -> None:
    rng = random.Random(2)
    words = ["".join(rng.choices("abé%_", k=rng.randrange(7))) for _ in range(1500)]
    db.execute("CREATE TABLE words (id serial, word text)")
    db.execute("INSERT INTO words (word) SELECT unnest(%s::text[])", [*words, None, "ab" * 9999])
    db.execute("ANALYZE words")
    for pattern in ["%", "%%", "a%", "%é", "%ab%", "a%a", "a%b%a", "%a%a%b", "ab", "", "a_%", r"%\%%", r"a\_%"]:
        for operator in ("LIKE", "NOT LIKE", "ILIKE"):
            assert_each_row_matches(db, f"word {operator} '{pattern}'", "words")


@pytest.mark.parametrize(
    "types", [("numeric", "numeric"), ("float8", "float8"), ("real", "float8"), ("float8", "real")]
)
def test_comparisons_of_floats_and_numerics(db: Session, types: tuple[str, str]) -> None:
    numbers = "'{NULL, NaN, Infinity, -Infinity, 0, -0.0, 0.1, 0.10, 1, -1, 9999, 10000, 10000.0001, -10000, -10000.5, 1e-30, 1e30, 1.5e30}'"
    db.execute(f"""
        CREATE TABLE pairs AS SELECT row_number() OVER () AS id, a, b
        FROM unnest({numbers}::{types[0]}[]) a, unnest({numbers}::{types[1]}[]) b;
        ANALYZE pairs
    """)
    if types[0] == "numeric":
        db.execute("INSERT INTO pairs VALUES (0, 1e300, repeat('12', 9999)::numeric), (-1, 1e-300, 0)")
    for operator in ("=", "<>", "<", "<=", ">", ">="):
        assert_each_row_matches(db, f"a {operator} b", "pairs")
        assert_each_row_matches(db, f"a {operator} 0.1", "pairs")


def test_numeric_arithmetic_stores_the_digits_and_scale_of_the_standard_plan(db: Session) -> None:
    numbers = (
        "NULL NaN Infinity -Infinity 0 0.000 1 -1 0.5 2.00 0.0001 9999 10000 -10000.0001 5000.5 19.99 -19.99 3037000500 "
        "9999999999999999 99999999.99999999 10000000000000001 1e-31 1e-32 1e-63 1e-64 1e127 1e128 -1e255 1e256"
    )
    db.execute(f"""
        CREATE TABLE pairs AS SELECT row_number() OVER () AS id, a::numeric, b::numeric, n
        FROM regexp_split_to_table('{numbers}', ' ') a_text, nullif(a_text, 'NULL') a,
            regexp_split_to_table('{numbers}', ' ') b_text, nullif(b_text, 'NULL') b,
            unnest('{{NULL, 0, -30000, 9223372036854775807, -9223372036854775808}}'::int8[]) n;
        INSERT INTO pairs VALUES (0, 2, repeat('12', 9999)::numeric, 1);
        ANALYZE pairs
    """)
    expressions = ("a + b", "a - b", "a * b", "a * (1 - b) * 1.08", "n::numeric", "a - n", "(n % 999)::int2 * a")
    for expression in (*expressions, "CASE WHEN id % 3 = 0 THEN a * b END"):
        assert_each_row_matches(db, f"numeric_send({expression})", "pairs")


@pytest.fixture
def visits_db(db: Session) -> Session:
    db.execute("""
        CREATE TABLE visits AS SELECT i AS id, nullif(i % 7, 0) AS site, (nullif(i % 9, 0) || '.' || repeat('0', i % 3))::numeric AS price,
            CASE WHEN i % 11 > 0 THEN '/Page/' || i % 300 END AS url, md5(i::text) AS token
        FROM generate_series(1, 30000) i;
        ANALYZE visits
    """)
    return db


@pytest.mark.parametrize("work_mem", ["64kB", "4MB"])
@pytest.mark.parametrize(
    "expression",
    [
        "lower(url)",
        "split_part(url, '/', 3)::int % 10",
        "url ~ '1$' OR site IS NULL",
        "left(token, 1) || length(url)",
        "price::text",
        "(price * 2)::text",
        "concat(url, '?')",
        "CASE site WHEN 1 THEN 'one' WHEN 2 THEN 'two' END",
        "nullif(site, 3) IS DISTINCT FROM 4",
        "coalesce(site, id % 2 * 100, 1 / (id - id))",
        "coalesce(upper(url), left(token, 1))",
        "length(repeat(url, id % 3000 / 2900 * 9999)) > 999 AND md5(repeat(token, id % 9)) < '8'",
    ],
)
def test_calls_and_memoized_expressions(visits_db: Session, expression: str, work_mem: str) -> None:
    visits_db.execute(f"SET work_mem = '{work_mem}'; SET enable_sort = off; SET enable_incremental_sort = off")
    assert_each_row_matches(visits_db, expression, "visits")
    assert_fused_result_matches(visits_db, f"SELECT hll_agg(id) FROM visits WHERE ({expression})::text > '3'")


@pytest.mark.parametrize(
    "condition",
    [
        "site NOT IN (SELECT generate_series(1, 3))",
        "id NOT IN (SELECT generate_series(1, 9000, 3)::bigint)",
        "site NOT IN (SELECT unnest('{1,NULL}'::int[]))",
        "site NOT IN (SELECT generate_series(1, 0))",
        "(url IN (SELECT '/Page/' || i FROM generate_series(k, 99) i)) IS NULL OR id = 1",
        "url NOT IN (SELECT '/Page/' || i FROM generate_series(k, 150) i)",
        "id < 0 AND site NOT IN (SELECT 1 / i FROM generate_series(0, k) i)",
    ],
)
def test_hashed_subqueries_follow_their_parameters(visits_db: Session, condition: str) -> None:
    count = f"SELECT hll_agg(id) FROM visits WHERE {condition} AND id > k"
    assert_fused_result_matches(visits_db, f"SELECT ({count}) FROM unnest('{{1,100,100,200}}'::int[]) k")


def test_case_with_thousands_of_branches(db: Session) -> None:
    db.execute("CREATE TABLE t AS SELECT generate_series(1, 2000) AS id; ANALYZE t")
    branches = " ".join(f"WHEN id = {number} THEN {number % 200}" for number in range(1, 20001))
    assert assert_fused_result_matches(db, f"SELECT hll_count(CASE {branches} END) FROM t") == [(200,)]


def test_timed_explain_of_correlated_scan_counts_every_loop(visits_db: Session) -> None:
    query = "SELECT (SELECT hll_count(id) FROM visits WHERE site <> k) FROM generate_series(1, 3) k"
    plan = visits_db.explain_query(query, "ANALYZE, TIMING, COSTS OFF")
    assert re.search(r"SketchScan.*loops=3.*Seq Scan on visits [^\n]*rows=21429\S* loops=3", plan, re.DOTALL), plan
