//! The HLL format of Apache DataSketches: an 8-byte header, followed by a list of coupons, a hash set of coupons, or
//! registers. A coupon is a token that is rotated right by `RANK_BITS`.

use super::ForeignFormat;
use super::registers::{
    RANK_BITS, RANK_MASK, compute_registers, encode_registers, encode_tokens, iter_words, unpack_registers,
};
use crate::format::{SerializedValue, ensure_valid};
use crate::key::KeyClass;
use crate::memory::{AllocVec, AllocatorRef, allocate_zeroed};
use crate::sketch::estimate::rank_probability;
use crate::sketch::{Mode, Precision, SketchView, tokens};
use crate::{Error, ErrorKind, Result};

/// The default `lgConfigK` of Spark's `hll_sketch_agg`.
pub const SPARK_PRECISION: Precision = Precision(12);

const SERIAL_VERSION: u8 = 1;
const FAMILY_ID: u8 = 7;
const MAX_LG_K: u8 = 21;

/// Values of the mode, in bits 0 and 1 of the last header byte.
const LIST: u8 = 0;
const SET: u8 = 1;
const REGISTERS: u8 = 2;
/// The number of 4-byte words before the coupons or registers, for each mode.
const PREAMBLE_WORD_COUNTS: [u8; 3] = [2, 3, 10];
const HEADER_LEN: usize = 8;
/// The length of the HIP estimate, the two sums and the two counts that precede the registers.
const SUMMARY_LEN: usize = 32;

/// Values of the register type, in bits 2 and 3 of the last header byte.
const HLL_4: u8 = 0;
const HLL_6: u8 = 1;
const HLL_8: u8 = 2;

const EMPTY_FLAG: u8 = 4;
const COMPACT_FLAG: u8 = 8;
/// Makes the reader estimate from the registers instead of returning the HIP estimate.
const OUT_OF_ORDER_FLAG: u8 = 16;

const LIST_LG_SLOT_COUNT: u8 = 3;
const MAX_LIST_LEN: usize = 7;
const MIN_SET_LG_SLOT_COUNT: u8 = 5;
/// The nibble of an HLL_4 register whose value is in the exception table.
const EXCEPTION_NIBBLE: u8 = 15;

struct DataSketches;

impl ForeignFormat for DataSketches {
    const NAME: &str = "DataSketches HLL";
}

struct Header {
    lg_k: u8,
    /// The base-2 logarithm of the number of slots in the coupon table.
    lg_slot_count: u8,
    flags: u8,
    /// The number of coupons in a list, or the value that HLL_4 adds to each nibble.
    count_or_cur_min: u8,
    mode: u8,
    register_type: u8,
}

impl Header {
    fn read_from(input: &mut &[u8]) -> Result<Self> {
        let [word_count, version, family, lg_k, lg_slot_count, flags, count_or_cur_min, mode_byte] =
            DataSketches::read_array(input, "header")?;
        ensure_valid!(DataSketches, family == FAMILY_ID, "expected family {FAMILY_ID} (HLL), found {family}");
        ensure_valid!(DataSketches, version == SERIAL_VERSION, "expected version {SERIAL_VERSION}, found {version}");
        let (mode, register_type) = (mode_byte & 3, mode_byte >> 2 & 3);
        ensure_valid!(DataSketches, mode <= REGISTERS, "mode must be between 0 and 2, not {mode}");
        ensure_valid!(
            DataSketches,
            register_type <= HLL_8,
            "register type must be between 0 and 2, not {register_type}"
        );
        let expected_count = PREAMBLE_WORD_COUNTS[usize::from(mode)];
        ensure_valid!(
            DataSketches,
            word_count == expected_count,
            "expected {expected_count} preamble words in mode {mode}, found {word_count}"
        );
        if !(4..=MAX_LG_K).contains(&lg_k) {
            let message = format!("lg_k of a DataSketches value must be between 4 and {MAX_LG_K}, not {lg_k}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self { lg_k, lg_slot_count, flags, count_or_cur_min, mode, register_type })
    }

    /// Returns a buffer that contains the header, and has capacity for the rest of the preamble and `body_len` bytes.
    fn begin_value(self, body_len: usize, allocator: AllocatorRef<'_>) -> SerializedValue<'_> {
        let Self { lg_k, lg_slot_count, flags, count_or_cur_min, mode, register_type } = self;
        let (word_count, mode_byte) = (PREAMBLE_WORD_COUNTS[usize::from(mode)], register_type << 2 | mode);
        let header: [u8; HEADER_LEN] =
            [word_count, SERIAL_VERSION, FAMILY_ID, lg_k, lg_slot_count, flags, count_or_cur_min, mode_byte];
        let mut output = SerializedValue::with_capacity(4 * usize::from(word_count) + body_len, allocator);
        output.append(&header);
        output
    }
}

pub fn read_sketch<'m>(mut input: &[u8], class: KeyClass, allocator: AllocatorRef<'m>) -> Result<SerializedValue<'m>> {
    let header = Header::read_from(&mut input)?;
    let precision = Precision::new(header.lg_k.min(MAX_LG_K - 1).into())?;
    if header.mode != REGISTERS {
        return Ok(encode_tokens(read_coupons(input, &header)?, precision, class, allocator));
    }
    let mut registers = read_registers(input, &header, allocator)?;
    DataSketches::check_registers(&registers, RANK_MASK as u8)?;
    // A rank does not depend on the precision, so reducing `MAX_LG_K` takes the maximum of each pair of buckets.
    let (retained, dropped) = registers.split_at_mut(precision.bucket_count());
    retained.iter_mut().zip(dropped).for_each(|(register, other)| *register = (*register).max(*other));
    Ok(encode_registers(retained, precision, class, allocator))
}

/// Validates the coupons of a list or set, in the compact or the updatable form, and returns their tokens.
fn read_coupons<'a>(mut input: &'a [u8], header: &Header) -> Result<impl Iterator<Item = u32> + use<'a>> {
    let coupon_count = match header.mode {
        LIST => u64::from(header.count_or_cur_min),
        _ => u32::from_le_bytes(DataSketches::read_array(&mut input, "coupon count")?).into(),
    };
    let has_valid_flag = header.flags & EMPTY_FLAG == 0 || coupon_count == 0;
    ensure_valid!(DataSketches, has_valid_flag, "the empty flag is set, but the coupon count is {coupon_count}");
    let (actual_len, compact_len, lg_slot_count) = (input.len() as u64, 4 * coupon_count, header.lg_slot_count);
    ensure_valid!(
        DataSketches,
        actual_len == compact_len || (lg_slot_count <= MAX_LG_K && actual_len == 4 << lg_slot_count),
        "expected {compact_len} bytes of coupons or a table of 2^{lg_slot_count} slots, found {actual_len} bytes"
    );
    let coupons = iter_words(input).filter(|&coupon| coupon != 0).map(|coupon| coupon.rotate_left(RANK_BITS));
    let actual_count = coupons.clone().count() as u64;
    ensure_valid!(DataSketches, actual_count == coupon_count, "expected {coupon_count} coupons, found {actual_count}");
    let has_valid_ranks = coupons.clone().all(|coupon| coupon & RANK_MASK != 0);
    ensure_valid!(DataSketches, has_valid_ranks, "expected coupon values of at least 1, found 0");
    Ok(coupons.map(|coupon| coupon & !RANK_MASK | (coupon & RANK_MASK).min(tokens::MAX_RANK)))
}

fn read_registers<'m>(mut input: &[u8], header: &Header, allocator: AllocatorRef<'m>) -> Result<AllocVec<'m, u8>> {
    // Released versions of the library write stale sums and counts, so the summary is not validated.
    DataSketches::read_slice(&mut input, SUMMARY_LEN, "preamble")?;
    let bucket_count = 1 << header.lg_k;
    let packed_len = match header.register_type {
        HLL_4 => bucket_count / 2,
        HLL_6 => bucket_count / 4 * 3 + 1,
        _ => bucket_count,
    };
    let packed = DataSketches::read_slice(&mut input, packed_len, "register array")?;
    let exceptions_len = if header.register_type == HLL_4 { input.len().next_multiple_of(4) } else { 0 };
    DataSketches::check_len(input, exceptions_len, "exceptions after the registers")?;

    let mut registers = allocate_zeroed(bucket_count, allocator);
    match header.register_type {
        HLL_4 => unpack_nibbles(packed, header.count_or_cur_min, input, &mut registers)?,
        HLL_6 => unpack_registers(packed, &mut registers),
        _ => registers.copy_from_slice(packed),
    }
    Ok(registers)
}

/// Fills `registers` from the `nibbles` and `exceptions` of an HLL_4 value.
fn unpack_nibbles(nibbles: &[u8], cur_min: u8, exceptions: &[u8], registers: &mut [u8]) -> Result<()> {
    ensure_valid!(DataSketches, u32::from(cur_min) <= RANK_MASK, "cur_min must be at most {RANK_MASK}, not {cur_min}");
    // The register of an exception nibble is `UNRESOLVED` until the loop below finds the exception.
    const UNRESOLVED: u8 = u8::MAX;
    for (pair, &byte) in registers.as_chunks_mut().0.iter_mut().zip(nibbles) {
        *pair = [byte & 0xf, byte >> 4]
            .map(|nibble| if nibble == EXCEPTION_NIBBLE { UNRESOLVED } else { cur_min + nibble });
    }
    let min_value = cur_min + EXCEPTION_NIBBLE;
    for exception in iter_words(exceptions) {
        let register = &mut registers[exception as usize & (2 * nibbles.len() - 1)];
        let value = (exception >> (u32::BITS - RANK_BITS)) as u8;
        // Some versions of the Java library write surplus exceptions, which this condition discards.
        if *register == UNRESOLVED && value >= min_value {
            *register = value;
        }
    }
    ensure_valid!(
        DataSketches,
        !registers.contains(&UNRESOLVED),
        "expected an exception of at least {min_value} for bucket {}",
        registers.iter().position(|&register| register == UNRESOLVED).unwrap_or_default()
    );
    Ok(())
}

/// Serializes `sketch` as coupons if the library would store that many coupons, and otherwise as HLL_8 registers.
pub fn write_sketch<'m>(sketch: &SketchView, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
    let precision = sketch.precision();
    let max_coupon_count = if precision.get() < 8 { MAX_LIST_LEN } else { 3 * precision.bucket_count() / 32 };
    if sketch.mode() == Mode::Tokens && sketch.iter_tokens().len() <= max_coupon_count {
        write_coupons(sketch, allocator)
    } else {
        write_registers(sketch, allocator)
    }
}

fn write_coupons<'m>(sketch: &SketchView, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
    let coupon_count = sketch.iter_tokens().len();
    let (mode, lg_slot_count, count_or_cur_min) = if coupon_count <= MAX_LIST_LEN {
        (LIST, LIST_LG_SLOT_COUNT, coupon_count as u8)
    } else {
        // The reader allocates a table of this size, whose load factor must not exceed 3/4.
        let slot_count = (4 * coupon_count).div_ceil(3).next_power_of_two();
        (SET, MIN_SET_LG_SLOT_COUNT.max(slot_count.ilog2() as u8), 0)
    };
    let flags = if coupon_count == 0 { COMPACT_FLAG | EMPTY_FLAG } else { COMPACT_FLAG };
    let lg_k = sketch.precision().get();
    let header = Header { lg_k, lg_slot_count, flags, count_or_cur_min, mode, register_type: HLL_8 };
    let mut output = header.begin_value(4 * coupon_count, allocator);
    if mode == SET {
        output.append(&(coupon_count as u32).to_le_bytes());
    }
    sketch.iter_tokens().for_each(|token| output.append(&token.rotate_right(RANK_BITS).to_le_bytes()));
    output
}

fn write_registers<'m>(sketch: &SketchView, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
    let registers = compute_registers(sketch, allocator);
    let mut histogram = [0u32; 1 << RANK_BITS];
    registers.iter().for_each(|&register| histogram[usize::from(register)] += 1);
    // The reader estimates from the sums of 2^-register, which are split at 32 so that both are exact.
    let [low_sum, high_sum] = [0..32, 32..histogram.len()]
        .map(|ranks| ranks.map(|rank| f64::from(histogram[rank]) * rank_probability(rank)).sum::<f64>());
    let (hip_estimate, zero_count, exception_count) = (0.0, histogram[0], 0);

    let (lg_k, flags) = (sketch.precision().get(), COMPACT_FLAG | OUT_OF_ORDER_FLAG);
    let header = Header { lg_k, lg_slot_count: 0, flags, count_or_cur_min: 0, mode: REGISTERS, register_type: HLL_8 };
    let mut output = header.begin_value(registers.len(), allocator);
    output.append([hip_estimate, low_sum, high_sum].map(f64::to_le_bytes).as_flattened());
    output.append([zero_count, exception_count].map(u32::to_le_bytes).as_flattened());
    output.append(&registers);
    output
}
