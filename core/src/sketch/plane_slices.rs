//! The serialized form of the seven fullest planes of a sketch of registers.
//!
//! A register is in only one plane, so three bits for each bucket identify the plane: 1 to 7, or 0 for none of the
//! seven. Each of those bits is stored as a bitmap, called a slice. Three slices are smaller than the codes of the seven
//! planes, and decoding them takes only bitwise operations.

use super::plane_code::CodedPlane;
use super::{Mode, Precision, RankCounts};
use crate::bits::or_into;
use crate::key::KeyClass;

const SLICE_COUNT: usize = 3;
const SLICED_PLANE_COUNT: usize = (1 << SLICE_COUNT) - 1;

/// The consecutive ranks whose planes a sketch stores as slices.
#[derive(Clone, Copy)]
pub struct SlicedRanks {
    first_rank: usize,
}

impl SlicedRanks {
    /// Returns `None` if the sketch has no slices. The encoding of a native class has none, and must not change.
    pub fn select(precision: Precision, mode: Mode, class: KeyClass, popcounts: &RankCounts) -> Option<Self> {
        if mode != Mode::Registers || !class.is_foreign() {
            return None;
        }
        let windows = popcounts.array_windows::<SLICED_PLANE_COUNT>().enumerate().skip(1);
        let (first_rank, register_count) = windows
            .filter(|(_, window)| !window.contains(&0))
            .map(|(first_rank, window)| (first_rank, window.iter().sum::<u32>() as usize))
            .max_by_key(|&(_, register_count)| register_count)?;
        // With fewer registers, the codes of the planes are smaller than the slices.
        (2 * register_count >= precision.bucket_count()).then_some(Self { first_rank })
    }

    /// Returns the number, from 1 to 7, that identifies the plane of `rank` in the slices.
    pub fn get_plane_number(self, rank: usize) -> Option<u8> {
        let plane_index = rank.checked_sub(self.first_rank)?;
        (plane_index < SLICED_PLANE_COUNT).then_some(plane_index as u8 + 1)
    }
}

/// The total length of the slices in bytes.
#[inline]
pub fn get_slices_len(precision: Precision) -> usize {
    SLICE_COUNT * precision.plane_len()
}

/// Adds the buckets of `plane` to `slices`, which start zeroed.
pub fn write_sliced_plane(plane: &[u8], plane_number: u8, slices: &mut [u8]) {
    for (bit_index, slice) in slices.chunks_exact_mut(plane.len()).enumerate() {
        if plane_number >> bit_index & 1 == 1 {
            or_into(slice, plane);
        }
    }
}

/// A plane of a serialized sketch.
#[derive(Clone, Copy)]
pub enum StoredPlane<'a> {
    Coded(CodedPlane<'a>),
    /// `slices` has `get_slices_len` bytes.
    Sliced {
        slices: &'a [u8],
        plane_number: u8,
    },
}

impl StoredPlane<'_> {
    /// ORs the decoded plane into `plane`. `scratch` must have the same length as `plane`.
    #[inline]
    pub fn or_into(self, plane: &mut [u8], scratch: &mut [u8]) {
        match self {
            Self::Coded(coded_plane) => coded_plane.or_into(plane, scratch),
            Self::Sliced { slices, plane_number } => decode_sliced_plane(slices, plane_number, plane),
        }
    }
}

fn decode_sliced_plane(slices: &[u8], plane_number: u8, plane: &mut [u8]) {
    let len = plane.len();
    let [low, middle, high] = std::array::from_fn(|bit_index| &slices[bit_index * len..][..len]);
    // XOR with a mask sets the bit of each bucket that agrees with `plane_number` in that slice.
    let [low_mask, middle_mask, high_mask]: [u8; SLICE_COUNT] =
        std::array::from_fn(|bit_index| if plane_number >> bit_index & 1 == 1 { 0 } else { 0xff });
    for (index, byte) in plane.iter_mut().enumerate() {
        *byte |= (low[index] ^ low_mask) & (middle[index] ^ middle_mask) & (high[index] ^ high_mask);
    }
}
