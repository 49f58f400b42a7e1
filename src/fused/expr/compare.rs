//! Comparisons of numbers and times, which cannot fail.

use std::cmp::Ordering;

use pg_sketch_core::Result;

use super::logic::write_booleans;
use super::step::{Operand, Operation, StepContext};
use crate::fused::batch::{BATCH_SIZE, Vector};
use crate::fused::hash::comparison::{Comparison, has_integer_order};
use crate::pg::compat::TimeConversion;
use crate::pg::numeric::Numeric;

/// How the two operands of a comparison function are ordered.
#[derive(Clone, Copy)]
pub enum OperandOrder {
    SignedInteger,
    /// Each operand is a `real` or a `double precision`.
    Float,
    Numeric,
}

impl OperandOrder {
    fn from_type_prefix(type_prefix: &str) -> Option<Self> {
        match type_prefix {
            "float4" | "float8" | "float48" | "float84" => Some(Self::Float),
            "numeric" => Some(Self::Numeric),
            _ => has_integer_order(type_prefix).then_some(Self::SignedInteger),
        }
    }
}

/// A built-in comparison function that has a kernel.
#[derive(Clone, Copy)]
pub struct ComparisonFunction {
    pub comparison: Comparison,
    pub order: OperandOrder,
    /// For times of two types, converts the left or the right operand to the type of the other.
    pub conversions: [Option<TimeConversion>; 2],
}

impl ComparisonFunction {
    /// Recognizes a name such as `int48lt`, or `date_ge_timestamptz`, whose suffix is the type of the right operand.
    pub fn parse_name(name: &str) -> Option<Self> {
        let split_name =
            name.rsplit_once('_').filter(|(_, suffix)| ["date", "timestamp", "timestamptz"].contains(suffix));
        let (left_type, comparison) = Comparison::parse_function_name(split_name.map_or(name, |(prefix, _)| prefix))?;
        let right_type = split_name.map_or(left_type, |(_, suffix)| suffix);
        let find_conversion = |source_type, target_type| match (source_type, target_type) {
            ("date", "timestamp") => Some(TimeConversion::DateToTimestamp),
            ("date", "timestamptz") => Some(TimeConversion::DateToTimestamptz),
            ("timestamp", "timestamptz") => Some(TimeConversion::TimestampToTimestamptz),
            _ => None,
        };
        let conversions = [find_conversion(left_type, right_type), find_conversion(right_type, left_type)];
        Some(Self { comparison, order: OperandOrder::from_type_prefix(left_type)?, conversions })
    }
}

pub struct Compare {
    pub(super) left: Operand,
    pub(super) comparison: Comparison,
    pub(super) right: Operand,
    pub(super) order: OperandOrder,
}

// SAFETY: the result is a boolean.
unsafe impl Operation for Compare {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()> {
        let (left, right, row_count) =
            (context.get_vector(self.left), context.get_vector(self.right), context.row_count);
        match self.order {
            OperandOrder::SignedInteger => {
                self.write_results(output, row_count, |row| (left.values[row] as i64).cmp(&(right.values[row] as i64)));
            }
            OperandOrder::Float => {
                let read_float = |operand: Operand, bits: u64| match operand.value_type.layout().len() {
                    4 => f32::from_bits(bits as u32).into(),
                    _ => f64::from_bits(bits),
                };
                self.write_results(output, row_count, |row| {
                    compare_floats(read_float(self.left, left.values[row]), read_float(self.right, right.values[row]))
                });
            }
            OperandOrder::Numeric => {
                let (left, right) = (context.get_column(self.left), context.get_column(self.right));
                let mut orderings = [Ordering::Equal; BATCH_SIZE];
                for row in context.select_active_rows().iter() {
                    let Some((left, right)) = left.get_value(row).zip(right.get_value(row)) else { continue };
                    orderings[row] = left.with_varlena(|left| {
                        right.with_varlena(|right| {
                            Numeric::from_bytes(left.data()).compare(Numeric::from_bytes(right.data()))
                        })
                    });
                }
                self.write_results(output, row_count, |row| orderings[row]);
            }
        }
        output.propagate_nulls(left, row_count);
        output.propagate_nulls(right, row_count);
        Ok(())
    }
}

impl Compare {
    #[inline(always)]
    fn write_results(&self, output: &mut Vector, row_count: usize, compare_row: impl Fn(usize) -> Ordering) {
        match self.comparison {
            Comparison::Equal => write_booleans(output, row_count, |row| compare_row(row).is_eq()),
            Comparison::NotEqual => write_booleans(output, row_count, |row| compare_row(row).is_ne()),
            Comparison::Less => write_booleans(output, row_count, |row| compare_row(row).is_lt()),
            Comparison::LessOrEqual => write_booleans(output, row_count, |row| compare_row(row).is_le()),
            Comparison::Greater => write_booleans(output, row_count, |row| compare_row(row).is_gt()),
            Comparison::GreaterOrEqual => write_booleans(output, row_count, |row| compare_row(row).is_ge()),
        }
    }
}

/// In PostgreSQL, NaN equals itself and is greater than every other value.
#[inline(always)]
fn compare_floats(left: f64, right: f64) -> Ordering {
    let is_greater = |left: f64, right: f64| (left > right) | (left.is_nan() & !right.is_nan());
    is_greater(left, right).cmp(&is_greater(right, left))
}
