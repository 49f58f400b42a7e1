//! The column `detail` of a node's row: a header, and then one section for each format of its entries.

use serde::{Deserialize, Serialize};

use super::entry::{Entry, EntryKind, Tick};
use super::node::NodeId;
use super::section::Section;
use super::storage::RowKey;
use crate::format::{FixedSizeRecord, SerializedValue};
use crate::key::KeyClass;
use crate::memory::{AllocVec, AllocatorRef};
use crate::{Error, ErrorKind, Result};

const FORMAT_VERSION: u8 = 3;
/// The position that no row has. A chain's first row has the position before it.
pub const NO_POSITION: u32 = u32::MAX;

/// What must agree between a row and the table that it is in, for the row's entries to be found.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct KeyEncoding {
    pub kind: EntryKind,
    /// A hash of the template's seed.
    pub seed_check: u32,
    pub key_class: KeyClass,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RowHeader {
    pub encoding: KeyEncoding,
    /// The `RowStore::get_storage_id` of the writer.
    pub storage_id: u32,
    /// The transaction that wrote the row. In a row that SQL has copied or updated, this is not the row's `xmin`.
    pub xid: u32,
    /// The position of the chain's next live row.
    pub previous_position: u32,
    /// The position of the chain's head before the writing transaction took the chain.
    pub committed_position: u32,
    /// In a root, the number of keys that have been added through this chain.
    pub key_count: i64,
    /// The latest retention tick of the entries that the chain has moved to the node's children, or 0 if there are none.
    pub children_retention: Tick,
    /// The latest retention tick of the row's entries.
    pub retention: Tick,
}

impl FixedSizeRecord for RowHeader {
    const LEN: usize = 52;
}

pub const HEADER_LEN: usize = 1 + RowHeader::LEN;

impl RowHeader {
    #[inline(always)]
    pub fn decode(detail: &[u8], key: RowKey) -> Result<Self> {
        match detail {
            [FORMAT_VERSION, record @ ..] if let Some(header) = Self::read_from(record) => Ok(header),
            _ => Err(invalid_header_error(detail, key)),
        }
    }

    /// `detail` is a result of `encode_entries`.
    pub fn write_to_row(&self, detail: &mut [u8]) {
        detail[0] = FORMAT_VERSION;
        self.write_to(&mut detail[1..]);
    }
}

#[cold]
fn invalid_header_error(detail: &[u8], key: RowKey) -> Error {
    match detail.first() {
        Some(&version) if version > FORMAT_VERSION => Error::new(
            ErrorKind::Unsupported,
            format!(
                "filter table row has format version {version}, but the newest supported version is {FORMAT_VERSION}"
            ),
        )
        .with_hint("Upgrade pg_sketch to the release that wrote the row."),
        _ => key.corruption_error(format!("Column \"detail\" has {} bytes and no valid header.", detail.len())),
    }
}

/// Returns a row with `entries`, which are sorted by hash, after a header of zeros.
pub fn encode_entries<'m>(entries: &[Entry], node: NodeId, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
    /// Enough for the sections of a typical row, so that it is not reallocated.
    const BYTES_PER_ENTRY: usize = 12;
    let mut detail = SerializedValue::with_capacity(2 * HEADER_LEN + BYTES_PER_ENTRY * entries.len(), allocator);
    detail.append_zeros(HEADER_LEN);
    if let Some(first) = entries.first() {
        if entries.iter().all(|entry| entry.format == first.format) {
            Section::encode(entries, node, &mut detail);
        } else {
            encode_mixed_formats(entries, node, &mut detail);
        }
    }
    detail
}

/// Appends a section for each format of `entries`, which are not empty.
fn encode_mixed_formats(entries: &[Entry], node: NodeId, detail: &mut SerializedValue) {
    let mut buffer = AllocVec::with_capacity_in(2 * entries.len(), detail.allocator());
    buffer.resize(2 * entries.len(), entries[0]);
    let (mut remaining, selected) = buffer.split_at_mut(entries.len());
    remaining.copy_from_slice(entries);
    while let Some(&Entry { format, .. }) = remaining.first() {
        let (mut selected_count, mut remaining_count) = (0, 0);
        // The formats are in random order, so each entry is written to both outputs instead of branching.
        for index in 0..remaining.len() {
            let entry = remaining[index];
            (selected[selected_count], remaining[remaining_count]) = (entry, entry);
            selected_count += usize::from(entry.format == format);
            remaining_count = index + 1 - selected_count;
        }
        Section::encode(&selected[..selected_count], node, detail);
        remaining = &mut remaining[..remaining_count];
    }
}

/// `detail` has a valid header.
#[inline(always)]
pub fn for_each_section(detail: &[u8], key: RowKey, mut visit: impl FnMut(&Section)) -> Result<()> {
    let (node, mut bytes) = (NodeId::from_row_key(key), detail.get(HEADER_LEN..).unwrap_or_default());
    while !bytes.is_empty() {
        let offset = detail.len() - bytes.len();
        let invalid_section_error =
            || key.corruption_error(format!("Column \"detail\" has no valid section at offset {offset}."));
        visit(&Section::decode(&mut bytes, node).ok_or_else(invalid_section_error)?);
    }
    Ok(())
}
