//! Aggregates a fact relation before a range join to a calendar, which would multiply its rows.
//!
//! ```text
//! Finalize Aggregate
//!   Nested Loop                  joins each partial state to its calendar rows
//!     SketchScan                 groups by the fact values that the join and GROUP BY read
//!       Nested Loop Semi Join    drops the fact rows that match no calendar row
//!     calendar
//! ```
//!
//! The semi-join makes the aggregates read exactly the rows that they read in the standard plan. So a row without a
//! match raises no error, whether from an argument such as `1 / x` or from a stored sketch of another key class.
//!
//! For a left join, each calendar row is also appended with NULL states, so that its group exists without a match.
//! PostgreSQL 15 cannot pass a partial state through the nullable side of an outer join.

use pgrx::pg_sys::{self, JoinType, NodeTag, Oid};

use super::analyze::{Aggregation, find_or_push};
use super::cost::{estimate_aggregation, get_parallel_divisor};
use super::create_plan::{create_partial_path, create_partial_target};
use super::group_count::GroupEstimator;
use super::input_paths::InputPath;
use super::join_cost::can_index_lookup_avoid_error;
use super::range_bounds::{estimate_offset, is_range_operand, is_range_type};
use super::uses_extension;
use crate::fused::plan_data::GroupingSet;
use crate::pg::catalog::{self, AggregateDefinition};
use crate::pg::fmgr::FunctionCall;
use crate::pg::node::Node;
use crate::pg::planner::{
    AggregateCall, AggregatePhase, CostSettings, GroupingStage, JoinPath, NestedLoopFields, Path, PlannerRelation,
    TwoWayJoin,
};
use crate::registry::AggregateKind;
use crate::registry::hash_value::is_add_agg_final_function;

/// With fewer fact rows in a partial group, serializing and combining its states takes more time than is saved.
const MIN_GROUP_SIZE: f64 = 10.0;
/// The fraction of the keys that a range with one bound is assumed to match, as PostgreSQL assumes.
const OPEN_RANGE_SELECTIVITY: f64 = 1.0 / 3.0;
/// The built-in aggregates that ignore NULL, and whose result does not depend on how the rows are partitioned.
const BUILTIN_AGGREGATES: &[&str] = &["count", "sum", "avg", "min", "max", "bool_and", "bool_or"];

pub fn add_eager_aggregation_paths(stage: GroupingStage) {
    let Some(join) = TwoWayJoin::from_relation(stage.input()).filter(|_| uses_extension(stage)) else { return };
    let planner = stage.planner();
    if planner.has_side_effects()
        || planner.has_subplan_with_side_effects()
        || !stage.collect_grouping_sets().is_empty()
        || can_standard_plan_avoid_error(stage.input())
    {
        return;
    }
    let is_right_fact = join.is_left_join || join.right.read_fields().rows >= join.left.read_fields().rows;
    let (fact, calendar) = if is_right_fact { (join.right, join.left) } else { (join.left, join.right) };
    let Some(eager) = EagerAggregation::analyze(CalendarJoin { stage, join, fact, calendar }) else { return };

    let can_use_workers = stage.can_aggregate_in_parallel() && eager.calendar_path.read_fields().parallel_safe;
    let fact_paths = fact.find_serial_path().into_iter().chain(fact.find_partial_path().filter(|_| can_use_workers));
    fact_paths.filter_map(|fact_path| eager.create_path(fact_path)).for_each(|path| stage.add_path(path));
}

/// Whether a path of `join` skips rows that could raise an error. Eager aggregation reads every fact row.
fn can_standard_plan_avoid_error(join: PlannerRelation) -> bool {
    let paths = join.find_serial_path().into_iter().chain(join.find_partial_path());
    paths
        .map(Path::strip_projection)
        .filter_map(JoinPath::from_path)
        .any(|path| path.collect_conditions().is_none_or(|conditions| can_index_lookup_avoid_error(path, &conditions)))
}

#[derive(Clone, Copy)]
struct CalendarJoin<'p> {
    stage: GroupingStage<'p>,
    join: TwoWayJoin<'p>,
    fact: PlannerRelation<'p>,
    calendar: PlannerRelation<'p>,
}

impl<'p> CalendarJoin<'p> {
    /// The plan reads the calendar twice, and PostgreSQL can convert a scan's path twice, unlike that of a subquery.
    fn find_calendar_path(self) -> Option<Path<'p>> {
        use NodeTag::{
            T_BitmapHeapScan, T_CteScan, T_FunctionScan, T_IndexOnlyScan, T_IndexScan, T_SeqScan, T_ValuesScan,
        };
        let scans =
            [T_SeqScan, T_IndexScan, T_IndexOnlyScan, T_BitmapHeapScan, T_FunctionScan, T_ValuesScan, T_CteScan];
        let has_subplans = self.join.iter_conditions().chain(self.calendar.iter_conditions()).any(Node::has_subplans);
        let path = self.calendar.find_serial_path().filter(|path| scans.contains(&path.plan_tag()) && !has_subplans)?;
        Some(self.join.create_exact_input(path))
    }

    fn collect_columns(self, expression: Node<'p>) -> Vec<Node<'p>> {
        self.stage.planner().collect_leaves(&[expression])
    }

    /// Whether `expression` reads `relation`, and no other.
    fn is_computed_from(self, expression: Node<'p>, relation: PlannerRelation) -> bool {
        let columns = self.collect_columns(expression);
        !columns.is_empty() && columns.into_iter().all(|column| relation.has_column(column))
    }

    /// Adds to `keys` the fact values that `expression` reads. Only the operands of function calls are searched for
    /// larger expressions, since those of `CASE` or `OR` may never be evaluated.
    fn collect_keys(self, expression: Node<'p>, keys: &mut Vec<Node<'p>>) {
        crate::pg::check_stack_depth_and_interrupts();
        if self.is_computed_from(expression, self.fact) {
            find_or_push(keys, expression);
        } else if let Some(call) = FunctionCall::from_expression(expression) {
            call.arguments.into_iter().for_each(|argument| self.collect_keys(argument, keys));
        } else {
            let columns = self.collect_columns(expression).into_iter().filter(|&column| self.fact.has_column(column));
            columns.for_each(|column| self.collect_keys(column, keys));
        }
    }

    /// The join computes `output`, so it cannot be a `GROUPING()` call. The calendar rows that are appended for a left
    /// join must not form groups of their own if they have a match.
    fn is_supported_output(self, output: Node<'p>) -> bool {
        let is_supported_column =
            |column| self.calendar.has_column(column) || (!self.join.is_left_join && self.fact.has_column(column));
        self.collect_columns(output).into_iter().all(is_supported_column)
    }

    fn is_supported_aggregate(self, call: AggregateCall<'p>) -> bool {
        let arguments: Vec<_> = call.iter_arguments().collect();
        let mut columns = arguments.iter().copied().chain(call.filter()).flat_map(|input| self.collect_columns(input));
        // A left join's row without a match has no partial state, so the aggregate must ignore that row. A filter
        // is not supported there, because `find_scan_column` converts only plain columns.
        let ignores_unmatched_rows = arguments.split_first().is_some_and(|(value, parameters)| {
            value.is_column() && parameters.iter().all(|parameter| parameter.is_runtime_constant())
        }) && !AggregateDefinition::lookup(call.function())
            .is_some_and(|definition| is_add_agg_final_function(definition.final_fn));
        is_exactly_combinable(call)
            && columns.all(|column| self.fact.has_column(column))
            && (!self.join.is_left_join || (ignores_unmatched_rows && call.filter().is_none()))
    }

    /// For an inequality that the executor's join can index, the fact operand and the calendar operand.
    fn split_range_condition(self, condition: Node<'p>) -> Option<(Node<'p>, Node<'p>)> {
        let [left, right] = FunctionCall::from_expression(condition)?.arguments.try_into().ok()?;
        let is_range = condition.is_inequality() && [left, right].into_iter().all(is_range_operand);
        [(left, right), (right, left)].into_iter().find(|&(key, bound)| {
            is_range && self.is_computed_from(key, self.fact) && self.is_computed_from(bound, self.calendar)
        })
    }
}

struct EagerAggregation<'p> {
    tables: CalendarJoin<'p>,
    calendar_path: Path<'p>,
    /// The aggregation of the fact rows.
    partial: Aggregation<'p>,
    /// The query's own aggregation. The join returns its `outputs`, which are combined by its `keys`.
    combined: Aggregation<'p>,
    partial_groups: GroupEstimator<'p>,
}

impl<'p> EagerAggregation<'p> {
    fn analyze(tables: CalendarJoin<'p>) -> Option<Self> {
        let CalendarJoin { stage, join, .. } = tables;
        let ranges: Vec<_> =
            join.iter_conditions().filter_map(|condition| tables.split_range_condition(condition)).collect();
        let &(range_key, _) = ranges.first()?;
        let complete = Aggregation::analyze(stage)?;

        let (mut keys, mut calls) = (vec![range_key], Vec::new());
        join.iter_conditions().for_each(|condition| tables.collect_keys(condition, &mut keys));
        for &output in &complete.outputs {
            match AggregateCall::from_node(output) {
                Some(call) if tables.is_supported_aggregate(call) => calls.push(output),
                None if tables.is_supported_output(output) => tables.collect_keys(output, &mut keys),
                _ => return None,
            }
        }
        if !keys.iter().all(|&key| has_identical_equal_values(key)) {
            return None;
        }
        let mut partial = Aggregation::from_keys(stage, &keys, &calls)?.to_partial()?;
        for column in &mut partial.input_columns {
            *column = tables.fact.find_scan_column(*column).unwrap_or(*column);
        }

        let eager = Self {
            tables,
            calendar_path: tables.find_calendar_path()?,
            partial_groups: GroupEstimator::new(stage, &partial),
            partial,
            combined: complete.to_partial()?,
        };
        let bounds = ranges.iter().filter(|(key, _)| key.is_equal_to(range_key)).map(|&(_, bound)| bound);
        eager.saves_work(&bounds.collect::<Vec<_>>()).then_some(eager)
    }

    /// PostgreSQL assumes that a range matches a ninth of the rows, however narrow it is. Its costs would therefore
    /// favor reading the whole fact relation where an index reads a few days. `bounds` limit the first key.
    fn saves_work(&self, bounds: &[Node]) -> bool {
        let (fact_row_count, calendar_row_count) =
            (self.tables.fact.read_fields().rows, self.tables.calendar.read_fields().rows);
        let group_count = self.partial_groups.estimate_total_count(&self.partial.plan.sets, fact_row_count);
        let first_key = GroupingSet { keys: vec![0], is_empty_set: false };
        let key_count = self.partial_groups.estimate_group_count(&first_key, fact_row_count);
        let keys_per_range = match *bounds {
            [first, second, ..] => key_count.min((estimate_offset(first) - estimate_offset(second)).abs() + 1.0),
            _ => key_count * OPEN_RANGE_SELECTIVITY,
        };
        let joined_row_count = calendar_row_count.min(key_count) * keys_per_range * fact_row_count / key_count;
        fact_row_count >= MIN_GROUP_SIZE * group_count
            && joined_row_count >= fact_row_count + group_count * calendar_row_count
    }

    fn create_path(&self, fact_path: Path<'p>) -> Option<Path<'p>> {
        let CalendarJoin { stage, join, fact, .. } = self.tables;
        let (states, costs) = (self.create_partial_states_path(fact_path)?, CostSettings::read());
        let (state_count, standard_row_count) = (states.read_fields().rows, stage.input().read_fields().rows);
        let row_count = (state_count * standard_row_count / fact.read_fields().rows).ceil();
        let pair_cost: f64 = join.iter_conditions().map(|condition| stage.planner().estimate_row_cost(condition)).sum();
        let mut joined_states = join.create_nested_loop(NestedLoopFields {
            join_type: JoinType::JOIN_INNER,
            outer: states,
            inner: self.calendar_path.materialize(),
            target: create_partial_target(stage, &self.combined),
            row_count,
            join_cost: state_count * self.calendar_path.read_fields().rows * pair_cost
                + row_count * costs.cpu_tuple_cost,
        });
        if join.is_left_join {
            joined_states = joined_states.append(self.create_null_states_path());
        }
        let groups = GroupEstimator::new(stage, &self.combined);
        let group_count = groups.estimate_total_count(&self.combined.plan.sets, standard_row_count);
        let having = stage.collect_having_conditions();
        Some(stage.create_aggregate_path(
            joined_states,
            AggregatePhase::Final,
            &self.combined.keys,
            &having,
            group_count,
        ))
    }

    /// A path that returns each calendar row with the columns of the join, and with NULL for each state.
    fn create_null_states_path(&self) -> Path<'p> {
        let replace_state = |&output: &Node<'p>| match AggregateCall::from_node(output) {
            Some(_) => self.tables.stage.planner().make_null_constant(output.get_result_type(), output.get_collation()),
            None => output,
        };
        self.calendar_path.project(&self.combined.outputs.iter().map(replace_state).collect::<Vec<_>>())
    }

    /// A path that returns the partial states of all processes.
    fn create_partial_states_path(&self, fact_path: Path<'p>) -> Option<Path<'p>> {
        let CalendarJoin { stage, join, .. } = self.tables;
        let pg_sys::Path { rows: row_count, parallel_workers, .. } = fact_path.read_fields();
        // The executor indexes the inner input of a semi-join only if that is the smaller one.
        if row_count < self.calendar_path.read_fields().rows {
            return None;
        }
        let matching_rows = join.create_nested_loop(NestedLoopFields {
            join_type: JoinType::JOIN_SEMI,
            outer: join.create_exact_input(fact_path),
            inner: self.calendar_path,
            target: fact_path.target(),
            row_count,
            join_cost: row_count * CostSettings::read().cpu_operator_cost,
        });
        let input = InputPath { path: matching_rows, ..InputPath::new(fact_path, false) };
        let estimate = estimate_aggregation(stage, &self.partial, &self.partial_groups, input);
        let state_count = estimate.group_count * get_parallel_divisor(fact_path);
        let states = create_partial_path(stage, &self.partial, input, estimate)?;
        Some(if parallel_workers > 0 { stage.create_gather_path(states, state_count) } else { states })
    }
}

/// Whether combining partial states gives exactly the result of one pass. That is not so for a sum of floats.
fn is_exactly_combinable(call: AggregateCall) -> bool {
    let is_float = |argument: Node| matches!(argument.get_result_type(), pg_sys::FLOAT4OID | pg_sys::FLOAT8OID);
    let is_sketch_aggregate = |definition: AggregateDefinition| {
        let kind = AggregateKind::from_transition_function(definition.transition_fn);
        matches!(kind, Some(AggregateKind::Hll | AggregateKind::HllAll | AggregateKind::HllMerge))
            && definition.combine_fn != Oid::INVALID
            && definition.serialize_fn != Oid::INVALID
    };
    call.is_plain()
        && match catalog::get_builtin_name(call.function()) {
            Some(name) => BUILTIN_AGGREGATES.contains(&name.as_str()) && !call.iter_arguments().any(is_float),
            None => AggregateDefinition::lookup(call.function()).is_some_and(is_sketch_aggregate),
        }
}

/// Whether one value of `key` can stand for all that equal it. The numerics 1.0 and 1.00, for example, differ as text.
fn has_identical_equal_values(key: Node) -> bool {
    match key.get_result_type() {
        pg_sys::TEXTOID | pg_sys::VARCHAROID => {
            key.get_collation() != Oid::INVALID && catalog::is_deterministic_collation(key.get_collation())
        }
        value_type => is_range_type(value_type) || matches!(value_type, pg_sys::BOOLOID | pg_sys::UUIDOID),
    }
}
