//! The HyperLogLog string of Redis and Valkey: a 16-byte header, followed by packed or run-length encoded registers.

use super::ForeignFormat;
use super::registers::{RANK_BITS, compute_registers, encode_registers, unpack_registers};
use crate::Result;
use crate::format::{SerializedValue, ensure_valid};
use crate::key::KeyClass;
use crate::memory::{AllocatorRef, allocate_zeroed};
use crate::sketch::layout::PlaneLayout;
use crate::sketch::{Precision, SketchView};

pub const PRECISION: Precision = Precision(14);
const REGISTER_COUNT: usize = 1 << PRECISION.0;

const MAGIC: &[u8] = b"HYLL";
const HEADER_LEN: usize = 16;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
/// Marks the cached count as stale. Without this bit, `PFCOUNT` returns the cached count of 0.
const STALE_CACHE: u64 = 1 << 63;
const DENSE_LEN: usize = REGISTER_COUNT * RANK_BITS as usize / 8;

/// The opcodes of the sparse encoding are `00nnnnnn` and `01nnnnnn nnnnnnnn` for n + 1 zero registers, and `1vvvvvnn`
/// for n + 1 registers of value v + 1.
const LONG_ZERO_OPCODE: u8 = 0x40;
const VALUE_OPCODE: u8 = 0x80;
const MAX_SHORT_ZERO_RUN_LEN: usize = 64;
const MAX_VALUE_RUN_LEN: usize = 4;
const MAX_SPARSE_REGISTER: u8 = 32;
/// The default of `hll-sparse-max-bytes`.
const MAX_SPARSE_LEN: usize = 3000;

struct Redis;

impl ForeignFormat for Redis {
    const NAME: &str = "Redis HyperLogLog";
}

pub fn read_sketch<'m>(mut input: &[u8], class: KeyClass, allocator: AllocatorRef<'m>) -> Result<SerializedValue<'m>> {
    let header: [u8; HEADER_LEN] = Redis::read_array(&mut input, "header")?;
    ensure_valid!(Redis, header.starts_with(MAGIC), "expected the prefix \"HYLL\", as in the result of GET");
    let encoding = header[MAGIC.len()];
    ensure_valid!(Redis, matches!(encoding, DENSE | SPARSE), "encoding must be 0 or 1, not {encoding}");

    let mut registers = allocate_zeroed(REGISTER_COUNT, allocator);
    if encoding == DENSE {
        Redis::check_len(input, DENSE_LEN, "dense registers")?;
        unpack_registers(input, &mut registers);
    } else {
        read_runs(input, &mut registers)?;
    }
    Redis::check_registers(&registers, PlaneLayout::new(PRECISION, class).max_rank() as u8)?;
    Ok(encode_registers(&registers, PRECISION, class, allocator))
}

fn read_runs(mut input: &[u8], registers: &mut [u8]) -> Result<()> {
    let mut run_start = 0;
    while let Some(&opcode) = input.split_off_first() {
        let (register, run_len) = match opcode {
            ..LONG_ZERO_OPCODE => (0, usize::from(opcode) + 1),
            LONG_ZERO_OPCODE..VALUE_OPCODE => {
                let [low_byte] = Redis::read_array(&mut input, "run length")?;
                (0, usize::from(u16::from_be_bytes([opcode - LONG_ZERO_OPCODE, low_byte])) + 1)
            }
            VALUE_OPCODE.. => (((opcode - VALUE_OPCODE) >> 2) + 1, usize::from(opcode & 3) + 1),
        };
        let run_end = run_start + run_len;
        ensure_valid!(
            Redis,
            run_end <= REGISTER_COUNT,
            "expected runs of {REGISTER_COUNT} registers, found at least {run_end}"
        );
        registers[run_start..run_end].fill(register);
        run_start = run_end;
    }
    ensure_valid!(Redis, run_start == REGISTER_COUNT, "expected runs of {REGISTER_COUNT} registers, found {run_start}");
    Ok(())
}

/// Serializes `sketch`, which must have `PRECISION`.
pub fn write_sketch<'m>(sketch: &SketchView, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
    let registers = compute_registers(sketch, allocator);
    write_sparse(&registers, allocator).unwrap_or_else(|| write_dense(&registers, allocator))
}

fn begin_value(encoding: u8, body_capacity: usize, allocator: AllocatorRef<'_>) -> SerializedValue<'_> {
    let mut output = SerializedValue::with_capacity(HEADER_LEN + body_capacity, allocator);
    output.append(MAGIC);
    output.append(&[encoding, 0, 0, 0]);
    output.append(&STALE_CACHE.to_le_bytes());
    output
}

/// Returns `None` if a register or the encoded length exceeds the limit of the sparse encoding.
fn write_sparse<'m>(registers: &[u8], allocator: AllocatorRef<'m>) -> Option<SerializedValue<'m>> {
    let mut output = begin_value(SPARSE, MAX_SPARSE_LEN, allocator);
    for run in registers.chunk_by(u8::eq) {
        match run[0] {
            0 if run.len() <= MAX_SHORT_ZERO_RUN_LEN => output.append(&[run.len() as u8 - 1]),
            0 => output.append(&(u16::from(LONG_ZERO_OPCODE) << 8 | (run.len() as u16 - 1)).to_be_bytes()),
            register @ 1..=MAX_SPARSE_REGISTER => {
                for chunk in run.chunks(MAX_VALUE_RUN_LEN) {
                    output.append(&[VALUE_OPCODE | (register - 1) << 2 | (chunk.len() as u8 - 1)]);
                }
            }
            _ => return None,
        }
        if output.len() > MAX_SPARSE_LEN {
            return None;
        }
    }
    Some(output)
}

fn write_dense<'m>(registers: &[u8], allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
    let mut output = begin_value(DENSE, DENSE_LEN, allocator);
    // Four registers fill three bytes.
    for (packed, group) in output.append_zeros(DENSE_LEN).as_chunks_mut().0.iter_mut().zip(registers.as_chunks::<4>().0)
    {
        let word = group.iter().rfold(0, |word, &register| word << RANK_BITS | u32::from(register));
        let [low, middle, high, _] = word.to_le_bytes();
        *packed = [low, middle, high];
    }
    output
}
