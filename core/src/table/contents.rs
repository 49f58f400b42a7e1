//! Reads a whole table, for its statistics or as one value.

use super::config::TableTemplate;
use super::entry::{Cutoff, Entry, EntryKind};
use super::header_row::HEADER_SLOT;
use super::node::NodeId;
use super::reader::TableReader;
use super::row::for_each_section;
use super::search::{scan_visible_rows, track_table_read};
use super::stats::{EntryTotals, TableStats};
use super::storage::{RowReader, ScanSnapshot};
use crate::bloom::{BloomTemplate, FingerprintSets, sizing};
use crate::format::SerializedValue;
use crate::memory::AllocVec;
use crate::ttl::TtlBuilder;
use crate::{Error, ErrorKind, Result};

impl<'m, R: RowReader> TableReader<'m, R> {
    pub fn compute_stats(&mut self) -> Result<TableStats> {
        let (config, tick, allocator) = (self.config, self.lookup_tick, self.allocator);
        let mut stats = TableStats::new(&config, self.rows.get_disk_bytes(), allocator)?;
        if let Some(layout) = config.legacy_layout {
            layout.add_stats(&mut self.rows, &mut stats, allocator)?;
        }
        let mut totals = EntryTotals::default();
        let row_count = self.for_each_entry(|entry| {
            totals.add_entry(entry, tick);
            Ok(())
        })?;
        stats.add_rows(row_count);
        stats.add_entries(totals);
        Ok(stats)
    }

    /// Returns a default filter with the fingerprints of the table.
    pub fn export_bloom(&mut self) -> Result<SerializedValue<'m>> {
        let TableTemplate::Bloom(template) = self.config.template else {
            return Err(self.export_error("bloom", "Its keys expire.").with_hint("Call bloom_table_to_ttl_filter()."));
        };
        if self.config.get_seed() != 0 {
            return Err(
                self.export_error("bloom", "Its template has a seed, and the fingerprints in a value have none.")
            );
        }
        if self.config.legacy_layout.is_some() && self.rows.find_next_slot(HEADER_SLOT)?.is_some() {
            let detail =
                "It has keys that a release before 0.3.0 stored in many separate filters, which no value can hold.";
            return Err(self.export_error("bloom", detail));
        }
        let (mut fingerprints, mut actual_rate) = (FingerprintSets::new(self.allocator), 0.0);
        self.for_each_entry(|entry| {
            if !entry.state.is_present_at(0) {
                return Ok(());
            }
            actual_rate += entry.format.get_fp_rate();
            fingerprints.add_fingerprint(entry.hash, entry.format.width)
        })?;
        // A table that has degraded, or that has no target, gets a rate that leaves the value room for more keys.
        let fp_rate = template.target_fp_rate().unwrap_or(0.0).max(2.0 * actual_rate).clamp(sizing::MIN_FP_RATE, 0.999);
        fingerprints.into_default_filter(BloomTemplate::new_default_filter(fp_rate)?.with_key_class(template.key_class))
    }

    /// Returns a filter with the keys of the table and their expiry times.
    pub fn export_ttl_filter(&mut self) -> Result<SerializedValue<'m>> {
        let TableTemplate::Expiring(template) = self.config.template else {
            return Err(self
                .export_error("ttl_filter", "Its keys do not expire.")
                .with_hint("Call bloom_table_to_bloom()."));
        };
        let mut builder = TtlBuilder::new(template, self.allocator);
        self.for_each_entry(|entry| match entry.state.is_present_at(0) {
            true => builder.insert_until(entry.hash, entry.state.value as u64),
            false => Ok(()),
        })?;
        builder.serialize(self.allocator)
    }

    fn export_error(&self, type_name: &str, detail: &str) -> Error {
        let message = format!("cannot read the filter table {} as a {type_name} value", self.rows.get_table_name());
        Error::new(ErrorKind::Unsupported, message).with_detail(detail)
    }

    /// Passes the combined entry of each fingerprint to `visit`. Returns the number of rows in the trie.
    fn for_each_entry(&mut self, mut visit: impl FnMut(&Entry) -> Result<()>) -> Result<u64> {
        if self.rows.is_serializable() {
            track_table_read(&mut self.rows, self.allocator)?;
        }
        let mut legacy_entries = AllocVec::new_in(self.allocator);
        if let Some(layout) = self.config.legacy_layout.filter(|_| self.config.get_kind() == EntryKind::Expiring) {
            layout.collect_expiring_entries(&mut self.rows, &mut legacy_entries)?;
        }
        self.visit_subtrees(NodeId::iter_roots(), &legacy_entries, &mut visit)
    }

    /// `inherited` are the sorted entries of the ancestors of `nodes`.
    fn visit_subtrees(
        &mut self,
        nodes: impl Iterator<Item = NodeId>,
        mut inherited: &[Entry],
        visit: &mut dyn FnMut(&Entry) -> Result<()>,
    ) -> Result<u64> {
        let mut row_count = 0;
        for node in nodes {
            let inherited_count = inherited.partition_point(|entry| NodeId::from_hash(entry.hash, node.depth) == node);
            let (mut entries, mut has_children) = (AllocVec::new_in(self.allocator), false);
            entries.extend_from_slice(inherited.split_off(..inherited_count).expect("the count is within the slice"));
            scan_visible_rows(&mut self.rows, &self.config, ScanSnapshot::Transaction, node, |key, header, detail| {
                (row_count, has_children) = (row_count + 1, has_children || header.children_retention > 0);
                for_each_section(detail, key, |section| {
                    section
                        .append_entries(&mut entries)
                        .iter_mut()
                        .for_each(|entry| *entry = entry.to_committed(u8::MAX));
                })
            })?;
            self.config.get_kind().merge_entries(&mut entries, Cutoff::default());
            if has_children && node.can_have_children() {
                row_count += self.visit_subtrees(node.iter_children(), &entries, visit)?;
            } else {
                entries.iter().try_for_each(&mut *visit)?;
            }
        }
        Ok(row_count)
    }
}
