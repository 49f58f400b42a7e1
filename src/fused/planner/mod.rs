//! Adds paths with a fused scan to a query's aggregation.
//!
//! `input_paths` selects the paths to read from, and `join_tree` rebuilds their joins at the costs in `join_cost`.
//! `analyze` describes the aggregation, `group_count` and `cost` estimate the node, and `create_plan` builds its path and
//! its plan. `eager_aggregation` puts the node below a join.

mod analyze;
mod cost;
mod create_plan;
mod eager_aggregation;
mod group_count;
mod hook;
mod input_paths;
mod join_cost;
mod join_tree;
mod key_values;
mod range_bounds;
mod side_effects;
mod timescaledb;

use pgrx::pg_sys::RTEKind;

use self::analyze::Aggregation;
use self::cost::{estimate_aggregation, get_parallel_divisor, is_sorting_as_fast};
use self::create_plan::{create_complete_path, create_partial_path};
use self::group_count::GroupEstimator;
pub use self::hook::register_hook;
use self::input_paths::{InputPath, InputPaths, is_small_join};
use self::side_effects::can_observe_side_effects;
use crate::pg::planner::{AggregatePhase, CostSettings, GroupingStage, Path};
use crate::registry::ExtensionFunction;
use crate::registry::probe_call::contains_filter_probe;

fn add_paths(stage: GroupingStage) {
    if is_small_join(stage) {
        return;
    }
    let standard_cost = get_lowest_cost(stage);
    eager_aggregation::add_eager_aggregation_paths(stage);
    // Eager aggregation has checked the width of the join's range, which the costs of the other paths do not reflect.
    if get_lowest_cost(stage) == standard_cost {
        add_fused_paths(stage);
    }
}

fn get_lowest_cost(stage: GroupingStage) -> Option<f64> {
    stage.read_cheapest_output().map(|path| path.total_cost)
}

fn add_fused_paths(stage: GroupingStage) {
    let input_kind = stage.input().get_base_kind();
    let is_supported_input = stage.input().is_join()
        || matches!(input_kind, Some(RTEKind::RTE_RELATION | RTEKind::RTE_SUBQUERY | RTEKind::RTE_CTE));
    if !is_supported_input || !uses_extension(stage) {
        return;
    }
    let Some(standard_plan) = stage.read_cheapest_output() else { return };
    let inputs = InputPaths::select(stage, &standard_plan);
    if inputs.serial.is_none() && inputs.partial.is_none() {
        return;
    }
    let Some(aggregation) = Aggregation::analyze(stage).filter(|found| !can_observe_side_effects(stage, found)) else {
        return;
    };

    let groups = GroupEstimator::new(stage, &aggregation);
    if !standard_plan.pathkeys.is_null() && is_sorting_as_fast(stage, &aggregation, &groups) {
        return;
    }
    let serial_path = inputs.serial.and_then(|input| {
        create_complete_path(stage, &aggregation, input, estimate_aggregation(stage, &aggregation, &groups, input))
    });
    let parallel_path = inputs.partial.and_then(|input| create_parallel_path(stage, &aggregation, &groups, input));
    let Some(first_path) = serial_path.or(parallel_path) else { return };

    // The standard paths get the same estimate. Otherwise a `LIMIT` would seem to need only a few of their input rows.
    stage.limit_output_rows(first_path.read_fields().rows, CostSettings::read().cpu_tuple_cost);
    let standard_cost = get_lowest_cost(stage);
    serial_path.into_iter().chain(parallel_path).for_each(|path| stage.add_path(path));
    if get_lowest_cost(stage) < standard_cost {
        timescaledb::prevent_chunkwise_aggregation(stage);
    }
}

/// The fused scan of each process returns partial states, which PostgreSQL gathers and combines.
fn create_parallel_path<'p>(
    stage: GroupingStage<'p>,
    aggregation: &Aggregation<'p>,
    groups: &GroupEstimator<'p>,
    input: InputPath<'p>,
) -> Option<Path<'p>> {
    let partial = aggregation.to_partial()?;
    let estimate = estimate_aggregation(stage, &partial, groups, input);
    let gathered_row_count = estimate.group_count * get_parallel_divisor(input.path);
    let gather = stage.create_gather_path(create_partial_path(stage, &partial, input, estimate)?, gathered_row_count);

    let group_count = groups.estimate_total_count(&partial.plan.sets, stage.input().read_fields().rows);
    let having = stage.collect_having_conditions();
    Some(stage.create_aggregate_path(gather, AggregatePhase::Final, &partial.keys, &having, group_count))
}

/// A query that calls none of the extension's aggregates and probes no filter keeps PostgreSQL's plan.
fn uses_extension(stage: GroupingStage) -> bool {
    stage.iter_transitions().any(|(function, filter)| {
        ExtensionFunction::lookup(function).is_some() || filter.is_some_and(contains_filter_probe)
    }) || stage.collect_input_conditions().into_iter().any(contains_filter_probe)
}
