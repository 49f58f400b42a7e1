"""Arithmetic, and comparisons of times of different types, give exactly the results and errors of the standard plan."""

import itertools

import pytest

from tests.support.fused_scan import assert_fused_error_matches, assert_fused_result_matches
from tests.support.harness import Session

INTEGER_BITS = {"int2": 16, "int4": 32, "int8": 64}
TIME_ZONES = ["UTC", "America/Sao_Paulo", "Pacific/Apia", "Australia/Lord_Howe", "AAA-150BBB,M3.2.0,M11.1.0"]
EXTREME_TIMES = "'infinity', '-infinity', NULL, '4714-11-24 BC', '4714-11-25 BC', '294276-12-31', '2000-01-01'"


def assert_rows_match(db: Session, outputs: list[str]) -> None:
    arrays = ", ".join(f"array_agg({output})::text" for output in outputs)
    assert_fused_result_matches(db, f"SELECT hll_count(i), {arrays} FROM t")


@pytest.mark.parametrize("time_zone", TIME_ZONES)
def test_comparisons_of_mixed_times_match_standard_plan(db: Session, time_zone: str) -> None:
    """Each local time of a year is compared with its own conversion, and with the microseconds next to that."""
    db.execute(f"""
        SET TimeZone = '{time_zone}';
        CREATE TABLE t AS
            SELECT row_number() OVER (ORDER BY md5(local::text)) AS i, local::date AS day, local,
                CASE WHEN n % 5 = 0 THEN local::date ELSE local::timestamptz END + (n % 3 - 1) * interval '1 us' AS instant
            FROM generate_series(0, 9000) n, LATERAL (SELECT timestamp '2011-01-01' + n * interval '1 hour') l (local);
        SET TimeZone = 'UTC';
        INSERT INTO t SELECT -row_number() OVER (), * FROM
            unnest(ARRAY[{EXTREME_TIMES}, '294277-01-01', '5874897-12-31']::date[]) day,
            unnest(ARRAY[{EXTREME_TIMES}, '294276-12-31 23:59:59.999999']::timestamp[]) local,
            unnest(ARRAY[{EXTREME_TIMES}, '294276-12-31 23:59:59.999999']::timestamptz[]) instant;
        ANALYZE t;
        SET TimeZone = '{time_zone}'
    """)
    operands = [*itertools.permutations(["day", "local", "instant"], 2), ("date '2011-10-16'", "instant")]
    for operators in (["<", "=", ">="], ["<=", "<>", ">"]):
        assert_rows_match(db, [f"{left} {operator} {right}" for left, right in operands for operator in operators])


@pytest.mark.parametrize(("left_type", "right_type"), list(itertools.product(INTEGER_BITS, repeat=2)))
def test_integer_arithmetic_matches_standard_plan(db: Session, left_type: str, right_type: str) -> None:
    db.execute(f"""
        CREATE TABLE t AS SELECT i, nullif(i % 301 - 150, 7)::{left_type} AS a, nullif(i % 23 - 11, 3)::{right_type} AS b
        FROM generate_series(1, 2000) i
    """)
    divisions = ["a / nullif(b, 0)", "a % nullif(b, 0)", "CASE WHEN b <> 0 THEN a / b END", "a / -7", "a::int8 % 7"]
    assert_rows_match(db, ["a + b", "a - b", "a * b", "a::int8 * 4000000000", *divisions])
    for operator in "/%":
        assert_fused_error_matches(db, f"SELECT hll_count(a {operator} b) FROM t")


@pytest.mark.parametrize("integer_type", INTEGER_BITS)
def test_integer_overflow_raises_standard_error(db: Session, integer_type: str) -> None:
    limit = 2 ** (INTEGER_BITS[integer_type] - 1)
    db.execute(f"""
        CREATE TABLE t (i int, a {integer_type}, b {integer_type});
        INSERT INTO t VALUES (1, {limit - 1}, 1), (2, {-limit}, -1), (3, {-limit}, 1), (4, {limit - 2}, 1), (5, NULL, 0)
    """)
    assert_rows_match(db, ["a % b", "CASE WHEN i > 2 THEN a + b END", "CASE WHEN i <> 2 THEN a * b END"])
    for operator in "+-*/":
        assert_fused_error_matches(db, f"SELECT hll_count(a {operator} b) FROM t")


def test_date_arithmetic_matches_standard_plan(db: Session) -> None:
    db.execute("""
        CREATE TABLE t AS
            SELECT i, date '2030-01-01' + nullif(i % 700, 9) AS a, date '1990-01-01' + i AS b, nullif(i % 90 - 45, 1) AS n
            FROM generate_series(1, 2000) i;
        INSERT INTO t VALUES (-1, '5874897-12-30', '4714-11-24 BC', 1), (-2, '4714-11-25 BC', '5874897-12-31', -1)
    """)
    assert_rows_match(db, ["a + n", "n + a", "b + n", "a - -n", "a - b", "(a - b) / 30"])
    for expression in [
        "a + 2 * greatest(n, 0)",
        "a + 2 * least(n, 0)",
        "b - greatest(n, 0)",
        "a - 2147483647 * sign(n)::int",
    ]:
        assert_fused_error_matches(db, f"SELECT hll_count({expression}) FROM t")
    db.execute(
        "DELETE FROM t WHERE i < 0; INSERT INTO t VALUES (-1, 'infinity', 'infinity', -9000), (-2, '-infinity', NULL, 9000)"
    )
    assert_rows_match(db, ["a + n", "a - n", "date_trunc('month', a)", "CASE WHEN i > 0 THEN a - b END"])
    assert_fused_error_matches(db, "SELECT hll_count(a - b) FROM t")
