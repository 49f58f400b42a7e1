"""Dashboard queries under PostgreSQL's default settings."""

from dataclasses import replace

from bench import queries
from bench.measure import Bench
from tests.support.harness import Cluster

# Includes loading the tables.
BUDGET_SECONDS = 325


def run_benchmarks(bench: Bench) -> None:
    deadline = queries.compute_deadline(BUDGET_SECONDS)
    with Cluster.create(*queries.SETTINGS).start() as cluster:
        db = cluster.create_database(extensions=("pg_sketch", "hll"))
        rollups = queries.read_sql("daily_rollup", "hourly_rollup")
        schema = queries.read_sql("star_schema", "dashboard_schema") + rollups + queries.translate_to_hll(rollups)
        queries.prepare_database(db, schema)
        queries.measure_queries(replace(bench, db=db), queries.read_queries("dashboards"), deadline)
