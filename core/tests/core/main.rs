//! Seeded property tests and statistical tests of the public API. Tolerances are derived from the theoretical errors.

mod accuracy;
mod bloom;
mod corruption;
mod decoder_invariants;
mod default_filter;
mod filter_laws;
mod imports;
mod interchange;
mod models;
mod multiway_overlap;
mod overlap;
mod rank_rule;
mod sketch_laws;
mod support;
mod table;
mod windows;
