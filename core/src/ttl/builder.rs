//! A mutable expiring filter. If a key is inserted twice, the filter retains the later expiry time.

use super::entry::{MAX_ENTRIES, TtlEntry, extract_fingerprint};
use super::format::{TtlTemplate, TtlView};
use super::time::Time;
use crate::format::SerializedValue;
use crate::memory::AllocatorRef;
use crate::sorted_set::{CapacityExceeded, LazySortedSet};
use crate::{Error, ErrorKind, Result};

pub struct TtlBuilder<'m> {
    pub template: TtlTemplate,
    entries: LazySortedSet<'m, TtlEntry>,
}

#[cold]
fn too_many_entries_error(_: CapacityExceeded) -> Error {
    Error::new(ErrorKind::LimitExceeded, format!("a ttl_filter cannot contain more than {MAX_ENTRIES} values"))
        .with_hint("Call ttl_filter_purge(), use a shorter ttl, or create a filter table with bloom_table_create().")
}

impl<'m> TtlBuilder<'m> {
    pub fn new(template: TtlTemplate, allocator: AllocatorRef<'m>) -> Self {
        Self { template, entries: LazySortedSet::new(allocator) }
    }

    /// Copies the keys of `filter` that are present at the time `at`, and reserves capacity for one insert.
    pub fn from_unexpired(filter: &TtlView, at: Time, allocator: AllocatorRef<'m>) -> Result<Self> {
        let mut builder = Self::new(filter.template, allocator);
        builder.extend_entries(filter.len() + 1, filter.iter_unexpired_entries(at))?;
        Ok(builder)
    }

    fn extend_entries(&mut self, reserved_count: usize, mut entries: impl Iterator<Item = TtlEntry>) -> Result<()> {
        self.entries.reserve(reserved_count, MAX_ENTRIES).map_err(too_many_entries_error)?;
        entries.try_for_each(|entry| self.entries.push(entry, MAX_ENTRIES)).map_err(too_many_entries_error)
    }

    #[inline]
    pub fn insert(&mut self, hash: u64, at: Time) -> Result<()> {
        self.template.check_has_ttl()?;
        self.insert_until(hash, at.compute_expiry_tick(self.template.ttl))
    }

    #[inline]
    pub(crate) fn insert_until(&mut self, hash: u64, expiry_tick: u64) -> Result<()> {
        let entry = TtlEntry { fingerprint: extract_fingerprint(hash), expiry_tick };
        self.entries.push(entry, MAX_ENTRIES).map_err(too_many_entries_error)
    }

    pub fn remove(&mut self, hash: u64) {
        self.entries.retain(|entry| entry.fingerprint != extract_fingerprint(hash));
    }

    /// Adds the entries of `other`. Later inserts use the longer of the two TTLs, even if that operand is empty.
    pub fn merge(&mut self, other: &TtlView) -> Result<()> {
        let key_class = self.template.key_class.merge(other.template.key_class)?;
        self.template = TtlTemplate { key_class, ttl: self.template.ttl.max(other.template.ttl) };
        self.extend_entries(other.len(), other.iter_unexpired_entries(Time::MIN))
    }

    /// Returns a serialized copy of the filter. The builder remains usable.
    pub fn serialize<'o>(&mut self, allocator: AllocatorRef<'o>) -> Result<SerializedValue<'o>> {
        let entries = self.entries.sort_and_dedup(MAX_ENTRIES).map_err(too_many_entries_error)?;
        Ok(TtlView::serialize_entries(self.template, entries, allocator))
    }
}
