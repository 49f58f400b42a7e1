//! The parameters of each kind of filter, and the growth schedule of a scalable filter.

use std::ops::RangeInclusive;

use super::sizing;
use crate::Result;
use crate::error::parse_enum_option;

/// The number of levels that a scalable filter can have, which bounds `max_stages`.
pub(super) const MAX_LEVELS: u16 = 256;
pub(super) const GROWTH_RANGE: RangeInclusive<f64> = 1.0..=1000.0;
/// The ratio between the false-positive rates of consecutive levels: r in Almeida et al., "Scalable Bloom Filters" (2007).
const TIGHTENING_RATIO: f64 = 0.8;
/// A stage closes as soon as one more key could exceed its `max_nonzero_count`, so a small stage can close this many
/// keys below its capacity. The final stage that `max_stages` allows compensates for the earlier stages.
const MAX_STAGE_SHORTFALL: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BloomKind {
    Standard,
    Counting,
    Scalable,
    /// Stores only fingerprints.
    Default,
}

impl BloomKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Counting => "counting",
            Self::Scalable => "scalable",
            Self::Default => "default",
        }
    }

    /// Returns whether a filter of this kind has one stage, whose size does not depend on the keys.
    #[inline]
    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Standard | Self::Counting)
    }
}

/// The response to a false-positive rate above the filter's `fp_rate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Error,
    Degrade,
}

impl WhenFull {
    pub fn parse(name: &[u8]) -> Result<Self> {
        parse_enum_option("when_full", name, &[("error", Self::Error), ("degrade", Self::Degrade)])
    }
}

/// The response to an increment of a counter that is at its maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnOverflow {
    Saturate,
    Error,
}

impl OnOverflow {
    pub fn parse(name: &[u8]) -> Result<Self> {
        parse_enum_option("on_overflow", name, &[("saturate", Self::Saturate), ("error", Self::Error)])
    }
}

/// The parameters that depend on the kind of a filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BloomParameters {
    /// A standard or counting filter.
    Fixed(FixedParameters),
    Scalable(ScalableParameters),
    /// A default filter, which derives the width of its fingerprints from `fp_rate` and the number of keys.
    Fingerprint {
        fp_rate: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FixedParameters {
    pub cell_count: u64,
    pub hash_count: u8,
    /// The width of a cell, which is 1 in a standard filter.
    pub counter_bits: u8,
    pub on_overflow: OnOverflow,
    /// `None` if the user specified the dimensions, with `bloom_sized`.
    pub capacity: Option<f64>,
    /// The target false-positive rate. A filter from `bloom_sized` has none, until a union sets one.
    pub fp_rate: Option<f64>,
}

impl FixedParameters {
    /// Returns whether two filters with the same seed can be combined cell by cell.
    pub(super) fn is_compatible_with(&self, other: &Self) -> bool {
        (self.cell_count, self.hash_count, self.counter_bits, self.on_overflow)
            == (other.cell_count, other.hash_count, other.counter_bits, other.on_overflow)
    }

    /// Returns the larger capacity and the lower target rate of two compatible filters.
    pub(super) fn combine_with(&self, other: &Self) -> Self {
        Self {
            capacity: self.capacity.into_iter().chain(other.capacity).reduce(f64::max),
            fp_rate: self.fp_rate.into_iter().chain(other.fp_rate).reduce(f64::min),
            ..*self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ScalableParameters {
    /// The capacity of the stage at level 0.
    pub capacity: f64,
    /// The target false-positive rate of all stages together.
    pub fp_rate: f64,
    /// The ratio between the capacities of consecutive levels.
    pub growth: f64,
    /// `None` if the user set no limit.
    pub max_stages: Option<u16>,
}

impl ScalableParameters {
    /// The defaults of `bloom_scalable()`.
    pub(super) const DEFAULT: Self = Self { capacity: 1000.0, fp_rate: 0.01, growth: 2.0, max_stages: None };

    /// Returns P (1 − r) r^i for the target rate P, the [`TIGHTENING_RATIO`] r and the level i. The sum over all levels
    /// is P (Almeida et al., 2007).
    pub(super) fn compute_level_fp_rate(&self, level: u16) -> f64 {
        self.fp_rate * (1.0 - TIGHTENING_RATIO) * libm::pow(TIGHTENING_RATIO, level.into())
    }

    pub fn compute_level_capacity(&self, level: u16) -> f64 {
        (self.capacity * libm::pow(self.growth, level.into())).ceil().min(sizing::MAX_COUNT_ARGUMENT)
    }

    /// Returns the capacity of a new stage in a filter that has `key_count` keys. A union can pair one filter's level
    /// with another's far larger capacity, so `key_count` bounds the result too.
    fn compute_stage_capacity(&self, level: u16, key_count: f64) -> f64 {
        let capacity = self.compute_level_capacity(level).min((self.growth * self.capacity.max(key_count)).ceil());
        let is_final_stage = self.max_stages.is_some_and(|max_stages| level == max_stages - 1);
        if is_final_stage { capacity + MAX_STAGE_SHORTFALL * f64::from(level) } else { capacity }
    }

    /// Returns the cell count and hash count of a new stage in a filter that has `key_count` keys.
    pub(super) fn compute_stage_dimensions(&self, level: u16, key_count: f64) -> (u64, u8) {
        sizing::compute_dimensions(self.compute_stage_capacity(level, key_count), self.compute_level_fp_rate(level))
    }

    /// Returns whether a filter that has `key_count` keys may add a stage at `level`.
    pub(super) fn allows_level(&self, level: u16, key_count: f64) -> bool {
        level == 0
            || (level < self.max_stages.unwrap_or(MAX_LEVELS)
                && sizing::is_hash_width_sufficient(self.compute_stage_capacity(level, key_count), self.fp_rate))
    }

    /// Returns the lower target rate of two filters, and the larger of each other parameter.
    pub(super) fn combine_with(&self, other: &Self) -> Self {
        Self {
            capacity: self.capacity.max(other.capacity),
            fp_rate: self.fp_rate.min(other.fp_rate),
            growth: self.growth.max(other.growth),
            max_stages: self.max_stages.zip(other.max_stages).map(|(left, right)| left.max(right)),
        }
    }
}
