//! The result of `bloom_table_stats`.

use serde::{Serialize, Serializer};

use super::config::{TableConfig, TableTemplate};
use super::entry::{Entry, Tick};
use super::node::FANOUT;
use crate::Result;
use crate::memory::AllocatorRef;
use crate::ttl::{Time, TtlView};

/// The field names are the keys of the JSON object.
#[derive(Serialize)]
pub struct TableStats {
    kind: &'static str,
    /// The number of partitions.
    slots: u32,
    rows: u64,
    /// `None` if the table is saturated, so that its keys cannot be counted.
    #[serde(serialize_with = "serialize_rounded")]
    items: Option<f64>,
    capacity: Option<u64>,
    ttl_seconds: Option<f64>,
    target_fp_rate: Option<f64>,
    fp_rate: f64,
    key_class: Option<String>,
    bytes: u64,
}

fn serialize_rounded<S: Serializer>(count: &Option<f64>, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    count.map(|count| count.round() as u64).serialize(serializer)
}

impl TableStats {
    pub(super) fn new(config: &TableConfig, disk_bytes: u64, allocator: AllocatorRef) -> Result<Self> {
        let (target_fp_rate, ttl_seconds) = match config.template {
            TableTemplate::Bloom(template) => (template.target_fp_rate(), None),
            TableTemplate::Expiring(_) => {
                (None, TtlView::from_bytes(&config.serialize_template(allocator))?.compute_stats(Time::MIN).ttl_seconds)
            }
        };
        Ok(Self {
            kind: config.template.get_kind_name(),
            slots: FANOUT,
            rows: 0,
            items: Some(0.0),
            capacity: config.get_capacity().map(|capacity| capacity as u64),
            ttl_seconds,
            target_fp_rate,
            fp_rate: 0.0,
            key_class: config.get_key_class().to_label(),
            bytes: disk_bytes,
        })
    }

    pub(super) fn add_rows(&mut self, row_count: u64) {
        self.rows += row_count;
    }

    pub(super) fn add_keys(&mut self, key_count: Option<f64>, fp_rate: f64) {
        self.items = self.items.zip(key_count).map(|(total, key_count)| total + key_count);
        self.fp_rate = (self.fp_rate + fp_rate).min(1.0);
    }

    /// Distinct keys can share a fingerprint. n keys are expected to cover the share 1 − e^(−n / 2^w) of the fingerprints.
    pub(super) fn add_entries(&mut self, totals: EntryTotals) {
        let EntryTotals { present_count, removed_count, fp_rate } = totals;
        let keys_per_fingerprint = if fp_rate > 0.0 { -libm::log1p(-fp_rate) / fp_rate } else { 1.0 };
        self.add_keys((fp_rate < 1.0).then_some(present_count * keys_per_fingerprint - removed_count), fp_rate);
    }
}

#[derive(Default)]
pub(super) struct EntryTotals {
    present_count: f64,
    /// The entries that remove a key which is stored in another format.
    removed_count: f64,
    fp_rate: f64,
}

impl EntryTotals {
    pub fn add_entry(&mut self, entry: &Entry, at: Tick) {
        if entry.state.is_present_at(at) {
            self.present_count += 1.0;
            self.fp_rate += entry.format.get_fp_rate();
        } else if entry.state.value < 0 {
            self.removed_count += 1.0;
        }
    }
}
