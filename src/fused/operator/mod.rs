//! The operators that consume batches.

pub mod filter_project;
pub mod hash_aggregate;
pub mod input_columns;
pub mod join;
mod spill;
