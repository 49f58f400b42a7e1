"""Import and export, against the DataSketches C++ library and a private Redis server."""

import math
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from datasketches import hll_sketch, tgt_hll_type
from redis import Redis

from tests.support.datasketches_hll import (
    LIST_MODE,
    REGISTER_MODE,
    SET_MODE,
    Key,
    add_keys,
    build_sketch,
    decode_registers,
    get_mode,
    merge_sketches,
)
from tests.support.harness import ROOT, Cluster, Session

WIDTHS = (tgt_hll_type.HLL_4, tgt_hll_type.HLL_6, tgt_hll_type.HLL_8)
DATASKETCHES_KEY_TYPES = ("bigint", "text", "double precision")
# At precision 12, these are on each side of the limits of a list (7), a set (384) and a sparse pg_sketch sketch (512).
DATASKETCHES_KEY_COUNTS = (0, 1, 7, 8, 384, 385, 512, 513, 10000)
REDIS_PRECISION = 14
REDIS_DENSE_ENCODING, REDIS_SPARSE_ENCODING = 0, 1
# A sparse pg_sketch sketch has at most 2,048 keys at precision 14.
REDIS_KEY_COUNTS = (0, 1, 100, 1000, 2048, 2049, 20000)
REDIS_TIMEOUT_SECONDS = 30


@pytest.fixture(scope="module")
def db(cluster: Cluster) -> Iterator[Session]:
    """One database for the module, whose tests create no objects."""
    session = cluster.create_database()
    yield session
    session.connection.close()


@pytest.fixture(scope="module")
def redis_server() -> Iterator[Redis]:
    """A client of a server that has no TCP port and no persistence."""
    if shutil.which("redis-server") is None:
        skip_or_fail = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        skip_or_fail("redis-server is not installed")
    with tempfile.TemporaryDirectory() as directory:
        socket_path = Path(directory) / "redis.sock"
        options = ("--port", "0", "--unixsocket", socket_path, "--save", "", "--appendonly", "no", "--dir", directory)
        with subprocess.Popen(["redis-server", *options]) as process:
            try:
                deadline = time.monotonic() + REDIS_TIMEOUT_SECONDS
                while not socket_path.exists():
                    assert process.poll() is None, f"redis-server exited with status {process.returncode}"
                    assert time.monotonic() < deadline, f"no {socket_path} after {REDIS_TIMEOUT_SECONDS} seconds"
                    time.sleep(0.01)
                with Redis(unix_socket_path=str(socket_path), socket_timeout=REDIS_TIMEOUT_SECONDS) as client:
                    yield client
            finally:
                process.terminate()


@pytest.fixture
def redis(redis_server: Redis) -> Redis:
    redis_server.flushall()
    return redis_server


def generate_keys(key_type: str, start: int, stop: int) -> list:
    """Returns distinct keys. Index 0 is zero or the empty string, and the strings cover each hash's tail lengths."""
    indexes = range(start, stop)
    match key_type:
        case "bigint":
            return [(-1) ** index * index * 1_000_000_007 for index in indexes]
        case "double precision":
            return [(-1) ** index * index / 4 for index in indexes]
        case "text":
            return [f"{'é' * (index % 20)}{index or ''}" for index in indexes]
        case "bytea":
            return [b"\0\xff" + key.encode() for key in generate_keys("text", start, stop)]
    raise ValueError(f"unknown key_type {key_type!r}")


def aggregate_keys(db: Session, hashed_as: str, precision: int, key_type: str, keys: list) -> bytes:
    template = f"hll_new({precision}, '{hashed_as}')"
    query = f"SELECT coalesce(hll_agg(key, {template}), {template})::bytea FROM unnest(%s::{key_type}[]) key"
    return db.fetch_scalar(query, keys)


def import_sketch(db: Session, serialized: bytes, hashed_as: str) -> bytes:
    return db.fetch_scalar("SELECT hll_import(%s::bytea, %s)::bytea", serialized, hashed_as)


def merge_stored(db: Session, left: bytes, right: bytes) -> bytes:
    return db.fetch_scalar("SELECT (%s::bytea::sketch || %s::bytea::sketch)::bytea", left, right)


def export_sketch(db: Session, stored: bytes, format_name: str) -> bytes:
    return db.fetch_scalar("SELECT hll_export_as(%s::bytea::sketch, %s)", stored, format_name)


def export_to_datasketches(db: Session, stored: bytes) -> hll_sketch:
    return hll_sketch.deserialize(export_sketch(db, stored, "datasketches"))


def estimate_count(db: Session, stored: bytes) -> int:
    return db.fetch_scalar("SELECT hll_estimate(%s::bytea::sketch)", stored)


def assert_count_within_error(estimate: float, key_count: int, precision: int) -> None:
    """Allows four standard errors of HyperLogLog, and one key for a skipped empty string."""
    assert estimate == pytest.approx(key_count, rel=4 * 1.04 / math.sqrt(1 << precision), abs=1.01)


@pytest.mark.parametrize("width", WIDTHS, ids=lambda width: width.name)
@pytest.mark.parametrize("precision", [4, 7, 8, 12, 16])
def test_datasketches_import_preserves_registers(db: Session, precision: int, width: tgt_hll_type) -> None:
    modes = set()
    for key_count in DATASKETCHES_KEY_COUNTS:
        source = build_sketch(precision, generate_keys("bigint", 0, key_count), width)
        for serialized in (source.serialize_compact(), source.serialize_updatable()):
            modes.add(get_mode(serialized))
            imported = import_sketch(db, serialized, "datasketches bigint")
            assert decode_registers(export_to_datasketches(db, imported)) == decode_registers(source), key_count
            assert_count_within_error(estimate_count(db, imported), key_count, precision)
    assert modes == {LIST_MODE, REGISTER_MODE} | ({SET_MODE} if precision >= 8 else set())


@pytest.mark.parametrize("key_count", [100, 220000])
def test_datasketches_import_reduces_precision_21_to_20(db: Session, key_count: int) -> None:
    source = build_sketch(21, range(key_count), tgt_hll_type.HLL_4)
    exported = export_to_datasketches(db, import_sketch(db, source.serialize_compact(), "datasketches bigint"))
    assert decode_registers(exported) == decode_registers(build_sketch(20, range(key_count)))


@pytest.mark.parametrize("key_type", DATASKETCHES_KEY_TYPES)
@pytest.mark.parametrize("precision", [4, 8, 12, 16])
def test_datasketches_template_builds_library_registers(db: Session, precision: int, key_type: str) -> None:
    for key_count in DATASKETCHES_KEY_COUNTS:
        keys = generate_keys(key_type, 0, key_count)
        exported = export_to_datasketches(db, aggregate_keys(db, f"datasketches {key_type}", precision, key_type, keys))
        assert decode_registers(exported) == decode_registers(build_sketch(precision, keys)), key_count
        assert_count_within_error(exported.get_estimate(), key_count, precision)


@pytest.mark.parametrize(
    ("key_type", "keys"),
    [
        ("bigint", [-(2**63), -1, 0, 2**63 - 1]),
        ("double precision", [0.0, -0.0, math.nan, math.inf, -math.inf, 5e-324, 1e300, 0.1]),
        ("text", ["", " ", "a ", "\U0001f600", "x" * 5000]),
    ],
)
def test_datasketches_template_hashes_boundary_keys(db: Session, key_type: str, keys: list[Key]) -> None:
    imported = import_sketch(db, build_sketch(12, keys).serialize_compact(), f"datasketches {key_type}")
    assert aggregate_keys(db, f"datasketches {key_type}", 12, key_type, keys) == imported


@pytest.mark.parametrize("key_type", DATASKETCHES_KEY_TYPES)
@pytest.mark.parametrize("key_count", [2, 100, 300, 5000])
def test_datasketches_round_trip_counts_shared_keys_once(db: Session, key_count: int, key_type: str) -> None:
    """The library adds keys to an export and merges the export, and pg_sketch then adds keys to the result."""
    hashed_as = f"datasketches {key_type}"
    batches = [generate_keys(key_type, index * key_count // 2, (index + 2) * key_count // 2) for index in range(4)]
    exported = export_to_datasketches(db, aggregate_keys(db, hashed_as, 12, key_type, batches[0]))
    updated = add_keys(exported, batches[1])
    assert_count_within_error(updated.get_estimate(), key_count * 3 // 2, 12)
    merged = merge_sketches(12, [updated, build_sketch(12, batches[2], tgt_hll_type.HLL_4)])
    imported = import_sketch(db, merged.serialize_updatable(), hashed_as)
    stored = db.fetch_scalar(f"SELECT hll_insert_all(%s::bytea::sketch, %s::{key_type}[])::bytea", imported, batches[3])
    expected = build_sketch(12, generate_keys(key_type, 0, key_count * 5 // 2))
    assert decode_registers(export_to_datasketches(db, stored)) == decode_registers(expected)


@pytest.mark.parametrize(("high_precision", "low_precision"), [(12, 11), (14, 12), (16, 8), (12, 4)])
@pytest.mark.parametrize("key_count", [50, 20000])
def test_datasketches_union_across_precisions_matches_library(
    db: Session, key_count: int, high_precision: int, low_precision: int
) -> None:
    hashed_as = "datasketches bigint"
    keys = generate_keys("bigint", 0, key_count)
    high_source = build_sketch(high_precision, keys)
    low_keys = generate_keys("bigint", key_count - 25, key_count + 2000)
    low_source = build_sketch(low_precision, low_keys)
    # Built from the keys, because a union in datasketches 5.2.0 can lose a first input whose precision it reduces.
    expected_union = decode_registers(build_sketch(low_precision, keys + low_keys))
    expected_reduction = decode_registers(build_sketch(low_precision, keys))
    low = import_sketch(db, low_source.serialize_compact(), hashed_as)
    for high in (
        import_sketch(db, high_source.serialize_compact(), hashed_as),
        aggregate_keys(db, hashed_as, high_precision, "bigint", keys),
    ):
        for expression, expected in (
            ("high || low", expected_union),
            ("low || high", expected_union),
            ("(SELECT hll_merge_agg(part) FROM unnest(ARRAY[high, low]) part)", expected_union),
            (f"hll_reduce(high, {low_precision})", expected_reduction),
            (f"high::sketch({low_precision})", expected_reduction),
        ):
            query = f"SELECT ({expression})::bytea FROM (SELECT %s::bytea::sketch, %s::bytea::sketch) s(high, low)"
            exported = export_to_datasketches(db, db.fetch_scalar(query, high, low))
            assert decode_registers(exported) == expected, expression
        library_union = merge_sketches(low_precision, [low_source, export_to_datasketches(db, high)])
        assert decode_registers(library_union) == expected_union


def fetch_redis_registers(redis: Redis, serialized: bytes) -> list[int]:
    """Returns the registers as the server decodes them."""
    redis.set("decoded", serialized)
    return redis.execute_command("PFDEBUG", "GETREG", "decoded")


def build_redis_sketch(redis: Redis, keys: list) -> bytes:
    redis.delete("built")
    redis.pfadd("built", *keys)
    return redis.get("built")


def test_redis_import_preserves_registers(db: Session, redis: Redis) -> None:
    encodings = set()
    for key_count in REDIS_KEY_COUNTS:
        with_stale_count = build_redis_sketch(redis, generate_keys("text", 0, key_count))
        expected_count = redis.pfcount("built")
        for serialized in (with_stale_count, redis.get("built")):
            encodings.add(serialized[4])
            imported = import_sketch(db, serialized, "redis")
            assert_count_within_error(estimate_count(db, imported), key_count, REDIS_PRECISION)
            exported = export_sketch(db, imported, "redis")
            redis.set("exported", exported)
            assert redis.pfcount("exported") == expected_count
            assert fetch_redis_registers(redis, exported) == fetch_redis_registers(redis, serialized), key_count
    assert encodings == {REDIS_DENSE_ENCODING, REDIS_SPARSE_ENCODING}


@pytest.mark.parametrize(("key_type", "precision"), [("bigint", 14), ("text", 14), ("bytea", 14), ("text", 17)])
def test_redis_template_builds_server_registers(db: Session, redis: Redis, key_type: str, precision: int) -> None:
    for key_count in REDIS_KEY_COUNTS:
        keys = generate_keys(key_type, 0, key_count)
        exported = export_sketch(db, aggregate_keys(db, "redis", precision, key_type, keys), "redis")
        expected = fetch_redis_registers(redis, build_redis_sketch(redis, keys))
        assert fetch_redis_registers(redis, exported) == expected, key_count


@pytest.mark.parametrize("key_count", [2, 100, 1000, 10000])
def test_redis_round_trip_counts_shared_keys_once(db: Session, redis: Redis, key_count: int) -> None:
    """Redis adds keys to an export and merges the export, and pg_sketch then merges keys into the result."""
    batches = [generate_keys("text", index * key_count // 2, (index + 2) * key_count // 2) for index in range(4)]
    redis.set("exported", export_sketch(db, aggregate_keys(db, "redis", 14, "text", batches[0]), "redis"))
    assert redis.pfadd("exported", *batches[0]) == 0
    redis.pfadd("exported", *batches[1])
    redis.pfadd("other", *batches[2])
    redis.pfmerge("merged", "exported", "other")
    imported = import_sketch(db, redis.get("merged"), "redis")
    stored = merge_stored(db, imported, aggregate_keys(db, "redis", 16, "text", batches[3]))
    expected = build_redis_sketch(redis, generate_keys("text", 0, key_count * 5 // 2))
    assert fetch_redis_registers(redis, export_sketch(db, stored, "redis")) == fetch_redis_registers(redis, expected)


def test_manual_redis_example_matches_server(redis: Redis) -> None:
    page = (ROOT / "docs/interchange.md").read_text()
    (keys,) = re.findall(r"^redis-cli PFADD visitors (.*)", page, re.MULTILINE)
    assert f"'\\x{build_redis_sketch(redis, keys.split()).hex()}'" in page
