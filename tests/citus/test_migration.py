"""Converting an hll column of a distributed table."""

import pytest

from tests.support.citus import start_citus_cluster


def test_distributed_column_converts_on_every_shard() -> None:
    with start_citus_cluster() as db:
        if not db.has_extension("hll"):
            pytest.skip("postgresql-hll is not installed for this PostgreSQL")
        for statement in (
            "CREATE EXTENSION hll",
            "CREATE EXTENSION pg_sketch_hll_bridge",
            "SET search_path = public, sketch_hll",
            "CREATE TABLE daily (day int, users hll DEFAULT hll_empty())",
            "INSERT INTO daily SELECT i % 10, hll_add_agg(hll_hash_integer(i)) FROM generate_series(1, 100) i GROUP BY 1",
            "SELECT create_distributed_table('daily', 'day')",
            "CREATE VIEW total AS SELECT #hll_union_agg(users) AS uniques FROM daily",
            "SELECT hll_convert_column('daily', 'users')",
            "INSERT INTO daily VALUES (11)",
            "UPDATE daily SET users = users || hll_hash_integer(150)",
            "DROP EXTENSION pg_sketch_hll_bridge, hll",
        ):
            db.execute(statement)
        assert db.fetch_scalar("TABLE total") == 101
        assert db.expect_error("INSERT INTO daily VALUES (12, hll_insert(NULL, 1))")["sqlstate"] == "42804"
