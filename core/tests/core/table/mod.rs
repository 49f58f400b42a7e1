//! Tests of filter tables, on an in-memory database.

mod bounds;
mod concurrency;
mod contents;
mod corruption;
mod database;
mod expiry;
mod interleavings;
mod row_invariants;
mod store;
mod support;
