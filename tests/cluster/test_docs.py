"""The documentation's examples run, and its reference is complete."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.docs import CITUS_EXAMPLE_COUNT, SHARDING_PAGE, TIMESCALEDB_PAGE, extract_examples, run_example
from tests.support.harness import ROOT, Cluster, Session

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_examples(page) and page not in (SHARDING_PAGE, TIMESCALEDB_PAGE)],
    ids=lambda page: page.name,
)
def test_page_examples_return_documented_results(db: Session, page: Path, request: pytest.FixtureRequest) -> None:
    if "EXTENSION IF NOT EXISTS hll" in page.read_text():
        request.getfixturevalue("hll_db")
    for example in extract_examples(page):
        run_example(db, example)


@pytest.fixture
def shards() -> Iterator[list[Session]]:
    with Cluster.create("fsync = off").start() as east, Cluster.create("fsync = off").start() as west:
        yield [Session(east, "postgres"), Session(west, "postgres")]


def test_foreign_shard_aggregates_are_pushed_down_and_match_local_bytes(db: Session, shards: list[Session]) -> None:
    shard_example, *coordinator_examples = extract_examples(SHARDING_PAGE)[CITUS_EXAMPLE_COUNT:]
    db.execute("DROP EXTENSION pg_sketch")
    for shard in shards:
        run_example(shard, shard_example)
    for example in coordinator_examples:
        for host, shard in zip(("east.example.com", "west.example.com"), shards, strict=True):
            example = example.replace(host, str(shard.cluster.data_directory))
        run_example(db, example)

    db.execute("CREATE TABLE local AS TABLE events; SET enable_partitionwise_aggregate = on")
    for aggregate, merge in (
        ("hll_agg(user_id)", "hll_merge_agg"),
        ("hll_agg(region, 14)", "hll_merge_agg"),
        ("bloom_agg(user_id, bloom_standard(1e5))", "bloom_merge_agg"),
        ("bloom_agg(user_id, bloom_counting(1e5))", "bloom_merge_agg"),
        ("ttl_filter_agg(user_id, '2030-01-01', ttl_filter_new('1 day'))", "ttl_filter_merge_agg"),
    ):
        by_key = f"SELECT {aggregate} FROM events GROUP BY region"
        for parts in (by_key, f"SELECT {aggregate} FROM events_east UNION ALL SELECT {aggregate} FROM events_west"):
            query = f"SELECT {merge}(part) FROM ({parts}) parts(part)"
            plan = db.explain_query(query, "ANALYZE, VERBOSE, COSTS OFF")
            assert len(re.findall(r"Remote SQL: SELECT .*_agg\(", plan)) == 2, plan
            assert len(re.findall(r"Foreign Scan .* rows=1(\.00)? ", plan)) == 2, plan
            assert db.fetch_scalar(query) == db.fetch_scalar(f"SELECT {aggregate} FROM local")


def test_every_public_object_is_in_the_reference(db: Session) -> None:
    objects = db.fetch_all("""
        SELECT o.type, o.identity, obj_description(objid, classid::regclass::text)
        FROM pg_depend, pg_identify_object(classid, objid, 0) o
        WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_sketch')
            AND o.type <> 'operator family' AND o.identity NOT LIKE '%[]'
    """)
    assert [identity for _, identity, comment in objects if not comment] == []
    reference = "".join(page.read_text() for page in PAGES[1:]).replace("\\|", "|")
    patterns = {"function": r"`{}\(", "aggregate": r"`{}\(", "type": "`{}`", "operator": r"`(\w+ )?{}( \w+)?`"}
    public = {
        (kind, identity.removeprefix("public.").split("(")[0])
        for kind, identity, comment in objects
        if kind in patterns and not comment.startswith("support function")
    }
    assert len(public) > 70
    assert [name for kind, name in public if not re.search(patterns[kind].format(re.escape(name)), reference)] == []

    index = (ROOT / "docs/reference.md").read_text()
    assert [name for kind, name in public if kind in ("function", "aggregate") and f"`{name}`" not in index] == []


def test_every_public_companion_function_is_in_the_index() -> None:
    sql = "".join(path.read_text() for path in (ROOT / "companion").glob("*.sql"))
    comments = re.findall(r"COMMENT ON (?:FUNCTION|AGGREGATE) sketch_hll\.(\w+)[^;]*?\sIS\s+'([^']*)", sql)
    internal_prefixes = ("support function", "I/O", "implementation of")
    names = {name for name, comment in comments if not comment.startswith(internal_prefixes)}
    assert len(names) > 30
    index = (ROOT / "docs/reference.md").read_text()
    assert sorted(name for name in names if f"`{name}`" not in index) == []


@pytest.mark.parametrize(
    ("query", "sqlstate"),
    [
        ("SELECT bloom_agg(i, bloom_standard(9)) FROM generate_series(1, 999) i", "54000"),
        ("SELECT hll_insert(hll_agg(1), current_date)", "42804"),
        ("SELECT hll_insert(hll_agg(1), 'one'::text)", "22P02"),
        ("SELECT '\\x5301'::bytea::sketch", "22P03"),
        ("SELECT hll_new(99)", "22023"),
    ],
)
def test_error_has_documented_sqlstate(db: Session, query: str, sqlstate: str) -> None:
    assert db.expect_error(query)["sqlstate"] == sqlstate
    assert f"| `{sqlstate}` |" in (ROOT / "docs/reference.md").read_text()


def test_metadata_and_changelog_versions_match_extension(db: Session) -> None:
    meta, version = (
        json.loads((ROOT / "META.json").read_text()),
        db.fetch_scalar("SELECT extversion FROM pg_extension WHERE extname = 'pg_sketch'"),
    )
    assert meta["version"] == version
    available = db.fetch_all("SELECT name, default_version FROM pg_available_extensions WHERE name LIKE 'pg_sketch%'")
    assert {name: provided["version"] for name, provided in meta["provides"].items()} == dict(available)
    assert f"## {version}\n" in (ROOT / "CHANGELOG.md").read_text()
