//! MVCC snapshots, and the transaction state that determines what they show.

use pgrx::pg_sys;

use crate::ffi;
use crate::pg::ffi::run_unless_unwinding;
use crate::pg::server;

/// A registered MVCC snapshot. `VACUUM` retains the rows that are visible to it.
pub struct RegisteredSnapshot {
    registered: pg_sys::Snapshot,
    /// A shallow copy, whose `curcid` can differ. A repeatable read transaction shares `registered` with its queries.
    data: pg_sys::SnapshotData,
}

impl RegisteredSnapshot {
    /// Returns the snapshot that a new query would use. A parallel query cannot take a new snapshot, but also
    /// writes nothing, so its active snapshot is used.
    pub fn from_transaction() -> Self {
        // SAFETY: an SQL function runs inside a transaction, and a parallel query has an active snapshot. So both
        // branches return the MVCC snapshot that `register` requires.
        unsafe {
            let is_parallel = ffi!(IsInParallelMode());
            Self::register(if is_parallel { ffi!(GetActiveSnapshot()) } else { ffi!(GetTransactionSnapshot()) })
        }
    }

    /// Returns a snapshot that shows every committed transaction, at any isolation level.
    pub fn from_latest() -> Self {
        // SAFETY: an SQL function runs inside a transaction, where `GetLatestSnapshot` returns an MVCC snapshot.
        unsafe { Self::register(ffi!(GetLatestSnapshot())) }
    }

    /// # Safety
    /// `snapshot` points to a valid MVCC snapshot.
    unsafe fn register(snapshot: pg_sys::Snapshot) -> Self {
        // SAFETY: `snapshot` is an MVCC snapshot, by this function's contract. The registration keeps `registered`
        // allocated, with the arrays that `data` points to.
        unsafe {
            let registered = ffi!(RegisterSnapshot(snapshot));
            Self { registered, data: *registered }
        }
    }

    /// Makes the snapshot show every write of the current transaction, including those that are yet to be made.
    pub fn with_all_own_writes(mut self) -> Self {
        self.data.curcid = pg_sys::CommandId::MAX;
        self
    }

    pub fn data(&self) -> &pg_sys::SnapshotData {
        &self.data
    }

    /// The pointer is only for functions that neither modify nor retain the snapshot.
    pub fn as_ptr(&self) -> pg_sys::Snapshot {
        (&raw const self.data).cast_mut()
    }

    /// Returns the next transaction id to be assigned, unless another transaction has had an id since the snapshot was
    /// taken.
    pub fn get_next_xid_if_sole_writer(&self) -> Option<u64> {
        /// Limits the cost of the check in a transaction with many subtransactions.
        const MAX_CHECKED_XID_COUNT: u32 = 16;
        // A snapshot lists the ids of other transactions before `xmax`, and does not cover the later ids.
        if self.data.xcnt > 0 || self.data.takenDuringRecovery {
            return None;
        }
        let (xmax, next_xid) = (self.data.xmax.into_inner(), server::ReadNextFullTransactionId().value);
        let later_xid_count = (next_xid as u32).wrapping_sub(xmax);
        let is_own = |offset| server::TransactionIdIsCurrentTransactionId(xmax.wrapping_add(offset).into());
        (later_xid_count <= MAX_CHECKED_XID_COUNT && (0..later_xid_count).all(is_own)).then_some(next_xid)
    }

    /// Runs `operation` with a copy of this snapshot, at the current command, as the active snapshot.
    pub fn run_as_active<T>(&self, operation: impl FnOnce() -> T) -> T {
        // SAFETY: `self.registered` is an MVCC snapshot. The pushed copy is unshared, so its command id may be updated.
        unsafe {
            ffi!(PushCopiedSnapshot(self.registered));
            ffi!(UpdateActiveSnapshotCommandId());
        }
        let result = operation();
        // SAFETY: the top of the stack is the snapshot that was pushed above. After an error, the abort pops it.
        unsafe { ffi!(PopActiveSnapshot()) };
        result
    }
}

impl Drop for RegisteredSnapshot {
    fn drop(&mut self) {
        // SAFETY: `register` registered `self.registered` once, and only this destructor unregisters it.
        run_unless_unwinding(|| unsafe { ffi!(UnregisterSnapshot(self.registered)) });
    }
}

/// Returns the transaction's isolation level, as one of the `XACT_*` constants.
pub fn get_isolation_level() -> u32 {
    server::get_isolation_level() as u32
}

/// Makes the rows that the transaction has written visible to its later snapshots.
pub fn increment_command_counter() {
    server::CommandCounterIncrement();
}
