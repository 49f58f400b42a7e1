//! A mutable filter of any kind.

use super::cell_builder::CellBuilder;
use super::fingerprint_builder::FingerprintBuilder;
use super::format::{BloomView, no_counters_error};
use super::parameters::BloomKind;
use super::template::BloomTemplate;
use crate::format::SerializedValue;
use crate::key::KeyClass;
use crate::memory::AllocatorRef;
use crate::{Error, ErrorKind, Result};

pub struct BloomBuilder<'m>(Representation<'m>);

/// Where a builder stores new keys.
enum Representation<'m> {
    Cells(CellBuilder<'m>),
    Fingerprints(FingerprintBuilder<'m>),
}

impl<'m> BloomBuilder<'m> {
    pub fn new(template: BloomTemplate, allocator: AllocatorRef<'m>) -> Self {
        Self(match template.kind() {
            BloomKind::Default => {
                let bytes = template.serialize_empty_filter(allocator);
                Representation::Fingerprints(FingerprintBuilder::new(template.to_stored(), bytes))
            }
            _ => Representation::Cells(CellBuilder::new(template, allocator)),
        })
    }

    /// Returns an empty filter of the kind that `bloom_agg` builds when it has no template.
    pub fn new_default_filter(allocator: AllocatorRef<'m>) -> Self {
        Self::new(BloomTemplate::DEFAULT.to_default_filter(), allocator)
    }

    /// Takes ownership of a serialized filter, without copying `bytes`.
    pub fn from_serialized(bytes: SerializedValue<'m>) -> Result<Self> {
        let filter = BloomView::from_bytes(&bytes)?;
        filter.validate_header_and_len()?;
        let template = filter.template;
        if filter.has_fingerprints() || filter.is_default_filter() {
            return Ok(Self(Representation::Fingerprints(FingerprintBuilder::new(template, bytes))));
        }
        let (stage_count, last_stage) = (filter.stage_count(), filter.iter_stages().last().map(|(stage, _)| stage));
        Ok(Self(Representation::Cells(CellBuilder::from_parts(template, bytes, stage_count, last_stage))))
    }

    pub fn key_class(&self) -> KeyClass {
        match &self.0 {
            Representation::Cells(builder) => builder.template.key_class,
            Representation::Fingerprints(builder) => builder.template.key_class,
        }
    }

    pub fn set_key_class(&mut self, key_class: KeyClass) {
        match &mut self.0 {
            Representation::Cells(builder) => builder.template.key_class = key_class,
            Representation::Fingerprints(builder) => builder.template.key_class = key_class,
        }
    }

    #[inline]
    pub fn insert(&mut self, hash: u64) -> Result<()> {
        match &mut self.0 {
            Representation::Cells(builder) => builder.insert(hash),
            Representation::Fingerprints(builder) => builder.insert(hash),
        }
    }

    /// Inserts a key that was accepted earlier. A counter at its maximum saturates, whatever `on_overflow` is.
    pub(crate) fn insert_saturating(&mut self, hash: u64) -> Result<()> {
        self.insert(hash).or_else(|error| if error.0.kind == ErrorKind::Overflow { Ok(()) } else { Err(error) })
    }

    /// Removes one occurrence of a key from a counting filter, and returns whether the key was present.
    pub fn remove(&mut self, hash: u64) -> Result<bool> {
        match &mut self.0 {
            Representation::Cells(builder) if builder.template.kind() == BloomKind::Counting => builder.remove(hash),
            _ => Err(no_counters_error("remove a value from", self.get_kind()?)),
        }
    }

    /// Replaces each cell of a fixed filter by the minimum of that cell and the corresponding cell of `other`.
    pub fn intersect(&mut self, other: &BloomView) -> Result<()> {
        let unsupported_kind = match &mut self.0 {
            Representation::Cells(builder) if builder.template.kind().is_fixed() => match other.kind() {
                kind if kind.is_fixed() => return builder.intersect(other),
                kind => kind,
            },
            _ => self.get_kind()?,
        };
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("cannot intersect a {} bloom filter", unsupported_kind.as_str()),
        )
        .with_hint(
            "Build both filters from one bloom_standard() or bloom_counting() template, \
                 as in bloom_agg(value, bloom_standard(10000)).",
        ))
    }

    fn get_kind(&self) -> Result<BloomKind> {
        match &self.0 {
            Representation::Cells(builder) => Ok(builder.template.kind()),
            Representation::Fingerprints(builder) => Ok(builder.view_base_filter()?.kind()),
        }
    }

    /// Returns an error if the keys inserted into Bloom stages have raised the false-positive rate above the limit.
    /// The rate of fingerprint stages is checked when they are encoded.
    pub(crate) fn check_fp_rate_after_insert(&mut self) -> Result<()> {
        match &mut self.0 {
            Representation::Cells(builder) => builder.check_fp_rate(),
            Representation::Fingerprints(_) => Ok(()),
        }
    }

    /// Returns a serialized copy of the filter, or an error if the filter is full. The builder remains usable.
    pub fn serialize<'o>(&mut self, allocator: AllocatorRef<'o>) -> Result<SerializedValue<'o>> {
        match &mut self.0 {
            Representation::Cells(builder) => builder.serialize(allocator),
            Representation::Fingerprints(builder) => builder.serialize(allocator),
        }
    }

    /// Returns the serialized filter, or an error if the filter is full.
    pub fn into_serialized(mut self) -> Result<SerializedValue<'m>> {
        self.check_fp_rate_after_insert()?;
        self.into_serialized_without_rate_check()
    }

    /// Returns the serialized filter even if its Bloom stages are full, for keys that were accepted earlier.
    pub fn into_serialized_without_rate_check(self) -> Result<SerializedValue<'m>> {
        match self.0 {
            Representation::Cells(builder) => Ok(builder.into_serialized_without_rate_check()),
            Representation::Fingerprints(mut builder) => builder.serialize(builder.allocator()),
        }
    }
}
