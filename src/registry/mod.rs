//! Identifies the extension's own functions and types from their OIDs. No other module compares their names.
//!
//! The objects have no fixed OID or schema. A function is identified by its shared library and its C symbol, which only
//! a superuser can assign.

pub mod hash_value;
pub mod probe_call;
pub mod time_bucket;

use pg_sketch_core::format::Format;
use pgrx::pg_sys::Oid;

use crate::pg::catalog;

const LIBRARY_NAME: &str = "pg_sketch";

/// A function of this library. Overloads that share a C symbol are the same variant.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum ExtensionFunction {
    /// The input function of a type.
    TypeInput(StoredType),
    /// The transition function of an aggregate.
    Transition(AggregateKind),
    /// The final function that returns an aggregate's state as a stored value. See `AggregateKind::final_function`.
    Final(AggregateKind),
    HllCountFinal,
    HllUnionAggFinal,
    HllEstimate,
    BloomStandard,
    BloomCounting,
    BloomSized,
    BloomContains,
    BloomContained,
    TtlFilterInsert,
    TtlFilterPurge,
    TtlFilterContains,
    TtlFilterContained,
    TtlFilterStats,
    /// A function that no caller needs to distinguish.
    Other,
}

impl ExtensionFunction {
    /// The C symbol of each variant except `Other`. A test checks the list against `pg_proc`.
    pub const SYMBOLS: &[(&str, Self)] = &[
        ("sketch_in", Self::TypeInput(StoredType::Sketch)),
        ("bloom_in", Self::TypeInput(StoredType::Bloom)),
        ("ttl_filter_in", Self::TypeInput(StoredType::TtlFilter)),
        ("bloom_map_in", Self::TypeInput(StoredType::BloomMap)),
        ("hll_agg_step", Self::Transition(AggregateKind::Hll)),
        ("hll_agg_all_step", Self::Transition(AggregateKind::HllAll)),
        ("hll_merge_agg_step", Self::Transition(AggregateKind::HllMerge)),
        ("bloom_agg_step", Self::Transition(AggregateKind::Bloom)),
        ("bloom_merge_agg_step", Self::Transition(AggregateKind::BloomMerge)),
        ("ttl_filter_agg_step", Self::Transition(AggregateKind::TtlFilter)),
        ("ttl_filter_merge_agg_step", Self::Transition(AggregateKind::TtlFilterMerge)),
        ("bloom_map_agg_step", Self::Transition(AggregateKind::BloomMap)),
        ("hll_agg_final", Self::Final(AggregateKind::Hll)),
        ("hll_merge_agg_final", Self::Final(AggregateKind::HllMerge)),
        ("bloom_agg_final", Self::Final(AggregateKind::Bloom)),
        ("bloom_merge_agg_final", Self::Final(AggregateKind::BloomMerge)),
        ("ttl_filter_agg_final", Self::Final(AggregateKind::TtlFilter)),
        ("bloom_map_agg_final", Self::Final(AggregateKind::BloomMap)),
        ("hll_count_final", Self::HllCountFinal),
        ("hll_union_agg_final", Self::HllUnionAggFinal),
        ("hll_estimate", Self::HllEstimate),
        ("bloom_standard", Self::BloomStandard),
        ("bloom_counting", Self::BloomCounting),
        ("bloom_sized", Self::BloomSized),
        ("bloom_contains", Self::BloomContains),
        ("bloom_contained", Self::BloomContained),
        ("ttl_filter_insert", Self::TtlFilterInsert),
        ("ttl_filter_purge", Self::TtlFilterPurge),
        ("ttl_filter_contains", Self::TtlFilterContains),
        ("ttl_filter_contained", Self::TtlFilterContained),
        ("ttl_filter_stats", Self::TtlFilterStats),
    ];

    /// Returns `None` for a function that is not in this library.
    pub fn lookup(function: Oid) -> Option<Self> {
        let symbol = catalog::get_library_symbol(function, |library| library.ends_with(LIBRARY_NAME))?;
        let entry = Self::SYMBOLS.iter().find(|(known_symbol, _)| *known_symbol == symbol);
        Some(entry.map_or(Self::Other, |&(_, function)| function))
    }

    /// The OID of the overload in `schema` that has this function's name and exactly `argument_types`. Returns `None`
    /// unless the overload is in this library.
    pub fn find_overload(self, schema: Oid, argument_types: &[Oid]) -> Option<Oid> {
        let &(name, _) = Self::SYMBOLS.iter().find(|&&(_, function)| function == self)?;
        catalog::find_function(schema, name, argument_types).filter(|&overload| Self::lookup(overload).is_some())
    }
}

/// An aggregate that returns a stored value. Aggregates with the same transition function have the same kind, so
/// `hll_count` has the kind `Hll`.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum AggregateKind {
    Hll,
    HllAll,
    HllMerge,
    Bloom,
    BloomMerge,
    TtlFilter,
    TtlFilterMerge,
    BloomMap,
}

impl AggregateKind {
    pub fn from_transition_function(function: Oid) -> Option<Self> {
        match ExtensionFunction::lookup(function)? {
            ExtensionFunction::Transition(kind) => Some(kind),
            _ => None,
        }
    }

    pub fn sql_name(self) -> &'static str {
        match self {
            Self::Hll => "hll_agg",
            Self::HllAll => "hll_agg_all",
            Self::HllMerge => "hll_merge_agg",
            Self::Bloom => "bloom_agg",
            Self::BloomMerge => "bloom_merge_agg",
            Self::TtlFilter => "ttl_filter_agg",
            Self::TtlFilterMerge => "ttl_filter_merge_agg",
            Self::BloomMap => "bloom_map_agg",
        }
    }

    /// The final function of the aggregate named `sql_name`. Aggregates with the same state share one.
    pub fn final_function(self) -> ExtensionFunction {
        ExtensionFunction::Final(match self {
            Self::HllAll => Self::Hll,
            Self::TtlFilterMerge => Self::TtlFilter,
            _ => self,
        })
    }

    /// Whether the aggregate's input is stored values rather than keys.
    pub fn is_merge(self) -> bool {
        matches!(self, Self::HllMerge | Self::BloomMerge | Self::TtlFilterMerge)
    }
}

/// A SQL type of the extension. Each one is a varlena.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum StoredType {
    Sketch,
    Bloom,
    TtlFilter,
    BloomMap,
}

impl StoredType {
    /// The stored type that `type_oid` is, or is a domain over.
    pub fn lookup(type_oid: Oid) -> Option<Self> {
        match ExtensionFunction::lookup(catalog::get_input_function(catalog::get_base_type(type_oid)))? {
            ExtensionFunction::TypeInput(stored_type) => Some(stored_type),
            _ => None,
        }
    }

    pub fn sql_name(self) -> &'static str {
        match self {
            Self::Sketch => "sketch",
            Self::Bloom => "bloom",
            Self::TtlFilter => "ttl_filter",
            Self::BloomMap => "bloom_map",
        }
    }
}

/// Whether `type_oid` is the type that stores the format `F`, or a domain over that type.
pub fn is_extension_type<F: Format>(type_oid: Oid) -> bool {
    StoredType::lookup(type_oid).is_some_and(|stored_type| stored_type.sql_name() == F::NAME)
}
