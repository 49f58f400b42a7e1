//! The hash functions of the foreign key classes.
//!
//! Each function returns the 64-bit word that a sketch takes in place of a native hash. The low bits of the word are the
//! other system's bucket, and the trailing zeros of the higher bits give that system's rank.

use core::fmt::NumBuffer;

use super::{HashFamily, InputType, KeyClass, Number};
use crate::error::quote_truncated;
use crate::hash::{hash_bytes, hash_bytes_128};
use crate::{Error, ErrorKind, Result};

const DATASKETCHES_SEED: u32 = 9001;
/// The number of bits of the first hash half that a DataSketches coupon stores.
const DATASKETCHES_BUCKET_BITS: u32 = 26;
const REDIS_SEED: u64 = 0xadc8_3b19;
/// The result of Java's `Double.doubleToLongBits` for every NaN.
const CANONICAL_NAN_BITS: u64 = 0x7ff8 << 48;
/// ASCII text up to this length is converted to UTF-16 without an allocation.
const MAX_INLINE_UTF16_LEN: usize = 64;

#[inline(always)]
fn hash_as_datasketches(bytes: &[u8]) -> u64 {
    let hash = hash_bytes_128(bytes, DATASKETCHES_SEED);
    let (bucket_half, rank_half) = (hash as u64, (hash >> 64) as u64);
    (bucket_half % (1 << DATASKETCHES_BUCKET_BITS)) | rank_half.reverse_bits() << DATASKETCHES_BUCKET_BITS
}

#[inline(always)]
fn hash_as_trino(bytes: &[u8]) -> u64 {
    hash_bytes(bytes).reverse_bits()
}

#[inline(always)]
fn hash_as_redis(bytes: &[u8]) -> u64 {
    murmur2::murmur64a(bytes, REDIS_SEED)
}

/// Replaces each `i64` in `keys` with its hash. A chunk is formatted before any of its keys is hashed, because an 8-byte
/// load of digits that were just stored in pairs stalls store forwarding.
fn hash_integers_as_redis(keys: &mut [u64]) {
    const CHUNK_LEN: usize = 16;
    let mut buffers: [NumBuffer<i64>; CHUNK_LEN] = std::array::from_fn(|_| NumBuffer::new());
    for chunk in keys.chunks_mut(CHUNK_LEN) {
        let mut decimals = [""; CHUNK_LEN];
        for ((&key, buffer), decimal) in chunk.iter().zip(&mut buffers).zip(&mut decimals) {
            *decimal = (key as i64).format_into(buffer);
        }
        for (key, decimal) in chunk.iter_mut().zip(&decimals) {
            *key = hash_as_redis(decimal.as_bytes());
        }
    }
}

fn hash_as_datasketches_utf16(text: &[u8]) -> Result<u64> {
    if text.len() <= MAX_INLINE_UTF16_LEN && text.is_ascii() {
        let mut code_units = [[0; 2]; MAX_INLINE_UTF16_LEN];
        code_units.iter_mut().zip(text).for_each(|(unit, &byte)| *unit = u16::from(byte).to_le_bytes());
        return Ok(hash_as_datasketches(code_units[..text.len()].as_flattened()));
    }
    let decoded = str::from_utf8(text).map_err(|_| KeyClass::DATASKETCHES_UTF16.invalid_key_error(text, "UTF-8"))?;
    let mut code_units = Vec::with_capacity(text.len());
    code_units.extend(decoded.encode_utf16().map(u16::to_le_bytes));
    Ok(hash_as_datasketches(code_units.as_flattened()))
}

#[inline(always)]
fn encode_double(double: f64) -> [u8; 8] {
    if double.is_nan() { CANONICAL_NAN_BITS } else { double.to_bits() }.to_le_bytes()
}

impl KeyClass {
    /// Returns `None` if the class does not accept integers.
    #[inline(always)]
    pub fn hash_foreign_integer(self, integer: i64) -> Option<u64> {
        match self {
            Self::DATASKETCHES_BIGINT => Some(hash_as_datasketches(&integer.to_le_bytes())),
            Self::TRINO_BIGINT => Some(hash_as_trino(&integer.to_le_bytes())),
            Self::REDIS => Some(hash_as_redis(integer.format_into(&mut NumBuffer::new()).as_bytes())),
            _ => self.hash_foreign_double(integer as f64),
        }
    }

    /// Replaces each `i64` in `keys` with its hash. Returns false, and changes nothing, if the class does not accept
    /// integers.
    #[inline(always)]
    pub fn hash_foreign_integers(self, keys: &mut [u64]) -> bool {
        #[inline(always)]
        fn hash_in_place(class: KeyClass, keys: &mut [u64]) {
            for key in keys {
                *key = class.hash_foreign_integer(*key as i64).unwrap_or(*key);
            }
        }
        // A constant class in each arm gives a loop without a branch, which the compiler can vectorize.
        match self {
            Self::DATASKETCHES_BIGINT => hash_in_place(Self::DATASKETCHES_BIGINT, keys),
            Self::TRINO_BIGINT => hash_in_place(Self::TRINO_BIGINT, keys),
            Self::REDIS => hash_integers_as_redis(keys),
            Self::DATASKETCHES_DOUBLE | Self::TRINO_DOUBLE => hash_in_place(self, keys),
            _ => return false,
        }
        true
    }

    /// Returns `None` unless the class is a `double precision` class.
    #[inline(always)]
    pub fn hash_foreign_double(self, double: f64) -> Option<u64> {
        match self {
            // Adding 0.0 converts -0.0 to 0.0. Trino counts the two as distinct keys.
            Self::DATASKETCHES_DOUBLE => Some(hash_as_datasketches(&encode_double(double + 0.0))),
            Self::TRINO_DOUBLE => Some(hash_as_trino(&encode_double(double))),
            _ => None,
        }
    }

    /// Hashes UTF-8 `text`. A numeric class parses `text`, as the native number class does. Returns `Ok(None)` for a key
    /// that the other system does not count.
    #[inline(always)]
    pub fn hash_foreign_text(self, text: &[u8]) -> Result<Option<u64>> {
        Ok(Some(match self {
            Self::DATASKETCHES_TEXT | Self::DATASKETCHES_UTF16 if text.is_empty() => return Ok(None),
            Self::DATASKETCHES_TEXT => hash_as_datasketches(text),
            Self::DATASKETCHES_UTF16 => hash_as_datasketches_utf16(text)?,
            Self::TRINO_TEXT => hash_as_trino(text),
            Self::REDIS => hash_as_redis(text),
            _ => self.hash_foreign_number_literal(text)?,
        }))
    }

    /// Returns `Ok(None)` for a key that the other system does not count.
    #[inline(always)]
    pub fn hash_foreign_bytea(self, bytes: &[u8]) -> Result<Option<u64>> {
        match self {
            Self::DATASKETCHES_BYTEA => Ok((!bytes.is_empty()).then(|| hash_as_datasketches(bytes))),
            Self::REDIS => Ok(Some(hash_as_redis(bytes))),
            _ => Err(self.key_mismatch_error(Self::BYTEA)),
        }
    }

    /// Hashes the text form of a number. Only a `double precision` class accepts a fraction.
    #[inline(never)]
    pub fn hash_foreign_number_literal(self, text: &[u8]) -> Result<u64> {
        let literal = text.trim_ascii();
        match self {
            Self::DATASKETCHES_DOUBLE | Self::TRINO_DOUBLE => Number::parse_as(literal, InputType::Double)
                .and_then(|_| self.hash_foreign_double(str::from_utf8(literal).ok()?.parse().ok()?))
                .ok_or_else(|| self.invalid_key_error(text, "a double precision value")),
            Self::DATASKETCHES_BIGINT | Self::TRINO_BIGINT | Self::REDIS => match Number::parse(literal) {
                Some(Number::Integer(integer)) => self.hash_foreign_integer(integer),
                _ => None,
            }
            .ok_or_else(|| self.non_integer_error(text)),
            _ => Err(self.key_mismatch_error(Self::TEXT)),
        }
    }

    /// Whether the class hashes keys as numbers, in binary or in decimal.
    #[inline(always)]
    pub fn accepts_foreign_numbers(self) -> bool {
        self.is_foreign()
            && !matches!(
                self,
                Self::DATASKETCHES_TEXT | Self::DATASKETCHES_UTF16 | Self::DATASKETCHES_BYTEA | Self::TRINO_TEXT
            )
    }

    #[cold]
    pub fn non_integer_error(self, key: &[u8]) -> Error {
        self.invalid_key_error(key, "an integer in the range of bigint")
    }

    #[cold]
    pub fn unsupported_float_error(self) -> Error {
        Error::new(ErrorKind::KeyMismatch, format!("cannot use floating-point keys with a sketch of {self} keys"))
            .with_hint(self.format_foreign_key_hint())
    }

    #[cold]
    fn invalid_key_error(self, key: &[u8], expected: &str) -> Error {
        let message = format!("invalid key {} for a sketch of {self} keys: expected {expected}", quote_truncated(key));
        let is_number = Number::parse(key.trim_ascii()).is_some();
        let kind = if is_number { ErrorKind::KeyMismatch } else { ErrorKind::InvalidText };
        Error::new(kind, message).with_hint(self.format_foreign_key_hint())
    }

    /// Returns the hint for a key that the foreign class `self` has no hash for.
    pub(super) fn format_foreign_key_hint(self) -> String {
        let key_types = match self {
            Self::DATASKETCHES_BIGINT | Self::TRINO_BIGINT => "bigint",
            Self::DATASKETCHES_DOUBLE | Self::TRINO_DOUBLE => "double precision",
            Self::DATASKETCHES_BYTEA => "bytea",
            Self::REDIS => "text, bytea or bigint",
            _ => "text",
        };
        format!("Convert each key to the {key_types} value that the other system hashed.")
    }

    /// Returns the hint for combining the foreign class `self` with the different class `other`.
    pub(super) fn format_foreign_merge_hint(self, other: Self) -> String {
        let precision = if self.get_hash_family() == HashFamily::Redis { 14 } else { 12 };
        format!(
            "The two key classes hash keys differently. Rebuild the sketch of {other} keys with the other sketch's \
             template: hll_agg(value, hll_new({precision}, '{self}'))."
        )
    }
}
