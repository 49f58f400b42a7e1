//! Raises the capacity of a filter table, which is the default of its column `capacity`.

use std::ffi::CString;

use pg_sketch_core::Result;
use pgrx::pg_sys::{self, Oid};

use super::create::{execute_statement, quote_qualified_name};
use super::open::OpenTable;
use crate::pg::{compat, server};

/// A call that changes nothing takes no exclusive lock. Any other call releases its shared lock before it requests the
/// exclusive one, because two callers that upgrade their locks would deadlock.
pub fn grow_table(table_oid: Oid, capacity: f64) -> Result<()> {
    let table = OpenTable::open(table_oid, pg_sys::AccessShareLock)?;
    if build_alter_statement(&table, capacity)?.is_none() {
        return Ok(());
    }
    if !table.heap().is_local_temporary() {
        server::PreventCommandIfReadOnly(c"bloom_table_grow()");
    }
    table.close_and_unlock(pg_sys::AccessShareLock);
    // Another caller may have grown the table since. `ALTER TABLE` requires that the table is closed again.
    let statement = build_alter_statement(&OpenTable::open(table_oid, pg_sys::AccessExclusiveLock)?, capacity)?;
    if let Some(statement) = statement {
        execute_statement(&statement);
    }
    Ok(())
}

/// Returns `None` if the table's capacity is at least `capacity`. Raises an error unless the role owns the table.
fn build_alter_statement(table: &OpenTable, capacity: f64) -> Result<Option<CString>> {
    let (heap, config) = (table.heap(), table.descriptor().config);
    if !compat::is_table_owner(heap.oid(), server::GetUserId()) {
        let (reason, object_type) = (pg_sys::AclResult::ACLCHECK_NOT_OWNER, pg_sys::ObjectType::OBJECT_TABLE);
        server::aclcheck_error(reason, object_type, &heap.get_name());
    }
    let new_capacity = config.grow(capacity)?.get_capacity().filter(|&new| Some(new) != config.get_capacity());
    Ok(new_capacity.map(|new_capacity| {
        let name = quote_qualified_name(heap.get_class_form().relnamespace, &heap.get_name());
        let action = format!(" ALTER capacity SET DEFAULT '{new_capacity}'");
        CString::new([b"ALTER TABLE ONLY ", &name[..], action.as_bytes()].concat())
            .expect("identifiers contain no NUL byte")
    }))
}
