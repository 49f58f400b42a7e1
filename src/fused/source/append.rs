//! Reads the children of an `Append` node or of TimescaleDB's `ChunkAppend`, each through its own source.
//!
//! The `Append` node still chooses the children, so pruning and parallel scheduling stay PostgreSQL's. A child that has a
//! vectorized source returns a marker in place of its first row. This source then runs the child to its end, after which
//! the child tells the `Append` node that it has no more rows. The rows of the other children arrive one at a time.

use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocVec;
use pgrx::pg_sys::PlanState;

use super::instrumented::measure_node;
use super::rows::RowSource;
use super::{BoxedSource, ExclusiveNode, create_source, has_vectorized_source};
use crate::fused::batch::{BatchSink, BatchSource};
use crate::fused::plan_data::RowOrder;
use crate::pg::intercept::InterceptedNode;
use crate::pg::plan_node::PlanNode;

pub struct AppendSource<'q> {
    node: PlanNode<'q>,
    /// Sorted by the address of the node.
    vectorized_children: AllocVec<'q, Child<'q>>,
    other_rows: RowSource<'q>,
    row_order: RowOrder,
}

struct Child<'q> {
    node: InterceptedNode<'q>,
    /// `None` until the child first runs, since it may be pruned.
    source: Option<BoxedSource<'q>>,
}

impl<'q> AppendSource<'q> {
    pub fn is_supported(node: PlanNode) -> bool {
        node.get_append_children().is_some()
    }

    pub(super) fn new(ExclusiveNode(node): ExclusiveNode<'q>, row_order: RowOrder) -> Self {
        let children = node.get_append_children().expect("the node is supported");
        let vectorized = children.into_iter().filter(|&child| has_vectorized_source(child, row_order));
        let mut vectorized_children =
            node.executor().collect(vectorized.map(|child| Child { node: InterceptedNode::new(child), source: None }));
        vectorized_children.sort_unstable_by_key(|child| child.node.as_plan_node().as_ptr());
        Self { node, vectorized_children, other_rows: RowSource::new(ExclusiveNode(node)), row_order }
    }

    fn push_child_batches(&mut self, sender: *mut PlanState, sink: &mut dyn BatchSink) -> Result<()> {
        let index = self
            .vectorized_children
            .binary_search_by_key(&sender, |child| child.node.as_plan_node().as_ptr())
            .expect("a child returned the marker");
        let Child { node: child, source } = &mut self.vectorized_children[index];
        for node in [self.node, child.as_plan_node()] {
            node.get_instrumentation().inspect(|instrumentation| instrumentation.subtract_returned_row());
        }
        child.restore_row_function();
        // SAFETY: only this source runs `self.node`, which from now on calls the child only while it is intercepted.
        let source = source.get_or_insert_with(|| unsafe { create_source(child.as_plan_node(), self.row_order) });
        measure_node(self.node, sink, |sink| source.push_batches(sink))?;
        child.return_no_rows();
        Ok(())
    }
}

impl BatchSource for AppendSource<'_> {
    fn push_batches(&mut self, sink: &mut dyn BatchSink) -> Result<()> {
        for child in &self.vectorized_children {
            // SAFETY: the child's only caller is `self.node`, which returns the slot unread to `self.other_rows`.
            unsafe { child.node.return_marker() };
        }
        while let Some(sender) = self.other_rows.push_rows_until_marker(sink)? {
            self.push_child_batches(sender, sink)?;
        }
        Ok(())
    }
}
