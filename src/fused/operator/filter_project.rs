//! Applies a plan node's filter and target list to its input rows.

use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocVec;

use crate::fused::batch::{BatchBuffer, BatchSink, InputRows, Vector};
use crate::fused::expr::{Compiler, InputSchema, Program, Stage};
use crate::pg::node::Node;
use crate::pg::plan_node::PlanNode;

pub struct FilterProject<'q> {
    node: PlanNode<'q>,
    program: Program<'q>,
    /// The index conditions of a bitmap scan, or the join filters of a join.
    prefilter: AllocVec<'q, Stage<'q>>,
    /// Each condition sees only the rows that passed the earlier ones, as in the standard plan.
    conditions: AllocVec<'q, Stage<'q>>,
    projection: Stage<'q>,
    output: BatchBuffer<'q>,
}

impl<'q> FilterProject<'q> {
    /// The target list is computed a column at a time, so the order of its calls must not be observable.
    pub fn is_supported(node: PlanNode) -> bool {
        !node.iter_output_expressions().any(Node::is_volatile)
    }

    /// Sets up the subplans of the expressions of `node` again, in place of those that PostgreSQL set up.
    pub fn compile(node: PlanNode<'q>, schema: InputSchema) -> Self {
        node.clear_subplans();
        let recheck_conditions: Vec<_> = node.iter_recheck_conditions().collect();
        // SAFETY: `recheck_conditions` are conditions of `node`.
        unsafe { Self::compile_with_prefilter(node, vec![schema], &recheck_conditions) }
    }

    /// # Safety
    /// `prefilter` has boolean expressions in the plan of `node`.
    pub unsafe fn compile_with_prefilter(node: PlanNode<'q>, inputs: Vec<InputSchema>, prefilter: &[Node<'q>]) -> Self {
        let (mut compiler, conditions) = (Compiler::new(node, inputs), Vec::from_iter(node.iter_conditions()));
        // SAFETY: both lists are conditions of `node`.
        let (prefilter, conditions) =
            unsafe { (compiler.compile_conditions(prefilter), compiler.compile_conditions(&conditions)) };
        let projection = compiler.compile_target_list();
        let output = BatchBuffer::from_output_of(node);
        Self { node, program: compiler.into_program(), prefilter, conditions, projection, output }
    }

    /// The number of leading input columns that includes every column that is loaded.
    pub fn get_input_prefix_len(&self) -> usize {
        let stages = self.prefilter.iter().chain(&self.conditions).chain([&self.projection]);
        stages.map(Stage::get_input_prefix_len).max().unwrap_or(0)
    }

    /// Removes the rows that fail the prefilter, which `push_rows` does not apply.
    ///
    /// # Safety
    /// `input` has the columns of the schema that was compiled for, and binds its rows to the node.
    pub unsafe fn apply_prefilter(&mut self, input: &mut dyn InputRows) -> Result<()> {
        // SAFETY: the conditions are stages of `self.program`, and the caller passes matching rows.
        let removed_count = unsafe { apply_conditions(&mut self.program, &self.prefilter, input) }?;
        self.node.get_instrumentation().inspect(|instrumentation| instrumentation.add_prefiltered_rows(removed_count));
        Ok(())
    }

    /// The last rows may reach `sink` only in `end_scan`.
    ///
    /// # Safety
    /// `input` has the columns of the schema that was compiled for, and binds its rows to the node.
    pub unsafe fn push_rows(&mut self, input: &mut dyn InputRows, sink: &mut dyn BatchSink) -> Result<()> {
        // SAFETY: the conditions are stages of `self.program`, and the caller passes matching rows.
        let removed_count = unsafe { apply_conditions(&mut self.program, &self.conditions, input) }?;
        self.node.get_instrumentation().inspect(|instrumentation| instrumentation.add_filtered_rows(removed_count));
        let mut first_row = 0;
        while first_row < input.row_count() {
            // SAFETY: `self.projection` is a stage of `self.program`, and the caller passes matching rows.
            let batch = unsafe { self.program.evaluate_stage(&self.projection, input, first_row..input.row_count()) }?;
            first_row += batch.row_count();
            self.output.append_batch(batch, sink)?;
        }
        Ok(())
    }

    /// Passes on the last rows, and frees the constants, caches and vectors. The parameters can change before the next
    /// scan, and a partitioned table must not keep them for every partition.
    pub fn end_scan(&mut self, sink: &mut dyn BatchSink) -> Result<()> {
        self.program.reset();
        self.output.finish(sink)
    }
}

/// Returns the number of rows that were removed.
///
/// # Safety
/// `program`, `input` and each of `conditions` meet the requirements of [`Program::evaluate_stage`].
#[inline]
unsafe fn apply_conditions(program: &mut Program, conditions: &[Stage], input: &mut dyn InputRows) -> Result<usize> {
    let original_count = input.row_count();
    for condition in conditions {
        // The mask is assembled from parts only if the intermediate values are too large for one batch.
        let (row_count, mut evaluated_count, mut assembled_mask) = (input.row_count(), 0, None);
        while evaluated_count < row_count {
            // SAFETY: the caller passes a stage of `program`, and matching rows.
            let batch = unsafe { program.evaluate_stage(condition, input, evaluated_count..row_count) }?;
            if batch.row_count() < row_count {
                let results = &batch.get_column(0).vector().values[..batch.row_count()];
                let mask: &mut Box<Vector> = assembled_mask.get_or_insert_with(|| Box::new(Vector::new()));
                mask.values[evaluated_count..][..results.len()].copy_from_slice(results);
            }
            evaluated_count += batch.row_count();
        }
        if row_count > 0 {
            input.retain_rows(assembled_mask.as_deref().unwrap_or_else(|| program.get_result_vector(condition)));
        }
    }
    Ok(original_count - input.row_count())
}
