//! Reads the rows that releases 0.1.0 and 0.2.0 wrote, which no longer change.
//!
//! A key's hash selects a slot. A slot is a tree of nodes, each of which is a small filter in a base row, with the changes
//! in the pending rows that follow it.

mod layout;
mod node;

pub use self::layout::LegacyLayout;
use self::layout::{FANOUT, NodeDescriptor};
use self::node::LegacyNode;
use super::config::TableTemplate;
use super::entry::{Cutoff, Entry, EntryFormat, EntryKind, KeyState, Tick};
use super::header_row::HEADER_SLOT;
use super::search::Probe;
use super::stats::TableStats;
use super::storage::{RowReader, RowStore, ScanSnapshot};
use crate::bloom::BloomView;
use crate::memory::{AllocVec, AllocatorRef};
use crate::ttl::{FINGERPRINT_BITS, TtlView};
use crate::{Result, sort};

impl LegacyLayout {
    /// Adds what the old rows record to the state of each probe.
    pub(super) fn search(
        self,
        rows: &mut impl RowReader,
        snapshot: ScanSnapshot,
        kind: EntryKind,
        probes: &mut [Probe],
        allocator: AllocatorRef,
    ) -> Result<()> {
        let mut order = AllocVec::with_capacity_in(probes.len(), allocator);
        order.extend(probes.iter().enumerate().map(|(index, probe)| (self.compute_slot(probe.hash), index)));
        sort::sort_by(&mut order, Ord::cmp);
        // A removal from a Bloom filter must match no other key.
        let width = if kind == EntryKind::Expiring { FINGERPRINT_BITS as u8 } else { 64 };
        for slot_probes in order.chunk_by(|left, right| left.0 == right.0) {
            let mut nodes = AllocVec::<LegacyNode>::new_in(allocator);
            for &(slot, probe_index) in slot_probes {
                let (probe, mut next_descriptor) = (&mut probes[probe_index], Some(self.get_root()));
                while let Some(descriptor) = next_descriptor {
                    let index =
                        nodes.iter().position(|node| node.descriptor.id == descriptor.id).unwrap_or(nodes.len());
                    if index == nodes.len() {
                        nodes.push(LegacyNode::read(rows, snapshot, slot, descriptor, allocator)?);
                    }
                    probe.add_state(kind, KeyState::from_value(nodes[index].get_value(probe.hash)?), width);
                    next_descriptor = nodes[index].derive_child(descriptor.compute_child_index(probe.hash));
                }
            }
        }
        Ok(())
    }

    /// The keys of an expiring table are counted with the new entries, which can remove or renew them.
    pub(super) fn add_stats(
        self,
        rows: &mut impl RowReader,
        stats: &mut TableStats,
        allocator: AllocatorRef,
    ) -> Result<()> {
        self.for_each_node(rows, allocator, |node| {
            stats.add_rows(node.row_ids.len() as u64);
            if let TableTemplate::Bloom(_) = node.descriptor.template {
                let filter = BloomView::from_bytes(&node.filter)?;
                // A lookup reaches one of the possible nodes at each depth, each with equal probability.
                let node_count = f64::from(self.slot_count) * f64::from(FANOUT).powi(node.descriptor.depth as i32);
                let key_count =
                    filter.try_estimate_cardinality().ok().map(|count| count + node.added_hashes.len() as f64);
                stats.add_keys(key_count, filter.compute_fp_rate() / node_count);
            }
            Ok(())
        })
    }

    /// Adds the keys of an expiring table to `entries`, and sorts those.
    pub(super) fn collect_expiring_entries(
        self,
        rows: &mut impl RowReader,
        entries: &mut AllocVec<Entry>,
    ) -> Result<()> {
        let format = EntryFormat { width: FINGERPRINT_BITS as u8, is_pending: false };
        self.for_each_node(rows, *entries.allocator(), |node| {
            let keys = TtlView::from_bytes(&node.filter)?.iter_expiry_ticks();
            entries.extend(keys.map(|(hash, tick)| Entry { hash, state: KeyState::from_value(tick as Tick), format }));
            Ok(())
        })?;
        EntryKind::Expiring.merge_entries(entries, Cutoff::default());
        Ok(())
    }

    /// Deletes the slots of an expiring table whose keys have all expired before `cutoff`. Returns the number of keys,
    /// and whether any slot remains.
    pub(super) fn purge<'m>(
        self,
        store: &mut impl RowStore<'m>,
        cutoff: Tick,
        allocator: AllocatorRef,
    ) -> Result<(u64, bool)> {
        let (mut dropped_count, mut has_remaining_slot, mut slot) = (0, false, HEADER_SLOT);
        while let Some(next_slot) = store.find_next_slot(slot)? {
            slot = next_slot;
            // Only another purge writes these rows, so any one lock will do.
            store.lock_partition(HEADER_SLOT);
            let (mut row_ids, mut key_count, mut can_delete) = (AllocVec::new_in(allocator), 0, true);
            self.for_each_node_of_slot(store, ScanSnapshot::Latest, slot, allocator, |node| {
                let filter = TtlView::from_bytes(&node.filter)?;
                can_delete &= !node.is_locked && filter.iter_expiry_ticks().all(|(_, tick)| (tick as Tick) < cutoff);
                key_count += filter.len() as u64;
                row_ids.extend_from_slice(&node.row_ids);
                Ok(())
            })?;
            if can_delete {
                row_ids.into_iter().try_for_each(|row_id| store.delete_row(row_id))?;
                dropped_count += key_count;
            }
            has_remaining_slot |= !can_delete;
            store.unlock_partition();
        }
        Ok((dropped_count, has_remaining_slot))
    }

    fn for_each_node(
        self,
        rows: &mut impl RowReader,
        allocator: AllocatorRef,
        mut visit: impl FnMut(&LegacyNode) -> Result<()>,
    ) -> Result<()> {
        let mut slot = HEADER_SLOT;
        while let Some(next_slot) = rows.find_next_slot(slot)? {
            slot = next_slot;
            self.for_each_node_of_slot(rows, ScanSnapshot::Transaction, slot, allocator, &mut visit)?;
        }
        Ok(())
    }

    fn for_each_node_of_slot(
        self,
        rows: &mut impl RowReader,
        snapshot: ScanSnapshot,
        slot: i32,
        allocator: AllocatorRef,
        mut visit: impl FnMut(&LegacyNode) -> Result<()>,
    ) -> Result<()> {
        let mut unvisited: Vec<NodeDescriptor> = vec![self.get_root()];
        while let Some(descriptor) = unvisited.pop() {
            let node = LegacyNode::read(rows, snapshot, slot, descriptor, allocator)?;
            visit(&node)?;
            for child_index in 0..FANOUT {
                unvisited.extend(node.derive_child(child_index));
            }
        }
        Ok(())
    }
}
