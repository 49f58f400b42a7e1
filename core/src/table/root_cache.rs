//! Keeps a writer's copy of a root between the calls of a statement that writes a key for each row.
//!
//! While no other transaction has an id, only the writer changes the root, so the copy replaces the scan. Otherwise each
//! call scans the root to find every concurrent writer, and the cache saves two things. The rows behind a head of the
//! current transaction cannot change, so they are not fetched again. And every write to a partition adds a row to its
//! root, so if the other rows are the same as before, no other transaction has changed a descendant.

use super::chain::{ChainCursor, ConcurrentRows, NodeState};
use super::row::RowHeader;
use super::storage::{RowId, RowKey, RowStore, RowVisibility, ScanControl, ScanSnapshot, ScannedRow};
use crate::Result;
use crate::format::SerializedValue;
use crate::memory::{AllocVec, AllocatorRef};

struct CachedRow<'m> {
    id: RowId,
    key: RowKey,
    visibility: RowVisibility,
    header: RowHeader,
    detail: SerializedValue<'m>,
}

impl CachedRow<'_> {
    fn as_scanned_row(&self) -> ScannedRow<'_> {
        ScannedRow { id: self.id, key: self.key, visibility: self.visibility, filter: None, detail: &self.detail }
    }
}

/// What other transactions have done to a partition.
#[derive(Clone, Copy, PartialEq)]
pub enum PartitionStatus {
    /// Nothing, since the previous scan.
    Unchanged,
    Changed,
    /// One of them is in progress, and may have rows in the descendants.
    HasConcurrentWriter,
}

pub struct RootCache<'m> {
    /// Live rows in the order of their keys: those of the current transaction's chains, or all if `epoch` is `Some`.
    rows: AllocVec<'m, CachedRow<'m>>,
    /// The `RowStore::get_sole_writer_epoch` during which `rows` are the whole root.
    epoch: Option<u64>,
    /// The `seq` and the writer of each live row of the other chains.
    other_rows: AllocVec<'m, (i64, u32)>,
}

impl<'m> RootCache<'m> {
    pub fn new(allocator: AllocatorRef<'m>) -> Self {
        Self { rows: AllocVec::new_in(allocator), epoch: None, other_rows: AllocVec::new_in(allocator) }
    }

    /// Records the rows of the locked root in `root`, and passes the live ones to `visit`.
    pub fn read_root<'s>(
        &mut self,
        store: &mut impl RowStore<'s>,
        root: &mut NodeState,
        mut visit: impl FnMut(&ScannedRow, RowHeader) -> Result<()>,
    ) -> Result<PartitionStatus> {
        let epoch = store.get_sole_writer_epoch();
        if epoch.is_none() || epoch != self.epoch {
            self.epoch = None;
            let status = self.scan_root(store, root, epoch.is_some(), visit)?;
            self.epoch = epoch;
            return Ok(status);
        }
        root.has_cached_rows = true;
        for cached in &self.rows {
            let row = cached.as_scanned_row();
            root.record_row(&row, Some(cached.header));
            visit(&row, cached.header)?;
        }
        Ok(PartitionStatus::Unchanged)
    }

    fn scan_root<'s>(
        &mut self,
        store: &mut impl RowStore<'s>,
        root: &mut NodeState,
        copies_all_rows: bool,
        mut visit: impl FnMut(&ScannedRow, RowHeader) -> Result<()>,
    ) -> Result<PartitionStatus> {
        let (node, allocator) = (root.node, *self.rows.allocator());
        let (mut cursor, mut other_rows) = (ChainCursor::new(ConcurrentRows::Live), AllocVec::new_in(allocator));
        let mut previous_rows = std::mem::replace(&mut self.rows, AllocVec::new_in(allocator));
        let mut visit_row = |row: &ScannedRow, root: &mut NodeState| -> Result<_> {
            let (header, control) = cursor.advance(row)?;
            root.record_row(row, header);
            header.map_or(Ok(()), |header| visit(row, header))?;
            Ok((header, control))
        };
        store.scan_nodes(ScanSnapshot::Latest, node.get_slot(), &[node.prefix], |row| {
            let (header, mut control) = visit_row(&row, root)?;
            let Some(header) = header else { return Ok(control) };
            let chain = root.chains.last().expect("the row has been recorded");
            let is_own_chain = chain.is_available && chain.rows[0].is_own;
            if is_own_chain || copies_all_rows {
                let detail = SerializedValue::from_slice(row.detail, allocator);
                self.rows.push(CachedRow { id: row.id, key: row.key, visibility: row.visibility, header, detail });
            }
            if !is_own_chain {
                other_rows.push((row.key.seq, header.xid));
                return Ok(control);
            }
            while let ScanControl::SkipToRow(seq) = control
                && let Some(index) = previous_rows.iter().position(|cached| cached.key.seq == seq)
            {
                let cached = previous_rows.swap_remove(index);
                root.has_cached_rows = true;
                control = visit_row(&cached.as_scanned_row(), root)?.1;
                self.rows.push(cached);
            }
            Ok(control)
        })?;
        let status = if !root.concurrent_xids.is_empty() {
            PartitionStatus::HasConcurrentWriter
        } else if other_rows == self.other_rows {
            PartitionStatus::Unchanged
        } else {
            PartitionStatus::Changed
        };
        self.other_rows = other_rows;
        Ok(status)
    }

    /// Makes the next call scan the root. This must precede any change that is not applied to the cache.
    pub fn require_scan(&mut self) {
        self.epoch = None;
    }

    /// Returns the column `detail` of a live row of the root, if the row is cached.
    pub fn get_detail(&self, key: RowKey) -> Option<&[u8]> {
        self.rows.iter().find(|cached| cached.key == key).map(|cached| &*cached.detail)
    }

    /// Adds a row that the current transaction has inserted.
    pub fn add_row(&mut self, id: RowId, key: RowKey, header: RowHeader, detail: SerializedValue<'m>) {
        let index = self.rows.partition_point(|cached| cached.key < key);
        self.rows.insert(index, CachedRow { id, key, visibility: RowVisibility::Own(header.xid), header, detail });
    }

    pub fn remove_row(&mut self, key: RowKey) {
        self.rows.retain(|cached| cached.key != key);
    }
}
