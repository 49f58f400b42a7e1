//! The interface between a program and the operations of its steps.

use pg_sketch_core::Result;

use crate::fused::batch::{Column, InputRows, Selection, Vector};
use crate::pg::arena::ValueArena;
use crate::pg::executor::WorkContext;
use crate::pg::value::ValueType;

/// The computation of one step.
///
/// # Safety
/// `evaluate` leaves in each row of `output` NULL or a value of the step's result type. A by-reference value is not
/// expanded, and stays valid until the next call of `evaluate` or `reset`.
pub unsafe trait Operation {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()>;

    /// Forgets everything that depends on a parameter, or that points into the per-scan context.
    fn reset(&mut self) {}
}

/// The result of an earlier step of the same stage, with its type.
#[derive(Clone, Copy)]
pub struct Operand {
    pub(super) step_index: usize,
    pub(super) value_type: ValueType,
}

/// Memory contexts, by how long their values are needed.
pub struct EvalContexts<'q> {
    pub per_row: WorkContext<'q>,
    pub per_batch: ValueArena<'q>,
    pub per_scan: WorkContext<'q>,
}

/// What a step can read.
pub struct StepContext<'s, 'q> {
    /// The vectors of the earlier steps.
    pub(super) vectors: &'s [Vector],
    /// True for the rows whose result is needed, unless that is all of them.
    pub(super) active_mask: Option<&'s Vector>,
    /// A step lowers this if its values are too large for one batch. Later steps then see fewer rows.
    pub(super) row_count: usize,
    pub(super) input: &'s dyn InputRows,
    /// The index in `input` of row 0.
    pub(super) first_input_row: usize,
    pub(super) per_row: &'s mut WorkContext<'q>,
    pub(super) per_batch: &'s ValueArena<'q>,
    pub(super) per_scan: &'s WorkContext<'q>,
}

impl<'s> StepContext<'s, '_> {
    #[inline]
    pub fn get_vector(&self, operand: Operand) -> &'s Vector {
        &self.vectors[operand.step_index]
    }

    #[inline]
    pub fn get_column(&self, operand: Operand) -> Column<'s> {
        // SAFETY: the compiler gives an operand the type of its step, which has already run on at least these rows.
        // `Operation` and `InputRows` guarantee the values until the stage is evaluated again.
        unsafe { Column::new(self.get_vector(operand), self.row_count, operand.value_type) }
    }

    #[inline]
    pub fn select_active_rows(&self) -> Selection {
        Selection::from_mask(self.active_mask, self.row_count)
    }

    /// Writes the results of `operation` to `rows` of `output`, and leaves its other rows unchanged.
    pub fn evaluate_rows(
        &mut self,
        operation: &mut impl Operation,
        rows: &Selection,
        output: &mut Vector,
    ) -> Result<()> {
        if !rows.is_empty() {
            let mut results = Vector::new();
            self.with_active_rows(rows, |context| operation.evaluate(context, &mut results))?;
            rows.iter().for_each(|row| output.set_bits(row, results.get_bits(row)));
        }
        Ok(())
    }

    /// Runs `operation` with only `rows` active. The operation can lower the row count of `self`.
    pub fn with_active_rows<T>(&mut self, rows: &Selection, operation: impl FnOnce(&mut StepContext) -> T) -> T {
        let mut mask = Vector::new();
        rows.iter().for_each(|row| mask.values[row] = 1);
        let mut context = StepContext { active_mask: Some(&mask), per_row: &mut *self.per_row, ..*self };
        let result = operation(&mut context);
        self.row_count = context.row_count;
        result
    }
}
