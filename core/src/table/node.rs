//! The nodes of the trie. A node holds entries whose hashes start with its prefix.

use super::storage::RowKey;

/// The number of hash bits that each level of the trie consumes.
const BITS_PER_LEVEL: u32 = 4;
/// The number of children of a node, which is also the number of roots.
pub const FANOUT: u32 = 1 << BITS_PER_LEVEL;
/// The prefix of a deeper node would overflow the column `node`.
const MAX_DEPTH: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId {
    /// A root has the depth 1.
    pub depth: u32,
    pub prefix: i32,
}

impl NodeId {
    pub fn from_hash(hash: u64, depth: u32) -> Self {
        Self { depth, prefix: (hash >> (64 - BITS_PER_LEVEL * depth)) as i32 }
    }

    /// `key` is that of a row that a scan of the node has returned.
    pub fn from_row_key(key: RowKey) -> Self {
        Self { depth: (-1 - key.slot) as u32, prefix: key.node }
    }

    pub fn iter_roots() -> impl Iterator<Item = Self> {
        Self { depth: 0, prefix: 0 }.iter_children()
    }

    pub fn iter_children(self) -> impl Iterator<Item = Self> {
        (0..FANOUT as i32)
            .map(move |index| Self { depth: self.depth + 1, prefix: self.prefix << BITS_PER_LEVEL | index })
    }

    pub fn can_have_children(self) -> bool {
        self.depth < MAX_DEPTH
    }

    /// The child that `hash` belongs to.
    pub fn get_child(self, hash: u64) -> Self {
        Self::from_hash(hash, self.depth + 1)
    }

    pub fn get_prefix_width(self) -> u32 {
        BITS_PER_LEVEL * self.depth
    }

    /// The least hash that belongs to the node.
    pub fn get_min_hash(self) -> u64 {
        (self.prefix as u64) << (64 - self.get_prefix_width())
    }

    /// The column `slot` of the node's rows. The header row and the rows of earlier releases have the greater values.
    pub fn get_slot(self) -> i32 {
        -1 - self.depth as i32
    }
}
