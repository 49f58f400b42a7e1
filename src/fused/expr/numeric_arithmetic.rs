//! `+`, `-` and `*` on numerics, and the casts of integers to `numeric`. A row with a long, infinite or NaN value is
//! left to PostgreSQL's function.

use pg_sketch_core::Result;
use pgrx::pg_sys::{self, Oid};

use super::function_call::DirectCall;
use super::step::{Operation, StepContext};
use crate::fused::batch::{Column, Vector};
use crate::pg::numeric::Numeric;
use crate::pg::small_numeric::SmallNumeric;

#[derive(Clone, Copy)]
pub enum NumericOperator {
    CastInteger,
    Add,
    Subtract,
    Multiply,
}

impl NumericOperator {
    /// Recognizes a built-in function by its name and the type of its first argument.
    pub fn parse_function(name: &str, argument_type: Oid) -> Option<Self> {
        match (name, argument_type) {
            ("numeric", pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID) => Some(Self::CastInteger),
            ("numeric_add", _) => Some(Self::Add),
            ("numeric_sub", _) => Some(Self::Subtract),
            ("numeric_mul", _) => Some(Self::Multiply),
            _ => None,
        }
    }
}

pub struct NumericArithmetic<'q> {
    pub(super) operator: NumericOperator,
    /// The call of the operator's function.
    pub(super) call: DirectCall<'q>,
}

// SAFETY: each row is NULL, or a numeric in the per-batch arena, or the result of `self.call`.
unsafe impl Operation for NumericArithmetic<'_> {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()> {
        let left = context.get_column(self.call.arguments[0]);
        let right = context.get_column(self.call.arguments[self.call.arguments.len() - 1]);
        let read_operands = |row| read_numeric(left, row).zip(read_numeric(right, row));
        match self.operator {
            NumericOperator::CastInteger => self.write_results(context, output, |row| {
                Some(SmallNumeric::from_integer(left.vector().values[row] as i64))
            }),
            NumericOperator::Add => self.write_results(context, output, |row| {
                read_operands(row).and_then(|(left, right)| left.checked_add(right))
            }),
            NumericOperator::Subtract => self.write_results(context, output, |row| {
                read_operands(row).and_then(|(left, right)| left.checked_sub(right))
            }),
            NumericOperator::Multiply => self.write_results(context, output, |row| {
                read_operands(row).and_then(|(left, right)| left.checked_mul(right))
            }),
        }
    }
}

impl NumericArithmetic<'_> {
    /// `compute_row` returns `None` for a row that needs PostgreSQL's function.
    #[inline(always)]
    fn write_results(
        &mut self,
        context: &mut StepContext,
        output: &mut Vector,
        compute_row: impl Fn(usize) -> Option<SmallNumeric>,
    ) -> Result<()> {
        let mut rows = self.call.select_called_rows(context);
        output.reset_for_rows(&rows, context.row_count);
        rows.retain(|row| {
            let result = compute_row(row).and_then(SmallNumeric::encode_short_form);
            output.set_bits(row, result.as_ref().map(|result| context.per_batch.create_varlena(result.as_bytes())));
            result.is_none()
        });
        context.evaluate_rows(&mut self.call, &rows, output)
    }
}

#[inline(always)]
fn read_numeric(column: Column, row: usize) -> Option<SmallNumeric> {
    match Numeric::from_bytes(column.get_value(row)?.as_plain_varlena()?.data()) {
        Numeric::Finite(value) => SmallNumeric::from_numeric(value),
        _ => None,
    }
}
