//! Runs a `Hash Join` or a `Nested Loop`, with each child read through its own source.

use pg_sketch_core::Result;

use super::instrumented::measure_node;
use super::{BoxedSource, ExclusiveNode, create_source};
use crate::fused::batch::{Batch, BatchSink, BatchSource};
use crate::fused::operator::join::{Join, JoinDescription};
use crate::fused::plan_data::RowOrder;
use crate::pg::join_node::JoinNode;
use crate::pg::plan_node::PlanNode;

pub struct JoinSource<'q> {
    node: ExclusiveNode<'q>,
    join: JoinNode<'q>,
    build: JoinChild<'q>,
    probe: JoinChild<'q>,
    operator: Join<'q>,
    /// Whether the build child runs only once the probe child has returned a row.
    defers_build: bool,
    can_reuse_build_rows: bool,
    /// Whether `operator` still has the build rows of the last scan.
    has_build_rows: bool,
}

struct JoinChild<'q> {
    node: PlanNode<'q>,
    /// The source of `node`, or of its child if it is a `Hash` node.
    source: BoxedSource<'q>,
    is_hash: bool,
    /// PostgreSQL rescans the outer child with the join, but leaves the inner child to the join's executor.
    is_inner: bool,
    has_run: bool,
}

impl<'q> JoinSource<'q> {
    /// The operator reorders rows, where a nested loop keeps the order of its outer child.
    pub fn is_supported(node: PlanNode, row_order: RowOrder) -> bool {
        JoinDescription::from_plan_node(node)
            .is_some_and(|description| description.join.is_hash_join() || row_order == RowOrder::Unspecified)
    }

    pub(super) fn new(ExclusiveNode(node): ExclusiveNode<'q>, row_order: RowOrder) -> Self {
        let description = JoinDescription::from_plan_node(node).expect("the node is supported");
        let JoinDescription { join, kind, build, probe } = description;
        // An empty input makes the other one unnecessary, unless the join preserves its rows. The cheaper one runs first.
        let is_probe_cheaper = probe.child.plan().total_cost < build.child.plan().total_cost;
        // PostgreSQL evaluates no build key if there is no probe row.
        let prefers_probe_first = is_probe_cheaper || description.can_build_keys_raise_error();
        let create_child = |child: PlanNode<'q>| {
            let is_inner = child.as_ptr() == join.inner.as_ptr();
            // SAFETY: only `node` runs its children, and this source runs in place of `node`.
            let source = unsafe { create_source(if is_inner { join.get_inner_input() } else { child }, row_order) };
            JoinChild { node: child, source, is_hash: is_inner && join.is_hash_join(), is_inner, has_run: false }
        };
        Self {
            node: ExclusiveNode(node),
            join,
            build: create_child(build.child),
            probe: create_child(probe.child),
            operator: Join::new(&description),
            defers_build: !kind.preserves_build_rows && (kind.preserves_probe_rows || prefers_probe_first),
            can_reuse_build_rows: description.can_reuse_build_rows(),
            has_build_rows: false,
        }
    }

    fn push_joined_batches(&mut self, sink: &mut dyn BatchSink) -> Result<()> {
        let Self { build, probe, operator, .. } = self;
        let mut needs_build = !self.has_build_rows || build.node.has_changed_parameters();
        if needs_build {
            operator.clear_build_rows();
        }
        if !self.defers_build && std::mem::take(&mut needs_build) {
            build.push_batches(|batch| operator.consume_build_batch(batch))?;
        }
        if needs_build || !operator.rejects_all_probe_rows() {
            probe.push_batches(|probe_batch| {
                if std::mem::take(&mut needs_build) {
                    build.push_batches(|batch| operator.consume_build_batch(batch))?;
                }
                operator.consume_probe_batch(probe_batch, sink)
            })?;
        }
        self.has_build_rows = operator.finish_scan(sink)? && self.can_reuse_build_rows && !needs_build;
        self.join.record_hash_usage(operator.get_usage());
        if !self.has_build_rows {
            operator.clear_build_rows();
        }
        Ok(())
    }
}

impl BatchSource for JoinSource<'_> {
    fn push_batches(&mut self, sink: &mut dyn BatchSink) -> Result<()> {
        self.node.rescan_if_changed();
        measure_node(self.node.0, sink, |sink| self.push_joined_batches(sink))
    }
}

impl JoinChild<'_> {
    fn push_batches(&mut self, mut consume: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        let has_run = std::mem::replace(&mut self.has_run, true);
        if self.is_inner && (has_run || self.node.has_changed_parameters()) {
            // SAFETY: only this source runs the child, and the operator has copied every row that it keeps.
            unsafe { self.node.rescan() };
        }
        if self.is_hash {
            measure_node(self.node, &mut consume, |sink| self.source.push_batches(sink))
        } else {
            self.source.push_batches(&mut consume)
        }
    }
}
