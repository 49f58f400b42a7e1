//! A join of two relations, and the paths that run it as a nested loop with other inputs than the planner's own.

use std::ffi::CString;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, JoinType, NodeTag, Oid, RestrictInfo};

use super::{CostSettings, Path, PlannerRelation, Target};
use crate::ffi;
use crate::pg::node::{Node, iter_pointers, make_list};
use crate::pg::{compat, server};

server::declare_safe_functions! {
    // Returns null for an unknown OID.
    safe fn get_opname(operator: Oid) -> Option<CString>;
}

/// An inner or a left join of the only two relations of a query level. Neither relation depends on the other's rows.
#[derive(Clone, Copy)]
pub struct TwoWayJoin<'p> {
    join: PlannerRelation<'p>,
    /// For a left join, the preserved relation.
    pub left: PlannerRelation<'p>,
    pub right: PlannerRelation<'p>,
    pub is_left_join: bool,
}

/// The inputs and the estimates of a nested loop.
pub struct NestedLoopFields<'p> {
    pub join_type: JoinType::Type,
    pub outer: Path<'p>,
    pub inner: Path<'p>,
    pub target: Target<'p>,
    pub row_count: f64,
    /// The cost of the join itself, without one scan of each input.
    pub join_cost: f64,
}

impl<'p> TwoWayJoin<'p> {
    /// Returns `None` if nested loops are disabled, or unless `iter_conditions` has every condition of `join`.
    pub fn from_relation(join: PlannerRelation<'p>) -> Option<Self> {
        let root = join.planner.read_fields();
        let relations = join.planner.iter_base_relations().filter(|relation| relation.get_base_kind().is_some());
        let [first, second] = relations.collect::<Vec<_>>().try_into().ok()?;
        // SAFETY: `join_info_list` lists `SpecialJoinInfo` nodes.
        let special_joins = unsafe { iter_pointers::<pg_sys::SpecialJoinInfo>(root.join_info_list).map(|info| *info) };
        let result = match special_joins.collect::<Vec<_>>()[..] {
            [] => Self { join, left: first, right: second, is_left_join: false },
            [pg_sys::SpecialJoinInfo { jointype: JoinType::JOIN_LEFT, min_lefthand, .. }] => {
                // SAFETY: `min_lefthand` is a set of relation indexes.
                let is_first_left = unsafe { ffi!(bms_is_member(first.read_fields().relid as i32, min_lefthand)) };
                let (left, right) = if is_first_left { (first, second) } else { (second, first) };
                Self { join, left, right, is_left_join: true }
            }
            _ => return None,
        };
        // The planner keeps the equalities of an inner join in equivalence classes, not in `joininfo`.
        let is_independent =
            |relation: pg_sys::RelOptInfo| !relation.has_eclass_joins && relation.lateral_relids.is_null();
        // SAFETY: each restriction is a node of this query level.
        let has_where_condition =
            result.iter_restrictions().any(|restriction| unsafe { (*restriction).is_pushed_down });
        let is_supported = join.is_join()
            && [first, second].map(PlannerRelation::read_fields).into_iter().all(is_independent)
            && root.placeholder_list.is_null()
            && !root.hasPseudoConstantQuals
            && !(result.is_left_join && has_where_condition);
        (is_supported && CostSettings::read().enable_nestloop).then_some(result)
    }

    fn iter_restrictions(self) -> impl Iterator<Item = *mut RestrictInfo> {
        // SAFETY: `joininfo` lists `RestrictInfo` nodes, and no longer changes once the relations are joined.
        unsafe { iter_pointers(self.right.read_fields().joininfo) }
    }

    /// The conditions that decide whether two rows match.
    pub fn iter_conditions(self) -> impl Iterator<Item = Node<'p>> {
        // SAFETY: the `clause` of each restriction is an expression that is alive for `'p`.
        self.iter_restrictions().filter_map(|restriction| unsafe { Node::from_ptr((*restriction).clause) })
    }

    pub fn create_exact_input(self, input: Path<'p>) -> Path<'p> {
        self.join.create_exact_input(input)
    }

    /// An unordered nested loop on the conditions of the join. It is partial if `fields.outer` is.
    pub fn create_nested_loop(self, fields: NestedLoopFields<'p>) -> Path<'p> {
        let (outer, inner, join) = (fields.outer.read_fields(), fields.inner.read_fields(), self.join.read_fields());
        assert!(outer.param_info.is_null() && inner.param_info.is_null(), "the inputs are not parameterized");
        let mut path = pg_sys::Path {
            pathtype: NodeTag::T_NestLoop,
            parent: self.join.as_ptr(),
            pathtarget: fields.target.as_ptr(),
            parallel_aware: false,
            parallel_safe: join.consider_parallel && outer.parallel_safe && inner.parallel_safe,
            rows: fields.row_count,
            startup_cost: outer.startup_cost + inner.startup_cost,
            total_cost: outer.total_cost + inner.total_cost + fields.join_cost,
            pathkeys: null_mut(),
            ..outer
        };
        compat::inherit_disabled_nodes(&mut path, &inner);
        let jpath = pg_sys::JoinPath {
            path,
            jointype: fields.join_type,
            inner_unique: false,
            outerjoinpath: fields.outer.as_ptr(),
            innerjoinpath: fields.inner.as_ptr(),
            joinrestrictinfo: make_list(self.iter_restrictions()),
        };
        // SAFETY: `jpath` is a whole node of this query level. The planner raises an error for a column that both
        // inputs lack.
        unsafe {
            Path::from_ptr(self.join.planner, Node::from_fields(pg_sys::NestPath { jpath }).as_ptr::<pg_sys::Path>())
        }
    }
}

impl<'p> PlannerRelation<'p> {
    /// If `expression` is a column of this relation, the column as its scan returns it. From PostgreSQL 16, that lacks
    /// the marks of the outer joins that can make it NULL.
    pub fn find_scan_column(self, expression: Node) -> Option<Node<'p>> {
        let get_position = |column: Node| column.cast::<pg_sys::Var>().map(|column| (column.varno, column.varattno));
        let position = get_position(expression)?;
        self.target().iter_columns().map(|(column, _)| column).find(|&column| get_position(column) == Some(position))
    }

    /// Whether `leaf`, a result of `Planner::collect_leaves`, is a column of this relation.
    pub fn has_column(self, leaf: Node) -> bool {
        leaf.cast::<pg_sys::Var>().is_some_and(|column| i64::from(column.varno) == i64::from(self.read_fields().relid))
    }
}

impl Path<'_> {
    /// A path that returns the rows of this one and then those of `other`, whose columns must have the same types.
    /// Neither path may be partial.
    pub fn append(self, other: Self) -> Self {
        let collect_types =
            |path: Self| Vec::from_iter(path.target().iter_columns().map(|(column, _)| column.get_result_type()));
        assert_eq!(collect_types(self), collect_types(other), "the column types of the appended paths");
        let (first, second) = (self.read_fields(), other.read_fields());
        let path = pg_sys::Path {
            pathtype: NodeTag::T_Append,
            parallel_aware: false,
            parallel_safe: first.parallel_safe && second.parallel_safe,
            rows: first.rows + second.rows,
            total_cost: first.total_cost + second.total_cost,
            pathkeys: null_mut(),
            ..first
        };
        let subpaths = make_list([self.as_ptr(), other.as_ptr()]);
        #[allow(clippy::needless_update, reason = "newer versions of PostgreSQL have more fields")]
        let append =
            pg_sys::AppendPath { path, subpaths, first_partial_path: 2, limit_tuples: -1.0, ..Default::default() };
        // SAFETY: `append` is a whole node, and both children return columns with the types of its target.
        unsafe { Self::from_ptr(self.planner, Node::from_fields(append).as_ptr::<pg_sys::Path>()) }
    }

    /// A path that stores the rows of this one, for rescans.
    pub fn materialize(self) -> Self {
        let input = self.read_fields();
        let total_cost = input.total_cost + 2.0 * CostSettings::read().cpu_operator_cost * input.rows;
        let path = pg_sys::Path { pathtype: NodeTag::T_Material, parallel_aware: false, total_cost, ..input };
        let material = pg_sys::MaterialPath { path, subpath: self.as_ptr() };
        // SAFETY: `material` is a whole node with the target of its input, and the planner's context is current.
        unsafe { Self::from_ptr(self.planner, Node::from_fields(material).as_ptr::<pg_sys::Path>()) }
    }
}

impl Node<'_> {
    /// Whether the expression applies an operator with the name `<`, `<=`, `>` or `>=`.
    pub fn is_inequality(self) -> bool {
        self.get_operator_name().is_some_and(|name| matches!(name.to_bytes(), b"<" | b"<=" | b">" | b">="))
    }

    pub fn is_equality(self) -> bool {
        self.get_operator_name().is_some_and(|name| name.to_bytes() == b"=")
    }

    fn get_operator_name(self) -> Option<CString> {
        get_opname(self.cast::<pg_sys::OpExpr>()?.opno)
    }
}
