//! The functions that `sql/` declares, grouped by SQL type.
//!
//! An exported function has the name and the argument names of its SQL declaration.

mod bloom;
mod bloom_aggregates;
mod bloom_map;
mod concatenation;
mod filter_table;
mod hash_functions;
mod hll_compat;
mod interop;
mod overlap;
mod rounding;
mod sketch;
mod sketch_aggregates;
mod sketch_windows;
mod ttl_filter;
