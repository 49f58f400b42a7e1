//! Open tables and indexes.

use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, FormData_pg_attribute, Oid};

use super::ffi::{
    DirectFunctionCall1Coll, find_inheritance_children, pg_total_relation_size, run_unless_unwinding, with_error_guard,
};
use super::varlena::Encoding;
use super::{catalog, compat, server};
use crate::ffi;

server::impl_argument_conversions! {
    &Relation => pg_sys::Relation = Relation::as_ptr;
}

server::declare_safe_functions! {
    // A slot pins its tuple descriptor, and has no other reference to `relation`.
    pub safe fn GlobalVisTestFor(relation: &Relation) -> *mut pg_sys::GlobalVisState;
    pub safe fn table_slot_create(relation: &Relation, tuple_table: server::Null) -> *mut pg_sys::TupleTableSlot;
}

/// An open relation. Its lock is held until the transaction ends.
pub struct Relation(pg_sys::Relation);

impl Relation {
    /// Returns `None` if the relation does not exist.
    pub fn open(oid: Oid, lock_mode: u32) -> Option<Self> {
        let relation = server::try_relation_open(oid, lock_mode as _);
        (!relation.is_null()).then(|| Self(relation))
    }

    /// Releases the lock before the transaction ends. `lock_mode` is the mode that `open` received.
    pub fn close_and_unlock(self, lock_mode: u32) {
        // SAFETY: `open` opened the relation once, and `ManuallyDrop` prevents a second close. The lock manager
        // validates `lock_mode`.
        unsafe { ffi!(relation_close(std::mem::ManuallyDrop::new(self).0, lock_mode as _)) };
    }

    pub fn as_ptr(&self) -> pg_sys::Relation {
        self.0
    }

    /// Callers copy a field at once, because a cache invalidation can rewrite the entry.
    fn relcache_entry(&self) -> &pg_sys::RelationData {
        // SAFETY: `self.0` is open until `self` is dropped, so its relcache entry stays at the same address.
        unsafe { &*self.0 }
    }

    /// A copy of the `pg_class` row, because a cache invalidation can replace the original.
    pub fn get_class_form(&self) -> pg_sys::FormData_pg_class {
        // SAFETY: `rd_rel` of an open relation is valid, and is copied before any invalidation can be processed.
        unsafe { *self.relcache_entry().rd_rel }
    }

    pub fn oid(&self) -> Oid {
        self.relcache_entry().rd_id
    }

    /// The name in the database's encoding.
    pub fn get_name(&self) -> CString {
        copy_name(&self.get_class_form().relname)
    }

    /// The name in double quotes, for a message.
    pub fn get_quoted_name(&self) -> String {
        format!("\"{}\"", Encoding::from_database().to_string_lossy(&self.get_name()))
    }

    pub fn get_attribute(&self, index: usize) -> Option<FormData_pg_attribute> {
        // SAFETY: `rd_att` of an open relation is valid, and the attribute is copied before any invalidation.
        unsafe { catalog::get_attributes(self.relcache_entry().rd_att) }.get(index).copied()
    }

    /// Yields each attribute that has not been dropped, with its zero-based index.
    fn iter_attributes(&self) -> impl Iterator<Item = (usize, FormData_pg_attribute)> {
        let attributes = (0..).map_while(|index| Some((index, self.get_attribute(index)?)));
        attributes.filter(|(_, attribute)| !attribute.attisdropped)
    }

    pub fn find_attribute(&self, name: &str) -> Option<(usize, FormData_pg_attribute)> {
        self.iter_attributes().find(|(_, attribute)| copy_name(&attribute.attname).as_bytes() == name.as_bytes())
    }

    /// Yields the zero-based index of each attribute that is not a generated column.
    pub fn iter_writable_attributes(&self) -> impl Iterator<Item = usize> {
        self.iter_attributes().filter(|(_, attribute)| attribute.attgenerated == 0).map(|(index, _)| index)
    }

    pub fn has_children(&self) -> bool {
        // SAFETY: `find_inheritance_children` takes no pointer, and the closure owns no value to drop.
        !unsafe { with_error_guard(|| find_inheritance_children(self.oid(), pg_sys::NoLock as _)) }.is_null()
    }

    /// Returns `Oid::INVALID` if the relation has no primary key.
    pub fn get_primary_key_index(&self) -> Oid {
        // `RelationGetIndexList` sets `rd_pkindex` as a side effect.
        // SAFETY: `self.0` is open, and the returned list is a copy that the caller owns.
        unsafe { ffi!(list_free(ffi!(RelationGetIndexList(self.0)))) };
        self.relcache_entry().rd_pkindex
    }

    /// The identifier of the relation's storage, which changes when the relation is truncated or rewritten.
    pub fn get_file_number(&self) -> Oid {
        compat::get_file_number(self.relcache_entry())
    }

    /// The size on disk of a table, with its indexes and its TOAST table.
    pub fn compute_total_bytes(&self) -> u64 {
        let call = || {
            // SAFETY: `pg_total_relation_size` takes an OID, and returns a `bigint` for a relation that exists.
            unsafe { DirectFunctionCall1Coll(Some(pg_total_relation_size), Oid::INVALID, self.oid().into()) }
        };
        // SAFETY: `call` owns no value to drop.
        unsafe { with_error_guard(call) }.value() as u64
    }

    pub fn count_blocks(&self) -> pg_sys::BlockNumber {
        // SAFETY: `self.0` is open. The function raises an error for a relation without storage.
        unsafe { ffi!(RelationGetNumberOfBlocksInFork(self.0, pg_sys::ForkNumber::MAIN_FORKNUM)) }
    }

    /// The page that this backend's next insert tries first.
    pub fn get_target_block(&self) -> Option<pg_sys::BlockNumber> {
        // SAFETY: `rd_smgr` of an open relation is null or valid.
        let block = unsafe { self.relcache_entry().rd_smgr.as_ref() }?.smgr_targblock;
        (block != pg_sys::InvalidBlockNumber).then_some(block)
    }

    /// Does nothing unless the relation's file is open. An insert raises an error if `block` does not exist.
    pub fn set_target_block(&self, block: pg_sys::BlockNumber) {
        // SAFETY: `rd_smgr` of an open relation is null or valid, and the backend has one thread.
        if let Some(file) = unsafe { self.relcache_entry().rd_smgr.as_mut() } {
            file.smgr_targblock = block;
        }
    }

    pub fn is_local_temporary(&self) -> bool {
        self.relcache_entry().rd_islocaltemp
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        // SAFETY: `open` opened `self.0` once, and only `drop` closes it.
        run_unless_unwinding(|| unsafe { ffi!(relation_close(self.0, pg_sys::NoLock as _)) });
    }
}

fn copy_name(name: &pg_sys::NameData) -> CString {
    let bytes = name.data.map(|character| character as u8);
    CStr::from_bytes_until_nul(&bytes).expect("a `NameData` is NUL-terminated").to_owned()
}
