//! Modifies a filter that has only Bloom stages. The builder writes to the serialized bytes in place, so an update of a
//! stored filter costs one copy.

use prefetch_index::prefetch_index;

use super::cells::{self, SwarLanes};
use super::format::{BloomView, MAX_STAGES};
use super::header::{BloomHeader, Layout, STAGES_OFFSET};
use super::parameters::{BloomKind, OnOverflow};
use super::stage::BloomStage;
use super::template::{BloomTemplate, SetOperation, incompatible_parameters_error};
use crate::format::{FixedSizeRecord, Format, MAX_VALUE_BYTES, SerializedValue, ensure_valid};
use crate::memory::AllocatorRef;
use crate::{Error, ErrorKind, Result};

pub struct CellBuilder<'m> {
    /// A replacement must have the same kind, dimensions and `on_overflow`.
    pub template: BloomTemplate,
    /// The serialized filter. The header and the last stage record are stale until `write_header` runs.
    bytes: SerializedValue<'m>,
    stage_count: usize,
    /// The stage that receives new keys, whose cells are at the end of `bytes`.
    last_stage: Option<BloomStage>,
    /// False for a fixed filter, and for a scalable filter that has reached a limit.
    can_grow: bool,
    /// Cached from `template`, like `on_overflow`, so that an insert does not branch on the kind.
    counter_bits: u8,
    on_overflow: OnOverflow,
}

impl<'m> CellBuilder<'m> {
    /// `template` must not be the template of a default filter.
    pub fn new(template: BloomTemplate, allocator: AllocatorRef<'m>) -> Self {
        Self::from_parts(template, template.serialize_empty_filter(allocator), 0, None)
    }

    /// `template`, `stage_count` and `last_stage` are decoded from `bytes`.
    pub fn from_parts(
        template: BloomTemplate,
        bytes: SerializedValue<'m>,
        stage_count: usize,
        last_stage: Option<BloomStage>,
    ) -> Self {
        Self {
            template,
            bytes,
            stage_count,
            last_stage,
            can_grow: template.kind() == BloomKind::Scalable,
            counter_bits: template.counter_bits(),
            on_overflow: template.on_overflow(),
        }
    }

    /// Returns whether every cell is zero.
    pub fn is_empty(&self) -> bool {
        self.last_stage.is_none_or(|stage| stage.nonzero_count == 0)
    }

    #[inline]
    fn as_view(&self) -> Result<BloomView<'_>> {
        BloomView::from_bytes(&self.bytes)
    }

    #[inline]
    fn contains(&self, hash: u64) -> Result<bool> {
        self.as_view()?.contains(hash)
    }

    #[inline]
    pub fn insert(&mut self, hash: u64) -> Result<()> {
        if self.template.kind() == BloomKind::Scalable && self.contains(hash)? {
            return Ok(());
        }
        self.insert_absent_hash(hash)
    }

    fn is_last_stage_full(&self) -> bool {
        self.last_stage.is_some_and(|stage| stage.nonzero_count + u32::from(stage.hash_count) > stage.max_nonzero_count)
    }

    /// Inserts a key without searching the stages for an earlier insert of the same key.
    #[inline]
    pub fn insert_absent_hash(&mut self, hash: u64) -> Result<()> {
        if self.can_grow && self.is_last_stage_full() {
            self.add_next_stage()?;
        }
        self.insert_into_last_stage(hash)
    }

    #[inline]
    pub fn insert_into_last_stage(&mut self, hash: u64) -> Result<()> {
        let (counter_bits, on_overflow) = (self.counter_bits, self.on_overflow);
        let (stage, bytes) = self.get_or_init_last_stage()?;
        let (mut new_nonzero_count, mut has_overflowed) = (0, false);
        let mut increment_cells = |cell_bits: u8| {
            for cell_index in stage.iter_cell_indexes(hash) {
                let counter = cells::read_cell(bytes, cell_bits, cell_index);
                let is_saturated = counter == cells::max_cell_value(cell_bits);
                cells::xor_cell(bytes, cell_bits, cell_index, counter ^ (counter + u8::from(!is_saturated)));
                new_nonzero_count += u32::from(counter == 0);
                has_overflowed |= is_saturated;
            }
        };
        // With a constant width, the compiler reduces the standard filter's loop to bitwise ORs.
        if counter_bits == 1 {
            increment_cells(1)
        } else {
            increment_cells(counter_bits)
        }
        stage.nonzero_count = stage.nonzero_count.saturating_add(new_nonzero_count);
        if has_overflowed && on_overflow == OnOverflow::Error {
            Err(counter_overflow_error(counter_bits))
        } else {
            Ok(())
        }
    }

    /// Prefetches the cells that an insert of `hash` modifies.
    #[inline]
    pub fn prefetch_cells(&self, hash: u64) {
        let Some(stage) = self.last_stage else { return };
        let cells = &self.bytes[self.bytes.len() - stage.byte_len(self.counter_bits)..];
        let cell_bits = usize::from(self.counter_bits);
        stage.iter_cell_indexes(hash).for_each(|cell_index| prefetch_index(cells, cell_index * cell_bits / 8));
    }

    /// Decrements a key's counters in a counting filter, and returns whether the key was present. A saturated counter is
    /// not decremented, because its true value is unknown.
    pub fn remove(&mut self, hash: u64) -> Result<bool> {
        if !self.contains(hash)? {
            return Ok(false);
        }
        let (counter_bits, can_saturate) = (self.counter_bits, self.on_overflow == OnOverflow::Saturate);
        let (stage, bytes) = self.get_or_init_last_stage()?;
        for cell_index in stage.iter_cell_indexes(hash) {
            let counter = cells::read_cell(bytes, counter_bits, cell_index);
            let is_saturated = can_saturate && counter == cells::max_cell_value(counter_bits);
            if counter > 0 && !is_saturated {
                cells::xor_cell(bytes, counter_bits, cell_index, counter ^ (counter - 1));
                stage.nonzero_count = stage.nonzero_count.saturating_sub(u32::from(counter == 1));
            }
        }
        Ok(true)
    }

    /// Adds the cells of `other` to the cells of a fixed filter.
    pub fn merge(&mut self, other: &BloomView) -> Result<()> {
        self.combine_templates(SetOperation::Union, other)?;
        let (lanes, mut all_carries) = (SwarLanes::new(self.counter_bits), 0);
        self.combine_cells(other, |left, right| {
            let (sum, carries) = lanes.saturating_add(left, right);
            all_carries |= carries;
            sum
        })?;
        if other.is_intersection() {
            BloomHeader::update_layout(&mut self.bytes, Layout::Intersection);
        }
        if all_carries != 0 && self.on_overflow == OnOverflow::Error {
            return Err(counter_overflow_error(self.counter_bits));
        }
        Ok(())
    }

    /// Replaces each cell of a fixed filter by the minimum of that cell and the corresponding cell of `other`.
    pub fn intersect(&mut self, other: &BloomView) -> Result<()> {
        self.combine_templates(SetOperation::Intersection, other)?;
        if self.is_empty() || other.is_empty() {
            *self = Self::new(self.template, self.bytes.allocator());
            return Ok(());
        }
        BloomHeader::update_layout(&mut self.bytes, Layout::Intersection);
        let lanes = SwarLanes::new(self.counter_bits);
        self.combine_cells(other, |left, right| lanes.min(left, right))
    }

    fn combine_templates(&mut self, operation: SetOperation, other: &BloomView) -> Result<()> {
        let combined = self.template.combine_with(&other.template)?;
        self.template =
            combined.ok_or_else(|| incompatible_parameters_error(operation, &self.template, &other.to_template()))?;
        Ok(())
    }

    /// Replaces each word of cells by `operation` of that word and the corresponding word of `other`.
    #[inline(always)]
    fn combine_cells(&mut self, other: &BloomView, operation: impl FnMut(u64, u64) -> u64) -> Result<()> {
        let Some((other_stage, offset)) = other.iter_stages().next() else { return Ok(()) };
        let (lanes, other_cells) = (SwarLanes::new(self.counter_bits), other.read_cells(&other_stage, offset)?);
        let (stage, bytes) = self.get_or_init_last_stage()?;
        let (actual_len, expected_len) = (other_cells.len(), bytes.len());
        ensure_valid!(BloomView, actual_len == expected_len, "stage has {actual_len} bytes, expected {expected_len}");
        lanes.combine_cells(bytes, other_cells, operation);
        stage.nonzero_count = lanes.count_nonzero_cells(bytes) as u32;
        Ok(())
    }

    /// Returns the last stage and its cells, after allocating the first stage if the filter has none.
    #[inline(always)]
    fn get_or_init_last_stage(&mut self) -> Result<(&mut BloomStage, &mut [u8])> {
        if self.last_stage.is_none() {
            self.push_first_stage()?;
        }
        let stage = self.last_stage.as_mut().expect("push_first_stage sets last_stage");
        let offset = self.bytes.len() - stage.byte_len(self.counter_bits);
        Ok((stage, &mut self.bytes[offset..]))
    }

    /// Reserves nothing if the first stage exceeds the size limit of a value. The first insert reports that error.
    pub fn reserve_first_stage(&mut self) {
        if let Some(stage) = self.template.create_first_stage() {
            self.bytes.reserve(BloomStage::LEN + stage.byte_len(self.counter_bits));
        }
    }

    #[cold]
    fn push_first_stage(&mut self) -> Result<()> {
        let stage = self.template.check_size(MAX_VALUE_BYTES)?.create_first_stage();
        self.push_stage(stage.expect("the size is the only limit on the first stage"));
        Ok(())
    }

    /// If a limit prevents a new stage, inserts continue into the last stage until the filter exceeds its target rate.
    #[cold]
    fn add_next_stage(&mut self) -> Result<()> {
        self.write_header();
        let filter = self.as_view()?;
        let (used_bytes, key_count) = (filter.compute_cell_bytes(), filter.estimate_cardinality());
        let next_level = self.last_stage.map(|stage| stage.level.saturating_add(1));
        match next_level.and_then(|level| self.template.create_stage(level, used_bytes, key_count)) {
            Some(stage) if self.stage_count < MAX_STAGES => self.push_stage(stage),
            _ => self.can_grow = false,
        }
        Ok(())
    }

    fn push_stage(&mut self, stage: BloomStage) {
        self.write_header();
        let (records_end, cells_end) = (STAGES_OFFSET + self.stage_count * BloomStage::LEN, self.bytes.len());
        self.bytes.append_zeros(BloomStage::LEN + stage.byte_len(self.counter_bits));
        self.bytes.copy_within(records_end..cells_end, records_end + BloomStage::LEN);
        (self.stage_count, self.last_stage) = (self.stage_count + 1, Some(stage));
        self.write_header();
    }

    /// Writes the header and the record of the last stage to `bytes`.
    fn write_header(&mut self) {
        BloomHeader::update_fields(&mut self.bytes, self.template, self.stage_count);
        if let Some(stage) = self.last_stage {
            stage.write_to(&mut self.bytes[STAGES_OFFSET + (self.stage_count - 1) * BloomStage::LEN..]);
        }
    }

    /// Returns an error if the filter is full. One check after all inserts has the same result for any order of keys.
    pub fn check_fp_rate(&mut self) -> Result<()> {
        let hint = if self.template.kind().is_fixed() {
            "Rebuild the filter with a larger capacity, with bloom_scalable(), or with when_full => 'degrade'."
        } else {
            "The filter cannot add a stage. Rebuild the filter with a larger capacity or max_stages, \
             or with when_full => 'degrade'."
        };
        self.write_header();
        self.template.check_fp_rate(self.as_view()?.compute_fp_rate(), hint)
    }

    /// Returns a serialized copy of the filter, or an error if the filter is full.
    pub fn serialize<'o>(&mut self, allocator: AllocatorRef<'o>) -> Result<SerializedValue<'o>> {
        self.check_fp_rate()?;
        Ok(self.serialize_without_rate_check(allocator))
    }

    pub fn serialize_without_rate_check<'o>(&mut self, allocator: AllocatorRef<'o>) -> SerializedValue<'o> {
        if self.is_empty() {
            return self.template.serialize_empty_filter(allocator);
        }
        self.write_header();
        SerializedValue::from_slice(&self.bytes, allocator)
    }

    pub fn into_serialized_without_rate_check(mut self) -> SerializedValue<'m> {
        if self.is_empty() {
            return self.template.serialize_empty_filter(self.bytes.allocator());
        }
        self.write_header();
        self.bytes
    }
}

#[cold]
pub fn counter_overflow_error(counter_bits: u8) -> Error {
    let max_value = cells::max_cell_value(counter_bits);
    Error::new(ErrorKind::Overflow, format!("a counter of the bloom filter would exceed {max_value}"))
        .with_hint("Use more counter_bits, or on_overflow => 'saturate'.")
}
