//! Reads the stored form of a `numeric` in place.

use std::cmp::Ordering;

/// A `numeric` digit is four decimal digits.
pub const DIGIT_BASE: u16 = 10_000;

/// The variants are in the order in which PostgreSQL sorts them.
#[derive(Clone, Copy)]
pub enum Numeric<'v> {
    NegativeInfinity,
    Finite(FiniteNumeric<'v>),
    PositiveInfinity,
    NaN,
}

/// The sum of `digit[i] × 10000^(weight − i)`. Neither the first nor the last digit is zero, so zero has no digits.
#[derive(Clone, Copy)]
pub struct FiniteNumeric<'v> {
    pub is_negative: bool,
    pub weight: i16,
    /// The number of decimal digits that are printed after the point.
    pub display_scale: u16,
    digits: &'v [[u8; 2]],
}

impl<'v> Numeric<'v> {
    /// `data` is the bytes of a detoasted `numeric`, after its varlena header.
    #[inline(always)]
    pub fn from_bytes(data: &'v [u8]) -> Self {
        let words = data.as_chunks().0;
        let header = u16::from_ne_bytes(words[0]);
        Self::Finite(match header >> 12 {
            0xc | 0xe => return Self::NaN,
            0xd => return Self::PositiveInfinity,
            0xf => return Self::NegativeInfinity,
            // The short form has a six-bit scale and a seven-bit signed weight in its header.
            0x8..=0xb => FiniteNumeric {
                is_negative: header & 0x2000 != 0,
                weight: (header << 9) as i16 >> 9,
                display_scale: header >> 7 & 0x3f,
                digits: &words[1..],
            },
            _ => FiniteNumeric {
                is_negative: header & 0x4000 != 0,
                weight: i16::from_ne_bytes(words[1]),
                display_scale: header & 0x3fff,
                digits: &words[2..],
            },
        })
    }

    /// Compares as `numeric_cmp` does: NaN equals itself, and is greater than every other value.
    #[inline]
    pub fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Finite(left), Self::Finite(right)) => left.compare(right),
            _ => self.get_sort_rank().cmp(&other.get_sort_rank()),
        }
    }

    fn get_sort_rank(self) -> u8 {
        match self {
            Self::NegativeInfinity => 0,
            Self::Finite(_) => 1,
            Self::PositiveInfinity => 2,
            Self::NaN => 3,
        }
    }
}

impl FiniteNumeric<'_> {
    #[inline(always)]
    pub fn digit_count(self) -> usize {
        self.digits.len()
    }

    #[inline(always)]
    pub fn get_digit(self, index: usize) -> u16 {
        u16::from_ne_bytes(self.digits[index])
    }

    /// The digits, most significant first.
    #[inline(always)]
    pub fn iter_digits(self) -> impl Iterator<Item = u16> {
        self.digits.iter().map(|&digit| u16::from_ne_bytes(digit))
    }

    #[inline]
    fn compare(self, other: Self) -> Ordering {
        let get_sign = |number: Self| i8::from(number.digit_count() > 0) * if number.is_negative { -1 } else { 1 };
        let compare_magnitudes =
            || self.weight.cmp(&other.weight).then_with(|| self.iter_digits().cmp(other.iter_digits()));
        get_sign(self).cmp(&get_sign(other)).then_with(|| match get_sign(self) {
            0 => Ordering::Equal,
            1 => compare_magnitudes(),
            _ => compare_magnitudes().reverse(),
        })
    }
}
