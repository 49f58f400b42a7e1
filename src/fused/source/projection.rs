//! Runs a `Result` or a `Subquery Scan` node, which only filter and project the rows of their child.
//!
//! The child's own conditions have removed their rows from a batch before this node's expressions see it. So a security
//! barrier or a row security policy holds back the same rows as in the standard plan.

use pg_sketch_core::Result;

use super::heap::HeapSource;
use super::instrumented::measure_node;
use super::{BoxedSource, ExclusiveNode, create_source};
use crate::fused::batch::{Batch, BatchSink, BatchSource, SelectedRows};
use crate::fused::expr::InputSchema;
use crate::fused::operator::filter_project::FilterProject;
use crate::fused::operator::input_columns::has_too_many_unused_columns;
use crate::fused::plan_data::RowOrder;
use crate::pg::expression::{RuntimeConstant, RuntimeConstants};
use crate::pg::plan_node::PlanNode;
use crate::pg::virtual_slot::VirtualSlot;

pub struct ProjectionSource<'q> {
    node: ExclusiveNode<'q>,
    child: BoxedSource<'q>,
    operator: FilterProject<'q>,
    /// The child runs only if each of these is true.
    one_time_conditions: RuntimeConstants<'q>,
    /// Has the output columns of the child.
    slot: VirtualSlot<'q>,
}

impl<'q> ProjectionSource<'q> {
    pub fn is_supported(node: PlanNode) -> bool {
        let Some((child, varno)) = node.get_projection_input() else { return false };
        let is_wide_scan = node.iter_one_time_conditions().next().is_some()
            && HeapSource::is_supported(child)
            && has_too_many_unused_columns(child, varno, node.iter_output_expressions());
        !is_wide_scan && FilterProject::is_supported(node)
    }

    pub(super) fn new(ExclusiveNode(node): ExclusiveNode<'q>, row_order: RowOrder) -> Self {
        let (child, varno) = node.get_projection_input().expect("the node is supported");
        // This clears the subplans of `node`, so it precedes the compilation of the one-time conditions.
        let operator = FilterProject::compile(node, InputSchema::from_output_of(child, varno));
        // SAFETY: each `condition` is part of `node` and reads no row. `push_batches` evaluates it before `operator`
        // uses the expression context of `node`.
        let compile_condition = |condition| unsafe { RuntimeConstant::compile(condition, node) };
        Self {
            one_time_conditions: RuntimeConstants::new(node.iter_one_time_conditions().map(compile_condition), node),
            node: ExclusiveNode(node),
            // SAFETY: only `node` runs `child`, and this source runs in place of `node`.
            child: unsafe { create_source(child, row_order) },
            operator,
            slot: VirtualSlot::from_output_of(child, varno),
        }
    }
}

impl BatchSource for ProjectionSource<'_> {
    fn push_batches(&mut self, sink: &mut dyn BatchSink) -> Result<()> {
        let Self { node, child, operator, one_time_conditions, slot } = self;
        node.rescan_if_changed();
        let node = &node.0;
        measure_node(*node, sink, |sink| {
            one_time_conditions.reset();
            let is_true = |index| one_time_conditions.get_value(index).is_some_and(|value| value.bits() != 0);
            if !(0..node.iter_one_time_conditions().count()).all(is_true) {
                return Ok(());
            }
            child.push_batches(&mut ProjectionSink { node: *node, operator, slot, sink })?;
            operator.end_scan(sink)
        })
    }
}

struct ProjectionSink<'s, 'q> {
    node: PlanNode<'q>,
    operator: &'s mut FilterProject<'q>,
    slot: &'s VirtualSlot<'q>,
    sink: &'s mut dyn BatchSink,
}

impl BatchSink for ProjectionSink<'_, '_> {
    fn consume_batch(&mut self, batch: Batch) -> Result<()> {
        let mut rows = SelectedRows::new(batch, self.node, self.slot);
        // SAFETY: `batch` has the child's output columns, which the operator was compiled for. `rows` binds to its node.
        unsafe { self.operator.push_rows(&mut rows, self.sink) }
    }
}
