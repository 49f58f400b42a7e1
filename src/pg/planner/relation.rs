//! A relation of the planner: a table, a subquery, a join or the result of a later stage.

use std::ptr::NonNull;

use pgrx::pg_sys::{self, NodeTag, RelOptInfo};

use super::{Path, Planner, Target, make_node_list};
use crate::ffi;
use crate::pg::compat;
use crate::pg::node::{Node, iter_nodes, iter_pointers};

/// A `RelOptInfo`.
#[derive(Clone, Copy)]
pub struct PlannerRelation<'p> {
    pub(super) planner: Planner<'p>,
    relation: NonNull<RelOptInfo>,
}

impl<'p> PlannerRelation<'p> {
    /// # Safety
    /// `relation` belongs to the query level of `planner`.
    pub(super) unsafe fn from_ptr(planner: Planner<'p>, relation: *mut RelOptInfo) -> Self {
        Self { planner, relation: NonNull::new(relation).expect("the relation is not null") }
    }

    pub(super) fn as_ptr(self) -> *mut RelOptInfo {
        self.relation.as_ptr()
    }

    /// A copy of the fields. The planner changes them, so no reference is kept.
    pub fn read_fields(self) -> RelOptInfo {
        // SAFETY: the planner frees no `RelOptInfo` during `'p`.
        unsafe { self.relation.read() }
    }

    /// The kind of a relation that `FROM` names. `None` for a join, a partition or the result of a later stage.
    pub fn get_base_kind(self) -> Option<pg_sys::RTEKind::Type> {
        let fields = self.read_fields();
        (fields.reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL).then_some(fields.rtekind)
    }

    /// The planner of a subquery that is scanned as this relation.
    pub fn get_subquery_planner(self) -> Option<Planner<'p>> {
        // SAFETY: `subroot` is null, or a `PlannerInfo` in the same memory context as the relation.
        unsafe { Planner::from_ptr(self.read_fields().subroot) }
    }

    /// Whether the relation is a join in `FROM`, rather than a join of two partitions.
    pub fn is_join(self) -> bool {
        self.read_fields().reloptkind == pg_sys::RelOptKind::RELOPT_JOINREL
    }

    /// The conditions that involve only this relation.
    pub fn iter_conditions(self) -> impl Iterator<Item = Node<'p>> {
        // SAFETY: `baserestrictinfo` lists `RestrictInfo` nodes that are alive for `'p`.
        unsafe { iter_clauses(self.read_fields().baserestrictinfo) }
    }

    /// The conditions that involve this relation and others, except most equalities.
    pub fn iter_join_conditions(self) -> impl Iterator<Item = Node<'p>> {
        // SAFETY: `joininfo` lists `RestrictInfo` nodes that are alive for `'p`.
        unsafe { iter_clauses(self.read_fields().joininfo) }
    }

    /// The cheapest path that returns every row, unless all paths are parameterized.
    pub fn find_cheapest_path(self) -> Option<Path<'p>> {
        self.collect_paths().into_iter().find(|path| !path.is_parameterized())
    }

    /// The cheapest path that returns every row without a `Gather`.
    pub fn find_serial_path(self) -> Option<Path<'p>> {
        self.collect_paths().into_iter().find(|path| {
            !path.is_parameterized()
                && !matches!(path.strip_projection().plan_tag(), NodeTag::T_Gather | NodeTag::T_GatherMerge)
        })
    }

    /// The cheapest path that parallel workers share.
    pub fn find_partial_path(self) -> Option<Path<'p>> {
        self.collect_partial_paths().first().copied()
    }

    /// The paths that return every row, cheapest first.
    pub(super) fn collect_paths(self) -> Vec<Path<'p>> {
        // SAFETY: `pathlist` lists paths of this query level.
        unsafe { Path::collect_list(self.planner, self.read_fields().pathlist) }
    }

    /// The paths that parallel workers share, cheapest first.
    fn collect_partial_paths(self) -> Vec<Path<'p>> {
        // SAFETY: `partial_pathlist` lists paths of this query level.
        unsafe { Path::collect_list(self.planner, self.read_fields().partial_pathlist) }
    }

    pub fn target(self) -> Target<'p> {
        // SAFETY: every relation has a `reltarget` in the planner's context.
        unsafe { Target::from_ptr(self.read_fields().reltarget) }
    }

    /// Rewrites `expressions` to read the columns of `descendant`. PostgreSQL raises an error unless `descendant` is
    /// this relation or one of its append children, at any depth.
    pub fn translate_to_descendant(self, expressions: &[Node<'p>], descendant: Self) -> Vec<Node<'p>> {
        let mut list = make_node_list(expressions);
        // TimescaleDB appends the compressed and the uncompressed rows of one relation.
        if descendant.relation != self.relation {
            let root = self.planner.as_ptr();
            // SAFETY: both relations belong to `root`, and the function checks the chain between them.
            list = unsafe { compat::translate_to_child_relation(root, list, descendant.as_ptr(), self.as_ptr()) };
        }
        // SAFETY: `list` is a list of expressions, and its copy is in the planner's context.
        unsafe { iter_nodes(ffi!(copyObjectImpl(list.cast())).cast()) }.collect()
    }
}

/// # Safety
/// `restrictions` lists `RestrictInfo` nodes that are alive for `'p`.
unsafe fn iter_clauses<'p>(restrictions: *mut pg_sys::List) -> impl Iterator<Item = Node<'p>> {
    // SAFETY: the `clause` of each restriction is an expression.
    unsafe {
        iter_pointers::<pg_sys::RestrictInfo>(restrictions)
            .filter_map(|restriction| Node::from_ptr((*restriction).clause))
    }
}
