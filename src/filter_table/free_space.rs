//! Directs inserts to the space of dead rows.
//!
//! Compaction deletes most rows soon after their insert. Pruning frees their space without `VACUUM`, but only `VACUUM`
//! records that space in the free space map, so a plain insert would extend the table instead.

use std::cell::Cell;

use pgrx::pg_sys::{self, BlockNumber, Oid};

use super::visibility::is_xid_before;
use crate::ffi;
use crate::pg::compat::{self, BufferLock, set_buffer_lock};
use crate::pg::ffi::{generate_random_bits, run_unless_unwinding};
use crate::pg::relation::Relation;

/// The number of pages that one sweep visits.
const MAX_SWEEP_PAGE_COUNT: u32 = 16;
/// After sweeps that find nothing to prune, up to this many are skipped.
const MAX_BACKOFF: u32 = 32;
const TRACKED_TABLE_COUNT: usize = 16;

/// This backend's position in its circular scan of a table's pages.
#[derive(Clone, Copy)]
struct SweepState {
    table_oid: Oid,
    next_block: BlockNumber,
    /// The number of sweeps that were to be skipped after the last one.
    backoff: u32,
    remaining_skip_count: u32,
}

thread_local! {
    /// Indexed by the table's OID. A table that loses its entry to another starts again at a random page.
    static SWEEP_STATES: [Cell<Option<SweepState>>; TRACKED_TABLE_COUNT] =
        const { [const { Cell::new(None) }; TRACKED_TABLE_COUNT] };
}

/// Tries to make the next insert into `heap` use an existing page with `tuple_len` free bytes. `heap` is a heap that is
/// locked for writing, so it cannot be truncated.
pub fn select_target_block(heap: &Relation, tuple_len: usize) {
    let required_bytes = tuple_len.next_multiple_of(pg_sys::MAXIMUM_ALIGNOF as usize);
    if heap.get_target_block().is_some_and(|block| HeapPage::pin(heap, block).get_free_bytes() >= required_bytes) {
        return;
    }
    let (table_oid, index) = (heap.oid(), heap.oid().to_u32() as usize % TRACKED_TABLE_COUNT);
    let stored_state = SWEEP_STATES.with(|states| states[index].get()).filter(|state| state.table_oid == table_oid);
    let mut state = stored_state.unwrap_or_else(|| SweepState {
        table_oid,
        next_block: generate_random_bits(),
        backoff: 0,
        remaining_skip_count: 0,
    });
    if state.remaining_skip_count > 0 {
        state.remaining_skip_count -= 1;
    } else {
        state.sweep_pages(heap, required_bytes);
    }
    SWEEP_STATES.with(|states| states[index].set(Some(state)));
}

impl SweepState {
    fn sweep_pages(&mut self, heap: &Relation, required_bytes: usize) {
        let (block_count, mut has_made_progress) = (heap.count_blocks(), false);
        for _ in 0..block_count.min(MAX_SWEEP_PAGE_COUNT) {
            let block = self.next_block % block_count;
            self.next_block = block + 1;
            let page = HeapPage::pin(heap, block);
            has_made_progress |= page.prune();
            if page.get_free_bytes() >= required_bytes {
                heap.set_target_block(block);
                has_made_progress = true;
                break;
            }
        }
        self.backoff = if has_made_progress { 0 } else { (2 * self.backoff).clamp(1, MAX_BACKOFF) };
        self.remaining_skip_count = self.backoff;
    }
}

/// A pinned page of a heap. Its header is read without a lock, as `heap_page_prune_opt` reads it: a stale value only
/// misguides a heuristic, since the insert checks the free space again.
struct HeapPage<'r> {
    heap: &'r Relation,
    buffer: pg_sys::Buffer,
    header: *mut pg_sys::PageHeaderData,
}

impl<'r> HeapPage<'r> {
    fn pin(heap: &'r Relation, block: BlockNumber) -> Self {
        assert_ne!(block, pg_sys::InvalidBlockNumber, "reading this block would extend the table");
        // SAFETY: `heap` is open, and `ReadBuffer` returns a pinned buffer or raises an error.
        unsafe {
            let buffer = ffi!(ReadBuffer(heap.as_ptr(), block));
            Self { heap, buffer, header: pgrx::BufferGetPage!(buffer).get().cast() }
        }
    }

    fn get_free_bytes(&self) -> usize {
        // SAFETY: `self.header` starts a pinned page. A `pd_upper` of 0 marks a page that an insert will initialize.
        unsafe {
            match (&raw const (*self.header).pd_upper).read_volatile() {
                0 => pg_sys::BLCKSZ as usize,
                _ => ffi!(PageGetHeapFreeSpace(self.header.cast())),
            }
        }
    }

    /// Removes the page's dead tuples, unless another pin prevents that. Returns whether any space was freed.
    fn prune(&self) -> bool {
        // SAFETY: `self.header` starts a pinned page, and only the backend's one thread writes `RecentXmin`.
        let (prune_xid, recent_xmin) =
            unsafe { ((&raw const (*self.header).pd_prune_xid).read_volatile(), pg_sys::RecentXmin) };
        if prune_xid == pg_sys::TransactionId::INVALID || !is_xid_before(prune_xid, recent_xmin) {
            return false;
        }
        let old_free_bytes = self.get_free_bytes();
        // `PD_PAGE_FULL` is the hint by which an `UPDATE` requests the pruning of a page that has some free space.
        // SAFETY: `self.buffer` is pinned and unlocked. The flag is written under an exclusive lock, and needs no WAL
        // record. Nothing points to a tuple through this pin.
        unsafe {
            if ffi!(ConditionalLockBuffer(self.buffer)) {
                (*self.header).pd_flags |= pg_sys::PD_PAGE_FULL as u16;
                set_buffer_lock(self.buffer, BufferLock::Unlocked);
                compat::prune_page_if_full(self.heap.as_ptr(), self.buffer);
            }
        }
        self.get_free_bytes() > old_free_bytes
    }
}

impl Drop for HeapPage<'_> {
    fn drop(&mut self) {
        // SAFETY: `pin` pinned `self.buffer` once, and only this destructor releases it.
        run_unless_unwinding(|| unsafe { ffi!(ReleaseBuffer(self.buffer)) });
    }
}
