"""A filter table exists only on the coordinator, so a shard's query cannot use it."""

from collections.abc import Iterator

import pytest

from tests.support.harness import Session


@pytest.fixture(autouse=True)
def create_tables(db: Session) -> Iterator[None]:
    db.execute("CREATE TABLE page_hits (id bigint, user_id bigint)")
    db.execute("SELECT create_distributed_table('page_hits', 'id', shard_count => 2)")
    db.execute("INSERT INTO page_hits SELECT i, mod(i, 200) FROM generate_series(1, 2000) i")
    db.execute("SELECT bloom_table_insert(bloom_table_create('seen', bloom_standard(1e4, 1e-6)), 5)")
    yield
    db.execute("DROP TABLE page_hits, seen")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM page_hits WHERE bloom_table_contains('seen', user_id)",
        "SELECT bloom_table_contains('seen', user_id) FROM page_hits",
        "SELECT count(*) FROM page_hits WHERE bloom_table_insert('seen', user_id)",
    ],
)
def test_error_shows_coordinator_form(db: Session, query: str) -> None:
    assert "AS MATERIALIZED" in db.expect_error(query)["message_hint"]


def test_calls_on_coordinator_succeed(db: Session) -> None:
    count_hits = "WITH h AS MATERIALIZED (SELECT user_id FROM page_hits) SELECT count(*) FROM h WHERE"
    assert db.fetch_scalar(f"{count_hits} bloom_table_contains('seen', user_id)") == 10
    assert db.fetch_scalar(f"{count_hits} bloom_table_insert('seen', user_id) AND user_id < 10") == 9
    assert db.fetch_scalar("SELECT bloom_table_contains('seen', max(user_id)) FROM page_hits") is False


def test_write_joins_reference_table(db: Session) -> None:
    db.execute("CREATE TABLE members AS SELECT generate_series(1, 20) AS id; SELECT create_reference_table('members')")
    new_members = "members a JOIN members b ON a.id = b.id + 10 WHERE bloom_table_insert('seen', a.id)"
    assert db.fetch_scalar(f"SELECT count(*) FROM {new_members}") == 10
    assert db.fetch_scalar("SELECT count(*) FROM members WHERE bloom_table_contains('seen', id)") == 11
    db.execute("DROP TABLE members")
