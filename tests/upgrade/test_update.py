"""`make test-update`: a database of each earlier release works under this build, updated in place or restored."""

import gzip
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import catalog, owners, samples
from tests.support.harness import ROOT, Cluster, Session, copy_installation, get_sandbox_directory, run_command
from tests.support.user_database import FILTER_TABLES, VALUE_VIEWS, assert_results_unchanged, populate_database

VERSION = json.loads((ROOT / "META.json").read_text())["version"]
COMMIT_OF_0_1_0 = "93f1da152a360a0e9e522490479d1861ccf058ea"

COMPANION_VIEW = """
    CREATE EXTENSION pg_sketch_hll;
    CREATE VIEW dashboard AS SELECT sketch_hll.hll_cardinality(sketch_hll.hll_union_agg(users)) AS users, count(*) FROM days;
    CREATE TABLE recorded_dashboard AS TABLE dashboard
"""

# The arguments with which each of FILTER_TABLES was created.
TEMPLATES_BY_TABLE = {
    "seen": "bloom_standard(1e4)",
    "counted": "bloom_counting(1e4)",
    "growing": "bloom_scalable(1000)",
    "recent": "ttl_filter_new('99999 days'), 1e4",
}

# Tables of 0.2.0 with compacted and pending rows. The scalable and expiring ones have child nodes. Each has keys 1 to
# 6000, but for the multiples of 10 where removal is supported, and the counting one has keys 1 to 100 once more.
USED_TEMPLATES_BY_TABLE = {
    "used_standard": "bloom_standard(8000, 1e-9, seed => 7)",
    "used_counting": "bloom_counting(8000, 1e-9)",
    "used_scalable": "bloom_scalable(100, 1e-9, max_stages => 12)",
    "used_expiring": "ttl_filter_new('1 hour'), 100",
}
USED_TABLES_WITH_REMOVAL = ("used_counting", "used_expiring")
INSERT_TIME = "timestamptz '2999-01-01 00:00+00'"


def get_version(db: Session, extension: str = "pg_sketch") -> str:
    return str(db.fetch_scalar("SELECT extversion FROM pg_extension WHERE extname = %s", extension))


def restore_dump(db: Session, dump: str) -> None:
    conninfo = db.get_conninfo(db.fetch_scalar("SELECT current_user"))
    run_command(db.cluster.bindir / "psql", "-X", "-v", "ON_ERROR_STOP=1", conninfo, input=dump)


@dataclass
class OldDatabase:
    """A database whose extensions are still at `version`, on a server that has this build's files."""

    version: str
    cluster: Cluster
    name: str
    owner: str
    dump: str

    @property
    def extensions(self) -> tuple[str, ...]:
        return ("pg_sketch",) if self.version == "0.1.0" else ("pg_sketch", "pg_sketch_hll")

    def connect_to_copy(self) -> Session:
        return self.connect_to_new_database(template=self.name)

    def connect_to_new_database(self, template: str = "template0") -> Session:
        self.cluster.database_count += 1
        name = f"test_{self.cluster.database_count}"
        Session(self.cluster, "postgres").execute(f"CREATE DATABASE {name} OWNER {self.owner} TEMPLATE {template}")
        db = Session(self.cluster, name, self.owner)
        db.execute("SET search_path = mine")
        return db

    def update_extensions(self, db: Session) -> None:
        for extension in self.extensions:
            assert get_version(db, extension) == self.version
            db.execute(f"ALTER EXTENSION {extension} UPDATE")


def run_make(directory: Path, target: str, pg_config: Path) -> None:
    run_command("make", "-C", directory, target, f"PG_CONFIG={pg_config}")


def restore_0_1_0_database(db: Session, pg_config: Path) -> str:
    """Creates the catalog of 0.1.0 from that release's SQL, and loads its dump. Returns the dump."""
    read_file = lambda path: run_command("git", "-C", ROOT, "show", f"{COMMIT_OF_0_1_0}:{path}")  # noqa: E731
    script = Path(run_command(pg_config, "--sharedir").strip()) / "extension/pg_sketch--0.1.0.sql"
    run_make(ROOT, "install", pg_config)
    script.write_text("".join(map(read_file, re.findall(r"sql/\w+\.sql", read_file("src/lib.rs")))))
    db.execute("CREATE EXTENSION pg_sketch VERSION '0.1.0'")
    script.unlink()
    dump = gzip.decompress((ROOT / "tests/upgrade/dump-0.1.0.sql.gz").read_bytes()).decode()
    restore_dump(db, dump.replace("CREATE SCHEMA mine;", ""))
    return dump


def format_time_argument(table: str, delay: str) -> str:
    return f", {INSERT_TIME} + interval '{delay}'" if table == "used_expiring" else ""


def call_for_keys(db: Session, function: str, table: str, keys: range, delay: str = "0") -> list[int]:
    """Calls `function` for each of `keys`, and returns those that give true. `delay` is the time since INSERT_TIME."""
    at = format_time_argument(table, delay)
    query = f"SELECT key FROM unnest(%s::int[]) key WHERE bloom_table_{function}('{table}', key{at})"
    return [key for (key,) in db.fetch_all(query, list(keys))]


def find_present_keys(db: Session, table: str, delay: str = "0") -> list[int]:
    """Looks up keys 1 to 8000."""
    keys = f"ARRAY(SELECT generate_series(1, 8000)){format_time_argument(table, delay)}"
    return list(db.fetch_scalar(f"SELECT array_positions(bloom_table_contains_each('{table}', {keys}), true)"))


def create_used_tables(db: Session) -> None:
    for table, template in USED_TEMPLATES_BY_TABLE.items():
        db.execute(f"SELECT bloom_table_create('{table}', {template})")
        for start in range(1, 6001, 1000):
            call_for_keys(db, "insert", table, range(start, start + 1000))
        call_for_keys(db, "insert", table, range(1, 101), delay="30 minutes")
        if table in USED_TABLES_WITH_REMOVAL:
            assert len(call_for_keys(db, "remove", table, range(10, 6001, 10))) == 600
        row_kinds = f"SELECT bool_or(seq > 0), bool_or(seq < 0), bool_or(node > 1) FROM {table} WHERE slot >= 0"
        assert db.fetch_all(row_kinds) == [(True, True, table in ("used_scalable", "used_expiring"))], table


def build_0_2_0_database(db: Session, pg_config: Path) -> str:
    """Populates the database under a real build of 0.2.0, and then replaces that build. Returns its dump."""
    release = Path(run_command(ROOT / "scripts/build-old-release", "0.2.0").strip())
    run_make(release, "install", pg_config)
    db.execute("CREATE EXTENSION pg_sketch")
    populate_database(db)
    create_used_tables(db)
    db.execute(COMPANION_VIEW)
    dump = run_command(db.cluster.bindir / "pg_dump", db.get_conninfo(db.fetch_scalar("SELECT current_user")))

    # Replace the files as a package manager does: while the server runs, and removing all the old files.
    run_make(release, "uninstall", pg_config)
    run_make(ROOT, "install", pg_config)
    assert_results_unchanged(db, *VALUE_VIEWS)
    return dump


@pytest.fixture(scope="module", params=["0.1.0", "0.2.0"])
def old_database(request: pytest.FixtureRequest) -> Iterator[OldDatabase]:
    version = request.param
    pg_config = copy_installation(os.environ["ORIGINAL_PG_CONFIG"], get_sandbox_directory() / f"updated-from-{version}")
    with Cluster.create("fsync = off", "jit = off", bindir=pg_config.parent).start() as cluster:
        db = owners.connect_as_database_owner(cluster)
        owner = db.fetch_scalar("SELECT current_user")
        dump = (restore_0_1_0_database if version == "0.1.0" else build_0_2_0_database)(db, pg_config)
        cluster.stop()
        cluster.start()
        yield OldDatabase(version, cluster, db.database, owner, dump)
    assert "terminated by signal" not in cluster.read_log()


@pytest.fixture(scope="module")
def fresh_db(old_database: OldDatabase) -> Session:
    db = old_database.connect_to_new_database()
    db.execute("CREATE SCHEMA mine")
    for extension in old_database.extensions:
        db.execute(f"CREATE EXTENSION {extension}")
    return db


def upgrade_filter_tables(db: Session) -> None:
    for table in FILTER_TABLES:
        for call in ("insert", "contains"):
            assert (
                "bloom_table_upgrade" in db.expect_error(f"SELECT bloom_table_{call}('{table}', 'é1')")["message_hint"]
            )
    for table in FILTER_TABLES * 2:
        assert db.fetch_scalar("SELECT bloom_table_upgrade(%s)::text", table) == table


def assert_filter_tables_accept_writes(db: Session) -> None:
    for table in FILTER_TABLES:
        assert db.fetch_scalar("SELECT bloom_table_insert_all(%s, '{é1,new,new}'::text[])", table) == [
            False,
            True,
            False,
        ]
        assert "text keys" in db.expect_error(f"SELECT bloom_table_insert('{table}', 1)")["message_primary"]
        keys = f"FROM generate_series(1, {9000 if table in ('seen', 'counted') else 40000}) i"
        db.execute(f"SELECT count(bloom_table_insert('{table}', 'é' || i)) {keys} WHERE i > 5000")
        assert db.fetch_scalar(f"SELECT bool_and(bloom_table_contains('{table}', 'é' || i)) {keys}")


def assert_filter_tables_support_maintenance(db: Session) -> None:
    """Runs after `assert_filter_tables_accept_writes`. Keys up to 5000 are in the rows of the earlier release."""

    def count_present_keys(table: str, key_count: int) -> int:
        keys = f"ARRAY(SELECT 'é' || generate_series(1, {key_count}))"
        return list(db.fetch_scalar(f"SELECT bloom_table_contains_each('{table}', {keys})")).count(True)

    for table in ("seen", "counted"):
        insert = f"SELECT bloom_table_insert_all('{table}', ARRAY(SELECT 'é' || generate_series(9001, {{}})))"
        assert "bloom_table_grow" in db.expect_error(insert.format(25_000))["message_hint"]
        db.execute(f"SELECT bloom_table_grow('{table}', 30000); {insert.format(30_000)}")
        assert count_present_keys(table, 30_000) == 30_000
        assert db.fetch_scalar(f"SELECT (bloom_table_stats('{table}') -> 'fp_rate')::float8") < 0.01
        assert "before 0.3.0" in db.expect_error(f"SELECT bloom_table_to_bloom('{table}')")["message_detail"]
    for table, template in TEMPLATES_BY_TABLE.items():
        db.execute(f"SELECT bloom_table_create('{table}', {template}, if_not_exists => true)")
        other_template = (
            template.replace("1e4", "1e3").replace("(1000)", "(1000, 0.001)").replace("(1e3)", "(1e4, 0.1)")
        )
        error = db.expect_error(f"SELECT bloom_table_create('{table}', {other_template}, if_not_exists => true)")
        assert "different parameters" in error["message_primary"], table

    for table in ("counted", "recent"):
        remove_and_look_up = f"SELECT bloom_table_remove('{table}', 'é2'), bloom_table_contains('{table}', 'é2')"
        assert db.fetch_all(remove_and_look_up) == [(True, False)], table
        assert db.fetch_scalar(f"SELECT bloom_table_insert('{table}', 'é2')")
    value_query = "SELECT count(*) FROM generate_series(1, 40000) i WHERE (SELECT bloom_table_to_ttl_filter('recent')) @> ('é' || i)"
    assert db.fetch_scalar(value_query) == 40_000
    db.execute("SELECT bloom_table_purge('recent')")
    assert count_present_keys("recent", 40_000) == 40_000
    assert db.fetch_scalar("SELECT bloom_table_purge('recent', '9999-01-01')") >= 40_000
    assert count_present_keys("recent", 40_000) == 0
    assert db.fetch_scalar("SELECT count(*) FROM recent WHERE slot >= 0") == 0


def assert_used_tables_work(db: Session) -> None:
    for table, template in USED_TEMPLATES_BY_TABLE.items():
        db.execute(f"SELECT bloom_table_create('{table}', {template}, if_not_exists => true)")
        first_removed_key = {"used_counting": 110, "used_expiring": 10}.get(table, 6001)
        absent_keys = [*range(first_removed_key, 6001, 10), *range(6001, 7001)]
        assert call_for_keys(db, "contains", table, range(1, 7001)) == sorted({*range(1, 7001)} - {*absent_keys}), table
        assert call_for_keys(db, "insert_if_absent", table, range(1, 7001)) == absent_keys, table
        assert len(find_present_keys(db, table)) == 7000, table
        if table in USED_TABLES_WITH_REMOVAL:
            assert len(call_for_keys(db, "remove", table, range(3001, 8001))) == 4000, table
            assert find_present_keys(db, table) == list(range(1, 3001)), table
            assert len(call_for_keys(db, "insert", table, range(1, 4001))) == 1000, table

    # Keys 1 to 9 were inserted twice by 0.2.0, and once more above.
    assert [len(call_for_keys(db, "remove", "used_counting", range(1, 10))) for _ in range(4)] == [9, 9, 9, 0]
    db.execute(f"SELECT bloom_table_purge('used_expiring', {INSERT_TIME} + interval '59 minutes')")
    assert find_present_keys(db, "used_expiring", delay="59 minutes") == list(range(1, 4001))
    renewed_keys = [key for key in range(1, 101) if key % 10]
    assert find_present_keys(db, "used_expiring", delay="70 minutes") == renewed_keys
    db.execute(f"SELECT bloom_table_purge('used_expiring', {INSERT_TIME} + interval '70 minutes')")
    assert find_present_keys(db, "used_expiring", delay="70 minutes") == renewed_keys


def assert_database_works(db: Session, old_database: OldDatabase) -> None:
    """Asserts that `db` returns the recorded results, including false positives, and accepts writes."""
    assert [get_version(db, extension) for extension in old_database.extensions] == [VERSION] * len(
        old_database.extensions
    )
    assert_results_unchanged(db, *VALUE_VIEWS)
    if old_database.version == "0.1.0":
        upgrade_filter_tables(db)
    else:
        assert_results_unchanged(db, "dashboard")
        assert_used_tables_work(db)
    assert_results_unchanged(db, "table_probes")
    assert_filter_tables_accept_writes(db)
    samples.assert_keys_present(db)
    assert_filter_tables_support_maintenance(db)
    # New filters record more about their key type, so only the other types have the bytes that this build writes.
    columns = "id, tokens_or_planes, registers, enums, composites, map"
    rebuilt = f"SELECT {columns} FROM samples INTERSECT SELECT {columns} FROM ({samples.BUILD_QUERY}) rebuilt"
    assert len(db.fetch_all(rebuilt)) == 3
    insert = "INSERT INTO days (users) SELECT hll_agg(i, 12) FROM generate_series(1, 9) i RETURNING estimate"
    assert db.fetch_scalar(insert) == 9


def test_old_catalog_returns_correct_results_before_update(old_database: OldDatabase) -> None:
    db = old_database.connect_to_copy()
    assert get_version(db) == old_database.version
    assert_results_unchanged(db, *VALUE_VIEWS)


def test_update_by_owner_preserves_views_and_columns(old_database: OldDatabase) -> None:
    db = old_database.connect_to_copy()
    old_database.update_extensions(db)
    assert_database_works(db, old_database)


def test_update_matches_fresh_catalog_and_runs_no_shadowing_object(
    old_database: OldDatabase, fresh_db: Session
) -> None:
    db = old_database.connect_to_copy()
    owners.create_shadowing_objects(db)
    old_database.update_extensions(db)
    updated, expected = catalog.dump_catalog(db.open_connection()), catalog.dump_catalog(fresh_db.open_connection())
    assert sorted(expected - updated) == [], "the update script lacks these"
    assert sorted(updated - expected) == [], "a fresh install lacks these"


def test_old_rows_are_rejected_by_new_table(old_database: OldDatabase) -> None:
    db = old_database.connect_to_copy()
    old_database.update_extensions(db)
    db.execute("SELECT bloom_table_upgrade('seen'), bloom_table_create('recreated', bloom_standard(1e4))")
    assert db.expect_error("INSERT INTO recreated TABLE seen")["sqlstate"] == "23514"


def test_old_dump_restores_with_same_results(old_database: OldDatabase) -> None:
    db = old_database.connect_to_new_database()
    restore_dump(db, old_database.dump)
    assert_database_works(db, old_database)


@pytest.mark.parametrize(
    ("change", "attribute"),
    [
        ("ALTER FUNCTION mine.hll_stats COST 7", "procost"),
        ("ALTER FUNCTION mine.hll_stats SUPPORT mine.pg_sketch_load", "prosupport"),
        ("REVOKE ALL ON FUNCTION mine.hll_stats FROM PUBLIC", "proacl"),
        ("COMMENT ON CAST (bytea AS mine.bloom) IS 'other'", "comment"),
        ("ALTER TYPE mine.bloom SET (STORAGE = extended)", "typstorage"),
        ("ALTER OPERATOR mine.@> (mine.bloom, anycompatible) SET (JOIN = NONE)", "oprjoin"),
        ("ALTER OPERATOR FAMILY mine.bloom_ops USING btree ADD FUNCTION 4 (mine.bloom) btequalimage(oid)", "amproc"),
        ("ALTER EXTENSION pg_sketch DROP FUNCTION mine.hll_stats", "proname"),
        ("UPDATE pg_aggregate SET aggtransspace = 7 WHERE aggfnoid = 'mine.hll_merge_agg'::regproc", "aggtransspace"),
        ("UPDATE pg_cast SET castcontext = 'e' WHERE casttarget = 'mine.bloom'::regtype", "castcontext"),
    ],
)
def test_catalog_comparison_detects_difference(fresh_db: Session, change: str, attribute: str) -> None:
    admin = fresh_db.open_connection()
    before = catalog.dump_catalog(admin)
    with admin.connection.transaction(force_rollback=True):
        admin.execute(change)
        assert attribute in {name for _, name, _ in before ^ catalog.dump_catalog(admin)}
