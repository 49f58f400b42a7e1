//! Rejects a query whose select list has a set-returning function that can discard a row after a write.

use pg_sketch_core::Result;
use pgrx::pg_sys::{self, ArrayExpr, Const, FuncExpr, OpExpr};

use super::clauses::contains_node;
use super::{WriteFinder, make_discarded_row_error};
use crate::pg::node::Node;

/// Checks a query that writes before its select list's set-returning functions are evaluated.
pub fn check_set_functions(writes: WriteFinder) -> Result<()> {
    let query = writes.level.get_query();
    // The functions of a plain aggregate query receive its one result row, and not the rows that were written.
    if !query.hasTargetSRFs || (query.hasAggs && query.groupClause.is_null()) {
        return Ok(());
    }
    let can_return_no_rows = |node: Node| returns_set(node) && !always_returns_rows(node);
    if query.targetList().any(|entry| contains_node(entry.as_node(), can_return_no_rows)) {
        return Err(make_discarded_row_error("a set-returning function in the select list"));
    }
    Ok(())
}

pub fn returns_set(node: Node) -> bool {
    node.cast::<FuncExpr>().is_some_and(|call| call.funcretset)
        || node.cast::<OpExpr>().is_some_and(|call| call.opretset)
}

/// Recognizes `unnest` of an array that has elements, and `generate_series` of ascending integer constants.
fn always_returns_rows(node: Node) -> bool {
    let Some(call) = node.downcast::<FuncExpr>() else { return false };
    let arguments: Vec<_> = call.args().map(|argument| argument.as_node()).collect();
    let to_integer = |node: Node| {
        node.cast::<Const>().filter(|bound| !bound.constisnull).map(|bound| bound.constvalue.value() as i32)
    };
    match (call.funcid.to_u32(), &arguments[..]) {
        (pg_sys::F_UNNEST_ANYARRAY, &[array]) => {
            array.cast::<ArrayExpr>().is_some_and(|array| !array.multidims && !array.elements.is_null())
                || array.count_array_elements().is_some_and(|element_count| element_count > 0)
        }
        (pg_sys::F_GENERATE_SERIES_INT4_INT4, &[start, stop]) => {
            to_integer(start).zip(to_integer(stop)).is_some_and(|(start, stop)| start <= stop)
        }
        _ => false,
    }
}
