//! Cardinality estimation.
//!
//! A sketch of precision p has m = 2^p buckets, and records every rank that occurs in each bucket (the bit matrix of
//! Flajolet and Martin, 1985). For a hash h, the bucket is h mod m, and the rank is 1 plus the number of trailing zeros
//! of h >> p. Plane k is the bitmap of the buckets in which rank k has occurred. DataSketches key classes take
//! the rank from h >> 26 instead: see `layout`.

mod bounds;
mod builder;
mod classic;
mod estimate;
mod format;
pub mod interchange;
pub mod interop;
mod joint;
mod key_window;
mod layout;
mod linear;
mod merge_precision;
mod multiway;
mod overlap;
mod pattern_histogram;
mod plane_code;
mod plane_index;
mod plane_slices;
mod planes;
mod reversible_union;
mod saturation;
mod tokens;
mod union_window;
mod venn_model;

pub use bounds::Confidence;
pub use builder::SketchBuilder;
pub use estimate::Estimator;
pub use format::{SketchStats, SketchView};
pub use key_window::KeyWindow;
pub use multiway::{IntervalEstimate, estimate_overlap};
pub use overlap::Overlap;
pub use union_window::UnionWindow;

use serde::Serialize;

use crate::Result;
use crate::error::check_range;

/// The base-2 logarithm of the number of buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precision(u8);

impl Precision {
    pub const DEFAULT: Self = Self(11);

    #[inline]
    pub fn new(precision: i64) -> Result<Self> {
        check_range("precision", precision, 4, 20).map(Self)
    }

    #[inline]
    pub fn get(self) -> u8 {
        self.0
    }

    #[inline]
    pub fn bucket_count(self) -> usize {
        1 << self.0
    }

    /// The size of one plane in bytes.
    #[inline]
    fn plane_len(self) -> usize {
        self.bucket_count() / 8
    }

    /// The maximum number of tokens in a sketch. The upper bound keeps the expected number of token collisions below 1.
    #[inline]
    pub fn max_token_count(self) -> usize {
        (self.bucket_count() / 8).clamp(16, 1 << 14)
    }
}

/// The representation of a sketch. A union has the greater of its operands' modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// A short hash of each value.
    Tokens,
    /// Every rank of each bucket.
    Planes,
    /// Only the highest rank of each bucket. The lower ranks are unknown (censored).
    Registers,
}

/// A bucket count for each rank. Index 0 is for empty buckets.
type RankCounts = [u32; 62];
