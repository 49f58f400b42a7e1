//! Rejects a call on a filter table from a `BEFORE` trigger, a default or a constraint of the same table.
//!
//! These run in the middle of a compaction. A nested lookup would miss the keys of the rows that are being replaced, and
//! a nested write could add a chain head that does not link to the outer call's row.

use std::cell::RefCell;

use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::Oid;

use crate::pg::relation::Relation;

thread_local! {
    /// The table of each live `RowWriteGuard`, with the innermost last.
    static GUARDED_TABLE_OIDS: RefCell<Vec<Oid>> = const { RefCell::new(Vec::new()) };
}

/// Makes `check_no_row_write` fail for one table until the guard is dropped, which an error also does.
pub struct RowWriteGuard(());

impl RowWriteGuard {
    pub fn new(heap: &Relation) -> Self {
        GUARDED_TABLE_OIDS.with_borrow_mut(|oids| oids.push(heap.oid()));
        Self(())
    }
}

impl Drop for RowWriteGuard {
    fn drop(&mut self) {
        GUARDED_TABLE_OIDS.with_borrow_mut(Vec::pop);
    }
}

/// Returns an error if an outer call is writing a row of `heap`.
pub fn check_no_row_write(heap: &Relation) -> Result<()> {
    if !GUARDED_TABLE_OIDS.with_borrow(|oids| oids.contains(&heap.oid())) {
        return Ok(());
    }
    let table_name = heap.get_quoted_name();
    let message = format!("cannot use the filter table {table_name} while one of its rows is being written");
    Err(Error::new(ErrorKind::Unsupported, message)
        .with_detail("The call is from a BEFORE trigger, a default, a constraint or an index of the same table.")
        .with_hint("Make the call from an AFTER trigger."))
}
