"""Distinct counts over joins under PostgreSQL's default settings, with DuckDB as an additional baseline."""

import operator
import re
from dataclasses import replace

import duckdb

from bench import duckdb_copy, queries
from bench.measure import Bench
from bench.queries import Baseline, Query, Rows
from bench.results import DUCKDB_LABEL, SEMI_JOIN_LABEL, SUBQUERY_FORM_LABEL
from tests.support.harness import Cluster, Session

# Includes loading the tables.
BUDGET_SECONDS = 225
DUCKDB_TABLES = (
    *("events", "first_events", "product_views", "users", "sites", "campaigns"),
    *("calendar", "countries", "pages", "sessions", "products"),
)
SEMI_JOIN = "SELECT count(*) FROM events WHERE user_id IN (SELECT id FROM users WHERE plan = 'free')"
# The filters accept at most 1% of the other users, who have fewer events than the members. This allows twice that.
MAX_FALSE_POSITIVE_SHARE = 0.02


def is_within_false_positive_bound(rows: Rows, exact_rows: Rows) -> bool:
    ((count,),), ((exact_count,),) = rows, exact_rows
    return bool(exact_count <= count <= exact_count * (1 + MAX_FALSE_POSITIVE_SHARE))


def have_equal_row_counts(rows: Rows, baseline_rows: Rows) -> bool:
    return len(rows) == len(baseline_rows)


def add_baselines(query: Query, db: Session, copy: duckdb.DuckDBPyConnection) -> None:
    if query.query_class == "filter_joins":
        subquery_form = re.sub(r", (\w+) WHERE \1\.f", r" WHERE (SELECT f FROM \1)", query.sql)
        query.competitor = SEMI_JOIN_LABEL
        query.extra_baselines = {
            SEMI_JOIN_LABEL: Baseline(lambda: db.fetch_all(SEMI_JOIN), is_within_false_positive_bound),
            SUBQUERY_FORM_LABEL: Baseline(lambda: db.fetch_all(subquery_form), operator.eq),
            DUCKDB_LABEL: Baseline(lambda: copy.execute(SEMI_JOIN).fetchall(), is_within_false_positive_bound),
        }
    # DuckDB has no aggregate that merges sketches.
    elif "hll_merge_agg" not in query.sql:
        sql = query.sql.replace("hll_count", "approx_count_distinct")
        query.extra_baselines = {DUCKDB_LABEL: Baseline(lambda: copy.execute(sql).fetchall(), have_equal_row_counts)}


def run_benchmarks(bench: Bench) -> None:
    deadline = queries.compute_deadline(BUDGET_SECONDS)
    bench.data.versions[DUCKDB_LABEL] = duckdb.__version__
    with Cluster.create(*queries.SETTINGS).start() as cluster:
        db = cluster.create_database(extensions=("pg_sketch", "hll"))
        rollup = queries.read_sql("daily_rollup")
        schema = queries.read_sql("star_schema", "join_schema") + rollup + queries.translate_to_hll(rollup)
        queries.prepare_database(db, schema)
        with duckdb_copy.copy_database(db, DUCKDB_TABLES, views=["fct_events"]) as copy:
            join_queries = queries.read_queries("joins")
            for query in join_queries:
                add_baselines(query, db, copy)
            queries.measure_queries(replace(bench, db=db), join_queries, deadline)
