//! The `RowStore` of one call on a `Database`. It panics if the call breaks a rule of `core/src/table/storage.rs`.

use std::cell::RefCell;
use std::ops::Bound;

use pg_sketch_core::Result;
use pg_sketch_core::table::{
    NewRow, RowId, RowKey, RowReader, RowStore, RowVisibility, ScanControl, ScanSnapshot, ScannedRow,
};

use super::database::{Database, Instant, Isolation, SessionId, Xid};

/// What other sessions do during a call.
pub trait Scheduler {
    /// Called before each step of a scan.
    fn run_other_sessions(&self) {}

    /// Ends the transaction `xid`, or unwinds.
    fn wait_for_transaction(&self, xid: Xid) {
        panic!("unexpected wait for transaction {xid}");
    }

    /// Called when `partition` is unlocked with no wait. `snapshot` is the one of its `Latest` scans.
    fn record_unlock(&self, _partition: i32, _snapshot: Instant) {}
}

/// Runs no other session, and panics at a wait.
pub struct SerialScheduler;

impl Scheduler for SerialScheduler {}

pub struct MemoryStore<'d> {
    database: &'d RefCell<Database>,
    scheduler: &'d dyn Scheduler,
    session: SessionId,
    /// The locked partition, and the snapshot that was taken with the lock.
    lock: Option<(i32, Instant)>,
}

impl<'d> MemoryStore<'d> {
    pub fn new(database: &'d RefCell<Database>, session: SessionId, scheduler: &'d dyn Scheduler) -> Self {
        let snapshot = database.borrow().get_snapshot(session);
        database.borrow_mut().sessions[session].call_snapshot = Some(snapshot);
        Self { database, scheduler, session, lock: None }
    }

    fn get_call_snapshot(&self) -> Instant {
        self.database.borrow().sessions[self.session].call_snapshot.expect("a call is in progress")
    }

    fn get_lock(&self) -> (i32, Instant) {
        self.lock.expect("a partition must be locked")
    }

    fn check_is_locked(&self, key: RowKey) {
        let partition = if key.slot < -1 { key.node >> (4 * (-2 - key.slot)) } else { -1 };
        assert_eq!(self.get_lock().0, partition, "{key:?} is not in the locked partition");
    }

    /// Returns the key in `Database::rows` of a row that must be visible under the current lock.
    fn locate_row(&self, RowId([high, low, _]): RowId) -> (RowKey, u32) {
        let (database, location) = (self.database.borrow(), u32::from(high) << 16 | u32::from(low));
        let key = database.row_keys[location as usize];
        self.check_is_locked(key);
        let visibility = database.get_visibility(&database.rows[&(key, location)], self.session, self.get_lock().1);
        assert!(visibility.is_visible(), "{key:?} is {visibility:?}");
        (key, location)
    }
}

impl Drop for MemoryStore<'_> {
    fn drop(&mut self) {
        self.database.borrow_mut().sessions[self.session].call_snapshot = None;
    }
}

fn to_row_id(location: u32) -> RowId {
    RowId([(location >> 16) as u16, location as u16, 0])
}

impl RowReader for MemoryStore<'_> {
    fn scan_nodes(
        &mut self,
        snapshot: ScanSnapshot,
        slot: i32,
        nodes: &[i32],
        mut visit: impl FnMut(ScannedRow) -> Result<ScanControl>,
    ) -> Result<()> {
        assert!(nodes.is_sorted_by(|left, right| left < right), "nodes {nodes:?} are not in ascending order");
        for &node in nodes {
            let mut start = Bound::Included((RowKey { slot, node, seq: i64::MIN }, 0));
            let end = Bound::Included((RowKey { slot, node, seq: i64::MAX }, u32::MAX));
            loop {
                self.scheduler.run_other_sessions();
                let database = self.database.borrow();
                let Some((&(key, location), row)) = database.rows.range((start, end)).next() else { break };
                let visibility = match snapshot {
                    ScanSnapshot::Transaction => database.get_visibility(row, self.session, self.get_call_snapshot()),
                    ScanSnapshot::Latest => database.get_latest_visibility(row, self.session, self.get_lock().1),
                };
                let filter = row.filter.as_deref().filter(|_| visibility.is_visible());
                let detail = if visibility == RowVisibility::Dead { &[] } else { &*row.detail };
                start = match visit(ScannedRow { id: to_row_id(location), key, visibility, filter, detail })? {
                    ScanControl::SkipTo(seq) | ScanControl::SkipToRow(seq) if seq > key.seq => {
                        Bound::Included((RowKey { seq, ..key }, 0))
                    }
                    _ => Bound::Excluded((key, location)),
                };
                drop(database);
                self.database.borrow_mut().visited_row_count += 1;
            }
        }
        Ok(())
    }

    fn find_next_slot(&mut self, slot: i32) -> Result<Option<i32>> {
        let (database, snapshot) = (self.database.borrow(), self.get_call_snapshot());
        let mut rows = database.rows.values().filter(|row| row.key.slot > slot);
        Ok(rows.find(|row| database.get_visibility(row, self.session, snapshot).is_visible()).map(|row| row.key.slot))
    }

    fn is_serializable(&self) -> bool {
        self.database.borrow().sessions[self.session].isolation == Isolation::Serializable
    }

    fn track_read(&mut self, _hash: Option<u64>) {
        assert!(self.is_serializable());
    }

    fn track_unseen_write(&mut self, xid: u32) {
        assert!(self.is_serializable());
        assert!(!self.database.borrow().is_xid_visible(xid, self.session, self.get_call_snapshot()));
    }

    fn get_table_name(&self) -> String {
        "\"seen\"".to_owned()
    }

    fn get_disk_bytes(&self) -> u64 {
        self.database.borrow().rows.values().map(|row| row.detail.len() as u64).sum()
    }
}

impl<'m> RowStore<'m> for MemoryStore<'_> {
    fn lock_partition(&mut self, partition: i32) {
        assert_eq!(self.lock.replace((partition, self.database.borrow().clock)), None);
    }

    fn unlock_partition(&mut self) {
        let (partition, snapshot) = self.get_lock();
        self.lock = None;
        self.scheduler.record_unlock(partition, snapshot);
    }

    fn unlock_and_wait(&mut self, xid: u32) {
        assert!(self.lock.take().is_some());
        if !self.has_aborted(xid) {
            self.scheduler.wait_for_transaction(xid);
        }
    }

    fn has_aborted(&self, xid: u32) -> bool {
        self.database.borrow().has_aborted(xid)
    }

    fn get_sole_writer_epoch(&self) -> Option<u64> {
        self.database.borrow().get_next_xid_if_sole_writer(self.session, self.get_lock().1).map(u64::from)
    }

    fn get_current_xid(&mut self) -> u32 {
        self.database.borrow_mut().assign_xid(self.session)
    }

    fn get_storage_id(&self) -> u32 {
        self.database.borrow().storage_id
    }

    fn generate_random_bits(&mut self) -> u32 {
        self.database.borrow_mut().rng.u32(..)
    }

    fn track_write(&mut self, _hash: u64) {
        assert!(self.is_serializable());
    }

    fn insert_row(&mut self, row: NewRow<'m>) -> Result<RowId> {
        self.check_is_locked(row.key);
        let mut database = self.database.borrow_mut();
        Ok(to_row_id(database.insert_row(self.session, row.key, row.filter.as_deref(), &row.detail)))
    }

    fn read_detail(&mut self, row_id: RowId, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        read(&self.database.borrow().rows[&self.locate_row(row_id)].detail)
    }

    fn delete_row(&mut self, row_id: RowId) -> Result<()> {
        let (key, mut database) = (self.locate_row(row_id), self.database.borrow_mut());
        let row = &database.rows[&key];
        assert!(database.can_delete(row, self.session), "a delete of {key:?} would wait or fail");
        let snapshot = database.get_snapshot(self.session);
        assert!(database.is_xid_visible(row.xmin, self.session, snapshot), "{key:?} is newer than the snapshot");
        database.rows.get_mut(&key).unwrap().xmax = Some(database.assign_xid(self.session));
        Ok(())
    }
}
