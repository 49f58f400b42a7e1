//! Classifies a heap tuple by its visibility among concurrent transactions.

use pg_sketch_core::table::RowVisibility;
use pgrx::pg_sys::{self, TransactionId};

use super::snapshot::RegisteredSnapshot;
use crate::ffi;
use crate::pg::server;

/// The snapshots by which a scan classifies its rows.
#[derive(Clone, Copy)]
pub enum RowClassifier<'s> {
    Transaction(&'s RegisteredSnapshot),
    /// `transaction` is `Some` if the transaction uses one snapshot for all of its statements.
    Latest {
        latest: &'s RegisteredSnapshot,
        transaction: Option<&'s RegisteredSnapshot>,
    },
}

/// Compares two transaction ids of which neither is one of the special values.
pub fn is_xid_before(xid: TransactionId, other_xid: TransactionId) -> bool {
    (xid.into_inner().wrapping_sub(other_xid.into_inner()) as i32) < 0
}

impl RowClassifier<'_> {
    /// `tuple` has just passed the test of a non-vacuumable snapshot, so its inserter had not aborted.
    pub fn classify_tuple(self, tuple: &LockedTuple) -> RowVisibility {
        let (snapshot, older_snapshot) = match self {
            Self::Transaction(snapshot) => (snapshot, None),
            Self::Latest { latest, transaction } => (latest, transaction),
        };
        let has_xmax = !tuple.has_flag(pg_sys::HEAP_XMAX_INVALID);
        if !has_xmax && tuple.is_committed_before(older_snapshot.unwrap_or(snapshot).data().xmin) {
            return RowVisibility::Committed;
        }
        let is_own = tuple.is_own();
        if !tuple.is_visible_to(snapshot) {
            let is_concurrent = !is_own && tuple.is_inserter_running_in(snapshot);
            if is_concurrent { RowVisibility::Concurrent(tuple.xmin.into()) } else { RowVisibility::Dead }
        } else if is_own {
            RowVisibility::Own(tuple.xmin.into())
        } else if older_snapshot.is_some_and(|snapshot| tuple.is_inserter_running_in(snapshot)) {
            RowVisibility::CommittedAfterSnapshot
        } else if has_xmax && matches!(self, Self::Latest { .. }) && !tuple.can_delete() {
            RowVisibility::Locked
        } else {
            RowVisibility::Committed
        }
    }
}

/// A tuple whose page is pinned and share-locked, as the visibility functions require.
pub struct LockedTuple {
    tuple: pg_sys::HeapTuple,
    buffer: pg_sys::Buffer,
    xmin: TransactionId,
    infomask: u32,
}

impl LockedTuple {
    /// # Safety
    /// `tuple` is on the page of `buffer`. While the result exists, `tuple` is valid and `buffer` is pinned and locked.
    pub unsafe fn new(tuple: pg_sys::HeapTuple, buffer: pg_sys::Buffer) -> Self {
        // SAFETY: the page of `tuple` is locked, and a header on a page uses the union's `t_heap` variant.
        let (xmin, infomask) = unsafe { ((*(*tuple).t_data).t_choice.t_heap.t_xmin, (*(*tuple).t_data).t_infomask) };
        Self { tuple, buffer, xmin, infomask: infomask.into() }
    }

    fn has_flag(&self, flag: u32) -> bool {
        self.infomask & flag == flag
    }

    /// The `xmin` of a frozen tuple is meaningless.
    fn is_frozen(&self) -> bool {
        self.has_flag(pg_sys::HEAP_XMIN_FROZEN) || self.xmin.into_inner() < TransactionId::FIRST_NORMAL.into_inner()
    }

    /// Whether the hint bits show that a transaction before `xid` inserted the tuple and committed.
    fn is_committed_before(&self, xid: TransactionId) -> bool {
        self.is_frozen() || (self.has_flag(pg_sys::HEAP_XMIN_COMMITTED) && is_xid_before(self.xmin, xid))
    }

    fn is_own(&self) -> bool {
        !self.has_flag(pg_sys::HEAP_XMIN_COMMITTED) && server::TransactionIdIsCurrentTransactionId(self.xmin)
    }

    fn is_inserter_running_in(&self, snapshot: &RegisteredSnapshot) -> bool {
        // SAFETY: `snapshot` is an MVCC snapshot, which the function only reads.
        !self.is_frozen() && unsafe { ffi!(XidInMVCCSnapshot(self.xmin, snapshot.as_ptr())) }
    }

    fn is_visible_to(&self, snapshot: &RegisteredSnapshot) -> bool {
        // SAFETY: `self.tuple` is on the locked page of `self.buffer`, and the function only reads an MVCC `snapshot`.
        unsafe { ffi!(HeapTupleSatisfiesVisibility(self.tuple, snapshot.as_ptr(), self.buffer)) }
    }

    /// Returns whether deleting this visible tuple would neither wait nor fail.
    fn can_delete(&self) -> bool {
        let command_id = pg_sys::CommandId::MAX;
        // SAFETY: `self.tuple` is on the locked page of `self.buffer`.
        unsafe { ffi!(HeapTupleSatisfiesUpdate(self.tuple, command_id, self.buffer)) == pg_sys::TM_Result::TM_Ok }
    }
}
