//! The formulas that relate a filter's m cells, k hashes, n keys and false-positive rate p.
//!
//! The formulas use `libm`, so that sizes are the same on every platform. The classic ones are in Broder and Mitzenmacher,
//! "Network Applications of Bloom Filters: A Survey" (2004).

use std::f64::consts::LN_2;
use std::ops::Range;

use crate::error::check_range;
use crate::{Error, Result};

pub const MAX_HASH_COUNT: u8 = 64;
/// The maximum of an argument that counts keys or bits.
pub(super) const MAX_COUNT_ARGUMENT: f64 = 1e15;
pub(crate) const MIN_FP_RATE: f64 = 1e-12;
pub(crate) const FP_RATE_RANGE: Range<f64> = MIN_FP_RATE..1.0;

/// Returns p = (1 − e^(−kn/m))^k (Broder and Mitzenmacher).
pub fn predict_fp_rate(bit_count: f64, hash_count: i32, key_count: f64) -> Result<f64> {
    let hash_count: f64 = check_range::<i32>("hashes", hash_count.into(), 1, i32::MAX.into())?.into();
    let (key_count, bit_count) = (validate_count("items", key_count, 0.0)?, validate_count("bits", bit_count, 1.0)?);
    Ok(libm::pow(-libm::expm1(-hash_count * key_count / bit_count), hash_count))
}

/// Returns k = (m/n) ln 2 (Broder and Mitzenmacher), rounded to the nearest positive integer.
pub fn compute_optimal_hash_count(bit_count: f64, key_count: f64) -> Result<f64> {
    Ok((validate_count("bits", bit_count, 1.0)? / validate_count("items", key_count, 1.0)? * LN_2).round().max(1.0))
}

/// Returns m = −n ln(p) / (ln 2)² (Broder and Mitzenmacher), rounded up.
pub fn compute_optimal_bit_count(key_count: f64, fp_rate: f64) -> Result<f64> {
    Ok((-validate_count("items", key_count, 1.0)? * libm::log(validate_fp_rate(fp_rate)?) / (LN_2 * LN_2)).ceil())
}

/// Returns `value`, or an error that names `argument` unless `value` is between `min` and [`MAX_COUNT_ARGUMENT`].
pub(crate) fn validate_count(argument: &str, value: f64, min: f64) -> Result<f64> {
    if (min..=MAX_COUNT_ARGUMENT).contains(&value) {
        return Ok(value);
    }
    let error =
        Error::invalid_parameter(format!("{argument} must be between {min} and {MAX_COUNT_ARGUMENT:e}, not {value:?}"));
    let is_fraction = value > 0.0 && value < 1.0;
    Err(if is_fraction { error.with_hint(format!("Are {argument} and fp_rate swapped?")) } else { error })
}

pub fn validate_fp_rate(fp_rate: f64) -> Result<f64> {
    if FP_RATE_RANGE.contains(&fp_rate) {
        return Ok(fp_rate);
    }
    Err(Error::invalid_parameter(format!("fp_rate must be at least {MIN_FP_RATE:e} and below 1, not {fp_rate:?}"))
        .with_hint("For 1%, use 0.01."))
}

/// Returns whether collisions of 64-bit hashes, which no filter can distinguish, cause at most 1% of `fp_rate`.
pub(crate) fn is_hash_width_sufficient(key_count: f64, fp_rate: f64) -> bool {
    key_count / u64::MAX as f64 <= fp_rate / 100.0
}

/// Returns the standard deviation σ of the number of nonzero cells. In the classical occupancy problem,
/// σ² ≈ m e^−λ (1 − (1 + λ) e^−λ), where the load λ is `probe_count` / m.
fn compute_occupancy_deviation(cell_count: f64, probe_count: f64) -> f64 {
    let load = probe_count / cell_count;
    (cell_count * libm::exp(-load) * (1.0 - (1.0 + load) * libm::exp(-load))).max(0.0).sqrt()
}

/// Returns the highest rate that a fixed filter with the target `fp_rate` may reach.
///
/// [`compute_dimensions`] meets `fp_rate` at 3σ above the mean occupancy at capacity. Another 3σ makes 6σ, so a filter
/// within its capacity exceeds this limit with a probability of about 1e-9.
pub(super) fn compute_rate_limit(cell_count: f64, hash_count: f64, fp_rate: f64) -> f64 {
    /// The probes per cell at which the deviation of the occupancy is highest.
    const PEAK_DEVIATION_LOAD: f64 = 1.2564;
    let target_fill = libm::pow(fp_rate, 1.0 / hash_count);
    let load = (-libm::log1p(-target_fill)).min(PEAK_DEVIATION_LOAD);
    let max_fill = target_fill + 3.0 * compute_occupancy_deviation(cell_count, load * cell_count) / cell_count;
    libm::pow(max_fill, hash_count).min(2.0 * fp_rate)
}

/// Returns the cell count and hash count for `key_count` keys. The number of nonzero cells is random, so the filter is
/// sized to meet `fp_rate` at 3σ above the mean occupancy, and twice `fp_rate` at 6σ.
pub(crate) fn compute_dimensions(key_count: f64, fp_rate: f64) -> (u64, u8) {
    let hash_count = (-libm::log2(fp_rate)).round().clamp(1.0, MAX_HASH_COUNT.into());
    let probe_count = hash_count * key_count;
    let (target_fill, max_fill) = (libm::pow(fp_rate, 1.0 / hash_count), libm::pow(2.0 * fp_rate, 1.0 / hash_count));
    let is_sufficient = |cell_count: f64| {
        // A cell is zero with the probability (1 − 1/m)^(kn).
        let zero_probability = libm::exp(probe_count * libm::log1p(-1.0 / cell_count));
        let deviation = compute_occupancy_deviation(cell_count, probe_count);
        let occupancy_at =
            |z_score: f64| (cell_count * (1.0 - zero_probability) + z_score * deviation).min(probe_count);
        occupancy_at(3.0) <= cell_count * target_fill && occupancy_at(6.0) <= cell_count * max_fill
    };
    // Binary search. The classic size is insufficient, and a size that assumes no collisions is always sufficient.
    let mut insufficient_bytes = (-probe_count / libm::log1p(-target_fill) / 8.0) as u64;
    let mut sufficient_bytes = (probe_count / target_fill / 8.0) as u64 + 1;
    while insufficient_bytes + 1 < sufficient_bytes {
        let byte_count = insufficient_bytes.midpoint(sufficient_bytes);
        if is_sufficient(8.0 * byte_count as f64) {
            sufficient_bytes = byte_count;
        } else {
            insufficient_bytes = byte_count;
        }
    }
    (8 * sufficient_bytes, hash_count as u8)
}
