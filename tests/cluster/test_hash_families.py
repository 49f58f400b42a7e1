"""The DataSketches, Trino and Redis key classes hash keys as those systems do, in every plan.

foreign_hash_vectors.csv has small sketches that DataSketches (C++ 5.2.0, Java 6.2.0), Spark 4.3.0, airlift 238 and
Redis 7.0.15 built from the keys of each query.
"""

import csv
import struct
from pathlib import Path

import pytest

from tests.support.fused_scan import assert_fused_error_matches, assert_fused_result_matches
from tests.support.harness import FORCE_PARALLEL, Session

TOKENS_OFFSET = 9
REDIS_PRECISION = 14
CLASS_COLUMNS = [
    ("datasketches bigint", "id"),
    ("datasketches bigint", "small"),
    ("datasketches bigint", "id::numeric"),
    ("datasketches text", "name"),
    ("datasketches utf16", "name"),
    ("datasketches bytea", "convert_to(name, 'UTF8')"),
    ("datasketches double precision", "ratio"),
    ("datasketches double precision", "small"),
    ("trino bigint", "small"),
    ("trino text", "name"),
    ("trino double precision", "ratio"),
    ("redis", "id"),
    ("redis", "small"),
    ("redis", "name"),
]


@pytest.fixture
def keys_db(db: Session) -> Session:
    """Every `name` in group 0 is empty, and every `name` in group 1 is NULL."""
    db.execute("""
        CREATE TABLE t AS SELECT i, i % 7 AS g, nullif(i % 900, 5) * -7919000000 AS id, (i % 700 - 350)::int2 AS small,
            CASE WHEN i % 7 = 1 THEN NULL WHEN i % 7 = 0 OR i % 5 = 0 THEN '' ELSE 'user' || i END AS name,
            i::float8 / 4 AS ratio
        FROM generate_series(1, 3000) i;
        ANALYZE t; SET enable_sort = off
    """)
    return db


def unpack_words(data: bytes) -> list[int]:
    return [word for (word,) in struct.iter_unpack("<I", data)]


def decode_datasketches_tokens(sketch: bytes) -> set[int]:
    coupons = unpack_words(sketch[4 * sketch[0] :])
    return {(coupon % 2**26) << 6 | coupon >> 26 for coupon in coupons if coupon}


def decode_trino_tokens(sketch: bytes) -> set[int]:
    return {int(f"{entry >> 6:026b}"[::-1], 2) << 6 | entry % 64 + 1 for entry in unpack_words(sketch[4:])}


def decode_redis_registers(sketch: bytes) -> dict[int, int]:
    registers: list[int] = []
    opcodes = iter(sketch[16:])
    for opcode in opcodes:
        if opcode >= 0x80:
            registers += [(opcode >> 2) % 32 + 1] * (opcode % 4 + 1)
        else:
            registers += [0] * (1 + (opcode if opcode < 0x40 else (opcode % 64) << 8 | next(opcodes)))
    return {bucket: rank for bucket, rank in enumerate(registers) if rank}


def compute_redis_registers(tokens: set[int]) -> dict[int, int]:
    registers: dict[int, int] = {}
    for token in tokens:
        rank_bits, bucket = divmod(token >> 6 | 1 << 25 + token % 64, 2**REDIS_PRECISION)
        registers[bucket] = max(registers.get(bucket, 0), (rank_bits & -rank_bits).bit_length())
    return registers


def test_hashes_match_known_vectors(db: Session) -> None:
    with Path(__file__).with_name("foreign_hash_vectors.csv").open(encoding="utf-8") as vector_file:
        vectors = list(csv.DictReader(vector_file))
    assert len({vector["hashed_as"] for vector in vectors}) == 9
    for vector in vectors:
        hashed_as, expected = vector["hashed_as"], bytes.fromhex(vector["hex"])
        query = f"SELECT hll_agg(key, hll_new(14, '{hashed_as}'))::bytea FROM ({vector['keys']}) keys (key)"
        tokens = set(unpack_words(db.fetch_scalar(query)[TOKENS_OFFSET:]))
        if hashed_as == "redis":
            assert compute_redis_registers(tokens) == decode_redis_registers(expected), query
        elif hashed_as.startswith("trino"):
            assert tokens == decode_trino_tokens(expected), query
        else:
            assert tokens == decode_datasketches_tokens(expected), query


def test_equivalent_keys_count_once(db: Session) -> None:
    integers = ["-42", "-42::int2", "-42::int8", "-42.00", "'-42'"]
    doubles = ["1.5", "1.5::real", "1.5::float8", "'1.5'"]
    cases = [
        ("datasketches bigint", [*integers, "-42::float8"], 1),
        ("trino bigint", integers, 1),
        ("redis", [*integers, "'-42'::bytea"], 1),
        ("redis", ["-9223372036854775808", "'-9223372036854775808'"], 1),
        ("datasketches double precision", doubles, 1),
        ("trino double precision", [*integers, "-42::float8"], 1),
        ("datasketches double precision", ["'NaN'::float8", "-('NaN'::float8)", "'NaN'::numeric"], 1),
        ("trino double precision", ["'NaN'::float8", "-('NaN'::float8)"], 1),
        ("datasketches double precision", ["0::float8", "'-0'::float8"], 1),
        ("trino double precision", ["0::float8", "'-0'::float8"], 2),
        ("datasketches text", ["'a'", "'a'::char(3)", "'a'::name", "''"], 1),
        ("datasketches utf16", ["''"], 0),
        ("datasketches bytea", ["''::bytea"], 0),
        ("trino text", ["''"], 1),
        ("redis", ["''", "''::bytea"], 1),
    ]
    for hashed_as, keys, expected_count in cases:
        sketch = f"hll_new(12, '{hashed_as}')"
        for key in keys:
            sketch = f"hll_insert({sketch}, {key})"
        assert db.fetch_scalar(f"SELECT hll_estimate({sketch})") == expected_count, sketch


@pytest.mark.parametrize("is_parallel", [False, True])
def test_fused_scan_matches_standard_plan(keys_db: Session, is_parallel: bool) -> None:
    calls = ", ".join(f"hll_agg({key}, hll_new(12, '{hashed_as}'))::text" for hashed_as, key in CLASS_COLUMNS)
    calls += ", hll_agg(name, hll_new(12, 'datasketches text')) FILTER (WHERE i % 3 = 0)::text"
    for grouping in ("()", "g", "i / 500"):
        query = f"SELECT row::text FROM (SELECT {calls} FROM t GROUP BY {grouping}) row ORDER BY 1"
        keys_db.execute("SET max_parallel_workers_per_gather = 0")
        serial_rows = assert_fused_result_matches(keys_db, query)
        if is_parallel:
            keys_db.execute(FORCE_PARALLEL)
            assert "Gather" in keys_db.explain_query(query)
            assert assert_fused_result_matches(keys_db, query) == serial_rows


def test_arrays_and_round_trips_match_hll_agg(keys_db: Session) -> None:
    for hashed_as, key in CLASS_COLUMNS:
        template = f"hll_new(12, '{hashed_as}')"
        aggregate = f"hll_agg({key}, {template})"
        matches = keys_db.fetch_all(f"""
            SELECT {aggregate}::text = hll_agg_all(ARRAY[{key}, NULL], {template})::text,
                {aggregate}::text = hll_insert_all({template}, array_agg({key}))::text,
                {aggregate}::text = {aggregate}::text::sketch::text,
                get_byte({aggregate}::bytea, 1) = 3
            FROM t GROUP BY g
        """)
        assert set(matches) == {(True,) * 4}, aggregate


def test_moving_windows_match_recomputed_frames(keys_db: Session) -> None:
    for hashed_as, key in CLASS_COLUMNS:
        template = f"hll_new(5, '{hashed_as}')"
        expected = f"hll_insert_all({template}, array_agg({key}) OVER frame)"
        matches = keys_db.fetch_all(f"""
            SELECT (hll_agg({key}, {template}) OVER frame)::text = {expected}::text,
                (hll_agg_all(ARRAY[{key}], {template}) OVER frame)::text = {expected}::text
            FROM t WHERE i < 200 WINDOW frame AS (ORDER BY i ROWS 60 PRECEDING)
        """)
        assert set(matches) == {(True, True)}, (hashed_as, key)


def test_unsupported_keys_are_rejected(keys_db: Session) -> None:
    for hashed_as, key, expected_message in [
        ("datasketches bigint", "ratio", "expected an integer in the range of bigint"),
        ("trino bigint", "i + 1e19", "expected an integer in the range of bigint"),
        ("trino bigint", "name", "expected an integer in the range of bigint"),
        ("trino double precision", "i * 1e400", "expected a double precision value"),
        ("redis", "i::float8", "cannot use floating-point keys"),
        ("redis", "i + 0.5", "expected an integer in the range of bigint"),
        ("datasketches text", "id", "cannot use number keys"),
        ("datasketches bytea", "name", "cannot use text keys"),
        ("trino text", "name::bytea", "cannot use bytea keys"),
        ("datasketches text", "md5(name)::uuid", "cannot use uuid keys"),
        ("redis", "(i, g)", "cannot use row keys"),
    ]:
        error = assert_fused_error_matches(keys_db, f"SELECT hll_agg({key}, hll_new(12, '{hashed_as}')) FROM t")
        assert expected_message in error["message_primary"] and hashed_as in error["message_primary"]
        assert "that the other system hashed" in error["message_hint"]


def test_mixed_families_and_relabeling_are_rejected(db: Session) -> None:
    for hashed_as, precision in [("datasketches bigint", 12), ("trino bigint", 12), ("redis", 14)]:
        foreign = f"hll_insert(hll_new(12, '{hashed_as}'), 1)"
        for native in ("hll_insert(hll_new(12), 1)", "hll_new(12, 'other')"):
            for union in (f"hll_merge({foreign}, {native})", f"hll_merge({native}, {foreign})"):
                assert f"hll_new({precision}, '{hashed_as}')" in db.expect_error(f"SELECT {union}")["message_hint"]
        for arguments in (f"{foreign}, 'other'", f"hll_new(12, 'other'), '{hashed_as}'"):
            assert "cannot relabel" in db.expect_error(f"SELECT hll_relabel({arguments})")["message_primary"]
    error = db.expect_error("SELECT hll_merge(hll_new(12, 'trino text'), hll_new(12, 'redis'))")
    assert error["message_primary"] == "cannot combine trino text keys with redis keys"


def test_filters_reject_foreign_classes(db: Session) -> None:
    bytea_class, redis_class = struct.pack("<I", 3), struct.pack("<I", 43)
    for type_name, value in [
        ("bloom", "bloom_insert(bloom_standard(100), 'a'::bytea)"),
        ("ttl_filter", "ttl_filter_insert(ttl_filter_new('1 day'), 'a'::bytea, timestamptz '2030-01-01')"),
    ]:
        stored = db.fetch_scalar(f"SELECT {value}::bytea").replace(bytea_class, redis_class, 1)
        error = db.expect_error(f"SELECT '\\x{stored.hex()}'::bytea::{type_name}")
        assert "key class KeyClass(43) is not valid" in " ".join(error.values())
