//! The planner's state while it plans one query level.
//!
//! The lifetime `'p` is that of the planner's memory context, which is current whenever a value of these types exists.
//! Every node that they create is allocated there.

mod custom_scan;
mod expression;
mod grouping;
mod join;
mod nested_loop;
mod path;
mod relation;
mod statistics;

use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

use pgrx::pg_sys::{self, List, PlannerInfo};

pub use self::custom_scan::{
    CustomPathFields, CustomScanFields, CustomScanPlanner, MethodTable, PlanArguments, is_custom_scan_registered,
};
pub use self::expression::AggregateCall;
pub use self::grouping::{AggregatePhase, GroupClause, GroupingStage};
pub use self::join::{JoinCondition, JoinOperands, JoinPath, JoinPathFields};
pub use self::nested_loop::{NestedLoopFields, TwoWayJoin};
pub use self::path::{Path, Target};
pub use self::relation::PlannerRelation;
pub use self::statistics::Statistics;
use super::node::{Node, iter_nodes, iter_pointers, make_list};
use crate::ffi;

/// The `PlannerInfo` of one query level.
#[derive(Clone, Copy)]
pub struct Planner<'p> {
    root: NonNull<PlannerInfo>,
    context: PhantomData<&'p PlannerInfo>,
}

impl<'p> Planner<'p> {
    /// # Safety
    /// `root` is null, or belongs to the running planner, whose memory context is current during `'p`.
    unsafe fn from_ptr(root: *mut PlannerInfo) -> Option<Self> {
        NonNull::new(root).map(|root| Self { root, context: PhantomData })
    }

    fn as_ptr(self) -> *mut PlannerInfo {
        self.root.as_ptr()
    }

    /// A copy of the fields. The planner changes them, so no reference is kept.
    fn read_fields(self) -> PlannerInfo {
        // SAFETY: `from_ptr` requires that `self.root` is alive for `'p`.
        unsafe { self.root.read() }
    }

    fn read_query(self) -> pg_sys::Query {
        // SAFETY: the planner sets `parse` when it creates the `PlannerInfo`.
        unsafe { self.read_fields().parse.read() }
    }

    /// Whether the query modifies a table or calls a volatile function, outside its subplans.
    pub fn has_side_effects(self) -> bool {
        // SAFETY: `parse` is a `Query` in the planner's context.
        let query = unsafe { Node::from_ptr(self.read_fields().parse) };
        self.read_query().commandType != pg_sys::CmdType::CMD_SELECT || query.is_some_and(Node::is_volatile)
    }

    /// Whether `FROM` or `WHERE` calls a volatile function, outside the subplans and the subqueries.
    pub fn has_volatile_input(self) -> bool {
        let query = self.read_query();
        // SAFETY: `rtable` lists the `RangeTblEntry` nodes of the query.
        let entries = unsafe { iter_nodes(query.rtable) }.filter_map(Node::cast::<pg_sys::RangeTblEntry>);
        // Citus stores a list of integers in the `values_lists` of other kinds of entry.
        let trees = entries.filter_map(|entry| match entry.rtekind {
            pg_sys::RTEKind::RTE_FUNCTION => Some(entry.functions.cast()),
            pg_sys::RTEKind::RTE_VALUES => Some(entry.values_lists.cast()),
            pg_sys::RTEKind::RTE_TABLEFUNC => Some(entry.tablefunc.cast()),
            _ => None,
        });
        // SAFETY: each tree is null, or a part of the query that consists of expression nodes.
        let mut trees =
            trees.chain([query.jointree.cast::<pg_sys::Node>()]).filter_map(|tree| unsafe { Node::from_ptr(tree) });
        trees.any(Node::is_volatile)
    }

    /// Whether any subplan or CTE of the statement has side effects. A `SubPlan` node hides its functions from the
    /// expression that contains it.
    pub fn has_subplan_with_side_effects(self) -> bool {
        // SAFETY: `glob` is set, and its `subroots` lists the `PlannerInfo` of each subplan, or null.
        let subplans = unsafe { iter_pointers((*self.read_fields().glob).subroots).map(|root| Self::from_ptr(root)) };
        subplans.flatten().any(Self::has_side_effects)
    }

    /// Whether `expression` calls a volatile function, or has a subplan that may do so.
    pub fn can_have_side_effects(self, expression: Node) -> bool {
        expression.is_volatile() || (expression.has_subplans() && self.has_subplan_with_side_effects())
    }

    /// Whether a subquery in `FROM`, at any depth, has `ORDER BY`.
    pub fn has_sorted_subquery(self) -> bool {
        let mut subqueries = self.iter_base_relations().filter_map(PlannerRelation::get_subquery_planner);
        subqueries.any(|subquery| subquery.is_sorted() || subquery.has_sorted_subquery())
    }

    /// Whether the query has `ORDER BY`.
    pub fn is_sorted(self) -> bool {
        !self.read_query().sortClause.is_null()
    }

    /// The relations in `FROM`, with their partitions and the branches of their `UNION ALL`.
    pub fn iter_base_relations(self) -> impl Iterator<Item = PlannerRelation<'p>> {
        let PlannerInfo { simple_rel_array, simple_rel_array_size, .. } = self.read_fields();
        // SAFETY: `simple_rel_array` has `simple_rel_array_size` elements.
        let relations =
            (0..simple_rel_array_size as usize).map(move |index| unsafe { simple_rel_array.add(index).read() });
        // SAFETY: each element that is not null is a relation of this query level.
        relations
            .filter(|relation| !relation.is_null())
            .map(move |relation| unsafe { PlannerRelation::from_ptr(self, relation) })
    }

    /// The cost of one call of `function`.
    pub fn estimate_function_cost(self, function: pg_sys::Oid) -> f64 {
        let mut cost = pg_sys::QualCost::default();
        // SAFETY: the call's expression is optional, and the function writes only to the local `cost`.
        unsafe { ffi!(add_function_cost(self.as_ptr(), function, null_mut(), &mut cost)) };
        cost.per_tuple
    }

    /// The cost of evaluating `expression` for one row.
    pub fn estimate_row_cost(self, expression: Node<'p>) -> f64 {
        let mut cost = pg_sys::QualCost::default();
        // SAFETY: the function checks the tags in `expression`, and writes only to the local `cost`.
        unsafe { ffi!(cost_qual_eval_node(&mut cost, expression.as_ptr(), self.as_ptr())) };
        cost.per_tuple
    }

    /// The fraction of rows that satisfy all of `conditions`.
    pub fn estimate_selectivity(self, conditions: &[Node<'p>]) -> f64 {
        let (conditions, join_type) = (make_node_list(conditions), pg_sys::JoinType::JOIN_INNER);
        // SAFETY: the function checks the tags in `conditions`. A restriction needs no `SpecialJoinInfo`.
        unsafe { ffi!(clauselist_selectivity(self.as_ptr(), conditions, 0, join_type, null_mut())) }
    }

    /// PostgreSQL's estimate of the number of distinct values of `keys` in `row_count` rows.
    pub fn estimate_group_count(self, keys: &[Node<'p>], row_count: f64) -> f64 {
        // SAFETY: the function checks the tags in `keys`. Its last two arguments are optional.
        unsafe { ffi!(estimate_num_groups(self.as_ptr(), make_node_list(keys), row_count, null_mut(), null_mut())) }
    }
}

/// The settings from which path costs are computed.
pub struct CostSettings {
    pub cpu_tuple_cost: f64,
    pub cpu_operator_cost: f64,
    pub parallel_leader_participation: bool,
    pub enable_hashjoin: bool,
    pub enable_nestloop: bool,
}

impl CostSettings {
    pub fn read() -> Self {
        // SAFETY: only the backend's one thread writes the settings.
        unsafe {
            Self {
                cpu_tuple_cost: pg_sys::cpu_tuple_cost,
                cpu_operator_cost: pg_sys::cpu_operator_cost,
                parallel_leader_participation: pg_sys::parallel_leader_participation,
                enable_hashjoin: pg_sys::enable_hashjoin,
                enable_nestloop: pg_sys::enable_nestloop,
            }
        }
    }
}

fn make_node_list(nodes: &[Node]) -> *mut List {
    make_list(nodes.iter().map(|node| node.as_ptr::<pg_sys::Node>()))
}

fn are_equal_lists<'p>(left: &[Node<'p>], right: &[Node<'p>]) -> bool {
    left.len() == right.len() && left.iter().zip(right).all(|(left, &right)| left.is_equal_to(right))
}
