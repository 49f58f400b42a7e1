//! Import and export of postgresql-hll's format: three header bytes, followed by hashes or by registers that are packed
//! most significant bit first.

use super::layout::PlaneLayout;
use super::plane_code::for_each_set_bit;
use super::planes::Planes;
use super::saturation::RegisterLimit;
use super::{Mode, Precision, SketchBuilder, SketchView};
use crate::bits::read_u64_le;
use crate::error::check_range;
use crate::format::{SerializedValue, ensure_valid};
use crate::interrupt::with_interrupt_checks;
use crate::key::KeyClass;
use crate::memory::{AllocatorRef, allocate_zeroed};
use crate::{Error, ErrorKind, Result};

/// Values of the first byte: schema version 1 in the high nibble, and the representation in the low nibble.
const UNDEFINED: u8 = 0x10;
const EMPTY: u8 = 0x11;
const EXPLICIT: u8 = 0x12;
const SPARSE: u8 = 0x13;
const FULL: u8 = 0x14;

const HEADER_LEN: usize = 3;
const MAX_EXPORTED_PRECISION: u8 = 17;
/// The format can represent a regwidth of 8, but postgresql-hll's type modifier cannot.
const MAX_EXPORTED_REGWIDTH: i64 = 7;

/// Whether `bytes` starts with a header that `import_hll` supports.
pub fn is_importable(bytes: &[u8]) -> bool {
    matches!(bytes, [EMPTY..=FULL, _, _, ..])
}

/// Identifies postgresql-hll's format to `ensure_valid!`.
struct HllFormat;

impl HllFormat {
    #[cold]
    fn corruption_error(cause: &str) -> Error {
        Error::new(ErrorKind::Corrupted, format!("invalid postgresql-hll value: {cause}"))
    }
}

/// Iterates over the complete fields of `width` bits in `bytes`.
fn unpack_fields(bytes: &[u8], width: usize) -> impl Iterator<Item = usize> {
    let read_field = move |bit_offset: usize| {
        (read_u64_le(bytes, bit_offset / 8).swap_bytes() << (bit_offset % 8) >> (64 - width)) as usize
    };
    (0..8 * bytes.len() / width).map(move |index| read_field(index * width))
}

/// Writes `fields` of `width` bits each to `output`, which must have exactly the packed length.
fn pack_fields(fields: impl Iterator<Item = usize>, width: usize, output: &mut [u8]) {
    let (mut pending, mut pending_bits, mut offset) = (0u64, 0, 0);
    for field in fields {
        (pending, pending_bits) = (pending << width | field as u64, pending_bits + width);
        if pending_bits >= 32 {
            pending_bits -= 32;
            output[offset..offset + 4].copy_from_slice(&((pending >> pending_bits) as u32).to_be_bytes());
            offset += 4;
        }
    }
    let tail = &mut output[offset..];
    tail.copy_from_slice(&((pending << (32 - pending_bits)) as u32).to_be_bytes()[..tail.len()]);
}

/// Returns an error if `class` is foreign. postgresql-hll's format records neither a hash family nor a rank rule, so a
/// reader would merge and downsample such a sketch incorrectly.
fn check_native_class(class: KeyClass) -> Result<()> {
    if !class.is_foreign() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unsupported, format!("postgresql-hll's format cannot represent {class} keys"))
        .with_detail("postgresql-hll maps the same keys to different registers.")
        .with_hint("Use hll_export_as to write the sketch in the format of its key class."))
}

/// Converts the postgresql-hll value `bytes` to a sketch whose keys have `class`.
pub fn import_hll<'m>(bytes: &[u8], class: KeyClass, allocator: AllocatorRef<'m>) -> Result<SerializedValue<'m>> {
    check_native_class(class)?;
    let &[representation, parameters, _, ref body @ ..] = bytes else {
        let cause = format!("header is truncated: expected at least {HEADER_LEN} bytes, found {}", bytes.len());
        return Err(HllFormat::corruption_error(&cause));
    };
    ensure_valid!(HllFormat, representation != UNDEFINED, "representation is UNDEFINED");
    if !(EMPTY..=FULL).contains(&representation) {
        let cause = format!("expected a first byte between \\x11 and \\x14, found \\x{representation:02x}");
        return Err(HllFormat::corruption_error(&cause).with_hint(
            "For another system's sketch, name that system in hashed_as, as in 'datasketches bigint', 'trino text' or \
             'redis'.",
        ));
    }
    let (log2m, regwidth) = (parameters & 0x1f, usize::from(parameters >> 5) + 1);
    let precision = Precision::new(log2m.into()).map_err(|_| {
        Error::new(ErrorKind::Unsupported, format!("log2m of an imported value must be between 4 and 20, not {log2m}"))
    })?;

    let mut builder = SketchBuilder::new(precision, class, allocator);
    match representation {
        EMPTY => ensure_valid!(HllFormat, body.is_empty(), "expected 0 bytes of EMPTY data, found {}", body.len()),
        EXPLICIT => {
            ensure_valid!(
                HllFormat,
                body.len().is_multiple_of(8),
                "expected a multiple of 8 bytes of EXPLICIT data, found {}",
                body.len()
            );
            let iter_hashes = || with_interrupt_checks(body.as_chunks().0.iter().map(|&hash| i64::from_be_bytes(hash)));
            ensure_valid!(
                HllFormat,
                iter_hashes().is_sorted_by(|a, b| a < b),
                "hashes are not in strictly ascending order"
            );
            iter_hashes().for_each(|hash| builder.insert(hash as u64));
        }
        _ => {
            let layout = PlaneLayout::new(precision, class);
            if let Some(planes) = read_registers(representation, body, layout, regwidth, allocator)? {
                let register_limit = find_register_limit(&planes, precision, regwidth)?;
                return Ok(SketchView::encode_planes(
                    precision,
                    Mode::Registers,
                    class,
                    register_limit,
                    &planes,
                    allocator,
                ));
            }
        }
    }
    Ok(builder.encode(allocator))
}

/// Decodes the `body` of a SPARSE or FULL value. Returns `None` if all registers are zero.
fn read_registers<'m>(
    representation: u8,
    body: &[u8],
    layout: PlaneLayout,
    regwidth: usize,
    allocator: AllocatorRef<'m>,
) -> Result<Option<Planes<'m>>> {
    let precision = layout.precision();
    let (bucket_count, register_mask) = (precision.bucket_count(), (1 << regwidth) - 1);
    let mut registers = allocate_zeroed::<u8>(bucket_count, allocator);
    if representation == FULL {
        let expected_len = bucket_count * regwidth / 8;
        ensure_valid!(
            HllFormat,
            body.len() == expected_len,
            "expected {expected_len} bytes of FULL data, found {}",
            body.len()
        );
        registers.iter_mut().zip(unpack_fields(body, regwidth)).for_each(|(register, value)| *register = value as u8);
    } else {
        let entry_width = usize::from(precision.get()) + regwidth;
        let mut entry_count = 0;
        let mut min_bucket = 0;
        // The padding can be as wide as an entry, and then decodes as a zero register.
        for entry in unpack_fields(body, entry_width).take_while(|entry| entry & register_mask != 0) {
            let bucket = entry >> regwidth;
            ensure_valid!(
                HllFormat,
                bucket >= min_bucket,
                "registers are out of order: expected an index of at least {min_bucket}, found {bucket}"
            );
            registers[bucket] = (entry & register_mask) as u8;
            (entry_count, min_bucket) = (entry_count + 1, bucket + 1);
        }
        let padding_bits = (8 * body.len()).wrapping_sub(entry_count * entry_width);
        let is_padded =
            padding_bits < 8 && body.last().is_none_or(|last| last.trailing_zeros() as usize >= padding_bits);
        ensure_valid!(
            HllFormat,
            is_padded,
            "expected at most 7 zero bits after {entry_count} SPARSE entries, found {padding_bits} trailing bits"
        );
    }

    let max_register: usize = registers.iter().copied().max().unwrap_or(0).into();
    let max_valid_register = layout.max_register();
    ensure_valid!(
        HllFormat,
        max_register <= max_valid_register,
        "expected register values of at most {max_valid_register}, found {max_register}"
    );
    Ok(Planes::from_registers(&registers, layout, allocator))
}

/// Returns the limit that `regwidth` imposes, or `None` if no register is saturated.
/// Returns an error if too many registers are saturated.
fn find_register_limit(planes: &Planes, precision: Precision, regwidth: usize) -> Result<Option<RegisterLimit>> {
    let (histogram, max_register, bucket_count) =
        (planes.compute_popcounts(), (1 << regwidth) - 1, precision.bucket_count());
    let register_limit =
        RegisterLimit::from_rank(max_register, planes.layout()).filter(|_| histogram[max_register] > 0);
    let Some(saturated_count) =
        register_limit.and_then(|register_limit| register_limit.detect_saturation(precision, &histogram))
    else {
        return Ok(register_limit);
    };
    Err(Error::new(ErrorKind::LimitExceeded, "postgresql-hll value is too saturated to estimate")
        .with_detail(format!(
            "{saturated_count} of {bucket_count} registers are saturated at {max_register}, \
             the maximum for regwidth {regwidth}."
        ))
        .with_hint("Rebuild the value from the raw rows, or import the values that were merged into it."))
}

/// The parameters of postgresql-hll's type, except log2m. postgresql-hll merges only values with equal parameters.
pub struct ExportOptions {
    pub regwidth: i32,
    pub expthresh: i64,
    pub sparseon: i32,
}

/// Converts `sketch` to a postgresql-hll value. A token is not a complete hash, so a token-mode sketch is also exported
/// as registers.
pub fn export_hll<'m>(
    sketch: &SketchView,
    options: ExportOptions,
    allocator: AllocatorRef<'m>,
) -> Result<SerializedValue<'m>> {
    check_native_class(sketch.class())?;
    let precision = sketch.check_not_saturated()?.precision();
    let regwidth: usize = check_range("regwidth", options.regwidth.into(), 1, MAX_EXPORTED_REGWIDTH)?;
    let sparseon: u8 = check_range("sparseon", options.sparseon.into(), 0, 1)?;
    let cutoff = match check_range::<i16>("expthresh", options.expthresh, -1, 8192)? {
        -1 => 63,
        0 => 0,
        threshold if threshold.count_ones() == 1 => threshold.ilog2() as u8 + 1,
        threshold => {
            return Err(Error::invalid_parameter(format!("expthresh must be -1, 0 or a power of 2, not {threshold}")));
        }
    };
    if precision.get() > MAX_EXPORTED_PRECISION {
        let message = format!(
            "precision of an exported sketch must be at most {MAX_EXPORTED_PRECISION}, not {}",
            precision.get()
        );
        return Err(Error::invalid_parameter(message)
            .with_hint(format!("Export hll_reduce(sketch, {MAX_EXPORTED_PRECISION}).")));
    }

    let mut planes = sketch.to_planes(precision, allocator);
    planes.reduce_to_registers();
    let (mut registers, mut nonzero_count) = (allocate_zeroed::<u8>(precision.bucket_count(), allocator), 0);
    for (rank, plane) in planes.iter() {
        for_each_set_bit(plane, 0, |bucket| {
            registers[bucket] = rank.min((1 << regwidth) - 1) as u8;
            nonzero_count += 1;
        });
    }
    let entry_width = usize::from(precision.get()) + regwidth;
    // postgresql-hll would decode the padding after an entry of fewer than 8 bits as another entry.
    let is_sparse = sparseon == 1 && entry_width >= 8 && nonzero_count * entry_width < registers.len() * regwidth;
    let (representation, bit_count) = match nonzero_count {
        0 => (EMPTY, 0),
        _ if is_sparse => (SPARSE, nonzero_count * entry_width),
        _ => (FULL, registers.len() * regwidth),
    };
    let mut output = SerializedValue::with_capacity(HEADER_LEN + bit_count.div_ceil(8), allocator);
    output.append(&[representation, (regwidth as u8 - 1) << 5 | precision.get(), sparseon << 6 | cutoff]);
    let (values, body) =
        (registers.iter().map(|&register| usize::from(register)), output.append_zeros(bit_count.div_ceil(8)));
    match representation {
        FULL => pack_fields(values, regwidth, body),
        _ => pack_fields(
            values.enumerate().filter(|entry| entry.1 > 0).map(|(bucket, value)| bucket << regwidth | value),
            entry_width,
            body,
        ),
    }
    Ok(output)
}
