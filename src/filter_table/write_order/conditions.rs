//! Moves each condition that writes after the joins and the other conditions of its query.

use pg_sketch_core::Result;
use pgrx::pg_sys::{self, JoinType};

use super::clauses::{Stage, check_later_clauses};
use super::set_functions::check_set_functions;
use super::{WriteFinder, make_discarded_row_error};
use crate::pg::check_stack_depth_and_interrupts;
use crate::pg::node::Node;
use crate::pg::query_level::{ConditionList, JoinTree, JoinTreeKind};

/// The writes of a subtree of the join tree.
#[derive(Default)]
struct SubtreeWrites<'n> {
    /// Conditions that have been removed from the subtree, and must be evaluated above it.
    pending: Vec<Node<'n>>,
    /// Whether `pending` has reached the WHERE clause of its own query. Any join above belongs to an outer query, into
    /// which the planner has pulled that query up, and must not multiply the rows for which `pending` is evaluated.
    is_query_complete: bool,
    /// The final filters in the subtree. Nothing above them may discard a row.
    filters: Vec<JoinTree<'n>>,
}

impl SubtreeWrites<'_> {
    fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.filters.is_empty()
    }
}

pub fn defer_writes(writes: WriteFinder) -> Result<()> {
    let (level, tree) = (writes.level, writes.level.get_join_tree());
    let nodes = tree.list_nodes();
    let conditions: Vec<_> = nodes.iter().flat_map(|node| node.list_conditions()).collect();
    let is_deferred = nodes.iter().any(|&node| level.is_final_filter(node));
    if !is_deferred && conditions.iter().any(|&condition| writes.contains_write(condition)) {
        let mut merge_actions = level.get_query().mergeActionList();
        if merge_actions.len() > 0 && merge_actions.all(|action| !action.qual.is_null()) {
            return Err(make_discarded_row_error("a WHEN condition of MERGE"));
        }
        check_set_functions(writes)?;
        for list in nodes.iter().filter_map(|node| node.get_condition_list()) {
            order_nested_conjunctions(writes, list);
        }
        let mut is_pipelined = true;
        if conditions.len() > 1 || !level.get_having_list().to_vec().is_empty() || !is_single_scan(writes, tree) {
            let SubtreeWrites { pending, filters, .. } = extract_writes(writes, tree)?;
            is_pipelined = filters.is_empty();
            if !pending.is_empty() {
                level.set_join_tree(level.make_final_filter(tree, pending));
            }
        }
        check_later_clauses(writes, Stage::BeforeGrouping, is_pipelined)?;
    }
    for list in level.list_action_conditions().into_iter().chain([level.get_having_list()]) {
        move_writes_last(writes, list);
    }
    Ok(())
}

/// Whether `tree` is one relation, into which the planner cannot push a condition.
fn is_single_scan(writes: WriteFinder, tree: JoinTree) -> bool {
    let [index] = tree.list_relations()[..] else { return false };
    let entry = writes.level.get_query().rtable().nth(index as usize - 1);
    entry.is_some_and(|entry| entry.rtekind != pg_sys::RTEKind::RTE_SUBQUERY)
}

fn move_writes_last<'n>(writes: WriteFinder<'n>, list: ConditionList<'n>) {
    order_nested_conjunctions(writes, list);
    let mut conditions = list.to_vec();
    if conditions.len() > 1 && conditions.iter().any(|&condition| writes.contains_write(condition)) {
        conditions.sort_by_key(|&condition| writes.contains_write(condition));
        list.replace([writes.level.make_ordered_condition(conditions)]);
    }
}

/// Makes the writes of each `AND` under an `OR` its last operands, so that they follow a join condition in that `AND`.
fn order_nested_conjunctions<'n>(writes: WriteFinder<'n>, list: ConditionList<'n>) {
    list.replace(list.to_vec().into_iter().map(|condition| order_operands(writes, condition)));
}

fn order_operands<'n>(writes: WriteFinder<'n>, condition: Node<'n>) -> Node<'n> {
    check_stack_depth_and_interrupts();
    let Some((operator, operands)) = condition.as_bool_expr().filter(|_| writes.contains_write(condition)) else {
        return condition;
    };
    let mut operands: Vec<_> = operands.map(|operand| order_operands(writes, operand)).collect();
    if operator == pg_sys::BoolExprType::AND_EXPR {
        operands.sort_by_cached_key(|&operand| writes.contains_write(operand));
    }
    writes.level.make_bool_expression(operator, operands)
}

/// Removes the conditions that write from `tree`. Those of a subquery on the preserved side of an outer join become a
/// final filter below that join, and the others are returned as pending.
fn extract_writes<'n>(writes: WriteFinder<'n>, tree: JoinTree<'n>) -> Result<SubtreeWrites<'n>> {
    check_stack_depth_and_interrupts();
    let Some(condition_list) = tree.get_condition_list() else { return Ok(SubtreeWrites::default()) };
    let (own_writes, mut other_conditions): (Vec<_>, Vec<_>) =
        condition_list.to_vec().into_iter().partition(|&condition| writes.contains_write(condition));
    let (kind, children) = (tree.get_kind(), tree.list_children());
    let is_inner_join = matches!(kind, JoinTreeKind::From | JoinTreeKind::Join(JoinType::JOIN_INNER));
    let mut result = SubtreeWrites::default();
    for (index, &child) in children.iter().enumerate() {
        let mut input = extract_writes(writes, child)?;
        if input.is_empty() {
            continue;
        }
        match (kind, index) {
            (JoinTreeKind::Join(JoinType::JOIN_LEFT), 0) | (JoinTreeKind::Join(JoinType::JOIN_RIGHT), 1) => {
                if std::mem::take(&mut input.is_query_complete) {
                    let filter = writes.level.make_final_filter(child, std::mem::take(&mut input.pending));
                    tree.set_join_input(index, filter);
                    input.filters.push(filter);
                }
                // Without these dependencies, the planner could perform this join below the filters.
                other_conditions.extend(input.filters.iter().map(|&filter| writes.level.make_dependency(filter)));
            }
            (JoinTreeKind::From, _) if children.len() == 1 => {
                if !input.filters.is_empty() && !other_conditions.is_empty() {
                    return Err(make_discarded_row_error("a condition of an outer query"));
                }
            }
            (JoinTreeKind::Join(JoinType::JOIN_SEMI | JoinType::JOIN_ANTI), 0) if input.filters.is_empty() => {}
            _ if is_inner_join && !input.is_query_complete && input.filters.is_empty() => {}
            _ => return Err(make_discarded_row_error("a join")),
        }
        result.pending.extend(input.pending);
        result.filters.extend(input.filters);
        result.is_query_complete |= input.is_query_complete;
    }
    if !is_inner_join && !own_writes.is_empty() {
        return Err(make_discarded_row_error("an outer join"));
    }
    result.pending.extend(own_writes);
    result.is_query_complete |= kind == JoinTreeKind::From && !result.pending.is_empty();
    condition_list.replace(other_conditions);
    Ok(result)
}
