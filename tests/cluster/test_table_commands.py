"""A filter table behaves like a regular table under PostgreSQL's DDL and maintenance commands."""

import psycopg
import pytest

from tests.support.concurrency import run_concurrently
from tests.support.filter_tables import (
    TEMPLATES_BY_KIND,
    create_filter_table,
    find_present_keys,
    insert_batch,
    insert_individually,
    insert_key,
    parametrize_kind,
)
from tests.support.harness import FORCE_PARALLEL, Cluster, Session, get_bindir, run_command

CALLS = [
    "bloom_table_insert({}, 1)",
    "bloom_table_insert_all({}, ARRAY[1])",
    "bloom_table_contains({}, 1)",
    "bloom_table_contains_each({}, ARRAY[1])",
    "bloom_table_remove({}, 1)",
    "bloom_table_stats({})",
    "bloom_table_insert_if_absent({}, 1)",
    "bloom_table_insert_all_if_absent({}, ARRAY[1])",
]
# These calls do not take `at`, or apply to only some kinds of table.
MAINTENANCE_CALLS = [
    "bloom_table_purge({})",
    "bloom_table_grow({}, 1e6)",
    "bloom_table_to_bloom({})",
    "bloom_table_to_ttl_filter({})",
]


def get_table_parameters(db: Session, table: str = "t") -> dict[str, object]:
    stats = db.fetch_scalar("SELECT bloom_table_stats(%s)", table)
    return {name: stats[name] for name in ("kind", "slots", "capacity", "ttl_seconds", "target_fp_rate")}


def assert_calls_rejected(db: Session, table: str, cause: str) -> None:
    for call in CALLS + MAINTENANCE_CALLS:
        error = db.expect_error("SELECT " + call.format(f"'{table}'"))
        assert cause in error["message_primary"] + error["message_detail"], call
        assert not error["sqlstate"].startswith("XX"), call


@parametrize_kind
def test_truncate_removes_all_keys(db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    insert_individually(db, range(2000))
    before = get_table_parameters(db)
    db.execute("BEGIN; TRUNCATE t")
    assert insert_key(db, 1)
    db.execute("ROLLBACK")
    assert len(find_present_keys(db, range(2000))) == 2000
    db.open_connection().execute("TRUNCATE t")
    assert (find_present_keys(db, range(2000)), get_table_parameters(db)) == ([], before)
    # TRUNCATE also resets the key class.
    assert db.fetch_scalar("SELECT bloom_table_insert_all('t', '{a,a}'::text[])") == [True, False]


@parametrize_kind
def test_schema_dump_restores_parameters_and_data_dump_restores_keys(cluster: Cluster, db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    insert_individually(db, range(2000))
    target = cluster.create_database(extensions=())
    for part, keys in (("--schema-only", []), ("--data-only", list(range(2000)))):
        dump = run_command(get_bindir() / "pg_dump", part, db.get_conninfo())
        run_command(get_bindir() / "psql", "-X", "-v", "ON_ERROR_STOP=1", target.get_conninfo(), input=dump)
        assert (find_present_keys(target, range(3000)), get_table_parameters(target)) == (
            keys,
            get_table_parameters(db),
        )
    assert insert_individually(target, range(4000)) == 2000
    assert len(find_present_keys(target, range(4000))) == 4000


@parametrize_kind
def test_create_table_like_creates_empty_filter_table(db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    db.execute("CREATE TABLE twin (LIKE t INCLUDING ALL)")
    assert get_table_parameters(db, "twin") == get_table_parameters(db)
    assert db.fetch_scalar("SELECT bloom_table_insert_all('twin', '{-1,-1,5}'::int[])") == [True, False, True]
    assert find_present_keys(db, [-1, 5]) == [-1]


@pytest.mark.parametrize("command", ["VACUUM FULL t", "CLUSTER t USING t_pkey", "ALTER TABLE t ADD note text"])
def test_maintenance_command_preserves_keys(db: Session, command: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND["scalable"])
    insert_individually(db, range(2000))
    db.open_connection().execute(command)
    assert insert_individually(db, range(4000)) == 2000
    assert find_present_keys(db, range(5000)) == list(range(4000))


def test_prepared_write_resolves_table_name_after_rename(db: Session) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND["standard"])
    db.execute(f"SELECT bloom_table_insert(bloom_table_create('next', {TEMPLATES_BY_KIND['expiring']}), 0)")
    db.execute("PREPARE add (int) AS SELECT bloom_table_insert('t', $1)")
    for key in range(1, 9):
        assert db.fetch_scalar(f"EXECUTE add({key})")
    db.open_connection().execute(
        "ALTER TABLE t RENAME TO spare; ALTER TABLE next RENAME TO t; ALTER TABLE spare RENAME TO next"
    )
    assert db.fetch_scalar("EXECUTE add(1)") and insert_key(db, 20)
    assert find_present_keys(db, range(21)) == [0, 1, 20]
    assert db.fetch_scalar("SELECT bloom_table_contains_each('next', '{0,2,20}'::int[])") == [False, True, False]


@pytest.mark.parametrize("timing", ["BEFORE", "AFTER"])
def test_triggers_see_every_row_and_the_callers_settings(db: Session, timing: str) -> None:
    settings = "SELECT md5(string_agg(name || setting, ',' ORDER BY name)) FROM pg_settings"
    db.execute(f"""
        SELECT bloom_table_create('t', bloom_standard(500, key_type => 'int'));
        CREATE TABLE fired (operation text, settings text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
            $$BEGIN INSERT INTO fired VALUES (TG_OP, ({settings})); RETURN coalesce(NEW, OLD); END$$;
        CREATE TRIGGER note {timing} INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION note()
    """)
    for key in range(200):
        insert_key(db, key)
    assert db.fetch_all("SELECT DISTINCT settings FROM fired") == db.fetch_all(settings)
    fired = dict(db.fetch_all("SELECT operation, count(*) FROM fired GROUP BY 1"))
    assert set(fired) == {"INSERT", "DELETE"}
    assert fired["INSERT"] - fired["DELETE"] == db.fetch_scalar("SELECT count(*) FROM t")


def test_writes_check_constraints_and_fire_no_statement_triggers_or_rules(db: Session) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND["standard"])
    db.execute("""
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'fired'; END$$;
        CREATE TRIGGER fail AFTER INSERT OR UPDATE OR DELETE ON t EXECUTE FUNCTION fail();
        CREATE RULE discard AS ON INSERT TO t DO INSTEAD NOTHING
    """)
    assert insert_individually(db, range(5000)) == len(find_present_keys(db, range(5000))) == 5000
    db.execute("ALTER TABLE t ADD CHECK (detail IS NULL) NOT VALID")
    assert db.expect_error("SELECT bloom_table_insert('t', 5000)")["sqlstate"] == "23514"


@pytest.mark.parametrize("operation", ["INSERT", "DELETE"])
def test_trigger_that_discards_a_write_is_an_error(db: Session, operation: str) -> None:
    create_filter_table(db, "bloom_standard(500)")
    db.execute(f"""
        CREATE FUNCTION discard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER discard BEFORE {operation} ON t FOR EACH ROW EXECUTE FUNCTION discard()
    """)
    with pytest.raises(psycopg.Error, match="no effect"):
        for key in range(500):
            insert_key(db, key)


@parametrize_kind
def test_documented_grants_are_sufficient(db: Session, kind: str) -> None:
    writer = f"writer_{db.database}"
    db.execute(
        f"SELECT bloom_table_create('t', {TEMPLATES_BY_KIND[kind]}); CREATE ROLE {writer} LOGIN; GRANT SELECT ON t TO {writer}"
    )
    session = db.open_connection(writer)
    assert find_present_keys(session, [1]) == []
    assert session.expect_error("SELECT bloom_table_insert('t', 1)")["sqlstate"] == "42501"
    db.execute(f"GRANT INSERT, UPDATE ON t TO {writer}")
    assert insert_individually(session, range(5000)) == 5000
    assert all(insert_batch(session, range(5000, 9000)))
    if kind in ("counting", "expiring"):
        assert session.fetch_scalar("SELECT bloom_table_remove('t', 1)")
    if kind == "expiring":
        assert session.fetch_scalar("SELECT bloom_table_purge('t', now() + interval '1 year')") >= 8999
    db.execute(f"REVOKE ALL ON t FROM {writer}")
    for call in CALLS + MAINTENANCE_CALLS:
        assert session.expect_error("SELECT " + call.format("'t'"))["sqlstate"] == "42501", call


@pytest.mark.parametrize("name", ["t", "pg_temp.t"])
@pytest.mark.parametrize("lookup", ["bloom_table_contains('t', i)", "(bloom_table_contains_each('t', ARRAY[i]))[1]"])
def test_parallel_lookup_finds_uncommitted_keys(db: Session, name: str, lookup: str) -> None:
    db.execute(f"SELECT bloom_table_create('{name}', {TEMPLATES_BY_KIND['scalable']})")
    db.execute(f"CREATE TABLE probes AS SELECT generate_series(1, 20000) AS i; ANALYZE probes; {FORCE_PARALLEL}")
    db.execute("SET parallel_leader_participation = off; BEGIN")
    insert_batch(db, range(0, 20000, 7))
    query = f"SELECT count(*) FROM probes WHERE {lookup}"
    if name == "t":
        assert "Gather" in db.explain_query(query)
    assert db.fetch_scalar(query) == 20000 // 7


@pytest.mark.parametrize("name", ["Mixed", ' "my table" ', "public . spaced", '"16384"', '"-"', "é", "select", "a-b"])
def test_all_functions_parse_table_name_identically(db: Session, name: str) -> None:
    created = db.fetch_scalar("SELECT bloom_table_create(%s, bloom_counting(9))::oid", name)
    assert db.fetch_scalar("SELECT %s::regclass::oid", name) == created
    for call in CALLS:
        db.execute("SELECT " + call.format("%s"), name)


@pytest.mark.parametrize("name", ["16384", "0", "-", "my table", '"open', "a.", "a.b.c.d", "", "x (a int); --"])
def test_invalid_table_name_is_rejected(db: Session, name: str) -> None:
    error = db.expect_error(f"SELECT bloom_table_create('{name}', bloom_standard(9))")
    assert "name" in error["message_primary"] and not error["sqlstate"].startswith("XX")


@pytest.mark.parametrize("name", ["pg_class", "scratch"])
def test_shadowed_table_name_is_rejected(db: Session, name: str) -> None:
    db.execute("SELECT bloom_table_create('pg_temp.scratch', bloom_standard(9))")
    assert "hidden" in db.expect_error(f"SELECT bloom_table_create('{name}', bloom_standard(9))")["message_primary"]
    assert db.fetch_scalar("SELECT to_regclass(%s)", f"public.{name}") is None


@parametrize_kind
def test_if_not_exists_accepts_only_same_parameters(db: Session, kind: str) -> None:
    create_query = f"SELECT bloom_table_create('t', {TEMPLATES_BY_KIND[kind]}, if_not_exists => true)::text"
    assert db.fetch_scalar(create_query) == "t"
    assert insert_key(db, 1)
    assert db.fetch_scalar(create_query) == "t"
    assert find_present_keys(db, [1]) == [1]
    assert db.expect_error(create_query.replace("true", "false"))["sqlstate"] == "42P07"
    near_misses = ["bloom_standard(20001, 1e-10)", "bloom_standard(20000, 1e-9)", "ttl_filter_new('1 day'), 101"]
    for other in {*TEMPLATES_BY_KIND.values(), *near_misses, "ttl_filter_new('2 days'), 100"} - {
        TEMPLATES_BY_KIND[kind]
    }:
        error = db.expect_error(f"SELECT bloom_table_create('t', {other}, if_not_exists => true)")
        assert "different parameters" in error["message_primary"], other


def test_concurrent_if_not_exists_creates_one_table(db: Session) -> None:
    def create_and_insert(session: Session, _: int) -> list[bool]:
        created = "bloom_table_create(%s, bloom_standard(9), if_not_exists => true)"
        return [session.fetch_scalar(f"SELECT bloom_table_insert({created}, 1)", f"t{table}") for table in range(10)]

    assert [sum(is_new_results) for is_new_results in zip(*run_concurrently(db, create_and_insert), strict=True)] == [
        1
    ] * 10


def test_if_not_exists_rejects_regular_table(db: Session) -> None:
    db.execute("CREATE TABLE t (a int)")
    with pytest.raises(psycopg.Error, match="not a filter table"):
        db.execute("SELECT bloom_table_create('t', bloom_standard(9), if_not_exists => true)")


@pytest.mark.parametrize(
    "template",
    [
        *(f"bloom_insert(bloom_{kind}(9), 1)" for kind in ("standard", "counting", "scalable")),
        "ttl_filter_insert(ttl_filter_new('1 day'), 1), 9",
    ],
)
def test_nonempty_template_is_rejected(db: Session, template: str) -> None:
    with pytest.raises(psycopg.Error, match="template"):
        db.execute(f"SELECT bloom_table_create('t', {template})")


@parametrize_kind
def test_contains_each_preserves_array_dimensions(db: Session, kind: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND[kind])
    for keys, expected in (("{}", "{}"), ("[0:1][2:3]={{-1,NULL},{2,-1}}", "[0:1][2:3]={{t,NULL},{f,t}}")):
        assert db.fetch_scalar("SELECT bloom_table_contains_each('t', %s::int[])::text", keys) == expected
    assert db.fetch_scalar("SELECT bloom_table_contains_each('t', NULL::int[])") is None
    with pytest.raises(psycopg.Error, match="cannot use boolean keys"):
        db.execute("SELECT bloom_table_contains_each('t', ARRAY[true])")


def test_explicit_time_argument_determines_expiry(db: Session) -> None:
    def call_at(time: str, call: str) -> object:
        return db.fetch_scalar("SELECT bloom_table_" + call.format(f"at => '2020-01-01 {time}+00'"))

    db.execute("SELECT bloom_table_create('t', ttl_filter_new('1 hour'), 100)")
    assert call_at("00:00", "insert_all('t', ARRAY[1, 2, 3], {})") == [True] * 3
    assert call_at("00:50", "insert('t', 1, {})") is False
    assert call_at("00:55", "remove('t', 3, {})") is True
    assert call_at("00:59", "contains_each('t', ARRAY[1, 2, 3], {})") == [True, True, False]
    assert call_at("01:30", "contains_each('t', ARRAY[1, 2, 3], {})") == [True, False, False]
    assert call_at("01:30", "stats('t', {}) -> 'items'") == 1
    assert call_at("01:30", "remove('t', 2, {})") is False
    assert call_at("01:30", "insert('t', 2, {})") is True
    assert find_present_keys(db, [1, 2, 3]) == []
    # An insert with a much later time must not purge keys that are unexpired at earlier times.
    call_at("23:00", "insert_all('t', ARRAY(SELECT generate_series(10, 5000)), {})")
    assert call_at("01:40", "contains('t', 1, {})") is True


def test_writes_at_current_time_purge_expired_keys(db: Session) -> None:
    db.execute("SELECT bloom_table_create('t', ttl_filter_new('1 hour'), 5000)")
    db.execute(
        "SELECT bloom_table_insert_all('t', array_agg(-i), now() - interval '1 day') FROM generate_series(1, 2000) i"
    )
    past_count_query = (
        "SELECT count(*) FROM generate_series(1, 2000) i WHERE bloom_table_contains('t', -i, now() - interval '1 day')"
    )
    assert db.fetch_scalar(past_count_query) == 2000
    insert_individually(db, range(20000))
    assert db.fetch_scalar(past_count_query) < 1000


@pytest.mark.parametrize("call", CALLS)
def test_time_argument_requires_expiring_table(db: Session, call: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND["counting"])
    with pytest.raises(psycopg.Error, match="expir"):
        db.execute("SELECT " + call.format("'t'").removesuffix(")") + ", at => now())")


@pytest.mark.parametrize(
    ("command", "table", "cause"),
    [
        ("CREATE VIEW other AS TABLE t", "other", "ordinary table"),
        ("CREATE TABLE other (LIKE t INCLUDING ALL) PARTITION BY HASH (slot)", "other", "ordinary table"),
        (
            "CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w; "
            "CREATE FOREIGN TABLE other (slot int) SERVER s",
            "other",
            "ordinary table",
        ),
        ("CREATE TABLE child () INHERITS (t)", "t", "child tables"),
        (
            "CREATE TABLE whole (LIKE t) PARTITION BY HASH (slot); "
            "ALTER TABLE whole ATTACH PARTITION t FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
            "t",
            "other partitions",
        ),
    ],
    ids=["view", "partitioned", "foreign", "parent", "partition"],
)
def test_unsupported_relation_is_rejected(db: Session, command: str, table: str, cause: str) -> None:
    create_filter_table(db, TEMPLATES_BY_KIND["counting"])
    db.execute(command)
    assert_calls_rejected(db, table, cause)
