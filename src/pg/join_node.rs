//! A `Hash Join` or a `Nested Loop` of a running plan.

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::node::{Node, iter_nodes};
use super::node_ref::NodeRef;
use super::plan_node::PlanNode;
use super::server::declare_safe_functions;
use super::{catalog, memory};

declare_safe_functions! {
    // A catalog lookup, which raises an error for an unknown OID.
    safe fn func_strict(function: Oid) -> bool;
}

/// A join whose inner child returns the same rows for every outer row, and shares no state with other processes.
#[derive(Clone, Copy)]
pub struct JoinNode<'q> {
    pub node: PlanNode<'q>,
    pub outer: PlanNode<'q>,
    /// For a hash join, this is the `Hash` node.
    pub inner: PlanNode<'q>,
    plan: &'q pg_sys::Join,
    hash_conditions: *mut pg_sys::List,
}

/// `outer = inner`, where each operand reads the columns of one child.
#[derive(Clone, Copy)]
pub struct HashCondition<'q> {
    pub operator: Oid,
    pub collation: Oid,
    pub outer: Node<'q>,
    pub inner: Node<'q>,
}

impl HashCondition<'_> {
    pub fn is_strict(self) -> bool {
        func_strict(catalog::get_operator_function(self.operator))
    }
}

/// What `EXPLAIN ANALYZE` shows for a `Hash` node.
#[derive(Clone, Copy)]
pub struct HashUsage {
    pub bucket_count: usize,
    pub batch_count: usize,
    pub peak_bytes: usize,
}

impl<'q> JoinNode<'q> {
    pub fn from_plan_node(node: PlanNode<'q>) -> Option<Self> {
        let (plan, hash_conditions) = match node.tag() {
            NodeTag::T_HashJoinState if !node.plan().parallel_aware => {
                // SAFETY: the plan of a `HashJoinState` is a `HashJoin`, which is valid for `'q`.
                let plan = unsafe { &*node.as_plan_ptr().cast::<pg_sys::HashJoin>() };
                (&plan.join, plan.hashclauses)
            }
            NodeTag::T_NestLoopState => {
                // SAFETY: the plan of a `NestLoopState` is a `NestLoop`, which is valid for `'q`.
                let plan = unsafe { &*node.as_plan_ptr().cast::<pg_sys::NestLoop>() };
                plan.nestParams.is_null().then_some((&plan.join, std::ptr::null_mut()))?
            }
            _ => return None,
        };
        Some(Self { node, outer: node.get_outer_child()?, inner: node.get_inner_child()?, plan, hash_conditions })
    }

    pub fn join_type(self) -> pg_sys::JoinType::Type {
        self.plan.jointype
    }

    pub fn is_hash_join(self) -> bool {
        self.node.tag() == NodeTag::T_HashJoinState
    }

    /// The node that produces the inner rows, which for a hash join is the child of the `Hash` node.
    pub fn get_inner_input(self) -> PlanNode<'q> {
        if self.is_hash_join() { self.inner.get_outer_child().expect("a Hash node has a child") } else { self.inner }
    }

    /// The conditions that `EXPLAIN` calls `Join Filter`. With the hash conditions, they decide whether two rows match.
    pub fn iter_join_filters(self) -> impl Iterator<Item = Node<'q>> {
        // SAFETY: `joinqual` is a list of expressions of the plan, which is valid for `'q`.
        unsafe { iter_nodes(self.plan.joinqual) }
    }

    pub fn iter_hash_conditions(self) -> impl Iterator<Item = HashCondition<'q>> {
        // SAFETY: `self.hash_conditions` is null, or a list of expressions of the plan, which is valid for `'q`.
        unsafe { iter_nodes(self.hash_conditions) }.map(|condition| {
            let call = condition.downcast::<pg_sys::OpExpr>().expect("a hash condition calls an operator");
            let get_operand = |index| call.args().nth(index).map(NodeRef::as_node).expect("the operator is binary");
            HashCondition {
                operator: call.opno,
                collation: call.inputcollid,
                outer: get_operand(0),
                inner: get_operand(1),
            }
        })
    }

    /// Keeps the maximum of each figure over all scans. Does nothing unless a hash join is being measured.
    pub fn record_hash_usage(self, usage: HashUsage) {
        if self.inner.tag() != NodeTag::T_HashState || self.inner.get_instrumentation().is_none() {
            return;
        }
        // SAFETY: the tag identifies a `HashState`, to which no other reference exists.
        let state = unsafe { &mut *self.inner.as_ptr().cast::<pg_sys::HashState>() };
        if state.hinstrument.is_null() {
            state.hinstrument =
                memory::leak_value(pg_sys::HashInstrumentation::default(), self.node.executor().allocator());
        }
        // SAFETY: `hinstrument` is in the query's context, or is this worker's own entry in shared memory.
        let recorded = unsafe { &mut *state.hinstrument };
        let to_count = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        recorded.nbuckets = recorded.nbuckets.max(to_count(usage.bucket_count));
        recorded.nbatch = recorded.nbatch.max(to_count(usage.batch_count));
        (recorded.nbuckets_original, recorded.nbatch_original) = (recorded.nbuckets, recorded.nbatch);
        recorded.space_peak = recorded.space_peak.max(usage.peak_bytes);
    }
}
