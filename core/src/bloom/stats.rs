//! The statistics of a filter, which are computed from the header and the stage records without reading any cell.

use serde::Serialize;

use super::elias_fano::FingerprintStage;
use super::format::BloomView;
use super::parameters::BloomParameters;
use super::stage::BloomStage;
use crate::{Error, ErrorKind, Result};

/// The result of `bloom_stats`. The field names are the JSON keys.
#[derive(Serialize)]
pub struct BloomStats {
    pub kind: &'static str,
    pub bits: u64,
    pub hashes: u8,
    pub counter_bits: u8,
    pub items: Option<u64>,
    pub fill: f64,
    pub capacity: Option<u64>,
    pub target_fp_rate: Option<f64>,
    pub fp_rate: f64,
    pub stages: usize,
    pub seed: i64,
    pub key_class: Option<String>,
    pub bytes: usize,
}

impl BloomView<'_> {
    fn iter_stage_records(&self) -> impl Iterator<Item = BloomStage> {
        self.iter_stages().map(|(stage, _)| stage)
    }

    fn iter_fingerprint_records(&self) -> impl Iterator<Item = FingerprintStage> {
        self.iter_fingerprint_stages().map(|(stage, _)| stage)
    }

    /// Returns the sum of the estimates of all stages. A key that is in two Bloom stages counts twice.
    pub fn estimate_cardinality(&self) -> f64 {
        let mut cardinality = self.iter_stage_records().fold(0.0, |sum, stage| sum + stage.estimate_cardinality());
        // A fingerprint stage omits the keys that are false positives of a narrower stage.
        let mut omission_probability = 0.0_f64;
        for stage in self.iter_fingerprint_records() {
            cardinality += stage.estimate_cardinality() / (1.0 - omission_probability).max(0.01);
            omission_probability += stage.compute_fp_rate();
        }
        cardinality
    }

    /// Estimates the number of distinct keys, or returns an error if the cells do not determine that number.
    pub fn try_estimate_cardinality(&self) -> Result<f64> {
        let (subject, detail, hint) = if self.is_intersection() {
            (
                "an intersection of bloom filters",
                "An intersection retains the bits that different values set in both filters.",
                "Use bloom_estimate(a) + bloom_estimate(b) - bloom_estimate(bloom_merge(a, b, 0.99)), or hll_intersection().",
            )
        } else if self.is_saturated() {
            (
                "a saturated bloom filter",
                "Every bit of a stage is set, so the number of values has no upper bound.",
                "Rebuild the filter with a larger capacity, or count with hll_count().",
            )
        } else if self.can_stages_share_keys() {
            (
                "a union of scalable bloom filters",
                "The union retains the stages of each filter, and a value can be in several stages.",
                "Build the filters with bloom_agg(value) and no template, or from one bloom_standard() template.",
            )
        } else {
            return Ok(self.estimate_cardinality());
        };
        let message = format!("cannot estimate the values in {subject}");
        Err(Error::new(ErrorKind::Unsupported, message).with_detail(detail).with_hint(hint))
    }

    fn is_saturated(&self) -> bool {
        self.iter_stage_records().any(|stage| stage.nonzero_count >= stage.cell_count)
    }

    /// Inserts put a key in one stage, and produce one stage per level, of which only the last can be overfilled.
    /// Any other sequence of Bloom stages, or a mix with fingerprints, is the result of a union.
    fn can_stages_share_keys(&self) -> bool {
        let is_mixed = self.has_fingerprints() && self.stage_count() > 0;
        let mut adjacent_stages = self.iter_stage_records().zip(self.iter_stage_records().skip(1));
        is_mixed || adjacent_stages.any(|(stage, next_stage)| stage.level == next_stage.level || stage.is_overfilled())
    }

    /// Returns the probability that a lookup finds an absent key.
    pub fn compute_fp_rate(&self) -> f64 {
        let cell_rate = BloomStage::compute_joint_fp_rate(self.iter_stage_records());
        let fingerprint_rate = self.iter_fingerprint_records().fold(0.0, |sum, stage| sum + stage.compute_fp_rate());
        cell_rate + (1.0 - cell_rate) * fingerprint_rate.min(1.0)
    }

    /// Returns the capacity of the current stages, which is at least the capacity in the template.
    fn compute_capacity(&self) -> Option<f64> {
        let template = self.to_template();
        let BloomParameters::Scalable(parameters) = template.parameters else { return template.capacity() };
        let stage_capacities = self.iter_stage_records().map(|stage| {
            let full_stage = BloomStage { nonzero_count: stage.max_nonzero_count, ..stage };
            parameters.compute_level_capacity(stage.level).min(full_stage.estimate_cardinality().ceil())
        });
        let fingerprint_counts = self.iter_fingerprint_records().map(|stage| stage.estimate_cardinality().round());
        Some(parameters.capacity.max(stage_capacities.chain(fingerprint_counts).sum()))
    }

    /// For an empty filter, `bits` and `hashes` describe the stage that the first insert creates.
    pub fn compute_stats(&self) -> BloomStats {
        let stages = || self.iter_stage_records();
        let (cell_count, hash_count) = match stages().last() {
            Some(last_stage) => (stages().map(|stage| u64::from(stage.cell_count)).sum(), last_stage.hash_count),
            None => self.to_template().compute_stage_dimensions(0, 0.0),
        };
        let nonzero_count: u64 = stages().map(|stage| u64::from(stage.nonzero_count)).sum();
        let fingerprint_bytes: usize = self.iter_fingerprint_records().map(|stage| stage.byte_len()).sum();
        let fp_rate = self.compute_fp_rate();
        BloomStats {
            kind: self.kind().as_str(),
            bits: cell_count + 8 * fingerprint_bytes as u64,
            hashes: hash_count,
            counter_bits: self.template.counter_bits(),
            items: self.try_estimate_cardinality().ok().map(|cardinality| cardinality.round() as u64),
            fill: if cell_count == 0 { fp_rate } else { nonzero_count as f64 / cell_count as f64 },
            capacity: self.compute_capacity().map(|capacity| capacity as u64),
            target_fp_rate: self.template.target_fp_rate(),
            fp_rate,
            stages: self.stage_count() + self.iter_fingerprint_records().count(),
            seed: self.template.seed,
            key_class: self.template.key_class.to_label(),
            bytes: self.source.total_len(),
        }
    }
}
