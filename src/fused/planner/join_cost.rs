//! The cost of a join that the executor runs on batches.
//!
//! The unit of the constants is `cpu_operator_cost`, which stands for about 15 ns of PostgreSQL's own joins.

use pgrx::pg_sys::{JoinType, NodeTag};

use super::cost::estimate_vectorized_cost;
use super::range_bounds::{estimate_range_selectivity, is_range_operand};
use crate::fused::join_rules::{can_raise_error, is_supported_hash_condition};
use crate::pg::executor::get_hash_memory_bytes;
use crate::pg::node::Node;
use crate::pg::planner::{CostSettings, JoinCondition, JoinOperands, JoinPath, Path, Planner};

const BUILD_ROW_OPERATORS: f64 = 2.0;
/// The lookup of one probe row, in a hash table or in sorted ranges.
const PROBE_ROW_OPERATORS: f64 = 0.5;
const SPILLED_ROW_OPERATORS: f64 = 2.5;
/// A pair of rows that the join filters or returns.
const PAIR_OPERATORS: f64 = 0.3;
/// A row that a parameterized nested loop fetches through an index, from a cached page.
const INDEX_ROW_OPERATORS: f64 = 80.0;
/// The memory of a stored row without its values.
const BUILD_ROW_OVERHEAD_BYTES: f64 = 24.0;

/// How the executor matches the rows of two relations.
pub struct JoinMethod<'p> {
    planner: Planner<'p>,
    pub conditions: Vec<JoinCondition<'p>>,
    /// Empty for a nested loop.
    pub hash_conditions: Vec<JoinCondition<'p>>,
    /// The operands of the conditions that a nested loop looks up in sorted ranges.
    range_operands: Vec<JoinOperands<'p>>,
    /// Whether the children can be exchanged without evaluating a key for a row that the standard plan skips.
    pub is_commutable: bool,
}

impl<'p> JoinMethod<'p> {
    /// Returns `None` if the method is disabled, if only PostgreSQL's own hash join supports the keys, or if the
    /// method could raise an error for a row that `join` skips.
    pub fn select(join: JoinPath<'p>) -> Option<Self> {
        let conditions = join.collect_conditions()?;
        let hashable_conditions: Vec<_> =
            conditions.iter().filter_map(|&condition| Some((condition, condition.to_hash_condition()?))).collect();
        let supported_conditions = hashable_conditions.iter().filter(|&&(_, key)| is_supported_hash_condition(key));
        let hash_conditions: Vec<_> = supported_conditions.map(|&(condition, _)| condition).collect();
        let settings = CostSettings::read();
        let is_available = match hash_conditions[..] {
            [] => settings.enable_nestloop && hashable_conditions.is_empty(),
            _ => settings.enable_hashjoin,
        };
        let has_fallible_key =
            hashable_conditions.iter().any(|(_, key)| can_raise_error(key.outer) || can_raise_error(key.inner));
        let (can_hash_keys, is_commutable) = match join.plan_tag() {
            _ if !has_fallible_key => (true, true),
            NodeTag::T_HashJoin => (true, false),
            // A merge join evaluates its first key for every row.
            NodeTag::T_MergeJoin => (hashable_conditions.len() == 1, true),
            _ => (false, false),
        };
        let range_operands = conditions.iter().copied().filter_map(get_range_operands).collect();
        let is_safe = can_hash_keys && !can_index_lookup_avoid_error(join, &conditions);
        let method = Self { planner: join.planner(), conditions, hash_conditions, range_operands, is_commutable };
        (is_available && is_safe).then_some(method)
    }

    /// The cost without that of the children. Returns `None` if the executor does not support the join.
    pub fn estimate_cost(&self, join_type: JoinType::Type, outer: Path, inner: Path, row_count: f64) -> Option<f64> {
        let is_hash_join = !self.hash_conditions.is_empty();
        let stores_outer = !is_hash_join && outer.read_fields().rows < inner.read_fields().rows;
        let (build, probe) = if stores_outer { (outer, inner) } else { (inner, outer) };
        let (build_row_count, probe_row_count) = (build.read_fields().rows, probe.read_fields().rows);
        let build_bytes = build_row_count * (BUILD_ROW_OVERHEAD_BYTES + f64::from(build.target().width()));
        let spills = build_bytes > get_hash_memory_bytes() as f64;
        let is_supported = match join_type {
            JoinType::JOIN_LEFT => is_hash_join || !spills,
            JoinType::JOIN_INNER | JoinType::JOIN_SEMI | JoinType::JOIN_ANTI => {
                is_hash_join || !(spills || stores_outer)
            }
            JoinType::JOIN_RIGHT | JoinType::JOIN_FULL => is_hash_join,
            _ => false,
        };

        let has_index = is_hash_join || !self.range_operands.is_empty();
        let pair_count = if has_index { row_count } else { build_row_count * probe_row_count };
        let spilled_row_count = if spills { build_row_count + probe_row_count } else { 0.0 };
        let operator_count = BUILD_ROW_OPERATORS * build_row_count
            + PROBE_ROW_OPERATORS * probe_row_count
            + SPILLED_ROW_OPERATORS * spilled_row_count
            + PAIR_OPERATORS * pair_count;
        let estimate_condition_cost = |condition: &JoinCondition<'p>| {
            let is_indexed = if is_hash_join {
                condition.to_hash_condition().is_some()
            } else {
                get_range_operands(*condition).is_some()
            };
            let evaluation_count = if is_indexed { probe_row_count } else { pair_count };
            evaluation_count * estimate_vectorized_cost(self.planner.estimate_row_cost(condition.expression))
        };
        let condition_costs: f64 = self.conditions.iter().map(estimate_condition_cost).sum();
        is_supported.then(|| operator_count * CostSettings::read().cpu_operator_cost + condition_costs)
    }

    /// Whether `join` fetches so few inner rows through an index that a whole scan, at `scan_cost`, may be slower.
    /// PostgreSQL's costs cannot decide that, since they assume that the pages of an index lookup are not cached.
    pub fn is_index_lookup_faster(&self, join: JoinPath<'p>, scan_cost: f64) -> bool {
        if !join.inner.is_parameterized() {
            return false;
        }
        let rows_per_lookup = match self.find_range() {
            Some((key, bounds)) if self.hash_conditions.is_empty() => {
                join.inner.relation().read_fields().rows * estimate_range_selectivity(self.planner, key, bounds)
            }
            // A semi-join or an anti-join stops at the first match.
            _ if matches!(join.join_type, JoinType::JOIN_SEMI | JoinType::JOIN_ANTI) => 1.0,
            _ => join.inner.read_fields().rows,
        };
        let fetched_row_count = join.outer.read_fields().rows * rows_per_lookup.max(1.0);
        fetched_row_count * INDEX_ROW_OPERATORS * CostSettings::read().cpu_operator_cost < scan_cost
    }

    /// An expression of the inner child that has two bounds, and those bounds.
    fn find_range(&self) -> Option<(Node<'p>, [Node<'p>; 2])> {
        self.range_operands.iter().enumerate().find_map(|(index, first)| {
            let second = self.range_operands[index + 1..].iter().find(|other| other.inner.is_equal_to(first.inner))?;
            Some((first.inner, [first.outer, second.outer]))
        })
    }
}

/// Whether `join` looks up its inner rows in an index, and one of its `conditions` or of those of the inner relation
/// could raise an error for another row.
pub fn can_index_lookup_avoid_error(join: JoinPath, conditions: &[JoinCondition]) -> bool {
    let join_filters = conditions.iter().filter(|&&condition| get_range_operands(condition).is_none());
    join.inner.is_parameterized()
        && (join_filters.map(|condition| condition.expression).any(can_raise_error)
            || join.inner.relation().iter_conditions().any(can_raise_error))
}

fn get_range_operands(condition: JoinCondition) -> Option<JoinOperands> {
    condition.operands.filter(|operands| {
        [operands.outer, operands.inner].into_iter().all(is_range_operand)
            && (condition.expression.is_inequality() || condition.expression.is_equality())
    })
}
