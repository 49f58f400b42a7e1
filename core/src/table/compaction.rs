//! Adds entries to a node, and keeps the node's rows few and small.
//!
//! A new row absorbs the rows before it in its chain while they are not much larger, so the sizes in a chain grow
//! geometrically. Entries that no longer fit in one row are flushed to the node's children, except that a leaf first
//! fills a few rows.

use super::chain::{CLOSING_POSITION, Chain, ChainRow, NodeState, make_row_key};
use super::config::TableConfig;
use super::entry::{Cutoff, Entry, EntryKind, Tick};
use super::node::NodeId;
use super::purge::PurgeProgress;
use super::root_cache::RootCache;
use super::row::{HEADER_LEN, NO_POSITION, RowHeader, encode_entries, for_each_section};
use super::section::MAX_ENTRY_COUNT;
use super::storage::{NewRow, RowStore};
use crate::format::SerializedValue;
use crate::memory::{AllocVec, AllocatorRef};
use crate::{Error, ErrorKind, Result};

/// A row fits in one page of the database, with room for columns that the owner has added.
const MAX_ROW_BYTES: usize = 7000;
/// More entries fit in a row only if the table is far past its capacity.
const MAX_ROW_ENTRY_COUNT: usize = 8192;
/// A leaf keeps this much in several rows before it gets children, which then have about 1 kB each. Reading one more
/// row of a node costs less than descending to a child.
const MAX_LEAF_BYTES: usize = 16_000;
/// A new row absorbs a row of up to this many times its own size. A higher ratio writes more, and a lower one reads more.
const ROOT_MERGE_RATIO: usize = 4;
/// Only a flush writes a descendant, so its rows are read far more often than they are written.
const DESCENDANT_MERGE_RATIO: usize = 16;
/// Rewriting this many bytes costs less than reading another row.
const MIN_MERGED_BYTES: usize = 256;
/// A node keeps this many available chains, so that concurrent writers seldom have to start one.
const MAX_SPARE_CHAIN_COUNT: usize = 2;

/// Selects the limits by which a node's rows are merged.
#[derive(Clone, Copy, PartialEq)]
enum NodeRole {
    /// With or without children.
    Root,
    Interior,
    Leaf,
}

impl NodeRole {
    fn from_state(state: &NodeState) -> Self {
        match (state.node.depth, state.children_retention) {
            (1, _) => Self::Root,
            (_, 0) => Self::Leaf,
            _ => Self::Interior,
        }
    }
}

/// Writes the nodes of one locked partition.
pub struct Compactor<'c, 'm, S> {
    pub(super) store: &'c mut S,
    pub(super) config: &'c TableConfig,
    /// Committed entries are narrowed to this width.
    max_width: u8,
    pub(super) cutoff: Cutoff,
    /// Whether a node other than a root may have been written.
    pub has_changed_descendants: bool,
    /// Receives the changes of the root's rows.
    root_cache: Option<&'c mut RootCache<'m>>,
    pub(super) allocator: AllocatorRef<'m>,
}

/// The chain that the current transaction is writing.
pub(super) struct OpenChain<'m> {
    node: NodeId,
    id: i32,
    head_position: u32,
    committed_position: u32,
    /// The live rows that were there before this write. The newest is first.
    rows: AllocVec<'m, ChainRow>,
    /// The position of the newest row of this write.
    written_position: Option<u32>,
    key_count: i64,
    pub children_retention: Tick,
}

impl<'c, 'm, S: RowStore<'m>> Compactor<'c, 'm, S> {
    pub fn new(
        store: &'c mut S,
        config: &'c TableConfig,
        max_width: u8,
        cutoff: Cutoff,
        allocator: AllocatorRef<'m>,
    ) -> Self {
        Self { store, config, max_width, cutoff, has_changed_descendants: false, root_cache: None, allocator }
    }

    /// `root_cache` is `Some` if `root` was read through that cache.
    pub fn append_to_root(
        &mut self,
        mut root: NodeState<'m>,
        root_cache: Option<&'c mut RootCache<'m>>,
        entries: AllocVec<'m, Entry>,
        key_count_change: i64,
    ) -> Result<()> {
        match root_cache {
            Some(root_cache) if !self.deletes_only_own_rows(&root, entries.len()) => {
                root_cache.require_scan();
                if root.has_cached_rows {
                    root = NodeState::read(self.store, root.node, self.allocator)?;
                }
            }
            _ => self.root_cache = root_cache,
        }
        self.append_entries(root, entries, key_count_change)
    }

    fn append_entries(
        &mut self,
        state: NodeState<'m>,
        mut entries: AllocVec<'m, Entry>,
        key_count_change: i64,
    ) -> Result<()> {
        // No later write may reach the descendants, so their space is freed from here.
        let have_children_expired = state.is_exclusive() && self.have_children_expired(&state);
        let (node, role) = (state.node, NodeRole::from_state(&state));
        self.has_changed_descendants |= have_children_expired || node.depth > 1;
        let mut chain = self.open_chain(state, have_children_expired, &mut entries)?;
        if have_children_expired {
            chain.children_retention = self.purge_children(node, &mut entries, &mut PurgeProgress::default())?;
        }
        chain.key_count = chain.key_count.saturating_add(key_count_change);

        let merged_count = self.count_merged_rows(&chain.rows, entries.len(), role);
        self.consume_rows(&chain.rows[..merged_count], &mut entries)?;
        chain.rows.drain(..merged_count);
        self.write_entries(chain, entries)
    }

    fn have_children_expired(&self, state: &NodeState) -> bool {
        (1..self.cutoff.tick).contains(&state.children_retention)
    }

    /// The number of `rows`, of which the newest is first, that a new row with `entry_count` entries absorbs.
    fn count_merged_rows(&self, rows: &[ChainRow], entry_count: usize, role: NodeRole) -> usize {
        let min_count = rows.iter().rposition(|row| row.retention < self.cutoff.tick).map_or(0, |index| index + 1);
        let mut merged_bytes = size_of::<u64>() * entry_count;
        let total_bytes = merged_bytes + rows.iter().map(|row| row.body_len).sum::<usize>();
        if role == NodeRole::Leaf && total_bytes > MAX_LEAF_BYTES {
            return rows.len();
        }
        for (index, row) in rows.iter().enumerate() {
            let max_body_len = match role {
                NodeRole::Root => ROOT_MERGE_RATIO * merged_bytes,
                NodeRole::Interior => DESCENDANT_MERGE_RATIO * merged_bytes,
                NodeRole::Leaf => {
                    (DESCENDANT_MERGE_RATIO * merged_bytes).min(MAX_ROW_BYTES.saturating_sub(merged_bytes))
                }
            };
            if index >= min_count && row.body_len > max_body_len.max(MIN_MERGED_BYTES) {
                return index;
            }
            merged_bytes += row.body_len;
        }
        rows.len()
    }

    /// Whether appending `entry_count` entries to a root deletes no row that another transaction could have locked.
    fn deletes_only_own_rows(&self, state: &NodeState, entry_count: usize) -> bool {
        let storage_id = self.store.get_storage_id();
        let merges_only_own_rows = |rows: &[ChainRow]| {
            rows[..self.count_merged_rows(rows, entry_count, NodeRole::Root)].iter().all(|row| row.is_own)
        };
        let mut available_chains = state.chains.iter().filter(|chain| chain.is_available);
        !self.have_children_expired(state)
            && available_chains.clone().any(|chain| chain.rows[0].is_own)
            && available_chains.all(|chain| {
                chain.can_continue(storage_id) && (!chain.rows[0].is_own || merges_only_own_rows(&chain.rows))
            })
    }

    /// Takes an available chain, or starts one. The entries of the chains that it absorbs are added to `entries`. With
    /// `absorbs_all`, those are all available chains, and the rows of the chain itself.
    pub(super) fn open_chain(
        &mut self,
        mut state: NodeState<'m>,
        absorbs_all: bool,
        entries: &mut AllocVec<'m, Entry>,
    ) -> Result<OpenChain<'m>> {
        let storage_id = self.store.get_storage_id();
        let find_chain = |requires_own_head: bool| {
            state
                .chains
                .iter()
                .position(|chain| chain.can_continue(storage_id) && (chain.rows[0].is_own || !requires_own_head))
        };
        let own_index = find_chain(true);
        let mut chain = match own_index.or_else(|| find_chain(false)) {
            Some(index) => OpenChain::from_chain(state.node, state.chains.remove(index)),
            None => self.start_chain(&state),
        };
        // A transaction absorbs a spare chain only at its first write, because other writers then cannot use either.
        let available_count = state.chains.iter().filter(|chain| chain.is_available).count();
        let mut has_excess_chain = own_index.is_none() && available_count > MAX_SPARE_CHAIN_COUNT;
        let has_counts = self.config.get_kind() == EntryKind::Counting;
        for other in state.chains.into_iter().rev().filter(|chain| chain.is_available) {
            let can_continue = other.can_continue(storage_id);
            // A new head lets a scan skip the chain's deleted rows, and tells other writers that its key count has moved.
            // With counts, the head also reveals a restore of the rows that are absorbed here.
            let needs_head = can_continue && (other.has_history || other.head.key_count != 0 || has_counts);
            let is_empty = other.head.children_retention == 0 && other.rows.iter().all(|row| row.body_len == 0);
            if (needs_head && is_empty) || !(absorbs_all || !can_continue || std::mem::take(&mut has_excess_chain)) {
                continue;
            }
            let first_index = entries.len();
            self.consume_rows(&other.rows, entries)?;
            // A second restore of a chain from another table would apply its removals twice.
            let must_close = !can_continue && entries[first_index..].iter().any(|entry| entry.state.value < 0);
            chain.key_count = chain.key_count.saturating_add(other.head.key_count);
            chain.children_retention = chain.children_retention.max(other.head.children_retention);
            if needs_head || must_close {
                let (rows, mut emptied) = (AllocVec::new_in(self.allocator), OpenChain::from_chain(state.node, other));
                if must_close {
                    emptied.head_position = CLOSING_POSITION + 1;
                }
                self.write_entries(
                    OpenChain { rows, key_count: 0, children_retention: 0, ..emptied },
                    AllocVec::new_in(self.allocator),
                )?;
            }
        }
        if absorbs_all {
            self.consume_rows(&chain.rows, entries)?;
            chain.rows.clear();
        }
        Ok(chain)
    }

    /// Adds the entries of `rows` to `entries`.
    pub(super) fn read_rows(&mut self, rows: &[ChainRow], entries: &mut AllocVec<'m, Entry>) -> Result<()> {
        for row in rows.iter().filter(|row| row.body_len > 0) {
            // A fingerprint always keeps more bits than the prefix of its node.
            let max_width = self.max_width.max(NodeId::from_row_key(row.key).get_prefix_width() as u8 + 1);
            let mut read_entries = |detail: &[u8]| {
                self.config.check_row_encoding(RowHeader::decode(detail, row.key)?.encoding)?;
                for_each_section(detail, row.key, |section| {
                    let section_entries = section.append_entries(entries);
                    let is_unchanged =
                        if section.format.is_pending { row.is_own } else { section.format.width <= max_width };
                    if !is_unchanged {
                        section_entries.iter_mut().for_each(|entry| *entry = entry.to_committed(max_width));
                    }
                })
            };
            match self.root_cache.as_ref().and_then(|root_cache| root_cache.get_detail(row.key)) {
                Some(detail) => read_entries(detail)?,
                None => self.store.read_detail(row.id, read_entries)?,
            }
        }
        Ok(())
    }

    /// Deletes `rows`, and adds their entries to `entries`.
    fn consume_rows(&mut self, rows: &[ChainRow], entries: &mut AllocVec<'m, Entry>) -> Result<()> {
        self.read_rows(rows, entries)?;
        for row in rows {
            self.store.delete_row(row.id)?;
            if let Some(root_cache) = &mut self.root_cache {
                root_cache.remove_row(row.key);
            }
        }
        Ok(())
    }

    /// Stores `entries` in the node of `chain` or in its descendants, and gives the chain a new head.
    pub(super) fn write_entries(&mut self, mut chain: OpenChain<'m>, mut entries: AllocVec<'m, Entry>) -> Result<()> {
        let node = chain.node;
        self.config.get_kind().merge_entries(&mut entries, self.cutoff);
        if let Some(detail) = self.try_encode(&entries, node) {
            return self.insert_row(&mut chain, &entries, detail);
        }
        // Pending entries will shrink once they are committed, so they get a row of their own if they fit in one.
        let mut rows = AllocVec::new_in(self.allocator);
        let has_both_parts = entries.iter().any(|entry| entry.format.is_pending != entries[0].format.is_pending);
        for is_pending in [false, true].into_iter().filter(|_| has_both_parts) {
            let part = self.select_entries(&entries, |entry| entry.format.is_pending == is_pending);
            if let Some(detail) = self.try_encode(&part, node) {
                entries.retain(|entry| entry.format.is_pending != is_pending);
                rows.push((part, detail));
            }
        }
        let child_width = node.get_child(0).get_prefix_width();
        let can_descend = |entry: &Entry| node.can_have_children() && u32::from(entry.format.width) >= child_width;
        let remaining = self.select_entries(&entries, |entry| !can_descend(entry));
        entries.retain(can_descend);
        chain.children_retention = chain.children_retention.max(self.get_retention(&entries));
        self.flush_entries(node, &entries)?;

        if remaining.len() > MAX_ENTRY_COUNT {
            let message =
                format!("more than {MAX_ENTRY_COUNT} keys of the filter table have hashes with the same prefix");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        if rows.is_empty() || !remaining.is_empty() {
            self.insert_row(&mut chain, &remaining, encode_entries(&remaining, node, self.allocator))?;
        }
        rows.into_iter().try_for_each(|(part, detail)| self.insert_row(&mut chain, &part, detail))
    }

    /// `entries` are sorted.
    fn flush_entries(&mut self, parent: NodeId, entries: &[Entry]) -> Result<()> {
        for child_entries in entries.chunk_by(|left, right| parent.get_child(left.hash) == parent.get_child(right.hash))
        {
            let state = NodeState::read(self.store, parent.get_child(child_entries[0].hash), self.allocator)?;
            self.append_entries(state, self.select_entries(child_entries, |_| true), 0)?;
        }
        Ok(())
    }

    fn select_entries(&self, entries: &[Entry], predicate: impl Fn(&Entry) -> bool) -> AllocVec<'m, Entry> {
        let mut selected = AllocVec::new_in(self.allocator);
        selected.extend(entries.iter().copied().filter(predicate));
        selected
    }

    fn try_encode(&self, entries: &[Entry], node: NodeId) -> Option<SerializedValue<'m>> {
        let detail = (entries.len() <= MAX_ROW_ENTRY_COUNT).then(|| encode_entries(entries, node, self.allocator))?;
        (detail.len() <= HEADER_LEN + MAX_ROW_BYTES).then_some(detail)
    }

    pub(super) fn get_retention(&self, entries: &[Entry]) -> Tick {
        let kind = self.config.get_kind();
        let Some(retention) = entries.iter().map(|entry| kind.get_retention_tick(entry.state)).max() else { return 0 };
        // Entries that have expired but cannot be dropped yet are retried at doubling intervals, not at every write.
        retention.max(self.cutoff.tick.saturating_add(self.cutoff.tick.saturating_sub(retention)))
    }

    fn insert_row(&mut self, chain: &mut OpenChain, entries: &[Entry], mut detail: SerializedValue<'m>) -> Result<()> {
        let previous_position = chain.written_position.or(chain.rows.first().map(|row| row.get_position()));
        let header = RowHeader {
            encoding: self.config.get_key_encoding(),
            storage_id: self.store.get_storage_id(),
            xid: self.store.get_current_xid(),
            previous_position: previous_position.unwrap_or(NO_POSITION),
            committed_position: chain.committed_position,
            key_count: chain.key_count,
            children_retention: chain.children_retention,
            retention: self.get_retention(entries),
        };
        header.write_to_row(&mut detail);
        chain.head_position -= 1;
        chain.written_position = Some(chain.head_position);
        let key = make_row_key(chain.node, chain.id, chain.head_position);
        let Some(root_cache) = self.root_cache.as_mut().filter(|_| chain.node.depth == 1) else {
            return self.store.insert_row(NewRow { key, filter: None, detail }).map(drop);
        };
        let cached_detail = SerializedValue::from_slice(&detail, self.allocator);
        let row_id = self.store.insert_row(NewRow { key, filter: None, detail })?;
        root_cache.add_row(row_id, key, header, cached_detail);
        Ok(())
    }

    /// The id is random, so that rows which are restored from another table form chains of their own.
    fn start_chain(&mut self, state: &NodeState) -> OpenChain<'m> {
        let id = std::iter::repeat_with(|| self.store.generate_random_bits() as i32)
            .find(|&id| state.chains.iter().all(|chain| chain.id != id))
            .expect("the iterator is endless");
        OpenChain {
            node: state.node,
            id,
            head_position: NO_POSITION,
            committed_position: NO_POSITION,
            rows: AllocVec::new_in(self.allocator),
            written_position: None,
            key_count: 0,
            children_retention: 0,
        }
    }
}

impl<'m> OpenChain<'m> {
    fn from_chain(node: NodeId, chain: Chain<'m>) -> Self {
        let (head_position, committed_position) = (chain.rows[0].get_position(), chain.get_committed_position());
        let RowHeader { key_count, children_retention, .. } = chain.head;
        Self {
            node,
            id: chain.id,
            head_position,
            committed_position,
            rows: chain.rows,
            written_position: None,
            key_count,
            children_retention,
        }
    }
}
