//! Finds the state of keys, by descending the trie a level at a time.

use std::ops::Range;

use super::chain::{ChainCursor, ConcurrentRows, NodeState};
use super::config::TableConfig;
use super::entry::{EntryKind, KeyState};
use super::node::NodeId;
use super::node_cache::{CachedNode, NodeCache};
use super::root_cache::PartitionStatus;
use super::row::{RowHeader, for_each_section};
use super::storage::{RowKey, RowReader, RowStore, RowVisibility, ScanSnapshot, ScannedRow};
use crate::Result;
use crate::memory::{AllocVec, AllocatorRef};

/// More probes read a row densely enough for the CPU's own prefetching.
const MAX_PREFETCHED_PROBE_COUNT: usize = 16;

/// A hash in a batch, with the index of its key. A text key can have several candidate hashes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexedHash {
    pub hash: u64,
    pub key_index: u32,
}

/// A key, and what a search has found about it.
#[derive(Clone, Copy)]
pub struct Probe {
    /// The result of `TableConfig::apply_seed`.
    pub hash: u64,
    pub key_index: u32,
    pub state: KeyState,
    /// The greatest width of the entries that have added to `state`.
    pub max_width: u8,
    /// A concurrent transaction that has written this very hash, and the combined state of all such writes.
    pub concurrent_write: Option<(u32, KeyState)>,
}

impl Probe {
    pub fn new(IndexedHash { hash, key_index }: IndexedHash) -> Self {
        Self { hash, key_index, state: KeyState::default(), max_width: 0, concurrent_write: None }
    }

    #[inline(always)]
    pub fn add_state(&mut self, kind: EntryKind, state: KeyState, width: u8) {
        self.state = kind.combine_states(self.state, state);
        if state.value > 0 {
            self.max_width = self.max_width.max(width);
        }
    }

    /// Whether no other entry can change the result.
    #[inline(always)]
    fn is_resolved(&self, kind: EntryKind) -> bool {
        kind == EntryKind::Membership && self.state.value > 0
    }
}

/// A node that is to be searched for a range of the probes.
struct NodeSearch {
    node: NodeId,
    probes: Range<usize>,
    has_children: bool,
}

pub struct Search<'s, 'm, R> {
    rows: &'s mut R,
    config: &'s TableConfig,
    snapshot: ScanSnapshot,
    concurrent_rows: ConcurrentRows,
    allocator: AllocatorRef<'m>,
}

impl<'s, 'm, R: RowReader> Search<'s, 'm, R> {
    pub fn new(rows: &'s mut R, config: &'s TableConfig, snapshot: ScanSnapshot, allocator: AllocatorRef<'m>) -> Self {
        let concurrent_rows = match snapshot {
            ScanSnapshot::Latest => ConcurrentRows::Live,
            ScanSnapshot::Transaction if rows.is_serializable() => ConcurrentRows::All,
            ScanSnapshot::Transaction => ConcurrentRows::None,
        };
        Self { rows, config, snapshot, concurrent_rows, allocator }
    }

    /// `probes` are sorted by hash.
    pub fn run(mut self, probes: &mut [Probe]) -> Result<()> {
        // The lock precedes the scan, and a writer reports after its insert, so one of the two sees the other.
        if self.concurrent_rows == ConcurrentRows::All {
            probes.iter().for_each(|probe| self.rows.track_read(Some(probe.hash)));
        }
        self.search_levels(1, probes, None)?;
        if self.concurrent_rows == ConcurrentRows::All {
            probes
                .iter()
                .filter_map(|probe| probe.concurrent_write)
                .for_each(|(xid, _)| self.rows.track_unseen_write(xid));
        }
        self.search_legacy_rows(probes)
    }

    /// As `run`, but reads the nodes through `cache`, which has the rows of the same snapshot.
    pub fn run_cached(mut self, probe: &mut Probe, cache: &mut NodeCache) -> Result<()> {
        let probes = std::slice::from_mut(probe);
        if self.concurrent_rows != ConcurrentRows::None || !cache.is_active() {
            return self.run(probes);
        }
        self.search_cached_path(1, probes, cache)?;
        self.search_legacy_rows(probes)
    }

    /// As `run`, for `probes` that all belong to the locked partition of `root`, whose rows are recorded in `root`.
    pub fn run_for_write(mut self, probes: &mut [Probe], root: &mut NodeState, cache: &mut NodeCache) -> Result<()>
    where
        R: RowStore<'m>,
    {
        if !cache.is_active() {
            self.search_levels(1, probes, Some(root))?;
            return self.search_legacy_rows(probes);
        }
        let mut other_writers = AllocVec::new_in(self.allocator);
        let status = cache.get_root_cache(root.node).read_root(self.rows, root, |row, header| {
            search_row(self.config, row, header, probes, &mut other_writers)
        })?;
        if status != PartitionStatus::Unchanged {
            cache.remove_nodes(root.node);
        }
        if root.children_retention > 0 {
            match probes {
                [_] if status == PartitionStatus::Unchanged => self.search_cached_path(2, probes, cache)?,
                _ => self.search_levels(2, probes, None)?,
            }
        }
        self.search_legacy_rows(probes)
    }

    /// Searches the nodes from `depth` down. If `root` is `Some`, the rows of the first level are recorded in it.
    fn search_levels(&mut self, depth: u32, probes: &mut [Probe], mut root: Option<&mut NodeState>) -> Result<()> {
        let (mut level, mut next_level) = (AllocVec::new_in(self.allocator), AllocVec::new_in(self.allocator));
        self.add_node_searches(depth, probes, 0..probes.len(), &mut level);
        while !level.is_empty() {
            self.scan_level(&mut level, probes, root.take())?;
            for parent in level.drain(..).filter(|parent| parent.has_children && parent.node.can_have_children()) {
                self.add_node_searches(parent.node.depth + 1, probes, parent.probes, &mut next_level);
            }
            std::mem::swap(&mut level, &mut next_level);
        }
        Ok(())
    }

    /// Searches the nodes from `depth` down for the one element of `probes`. The nodes have no concurrent row that matters.
    fn search_cached_path(&mut self, depth: u32, probes: &mut [Probe], cache: &mut NodeCache) -> Result<()> {
        let (kind, mut node) = (self.config.get_kind(), NodeId::from_hash(probes[0].hash, depth));
        while !probes[0].is_resolved(kind) {
            if cache.should_insert_node(node) && cache.get_node(node).is_none() {
                cache.insert_node(node, self.copy_node(node, cache.allocator())?);
            }
            let has_children = if let Some(cached) = cache.get_node(node) {
                cached.rows.iter().try_for_each(|(key, detail)| search_visible_row(kind, detail, *key, probes))?;
                cached.has_children
            } else {
                let mut level = [NodeSearch { node, probes: 0..1, has_children: false }];
                self.scan_level(&mut level, probes, None)?;
                level[0].has_children
            };
            if !has_children || !node.can_have_children() {
                break;
            }
            node = node.get_child(probes[0].hash);
        }
        Ok(())
    }

    fn add_node_searches(&self, depth: u32, probes: &[Probe], range: Range<usize>, level: &mut AllocVec<NodeSearch>) {
        let get_node = |probe: &Probe| NodeId::from_hash(probe.hash, depth);
        let (kind, mut start) = (self.config.get_kind(), range.start);
        for node_probes in probes[range].chunk_by(|left, right| get_node(left) == get_node(right)) {
            let end = start + node_probes.len();
            if !node_probes.iter().all(|probe| probe.is_resolved(kind)) {
                level.push(NodeSearch { node: get_node(&node_probes[0]), probes: start..end, has_children: false });
            }
            start = end;
        }
    }

    fn scan_level(
        &mut self,
        level: &mut [NodeSearch],
        probes: &mut [Probe],
        mut root: Option<&mut NodeState>,
    ) -> Result<()> {
        let mut prefixes = AllocVec::with_capacity_in(level.len(), self.allocator);
        prefixes.extend(level.iter().map(|search| search.node.prefix));
        let (config, mut cursor, mut index) = (self.config, ChainCursor::new(self.concurrent_rows), 0);
        let mut other_writers = AllocVec::new_in(self.allocator);
        self.rows.scan_nodes(self.snapshot, level[0].node.get_slot(), &prefixes, |row| {
            let (header, control) = cursor.advance(&row)?;
            root.iter_mut().for_each(|root| root.record_row(&row, header));
            let Some(header) = header else { return Ok(control) };
            while prefixes[index] < row.key.node {
                index += 1;
            }
            level[index].has_children |= header.children_retention > 0;
            search_row(config, &row, header, &mut probes[level[index].probes.clone()], &mut other_writers)?;
            Ok(control)
        })?;
        if self.concurrent_rows == ConcurrentRows::All {
            other_writers.into_iter().for_each(|xid| self.rows.track_unseen_write(xid));
        }
        Ok(())
    }

    fn copy_node<'c>(&mut self, node: NodeId, allocator: AllocatorRef<'c>) -> Result<CachedNode<'c>> {
        let mut cached = CachedNode::new(allocator);
        scan_visible_rows(self.rows, self.config, self.snapshot, node, |key, header, detail| {
            cached.push_row(key, detail, header.children_retention > 0);
            Ok(())
        })?;
        Ok(cached)
    }

    fn search_legacy_rows(&mut self, probes: &mut [Probe]) -> Result<()> {
        self.config.legacy_layout.map_or(Ok(()), |layout| {
            layout.search(self.rows, self.snapshot, self.config.get_kind(), probes, self.allocator)
        })
    }
}

/// Records that a serializable transaction reads the whole table, and so misses every concurrent write.
pub fn track_table_read(rows: &mut impl RowReader, allocator: AllocatorRef) -> Result<()> {
    rows.track_read(None);
    let mut concurrent_xids = AllocVec::new_in(allocator);
    for root in NodeId::iter_roots() {
        let mut cursor = ChainCursor::new(ConcurrentRows::All);
        rows.scan_nodes(ScanSnapshot::Transaction, root.get_slot(), &[root.prefix], |row| {
            if let RowVisibility::Concurrent(xid) = row.visibility {
                concurrent_xids.push(xid);
            }
            Ok(cursor.advance(&row)?.1)
        })?;
    }
    concurrent_xids.into_iter().for_each(|xid| rows.track_unseen_write(xid));
    Ok(())
}

/// Passes the key, the header and the column `detail` of each row of `node` in `snapshot` to `visit`.
pub fn scan_visible_rows(
    rows: &mut impl RowReader,
    config: &TableConfig,
    snapshot: ScanSnapshot,
    node: NodeId,
    mut visit: impl FnMut(RowKey, RowHeader, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut cursor = ChainCursor::new(ConcurrentRows::None);
    rows.scan_nodes(snapshot, node.get_slot(), &[node.prefix], |row| {
        let (header, control) = cursor.advance(&row)?;
        if let Some(header) = header {
            config.check_row_encoding(header.encoding)?;
            visit(row.key, header, row.detail)?;
        }
        Ok(control)
    })
}

#[inline(always)]
fn search_row(
    config: &TableConfig,
    row: &ScannedRow,
    header: RowHeader,
    probes: &mut [Probe],
    other_writers: &mut AllocVec<u32>,
) -> Result<()> {
    if let RowVisibility::Concurrent(xid) = row.visibility {
        return search_concurrent_row(config.get_kind(), row.detail, row.key, xid, probes, other_writers);
    }
    config.check_row_encoding(header.encoding)?;
    search_visible_row(config.get_kind(), row.detail, row.key, probes)
}

#[inline]
fn search_visible_row(kind: EntryKind, detail: &[u8], key: RowKey, probes: &mut [Probe]) -> Result<()> {
    for_each_section(detail, key, |section| {
        if probes.len() <= MAX_PREFETCHED_PROBE_COUNT {
            probes.iter().for_each(|probe| section.prefetch_matches(probe.hash));
        }
        for probe in probes.iter_mut().filter(|probe| !probe.is_resolved(kind)) {
            section.for_each_match(probe.hash, |state, _| probe.add_state(kind, state, section.format.width));
        }
    })
}

/// A probe records one writer. Any writer that it replaces is added to `other_writers`.
#[inline(never)]
fn search_concurrent_row(
    kind: EntryKind,
    detail: &[u8],
    key: RowKey,
    xid: u32,
    probes: &mut [Probe],
    other_writers: &mut AllocVec<u32>,
) -> Result<()> {
    for_each_section(detail, key, |section| {
        for probe in probes.iter_mut().filter(|_| section.format.is_pending) {
            section.for_each_match(probe.hash, |state, is_same_hash| {
                if is_same_hash {
                    let (earlier_xid, earlier_state) = probe.concurrent_write.unwrap_or((xid, KeyState::default()));
                    other_writers.extend((earlier_xid != xid).then_some(earlier_xid));
                    probe.concurrent_write = Some((xid, kind.combine_states(earlier_state, state)));
                }
            });
        }
    })
}
