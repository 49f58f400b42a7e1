//! Rejects a query that can discard the rows of a function or subquery in its FROM clause that writes.

use pg_sketch_core::Result;
use pgrx::pg_sys::{JoinType, NodeTag, Query, RangeTblEntry, Var};

use super::clauses::{Stage, check_later_clauses, contains_node, is_blocking};
use super::set_functions::{check_set_functions, returns_set};
use super::{WriteFinder, make_discarded_row_error};
use crate::pg::node::Node;
use crate::pg::node_ref::NodeRef;
use crate::pg::query_level::{JoinTree, JoinTreeKind};
use crate::pg::walk;

/// A function or subquery in the range table that contains a write.
#[derive(Clone, Copy)]
struct WritingRelation<'n> {
    writes: WriteFinder<'n>,
    index: i32,
    entry: NodeRef<'n, RangeTblEntry>,
}

pub fn check_relations(writes: WriteFinder) -> Result<()> {
    let tree = writes.level.get_join_tree();
    for (index, entry) in (1..).zip(writes.level.get_query().rtable()) {
        if !list_definitions(entry).any(|definition| writes.contains_write(definition)) {
            continue;
        }
        let relation = WritingRelation { writes, index, entry };
        tree.list_nodes().into_iter().try_for_each(|node| relation.check_conditions(node))?;
        if !relation.is_result_expanded() {
            check_set_functions(writes)?;
        }
        let is_pipelined = tree.list_relations().len() <= 1 && is_pipelined(writes, entry);
        check_later_clauses(writes, Stage::BeforeGrouping, is_pipelined)?;
    }
    Ok(())
}

/// The subquery or the function calls of `entry`.
fn list_definitions(entry: NodeRef<RangeTblEntry>) -> impl Iterator<Item = Node> {
    entry.subquery().map(NodeRef::as_node).into_iter().chain(entry.functions().map(NodeRef::as_node))
}

/// Whether `entry` evaluates its writes only for the rows that it has returned.
fn is_pipelined(writes: WriteFinder, entry: NodeRef<RangeTblEntry>) -> bool {
    let Some(query) = entry.subquery() else {
        return !list_definitions(entry).any(|function| contains_node(function, returns_set));
    };
    let is_writing = |entry| list_definitions(entry).any(|definition| writes.contains_write(definition));
    let writes_before_sort = query.jointree().is_some_and(|tree| writes.contains_write(tree.as_node()))
        || query.rtable().any(is_writing)
        || query.hasAggs
        || query.targetList().any(|target| target.ressortgroupref != 0 && writes.contains_write(target.as_node()));
    !(writes_before_sort && is_blocking(query))
        && query.rtable().filter(|&entry| is_writing(entry)).all(|entry| is_pipelined(writes, entry))
}

/// Whether the value of `column` of `entry` is derived from the result of a write.
fn is_result_column(writes: WriteFinder, entry: NodeRef<RangeTblEntry>, column: i16) -> bool {
    let Some(query) = entry.subquery() else {
        let mut first_column = 1;
        return entry.functions().any(|function| {
            let columns = first_column..first_column + function.funccolcount;
            first_column = columns.end;
            columns.contains(&column.into()) && writes.contains_write(function.as_node())
        });
    };
    let Some(target) = query.targetList().find(|target| target.resno == column) else { return false };
    let is_result = |variable: &Var| {
        get_entry(query, variable.varno).is_some_and(|entry| is_result_column(writes, entry, variable.varattno))
    };
    writes.contains_write(target.as_node()) || list_variables(target.as_node(), 0).iter().any(is_result)
}

fn get_entry(query: NodeRef<Query>, index: i32) -> Option<NodeRef<RangeTblEntry>> {
    query.rtable().nth(usize::try_from(index - 1).ok()?)
}

fn list_variables(root: Node, levels_up: u32) -> Vec<Var> {
    let mut variables = Vec::new();
    walk::for_each_node_of_level(root, |node| variables.extend(node.cast::<Var>().copied()));
    variables.retain(|variable| variable.varlevelsup == levels_up);
    variables
}

impl<'n> WritingRelation<'n> {
    fn check_conditions(self, node: JoinTree<'n>) -> Result<()> {
        let is_in_child = |index: usize| node.list_children()[index].list_relations().contains(&self.index);
        let is_preserved = match node.get_kind() {
            JoinTreeKind::Join(JoinType::JOIN_LEFT) => !is_in_child(1),
            JoinTreeKind::Join(JoinType::JOIN_RIGHT) => !is_in_child(0),
            JoinTreeKind::Join(JoinType::JOIN_FULL) => true,
            _ => false,
        };
        if is_preserved || node.list_conditions().into_iter().all(|condition| self.is_allowed(condition)) {
            return Ok(());
        }
        Err(make_discarded_row_error("a join or a condition"))
    }

    /// Whether `condition` tests the result of a write, is evaluated before the write, or is independent of the write.
    fn is_allowed(self, condition: Node) -> bool {
        let variables = list_variables(condition, 0);
        let is_own = |variable: &Var| variable.varno == self.index;
        if self.writes.contains_write(condition) || variables.iter().any(|variable| self.is_result(variable)) {
            return true;
        }
        if variables.iter().any(is_own) {
            return variables.iter().all(is_own) && self.accepts_pushdown(condition);
        }
        let inputs = list_lateral_inputs(self.entry);
        let is_input = |variable: &Var| inputs.iter().any(|input| input.varno == variable.varno);
        inputs.is_empty() || variables.iter().all(is_input)
    }

    /// Whether a set-returning function in the select list reads the result of a write, as `unnest` does for a batch.
    fn is_result_expanded(self) -> bool {
        let reads_result =
            |node: Node| returns_set(node) && list_variables(node, 0).iter().any(|variable| self.is_result(variable));
        self.writes.level.get_query().targetList().any(|target| contains_node(target.as_node(), reads_result))
    }

    /// Whether `variable` is a write's result, or a column of a lateral relation that reads one, such as `unnest`.
    fn is_result(self, variable: &Var) -> bool {
        let Some(entry) = get_entry(self.writes.level.get_query(), variable.varno) else { return false };
        let is_own_result =
            |input: &Var| input.varno == self.index && is_result_column(self.writes, self.entry, input.varattno);
        is_result_column(self.writes, entry, variable.varattno) || list_lateral_inputs(entry).iter().any(is_own_result)
    }

    /// Whether the planner moves `condition` into the subquery, where the subquery's own check applies.
    fn accepts_pushdown(self, condition: Node) -> bool {
        let is_barrier = |node: Node| {
            node.cast::<RangeTblEntry>().is_some_and(|entry| entry.security_barrier)
                || node.cast::<Query>().is_some_and(|query| {
                    let has_limit = !query.limitCount.is_null() || !query.limitOffset.is_null();
                    has_limit || query.hasWindowFuncs || query.hasDistinctOn || query.hasTargetSRFs
                })
        };
        let mut has_barrier = self.entry.security_barrier;
        let Some(query) = self.entry.subquery() else { return false };
        walk::visit_nodes(query.as_node(), |node| {
            has_barrier |= is_barrier(node);
            !matches!(node.tag(), NodeTag::T_SubLink | NodeTag::T_CommonTableExpr)
        });
        !has_barrier && !condition.is_volatile() && !condition.has_subplans()
    }
}

/// The columns of other relations that `entry` reads.
fn list_lateral_inputs(entry: NodeRef<RangeTblEntry>) -> Vec<Var> {
    let levels_up = entry.subquery().is_some().into();
    let definitions = list_definitions(entry).filter(|_| entry.lateral);
    definitions.flat_map(|definition| list_variables(definition, levels_up)).collect()
}
