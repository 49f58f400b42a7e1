//! Finds the rows of a batch that point to the same value as an earlier row, as most do in a column of a small dimension
//! or in the result of a cache.

use crate::fused::batch::{BatchArray, Selection, Vector};

/// After a batch with few repeats, this many batches are not searched.
const SKIPPED_BATCH_COUNT: usize = 64;

pub struct RepeatFinder {
    first_rows: BatchArray<u8>,
    remaining_skip_count: usize,
}

impl RepeatFinder {
    pub fn new() -> Self {
        Self { first_rows: [0; _], remaining_skip_count: 0 }
    }

    /// Removes most repeats from `rows`, which are the first rows of `addresses`. Returns, for each original row, a
    /// remaining row with the same address, or `None` if no row was searched.
    pub fn remove_repeated_rows(&mut self, addresses: &Vector, rows: &mut Selection) -> Option<&BatchArray<u8>> {
        if self.remaining_skip_count > 0 {
            self.remaining_skip_count -= 1;
            return None;
        }
        let get_bucket = |row: usize| (addresses.values[row].wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize;
        // Each bucket ends with the first row that hashes to it.
        let (mut buckets, row_count) = ([0u8; 256], rows.len());
        rows.iter().rev().for_each(|row| buckets[get_bucket(row)] = row as u8);
        rows.retain(|row| {
            let candidate = usize::from(buckets[get_bucket(row)]);
            let is_same = addresses.values[candidate] == addresses.values[row];
            self.first_rows[row] = std::hint::select_unpredictable(is_same, candidate, row) as u8;
            usize::from(self.first_rows[row]) == row
        });
        if 2 * rows.len() > row_count {
            self.remaining_skip_count = SKIPPED_BATCH_COUNT;
        }
        Some(&self.first_rows)
    }
}
