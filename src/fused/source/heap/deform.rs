//! Deforms heap tuples a column at a time, so that each loop is short and its iterations are independent.

use std::hint::select_unpredictable;

use pg_sketch_core::memory::AllocVec;

use crate::fused::batch::{BatchArray, ColumnLoad, Vector};
use crate::pg::executor::ExecutorContext;
use crate::pg::heap_scan::{HeapColumn, HeapTuple};

/// The numbers of leading columns that are alike in all the tuples of a batch.
#[derive(Clone, Copy)]
pub struct CommonPrefix {
    /// Columns that were added to the table after a tuple was written are not stored.
    pub stored_len: usize,
    /// These columns are stored, and are not NULL.
    pub non_null_len: usize,
}

/// The leading columns of a table, including those that were dropped.
pub struct TupleDeformer<'q> {
    columns: AllocVec<'q, HeapColumn>,
    /// The offset of each leading column, before its padding, if the columns before it have fixed widths and no NULL.
    cached_offsets: AllocVec<'q, usize>,
}

impl<'q> TupleDeformer<'q> {
    pub fn new(columns: &[HeapColumn], executor: ExecutorContext<'q>) -> Self {
        let end_offsets = columns.iter().scan(0, |offset, column| {
            *offset = column.layout.skip_fixed_width_value(*offset)?;
            Some(*offset)
        });
        let cached_offsets = executor.collect([0].into_iter().chain(end_offsets));
        Self { columns: executor.collect(columns.iter().copied()), cached_offsets }
    }

    pub fn column_count(&self) -> usize {
        self.columns.len()
    }

    /// # Safety
    /// `tuples` belong to the table. `prefix` holds for each of them.
    pub unsafe fn load_columns(
        &self,
        tuples: &[HeapTuple],
        prefix: CommonPrefix,
        loads: &[ColumnLoad],
        vectors: &mut [Vector],
    ) {
        // Every tuple has the same offset for this column, and for those before it.
        let last_cached_column = prefix.non_null_len.min(self.cached_offsets.len() - 1);
        let mut cursor = None;
        for &ColumnLoad { column_index, vector_index } in loads {
            let output = &mut vectors[vector_index];
            output.clear_nulls();
            if column_index < prefix.non_null_len && column_index <= last_cached_column {
                // SAFETY: every tuple has a value for the column, after fixed-width columns that are not NULL.
                unsafe { self.load_at_cached_offset(tuples, column_index, output) };
                continue;
            }
            let cursor = cursor.get_or_insert_with(|| DeformCursor {
                columns: &self.columns,
                tuples,
                prefix,
                null_bitmap: NullBitmapBytes { byte_index: None, bytes: [0; _], common_bits: 0 },
                offsets: [self.cached_offsets[last_cached_column] as u16; _],
                next_column: last_cached_column,
            });
            while cursor.next_column < column_index {
                cursor.skip_next_column();
            }
            assert!(cursor.next_column == column_index, "the loads are sorted by column, without duplicates");
            cursor.load_next_column(output);
        }
    }

    /// # Safety
    /// Each of `tuples` has a value for the column at its cached offset.
    unsafe fn load_at_cached_offset(&self, tuples: &[HeapTuple], column_index: usize, output: &mut Vector) {
        let offset = self.cached_offsets[column_index];
        self.columns[column_index].layout.dispatch_specialized(
            #[inline(always)]
            |layout| {
                for (bits, tuple) in output.values.iter_mut().zip(tuples) {
                    // SAFETY: the caller guarantees a value with `layout` at `offset` of the tuple's aligned data.
                    *bits = unsafe { layout.fetch_attribute(tuple.as_data_ptr(), &mut { offset }) }.value() as u64;
                }
            },
        );
    }
}

/// A position in each tuple. Only `TupleDeformer::load_columns` makes one, from tuples that `columns` describes.
struct DeformCursor<'c> {
    columns: &'c [HeapColumn],
    tuples: &'c [HeapTuple<'c>],
    prefix: CommonPrefix,
    null_bitmap: NullBitmapBytes,
    /// For each tuple, the end of the columns before `next_column`.
    offsets: BatchArray<u16>,
    next_column: usize,
}

/// One byte of the null bitmap of each tuple, in which a bit is set if the tuple has a value for that column.
struct NullBitmapBytes {
    byte_index: Option<usize>,
    bytes: BatchArray<u8>,
    /// The bits that are set in every byte.
    common_bits: u8,
}

impl DeformCursor<'_> {
    #[inline(always)]
    fn skip_next_column(&mut self) {
        let layout = self.columns[self.next_column].layout;
        let presence_bit = self.find_presence_bit();
        if layout.len() < 0 {
            return self.read_next_column(presence_bit, |_, _| {});
        }
        // A value of a fixed width is not read, so the compiler vectorizes this loop.
        let (presence_bit, is_always_present) = (presence_bit.unwrap_or(0), presence_bit.is_none());
        for (offset, &byte) in self.offsets[..self.tuples.len()].iter_mut().zip(&self.null_bitmap.bytes) {
            let is_present = is_always_present | (byte & presence_bit != 0);
            *offset = select_unpredictable(is_present, layout.skip_value_in_page(*offset), *offset);
        }
        self.next_column += 1;
    }

    /// `output` has no NULL.
    #[inline(always)]
    fn load_next_column(&mut self, output: &mut Vector) {
        let (column_index, presence_bit) = (self.next_column, self.find_presence_bit());
        self.read_next_column(presence_bit, |row, bits| output.values[row] = bits);
        let Some(presence_bit) = presence_bit else { return };
        output.may_have_nulls = true;
        for (is_null, &byte) in output.nulls.iter_mut().zip(&self.null_bitmap.bytes[..self.tuples.len()]) {
            *is_null = byte & presence_bit == 0;
        }
        if column_index >= self.prefix.stored_len {
            let older_tuples =
                self.tuples.iter().enumerate().filter(|(_, tuple)| column_index >= tuple.get_attribute_count());
            older_tuples.for_each(|(row, _)| output.set_bits(row, self.columns[column_index].missing_value));
        }
    }

    /// The bit of the next column in `null_bitmap`, or `None` if every tuple has a value for the column.
    #[inline(always)]
    fn find_presence_bit(&mut self) -> Option<u8> {
        if self.next_column < self.prefix.non_null_len {
            return None;
        }
        let (byte_index, bit) = (self.next_column / 8, 1 << (self.next_column % 8));
        if self.null_bitmap.byte_index != Some(byte_index) {
            self.read_null_bitmap(byte_index);
        }
        (self.null_bitmap.common_bits & bit == 0).then_some(bit)
    }

    #[inline(never)]
    fn read_null_bitmap(&mut self, byte_index: usize) {
        let bytes = &mut self.null_bitmap.bytes[..self.tuples.len()];
        bytes.iter_mut().zip(self.tuples).for_each(|(byte, tuple)| *byte = tuple.get_null_bitmap_byte(byte_index));
        if self.prefix.stored_len < self.columns.len() {
            for (byte, tuple) in bytes.iter_mut().zip(self.tuples) {
                let stored_bit_count = tuple.get_attribute_count().saturating_sub(8 * byte_index).min(8);
                *byte &= !u8::MAX.unbounded_shl(stored_bit_count as u32);
            }
        }
        self.null_bitmap.common_bits = bytes.iter().fold(u8::MAX, |bits, byte| bits & byte);
        self.null_bitmap.byte_index = Some(byte_index);
    }

    /// Passes the index of each tuple, and the bits of its value or zero if it has none, to `store_value`.
    /// `presence_bit` is the result of `find_presence_bit`.
    #[inline(always)]
    fn read_next_column(&mut self, presence_bit: Option<u8>, mut store_value: impl FnMut(usize, u64)) {
        let (layout, bitmap_bytes) = (self.columns[self.next_column].layout, &self.null_bitmap.bytes);
        self.next_column += 1;
        let (tuples, offsets) = (self.tuples, &mut self.offsets);
        layout.dispatch_specialized(
            #[inline(always)]
            |layout| {
                // The compiler generates one loop for each case of `presence_bit`.
                for (row, ((tuple, offset), byte)) in tuples.iter().zip(&mut *offsets).zip(bitmap_bytes).enumerate() {
                    let (data, mut end) = (tuple.as_data_ptr(), usize::from(*offset));
                    // SAFETY: unless its bit is clear, the tuple has a value with `layout` after the previous column's `end`.
                    let bits = unsafe {
                        match presence_bit {
                            None => layout.fetch_attribute(data, &mut end).value() as u64,
                            Some(bit) => layout.fetch_optional_attribute(byte & bit != 0, data, &mut end),
                        }
                    };
                    store_value(row, bits);
                    *offset = end as u16;
                }
            },
        );
    }
}
