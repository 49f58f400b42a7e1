//! A slot through which PostgreSQL's evaluator reads a row that is stored elsewhere.

use pg_sketch_core::memory::AllocVec;
use pgrx::pg_sys::{self, Datum, Oid, TupleTableSlot};

use super::node::Node;
use super::plan_node::PlanNode;
use crate::ffi;

/// A virtual slot with the output columns of a plan node. The executor frees it when the query ends.
pub struct VirtualSlot<'q> {
    slot: *mut TupleTableSlot,
    column_types: AllocVec<'q, Oid>,
    is_inner: bool,
}

impl<'q> VirtualSlot<'q> {
    /// `varno` is how the expressions of the parent of `node` refer to its columns.
    pub fn from_output_of(node: PlanNode<'q>, varno: i32) -> Self {
        let executor = node.executor();
        // SAFETY: `node` is initialized, so it has a result descriptor that is valid for `'q`. The operations are static.
        let slot = executor.with_query_context(|| unsafe {
            let descriptor = ffi!(ExecGetResultType(node.as_ptr()));
            ffi!(ExecInitExtraTupleSlot(executor.as_ptr(), descriptor, &raw const pg_sys::TTSOpsVirtual))
        });
        let column_types = executor.collect(node.iter_output_expressions().map(Node::get_result_type));
        Self { slot, column_types, is_inner: varno == pg_sys::INNER_VAR }
    }

    pub fn column_types(&self) -> &[Oid] {
        &self.column_types
    }

    pub fn column_count(&self) -> usize {
        self.column_types.len()
    }

    /// Stores a row, and makes it the inner tuple, or else both the scan tuple and the outer tuple, of `reader`.
    ///
    /// # Safety
    /// `get_column` returns values of the slot's column types, which stay valid while those expressions read the row.
    #[inline]
    pub unsafe fn bind_row(&self, reader: PlanNode, get_column: impl Fn(usize) -> Option<u64>) {
        let (slot, context) = (self.slot, reader.expression_context());
        assert!(!context.is_null(), "the reader has an expression context");
        for index in 0..self.column_count() {
            let bits = get_column(index);
            // SAFETY: the slot's descriptor has `column_count` attributes, for each of which both arrays have an entry.
            unsafe {
                *(*slot).tts_values.add(index) = Datum::from(bits.unwrap_or(0));
                *(*slot).tts_isnull.add(index) = bits.is_none();
            }
        }
        // SAFETY: every column is set, so this does what `ExecStoreVirtualTuple` does. `context` is alive.
        unsafe {
            (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*slot).tts_nvalid = self.column_count() as i16;
            if self.is_inner {
                (*context).ecxt_innertuple = slot;
            } else {
                ((*context).ecxt_scantuple, (*context).ecxt_outertuple) = (slot, slot);
            }
        }
    }
}
