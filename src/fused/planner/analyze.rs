//! Describes a query's aggregation as a [`FusedPlan`], with the expressions that the node reads and returns.

use pgrx::pg_sys;

use super::timescaledb;
use crate::fused::plan_data::{
    AggregateArgument, AggregateInputs, FusedPlan, GroupingSet, MAX_KEYS, OutputSource, RowOrder,
};
use crate::pg::node::Node;
use crate::pg::planner::{AggregateCall, GroupClause, GroupingStage};
use crate::registry::ExtensionFunction;

/// Each grouping set has its own buffers.
const MAX_GROUPING_SETS: usize = 64;

#[derive(Clone)]
pub struct Aggregation<'p> {
    stage: GroupingStage<'p>,
    pub plan: FusedPlan,
    /// The expressions that the node's child must return. The keys come first.
    pub input_columns: Vec<Node<'p>>,
    pub runtime_constants: Vec<Node<'p>>,
    /// The expressions from which the query's result and `HAVING` are computed. The keys come first.
    pub outputs: Vec<Node<'p>>,
    pub keys: Vec<GroupClause<'p>>,
    /// The `AggregateCall::state_number` of each entry of `plan.aggregates`.
    state_numbers: Vec<i32>,
}

impl<'p> Aggregation<'p> {
    fn new(stage: GroupingStage<'p>) -> Self {
        let is_sorted = stage.input().get_base_kind().is_some() && stage.planner().has_sorted_subquery();
        let row_order = if is_sorted { RowOrder::Sorted } else { RowOrder::Unspecified };
        Self {
            stage,
            plan: FusedPlan { row_order, ..FusedPlan::default() },
            input_columns: Vec::new(),
            runtime_constants: Vec::new(),
            outputs: Vec::new(),
            keys: Vec::new(),
            state_numbers: Vec::new(),
        }
    }

    /// The aggregation of `calls` by `keys`, in place of the query's own `GROUP BY`.
    pub fn from_keys(stage: GroupingStage<'p>, keys: &[Node<'p>], calls: &[Node<'p>]) -> Option<Self> {
        let mut aggregation = Self::new(stage);
        keys.iter().try_for_each(|&key| aggregation.add_key(stage.make_unnamed_key(key), false))?;
        aggregation.plan.sets.push(GroupingSet { keys: (0..keys.len()).collect(), is_empty_set: keys.is_empty() });
        aggregation.plan.stored_column_count = keys.len();
        calls.iter().try_for_each(|&call| aggregation.add_aggregate(call))?;
        Some(aggregation)
    }

    /// Returns `None` if the node does not support the aggregation.
    pub fn analyze(stage: GroupingStage<'p>) -> Option<Self> {
        if stage.input().is_join() && stage.planner().has_sorted_subquery() && can_depend_on_row_order(stage) {
            return None;
        }
        let mut aggregation = Self::new(stage);
        let (clauses, grouping_sets) = (stage.collect_group_clauses(), stage.collect_grouping_sets());
        clauses.iter().try_for_each(|&clause| aggregation.add_key(clause, !grouping_sets.is_empty()))?;
        aggregation.add_grouping_sets(&grouping_sets)?;

        let leaves = collect_output_leaves(stage, &clauses).into_iter();
        let (calls, columns): (Vec<_>, Vec<_>) = leaves.partition(|&leaf| AggregateCall::from_node(leaf).is_some());
        columns.into_iter().for_each(|column| aggregation.add_output_column(column));
        if aggregation.has_ambiguous_output_column() {
            return None;
        }
        aggregation.plan.stored_column_count = aggregation.input_columns.len();
        calls.into_iter().try_for_each(|call| aggregation.add_aggregate(call))?;

        // The node computes one column at a time, where the standard plan computes one row at a time.
        let is_order_independent =
            |&column: &Node| !stage.planner().can_have_side_effects(column) && !column.returns_set();
        aggregation.input_columns.iter().all(is_order_independent).then_some(aggregation)
    }

    /// The same aggregation for one process of a parallel plan. Its `keys` are those by which the partial states must be
    /// combined. Returns `None` if no keys can identify a group.
    pub fn to_partial(&self) -> Option<Self> {
        let (mut partial, sets) = (self.clone(), &self.plan.sets);
        partial.plan.is_partial = true;
        for output in &mut partial.outputs {
            if let Some(call) = AggregateCall::from_node(*output) {
                *output = self.stage.planner().make_partial_aggregate(call);
            }
        }
        if let [set] = &sets[..] {
            // With only constant keys, an empty input has no group, but PostgreSQL's plain aggregation would return one.
            return (set.is_empty_set == set.keys.is_empty()).then_some(partial);
        }
        // A set returns NULL for the keys that it lacks, and `GROUPING()` distinguishes that from a NULL in the input.
        let references: Vec<_> = self.keys.iter().map(|key| key.reference()).collect();
        let set_values: Vec<_> = sets.iter().map(|set| self.evaluate_grouping(&references, set)).collect();
        if set_values.iter().enumerate().any(|(index, value)| set_values[..index].contains(value)) {
            return None;
        }
        let set_key = self.stage.make_grouping_set_key(&self.keys);
        if find_or_push(&mut partial.outputs, set_key.expression) == partial.plan.outputs.len() {
            partial.plan.outputs.push(OutputSource::Grouping(set_values));
        }
        partial.keys.push(set_key);
        Some(partial)
    }

    fn add_key(&mut self, clause: GroupClause<'p>, has_grouping_sets: bool) -> Option<()> {
        let column = self.stage.planner().remove_grouping_set_marks(clause.expression);
        let column = timescaledb::replace_gapfill_bucket(self.stage.planner(), column).unwrap_or(column);
        if column.is_runtime_constant() {
            // A constant key separates no rows, so the projection computes it, unless a grouping set can make it NULL.
            return (!has_grouping_sets && clause.expression.cast::<pg_sys::Const>().is_some()).then_some(());
        }
        let key_index = self.keys.len();
        if find_or_push(&mut self.input_columns, column) != key_index || !clause.is_hashable() || key_index == MAX_KEYS
        {
            return None;
        }
        self.plan.outputs.push(OutputSource::Column(key_index));
        self.plan.key_operators.push(clause.equality_operator().to_u32());
        self.outputs.push(clause.expression);
        self.keys.push(clause);
        Some(())
    }

    /// Whether a column is an output both with and without a grouping set's mark. PostgreSQL resolves a reference to
    /// the first output that has the column's number, and raises an error if the marks differ.
    fn has_ambiguous_output_column(&self) -> bool {
        let columns = self.outputs.iter().filter(|output| output.is_column());
        let mut unmarked_columns = Vec::new();
        columns.enumerate().any(|(index, &column)| {
            find_or_push(&mut unmarked_columns, self.stage.planner().remove_grouping_set_marks(column)) != index
        })
    }

    fn find_key(&self, reference: u32) -> Option<usize> {
        self.keys.iter().position(|key| key.reference() == reference)
    }

    fn add_grouping_sets(&mut self, grouping_sets: &[Vec<u32>]) -> Option<()> {
        if grouping_sets.is_empty() {
            let keys = (0..self.keys.len()).collect();
            self.plan.sets.push(GroupingSet { keys, is_empty_set: !self.stage.has_group_by() });
        }
        for references in grouping_sets {
            let mut keys = references.iter().map(|&reference| self.find_key(reference)).collect::<Option<Vec<_>>>()?;
            keys.sort_unstable();
            keys.dedup();
            self.plan.sets.push(GroupingSet { is_empty_set: keys.is_empty(), keys });
        }
        (self.plan.sets.len() <= MAX_GROUPING_SETS).then_some(())
    }

    /// `leaf` is a `GROUPING()` call, or a column that is functionally dependent on the keys.
    fn add_output_column(&mut self, leaf: Node<'p>) {
        if find_or_push(&mut self.outputs, leaf) < self.plan.outputs.len() {
            return;
        }
        let source = match leaf.get_grouping_references() {
            Some(references) => OutputSource::Grouping(
                self.plan.sets.iter().map(|set| self.evaluate_grouping(&references, set)).collect(),
            ),
            None => {
                let column = self.stage.planner().remove_grouping_set_marks(leaf);
                OutputSource::Column(find_or_push(&mut self.input_columns, column))
            }
        };
        self.plan.outputs.push(source);
    }

    /// The value of `GROUPING()`: one bit for each of `references`, which is 1 if `set` lacks that key.
    fn evaluate_grouping(&self, references: &[u32], set: &GroupingSet) -> i32 {
        let is_absent = |reference| self.find_key(reference).is_some_and(|key| !set.keys.contains(&key));
        references.iter().fold(0, |bits, &reference| bits << 1 | i32::from(is_absent(reference)))
    }

    fn add_aggregate(&mut self, node: Node<'p>) -> Option<()> {
        let is_supported = |call: &AggregateCall| call.is_plain() || call.is_hashable_distinct_count();
        let call = AggregateCall::from_node(node).filter(|call| is_supported(call) && !node.is_volatile())?;
        if find_or_push(&mut self.outputs, node) < self.plan.outputs.len() {
            return Some(());
        }
        let shared_state = self.state_numbers.iter().position(|&number| number == call.state_number());
        self.plan.outputs.push(OutputSource::Aggregate(shared_state.unwrap_or(self.state_numbers.len())));
        if shared_state.is_some() {
            return Some(());
        }
        // A subplan has state and can hide a volatile function, so it must not be copied into a `CASE`.
        if call.filter().is_some_and(Node::has_subplans) && call.iter_arguments().any(can_raise_error) {
            return None;
        }
        let arguments = call.iter_arguments().enumerate();
        let inputs = AggregateInputs {
            arguments: arguments.map(|(index, argument)| self.add_argument(argument, index, call.filter())).collect(),
            filter: call.filter().map(|filter| find_or_push(&mut self.input_columns, filter)),
        };
        self.plan.aggregates.push(inputs);
        self.state_numbers.push(call.state_number());
        Some(())
    }

    fn add_argument(&mut self, argument: Node<'p>, index: usize, filter: Option<Node<'p>>) -> AggregateArgument {
        if index > 0 && argument.is_runtime_constant() {
            return AggregateArgument::RuntimeConstant(find_or_push(&mut self.runtime_constants, argument));
        }
        // An argument must not be evaluated for the rows that `FILTER` rejects.
        let column = match filter {
            Some(filter) if can_raise_error(argument) => self.stage.planner().make_case_when(filter, argument),
            _ => argument,
        };
        AggregateArgument::Column(find_or_push(&mut self.input_columns, column))
    }
}

/// The index of `expression` in `expressions`, to which it is appended if it is absent.
pub fn find_or_push<'p>(expressions: &mut Vec<Node<'p>>, expression: Node<'p>) -> usize {
    expressions.iter().position(|&existing| existing.is_equal_to(expression)).unwrap_or_else(|| {
        expressions.push(expression);
        expressions.len() - 1
    })
}

/// The aggregates, columns and `GROUPING()` calls in `HAVING`, and in the result columns that are not keys.
fn collect_output_leaves<'p>(stage: GroupingStage<'p>, clauses: &[GroupClause]) -> Vec<Node<'p>> {
    let is_key = |reference| clauses.iter().any(|clause| clause.reference() == reference);
    let results = stage.output().target().iter_columns().filter(|&(_, reference)| !is_key(reference));
    let expressions: Vec<_> = results.map(|(result, _)| result).chain(stage.collect_having_conditions()).collect();
    stage.planner().collect_leaves(&expressions)
}

/// Whether an aggregate, such as `array_agg`, could show that a rebuilt join returns its rows in another order.
fn can_depend_on_row_order(stage: GroupingStage) -> bool {
    stage.iter_transitions().any(|(function, _)| {
        let is_count = matches!(function.to_u32(), pg_sys::F_INT8INC | pg_sys::F_INT8INC_ANY);
        !is_count && ExtensionFunction::lookup(function).is_none()
    })
}

fn can_raise_error(expression: Node) -> bool {
    let operand = expression.strip_relabel();
    operand.cast::<pg_sys::Var>().is_none() && operand.cast::<pg_sys::Const>().is_none()
}
