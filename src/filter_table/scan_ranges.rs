//! Decides which ranges of the primary key a scan of some nodes reads.
//!
//! A B-tree scan tests every matching entry of a page before it returns the first. A long transaction leaves many dead
//! entries behind each live row, so a range that ends at the row is several times faster than one that runs on.

use std::cell::Cell;

use pg_sketch_core::table::{RowKey, ScanControl};

/// Skipping this many index entries costs about as much as a new descent of the B-tree.
const MAX_SKIPPED_ENTRIES: usize = 12;
const HINT_COUNT: usize = 16;

thread_local! {
    /// For some nodes, a row after which an earlier scan skipped many rows. A stale hint only costs one more descent.
    static SKIP_HINTS: [Cell<Option<RowKey>>; HINT_COUNT] = const { [const { Cell::new(None) }; HINT_COUNT] };
}

/// A range of the rows of one slot. All bounds are inclusive.
#[derive(Clone, Copy)]
pub enum ScanRange {
    Nodes { first_node: i32, last_node: i32 },
    From { node: i32, min_seq: i64 },
    Until { node: i32, max_seq: i64 },
    Row { node: i32, seq: i64 },
}

pub enum EntryAction {
    Visit,
    Skip,
    /// Abandons the current range for the next one.
    Seek,
}

pub struct ScanRanges<'n> {
    slot: i32,
    /// The rows before `(nodes[0], min_seq)` have been visited or skipped.
    nodes: &'n [i32],
    min_seq: i64,
    /// Whether a row is expected at `min_seq`, after which the visitor will skip again.
    is_row_expected: bool,
    skipped_count: usize,
}

impl<'n> ScanRanges<'n> {
    /// `nodes` are in ascending order.
    pub fn new(slot: i32, nodes: &'n [i32]) -> Self {
        Self { slot, nodes, min_seq: i64::MIN, is_row_expected: false, skipped_count: 0 }
    }

    pub fn start_range(&mut self) -> Option<ScanRange> {
        let (&node, &last_node) = self.nodes.first().zip(self.nodes.last())?;
        self.skipped_count = 0;
        Some(match self.min_seq {
            seq if self.is_row_expected => ScanRange::Row { node, seq },
            i64::MIN if node < last_node => ScanRange::Nodes { first_node: node, last_node },
            i64::MIN if let Some(max_seq) = self.take_hint(node) => ScanRange::Until { node, max_seq },
            min_seq => ScanRange::From { node, min_seq },
        })
    }

    /// Records that the scan has reached the end of `range`.
    pub fn finish_range(&mut self, range: ScanRange) {
        match range {
            ScanRange::Nodes { .. } => self.nodes = &[],
            ScanRange::Until { max_seq: seq, .. } | ScanRange::Row { seq, .. } if seq < i64::MAX => {
                if self.min_seq <= seq {
                    (self.min_seq, self.is_row_expected) = (seq + 1, false);
                }
            }
            _ => self.start_next_node(),
        }
    }

    /// `key` is that of the next index entry in the current range.
    #[inline]
    pub fn choose_action(&mut self, key: RowKey) -> EntryAction {
        while self.nodes[0] < key.node {
            self.start_next_node();
        }
        if (key.node, key.seq) >= (self.nodes[0], self.min_seq) {
            (self.skipped_count, self.is_row_expected) = (0, false);
            return EntryAction::Visit;
        }
        self.skipped_count += 1;
        // The rows of a chain have consecutive values of `seq`.
        let is_far = key.node == self.nodes[0]
            && self.is_row_expected
            && self.min_seq.abs_diff(key.seq) > MAX_SKIPPED_ENTRIES as u64;
        if is_far || self.skipped_count == MAX_SKIPPED_ENTRIES { EntryAction::Seek } else { EntryAction::Skip }
    }

    /// Applies the visitor's result for a version of the row `key`. Returns whether its other versions are skipped.
    #[inline]
    pub fn apply_control(&mut self, key: RowKey, control: ScanControl) -> bool {
        let (ScanControl::SkipTo(seq) | ScanControl::SkipToRow(seq)) = control else { return false };
        if self.min_seq == i64::MIN && key.slot < 0 {
            // Only the rows of a root change often enough to leave many dead entries, and the roots are scanned first.
            SKIP_HINTS.with(|hints| {
                let hint = &hints[key.node as usize % HINT_COUNT];
                hint.set(hint.get().filter(|hint| hint.slot > key.slot).or(Some(key)));
            });
        }
        (self.min_seq, self.is_row_expected) = (seq, matches!(control, ScanControl::SkipToRow(_)));
        seq > key.seq
    }

    fn start_next_node(&mut self) {
        (self.nodes, self.min_seq, self.is_row_expected) = (&self.nodes[1..], i64::MIN, false);
    }

    fn take_hint(&self, node: i32) -> Option<i64> {
        SKIP_HINTS.with(|hints| {
            let hint = &hints[node as usize % HINT_COUNT];
            let key = hint.get().filter(|key| (key.slot, key.node) == (self.slot, node))?;
            hint.set(None);
            Some(key.seq)
        })
    }
}
