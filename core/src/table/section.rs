//! The entries of one row that have one format, sorted by hash and searchable in place.
//!
//! The bits of a hash after the node's prefix are split into a bucket index and a remainder. A directory has the end of
//! each bucket, so only the remainders are stored.

use prefetch_index::prefetch_index;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, EntryFormat, KeyState};
use super::node::NodeId;
use super::packed_column::{BitFields, PackedColumn};
use super::sizing::MIN_WIDTH;
use crate::format::{FixedSizeRecord, SerializedValue};
use crate::memory::AllocVec;

/// The directory has 16-bit indexes.
pub const MAX_ENTRY_COUNT: usize = u16::MAX as usize;
/// A bucket has between one and two times this many entries on average.
const MIN_BUCKET_LEN: usize = 4;
/// The columns of a membership table, which are not stored.
const DEFAULT_COLUMNS: [PackedColumn; 2] = [PackedColumn::from_constant(1), PackedColumn::from_constant(0)];

#[derive(Clone, Copy, Serialize, Deserialize)]
struct SectionHeader {
    width: u8,
    is_pending: bool,
    has_columns: bool,
    entry_count: u16,
}

impl FixedSizeRecord for SectionHeader {
    const LEN: usize = 5;
}

/// How the stored bits of a hash are divided.
#[derive(Clone, Copy)]
struct HashLayout {
    prefix_width: u32,
    bucket_width: u32,
    remainder_width: u32,
    /// The number of trailing bits of a remainder that are not part of the fingerprint.
    ignored_width: u32,
    remainders: BitFields,
}

impl HashLayout {
    #[inline(always)]
    fn new(format: EntryFormat, entry_count: usize, node: NodeId) -> Self {
        let prefix_width = node.get_prefix_width();
        let compared_width = u32::from(format.width).saturating_sub(prefix_width);
        let stored_width = if format.is_pending { 64 - prefix_width } else { compared_width };
        let bucket_width = (entry_count / MIN_BUCKET_LEN).max(1).ilog2().min(compared_width);
        let remainder_width = stored_width - bucket_width;
        let (ignored_width, remainders) = (stored_width - compared_width, BitFields::new(remainder_width));
        Self { prefix_width, bucket_width, remainder_width, ignored_width, remainders }
    }

    /// The last bucket ends with the section, so the directory omits it.
    #[inline(always)]
    fn get_directory_len(self) -> usize {
        size_of::<u16>() * ((1 << self.bucket_width) - 1)
    }

    #[inline(always)]
    fn split_hash(self, hash: u64) -> (usize, u64) {
        let suffix = hash << self.prefix_width;
        let remainder = (suffix << self.bucket_width).unbounded_shr(64 - self.remainder_width);
        (suffix.unbounded_shr(64 - self.bucket_width) as usize, remainder)
    }

    /// The inverse of `split_hash`, without the prefix.
    #[inline(always)]
    fn join_hash(self, bucket: usize, remainder: u64) -> u64 {
        let bucket_shift = 64 - self.prefix_width - self.bucket_width;
        (bucket as u64) << bucket_shift | remainder << (bucket_shift - self.remainder_width)
    }
}

pub struct Section<'r> {
    pub format: EntryFormat,
    entry_count: usize,
    layout: HashLayout,
    min_hash: u64,
    bucket_ends: &'r [[u8; 2]],
    /// Each slice runs to the end of the row, so that reading its last field seldom needs padding.
    remainders: &'r [u8],
    /// The values, and the versions.
    columns: [(PackedColumn, &'r [u8]); 2],
}

impl<'r> Section<'r> {
    /// Reads the section at the start of `bytes`, and removes it from them. Returns `None` if it is not valid.
    #[inline(always)]
    pub fn decode(bytes: &mut &'r [u8], node: NodeId) -> Option<Self> {
        let header = SectionHeader::read_from(bytes.split_off(..SectionHeader::LEN)?)?;
        let format = EntryFormat { width: header.width, is_pending: header.is_pending };
        if !(MIN_WIDTH..=64).contains(&format.width) {
            return None;
        }
        let entry_count = usize::from(header.entry_count);
        let layout = HashLayout::new(format, entry_count, node);
        // A section has each hash once. Otherwise a few damaged bytes could stand for thousands of entries.
        if layout.remainder_width == 0 && entry_count > 1 << layout.bucket_width {
            return None;
        }
        let mut columns = DEFAULT_COLUMNS.map(|column| (column, &[][..]));
        for (column, _) in columns.iter_mut().filter(|_| header.has_columns) {
            *column = PackedColumn::read_from(bytes.split_off(..PackedColumn::LEN)?)?;
        }
        let bucket_ends = bytes.split_off(..layout.get_directory_len())?.as_chunks().0;
        let remainders = *bytes;
        bytes.split_off(..layout.remainders.get_byte_len(entry_count))?;
        for (column, codes) in columns.iter_mut().filter(|_| header.has_columns) {
            *codes = *bytes;
            bytes.split_off(..column.get_fields().get_byte_len(entry_count))?;
        }
        Some(Self { format, entry_count, layout, min_hash: node.get_min_hash(), bucket_ends, remainders, columns })
    }

    /// Appends a section. `entries` have one format, belong to `node`, are sorted and number from 1 to `MAX_ENTRY_COUNT`.
    pub fn encode(entries: &[Entry], node: NodeId, output: &mut SerializedValue) {
        let format @ EntryFormat { width, is_pending } = entries[0].format;
        let entry_count = u16::try_from(entries.len()).expect("a section has at most MAX_ENTRY_COUNT entries");
        let has_columns = entries.iter().any(|entry| entry.state != KeyState::from_value(1));
        SectionHeader { width, is_pending, has_columns, entry_count }.write_to(output.append_zeros(SectionHeader::LEN));
        if !has_columns {
            return encode_hashes(entries, HashLayout::new(format, entries.len(), node), output);
        }
        // With every header at the start, a reader has no cache miss before it knows where the section's fields are.
        let values = entries.iter().map(|entry| entry.state.value);
        let versions = entries.iter().map(|entry| entry.state.version);
        let columns = [PackedColumn::from_values(values.clone()), PackedColumn::from_values(versions.clone())];
        columns.iter().for_each(|column| column.write_to(output.append_zeros(PackedColumn::LEN)));
        encode_hashes(entries, HashLayout::new(format, entries.len(), node), output);
        let [value_byte_len, version_byte_len] = columns.map(|column| column.get_fields().get_byte_len(entries.len()));
        columns[0].write_all(values, output.append_zeros(value_byte_len));
        columns[1].write_all(versions, output.append_zeros(version_byte_len));
    }

    /// Prefetches what `for_each_match` probably reads for `hash`. Hashes are uniform, so the index of an entry can be
    /// estimated without waiting for the directory.
    #[inline(always)]
    pub fn prefetch_matches(&self, hash: u64) {
        /// About the standard deviation of the estimate in a full row.
        const INDEX_MARGIN: usize = 16;
        let bucket = self.layout.split_hash(hash).0;
        let index = (bucket * self.entry_count) >> self.layout.bucket_width;
        prefetch_index(self.bucket_ends, bucket);
        self.layout.remainders.prefetch_field(self.remainders, index.saturating_sub(INDEX_MARGIN));
        self.layout.remainders.prefetch_field(self.remainders, index + INDEX_MARGIN);
    }

    /// Passes each entry whose fingerprint `hash` has to `visit`, with whether all its stored bits are those of `hash`.
    #[inline(always)]
    pub fn for_each_match(&self, hash: u64, mut visit: impl FnMut(KeyState, bool)) {
        let (bucket, remainder) = self.layout.split_hash(hash);
        let start = bucket.checked_sub(1).map_or(0, |previous| self.get_bucket_end(previous));
        for index in start..self.get_bucket_end(bucket) {
            let differences = self.layout.remainders.read(self.remainders, index) ^ remainder;
            if differences >> self.layout.ignored_width == 0 {
                visit(self.get_state(index), differences == 0);
            }
        }
    }

    /// Appends the section's entries to `entries`, and returns them.
    pub fn append_entries<'e>(&self, entries: &'e mut AllocVec<Entry>) -> &'e mut [Entry] {
        let first_index = entries.len();
        let [(values, _), (versions, _)] = self.columns;
        entries
            .resize(first_index + self.entry_count, Entry { hash: 0, state: self.get_state(0), format: self.format });
        let entries = &mut entries[first_index..];
        // Each `hash` first counts the buckets that end before its entry. A loop over each bucket would mispredict.
        for &end in self.bucket_ends {
            if let Some(entry) = entries.get_mut(usize::from(u16::from_le_bytes(end))) {
                entry.hash += 1;
            }
        }
        let mut bucket = 0;
        for (index, entry) in entries.iter_mut().enumerate() {
            bucket += entry.hash as usize;
            let remainder = self.layout.remainders.read(self.remainders, index);
            entry.hash = self.min_hash | self.layout.join_hash(bucket, remainder);
        }
        if !(values.is_constant() && versions.is_constant()) {
            entries.iter_mut().enumerate().for_each(|(index, entry)| entry.state = self.get_state(index));
        }
        entries
    }

    #[inline(always)]
    fn get_bucket_end(&self, bucket: usize) -> usize {
        self.bucket_ends.get(bucket).map_or(usize::MAX, |&end| u16::from_le_bytes(end).into()).min(self.entry_count)
    }

    #[inline(always)]
    fn get_state(&self, index: usize) -> KeyState {
        let [(values, value_bytes), (versions, version_bytes)] = self.columns;
        KeyState { value: values.read(value_bytes, index), version: versions.read(version_bytes, index) }
    }
}

/// Appends the directory and the remainders.
fn encode_hashes(entries: &[Entry], layout: HashLayout, output: &mut SerializedValue) {
    let body = output.append_zeros(layout.get_directory_len() + layout.remainders.get_byte_len(entries.len()));
    let (directory, remainder_bytes) = body.split_at_mut(layout.get_directory_len());
    let bucket_ends: &mut [[u8; 2]] = directory.as_chunks_mut().0;
    let remainders = entries.iter().enumerate().map(|(index, entry)| {
        let (bucket, remainder) = layout.split_hash(entry.hash);
        if let Some(end) = bucket_ends.get_mut(bucket) {
            *end = (index as u16 + 1).to_le_bytes();
        }
        remainder
    });
    layout.remainders.write_all(remainders, remainder_bytes);
    // An empty bucket ends where the previous one does.
    let mut previous_end = 0;
    for end in bucket_ends {
        previous_end = u16::from_le_bytes(*end).max(previous_end);
        *end = previous_end.to_le_bytes();
    }
}
