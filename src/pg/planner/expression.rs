//! Inspection and construction of the expressions of a query that is being planned.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Aggref, NodeTag, Oid};

use super::{Planner, make_node_list};
use crate::ffi;
use crate::pg::node::{Node, iter_aggregate_arguments, iter_integers, iter_nodes};
use crate::pg::{catalog, compat};

/// An `Aggref` node.
#[derive(Clone, Copy)]
pub struct AggregateCall<'p>(&'p Aggref);

impl<'p> AggregateCall<'p> {
    pub fn from_node(node: Node<'p>) -> Option<Self> {
        node.cast().map(Self)
    }

    /// Whether the call has none of `WITHIN GROUP`, `ORDER BY` and `DISTINCT`.
    pub fn is_plain(self) -> bool {
        self.0.aggkind as u8 == b'n' && self.0.aggorder.is_null() && self.0.aggdistinct.is_null()
    }

    /// Whether the call is `count(DISTINCT value)` without `ORDER BY`, and the type of `value` has a hash function.
    pub fn is_hashable_distinct_count(self) -> bool {
        // SAFETY: `aggdistinct` lists children of the node, which is alive for `'p`.
        let clause = unsafe { iter_nodes(self.0.aggdistinct) }.find_map(Node::cast::<pg_sys::SortGroupClause>);
        self.0.aggfnoid.to_u32() == pg_sys::F_COUNT_ANY
            && self.0.aggorder.is_null()
            && clause.is_some_and(|clause| clause.hashable)
    }

    pub fn function(self) -> Oid {
        self.0.aggfnoid
    }

    /// Calls that can share a transition state have the same number.
    pub fn state_number(self) -> i32 {
        self.0.aggtransno
    }

    pub fn filter(self) -> Option<Node<'p>> {
        // SAFETY: `aggfilter` is null or a child of the node, which is alive for `'p`.
        unsafe { Node::from_ptr(self.0.aggfilter) }
    }

    pub fn iter_arguments(self) -> impl ExactSizeIterator<Item = Node<'p>> + Clone {
        // SAFETY: `self.0` is a node of the query, so the parser made it.
        unsafe { iter_aggregate_arguments(self.0) }
    }
}

impl<'p> Node<'p> {
    pub fn returns_set(self) -> bool {
        // SAFETY: the function checks the tag of each node that it visits.
        unsafe { ffi!(expression_returns_set(self.as_ptr())) }
    }

    /// Whether the expression is a column of a relation, or a placeholder for a subquery's result column.
    pub fn is_column(self) -> bool {
        matches!(self.tag(), NodeTag::T_Var | NodeTag::T_PlaceHolderVar)
    }

    /// For a cast through text, the operand.
    pub fn get_io_cast_operand(self) -> Option<Self> {
        // SAFETY: `arg` is a child of the node, which is alive for `'p`.
        unsafe { Self::from_ptr(self.cast::<pg_sys::CoerceViaIO>()?.arg) }
    }

    /// For a `CASE`, the result of each branch, including `ELSE`.
    pub fn get_case_results(self) -> Option<Vec<Self>> {
        let case = self.cast::<pg_sys::CaseExpr>()?;
        // SAFETY: `args` lists the `CaseWhen` children of the node.
        let branches = unsafe { iter_nodes(case.args) }.filter_map(Node::cast::<pg_sys::CaseWhen>);
        let results = branches.map(|branch| branch.result).chain([case.defresult]);
        // SAFETY: each result is null or a descendant of the node, which is alive for `'p`.
        results.map(|result| unsafe { Self::from_ptr(result) }).collect()
    }

    /// For a `GROUPING()` call, the `tleSortGroupRef` of each argument.
    pub fn get_grouping_references(self) -> Option<Vec<u32>> {
        let call = self.cast::<pg_sys::GroupingFunc>()?;
        // SAFETY: `refs` is a list of integers.
        Some(unsafe { iter_integers(call.refs) }.map(i32::cast_unsigned).collect())
    }

    /// The value of a constant of type `cstring`.
    pub fn as_cstring_constant(self) -> Option<&'p CStr> {
        let is_cstring = |constant: &&pg_sys::Const| constant.consttype == pg_sys::CSTRINGOID && !constant.constisnull;
        let constant = self.cast().filter(is_cstring)?;
        // SAFETY: a `cstring` datum points to a NUL-terminated string, which lives as long as its node.
        Some(unsafe { CStr::from_ptr(constant.constvalue.cast_mut_ptr()) })
    }
}

impl<'p> Planner<'p> {
    /// The aggregates, `GROUPING()` calls, placeholders and other columns from which `expressions` are computed.
    pub fn collect_leaves(self, expressions: &[Node<'p>]) -> Vec<Node<'p>> {
        let flags = pg_sys::PVC_INCLUDE_AGGREGATES | pg_sys::PVC_RECURSE_WINDOWFUNCS | pg_sys::PVC_INCLUDE_PLACEHOLDERS;
        // SAFETY: the function checks the tags in `expressions`, and returns a list of their subexpressions.
        unsafe { iter_nodes(ffi!(pull_var_clause(make_node_list(expressions).cast(), flags as i32))) }.collect()
    }

    /// `expression` as the input of the aggregation computes it, before a grouping set can replace it with NULL.
    pub fn remove_grouping_set_marks(self, expression: Node<'p>) -> Node<'p> {
        // SAFETY: `self` is planning its query, and the result is `expression` or a copy in the planner's context.
        unsafe { Node::from_ptr(compat::remove_grouping_set_marks(&self.read_fields(), expression.as_ptr())) }
            .unwrap_or(expression)
    }

    pub(super) fn is_parallel_safe(self, expressions: &[Node<'p>]) -> bool {
        // SAFETY: the function checks the tags in `expressions`.
        unsafe { ffi!(is_parallel_safe(self.as_ptr(), make_node_list(expressions).cast())) }
    }

    /// A call of the function in `schema` that has the name `name` and exactly the types of `arguments`. The call has
    /// no collation.
    pub fn make_function_call(self, schema: Oid, name: &str, arguments: &[Node<'p>]) -> Option<Node<'p>> {
        let argument_types: Vec<_> = arguments.iter().map(|argument| argument.get_result_type()).collect();
        let funcid = catalog::find_function(schema, name, &argument_types)?;
        let call = pg_sys::FuncExpr {
            funcid,
            funcresulttype: catalog::get_result_type(funcid),
            funcformat: pg_sys::CoercionForm::COERCE_EXPLICIT_CALL,
            args: make_node_list(arguments),
            location: -1,
            ..Default::default()
        };
        // SAFETY: `call` has the argument and result types that its function declares. The planner's context is current.
        Some(unsafe { Node::from_fields(call) })
    }

    pub fn make_null_constant(self, value_type: Oid, collation: Oid) -> Node<'p> {
        // SAFETY: the function takes no pointer, and returns a node in the planner's context.
        unsafe { Node::from_ptr(ffi!(makeNullConst(value_type, -1, collation))) }.expect("makeNullConst returns a node")
    }

    /// `CASE WHEN condition THEN result END`.
    pub fn make_case_when(self, condition: Node<'p>, result: Node<'p>) -> Node<'p> {
        assert_eq!(condition.get_result_type(), pg_sys::BOOLOID, "the type of a CASE condition");
        let (casetype, casecollid) = (result.get_result_type(), result.get_collation());
        let branch =
            pg_sys::CaseWhen { expr: condition.as_ptr(), result: result.as_ptr(), location: -1, ..Default::default() };
        // SAFETY: `branch` has both of its expressions, and the planner's context is current.
        let args = make_node_list(&[unsafe { Node::from_fields(branch) }]);
        let defresult = self.make_null_constant(casetype, casecollid).as_ptr();
        let case = pg_sys::CaseExpr { casetype, casecollid, args, defresult, location: -1, ..Default::default() };
        // SAFETY: both results of `case` have the type `casetype`, and the planner's context is current.
        unsafe { Node::from_fields(case) }
    }

    pub fn make_cstring_constant(self, text: &CStr) -> Node<'p> {
        // SAFETY: `text` is NUL-terminated.
        let copy = unsafe { ffi!(pstrdup(text.as_ptr())) }.into();
        let (value_type, no_collation) = (pg_sys::CSTRINGOID, Oid::INVALID);
        // SAFETY: `copy` is a `cstring` in the planner's context. That type has the length -2 and is passed by reference.
        unsafe { Node::from_ptr(ffi!(makeConst(value_type, -1, no_collation, -2, copy, false, false))) }
            .expect("makeConst returns a node")
    }

    /// A copy of `call` that returns its serialized transition state.
    pub fn make_partial_aggregate(self, call: AggregateCall<'p>) -> Node<'p> {
        // SAFETY: the fields are those of a whole node, and the planner's context is current.
        let copy = unsafe { Node::from_fields(*call.0) };
        // SAFETY: `copy` is an `Aggref` to which no reference exists.
        unsafe { ffi!(mark_partial_aggref(copy.as_ptr(), pg_sys::AggSplit::AGGSPLIT_INITIAL_SERIAL)) };
        copy
    }
}
