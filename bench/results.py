"""The results of a section, and their JSON data file."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

DATA_DIRECTORY = Path(__file__).with_name("data")
HLL_LABEL = "postgresql-hll"
STANDARD_PLAN_LABEL = "fused scan off"
DUCKDB_LABEL = "DuckDB"
SEMI_JOIN_LABEL = "exact semi-join"
SUBQUERY_FORM_LABEL = "subquery form"

Unit = Literal["seconds", "bytes", "fraction", "number"]


@dataclass
class Measurement:
    samples: list[float]
    unit: Unit = "seconds"
    statistic: Literal["minimum", "mean"] = "minimum"

    @property
    def value(self) -> float:
        return min(self.samples) if self.statistic == "minimum" else fmean(self.samples)

    def __truediv__(self, operation_count: int) -> Self:
        return replace(self, samples=[sample / operation_count for sample in self.samples])

    def __sub__(self, overhead: Self) -> Self:
        return replace(self, samples=[sample - overhead.value for sample in self.samples])


@dataclass
class Result:
    table: str
    label: str
    measured: Measurement
    baselines: dict[str, Measurement] = field(default_factory=dict)
    # The key in `baselines` of a competing implementation. A result without one is only in the data file.
    competitor: str | None = None
    # Results with the same label and different settings share a row.
    setting: str = ""
    details: dict[str, Any] = field(default_factory=dict)

    def compute_ratio(self, baseline: str | None = None) -> float:
        """Returns the cost of `baseline`, by default the competitor, divided by pg_sketch's cost."""
        return self.baselines[baseline or self.competitor or ""].value / self.measured.value

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        baselines = {name: Measurement(**baseline) for name, baseline in fields["baselines"].items()}
        fields = fields | {"measured": Measurement(**fields["measured"]), "baselines": baselines}
        return cls(**fields)


@dataclass
class SectionData:
    machine: str
    versions: dict[str, str]
    # The points of each chart, by chart name.
    curves: dict[str, Any] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1, ensure_ascii=False) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        fields = json.loads(path.read_text())
        return cls(**fields | {"results": [Result.from_json(result) for result in fields["results"]]})


def load_sections(directory: Path = DATA_DIRECTORY) -> dict[str, SectionData]:
    return {path.stem: SectionData.load(path) for path in sorted(directory.glob("*.json"))}
