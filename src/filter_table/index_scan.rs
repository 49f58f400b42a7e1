//! Scans of a filter table's primary key, which return every row that some transaction can still see.

use std::ptr::null_mut;

use pg_sketch_core::Result;
use pg_sketch_core::memory::{AllocBox, AllocatorRef};
use pg_sketch_core::table::{RowKey, RowVisibility, ScanControl};
use pgrx::pg_sys::{self, Datum, ScanKeyData};

use super::open::OpenTable;
use super::scan_ranges::{EntryAction, ScanRange, ScanRanges};
use super::tuple::{FetchedTuple, HotChain, TupleFetcher};
use super::visibility::RowClassifier;
use crate::ffi;
use crate::pg::ffi::run_unless_unwinding;
use crate::pg::{check_interrupts, compat, relation, server};

/// Two nodes are read in one range if they are at most this far apart.
const MAX_NODE_DISTANCE: u32 = 8;
const KEY_COUNT: usize = 3;

/// The scan keys that select a range of the primary key `(slot, node, seq)`.
#[derive(Clone, Copy)]
struct ScanKeys([ScanKeyData; KEY_COUNT]);

/// Defines a function that returns `ScanKeys`. Each comparison is an index column, a strategy and an operator's function.
macro_rules! define_scan_keys {
    ($(fn $name:ident($($argument:ident: $type:ty = $column:literal $strategy:ident $function:ident),*);)*) => {$(
        fn $name($($argument: $type),*) -> ScanKeys {
            thread_local! {
                static KEYS: ScanKeys = ScanKeys([$(make_scan_key($column, pg_sys::$strategy, pg_sys::$function)),*]);
            }
            KEYS.with(|keys| keys.with_arguments([$($argument.into()),*]))
        }
    )*};
}

define_scan_keys! {
    fn select_node(
        slot: i32 = 1 BTEqualStrategyNumber F_INT4EQ,
        node: i32 = 2 BTEqualStrategyNumber F_INT4EQ,
        min_seq: i64 = 3 BTGreaterEqualStrategyNumber F_INT8GE
    );
    fn select_node_until(
        slot: i32 = 1 BTEqualStrategyNumber F_INT4EQ,
        node: i32 = 2 BTEqualStrategyNumber F_INT4EQ,
        max_seq: i64 = 3 BTLessEqualStrategyNumber F_INT8LE
    );
    fn select_row(
        slot: i32 = 1 BTEqualStrategyNumber F_INT4EQ,
        node: i32 = 2 BTEqualStrategyNumber F_INT4EQ,
        seq: i64 = 3 BTEqualStrategyNumber F_INT8EQ
    );
    fn select_node_range(
        slot: i32 = 1 BTEqualStrategyNumber F_INT4EQ,
        min_node: i32 = 2 BTGreaterEqualStrategyNumber F_INT4GE,
        max_node: i32 = 2 BTLessEqualStrategyNumber F_INT4LE
    );
    fn select_later_slots(
        slot: i32 = 1 BTGreaterStrategyNumber F_INT4GT,
        min_node: i32 = 2 BTGreaterEqualStrategyNumber F_INT4GE,
        min_seq: i64 = 3 BTGreaterEqualStrategyNumber F_INT8GE
    );
}

impl ScanKeys {
    fn with_arguments(mut self, arguments: [Datum; KEY_COUNT]) -> Self {
        self.0.iter_mut().zip(arguments).for_each(|(key, argument)| key.sk_argument = argument);
        self
    }
}

/// The functions are built in and keep no state, so the key never uses the memory context that it records.
fn make_scan_key(attribute_number: i16, strategy: u32, function_oid: u32) -> ScanKeyData {
    let mut key = ScanKeyData::default();
    server::ScanKeyInit(&mut key, attribute_number, strategy as _, function_oid.into(), 0.into());
    key
}

/// A scan of the primary key, which is restarted for each range. Its snapshot is not an MVCC snapshot, so the scan takes
/// no predicate lock. `scan_nodes` reads each range to its end, so that no page stays pinned during a later lock wait: a
/// pin would block `VACUUM`, and the deadlock detector ignores pins.
pub struct IndexScan<'m> {
    scan: pg_sys::IndexScanDesc,
    /// Accepts every row that is or may become visible to any transaction. `scan` points to it.
    snapshot: AllocBox<'m, pg_sys::SnapshotData>,
}

impl<'m> IndexScan<'m> {
    /// # Safety
    /// `table` outlives the scan, and is the table that each method receives.
    pub unsafe fn begin(table: &OpenTable, allocator: AllocatorRef<'m>) -> Self {
        let snapshot = pg_sys::SnapshotData {
            snapshot_type: pg_sys::SnapshotType::SNAPSHOT_NON_VACUUMABLE,
            vistest: relation::GlobalVisTestFor(table.heap()),
            ..Default::default()
        };
        let mut snapshot = AllocBox::new_in(snapshot, allocator);
        let (heap, index) = (table.heap().as_ptr(), table.index().as_ptr());
        // SAFETY: `heap` and `index` outlive the scan by this function's contract, and `Self` owns `snapshot`.
        // `xs_want_itup` may be set before the first rescan, and a primary key is a B-tree, which supports it.
        let scan = unsafe {
            let scan = compat::begin_index_scan(heap, index, &raw mut *snapshot, KEY_COUNT as i32);
            (*scan).xs_want_itup = true;
            scan
        };
        Self { scan, snapshot }
    }

    /// Calls `visit` for the rows of `slot` whose node is in `nodes`, which is in ascending order.
    pub fn scan_nodes(
        &mut self,
        table: &OpenTable,
        classifier: RowClassifier,
        (slot, nodes): (i32, &[i32]),
        mut visit: impl FnMut(RowKey, &FetchedTuple, RowVisibility) -> Result<ScanControl>,
    ) -> Result<()> {
        let mut fetcher = TupleFetcher::new(table);
        for nodes in nodes.chunk_by(|left, right| left.abs_diff(*right) <= MAX_NODE_DISTANCE) {
            let mut ranges = ScanRanges::new(slot, nodes);
            'seek: while let Some(range) = ranges.start_range() {
                self.restart(match range {
                    ScanRange::Nodes { first_node, last_node } => select_node_range(slot, first_node, last_node),
                    ScanRange::From { node, min_seq } => select_node(slot, node, min_seq),
                    ScanRange::Until { node, max_seq } => select_node_until(slot, node, max_seq),
                    ScanRange::Row { node, seq } => select_row(slot, node, seq),
                });
                while let Some((key, mut chain)) = self.next_entry() {
                    match ranges.choose_action(key) {
                        EntryAction::Visit => {}
                        EntryAction::Skip => continue,
                        EntryAction::Seek => continue 'seek,
                    }
                    while let Some((tuple, visibility)) =
                        fetcher.fetch_next_version(&mut chain, &mut self.snapshot, classifier)
                    {
                        // On a standby, the entry can be stale, and its TID reused by a new row with another key.
                        if matches!(visibility, RowVisibility::Concurrent(_)) && tuple.read_key() != Some(key) {
                            break;
                        }
                        if ranges.apply_control(key, visit(key, &tuple, visibility)?) {
                            break;
                        }
                    }
                    self.kill_entry_if_dead(&chain);
                }
                ranges.finish_range(range);
            }
        }
        Ok(())
    }

    /// Returns the first slot after `slot` that has a visible row.
    pub fn find_next_slot(mut self, table: &OpenTable, classifier: RowClassifier, slot: i32) -> Option<i32> {
        let mut fetcher = TupleFetcher::new(table);
        self.restart(select_later_slots(slot, i32::MIN, i64::MIN));
        while let Some((key, mut chain)) = self.next_entry() {
            while let Some((_, visibility)) = fetcher.fetch_next_version(&mut chain, &mut self.snapshot, classifier) {
                if visibility.is_visible() {
                    return Some(key.slot);
                }
            }
            self.kill_entry_if_dead(&chain);
        }
        None
    }

    fn restart(&mut self, ScanKeys(mut keys): ScanKeys) {
        // SAFETY: `self.scan` was begun with `KEY_COUNT` keys, and `index_rescan` copies `keys`. `ScanKeys` holds only
        // comparisons of the integer columns that `TableDescriptor` verified.
        unsafe { ffi!(index_rescan(self.scan, keys.as_mut_ptr(), KEY_COUNT as i32, null_mut(), 0)) };
    }

    #[inline]
    fn next_entry(&mut self) -> Option<(RowKey, HotChain)> {
        check_interrupts();
        // SAFETY: both callers have called `restart`, so `self.scan` has its keys. With `xs_want_itup`, a match sets
        // `xs_itup` to a tuple of the primary key, whose columns `TableDescriptor` verified.
        unsafe {
            let tid = ffi!(index_getnext_tid(self.scan, pg_sys::ScanDirection::ForwardScanDirection));
            (!tid.is_null()).then(|| (read_row_key((*self.scan).xs_itup), HotChain::new(*tid)))
        }
    }

    /// Lets later scans skip the current entry, which points to `chain`. A standby must ignore such hints.
    #[inline]
    fn kill_entry_if_dead(&mut self, chain: &HotChain) {
        // SAFETY: `self.scan` is allocated until `drop`, and `index_fetch_heap` sets the field by the same rule.
        unsafe { (*self.scan).kill_prior_tuple = chain.is_dead && !(*self.scan).xactStartedInRecovery };
    }
}

impl Drop for IndexScan<'_> {
    fn drop(&mut self) {
        // SAFETY: `begin` started `self.scan`, and only this destructor ends it.
        run_unless_unwinding(|| unsafe { ffi!(index_endscan(self.scan)) });
    }
}

/// # Safety
/// `index_tuple` points to an index tuple whose first attributes are two `integer`s and a `bigint`, none of them NULL.
unsafe fn read_row_key(index_tuple: pg_sys::IndexTuple) -> RowKey {
    #[repr(C)]
    struct StoredKey(i32, i32, i64);
    const DATA_OFFSET: usize = 8;
    /// A NULL in an `INCLUDE` column adds a null bitmap before the attributes.
    const DATA_OFFSET_AFTER_BITMAP: usize = 16;
    // SAFETY: `index_tuple` has a header and, at the offset that `IndexInfoFindDataOffset` gives, the three attributes
    // of `StoredKey`, by this function's contract.
    let StoredKey(slot, node, seq) = unsafe {
        let has_bitmap = u32::from((*index_tuple).t_info) & pg_sys::INDEX_NULL_MASK != 0;
        let offset = if has_bitmap { DATA_OFFSET_AFTER_BITMAP } else { DATA_OFFSET };
        index_tuple.byte_add(offset).cast::<StoredKey>().read_unaligned()
    };
    RowKey { slot, node, seq }
}
