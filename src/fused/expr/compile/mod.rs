//! Compiles a plan node's expressions to steps. An expression with no vector form becomes a step for PostgreSQL's evaluator.

mod call;
mod conditional;

use std::cell::Cell;

use allocator_api2::unsize_box;
use pg_sketch_core::memory::{AllocBox, AllocVec};
use pgrx::pg_sys::{self, Oid};

use super::constant::Constant;
use super::interpreted::Interpreted;
use super::logic::{BooleanTest, Predicate};
use super::memoize::Memoized;
use super::program::{Program, Stage, Step};
use super::step::{Operand, Operation};
use super::time_bucket::{TimeDependency, evaluates_all_arguments};
use super::time_bucket_cache::TimeBucketCache;
use crate::fused::batch::{BATCH_SIZE, ColumnLoad, ColumnMapping};
use crate::pg::executor::ExecutorContext;
use crate::pg::expression::{RowExpression, RuntimeConstant};
use crate::pg::node::Node;
use crate::pg::plan_node::PlanNode;
use crate::pg::value::ValueType;
use crate::pg::{check_stack_depth_and_interrupts, walk};

/// Each step has a vector of over 2 kB. Past this many, each further expression is one step for the evaluator.
const MAX_STEP_COUNT: usize = 4096;
/// Each cache can take a quarter of `work_mem`.
const MAX_MEMOIZED_STEP_COUNT: usize = 4;

/// The columns of one input of a node.
pub struct InputSchema {
    /// The `varno` with which the node's expressions refer to the input.
    pub varno: i32,
    pub column_types: Vec<Oid>,
}

impl InputSchema {
    pub fn from_output_of(child: PlanNode, varno: i32) -> Self {
        Self { varno, column_types: child.iter_output_expressions().map(Node::get_result_type).collect() }
    }
}

/// The step that is true for the rows whose result is needed, unless that is all of them.
type ActiveMask = Option<Operand>;

/// Every expression that the private methods take is part of the plan of `node`. Those that return a `usize` return the
/// index of the step that holds the result.
pub struct Compiler<'q> {
    node: PlanNode<'q>,
    executor: ExecutorContext<'q>,
    /// An input row has the columns of each of these in turn.
    inputs: Vec<InputSchema>,
    steps: AllocVec<'q, Step<'q>>,
    /// The first step of the current stage.
    stage_start: usize,
    stage_loads: Vec<ColumnLoad>,
    boolean_type: ValueType,
    memoized_step_count: usize,
}

impl<'q> Compiler<'q> {
    pub fn new(node: PlanNode<'q>, inputs: Vec<InputSchema>) -> Self {
        let (executor, boolean_type) = (node.executor(), ValueType::lookup(pg_sys::BOOLOID));
        Self {
            node,
            executor,
            inputs,
            steps: executor.collect([]),
            stage_start: 0,
            stage_loads: Vec::new(),
            boolean_type,
            memoized_step_count: 0,
        }
    }

    /// One stage for each condition. The conditions from the first volatile one on share a stage and run row by row,
    /// since the order of their calls is observable.
    ///
    /// # Safety
    /// `conditions` are boolean expressions in the plan of the node.
    pub unsafe fn compile_conditions(&mut self, conditions: &[Node<'q>]) -> AllocVec<'q, Stage<'q>> {
        let first_volatile = conditions.iter().position(|condition| condition.is_volatile());
        let (independent, ordered) = conditions.split_at(first_volatile.unwrap_or(conditions.len()));
        let mut stages = self.executor.collect([]);
        for &condition in independent {
            let result = self.compile_operand(condition, None);
            stages.push(self.finish_stage(&[result]));
        }
        if !ordered.is_empty() {
            // SAFETY: `ordered` is part of the conditions of `self.node`.
            let conjunction = unsafe { RowExpression::compile_conditions(ordered, self.node) };
            let step_index = self.add_step(Interpreted(conjunction), None);
            stages.push(self.finish_stage(&[Operand { step_index, value_type: self.boolean_type }]));
        }
        stages
    }

    pub fn compile_target_list(&mut self) -> Stage<'q> {
        let outputs = self.node.iter_output_expressions();
        let results: Vec<Operand> = outputs.map(|output| self.compile_operand(output, None)).collect();
        self.finish_stage(&results)
    }

    /// A stage that returns `keys`, and then every column of the input. As in PostgreSQL's hash join, a key is not
    /// evaluated for a row in which an earlier key is NULL.
    ///
    /// # Safety
    /// `keys` are part of the plan of the node.
    pub unsafe fn compile_join_keys(&mut self, keys: &[Node<'q>]) -> Stage<'q> {
        let (mut results, mut active_mask, mut masked_key_count) = (Vec::new(), None, 0);
        for &key in keys {
            // A column is loaded for every row, so it needs no mask.
            if self.find_input_column(key.strip_relabel()).is_none() {
                for &input in &results[masked_key_count..] {
                    let has_value = self.add_predicate(Predicate::IsNull { input, is_negated: true }, None);
                    active_mask =
                        Some(self.add_predicate(Predicate::RestrictMask(has_value, BooleanTest::True), active_mask));
                }
                masked_key_count = results.len();
            }
            results.push(self.compile_operand(key, active_mask));
        }
        let column_types: Vec<_> = self.inputs.iter().flat_map(|input| &input.column_types).copied().collect();
        for (column_index, type_oid) in column_types.into_iter().enumerate() {
            results
                .push(Operand { step_index: self.load_column(column_index), value_type: ValueType::lookup(type_oid) });
        }
        self.finish_stage(&results)
    }

    pub fn into_program(self) -> Program<'q> {
        Program::new(self.steps, self.executor)
    }

    fn finish_stage(&mut self, results: &[Operand]) -> Stage<'q> {
        let map_result =
            |result: &Operand| ColumnMapping { vector_index: result.step_index, value_type: result.value_type };
        self.stage_loads.sort_unstable();
        Stage {
            steps: std::mem::replace(&mut self.stage_start, self.steps.len())..self.steps.len(),
            loads: self.executor.collect(self.stage_loads.drain(..)),
            batch_size: Cell::new(BATCH_SIZE),
            results: self.executor.collect(results.iter().map(map_result)),
        }
    }

    fn add_step(&mut self, operation: impl Operation + 'q, active_mask: ActiveMask) -> usize {
        let operation: AllocBox<dyn Operation> = unsize_box!(AllocBox::new_in(operation, self.executor.allocator()));
        self.steps.push(Step { operation: Some(operation), active_mask });
        self.steps.len() - 1
    }

    fn add_predicate(&mut self, predicate: Predicate, active_mask: ActiveMask) -> Operand {
        Operand { step_index: self.add_step(predicate, active_mask), value_type: self.boolean_type }
    }

    fn compile_operand(&mut self, expression: Node<'q>, active_mask: ActiveMask) -> Operand {
        check_stack_depth_and_interrupts();
        let step_index = self.compile_expression(expression.strip_relabel(), active_mask);
        Operand { step_index, value_type: ValueType::from_expression(expression) }
    }

    fn compile_expression(&mut self, expression: Node<'q>, active_mask: ActiveMask) -> usize {
        if let Some(column_index) = self.find_input_column(expression) {
            return self.load_column(column_index);
        }
        if expression.is_runtime_constant() {
            // SAFETY: `expression` belongs to `self.node` and reads no row. No step leaves a value in the node's context.
            let constant = unsafe { RuntimeConstant::compile(expression, self.node) };
            return self.add_step(Constant::new(constant), active_mask);
        }
        if self.steps.len() >= MAX_STEP_COUNT {
            return self.add_step(self.make_interpreted(expression), active_mask);
        }
        // The faster forms come first.
        self.compile_bool_expr(expression, active_mask)
            .or_else(|| self.compile_null_test(expression, active_mask))
            .or_else(|| self.compile_case(expression, active_mask))
            .or_else(|| self.compile_coalesce(expression, active_mask))
            .or_else(|| self.compile_array_comparison(expression, active_mask))
            .or_else(|| self.compile_hashed_subplan(expression, active_mask))
            .or_else(|| self.compile_kernel_call(expression, active_mask))
            .or_else(|| self.compile_time_bucket(expression, active_mask))
            .or_else(|| self.compile_direct_call(expression, active_mask))
            .unwrap_or_else(|| self.compile_interpreted(expression, active_mask))
    }

    fn make_interpreted(&self, expression: Node<'q>) -> Interpreted<'q> {
        // SAFETY: every expression that the compiler visits is part of the plan of `self.node`.
        Interpreted(unsafe { RowExpression::compile(expression, self.node) })
    }

    /// `None` for anything but a user column of the input.
    fn find_input_column(&self, expression: Node) -> Option<usize> {
        let column = expression.cast::<pg_sys::Var>()?;
        let input_index = self.inputs.iter().position(|input| input.varno == column.varno)?;
        let earlier_column_count: usize = self.inputs[..input_index].iter().map(|input| input.column_types.len()).sum();
        let column_index = usize::try_from(column.varattno - 1).ok()?;
        let has_type = self.inputs[input_index].column_types.get(column_index) == Some(&column.vartype);
        has_type.then_some(earlier_column_count + column_index)
    }

    fn load_column(&mut self, column_index: usize) -> usize {
        if let Some(load) = self.stage_loads.iter().find(|load| load.column_index == column_index) {
            return load.vector_index;
        }
        self.stage_loads.push(ColumnLoad { column_index, vector_index: self.steps.len() });
        self.steps.push(Step { operation: None, active_mask: None });
        self.steps.len() - 1
    }

    /// Compiles an expression that depends on its row only through the bucket of one time.
    fn compile_time_bucket(&mut self, expression: Node<'q>, active_mask: ActiveMask) -> Option<usize> {
        // A cache miss evaluates the time again, and a subquery can hide a volatile function.
        let dependency = TimeDependency::from_expression(expression).filter(|_| !expression.has_subplans())?;
        let (time, expression) =
            (self.compile_operand(dependency.time, active_mask), self.make_interpreted(expression));
        Some(self.add_step(TimeBucketCache::new(time, expression, dependency.granularity, self.executor), active_mask))
    }

    /// Leaves an expression to PostgreSQL's evaluator, behind a cache if it has only one varying input.
    fn compile_interpreted(&mut self, expression: Node<'q>, active_mask: ActiveMask) -> usize {
        let operation = self.make_interpreted(expression);
        let Some(key) = self.find_only_input(expression) else { return self.add_step(operation, active_mask) };
        let key = self.compile_operand(key, active_mask);
        self.add_memoized_step(key, operation, ValueType::from_expression(expression), active_mask)
    }

    /// The one subexpression through which `expression` reads its row: its only varying argument, or else its only column.
    fn find_only_input(&self, expression: Node<'q>) -> Option<Node<'q>> {
        if expression.has_subplans() || expression.is_volatile() || expression.cast::<pg_sys::Var>().is_some() {
            return None;
        }
        let (mut arguments, mut columns) = (Vec::new(), Vec::new());
        walk::visit_nodes(expression, |node| {
            let is_parent = node.as_ptr::<()>() == expression.as_ptr() || node.tag() == pg_sys::NodeTag::T_List;
            arguments.extend(Some(node).filter(|node| !is_parent && !node.is_runtime_constant()));
            is_parent
        });
        if let ([argument], true) = (&arguments[..], evaluates_all_arguments(expression)) {
            return Some(*argument);
        }
        walk::for_each_node(expression, |node| columns.extend(node.cast::<pg_sys::Var>().map(|_| node)));
        let column = columns.pop().filter(|&column| self.find_input_column(column).is_some())?;
        columns.iter().all(|other| other.is_equal_to(column)).then_some(column)
    }

    fn add_memoized_step(
        &mut self,
        key: Operand,
        operation: impl Operation + 'q,
        result_type: ValueType,
        active_mask: ActiveMask,
    ) -> usize {
        if self.memoized_step_count == MAX_MEMOIZED_STEP_COUNT {
            return self.add_step(operation, active_mask);
        }
        self.memoized_step_count += 1;
        self.add_step(Memoized::new(key, operation, result_type, self.executor), active_mask)
    }
}
