//! Up to a batch of the tuples of one page.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::deform::{CommonPrefix, TupleDeformer};
use super::prefetch::NextPagePrefetch;
use crate::fused::batch::{BATCH_SIZE, BatchArray, ColumnLoad, InputRows, Vector};
use crate::pg::heap_scan::{HeapPage, HeapTuple};

pub struct HeapTupleBatch<'b, 'p> {
    page: &'b HeapPage<'p>,
    tuples: &'b mut [HeapTuple<'p>],
    deformer: &'b TupleDeformer<'b>,
    prefix: CommonPrefix,
}

impl<'b, 'p> HeapTupleBatch<'b, 'p> {
    /// Lists the tuples of `page` from `first_tuple` on, and prefetches the corresponding bytes of the next page.
    ///
    /// # Safety
    /// `deformer` describes the table that `page` belongs to.
    #[inline]
    pub unsafe fn new(
        page: &'b HeapPage<'p>,
        first_tuple: usize,
        deformer: &'b TupleDeformer<'b>,
        next_page: NextPagePrefetch,
        storage: &'b mut BatchArray<MaybeUninit<HeapTuple<'p>>>,
    ) -> Self {
        let indexes = first_tuple..page.tuple_count().min(first_tuple + BATCH_SIZE);
        let storage = &mut storage[..indexes.len()];
        let (mut has_nulls, mut stored_prefix_len) = (false, deformer.column_count());
        for (entry, tuple) in storage.iter_mut().zip(page.iter_tuples(indexes)) {
            next_page.prefetch_tuple_header(tuple);
            has_nulls |= tuple.has_nulls();
            stored_prefix_len = stored_prefix_len.min(tuple.get_attribute_count());
            entry.write(tuple);
        }
        // SAFETY: `storage` has one entry for each of `indexes`, and the loop wrote them all.
        let tuples = unsafe { storage.assume_init_mut() };
        next_page.prefetch_tuple_data(tuples);
        let non_null_len = if has_nulls { count_non_null_prefix(tuples, stored_prefix_len) } else { stored_prefix_len };
        Self { page, tuples, deformer, prefix: CommonPrefix { stored_len: stored_prefix_len, non_null_len } }
    }
}

/// The index of the first column that is NULL in one of `tuples`, or `column_count` if that is less.
fn count_non_null_prefix(tuples: &[HeapTuple], column_count: usize) -> usize {
    for byte_index in 0..column_count.div_ceil(8) {
        let non_null_bits = tuples.iter().fold(u8::MAX, |bits, tuple| bits & tuple.get_null_bitmap_byte(byte_index));
        if non_null_bits != u8::MAX {
            return column_count.min(8 * byte_index + non_null_bits.trailing_ones() as usize);
        }
    }
    column_count
}

impl InputRows for HeapTupleBatch<'_, '_> {
    fn row_count(&self) -> usize {
        self.tuples.len()
    }

    fn load_columns(&self, rows: Range<usize>, loads: &[ColumnLoad], vectors: &mut [Vector]) {
        // SAFETY: `new` requires that the deformer describes these tuples, and counted `self.prefix` over them.
        unsafe { self.deformer.load_columns(&self.tuples[rows], self.prefix, loads, vectors) }
    }

    /// The loop does not branch on the mask, which is hard to predict.
    fn retain_rows(&mut self, mask: &Vector) {
        let (tuples, mut retained_count) = (std::mem::take(&mut self.tuples), 0);
        for (row, &passes) in (0..tuples.len()).zip(&mask.values) {
            tuples[retained_count.min(row)] = tuples[row];
            retained_count += usize::from(passes != 0);
        }
        self.tuples = &mut tuples[..retained_count];
    }

    unsafe fn bind_row(&self, row: usize) {
        // SAFETY: `new` took every tuple from `self.page`, and the caller is inside `with_error_guard`.
        unsafe { self.page.store_in_scan_slot(self.tuples[row]) }
    }
}
