"""Conditional inserts, event order, growth, conversion to a value, and rows that come from another table."""

import pytest

from tests.support.filter_tables import (
    TEMPLATES_BY_KIND,
    create_filter_table,
    find_present_keys,
    get_stats,
    insert_batch,
    insert_individually,
    parametrize_kind,
)
from tests.support.harness import Session


def call_at(db: Session, time: str, call: str) -> object:
    return db.fetch_scalar("SELECT bloom_table_" + call.format(f"at => '2020-01-01 {time}+00'"))


@parametrize_kind
def test_insert_if_absent_reports_new_keys_and_writes_nothing_for_present_keys(db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    assert db.fetch_all("SELECT bloom_table_insert_if_absent('t', unnest('{1,1,-1,NULL}'::int[]))") == [
        (result,) for result in (True, False, False, None)
    ]
    batch_query = "SELECT bloom_table_insert_all_if_absent('t', '[0:1][2:3]={{2,NULL},{2,1}}'::int[])::text"
    assert db.fetch_scalar(batch_query) == "[0:1][2:3]={{t,NULL},{f,f}}"
    rows_before = db.fetch_all("SELECT * FROM t ORDER BY slot, node, seq")
    assert db.fetch_scalar(batch_query) == "[0:1][2:3]={{f,NULL},{f,f}}"
    assert db.fetch_all("SELECT * FROM t ORDER BY slot, node, seq") == rows_before
    assert find_present_keys(db, range(4)) == [1, 2]


def test_insert_if_absent_counts_a_key_once(db: Session) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND["counting"])
    db.execute("SELECT bloom_table_insert_all_if_absent('t', '{1,1}'::int[]), bloom_table_insert_if_absent('t', 1)")
    assert [db.fetch_scalar("SELECT bloom_table_remove('t', 1)") for _ in range(2)] == [True, False]


def test_insert_if_absent_accepts_a_repeating_key_once_per_ttl(db: Session) -> None:
    db.execute("SELECT bloom_table_create('t', ttl_filter_new('10 minutes'), 100)")
    calls_and_new_minutes = {
        "insert('t', 1, {})": [0],
        "insert_if_absent('t', 2, {})": [0, 12, 24],
        "insert_all_if_absent('t', ARRAY[3], {}) = '{{t}}'": [0, 12, 24],
    }
    for call, expected in calls_and_new_minutes.items():
        assert [minute for minute in range(0, 30, 4) if call_at(db, f"00:{minute}", call)] == expected, call


def test_count_does_not_saturate(db: Session) -> None:
    create_filter_table(db, "bloom_counting(1000, 1e-9, 4)")
    insert_batch(db, [7] * 100)
    assert db.fetch_scalar("SELECT count(*) FROM generate_series(1, 120) WHERE bloom_table_remove('t', 7)") == 100


@pytest.mark.parametrize("call", ["insert('t', 1{})", "insert_all('t', ARRAY[1]{})", "insert_if_absent('t', 1{})"])
def test_insert_long_before_last_time_of_key_is_an_error(db: Session, call: str) -> None:
    db.execute("SELECT bloom_table_create('t', ttl_filter_new('10 minutes'), 1000)")
    assert db.fetch_scalar("SELECT bloom_table_insert('t', 1, '2099-01-01 12:00+00')")
    for time_argument in ("", ", '2099-01-01 11:49+00'"):
        error = db.expect_error("SELECT bloom_table_" + call.format(time_argument))
        assert (error["sqlstate"], "before the time of its last insert" in error["message_primary"]) == ("22023", True)
    assert not db.fetch_scalar("SELECT bloom_table_insert('t', 1, '2099-01-01 11:51+00')")
    # The order matters for each key separately, and the error's hint can be followed.
    assert db.fetch_scalar("SELECT bloom_table_insert('t', 2)")
    assert db.fetch_scalar("SELECT bloom_table_remove('t', 1)")
    assert db.fetch_scalar("SELECT bloom_table_insert('t', 1)")
    assert find_present_keys(db, [1, 2]) == [1, 2]


@pytest.mark.parametrize(
    "template",
    ["bloom_standard(2000, 1e-3)", "bloom_counting(2000, 1e-3)", "bloom_scalable(1000, 1e-3, 2, max_stages => 2)"],
)
def test_full_table_grows_and_keeps_its_keys_and_rate(db: Session, template: str) -> None:
    create_filter_table(db, template)
    insert_batch(db, range(2000))
    error = db.expect_error("SELECT bloom_table_insert_all('t', ARRAY(SELECT generate_series(2000, 9000)))")
    assert error["sqlstate"] == "54000" and "bloom_table_grow" in error["message_hint"]
    assert error["message_primary"].replace('"', "").endswith("t is full")
    other_session = db.open_connection()
    assert find_present_keys(other_session, [1]) == [1]

    assert db.fetch_scalar("SELECT bloom_table_grow('t', 40000)::text") == "t"
    insert_batch(other_session, range(2000, 39_999))
    assert len(find_present_keys(db, range(39_999))) == 39_999
    assert get_stats(db)["capacity"] == 40_000 and get_stats(db)["fp_rate"] <= 1e-3
    # At most 20 false positives are expected, with a standard deviation of at most 4.5.
    assert len(find_present_keys(db, range(-20_001, -1))) < 40
    db.execute(f"SELECT bloom_table_create('t', {template}, if_not_exists => true)")


def test_grow_is_transactional_and_never_shrinks(db: Session) -> None:
    create_filter_table(db, "bloom_standard(1000)")
    db.execute("BEGIN; SELECT bloom_table_grow('t', 1e6)")
    insert_batch(db, range(10_000))
    db.execute("ROLLBACK; SELECT bloom_table_grow('t', 10)")
    assert get_stats(db)["capacity"] == 1000
    overflow_query = "SELECT bloom_table_insert_all('t', ARRAY(SELECT generate_series(1, 10000)))"
    assert db.expect_error(overflow_query)["sqlstate"] == "54000"


def test_grow_rejects_invalid_capacity_expiring_table_and_non_owner(db: Session) -> None:
    create_filter_table(db, "bloom_standard(1000)")
    for capacity in ("0", "-1", "'NaN'", "'Infinity'", "1e12"):
        assert "capacity" in db.expect_error(f"SELECT bloom_table_grow('t', {capacity})")["message_primary"]
    db.execute("SELECT bloom_table_create('recent', ttl_filter_new('1 day'), 100)")
    assert "never full" in db.expect_error("SELECT bloom_table_grow('recent', 1000)")["message_primary"]
    writer = f"writer_{db.database}"
    db.execute(f"CREATE ROLE {writer} LOGIN; GRANT ALL ON t TO {writer}")
    assert db.open_connection(writer).expect_error("SELECT bloom_table_grow('t', 1e4)")["sqlstate"] == "42501"


@pytest.mark.parametrize("template", ["bloom_standard(3e4)", "bloom_counting(3e4)", "bloom_scalable(100)"])
@pytest.mark.parametrize("key_count", [200, 30_000])
def test_bloom_value_finds_every_key_of_table(db: Session, template: str, key_count: int) -> None:
    create_filter_table(db, template)
    insert_batch(db, range(key_count - 100))
    db.execute("BEGIN")
    insert_individually(db, range(key_count - 100, key_count))
    db.execute("CREATE TABLE copy AS SELECT bloom_table_to_bloom('t')::bytea::bloom AS filter; COMMIT")
    count_query = "SELECT count(*) FROM generate_series(%s::int, %s::int) i WHERE i <@ (TABLE copy)"
    assert db.fetch_scalar(count_query, -1, key_count - 1) == key_count + 1
    # The rate is at most 1%, and the count has a standard deviation of at most 10.
    assert db.fetch_scalar(count_query, -10_001, -2) < 140
    assert db.fetch_scalar("SELECT bloom_insert(filter, -5) @> -5 FROM copy")
    assert db.expect_error("SELECT filter @> current_date FROM copy")["sqlstate"] == "42804"


def test_bloom_value_lacks_removed_keys(db: Session) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND["counting"])
    insert_batch(db, [1, 2, 2, 3])
    db.execute("SELECT bloom_table_remove('t', 1), bloom_table_remove('t', 2)")
    assert db.fetch_all("SELECT i FROM generate_series(1, 4) i WHERE i <@ bloom_table_to_bloom('t')") == [(2,), (3,)]


def test_ttl_filter_value_has_keys_and_expiry_times_of_table(db: Session) -> None:
    db.execute("SELECT bloom_table_create('t', ttl_filter_new('1 hour'), 100)")
    call_at(db, "00:00", "insert_all('t', ARRAY(SELECT generate_series(1, 20000)), {})")
    call_at(db, "00:50", "insert_all('t', ARRAY(SELECT generate_series(1, 500)), {})")
    call_at(db, "00:55", "remove('t', 1, {})")
    present_keys = """
        SELECT min(i), count(*) FROM generate_series(1, 21000) i
        WHERE ttl_filter_contains((SELECT bloom_table_to_ttl_filter('t')), i, %s::timestamptz)
    """
    assert db.fetch_all(present_keys, "2020-01-01 00:59+00") == [(2, 19_999)]
    assert db.fetch_all(present_keys, "2020-01-01 01:30+00") == [(2, 499)]
    assert db.fetch_all(present_keys, "2020-01-01 02:00+00") == [(None, 0)]


@pytest.mark.parametrize(
    ("template", "function", "cause"),
    [
        ("ttl_filter_new('1 day'), 100", "bloom_table_to_bloom", "bloom_table_to_ttl_filter"),
        ("bloom_standard(100)", "bloom_table_to_ttl_filter", "bloom_table_to_bloom"),
        ("bloom_standard(100, seed => 7)", "bloom_table_to_bloom", "seed"),
    ],
)
def test_impossible_conversion_to_value_names_its_cause(db: Session, template: str, function: str, cause: str) -> None:
    create_filter_table(db, template)
    error = db.expect_error(f"SELECT {function}('t')")
    assert error["sqlstate"] == "0A000" and cause in error["message_detail"] + error["message_hint"]


def create_backup(db: Session, template: str) -> None:
    """Creates table `backup` with keys 0 to 4999."""
    db.execute(f"SELECT bloom_table_create('backup', {template})")
    db.execute("SELECT bloom_table_insert_all('backup', ARRAY(SELECT generate_series(0, 3999)))")
    db.execute("SELECT bloom_table_insert('backup', i) FROM generate_series(4000, 4999) i")


@pytest.mark.parametrize(
    "template",
    [
        "bloom_standard(2e4, 1e-10, key_type => 'bigint')",
        "bloom_counting(2e4, 1e-10, key_type => 'bigint')",
        "bloom_scalable(100, 1e-8, key_type => 'bigint')",
        "ttl_filter_new('1 day', key_type => 'bigint'), 100",
    ],
)
def test_rows_restored_into_used_table_hide_no_key(db: Session, template: str) -> None:
    create_backup(db, template)
    create_filter_table(db, template)
    insert_individually(db, range(5000, 6000))
    db.execute("INSERT INTO t TABLE backup")
    assert find_present_keys(db, range(7000)) == list(range(6000))
    assert insert_individually(db, range(8000)) == 2000
    assert find_present_keys(db, range(9000)) == list(range(8000))


@pytest.mark.parametrize(
    "template", ["bloom_standard(1e6, 1e-4", "bloom_standard(8000, 0.1", "bloom_scalable(10, 0.01"]
)
def test_rows_restored_into_table_of_another_size_hide_no_key(db: Session, template: str) -> None:
    create_backup(db, "bloom_standard(1e4, key_type => 'bigint')")
    db.execute(f"SELECT bloom_table_create('t', {template}, key_type => 'bigint')); INSERT INTO t TABLE backup")
    assert len(find_present_keys(db, range(5000))) == 5000
    insert_individually(db, range(5000, 7000))
    assert len(find_present_keys(db, range(7000))) == 7000


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("bloom_standard(1e4, key_type => 'text')", "other keys"),
        ("bloom_standard(1e4, seed => 7, key_type => 'bigint')", "another seed"),
        ("bloom_counting(1e4, key_type => 'bigint')", "another kind"),
        ("ttl_filter_new('1 day', key_type => 'bigint'), 1e4", "another kind"),
    ],
)
def test_rows_restored_into_incompatible_table_are_an_error(db: Session, template: str, cause: str) -> None:
    create_backup(db, "bloom_standard(1e4, key_type => 'bigint')")
    db.execute(f"SELECT bloom_table_create('t', {template})")
    # As in a dump, the NULL in column `filter` fits either type.
    db.execute("INSERT INTO t (slot, node, seq, detail) SELECT slot, node, seq, detail FROM backup")
    for call in ("contains('t', '1')", "insert('t', '1')", "stats('t')"):
        assert cause in db.expect_error(f"SELECT bloom_table_{call}")["message_primary"], call


def test_default_on_slots_column_hides_no_key(db: Session) -> None:
    create_filter_table(db, "bloom_standard(1e4)")
    insert_batch(db, range(5000))
    db.execute("ALTER TABLE t ALTER slots SET DEFAULT 100")
    assert len(find_present_keys(db, range(5000))) == 5000
