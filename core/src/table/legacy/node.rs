//! Reads one old node from its base row and its pending rows.

use super::layout::NodeDescriptor;
use crate::Result;
use crate::bloom::{BloomBuilder, BloomKind, BloomView};
use crate::format::SerializedValue;
use crate::memory::{AllocVec, AllocatorRef};
use crate::table::config::TableTemplate;
use crate::table::storage::{RowId, RowReader, RowVisibility, ScanControl, ScanSnapshot, ScannedRow};
use crate::ttl::{Time, TtlBuilder, TtlView};

/// The count of a key whose counters are saturated, and so must never be removed.
const SATURATED_COUNT: i64 = 1 << 48;

#[derive(Clone, Copy)]
enum Action {
    Add,
    AddAt(Time),
    Remove,
}

pub struct LegacyNode<'m> {
    pub descriptor: NodeDescriptor,
    /// Has the pending changes, unless those are in `added_hashes`.
    pub filter: SerializedValue<'m>,
    /// The pending keys of a standard or scalable node, which are exact.
    pub added_hashes: AllocVec<'m, u64>,
    pub row_ids: AllocVec<'m, RowId>,
    /// Whether the current transaction cannot delete one of the rows.
    pub is_locked: bool,
    has_children: bool,
}

impl<'m> LegacyNode<'m> {
    pub fn read(
        rows: &mut impl RowReader,
        snapshot: ScanSnapshot,
        slot: i32,
        descriptor: NodeDescriptor,
        allocator: AllocatorRef<'m>,
    ) -> Result<Self> {
        let mut node = Self {
            descriptor,
            filter: descriptor.template.serialize_empty_filter(allocator),
            added_hashes: AllocVec::new_in(allocator),
            row_ids: AllocVec::new_in(allocator),
            is_locked: false,
            has_children: false,
        };
        let mut changes = AllocVec::new_in(allocator);
        rows.scan_nodes(snapshot, slot, &[descriptor.id], |row| {
            if !row.visibility.is_visible() {
                return Ok(ScanControl::Continue);
            }
            node.row_ids.push(row.id);
            node.is_locked |= !matches!(row.visibility, RowVisibility::Committed | RowVisibility::Own(_));
            if row.key.seq > 0 {
                changes.extend(decode_pending_changes(&row)?);
                return Ok(ScanControl::Continue);
            }
            let filter =
                row.filter.ok_or_else(|| row.key.corruption_error("Column \"filter\" of a base row is NULL."))?;
            (node.filter, node.has_children) =
                (SerializedValue::from_slice(filter, allocator), row.detail.first() == Some(&1));
            // Any pending row that is still visible is not part of the base row.
            Ok(ScanControl::SkipTo(1))
        })?;
        if !changes.is_empty() {
            node.apply_changes(&changes)?;
        }
        Ok(node)
    }

    /// The key's count, or its expiry tick, or 0 if the node does not have the key.
    pub fn get_value(&self, hash: u64) -> Result<i64> {
        let TableTemplate::Bloom(template) = self.descriptor.template else {
            return Ok(TtlView::from_bytes(&self.filter)?.get_expiry_tick(hash)? as i64);
        };
        let filter = BloomView::from_bytes(&self.filter)?;
        if template.kind() != BloomKind::Counting {
            return Ok((self.added_hashes.contains(&hash) || filter.contains(hash)?).into());
        }
        let count = filter.count_occurrences(hash)?;
        Ok(if template.is_saturated_count(count) { SATURATED_COUNT } else { count.into() })
    }

    pub fn derive_child(&self, child_index: i32) -> Option<NodeDescriptor> {
        self.descriptor.get_child(child_index).filter(|_| self.has_children)
    }

    fn apply_changes(&mut self, changes: &[(u64, Action)]) -> Result<()> {
        let allocator = self.filter.allocator();
        match self.descriptor.template {
            TableTemplate::Bloom(template) if template.kind() != BloomKind::Counting => {
                self.added_hashes.extend(changes.iter().map(|&(hash, _)| hash));
            }
            TableTemplate::Bloom(_) => {
                let mut builder = BloomBuilder::from_serialized(SerializedValue::from_slice(&self.filter, allocator))?;
                for &(hash, action) in changes {
                    match action {
                        Action::Remove => _ = builder.remove(hash)?,
                        _ => builder.insert_saturating(hash)?,
                    }
                }
                self.filter = builder.into_serialized_without_rate_check()?;
            }
            TableTemplate::Expiring(_) => {
                let mut builder =
                    TtlBuilder::from_unexpired(&TtlView::from_bytes(&self.filter)?, Time::MIN, allocator)?;
                for &(hash, action) in changes {
                    match action {
                        Action::AddAt(time) => builder.insert(hash, time)?,
                        _ => builder.remove(hash),
                    }
                }
                self.filter = builder.serialize(allocator)?;
            }
        }
        Ok(())
    }
}

fn decode_pending_changes(row: &ScannedRow) -> Result<impl Iterator<Item = (u64, Action)>> {
    let (action, hashes) = match row.detail.split_first().map(|(&tag, payload)| (tag, payload.as_chunks())) {
        Some((b'+', (hashes, []))) => (Action::Add, hashes),
        Some((b'-', (hashes, []))) => (Action::Remove, hashes),
        Some((b'@', ([time, hashes @ ..], []))) => {
            (Action::AddAt(Time::from_micros_since_2000(i64::from_le_bytes(*time))?), hashes)
        }
        _ => {
            let detail =
                format!("Column \"detail\" has {} bytes and is not a valid list of pending changes.", row.detail.len());
            return Err(row.key.corruption_error(detail));
        }
    };
    Ok(hashes.iter().map(move |&hash| (u64::from_le_bytes(hash), action)))
}
