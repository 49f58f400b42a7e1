//! Batches of rows, stored by column, and the traits through which operators pass them on.

mod buffer;
mod rows;
mod selected_rows;
mod selection;
mod simd;
mod vector;

use std::marker::PhantomData;

use pg_sketch_core::Result;
use pgrx::pg_sys::Oid;

pub use self::buffer::BatchBuffer;
pub use self::rows::{ColumnLoad, InputRows};
pub use self::selected_rows::SelectedRows;
pub use self::selection::Selection;
pub use self::simd::dispatch_simd;
pub use self::vector::Vector;
use crate::pg::value::{Value, ValueType};

/// The maximum number of rows in a batch. A row index is a byte, so indexing by one needs no bounds check.
pub const BATCH_SIZE: usize = 256;

/// A batch ends early once the values copied for it exceed this size.
pub const MAX_BATCH_BYTES: usize = 64 << 10;

pub type BatchArray<T> = [T; BATCH_SIZE];

/// Produces the rows of a plan node.
pub trait BatchSource {
    /// Runs the node to its end, and passes each batch to `sink`. The node can be rescanned afterwards.
    fn push_batches(&mut self, sink: &mut dyn BatchSink) -> Result<()>;
}

pub trait BatchSink {
    /// A by-reference value that must outlive the call has to be copied.
    fn consume_batch(&mut self, batch: Batch) -> Result<()>;
}

impl<F: FnMut(Batch) -> Result<()>> BatchSink for F {
    fn consume_batch(&mut self, batch: Batch) -> Result<()> {
        self(batch)
    }
}

/// Where a column of a batch is stored, and its type.
#[derive(Clone, Copy)]
pub struct ColumnMapping {
    pub vector_index: usize,
    pub value_type: ValueType,
}

impl ColumnMapping {
    /// Maps each column to the vector with the same index.
    pub fn map_in_order(types: impl IntoIterator<Item = ValueType>) -> impl Iterator<Item = Self> {
        types.into_iter().enumerate().map(|(vector_index, value_type)| Self { vector_index, value_type })
    }
}

/// Between 1 and `BATCH_SIZE` rows, whose values are valid for `'b`.
#[derive(Clone, Copy)]
pub struct Batch<'b> {
    row_count: usize,
    vectors: &'b [Vector],
    columns: &'b [ColumnMapping],
}

impl<'b> Batch<'b> {
    /// # Safety
    /// Each of `columns` names a vector that meets the requirements of [`Column::new`] for its type and `row_count`.
    #[inline]
    pub unsafe fn new(row_count: usize, vectors: &'b [Vector], columns: &'b [ColumnMapping]) -> Self {
        assert!((1..=BATCH_SIZE).contains(&row_count));
        Self { row_count, vectors, columns }
    }

    #[inline(always)]
    pub fn row_count(self) -> usize {
        self.row_count
    }

    #[inline]
    pub fn column_count(self) -> usize {
        self.columns.len()
    }

    #[inline]
    pub fn has_column_types(self, type_oids: &[Oid]) -> bool {
        self.columns.iter().map(|column| column.value_type.oid()).eq(type_oids.iter().copied())
    }

    /// The same rows with the first `column_count` columns, and with the other columns.
    #[inline]
    pub fn split_columns(self, column_count: usize) -> (Self, Self) {
        let (leading, trailing) = self.columns.split_at(column_count);
        (Self { columns: leading, ..self }, Self { columns: trailing, ..self })
    }

    #[inline]
    pub fn get_column(self, index: usize) -> Column<'b> {
        let ColumnMapping { vector_index, value_type } = self.columns[index];
        // SAFETY: `Batch::new` requires this of each vector that `self.columns` names.
        unsafe { Column::new(&self.vectors[vector_index], self.row_count, value_type) }
    }
}

/// One column of a batch.
#[derive(Clone, Copy)]
pub struct Column<'b> {
    vector: &'b Vector,
    row_count: usize,
    value_type: ValueType,
    values: PhantomData<Value<'b>>,
}

impl<'b> Column<'b> {
    /// # Safety
    /// Each of the first `row_count` entries of `vector` is NULL, or is a value of `value_type` that is valid for `'b`
    /// and is not an expanded object.
    #[inline(always)]
    pub unsafe fn new(vector: &'b Vector, row_count: usize, value_type: ValueType) -> Self {
        Self { vector, row_count, value_type, values: PhantomData }
    }

    /// The bits of the values. Entries after the last row are arbitrary.
    #[inline(always)]
    pub fn vector(self) -> &'b Vector {
        self.vector
    }

    #[inline(always)]
    pub fn row_count(self) -> usize {
        self.row_count
    }

    #[inline(always)]
    pub fn value_type(self) -> ValueType {
        self.value_type
    }

    /// The value of each row, or `None` for NULL.
    #[inline(always)]
    pub fn iter_values(self) -> impl Iterator<Item = Option<Value<'b>>> {
        (0..self.row_count.min(BATCH_SIZE)).map(move |row| self.get_value(row))
    }

    /// `None` for NULL.
    #[inline(always)]
    pub fn get_value(self, row: usize) -> Option<Value<'b>> {
        assert!(row < self.row_count);
        // SAFETY: `row` is one of the rows for which `Column::new` requires a valid value or NULL.
        self.vector.get_bits(row).map(|bits| unsafe { Value::from_bits(bits, self.value_type) })
    }
}
