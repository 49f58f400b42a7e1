"""Times the queries of a SQL file with the fused scan and with each baseline, within a time budget."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from math import hypot, isclose, sqrt
from pathlib import Path
from statistics import fmean
from typing import Any

from bench.measure import FULL_ROW_COUNT, ROW_COUNT, Bench
from bench.results import HLL_LABEL, STANDARD_PLAN_LABEL, Measurement, Result
from tests.support.fused_scan import FUSED_SCAN_NODE
from tests.support.harness import Session

SQL_DIRECTORY = Path(__file__).with_name("sql")
EVENT_COUNT = ROW_COUNT // 5
# `max_wal_size` avoids checkpoints during loading. No setting of the planner or the executor is changed.
SETTINGS = ("max_wal_size = 16GB", "timezone = 'UTC'")
FUSED_LABEL = "pg_sketch"
MAX_ROUND_COUNT = 15
# A baseline that takes longer is timed once.
MAX_REPEATED_BASELINE_SECONDS = 3
# Six standard errors of the difference between the two estimators at precision 11.
RELATIVE_TOLERANCE = 6 * hypot(0.649, 1.04) / sqrt(2048)
QUERY_PATTERN = re.compile(r"^-- (\w+) \((\w+)(, exempt)?\): (.+)\n(.+);$", re.MULTILINE)

Rows = list[tuple[Any, ...]]


@dataclass
class Baseline:
    """A statement or an engine that only some queries are compared with."""

    fetch_rows: Callable[[], Rows]
    # Takes pg_sketch's rows and the baseline's rows.
    are_results_consistent: Callable[[Rows, Rows], bool]


@dataclass
class Query:
    name: str
    query_class: str
    is_exempt: bool
    description: str
    sql: str
    # Either HLL_LABEL or a key of `extra_baselines`.
    competitor: str = HLL_LABEL
    extra_baselines: dict[str, Baseline] = field(default_factory=dict)
    samples: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def next_variants(self) -> list[str]:
        """The variants that the next round runs."""
        baselines = dict.fromkeys([STANDARD_PLAN_LABEL, self.competitor, *self.extra_baselines])
        return [
            FUSED_LABEL,
            *(label for label in baselines if min(self.samples[label], default=0) <= MAX_REPEATED_BASELINE_SECONDS),
        ]

    @property
    def next_round_seconds(self) -> float:
        """The expected duration of the next round, including its warm-up."""
        return sum(fmean(self.samples[variant]) for variant in [FUSED_LABEL, *self.next_variants])

    @property
    def round_count(self) -> int:
        return len(self.samples[FUSED_LABEL])

    @property
    def elapsed_seconds(self) -> float:
        return sum(map(sum, self.samples.values()))


def read_sql(*names: str) -> str:
    sql = "".join((SQL_DIRECTORY / f"{name}.sql").read_text() for name in names)
    return sql.replace("{rows}", str(EVENT_COUNT))


def read_queries(name: str) -> list[Query]:
    return [
        Query(query_name, query_class, bool(exempt), description, sql)
        for query_name, query_class, exempt, description, sql in QUERY_PATTERN.findall(read_sql(name))
    ]


def translate_to_hll(sql: str) -> str:
    """Returns the equivalent statement for postgresql-hll, whose tables of sketches have the prefix `hll_`."""
    argument = r"\((coalesce\([^)]*\)|[\w.]+)\)"
    sql = re.sub(rf"hll_count{argument}( FILTER \([^)]*\))?", r"hll_estimate(hll_agg(\1)\2)", sql)
    sql = re.sub(rf"hll_agg{argument}", r"hll_add_agg(hll_hash_bigint(\1))", sql)
    sql = sql.replace("hll_merge_agg", "hll_union_agg").replace("hll_estimate", "hll_cardinality")
    return re.sub(r"\b(daily|hourly|by_site)\b", r"hll_\1", sql)


def compute_deadline(budget_seconds: float) -> float:
    """Returns the monotonic time at which a section must end. A trial run has a proportionally smaller budget."""
    return time.monotonic() + budget_seconds * ROW_COUNT / FULL_ROW_COUNT


def prepare_database(db: Session, schema: str) -> None:
    """Creates the tables, and leaves them in the operating system's cache with no dirty buffers."""
    db.execute(read_sql("events"))
    db.execute(schema)
    db.execute("VACUUM ANALYZE")
    db.execute("CHECKPOINT")
    # Loads the library, and with it the planner hooks.
    db.execute("SELECT hll_new()")


def run_variant(db: Session, query: Query, variant: str) -> tuple[float, Rows]:
    """Returns the elapsed seconds and the result. A write is rolled back, and its result is read from its target."""
    db.execute(f"SET pg_sketch.enable_fused_scan = {variant != STANDARD_PLAN_LABEL}")
    if baseline := query.extra_baselines.get(variant):
        start_time = time.perf_counter()
        rows = baseline.fetch_rows()
        return time.perf_counter() - start_time, rows
    translate = translate_to_hll if variant == HLL_LABEL else str
    sql = translate(query.sql)
    target = re.match(r"(?:INSERT INTO|MERGE INTO|CREATE MATERIALIZED VIEW) (\w+)", sql)
    with db.connection.transaction(force_rollback=True):
        start_time = time.perf_counter()
        cursor = db.connection.execute(sql)
        seconds = time.perf_counter() - start_time
        if target:
            totals = f"SELECT day, count(*), hll_estimate(hll_merge_agg(users)) FROM {target[1]} GROUP BY 1"
            cursor = db.connection.execute(translate(totals))
        rows = cursor.fetchall()
    if target and not sql.startswith("CREATE"):
        # Dead rows would slow the next run.
        db.execute(f"VACUUM {target[1]}")
    return seconds, rows


def are_estimates_close(query: Query, rows: Rows, hll_rows: Rows) -> bool:
    """Returns whether the estimates agree within the tolerance, and all other columns are equal."""
    if not rows or len(rows) != len(hll_rows):
        return False
    # An estimate is a bigint in pg_sketch, and a float8 in postgresql-hll.
    estimate_columns = {
        column
        for row, hll_row in zip(rows, hll_rows, strict=True)
        for column, value in enumerate(row)
        if isinstance(value, int) and isinstance(hll_row[column], float)
    }

    def get_key(row: tuple[Any, ...]) -> str:
        return repr([value for column, value in enumerate(row) if column not in estimate_columns])

    # A ranking by estimate can select different groups on each side, so its rows are compared by rank.
    if "ORDER BY 2 DESC" not in query.sql:
        rows, hll_rows = sorted(rows, key=get_key), sorted(hll_rows, key=get_key)
        if list(map(get_key, rows)) != list(map(get_key, hll_rows)):
            return False
    return all(
        isclose(row[column] or 0, hll_row[column] or 0, rel_tol=RELATIVE_TOLERANCE)
        for row, hll_row in zip(rows, hll_rows, strict=True)
        for column in estimate_columns
    )


def describe_mismatch(query: Query, rows: dict[str, Rows]) -> str | None:
    if Counter(rows[FUSED_LABEL]) != Counter(rows[STANDARD_PLAN_LABEL]):
        return "result differs from the standard plan's"
    if HLL_LABEL in rows and not are_estimates_close(query, rows[FUSED_LABEL], rows[HLL_LABEL]):
        return "result differs from postgresql-hll's"
    for label, baseline in query.extra_baselines.items():
        if not baseline.are_results_consistent(rows[FUSED_LABEL], rows[label]):
            return f"result is inconsistent with baseline {label!r}"
    return None


def run_round(db: Session, query: Query) -> dict[str, Rows]:
    """Times each variant once, after a warm-up that loads the query's pages. The order rotates between rounds."""
    run_variant(db, query, FUSED_LABEL)
    variants = query.next_variants
    offset = query.round_count % len(variants)
    rows = {}
    for variant in variants[offset:] + variants[:offset]:
        seconds, rows[variant] = run_variant(db, query, variant)
        query.samples[variant].append(seconds)
    return rows


def measure_queries(bench: Bench, queries: list[Query], deadline: float) -> None:
    """Runs one round of every query, and then shares the time until `deadline` equally among the queries."""
    details = {}
    for query in queries:
        bench.db.execute("RESET pg_sketch.enable_fused_scan")
        details[query.name] = {
            "description": query.description,
            "is_exempt": query.is_exempt,
            "is_fused": FUSED_SCAN_NODE in bench.db.explain_query(query.sql),
            "mismatch": describe_mismatch(query, run_round(bench.db, query)),
        }
        print(f"{query.name}: first round took {query.elapsed_seconds:.2f} s", flush=True)

    def can_repeat(query: Query) -> bool:
        end_time = time.monotonic() + query.next_round_seconds
        return query.round_count < MAX_ROUND_COUNT and end_time < deadline

    while candidates := list(filter(can_repeat, queries)):
        run_round(bench.db, min(candidates, key=lambda query: query.round_count * query.next_round_seconds))

    for query in queries:
        baselines = {variant: Measurement(samples) for variant, samples in query.samples.items()}
        measured = baselines.pop(FUSED_LABEL)
        bench.add_result(
            Result(query.query_class, query.name, measured, baselines, query.competitor, details=details[query.name])
        )
