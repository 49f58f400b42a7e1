//! The planner support functions of the filter table functions.

use pg_sketch_core::Result;
use pgrx::pg_sys::{self, Oid};

use crate::impl_from_argument;
use crate::pg::node::Node;
use crate::pg::node_ref::NodeRef;
use crate::pg::server;

/// The argument of a support function. Holds `None` for any request other than `SupportRequestSimplify`.
pub struct SimplifyRequest<'a>(Option<NodeRef<'a, pg_sys::SupportRequestSimplify>>);

impl_from_argument! {
    SimplifyRequest<'a>, &["internal"] => |datum| {
        // SAFETY: the planner passes `datum` as a pointer to a request node, which outlives the call.
        let request = unsafe { Node::from_ptr(datum.cast_mut_ptr::<pg_sys::Node>()) };
        Ok(Self(request.and_then(Node::downcast)))
    };
}

impl<'a> SimplifyRequest<'a> {
    /// Returns the expression that replaces the call, if any.
    pub fn plan_write(self) -> Result<Option<Node<'a>>> {
        self.0.map_or(Ok(None), super::write_order::plan_write)
    }

    /// Parallel workers cannot read a temporary table. So the query stays eligible for parallelism only if the table
    /// argument is a constant that names a non-temporary table.
    pub fn disable_parallelism_for_temp_table(self) {
        let Some(request) = self.0 else { return };
        let table_argument = request.fcall().and_then(|call| call.args().next()).map(NodeRef::as_node);
        let is_parallel_safe = table_argument
            .and_then(Node::cast::<pg_sys::Const>)
            .is_some_and(|constant| !is_temporary_table(Oid::from(constant.constvalue.value() as u32)));
        // SAFETY: `request.root` and `root.glob` are null or the planner's state, which is idle during this call.
        if let Some(planner_global) = unsafe { request.root.as_ref().and_then(|root| root.glob.as_mut()) } {
            planner_global.parallelModeOK &= is_parallel_safe;
        }
    }
}

fn is_temporary_table(oid: Oid) -> bool {
    server::isAnyTempNamespace(server::get_rel_namespace(oid))
}
