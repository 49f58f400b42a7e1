//! Bounds the number of distinct values of a group key, from its functions and from the histogram of its column.
//!
//! The bound is only an estimate, so functions are recognized by name, and no function is called.

use pgrx::pg_sys::{self, Oid};

use crate::pg::catalog;
use crate::pg::fmgr::FunctionCall;
use crate::pg::node::Node;
use crate::pg::planner::GroupingStage;

const MINUTE: f64 = 60.0;
const HOUR: f64 = 60.0 * MINUTE;
const DAY: f64 = 24.0 * HOUR;
const WEEK: f64 = 7.0 * DAY;
const YEAR: f64 = 365.25 * DAY;
const MONTH: f64 = YEAR / 12.0;
const QUARTER: f64 = YEAR / 4.0;

/// The fields of `date_trunc` and `extract`: the seconds for which each is constant, and its number of values.
const TIME_FIELDS: &[(&str, f64, f64)] = &[
    ("minute", MINUTE, 60.0),
    ("hour", HOUR, 24.0),
    ("day", DAY, 31.0),
    ("dow", DAY, 7.0),
    ("isodow", DAY, 7.0),
    ("doy", DAY, 366.0),
    ("week", WEEK, 53.0),
    ("month", MONTH, 12.0),
    ("quarter", QUARTER, 4.0),
    ("year", YEAR, f64::INFINITY),
    ("isoyear", YEAR, f64::INFINITY),
];

/// Parts of the patterns of `to_char`, with the seconds for which each is constant, in ascending order.
const FORMAT_PATTERNS: &[(&[&str], f64)] = &[
    (&["MS", "US", "FF"], 0.0),
    (&["SS"], 1.0),
    (&["MI"], MINUTE),
    (&["HH", "AM", "PM"], HOUR),
    (&["D", "J"], DAY),
    (&["W"], WEEK),
    (&["MM", "MON", "RM"], MONTH),
    (&["Q"], QUARTER),
];

/// A field of a JSON document is treated as PostgreSQL treats a column that has no statistics.
const JSON_FIELD_DISTINCT_COUNT: f64 = 200.0;

/// The values of an expression. Times are in seconds.
#[derive(Clone, Copy)]
pub struct KeyValues<'p> {
    /// The column from which the expression is computed, if there is only one.
    column: Option<Node<'p>>,
    /// The difference between the largest and the smallest value.
    range: f64,
    /// The smallest difference between two values, or 0.
    step: f64,
    /// If this is false, `range` and `step` describe an operand of the expression, and no longer change.
    is_linear: bool,
    max_distinct_count: f64,
}

impl<'p> KeyValues<'p> {
    const UNKNOWN: Self =
        Self { column: None, range: f64::INFINITY, step: 0.0, is_linear: false, max_distinct_count: f64::INFINITY };

    /// Returns `None` if PostgreSQL has statistics for `key`, or if no bound is known.
    pub fn estimate(stage: GroupingStage<'p>, key: Node<'p>) -> Option<Self> {
        if key.is_column()
            || key.get_result_type() == pg_sys::BOOLOID
            || stage.planner().get_statistics(key).is_available()
        {
            return None;
        }
        Some(Self::from_expression(stage, key)).filter(|values| values.count_distinct().is_finite())
    }

    pub fn has_same_column(&self, other: &Self) -> bool {
        self.column.zip(other.column).is_some_and(|(left, right)| left.is_equal_to(right))
    }

    /// The number of intervals of the column within which the expression is constant.
    pub fn count_intervals(&self) -> f64 {
        // `min` replaces the NaN that results from an empty range with no step.
        (self.range / self.step + 1.0).min(f64::INFINITY)
    }

    pub fn count_distinct(&self) -> f64 {
        self.count_intervals().min(self.max_distinct_count)
    }

    fn from_expression(stage: GroupingStage<'p>, expression: Node<'p>) -> Self {
        crate::pg::check_stack_depth_and_interrupts();
        let expression = expression.strip_relabel();
        let values = if expression.is_column() {
            Self::from_column(stage, expression)
        } else if let Some(call) = FunctionCall::from_expression(expression) {
            Self::from_call(stage, &call)
        } else if let Some(operand) = expression.get_io_cast_operand() {
            Self::from_expression(stage, operand).limit_count(f64::INFINITY)
        } else {
            let results = expression.get_case_results();
            let constants = results.filter(|results| results.iter().all(|result| result.is_runtime_constant()));
            Self::UNKNOWN.limit_count(constants.map_or(f64::INFINITY, |constants| constants.len() as f64))
        };
        match expression.get_result_type() {
            pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => values.round_to(1.0),
            pg_sys::DATEOID => values.round_to(DAY),
            _ => values,
        }
    }

    fn from_column(stage: GroupingStage<'p>, column: Node<'p>) -> Self {
        // The first and the last bin hold the outliers, such as the year 1970 and infinity, so the range is extrapolated
        // from the other bins.
        let bounds = stage.planner().get_statistics(column).get_histogram_bounds();
        let table_range = match bounds[..] {
            [_, low, .., high, _] => (high - low) * (bounds.len() - 1) as f64 / (bounds.len() - 3) as f64,
            _ => f64::INFINITY,
        };
        let conditions: Vec<_> =
            stage.collect_input_conditions().into_iter().filter(|&condition| is_bound_on(column, condition)).collect();
        let range = table_range * stage.planner().estimate_selectivity(&conditions);
        Self { column: Some(column), range, is_linear: true, ..Self::UNKNOWN }
    }

    fn from_call(stage: GroupingStage<'p>, call: &FunctionCall<'p>) -> Self {
        let mut operands = call.arguments.iter().enumerate().filter(|(_, argument)| !argument.is_runtime_constant());
        let (Some((operand_index, &operand)), None) = (operands.next(), operands.next()) else { return Self::UNKNOWN };
        let values = Self::from_expression(stage, operand);
        // The first argument other than `operand`.
        let parameter = call.arguments.get(usize::from(operand_index == 0)).copied();

        let name = catalog::get_function_name(call.function);
        let result = match name.as_str() {
            "json_object_field_text"
            | "jsonb_object_field_text"
            | "json_extract_path_text"
            | "jsonb_extract_path_text" => Some(Self::UNKNOWN.limit_count(JSON_FIELD_DISTINCT_COUNT)),
            "date_bin" | "time_bucket" => {
                parameter.and_then(Node::to_scalar_constant).map(|width| values.round_to(width))
            }
            _ if is_time_type(operand.get_result_type()) => values.apply_time_function(&name, parameter),
            _ if operand_index == 0 => values.apply_number_function(&name, parameter),
            _ => None,
        };
        // No function has more results than it has arguments.
        result.unwrap_or_else(|| values.limit_count(f64::INFINITY))
    }

    fn apply_time_function(self, name: &str, parameter: Option<Node>) -> Option<Self> {
        let get_text = || parameter?.to_text_constant();
        let find_field =
            |field: &str| TIME_FIELDS.iter().find(|(known_field, ..)| known_field.eq_ignore_ascii_case(field));
        match name {
            "date" | "timestamp" | "timestamptz" | "timezone" | "date_pli" | "date_mii" => Some(self),
            _ if name.ends_with("_pl_interval") || name.ends_with("_mi_interval") => Some(self),
            "date_trunc" => find_field(&get_text()?).map(|&(_, seconds, _)| self.round_to(seconds)),
            "extract" | "date_part" if get_text()?.eq_ignore_ascii_case("epoch") => Some(self),
            "extract" | "date_part" => find_field(&get_text()?)
                .map(|&(_, seconds, value_count)| self.round_to(seconds).limit_count(value_count)),
            "to_char" => {
                let format = get_text()?.to_ascii_uppercase();
                let finest = FORMAT_PATTERNS.iter().find(|(parts, _)| parts.iter().any(|part| format.contains(part)));
                Some(self.round_to(finest.map_or(YEAR, |&(_, seconds)| seconds)).limit_count(f64::INFINITY))
            }
            _ => None,
        }
    }

    /// The names of the arithmetic operators' functions end with the operation, as `int4div` and `numeric_div` do.
    fn apply_number_function(self, name: &str, parameter: Option<Node>) -> Option<Self> {
        let Some(parameter) = parameter else {
            return match name {
                "int2" | "int4" | "int8" | "float4" | "float8" | "numeric" | "to_timestamp" => Some(self),
                "floor" | "ceil" | "ceiling" | "round" | "trunc" => Some(self.round_to(1.0)),
                _ => None,
            };
        };
        let magnitude = parameter.to_scalar_constant().map(f64::abs).filter(|magnitude| magnitude.is_normal())?;
        match name {
            _ if name.ends_with("div") => Some(self.scale_by(1.0 / magnitude)),
            _ if name.ends_with("mul") => Some(self.scale_by(magnitude)),
            _ if name.starts_with("int") && name.ends_with("mod") => Some(self.limit_count(magnitude)),
            _ if ["pl", "mi", "_add", "_sub"].iter().any(|suffix| name.ends_with(suffix)) => Some(self),
            _ => None,
        }
    }

    fn round_to(self, step: f64) -> Self {
        if self.is_linear { Self { step: self.step.max(step), ..self } } else { self }
    }

    fn scale_by(self, factor: f64) -> Self {
        if self.is_linear { Self { range: self.range * factor, step: self.step * factor, ..self } } else { self }
    }

    /// The values of a function that is not linear, and that has at most `distinct_count` results.
    fn limit_count(self, distinct_count: f64) -> Self {
        Self { is_linear: false, max_distinct_count: self.max_distinct_count.min(distinct_count), ..self }
    }
}

fn is_time_type(value_type: Oid) -> bool {
    matches!(value_type, pg_sys::DATEOID | pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID)
}

/// Whether `condition` compares `column` with a value that is the same for every row.
fn is_bound_on<'p>(column: Node<'p>, condition: Node<'p>) -> bool {
    let is_bound = |left: Node<'p>, right: Node<'p>| left.is_equal_to(column) && right.is_runtime_constant();
    FunctionCall::from_expression(condition).is_some_and(
        |call| matches!(call.arguments[..], [left, right] if is_bound(left, right) || is_bound(right, left)),
    )
}
