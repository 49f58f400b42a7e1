//! Which operands of a join's conditions can be indexed. The planner and the executor must agree on these rules.
//!
//! An index evaluates its operands for every row, including those for which the standard plan skips the condition.

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::expr::{ArithmeticOperator, ComparisonFunction};
use super::hash::comparison::EqualityKind;
use crate::pg::expression_view::ArrayComparison;
use crate::pg::fmgr::FunctionCall;
use crate::pg::join_node::HashCondition;
use crate::pg::node::Node;
use crate::pg::value::Value;
use crate::pg::{catalog, walk};
use crate::registry::time_bucket::TimeBucketFunction;

/// Built-in functions that accept every argument, but are not marked as leakproof.
const INFALLIBLE_FUNCTIONS: &[&str] =
    &["btrim", "jsonb_object_field", "jsonb_object_field_text", "ltrim", "now", "rtrim", "textcat"];

/// The keys of both sides are abbreviated alike, so only the built-in integer operators may have two operand types.
pub fn is_supported_hash_condition(condition: HashCondition) -> bool {
    let function = catalog::get_operator_function(condition.operator);
    EqualityKind::lookup(function, condition.collation).is_some()
        || (condition.outer.get_result_type() == condition.inner.get_result_type() && condition.is_strict())
}

/// An operand of a range condition, as `base + offset`. The index adds the offset itself, so the sum cannot overflow.
#[derive(Clone, Copy)]
pub struct RangeTerm<'n> {
    pub base: Node<'n>,
    pub offset: i128,
}

impl<'n> RangeTerm<'n> {
    /// `None` if the rest of `operand` can raise an error.
    pub fn from_operand(operand: Node<'n>) -> Option<Self> {
        let mut term = Self { base: operand, offset: 0 };
        while let Some((base, offset)) = split_integer_offset(term.base) {
            term = Self { base, offset: term.offset + offset };
        }
        (!can_raise_error(term.base)).then_some(term)
    }
}

/// Splits `x + constant`, `constant + x` or `x - constant`, where `x` is an integer.
fn split_integer_offset(expression: Node<'_>) -> Option<(Node<'_>, i128)> {
    let call = FunctionCall::from_expression(expression)?;
    match (parse_integer_operator(&call)?, &call.arguments[..]) {
        (ArithmeticOperator::Add, &[left, right]) => {
            [(left, right), (right, left)].into_iter().find_map(|(base, term)| Some((base, read_integer(term)?)))
        }
        (ArithmeticOperator::Subtract, &[base, term]) => Some((base, -read_integer(term)?)),
        _ => None,
    }
}

fn parse_integer_operator(call: &FunctionCall) -> Option<ArithmeticOperator> {
    let name = catalog::get_builtin_name(call.function).filter(|name| name.starts_with("int"))?;
    ArithmeticOperator::parse_function_name(&name)
}

fn read_integer(constant: Node) -> Option<i128> {
    Value::from_constant(constant).map(|value| value.bits().cast_signed().into())
}

/// Whether some row could make `expression` raise an error. Any function that is not recognized is assumed to.
pub fn can_raise_error(expression: Node) -> bool {
    use NodeTag::*;
    let mut is_infallible = true;
    walk::for_each_node(expression, |node| {
        is_infallible &= match node.tag() {
            T_Var | T_Const | T_Param | T_List | T_RelabelType | T_PlaceHolderVar | T_SQLValueFunction => true,
            T_BoolExpr | T_BooleanTest | T_NullTest | T_CaseExpr | T_CaseTestExpr | T_CoalesceExpr | T_MinMaxExpr => {
                true
            }
            T_ScalarArrayOpExpr => {
                ArrayComparison::from_expression(node).is_some_and(|test| is_infallible_function(test.function))
            }
            _ => FunctionCall::from_expression(node).is_some_and(|call| {
                is_infallible_function(call.function) || is_safe_division(&call) || is_time_arithmetic(node, &call)
            }),
        };
    });
    !is_infallible
}

fn is_infallible_function(function: Oid) -> bool {
    catalog::get_builtin_name(function).is_some_and(|name| {
        catalog::is_leakproof(function)
            || ComparisonFunction::parse_name(&name).is_some()
            || INFALLIBLE_FUNCTIONS.contains(&name.as_str())
    })
}

/// Whether `call` divides an integer by a positive constant.
fn is_safe_division(call: &FunctionCall) -> bool {
    matches!(parse_integer_operator(call), Some(ArithmeticOperator::Divide | ArithmeticOperator::Remainder))
        && read_integer(call.arguments[1]).is_some_and(|divisor| divisor > 0)
}

/// Whether `call` computes a time from another time, and has one varying argument, as `ts::date` and `day - 6` do. Such
/// a call fails only if its result is past the limits of the types, 4713 BC and 294276 AD.
fn is_time_arithmetic(expression: Node, call: &FunctionCall) -> bool {
    let has_time_type =
        |node: &Node| matches!(node.get_result_type(), pg_sys::DATEOID | pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID);
    let has_supported_type = |node: &Node| has_time_type(node) || node.get_result_type() == pg_sys::INT4OID;
    let varying_arguments: Vec<_> = call.arguments.iter().filter(|argument| !argument.is_runtime_constant()).collect();
    has_time_type(&expression)
        && call.arguments.iter().any(has_time_type)
        && varying_arguments.len() <= 1
        && varying_arguments.into_iter().all(has_supported_type)
        && (catalog::get_builtin_name(call.function).is_some() || TimeBucketFunction::lookup(call.function).is_some())
}
