//! The functions of pg_sketch_hll_compat's type `hll`, which stores a sketch.
//!
//! The C symbols differ from postgresql-hll's, because PostgreSQL loads every library into one global symbol namespace.

use std::ffi::CStr;
use std::fmt;

use pg_sketch_core::error::check_range;
use pg_sketch_core::format::{Format, SerializedValue};
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::memory::{AllocVec, AllocatorRef};
use pg_sketch_core::sketch::{Mode, Precision, SketchBuilder, SketchView, interop};
use pg_sketch_core::{Error, Result};

use super::sketch::reduce_precision;
use crate::aggregate::sketch_window::KeyFrame;
use crate::aggregate::{Accumulator, StateArgument};
use crate::export;
use crate::pg::argument::{BinaryInput, IgnoredArgument, TypmodList};
use crate::pg::result::CStringResult;
use crate::types::io::decode_hex_text;
use crate::types::stored::{LazyVarlena, UpdateResult};

export! {
    hll_compat_in(text, type_oid, typmod, memory);
    hll_compat_recv(message, type_oid, typmod, memory);
    hll_compat_typmod_in(modifiers);
    hll_compat_typmod_out(typmod, memory);
    hll_compat_apply_typmod(value, typmod, memory);
    hll_compat_empty(log2m, regwidth, expthresh, sparseon, memory);
    hll_compat_union(left, right, memory);
    hll_compat_log2m(value);
    hll_compat_type(value);
    hll_compat_expthresh(value);
    hll_compat_print(value, memory);
}

export! {
    "hll_compat_from_bytea" => decode_value, (bytes, memory);
    "hll_add_agg_final" => finalize_add_aggregate::<SketchBuilder>, (state, memory);
    "hll_add_window_final" => finalize_add_aggregate::<KeyFrame>, (state, memory);
}

/// postgresql-hll's four parameters. Only `precision` affects a sketch. A column type keeps the others, so that a schema
/// dump shows the type as it was declared.
#[derive(Clone, Copy)]
struct Modifiers {
    precision: Precision,
    regwidth: u8,
    expthresh: i16,
    sparseon: u8,
}

impl Modifiers {
    /// The defaults of log2m, regwidth, expthresh and sparseon.
    const DEFAULTS: [i64; 4] = [11, 5, Self::AUTOMATIC_EXPTHRESH, 1];
    const AUTOMATIC_EXPTHRESH: i64 = -1;
    const MAX_EXPTHRESH: i64 = 8192;

    fn new([log2m, regwidth, expthresh, sparseon]: [i64; 4]) -> Result<Self> {
        let is_power_of_two = (1..=Self::MAX_EXPTHRESH).contains(&expthresh) && expthresh.count_ones() == 1;
        if !is_power_of_two && !matches!(expthresh, Self::AUTOMATIC_EXPTHRESH | 0) {
            return Err(Error::invalid_parameter(format!(
                "expthresh must be -1, 0 or a power of 2 up to {}, not {expthresh}",
                Self::MAX_EXPTHRESH
            )));
        }
        Ok(Self {
            precision: Precision::new(log2m)?,
            regwidth: check_range("regwidth", regwidth, 0, 7)?,
            expthresh: expthresh as i16,
            sparseon: check_range("sparseon", sparseon, 0, 1)?,
        })
    }

    /// From the lowest bit: 8 bits of log2m, 4 of regwidth, 4 of sparseon, and then expthresh + 1.
    fn to_typmod(self) -> i32 {
        i32::from(self.precision.get())
            | i32::from(self.regwidth) << 8
            | i32::from(self.sparseon) << 12
            | i32::from(self.expthresh + 1) << 16
    }

    fn from_typmod(typmod: i32) -> Result<Self> {
        Self::new([typmod & 0xff, typmod >> 8 & 0xf, (typmod >> 16) - 1, typmod >> 12 & 0xf].map(i64::from))
    }
}

impl fmt::Display for Modifiers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "({},{},{},{})", self.precision.get(), self.regwidth, self.expthresh, self.sparseon)
    }
}

fn hll_compat_typmod_in(TypmodList(modifiers): TypmodList) -> Result<i32> {
    let mut values = Modifiers::DEFAULTS;
    if modifiers.len() > values.len() {
        return Err(Error::invalid_parameter(format!(
            "type hll accepts at most 4 modifiers (log2m, regwidth, expthresh, sparseon), but {} were given",
            modifiers.len()
        )));
    }
    values.iter_mut().zip(modifiers).for_each(|(value, &modifier)| *value = modifier.into());
    Ok(Modifiers::new(values)?.to_typmod())
}

fn hll_compat_typmod_out(typmod: i32, allocator: AllocatorRef<'_>) -> Result<CStringResult<'_>> {
    Ok(format_c_string(Modifiers::from_typmod(typmod)?, allocator))
}

fn format_c_string(value: impl fmt::Display, allocator: AllocatorRef<'_>) -> CStringResult<'_> {
    let mut bytes = AllocVec::new_in(allocator);
    bytes.extend_from_slice(format!("{value}\0").as_bytes());
    CStringResult(bytes)
}

/// Returns `None` if `typmod` is absent, or if `sketch` already has its precision.
fn convert_to_typmod<'a>(
    sketch: &[u8],
    typmod: Option<i32>,
    allocator: AllocatorRef<'a>,
) -> Result<Option<SerializedValue<'a>>> {
    let Some(typmod) = typmod.filter(|&typmod| typmod >= 0) else { return Ok(None) };
    let log2m = Modifiers::from_typmod(typmod)?.precision.get();
    reduce_precision(sketch, log2m.into(), allocator).map_err(|error| error.with_hint(format_precision_hint(log2m)))
}

fn format_precision_hint(log2m: u8) -> String {
    format!("Build the value with hll_add_agg(hash, {log2m}) or hll_empty({log2m}).")
}

fn hll_compat_apply_typmod<'a>(
    value: LazyVarlena<'a>,
    typmod: i32,
    allocator: AllocatorRef<'a>,
) -> Result<UpdateResult<'a>> {
    let converted = convert_to_typmod(value.detoast_bytes(), Some(typmod), allocator)?;
    Ok(converted.map_or(UpdateResult::Unchanged(Some(value)), UpdateResult::Changed))
}

/// Validates a sketch, or imports a postgresql-hll value.
fn decode_value<'a>(bytes: &[u8], allocator: AllocatorRef<'a>) -> Result<SerializedValue<'a>> {
    // django-pg-hll writes zero bytes for a field that has no value.
    if bytes.is_empty() {
        return Ok(encode_empty(Precision::DEFAULT, allocator));
    }
    // The high nibble of postgresql-hll's first byte is its schema version, 1. The type tag of a sketch is a letter.
    if bytes.first().is_some_and(|first_byte| first_byte >> 4 == 1) {
        return interop::import_hll(bytes, KeyClass::HLL_OTHER, allocator);
    }
    SketchView::validate(bytes, allocator)?;
    Ok(SerializedValue::from_slice(bytes, allocator))
}

fn hll_compat_in<'a>(
    text: &CStr,
    type_oid: IgnoredArgument,
    typmod: Option<i32>,
    allocator: AllocatorRef<'a>,
) -> Result<SerializedValue<'a>> {
    hll_compat_recv(BinaryInput(&decode_hex_text(text, "hll", allocator)?), type_oid, typmod, allocator)
}

fn hll_compat_recv<'a>(
    BinaryInput(bytes): BinaryInput,
    _: IgnoredArgument,
    typmod: Option<i32>,
    allocator: AllocatorRef<'a>,
) -> Result<SerializedValue<'a>> {
    let value = decode_value(bytes, allocator)?;
    Ok(convert_to_typmod(&value, typmod, allocator)?.unwrap_or(value))
}

fn hll_compat_empty(
    log2m: i32,
    regwidth: i32,
    expthresh: i64,
    sparseon: i32,
    allocator: AllocatorRef<'_>,
) -> Result<SerializedValue<'_>> {
    let modifiers = Modifiers::new([log2m.into(), regwidth.into(), expthresh, sparseon.into()])?;
    Ok(encode_empty(modifiers.precision, allocator))
}

fn encode_empty(precision: Precision, allocator: AllocatorRef<'_>) -> SerializedValue<'_> {
    SketchBuilder::new(precision, KeyClass::HLL_OTHER, allocator).encode(allocator)
}

/// Unlike `hll_merge`, returns an error if the union would lower a precision that the user chose.
fn hll_compat_union<'a>(
    left: SketchView,
    right: SketchView,
    allocator: AllocatorRef<'a>,
) -> Result<SerializedValue<'a>> {
    let mut union = SketchBuilder::from_pair(&left, &right, allocator)?;
    for operand in [left, right] {
        // Such an operand comes from `hll_empty()` or `hll_add_agg(hash)`, and adapts to a column of any precision.
        let is_sparse_default = operand.mode() == Mode::Tokens && operand.precision() == Precision::DEFAULT;
        if operand.precision() > union.precision() && !is_sparse_default {
            let (higher, lower) = (operand.precision().get(), union.precision().get());
            let message = format!("cannot merge hll values of log2m {higher} and {lower} without losing precision");
            let hint = format!("{} Or cast both values to hll({lower}).", format_precision_hint(higher));
            return Err(Error::invalid_parameter(message).with_hint(hint));
        }
    }
    Ok(union.encode(allocator))
}

/// The final function of `hll_add_agg`, which returns NULL for no rows.
fn finalize_add_aggregate<'a, 'g, A: Accumulator<'g>>(
    mut state: StateArgument<'a, 'g, A>,
    allocator: AllocatorRef<'a>,
) -> Result<Option<SerializedValue<'a>>> {
    let Some(group) = state.get_mut() else { return Ok(None) };
    let result = group.accumulator.finalize_result(group.parameters, allocator)?;
    let sketch = SketchView::from_bytes(&result)?;
    // The key class is unset if every hash value was NULL, and the result must then equal `hll_empty`.
    Ok(Some(if sketch.class() == KeyClass::UNSET { encode_empty(sketch.precision(), allocator) } else { result }))
}

fn hll_compat_log2m(value: SketchView) -> Result<i32> {
    Ok(value.precision().get().into())
}

/// The number and the name of the postgresql-hll representation that corresponds to the mode of `value`.
fn get_representation(value: &SketchView) -> (i32, &'static str) {
    match value.mode() {
        Mode::Tokens if value.is_empty() => (1, "EMPTY"),
        Mode::Tokens => (2, "EXPLICIT"),
        Mode::Planes | Mode::Registers => (4, "FULL"),
    }
}

fn hll_compat_type(value: SketchView) -> Result<i32> {
    Ok(get_representation(&value).0)
}

/// The specified and the effective threshold. A sketch always derives the threshold from its precision.
fn hll_compat_expthresh(value: SketchView) -> Result<[i64; 2]> {
    Ok([Modifiers::AUTOMATIC_EXPTHRESH, value.precision().max_token_count() as i64])
}

fn hll_compat_print<'a>(value: SketchView, allocator: AllocatorRef<'a>) -> Result<CStringResult<'a>> {
    let (_, representation) = get_representation(&value);
    let cardinality = SketchBuilder::from_sketch(&value, allocator).estimate_cardinality();
    let (bucket_count, threshold) = (value.precision().bucket_count(), value.precision().max_token_count());
    let summary =
        format!("{representation}, {cardinality:.0} elements, nregs={bucket_count}, expthresh=-1({threshold})");
    Ok(format_c_string(summary, allocator))
}
