//! Decides whether the operator can run a join node, and which child it stores.

use pgrx::pg_sys::{self, JoinType};

use crate::fused::expr::InputSchema;
use crate::fused::join_rules::{can_raise_error, is_supported_hash_condition};
use crate::fused::operator::filter_project::FilterProject;
use crate::fused::operator::input_columns::{collect_read_columns, has_too_many_unused_columns};
use crate::pg::join_node::JoinNode;
use crate::pg::node::Node;
use crate::pg::plan_node::PlanNode;
use crate::pg::value::ValueType;
use crate::pg::walk;

#[derive(Clone, Copy)]
pub struct JoinDescription<'q> {
    pub join: JoinNode<'q>,
    pub kind: JoinKind,
    /// The child that is stored.
    pub build: JoinSide<'q>,
    pub probe: JoinSide<'q>,
}

#[derive(Clone, Copy)]
pub struct JoinKind {
    pub returned_matches: ReturnedMatches,
    /// Whether a probe row that has no match is returned, with NULL in the build columns.
    pub preserves_probe_rows: bool,
    pub preserves_build_rows: bool,
}

/// Which matches of a probe row are in the result.
#[derive(Clone, Copy, PartialEq)]
pub enum ReturnedMatches {
    All,
    First,
    None,
}

/// One child of a join.
#[derive(Clone, Copy)]
pub struct JoinSide<'q> {
    pub child: PlanNode<'q>,
    /// `OUTER_VAR` or `INNER_VAR`.
    pub varno: i32,
}

impl<'q> JoinDescription<'q> {
    pub fn from_plan_node(node: PlanNode<'q>) -> Option<Self> {
        let join = JoinNode::from_plan_node(node)?;
        let (returned_matches, preserves_outer, preserves_inner) = match join.join_type() {
            JoinType::JOIN_INNER => (ReturnedMatches::All, false, false),
            JoinType::JOIN_LEFT => (ReturnedMatches::All, true, false),
            JoinType::JOIN_RIGHT => (ReturnedMatches::All, false, true),
            JoinType::JOIN_FULL => (ReturnedMatches::All, true, true),
            JoinType::JOIN_SEMI => (ReturnedMatches::First, false, false),
            JoinType::JOIN_ANTI => (ReturnedMatches::None, true, false),
            _ => return None,
        };
        let outer = (JoinSide { child: join.outer, varno: pg_sys::OUTER_VAR }, preserves_outer);
        let inner = (JoinSide { child: join.inner, varno: pg_sys::INNER_VAR }, preserves_inner);
        // PostgreSQL has no right nested loop, so the larger input of a left one can be the inner child.
        let stores_outer = !join.is_hash_join() && join.outer.plan().plan_rows < join.inner.plan().plan_rows;
        let ((build, preserves_build_rows), (probe, preserves_probe_rows)) =
            if stores_outer { (outer, inner) } else { (inner, outer) };
        let kind = JoinKind { returned_matches, preserves_probe_rows, preserves_build_rows };
        let description = Self { join, kind, build, probe };

        let is_supported = (!stores_outer || returned_matches == ReturnedMatches::All)
            && FilterProject::is_supported(node)
            && !description.iter_expressions().any(Node::is_volatile)
            && join.iter_hash_conditions().all(is_supported_hash_condition)
            && ![build, probe]
                .iter()
                .any(|side| has_too_many_unused_columns(side.child, side.varno, description.iter_expressions()));
        is_supported.then_some(description)
    }

    /// Whether the stored rows stay valid for another scan, provided that the parameters of their child do not change.
    pub fn can_reuse_build_rows(&self) -> bool {
        let mut has_parameter = false;
        for condition in self.iter_keys().chain(self.join.iter_join_filters()) {
            walk::for_each_node(condition, |node| {
                has_parameter |= matches!(node.tag(), pg_sys::NodeTag::T_Param | pg_sys::NodeTag::T_SubPlan);
            });
        }
        // PostgreSQL rescans the outer child with the join.
        self.build.varno == pg_sys::INNER_VAR && !has_parameter
    }

    pub fn can_build_keys_raise_error(&self) -> bool {
        self.join.iter_hash_conditions().any(|condition| can_raise_error(condition.inner))
    }

    /// The expressions that are evaluated on rows that have matched.
    pub fn iter_result_expressions(&self) -> impl Iterator<Item = Node<'q>> {
        self.join.node.iter_conditions().chain(self.join.node.iter_output_expressions())
    }

    fn iter_keys(&self) -> impl Iterator<Item = Node<'q>> {
        self.join.iter_hash_conditions().flat_map(|condition| [condition.outer, condition.inner])
    }

    fn iter_expressions(&self) -> impl Iterator<Item = Node<'q>> {
        self.iter_keys().chain(self.join.iter_join_filters()).chain(self.iter_result_expressions())
    }
}

impl<'q> JoinSide<'q> {
    pub fn iter_column_types(self) -> impl Iterator<Item = ValueType> {
        self.child.iter_output_expressions().map(ValueType::from_expression)
    }

    pub fn get_schema(self) -> InputSchema {
        InputSchema::from_output_of(self.child, self.varno)
    }

    /// The indexes of this side's columns that `expressions` read, in ascending order.
    pub fn collect_read_columns(self, expressions: impl IntoIterator<Item = Node<'q>>) -> Vec<usize> {
        collect_read_columns(self.varno, expressions)
    }
}
