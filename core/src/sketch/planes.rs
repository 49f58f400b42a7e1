//! The in-memory bit matrix of a dense sketch.

use super::layout::PlaneLayout;
use super::plane_slices::StoredPlane;
use super::{RankCounts, tokens};
use crate::bits::{count_ones, or_into, read_u64_le};
use crate::memory::{AllocVec, AllocatorRef, append_bytes, grow_zeroed};

/// Plane 0 is scratch space. Planes 1 and higher follow, up to the highest rank that has been inserted.
pub struct Planes<'m> {
    bits: AllocVec<'m, u8>,
    layout: PlaneLayout,
    /// Planes 1 to `full_plane_count` are known to have every bit set, so merges skip them.
    full_plane_count: u8,
}

impl Clone for Planes<'_> {
    /// Uses `append_bytes`, because `AllocVec::clone` copies one byte at a time.
    fn clone(&self) -> Self {
        let mut bits = AllocVec::new_in(self.allocator());
        append_bytes(&mut bits, &self.bits);
        Self { bits, ..*self }
    }
}

impl<'m> Planes<'m> {
    pub fn new(layout: PlaneLayout, allocator: AllocatorRef<'m>) -> Self {
        Self { bits: AllocVec::new_in(allocator), layout, full_plane_count: 0 }
    }

    /// `registers` has one element for each bucket, and each is clamped to `PlaneLayout::max_register`. Returns `None` if
    /// every register is zero.
    pub fn from_registers(registers: &[u8], layout: PlaneLayout, allocator: AllocatorRef<'m>) -> Option<Self> {
        let highest_rank = usize::from(registers.iter().copied().max()?).min(layout.max_register());
        if highest_rank == 0 {
            return None;
        }
        let mut planes = Self::new(layout, allocator);
        planes.grow_to_rank(highest_rank);
        // A zero register sets a bit in plane 0, which is scratch space.
        for (bucket, &register) in registers.iter().enumerate() {
            planes.set_bucket(highest_rank.min(register.into()), bucket);
        }
        Some(planes)
    }

    #[inline]
    pub fn layout(&self) -> PlaneLayout {
        self.layout
    }

    pub fn allocator(&self) -> AllocatorRef<'m> {
        *self.bits.allocator()
    }

    #[inline(always)]
    pub fn insert(&mut self, hash: u64) {
        let (rank, bucket) = self.layout.split_hash(hash);
        self.set_bucket(rank, bucket);
    }

    /// Equivalent to `insert` for each hash, but keeps the address and length of `bits` in registers.
    #[inline(always)]
    pub fn insert_all(&mut self, hashes: impl Iterator<Item = u64>) {
        let (layout, mut bits) = (self.layout, &mut self.bits[..]);
        for hash in hashes {
            let (rank, bucket) = layout.split_hash(hash);
            let bit_index = rank << layout.precision().get() | bucket;
            match bits.get_mut(bit_index / 8) {
                Some(byte) => *byte |= 1 << (bit_index % 8),
                None => {
                    self.set_bucket(rank, bucket);
                    bits = &mut self.bits[..];
                }
            }
        }
    }

    /// Inserts serialized `tokens`. In a large union most tokens belong to full planes, so those tokens are filtered
    /// out first.
    #[inline(always)]
    pub fn insert_tokens(&mut self, tokens: &[[u8; 4]]) {
        let full_plane_mask = tokens::low_rank_mask(self.layout, self.full_plane_count);
        let to_hash = |token| tokens::token_to_hash(u32::from_le_bytes(token));
        if full_plane_mask == 0 {
            self.insert_all(tokens.iter().copied().map(to_hash));
        } else {
            for chunk in tokens.chunks(tokens::MAX_CHUNK_LEN) {
                let retained = tokens::filter_chunk(chunk, |token| u32::from_le_bytes(token) & full_plane_mask == 0);
                self.insert_all(retained.map(to_hash));
            }
        }
        self.update_full_plane_count();
    }

    #[inline(always)]
    pub fn set_bucket(&mut self, rank: usize, bucket: usize) {
        let bit_index = rank << self.layout.precision().get() | bucket;
        if bit_index / 8 >= self.bits.len() {
            self.grow_to_rank(rank);
        }
        self.bits[bit_index / 8] |= 1 << (bit_index % 8);
    }

    /// Clears the bit of `bucket` at `rank`, which must be set.
    pub fn clear_bucket(&mut self, rank: usize, bucket: usize) {
        self.clear_bit(rank << self.layout.precision().get() | bucket);
    }

    /// Like `clear_bucket`, given the index of the bit in the matrix.
    pub fn clear_bit(&mut self, bit_index: usize) {
        self.bits[bit_index / 8] &= !(1 << (bit_index % 8));
        self.full_plane_count = 0;
    }

    pub fn allocated_bytes(&self) -> usize {
        self.bits.len()
    }

    /// Iterates over each 64-bit word's byte offset and those of its set bits that are clear in `other`. `other` must
    /// have the same precision.
    fn subtract_words(&self, other: &Planes) -> impl Iterator<Item = (usize, u64)> {
        let offsets = (self.layout.precision().plane_len()..self.bits.len()).step_by(size_of::<u64>());
        offsets.map(|offset| (offset, read_u64_le(&self.bits, offset) & !read_u64_le(&other.bits, offset)))
    }

    pub fn count_bits_absent_from(&self, other: &Planes) -> usize {
        let nonzero_words = self.subtract_words(other).filter(|&(_, word)| word != 0);
        nonzero_words.map(|(_, word)| word.count_ones() as usize).sum()
    }

    /// Appends to `bit_indexes` the index of each bit that is set in `self` and clear in `other`.
    pub fn list_bits_absent_from(&self, other: &Planes, bit_indexes: &mut AllocVec<u32>) {
        for (offset, mut word) in self.subtract_words(other) {
            while word != 0 {
                bit_indexes.push(8 * offset as u32 + word.trailing_zeros());
                word &= word - 1;
            }
        }
    }

    /// Allocates the planes up to `rank`.
    #[inline(never)]
    pub fn grow_to_rank(&mut self, rank: usize) {
        let len = (rank + 1) * self.layout.precision().plane_len();
        if len > self.bits.len() {
            self.bits.reserve_exact(len - self.bits.len());
            grow_zeroed(&mut self.bits, len);
        }
    }

    /// Iterates over the ranks and bitmaps of the allocated planes, in ascending order of rank.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (usize, &[u8])> {
        self.bits.chunks_exact(self.layout.precision().plane_len()).enumerate().skip(1)
    }

    /// Returns `None` if the plane of `rank` is not allocated, and therefore empty.
    pub fn get_plane(&self, rank: usize) -> Option<&[u8]> {
        let plane_len = self.layout.precision().plane_len();
        self.bits.get(rank * plane_len..(rank + 1) * plane_len)
    }

    pub fn compute_popcounts(&self) -> RankCounts {
        let mut popcounts: RankCounts = [0; _];
        self.iter().for_each(|(rank, plane)| popcounts[rank] = count_ones(plane) as u32);
        popcounts
    }

    /// Merges a serialized sketch of the same precision: `full_plane_count` full planes, followed by `stored_planes` up
    /// to `highest_rank`.
    pub fn merge_stored<'a>(
        &mut self,
        full_plane_count: u8,
        highest_rank: usize,
        stored_planes: impl Iterator<Item = (usize, StoredPlane<'a>)>,
    ) {
        self.grow_to_rank(highest_rank);
        let plane_len = self.layout.precision().plane_len();
        let (scratch, planes) = self.bits.split_at_mut(plane_len);
        if full_plane_count > self.full_plane_count {
            planes[..usize::from(full_plane_count) * plane_len].fill(0xff);
            self.full_plane_count = full_plane_count;
        }
        for (rank, plane) in stored_planes {
            if rank > usize::from(self.full_plane_count) {
                plane.or_into(&mut planes[(rank - 1) * plane_len..rank * plane_len], scratch);
            }
        }
        self.update_full_plane_count();
    }

    #[inline(always)]
    fn update_full_plane_count(&mut self) {
        let is_full = |plane: &[u8]| {
            let (chunks, tail) = plane.as_chunks::<32>();
            chunks.iter().all(|chunk| *chunk == [0xff; 32]) && tail.iter().all(|&byte| byte == 0xff)
        };
        while self.get_plane(usize::from(self.full_plane_count) + 1).is_some_and(is_full) {
            self.full_plane_count += 1;
        }
    }

    /// Merges `source`, which has the same or a higher precision. The result equals inserting the hashes of `source`.
    pub fn merge_downsampled(&mut self, source: &Self) {
        let (layout, plane_len) = (self.layout, self.layout.precision().plane_len());
        layout.assert_same_rule(source.layout);
        let Some((highest_rank, _)) = source.iter().next_back() else { return };
        self.grow_to_rank(layout.downsample_rank(source.layout, highest_rank, 0));
        for (rank, plane) in source.iter() {
            for (block_index, block) in plane.chunks_exact(plane_len).enumerate() {
                let new_rank = layout.downsample_rank(source.layout, rank, block_index);
                or_into(&mut self.bits[new_rank * plane_len..], block);
            }
        }
    }

    /// Clears every bit of each bucket except its register: the highest set rank up to `max_register`.
    pub fn reduce_to_registers(&mut self) {
        let plane_len = self.layout.precision().plane_len();
        self.full_plane_count = 0;
        self.bits.truncate((self.layout.max_register() + 1) * plane_len);
        let Some((higher_ranks, planes)) = self.bits.split_at_mut_checked(plane_len) else { return };
        higher_ranks.fill(0);
        for plane in planes.chunks_exact_mut(plane_len).rev() {
            for (byte, higher_ranks) in plane.iter_mut().zip(higher_ranks.iter_mut()) {
                (*byte, *higher_ranks) = (*byte & !*higher_ranks, *higher_ranks | *byte);
            }
        }
    }
}
