//! Rejects a query whose `HAVING`, `DISTINCT ON`, `LIMIT` or similar clause can discard a row after a write.

use pg_sketch_core::Result;
use pgrx::pg_sys::{self, NodeTag, Query, SetOperationStmt, TargetEntry};

use super::set_functions::{check_set_functions, returns_set};
use super::{WriteFinder, make_discarded_row_error};
use crate::pg::node::Node;
use crate::pg::node_ref::NodeRef;
use crate::pg::walk;

/// The step of a query at which an expression is evaluated.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    BeforeGrouping,
    BeforeSorting,
    Output,
}

/// Checks the writes in `HAVING` and in the target list.
pub fn check_expressions(writes: WriteFinder) -> Result<()> {
    let entries = writes.level.get_query().targetList();
    // A set-returning function discards nothing of a write that is its argument, or that receives its result.
    let expressions = entries.clone().map(NodeRef::as_node).chain(writes.level.get_having_list().to_vec());
    if expressions.filter(|&node| !contains_node(node, returns_set)).any(|node| writes.contains_write(node)) {
        check_set_functions(writes)?;
    }
    let target_stages = entries.filter_map(|entry| find_target_stage(writes, entry));
    let having_stages = writes.level.get_having_list().to_vec().into_iter().filter_map(|condition| {
        find_stage(writes, condition).map(|stage| if stage == Stage::Output { Stage::BeforeSorting } else { stage })
    });
    target_stages.chain(having_stages).try_for_each(|stage| check_later_clauses(writes, stage, true))
}

/// Rejects `OFFSET $1` before a custom plan replaces the parameter with 0. Otherwise a prepared statement could start to
/// fail when PostgreSQL switches to a generic plan.
pub fn check_offset_parameter(query: NodeRef<Query>) -> Result<()> {
    let is_parameter = |node: Node| node.tag() == NodeTag::T_Param;
    if query.limitOffset().is_some_and(|offset| contains_node(offset.as_node(), is_parameter)) {
        return Err(make_discarded_row_error("OFFSET"));
    }
    Ok(())
}

/// The stage of the first write in `expression`, if the expression is evaluated for each output row.
fn find_stage(writes: WriteFinder, expression: Node) -> Option<Stage> {
    let has_write_under = |tag| contains_node(expression, |node| node.tag() == tag && writes.contains_write(node));
    if !writes.contains_write(expression) {
        None
    } else if has_write_under(NodeTag::T_Aggref) {
        Some(Stage::BeforeGrouping)
    } else if has_write_under(NodeTag::T_WindowFunc) {
        Some(Stage::BeforeSorting)
    } else {
        Some(Stage::Output)
    }
}

/// PostgreSQL evaluates a volatile output column after the sort, unless the column is a sort or grouping key.
fn find_target_stage(writes: WriteFinder, entry: NodeRef<TargetEntry>) -> Option<Stage> {
    let stage = find_stage(writes, entry.get_expression())?;
    let mut grouping_keys = writes.level.get_query().groupClause();
    Some(match entry.ressortgroupref {
        0 => stage,
        reference if grouping_keys.any(|key| key.tleSortGroupRef == reference) => Stage::BeforeGrouping,
        _ if stage == Stage::Output => Stage::BeforeSorting,
        _ => stage,
    })
}

/// Checks the clauses that follow a write at `stage`. `is_pipelined` is false if the FROM clause can evaluate the write
/// for rows that it has not returned yet.
pub fn check_later_clauses(writes: WriteFinder, stage: Stage, is_pipelined: bool) -> Result<()> {
    let query = writes.level.get_query();
    // The planner moves any other HAVING condition to WHERE.
    let filters_groups = |condition: Node| {
        let is_aggregate = |node: Node| node.tag() == NodeTag::T_Aggref;
        !query.groupingSets.is_null()
            || condition.is_volatile()
            || condition.has_subplans()
            || contains_node(condition, is_aggregate)
    };
    let reads_ahead = !is_pipelined || (stage < Stage::Output && is_blocking(query));
    let has_ties = query.limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES;
    let cause =
        if stage == Stage::BeforeGrouping && writes.level.get_having_list().to_vec().into_iter().any(filters_groups) {
            "HAVING"
        } else if query.hasDistinctOn && (stage < Stage::Output || query.sortClause.is_null()) {
            "DISTINCT ON"
        } else if query.setOperations().is_some_and(|operation| has_filtering_operation(operation.as_node())) {
            "INTERSECT or EXCEPT"
        } else if query.rowMarks().any(|mark| mark.waitPolicy == pg_sys::LockWaitPolicy::LockWaitSkip) {
            "SKIP LOCKED"
        } else if has_offset(query) {
            "OFFSET"
        } else if has_limit(query) && !is_plain_aggregate(query) && (reads_ahead || has_ties) {
            "LIMIT"
        } else {
            return Ok(());
        };
    Err(make_discarded_row_error(cause))
}

/// Whether `query` can read more input rows than it has returned.
pub fn is_blocking(query: NodeRef<Query>) -> bool {
    let is_union_all = |node: Node| node.cast::<SetOperationStmt>().is_none_or(|operation| operation.all);
    [query.sortClause, query.groupClause, query.groupingSets, query.distinctClause].iter().any(|list| !list.is_null())
        || query.hasWindowFuncs
        || query.setOperations().is_some_and(|operation| contains_node(operation.as_node(), |node| !is_union_all(node)))
}

fn is_plain_aggregate(query: NodeRef<Query>) -> bool {
    query.hasAggs && query.groupClause.is_null() && query.groupingSets.is_null() && !query.hasTargetSRFs
}

fn has_filtering_operation(operation: Node) -> bool {
    contains_node(operation, |node| {
        node.cast::<SetOperationStmt>().is_some_and(|operation| operation.op != pg_sys::SetOperation::SETOP_UNION)
    })
}

fn has_limit(query: NodeRef<Query>) -> bool {
    query
        .limitCount()
        .is_some_and(|count| count.as_node().cast::<pg_sys::Const>().is_none_or(|count| !count.constisnull))
}

fn has_offset(query: NodeRef<Query>) -> bool {
    let is_positive = |offset: &pg_sys::Const| !offset.constisnull && offset.constvalue.value() != 0;
    query.limitOffset().is_some_and(|offset| offset.as_node().cast().is_none_or(is_positive))
}

pub fn contains_node<'n>(root: Node<'n>, is_match: impl Fn(Node<'n>) -> bool) -> bool {
    let mut is_found = false;
    walk::for_each_node_of_level(root, |node| is_found |= is_match(node));
    is_found
}
