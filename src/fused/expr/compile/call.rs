//! Compiles calls of functions and operators.

use pgrx::pg_sys::{self, Oid};

use super::{ActiveMask, Compiler};
use crate::fused::expr::arithmetic::{Arithmetic, ArithmeticOperator};
use crate::fused::expr::compare::{Compare, ComparisonFunction};
use crate::fused::expr::filter_probe::FilterProbe;
use crate::fused::expr::function_call::DirectCall;
use crate::fused::expr::hash_function::HashFunction;
use crate::fused::expr::in_list::{InList, Members};
use crate::fused::expr::jsonb::{ContainsPairs, FieldPath, FieldText, ScalarPairs};
use crate::fused::expr::like::{Like, LikePattern};
use crate::fused::expr::numeric_arithmetic::{NumericArithmetic, NumericOperator};
use crate::fused::expr::step::Operand;
use crate::fused::expr::time_conversion::{ConvertTime, TimeConverter};
use crate::fused::hash::comparison::{Comparison, EqualityKind};
use crate::fused::hash::vector_hasher::VectorHasher;
use crate::key::HashInput;
use crate::pg::catalog;
use crate::pg::compat::TimeConversion;
use crate::pg::expression_view::ArrayComparison;
use crate::pg::fmgr::{FunctionCall, PreparedCall};
use crate::pg::node::Node;
use crate::pg::subquery::{HashedSubplan, UncorrelatedSubquery};
use crate::pg::toast::DetoastCache;
use crate::pg::value::{Value, ValueType};
use crate::registry::hash_value::is_hash_function;
use crate::registry::probe_call::ProbeCall;

impl<'q> Compiler<'q> {
    /// Compiles a call that has a kernel of its own.
    pub(super) fn compile_kernel_call(&mut self, expression: Node<'q>, active_mask: ActiveMask) -> Option<usize> {
        let call = FunctionCall::from_expression(expression)?;
        if let Some(probe) = ProbeCall::from_call(&call) {
            return self.compile_filter_probe(&probe, call.collation, active_mask);
        }
        if is_hash_function(call.function) {
            return self.compile_hash_function(&call, active_mask);
        }
        let name = catalog::get_builtin_name(call.function)?;
        self.compile_comparison(&call, &name, active_mask)
            .or_else(|| self.compile_equality(&call, active_mask))
            .or_else(|| self.compile_like(&call, &name, active_mask))
            .or_else(|| self.compile_jsonb_field(expression, active_mask))
            .or_else(|| self.compile_jsonb_containment(&call, &name, active_mask))
    }

    /// Compiles a call of any strict built-in function. One that reads or returns a by-reference value is slow enough
    /// to be memoized.
    pub(super) fn compile_direct_call(&mut self, expression: Node<'q>, active_mask: ActiveMask) -> Option<usize> {
        let call = FunctionCall::from_expression(expression)?;
        let name = catalog::get_builtin_name(call.function)?;
        if let &[argument] = &call.arguments[..]
            && is_widening_cast(&name, argument.get_result_type())
        {
            return Some(self.compile_operand(argument, active_mask).step_index);
        }
        let function =
            PreparedCall::new(call.function, Some(expression), call.arguments.len(), call.collation, self.executor);
        if !function.is_strict() {
            return None;
        }
        let (mut arguments, mut varying_arguments) = (self.executor.collect([]), Vec::new());
        for argument in call.arguments {
            let operand = self.compile_operand(argument, active_mask);
            arguments.push(operand);
            varying_arguments.extend((!argument.is_runtime_constant()).then_some(operand));
        }
        let result_type = ValueType::from_expression(expression);
        let operation = DirectCall { function, arguments, result_type };
        if let Some(operator) = ArithmeticOperator::parse_function_name(&name) {
            return Some(self.add_step(Arithmetic { operator, call: operation }, active_mask));
        }
        let first_type = operation.arguments.first().map(|argument| argument.value_type.oid());
        if let Some(operator) = first_type.and_then(|first_type| NumericOperator::parse_function(&name, first_type)) {
            return Some(self.add_step(NumericArithmetic { operator, call: operation }, active_mask));
        }
        Some(match varying_arguments[..] {
            [key] if !key.value_type.layout().is_by_value() || !result_type.layout().is_by_value() => {
                self.add_memoized_step(key, operation, result_type, active_mask)
            }
            _ => self.add_step(operation, active_mask),
        })
    }

    /// `= ANY` and `<> ALL`.
    pub(super) fn compile_array_comparison(&mut self, expression: Node<'q>, active_mask: ActiveMask) -> Option<usize> {
        let test = ArrayComparison::from_expression(expression)?;
        let (equality, comparison) = EqualityKind::lookup(test.function, test.collation)?;
        let is_membership_test = test.is_any == (comparison == Comparison::Equal);
        if !is_membership_test || !test.array.is_runtime_constant() {
            return None;
        }
        let input = self.compile_operand(test.value, active_mask);
        let members = Members::Array(self.compile_operand(test.array, active_mask));
        Some(self.add_step(InList::new(input, members, equality, !test.is_any, self.executor), active_mask))
    }

    /// `IN (SELECT …)`, which the planner leaves as a subplan under `NOT` or `OR`.
    pub(super) fn compile_hashed_subplan(&mut self, expression: Node<'q>, active_mask: ActiveMask) -> Option<usize> {
        let subplan = HashedSubplan::from_expression(expression)?;
        let FunctionCall { function, collation, ref arguments } = subplan.comparison;
        let (equality, Comparison::Equal) = EqualityKind::lookup(function, collation)? else { return None };
        // For an empty subquery the standard plan does not evaluate the value, so the value must not be able to fail.
        self.find_input_column(arguments[0].strip_relabel())?;
        let input = self.compile_operand(arguments[0], active_mask);
        // SAFETY: every expression that the compiler visits is part of the plan of `self.node`.
        let members = Members::Subquery(unsafe { UncorrelatedSubquery::attach(&subplan, self.node) });
        Some(self.add_step(InList::new(input, members, equality, false, self.executor), active_mask))
    }

    fn compile_filter_probe(&mut self, call: &ProbeCall<'q>, collation: Oid, active_mask: ActiveMask) -> Option<usize> {
        let hasher = VectorHasher::new(call.key.get_result_type(), collation, self.executor.allocator())?;
        let (filter, key) =
            (self.compile_operand(call.filter, active_mask), self.compile_operand(call.key, active_mask));
        // SAFETY: the query's context is not reset or deleted during `'q`.
        let cache = unsafe { DetoastCache::new(self.executor.memory_context()) };
        Some(self.add_step(FilterProbe { kind: call.kind, filter, key, hasher, cache }, active_mask))
    }

    /// Requires a constant seed that is not negative, because a negative seed reports a warning for each row.
    fn compile_hash_function(&mut self, call: &FunctionCall<'q>, active_mask: ActiveMask) -> Option<usize> {
        let &[argument, seed] = &call.arguments[..] else { return None };
        let seed = u32::try_from(Value::from_constant(seed)?.bits()).ok()?;
        let input = HashInput::from_type(ValueType::from_expression(argument));
        if matches!(input, HashInput::BinaryOutput | HashInput::CString) {
            return None;
        }
        let argument = self.compile_operand(argument, active_mask);
        Some(self.add_step(HashFunction { argument, input, seed }, active_mask))
    }

    /// Compares numbers or times.
    fn compile_comparison(&mut self, call: &FunctionCall<'q>, name: &str, active_mask: ActiveMask) -> Option<usize> {
        let &[left, right] = &call.arguments[..] else { return None };
        let ComparisonFunction { comparison, order, conversions } = ComparisonFunction::parse_name(name)?;
        let left = self.compile_comparison_operand(left, conversions[0], active_mask);
        let right = self.compile_comparison_operand(right, conversions[1], active_mask);
        Some(self.add_step(Compare { left, comparison, right, order }, active_mask))
    }

    fn compile_comparison_operand(
        &mut self,
        expression: Node<'q>,
        conversion: Option<TimeConversion>,
        active_mask: ActiveMask,
    ) -> Operand {
        let operand = self.compile_operand(expression, active_mask);
        let Some(conversion) = conversion else { return operand };
        let converter = TimeConverter::new(conversion, self.executor.allocator());
        let step_index = self.add_step(ConvertTime { input: operand, converter }, None);
        // The result is only compared as an integer, so its type need not say whether it has a time zone.
        Operand { step_index, value_type: ValueType::lookup(pg_sys::TIMESTAMPOID) }
    }

    /// `=` or `<>` with a constant.
    fn compile_equality(&mut self, call: &FunctionCall<'q>, active_mask: ActiveMask) -> Option<usize> {
        let (equality, comparison) = EqualityKind::lookup(call.function, call.collation)?;
        let (value, constant) = match call.arguments[..] {
            [value, constant] | [constant, value] if constant.is_runtime_constant() => (value, constant),
            _ => return None,
        };
        let input = self.compile_operand(value, active_mask);
        let members = Members::Single(self.compile_operand(constant, active_mask));
        let is_negated = comparison == Comparison::NotEqual;
        Some(self.add_step(InList::new(input, members, equality, is_negated, self.executor), active_mask))
    }

    fn compile_like(&mut self, call: &FunctionCall<'q>, name: &str, active_mask: ActiveMask) -> Option<usize> {
        let pattern = LikePattern::from_call(call, name, self.executor)?;
        let text = self.compile_operand(call.arguments[0], active_mask);
        Some(self.add_step(Like { text, pattern }, active_mask))
    }

    fn compile_jsonb_field(&mut self, expression: Node<'q>, active_mask: ActiveMask) -> Option<usize> {
        // The fallback evaluates the document again, and a subquery can hide a volatile function.
        let (document, path) =
            FieldPath::from_expression(expression, self.executor).filter(|_| !expression.has_subplans())?;
        let (document, fallback) = (self.compile_operand(document, active_mask), self.make_interpreted(expression));
        Some(self.add_step(FieldText { document, path, fallback }, active_mask))
    }

    fn compile_jsonb_containment(
        &mut self,
        call: &FunctionCall<'q>,
        name: &str,
        active_mask: ActiveMask,
    ) -> Option<usize> {
        let ("jsonb_contains", &[document, pattern]) = (name, &call.arguments[..]) else { return None };
        let pairs = ScalarPairs::from_constant(pattern, self.executor)?;
        let document = self.compile_operand(document, active_mask);
        Some(self.add_step(ContainsPairs { document, pairs }, active_mask))
    }
}

/// Such a cast changes no bits, since a vector's integers are sign-extended.
fn is_widening_cast(function_name: &str, argument_type: Oid) -> bool {
    matches!((function_name, argument_type), ("int4" | "int8", pg_sys::INT2OID) | ("int8", pg_sys::INT4OID))
}
