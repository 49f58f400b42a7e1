//! The HyperLogLog format of airlift, the library that Trino uses: a format tag and the precision, followed by sparse
//! entries or by 4-bit offsets from a baseline.
//!
//! airlift reads a hash from its most significant bit, so the bits of a bucket index are reversed.

use super::ForeignFormat;
use super::registers::{RANK_BITS, RANK_MASK, compute_registers, encode_registers, encode_tokens, iter_words};
use crate::format::{SerializedValue, ensure_valid};
use crate::key::KeyClass;
use crate::memory::{AllocVec, AllocatorRef, allocate_zeroed};
use crate::sketch::layout::PlaneLayout;
use crate::sketch::{Mode, Precision, SketchView, tokens};
use crate::{Error, ErrorKind, Result};

/// The precision of Trino's `approx_set`. airlift merges only sketches of equal precision.
pub const APPROX_SET_PRECISION: Precision = Precision(12);
const MAX_PRECISION: u8 = 16;

/// Values of the format tag. airlift itself rejects 0, the first version of the sparse format.
const DENSE_V1: u8 = 1;
const SPARSE_V2: u8 = 2;
const DENSE_V2: u8 = 3;

/// The highest offset from the baseline that a nibble stores. An overflow entry stores the remainder.
const MAX_DELTA: u8 = 15;

struct Airlift;

impl ForeignFormat for Airlift {
    const NAME: &str = "Trino HyperLogLog";
}

/// Converts a bucket index from airlift's bit order to pg_sketch's, or back.
fn reverse_bucket(bucket: usize, precision: Precision) -> usize {
    bucket.reverse_bits() >> (usize::BITS - u32::from(precision.get()))
}

/// Reverses the 26-bit hash prefix of an entry or a token, and clears the rank bits.
fn reverse_prefix(word: u32) -> u32 {
    (word & !RANK_MASK).reverse_bits() << RANK_BITS
}

pub fn read_sketch<'m>(mut input: &[u8], class: KeyClass, allocator: AllocatorRef<'m>) -> Result<SerializedValue<'m>> {
    let [tag, index_bits] = Airlift::read_array(&mut input, "header")?;
    ensure_valid!(Airlift, (DENSE_V1..=DENSE_V2).contains(&tag), "format tag must be between 1 and 3, not {tag}");
    let precision =
        Precision::new(index_bits.into()).ok().filter(|_| index_bits <= MAX_PRECISION).ok_or_else(|| {
            let message = format!("precision of a Trino value must be between 4 and {MAX_PRECISION}, not {index_bits}");
            Error::new(ErrorKind::Unsupported, message)
        })?;
    if tag == SPARSE_V2 {
        Ok(encode_tokens(read_entries(input)?, precision, class, allocator))
    } else {
        Ok(encode_registers(
            &read_registers(input, tag, PlaneLayout::new(precision, class), allocator)?,
            precision,
            class,
            allocator,
        ))
    }
}

/// Validates the entries of a sparse value, and returns their tokens. An entry stores its rank minus 1.
fn read_entries(mut input: &[u8]) -> Result<impl Iterator<Item = u32>> {
    let entry_count = u16::from_le_bytes(Airlift::read_array(&mut input, "entry count")?);
    Airlift::check_len(input, 4 * usize::from(entry_count), "sparse entries")?;
    let (entries, rank_limit) = (iter_words(input), tokens::MAX_RANK);
    let zero_count = entries.clone().map(|entry| entry & RANK_MASK).max().unwrap_or(0);
    ensure_valid!(
        Airlift,
        zero_count < rank_limit,
        "expected fewer than {rank_limit} leading zeros, found {zero_count}"
    );
    let is_sorted = entries.clone().is_sorted_by(|left, right| left < right);
    ensure_valid!(Airlift, is_sorted, "sparse entries are not in strictly ascending order");
    Ok(entries.map(|entry| reverse_prefix(entry) | ((entry & RANK_MASK) + 1)))
}

fn read_registers<'m>(
    mut input: &[u8],
    tag: u8,
    layout: PlaneLayout,
    allocator: AllocatorRef<'m>,
) -> Result<AllocVec<'m, u8>> {
    let precision = layout.precision();
    let (bucket_count, max_register) = (precision.bucket_count(), layout.max_rank() as u8);
    let [baseline] = Airlift::read_array(&mut input, "baseline")?;
    ensure_valid!(Airlift, baseline <= max_register, "baseline must be at most {max_register}, not {baseline}");
    let deltas = Airlift::read_slice(&mut input, bucket_count / 2, "register array")?;
    let overflow_count = match tag {
        DENSE_V1 => 1,
        _ => usize::from(u16::from_le_bytes(Airlift::read_array(&mut input, "overflow count")?)),
    };
    Airlift::check_len(input, 3 * overflow_count, "overflow entries")?;
    let (overflow_buckets, overflow_amounts) = input.split_at(2 * overflow_count);

    let get_delta = |bucket: usize| deltas[bucket / 2] >> (4 * (1 - bucket % 2)) & MAX_DELTA;
    let mut registers = allocate_zeroed::<u8>(bucket_count, allocator);
    for bucket in 0..bucket_count {
        registers[reverse_bucket(bucket, precision)] = baseline + get_delta(bucket);
    }
    for (&bucket_bytes, &amount) in overflow_buckets.as_chunks().0.iter().zip(overflow_amounts) {
        if tag == DENSE_V1 && i16::from_le_bytes(bucket_bytes) < 0 {
            continue;
        }
        let bucket = usize::from(u16::from_le_bytes(bucket_bytes));
        ensure_valid!(Airlift, bucket < bucket_count, "overflow bucket must be less than {bucket_count}, not {bucket}");
        if get_delta(bucket) == MAX_DELTA {
            let register = &mut registers[reverse_bucket(bucket, precision)];
            ensure_valid!(Airlift, *register == baseline + MAX_DELTA, "bucket {bucket} has several overflow entries");
            *register = register.saturating_add(amount);
        }
    }
    Airlift::check_registers(&registers, max_register)?;
    Ok(registers)
}

/// Serializes `sketch`, whose precision must be at most `APPROX_SET_PRECISION`.
pub fn write_sketch<'m>(sketch: &SketchView, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
    if sketch.mode() == Mode::Tokens { write_sparse(sketch, allocator) } else { write_dense(sketch, allocator) }
}

fn write_sparse<'m>(sketch: &SketchView, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
    let mut entries = AllocVec::new_in(allocator);
    entries.extend(sketch.iter_tokens().map(|token| reverse_prefix(token) | (token & RANK_MASK).saturating_sub(1)));
    // airlift stores only the highest entry of each prefix.
    entries.sort_unstable_by_key(|entry| entry ^ RANK_MASK);
    entries.dedup_by_key(|entry| *entry >> RANK_BITS);

    let mut output = SerializedValue::with_capacity(4 + 4 * entries.len(), allocator);
    output.append(&[SPARSE_V2, sketch.precision().get()]);
    output.append(&(entries.len() as u16).to_le_bytes());
    entries.iter().for_each(|entry| output.append(&entry.to_le_bytes()));
    output
}

fn write_dense<'m>(sketch: &SketchView, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
    let (precision, mut registers) = (sketch.precision(), compute_registers(sketch, allocator));
    // The hash of the empty string is 0, which has `max_rank` in bucket 0. An import stores that rank as the next lower
    // rank, which any other key has with a probability of 2^-64.
    if usize::from(registers[0]) == sketch.get_layout().max_register() {
        registers[0] += 1;
    }
    let baseline = registers.iter().copied().min().unwrap_or(0);
    let get_delta = |bucket: usize| registers[reverse_bucket(bucket, precision)] - baseline;
    let mut overflow_buckets = AllocVec::new_in(allocator);
    overflow_buckets.extend((0..registers.len()).filter(|&bucket| get_delta(bucket) > MAX_DELTA));

    let mut output = SerializedValue::with_capacity(5 + registers.len() / 2 + 3 * overflow_buckets.len(), allocator);
    output.append(&[DENSE_V2, precision.get(), baseline]);
    for (index, byte) in output.append_zeros(registers.len() / 2).iter_mut().enumerate() {
        *byte = get_delta(2 * index).min(MAX_DELTA) << 4 | get_delta(2 * index + 1).min(MAX_DELTA);
    }
    output.append(&(overflow_buckets.len() as u16).to_le_bytes());
    overflow_buckets.iter().for_each(|&bucket| output.append(&(bucket as u16).to_le_bytes()));
    overflow_buckets.iter().for_each(|&bucket| output.append(&[get_delta(bucket) - MAX_DELTA]));
    output
}
