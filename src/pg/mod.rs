//! Wrappers around PostgreSQL. They know nothing of sketches and filters, and only `compat` depends on the version.
//!
//! Their soundness has three sources. The Rust types of each exported function match its declaration in `sql/`, which a
//! test checks. Whatever a call borrows or allocates carries the call's lifetime. Every call into the server goes through
//! [`ffi`](mod@ffi), so an error unwinds Rust's frames and is then rethrown unchanged.

pub mod aggregate;
pub mod aggregate_argument;
pub mod aggregate_call;
pub mod arena;
pub mod argument;
pub mod array;
pub mod buffile;
pub mod call;
pub mod catalog;
pub mod catalog_scan;
pub mod clock;
pub mod compat;
pub mod custom_scan;
pub mod error;
pub mod executor;
pub mod explain;
mod export;
pub mod expression;
pub mod expression_view;
pub mod ffi;
pub mod fmgr;
#[cfg(not(test))]
mod global_allocator;
pub mod heap_scan;
pub mod intercept;
pub mod join_node;
pub mod jsonb;
pub mod layout;
pub mod memory;
pub mod node;
pub mod node_ref;
pub mod numeric;
pub mod plan_node;
pub mod planner;
pub mod query_level;
pub mod relation;
pub mod result;
pub mod rewrite;
pub mod server;
pub mod setting;
#[cfg(any(test, feature = "pg_test"))]
pub mod signature;
pub mod small_numeric;
pub mod subquery;
pub mod time_zone;
pub mod toast;
pub mod value;
pub mod varlena;
pub mod virtual_slot;
pub mod walk;
mod window;
pub mod worker_counters;

use pgrx::pg_sys;

/// The equivalent of `CHECK_FOR_INTERRUPTS`.
#[inline]
pub fn check_interrupts() {
    // SAFETY: `InterruptPending` is a `sig_atomic_t`. The read is volatile because a signal handler sets the flag.
    if unsafe { (&raw const pg_sys::InterruptPending).read_volatile() } != 0 {
        server::ProcessInterrupts();
    }
}

/// For each step of a recursion over a type or a value, which can be both deep and wide.
pub fn check_stack_depth_and_interrupts() {
    server::check_stack_depth();
    check_interrupts();
}
