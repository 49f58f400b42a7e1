//! Detects the queries whose result depends on the order in which rows and expressions are evaluated.
//!
//! A volatile function can change, between two rows, what a stable function returns, as `set_config` does for
//! `current_setting`. The fused scan evaluates each expression for a whole batch, so it would miss the change.

use pgrx::pg_sys::RTEKind;

use super::analyze::Aggregation;
use crate::pg::catalog;
use crate::pg::node::Node;
use crate::pg::planner::{GroupingStage, Planner};

pub fn can_observe_side_effects(stage: GroupingStage, aggregation: &Aggregation) -> bool {
    if stage.input().get_base_kind() == Some(RTEKind::RTE_RELATION) {
        can_observe_table_conditions(stage, aggregation)
    } else {
        // The expressions of a subquery or a join are also evaluated in batches, so any of them could be the observer.
        has_input_with_side_effects(stage.planner())
    }
}

/// Whether a condition of the table has side effects, and another part of the query is not immutable.
fn can_observe_table_conditions(stage: GroupingStage, aggregation: &Aggregation) -> bool {
    let has_side_effects = |&condition: &Node| stage.planner().can_have_side_effects(condition);
    let (volatile_conditions, conditions): (Vec<_>, Vec<_>) =
        stage.input().iter_conditions().partition(has_side_effects);
    if volatile_conditions.is_empty() {
        return false;
    }
    let mut expressions = conditions.iter().chain(&aggregation.input_columns).chain(&aggregation.runtime_constants);
    expressions.any(|expression| expression.is_mutable() || expression.has_subplans())
        || stage.iter_transitions().any(|(function, _)| !catalog::is_immutable(function))
}

fn has_input_with_side_effects(planner: Planner) -> bool {
    planner.has_subplan_with_side_effects()
        || planner.has_volatile_input()
        || planner.iter_base_relations().any(|relation| {
            relation.iter_conditions().any(Node::is_volatile)
                || relation.get_subquery_planner().is_some_and(Planner::has_side_effects)
        })
}
