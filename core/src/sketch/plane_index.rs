//! The records that describe the planes of a serialized dense sketch.

use serde::{Deserialize, Serialize};

use super::Precision;
use crate::format::FixedSizeRecord;

/// Identifies the nonempty planes. A `PlaneEntry` for each encoded plane follows, then the codes of the planes,
/// and then the slices, if there are any.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct PlaneIndex {
    /// Planes 1 to `full_plane_count` have every bit set, and have no entry.
    pub full_plane_count: u8,
    /// Bit k is set if plane k is above the full planes and is not empty.
    pub encoded_plane_mask: u64,
}

impl FixedSizeRecord for PlaneIndex {
    const LEN: usize = 9;
}

impl PlaneIndex {
    pub fn iter_encoded_ranks(self) -> impl Iterator<Item = usize> {
        let keep_if_nonzero = |mask: u64| (mask != 0).then_some(mask);
        std::iter::successors(keep_if_nonzero(self.encoded_plane_mask), move |mask| keep_if_nonzero(mask & (mask - 1)))
            .map(|mask| mask.trailing_zeros() as usize)
    }

    pub fn entries_len(self, precision: Precision) -> usize {
        self.encoded_plane_mask.count_ones() as usize * PlaneEntry::byte_len(precision)
    }
}

/// Describes an encoded plane. At precision p, the low p + 1 bits are `popcount` and the next p − 2 are `encoded_len`.
#[derive(Clone, Copy)]
pub struct PlaneEntry {
    pub rank: usize,
    pub popcount: u32,
    pub encoded_len: usize,
}

impl PlaneEntry {
    #[inline]
    pub fn byte_len(precision: Precision) -> usize {
        (2 * usize::from(precision.get()) - 1).div_ceil(8)
    }

    #[inline]
    pub fn from_word(rank: usize, word: u64, precision: Precision) -> Self {
        let word = word & ((1 << (8 * Self::byte_len(precision))) - 1);
        Self {
            rank,
            popcount: word as u32 & ((2 << precision.get()) - 1),
            encoded_len: (word >> (precision.get() + 1)) as usize,
        }
    }

    /// Whether the plane is in the slices. The only other plane without a code is a full one.
    #[inline]
    pub fn is_sliced(self, precision: Precision) -> bool {
        self.encoded_len == 0 && (self.popcount as usize) < precision.bucket_count()
    }

    pub fn write_to(self, precision: Precision, output: &mut [u8]) {
        let word = u64::from(self.popcount) | (self.encoded_len as u64) << (precision.get() + 1);
        output.iter_mut().zip(word.to_le_bytes()).for_each(|(output, byte)| *output = byte);
    }
}
