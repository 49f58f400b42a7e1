//! The database operations that a filter table requires.

use crate::format::SerializedValue;
use crate::{Error, ErrorKind, Result};

/// A row's primary key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    pub slot: i32,
    pub node: i32,
    pub seq: i64,
}

impl RowKey {
    #[cold]
    pub(super) fn corruption_error(self, detail: impl Into<String>) -> Error {
        let Self { slot, node, seq } = self;
        Error::new(ErrorKind::Corrupted, format!("filter table row (slot {slot}, node {node}, seq {seq}) is corrupted"))
            .with_detail(detail)
    }
}

/// A row's physical location, which only the `RowStore` interprets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowId(pub [u16; 3]);

/// The snapshot by which a scan classifies rows. Both show every earlier write of the current transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanSnapshot {
    /// The snapshot that a query of the current transaction would use.
    Transaction,
    /// Shows every transaction that had committed when [`RowStore::lock_partition`] returned.
    Latest,
}

/// A row's MVCC status in the snapshot of a scan. Transaction ids are those of subtransactions, where there are any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowVisibility {
    /// Visible, and inserted by another transaction.
    Committed,
    /// Visible, and inserted by the current transaction under this id.
    Own(u32),
    /// Only in a `Latest` scan: visible, but deleted or locked by another transaction, so a delete would wait or fail.
    Locked,
    /// Only in a `Latest` scan: visible, but not in the snapshot that the transaction uses for all its statements. This
    /// takes precedence over `Locked`.
    CommittedAfterSnapshot,
    /// Inserted by this other transaction, which has not aborted, and which the snapshot does not show as committed.
    /// The row may have been deleted since.
    Concurrent(u32),
    /// Deleted, or inserted by a transaction that has aborted.
    Dead,
}

impl RowVisibility {
    pub fn is_visible(self) -> bool {
        !matches!(self, Self::Concurrent(_) | Self::Dead)
    }
}

pub struct ScannedRow<'r> {
    pub id: RowId,
    pub key: RowKey,
    pub visibility: RowVisibility,
    /// `None` if the column is NULL, or if the row is not visible.
    pub filter: Option<&'r [u8]>,
    /// Empty if the column is NULL, or if the row is `Dead`.
    pub detail: &'r [u8],
}

pub struct NewRow<'m> {
    pub key: RowKey,
    pub filter: Option<SerializedValue<'m>>,
    pub detail: SerializedValue<'m>,
}

/// The result of a scan's callback.
#[derive(Clone, Copy, Debug)]
pub enum ScanControl {
    Continue,
    /// Skips the rows of the current node whose `seq` is less than this value.
    SkipTo(i64),
    /// As `SkipTo`, where a row probably has this `seq` and the callback will then skip again.
    SkipToRow(i64),
}

pub trait RowReader {
    /// Calls `visit` for the rows of `slot` whose node is in `nodes`, which is in ascending order, in the order of their
    /// keys. A row that no transaction can see any more may be left out. The scan takes no predicate lock.
    fn scan_nodes(
        &mut self,
        snapshot: ScanSnapshot,
        slot: i32,
        nodes: &[i32],
        visit: impl FnMut(ScannedRow) -> Result<ScanControl>,
    ) -> Result<()>;

    /// Returns the first slot after `slot` that has a row in the transaction's snapshot.
    fn find_next_slot(&mut self, slot: i32) -> Result<Option<i32>>;

    /// Whether the transaction is serializable. Only then are the methods that track reads and writes called.
    fn is_serializable(&self) -> bool;

    /// Takes a predicate lock on the key with this hash, or on the whole table for `None`.
    fn track_read(&mut self, hash: Option<u64>);

    /// Reports that the transaction has read a key without seeing the write of the `Concurrent` transaction `xid`.
    fn track_unseen_write(&mut self, xid: u32);

    /// The table's name, quoted for an error message.
    fn get_table_name(&self) -> String;

    /// The size of the table and its indexes.
    fn get_disk_bytes(&self) -> u64;
}

pub trait RowStore<'m>: RowReader {
    /// Excludes other writers from `partition` until it is unlocked or an error occurs. One is locked at a time.
    fn lock_partition(&mut self, partition: i32);

    fn unlock_partition(&mut self);

    /// Unlocks the partition, and then waits until transaction `xid` commits or rolls back.
    fn unlock_and_wait(&mut self, xid: u32);

    /// Whether `xid`, which a scan under the current lock has reported as `Concurrent`, has rolled back since.
    fn has_aborted(&self, xid: u32) -> bool;

    /// Returns `None` if another transaction may have had an id when the partition was locked. Between two calls that
    /// return the same `Some`, no other transaction has had an id, so none has written or locked a row.
    fn get_sole_writer_epoch(&self) -> Option<u64>;

    /// The id under which `insert_row` now inserts. This assigns one if need be.
    fn get_current_xid(&mut self) -> u32;

    /// Identifies the table's storage. A copy of the table, and the table after `TRUNCATE`, have another value.
    fn get_storage_id(&self) -> u32;

    /// Returns random bits.
    fn generate_random_bits(&mut self) -> u32;

    /// Reports a write of the key with this hash to the holders of predicate locks. This follows `insert_row`.
    fn track_write(&mut self, hash: u64);

    fn insert_row(&mut self, row: NewRow<'m>) -> Result<RowId>;

    /// Passes the column `detail` of a row to `read`. A scan under the current lock has found the row visible.
    fn read_detail(&mut self, row_id: RowId, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()>;

    /// Deletes a row that a scan under the current lock has found visible, or a live row of the current transaction.
    fn delete_row(&mut self, row_id: RowId) -> Result<()>;
}
