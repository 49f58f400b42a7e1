"""Converting postgresql-hll's data in hypertables and continuous aggregates."""

import re

import pytest

from tests.support.docs import run_example
from tests.support.harness import ROOT, Session

CREATE_HISTORY = """
    CREATE EXTENSION pg_sketch_hll_bridge CASCADE;
    SET search_path = public, sketch_hll;
    CREATE TABLE events (ts timestamptz NOT NULL, user_id bigint);
    SELECT create_hypertable('events', by_range('ts', interval '1 day'));
    INSERT INTO events SELECT timestamptz '2020-01-01' + i * interval '1 hour', i FROM generate_series(1, 100) i;
    CREATE MATERIALIZED VIEW visits WITH (timescaledb.continuous) AS
    SELECT time_bucket('1 day', ts) AS day, hll_add_agg(hll_hash_bigint(user_id)) AS users FROM events GROUP BY 1;
    SELECT drop_chunks('events', older_than => timestamptz '2020-01-04');
    CREATE TABLE rollup (day timestamptz NOT NULL, users hll DEFAULT hll_empty());
    SELECT create_hypertable('rollup', by_range('day'));
    INSERT INTO rollup TABLE visits;
    ALTER TABLE rollup SET (timescaledb.compress);
    SELECT compress_chunk(chunk) FROM show_chunks('rollup') chunk;
"""
COMPRESSION_STATES = "SELECT is_compressed FROM timescaledb_information.chunks WHERE hypertable_name = 'rollup'"


def test_compressed_hypertable_and_continuous_aggregate_keep_history(db: Session) -> None:
    if not db.has_extension("hll"):
        pytest.skip("postgresql-hll is not installed for this PostgreSQL")
    run_example(db, CREATE_HISTORY)
    db.execute(f"SET search_path = public, sketch_hll; ALTER DATABASE {db.database} SET search_path FROM CURRENT")
    assert db.fetch_all("SELECT * FROM hll_list_dependents()") == [
        ("continuous aggregate", "public.visits"),
        ("default value", "for public.rollup.users"),
        ("hypertable column", "public.rollup.users"),
    ]
    expected = db.fetch_all("SELECT day, #users FROM visits ORDER BY day")
    assert db.expect_error("SELECT hll_convert_column('visits', 'users')")["sqlstate"] == "42809"

    db.execute("""
        CREATE MATERIALIZED VIEW weekly WITH (timescaledb.continuous) AS
        SELECT time_bucket('7 days', day), #hll_union_agg(users) AS uniques FROM rollup GROUP BY 1 WITH NO DATA
    """)
    detail = db.expect_error("SELECT hll_convert_column('rollup', 'users')")["message_detail"]
    assert detail.endswith(": continuous aggregate public.weekly.")
    db.execute("DROP MATERIALIZED VIEW weekly; SELECT hll_convert_column('rollup', 'users')")
    assert db.fetch_all(COMPRESSION_STATES) == [(True,), (True,)]

    (recipe,) = re.findall(r"```pgsql\n(.*?)```", (ROOT / "docs/migration.md").read_text(), re.DOTALL)
    run_example(db, recipe)
    db.execute("DROP EXTENSION pg_sketch_hll_bridge, hll; CREATE EXTENSION pg_sketch_hll_compat")
    for relation in ("rollup", "visits"):
        assert db.fetch_all(f"SELECT day, #users FROM {relation} ORDER BY day") == expected
    assert db.expect_error("INSERT INTO rollup SELECT '2020-01-02', hll_agg(1)")["sqlstate"] == "42804"
    assert db.fetch_scalar("INSERT INTO rollup VALUES ('2021-01-01') RETURNING #users") == 0

    db.execute("INSERT INTO events VALUES ('2020-01-06', 1), ('2020-01-06', 101)")
    db.execute("CALL refresh_continuous_aggregate('visits_recent', NULL, NULL)")
    assert db.fetch_scalar("SELECT #hll_union_agg(users) FROM visits") == 101
