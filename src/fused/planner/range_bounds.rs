//! Estimates the width of a range in a join condition, which PostgreSQL assumes to match a ninth of all rows.

use pgrx::pg_sys::{self, Oid};

use crate::fused::join_rules::RangeTerm;
use crate::pg::catalog;
use crate::pg::fmgr::FunctionCall;
use crate::pg::node::Node;
use crate::pg::planner::Planner;

/// Whether the executor's nested loop can index comparisons of `value_type`.
pub fn is_range_type(value_type: Oid) -> bool {
    use pg_sys::{DATEOID, INT2OID, INT4OID, INT8OID, TIMESTAMPOID, TIMESTAMPTZOID};
    matches!(value_type, INT2OID | INT4OID | INT8OID | DATEOID | TIMESTAMPOID | TIMESTAMPTZOID)
}

/// Whether the executor's nested loop can index a comparison that has `operand`.
pub fn is_range_operand(operand: Node) -> bool {
    is_range_type(operand.get_result_type()) && RangeTerm::from_operand(operand).is_some()
}

/// The fraction of the values of `key` that lie between two bounds, such as `day - 6` and `day + 1`. If the width of
/// the range is unknown, the result is that for the narrowest range.
pub fn estimate_range_selectivity<'p>(planner: Planner<'p>, key: Node<'p>, bounds: [Node; 2]) -> f64 {
    let width = (estimate_offset(bounds[0]) - estimate_offset(bounds[1])).abs();
    let mut statistics = planner.get_statistics(key);
    let selectivity = if matches!(key.get_result_type(), pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID) {
        match statistics.get_histogram_bounds()[..] {
            [low, .., high] => width * f64::from(pg_sys::SECS_PER_DAY) / (high - low).max(1.0),
            _ => 0.0,
        }
    } else {
        statistics.estimate_distinct_count().map_or(0.0, |distinct_count| (width + 1.0) / distinct_count)
    };
    selectivity.min(1.0)
}

/// The constant that `bound` adds to a column, as in `day - 6`, with an interval in days. 0 if there is none.
pub fn estimate_offset(bound: Node) -> f64 {
    crate::pg::check_stack_depth_and_interrupts();
    let Some(call) = FunctionCall::from_expression(bound) else { return 0.0 };
    let name = catalog::get_function_name(call.function);
    let has_suffix = |suffixes: [&str; 3]| suffixes.iter().any(|suffix| name.ends_with(suffix));
    let get_amount = |constant: Node| {
        let unit = if constant.get_result_type() == pg_sys::INTERVALOID { pg_sys::SECS_PER_DAY } else { 1 };
        constant.to_scalar_constant().unwrap_or(0.0) / f64::from(unit)
    };
    match call.arguments[..] {
        [operand] => estimate_offset(operand),
        [operand, constant] if has_suffix(["pl", "pli", "pl_interval"]) => {
            estimate_offset(operand) + get_amount(constant)
        }
        [operand, constant] if has_suffix(["mi", "mii", "mi_interval"]) => {
            estimate_offset(operand) - get_amount(constant)
        }
        _ => 0.0,
    }
}
