//! Exact arithmetic on a `numeric` whose digits fit in 64 bits, with the results that PostgreSQL stores.

use super::numeric::{DIGIT_BASE, FiniteNumeric};

const BASE: i64 = DIGIT_BASE as i64;
/// Any number with this many digits fits in an `i64`, and an `i64` has at most one more.
const MAX_INPUT_DIGITS: usize = 4;
/// A header and the digits.
const MAX_STORED_WORDS: usize = 1 + MAX_INPUT_DIGITS + 1;
const MAX_SHORT_SCALE: u16 = 63;

/// The value `coefficient × 10000^exponent`. Each operation returns `None` if its result does not fit.
#[derive(Clone, Copy)]
pub struct SmallNumeric {
    coefficient: i64,
    exponent: i32,
    display_scale: u16,
}

/// The short form of a `numeric`, without its varlena header.
pub struct ShortNumericBytes {
    words: [[u8; 2]; MAX_STORED_WORDS],
    first_word: usize,
}

impl ShortNumericBytes {
    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        self.words[self.first_word..].as_flattened()
    }
}

impl SmallNumeric {
    #[inline(always)]
    pub fn from_integer(value: i64) -> Self {
        Self { coefficient: value, exponent: 0, display_scale: 0 }
    }

    #[inline(always)]
    pub fn from_numeric(value: FiniteNumeric) -> Option<Self> {
        if value.digit_count() > MAX_INPUT_DIGITS {
            return None;
        }
        let magnitude = value.iter_digits().fold(0, |magnitude, digit| magnitude * BASE + i64::from(digit));
        Some(Self {
            coefficient: if value.is_negative { -magnitude } else { magnitude },
            exponent: i32::from(value.weight) + 1 - value.digit_count() as i32,
            display_scale: value.display_scale,
        })
    }

    #[inline(always)]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let exponent = self.exponent.min(other.exponent);
        let align = |term: Self| term.coefficient.checked_mul(BASE.checked_pow(term.exponent.abs_diff(exponent))?);
        let coefficient = align(self)?.checked_add(align(other)?)?;
        Some(Self { coefficient, exponent, display_scale: self.display_scale.max(other.display_scale) })
    }

    #[inline(always)]
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.checked_add(Self { coefficient: other.coefficient.checked_neg()?, ..other })
    }

    #[inline(always)]
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        Some(Self {
            coefficient: self.coefficient.checked_mul(other.coefficient)?,
            exponent: self.exponent + other.exponent,
            display_scale: self.display_scale.checked_add(other.display_scale)?,
        })
    }

    /// Returns `None` if the weight or the display scale needs the long form.
    #[inline(always)]
    pub fn encode_short_form(self) -> Option<ShortNumericBytes> {
        let (mut words, mut first_digit) = ([[0; 2]; MAX_STORED_WORDS], MAX_STORED_WORDS);
        let mut remainder = self.coefficient.unsigned_abs();
        let mut weight = if remainder == 0 { 0 } else { self.exponent - 1 };
        while remainder != 0 {
            let digit = (remainder % BASE as u64) as u16;
            // Trailing zero digits are not stored.
            if digit != 0 || first_digit < MAX_STORED_WORDS {
                first_digit -= 1;
                words[first_digit] = digit.to_ne_bytes();
            }
            remainder /= BASE as u64;
            weight += 1;
        }
        if self.display_scale > MAX_SHORT_SCALE || !(-64..64).contains(&weight) {
            return None;
        }
        // `Numeric::from_bytes` reads these fields.
        let header = 0x8000 | u16::from(self.coefficient < 0) << 13 | self.display_scale << 7 | weight as u16 & 0x7f;
        words[first_digit - 1] = header.to_ne_bytes();
        Some(ShortNumericBytes { words, first_word: first_digit - 1 })
    }
}
