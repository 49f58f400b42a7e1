"""Compares imports of other systems' sketches with sketches that are built from the same keys."""

import csv
from pathlib import Path

import pytest

from tests.support.harness import Session

VECTORS_PATH = Path(__file__).parents[2] / "core/tests/core/interchange_vectors.tsv"
VECTORS = list(csv.DictReader(VECTORS_PATH.read_text(encoding="utf-8").splitlines(), delimiter="\t"))


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: f"{vector['producer']} {vector['parameters']}")
def test_import_equals_sketch_of_keys(db: Session, vector: dict[str, str]) -> None:
    original, hashed_as = bytes.fromhex(vector["hex"]), vector["hashed_as"]
    format_name = hashed_as.split()[0]
    log2m = {"datasketches": min(original[3], 20), "trino": original[1], "redis": 14}[format_name]
    imported = f"hll_import('\\x{vector['hex']}', '{hashed_as}')"
    template = f"hll_new({log2m}, '{hashed_as}')"
    built = f"(SELECT coalesce(hll_agg(key, {template}), {template}) FROM ({vector['keys']}) keys (key))"

    exported = db.fetch_scalar(f"SELECT hll_export_as({imported}, '{format_name}')")
    assert exported == db.fetch_scalar(f"SELECT hll_export_as({built}, '{format_name}')")
    reimported = f"hll_import('\\x{exported.hex()}', '{hashed_as}')"
    assert db.fetch_scalar(f"SELECT {reimported}::text = {imported}::text")
    if format_name != "datasketches":
        assert exported == original
    # DataSketches can report its HIP estimate, which differs from an estimate from registers by about a standard error.
    expected_estimate = pytest.approx(float(vector["estimate"]), rel=2 * 1.04 / 2 ** (log2m / 2))
    assert db.fetch_scalar(f"SELECT hll_estimate({imported})") == expected_estimate
