"""Filters and maps keep their parameters, and raise an error where a result would be wrong."""

import pytest

from tests.support.harness import Session

EMPTY_DEFAULT_FILTERS = [
    "(SELECT bloom_agg(1) WHERE false)",
    "(SELECT bloom_agg(NULL::int))",
    "(SELECT bloom_agg(1, 0.001) WHERE false)",
    "(SELECT bloom_merge_agg(NULL::bloom))",
    "(SELECT bloom_merge_agg(NULL::bloom, 0.001))",
    "bloom_insert_all(NULL, '{}'::int[])",
    "bloom_clear(bloom_insert(NULL, 1))",
    "bloom_clear(bloom_insert(NULL, 1))::text::bloom",
    "bloom_clear(bloom_insert(NULL, 1)) || bloom_clear(bloom_insert(NULL, 2))",
    "bloom_insert_all(bloom_clear(bloom_insert(NULL, 1)), '{}'::int[])",
]
# Release 0.2.0 stored these bytes both for bloom_agg over no rows and for bloom_scalable().
EMPTY_FILTER_0_2_0 = (
    r"'\x42010000000001000000000000000000000000000000000000000000000000408f40"
    r"7b14ae47e17a843f000000000000004000000000'::bloom"
)
PARALLEL_SETTINGS = """
    SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;
    SET pg_sketch.enable_fused_scan = off
"""


def build_array_sql(first: int | str, last: int | str) -> str:
    return f"ARRAY(SELECT generate_series({first}, {last}))"


def build_merge_expressions(left: str, right: str, type_name: str = "bloom") -> list[str]:
    """Returns the union as an operator, a function and an aggregate, in both operand orders."""
    return [
        expression
        for a, b in ((left, right), (right, left))
        for expression in (
            f"({a} || {b})",
            f"{type_name}_merge({a}, {b})",
            f"(SELECT {type_name}_merge_agg(f) FROM (VALUES ({a}), (NULL), ({b})) t(f))",
        )
    ]


@pytest.mark.parametrize("empty", EMPTY_DEFAULT_FILTERS)
def test_empty_default_filter_stays_a_default_filter(db: Session, empty: str) -> None:
    db.execute(f"CREATE TABLE initial AS SELECT {empty} AS f")
    overlapping = f"bloom_insert_all(f, {build_array_sql(1, 500)}) || bloom_insert_all(f, {build_array_sql(2, 501)})"
    assert db.fetch_scalar(f"SELECT bloom_estimate({overlapping}) FROM initial") == 501
    daily = f"bloom_insert_all(f, {build_array_sql('d * 1000', 'd * 1000 + 999')})"
    count = db.fetch_scalar(f"SELECT bloom_estimate(bloom_merge_agg({daily})) FROM initial, generate_series(1, 30) d")
    assert count == pytest.approx(30000, abs=3)
    for expression in ("f", "bloom_insert(f, 1)", "(SELECT bloom_agg(i, f) FROM generate_series(1, 9) i)"):
        assert db.fetch_scalar(f"SELECT bloom_stats({expression}) ->> 'kind' FROM initial") == "default"


def test_empty_filter_of_0_2_0_is_scalable_and_the_merge_identity(db: Session) -> None:
    assert db.fetch_scalar(f"SELECT {EMPTY_FILTER_0_2_0} = bloom_scalable()")
    assert db.fetch_scalar(f"SELECT bloom_stats(bloom_insert({EMPTY_FILTER_0_2_0}, 1)) ->> 'kind'") == "scalable"
    for other in ("bloom_insert(bloom_counting(9, 0.1), 1)", "bloom_scalable(9, 0.1)", "(SELECT bloom_agg(1, 0.1))"):
        for identity in (EMPTY_FILTER_0_2_0, EMPTY_DEFAULT_FILTERS[0]):
            for union in build_merge_expressions(identity, other):
                assert db.fetch_scalar(f"SELECT {union} = {other}"), union


@pytest.mark.parametrize(
    ("empty", "other"),
    [
        ("bloom_scalable(1000, 1e-6)", "bloom_insert(NULL, 5)"),
        ("bloom_scalable(1000, 1e-6)", "bloom_scalable(2000)"),
        ("(SELECT bloom_agg(1, 1e-6) WHERE false)", "bloom_insert(NULL, 5)"),
        ("(SELECT bloom_agg(1, 1e-6) WHERE false)", "bloom_insert(bloom_standard(100), 5)"),
        ("bloom_merge(bloom_standard(100), NULL, 1e-6)", "bloom_insert(bloom_standard(100), 5)"),
    ],
)
def test_merge_keeps_the_rate_of_an_empty_filter(db: Session, empty: str, other: str) -> None:
    for union in build_merge_expressions(empty, other):
        assert db.fetch_scalar(f"SELECT bloom_stats({union}) -> 'target_fp_rate'") == 1e-6, union


@pytest.mark.parametrize(
    ("type_name", "empty", "other", "message"),
    [
        ("bloom", "bloom_scalable(key_type => 'text')", "bloom_insert(NULL, 5)", "text"),
        ("bloom", "bloom_clear(bloom_insert(NULL, 'a'))", "bloom_insert(bloom_standard(9), 5)", "text"),
        ("bloom", "bloom_standard(9, key_type => 'text')", "bloom_standard(9, key_type => 'int')", "text"),
        ("bloom", "bloom_counting(100)", "bloom_insert(NULL, 5)", "different parameters"),
        ("bloom", "bloom_standard(100)", "bloom_standard(200)", "different parameters"),
        ("ttl_filter", "ttl_filter_new('1 day', 'text')", "ttl_filter_insert(ttl_filter_new('1 day'), 5)", "text"),
    ],
)
def test_merge_rejects_an_incompatible_empty_filter(
    db: Session, type_name: str, empty: str, other: str, message: str
) -> None:
    for union in build_merge_expressions(empty, other, type_name):
        assert message in db.expect_error(f"SELECT {union}")["message_primary"], union


def test_merge_keeps_the_ttl_of_an_empty_filter(db: Session) -> None:
    other = "ttl_filter_insert(ttl_filter_new('1 minute'), 5)"
    for union in build_merge_expressions("ttl_filter_new('1 day')", other, "ttl_filter"):
        assert db.fetch_scalar(f"SELECT ttl_filter_stats({union}) -> 'ttl_seconds'") == 86400, union


def test_merge_keeps_the_rate_of_an_empty_map_unless_it_is_the_default(db: Session) -> None:
    other = "bloom_map_put(bloom_map_new(0.1), 'k', 'v')"
    for empty, expected in (("bloom_map_new(1e-6)", 1e-6), ("bloom_map_new()", 0.1)):
        for union in (f"{empty} || {other}", f"{other} || {empty}"):
            assert db.fetch_scalar(f"SELECT bloom_map_stats({union}) -> 'target_fp_rate'") == expected, union


def test_partial_unions_of_empty_filters_do_not_change_the_result(db: Session) -> None:
    db.execute("""
        CREATE TABLE parts (part int, f bloom) PARTITION BY LIST (part);
        CREATE TABLE nulls PARTITION OF parts FOR VALUES IN (1);
        CREATE TABLE identities PARTITION OF parts FOR VALUES IN (2);
        CREATE TABLE fixed PARTITION OF parts FOR VALUES IN (3);
        INSERT INTO parts VALUES
            (1, NULL), (2, bloom_scalable()), (3, bloom_insert(bloom_standard(9, when_full => 'degrade'), 1))
    """)
    query = "SELECT bloom_merge_agg(f, 0.05)::text FROM parts"
    expected = db.fetch_scalar(query)
    db.execute(f"{PARALLEL_SETTINGS}; SET enable_partitionwise_aggregate = on")
    assert db.explain_query(query).count("Partial Aggregate") == 3
    assert db.fetch_scalar(query) == expected


@pytest.mark.parametrize(
    "query",
    [
        "SELECT bloom_agg(i, bloom_standard(1e5)) FROM generate_series(1, 101000) i",
        "SELECT bloom_agg(i, bloom_counting(1e5)) FROM generate_series(1, 101000) i",
        "SELECT bloom_agg(i, bloom_scalable(1e4, max_stages => 1)) FROM generate_series(1, 14000) i",
        """SELECT bloom_merge_agg(f)
        FROM (SELECT bloom_agg(i, bloom_scalable(1000)) AS f FROM generate_series(0, 8999) i GROUP BY i / 1000) parts""",
    ],
)
def test_filter_is_full_below_twice_its_rate(db: Session, query: str) -> None:
    assert db.expect_error(query)["message_primary"] == "the bloom filter is full"


def test_table_is_full_below_its_rate(db: Session) -> None:
    db.execute("SELECT bloom_table_create('t', bloom_standard(600))")
    error = db.expect_error(
        "DO $$BEGIN FOR i IN 1..1400 LOOP PERFORM bloom_table_insert('t', i); COMMIT; END LOOP; END$$"
    )
    assert error["message_primary"] == 'the filter table "t" is full'
    stats = db.fetch_scalar("SELECT bloom_table_stats('t')")
    assert stats["items"] >= 600 and stats["fp_rate"] <= 0.01


@pytest.mark.parametrize(("capacity", "max_stages"), [(128, 2), (400, 3), (160, 5)])
def test_scalable_table_accepts_the_capacity_of_all_its_stages(db: Session, capacity: int, max_stages: int) -> None:
    keys = build_array_sql(1, capacity * (2**max_stages - 1))
    for seed in range(40):
        template = f"bloom_scalable({capacity}, 1e-4, max_stages => {max_stages})"
        table = f"bloom_table_create('t{seed}', {template})"
        db.execute(f"SELECT bloom_table_insert_all({table}, ARRAY(SELECT i + {seed}e6 FROM unnest({keys}) i))")
        assert db.fetch_scalar(f"SELECT bloom_table_stats('t{seed}') -> 'fp_rate'") <= 1e-4


def test_stored_filter_past_its_rate_allows_lookups_and_removals(db: Session) -> None:
    # Clearing the when_full byte produces a value that 0.2.0 accepted, with a rate between 1% and 2%.
    db.execute("""
        CREATE TABLE stored AS
        SELECT set_byte(bloom_agg(i, bloom_counting(1e4, when_full => 'degrade'))::bytea, 7, 0)::bloom AS f
        FROM generate_series(1, 11000) i
    """)
    assert 0.013 < db.fetch_scalar("SELECT bloom_fp_rate(f) FROM stored") < 0.02
    assert db.fetch_scalar(f"SELECT bloom_contains_all(f, {build_array_sql(1, 11000)}) FROM stored")
    assert db.fetch_scalar("SELECT bloom_remove(f, 1) <> f AND f || bloom_scalable() = f FROM stored")
    assert "is full" in db.expect_error("SELECT bloom_insert(f, 0) FROM stored")["message_primary"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("SELECT bloom_agg(i, bloom_sized(64, 3)) FROM generate_series(1, 100000) i", "saturated"),
        (
            "SELECT bloom_agg(i, bloom_standard(100, when_full => 'degrade')) FROM generate_series(1, 1e5) i",
            "saturated",
        ),
        (
            """SELECT bloom_agg(i, bloom_scalable(10, max_stages => 2, when_full => 'degrade'))
            FROM generate_series(1, 100000) i""",
            "saturated",
        ),
        (
            """SELECT bloom_merge_agg(f) FROM (
                SELECT bloom_agg(i, bloom_scalable()) AS f
                FROM generate_series(1, 30) d, generate_series(d, d + 499) i GROUP BY d
            ) days""",
            "union",
        ),
        ("SELECT bloom_agg(i, bloom_scalable()) || bloom_agg(i) FROM generate_series(1, 10000) i", "union"),
        (
            """SELECT bloom_agg(i, bloom_scalable(100, max_stages => 1, when_full => 'degrade'))
                || bloom_agg(i, bloom_scalable(100, when_full => 'degrade')) FROM generate_series(1, 200) i""",
            "union",
        ),
    ],
)
def test_undetermined_count_is_an_error(db: Session, source: str, message: str) -> None:
    db.execute(f"CREATE TABLE stored (f) AS {source}")
    assert message in db.expect_error("SELECT bloom_estimate(f) FROM stored")["message_primary"]
    assert db.fetch_scalar("SELECT bloom_stats(f) -> 'items' FROM stored") is None


def test_union_with_an_earlier_state_of_a_scalable_filter_has_a_count(db: Session) -> None:
    db.execute(f"CREATE TABLE stored AS SELECT bloom_insert_all(bloom_scalable(100), {build_array_sql(1, 1000)}) AS f")
    later = f"bloom_insert_all(f, {build_array_sql(1, 5000)})"
    assert db.fetch_scalar(f"SELECT bloom_estimate(f || {later}) FROM stored") == pytest.approx(5000, rel=0.03)


def test_saturated_table_has_no_count(db: Session) -> None:
    db.execute(
        f"SELECT bloom_table_insert_all(bloom_table_create('t', bloom_sized(64, 1)), {build_array_sql(1, 50_000)})"
    )
    # The table has 2^16 possible fingerprints, so many keys share one.
    assert db.fetch_scalar("SELECT bloom_table_stats('t') -> 'items'") == pytest.approx(50_000, rel=0.03)
    db.execute(f"SELECT cardinality(bloom_table_insert_all('t', {build_array_sql(1, 1_200_000)}))")
    assert db.fetch_scalar("SELECT bloom_table_stats('t') -> 'items'") is None


@pytest.mark.parametrize("initial", ["NULL", "bloom_map_put(NULL, 'k', 'old')"])
def test_map_put_rejects_a_null_value(db: Session, initial: str) -> None:
    error = db.expect_error(f"SELECT bloom_map_put({initial}, 'k', NULL)")
    assert "must not be NULL" in error["message_primary"]
    assert "bloom_map_remove" in error["message_hint"]


def test_map_agg_omits_a_key_whose_last_value_is_null(db: Session) -> None:
    # Each key alternates between NULL and a value, and the input is long enough for several compactions.
    db.execute("""
        CREATE TABLE changes AS
        SELECT i, (i % 101)::text AS key, CASE WHEN i % 2 = 0 THEN i::text END AS value FROM generate_series(1, 5000) i
    """)
    assert db.fetch_scalar("""
        SELECT (SELECT bloom_map_agg(key, value ORDER BY i) FROM changes)
            = (SELECT bloom_map_agg(key, value) FROM changes WHERE i > 5000 - 101 AND value IS NOT NULL)
    """)
    running = "SELECT bloom_map_agg('k', v) OVER (ORDER BY i) -> 'k' FROM unnest('{a,NULL,\"\"}'::text[])"
    assert db.fetch_all(f"{running} WITH ORDINALITY t(v, i)") == [("a",), (None,), ("",)]


def test_errors_name_the_filter_kind_of_the_call(db: Session) -> None:
    assert "bloom_standard(1000)" in db.expect_error("SELECT bloom_agg(1, 1000)")["message_hint"]
    for call in ("bloom_agg(1) & bloom_agg(1)", "bloom_standard(9) & bloom_agg(1)", "bloom_remove(bloom_agg(1), 1)"):
        assert "a default bloom filter" in db.expect_error(f"SELECT {call}")["message_primary"]
    assert "scalable" not in db.expect_error("SELECT bloom_agg(1) || bloom_agg(1, bloom_standard(9))")["message_detail"]
