//! Opens a filter table, and checks that the current session may use it.

use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::AclResult::ACLCHECK_OK;
use pgrx::pg_sys::{self, AclMode, Oid};

use super::descriptor::{TableDescriptor, not_a_filter_table_error};
use super::reentrancy::check_no_row_write;
use crate::pg::relation::Relation;
use crate::pg::server;

/// A validated filter table. `heap` and its primary key `index` are locked, and `descriptor` describes both.
pub struct OpenTable {
    heap: Relation,
    index: Relation,
    descriptor: TableDescriptor,
}

impl OpenTable {
    pub fn open(oid: Oid, lock_mode: u32) -> Result<Self> {
        let heap = Relation::open(oid, lock_mode).ok_or_else(|| {
            not_a_filter_table_error(&format!("relation {}", oid.to_u32()), "The relation does not exist.")
        })?;
        if heap.get_class_form().relkind as u8 != pg_sys::RELKIND_RELATION {
            return Err(not_a_filter_table_error(&heap.get_quoted_name(), "The relation is not an ordinary table."));
        }
        check_table_privilege(&heap, pg_sys::ACL_SELECT as AclMode);
        check_no_row_write(&heap)?;
        let (descriptor, index) = TableDescriptor::lookup(&heap, lock_mode)?;
        if let Some(reason) = find_unsupported_reason(&heap, &descriptor) {
            let message = format!("cannot use the filter table {}: {reason}", heap.get_quoted_name());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self { heap, index, descriptor })
    }

    pub fn heap(&self) -> &Relation {
        &self.heap
    }

    pub fn index(&self) -> &Relation {
        &self.index
    }

    pub fn descriptor(&self) -> &TableDescriptor {
        &self.descriptor
    }

    /// Closes the table, and releases the locks that `open` acquired in `lock_mode`.
    pub fn close_and_unlock(self, lock_mode: u32) {
        self.index.close_and_unlock(lock_mode);
        self.heap.close_and_unlock(lock_mode);
    }

    /// Raises an error if the transaction is read-only, or if the current role lacks `INSERT` or `UPDATE` on the table.
    pub fn check_writable(&self) {
        if !self.heap.is_local_temporary() {
            server::PreventCommandIfReadOnly(c"a write to a filter table");
        }
        // `DELETE` is not required: compaction deletes rows, but only as a way to update the filter.
        for privilege in [pg_sys::ACL_INSERT, pg_sys::ACL_UPDATE] {
            check_table_privilege(&self.heap, privilege as AclMode);
        }
    }
}

/// Raises an error unless the current role has `privilege` on `heap` or on all of its columns, as the executor requires.
fn check_table_privilege(heap: &Relation, privilege: AclMode) {
    let (oid, all_columns) = (heap.oid(), pg_sys::AclMaskHow::ACLMASK_ALL);
    let role = server::GetUserId();
    let acl_result = server::pg_class_aclcheck(oid, role, privilege);
    if acl_result != ACLCHECK_OK && server::pg_attribute_aclcheck_all(oid, role, privilege, all_columns) != ACLCHECK_OK
    {
        server::aclcheck_error(acl_result, pg_sys::ObjectType::OBJECT_TABLE, &heap.get_name());
    }
}

/// Returns the reason why this session could miss rows of `heap`. Each missed row would cause false negatives.
fn find_unsupported_reason(heap: &Relation, descriptor: &TableDescriptor) -> Option<&'static str> {
    let class_form = heap.get_class_form();
    let persistence = class_form.relpersistence as u8;
    if class_form.relrowsecurity && is_row_security_enforced(heap) {
        Some("row security could hide some of its rows")
    } else if persistence != pg_sys::RELPERSISTENCE_PERMANENT && is_recovery_in_progress() {
        Some("the table is not logged, and this server is a standby")
    } else if persistence == pg_sys::RELPERSISTENCE_TEMP && !heap.is_local_temporary() {
        Some("the table is a temporary table of another session")
    } else if descriptor.is_distributed {
        Some("Citus stores its rows in shards")
    } else if class_form.relispartition || (class_form.relhassubclass && heap.has_children()) {
        Some("some of its rows could be in other partitions or child tables")
    } else {
        None
    }
}

fn is_row_security_enforced(heap: &Relation) -> bool {
    let status = server::check_enable_rls(heap.oid(), Oid::INVALID, true);
    status == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
}

fn is_recovery_in_progress() -> bool {
    server::RecoveryInProgress()
}
