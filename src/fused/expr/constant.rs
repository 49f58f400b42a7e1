//! A step whose result is the same for every row of a scan.

use pg_sketch_core::Result;

use super::step::{Operation, StepContext};
use crate::fused::batch::Vector;
use crate::pg::expression::RuntimeConstant;
use crate::pg::value::Value;

/// An expression that reads no row. Its vector is NULL until an active row needs the value, since evaluating it can fail.
pub struct Constant<'q> {
    expression: RuntimeConstant<'q>,
    is_evaluated: bool,
}

impl<'q> Constant<'q> {
    pub fn new(expression: RuntimeConstant<'q>) -> Self {
        Self { expression, is_evaluated: false }
    }
}

// SAFETY: `output` is NULL, or the expression's flat value, which is valid until `reset` ends the scan.
unsafe impl Operation for Constant<'_> {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()> {
        if !self.is_evaluated {
            self.is_evaluated = !context.select_active_rows().is_empty();
            // SAFETY: only `output` keeps the value, and `reset` makes the next scan overwrite `output` before any read.
            let evaluate = || unsafe { self.expression.evaluate_for_scan(context.per_scan) };
            let value = self.is_evaluated.then(evaluate).flatten();
            output.fill(value.map(Value::bits));
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.is_evaluated = false;
    }
}
