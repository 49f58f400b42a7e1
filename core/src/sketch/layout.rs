//! The mapping from a hash to a bit of the planes, which depends on the precision and on the key class.

use super::{Precision, tokens};
use crate::key::{HashFamily, KeyClass};

/// The hash bits whose trailing zeros determine the rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RankRule {
    /// The bits above the bucket bits. Reducing the precision moves bucket bits into the rank.
    AboveBucket,
    /// The bits above the low 26, so a hash has its token's rank at every precision. DataSketches computes the bucket
    /// and the rank from different halves of a 128-bit hash.
    AboveTokenBucket,
}

impl RankRule {
    #[inline(always)]
    pub fn from_class(class: KeyClass) -> Self {
        match class.get_hash_family() {
            HashFamily::Native | HashFamily::Trino | HashFamily::Redis => Self::AboveBucket,
            HashFamily::DataSketches => Self::AboveTokenBucket,
        }
    }
}

/// A precision and a rank rule. The only constructor takes a key class, and `Planes` requires a layout, so no code can
/// compute a rank from a precision alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PlaneLayout {
    precision: Precision,
    rank_rule: RankRule,
    /// The number of low hash bits that do not affect the rank. Storing it keeps `split_hash` free of branches.
    rank_shift: u8,
}

impl PlaneLayout {
    #[inline(always)]
    pub fn new(precision: Precision, class: KeyClass) -> Self {
        let rank_rule = RankRule::from_class(class);
        let rank_shift = match rank_rule {
            RankRule::AboveBucket => precision.get(),
            RankRule::AboveTokenBucket => tokens::BUCKET_BITS as u8,
        };
        Self { precision, rank_rule, rank_shift }
    }

    #[inline(always)]
    pub fn precision(self) -> Precision {
        self.precision
    }

    #[inline(always)]
    pub fn rank_rule(self) -> RankRule {
        self.rank_rule
    }

    /// Returns the rank and the bucket of `hash`.
    #[inline(always)]
    pub fn split_hash(self, hash: u64) -> (usize, usize) {
        let rank = 1 + (hash >> self.rank_shift | 1 << (64 - self.rank_shift)).trailing_zeros() as usize;
        (rank, hash as usize & (self.precision.bucket_count() - 1))
    }

    /// The rank of a hash whose rank bits are all zero. This rank has the same probability as the rank below it.
    #[inline]
    pub fn max_rank(self) -> usize {
        65 - usize::from(self.rank_shift)
    }

    /// The highest rank that a register can hold.
    #[inline]
    pub fn max_register(self) -> usize {
        match self.rank_rule {
            // postgresql-hll ignores a hash of `max_rank`.
            RankRule::AboveBucket => self.max_rank() - 1,
            // `max_rank` represents every DataSketches register of that value or higher.
            RankRule::AboveTokenBucket => self.max_rank(),
        }
    }

    /// Returns the rank in this layout of the hashes in block `block_index` of plane `rank` of `source`.
    ///
    /// Reducing the precision by d bits splits each plane into 2^d blocks. With `RankRule::AboveBucket`, the block index
    /// becomes the low d rank bits. The rank of block 0 therefore increases by d, and block j > 0 has rank 1 +
    /// trailing_zeros(j).
    #[inline]
    pub fn downsample_rank(self, source: Self, rank: usize, block_index: usize) -> usize {
        match self.rank_rule {
            RankRule::AboveBucket if block_index == 0 => rank + usize::from(source.rank_shift - self.rank_shift),
            RankRule::AboveBucket => 1 + block_index.trailing_zeros() as usize,
            RankRule::AboveTokenBucket => rank,
        }
    }

    /// Panics if ranks of `other` are not comparable with ranks of `self`. Merging the key classes prevents that case,
    /// which would otherwise give a wrong estimate without an error.
    #[inline]
    pub fn assert_same_rule(self, other: Self) {
        assert_eq!(self.rank_rule, other.rank_rule, "planes must have the rank rule of their key class");
    }
}
