"""Compares a standard, a scalable and an expiring filter table with one table that has a uuid primary key.

All four tables get the same keys, and each workload runs on them in turn. Key i is `md5(i)`, so the order is random.
"""

import re
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace

from bench.measure import ROW_COUNT, Bench, scale_count
from bench.results import Measurement, Unit
from tests.support.harness import Cluster, Session, get_bindir, get_sandbox_directory, run_command

BASELINE = "a uuid primary key"
BASELINE_TABLE = "exact"
# The workloads after the fill take the standard table past its capacity.
TEMPLATES = {
    "standard": "bloom_standard({key_count}, when_full => 'degrade', key_type => 'uuid')",
    "scalable": "bloom_scalable(1000, key_type => 'uuid')",
    "expiring": "ttl_filter_new('1 day', key_type => 'uuid'), {key_count}",
}
TABLES = (*TEMPLATES, BASELINE_TABLE)
LARGE_BATCH_SIZE, SMALL_BATCH_SIZE = 10_000, 100
SMALL_KEY_COUNT = min(100_000, ROW_COUNT)
ROUND_COUNT = 3
# Under these settings no checkpoint occurs, and no commit waits for the disk.
IN_MEMORY_SETTINGS = {"shared_buffers": "2GB", "max_wal_size": "16GB", "synchronous_commit": "off"}


@dataclass(frozen=True)
class Statements:
    """One operation on a filter table, whose name is `{table}`, and on the primary key. `{keys}` is the input."""

    filter_table: str
    primary_key: str

    def format_for_table(self, table: str, keys: str) -> str:
        return (self.primary_key if table == BASELINE_TABLE else self.filter_table).format(table=table, keys=keys)


INSERT_BATCH = Statements(
    "PERFORM bloom_table_insert_all('{table}', {keys})",
    "INSERT INTO exact SELECT unnest({keys}) ON CONFLICT DO NOTHING",
)
LOOK_UP_BATCH = Statements(
    "PERFORM bloom_table_contains_each('{table}', {keys})", "PERFORM count(*) FROM exact WHERE id = ANY ({keys})"
)
INSERT_PER_ROW = Statements(
    "PERFORM count(bloom_table_insert('{table}', key)) FROM unnest({keys}) key", INSERT_BATCH.primary_key
)
LOOK_UP_PER_ROW = Statements(
    "PERFORM count(*) FROM unnest({keys}) key WHERE bloom_table_contains('{table}', key)",
    "PERFORM count(*) FROM unnest({keys}) key WHERE EXISTS (SELECT FROM exact WHERE id = key)",
)
INSERT_ONE = Statements(
    "SELECT bloom_table_insert('{table}', {keys})", "INSERT INTO exact VALUES ({keys}) ON CONFLICT DO NOTHING"
)
LOOK_UP_ONE = Statements(
    "SELECT bloom_table_contains('{table}', {keys})", "SELECT EXISTS (SELECT FROM exact WHERE id = {keys})"
)


@dataclass
class Comparison:
    """Runs workloads on tables that are filled with keys 1 to `key_count`, and collects the costs for each key."""

    db: Session
    key_count: int
    next_key_index: int = 1
    samples: dict[tuple[str, Unit], dict[str, list[float]]] = field(default_factory=dict)

    def add_sample(self, label: str, table: str, value: float, unit: Unit = "seconds") -> None:
        self.samples.setdefault((label, unit), defaultdict(list))[table].append(value)

    def record_results(self, bench: Bench, placeholder: str) -> None:
        """Records means instead of minimums, because only some writes trigger compaction."""
        bench = replace(bench, table=placeholder)
        for (label, unit), samples in self.samples.items():
            reference = Measurement(samples[BASELINE_TABLE], unit, "mean")
            for kind in TEMPLATES:
                measured = Measurement(samples[kind], unit, "mean")
                bench.record_comparison(label, measured, reference, BASELINE, setting=kind.capitalize())
        self.samples = {}

    def allocate_new_keys(self, key_count: int) -> int:
        """Returns the first of `key_count` consecutive key indexes that no table has."""
        self.next_key_index += key_count
        return self.next_key_index - key_count

    def generate_batches(self, batch_count: int, batch_size: int, is_insert: bool) -> None:
        """Generates keys in advance, so that the timings exclude that. Half of the keys of a lookup are present."""
        if is_insert:
            key_index = f"{self.allocate_new_keys(batch_count * batch_size)} + i"
        else:
            key_index = f"ceil((2 * random() - 1) * {self.key_count})::bigint"
        self.db.execute(f"""
            CREATE TEMP TABLE IF NOT EXISTS batches (number int PRIMARY KEY, keys uuid[]);
            ALTER TABLE batches ALTER keys SET STORAGE EXTERNAL;
            TRUNCATE batches;
            INSERT INTO batches SELECT i / {batch_size}, array_agg(md5(({key_index})::text)::uuid)
            FROM generate_series(0, {batch_count * batch_size - 1}) i GROUP BY 1
        """)

    def run_batches(self, statements: Statements, table: str, batch_count: int) -> tuple[float, float]:
        """Runs a transaction for each batch, in a loop on the server. Returns the seconds and the bytes of WAL."""
        statement = statements.format_for_table(table, "(SELECT keys FROM batches WHERE number = n)::uuid[]")
        start_lsn, start_time = self.db.fetch_scalar("SELECT pg_current_wal_insert_lsn()"), time.perf_counter()
        self.db.execute(f"DO $$BEGIN FOR n IN 0..{batch_count - 1} LOOP {statement}; COMMIT; END LOOP; END$$")
        seconds = time.perf_counter() - start_time
        return seconds, float(self.db.fetch_scalar("SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", start_lsn))

    def measure_large_inserts(self, key_count: int) -> None:
        """Uses a statement for each batch, since a backend reports dead rows to autovacuum only between statements."""
        costs = defaultdict(list)
        batch_count = max(1, key_count // LARGE_BATCH_SIZE)
        for _ in range(batch_count):
            self.generate_batches(1, LARGE_BATCH_SIZE, is_insert=True)
            for table in TABLES:
                costs[table].append(self.run_batches(INSERT_BATCH, table, 1))
        for table in TABLES:
            seconds, wal_bytes = (
                sum(cost) / batch_count / LARGE_BATCH_SIZE for cost in zip(*costs[table], strict=True)
            )
            self.add_sample(f"Inserts in batches of {LARGE_BATCH_SIZE:,}", table, seconds)
            self.add_sample("WAL for those inserts", table, wal_bytes, "bytes")

    def measure_fill(self) -> None:
        self.next_key_index = 1
        self.db.execute(f"DROP TABLE IF EXISTS {', '.join(TABLES)}; CREATE TABLE exact (id uuid PRIMARY KEY)")
        for kind, template in TEMPLATES.items():
            self.db.execute(f"SELECT bloom_table_create('{kind}', {template.format(key_count=self.key_count)})")
        self.measure_large_inserts(self.key_count)
        for table in TABLES:
            disk_bytes = self.db.fetch_scalar("SELECT pg_total_relation_size(%s)", table)
            self.add_sample("Whole size on disk, right after the fill", table, disk_bytes, "bytes")

    def measure_batches(self, label: str, statements: Statements, batch_count: int, batch_size: int) -> None:
        self.generate_batches(batch_count, batch_size, is_insert=statements in (INSERT_BATCH, INSERT_PER_ROW))
        for table in TABLES:
            seconds, _ = self.run_batches(statements, table, batch_count)
            self.add_sample(label, table, seconds / (batch_count * batch_size))

    def measure_single_calls(self, label: str, statements: Statements, client_count: int, call_count: int) -> None:
        if statements == INSERT_ONE:
            first_index = self.allocate_new_keys(call_count)
            key_index = f"{first_index} + :call * {client_count} + :client_id"
        else:
            key_index = f"random({-self.key_count}, {self.key_count})"
        script = get_sandbox_directory() / "pgbench.sql"
        options = ("-n", "-Mprepared", "-Dcall=-1", f"-c{client_count}", f"-j{min(2, client_count)}", "-f", script)
        for table in TABLES:
            statement = statements.format_for_table(table, "md5(:key::text)::uuid")
            script.write_text(f"\\set call :call + 1\n\\set key {key_index}\n{statement}")
            transactions = f"-t{max(1, call_count // client_count)}"
            output = run_command(get_bindir() / "pgbench", *options, transactions, self.db.get_conninfo())
            self.add_sample(label, table, 1 / float(re.findall(r"tps = ([\d.]+)", output)[0]))

    def measure_round(self, call_count: int) -> None:
        """Runs each workload but the large inserts. One client makes `call_count` single calls."""
        self.measure_batches(f"Lookups in batches of {LARGE_BATCH_SIZE:,}", LOOK_UP_BATCH, 10, LARGE_BATCH_SIZE)
        for operation, batch, per_row, single in (
            ("Lookups", LOOK_UP_BATCH, LOOK_UP_PER_ROW, LOOK_UP_ONE),
            ("Inserts", INSERT_BATCH, INSERT_PER_ROW, INSERT_ONE),
        ):
            self.measure_batches(f"{operation} in batches of {SMALL_BATCH_SIZE}", batch, 100, SMALL_BATCH_SIZE)
            self.measure_batches(
                f"{operation}, one call for each of {LARGE_BATCH_SIZE:,} rows", per_row, 1, LARGE_BATCH_SIZE
            )
            self.measure_single_calls(f"{operation}, single calls from one client", single, 1, call_count)
            self.measure_single_calls(f"{operation}, single calls from eight clients", single, 8, 2 * call_count)


def run_benchmarks(bench: Bench) -> None:
    # A trial run makes few single calls, whose number does not otherwise depend on the size of the tables.
    call_count = max(40, scale_count(5000))
    cluster = Cluster.create(
        "jit = off", "max_parallel_workers_per_gather = 0", "session_preload_libraries = pg_sketch"
    )
    overrides = cluster.data_directory / "postgresql.auto.conf"
    overrides.write_text("".join(f"{name} = {value}\n" for name, value in IN_MEMORY_SETTINGS.items()))
    with cluster.start():
        small = Comparison(cluster.create_database(), SMALL_KEY_COUNT)
        for _ in range(ROUND_COUNT):
            small.measure_fill()
            small.measure_round(call_count)
        small.record_results(bench, "small_filter_tables")

        large = Comparison(small.db, ROW_COUNT)
        large.measure_fill()
        for _ in range(ROUND_COUNT):
            large.measure_round(call_count)
        large.record_results(bench, "filter_tables")

    # The restart keeps the large tables, which are slow to fill.
    overrides.write_text("")
    with cluster.start():
        large.db = Session(cluster, large.db.database)
        for _ in range(2):
            large.db.execute("CHECKPOINT")
            large.measure_large_inserts(ROW_COUNT // 20)
            large.measure_round(call_count // 5)
        large.record_results(bench, "filter_tables_with_default_settings")
