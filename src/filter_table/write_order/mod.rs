//! The planner support function of the functions that write to a filter table.
//!
//! A write records its key when it is evaluated, so a key is lost if the query then discards the row. `conditions` makes
//! a write the last condition of its query. The other modules reject a query that can discard the row even so.

mod clauses;
mod conditions;
mod relations;
mod set_functions;

use std::iter::successors;

use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::{self, FuncExpr, NodeTag, Oid};

use crate::pg::node::Node;
use crate::pg::node_ref::NodeRef;
use crate::pg::query_level::{self, QueryLevel};
use crate::pg::server::declare_safe_functions;
use crate::pg::walk;

declare_safe_functions! {
    // A catalog lookup, which returns the invalid OID for an unknown function.
    safe fn get_func_support(function: Oid) -> Oid;
}

/// Handles a call of a write function. Returns the expression that replaces the call, if any.
pub fn plan_write(request: NodeRef<pg_sys::SupportRequestSimplify>) -> Result<Option<Node>> {
    let (Some(level), Some(call)) = (QueryLevel::from_request(request), request.fcall()) else { return Ok(None) };
    if !query_level::is_callback(call) {
        clauses::check_offset_parameter(level.get_query())?;
        // The planner is in the middle of an expression, so the edits are deferred. In the outer levels, the write may
        // be part of a condition's subquery.
        successors(Some(level), |level| level.get_parent()).for_each(|level| level.schedule_callback(call));
        return Ok(None);
    }
    if level.count_scheduled_callbacks() == 1 {
        let writes = WriteFinder { level, support_function: get_func_support(call.funcid) };
        clauses::check_expressions(writes)?;
        relations::check_relations(writes)?;
        conditions::defer_writes(writes)?;
        // A level that is building paths has this level in its FROM clause. A CTE is planned earlier, and is not checked.
        let outer_levels = successors(level.get_parent(), |level| level.get_parent());
        for level in outer_levels.take_while(|level| level.is_building_paths()) {
            relations::check_relations(WriteFinder { level, ..writes })?;
        }
    }
    Ok(Some(level.make_callback_result(call)))
}

/// Finds the writes in the expressions of `level`. A write is a call of a function that has `support_function`.
#[derive(Clone, Copy)]
struct WriteFinder<'n> {
    level: QueryLevel<'n>,
    support_function: Oid,
}

impl WriteFinder<'_> {
    fn is_write(self, node: Node) -> bool {
        node.downcast::<FuncExpr>().is_some_and(|call| {
            get_func_support(call.funcid) == self.support_function && !query_level::is_callback(call)
        })
    }

    /// Searches subqueries too, but not CTEs.
    fn contains_write(self, root: Node) -> bool {
        let mut is_found = false;
        walk::visit_nodes(root, |node| {
            let subquery = node.cast().and_then(|subplan| self.level.get_subplan_query(subplan));
            is_found |= self.is_write(node) || subquery.is_some_and(|query| self.contains_write(query.as_node()));
            !is_found && node.tag() != NodeTag::T_CommonTableExpr
        });
        is_found
    }
}

/// `cause` is the part of the query that can discard a row.
fn make_discarded_row_error(cause: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{cause} can discard a row after its key is written to a filter table"))
        .with_detail("The filter table would change for rows that the query does not return.")
        .with_hint(
            "Select the rows first, as in: WITH selected AS MATERIALIZED (SELECT ...) \
             SELECT * FROM selected WHERE bloom_table_insert(tbl, key). \
             To write the keys of discarded rows too, put the call inside the WITH query.",
        )
}
