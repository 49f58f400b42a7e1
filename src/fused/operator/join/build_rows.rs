//! The columns of the build input that are needed after a match.
//!
//! Most rows of a dimension have the same values in these columns as many others, such as a country. Such rows share one
//! copy, so the table is small and stays in the CPU cache.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use pg_sketch_core::memory::{AllocVec, AllocatorRef, get_grown_bytes};

use crate::fused::batch::{Batch, Column, Vector};
use crate::pg::arena::ValueArena;
use crate::pg::executor::ExecutorContext;
use crate::pg::value::{Value, ValueType};

pub type BuildRowIndex = u32;
/// The row that is NULL in every column, which stands for no match. Stored rows are numbered from 1.
pub const NULL_ROW: BuildRowIndex = 0;

/// Only this many leading rows are shared, so that the table of a dimension whose rows all differ stays small.
const MAX_SHARED_ROW_COUNT: usize = 1 << 14;

pub struct BuildRows<'q> {
    columns: AllocVec<'q, StoredColumn<'q>>,
    /// The number of rows other than `NULL_ROW`.
    row_count: usize,
    /// `None` if each row of the input must have its own index.
    shared_rows: Option<HashTable<SharedRow, AllocatorRef<'q>>>,
    /// Holds the by-reference values of `columns`.
    arena: ValueArena<'q>,
}

struct StoredColumn<'q> {
    column_index: usize,
    value_type: ValueType,
    values: AllocVec<'q, u64>,
    nulls: AllocVec<'q, bool>,
}

struct SharedRow {
    hash: u64,
    row_index: BuildRowIndex,
}

impl<'q> BuildRows<'q> {
    /// `columns` are the index and the type of each column to store.
    pub fn new(
        columns: impl Iterator<Item = (usize, ValueType)>,
        shares_equal_rows: bool,
        executor: ExecutorContext<'q>,
    ) -> Self {
        let allocator = executor.allocator();
        Self {
            columns: executor
                .collect(columns.map(|(index, value_type)| StoredColumn::new(index, value_type, allocator))),
            row_count: 0,
            shared_rows: shares_equal_rows.then(|| HashTable::new_in(allocator)),
            arena: ValueArena::new(executor),
        }
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn is_empty(&self) -> bool {
        self.row_count == 0
    }

    /// Stores the rows of `batch`, and writes the index of each to `row_indexes`.
    pub fn insert_rows(&mut self, batch: Batch, row_indexes: &mut [BuildRowIndex]) {
        let inputs: Vec<Column> = self.columns.iter().map(|column| batch.get_column(column.column_index)).collect();
        for (input, column) in inputs.iter().zip(&self.columns) {
            assert!(input.value_type().oid() == column.value_type.oid(), "the batch has the stored column types");
        }
        for (row, row_index) in row_indexes.iter_mut().enumerate() {
            let hash = hash_row(&inputs, row);
            let is_equal = |shared: &SharedRow| {
                shared.hash == hash
                    && self
                        .columns
                        .iter()
                        .zip(&inputs)
                        .all(|(column, input)| column.has_value(shared.row_index, input, row))
            };
            let shared_row = self.shared_rows.as_ref().and_then(|shared_rows| shared_rows.find(hash, is_equal));
            *row_index = match shared_row {
                Some(shared) => shared.row_index,
                None => self.push_row(&inputs, row, hash),
            };
        }
    }

    /// Copies a stored column of each of `row_indexes` to `output`. The values are valid until `clear`.
    pub fn load_column(&self, column_index: usize, row_indexes: &[BuildRowIndex], output: &mut Vector) {
        let column = self.find_column(column_index).expect("every column that an expression reads is stored");
        output.clear_nulls();
        for ((bits, is_null), &row_index) in output.values.iter_mut().zip(&mut output.nulls).zip(row_indexes) {
            (*bits, *is_null) = (column.values[row_index as usize], column.nulls[row_index as usize]);
        }
        output.may_have_nulls =
            output.nulls[..row_indexes.len()].iter().fold(false, |has_null, &is_null| has_null | is_null);
    }

    /// `None` for NULL, and for a column that is not stored.
    pub fn get_bits(&self, column_index: usize, row_index: BuildRowIndex) -> Option<u64> {
        self.find_column(column_index)?.get_bits(row_index)
    }

    /// The memory in use once `new_row_count` more rows are stored, apart from their by-reference values.
    pub fn get_memory_bytes(&self, new_row_count: usize) -> usize {
        let get_column_bytes = |column: &StoredColumn| {
            get_grown_bytes(&column.values, new_row_count) + get_grown_bytes(&column.nulls, new_row_count)
        };
        self.columns.iter().map(get_column_bytes).sum::<usize>()
            + self.shared_rows.as_ref().map_or(0, HashTable::allocation_size)
            + self.arena.context().get_own_allocated_bytes()
    }

    pub fn clear(&mut self) {
        let allocator = *self.columns.allocator();
        for column in &mut self.columns {
            *column = StoredColumn::new(column.column_index, column.value_type, allocator);
        }
        self.shared_rows.iter_mut().for_each(|shared_rows| *shared_rows = HashTable::new_in(allocator));
        self.row_count = 0;
        self.arena.reset();
    }

    fn find_column(&self, column_index: usize) -> Option<&StoredColumn<'q>> {
        self.columns.iter().find(|column| column.column_index == column_index)
    }

    #[inline(never)]
    fn push_row(&mut self, inputs: &[Column], row: usize, hash: u64) -> BuildRowIndex {
        for (column, input) in self.columns.iter_mut().zip(inputs) {
            let bits = input.get_value(row).map(|value| self.arena.copy_value(value).0);
            column.values.push(bits.unwrap_or(0));
            column.nulls.push(bits.is_none());
        }
        self.row_count += 1;
        let row_index = BuildRowIndex::try_from(self.row_count).expect("the memory budget limits the number of rows");
        if let Some(shared_rows) = self.shared_rows.as_mut().filter(|rows| rows.len() < MAX_SHARED_ROW_COUNT) {
            shared_rows.insert_unique(hash, SharedRow { hash, row_index }, |shared| shared.hash);
        }
        row_index
    }
}

impl<'q> StoredColumn<'q> {
    fn new(column_index: usize, value_type: ValueType, allocator: AllocatorRef<'q>) -> Self {
        let (mut values, mut nulls) = (AllocVec::new_in(allocator), AllocVec::new_in(allocator));
        values.push(0);
        nulls.push(true);
        Self { column_index, value_type, values, nulls }
    }

    #[inline(always)]
    fn get_bits(&self, row_index: BuildRowIndex) -> Option<u64> {
        (!self.nulls[row_index as usize]).then(|| self.values[row_index as usize])
    }

    /// Compares the stored bytes, since values that are equal for an operator can still be told apart.
    #[inline(always)]
    fn has_value(&self, row_index: BuildRowIndex, input: &Column, row: usize) -> bool {
        match (self.get_bits(row_index), input.get_value(row)) {
            (Some(bits), Some(value)) if !self.value_type.layout().is_by_value() => {
                // SAFETY: `push_row` copied a value of this type to the arena, which is reset only with the columns.
                unsafe { Value::from_bits(bits, self.value_type) }.as_bytes() == value.as_bytes()
            }
            (bits, value) => bits == value.map(Value::bits),
        }
    }
}

#[inline(always)]
fn hash_row(inputs: &[Column], row: usize) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    for input in inputs {
        match input.get_value(row) {
            Some(value) if !input.value_type().layout().is_by_value() => hasher.write(value.as_bytes()),
            value => hasher.write_u64(value.map_or(u64::MAX, Value::bits)),
        }
    }
    hasher.finish()
}
