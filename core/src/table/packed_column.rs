//! Integers that are stored as their distance from the least one, in as few bits as the greatest distance needs.

use prefetch_index::prefetch_index;
use serde::{Deserialize, Serialize};

use crate::bits::{MAX_READ_BITS, read_bits};
use crate::format::FixedSizeRecord;

/// An array of unsigned fields of one width.
#[derive(Clone, Copy)]
pub struct BitFields {
    width: usize,
    mask: u64,
}

impl BitFields {
    /// A field that one read cannot return at every offset takes a whole word.
    #[inline(always)]
    pub fn new(min_width: u32) -> Self {
        let width = if min_width as usize > MAX_READ_BITS { 64 } else { min_width };
        Self { width: width as usize, mask: u64::MAX.unbounded_shr(64 - width) }
    }

    #[inline(always)]
    pub fn get_byte_len(self, field_count: usize) -> usize {
        (self.width * field_count).div_ceil(8)
    }

    #[inline(always)]
    pub fn read(self, bytes: &[u8], index: usize) -> u64 {
        read_bits(bytes, index * self.width) & self.mask
    }

    /// Prefetches the field at `index`, which may be out of bounds.
    #[inline(always)]
    pub fn prefetch_field(self, bytes: &[u8], index: usize) {
        prefetch_index(bytes, index * self.width / 8);
    }

    /// `bytes` have the length that `get_byte_len` returns for `fields`. Nothing is read from them, since a load that
    /// overlaps the previous store would stall.
    #[inline(always)]
    pub fn write_all(self, fields: impl Iterator<Item = u64>, bytes: &mut [u8]) {
        let (mut word, mut bit_offset) = (0u64, 0);
        for field in fields {
            let (tail, used_bits) = (&mut bytes[bit_offset / 8..], bit_offset % 8);
            word |= field << used_bits;
            match tail.first_chunk_mut() {
                Some(chunk) => *chunk = word.to_le_bytes(),
                None => tail.iter_mut().zip(word.to_le_bytes()).for_each(|(byte, bits)| *byte = bits),
            }
            word = word.unbounded_shr(((used_bits + self.width) / 8 * 8) as u32);
            bit_offset += self.width;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PackedColumn {
    /// The value whose code is 0, or 1 if `has_zero_code` is true.
    base: i64,
    code_width: u8,
    /// Whether the code 0 stands for the value 0, which is far from the other values in a column of times.
    has_zero_code: bool,
}

impl FixedSizeRecord for PackedColumn {
    const LEN: usize = 10;
}

impl PackedColumn {
    pub const fn from_constant(value: i64) -> Self {
        Self { base: value, code_width: 0, has_zero_code: false }
    }

    #[inline(always)]
    pub fn from_values(values: impl Iterator<Item = i64>) -> Self {
        let (mut min, mut max, mut has_zero_code) = (i64::MAX, i64::MIN, false);
        for value in values {
            match value {
                0 => has_zero_code = true,
                _ => (min, max) = (min.min(value), max.max(value)),
            }
        }
        if min > max {
            return Self::from_constant(0);
        }
        match max.abs_diff(min).checked_add(has_zero_code.into()) {
            Some(max_code) => Self { base: min, code_width: max_code.bit_width() as u8, has_zero_code },
            None => Self { base: 0, code_width: 64, has_zero_code: false },
        }
    }

    #[inline(always)]
    pub fn get_fields(self) -> BitFields {
        BitFields::new(self.code_width.into())
    }

    pub fn is_constant(self) -> bool {
        self.code_width == 0
    }

    #[inline(always)]
    pub fn read(self, bytes: &[u8], index: usize) -> i64 {
        if self.is_constant() {
            return self.base;
        }
        let distance = self.get_fields().read(bytes, index).checked_sub(self.has_zero_code.into());
        distance.map_or(0, |distance| self.base.wrapping_add_unsigned(distance))
    }

    /// `values` are those that the column was made from.
    #[inline(always)]
    pub fn write_all(self, values: impl Iterator<Item = i64>, bytes: &mut [u8]) {
        let get_code = |value: i64| match value {
            0 if self.has_zero_code => 0,
            _ => value.wrapping_sub(self.base) as u64 + u64::from(self.has_zero_code),
        };
        if !self.is_constant() {
            self.get_fields().write_all(values.map(get_code), bytes);
        }
    }
}
