"""The DataSketches, Trino and Redis templates handle each SQL type, database encoding and misspelled `hashed_as`."""

import pytest

from tests.support.fused_scan import assert_fused_result_matches
from tests.support.harness import Session

TEXT_CLASSES = ["datasketches text", "datasketches utf16", "trino text", "redis"]
INTEGER_CLASSES = ["datasketches bigint", "datasketches double precision", "trino bigint", "redis"]


def fetch_sketch(db: Session, hashed_as: str, key: str) -> bytes:
    return bytes(db.fetch_scalar(f"SELECT hll_agg({key}, hll_new(12, '{hashed_as}'))::bytea"))


def test_domains_and_enums_hash_as_their_values(db: Session) -> None:
    db.execute("""
        CREATE DOMAIN user_id AS integer; CREATE DOMAIN amount AS numeric(9, 2); CREATE DOMAIN code AS char(7);
        CREATE TYPE color AS ENUM ('red')
    """)
    for hashed_as in INTEGER_CLASSES:
        for key in ("(-42)::user_id", "(-42)::amount"):
            assert fetch_sketch(db, hashed_as, key) == fetch_sketch(db, hashed_as, "-42::bigint"), (hashed_as, key)
    for hashed_as in TEXT_CLASSES:
        for key in ("'red'::code", "'red'::color"):
            assert fetch_sketch(db, hashed_as, key) == fetch_sketch(db, hashed_as, "'red'::text"), (hashed_as, key)


def test_latin1_text_hashes_as_in_utf8(db: Session) -> None:
    latin1_db = db.cluster.create_database("ENCODING 'LATIN1' LOCALE 'C'")
    for hashed_as in TEXT_CLASSES:
        for key in ("chr(233)", "chr(233)::name", "chr(233)::char(3)"):
            assert fetch_sketch(latin1_db, hashed_as, key) == fetch_sketch(db, hashed_as, key), (hashed_as, key)


def test_spilled_groups_skip_empty_strings(db: Session) -> None:
    db.execute("""
        CREATE TABLE t AS SELECT i % 5003 AS g, CASE WHEN i % 3 = 0 THEN '' ELSE 'user' || i END AS name
        FROM generate_series(1, 20000) i;
        ANALYZE t; SET work_mem = '64kB'; SET enable_sort = off
    """)
    query = "SELECT g, hll_agg(name, hll_new(12, 'datasketches text'))::text FROM t GROUP BY g ORDER BY g"
    assert "Disk" in db.explain_query(query, "ANALYZE")
    assert_fused_result_matches(db, query)


@pytest.mark.parametrize(
    ("hashed_as", "expected_name"),
    [
        ("datasketches", "'datasketches text'"),
        ("datasketches integer", "'datasketches bigint'"),
        (" Spark ", "'datasketches bigint'"),
        ("druid string", "'datasketches utf16'"),
        ("trino uuid", "'trino text'"),
        ("presto bigint", "'trino bigint'"),
        ("redis text", "'redis'"),
    ],
)
def test_unknown_hashed_as_lists_the_names_of_its_system(db: Session, hashed_as: str, expected_name: str) -> None:
    hint = db.expect_error(f"SELECT hll_new(12, '{hashed_as}')")["message_hint"]
    assert expected_name in hint
    assert "'other'" not in hint


@pytest.mark.parametrize(
    ("hashed_as", "key", "expected_sqlstate"),
    [
        ("datasketches bigint", "'one'", "22P02"),
        ("trino bigint", "''", "22P02"),
        ("trino double precision", "'one'", "22P02"),
        ("datasketches bigint", "1.5", "42804"),
        ("trino double precision", "1e400", "42804"),
    ],
)
def test_invalid_key_has_documented_sqlstate(db: Session, hashed_as: str, key: str, expected_sqlstate: str) -> None:
    assert db.expect_error(f"SELECT hll_insert(hll_new(12, '{hashed_as}'), {key})")["sqlstate"] == expected_sqlstate
