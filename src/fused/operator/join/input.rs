//! Computes the keys of one input of a join.

use pg_sketch_core::Result;

use super::description::JoinSide;
use crate::fused::batch::{Batch, SelectedRows};
use crate::fused::expr::{Compiler, Program, Stage};
use crate::pg::node::Node;
use crate::pg::plan_node::PlanNode;
use crate::pg::virtual_slot::VirtualSlot;

pub struct JoinInput<'q> {
    node: PlanNode<'q>,
    program: Program<'q>,
    /// Returns the keys, and then the child's columns.
    stage: Stage<'q>,
    key_count: usize,
    slot: VirtualSlot<'q>,
}

/// Rows of a child, and their keys.
#[derive(Clone, Copy)]
pub struct KeyedBatch<'b> {
    pub keys: Batch<'b>,
    pub columns: Batch<'b>,
}

impl KeyedBatch<'_> {
    pub fn row_count(self) -> usize {
        self.columns.row_count()
    }
}

impl<'q> JoinInput<'q> {
    /// # Safety
    /// `keys` are part of the plan of the join `node`, and read only the columns of `side`.
    pub unsafe fn new(node: PlanNode<'q>, side: JoinSide<'q>, keys: &[Node<'q>]) -> Self {
        let mut compiler = Compiler::new(node, vec![side.get_schema()]);
        // SAFETY: the caller passes expressions of `node`.
        let stage = unsafe { compiler.compile_join_keys(keys) };
        let slot = VirtualSlot::from_output_of(side.child, side.varno);
        Self { node, program: compiler.into_program(), stage, key_count: keys.len(), slot }
    }

    /// Passes the rows of `batch` to `consume`, in several parts if their keys are too large for one batch.
    pub fn evaluate_keys(&mut self, batch: Batch, mut consume: impl FnMut(KeyedBatch) -> Result<()>) -> Result<()> {
        let rows = SelectedRows::new(batch, self.node, &self.slot);
        let mut first_row = 0;
        while first_row < batch.row_count() {
            // SAFETY: `self.stage` was compiled for the columns of `self.slot`, through which `rows` binds to the node.
            let results = unsafe { self.program.evaluate_stage(&self.stage, &rows, first_row..batch.row_count()) }?;
            let (keys, columns) = results.split_columns(self.key_count);
            first_row += results.row_count();
            consume(KeyedBatch { keys, columns })?;
        }
        Ok(())
    }

    pub fn end_scan(&mut self) {
        self.program.reset();
    }
}
