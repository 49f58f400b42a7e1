"""Renders docs/benchmark.md and the README's figures from the data files. `python -m bench.report` runs only this."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from string import Template

from bench.results import (
    DUCKDB_LABEL,
    HLL_LABEL,
    STANDARD_PLAN_LABEL,
    SUBQUERY_FORM_LABEL,
    Measurement,
    Result,
    SectionData,
    load_sections,
)

ROOT = Path(__file__).resolve().parent.parent
PAGE_TEMPLATE = Path(__file__).with_name("benchmark.md.in")
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
NO_RUN = "No run has been recorded"
# The tables of the sections `dashboards` and `hypertables`, and their labels in the summary.
QUERY_CLASSES = {
    "scans": "Queries that read at least a tenth of a table",
    "index_ranges": "Ranges read through an index",
    "wide_rows": "Wide, unordered rows",
    "small_sketches": "Unions of many small stored sketches",
    "hypertables": "Uncompressed hypertables",
}
# The tables of the section `joins`, and their labels in its summary.
JOIN_CLASSES = {
    "equality_joins": "Equality, semi- and anti-joins",
    "rolling_joins": "A rolling 7 or 28 days by range join, over the whole table",
    "filter_joins": "A filter probed in a join, beside the exact semi-join",
    "other_joins": "Joins of fewer rows, and of stored sketches",
}
SUMMARIES = {"summary": QUERY_CLASSES, "join_summary": JOIN_CLASSES}


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_measurement(measurement: Measurement) -> str:
    value = measurement.value
    match measurement.unit:
        case "seconds":
            unit = next((unit for unit, size in TIME_UNITS.items() if abs(value) >= size), "ns")
            return f"{format_number(value / TIME_UNITS[unit])} {unit}"
        case "bytes":
            return f"{format_number(value / 1e6)} MB" if value >= 1e6 else f"{value:,.0f} bytes"
        case "fraction":
            return f"{format_number(value * 100)}%"
        case "number":
            return format_number(value)


def format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def format_result(result: Result) -> str:
    """Returns a line of progress output."""
    baselines = [f"{name} {format_measurement(baseline)}" for name, baseline in result.baselines.items()]
    ratio = format_ratio(result.compute_ratio()) if result.competitor else ""
    parts = [result.label, result.setting, format_measurement(result.measured), *baselines, ratio]
    return "; ".join(filter(None, parts))


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def describe_run(data: SectionData) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in data.versions.items())
    return f"Measured on {versions}, with {data.machine}."


def render_comparisons(results: list[Result]) -> str:
    """Renders a row for each result. If all results have one competitor, the header names the competitor."""
    competitors = {result.competitor or "" for result in results}
    is_shared = len(competitors) == 1
    rows = []
    for result in results:
        baseline = format_measurement(result.baselines[result.competitor or ""])
        baseline += "" if is_shared else f", {result.competitor}"
        rows.append([result.label, format_measurement(result.measured), baseline, format_ratio(result.compute_ratio())])
    return render_table(["Workload", "pg_sketch", competitors.pop() if is_shared else "Baseline", "Ratio"], rows)


def render_by_setting(results: list[Result]) -> str:
    """Renders a row for each label, and a column for each setting."""
    settings = list(dict.fromkeys(result.setting for result in results))
    cells: dict[str, dict[str, str]] = {}
    for result in results:
        cell = f"{format_ratio(result.compute_ratio())} ({format_measurement(result.measured)})"
        cells.setdefault(result.label, {})[result.setting] = cell
    rows = ([label, *(row.get(setting, "") for setting in settings)] for label, row in cells.items())
    return render_table(["Workload", *settings], rows)


def render_queries(results: list[Result]) -> str:
    """Renders a row for each result. All results have the same competitor."""
    competitor = results[0].competitor or ""
    other_baselines = [
        label
        for label in (STANDARD_PLAN_LABEL, SUBQUERY_FORM_LABEL, DUCKDB_LABEL)
        if any(label in result.baselines for result in results)
    ]
    header = ["Query", "Description", "Fused", "Runs", "pg_sketch", competitor, "Ratio"]
    header += [f"Ratio to {label}" for label in other_baselines]
    rows = []
    for result in results:
        description = result.details["description"] + (" †" if result.details["is_exempt"] else "")
        if mismatch := result.details["mismatch"]:
            description += f" (**{mismatch}**)"
        rows.append(
            [
                f"`{result.label}`",
                description,
                "yes" if result.details["is_fused"] else "no",
                str(len(result.measured.samples)),
                format_measurement(result.measured),
                format_measurement(result.baselines[competitor]),
                format_ratio(result.compute_ratio()),
                *(
                    format_ratio(result.compute_ratio(label)) if label in result.baselines else ""
                    for label in other_baselines
                ),
            ]
        )
    return render_table(header, rows)


def compute_mean_ratio(results: list[Result]) -> float:
    return geometric_mean(result.compute_ratio() for result in results)


def format_worst(results: list[Result], baseline: str | None = None) -> str:
    worst = min(results, key=lambda result: result.compute_ratio(baseline))
    return f"{format_ratio(worst.compute_ratio(baseline))}, `{worst.label}`"


def summarize_class(results: list[Result]) -> list[str]:
    if not results:
        return [NO_RUN, "", "", ""]
    worst = format_worst([result for result in results if not result.details["is_exempt"]])
    if exempt := [result for result in results if result.details["is_exempt"]]:
        worst += f" († {format_worst(exempt)})"
    return [
        f"{sum(result.details['is_fused'] for result in results)} of {len(results)}",
        format_ratio(compute_mean_ratio(results)),
        worst,
        format_worst(results, STANDARD_PLAN_LABEL),
    ]


def select_results(sections: Iterable[SectionData], table: str) -> list[Result]:
    """Returns the results of `table` that have a competitor."""
    return [result for data in sections for result in data.results if result.table == table and result.competitor]


def render_placeholder(sections: dict[str, SectionData], table: str) -> str:
    if table in SUMMARIES:
        header = ["Class", "Fused", "Geometric mean", "Worst", "Worst ratio to fused scan off"]
        classes = {label: select_results(sections.values(), name) for name, label in SUMMARIES[table].items()}
        return render_table(header, ([label, *summarize_class(results)] for label, results in classes.items()))
    for data in sections.values():
        if results := select_results([data], table):
            by_setting = any(result.setting for result in results)
            render = (
                render_queries
                if table in QUERY_CLASSES | JOIN_CLASSES
                else render_by_setting
                if by_setting
                else render_comparisons
            )
            return f"{render(results)}\n\n{describe_run(data)}"
    return f"{NO_RUN} for this table."


def describe_speed(results: list[Result]) -> str:
    mean, worst = compute_mean_ratio(results), min(result.compute_ratio() for result in results)
    return f"{format_ratio(mean)} as fast (geometric mean of {len(results)}), and {format_ratio(worst)} at worst"


def find_result(results: list[Result], label_prefix: str) -> Result:
    (result,) = (result for result in results if result.label.startswith(label_prefix))
    return result


def describe_default_sketch(accuracy: list[Result]) -> str:
    error, size = find_result(accuracy, "Standard error,"), find_result(accuracy, "Size,")
    own_figures, baseline_figures = (
        " in ".join(map(format_measurement, measurements))
        for measurements in ((error.measured, size.measured), (error.baselines[HLL_LABEL], size.baselines[HLL_LABEL]))
    )
    return f"{own_figures}, against {baseline_figures}"


def compute_readme_rows(sections: dict[str, SectionData]) -> dict[str, str]:
    """Returns the second cell of each row of the README's figures, by its first cell."""
    scans, joins, accuracy, funnels, overlaps = (
        select_results(sections.values(), table)
        for table in ("scans", "equality_joins", "accuracy", "funnels", "overlap")
    )
    size_ratio = find_result(accuracy, "Size at").compute_ratio()
    error_ratio = min(result.compute_ratio() for result in funnels + overlaps if result.measured.unit == "fraction")
    return {
        "Dashboard queries that read at least a tenth of a table": describe_speed(scans),
        "Dashboard queries with equality joins": describe_speed(joins),
        "A large sketch's error and size, at the default precision": describe_default_sketch(accuracy),
        "A sketch's size, at equal error": f"{format_ratio(size_ratio)} smaller",
        "The error of an overlap or a funnel": f"At least {format_ratio(error_ratio)} lower than inclusion-exclusion's",
    }


def render_readme(sections: dict[str, SectionData]) -> str:
    lines = (ROOT / "README.md").read_text().split("\n")
    for label, figures in compute_readme_rows(sections).items():
        indexes = [index for index, line in enumerate(lines) if line.startswith(f"| {label} |")]
        if len(indexes) != 1:
            raise ValueError(f"README.md has {len(indexes)} table rows with label {label!r}, expected 1")
        lines[indexes[0]] = f"| {label} | {figures} |"
    return "\n".join(lines)


def write_pages(sections: dict[str, SectionData], output_directory: Path) -> None:
    template = Template(PAGE_TEMPLATE.read_text())
    page = template.substitute({table: render_placeholder(sections, table) for table in template.get_identifiers()})
    (output_directory / "docs").mkdir(parents=True, exist_ok=True)
    (output_directory / "docs/benchmark.md").write_text(page)
    (output_directory / "README.md").write_text(render_readme(sections))


if __name__ == "__main__":
    write_pages(load_sections(), ROOT)
