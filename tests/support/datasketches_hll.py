"""Builds and decodes sketches with the Apache DataSketches C++ library, independently of pg_sketch's reader."""

import struct
from collections.abc import Iterable

from datasketches import hll_sketch, hll_union, tgt_hll_type

Key = int | float | str

LIST_MODE, SET_MODE, REGISTER_MODE = range(3)
PAYLOAD_OFFSETS = {LIST_MODE: 8, SET_MODE: 12, REGISTER_MODE: 40}
COUPON_ADDRESS_BITS = 26


def add_keys(sketch: hll_sketch, keys: Iterable[Key]) -> hll_sketch:
    for key in keys:
        sketch.update(key)
    return sketch


def build_sketch(precision: int, keys: Iterable[Key], width: tgt_hll_type = tgt_hll_type.HLL_8) -> hll_sketch:
    return add_keys(hll_sketch(precision, width), keys)


def merge_sketches(precision: int, sketches: Iterable[hll_sketch]) -> hll_sketch:
    union = hll_union(precision)
    for sketch in sketches:
        union.update(sketch)
    return union.get_result(tgt_hll_type.HLL_8)


def get_mode(serialized: bytes) -> int:
    return serialized[7] & 3


def decode_registers(sketch: hll_sketch) -> bytes:
    """Returns one byte for each register. The library converts HLL_4 and HLL_6 to HLL_8."""
    serialized = merge_sketches(sketch.lg_config_k, [sketch]).serialize_compact()
    mode = get_mode(serialized)
    payload = serialized[PAYLOAD_OFFSETS[mode] :]
    if mode == REGISTER_MODE:
        return bytes(payload)
    registers = bytearray(1 << sketch.lg_config_k)
    for (coupon,) in struct.iter_unpack("<I", payload):
        index = coupon % len(registers)
        registers[index] = max(registers[index], coupon >> COUPON_ADDRESS_BITS)
    return bytes(registers)
