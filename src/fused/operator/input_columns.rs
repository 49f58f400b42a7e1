//! Finds the output columns of a child that the expressions of its parent read. `varno` identifies the child in them.

use pgrx::pg_sys;

use crate::pg::node::Node;
use crate::pg::plan_node::PlanNode;
use crate::pg::walk;

/// A scan under a join or a one-time filter can return all the columns of its table, since PostgreSQL deforms only those
/// that it reads. A source loads every column, which past this number of unused ones takes longer than batches save.
const MAX_UNUSED_COLUMN_COUNT: usize = 8;

/// The indexes of the columns that `expressions` read, in ascending order.
pub fn collect_read_columns<'q>(varno: i32, expressions: impl IntoIterator<Item = Node<'q>>) -> Vec<usize> {
    let mut column_indexes = Vec::new();
    for expression in expressions {
        walk::for_each_node(expression, |node| {
            let column = node.cast::<pg_sys::Var>().filter(|column| column.varno == varno);
            column_indexes.extend(column.map(|column| column.varattno as usize - 1));
        });
    }
    column_indexes.sort_unstable();
    column_indexes.dedup();
    column_indexes
}

pub fn has_too_many_unused_columns<'q>(
    child: PlanNode,
    varno: i32,
    expressions: impl IntoIterator<Item = Node<'q>>,
) -> bool {
    child.iter_output_expressions().len() > collect_read_columns(varno, expressions).len() + MAX_UNUSED_COLUMN_COUNT
}
