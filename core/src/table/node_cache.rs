//! Keeps copies of nodes between the calls of a statement that looks up or writes a key for each row.

use foldhash::fast::FixedState;
use hashbrown::HashMap;

use super::node::{FANOUT, NodeId};
use super::root_cache::RootCache;
use super::storage::RowKey;
use crate::format::SerializedValue;
use crate::key::KeyClass;
use crate::memory::{AllocVec, AllocatorRef};

/// With this many calls or fewer, copying the nodes costs more than the cache saves.
const ACTIVATION_CALL_COUNT: u32 = 16;
/// The memory of a cached node or row, apart from the row's bytes.
const OVERHEAD_BYTES: usize = 128;

/// The owner must replace a reader's cache whenever the rows in its snapshot may have changed. A writer's cache must be
/// replaced whenever the transaction has ended or rolled back, or may have changed the table without this cache.
pub struct NodeCache<'m> {
    /// The table's key class, including what the header row adds to it.
    pub(super) key_class: Option<KeyClass>,
    call_count: u32,
    nodes: HashMap<NodeId, CachedNode<'m>, FixedState, AllocatorRef<'m>>,
    /// Only a writer has these, one for each partition.
    roots: AllocVec<'m, RootCache<'m>>,
    used_bytes: usize,
    max_bytes: usize,
}

/// The visible rows of a node.
pub(super) struct CachedNode<'m> {
    pub rows: AllocVec<'m, (RowKey, SerializedValue<'m>)>,
    pub has_children: bool,
}

impl<'m> CachedNode<'m> {
    pub fn new(allocator: AllocatorRef<'m>) -> Self {
        Self { rows: AllocVec::new_in(allocator), has_children: false }
    }

    pub fn push_row(&mut self, key: RowKey, detail: &[u8], has_children: bool) {
        self.rows.push((key, SerializedValue::from_slice(detail, *self.rows.allocator())));
        self.has_children |= has_children;
    }

    fn count_bytes(&self) -> usize {
        OVERHEAD_BYTES + self.rows.iter().map(|(_, detail)| OVERHEAD_BYTES + detail.len()).sum::<usize>()
    }
}

impl<'m> NodeCache<'m> {
    pub fn new(max_bytes: usize, allocator: AllocatorRef<'m>) -> Self {
        let nodes = HashMap::with_hasher_in(FixedState::default(), allocator);
        Self { key_class: None, call_count: 0, nodes, roots: AllocVec::new_in(allocator), used_bytes: 0, max_bytes }
    }

    pub fn allocator(&self) -> AllocatorRef<'m> {
        *self.nodes.allocator()
    }

    pub(super) fn count_call(&mut self) {
        self.call_count = self.call_count.saturating_add(1);
    }

    pub(super) fn is_active(&self) -> bool {
        self.call_count > ACTIVATION_CALL_COUNT
    }

    pub(super) fn get_node(&self, node: NodeId) -> Option<&CachedNode<'m>> {
        self.nodes.get(&node)
    }

    /// A node is copied only once the calls so far would have reached each node of its depth, since a statement with fewer
    /// calls would seldom read the copy.
    pub(super) fn should_insert_node(&self, node: NodeId) -> bool {
        self.used_bytes < self.max_bytes && self.call_count > FANOUT.pow(node.depth)
    }

    pub(super) fn insert_node(&mut self, node: NodeId, cached: CachedNode<'m>) {
        self.used_bytes += cached.count_bytes();
        self.nodes.insert(node, cached);
    }

    /// Removes the nodes of the partition of `root`.
    pub(super) fn remove_nodes(&mut self, root: NodeId) {
        let removed_nodes = self.nodes.extract_if(|node, _| NodeId::from_hash(node.get_min_hash(), 1) == root);
        self.used_bytes -= removed_nodes.map(|(_, cached)| cached.count_bytes()).sum::<usize>();
    }

    pub(super) fn get_root_cache(&mut self, root: NodeId) -> &mut RootCache<'m> {
        let allocator = self.allocator();
        self.roots.resize_with(FANOUT as usize, || RootCache::new(allocator));
        &mut self.roots[root.prefix as usize]
    }
}
