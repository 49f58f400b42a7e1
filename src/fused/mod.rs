//! The fused scan: a plan node that aggregates batches of rows, where PostgreSQL's executor aggregates one row at a time.
//!
//! The node replaces an aggregate node, above one of the planner's own scans. That scan still reads each page, so
//! visibility, predicate locks, pruning and parallelism are PostgreSQL's. A page then passes through these stages:
//!
//! 1. `source` lists the page's tuples, and deforms the required columns into vectors.
//! 2. `expr` evaluates the scan's conditions and then its output expressions on those vectors.
//! 3. `operator` maps each row's keys to the index of its group, or spills the row.
//! 4. `accumulator` updates the transition states of the groups.
//!
//! `planner` decides when to use the node, and describes its work in `plan_data`. `executor` runs the node.

mod accumulator;
mod batch;
mod executor;
mod expr;
mod hash;
mod join_rules;
mod operator;
mod plan_data;
mod planner;
mod source;

pub fn register_hooks() {
    planner::register_hook(&executor::SCAN_METHODS);
}
