//! A subset of the rows of a batch.

use super::{BATCH_SIZE, BatchArray, Vector};

/// Row indexes in ascending order.
#[derive(Clone)]
pub struct Selection {
    rows: BatchArray<u8>,
    len: usize,
}

impl Selection {
    /// The first `row_count` rows.
    #[inline]
    pub fn from_row_count(row_count: usize) -> Self {
        const EVERY_ROW: BatchArray<u8> = {
            let (mut rows, mut row) = ([0; BATCH_SIZE], 0);
            while row < BATCH_SIZE {
                rows[row] = row as u8;
                row += 1;
            }
            rows
        };
        Self { rows: EVERY_ROW, len: row_count }
    }

    /// Those of the first `row_count` rows where `mask` is true, or all of them if there is no mask.
    #[inline]
    pub fn from_mask(mask: Option<&Vector>, row_count: usize) -> Self {
        let mut selection = Self::from_row_count(row_count);
        if let Some(mask) = mask {
            selection.retain(|row| mask.is_true(row));
        }
        selection
    }

    /// `rows` are in ascending order.
    #[inline]
    pub fn replace_rows(&mut self, rows: impl Iterator<Item = u8>) {
        self.len = self.rows.iter_mut().zip(rows).map(|(entry, row)| *entry = row).count();
    }

    /// The loop does not branch on the result of `predicate`, which is hard to predict.
    #[inline(always)]
    pub fn retain(&mut self, mut predicate: impl FnMut(usize) -> bool) {
        let mut retained_count = 0;
        for index in 0..self.len.min(BATCH_SIZE) {
            let row = self.rows[index];
            self.rows[retained_count % BATCH_SIZE] = row;
            retained_count += usize::from(predicate(row.into()));
        }
        self.len = retained_count;
    }

    #[inline]
    pub fn remove_nulls(&mut self, vector: &Vector) {
        if vector.may_have_nulls {
            self.retain(|row| !vector.nulls[row]);
        }
    }

    /// The selected rows whose positions in the selection are `positions`.
    #[inline]
    pub fn slice(&self, positions: std::ops::Range<usize>) -> Self {
        let mut selection = Self { rows: self.rows, len: positions.len() };
        if positions.start > 0 {
            selection.rows.copy_within(positions, 0);
        }
        selection
    }

    #[inline]
    pub fn get_row(&self, position: usize) -> usize {
        self.rows[..self.len][position].into()
    }

    /// Whether the selection is the first `len` rows.
    #[inline]
    pub fn is_prefix(&self) -> bool {
        self.iter().next_back().is_none_or(|last_row| last_row + 1 == self.len)
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        &self.rows[..self.len]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + DoubleEndedIterator + Clone {
        self.rows[..self.len].iter().map(|&row| usize::from(row))
    }
}
