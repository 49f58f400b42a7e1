//! Saturation of imported registers.
//!
//! A postgresql-hll register at its maximum value is only a lower bound on the true rank. A few saturated registers
//! barely affect an estimate, but a union accumulates them. An import with a saturated register therefore records its
//! register limit, and every sketch derived from the import inherits that limit.

use super::estimate::rank_probability;
use super::layout::{PlaneLayout, RankRule};
use super::{Precision, RankCounts, SketchView};
use crate::{Error, ErrorKind, Result};

/// The number of low hash bits that the imported registers could represent: the precision plus the maximum rank. Unlike
/// a rank, this number does not change when the precision is reduced.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RegisterLimit(u8);

impl RegisterLimit {
    /// Returns `None` if `rank` is not a valid register value in `layout`, or if `layout` is not postgresql-hll's.
    pub fn from_rank(rank: usize, layout: PlaneLayout) -> Option<Self> {
        match layout.rank_rule() {
            RankRule::AboveBucket => {
                (1..=layout.max_register()).contains(&rank).then(|| Self(rank as u8 + layout.precision().get()))
            }
            RankRule::AboveTokenBucket => None,
        }
    }

    /// Returns the limit as a rank at `precision`, which must not exceed the precision of `from_rank`'s layout.
    pub fn to_rank(self, precision: Precision) -> u8 {
        self.0 - precision.get()
    }

    /// Returns the limit of a union: the lower of its operands' limits.
    pub fn merge_limits(left: Option<Self>, right: Option<Self>) -> Option<Self> {
        left.into_iter().chain(right).min()
    }

    /// Returns the number of saturated registers, if they bias the estimate by more than a quarter of its standard
    /// error. `histogram` has the number of registers at each rank.
    ///
    /// The HyperLogLog estimate is inversely proportional to the sum of 2^−rank over the m registers, and has a
    /// standard error of 1.04 / √m. The true term of a saturated register averages 2/3 of its stored term. A register
    /// above the limit counts as saturated, because it may have replaced a saturated register in a union.
    pub fn detect_saturation(self, precision: Precision, histogram: &RankCounts) -> Option<u32> {
        let (limit_rank, m) = (usize::from(self.to_rank(precision)), precision.bucket_count() as f64);
        let saturated_count: u32 = histogram[limit_rank..].iter().sum();
        let saturated_weight = f64::from(saturated_count) * rank_probability(limit_rank);
        let empty_count = m - f64::from(histogram.iter().sum::<u32>());
        let exact_weight: f64 = (1..limit_rank).map(|rank| f64::from(histogram[rank]) * rank_probability(rank)).sum();
        let bias = saturated_weight / 3.0 / (empty_count + exact_weight + saturated_weight);
        (bias > 0.26 / m.sqrt()).then_some(saturated_count)
    }

    /// Returns an error if `detect_saturation` finds too many saturated registers in `histogram`.
    pub fn check_registers(self, precision: Precision, histogram: &RankCounts) -> Result<()> {
        let Some(saturated_count) = self.detect_saturation(precision, histogram) else { return Ok(()) };
        Err(Error::new(ErrorKind::LimitExceeded, "cardinality exceeds the range of the imported registers")
            .with_detail(format!(
                "{saturated_count} of {} registers are saturated at {}, the maximum for the imported regwidth.",
                precision.bucket_count(),
                self.to_rank(precision)
            ))
            .with_hint("Merge fewer sketches, or rebuild the imported sketches from the raw rows."))
    }
}

impl SketchView<'_> {
    /// Returns an error if the cardinality exceeds the range of imported registers, since an estimate could then be far
    /// too low.
    #[inline]
    pub fn check_not_saturated(self) -> Result<Self> {
        if let Some(register_limit) = self.register_limit() {
            register_limit.check_registers(self.precision(), &self.read_popcounts())?;
        }
        Ok(self)
    }
}
