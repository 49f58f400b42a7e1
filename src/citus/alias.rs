//! Maps the extension's aggregates to their Citus aliases, and back.
//!
//! An aggregate is looked up by name, but accepted only if it has the same support functions from this library. So the
//! owner of a schema cannot substitute another aggregate into other roles' queries.

use pg_sketch_core::bloom::BloomView;
use pgrx::pg_sys::{self, Aggref, Oid};

use crate::pg::catalog::{self, AggregateDefinition};
use crate::pg::catalog_scan::find_functions_by_name;
use crate::pg::node::Node;
use crate::pg::rewrite::MutableNode;
use crate::pg::varlena;
use crate::registry::{AggregateKind, ExtensionFunction, StoredType};

const ALIAS_SCHEMA: &std::ffi::CStr = c"sketch_citus";

pub struct Replacement {
    pub aggregate: Oid,
    /// `hll_estimate`, if the original call returns a count and `aggregate` returns a sketch.
    pub estimate_function: Option<Oid>,
}

impl Replacement {
    /// Returns whether the current role may execute both `call` and this replacement. Otherwise `call` must be retained,
    /// so that the statement succeeds or fails as written.
    pub fn is_allowed_for(&self, call: &Aggref) -> bool {
        [call.aggfnoid, self.aggregate].into_iter().chain(self.estimate_function).all(catalog::has_execute_privilege)
    }
}

/// An aggregate whose transition function is in this library.
struct ExtensionAggregate {
    kind: AggregateKind,
    functions: AggregateDefinition,
    /// The declared types, which may be polymorphic.
    argument_types: Vec<Oid>,
}

impl ExtensionAggregate {
    fn lookup(aggregate: Oid) -> Option<Self> {
        let functions = AggregateDefinition::lookup(aggregate)?;
        let kind = AggregateKind::from_transition_function(functions.transition_fn)?;
        let argument_types = (0..).map_while(|index| catalog::get_declared_argument_type(aggregate, index)).collect();
        Some(Self { kind, functions, argument_types })
    }

    fn get_extension_schema(&self) -> Oid {
        catalog::get_function_schema(self.functions.transition_fn)
    }

    fn returns_serialized_state(&self, functions: &AggregateDefinition) -> bool {
        ExtensionFunction::lookup(functions.final_fn) == Some(self.kind.final_function())
    }

    fn is_alias(&self) -> bool {
        self.functions.combine_fn == Oid::INVALID && self.returns_serialized_state(&self.functions)
    }

    /// The parameter is the last argument. The second argument of `bloom_map_agg` is a value instead.
    fn find_parameter_position(&self) -> Option<usize> {
        (self.argument_types.len() > 1 && self.kind != AggregateKind::BloomMap).then(|| self.argument_types.len() - 1)
    }

    /// Returns the aggregate `schema.name`, if it has the same transition function and returns the serialized state.
    fn find_equivalent(&self, schema: Oid, name: &str) -> Option<Oid> {
        // `approx_count_distinct` declares its key as `anyelement`, and the other aggregates as `anycompatible`.
        let normalize_type = |&type_oid: &Oid| match type_oid {
            pg_sys::ANYELEMENTOID => pg_sys::ANYCOMPATIBLEOID,
            _ => type_oid,
        };
        let argument_types: Vec<Oid> = self.argument_types.iter().map(normalize_type).collect();
        let candidate = catalog::find_function(schema, name, &argument_types)?;
        let functions = AggregateDefinition::lookup(candidate)?;
        (functions.transition_fn == self.functions.transition_fn && self.returns_serialized_state(&functions))
            .then_some(candidate)
    }
}

pub fn is_extension_aggregate(aggregate: Oid) -> bool {
    ExtensionAggregate::lookup(aggregate).is_some()
}

pub fn is_alias(aggregate: Oid) -> bool {
    ExtensionAggregate::lookup(aggregate).is_some_and(|definition| definition.is_alias())
}

/// Returns the index of the precision, rate or template argument, if `aggregate` is an extension aggregate that has one.
pub fn find_parameter_position(aggregate: Oid) -> Option<usize> {
    ExtensionAggregate::lookup(aggregate)?.find_parameter_position()
}

/// Returns the alias for `call`, if merging the shards' results produces the same bytes as a single server.
pub fn find_distributed_alias(call: MutableNode) -> Option<Replacement> {
    let aggref = call.read::<Aggref>().filter(|aggref| aggref.agglevelsup == 0)?;
    let original = ExtensionAggregate::lookup(aggref.aggfnoid)?;
    let parameter = original.find_parameter_position().and_then(|position| call.get_aggregate_argument(position));
    // A parameter that varies between rows must raise an error, which the shards miss if each sees only one value.
    if parameter
        .is_some_and(|parameter| parameter.inspect(|node| node.contains_level_zero_vars() || node.is_volatile()))
    {
        return None;
    }
    let name = match original.kind {
        AggregateKind::Hll | AggregateKind::TtlFilter => "hll_add_agg",
        AggregateKind::Bloom if parameter.is_some_and(|template| template.inspect(is_fixed_size_template)) => {
            "hll_add_agg"
        }
        AggregateKind::HllAll => "hll_union_agg",
        kind if kind.is_merge() => "hll_union_agg",
        _ => return None,
    };
    let aggregate = original.find_equivalent(catalog::find_schema(ALIAS_SCHEMA)?, name)?;
    if !coordinator_uses_extension_union(catalog::get_result_type(aggregate)) {
        return None;
    }
    if original.returns_serialized_state(&original.functions) {
        return Some(Replacement { aggregate, estimate_function: None });
    }
    let argument_types = [catalog::get_result_type(aggregate), pg_sys::TEXTOID];
    let estimate_function =
        ExtensionFunction::HllEstimate.find_overload(original.get_extension_schema(), &argument_types)?;
    let is_count = ExtensionFunction::lookup(original.functions.final_fn)? == ExtensionFunction::HllCountFinal
        && ExtensionFunction::lookup(estimate_function)? == ExtensionFunction::HllEstimate;
    is_count.then_some(Replacement { aggregate, estimate_function: Some(estimate_function) })
}

/// Returns the extension's original aggregate, if `call` calls an alias.
pub fn find_local_aggregate(call: MutableNode) -> Option<Replacement> {
    let alias = ExtensionAggregate::lookup(call.read::<Aggref>()?.aggfnoid).filter(ExtensionAggregate::is_alias)?;
    Some(Replacement {
        aggregate: alias.find_equivalent(alias.get_extension_schema(), alias.kind.sql_name())?,
        estimate_function: None,
    })
}

/// Citus merges the shards' results with the first `hll_union_agg` that accepts `result_type`, regardless of its owner
/// and schema.
fn coordinator_uses_extension_union(result_type: Oid) -> bool {
    let accepts_result_type = |&function: &Oid| {
        catalog::get_declared_argument_type(function, 1).is_none()
            && catalog::get_declared_argument_type(function, 0)
                .is_some_and(|argument_type| [result_type, pg_sys::ANYELEMENTOID].contains(&argument_type))
    };
    let union_function = find_functions_by_name(c"hll_union_agg").into_iter().find(accepts_result_type);
    let Some(union_aggregate) = union_function
        .filter(|&union_function| catalog::has_execute_privilege(union_function))
        .and_then(ExtensionAggregate::lookup)
    else {
        return false;
    };
    // The `sketch_hll` companion's aggregate differs only by returning NULL for no input, and every shard sends a sketch.
    let is_companion_aggregate =
        ExtensionFunction::lookup(union_aggregate.functions.final_fn) == Some(ExtensionFunction::HllUnionAggFinal);
    union_aggregate.kind.is_merge()
        && (is_companion_aggregate || union_aggregate.returns_serialized_state(&union_aggregate.functions))
}

/// A scalable filter is sized by the keys that it receives, so the shards' union would differ from a single server's filter.
fn is_fixed_size_template(template: Node) -> bool {
    if let Some(call) = template.cast::<pg_sys::FuncExpr>() {
        use ExtensionFunction::{BloomCounting, BloomSized, BloomStandard};
        return matches!(ExtensionFunction::lookup(call.funcid), Some(BloomStandard | BloomCounting | BloomSized));
    }
    let constant = template.cast::<pg_sys::Const>();
    constant
        .filter(|constant| !constant.constisnull && StoredType::lookup(constant.consttype) == Some(StoredType::Bloom))
        .is_some_and(|constant| {
            // SAFETY: `constvalue` is a varlena, because `constant` is not NULL and has type `bloom`.
            let bytes = unsafe { varlena::detoast_bytes(constant.constvalue) };
            BloomView::from_bytes(bytes).is_ok_and(|filter| filter.kind().is_fixed())
        })
}
