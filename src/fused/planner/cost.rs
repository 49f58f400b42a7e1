//! The cost model of the fused scan, as discounts on the costs of the standard plan.

use super::analyze::Aggregation;
use super::group_count::GroupEstimator;
use super::input_paths::InputPath;
use crate::pg::executor::get_hash_memory_bytes;
use crate::pg::planner::{AggregatePhase, CostSettings, GroupingStage, Path};

/// The cost of vectorized work, as a fraction of the cost of the same work on one row at a time.
pub const VECTORIZED_COST_FACTOR: f64 = 0.25;
/// The part of an expression's cost that exceeds this number of operators is assumed not to be vectorized.
const MAX_VECTORIZED_OPERATORS: f64 = 4.0;
/// Adding one row to a batch costs as much as this number of operators, before its values are copied.
const BATCHING_OPERATORS: f64 = 1.5;
/// Copying this number of bytes into a batch costs as much as one operator.
const COPIED_BYTES_PER_OPERATOR: f64 = 128.0;
/// The planner treats costs within 1% as equal, and then prefers a sorted or a serial path. Where page costs dominate, as
/// in an index scan, this factor on the input's cost keeps the fused scan's saving visible.
const TIE_BREAK_FACTOR: f64 = 0.97;
/// With fewer rows in a group than this, the saving is not certain enough for `TIE_BREAK_FACTOR`.
const MIN_TIE_BREAK_GROUP_SIZE: f64 = 10.0;
/// Spilled groups need this number of rows on average to be faster than sorting the rows.
const MIN_SPILLED_GROUP_SIZE: f64 = 2.0;
/// The memory of a group that has one or two rows.
const SMALL_GROUP_BYTES: f64 = 256.0;

/// The cost that reading by pages saves for one row of a scan whose conditions cost `condition_cost`.
pub fn estimate_page_scan_saving(condition_cost: f64) -> f64 {
    let vectorized_cost = CostSettings::read().cpu_tuple_cost + condition_cost - get_unvectorized_cost(condition_cost);
    (1.0 - VECTORIZED_COST_FACTOR) * vectorized_cost
}

/// The cost for one row of a batch of an expression whose standard cost is `expression_cost`.
pub fn estimate_vectorized_cost(expression_cost: f64) -> f64 {
    VECTORIZED_COST_FACTOR * expression_cost + (1.0 - VECTORIZED_COST_FACTOR) * get_unvectorized_cost(expression_cost)
}

/// The cost of reading `input` as a child of a join that runs on batches.
pub fn estimate_batched_input_cost(input: InputPath) -> f64 {
    let output_cost = input.path.read_fields().rows * estimate_vectorized_cost(input.path.target().row_cost());
    estimate_input_cost(input) + estimate_batching_cost(input) + output_cost
}

fn get_unvectorized_cost(expression_cost: f64) -> f64 {
    (expression_cost - MAX_VECTORIZED_OPERATORS * CostSettings::read().cpu_operator_cost).max(0.0)
}

/// The total cost of `input` under a fused scan, without its output expressions.
fn estimate_input_cost(input: InputPath) -> f64 {
    let fields = input.path.read_fields();
    let standard_cost = (fields.total_cost - input.path.target().row_cost() * fields.rows).max(0.0);
    let saved_cost = input.scans.saved_cost / get_parallel_divisor(input.path);
    (standard_cost - saved_cost).max(standard_cost * VECTORIZED_COST_FACTOR)
}

/// PostgreSQL's estimate of the number of processes that share `path`. The leader does less with each added worker.
pub fn get_parallel_divisor(path: Path) -> f64 {
    let worker_count = f64::from(path.read_fields().parallel_workers);
    let has_leader = worker_count == 0.0 || CostSettings::read().parallel_leader_participation;
    worker_count + if has_leader { (1.0 - 0.3 * worker_count).max(0.0) } else { 0.0 }
}

/// Whether aggregating sorted rows is as fast as the fused scan, because the groups are small and most of them spill.
pub fn is_sorting_as_fast(stage: GroupingStage, aggregation: &Aggregation, groups: &GroupEstimator) -> bool {
    let (row_count, sets) = (stage.input().read_fields().rows, &aggregation.plan.sets);
    let group_count = groups.estimate_total_count(sets, row_count);
    // For a key that is an expression, the estimate is only an upper bound.
    aggregation.input_columns[..aggregation.keys.len()].iter().all(|key| key.is_column())
        && group_count * MIN_SPILLED_GROUP_SIZE > row_count * sets.len() as f64
        && group_count * SMALL_GROUP_BYTES > get_hash_memory_bytes() as f64
}

/// The estimates for a fused scan with its input, before `HAVING` and the final projection.
pub struct Estimate<'p> {
    pub group_count: f64,
    pub startup_cost: f64,
    pub total_cost: f64,
    /// PostgreSQL's own aggregation for each grouping set, which reflects `enable_hashagg`.
    pub reference_paths: Vec<Path<'p>>,
}

pub fn estimate_aggregation<'p>(
    stage: GroupingStage<'p>,
    aggregation: &Aggregation<'p>,
    groups: &GroupEstimator<'p>,
    input: InputPath<'p>,
) -> Estimate<'p> {
    let phase = if aggregation.plan.is_partial { AggregatePhase::Partial } else { AggregatePhase::Complete };
    let input_fields = input.path.read_fields();
    let row_count = input_fields.rows;
    let (mut group_count, mut reference_paths) = (0.0, Vec::new());
    // The reference paths include the cost of the aggregates' arguments, but not that of the keys.
    let key_costs = row_count * estimate_key_cost(stage, aggregation);
    let (mut standard_startup_cost, mut standard_total_cost) = (key_costs, key_costs);
    for set in &aggregation.plan.sets {
        let set_group_count = groups.estimate_group_count(set, row_count);
        let keys: Vec<_> = set.keys.iter().map(|&key| aggregation.keys[key]).collect();
        let reference_path = stage.create_aggregate_path(input.path, phase, &keys, &[], set_group_count);
        group_count += set_group_count;
        standard_startup_cost += reference_path.read_fields().startup_cost - input_fields.total_cost;
        standard_total_cost += reference_path.read_fields().total_cost - input_fields.total_cost;
        reference_paths.push(reference_path);
    }

    let batching_cost = estimate_batching_cost(input);
    let has_certain_saving = batching_cost < (1.0 - VECTORIZED_COST_FACTOR) * standard_total_cost
        && row_count >= MIN_TIE_BREAK_GROUP_SIZE * group_count;
    let unvectorized_costs =
        (1.0 - VECTORIZED_COST_FACTOR) * row_count * estimate_unvectorized_cost(stage, aggregation);
    let input_factor = if has_certain_saving && input.has_standard_parallelism { TIE_BREAK_FACTOR } else { 1.0 };
    let input_cost = input_factor * estimate_input_cost(input) + batching_cost + unvectorized_costs;
    // Creating a group and returning its row are not vectorized.
    let group_costs = (1.0 - VECTORIZED_COST_FACTOR) * group_count * CostSettings::read().cpu_tuple_cost;
    Estimate {
        group_count,
        startup_cost: input_cost + VECTORIZED_COST_FACTOR * standard_startup_cost,
        total_cost: input_cost + VECTORIZED_COST_FACTOR * standard_total_cost + group_costs,
        reference_paths,
    }
}

/// The cost of collecting the rows of `input` into batches, if no part of `input` is read by pages.
fn estimate_batching_cost(input: InputPath) -> f64 {
    if input.scans.row_count > 0.0 {
        return 0.0;
    }
    let operator_count = BATCHING_OPERATORS + f64::from(input.path.target().width()) / COPIED_BYTES_PER_OPERATOR;
    input.path.read_fields().rows * operator_count * CostSettings::read().cpu_operator_cost
}

fn estimate_key_cost<'p>(stage: GroupingStage<'p>, aggregation: &Aggregation<'p>) -> f64 {
    let keys = &aggregation.input_columns[..aggregation.plan.key_operators.len()];
    keys.iter().map(|&key| stage.planner().estimate_row_cost(key)).sum()
}

/// The part of the cost of one row's expressions and transitions that is not vectorized.
fn estimate_unvectorized_cost<'p>(stage: GroupingStage<'p>, aggregation: &Aggregation<'p>) -> f64 {
    let planner = stage.planner();
    let column_costs = aggregation.input_columns.iter().map(|&column| planner.estimate_row_cost(column));
    let transition_costs = stage.iter_transitions().map(|(function, _)| planner.estimate_function_cost(function));
    column_costs.chain(transition_costs).map(get_unvectorized_cost).sum()
}
