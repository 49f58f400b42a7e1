//! The `RowStore` that a filter table's writer uses: partition locks, transaction waits, inserts and deletes.

use std::ptr::null_mut;

use pg_sketch_core::table::{NewRow, RowId, RowReader, RowStore, ScanControl, ScanSnapshot, ScannedRow};
use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys;

use super::advisory_lock::AdvisoryLock;
use super::cache::CacheValidityKey;
use super::modify::{DeleteResult, ModifyState};
use super::reader::HeapRowReader;
use super::reentrancy::RowWriteGuard;
use super::snapshot::increment_command_counter;
use super::tuple::{TupleFetcher, VarlenaColumn};
use super::{direct_write, free_space, serializable};
use crate::ffi;
use crate::pg::ffi::{generate_random_bits, run_unless_unwinding};
use crate::pg::varlena;

/// The tuple header, the key columns and the length word of `detail`.
const TUPLE_OVERHEAD_BYTES: usize = 24 + 16 + 4;

/// Fields are dropped in declaration order, so `modify_state` is dropped before `reader` closes the table.
pub struct HeapRowStore<'m> {
    /// Created by the first write that needs the executor, because inserting a key that is already present writes no row.
    modify_state: Option<ModifyState>,
    partition_lock: Option<AdvisoryLock>,
    reader: HeapRowReader<'m>,
    validity_key: &'m mut CacheValidityKey,
}

impl<'m> HeapRowStore<'m> {
    /// # Safety
    /// `delete_row` receives only the ids of rows that are visible under the current partition lock, and `insert_row`
    /// receives only filters of the table's filter type.
    pub(super) unsafe fn new(reader: HeapRowReader<'m>, validity_key: &'m mut CacheValidityKey) -> Self {
        Self { modify_state: None, partition_lock: None, reader, validity_key }
    }

    /// Runs `write` with the snapshot of the partition lock as the active snapshot.
    fn write_with_executor<T>(&mut self, write: impl FnOnce(&ModifyState) -> T) -> T {
        // SAFETY: the table, which `self.reader` owns, outlives `self.modify_state` by the order of the fields.
        let state = self.modify_state.get_or_insert_with(|| unsafe { ModifyState::new(self.reader.table()) });
        let _guard = RowWriteGuard::new(self.reader.table().heap());
        self.reader.latest_snapshot().run_as_active(|| write(state))
    }

    fn suppressed_by_trigger_error(&self) -> Error {
        let message = format!("writes to the filter table {} have no effect", self.get_table_name());
        Error::new(ErrorKind::WrongObject, message).with_hint("Drop the trigger that discards them.")
    }
}

fn concurrent_change_error() -> Error {
    Error::new(ErrorKind::Conflict, "a row of the filter table was changed by another statement")
}

impl Drop for HeapRowStore<'_> {
    fn drop(&mut self) {
        run_unless_unwinding(|| self.unlock_partition());
    }
}

impl RowReader for HeapRowStore<'_> {
    fn scan_nodes(
        &mut self,
        snapshot: ScanSnapshot,
        slot: i32,
        nodes: &[i32],
        visit: impl FnMut(ScannedRow) -> Result<ScanControl>,
    ) -> Result<()> {
        self.reader.scan_nodes(snapshot, slot, nodes, visit)
    }

    fn find_next_slot(&mut self, slot: i32) -> Result<Option<i32>> {
        self.reader.find_next_slot(slot)
    }

    fn is_serializable(&self) -> bool {
        self.reader.is_serializable()
    }

    fn track_read(&mut self, hash: Option<u64>) {
        self.reader.track_read(hash);
    }

    fn track_unseen_write(&mut self, xid: u32) {
        self.reader.track_unseen_write(xid);
    }

    fn get_table_name(&self) -> String {
        self.reader.get_table_name()
    }

    fn get_disk_bytes(&self) -> u64 {
        self.reader.get_disk_bytes()
    }
}

impl<'m> RowStore<'m> for HeapRowStore<'m> {
    fn lock_partition(&mut self, partition: i32) {
        self.partition_lock = Some(AdvisoryLock::acquire(self.reader.table().heap().oid(), partition as u32));
        // The snapshot is taken after the lock, so it accounts for every writer that has held the lock.
        self.reader.refresh_latest_snapshot();
    }

    fn unlock_partition(&mut self) {
        if let Some(partition_lock) = self.partition_lock.take() {
            partition_lock.release();
            increment_command_counter();
            // The executor can run a trigger or a default that changes the table without the cache.
            if self.modify_state.is_none() {
                self.validity_key.advance_command_id();
            }
        }
    }

    fn unlock_and_wait(&mut self, xid: u32) {
        self.unlock_partition();
        // SAFETY: `xid` is another transaction's, from a `Concurrent` row. With `XLTW_None`, the relation and the TID
        // may be null.
        unsafe { ffi!(XactLockTableWait(xid.into(), null_mut(), null_mut(), pg_sys::XLTW_Oper::XLTW_None)) };
    }

    fn has_aborted(&self, xid: u32) -> bool {
        // SAFETY: the commit log still has `xid`, which is running in the registered latest snapshot.
        unsafe { ffi!(TransactionIdDidAbort(xid.into())) }
    }

    fn get_sole_writer_epoch(&self) -> Option<u64> {
        self.reader.latest_snapshot().get_next_xid_if_sole_writer()
    }

    fn get_current_xid(&mut self) -> u32 {
        // SAFETY: an SQL function runs inside a transaction. The call raises an error where no id can be assigned.
        unsafe { ffi!(GetCurrentTransactionId()) }.into()
    }

    fn get_storage_id(&self) -> u32 {
        self.reader.table().heap().get_file_number().to_u32()
    }

    fn generate_random_bits(&mut self) -> u32 {
        generate_random_bits()
    }

    fn track_write(&mut self, hash: u64) {
        serializable::track_write(self.reader.table().heap(), hash);
    }

    fn insert_row(&mut self, NewRow { key, filter, detail }: NewRow<'m>) -> Result<RowId> {
        let (table, allocator) = (self.reader.table(), self.reader.allocator());
        let value_len = filter.as_ref().map_or(0, |filter| filter.len()) + detail.len();
        free_space::select_target_block(table.heap(), TUPLE_OVERHEAD_BYTES + value_len);
        let filter = filter.map(|filter| varlena::into_datum(filter, allocator));
        let detail = varlena::into_datum(detail, allocator);
        let row_id = if table.descriptor().can_write_directly && key.slot < 0 {
            // SAFETY: `detail` is a `bytea`, and `filter` has the table's filter type, by the contract of `new`.
            Some(unsafe { direct_write::insert_row(table, key, filter, detail) })
        } else {
            let columns = table.descriptor().columns;
            let values = [
                (columns.slot, key.slot.into()),
                (columns.node, key.node.into()),
                (columns.seq, key.seq.into()),
                (columns.detail, detail),
            ];
            let values = values.into_iter().chain(filter.map(|filter| (columns.filter, filter)));
            // SAFETY: `write_with_executor` provides an active snapshot. `TableDescriptor` verified the types of
            // `columns`, and `filter` has the table's filter type, by the contract of `new`.
            self.write_with_executor(|state| unsafe { state.insert_row(values) })
        };
        for datum in filter.into_iter().chain([detail]) {
            // SAFETY: `into_datum` returned `datum` as a whole palloc chunk, which the insert has copied.
            unsafe { ffi!(pfree(datum.cast_mut_ptr())) };
        }
        row_id.ok_or_else(|| self.suppressed_by_trigger_error())
    }

    fn read_detail(&mut self, row_id: RowId, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let mut fetcher = TupleFetcher::new(self.reader.table());
        let [_, mut detail] = fetcher.fetch_row(row_id).ok_or_else(concurrent_change_error)?.get_columns();
        read(detail.as_mut().map(VarlenaColumn::detoast_bytes).unwrap_or_default())
    }

    fn delete_row(&mut self, row_id: RowId) -> Result<()> {
        if self.reader.table().descriptor().can_write_directly {
            // SAFETY: the partition lock's registered snapshot shows the row of `row_id`, by the contract of `new`.
            unsafe { direct_write::delete_row(self.reader.table(), row_id) };
            return Ok(());
        }
        // SAFETY: the partition lock's snapshot is active, and shows the row of `row_id` by the contract of `new`.
        match self.write_with_executor(|state| unsafe { state.delete_row(row_id) }) {
            DeleteResult::Deleted => Ok(()),
            DeleteResult::ConcurrentlyModified => Err(concurrent_change_error()),
            DeleteResult::SuppressedByTrigger => Err(self.suppressed_by_trigger_error()),
        }
    }
}
