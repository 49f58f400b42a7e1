//! Reads a join path, and creates other paths for the same two relations.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, JoinType, NodeTag, Relids, RestrictInfo, SpecialJoinInfo};

use super::{Path, Planner, PlannerRelation};
use crate::ffi;
use crate::pg::compat;
use crate::pg::join_node::HashCondition;
use crate::pg::node::{Node, iter_nodes, iter_pointers, make_list};

/// The children of a hash join, merge join or nested loop that needs no parameter from another relation.
#[derive(Clone, Copy)]
pub struct JoinPath<'p> {
    path: Path<'p>,
    pub join_type: JoinType::Type,
    pub outer: Path<'p>,
    pub inner: Path<'p>,
}

/// A `RestrictInfo` that a join evaluates.
#[derive(Clone, Copy)]
pub struct JoinCondition<'p> {
    restriction: *mut RestrictInfo,
    pub expression: Node<'p>,
    /// For an operator that decides whether two rows match, its operands if each reads a different child.
    pub operands: Option<JoinOperands<'p>>,
}

#[derive(Clone, Copy)]
pub struct JoinOperands<'p> {
    call: &'p pg_sys::OpExpr,
    pub outer: Node<'p>,
    pub inner: Node<'p>,
    is_hashable: bool,
}

pub struct JoinPathFields<'p, 'c> {
    pub join_type: JoinType::Type,
    pub outer: Path<'p>,
    pub inner: Path<'p>,
    pub conditions: &'c [JoinCondition<'p>],
    /// A subset of `conditions`. If it is empty, the path is a nested loop.
    pub hash_conditions: &'c [JoinCondition<'p>],
    pub row_count: f64,
    pub startup_cost: f64,
    pub total_cost: f64,
}

impl<'p> JoinCondition<'p> {
    /// `None` unless a hash join can use the condition, whichever child it stores.
    pub fn to_hash_condition(self) -> Option<HashCondition<'p>> {
        let JoinOperands { call, outer, inner, is_hashable } = self.operands?;
        // SAFETY: the function looks up any OID in the catalog.
        let has_commutator = || unsafe { ffi!(get_commutator(call.opno)) } != pg_sys::Oid::INVALID;
        let condition = HashCondition { operator: call.opno, collation: call.inputcollid, outer, inner };
        (is_hashable && has_commutator()).then_some(condition)
    }
}

impl<'p> JoinPath<'p> {
    pub fn from_path(path: Path<'p>) -> Option<Self> {
        let is_join =
            matches!(path.read_fields().type_, NodeTag::T_NestPath | NodeTag::T_HashPath | NodeTag::T_MergePath);
        if !is_join || path.is_parameterized() {
            return None;
        }
        // SAFETY: each of the three structs starts with a `JoinPath`.
        let fields = unsafe { path.as_ptr().cast::<pg_sys::JoinPath>().read() };
        // SAFETY: both children are paths of the same query level.
        let [outer, inner] =
            [fields.outerjoinpath, fields.innerjoinpath].map(|child| unsafe { Path::from_ptr(path.planner, child) });
        Some(Self { path, join_type: fields.jointype, outer, inner })
    }

    pub fn planner(self) -> Planner<'p> {
        self.path.planner
    }

    pub fn plan_tag(self) -> NodeTag {
        self.path.plan_tag()
    }

    pub fn relation(self) -> PlannerRelation<'p> {
        self.path.relation()
    }

    /// All conditions between the two children, including those that a parameterized inner child evaluates.
    pub fn collect_conditions(self) -> Option<Vec<JoinCondition<'p>>> {
        let restrictions = if self.inner.is_parameterized() {
            self.build_restrictions()?
        } else {
            // SAFETY: `from_path` has checked that the path starts with a `JoinPath`.
            unsafe { (*self.path.as_ptr().cast::<pg_sys::JoinPath>()).joinrestrictinfo }
        };
        // SAFETY: `restrictions` lists `RestrictInfo` nodes of this query level.
        unsafe { iter_pointers(restrictions).map(|restriction| self.read_condition(restriction)) }.collect()
    }

    fn build_restrictions(self) -> Option<*mut pg_sys::List> {
        let (root, relation) = (self.path.planner.as_ptr(), self.relation());
        // SAFETY: the set belongs to a relation of `root`.
        let registered_relation = unsafe { ffi!(find_join_rel(root, relation.read_fields().relids)) };
        if registered_relation != relation.as_ptr() || !relation.is_join() {
            return None;
        }
        let special_join = if self.is_outer_join() { self.find_outer_join()? } else { null_mut() };
        let (outer, inner) = (self.outer.relation().as_ptr(), self.inner.relation().as_ptr());
        // SAFETY: `root` has registered `relation`, and `special_join` describes its join if that is an outer one.
        Some(unsafe { compat::build_join_restrictions(root, relation.as_ptr(), outer, inner, special_join) })
    }

    fn is_outer_join(self) -> bool {
        !matches!(self.join_type, JoinType::JOIN_INNER | JoinType::JOIN_SEMI)
            && compat::commute_right_join(self.join_type) != Some(JoinType::JOIN_SEMI)
    }

    fn find_outer_join(self) -> Option<*mut SpecialJoinInfo> {
        // SAFETY: `join_info_list` lists `SpecialJoinInfo` nodes, which no longer change.
        let mut joins = unsafe {
            iter_pointers::<SpecialJoinInfo>(self.path.planner.read_fields().join_info_list).map(|join| (join, &*join))
        };
        let found = joins.find(|(_, join)| {
            join.jointype == self.join_type
                && self.outer.relation().contains(join.min_lefthand)
                && self.inner.relation().contains(join.min_righthand)
        });
        found.map(|(join, _)| join)
    }

    /// # Safety
    /// `restriction` is a condition of this join.
    unsafe fn read_condition(self, restriction: *mut RestrictInfo) -> Option<JoinCondition<'p>> {
        // SAFETY: the caller passes a `RestrictInfo`, whose `clause` is an expression that is alive for `'p`.
        let (fields, expression) = unsafe { (restriction.read(), Node::from_ptr((*restriction).clause)?) };
        // An outer join applies such a condition to its result, after it has added the rows without a match.
        let is_result_filter =
            self.is_outer_join() && (fields.is_pushed_down || !self.relation().contains(fields.required_relids));
        let read_operands = |call: &'p pg_sys::OpExpr| {
            // SAFETY: `args` lists the children of `call`.
            let [left, right] = unsafe { iter_nodes(call.args) }.collect::<Vec<_>>().try_into().ok()?;
            let reads = |left_child: Path, right_child: Path| {
                left_child.relation().contains(fields.left_relids)
                    && right_child.relation().contains(fields.right_relids)
            };
            let (outer, inner) = match (reads(self.outer, self.inner), reads(self.inner, self.outer)) {
                (true, _) => (left, right),
                (_, true) => (right, left),
                _ => return None,
            };
            Some(JoinOperands { call, outer, inner, is_hashable: fields.hashjoinoperator != pg_sys::Oid::INVALID })
        };
        let operands = expression.cast().filter(|_| fields.can_join && !is_result_filter).and_then(read_operands);
        Some(JoinCondition { restriction, expression, operands })
    }

    /// Another path for this join, whose children return only the columns that are needed. The path is partial if
    /// `fields.outer` is.
    pub fn create_alternative(self, fields: JoinPathFields<'p, '_>) -> Path<'p> {
        let (outer, inner) = (fields.outer.read_fields(), fields.inner.read_fields());
        let mut path = pg_sys::Path {
            parent: self.relation().as_ptr(),
            pathtarget: self.path.target().as_ptr(),
            parallel_safe: self.relation().read_fields().consider_parallel
                && outer.parallel_safe
                && inner.parallel_safe,
            parallel_workers: outer.parallel_workers,
            rows: fields.row_count,
            startup_cost: fields.startup_cost,
            total_cost: fields.total_cost,
            ..Default::default()
        };
        [outer, inner].iter().for_each(|child| compat::inherit_disabled_nodes(&mut path, child));
        let list_restrictions =
            |conditions: &[JoinCondition]| make_list(conditions.iter().map(|condition| condition.restriction));
        let create_join = |pathtype, outer: Path, inner: Path| pg_sys::JoinPath {
            path: pg_sys::Path { pathtype, ..path },
            jointype: fields.join_type,
            inner_unique: false,
            outerjoinpath: outer.as_ptr(),
            innerjoinpath: inner.as_ptr(),
            joinrestrictinfo: list_restrictions(fields.conditions),
        };
        let node = if fields.hash_conditions.is_empty() {
            let [outer, inner] = [fields.outer, fields.inner].map(|child| self.relation().create_exact_input(child));
            // SAFETY: the fields are those of a whole node, and the planner's context is current.
            unsafe { Node::from_fields(pg_sys::NestPath { jpath: create_join(NodeTag::T_NestLoop, outer, inner) }) }
        } else {
            let hash_path = pg_sys::HashPath {
                jpath: create_join(NodeTag::T_HashJoin, fields.outer, fields.inner),
                path_hashclauses: list_restrictions(fields.hash_conditions),
                // The only effect of more than one batch is that the outer child returns no unused column.
                num_batches: 2,
                inner_rows_total: inner.rows,
            };
            // SAFETY: `hash_path` is a whole node, and the planner's context is current.
            unsafe { Node::from_fields(hash_path) }
        };
        // SAFETY: `node` is a path of the same query level.
        unsafe { Path::from_ptr(self.path.planner, node.as_ptr::<pg_sys::Path>()) }
    }
}

impl<'p> Path<'p> {
    /// Whether the path reads columns of the outer child of a nested loop.
    pub fn is_parameterized(self) -> bool {
        !self.read_fields().param_info.is_null()
    }
}

impl<'p> PlannerRelation<'p> {
    /// For a nested loop of this join, a path that returns the rows of `input` with only the columns of its target.
    /// Directly under a join, a scan returns every column of its table, unless its path belongs to another relation.
    pub fn create_exact_input(self, input: Path<'p>) -> Path<'p> {
        let (root, target) = (self.planner.as_ptr(), input.target().as_ptr());
        // SAFETY: all arguments belong to `root`, and `input` computes its own `target`.
        unsafe {
            Path::from_ptr(self.planner, ffi!(create_projection_path(root, self.as_ptr(), input.as_ptr(), target)))
        }
    }

    /// `relations` is a field of one of the planner's nodes.
    fn contains(self, relations: Relids) -> bool {
        // SAFETY: both sets are in the planner's context, or null, which is the empty set.
        unsafe { ffi!(bms_is_subset(relations, self.read_fields().relids)) }
    }
}
