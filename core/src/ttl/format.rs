//! The byte format of an expiring filter, and the read-only view of those bytes.
//!
//! A filter is a header, a directory, a one-byte tag for each entry, and a payload for each entry. The tags are compact
//! enough to stay in the CPU cache, and reject most absent keys without a read of any payload.

use std::fmt;

use prefetch_index::prefetch_index;
use serde::{Deserialize, Serialize};

use super::entry::{
    FINGERPRINT_BITS, MAX_ENTRIES, PAYLOAD_LEN, TtlEntry, expand_to_hash, extract_fingerprint, extract_tag,
};
use super::time::{MAX_TTL_DAYS, Time, Ttl};
use crate::byte_source::ByteSource;
use crate::directory::BucketDirectory;
use crate::format::{FixedSizeRecord, Format, FormatDescriptor, SerializedValue, ensure_valid, header_len};
use crate::interrupt::with_interrupt_checks;
use crate::key::KeyClass;
use crate::memory::{self, AllocatorRef};
use crate::{Error, Result};

const DIRECTORY_OFFSET: usize = header_len::<TtlHeader>();

/// The key class and TTL, which fully describe an empty filter.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct TtlTemplate {
    pub key_class: KeyClass,
    pub ttl: Ttl,
}

impl FixedSizeRecord for TtlTemplate {
    const LEN: usize = 12;
}

impl TtlTemplate {
    fn get_format_version(self) -> u8 {
        if self.key_class.has_record() { KeyClass::RECORD_VERSION } else { 1 }
    }

    #[inline]
    pub(crate) fn check_has_ttl(self) -> Result<()> {
        if self.ttl.is_set() {
            return Ok(());
        }
        Err(Error::invalid_parameter(
            "the ttl_filter has no ttl, because it is the result of an aggregate over no rows",
        )
        .with_hint("Set the ttl with a merge, as in f || ttl_filter_new('1 hour')."))
    }

    pub fn serialize_empty_filter<'m>(self, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
        TtlView::serialize_entries(self, &[], allocator)
    }
}

impl fmt::Display for TtlTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a ttl of {} seconds and key class {}", self.ttl.as_seconds(), self.key_class)
    }
}

#[derive(Serialize, Deserialize)]
struct TtlHeader {
    template: TtlTemplate,
    entry_count: u32,
}

impl FixedSizeRecord for TtlHeader {
    const LEN: usize = TtlTemplate::LEN + 4;
}

/// The result of `ttl_filter_stats`. The field names are the JSON keys.
#[derive(Serialize)]
pub struct TtlStats {
    pub ttl_seconds: Option<f64>,
    pub items: usize,
    pub expired: usize,
    pub fp_rate: f64,
    pub key_class: Option<String>,
    pub bytes: usize,
}

/// A read-only view of a serialized expiring filter.
#[derive(Clone, Copy)]
pub struct TtlView<'a> {
    pub template: TtlTemplate,
    entry_count: usize,
    source: ByteSource<'a>,
}

impl<'a> TtlView<'a> {
    #[inline(always)]
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        Self::from_source(ByteSource::from_slice(bytes))
    }

    /// Reads the header, and checks the TTL and the length of the value.
    #[inline(always)]
    pub fn from_source(source: ByteSource<'a>) -> Result<Self> {
        let TtlHeader { template, entry_count } = Self::read_header(source.prefix())?;
        let filter = Self { template, entry_count: entry_count as usize, source };
        let (actual_len, expected_len) =
            (source.total_len(), filter.payloads_offset() + filter.entry_count * PAYLOAD_LEN);
        ensure_valid!(Self, actual_len == expected_len, "length is {actual_len} bytes, expected {expected_len}");
        let ttl = template.ttl;
        ensure_valid!(
            Self,
            ttl.is_valid(),
            "ttl is {} seconds, expected at most {MAX_TTL_DAYS} days",
            ttl.as_seconds()
        );
        Ok(filter)
    }

    /// The number of stored entries, including expired entries.
    pub fn len(&self) -> usize {
        self.entry_count
    }

    pub fn is_empty(&self) -> bool {
        self.entry_count == 0
    }

    /// Returns an upper bound on the false-positive rate at any time.
    pub fn compute_fp_rate(&self) -> f64 {
        compute_fp_rate(self.entry_count)
    }

    #[inline(always)]
    fn directory(&self) -> BucketDirectory {
        BucketDirectory::new(self.entry_count)
    }

    #[inline(always)]
    fn tags_offset(&self) -> usize {
        DIRECTORY_OFFSET + self.directory().byte_len()
    }

    #[inline(always)]
    fn payloads_offset(&self) -> usize {
        self.tags_offset() + self.entry_count
    }

    #[inline(always)]
    pub fn contains(&self, hash: u64, at: Time) -> Result<bool> {
        Ok(self.find_entry(hash)?.is_some_and(|entry| entry.is_unexpired_at(at)))
    }

    /// Returns 0 for a key that has no entry.
    pub(crate) fn get_expiry_tick(&self, hash: u64) -> Result<u64> {
        Ok(self.find_entry(hash)?.map_or(0, |entry| entry.expiry_tick))
    }

    /// Iterates over the least hash and the expiry tick of each entry.
    pub(crate) fn iter_expiry_ticks(&self) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        self.iter_unexpired_entries(Time::MIN).map(|entry| (expand_to_hash(entry.fingerprint), entry.expiry_tick))
    }

    #[inline(always)]
    fn find_entry(&self, hash: u64) -> Result<Option<TtlEntry>> {
        self.lookup_fingerprint(extract_fingerprint(hash)).ok_or_else(|| invalid_bucket_error(self.entry_count))
    }

    /// Sets `results[i]` to `contains(hashes[i], at)`. All buckets are prefetched first, so that the cache misses overlap.
    pub fn contains_batch(&self, hashes: &[u64], at: Time, results: &mut [bool]) -> Result<()> {
        if let Some(bytes) = self.source.get_resident(0, self.source.total_len()) {
            let buckets = hashes
                .iter()
                .filter_map(|&hash| self.directory().read_bucket_range(self.source, DIRECTORY_OFFSET, hash));
            for bucket in buckets {
                prefetch_index(bytes, self.tags_offset() + bucket.start);
                prefetch_index(bytes, self.payloads_offset() + bucket.start.midpoint(bucket.end) * PAYLOAD_LEN);
            }
        }
        for (&hash, result) in hashes.iter().zip(results) {
            *result = self.contains(hash, at)?;
        }
        Ok(())
    }

    /// Returns `None` if the directory refers to bytes outside the value.
    #[inline(always)]
    fn lookup_fingerprint(&self, fingerprint: u64) -> Option<Option<TtlEntry>> {
        let bucket = self.directory().read_bucket_range(self.source, DIRECTORY_OFFSET, expand_to_hash(fingerprint))?;
        let tags = self.source.read_range(self.tags_offset() + bucket.start, bucket.len())?;
        for (index, &tag) in bucket.zip(tags).filter(|&(_, &tag)| tag == extract_tag(fingerprint)) {
            let payload = self.source.read_range(self.payloads_offset() + index * PAYLOAD_LEN, PAYLOAD_LEN)?;
            let entry = TtlEntry::from_tag_and_payload(tag, payload.try_into().ok()?);
            if entry.fingerprint == fingerprint {
                return Some(Some(entry));
            }
        }
        Some(None)
    }

    /// Iterates over the entries that are present at the time `at`, in ascending order of fingerprint.
    pub(super) fn iter_unexpired_entries(&self, at: Time) -> impl Iterator<Item = TtlEntry> + use<'a> {
        let tags = self.source.read_range(self.tags_offset(), self.entry_count).unwrap_or_default();
        let payloads =
            self.source.read_range(self.payloads_offset(), self.entry_count * PAYLOAD_LEN).unwrap_or_default();
        with_interrupt_checks(tags.iter().zip(payloads.as_chunks().0))
            .map(|(&tag, payload)| TtlEntry::from_tag_and_payload(tag, payload))
            .filter(move |entry| entry.is_unexpired_at(at))
    }

    pub fn compute_stats(&self, at: Time) -> TtlStats {
        let (unexpired_count, ttl) = (self.iter_unexpired_entries(at).count(), self.template.ttl);
        TtlStats {
            ttl_seconds: ttl.is_set().then(|| ttl.as_seconds()),
            items: unexpired_count,
            expired: self.entry_count - unexpired_count,
            fp_rate: compute_fp_rate(unexpired_count),
            key_class: self.template.key_class.to_label(),
            bytes: self.source.total_len(),
        }
    }

    /// The fingerprints of `entries` are distinct and in ascending order.
    pub(super) fn serialize_entries<'m>(
        template: TtlTemplate,
        entries: &[TtlEntry],
        allocator: AllocatorRef<'m>,
    ) -> SerializedValue<'m> {
        let (directory, entries_len) = (BucketDirectory::new(entries.len()), entries.len() * (1 + PAYLOAD_LEN));
        let header = TtlHeader { template, entry_count: entries.len() as u32 };
        let body_len = directory.byte_len() + entries_len;
        let mut filter = Self::begin_versioned_value(template.get_format_version(), &header, body_len, allocator);
        write_directory(directory, entries.iter().copied(), filter.append_zeros(directory.byte_len()));
        let (tags, payloads) = filter.append_zeros(entries_len).split_at_mut(entries.len());
        for ((tag, payload), entry) in
            with_interrupt_checks(tags.iter_mut().zip(payloads.as_chunks_mut().0).zip(entries))
        {
            (*tag, *payload) = (extract_tag(entry.fingerprint), entry.to_payload());
        }
        filter
    }
}

/// The directory's offsets count entries, so each entry has the length 1.
fn write_directory(directory: BucketDirectory, entries: impl Iterator<Item = TtlEntry>, output: &mut [u8]) {
    directory.write_offsets(entries.map(|entry| (expand_to_hash(entry.fingerprint), 1)), output);
}

/// Returns the probability that one of `entry_count` entries has the fingerprint of an absent key.
fn compute_fp_rate(entry_count: usize) -> f64 {
    entry_count as f64 / (1u64 << FINGERPRINT_BITS) as f64
}

#[cold]
fn invalid_bucket_error(entry_count: usize) -> Error {
    TtlView::corruption_error(&format!("directory has a bucket outside the {entry_count} entries"))
}

impl Format for TtlView<'_> {
    const DESCRIPTOR: FormatDescriptor = FormatDescriptor::TTL_FILTER;

    fn validate(bytes: &[u8], allocator: AllocatorRef) -> Result<()> {
        let filter = TtlView::from_bytes(bytes)?;
        let (TtlTemplate { key_class, ttl }, entry_count) = (filter.template, filter.entry_count);
        ensure_valid!(Self, entry_count <= MAX_ENTRIES, "entry count is {entry_count}, expected at most {MAX_ENTRIES}");
        ensure_valid!(
            Self,
            ttl.is_set() || filter.is_empty(),
            "entry count is {entry_count}, expected 0 without a ttl"
        );
        ensure_valid!(Self, key_class.is_valid(!filter.is_empty()), "key class {key_class:?} is not valid");
        let (version, expected_version) = (bytes[1], filter.template.get_format_version());
        ensure_valid!(Self, version == expected_version, "format version is {version}, expected {expected_version}");
        let entries = || filter.iter_unexpired_entries(Time::MIN);
        ensure_valid!(
            Self,
            entries().is_sorted_by(|left, right| left.fingerprint < right.fingerprint),
            "fingerprints are not in strictly ascending order"
        );
        let mut expected_directory = memory::allocate_zeroed(filter.directory().byte_len(), allocator);
        write_directory(filter.directory(), entries(), &mut expected_directory);
        ensure_valid!(
            Self,
            bytes[DIRECTORY_OFFSET..].starts_with(&expected_directory),
            "directory does not match the entries (entry count {entry_count})"
        );
        Ok(())
    }
}
