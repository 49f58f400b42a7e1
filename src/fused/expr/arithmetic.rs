//! Arithmetic on integers and dates. A batch with an overflow, a zero divisor or an infinite date is left to PostgreSQL's
//! function, so errors and special cases are those of the standard plan.

use std::ops::RangeInclusive;

use pg_sketch_core::Result;
use pgrx::pg_sys::{self, Oid};

use super::function_call::DirectCall;
use super::step::{Operation, StepContext};
use crate::fused::batch::{BATCH_SIZE, Vector, dispatch_simd};
use crate::fused::hash::comparison::INTEGER_TYPE_PREFIXES;

/// From 4714-11-24 BC to 5874897-12-31, in days since 2000.
const FINITE_DATES: RangeInclusive<i64> = -2_451_545..=2_145_031_948;

#[derive(Clone, Copy)]
pub enum ArithmeticOperator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl ArithmeticOperator {
    /// Recognizes the name of a built-in function, such as `int48pl` or `date_mi`.
    pub fn parse_function_name(name: &str) -> Option<Self> {
        let suffixes = [
            ("pl", Self::Add),
            ("mi", Self::Subtract),
            ("mul", Self::Multiply),
            ("div", Self::Divide),
            ("mod", Self::Remainder),
        ];
        match name {
            "date_pli" => Some(Self::Add),
            "date_mi" | "date_mii" => Some(Self::Subtract),
            _ => suffixes.into_iter().find_map(|(suffix, operator)| {
                INTEGER_TYPE_PREFIXES.contains(&name.strip_suffix(suffix)?).then_some(operator)
            }),
        }
    }
}

pub struct Arithmetic<'q> {
    pub(super) operator: ArithmeticOperator,
    /// The call of the operator's function, which has two arguments.
    pub(super) call: DirectCall<'q>,
}

// SAFETY: each row is NULL, or a value in the range of the result type, or the result of `self.call`.
unsafe impl Operation for Arithmetic<'_> {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()> {
        let is_complete = match self.operator {
            ArithmeticOperator::Add => self.write_results(context, output, i64::checked_add),
            ArithmeticOperator::Subtract => self.write_results(context, output, i64::checked_sub),
            ArithmeticOperator::Multiply => self.write_results(context, output, i64::checked_mul),
            ArithmeticOperator::Divide => self.write_results(context, output, i64::checked_div),
            ArithmeticOperator::Remainder => self.write_results(context, output, i64::checked_rem),
        };
        if is_complete { Ok(()) } else { self.call.evaluate(context, output) }
    }
}

impl Arithmetic<'_> {
    /// Returns false if an active row needs PostgreSQL's function.
    #[inline(always)]
    fn write_results(
        &self,
        context: &StepContext,
        output: &mut Vector,
        apply: impl Fn(i64, i64) -> Option<i64>,
    ) -> bool {
        let (operands, row_count) = ([self.call.arguments[0], self.call.arguments[1]], context.row_count);
        let [left, right] = operands.map(|operand| context.get_vector(operand));
        let [left_range, right_range] = operands.map(|operand| get_finite_range(operand.value_type.oid()));
        let result_range = get_finite_range(self.call.result_type.oid());
        let is_inside = |value: i64, range: &RangeInclusive<i64>| (*range.start() <= value) & (value <= *range.end());
        let compute_row = |row: usize| {
            let (left, right) = (left.values[row] as i64, right.values[row] as i64);
            let are_finite = is_inside(left, &left_range) & is_inside(right, &right_range);
            apply(left, right).filter(|&result| are_finite & is_inside(result, &result_range))
        };
        let mut are_all_computed = true;
        dispatch_simd(
            #[inline(always)]
            || {
                for row in 0..row_count.min(BATCH_SIZE) {
                    let result = compute_row(row);
                    output.values[row] = result.unwrap_or(0) as u64;
                    are_all_computed &= result.is_some() | left.nulls[row] | right.nulls[row];
                }
            },
        );
        output.clear_nulls();
        output.propagate_nulls(left, row_count);
        output.propagate_nulls(right, row_count);
        are_all_computed
            || context.select_active_rows().iter().all(|row| output.nulls[row] || compute_row(row).is_some())
    }
}

/// An operand whose type is a domain has been relabeled to its base type.
fn get_finite_range(type_oid: Oid) -> RangeInclusive<i64> {
    match type_oid {
        pg_sys::INT2OID => i16::MIN.into()..=i16::MAX.into(),
        pg_sys::INT4OID => i32::MIN.into()..=i32::MAX.into(),
        pg_sys::INT8OID => i64::MIN..=i64::MAX,
        _ => FINITE_DATES,
    }
}
