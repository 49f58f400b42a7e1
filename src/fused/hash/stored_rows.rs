//! Copies of the leading columns of rows, which outlive their batches.

use pg_sketch_core::memory::{AllocVec, get_grown_bytes};

use crate::pg::executor::{ExecutorContext, WorkContext};
use crate::pg::value::{Value, ValueType};

pub struct StoredRows<'q> {
    column_types: AllocVec<'q, ValueType>,
    /// In row-major order. Each is NULL, or has its column's type and is allocated in `context`.
    values: AllocVec<'q, Option<u64>>,
    /// `None` if every column is passed by value.
    context: Option<WorkContext<'q>>,
}

impl<'q> StoredRows<'q> {
    pub fn new(column_types: &[ValueType], executor: ExecutorContext<'q>) -> Self {
        let needs_context = column_types.iter().any(|column_type| !column_type.layout().is_by_value());
        Self {
            column_types: executor.collect(column_types.iter().copied()),
            values: executor.collect([]),
            context: needs_context.then(|| executor.create_work_context()),
        }
    }

    pub fn column_count(&self) -> usize {
        self.column_types.len()
    }

    /// `get_value` receives each column index.
    pub fn push_row<'v>(&mut self, get_value: impl Fn(usize) -> Option<Value<'v>>) {
        self.values.extend(self.column_types.iter().enumerate().map(|(column_index, column_type)| {
            let value = get_value(column_index)?;
            assert!(value.value_type().oid() == column_type.oid(), "column {column_index} has the wrong type");
            Some(self.context.as_ref().map_or(value, |context| context.copy_value(value)).bits())
        }));
    }

    #[inline(always)]
    pub fn get_value(&self, row_index: usize, column_index: usize) -> Option<Value<'_>> {
        let column_type = self.column_types[column_index];
        let bits = self.values[row_index * self.column_types.len() + column_index]?;
        // SAFETY: `push_row` checked the type of `bits`, and copied the value to `self.context`, which only `clear` resets.
        Some(unsafe { Value::from_bits(bits, column_type) })
    }

    pub fn clear(&mut self) {
        self.values = AllocVec::new_in(*self.values.allocator());
        self.context.iter_mut().for_each(WorkContext::reset);
    }

    pub fn reserve_rows(&mut self, new_row_count: usize) {
        self.values.reserve_exact(new_row_count * self.column_count());
    }

    /// The size of a row without its by-reference values.
    pub fn get_row_bytes(&self) -> usize {
        size_of::<Option<u64>>() * self.column_count()
    }

    pub fn get_array_bytes(&self, new_row_count: usize) -> usize {
        get_grown_bytes(&self.values, new_row_count * self.column_count())
    }

    pub fn get_context_bytes(&self) -> usize {
        self.context.as_ref().map_or(0, WorkContext::get_allocated_bytes)
    }
}
