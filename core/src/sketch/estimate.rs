//! Estimator selection, and the default estimator: maximum likelihood.
//!
//! In this module m is the bucket count, x is the mean number of distinct values per bucket, and ρ_k = 2^-k is the
//! probability that a value has rank k. Using `libm` makes every estimate identical on all platforms.

use super::layout::PlaneLayout;
use super::{Mode, Precision, SketchView, classic};
use crate::Result;
use crate::error::parse_enum_option;
use crate::memory::AllocatorRef;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Estimator {
    MaximumLikelihood,
    HyperLogLog,
    SuperLogLog,
    LogLog,
}

impl Estimator {
    pub const ALL: [(&'static str, Self); 4] = [
        ("mle", Self::MaximumLikelihood),
        ("hyperloglog", Self::HyperLogLog),
        ("superloglog", Self::SuperLogLog),
        ("loglog", Self::LogLog),
    ];

    pub fn parse(name: &[u8]) -> Result<Self> {
        parse_enum_option("estimator", name, &Self::ALL)
    }
}

impl SketchView<'_> {
    /// Returns the maximum-likelihood estimate, which reads the planes' popcounts without decoding the planes.
    pub fn estimate_mle(&self) -> f64 {
        match self.mode() {
            Mode::Tokens => self.iter_tokens().len() as f64,
            mode => maximize_likelihood(self.get_layout(), mode, &self.read_popcounts()[..=self.highest_rank()]),
        }
    }

    pub fn estimate_cardinality(&self, estimator: Estimator, allocator: AllocatorRef) -> f64 {
        let estimate_from_histogram = match estimator {
            _ if self.mode() == Mode::Tokens => return self.estimate_mle(),
            Estimator::MaximumLikelihood => return self.estimate_mle(),
            Estimator::HyperLogLog => classic::estimate_hyperloglog,
            Estimator::SuperLogLog => classic::estimate_superloglog,
            Estimator::LogLog => classic::estimate_loglog,
        };
        let mut planes = self.to_planes(self.precision(), allocator);
        planes.reduce_to_registers();
        let mut histogram = planes.compute_popcounts();
        histogram[0] = self.precision().bucket_count() as u32 - histogram.iter().sum::<u32>();
        estimate_from_histogram(self.precision().bucket_count() as f64, &histogram)
            .max(min_cardinality(self.precision(), self.mode()))
    }
}

/// Returns the lowest cardinality that `mode` implies. A sketch has planes only after exceeding `max_token_count`,
/// whereas an import has registers at any cardinality.
#[inline]
pub(super) fn min_cardinality(precision: Precision, mode: Mode) -> f64 {
    if mode == Mode::Planes { (precision.max_token_count() + 1) as f64 } else { 0.0 }
}

/// Returns 2^-`rank` exactly, by setting the exponent of an `f64`.
#[inline]
pub(super) fn rank_probability(rank: usize) -> f64 {
    f64::from_bits((1023 - rank as u64) << 52)
}

/// Returns e^y − 1. The y of the highest rank is almost always small enough for five terms of the Taylor series.
#[inline]
pub(super) fn expm1(y: f64) -> f64 {
    if y < 1.0 / 512.0 {
        y + y * y * (1.0 / 2.0 + y * (1.0 / 6.0) + y * y * (1.0 / 24.0 + y * (1.0 / 120.0)))
    } else {
        libm::expm1(y)
    }
}

/// The number of distinct 64-bit hashes.
const MAX_CARDINALITY: f64 = u64::MAX as f64;

/// Returns the cardinality m x that maximizes the likelihood of `popcounts`, under the Poisson model that Ertl (2017)
/// uses for registers.
///
/// Let c_k = `popcounts[k]`, let U = `clear_weight` be the sum of ρ over the bits that are known to be clear, and let
/// H(y) = y / (e^y − 1). The likelihood is maximal where Σ c_k H(x ρ_k) − x U = 0. The left side is convex and
/// decreasing in x, so Newton's method converges from any initial value.
pub(super) fn maximize_likelihood(layout: PlaneLayout, mode: Mode, popcounts: &[u32]) -> f64 {
    let precision = layout.precision();
    let m = precision.bucket_count() as f64;
    let highest_rank = popcounts.iter().rposition(|&count| count > 0).unwrap_or(0);
    // `max_rank` has the same probability as the rank below it, so both are counted at `last_rank`.
    let last_rank = highest_rank.min(layout.max_rank() - 1);
    let get_popcount = |rank: usize| {
        popcounts[rank] + if rank == last_rank && highest_rank > last_rank { popcounts[highest_rank] } else { 0 }
    };
    let get_popcount_f64 = |rank: usize| f64::from(get_popcount(rank));

    // In units of the probability of `last_rank`, the sums are integers and therefore exact.
    let (set_bit_count, scaled_weight) =
        (1..=last_rank).map(get_popcount).fold((0, 0), |(set_bit_count, scaled_weight), count| {
            (set_bit_count + count, 2 * scaled_weight + u128::from(count))
        });
    let to_probability = |scaled_weight: u128| {
        u64::try_from(scaled_weight).map_or_else(|_| scaled_weight as f64, |weight_u64| weight_u64 as f64)
            * rank_probability(last_rank)
    };
    let (set_bit_count, set_probability) = (f64::from(set_bit_count), to_probability(scaled_weight));
    let clear_probability = to_probability(((precision.bucket_count() as u128) << last_rank) - scaled_weight);
    // `initial_x` is a method-of-moments estimate. `bias` is the first-order relative bias, in units of 1/m.
    let (clear_weight, initial_x, bias) = match mode {
        Mode::Registers => {
            // A register at `max_rank` has no clear bit above it.
            let saturated_count = if highest_rank > last_rank { popcounts[highest_rank] } else { 0 };
            let clear_weight = m - set_bit_count + set_probability - to_probability(saturated_count.into());
            (clear_weight, 0.72 * set_bit_count / clear_weight, 1.010)
        }
        _ => (clear_probability, 0.794 * (libm::exp2(set_bit_count / m) - 1.0), 0.308),
    };
    if clear_weight <= 0.0 || set_bit_count == 0.0 {
        return if set_bit_count == 0.0 { 0.0 } else { MAX_CARDINALITY };
    }

    let min_x = set_bit_count / (clear_weight + set_probability / 2.0);
    let mut x = initial_x.max(min_x);
    for _ in 0..200 {
        let mut y = x * rank_probability(last_rank);
        let mut expm1_y = expm1(y);
        // The sums over ranks of c H(y), c (H − y H') and c y² H'', for y = x ρ.
        let (mut sum, mut intercept, mut curvature) = (0.0, 0.0, 0.0);
        for rank in (1..=last_rank).rev() {
            let h = y / expm1_y;
            let (weighted, slope) = (get_popcount_f64(rank) * h, h + y);
            sum += weighted;
            intercept += weighted * slope;
            curvature += weighted * ((slope - 1.0) * (slope + h) - y);
            if y > 32.0 {
                break;
            }
            (y, expm1_y) = (2.0 * y, expm1_y * (expm1_y + 2.0));
        }
        let denominator = intercept - sum + x * clear_weight;
        let step = intercept / denominator - 1.0;
        if step.abs() < 0.02 {
            // With the second-order term of Chebyshev's method, the remaining error is about `step` cubed.
            x *= 1.0 + step + step * step * curvature / (2.0 * denominator);
            break;
        }
        x = (x * intercept / denominator).max(min_x);
    }
    (m * x / (1.0 + bias / m)).clamp(min_cardinality(precision, mode), MAX_CARDINALITY)
}
