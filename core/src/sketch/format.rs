//! The serialization format of a sketch, and a read-only view of a serialized sketch.

use serde::{Deserialize, Serialize};

use super::layout::{PlaneLayout, RankRule};
use super::merge_precision::{Density, UnionOperand};
use super::plane_code::{CodedPlane, PlaneCode};
use super::plane_index::{PlaneEntry, PlaneIndex};
use super::plane_slices::{SlicedRanks, StoredPlane, get_slices_len, write_sliced_plane};
use super::planes::Planes;
use super::saturation::RegisterLimit;
use super::tokens;
use super::{Mode, Precision, RankCounts, SketchBuilder};
use crate::Result;
use crate::bits::read_u64_le;
use crate::format::{FixedSizeRecord, Format, FormatDescriptor, SerializedValue, ensure_valid, header_len};
use crate::key::KeyClass;
use crate::memory::{AllocatorRef, allocate_zeroed};

#[derive(Serialize, Deserialize)]
struct Header {
    precision: u8,
    mode: u8,
    class: KeyClass,
}

impl Header {
    /// Starts a serialized sketch in the oldest version that can represent the header and `limit_rank`.
    #[inline]
    fn begin_sketch<'m>(
        self,
        limit_rank: Option<u8>,
        body_len: usize,
        allocator: AllocatorRef<'m>,
    ) -> SerializedValue<'m> {
        let header = Self { class: self.class.without_observed_types(), ..self };
        let version = match limit_rank {
            _ if header.class.needs_record_version() => KeyClass::RECORD_VERSION,
            Some(_) => VERSION_WITH_REGISTER_LIMIT,
            None => return SketchView::begin_value(&header, body_len, allocator),
        };
        let mut output = SketchView::begin_versioned_value(version, &header, 1 + body_len, allocator);
        output.append(&[limit_rank.unwrap_or(0)]);
        output
    }
}

impl FixedSizeRecord for Header {
    const LEN: usize = 6;
}

/// The modes, indexed by `Header::mode`.
const MODES: [Mode; 3] = [Mode::Tokens, Mode::Planes, Mode::Registers];

/// The first version with a byte after the header: the register limit as a rank. In later versions, 0 means no limit.
const VERSION_WITH_REGISTER_LIMIT: u8 = 2;

/// A read-only view of a serialized sketch.
#[derive(Clone, Copy)]
pub struct SketchView<'a> {
    bytes: &'a [u8],
    precision: Precision,
    mode: Mode,
    class: KeyClass,
    register_limit: Option<RegisterLimit>,
    plane_index: PlaneIndex,
    /// The tokens, or the plane entries followed by the encoded planes.
    body: &'a [u8],
}

#[derive(Serialize)]
pub struct SketchStats {
    precision: u8,
    mode: Mode,
    key_class: Option<String>,
    bytes: usize,
    standard_error: f64,
}

impl<'a> SketchView<'a> {
    /// Parses the header of `bytes`. Only `validate` checks the tokens or planes.
    #[inline(always)]
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        let Header { precision, mode, class } = Self::read_header(bytes)?;
        let precision = Precision::new(precision.into()).map_err(|error| Self::corruption_error(&error.to_string()))?;
        ensure_valid!(Self, usize::from(mode) < MODES.len(), "mode must be between 0 and 2, not {mode}");
        let mode = MODES[usize::from(mode)];

        let (mut plane_index, mut body) = (PlaneIndex::default(), &bytes[header_len::<Header>()..]);
        let (version, mut register_limit) = (bytes[1], None);
        if version >= VERSION_WITH_REGISTER_LIMIT {
            let rank = *body
                .split_off_first()
                .ok_or_else(|| Self::corruption_error("register limit is missing after the header"))?;
            if rank != 0 || version == VERSION_WITH_REGISTER_LIMIT {
                register_limit = Some(Self::parse_register_limit(rank, PlaneLayout::new(precision, class), mode)?);
            }
        }
        if mode != Mode::Tokens {
            plane_index = Self::parse_plane_index(body, PlaneLayout::new(precision, class))?;
            body = &body[PlaneIndex::LEN..];
        }
        Ok(Self { bytes, precision, mode, class, register_limit, plane_index, body })
    }

    fn parse_register_limit(rank: u8, layout: PlaneLayout, mode: Mode) -> Result<RegisterLimit> {
        ensure_valid!(Self, mode == Mode::Registers, "a register limit requires mode 2, not {}", mode as u8);
        ensure_valid!(
            Self,
            layout.rank_rule() == RankRule::AboveBucket,
            "expected no register limit for a DataSketches key class, found {rank}"
        );
        RegisterLimit::from_rank(rank.into(), layout).ok_or_else(|| {
            let max_limit = layout.max_register();
            Self::corruption_error(&format!("register limit must be between 1 and {max_limit}, not {rank}"))
        })
    }

    #[inline(always)]
    fn parse_plane_index(body: &[u8], layout: PlaneLayout) -> Result<PlaneIndex> {
        let Some(plane_index) = PlaneIndex::read_from(body) else {
            let (expected_len, actual_len) = (PlaneIndex::LEN, body.len());
            let cause = format!("plane index is truncated: expected {expected_len} bytes, found {actual_len}");
            return Err(Self::corruption_error(&cause));
        };
        let (PlaneIndex { full_plane_count, encoded_plane_mask }, max_rank) = (plane_index, layout.max_rank());
        ensure_valid!(
            Self,
            usize::from(full_plane_count) <= max_rank,
            "expected at most {max_rank} full planes, found {full_plane_count}"
        );
        ensure_valid!(
            Self,
            encoded_plane_mask >> max_rank <= 1 && encoded_plane_mask.trailing_zeros() > full_plane_count.into(),
            "expected encoded planes of ranks {} to {max_rank}, found plane mask {encoded_plane_mask:#x}",
            full_plane_count + 1
        );
        Ok(plane_index)
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn class(&self) -> KeyClass {
        self.class
    }

    #[inline]
    pub(super) fn get_layout(&self) -> PlaneLayout {
        PlaneLayout::new(self.precision, self.class)
    }

    pub(super) fn register_limit(&self) -> Option<RegisterLimit> {
        self.register_limit
    }

    pub fn is_empty(&self) -> bool {
        self.mode == Mode::Tokens && self.body.is_empty()
    }

    #[inline]
    pub(super) fn to_operand(self) -> UnionOperand {
        UnionOperand { precision: self.precision, class: self.class, density: Density::new(self.mode, self.is_empty()) }
    }

    pub fn compute_stats(&self) -> SketchStats {
        SketchStats {
            precision: self.precision.get(),
            mode: self.mode,
            key_class: self.class.to_label(),
            bytes: self.bytes.len(),
            standard_error: self.estimate_standard_error(),
        }
    }

    /// The tokens in ascending order. The sketch must be in `Mode::Tokens`.
    #[inline]
    pub(super) fn as_serialized_tokens(&self) -> &'a [[u8; 4]] {
        self.body.as_chunks().0
    }

    /// Iterates over the tokens in ascending order. The sketch must be in `Mode::Tokens`.
    pub(super) fn iter_tokens(&self) -> impl ExactSizeIterator<Item = u32> + use<'a> {
        self.as_serialized_tokens().iter().map(|&token| u32::from_le_bytes(token))
    }

    #[inline]
    fn iter_plane_entries(&self) -> impl Iterator<Item = PlaneEntry> + use<'a> {
        let (body, precision) = (self.body, self.precision);
        let read_entry = move |(entry_index, rank)| {
            PlaneEntry::from_word(rank, read_u64_le(body, entry_index * PlaneEntry::byte_len(precision)), precision)
        };
        self.plane_index.iter_encoded_ranks().enumerate().map(read_entry)
    }

    #[inline]
    pub(super) fn read_popcounts(&self) -> RankCounts {
        let (mut popcounts, bucket_count): (RankCounts, _) = ([0; _], self.precision.bucket_count() as u32);
        popcounts[1..][..self.plane_index.full_plane_count.into()].fill(bucket_count);
        self.iter_plane_entries().for_each(|entry| popcounts[entry.rank] = entry.popcount.min(bucket_count));
        popcounts
    }

    pub(super) fn highest_rank(&self) -> usize {
        self.plane_index.encoded_plane_mask.checked_ilog2().unwrap_or(self.plane_index.full_plane_count.into()) as usize
    }

    /// Iterates over the encoded planes in ascending order of rank. Stops early if `body` is truncated.
    #[inline]
    fn iter_stored_planes(&self) -> impl Iterator<Item = (usize, StoredPlane<'a>)> + use<'a> {
        let (body, precision) = (self.body, self.precision);
        let mut remaining_bytes = body.get(self.plane_index.entries_len(precision)..).unwrap_or_default();
        let mut plane_number = 0;
        self.iter_plane_entries().map_while(move |entry| {
            let plane = if entry.is_sliced(precision) {
                plane_number += 1;
                let slices = &body[body.len().checked_sub(get_slices_len(precision))?..];
                StoredPlane::Sliced { slices, plane_number }
            } else {
                let code = PlaneCode::new(precision, entry.popcount.min(precision.bucket_count() as u32));
                StoredPlane::Coded(CodedPlane { code, bytes: remaining_bytes.split_off(..entry.encoded_len)? })
            };
            Some((entry.rank, plane))
        })
    }

    /// Returns a copy of the sketch with `hash` inserted and with key class `class`.
    ///
    /// Returns `None` if the insertion changes nothing. That result is usual for a large sketch, and requires decoding
    /// only one plane.
    pub fn try_insert<'m>(
        &self,
        hash: u64,
        class: KeyClass,
        allocator: AllocatorRef<'m>,
    ) -> Option<SerializedValue<'m>> {
        if self.mode == Mode::Tokens {
            let (stored_tokens, token) = (self.as_serialized_tokens(), tokens::hash_to_token(hash));
            let insert_index = stored_tokens.binary_search_by_key(&token, |&token| u32::from_le_bytes(token)).err()?;
            if stored_tokens.len() < self.precision.max_token_count() {
                let header = Header { precision: self.precision.get(), mode: Mode::Tokens as u8, class };
                let mut output = header.begin_sketch(None, self.body.len() + 4, allocator);
                [&self.body[..4 * insert_index], &token.to_le_bytes(), &self.body[4 * insert_index..]]
                    .into_iter()
                    .for_each(|part| output.append(part));
                return Some(output);
            }
        } else if self.has_bit(self.get_layout().split_hash(hash), allocator) {
            return None;
        }
        let mut builder = SketchBuilder::from_sketch(self, allocator);
        builder.class = class;
        builder.insert(hash);
        Some(builder.encode(allocator))
    }

    fn has_bit(&self, (rank, bucket): (usize, usize), allocator: AllocatorRef) -> bool {
        let is_set = |(_, stored_plane): (usize, StoredPlane)| {
            let mut buffer = allocate_zeroed(2 * self.precision.plane_len(), allocator);
            let (plane, scratch) = buffer.split_at_mut(self.precision.plane_len());
            stored_plane.or_into(plane, scratch);
            plane[bucket / 8] >> (bucket % 8) & 1 == 1
        };
        rank <= self.plane_index.full_plane_count.into()
            || self.iter_stored_planes().find(|plane| plane.0 == rank).is_some_and(is_set)
    }

    /// Merges the sketch into `planes`. A dense sketch must have their rank rule and at least their precision.
    pub(super) fn merge_into(&self, planes: &mut Planes) {
        if self.mode == Mode::Tokens {
            planes.insert_tokens(self.as_serialized_tokens());
        } else if planes.layout() == self.get_layout() {
            planes.merge_stored(self.plane_index.full_plane_count, self.highest_rank(), self.iter_stored_planes());
        } else {
            planes.merge_downsampled(&self.to_planes(self.precision, planes.allocator()));
        }
    }

    pub(super) fn to_planes<'m>(self, precision: Precision, allocator: AllocatorRef<'m>) -> Planes<'m> {
        let mut planes = Planes::new(PlaneLayout::new(precision, self.class), allocator);
        self.merge_into(&mut planes);
        planes
    }

    /// Serializes a token-mode sketch. `write_tokens` must write `token_count` distinct tokens, in any order.
    pub(super) fn encode_tokens<'m>(
        precision: Precision,
        class: KeyClass,
        token_count: usize,
        write_tokens: impl FnOnce(&mut [[u8; 4]]),
        allocator: AllocatorRef<'m>,
    ) -> SerializedValue<'m> {
        let header = Header { precision: precision.get(), mode: Mode::Tokens as u8, class };
        let mut output = header.begin_sketch(None, 4 * token_count, allocator);
        let body = output.append_zeros(4 * token_count).as_chunks_mut().0;
        write_tokens(body);
        tokens::sort_tokens(body);
        output
    }

    pub(super) fn encode_planes<'m>(
        precision: Precision,
        mode: Mode,
        class: KeyClass,
        register_limit: Option<RegisterLimit>,
        planes: &Planes,
        allocator: AllocatorRef<'m>,
    ) -> SerializedValue<'m> {
        planes.layout().assert_same_rule(PlaneLayout::new(precision, class));
        let popcounts = planes.compute_popcounts();
        let full_plane_count =
            popcounts[1..].iter().take_while(|&&popcount| popcount as usize == precision.bucket_count()).count();
        let iter_encoded_planes = || planes.iter().skip(full_plane_count).filter(|&(rank, _)| popcounts[rank] > 0);
        let plane_index = PlaneIndex {
            full_plane_count: full_plane_count as u8,
            encoded_plane_mask: iter_encoded_planes().map(|(rank, _)| 1 << rank).sum(),
        };
        let select_code = |rank: usize| PlaneCode::new(precision, popcounts[rank]);
        let sliced_ranks = SlicedRanks::select(precision, mode, class, &popcounts);
        let get_plane_number = |rank: usize| sliced_ranks?.get_plane_number(rank);

        let entries_len = plane_index.entries_len(precision);
        let slices_len = sliced_ranks.map_or(0, |_| get_slices_len(precision));
        let coded_ranks = iter_encoded_planes().map(|(rank, _)| rank).filter(|&rank| get_plane_number(rank).is_none());
        let max_codes_len: usize = coded_ranks.map(|rank| select_code(rank).max_len()).sum();
        let max_len = PlaneIndex::LEN + entries_len + max_codes_len + slices_len;
        let header = Header { precision: precision.get(), mode: mode as u8, class };
        let limit_rank = register_limit.map(|limit| limit.to_rank(precision));
        let mut output = header.begin_sketch(limit_rank, max_len, allocator);
        let (index_output, remaining_output) = output.append_zeros(max_len).split_at_mut(PlaneIndex::LEN);
        plane_index.write_to(index_output);
        let (entries_output, mut unused) = remaining_output.split_at_mut(entries_len);
        for ((rank, plane), entry_output) in
            iter_encoded_planes().zip(entries_output.chunks_exact_mut(PlaneEntry::byte_len(precision)))
        {
            let is_sliced = get_plane_number(rank).is_some();
            let encoded_len = if is_sliced { 0 } else { select_code(rank).encode_plane(plane, unused) };
            PlaneEntry { rank, popcount: popcounts[rank], encoded_len }.write_to(precision, entry_output);
            unused = &mut unused[encoded_len..];
        }
        let (slices_output, unused) = unused.split_at_mut(slices_len);
        for (rank, plane) in iter_encoded_planes() {
            if let Some(plane_number) = get_plane_number(rank) {
                write_sliced_plane(plane, plane_number, slices_output);
            }
        }
        let unused_len = unused.len();
        output.shrink_by(unused_len);
        output
    }

    fn validate_tokens(&self) -> Result<()> {
        let (body_len, token_count, max_token_count) =
            (self.body.len(), self.iter_tokens().len(), self.precision.max_token_count());
        ensure_valid!(Self, body_len.is_multiple_of(4), "expected a multiple of 4 bytes of tokens, found {body_len}");
        ensure_valid!(
            Self,
            token_count <= max_token_count,
            "expected at most {max_token_count} tokens, found {token_count}"
        );
        ensure_valid!(
            Self,
            self.iter_tokens().all(tokens::is_valid),
            "expected a rank between 1 and {}, found token {:#010x}",
            tokens::MAX_RANK,
            self.iter_tokens().find(|&token| !tokens::is_valid(token)).unwrap_or_default()
        );
        ensure_valid!(
            Self,
            self.iter_tokens().is_sorted_by(|a, b| a < b),
            "tokens are not in strictly ascending order"
        );
        Ok(())
    }

    fn validate_planes(&self, allocator: AllocatorRef) -> Result<()> {
        let sliced_ranks = SlicedRanks::select(self.precision, self.mode, self.class, &self.read_popcounts());
        let codes_len: usize = self.iter_plane_entries().map(|entry| entry.encoded_len).sum();
        let slices_len = sliced_ranks.map_or(0, |_| get_slices_len(self.precision));
        let expected_len = self.plane_index.entries_len(self.precision) + codes_len + slices_len;
        let actual_len = self.body.len();
        ensure_valid!(
            Self,
            actual_len == expected_len,
            "expected {expected_len} bytes of plane data, found {actual_len}"
        );
        ensure_valid!(Self, self.highest_rank() > 0, "expected at least 1 nonempty plane, found 0");
        for entry @ PlaneEntry { rank, popcount, .. } in self.iter_plane_entries() {
            // If the plane directly above the full planes were full, `full_plane_count` would include that plane.
            let follows_full_planes = rank == usize::from(self.plane_index.full_plane_count) + 1;
            let max_popcount = self.precision.bucket_count() as u32 - u32::from(follows_full_planes);
            ensure_valid!(
                Self,
                (1..=max_popcount).contains(&popcount),
                "popcount of plane {rank} must be between 1 and {max_popcount}, not {popcount}"
            );
            let expects_slices = sliced_ranks.is_some_and(|ranks| ranks.get_plane_number(rank).is_some());
            ensure_valid!(
                Self,
                entry.is_sliced(self.precision) == expects_slices,
                "encoding of plane {rank} does not match its popcount of {popcount}"
            );
        }
        // Only registers have slices, and the check below compares their popcounts.
        for (rank, plane) in self.iter_stored_planes() {
            let StoredPlane::Coded(plane) = plane else { continue };
            ensure_valid!(
                Self,
                plane.is_canonical(),
                "encoding of plane {rank} does not match its popcount of {}",
                self.read_popcounts()[rank]
            );
        }
        if self.mode == Mode::Registers {
            let mut planes = self.to_planes(self.precision, allocator);
            ensure_valid!(
                Self,
                sliced_ranks.is_none() || planes.compute_popcounts() == self.read_popcounts(),
                "slices do not match the popcounts of their planes"
            );
            planes.reduce_to_registers();
            ensure_valid!(
                Self,
                planes.compute_popcounts() == self.read_popcounts(),
                "expected at most one rank per bucket, below {}, in registers mode",
                self.get_layout().max_register() + 1
            );
        }
        Ok(())
    }
}

impl Format for SketchView<'_> {
    const DESCRIPTOR: FormatDescriptor = FormatDescriptor::SKETCH;

    fn validate(bytes: &[u8], allocator: AllocatorRef) -> Result<()> {
        let sketch = SketchView::from_bytes(bytes)?;
        let is_recognized = sketch.class.is_valid(!sketch.is_empty()) || sketch.class.is_foreign();
        ensure_valid!(Self, is_recognized, "unrecognized key class: {:?}", sketch.class);
        let (class, version) = (sketch.class, bytes[1]);
        ensure_valid!(
            Self,
            class == class.without_observed_types()
                && class.needs_record_version() == (version == KeyClass::RECORD_VERSION),
            "key class is not valid in format version {version}: {class:?}"
        );
        if sketch.mode == Mode::Tokens { sketch.validate_tokens() } else { sketch.validate_planes(allocator) }
    }
}
