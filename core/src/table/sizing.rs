//! The width of fingerprints, and the number of keys at which a table is full.
//!
//! n fingerprints of w bits have the false-positive rate n / 2^w.

use std::f64::consts::LN_2;

use super::node::FANOUT;
use crate::bloom::BloomTemplate;
use crate::bloom::parameters::{BloomParameters, FixedParameters, ScalableParameters};

/// The least width that a `bloom` value can store.
pub const MIN_WIDTH: u8 = 16;
/// A full table uses this share of its target rate, and leaves the rest for the keys that it gets after it has grown.
const INITIAL_RATE_SHARE: f64 = 1.0 / 2.0;
/// A table that has grown to the capacity c adds at most this share times Δc / c. Over any series of growths that is at
/// most the share times ln(c / c₀), which is less than the half that was left.
const GROWN_RATE_SHARE: f64 = 1.0 / 64.0;
/// The number of keys that a scalable table with no stage limit is sized for, unless it starts within a thousandth of it.
const UNBOUNDED_CAPACITY: f64 = 1e10;
/// A count cannot be narrowed later, so it has these further bits from the start. That is less space than counters take.
const COUNTING_EXTRA_WIDTH: f64 = 24.0;

#[derive(Clone, Copy, PartialEq)]
pub struct Sizing {
    /// The number of keys that a partition is sized for.
    pub partition_capacity: f64,
    /// The width at that number of keys.
    min_width: f64,
    /// The bits that are added for each halving of the number of keys. Like a Bloom filter, a table that is far from
    /// full then has a rate far below its target.
    extra_width_per_halving: f64,
}

impl Sizing {
    pub fn from_width(width: u8) -> Self {
        Self { partition_capacity: f64::INFINITY, min_width: width.into(), extra_width_per_halving: 0.0 }
    }

    /// `grown_capacity` is `Some` if keys that were sized for another capacity may be in the table.
    pub fn from_template(template: BloomTemplate, grown_capacity: Option<f64>) -> Self {
        let (template_capacity, fp_rate) = get_capacity_and_rate(template);
        let capacity = grown_capacity.unwrap_or(0.0).max(template_capacity);
        let rate_share = if grown_capacity.is_some() { GROWN_RATE_SHARE } else { INITIAL_RATE_SHARE };
        let partition_capacity = compute_max_key_count(capacity / f64::from(FANOUT));
        let min_width = libm::log2(partition_capacity * f64::from(FANOUT) / (rate_share * fp_rate)).ceil();
        // 64 bits are all that a hash has.
        let partition_capacity = partition_capacity.min(fp_rate * u64::MAX as f64 / f64::from(FANOUT));
        let (extra_width, extra_width_per_halving) = match template.parameters {
            BloomParameters::Fixed(FixedParameters { counter_bits: 2.., .. }) => (COUNTING_EXTRA_WIDTH, 0.0),
            BloomParameters::Fixed(fixed) => (0.0, f64::from(fixed.hash_count) - 1.0),
            _ => (0.0, 0.0),
        };
        Self { partition_capacity, min_width: min_width.max(MIN_WIDTH.into()) + extra_width, extra_width_per_halving }
    }

    /// The width for a partition that has `key_count` keys.
    pub fn compute_width(self, key_count: i64) -> u8 {
        /// More bits would make no practical difference to the rate.
        const MAX_EXTRA_WIDTH: f64 = 18.0;
        let halving_count = (self.partition_capacity as u64 / key_count.max(1) as u64).max(1).ilog2();
        let extra_width = (self.extra_width_per_halving * f64::from(halving_count)).min(MAX_EXTRA_WIDTH);
        (self.min_width + extra_width).min(64.0) as u8
    }
}

/// The number of keys in a partition is Poisson with this `mean`, and exceeds the result with a probability of about 1e-10.
pub fn compute_max_key_count(mean: f64) -> f64 {
    mean + 6.5 * mean.sqrt() + 7.0
}

/// The number of keys that a filter from `template` holds when it is full, and its rate then.
pub fn get_capacity_and_rate(template: BloomTemplate) -> (f64, f64) {
    match template.parameters {
        BloomParameters::Fixed(FixedParameters { capacity: Some(capacity), fp_rate: Some(fp_rate), .. }) => {
            (capacity, fp_rate)
        }
        // m cells and k hashes are optimal for m ln 2 / k keys, at the rate 2^-k.
        BloomParameters::Fixed(FixedParameters { cell_count, hash_count, fp_rate, .. }) => {
            let (cell_count, hash_count) = (cell_count as f64, f64::from(hash_count));
            let fp_rate = fp_rate.unwrap_or(libm::exp2(-hash_count));
            (-cell_count / hash_count * libm::log1p(-libm::pow(fp_rate, 1.0 / hash_count)).max(-64.0 * LN_2), fp_rate)
        }
        BloomParameters::Scalable(scalable @ ScalableParameters { max_stages: Some(max_stages), .. }) => {
            ((0..max_stages).map(|level| scalable.compute_level_capacity(level)).sum(), scalable.fp_rate)
        }
        BloomParameters::Scalable(scalable) => (UNBOUNDED_CAPACITY.max(1000.0 * scalable.capacity), scalable.fp_rate),
        BloomParameters::Fingerprint { fp_rate } => (UNBOUNDED_CAPACITY, fp_rate),
    }
}
