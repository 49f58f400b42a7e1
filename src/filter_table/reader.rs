//! Reads a filter table's rows through its primary key, without the overhead of a query.

use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocatorRef;
use pg_sketch_core::table::{RowReader, RowVisibility, ScanControl, ScanSnapshot, ScannedRow};
use pgrx::pg_sys;

use super::index_scan::IndexScan;
use super::open::OpenTable;
use super::serializable;
use super::snapshot::{RegisteredSnapshot, get_isolation_level};
use super::tuple::VarlenaColumn;
use super::visibility::RowClassifier;
use crate::pg::compat;

/// Fields are dropped in declaration order, so the scan ends before the table is closed.
pub struct HeapRowReader<'m> {
    scan: Option<IndexScan<'m>>,
    transaction_snapshot: RegisteredSnapshot,
    /// Taken when a writer locks a partition.
    latest_snapshot: Option<RegisteredSnapshot>,
    table: OpenTable,
    allocator: AllocatorRef<'m>,
}

impl<'m> HeapRowReader<'m> {
    pub(super) fn new(table: OpenTable, transaction_snapshot: RegisteredSnapshot, allocator: AllocatorRef<'m>) -> Self {
        Self { scan: None, transaction_snapshot, latest_snapshot: None, table, allocator }
    }

    pub(super) fn table(&self) -> &OpenTable {
        &self.table
    }

    pub(super) fn allocator(&self) -> AllocatorRef<'m> {
        self.allocator
    }

    /// Panics unless `refresh_latest_snapshot` has been called.
    pub(super) fn latest_snapshot(&self) -> &RegisteredSnapshot {
        self.latest_snapshot.as_ref().expect("a partition has been locked")
    }

    pub(super) fn refresh_latest_snapshot(&mut self) {
        self.latest_snapshot = Some(RegisteredSnapshot::from_latest().with_all_own_writes());
    }

    fn get_classifier(&self, snapshot: ScanSnapshot) -> RowClassifier<'_> {
        let fixed_snapshot =
            (get_isolation_level() >= pg_sys::XACT_REPEATABLE_READ).then_some(&self.transaction_snapshot);
        match snapshot {
            ScanSnapshot::Latest => {
                RowClassifier::Latest { latest: self.latest_snapshot(), transaction: fixed_snapshot }
            }
            // At READ COMMITTED, a new query would use the newest snapshot.
            ScanSnapshot::Transaction => RowClassifier::Transaction(
                fixed_snapshot.or(self.latest_snapshot.as_ref()).unwrap_or(&self.transaction_snapshot),
            ),
        }
    }

    /// Removes the scan from `self`, after beginning one if there is none.
    fn take_scan(&mut self) -> IndexScan<'m> {
        // SAFETY: each caller passes `self.table` to the scan, and then drops the scan or puts it back in `self.scan`,
        // which is dropped before `self.table`.
        self.scan.take().unwrap_or_else(|| unsafe { IndexScan::begin(&self.table, self.allocator) })
    }

    /// PostgreSQL makes this check only in a scan whose own snapshot is an MVCC snapshot.
    fn check_snapshot_age(&self, classifier: RowClassifier) {
        let (RowClassifier::Transaction(snapshot) | RowClassifier::Latest { latest: snapshot, .. }) = classifier;
        // SAFETY: `self.table` is open, and a `RegisteredSnapshot` is an MVCC snapshot.
        unsafe { compat::check_snapshot_age(self.table.heap().as_ptr(), snapshot.as_ptr()) };
    }
}

impl RowReader for HeapRowReader<'_> {
    fn scan_nodes(
        &mut self,
        snapshot: ScanSnapshot,
        slot: i32,
        nodes: &[i32],
        mut visit: impl FnMut(ScannedRow) -> Result<ScanControl>,
    ) -> Result<()> {
        let mut scan = self.take_scan();
        let classifier = self.get_classifier(snapshot);
        scan.scan_nodes(&self.table, classifier, (slot, nodes), |key, tuple, mut visibility| {
            let [mut filter, mut detail] =
                if visibility == RowVisibility::Dead { [None, None] } else { tuple.get_columns() };
            if matches!(visibility, RowVisibility::Concurrent(_))
                && detail.as_mut().is_some_and(|detail| !detail.try_fetch_chunks())
            {
                // The inserter has aborted since the row was classified.
                (visibility, detail) = (RowVisibility::Dead, None);
            }
            let filter = filter.as_mut().filter(|_| visibility.is_visible()).map(VarlenaColumn::detoast_bytes);
            let detail = detail.as_mut().map(VarlenaColumn::detoast_bytes).unwrap_or_default();
            visit(ScannedRow { id: tuple.get_row_id(), key, visibility, filter, detail })
        })?;
        self.check_snapshot_age(classifier);
        self.scan = Some(scan);
        Ok(())
    }

    fn find_next_slot(&mut self, slot: i32) -> Result<Option<i32>> {
        let scan = self.take_scan();
        let classifier = self.get_classifier(ScanSnapshot::Transaction);
        let next_slot = scan.find_next_slot(&self.table, classifier, slot);
        self.check_snapshot_age(classifier);
        Ok(next_slot)
    }

    fn is_serializable(&self) -> bool {
        get_isolation_level() == pg_sys::XACT_SERIALIZABLE
    }

    fn track_read(&mut self, hash: Option<u64>) {
        serializable::track_read(self.table.heap(), &self.transaction_snapshot, hash);
    }

    fn track_unseen_write(&mut self, xid: u32) {
        serializable::track_unseen_write(self.table.heap(), &self.transaction_snapshot, xid.into());
    }

    fn get_table_name(&self) -> String {
        self.table.heap().get_quoted_name()
    }

    fn get_disk_bytes(&self) -> u64 {
        self.table.heap().compute_total_bytes()
    }
}
