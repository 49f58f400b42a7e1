//! Bloom filters: standard, counting and scalable.
//!
//! A filter is a template and a list of stages. A Bloom stage is an array of m cells, of which a key maps to k. The
//! fixed kinds (standard and counting) have one stage, a scalable filter adds stages as it fills, and an empty filter
//! has none. A scalable filter can also have fingerprint stages, whose false-positive rates stay low in a union. A
//! *default filter*, which `bloom_agg` builds when it has no template, is stored as a scalable filter that has only
//! fingerprint stages.

mod accumulator;
mod builder;
mod cell_builder;
mod cells;
mod distinct_hashes;
mod elias_fano;
mod fingerprint_builder;
mod fingerprint_sets;
mod format;
mod header;
mod incremental;
pub(crate) mod parameters;
mod scalable_union;
pub mod sizing;
mod stage;
mod stats;
mod template;
mod union;
mod validate;

pub use accumulator::BloomAccumulator;
pub use builder::BloomBuilder;
pub(crate) use cell_builder::counter_overflow_error;
pub(crate) use fingerprint_sets::FingerprintSets;
pub use format::BloomView;
pub use parameters::{BloomKind, OnOverflow, WhenFull};
pub(crate) use stage::BloomStage;
pub use stats::BloomStats;
pub use template::BloomTemplate;
pub(crate) use template::MAX_TEMPLATE_BYTES;
pub use union::BloomUnion;
