//! The input and output functions of the stored types. Every input path calls the type's one validator.

use std::ffi::CStr;

use pg_sketch_core::error::quote_truncated;
use pg_sketch_core::format::{Format, SerializedValue, identify_type};
use pg_sketch_core::interrupt::check_interrupts;
use pg_sketch_core::memory::{AllocatorRef, CHUNK_BYTES, allocate_zeroed};
use pg_sketch_core::{Error, ErrorKind, Result};

use crate::pg::argument::{BinaryInput, IgnoredArgument};
use crate::pg::result::CStringResult;

pub trait SqlType: Format {
    /// Coerces `value` to a column's type modifier, which is -1 if the column has none.
    fn apply_typmod(value: SerializedValue, _typmod: i32) -> Result<SerializedValue> {
        Ok(value)
    }

    /// A hint for bytes that the validator rejected, if they are in a recognized foreign format.
    fn get_invalid_input_hint(_bytes: &[u8]) -> Option<&'static str> {
        None
    }
}

/// Exports a type's input and receive functions, and its cast from `bytea`.
#[macro_export]
macro_rules! export_type {
    ($name:literal, $type:ty) => {
        $crate::export! {
            concat!($name, "_in") => $crate::types::io::parse_text_input::<$type>, (text, type_oid, typmod, allocator);
            concat!($name, "_recv") => $crate::types::io::parse_binary_input::<$type>, (message, type_oid, typmod, allocator);
            concat!($name, "_from_bytea") => $crate::types::io::from_bytea::<$type>, (bytes, allocator);
        }
    };
}

crate::export! { "pg_sketch_out" => format_text_output, (value, allocator); }

pub fn parse_text_input<'a, T: SqlType>(
    text: &CStr,
    _: IgnoredArgument,
    typmod: Option<i32>,
    allocator: AllocatorRef<'a>,
) -> Result<SerializedValue<'a>> {
    validate_and_coerce::<T>(decode_hex_text(text, T::NAME, allocator)?, typmod)
}

/// Decodes the text form of a value, without validating the bytes. `type_name` is for the error message.
pub fn decode_hex_text<'a>(text: &CStr, type_name: &str, allocator: AllocatorRef<'a>) -> Result<SerializedValue<'a>> {
    let text = text.to_bytes().trim_ascii();
    let syntax_error = |detail: String| {
        Error::new(
            ErrorKind::InvalidText,
            format!("invalid input syntax for type {type_name}: {}", quote_truncated(text)),
        )
        .with_detail(detail)
    };
    let [b'\\', b'x' | b'X', digits @ ..] = text else {
        let error = syntax_error("The text form is \\x followed by hexadecimal digits.".into());
        return Err(match suggest_copy_format(text) {
            Some(hint) => error.with_hint(hint),
            None => error,
        });
    };
    let mut value = SerializedValue::with_capacity(digits.len() / 2, allocator);
    for chunk in digits.chunks(2 * CHUNK_BYTES) {
        const_hex::decode_to_slice(chunk, value.append_zeros(chunk.len() / 2))
            .map_err(|_| syntax_error("Expected only pairs of hexadecimal digits after \\x.".into()))?;
        check_interrupts();
    }
    Ok(value)
}

/// A hint for text that `COPY` wrote in one format and read in the other. Only the text format escapes backslashes.
fn suggest_copy_format(text: &[u8]) -> Option<&'static str> {
    let is_header = |tag: u8, version_digits: [u8; 2]| {
        const_hex::decode_to_array(version_digits).is_ok_and(|[version]| identify_type(tag, version).is_some())
    };
    // A CSV field can be quoted.
    match *text.strip_prefix(b"\"").unwrap_or(text) {
        [b'\\', b'\\', b'x', ..] => {
            Some("The backslash is doubled, as in COPY's text format. Load such a file with FORMAT text.")
        }
        // The text format reads \x53 as an escape for the byte S.
        [tag, high, low, ..] if is_header(tag, [high, low]) => Some(
            "The leading \\x was read as an escape, as when COPY reads a CSV file in text format. \
             Load such a file with FORMAT csv.",
        ),
        _ => None,
    }
}

pub fn parse_binary_input<'a, T: SqlType>(
    BinaryInput(bytes): BinaryInput,
    _: IgnoredArgument,
    typmod: Option<i32>,
    allocator: AllocatorRef<'a>,
) -> Result<SerializedValue<'a>> {
    validate_and_coerce::<T>(SerializedValue::from_slice(bytes, allocator), typmod)
}

pub fn from_bytea<'a, T: SqlType>(bytes: &[u8], allocator: AllocatorRef<'a>) -> Result<SerializedValue<'a>> {
    validate_and_coerce::<T>(SerializedValue::from_slice(bytes, allocator), None)
}

fn validate_and_coerce<T: SqlType>(value: SerializedValue, typmod: Option<i32>) -> Result<SerializedValue> {
    T::validate(&value, value.allocator()).map_err(|error| match T::get_invalid_input_hint(&value) {
        Some(hint) => error.with_hint(hint),
        None => error,
    })?;
    T::apply_typmod(value, typmod.unwrap_or(-1))
}

/// The output function of every stored type. Unlike `byteaout`, it ignores the `bytea_output` setting.
fn format_text_output<'a>(value: &[u8], allocator: AllocatorRef<'a>) -> Result<CStringResult<'a>> {
    let mut text = allocate_zeroed(2 + 2 * value.len() + 1, allocator);
    text[..2].copy_from_slice(b"\\x");
    const_hex::encode_to_slice(value, &mut text[2..2 + 2 * value.len()])
        .expect("the slice has two digits for each byte of `value`");
    Ok(CStringResult(text))
}
