//! An in-memory table with PostgreSQL's MVCC rules, and the transactions of its sessions.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use pg_sketch_core::table::{RowKey, RowVisibility};

pub type Xid = u32;
pub type SessionId = usize;
/// A value of the logical clock. A snapshot shows the transactions that committed at that value or earlier.
pub type Instant = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Isolation {
    #[default]
    ReadCommitted,
    RepeatableRead,
    /// Uses the code paths of `SERIALIZABLE`, but the database detects no dependencies.
    Serializable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum XidStatus {
    InProgress(SessionId),
    Committed(Instant),
    Aborted(Instant),
}

#[derive(Clone)]
pub struct StoredRow {
    pub key: RowKey,
    pub filter: Option<Rc<[u8]>>,
    pub detail: Rc<[u8]>,
    pub xmin: Xid,
    pub xmax: Option<Xid>,
    /// The transaction that holds a row lock, as after `SELECT ... FOR UPDATE`.
    pub locker: Option<Xid>,
}

#[derive(Clone, Default)]
pub struct Session {
    pub isolation: Isolation,
    /// The snapshot of every statement, unless the transaction is `READ COMMITTED`.
    pub snapshot: Option<Instant>,
    /// The snapshot of a call that is in progress. No other session ends the transaction during the call.
    pub call_snapshot: Option<Instant>,
    /// Changes whenever a transaction or a subtransaction of the session begins or ends.
    pub subtransaction_id: u64,
    /// The ids of the transaction and its subtransactions that have not aborted.
    xids: Vec<Xid>,
    current_xid: Option<Xid>,
    /// The length of `xids` at each savepoint.
    savepoints: Vec<usize>,
}

pub struct Database {
    pub rng: Rng,
    pub storage_id: u32,
    /// The second part of a key is the row's location.
    pub rows: BTreeMap<(RowKey, u32), StoredRow>,
    pub row_keys: Vec<RowKey>,
    pub sessions: Vec<Session>,
    pub clock: Instant,
    xid_statuses: Vec<XidStatus>,
    /// The number of rows that scans have passed to their callbacks.
    pub visited_row_count: usize,
}

impl Database {
    pub const SESSION_COUNT: usize = 32;

    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            storage_id: rng.u32(..),
            rng,
            rows: BTreeMap::new(),
            row_keys: Vec::new(),
            sessions: vec![Session::default(); Self::SESSION_COUNT],
            clock: 0,
            xid_statuses: Vec::new(),
            visited_row_count: 0,
        }
    }

    /// A session that has not called this function is in a `READ COMMITTED` transaction.
    pub fn begin(&mut self, session: SessionId, isolation: Isolation) {
        assert!(!self.has_transaction(session), "session {session} is already in a transaction");
        let snapshot = (isolation != Isolation::ReadCommitted).then_some(self.clock);
        self.reset_session(session);
        (self.sessions[session].isolation, self.sessions[session].snapshot) = (isolation, snapshot);
    }

    /// Returns the ids of the transaction that the session had.
    fn reset_session(&mut self, session: SessionId) -> Vec<Xid> {
        let subtransaction_id = self.sessions[session].subtransaction_id + 1;
        std::mem::replace(&mut self.sessions[session], Session { subtransaction_id, ..Session::default() }).xids
    }

    pub fn has_transaction(&self, session: SessionId) -> bool {
        self.sessions[session].snapshot.is_some() || !self.sessions[session].xids.is_empty()
    }

    pub fn commit(&mut self, session: SessionId) {
        let xids = self.reset_session(session);
        self.end_xids(xids, XidStatus::Committed);
    }

    pub fn abort(&mut self, session: SessionId) {
        let xids = self.reset_session(session);
        self.end_xids(xids, XidStatus::Aborted);
    }

    pub fn create_savepoint(&mut self, session: SessionId) {
        let session = &mut self.sessions[session];
        session.savepoints.push(session.xids.len());
        session.current_xid = None;
        session.subtransaction_id += 1;
    }

    /// Rolls back to the newest savepoint and releases it. Aborts a transaction that has no savepoint.
    pub fn roll_back_to_savepoint(&mut self, session: SessionId) {
        let Some(xid_count) = self.sessions[session].savepoints.pop() else { return self.abort(session) };
        let xids = self.sessions[session].xids.split_off(xid_count);
        self.sessions[session].current_xid = self.sessions[session].xids.last().copied();
        self.sessions[session].subtransaction_id += 1;
        self.end_xids(xids, XidStatus::Aborted);
    }

    /// Commits, aborts or rolls back to a savepoint.
    pub fn end_randomly(&mut self, session: SessionId) {
        match self.rng.u8(..8) {
            0 => self.abort(session),
            1..4 if !self.sessions[session].savepoints.is_empty() => self.roll_back_to_savepoint(session),
            _ => self.commit(session),
        }
    }

    fn end_xids(&mut self, xids: Vec<Xid>, to_status: fn(Instant) -> XidStatus) {
        self.clock += 1;
        xids.into_iter().for_each(|xid| self.xid_statuses[xid as usize] = to_status(self.clock));
    }

    pub fn assign_xid(&mut self, session: SessionId) -> Xid {
        let Session { current_xid, xids, .. } = &mut self.sessions[session];
        *current_xid.get_or_insert_with(|| {
            xids.push(self.xid_statuses.len() as Xid);
            self.xid_statuses.push(XidStatus::InProgress(session));
            self.xid_statuses.len() as Xid - 1
        })
    }

    /// Returns `None` if a transaction of another session was in progress at `snapshot`, or has begun since.
    pub fn get_next_xid_if_sole_writer(&self, session: SessionId, snapshot: Instant) -> Option<Xid> {
        let is_concurrent = |status: &XidStatus| match *status {
            XidStatus::InProgress(owner) => owner != session,
            XidStatus::Committed(instant) | XidStatus::Aborted(instant) => instant > snapshot,
        };
        (!self.xid_statuses.iter().rev().any(is_concurrent)).then_some(self.xid_statuses.len() as Xid)
    }

    pub fn get_status(&self, xid: Xid) -> XidStatus {
        self.xid_statuses[xid as usize]
    }

    pub fn has_aborted(&self, xid: Xid) -> bool {
        matches!(self.get_status(xid), XidStatus::Aborted(_))
    }

    /// The snapshot that the next statement of `session` uses.
    pub fn get_snapshot(&self, session: SessionId) -> Instant {
        self.sessions[session].snapshot.unwrap_or(self.clock)
    }

    pub fn is_xid_visible(&self, xid: Xid, session: SessionId, snapshot: Instant) -> bool {
        match self.get_status(xid) {
            XidStatus::InProgress(owner) => owner == session,
            XidStatus::Committed(instant) => instant <= snapshot,
            XidStatus::Aborted(_) => false,
        }
    }

    /// The status of `row` in a `Transaction` scan.
    pub fn get_visibility(&self, row: &StoredRow, session: SessionId, snapshot: Instant) -> RowVisibility {
        if self.has_aborted(row.xmin) {
            RowVisibility::Dead
        } else if !self.is_xid_visible(row.xmin, session, snapshot) {
            RowVisibility::Concurrent(row.xmin)
        } else if row.xmax.is_some_and(|xmax| self.is_xid_visible(xmax, session, snapshot)) {
            RowVisibility::Dead
        } else if self.get_status(row.xmin) == XidStatus::InProgress(session) {
            RowVisibility::Own(row.xmin)
        } else {
            RowVisibility::Committed
        }
    }

    /// The status of `row` in a `Latest` scan.
    pub fn get_latest_visibility(&self, row: &StoredRow, session: SessionId, snapshot: Instant) -> RowVisibility {
        match self.get_visibility(row, session, snapshot) {
            RowVisibility::Committed if !self.is_xid_visible(row.xmin, session, self.get_snapshot(session)) => {
                RowVisibility::CommittedAfterSnapshot
            }
            RowVisibility::Committed if !self.can_delete(row, session) => RowVisibility::Locked,
            visibility => visibility,
        }
    }

    /// Whether a delete of the visible `row` neither waits nor fails.
    pub fn can_delete(&self, row: &StoredRow, session: SessionId) -> bool {
        let is_other_transaction =
            |xid| matches!(self.get_status(xid), XidStatus::InProgress(owner) if owner != session);
        row.xmax.is_none_or(|xmax| self.has_aborted(xmax)) && !row.locker.is_some_and(is_other_transaction)
    }

    /// Whether an insert of `key` would violate the primary key, or wait to find out.
    pub fn has_key_conflict(&self, key: RowKey, session: SessionId) -> bool {
        let mut rows = self.rows.range((key, 0)..=(key, u32::MAX));
        rows.any(|(_, row)| self.get_visibility(row, session, self.clock) != RowVisibility::Dead)
    }

    /// Returns the location of the row.
    pub fn insert_row(&mut self, session: SessionId, key: RowKey, filter: Option<&[u8]>, detail: &[u8]) -> u32 {
        assert!(!self.has_key_conflict(key, session), "{key:?} violates the primary key");
        let (xmin, location) = (self.assign_xid(session), self.row_keys.len() as u32);
        let row =
            StoredRow { key, filter: filter.map(Rc::from), detail: detail.into(), xmin, xmax: None, locker: None };
        self.row_keys.push(key);
        self.rows.insert((key, location), row);
        location
    }

    pub fn lock_random_row(&mut self, session: SessionId) {
        let is_lockable =
            |row: &StoredRow| self.get_latest_visibility(row, session, self.clock) == RowVisibility::Committed;
        let keys: Vec<_> = self.rows.iter().filter(|(_, row)| is_lockable(row)).map(|(&key, _)| key).collect();
        if let Some(key) = self.rng.choice(keys) {
            self.rows.get_mut(&key).unwrap().locker = Some(self.assign_xid(session));
        }
    }

    /// Removes the rows that were deleted before every snapshot, and those of aborted transactions.
    pub fn vacuum(&mut self) {
        let snapshots = self.sessions.iter().flat_map(|session| [session.snapshot, session.call_snapshot]);
        let horizon = snapshots.flatten().min().unwrap_or(self.clock);
        let mut rows = std::mem::take(&mut self.rows);
        let is_before_horizon =
            |xid| matches!(self.get_status(xid), XidStatus::Committed(instant) if instant <= horizon);
        rows.retain(|_, row| !self.has_aborted(row.xmin) && !row.xmax.is_some_and(is_before_horizon));
        self.rows = rows;
    }

    /// The rows that a dump would have.
    pub fn get_committed_rows(&self) -> Vec<StoredRow> {
        let is_committed = |row: &&StoredRow| self.get_visibility(row, SessionId::MAX, self.clock).is_visible();
        self.rows.values().filter(is_committed).cloned().collect()
    }
}
