//! Reads the heap tuples of a filter table in place, on their pinned pages.

use std::ptr::null_mut;

use pg_sketch_core::table::{RowId, RowKey, RowVisibility};
use pgrx::pg_sys::{self, Datum, ItemPointerData};

use super::descriptor::ColumnIndexes;
use super::open::OpenTable;
use super::toast;
use super::visibility::{LockedTuple, RowClassifier};
use crate::ffi;
use crate::pg::compat::{self, BufferLock, set_buffer_lock};
use crate::pg::ffi::run_unless_unwinding;
use crate::pg::varlena;

const INVALID_BUFFER: pg_sys::Buffer = pg_sys::InvalidBuffer as _;

pub fn to_tid(RowId([bi_hi, bi_lo, ip_posid]): RowId) -> ItemPointerData {
    ItemPointerData { ip_blkid: pg_sys::BlockIdData { bi_hi, bi_lo }, ip_posid }
}

pub fn to_row_id(ItemPointerData { ip_blkid, ip_posid }: ItemPointerData) -> RowId {
    RowId([ip_blkid.bi_hi, ip_blkid.bi_lo, ip_posid])
}

/// The position of a search in the versions that one index entry points to.
pub struct HotChain {
    tid: ItemPointerData,
    is_at_start: bool,
    is_at_end: bool,
    /// Whether no transaction can see any of the versions.
    pub is_dead: bool,
}

impl HotChain {
    pub fn new(tid: ItemPointerData) -> Self {
        Self { tid, is_at_start: true, is_at_end: false, is_dead: false }
    }
}

/// Fetches tuples, and keeps the page of the last one pinned.
pub struct TupleFetcher<'t> {
    table: &'t OpenTable,
    buffer: pg_sys::Buffer,
    block: pg_sys::BlockNumber,
}

impl<'t> TupleFetcher<'t> {
    pub fn new(table: &'t OpenTable) -> Self {
        Self { table, buffer: INVALID_BUFFER, block: pg_sys::InvalidBlockNumber }
    }

    /// Pins the page of `tid`, and prunes that page as an index scan does.
    fn pin_page(&mut self, tid: ItemPointerData) {
        let block = u32::from(tid.ip_blkid.bi_hi) << 16 | u32::from(tid.ip_blkid.bi_lo);
        assert_ne!(block, pg_sys::InvalidBlockNumber, "reading this block would extend the table");
        if block != self.block {
            let heap = self.table.heap().as_ptr();
            // SAFETY: `heap` is open, and `self.buffer` is invalid or pinned and unlocked, as it is afterwards. No
            // `FetchedTuple` borrows `self`, and any other pin of this backend makes the pruning do nothing.
            unsafe {
                self.buffer = ffi!(ReleaseAndReadBuffer(self.buffer, heap, block));
                compat::prune_page_if_full(heap, self.buffer);
            }
            self.block = block;
        }
    }

    /// Returns the next version in `chain` that some transaction can still see.
    #[inline]
    pub fn fetch_next_version(
        &mut self,
        chain: &mut HotChain,
        non_vacuumable_snapshot: &mut pg_sys::SnapshotData,
        classifier: RowClassifier,
    ) -> Option<(FetchedTuple<'_>, RowVisibility)> {
        if chain.is_at_end {
            return None;
        }
        self.pin_page(chain.tid);
        let (heap, buffer, mut tuple) = (self.table.heap().as_ptr(), self.buffer, pg_sys::HeapTupleData::default());
        let is_at_start = std::mem::take(&mut chain.is_at_start);
        let is_dead = if is_at_start { &raw mut chain.is_dead } else { null_mut() };
        // SAFETY: `buffer` is the pinned page of `chain.tid`, and is locked until `tuple` has been classified. The
        // search validates the offset in `chain.tid`, and sets `tuple` if it returns true.
        let visibility = unsafe {
            set_buffer_lock(buffer, BufferLock::Shared);
            let (tid, snapshot) = (&raw mut chain.tid, non_vacuumable_snapshot);
            let is_found = ffi!(heap_hot_search_buffer(tid, heap, buffer, snapshot, &mut tuple, is_dead, is_at_start));
            chain.is_at_end = !is_found || u32::from((*tuple.t_data).t_infomask2) & pg_sys::HEAP_HOT_UPDATED == 0;
            let visibility = is_found.then(|| classifier.classify_tuple(&LockedTuple::new(&mut tuple, buffer)));
            set_buffer_lock(buffer, BufferLock::Unlocked);
            visibility
        }?;
        Some((FetchedTuple { tuple, table: self.table }, visibility))
    }

    /// Returns the tuple at `row_id` whatever its visibility, or `None` if there is none.
    pub fn fetch_row(&mut self, row_id: RowId) -> Option<FetchedTuple<'_>> {
        *self = Self::new(self.table);
        let mut tuple = pg_sys::HeapTupleData { t_self: to_tid(row_id), ..Default::default() };
        let (heap, snapshot) = (self.table.heap().as_ptr(), &raw mut pg_sys::SnapshotAnyData);
        // SAFETY: `heap` is open, and `heap_fetch` validates the offset. `self.buffer` is invalid, and receives a pinned
        // buffer only if `tuple` is found.
        let is_found = unsafe { ffi!(heap_fetch(heap, snapshot, &mut tuple, &mut self.buffer, false)) };
        is_found.then_some(FetchedTuple { tuple, table: self.table })
    }
}

impl Drop for TupleFetcher<'_> {
    fn drop(&mut self) {
        if self.buffer != INVALID_BUFFER {
            // SAFETY: `self` holds one pin on `self.buffer`, and no `FetchedTuple` outlives `self`.
            run_unless_unwinding(|| unsafe { ffi!(ReleaseBuffer(self.buffer)) });
        }
    }
}

/// A tuple of `table`, on a page that is pinned for `'p`.
pub struct FetchedTuple<'p> {
    tuple: pg_sys::HeapTupleData,
    table: &'p OpenTable,
}

impl<'p> FetchedTuple<'p> {
    pub fn get_row_id(&self) -> RowId {
        to_row_id(self.tuple.t_self)
    }

    /// Returns the columns `filter` and `detail`.
    #[inline]
    pub fn get_columns(&self) -> [Option<VarlenaColumn<'p>>; 2] {
        let ColumnIndexes { filter, detail, .. } = self.table.descriptor().columns;
        let datums = self
            .find_detail_at_fixed_offset()
            .map_or_else(|| self.deform_columns([filter, detail]), |datum| [None, Some(datum)]);
        datums.map(|datum| datum.map(|datum| VarlenaColumn { datum, is_copy: false, _page: self.table }))
    }

    /// Returns `detail` if the only values before it are `slot`, `node` and `seq`, as in every row of a new table's trie.
    #[inline]
    fn find_detail_at_fixed_offset(&self) -> Option<Datum> {
        const STANDARD_COLUMN_MASK: u8 = 0b111_1111;
        const EXPECTED_NULL_BITMAP: u8 = 0b111_0001;
        const KEY_BYTES: usize = size_of::<(i32, i32, i64)>();
        let header = self.tuple.t_data;
        // SAFETY: `header` is on a pinned page. With `HEAP_HASNULL` a bitmap follows it, whose bits are 0 for attributes
        // that the tuple lacks. `TableDescriptor` verified the types, which put `detail` after `KEY_BYTES` bytes.
        unsafe {
            let has_fixed_offset = self.table.descriptor().has_standard_column_order
                && u32::from((*header).t_infomask) & pg_sys::HEAP_HASNULL != 0
                && (&raw const (*header).t_bits).cast::<u8>().read() & STANDARD_COLUMN_MASK == EXPECTED_NULL_BITMAP;
            has_fixed_offset.then(|| header.byte_add(usize::from((*header).t_hoff) + KEY_BYTES).into())
        }
    }

    pub fn read_key(&self) -> Option<RowKey> {
        let ColumnIndexes { slot, node, seq, .. } = self.table.descriptor().columns;
        let [slot, node, seq] = self.deform_columns([slot, node, seq]).map(|datum| datum.map(Datum::value));
        Some(RowKey { slot: slot? as i32, node: node? as i32, seq: seq? as i64 })
    }

    /// `indexes` are from the table's `ColumnIndexes`. `SPI_getbinval` needs no SPI connection. The inline
    /// `heap_getattr` of PostgreSQL 15.20 would link a symbol that earlier minor releases lack.
    #[inline(never)]
    fn deform_columns<const COUNT: usize>(&self, indexes: [usize; COUNT]) -> [Option<Datum>; COUNT] {
        let mut tuple = self.tuple;
        indexes.map(|index| {
            let mut is_null = false;
            // SAFETY: `tuple` belongs to the open table, whose descriptor has the column `index`.
            let datum = unsafe {
                let descriptor = (*self.table.heap().as_ptr()).rd_att;
                ffi!(SPI_getbinval(&mut tuple, descriptor, index as i32 + 1, &mut is_null))
            };
            (!is_null).then_some(datum)
        })
    }
}

/// The value of the column `filter` or `detail`. Dropping the value frees its detoasted copy.
pub struct VarlenaColumn<'p> {
    datum: Datum,
    is_copy: bool,
    _page: &'p OpenTable,
}

impl VarlenaColumn<'_> {
    /// Copies an out-of-line value of an uncommitted row into memory. Returns false if its chunks have been removed.
    pub fn try_fetch_chunks(&mut self) -> bool {
        // SAFETY: `self.datum` is a varlena on a pinned page or a detoasted copy, so an external one is a TOAST pointer.
        unsafe {
            if pgrx::VARATT_IS_1B_E!(self.datum.cast_mut_ptr::<pg_sys::varlena>()) {
                let Some(copy) = toast::try_detoast_external(self.datum) else { return false };
                (self.datum, self.is_copy) = (copy, true);
            }
        }
        true
    }

    #[inline]
    pub fn detoast_bytes(&mut self) -> &[u8] {
        // SAFETY: `TableDescriptor` verified that both columns are varlenas. `self.datum` is on a pinned page, or is a
        // copy in the call's memory context that only `drop` frees.
        unsafe {
            if varlena::is_toasted(self.datum.cast_mut_ptr()) {
                (self.datum, self.is_copy) = (varlena::detoast::<u8>(self.datum).into(), true);
            }
            varlena::detoast_bytes(self.datum)
        }
    }
}

impl Drop for VarlenaColumn<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_copy {
            // SAFETY: `self.datum` is the palloc chunk that `detoast` returned, and no borrow of it outlives `self`.
            run_unless_unwinding(|| unsafe { ffi!(pfree(self.datum.cast_mut_ptr())) });
        }
    }
}
