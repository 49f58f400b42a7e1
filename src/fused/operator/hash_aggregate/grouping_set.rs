//! Aggregates batches by one grouping set, within the memory budget.
//!
//! A set that is nearly full adds no more groups, and spills their rows. States also grow after their group is added.
//! If that exceeds the budget, the set spills the groups themselves. A group's state then precedes its later rows in
//! the spill file, so the rows of a group are always aggregated in their original order. That can happen in the middle
//! of a batch, whose rows are then spilled for the aggregates that have not seen them.

use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocVec;

use super::SharedState;
use super::budget::{MemoryAction, SetUsage};
use super::record::{RecordKind, SpillFile, Spiller};
use crate::fused::accumulator::{AggregateSubset, StopPosition};
use crate::fused::batch::{BATCH_SIZE, Batch, BatchArray, Selection};
use crate::fused::hash::group_keys::{GroupKeys, NewGroups};
use crate::fused::hash::key_table::{GroupIndex, GroupIndexes, NO_GROUP};
use crate::pg::check_interrupts;

/// Partitioning never separates groups with equal hashes, so from this depth on the budget is not enforced.
pub const MAX_SPILL_DEPTH: u32 = 16;

pub struct GroupingSetState<'q> {
    set_index: usize,
    /// Whether the set has a group even if there are no rows.
    is_empty_set: bool,
    pub keys: GroupKeys<'q>,
    /// `Some` once the set adds no more groups.
    spiller: Option<Spiller<'q>>,
    /// The number of times that the current input has been spilled.
    input_depth: u32,
    /// The group of each row of the current batch.
    groups: BatchArray<GroupIndex>,
}

impl<'q> GroupingSetState<'q> {
    pub fn new(set_index: usize, is_empty_set: bool, keys: GroupKeys<'q>) -> Self {
        Self { set_index, is_empty_set, keys, spiller: None, input_depth: 0, groups: [NO_GROUP; _] }
    }

    /// Discards the groups and any unfinished spill files, before an input that has been spilled `input_depth` times.
    pub fn restart(&mut self, input_depth: u32, shared: &mut SharedState<'q>) {
        self.clear_groups(shared);
        (self.spiller, self.input_depth) = (None, input_depth);
    }

    /// Returns the files that still have to be aggregated.
    pub fn finish_input(&mut self, shared: &mut SharedState<'q>) -> impl Iterator<Item = SpillFile<'q>> + use<'q> {
        if self.is_empty_set && self.keys.group_count() == 0 {
            self.keys.add_empty_group();
            shared.aggregates.grow_states(self.set_index, 1);
        }
        self.spiller.take().into_iter().flat_map(Spiller::finish)
    }

    /// `shared` has been prepared for `batch`.
    pub fn consume_batch(&mut self, kind: RecordKind, batch: Batch, shared: &mut SharedState<'q>) -> Result<()> {
        check_interrupts();
        if let Some(group) = self.keys.find_common_group(&mut shared.key_columns, batch) {
            return self.update_groups(kind, batch, Some(group), shared);
        }
        self.keys.hash_batch(&shared.key_columns, batch);
        if let (0, Some(spiller)) = (self.keys.group_count(), &mut self.spiller) {
            spiller.spill_rows(kind, batch, 0..batch.row_count(), self.keys.table().row_hashes());
            return Ok(());
        }
        let pending_rows = self.keys.probe_first_slots(&mut shared.key_columns, batch, &mut self.groups);
        self.resolve_and_update(pending_rows, kind, batch, shared)
    }

    /// As `consume_batch`, for only `rows`.
    pub fn consume_rows(
        &mut self,
        kind: RecordKind,
        batch: Batch,
        rows: Selection,
        shared: &mut SharedState<'q>,
    ) -> Result<()> {
        self.keys.hash_batch(&shared.key_columns, batch);
        self.groups.fill(NO_GROUP);
        self.resolve_and_update(rows, kind, batch, shared)
    }

    /// Aggregates `pending_rows`, and the rows that already have a group in `self.groups`.
    fn resolve_and_update(
        &mut self,
        mut pending_rows: Selection,
        kind: RecordKind,
        batch: Batch,
        shared: &mut SharedState<'q>,
    ) -> Result<()> {
        loop {
            if !pending_rows.is_empty() {
                self.resolve_rows(&mut pending_rows, kind, batch, shared);
            }
            if self.groups[..batch.row_count()].iter().any(|&group| group != NO_GROUP) {
                self.update_groups(kind, batch, None, shared)?;
            }
            if pending_rows.is_empty() {
                return Ok(());
            }
            self.groups.fill(NO_GROUP);
        }
    }

    /// Assigns a group to, or spills, as many of `pending_rows` as the budget allows, and removes them from it.
    fn resolve_rows(
        &mut self,
        pending_rows: &mut Selection,
        kind: RecordKind,
        batch: Batch,
        shared: &mut SharedState<'q>,
    ) {
        let new_groups = match self.spiller {
            Some(_) => NewGroups::Reject,
            None => NewGroups::AddUpTo(shared.budget.get_max_new_groups(self.set_index)),
        };
        let stop_row = self.keys.intern(&mut shared.key_columns, batch, pending_rows, new_groups, &mut self.groups);
        match &mut self.spiller {
            Some(spiller) => {
                let rejected_rows = pending_rows.iter().filter(|&row| self.groups[row] == NO_GROUP);
                spiller.spill_rows(kind, batch, rejected_rows, self.keys.table().row_hashes());
            }
            None => shared.aggregates.grow_states(self.set_index, self.keys.group_count()),
        }
        pending_rows.retain(|row| row >= stop_row.unwrap_or(BATCH_SIZE));
    }

    /// Adds each row to `common_group`, or else to its group in `self.groups`, and then enforces the budget.
    fn update_groups(
        &mut self,
        kind: RecordKind,
        batch: Batch,
        common_group: Option<GroupIndex>,
        shared: &mut SharedState<'q>,
    ) -> Result<()> {
        let groups = common_group.map_or(GroupIndexes::PerRow(&self.groups), GroupIndexes::Constant);
        let stop_position = match kind {
            RecordKind::Row(subset) => {
                let can_stop = matches!(subset, AggregateSubset::PlainFrom(_)) && self.can_spill_groups(shared);
                let max_growth = if can_stop { shared.budget.get_max_growth_bytes(self.set_index) } else { usize::MAX };
                shared.aggregates.update_batch(self.set_index, subset, batch, groups, max_growth)?
            }
            RecordKind::Group => {
                shared.aggregates.deserialize_batch(self.set_index, batch, self.keys.stored_column_count(), groups);
                None
            }
        };
        self.record_usage(shared);
        let action = match stop_position {
            Some(_) => MemoryAction::SpillGroups,
            None => shared.budget.choose_action(self.set_index),
        };
        if action == MemoryAction::Continue || !self.can_partition() {
            return Ok(());
        }
        let spills_groups = action == MemoryAction::SpillGroups && self.can_spill_groups(shared);
        let spiller = self.spiller.get_or_insert_with(|| {
            Spiller::new(shared.budget.partition_count(), self.input_depth, shared.spill_schema, shared.executor)
        });
        if spills_groups {
            spill_groups(self.set_index, &self.keys, spiller, shared);
            if let Some(position) = stop_position {
                self.keys.hash_batch(&shared.key_columns, batch);
                spill_unfinished_rows(batch, groups, position, &self.keys, spiller);
            }
            self.clear_groups(shared);
        }
        Ok(())
    }

    fn can_partition(&self) -> bool {
        !self.keys.table().key_indexes().is_empty() && self.input_depth < MAX_SPILL_DEPTH
    }

    fn can_spill_groups(&self, shared: &SharedState) -> bool {
        self.can_partition() && self.keys.group_count() > 1 && shared.spill_schema.group_columns.is_some()
    }

    fn record_usage(&self, shared: &mut SharedState) {
        let mut usage = SetUsage::from_keys(&self.keys);
        usage.array_bytes += shared.aggregates.get_array_bytes(self.set_index);
        usage.context_bytes += shared.aggregates.get_context_bytes(self.set_index);
        shared.budget.record_usage(self.set_index, usage);
    }

    fn clear_groups(&mut self, shared: &mut SharedState) {
        self.keys.clear();
        shared.aggregates.clear_states(self.set_index);
        shared.budget.record_usage(self.set_index, SetUsage::default());
    }
}

fn spill_groups(set_index: usize, keys: &GroupKeys, spiller: &mut Spiller, shared: &mut SharedState) {
    let mut record_context = shared.executor.create_work_context();
    for group in 1..=keys.group_count() as GroupIndex {
        check_interrupts();
        let stored_values = (0..keys.stored_column_count()).map(|index| keys.get_stored_value(group, index));
        let mut values = AllocVec::new_in(record_context.allocator());
        values.extend(stored_values.chain(shared.aggregates.serialize_group(set_index, group, &record_context)));
        spiller.spill_values(RecordKind::Group, keys.table().get_group_hash(group), &values);
        drop(values);
        record_context.reset();
    }
}

/// Spills the rows of an update that stopped at `position`, each for the aggregates that have not seen it.
fn spill_unfinished_rows(
    batch: Batch,
    groups: GroupIndexes,
    position: StopPosition,
    keys: &GroupKeys,
    spiller: &mut Spiller,
) {
    let StopPosition { aggregate_index, row: stop_row } = position;
    for (rows, first_aggregate) in [(0..stop_row, aggregate_index + 1), (stop_row..batch.row_count(), aggregate_index)]
    {
        let kind = RecordKind::Row(AggregateSubset::PlainFrom(first_aggregate));
        spiller.spill_rows(kind, batch, rows.filter(|&row| groups.get(row) != NO_GROUP), keys.table().row_hashes());
    }
}
