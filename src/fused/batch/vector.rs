//! The storage of one column of a batch.

use pg_sketch_core::memory::{AllocVec, AllocatorRef};

use super::{BATCH_SIZE, BatchArray, Selection};

/// The bits of one datum for each row. A by-value datum is sign-extended, and NULL is zero, so a boolean is 1 only where
/// it is true. A vector has no type: a [`Column`](super::Column) says how its bits may be read.
pub struct Vector {
    pub values: BatchArray<u64>,
    pub nulls: BatchArray<bool>,
    /// If this is false, every entry of `nulls` is false.
    pub may_have_nulls: bool,
}

impl Vector {
    pub const fn new() -> Self {
        Self { values: [0; _], nulls: [false; _], may_have_nulls: false }
    }

    pub fn allocate_many(vector_count: usize, allocator: AllocatorRef<'_>) -> AllocVec<'_, Self> {
        let mut vectors = AllocVec::with_capacity_in(vector_count, allocator);
        vectors.resize_with(vector_count, Self::new);
        vectors
    }

    /// `None` for NULL.
    #[inline(always)]
    pub fn get_bits(&self, row: usize) -> Option<u64> {
        (!self.nulls[row]).then_some(self.values[row])
    }

    #[inline(always)]
    pub fn set_bits(&mut self, row: usize, bits: Option<u64>) {
        (self.values[row], self.nulls[row]) = (bits.unwrap_or(0), bits.is_none());
        self.may_have_nulls |= bits.is_none();
    }

    /// Whether the boolean in `row` is true, and so neither false nor NULL.
    #[inline(always)]
    pub fn is_true(&self, row: usize) -> bool {
        self.values[row] != 0
    }

    /// Copies the values of `rows` to `output`, which has one entry for each.
    #[inline]
    pub fn gather_values(&self, rows: &Selection, output: &mut [u64]) {
        if rows.is_prefix() {
            output.copy_from_slice(&self.values[..output.len()]);
        } else {
            output.iter_mut().zip(rows.iter()).for_each(|(bits, row)| *bits = self.values[row]);
        }
    }

    /// Makes the first rows copies of `rows` of `source`.
    #[inline]
    pub fn gather_rows(&mut self, source: &Self, rows: &Selection) {
        if rows.is_prefix() {
            self.copy_prefix(source, rows.len())
        } else {
            self.gather_indexes(source, rows.as_slice())
        }
    }

    /// As `gather_rows`, for row indexes in any order.
    #[inline]
    pub fn gather_indexes(&mut self, source: &Self, rows: &[u8]) {
        self.values.iter_mut().zip(rows).for_each(|(bits, &row)| *bits = source.values[usize::from(row)]);
        self.clear_nulls();
        if source.may_have_nulls {
            self.nulls.iter_mut().zip(rows).for_each(|(is_null, &row)| *is_null = source.nulls[usize::from(row)]);
            self.may_have_nulls = true;
        }
    }

    #[inline]
    pub fn copy_prefix(&mut self, source: &Self, row_count: usize) {
        self.values[..row_count].copy_from_slice(&source.values[..row_count]);
        self.clear_nulls();
        if source.may_have_nulls {
            self.nulls[..row_count].copy_from_slice(&source.nulls[..row_count]);
            self.may_have_nulls = true;
        }
    }

    #[inline]
    pub fn fill_rows(&mut self, bits: Option<u64>, row_count: usize) {
        self.values[..row_count].fill(bits.unwrap_or(0));
        self.clear_nulls();
        if bits.is_none() {
            self.nulls[..row_count].fill(true);
            self.may_have_nulls = true;
        }
    }

    pub fn fill(&mut self, bits: Option<u64>) {
        self.fill_rows(bits, BATCH_SIZE);
    }

    #[inline]
    pub fn clear_nulls(&mut self) {
        if std::mem::take(&mut self.may_have_nulls) {
            self.nulls.fill(false);
        }
    }

    /// Prepares for a write to each of `rows`, by making the others of the first `row_count` rows NULL.
    #[inline]
    pub fn reset_for_rows(&mut self, rows: &Selection, row_count: usize) {
        if rows.len() < row_count { self.fill_rows(None, row_count) } else { self.clear_nulls() }
    }

    /// Makes NULL each row that is NULL in `input`, as a strict function does.
    #[inline]
    pub fn propagate_nulls(&mut self, input: &Self, row_count: usize) {
        if input.may_have_nulls {
            self.may_have_nulls = true;
            for row in 0..row_count.min(BATCH_SIZE) {
                self.nulls[row] |= input.nulls[row];
                self.values[row] &= u64::from(input.nulls[row]).wrapping_sub(1);
            }
        }
    }
}
