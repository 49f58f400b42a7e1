"""`make bench`: runs sections, saves each one's samples in bench/data, and renders docs/benchmark.md.

`ONLY="a b"` selects sections. `BENCH_ROWS=100000` makes a trial run on smaller main tables, which writes its data files
and pages to target/bench-trial instead.
"""

import os
import platform
import sys
from importlib import import_module
from pathlib import Path

from bench import report
from bench.measure import FULL_ROW_COUNT, ROW_COUNT, Bench
from bench.results import DATA_DIRECTORY, HLL_LABEL, SectionData, load_sections
from tests.support.harness import ROOT, Cluster, Session

# Each section is a module of this package, with a function `run_benchmarks`.
DEFAULT_SECTIONS = [
    *("dashboards", "joins", "rollups", "accuracy", "sketch", "overlap", "windows"),
    *("bloom", "tables", "serving", "sweep", "scaling", "hll_compat", "interchange"),
]
# Sections that run only on request, and the extension that each requires.
OPTIONAL_SECTIONS = {"hypertables": "timescaledb", "citus": "citus"}
SETTINGS = ("shared_buffers = 4GB", "max_wal_size = 16GB", "jit = off", "max_parallel_workers_per_gather = 0")
TRIAL_DIRECTORY = ROOT / "target/bench-trial"


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in cpuinfo if line.startswith("model name"))
    return f"{os.cpu_count()} cores of {next(models, platform.machine())}"


def fetch_versions(db: Session) -> dict[str, str]:
    extensions = dict(db.fetch_all("SELECT extname, extversion FROM pg_extension"))
    server_version = db.fetch_scalar("SHOW server_version").split()[0]
    return {"pg_sketch": extensions["pg_sketch"], "PostgreSQL": server_version, HLL_LABEL: extensions["hll"]}


def main(names: list[str]) -> None:
    all_sections = [*DEFAULT_SECTIONS, *OPTIONAL_SECTIONS]
    if unknown := set(names) - set(all_sections):
        sys.exit(f"unknown section {unknown.pop()!r}: choose from {', '.join(all_sections)}")
    db = Cluster.create(*SETTINGS).start().create_database(extensions=("pg_sketch", "pg_prewarm"))
    for extension in ("hll", *(OPTIONAL_SECTIONS[name] for name in names if name in OPTIONAL_SECTIONS)):
        if not db.has_extension(extension):
            sys.exit(f"the benchmark requires extension {extension!r}, which is not installed for this PostgreSQL")
    db.execute("CREATE EXTENSION hll")

    is_trial = ROW_COUNT != FULL_ROW_COUNT
    data_directory = TRIAL_DIRECTORY / "data" if is_trial else DATA_DIRECTORY
    mismatches = []
    for name in names:
        data = SectionData(describe_machine(), fetch_versions(db))
        import_module(f"bench.{name}").run_benchmarks(Bench(db, data))
        data.save(data_directory / f"{name}.json")
        report.write_pages(load_sections() | load_sections(data_directory), TRIAL_DIRECTORY if is_trial else ROOT)
        mismatches += [result.label for result in data.results if result.details.get("mismatch")]
    if mismatches:
        sys.exit(f"the results of these queries differ from a baseline's: {', '.join(mismatches)}")


main(sys.argv[1:] or DEFAULT_SECTIONS)
