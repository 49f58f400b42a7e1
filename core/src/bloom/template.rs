//! A filter's template: its key class and parameters, which fully describe an empty filter.

use std::fmt;

use super::cells::max_cell_value;
use super::parameters::{
    BloomKind, BloomParameters, FixedParameters, GROWTH_RANGE, MAX_LEVELS, OnOverflow, ScalableParameters, WhenFull,
};
use super::sizing;
use super::stage::BloomStage;
use crate::error::check_range;
use crate::format::MAX_VALUE_BYTES;
use crate::key::KeyClass;
use crate::{Error, ErrorKind, Result};

/// The size limit of a filter table, whose template can describe a filter above [`MAX_VALUE_BYTES`].
pub const MAX_TEMPLATE_BYTES: u64 = 64 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BloomTemplate {
    pub key_class: KeyClass,
    pub(crate) seed: i64,
    pub(crate) when_full: WhenFull,
    pub(crate) parameters: BloomParameters,
}

/// Returns `capacity` rounded up, or an error if no filter can meet `fp_rate` at that capacity.
fn validate_capacity(capacity: f64, fp_rate: f64) -> Result<f64> {
    let capacity = sizing::validate_count("capacity", capacity, 1.0)?.ceil();
    if !sizing::is_hash_width_sufficient(capacity, sizing::validate_fp_rate(fp_rate)?) {
        let message = format!("a 64-bit hash cannot meet an fp_rate of {fp_rate:e} at a capacity of {capacity:e}");
        return Err(Error::new(ErrorKind::LimitExceeded, message).with_hint("Lower the capacity, or raise fp_rate."));
    }
    Ok(capacity)
}

/// Returns the parameters of a standard filter that meets `fp_rate` at `capacity`.
fn compute_standard_parameters(capacity: f64, fp_rate: f64) -> Result<FixedParameters> {
    let capacity = validate_capacity(capacity, fp_rate)?;
    let (cell_count, hash_count) = sizing::compute_dimensions(capacity, fp_rate);
    Ok(FixedParameters {
        cell_count,
        hash_count,
        counter_bits: 1,
        on_overflow: OnOverflow::Saturate,
        capacity: Some(capacity),
        fp_rate: Some(fp_rate),
    })
}

impl BloomTemplate {
    /// The template of `bloom_scalable()` with no arguments.
    pub const DEFAULT: Self = Self::new(BloomParameters::Scalable(ScalableParameters::DEFAULT), WhenFull::Error);

    const fn new(parameters: BloomParameters, when_full: WhenFull) -> Self {
        Self { key_class: KeyClass::UNSET, seed: 0, when_full, parameters }
    }

    pub fn new_standard(capacity: f64, fp_rate: f64, when_full: WhenFull) -> Result<Self> {
        let parameters = compute_standard_parameters(capacity, fp_rate)?;
        Self::new(BloomParameters::Fixed(parameters), when_full).check_size(MAX_TEMPLATE_BYTES)
    }

    pub fn new_counting(
        capacity: f64,
        fp_rate: f64,
        counter_bits: i32,
        when_full: WhenFull,
        on_overflow: OnOverflow,
    ) -> Result<Self> {
        let counter_bits = check_range("counter_bits", counter_bits.into(), 2, 8)?;
        let standard = compute_standard_parameters(capacity, fp_rate)?;
        let parameters = FixedParameters { counter_bits, on_overflow, ..standard };
        Self::new(BloomParameters::Fixed(parameters), when_full).check_size(MAX_TEMPLATE_BYTES)
    }

    pub fn new_scalable(
        capacity: f64,
        fp_rate: f64,
        growth: f64,
        max_stages: Option<i32>,
        when_full: WhenFull,
    ) -> Result<Self> {
        let capacity = validate_capacity(capacity, fp_rate)?;
        if !GROWTH_RANGE.contains(&growth) {
            let (min, max) = GROWTH_RANGE.into_inner();
            return Err(Error::invalid_parameter(format!("growth must be between {min} and {max}, not {growth:?}")));
        }
        let max_stages =
            max_stages.map(|count| check_range("max_stages", count.into(), 1, MAX_LEVELS.into())).transpose()?;
        let parameters = ScalableParameters { capacity, fp_rate, growth, max_stages };
        Self::new(BloomParameters::Scalable(parameters), when_full).check_size(MAX_TEMPLATE_BYTES)
    }

    /// Returns the template of a fixed filter with explicit dimensions and no target rate.
    pub fn new_sized(bit_count: f64, hash_count: i32, counter_bits: i32, on_overflow: OnOverflow) -> Result<Self> {
        let parameters = FixedParameters {
            cell_count: sizing::validate_count("bits", bit_count, 1.0)?.ceil() as u64,
            hash_count: check_range("hashes", hash_count.into(), 1, sizing::MAX_HASH_COUNT.into())?,
            counter_bits: check_range("counter_bits", counter_bits.into(), 1, 8)?,
            on_overflow: if counter_bits > 1 { on_overflow } else { OnOverflow::Saturate },
            capacity: None,
            fp_rate: None,
        };
        Self::new(BloomParameters::Fixed(parameters), WhenFull::Error).check_size(MAX_TEMPLATE_BYTES)
    }

    /// Returns the template of a default filter, which stores the fingerprints of its keys.
    pub fn new_default_filter(fp_rate: f64) -> Result<Self> {
        Ok(Self::new(BloomParameters::Fingerprint { fp_rate: sizing::validate_fp_rate(fp_rate)? }, WhenFull::Error))
    }

    pub fn with_seed_and_class(self, seed: i64, key_class: KeyClass) -> Self {
        Self { seed, key_class, ..self }
    }

    pub(crate) fn with_key_class(self, key_class: KeyClass) -> Self {
        Self { key_class, ..self }
    }

    pub(crate) fn with_parameters(self, parameters: BloomParameters) -> Self {
        Self { parameters, ..self }
    }

    pub(super) fn with_fp_rate(self, fp_rate: f64) -> Self {
        self.with_parameters(match self.parameters {
            BloomParameters::Fixed(fixed) => {
                BloomParameters::Fixed(FixedParameters { fp_rate: Some(fp_rate), ..fixed })
            }
            BloomParameters::Scalable(scalable) => {
                BloomParameters::Scalable(ScalableParameters { fp_rate, ..scalable })
            }
            BloomParameters::Fingerprint { .. } => BloomParameters::Fingerprint { fp_rate },
        })
    }

    /// Returns the template of a default filter with this key class and target rate, which are its only parameters.
    pub(super) fn to_default_filter(self) -> Self {
        let parameters = BloomParameters::Fingerprint { fp_rate: self.fingerprint_fp_rate() };
        Self::new(parameters, WhenFull::Error).with_key_class(self.key_class)
    }

    /// Returns the template in the header of the empty filter. A default filter is stored as a scalable filter.
    pub(crate) fn to_stored(self) -> Self {
        let BloomParameters::Fingerprint { fp_rate } = self.parameters else { return self };
        self.with_parameters(BloomParameters::Scalable(ScalableParameters { fp_rate, ..ScalableParameters::DEFAULT }))
    }

    #[inline]
    pub fn kind(&self) -> BloomKind {
        match self.parameters {
            BloomParameters::Fixed(FixedParameters { counter_bits: 1, .. }) => BloomKind::Standard,
            BloomParameters::Fixed(_) => BloomKind::Counting,
            BloomParameters::Scalable(_) => BloomKind::Scalable,
            BloomParameters::Fingerprint { .. } => BloomKind::Default,
        }
    }

    pub(crate) fn capacity(&self) -> Option<f64> {
        match self.parameters {
            BloomParameters::Fixed(fixed) => fixed.capacity,
            BloomParameters::Scalable(scalable) => Some(scalable.capacity),
            BloomParameters::Fingerprint { .. } => None,
        }
    }

    pub(crate) fn target_fp_rate(&self) -> Option<f64> {
        match self.parameters {
            BloomParameters::Fixed(fixed) => fixed.fp_rate,
            BloomParameters::Scalable(scalable) => Some(scalable.fp_rate),
            BloomParameters::Fingerprint { fp_rate } => Some(fp_rate),
        }
    }

    /// The rate that determines the width of fingerprints. Every kind that can have fingerprints has a target rate.
    pub(super) fn fingerprint_fp_rate(&self) -> f64 {
        self.target_fp_rate().unwrap_or(ScalableParameters::DEFAULT.fp_rate)
    }

    #[inline]
    pub(super) fn counter_bits(&self) -> u8 {
        if let BloomParameters::Fixed(fixed) = self.parameters { fixed.counter_bits } else { 1 }
    }

    pub(super) fn on_overflow(&self) -> OnOverflow {
        if let BloomParameters::Fixed(fixed) = self.parameters { fixed.on_overflow } else { OnOverflow::Saturate }
    }

    /// Whether a counter with the value `count` may have been incremented more often than that.
    pub(crate) fn is_saturated_count(&self, count: u8) -> bool {
        self.on_overflow() == OnOverflow::Saturate && count == max_cell_value(self.counter_bits())
    }

    /// Returns the cell count and hash count of a new stage in a filter that has `key_count` keys.
    pub(super) fn compute_stage_dimensions(&self, level: u16, key_count: f64) -> (u64, u8) {
        match self.parameters {
            BloomParameters::Fixed(fixed) => (fixed.cell_count, fixed.hash_count),
            BloomParameters::Scalable(scalable) => scalable.compute_stage_dimensions(level, key_count),
            BloomParameters::Fingerprint { .. } => (0, 1),
        }
    }

    fn compute_cell_bytes(&self, cell_count: u64) -> u64 {
        (cell_count * u64::from(self.counter_bits())).div_ceil(8)
    }

    pub fn compute_first_stage_bytes(&self) -> u64 {
        let (cell_count, _) = self.compute_stage_dimensions(0, 0.0);
        self.compute_cell_bytes(cell_count)
    }

    /// Returns `self`, or an error if the first stage exceeds `max_bytes`.
    pub(crate) fn check_size(self, max_bytes: u64) -> Result<Self> {
        let byte_count = self.compute_first_stage_bytes();
        if byte_count <= max_bytes {
            return Ok(self);
        }
        Err(Error::new(ErrorKind::LimitExceeded, format!("a filter of {byte_count} bytes is too large"))
            .with_detail("The maximum size is 256 MiB for one value, and 64 GiB for a filter table.")
            .with_hint("Lower the capacity, raise fp_rate, or pass the template to bloom_table_create()."))
    }

    pub(super) fn create_first_stage(&self) -> Option<BloomStage> {
        self.create_stage(0, 0, 0.0)
    }

    /// Returns an empty Bloom stage for a filter that has `used_bytes` of cells and `key_count` keys, or `None` if the
    /// stage would exceed a limit.
    pub(super) fn create_stage(&self, level: u16, used_bytes: usize, key_count: f64) -> Option<BloomStage> {
        let (cell_count, hash_count) = self.compute_stage_dimensions(level, key_count);
        // A stage whose fraction of nonzero cells is f has the false-positive rate f^k, for k hashes.
        let max_fill = match self.parameters {
            BloomParameters::Fixed(_) => 1.0,
            BloomParameters::Scalable(scalable) if scalable.allows_level(level, key_count) => {
                libm::pow(scalable.compute_level_fp_rate(level), 1.0 / f64::from(hash_count))
            }
            BloomParameters::Scalable(_) | BloomParameters::Fingerprint { .. } => return None,
        };
        (used_bytes as u64 + self.compute_cell_bytes(cell_count) <= MAX_VALUE_BYTES).then_some(BloomStage {
            level,
            cell_count: cell_count as u32,
            hash_count,
            seed: self.seed,
            max_nonzero_count: (cell_count as f64 * max_fill) as u32,
            nonzero_count: 0,
        })
    }

    /// Returns an error with `hint` unless [`Self::allows_fp_rate`] allows `actual_rate`.
    pub(super) fn check_fp_rate(&self, actual_rate: f64, hint: &str) -> Result<()> {
        let Some(target_rate) = self.target_fp_rate().filter(|_| !self.allows_fp_rate(actual_rate)) else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::LimitExceeded, "the bloom filter is full")
            .with_detail(format!(
                "The false-positive rate would be {actual_rate:.2e}, which exceeds the filter's fp_rate of {target_rate:.2e}."
            ))
            .with_hint(hint))
    }

    /// Only a fixed filter needs a margin for sampling error. A scalable filter's stages leave part of the rate unused.
    pub(super) fn allows_fp_rate(&self, actual_rate: f64) -> bool {
        let Some(target_rate) = self.target_fp_rate() else { return true };
        if self.when_full == WhenFull::Degrade || actual_rate <= target_rate {
            return true;
        }
        let BloomParameters::Fixed(fixed) = self.parameters else { return false };
        actual_rate <= sizing::compute_rate_limit(fixed.cell_count as f64, fixed.hash_count.into(), target_rate)
    }

    /// Returns the template of a union or intersection, or `None` if the parameters are incompatible. The result has
    /// the stricter target rate and `when_full`, and does not depend on the order of the operands.
    pub(super) fn combine_with(&self, other: &Self) -> Result<Option<Self>> {
        let parameters = match (self.parameters, other.parameters) {
            (BloomParameters::Fixed(left), BloomParameters::Fixed(right))
                if self.seed == other.seed && left.is_compatible_with(&right) =>
            {
                BloomParameters::Fixed(left.combine_with(&right))
            }
            (BloomParameters::Scalable(left), BloomParameters::Scalable(right)) => {
                BloomParameters::Scalable(left.combine_with(&right))
            }
            _ => return Ok(None),
        };
        // `when_full` has no meaning for an operand without a target rate.
        let when_full = [self, other]
            .into_iter()
            .filter(|operand| operand.target_fp_rate().is_some())
            .map(|operand| operand.when_full)
            .reduce(|left, right| if left == right { left } else { WhenFull::Error })
            .unwrap_or(WhenFull::Error);
        let key_class = self.key_class.merge(other.key_class)?;
        Ok(Some(Self { key_class, seed: self.seed.min(other.seed), when_full, parameters }))
    }
}

/// A set operation on two filters.
#[derive(Clone, Copy)]
pub(super) enum SetOperation {
    Union,
    Intersection,
}

#[cold]
pub(super) fn incompatible_parameters_error(
    operation: SetOperation,
    left: &BloomTemplate,
    right: &BloomTemplate,
) -> Error {
    let (verb, hint) = match operation {
        SetOperation::Union => {
            ("merge", "Build both filters from the same template, or with bloom_agg(value) and no template.")
        }
        SetOperation::Intersection => ("intersect", "Build both filters from the same template."),
    };
    Error::invalid_parameter(format!("cannot {verb} bloom filters with different parameters"))
        .with_detail(format!("The left filter has {left}; the right filter has {right}."))
        .with_hint(hint)
}

impl fmt::Display for BloomTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parameters {
            BloomParameters::Fixed(FixedParameters { cell_count, hash_count, counter_bits: 1, .. }) => {
                write!(f, "{cell_count} bits and {hash_count} hashes")?
            }
            BloomParameters::Fixed(FixedParameters { cell_count, hash_count, counter_bits, .. }) => {
                write!(f, "{cell_count} counters of {counter_bits} bits and {hash_count} hashes")?
            }
            BloomParameters::Scalable(scalable) => {
                write!(f, "scalable stages from a capacity of {}", scalable.capacity)?
            }
            BloomParameters::Fingerprint { .. } => write!(f, "stages of fingerprints")?,
        }
        if let Some(fp_rate) = self.target_fp_rate() {
            write!(f, ", at fp_rate {fp_rate:?}")?;
        }
        if self.seed != 0 {
            write!(f, ", with seed {}", self.seed)?;
        }
        if self.on_overflow() == OnOverflow::Error {
            write!(f, ", with on_overflow 'error'")?;
        }
        Ok(())
    }
}
