//! The rows of a node form chains, each of which at most one in-progress transaction writes.
//!
//! A writer merges only the rows of its own chain, so it never waits for a row lock, and an open transaction keeps nobody
//! else from compacting. A row's `seq` is the id of its chain and its position. Positions count down, so a scan meets the
//! newest row, the *head*, first. Each row links to the next live row and to the last committed head, so a scan skips the
//! deleted and the uncommitted rows that a long transaction keeps in the table.

use super::entry::{EntryKind, Tick};
use super::node::NodeId;
use super::row::{HEADER_LEN, NO_POSITION, RowHeader};
use super::storage::{RowId, RowKey, RowReader, RowVisibility, ScanControl, ScanSnapshot, ScannedRow};
use crate::memory::{AllocVec, AllocatorRef};
use crate::{Error, ErrorKind, Result};

/// A scan reads this many unlinked rows of a chain before it skips the rest. Reading them lets the database reclaim the
/// dead rows behind them.
const MAX_UNLINKED_ROW_COUNT: usize = 3;

/// The position of the empty row that closes a chain permanently. Every other row of the chain comes after it.
pub const CLOSING_POSITION: u32 = 0;

pub fn make_row_key(node: NodeId, chain_id: i32, position: u32) -> RowKey {
    RowKey { slot: node.get_slot(), node: node.prefix, seq: i64::from(chain_id) << 32 | i64::from(position) }
}

fn split_seq(seq: i64) -> (i32, u32) {
    ((seq >> 32) as i32, seq as u32)
}

/// The rows of concurrent transactions that a scan returns.
#[derive(Clone, Copy, PartialEq)]
pub enum ConcurrentRows {
    None,
    /// Those that are live for the transaction that wrote them.
    Live,
    All,
}

/// Selects the live rows from a scan, by following the links of each chain.
pub struct ChainCursor {
    concurrent_rows: ConcurrentRows,
    /// The node and the id of the current chain.
    chain: Option<(i32, i32)>,
    /// No row before this position is live.
    next_position: u32,
    unlinked_count: usize,
    /// Whether the last row that was decoded has counts.
    has_counts: bool,
}

/// Only a restore makes a row visible that its chain does not link to. Later rows of other kinds of table supersede such a
/// row. With counts, neither skipping nor adding the row is right: the restored rows are only valid all together.
#[cold]
fn mixed_versions_error() -> Error {
    Error::new(ErrorKind::WrongObject, "the counting filter table has two versions of the same rows")
        .with_detail("A backup was restored into a table that already had an earlier or a later version of its rows.")
        .with_hint("Truncate the table, and restore the backup again.")
}

impl ChainCursor {
    pub fn new(concurrent_rows: ConcurrentRows) -> Self {
        Self { concurrent_rows, chain: None, next_position: 0, unlinked_count: 0, has_counts: false }
    }

    /// Returns the header of `row` if the row is selected, and how the scan goes on.
    #[inline(always)]
    pub fn advance(&mut self, row: &ScannedRow) -> Result<(Option<RowHeader>, ScanControl)> {
        let (chain_id, position) = split_seq(row.key.seq);
        if self.chain.replace((row.key.node, chain_id)) != Some((row.key.node, chain_id)) {
            (self.next_position, self.unlinked_count) = (0, 0);
        }
        if position < self.next_position || row.visibility == RowVisibility::Dead {
            if self.has_counts && row.visibility.is_visible() {
                return Err(mixed_versions_error());
            }
            self.unlinked_count += 1;
            return Ok((None, self.get_control(row.key)));
        }
        let header = RowHeader::decode(row.detail, row.key)?;
        self.has_counts = header.encoding.kind == EntryKind::Counting;
        let is_selected = match (row.visibility, self.concurrent_rows) {
            (RowVisibility::Concurrent(_), ConcurrentRows::All) => true,
            // The links of a row that SQL has written say nothing about the rows that are committed.
            (RowVisibility::Concurrent(xid), _) if xid != header.xid => false,
            (RowVisibility::Concurrent(_), ConcurrentRows::Live) => {
                self.next_position = header.previous_position.min(header.committed_position);
                true
            }
            (RowVisibility::Concurrent(_), ConcurrentRows::None) => {
                self.next_position = header.committed_position;
                false
            }
            _ => {
                self.next_position = header.previous_position;
                true
            }
        };
        // The rows that an open transaction has deleted cannot be reclaimed yet.
        if matches!(row.visibility, RowVisibility::Own(_) | RowVisibility::Concurrent(_)) {
            self.unlinked_count += MAX_UNLINKED_ROW_COUNT + 1;
        }
        Ok((is_selected.then_some(header), self.get_control(row.key)))
    }

    #[inline(always)]
    fn get_control(&self, key: RowKey) -> ScanControl {
        let position = split_seq(key.seq).1;
        let next_seq = key.seq - i64::from(position) + i64::from(self.next_position);
        match self.next_position {
            _ if self.unlinked_count <= MAX_UNLINKED_ROW_COUNT || self.next_position <= position => {
                ScanControl::Continue
            }
            NO_POSITION => ScanControl::SkipTo(next_seq),
            _ => ScanControl::SkipToRow(next_seq),
        }
    }
}

/// A visible, live row.
#[derive(Clone, Copy)]
pub struct ChainRow {
    pub id: RowId,
    pub key: RowKey,
    /// The size of the row's sections.
    pub body_len: usize,
    pub retention: Tick,
    /// Whether the current transaction wrote the row, so that its pending entries must stay pending.
    pub is_own: bool,
}

impl ChainRow {
    pub fn get_position(self) -> u32 {
        split_seq(self.key.seq).1
    }
}

pub struct Chain<'m> {
    pub id: i32,
    /// The header of the newest row, which can be a concurrent one.
    pub head: RowHeader,
    /// The newest is first.
    pub rows: AllocVec<'m, ChainRow>,
    /// Whether the current transaction can delete every row, and no other transaction is writing the chain.
    pub is_available: bool,
    /// Whether the chain has deleted rows that a scan must still skip.
    pub has_history: bool,
    /// Whether another transaction is moving the chain's key count to its own chain.
    is_being_absorbed: bool,
}

impl Chain<'_> {
    /// Whether a writer can add a row. Rows from another table's storage are only absorbed, since that table may have
    /// continued the chain too, and the heads of the two would hide each other's rows if both were restored into one table.
    pub fn can_continue(&self, storage_id: u32) -> bool {
        /// Leaves positions for the rows of one write.
        const MIN_POSITION: u32 = 16;
        self.is_available && self.head.storage_id == storage_id && self.rows[0].get_position() > MIN_POSITION
    }

    /// The link that a new row of the current transaction has to the last committed head.
    pub fn get_committed_position(&self) -> u32 {
        self.rows
            .first()
            .map_or(NO_POSITION, |row| if row.is_own { self.head.committed_position } else { row.get_position() })
    }
}

/// What a writer knows about a node, apart from its entries.
pub struct NodeState<'m> {
    pub node: NodeId,
    pub chains: AllocVec<'m, Chain<'m>>,
    /// The transactions that have live rows in the node and have not committed.
    pub concurrent_xids: AllocVec<'m, u32>,
    /// The latest retention tick of the node's rows, including the concurrent ones.
    pub retention: Tick,
    pub children_retention: Tick,
    pub has_rows_after_snapshot: bool,
    /// Whether some rows are from a cache. Another transaction may have locked those that are committed, and
    /// `Chain::has_history` may be missing.
    pub has_cached_rows: bool,
}

impl<'m> NodeState<'m> {
    pub fn new(node: NodeId, allocator: AllocatorRef<'m>) -> Self {
        let (chains, concurrent_xids) = (AllocVec::new_in(allocator), AllocVec::new_in(allocator));
        Self {
            node,
            chains,
            concurrent_xids,
            retention: 0,
            children_retention: 0,
            has_rows_after_snapshot: false,
            has_cached_rows: false,
        }
    }

    /// The node's partition must be locked.
    pub fn read(rows: &mut impl RowReader, node: NodeId, allocator: AllocatorRef<'m>) -> Result<Self> {
        let (mut state, mut cursor) = (Self::new(node, allocator), ChainCursor::new(ConcurrentRows::Live));
        rows.scan_nodes(ScanSnapshot::Latest, node.get_slot(), &[node.prefix], |row| {
            let (header, control) = cursor.advance(&row)?;
            state.record_row(&row, header);
            Ok(control)
        })?;
        Ok(state)
    }

    /// `header` is the result of a `ChainCursor` for `row`.
    pub fn record_row(&mut self, row: &ScannedRow, header: Option<RowHeader>) {
        let ((id, position), allocator) = (split_seq(row.key.seq), *self.chains.allocator());
        let is_known_chain = self.chains.last().is_some_and(|chain| chain.id == id);
        let Some(header) = header else {
            self.chains.last_mut().filter(|_| is_known_chain).into_iter().for_each(|chain| chain.has_history = true);
            return;
        };
        if !is_known_chain {
            let (rows, is_being_absorbed) = (AllocVec::new_in(allocator), row.visibility == RowVisibility::Locked);
            self.chains.push(Chain {
                id,
                head: header,
                rows,
                is_available: position != CLOSING_POSITION,
                has_history: false,
                is_being_absorbed,
            });
        }
        let chain = self.chains.last_mut().expect("the chain has been added");
        chain.is_available &= matches!(row.visibility, RowVisibility::Committed | RowVisibility::Own(_));
        // A scan does not read the deleted rows behind a row of the current transaction.
        chain.has_history |= matches!(row.visibility, RowVisibility::Own(_));
        self.retention = self.retention.max(header.retention);
        self.children_retention = self.children_retention.max(header.children_retention);
        self.has_rows_after_snapshot |= row.visibility == RowVisibility::CommittedAfterSnapshot;
        if let RowVisibility::Concurrent(xid) = row.visibility {
            return self.concurrent_xids.push(xid);
        }
        let (body_len, is_own) = (row.detail.len() - HEADER_LEN, row.visibility == RowVisibility::Own(header.xid));
        chain.rows.push(ChainRow { id: row.id, key: row.key, body_len, retention: header.retention, is_own });
    }

    /// Whether the current transaction can delete every row of the node.
    pub fn is_exclusive(&self) -> bool {
        self.chains.iter().all(|chain| chain.is_available)
    }

    /// The number of keys in a partition, if every transaction that is writing its root commits.
    pub fn get_key_count(&self) -> i64 {
        let counted_chains = self.chains.iter().filter(|chain| !chain.is_being_absorbed);
        counted_chains.fold(0, |total: i64, chain| total.saturating_add(chain.head.key_count))
    }
}
