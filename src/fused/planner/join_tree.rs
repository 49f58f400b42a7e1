//! Rebuilds a tree of joins from the nodes that the executor runs on batches.
//!
//! The library may be loaded only after the joins have been planned, so the tree is derived from PostgreSQL's cheapest
//! path. The join order stays. For each join, the cheapest of these is selected: PostgreSQL's own path, and a hash join
//! or an unparameterized nested loop with either child as the outer one.

use pgrx::pg_sys::{JoinType, NodeTag};

use super::cost::{VECTORIZED_COST_FACTOR, estimate_batched_input_cost, get_parallel_divisor};
use super::input_paths::InputPath;
use super::join_cost::JoinMethod;
use crate::pg::compat::commute_right_join;
use crate::pg::planner::{JoinPath, JoinPathFields, Path, Planner, PlannerRelation};

/// A path for a relation, with the estimates for reading the path in batches.
#[derive(Clone, Copy)]
pub struct JoinInput<'p> {
    pub path: Path<'p>,
    pub cost: f64,
    /// The number of rows that the leaves of the tree read.
    pub read_row_count: f64,
    /// The number of joins in the tree that have been rebuilt.
    pub join_count: u32,
}

impl<'p> JoinInput<'p> {
    fn from_standard_path(path: Path<'p>) -> Self {
        let input = InputPath::new(path, false);
        let read_row_count = input.scans.row_count.max(path.read_fields().rows);
        Self { path, cost: estimate_batched_input_cost(input), read_row_count, join_count: 0 }
    }

    /// Rebuilds the joins in a subquery, or in the children of an `Append`, if that is cheaper. The path is the only
    /// source of alternatives, since the planner frees the rejected paths of a subquery's last join.
    fn rebuild_descendants(self) -> Self {
        crate::pg::check_stack_depth_and_interrupts();
        let standard = self.path.read_fields();
        let is_partial = standard.parallel_workers > 0;
        let rebuilt = match JoinPath::from_path(self.path) {
            Some(join) => {
                let mut tree = JoinTree { serial: self, partial: is_partial.then_some(self) };
                tree.add_rebuilt_joins(join);
                if is_partial { tree.partial } else { Some(tree.serial) }
            }
            None => self.rebuild_children(),
        };
        let is_better = |rebuilt: &Self| {
            rebuilt.cost < self.cost && rebuilt.path.read_fields().parallel_safe >= standard.parallel_safe
        };
        rebuilt.filter(is_better).unwrap_or(self)
    }

    fn rebuild_children(self) -> Option<Self> {
        // The `ORDER BY` of a subquery must hold for the parent node.
        if self.path.relation().get_subquery_planner().is_some_and(Planner::is_sorted) {
            return None;
        }
        let standard_children = self.path.collect_replaceable_children();
        // A partitioned table has no join, and can have thousands of children.
        if !standard_children.iter().copied().any(contains_join) {
            return None;
        }
        let rebuild_child = |&child: &Path<'p>| Self::from_standard_path(child).rebuild_descendants();
        let children: Vec<_> = standard_children.iter().map(rebuild_child).collect();
        let join_count = children.iter().map(|child| child.join_count).sum();
        let standard_child_cost: f64 = standard_children.iter().map(|child| child.read_fields().total_cost).sum();
        let own_cost = (self.path.read_fields().total_cost - standard_child_cost).max(0.0);
        let cost = children.iter().map(|child| child.cost).sum::<f64>() + VECTORIZED_COST_FACTOR * own_cost;
        let path = self.path.replace_children(children.iter().map(|child| child.path), cost);
        let read_row_count = children.iter().map(|child| child.read_row_count).sum();
        (join_count > 0).then_some(Self { path, cost, read_row_count, join_count })
    }
}

/// The cheapest paths for one relation.
#[derive(Clone, Copy)]
pub struct JoinTree<'p> {
    pub serial: JoinInput<'p>,
    pub partial: Option<JoinInput<'p>>,
}

impl<'p> JoinTree<'p> {
    /// Returns `None` if `relation` has a lateral reference to another relation.
    pub fn build(relation: PlannerRelation<'p>) -> Option<Self> {
        crate::pg::check_stack_depth_and_interrupts();
        let serial_path = relation.find_serial_path().map(Path::strip_projection);
        let partial_path = relation.find_partial_path().map(Path::strip_projection);
        // The planner can discard all serial paths of a join in favor of a `Gather`.
        let complete_path = serial_path.or_else(|| relation.find_cheapest_path().map(Path::strip_projection))?;
        let mut tree = Self {
            serial: JoinInput::from_standard_path(complete_path),
            partial: partial_path.map(JoinInput::from_standard_path),
        };
        if let Some(join) = serial_path.or(partial_path).and_then(JoinPath::from_path) {
            tree.add_rebuilt_joins(join);
        } else {
            tree.serial = tree.serial.rebuild_descendants();
            tree.partial = tree.partial.map(JoinInput::rebuild_descendants);
        }
        Some(tree)
    }

    fn from_child(child: Path<'p>) -> Option<Self> {
        // The relation's own paths return the duplicates that this one removes for a semi-join.
        if child.read_fields().type_ == NodeTag::T_UniquePath {
            let serial = JoinInput::from_standard_path(child);
            return (!child.is_parameterized()).then_some(Self { serial, partial: None });
        }
        Self::build(child.relation())
    }

    fn add_rebuilt_joins(&mut self, join: JoinPath<'p>) -> Option<()> {
        let (outer, inner) = (Self::from_child(join.outer)?, Self::from_child(join.inner)?);
        let method = JoinMethod::select(join)?;
        if method.is_index_lookup_faster(join, inner.serial.cost) {
            return None;
        }
        let commuted_type = commute_join_type(join.join_type).filter(|_| method.is_commutable);
        let orders = [(Some(join.join_type), outer, inner), (commuted_type, inner, outer)];
        for (join_type, outer, inner) in orders {
            let Some(join_type) = join_type else { continue };
            let create_join = |outer| create_join(join, &method, join_type, outer, inner.serial);
            if let Some(serial) = create_join(outer.serial).filter(|serial| serial.cost < self.serial.cost) {
                self.serial = serial;
            }
            // Each process would return the inner rows that have no match among its own outer rows.
            let preserves_inner_rows = matches!(join_type, JoinType::JOIN_RIGHT | JoinType::JOIN_FULL);
            let partial = outer.partial.filter(|_| !preserves_inner_rows).and_then(create_join);
            let candidates =
                self.partial.into_iter().chain(partial.filter(|join| join.path.read_fields().parallel_safe));
            self.partial = candidates.min_by(|left, right| left.cost.total_cmp(&right.cost));
        }
        Some(())
    }
}

/// Whether `path` is a join, or has one under subquery scans and `Append` nodes.
pub fn contains_join(path: Path) -> bool {
    crate::pg::check_stack_depth_and_interrupts();
    JoinPath::from_path(path).is_some() || path.collect_replaceable_children().into_iter().any(contains_join)
}

fn create_join<'p>(
    join: JoinPath<'p>,
    method: &JoinMethod<'p>,
    join_type: JoinType::Type,
    outer: JoinInput<'p>,
    inner: JoinInput<'p>,
) -> Option<JoinInput<'p>> {
    let row_count = (join.relation().read_fields().rows / get_parallel_divisor(outer.path)).round().max(1.0);
    let join_cost = method.estimate_cost(join_type, outer.path, inner.path, row_count)?;
    let cost = outer.cost + inner.cost + join_cost;
    let path = join.create_alternative(JoinPathFields {
        join_type,
        outer: outer.path,
        inner: inner.path,
        conditions: &method.conditions,
        hash_conditions: &method.hash_conditions,
        row_count,
        startup_cost: inner.cost,
        total_cost: cost,
    });
    let read_row_count = outer.read_row_count + inner.read_row_count;
    Some(JoinInput { path, cost, read_row_count, join_count: outer.join_count + inner.join_count + 1 })
}

/// The type of the same join with its children exchanged, unless that is a right semi-join or anti-join.
fn commute_join_type(join_type: JoinType::Type) -> Option<JoinType::Type> {
    match join_type {
        JoinType::JOIN_INNER | JoinType::JOIN_FULL => Some(join_type),
        JoinType::JOIN_LEFT => Some(JoinType::JOIN_RIGHT),
        _ => commute_right_join(join_type),
    }
}
