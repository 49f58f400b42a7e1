//! A filter table's parameters.

use super::entry::{EntryKind, Tick};
use super::evaluation_time::EvaluationTime;
use super::legacy::LegacyLayout;
use super::node::FANOUT;
use super::row::KeyEncoding;
use super::sizing::{Sizing, get_capacity_and_rate};
use crate::bloom::parameters::BloomParameters;
use crate::bloom::{BloomKind, BloomTemplate, BloomView, MAX_TEMPLATE_BYTES, OnOverflow, WhenFull, sizing};
use crate::format::{Format, SerializedValue};
use crate::hash::fmix64;
use crate::key::KeyClass;
use crate::memory::AllocatorRef;
use crate::ttl::{FINGERPRINT_BITS, TtlTemplate, TtlView};
use crate::{Error, ErrorKind, Result};

const MAX_CAPACITY: f64 = 1e11;

/// The empty filter that gives a table its kind and its rate.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TableTemplate {
    Bloom(BloomTemplate),
    Expiring(TtlTemplate),
}

impl TableTemplate {
    pub fn from_filter(filter: &[u8]) -> Result<Self> {
        Ok(match filter.first() {
            Some(&TtlView::TAG) => Self::Expiring(TtlView::from_bytes(filter)?.template),
            _ => Self::Bloom(BloomView::from_bytes(filter)?.template),
        })
    }

    pub fn get_key_class(self) -> KeyClass {
        match self {
            Self::Bloom(template) => template.key_class,
            Self::Expiring(template) => template.key_class,
        }
    }

    pub fn with_key_class(self, key_class: KeyClass) -> Self {
        match self {
            Self::Bloom(template) => Self::Bloom(template.with_key_class(key_class)),
            Self::Expiring(template) => Self::Expiring(TtlTemplate { key_class, ..template }),
        }
    }

    pub fn serialize_empty_filter<'m>(self, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
        match self {
            Self::Bloom(template) => template.serialize_empty_filter(allocator),
            Self::Expiring(template) => template.serialize_empty_filter(allocator),
        }
    }

    pub fn get_kind_name(self) -> &'static str {
        match self {
            Self::Bloom(template) => template.kind().as_str(),
            Self::Expiring(_) => "expiring",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct TableConfig {
    /// In a table of an earlier release, this is the template of one slot.
    pub(super) template: TableTemplate,
    capacity: Option<f64>,
    pub(super) sizing: Sizing,
    /// `Some` if the table was created by an earlier release.
    pub(super) legacy_layout: Option<LegacyLayout>,
}

fn check_template_is_empty(is_empty: bool) -> Result<()> {
    if is_empty {
        return Ok(());
    }
    Err(Error::invalid_parameter("the template of a filter table must be empty")
        .with_detail("The template contains values, which cannot be extracted from it.")
        .with_hint("Create the table from an empty filter, and fill it with bloom_table_insert_all()."))
}

fn validate_capacity(capacity: f64) -> Result<f64> {
    if sizing::validate_count("capacity", capacity, 1.0)? > MAX_CAPACITY {
        let message = format!("capacity of a filter table must be at most {MAX_CAPACITY:e}, not {capacity:e}");
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    Ok(capacity.ceil())
}

impl TableConfig {
    fn new(template: TableTemplate, capacity: Option<f64>, legacy_layout: Option<LegacyLayout>) -> Self {
        let sizing = match (template, legacy_layout) {
            (TableTemplate::Expiring(_), _) => Sizing::from_width(FINGERPRINT_BITS as u8),
            (TableTemplate::Bloom(template), Some(layout)) => {
                Sizing::from_template(layout.to_whole_template(template, capacity), Some(capacity.unwrap_or(0.0)))
            }
            (TableTemplate::Bloom(template), None) => {
                Sizing::from_template(template, capacity.filter(|_| capacity != template.capacity()))
            }
        };
        Self { template, capacity, sizing, legacy_layout }
    }

    pub fn from_bloom(filter: &BloomView) -> Result<Self> {
        check_template_is_empty(filter.is_empty())?;
        let template = filter.template.check_size(MAX_TEMPLATE_BYTES)?;
        Ok(Self::new(TableTemplate::Bloom(template), template.capacity(), None))
    }

    pub fn from_ttl_filter(filter: &TtlView, capacity: f64) -> Result<Self> {
        check_template_is_empty(filter.is_empty())?;
        filter.template.check_has_ttl()?;
        Ok(Self::new(TableTemplate::Expiring(filter.template), Some(validate_capacity(capacity)?), None))
    }

    /// Rebuilds a configuration from the stored results of `serialize_template` and `get_capacity`. Only a table of an
    /// earlier release has a `slot_count`, which is at least 1.
    pub fn from_stored(template: &[u8], slot_count: Option<i32>, capacity: Option<f64>) -> Result<Self> {
        let template = TableTemplate::from_filter(template)?;
        Ok(Self::new(template, capacity, slot_count.map(|slot_count| LegacyLayout::new(template, slot_count))))
    }

    pub fn serialize_template<'m>(&self, allocator: AllocatorRef<'m>) -> SerializedValue<'m> {
        self.template.serialize_empty_filter(allocator)
    }

    pub fn get_capacity(&self) -> Option<f64> {
        self.capacity
    }

    /// Returns the configuration of the table once it holds at least `capacity` keys. A table never shrinks.
    pub fn grow(&self, capacity: f64) -> Result<Self> {
        let (capacity, kind) = (validate_capacity(capacity)?, self.template.get_kind_name());
        let TableTemplate::Bloom(template) = self.template else {
            return Err(Error::new(ErrorKind::Unsupported, format!("a filter table of kind \"{kind}\" is never full")));
        };
        let fp_rate = get_capacity_and_rate(template).1;
        if !sizing::is_hash_width_sufficient(capacity, fp_rate) {
            let message = format!("a 64-bit hash cannot meet an fp_rate of {fp_rate:e} at a capacity of {capacity:e}");
            return Err(Error::new(ErrorKind::LimitExceeded, message).with_hint("Lower the capacity."));
        }
        Ok(Self::new(self.template, Some(capacity.max(self.capacity.unwrap_or(0.0))), self.legacy_layout))
    }

    pub fn get_key_class(&self) -> KeyClass {
        self.template.get_key_class()
    }

    pub(super) fn with_key_class(self, key_class: KeyClass) -> Self {
        Self { template: self.template.with_key_class(key_class), ..self }
    }

    pub fn is_expiring(&self) -> bool {
        self.get_kind() == EntryKind::Expiring
    }

    /// Returns whether a table with this configuration satisfies `requested`. A request without a key type matches every
    /// key class, a class without a type record matches every key type of that class, and a table that has grown still
    /// matches the template that it was created from.
    pub fn is_compatible_with(&self, requested: &Self) -> bool {
        let (actual_class, requested_class) = (self.get_key_class(), requested.get_key_class());
        let is_class_compatible = actual_class == requested_class
            || requested_class == KeyClass::UNSET
            || actual_class == requested_class.without_record()
            || actual_class.without_record() == requested_class;
        is_class_compatible
            && match (self.template.with_key_class(requested_class), requested.template, self.legacy_layout) {
                (TableTemplate::Bloom(actual), TableTemplate::Bloom(requested), Some(layout)) => {
                    requested.capacity() <= self.capacity && layout.has_whole_template(actual, requested)
                }
                (actual, expected, _) => {
                    actual == expected && (!self.is_expiring() || self.capacity == requested.capacity)
                }
            }
    }

    #[inline(always)]
    pub(super) fn get_kind(&self) -> EntryKind {
        match self.template {
            TableTemplate::Bloom(template) if template.kind() == BloomKind::Counting => EntryKind::Counting,
            TableTemplate::Bloom(_) => EntryKind::Membership,
            TableTemplate::Expiring(_) => EntryKind::Expiring,
        }
    }

    /// A table of an earlier release needs the plain hash for its old rows, which have the seed in their own filters.
    #[inline(always)]
    pub(super) fn get_seed(&self) -> u64 {
        match self.template {
            TableTemplate::Bloom(template) if self.legacy_layout.is_none() => template.seed as u64,
            _ => 0,
        }
    }

    /// A bijection, so that tables with different seeds have different false positives.
    #[inline(always)]
    pub(super) fn apply_seed(&self, hash: u64) -> u64 {
        if self.get_seed() == 0 { hash } else { fmix64(hash ^ fmix64(self.get_seed())) }
    }

    #[inline(always)]
    pub(super) fn get_key_encoding(&self) -> KeyEncoding {
        KeyEncoding {
            kind: self.get_kind(),
            seed_check: fmix64(self.get_seed()) as u32,
            key_class: self.get_key_class(),
        }
    }

    /// Returns an error for a row whose keys this table would not find.
    #[inline(always)]
    pub(super) fn check_row_encoding(&self, encoding: KeyEncoding) -> Result<()> {
        if encoding == self.get_key_encoding() { Ok(()) } else { self.check_different_encoding(encoding) }
    }

    #[inline(never)]
    fn check_different_encoding(&self, actual: KeyEncoding) -> Result<()> {
        let expected = self.get_key_encoding();
        let difference = if actual.kind != expected.kind {
            "is of another kind".to_owned()
        } else if actual.seed_check != expected.seed_check {
            "has another seed".to_owned()
        } else if expected.key_class.merge(actual.key_class).ok() != Some(expected.key_class) {
            format!("has other keys, of the class {}", actual.key_class)
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::WrongObject, format!("the filter table has rows from a table that {difference}"))
            .with_hint("Restore the rows into a table of the same kind, seed and key_type as the one they came from."))
    }

    /// Returns an error if a partition may not have `key_count` keys.
    pub(super) fn check_key_count(&self, key_count: i64, get_table_name: impl FnOnce() -> String) -> Result<()> {
        let TableTemplate::Bloom(template) = self.template else { return Ok(()) };
        let can_be_full = template.when_full == WhenFull::Error && template.target_fp_rate().is_some();
        if !can_be_full || key_count as f64 <= self.sizing.partition_capacity {
            return Ok(());
        }
        let (name, max_count) = (get_table_name(), self.sizing.partition_capacity * f64::from(FANOUT));
        Err(Error::new(ErrorKind::LimitExceeded, format!("the filter table {name} is full"))
            .with_detail(format!("The table cannot hold more than about {max_count:.0} keys at its fp_rate."))
            .with_hint("Give the table a larger capacity with bloom_table_grow(), which keeps its keys."))
    }

    /// The width of the counters, if a count that would overflow one is an error.
    pub(super) fn get_checked_counter_bits(&self) -> Option<u8> {
        match self.template {
            TableTemplate::Bloom(BloomTemplate { parameters: BloomParameters::Fixed(fixed), .. }) => {
                (fixed.on_overflow == OnOverflow::Error).then_some(fixed.counter_bits)
            }
            _ => None,
        }
    }

    /// The tick at which keys are looked up, which is 0 for a table whose keys do not expire.
    pub(super) fn get_lookup_tick(&self, time: EvaluationTime) -> Tick {
        if self.is_expiring() { time.to_timestamp().to_tick() as Tick } else { 0 }
    }
}
