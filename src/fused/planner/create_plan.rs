//! Builds the fused scan's path, and converts the path to a plan.

use std::ffi::CStr;

use super::analyze::Aggregation;
use super::cost::Estimate;
use super::input_paths::InputPath;
use crate::fused::plan_data::NODE_NAME;
use crate::pg::node::Node;
use crate::pg::planner::{
    CustomPathFields, CustomScanFields, CustomScanPlanner, GroupingStage, Path, PlanArguments, Target,
};

/// The expressions that a path keeps for its plan.
struct PathData<'p> {
    /// The serialized `FusedPlan`.
    plan: Node<'p>,
    input_columns: Vec<Node<'p>>,
    outputs: Vec<Node<'p>>,
    runtime_constants: Vec<Node<'p>>,
    having: Vec<Node<'p>>,
}

impl<'p> PathData<'p> {
    fn into_lists(self) -> Vec<Vec<Node<'p>>> {
        vec![vec![self.plan], self.input_columns, self.outputs, self.runtime_constants, self.having]
    }

    fn from_lists(lists: Vec<Vec<Node<'p>>>) -> Self {
        let Ok([plan, input_columns, outputs, runtime_constants, having]) = <[_; _]>::try_from(lists) else {
            unreachable!("`into_lists` returns five lists")
        };
        Self { plan: plan[0], input_columns, outputs, runtime_constants, having }
    }
}

/// A path that does the whole aggregation, with `HAVING` and the final projection.
pub fn create_complete_path<'p>(
    stage: GroupingStage<'p>,
    aggregation: &Aggregation<'p>,
    input: InputPath<'p>,
    mut estimate: Estimate<'p>,
) -> Option<Path<'p>> {
    let (planner, target) = (stage.planner(), stage.output().target());
    // The standard plan also tests the cheapest condition first.
    let mut having = stage.collect_having_conditions();
    having.sort_by(|&left, &right| planner.estimate_row_cost(left).total_cmp(&planner.estimate_row_cost(right)));
    let having_cost: f64 = having.iter().map(|&condition| planner.estimate_row_cost(condition)).sum();
    let selectivity = planner.estimate_selectivity(&having);
    estimate.total_cost += (having_cost + selectivity * target.row_cost()) * estimate.group_count;
    estimate.group_count = (estimate.group_count * selectivity).round().max(1.0);

    create_path(stage, aggregation, input, target, estimate, having)
}

/// A path that returns serialized transition states. `aggregation` is a result of `Aggregation::to_partial`.
pub fn create_partial_path<'p>(
    stage: GroupingStage<'p>,
    aggregation: &Aggregation<'p>,
    input: InputPath<'p>,
    estimate: Estimate<'p>,
) -> Option<Path<'p>> {
    create_path(stage, aggregation, input, create_partial_target(stage, aggregation), estimate, Vec::new())
}

/// The outputs of `aggregation`, with the keys labeled for the node that combines the states.
pub fn create_partial_target<'p>(stage: GroupingStage<'p>, aggregation: &Aggregation<'p>) -> Target<'p> {
    let label_output = |&output: &Node<'p>| {
        let key = aggregation.keys.iter().find(|key| key.expression.is_equal_to(output));
        (output, key.map_or(0, |key| key.reference()))
    };
    stage.planner().create_target(aggregation.outputs.iter().map(label_output))
}

fn create_path<'p>(
    stage: GroupingStage<'p>,
    aggregation: &Aggregation<'p>,
    input: InputPath<'p>,
    target: Target<'p>,
    estimate: Estimate<'p>,
    having: Vec<Node<'p>>,
) -> Option<Path<'p>> {
    let data = PathData {
        plan: aggregation.plan.to_node(stage.planner()),
        input_columns: aggregation.input_columns.clone(),
        outputs: aggregation.outputs.clone(),
        runtime_constants: aggregation.runtime_constants.clone(),
        having,
    };
    Some(stage.create_custom_path::<FusedScanPlanner>(CustomPathFields {
        child: input.create_child_path(stage.planner(), &aggregation.input_columns)?,
        target,
        // Workers report their memory and disk usage through shared memory.
        is_parallel_aware: input.path.read_fields().parallel_workers > 0 && aggregation.plan.is_partial,
        row_count: estimate.group_count,
        startup_cost: estimate.startup_cost,
        total_cost: estimate.total_cost,
        replaced_paths: estimate.reference_paths,
        private_lists: data.into_lists(),
    }))
}

struct FusedScanPlanner;

impl CustomScanPlanner for FusedScanPlanner {
    const NAME: &'static CStr = NODE_NAME;

    fn create_plan<'p>(arguments: PlanArguments<'p>) -> CustomScanFields<'p> {
        let data = PathData::from_lists(arguments.private_lists);
        CustomScanFields {
            child: arguments.child.project(&data.input_columns),
            scan_columns: data.outputs,
            conditions: data.having,
            expressions: data.runtime_constants,
            private_nodes: vec![data.plan],
        }
    }
}
