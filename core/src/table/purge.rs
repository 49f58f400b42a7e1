//! Drops the expired entries of a subtree, and removes the nodes that are left nearly empty.

use super::chain::NodeState;
use super::compaction::Compactor;
use super::entry::{Entry, Tick};
use super::node::NodeId;
use super::storage::RowStore;
use crate::Result;
use crate::memory::AllocVec;

/// A leaf with at most this many entries moves them to its parent. Those of all its siblings then still fit in one row.
const MAX_MOVED_ENTRY_COUNT: usize = 32;

#[derive(Default)]
pub struct PurgeProgress {
    dropped_count: u64,
    has_written: bool,
}

impl<'m, S: RowStore<'m>> Compactor<'_, 'm, S> {
    /// Returns the number of entries that were dropped.
    pub fn purge_partition(&mut self, root: NodeId) -> Result<u64> {
        let mut progress = PurgeProgress::default();
        self.purge_node(root, &mut AllocVec::new_in(self.allocator), &mut progress)?;
        Ok(progress.dropped_count)
    }

    /// Adds the entries of the children that are removed to `moved_entries`. Returns the latest retention tick of what
    /// remains below `parent`, or 0 if nothing does.
    pub(super) fn purge_children(
        &mut self,
        parent: NodeId,
        moved_entries: &mut AllocVec<'m, Entry>,
        progress: &mut PurgeProgress,
    ) -> Result<Tick> {
        let mut children = parent.iter_children().filter(|_| parent.can_have_children());
        children.try_fold(0, |retention, child| Ok(self.purge_node(child, moved_entries, progress)?.max(retention)))
    }

    fn purge_node(
        &mut self,
        node: NodeId,
        moved_entries: &mut AllocVec<'m, Entry>,
        progress: &mut PurgeProgress,
    ) -> Result<Tick> {
        let state = NodeState::read(self.store, node, self.allocator)?;
        let is_root = node.depth == 1;
        // The chain of an open transaction can have a key that a removal in another chain or node hides.
        self.cutoff.keeps_removals |= is_root && !state.is_exclusive();
        let (mut pulled_entries, mut children_retention) = (AllocVec::new_in(self.allocator), 0);
        if state.children_retention > 0 {
            children_retention = self.purge_children(node, &mut pulled_entries, progress)?;
        }

        let mut entries = pulled_entries.clone();
        let available_chains = state.chains.iter().filter(|chain| chain.is_available);
        available_chains.clone().try_for_each(|chain| self.read_rows(&chain.rows, &mut entries))?;
        let kind = self.config.get_kind();
        let expired_count = entries.iter().filter(|entry| kind.can_drop_entry(entry, self.cutoff)).count();
        progress.dropped_count += expired_count as u64;
        kind.merge_entries(&mut entries, self.cutoff);

        if !is_root && state.is_exclusive() && children_retention == 0 && entries.len() <= MAX_MOVED_ENTRY_COUNT {
            progress.has_written |= !state.chains.is_empty();
            available_chains.flat_map(|chain| &chain.rows).try_for_each(|row| self.store.delete_row(row.id))?;
            moved_entries.extend(entries);
            return Ok(0);
        }
        if state.has_rows_after_snapshot {
            // The transaction's snapshot can have descendants that a later purge has removed.
            children_retention = children_retention.max(state.children_retention.min(1));
        }
        // A chain that another transaction is writing keeps its entries, and may have descendants that are not committed.
        let unavailable_retention =
            if state.is_exclusive() { 0 } else { state.retention.max(state.children_retention) };
        let retention = self.get_retention(&entries).max(children_retention).max(unavailable_retention).max(1);
        let has_lost_children = children_retention == 0 && state.children_retention > 0;
        // Writers learn from the root alone which transactions have changed its partition.
        if expired_count > 0 || !pulled_entries.is_empty() || has_lost_children || (is_root && progress.has_written) {
            progress.has_written = true;
            let mut chain = self.open_chain(state, true, &mut pulled_entries)?;
            chain.children_retention = children_retention;
            self.write_entries(chain, pulled_entries)?;
        }
        Ok(retention)
    }
}
