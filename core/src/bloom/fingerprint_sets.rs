//! Mutable fingerprint stages, with one set for each width, and their serialization.

use super::elias_fano::{FingerprintStage, truncate_to_fingerprint};
use super::format::BloomView;
use super::header::{BloomHeader, Layout};
use super::template::BloomTemplate;
use crate::format::{FixedSizeRecord, MAX_VALUE_BYTES, SerializedValue};
use crate::memory::{AllocVec, AllocatorRef};
use crate::sorted_set::{CapacityExceeded, LazySortedSet};
use crate::{Error, ErrorKind, Result, interrupt};

/// The number of filters whose union meets the target rate. One filter's rate is at most the target divided by this factor.
const MERGE_HEADROOM_FACTOR: f64 = 1024.0;
/// A filter with fewer keys is sized for this count, so that a union of any number of small filters has one stage.
const MIN_SIZING_KEY_COUNT: f64 = 16384.0;
/// More fingerprints would not fit in one value at the default rate.
const MAX_FINGERPRINT_COUNT: usize = 110_000_000;
/// The minimum difference in width between the widest stage and a new stage, which limits the number of stages.
const MIN_WIDTH_INCREMENT: u8 = 2;

/// Returns the smallest width w, up to 64, for which the rate n / 2^w of n keys leaves [`MERGE_HEADROOM_FACTOR`].
pub fn compute_fingerprint_width(key_count: usize, fp_rate: f64) -> u8 {
    libm::log2(MERGE_HEADROOM_FACTOR * (key_count as f64).max(MIN_SIZING_KEY_COUNT) / fp_rate).ceil().min(64.0) as u8
}

#[cold]
fn filter_too_large_error(_: CapacityExceeded) -> Error {
    Error::new(ErrorKind::LimitExceeded, "the bloom filter would be too large")
        .with_detail("The maximum size of one value is 256 MiB.")
        .with_hint("Use a bloom_standard() template, which needs half the space, or a filter table.")
}

pub struct FingerprintSets<'m> {
    /// Each width with its fingerprints, in ascending order of width.
    sets: AllocVec<'m, (u8, LazySortedSet<'m, u64>)>,
}

impl<'m> FingerprintSets<'m> {
    pub fn new(allocator: AllocatorRef<'m>) -> Self {
        Self { sets: AllocVec::new_in(allocator) }
    }

    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    /// Returns the fingerprints of `width`, with capacity for `additional_count` more.
    fn reserve_fingerprints(&mut self, width: u8, additional_count: usize) -> Result<&mut AllocVec<'m, u64>> {
        let index = self.sets.binary_search_by_key(&width, |&(width, _)| width).unwrap_or_else(|index| {
            self.sets.insert(index, (width, LazySortedSet::new(*self.sets.allocator())));
            index
        });
        let (_, set) = &mut self.sets[index];
        set.reserve_entries(additional_count, MAX_FINGERPRINT_COUNT).map_err(filter_too_large_error)
    }

    pub fn add_stage(&mut self, stage: FingerprintStage, bytes: &[u8]) -> Result<()> {
        let fingerprints = self.reserve_fingerprints(stage.width, stage.fingerprint_count as usize)?;
        stage.for_each_fingerprint(bytes, |fingerprint| fingerprints.push(fingerprint));
        Ok(())
    }

    pub fn add_fingerprint(&mut self, hash: u64, width: u8) -> Result<()> {
        self.reserve_fingerprints(width, 1)?.push(truncate_to_fingerprint(hash, width));
        Ok(())
    }

    /// `template` is that of a default filter.
    pub fn into_default_filter(mut self, template: BloomTemplate) -> Result<SerializedValue<'m>> {
        let mut filter = template.serialize_empty_filter(*self.sets.allocator());
        if !self.is_empty() {
            self.append_stages_to(&mut filter)?;
        }
        Ok(filter)
    }

    /// Adds `hashes` to the widest set if its width suffices for the resulting count, and otherwise to a new, wider set.
    pub fn add_hashes(&mut self, hashes: &[u64], fp_rate: f64) -> Result<()> {
        let mut width = compute_fingerprint_width(hashes.len(), fp_rate);
        if let Some((max_width, set)) = self.sets.last_mut() {
            let total_count = sort_fingerprints(set)?.len() + hashes.len();
            let is_wide_enough = compute_fingerprint_width(total_count, fp_rate) <= *max_width;
            width = if is_wide_enough { *max_width } else { width.max(*max_width + MIN_WIDTH_INCREMENT).min(64) };
        }
        self.reserve_fingerprints(width, hashes.len())?
            .extend(interrupt::with_interrupt_checks(hashes.iter()).map(|&hash| truncate_to_fingerprint(hash, width)));
        Ok(())
    }

    /// Appends the sets to `filter`, which has no fingerprint stage. A fingerprint whose prefix is in a narrower set is
    /// redundant and is dropped, so a key counts once even if filters of different sizes contained the key.
    pub fn append_stages_to(&mut self, filter: &mut SerializedValue) -> Result<()> {
        let mut stages = AllocVec::<(u8, &[u64])>::new_in(*self.sets.allocator());
        for (width, set) in &mut self.sets {
            sort_fingerprints(set)?;
            for &(prefix_width, prefixes) in &stages {
                let mut prefixes = interrupt::with_interrupt_checks(prefixes.iter()).peekable();
                set.retain(|fingerprint| {
                    let prefix = truncate_to_fingerprint(fingerprint, prefix_width);
                    while prefixes.next_if(|&&other| other < prefix).is_some() {}
                    prefixes.peek() != Some(&&prefix)
                });
            }
            let retained = sort_fingerprints(set)?;
            if !retained.is_empty() {
                stages.push((*width, retained));
            }
        }
        append_stages(filter, stages.iter().map(|&(width, fingerprints)| (width, fingerprints.iter().copied())))
    }
}

fn sort_fingerprints<'a>(set: &'a mut LazySortedSet<u64>) -> Result<&'a [u64]> {
    set.sort_and_dedup(MAX_FINGERPRINT_COUNT).map_err(filter_too_large_error)
}

/// Returns `filter` with `hash`, which must be absent, without decoding any stage. The result equals that of
/// [`FingerprintSets::add_hashes`]. Returns `None` if the widest stage would change its layout or exceed a limit.
pub fn try_insert_encoded<'m>(
    filter: &BloomView,
    hash: u64,
    allocator: AllocatorRef<'m>,
) -> Option<SerializedValue<'m>> {
    let (stage, offset) = filter.iter_fingerprint_stages().last()?;
    let new_stage = stage.try_increment_count()?;
    let required_width =
        compute_fingerprint_width(new_stage.fingerprint_count as usize, filter.template.fingerprint_fp_rate());
    let new_len = offset + new_stage.byte_len();
    if required_width > stage.width || new_len as u64 > MAX_VALUE_BYTES {
        return None;
    }
    let mut result = SerializedValue::with_capacity(new_len, allocator);
    result.append(filter.source.read_range(0, offset)?);
    // The record of the widest stage immediately precedes the bytes of the narrowest stage.
    let (_, records_end) = filter.iter_fingerprint_stages().next()?;
    new_stage.write_to(&mut result[records_end - FingerprintStage::LEN..]);
    let stage_bytes = filter.read_fingerprint_bytes(stage, offset).ok()?;
    stage.copy_with_insert(stage_bytes, hash, result.append_zeros(new_stage.byte_len()))?;
    filter.template.allows_fp_rate(BloomView::from_bytes(&result).ok()?.compute_fp_rate()).then_some(result)
}

/// Appends one stage, sized for `sorted_hashes`, to `filter`, which has no fingerprint stage.
pub fn append_fingerprint_stage(filter: &mut SerializedValue, sorted_hashes: &[u64], fp_rate: f64) -> Result<()> {
    let width = compute_fingerprint_width(sorted_hashes.len(), fp_rate);
    let mut previous = None;
    let distinct_fingerprints = (sorted_hashes.iter().map(|&hash| truncate_to_fingerprint(hash, width)))
        .filter(move |&fingerprint| previous.replace(fingerprint) != Some(fingerprint));
    append_stages(filter, [(width, distinct_fingerprints)].into_iter())
}

/// Appends the stage count, the stage records and the encoded stages to `filter`, and updates its layout.
/// Each item of `sets` is a width and its sorted, distinct fingerprints.
fn append_stages<I>(filter: &mut SerializedValue, sets: impl Iterator<Item = (u8, I)> + Clone) -> Result<()>
where
    I: Iterator<Item = u64> + Clone,
{
    let stages: Vec<_> =
        sets.clone().map(|(width, set)| FingerprintStage { width, fingerprint_count: set.count() as u32 }).collect();
    let appended_len = 1 + stages.iter().map(|stage| FingerprintStage::LEN + stage.byte_len()).sum::<usize>();
    if (filter.len() + appended_len) as u64 > MAX_VALUE_BYTES {
        return Err(filter_too_large_error(CapacityExceeded));
    }
    BloomHeader::update_layout(filter, Layout::Fingerprints);
    filter.reserve(appended_len);
    filter.append(&[stages.len() as u8]);
    for stage in &stages {
        stage.write_to(filter.append_zeros(FingerprintStage::LEN));
    }
    for (stage, (_, set)) in stages.iter().zip(sets) {
        stage.encode_fingerprints(set, filter.append_zeros(stage.byte_len()));
    }
    Ok(())
}
