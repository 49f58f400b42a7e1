//! Recognizes a lookup in a filter that is a column or a runtime constant, for both the planner and the executor.

use pgrx::pg_sys;

use super::ExtensionFunction;
use crate::pg::fmgr::FunctionCall;
use crate::pg::node::Node;
use crate::pg::walk;

#[derive(Clone, Copy)]
pub enum FilterKind {
    Bloom,
    Expiring,
}

pub struct ProbeCall<'n> {
    pub kind: FilterKind,
    pub filter: Node<'n>,
    pub key: Node<'n>,
}

impl<'n> ProbeCall<'n> {
    pub fn from_call(call: &FunctionCall<'n>) -> Option<Self> {
        let &[first, second] = &call.arguments[..] else { return None };
        let (kind, filter, key) = match ExtensionFunction::lookup(call.function)? {
            ExtensionFunction::BloomContains => (FilterKind::Bloom, first, second),
            ExtensionFunction::BloomContained => (FilterKind::Bloom, second, first),
            ExtensionFunction::TtlFilterContains => (FilterKind::Expiring, first, second),
            ExtensionFunction::TtlFilterContained => (FilterKind::Expiring, second, first),
            _ => return None,
        };
        let is_column = filter.strip_relabel().cast::<pg_sys::Var>().is_some();
        (is_column || filter.is_runtime_constant()).then_some(Self { kind, filter, key })
    }

    /// Whether many keys can be looked up in one filter: a constant one, or one that is joined to the keys' relation.
    fn has_shared_filter(&self) -> bool {
        let Some(filter) = self.filter.strip_relabel().cast::<pg_sys::Var>() else { return true };
        let mut reads_other_relation = false;
        walk::for_each_node(self.key, |node| {
            reads_other_relation |= node.cast::<pg_sys::Var>().is_some_and(|column| column.varno != filter.varno);
        });
        reads_other_relation
    }
}

/// Whether `condition` is a lookup in a filter that many rows share, or has one under `AND`, `OR` or `NOT`.
pub fn contains_filter_probe(condition: Node) -> bool {
    match condition.as_bool_expr() {
        Some((_, mut operands)) => operands.any(contains_filter_probe),
        None => FunctionCall::from_expression(condition)
            .and_then(|call| ProbeCall::from_call(&call))
            .is_some_and(|probe| probe.has_shared_filter()),
    }
}
