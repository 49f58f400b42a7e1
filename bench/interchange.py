"""Templates of other systems' hashes, and imported sketches compared with the DataSketches C++ library."""

from datasketches import hll_sketch, tgt_hll_type

from bench.measure import Bench, scale_count
from tests.support.datasketches_hll import build_sketch, decode_registers, merge_sketches

LIBRARY_LABEL = "DataSketches C++, from Python"
ROW_COUNT = scale_count(2_000_000)
SKETCH_COUNT = scale_count(100_000)
# Import and deserialization are timed on a sample, to stay within the section's time budget.
IMPORT_COUNT = scale_count(10_000)
PRECISION = 12
# Each template's `hashed_as`, precision and key column.
TEMPLATES = [
    ("datasketches bigint", 12, "id"),
    ("datasketches double precision", 12, "amount"),
    ("datasketches text", 12, "name"),
    ("datasketches utf16", 12, "name"),
    ("datasketches bytea", 12, "bytes"),
    ("trino bigint", 12, "id"),
    ("trino double precision", 12, "amount"),
    ("trino text", 12, "name"),
    ("redis", 14, "id"),
    ("redis", 14, "name"),
]
COLUMN_TYPES = {"id": "bigint", "amount": "double precision", "name": "text", "bytes": "bytea"}
# The keys in each sketch, by label. At precision 12, DataSketches stores over 384 keys as registers.
SKETCH_KEY_COUNTS = {"sparse": 100, "dense": 5000, "large": 50_000}
# Building every sketch from keys in Python would exceed the section's time budget.
DISTINCT_SKETCH_COUNT = min(200, SKETCH_COUNT)


def measure_templates(bench: Bench) -> None:
    ids = f"SELECT (hashint8(i) & 2147483647)::bigint % 1000000 AS id FROM generate_series(1, {ROW_COUNT}::bigint) i"
    name = "'user-' || id * 104729 + 100000000"
    bench.ensure_table(
        "interchange_keys",
        f"SELECT id, id::float8 / 4 AS amount, {name} AS name, ({name})::bytea AS bytes FROM ({ids}) ids",
    )
    query = "SELECT hll_agg({}, {}) FROM interchange_keys"
    for hashed_as, precision, column in TEMPLATES:
        measured, reference = bench.time_interleaved(
            query.format(column, f"hll_new({precision}, '{hashed_as}')"), query.format(column, precision)
        )
        bench.record_comparison(f"`'{hashed_as}'`, {COLUMN_TYPES[column]} keys", measured, reference, "Plain `hll_agg`")


def measure_imported_sketches(bench: Bench, label: str, key_count: int) -> None:
    db = bench.db
    distinct_sources = [
        build_sketch(PRECISION, range(index * key_count, (index + 1) * key_count), tgt_hll_type.HLL_4)
        for index in range(DISTINCT_SKETCH_COUNT)
    ]
    distinct_bytes = [sketch.serialize_compact() for sketch in distinct_sources]
    copy_count = SKETCH_COUNT // DISTINCT_SKETCH_COUNT
    serialized = distinct_bytes * copy_count
    sketches = [hll_sketch.deserialize(value) for value in serialized]

    import_call = "hll_import(bytes, 'datasketches bigint')"
    db.execute(
        f"CREATE TABLE sources_{label} AS SELECT bytes, {import_call} AS s FROM unnest(%s::bytea[]) bytes",
        distinct_bytes,
    )
    # The correlated subquery keeps the rows in the order of `serialized`.
    copies = f"generate_series(1, {copy_count}) copy, LATERAL (SELECT *, copy FROM sources_{label} OFFSET 0) sources"
    # The bytes are stored inline and uncompressed, so that the import's time excludes detoasting.
    db.execute(f"CREATE UNLOGGED TABLE serialized_{label} (bytes bytea) WITH (toast_tuple_target = 8160)")
    db.execute(f"ALTER TABLE serialized_{label} ALTER bytes SET STORAGE EXTERNAL")
    db.execute(f"INSERT INTO serialized_{label} SELECT bytes || ''::bytea FROM {copies} LIMIT {IMPORT_COUNT}")
    bench.ensure_table(f"imported_{label}", f"SELECT s FROM {copies}")

    union_query = f"SELECT hll_export_as(hll_merge_agg(s), 'datasketches') FROM imported_{label}"
    union_registers = decode_registers(hll_sketch.deserialize(db.fetch_scalar(union_query)))
    if union_registers != decode_registers(merge_sketches(PRECISION, distinct_sources)):
        raise ValueError(f"the registers of the union of imported_{label} differ from the library's")

    def deserialize_sketches() -> None:
        for value in serialized[:IMPORT_COUNT]:
            hll_sketch.deserialize(value)

    def call_is_empty() -> None:
        for sketch in sketches:
            sketch.is_empty()

    union, library_union, imports, deserialization, call_overhead = bench.time_interleaved(
        union_query,
        lambda: merge_sketches(PRECISION, sketches),
        f"SELECT count({import_call}) FROM serialized_{label}",
        deserialize_sketches,
        call_is_empty,
        rounds=2,
    )
    subject = f"{len(sketches):,} {label} sketches"
    bench.record_comparison(f"Union of {subject}", union, library_union, LIBRARY_LABEL)
    bench.record_comparison(
        f"Import of one {label} sketch, beside deserialization",
        imports / IMPORT_COUNT,
        deserialization / IMPORT_COUNT,
        LIBRARY_LABEL,
    )
    bench.record_measurement(f"Python's call overhead in the library's union of {subject}", call_overhead)


def run_benchmarks(bench: Bench) -> None:
    bench.table = "interchange_templates"
    measure_templates(bench)
    bench.table = "interchange_sketches"
    for label, key_count in SKETCH_KEY_COUNTS.items():
        measure_imported_sketches(bench, label, key_count)
