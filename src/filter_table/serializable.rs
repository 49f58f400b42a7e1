//! Reports the keys that a serializable transaction reads and writes to PostgreSQL's conflict detection.
//!
//! A key is represented by a page number of the heap. The number is beyond the first 16 TB, so it is not a page with rows.

use pgrx::pg_sys::{self, BlockNumber, TransactionId};

use super::snapshot::RegisteredSnapshot;
use super::visibility::is_xid_before;
use crate::ffi;
use crate::pg::relation::Relation;

fn to_pseudo_page(hash: u64) -> BlockNumber {
    (hash as u32 | 1 << 31).min(pg_sys::InvalidBlockNumber - 1)
}

/// Takes a predicate lock on the key with `hash`, or on the whole table for `None`.
pub fn track_read(heap: &Relation, snapshot: &RegisteredSnapshot, hash: Option<u64>) {
    // SAFETY: `heap` is open. Both functions only read `snapshot`, and use the page number only in a lock tag.
    unsafe {
        match hash {
            Some(hash) => ffi!(PredicateLockPage(heap.as_ptr(), to_pseudo_page(hash), snapshot.as_ptr())),
            None => ffi!(PredicateLockRelation(heap.as_ptr(), snapshot.as_ptr())),
        }
    }
}

/// Records a conflict with each transaction that has a predicate lock on the key with `hash`.
pub fn track_write(heap: &Relation, hash: u64) {
    // SAFETY: `heap` is open, the TID is optional, and the page number is used only in a lock tag.
    unsafe { ffi!(CheckForSerializableConflictIn(heap.as_ptr(), std::ptr::null_mut(), to_pseudo_page(hash))) };
}

/// Records a conflict with the transaction or subtransaction `xid`, whose write `snapshot` does not show.
pub fn track_unseen_write(heap: &Relation, snapshot: &RegisteredSnapshot, xid: TransactionId) {
    let has_ended_before_snapshot = |xid| is_xid_before(xid, snapshot.data().xmin);
    if has_ended_before_snapshot(xid) {
        return;
    }
    // SAFETY: `pg_subtrans` still has `xid`, which does not precede the `xmin` of a registered snapshot.
    let top_level_xid = unsafe { ffi!(SubTransGetTopmostTransaction(xid)) };
    if !has_ended_before_snapshot(top_level_xid) {
        // SAFETY: `heap` is open, `top_level_xid` is valid, and the function only reads `snapshot`.
        unsafe { ffi!(CheckForSerializableConflictOut(heap.as_ptr(), top_level_xid, snapshot.as_ptr())) };
    }
}
