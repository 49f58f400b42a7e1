//! Calls a function for each row, with no interpreter around the call.

use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocVec;

use super::step::{Operand, Operation, StepContext};
use crate::fused::batch::{MAX_BATCH_BYTES, Selection, Vector};
use crate::pg::check_interrupts;
use crate::pg::ffi::with_error_guard;
use crate::pg::fmgr::PreparedCall;
use crate::pg::value::{Value, ValueType};

/// A call of a strict function. `arguments` and `result_type` are those of the call in the plan.
pub struct DirectCall<'q> {
    pub(super) function: PreparedCall<'q>,
    pub(super) arguments: AllocVec<'q, Operand>,
    pub(super) result_type: ValueType,
}

impl DirectCall<'_> {
    /// The active rows that have no NULL argument.
    #[inline]
    pub(super) fn select_called_rows(&self, context: &StepContext) -> Selection {
        let mut rows = context.select_active_rows();
        self.arguments.iter().for_each(|&argument| rows.remove_nulls(context.get_vector(argument)));
        rows
    }
}

// SAFETY: each active row gets the function's result, as a flat copy in the per-batch arena. The other rows are NULL.
unsafe impl Operation for DirectCall<'_> {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()> {
        let (rows, vectors, arena) = (self.select_called_rows(context), context.vectors, context.per_batch);
        let Self { function, arguments, result_type } = self;
        output.reset_for_rows(&rows, context.row_count);
        let mut copied_bytes = 0;
        let last_row = context.per_row.with_current_resettable(|row_context| {
            let fills_batch = |&row: &usize| {
                check_interrupts();
                for (index, argument) in arguments.iter().enumerate() {
                    function.set_argument(index, Some(vectors[argument.step_index].values[row].into()));
                }
                // SAFETY: each argument is a non-NULL value of the plan's own argument, and this runs inside the guard.
                // The result has `result_type`, and is copied before `row_context` is reset.
                let result = unsafe { function.invoke_unguarded().map(|datum| Value::from_datum(datum, *result_type)) };
                let copy = result.map(|value| arena.copy_value(value));
                output.set_bits(row, copy.map(|(bits, _)| bits));
                row_context.reset();
                copied_bytes += copy.map_or(0, |(_, byte_count)| byte_count);
                copied_bytes > MAX_BATCH_BYTES
            };
            // SAFETY: the loop owns nothing that needs dropping.
            unsafe { with_error_guard(|| rows.iter().find(fills_batch)) }
        });
        context.row_count = last_row.map_or(context.row_count, |row| row + 1);
        Ok(())
    }
}
