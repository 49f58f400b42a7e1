//! The planner's stage that creates the paths for `GROUP BY` and aggregates.

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys::{
    self, AggSplit, AggStrategy, GroupPathExtraData, NodeTag, Oid, PlannerInfo, RelOptInfo, SortGroupClause,
};

use super::{Path, Planner, PlannerRelation, make_node_list};
use crate::ffi;
use crate::pg::compat;
use crate::pg::ffi::{get_agg_clause_costs, with_error_guard};
use crate::pg::node::{Node, iter_integers, iter_nodes, iter_pointers, make_list};

/// The arguments of `create_upper_paths_hook` for `UPPERREL_GROUP_AGG`.
#[derive(Clone, Copy)]
pub struct GroupingStage<'p> {
    planner: Planner<'p>,
    input: PlannerRelation<'p>,
    output: PlannerRelation<'p>,
    extra: &'p GroupPathExtraData,
}

/// One key of `GROUP BY`.
#[derive(Clone, Copy)]
pub struct GroupClause<'p> {
    clause: &'p SortGroupClause,
    pub expression: Node<'p>,
}

impl GroupClause<'_> {
    /// The number by which targets, grouping sets and `GROUPING()` name the key.
    pub fn reference(self) -> u32 {
        self.clause.tleSortGroupRef
    }

    pub fn equality_operator(self) -> Oid {
        self.clause.eqop
    }

    pub fn is_hashable(self) -> bool {
        self.clause.hashable
    }
}

/// The part of an aggregation that one node does.
#[derive(Clone, Copy, PartialEq)]
pub enum AggregatePhase {
    Complete,
    /// Returns serialized transition states.
    Partial,
    /// Combines the states of `Partial` nodes.
    Final,
}

impl<'p> GroupingStage<'p> {
    /// # Safety
    /// The arguments are those of a call of the hook for `UPPERREL_GROUP_AGG`, which does not return during `'p`.
    pub unsafe fn new(
        root: *mut PlannerInfo,
        input: *mut RelOptInfo,
        output: *mut RelOptInfo,
        extra: *mut c_void,
    ) -> Self {
        // SAFETY: the planner calls the hook in its own context, with the `root` of the current query level.
        let planner = unsafe { Planner::from_ptr(root) }.expect("the hook has a planner");
        // SAFETY: both relations belong to `root`.
        let [input, output] = [input, output].map(|relation| unsafe { PlannerRelation::from_ptr(planner, relation) });
        // SAFETY: at this stage `extra` is a `GroupPathExtraData`, which nothing changes while the hook runs.
        Self { planner, input, output, extra: unsafe { &*extra.cast() } }
    }

    pub fn planner(self) -> Planner<'p> {
        self.planner
    }

    pub fn input(self) -> PlannerRelation<'p> {
        self.input
    }

    pub fn output(self) -> PlannerRelation<'p> {
        self.output
    }

    /// The conditions of the input. For a join, these are the conditions of its relations, and those between them.
    pub fn collect_input_conditions(self) -> Vec<Node<'p>> {
        let relations = self.planner.iter_base_relations().filter(|relation| relation.get_base_kind().is_some());
        relations.flat_map(|relation| relation.iter_conditions().chain(relation.iter_join_conditions())).collect()
    }

    /// A copy of the fields of the output's cheapest path. `add_path` may free that path, so it is not exposed.
    pub fn read_cheapest_output(self) -> Option<pg_sys::Path> {
        self.output.collect_paths().first().map(|path| path.read_fields())
    }

    /// Lowers the row estimate of each output path to `row_count`, and its cost by `cost_per_row` for each removed row.
    pub fn limit_output_rows(self, row_count: f64, cost_per_row: f64) {
        for path in self.output.collect_paths() {
            let mut fields = path.read_fields();
            let removed_rows = (fields.rows - row_count).max(0.0);
            fields.rows -= removed_rows;
            fields.total_cost = fields.startup_cost.max(fields.total_cost - removed_rows * cost_per_row);
            // SAFETY: only two numbers differ from the path's own fields, and no reference to an output path exists.
            unsafe { path.as_ptr().write(fields) };
        }
    }

    /// Puts each `AggPath` of the output under a projection that changes nothing, and that plan creation removes.
    pub fn wrap_aggregate_paths(self) {
        let (root, output) = (self.planner.as_ptr(), self.output.as_ptr());
        let wrap_path = |path: Path| match path.read_fields() {
            // SAFETY: `path` and its own target belong to `output`.
            pg_sys::Path { type_: NodeTag::T_AggPath, pathtarget, .. } => unsafe {
                ffi!(create_projection_path(root, output, path.as_ptr(), pathtarget)).cast()
            },
            _ => path.as_ptr(),
        };
        let paths = make_list(self.output.collect_paths().into_iter().map(wrap_path));
        // SAFETY: `paths` has the same order and costs as the list that it replaces, and no reference to `output` exists.
        unsafe { (*output).pathlist = paths };
    }

    /// Whether the query has `GROUP BY`, even if the planner has found all of its keys redundant.
    pub fn has_group_by(self) -> bool {
        !self.planner.read_query().groupClause.is_null()
    }

    pub fn collect_group_clauses(self) -> Vec<GroupClause<'p>> {
        let root = self.planner.read_fields();
        let read_clause = |clause: *mut SortGroupClause| {
            // SAFETY: `clause` names an entry of `processed_tlist`, whose expression is alive for `'p`.
            let expression = unsafe { Node::from_ptr(ffi!(get_sortgroupclause_expr(clause, root.processed_tlist))) };
            // SAFETY: the planner does not change `clause` while the hook runs.
            GroupClause { clause: unsafe { &*clause }, expression: expression.expect("the key has an expression") }
        };
        // SAFETY: `root` is being planned, and the result is a list of `SortGroupClause` nodes.
        unsafe { iter_pointers(compat::get_group_clauses(&root)) }.map(read_clause).collect()
    }

    /// The `GroupClause::reference` of each key of each grouping set. A plain `GROUP BY` has no sets.
    pub fn collect_grouping_sets(self) -> Vec<Vec<u32>> {
        // SAFETY: before this stage, the planner expands `groupingSets` to a list of lists of integers.
        let sets = unsafe { iter_pointers(self.planner.read_query().groupingSets).map(|set| iter_integers(set)) };
        sets.map(|set| set.map(i32::cast_unsigned).collect()).collect()
    }

    pub fn collect_having_conditions(self) -> Vec<Node<'p>> {
        // SAFETY: before this stage, the planner converts `havingQual` to a list of conditions.
        unsafe { iter_nodes(self.extra.havingQual.cast()) }.collect()
    }

    /// The transition function and the `FILTER` condition of each transition state.
    pub fn iter_transitions(self) -> impl Iterator<Item = (Oid, Option<Node<'p>>)> {
        // SAFETY: `aggtransinfos` lists `AggTransInfo` structs, and the `aggfilter` of each is null or an expression.
        unsafe {
            iter_pointers::<pg_sys::AggTransInfo>(self.planner.read_fields().aggtransinfos)
                .map(|transition| ((*transition).transfn_oid, Node::from_ptr((*transition).aggfilter)))
        }
    }

    /// Whether workers may compute partial states, for one process to combine.
    pub fn can_aggregate_in_parallel(self) -> bool {
        let root = self.planner.read_fields();
        !root.hasNonPartialAggs && !root.hasNonSerialAggs && self.output.read_fields().consider_parallel
    }

    /// A new key, `GROUPING(keys)`, which distinguishes the rows of different grouping sets.
    pub fn make_grouping_set_key(self, keys: &[GroupClause<'p>]) -> GroupClause<'p> {
        let args = make_list(keys.iter().map(|key| key.expression.as_ptr::<pg_sys::Node>()));
        // SAFETY: only an `Agg` node with grouping sets reads `refs` and `cols`. The planner's context is current.
        let expression =
            unsafe { Node::from_fields(pg_sys::GroupingFunc { args, location: -1, ..Default::default() }) };
        // SAFETY: `processed_tlist` is a list of nodes that is alive for `'p`.
        let entries = unsafe { iter_nodes(self.planner.read_fields().processed_tlist) };
        let references = entries.filter_map(Node::cast::<pg_sys::TargetEntry>).map(|entry| entry.ressortgroupref);
        let clause = SortGroupClause {
            tleSortGroupRef: references.max().unwrap_or(0) + 1,
            eqop: pg_sys::Int4EqualOperator.into(),
            sortop: pg_sys::Int4LessOperator.into(),
            hashable: true,
            ..Default::default()
        };
        // SAFETY: `GROUPING()` returns an `integer`, which both operators take. The planner's context is current.
        let clause = unsafe { Node::from_fields(clause) }.cast().expect("the node is a SortGroupClause");
        GroupClause { clause, expression }
    }

    /// A key that no clause of the query references, with the default equality of its type. Raises an error if the type
    /// has no equality.
    pub fn make_unnamed_key(self, expression: Node<'p>) -> GroupClause<'p> {
        let (mut clause, key_type) = (SortGroupClause::default(), expression.get_result_type());
        let SortGroupClause { sortop, eqop, hashable, .. } = &mut clause;
        // SAFETY: the function writes only to the fields of the local `clause`. The `>` operator is optional.
        unsafe { ffi!(get_sort_group_operators(key_type, false, true, false, sortop, eqop, null_mut(), hashable)) };
        // SAFETY: the operators of `clause` take the type of `expression`. The planner's context is current.
        let clause = unsafe { Node::from_fields(clause) }.cast().expect("the node is a SortGroupClause");
        GroupClause { clause, expression }
    }

    /// PostgreSQL's own aggregation of `input`, which hashes `keys` if there are any.
    pub fn create_aggregate_path(
        self,
        input: Path<'p>,
        phase: AggregatePhase,
        keys: &[GroupClause<'p>],
        having: &[Node<'p>],
        group_count: f64,
    ) -> Path<'p> {
        let split = match phase {
            AggregatePhase::Complete => AggSplit::AGGSPLIT_SIMPLE,
            AggregatePhase::Partial => AggSplit::AGGSPLIT_INITIAL_SERIAL,
            AggregatePhase::Final => AggSplit::AGGSPLIT_FINAL_DESERIAL,
        };
        let strategy = if keys.is_empty() { AggStrategy::AGG_PLAIN } else { AggStrategy::AGG_HASHED };
        let keys = make_list(keys.iter().map(|key| std::ptr::from_ref(key.clause).cast_mut()));
        let (root, output, target) = (self.planner.as_ptr(), self.output.as_ptr(), self.output.target().as_ptr());
        let (input, having, mut costs) = (input.as_ptr(), make_node_list(having), pg_sys::AggClauseCosts::default());
        // SAFETY: the function reads the aggregates of `root` into the local `costs`. The closure owns nothing.
        unsafe { with_error_guard(|| get_agg_clause_costs(root, split, &mut costs)) };
        // SAFETY: every node belongs to `root`, and the function keeps no pointer to `costs`.
        unsafe {
            let path =
                ffi!(create_agg_path(root, output, input, target, strategy, split, keys, having, &costs, group_count));
            Path::from_ptr(self.planner, path)
        }
    }

    /// Collects the `row_count` rows that all processes return from the partial path `input`.
    pub fn create_gather_path(self, input: Path<'p>, mut row_count: f64) -> Path<'p> {
        let (root, output, target) = (self.planner.as_ptr(), self.output.as_ptr(), input.target().as_ptr());
        // SAFETY: every node belongs to `root`, and the function keeps no pointer to `row_count`.
        unsafe {
            let path = ffi!(create_gather_path(root, output, input.as_ptr(), target, null_mut(), &mut row_count));
            Path::from_ptr(self.planner, path)
        }
    }

    /// Offers `path` for the output. PostgreSQL frees a path that it rejects, so it gets a copy.
    pub fn add_path(self, path: Path<'p>) {
        let copy = path.copy_node();
        // SAFETY: `copy` is a path of this query level, and nothing else points to it.
        unsafe { ffi!(add_path(self.output.as_ptr(), copy)) };
    }
}
