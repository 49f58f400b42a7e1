//! Rejects a call of a filter table function that Citus would send to a worker, where the table does not exist.

use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::{self, Aggref, FuncExpr, Query, Var};

use super::catalog::{has_remote_shard, is_citus_table};
use crate::pg::catalog;
use crate::pg::node::Node;
use crate::pg::walk::for_each_node_of_level;
use crate::registry::ExtensionFunction;

pub fn check_calls(query: Node) -> Result<()> {
    let mut remote_function = None;
    for_each_node_of_level(query, |node| {
        let function = node.cast::<FuncExpr>().map(|call| call.funcid).filter(|&function| takes_filter_table(function));
        remote_function = remote_function.or_else(|| function.filter(|_| reads_remote_column(query, node)));
    });
    let Some(name) = remote_function.map(catalog::get_function_name) else { return Ok(()) };
    Err(Error::new(ErrorKind::Unsupported, format!("{name} cannot take a column of a distributed table"))
        .with_detail("Citus would evaluate the call on a worker, and a filter table exists only on the coordinator.")
        .with_hint(format!(
            "Select the rows first, as in: WITH selected AS MATERIALIZED (SELECT ...) \
             SELECT {name}(...) FROM selected."
        )))
}

fn takes_filter_table(function: pg_sys::Oid) -> bool {
    function.to_u32() >= pg_sys::FirstNormalObjectId
        && catalog::get_declared_argument_type(function, 0) == Some(pg_sys::REGCLASSOID)
        && ExtensionFunction::lookup(function).is_some()
}

/// Returns false if `call` has an aggregate as an argument, because the coordinator can evaluate such a call.
fn reads_remote_column(query: Node, call: Node) -> bool {
    let query = query.downcast::<Query>().expect("the node is a query");
    let (mut tables, mut has_aggregate) = (Vec::new(), false);
    for_each_node_of_level(call, |node| {
        has_aggregate |= node.cast::<Aggref>().is_some();
        let column = node.cast::<Var>().filter(|column| column.varlevelsup == 0);
        tables.extend(column.and_then(|column| query.rtable().nth(column.varno as usize - 1)).map(|entry| entry.relid));
    });
    !has_aggregate && tables.into_iter().any(|table| is_citus_table(table) && has_remote_shard(table))
}
