//! Reduces a key to 128 bits, which identify every uuid and float, and most strings and numerics.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;

use super::comparison::EqualityKind;
use crate::pg::numeric::Numeric;
use crate::pg::value::{Value, Varlena};

pub const MAX_PACKED_LEN: usize = 15;

/// Equal values have the same words.
#[derive(Clone, Copy, PartialEq)]
pub struct KeyWords {
    pub low: u64,
    pub high: u64,
    /// Whether the words are a hash, which an unequal value can have too.
    pub is_hash: bool,
}

impl KeyWords {
    #[inline(always)]
    pub fn from_exact(low: u64, high: u64) -> Self {
        Self { low, high, is_hash: false }
    }

    #[inline(always)]
    pub fn from_hash(hash: u64) -> Self {
        Self { low: hash, high: 0, is_hash: true }
    }

    /// PostgreSQL treats -0 as equal to 0, and all NaNs as equal.
    #[inline(always)]
    pub fn from_float(value: f64) -> Self {
        Self::from_exact(if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits(), 0)
    }

    #[inline(always)]
    pub fn from_uuid(value: Value) -> Self {
        let bits = u128::from_le_bytes(value.as_bytes().try_into().expect("a uuid has 16 bytes"));
        Self::from_exact(bits as u64, (bits >> 64) as u64)
    }

    /// Ignores the display scale, so that 1.0 and 1.00 have the same words. Up to six digits of base 10,000 are packed
    /// above the sign and the weight, and more are hashed.
    #[inline(always)]
    pub fn from_numeric(value: Value) -> Self {
        value.with_varlena(
            #[inline(always)]
            |varlena| {
                let number = match Numeric::from_bytes(varlena.data()) {
                    Numeric::Finite(number) if number.digit_count() > 0 => number,
                    Numeric::Finite(_) => return Self::from_exact(0, 0),
                    Numeric::NaN => return Self::from_exact(2, 0),
                    Numeric::PositiveInfinity => return Self::from_exact(3, 0),
                    Numeric::NegativeInfinity => return Self::from_exact(4, 0),
                };
                let header = u64::from(number.weight as u16) << 16 | u64::from(number.is_negative);
                if number.digit_count() > 6 {
                    let mut hasher = FixedState::with_seed(header).build_hasher();
                    number.iter_digits().for_each(|digit| hasher.write_u16(digit));
                    return Self::from_hash(hasher.finish());
                }
                // The first digit is not zero, so the packed digits determine their number.
                let digits = number.iter_digits().fold(0, |digits, digit| digits << 16 | u128::from(digit));
                Self::from_exact((digits as u64) << 32 | header, (digits >> 32) as u64)
            },
        )
    }

    #[inline(always)]
    pub fn from_string(value: Value, kind: EqualityKind) -> Self {
        value.with_varlena(
            #[inline(always)]
            |varlena| Self::from_varlena(varlena, kind),
        )
    }

    /// A string of up to `MAX_PACKED_LEN` bytes is packed above its length, and a longer one is hashed. The high word of
    /// up to seven bytes is zero. The low byte of a hash is 0xff, so it differs from every packed string.
    #[inline(always)]
    pub fn from_varlena(varlena: Varlena, kind: EqualityKind) -> Self {
        let len = kind.get_compared_bytes(varlena).len();
        // With the byte before the string, four overlapping reads cover any length from three on, without a branch.
        let bytes = &varlena.data_with_previous_byte()[..1 + len];
        let (low, high) = match len {
            0 => (0, 0),
            1 | 2 => (u64::from(bytes[1]) << 8 | u64::from(bytes[len]) << 16, 0),
            3..=MAX_PACKED_LEN => {
                let read =
                    |offset| u64::from(u32::from_le_bytes(*bytes[offset..].first_chunk().expect("4 bytes remain")));
                let last_offset = bytes.len() - 4;
                // The last read of a three-byte string includes the previous byte.
                let last = read(last_offset) & !(0xff * u64::from(last_offset == 0));
                let middle = read(last_offset.min(4)) | read(last_offset.saturating_sub(4)) << 32;
                (read(0) & !0xff | last << 32, std::hint::select_unpredictable(len > 7, middle, 0))
            }
            _ => return Self::from_hash(FixedState::default().hash_one(&bytes[1..]) | 0xff),
        };
        Self::from_exact(low | len as u64, high)
    }
}
