//! The rows of a child's batch, as the input of its parent's expressions.

use std::ops::Range;

use super::{Batch, ColumnLoad, InputRows, Selection, Vector};
use crate::pg::plan_node::PlanNode;
use crate::pg::virtual_slot::VirtualSlot;

/// The rows of a batch that have passed the conditions so far.
pub struct SelectedRows<'b> {
    batch: Batch<'b>,
    selection: Selection,
    node: PlanNode<'b>,
    slot: &'b VirtualSlot<'b>,
}

impl<'b> SelectedRows<'b> {
    #[inline]
    pub fn new(batch: Batch<'b>, node: PlanNode<'b>, slot: &'b VirtualSlot<'b>) -> Self {
        assert!(batch.has_column_types(slot.column_types()), "the batch has the columns of the slot");
        Self { batch, selection: Selection::from_row_count(batch.row_count()), node, slot }
    }
}

impl InputRows for SelectedRows<'_> {
    fn row_count(&self) -> usize {
        self.selection.len()
    }

    fn load_columns(&self, rows: Range<usize>, loads: &[ColumnLoad], vectors: &mut [Vector]) {
        let selected_rows = self.selection.slice(rows);
        for load in loads {
            vectors[load.vector_index].gather_rows(self.batch.get_column(load.column_index).vector(), &selected_rows);
        }
    }

    fn retain_rows(&mut self, mask: &Vector) {
        let mut results = mask.values.iter();
        self.selection.retain(|_| results.next() != Some(&0));
    }

    unsafe fn bind_row(&self, row: usize) {
        let batch_row = self.selection.get_row(row);
        // SAFETY: `new` checked that `self.batch` has the columns of the slot, and the batch outlives `self`.
        unsafe { self.slot.bind_row(self.node, |index| self.batch.get_column(index).vector().get_bits(batch_row)) }
    }
}
