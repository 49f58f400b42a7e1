//! An exact sum of decimal numbers in a 128-bit integer.

use crate::pg::compat;
use crate::pg::numeric::{DIGIT_BASE, FiniteNumeric};

const DECIMALS_PER_DIGIT: u16 = 4;
/// Any number with this many digits fits in an `i128`.
const MAX_DIGITS: usize = 9;
const NEGATIVE_SIGN: i32 = 0x4000;

const POWERS_OF_BASE: [i128; MAX_DIGITS + 1] = {
    let (mut powers, mut exponent) = ([1; _], 1);
    while exponent <= MAX_DIGITS {
        powers[exponent] = powers[exponent - 1] * DIGIT_BASE as i128;
        exponent += 1;
    }
    powers
};

/// The alignment is that of `palloc`.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(8))]
pub struct DecimalSum {
    /// In units of the last digit that `max_scale` needs.
    total: i128,
    count: u64,
    /// The largest display scale of the terms, which is that of the sum.
    max_scale: u16,
    /// The number of terms with `max_scale`, which PostgreSQL's state has too.
    max_scale_count: u64,
}

fn count_fraction_digits(scale: u16) -> usize {
    scale.div_ceil(DECIMALS_PER_DIGIT).into()
}

impl DecimalSum {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// For a sum of only integers, which cannot overflow before `count` does.
    #[inline(always)]
    pub fn add_integer(&mut self, term: i64) {
        self.total += i128::from(term);
        self.count += 1;
    }

    /// Returns `None`, and leaves the sum unchanged, if the result might not fit.
    #[inline(always)]
    pub fn try_add_numeric(&mut self, term: FiniteNumeric) -> Option<()> {
        let (mut total, mut max_scale, mut max_scale_count) = (self.total, self.max_scale, self.max_scale_count);
        if term.display_scale > max_scale {
            let added_digits = count_fraction_digits(term.display_scale) - count_fraction_digits(max_scale);
            total = total.checked_mul(*POWERS_OF_BASE.get(added_digits)?)?;
            (max_scale, max_scale_count) = (term.display_scale, 0);
        }
        let total_digits =
            usize::try_from(isize::from(term.weight) + 1 + count_fraction_digits(max_scale) as isize).ok()?;
        let trailing_zero_digits =
            total_digits.checked_sub(term.digit_count()).filter(|_| total_digits <= MAX_DIGITS)?;
        let digits = term.iter_digits().fold(0, |value, digit| value * i128::from(DIGIT_BASE) + i128::from(digit));
        let magnitude = digits * POWERS_OF_BASE[trailing_zero_digits];
        self.total = total.checked_add(if term.is_negative { -magnitude } else { magnitude })?;
        self.count += 1;
        (self.max_scale, self.max_scale_count) =
            (max_scale, max_scale_count + u64::from(term.display_scale == max_scale));
        Some(())
    }

    /// The input of `numeric_avg_deserialize`.
    pub fn serialize_numeric_state(self) -> Vec<u8> {
        let mut bytes = self.count.to_be_bytes().to_vec();
        self.write_numeric_total(&mut bytes);
        bytes.extend(i32::from(self.max_scale).to_be_bytes());
        // The last three are the numbers of NaNs, of positive infinities and of negative infinities.
        bytes.extend([self.max_scale_count, 0, 0, 0].map(u64::to_be_bytes).as_flattened());
        bytes
    }

    /// The input of `int8_avg_deserialize`.
    pub fn serialize_integer_state(self) -> Vec<u8> {
        let mut bytes = self.count.to_be_bytes().to_vec();
        if compat::SERIALIZES_INTEGER_SUM_AS_NUMERIC {
            self.write_numeric_total(&mut bytes);
        } else {
            bytes.extend(self.total.to_be_bytes());
        }
        bytes
    }

    /// The input of `numericvar_deserialize`.
    fn write_numeric_total(self, bytes: &mut Vec<u8>) {
        let (magnitude, base) = (self.total.unsigned_abs(), u128::from(DIGIT_BASE));
        let digit_count = magnitude.checked_ilog(base).map_or(0, |exponent| exponent as usize + 1);
        let weight =
            if magnitude == 0 { 0 } else { digit_count as i32 - 1 - count_fraction_digits(self.max_scale) as i32 };
        let sign = if self.total.is_negative() { NEGATIVE_SIGN } else { 0 };
        bytes.extend([digit_count as i32, weight, sign, self.max_scale.into()].map(i32::to_be_bytes).as_flattened());
        for &power in POWERS_OF_BASE[..digit_count].iter().rev() {
            bytes.extend(((magnitude / power.unsigned_abs() % base) as u16).to_be_bytes());
        }
    }
}
