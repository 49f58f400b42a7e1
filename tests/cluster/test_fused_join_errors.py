"""A fused join raises no error for a row on which the standard plan does not evaluate the expression."""

import pytest

from tests.support.fused_joins import (
    HASH_JOINS_ONLY,
    NO_STANDARD_EAGER_AGGREGATION,
    SERIAL,
    assert_fused_join_matches,
    assert_rows_match,
)
from tests.support.fused_scan import assert_fused_error_matches
from tests.support.harness import Session

AGGREGATE = "SELECT count(*), hll_agg(f.id) FROM"
# Always false, and estimated to select nearly every row.
NO_ROWS = "id * 0 <> 0"


@pytest.fixture
def tables(db: Session) -> Session:
    """In both tables, `divisor` is zero only where `key` is NULL."""
    db.execute(f"""
        CREATE TABLE facts AS
        SELECT id, nullif(id % 50, 0) AS key, id % 50 AS divisor, id / 500 AS day FROM generate_series(1, 20000) id;
        CREATE TABLE dimension AS SELECT id, nullif(id, 0) AS key, id AS divisor FROM generate_series(0, 49) id;
        ANALYZE; {SERIAL}; {NO_STANDARD_EAGER_AGGREGATION}
    """)
    return db


@pytest.mark.parametrize(
    "condition", ["f.key = d.key AND 100 / f.divisor = d.id", "f.key = d.key AND f.day = 100 / d.divisor"]
)
def test_hash_key_is_skipped_after_null_key(tables: Session, condition: str) -> None:
    tables.execute(HASH_JOINS_ONLY)
    assert_fused_join_matches(tables, f"{AGGREGATE} facts f JOIN dimension d ON {condition}")


def test_first_hash_key_raises_error_of_standard_plan(tables: Session) -> None:
    tables.execute(HASH_JOINS_ONLY)
    error = assert_fused_error_matches(tables, f"{AGGREGATE} facts f JOIN dimension d ON 100 / f.divisor = d.id")
    assert error["message_primary"] == "division by zero"


@pytest.mark.parametrize(
    "source",
    [
        f"(SELECT * FROM facts WHERE {NO_ROWS}) f JOIN dimension d ON f.key = 100 / d.divisor",
        f"facts f JOIN (SELECT * FROM dimension WHERE {NO_ROWS}) d ON 100 / f.divisor = 100 / d.divisor",
        "facts f JOIN dimension d ON 100 / f.divisor = nullif(d.id, d.divisor)",
    ],
    ids=["no_probe_row", "no_build_row", "only_null_build_keys"],
)
def test_hash_key_is_skipped_if_other_side_is_empty(tables: Session, source: str) -> None:
    tables.execute(HASH_JOINS_ONLY)
    assert_fused_join_matches(tables, f"{AGGREGATE} {source}")


@pytest.mark.parametrize("bound", ["d.id + 3", "3 + d.id", "d.id - -3", "d.id * 2", "d.id + d.id"])
@pytest.mark.parametrize("aggregate", ["hll_agg(f.id)", "hll_agg(f.id + d.key)"], ids=["eager", "joined"])
def test_range_bound_is_skipped_after_false_condition(tables: Session, bound: str, aggregate: str) -> None:
    tables.execute("INSERT INTO dimension VALUES (2147483647, 1, 1)")
    source = f"facts f JOIN dimension d ON f.day >= d.id AND f.day < {bound}"
    assert_fused_join_matches(tables, f"SELECT d.id, count(*), {aggregate} FROM {source} GROUP BY 1")


def test_range_key_is_skipped_after_false_condition(tables: Session) -> None:
    tables.execute("INSERT INTO facts VALUES (0, 1, 1, 2147483647)")
    assert_fused_join_matches(tables, f"{AGGREGATE} facts f JOIN dimension d ON f.day <= d.id AND f.day + 3 > d.id")


def test_range_bound_is_skipped_if_other_side_is_empty(tables: Session) -> None:
    facts = f"(SELECT * FROM facts WHERE {NO_ROWS}) f"
    assert_fused_join_matches(tables, f"{AGGREGATE} {facts} JOIN dimension d ON f.day < d.id * 100000000")


@pytest.mark.parametrize("condition", ["f.day = d.id", "f.day BETWEEN d.id - 6 AND d.id"], ids=["hash", "eager"])
def test_rows_that_index_lookup_skips_raise_no_error(tables: Session, condition: str) -> None:
    """Above some page cost PostgreSQL looks up the facts by index, and so never reads those of a negative day."""
    tables.execute("""
        UPDATE facts SET divisor = 1 WHERE divisor = 0;
        INSERT INTO facts VALUES (0, 1, 0, -100);
        CREATE INDEX ON facts (day); ANALYZE facts;
        SET random_page_cost = 0; SET cpu_index_tuple_cost = 0; SET cpu_tuple_cost = 0;
        SET enable_mergejoin = off; SET enable_material = off
    """)
    source = f"facts f JOIN dimension d ON {condition} WHERE 100 / f.divisor > 0"
    query, index_plan_count = f"SELECT d.id, hll_agg(f.id) FROM {source} GROUP BY 1", 0
    for page_cost in (0.5, 0.6, 0.7, 0.8, 1, 2):
        tables.execute(f"SET seq_page_cost = {page_cost}; SET pg_sketch.enable_fused_scan = off")
        uses_index = "Index Cond" in tables.explain_query(query)
        tables.execute("RESET pg_sketch.enable_fused_scan")
        if uses_index:
            index_plan_count += 1
            assert_rows_match(tables, query)
    assert index_plan_count > 0
