"""The aggregates of pg_sketch_hll_compat run on the shards, and return the same bytes as on a single server."""

from collections.abc import Iterator

import pytest

from tests.support.citus import assert_distributed_matches_local, get_shard_plan
from tests.support.harness import Session

CLAUSES = ["", "GROUP BY day", "WHERE id = 7", "WHERE name IS NULL", "WHERE user_id < 0", "WHERE false"]


@pytest.fixture(scope="module")
def compat_db(db: Session) -> Iterator[Session]:
    db.execute("CREATE EXTENSION pg_sketch_hll_compat")
    db.execute("SET search_path = public, sketch_hll")
    yield db
    db.execute("RESET search_path")
    db.execute("DROP EXTENSION pg_sketch_hll_compat")


@pytest.mark.parametrize(
    "call",
    [
        "hll_add_agg(hll_hash_any(user_id))",
        "hll_add_agg(hll_hash_text(name, 123), 12, 5, -1, 1)",
        "hll_union_agg(users::hll)",
        "hll_agg(hll_hash_bigint(user_id))",
    ],
)
def test_aggregate_runs_on_shards(compat_db: Session, call: str) -> None:
    for clause in CLAUSES:
        assert_distributed_matches_local(compat_db, f"SELECT {call}::text FROM {{}} {clause}")
    for clause in ("", "GROUP BY day"):
        assert "SketchScan" in get_shard_plan(compat_db, f"SELECT hll_cardinality({call}) FROM distributed {clause}")


def test_aggregate_inside_window_function(compat_db: Session) -> None:
    query = "SELECT day, #hll_union_agg(hll_add_agg(hll_hash_any(user_id))) OVER (ORDER BY day) FROM {} GROUP BY day"
    assert_distributed_matches_local(compat_db, query)
