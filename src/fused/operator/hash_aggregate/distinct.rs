//! Removes the duplicates from the input of an aggregate with `DISTINCT`, by grouping by its argument too.
//!
//! Only the first row with each combination of group keys and argument reaches the aggregate. A full filter spills the
//! rows with new combinations, so those reach the aggregate out of order, which `count` does not depend on.

use pg_sketch_core::Result;

use super::SharedState;
use super::budget::{MemoryAction, SetUsage};
use super::grouping_set::{GroupingSetState, MAX_SPILL_DEPTH};
use super::record::{RecordKind, SpillFile, Spiller};
use crate::fused::accumulator::AggregateSubset;
use crate::fused::batch::{BATCH_SIZE, Batch, Selection};
use crate::fused::hash::group_keys::{GroupKeys, NewGroups};
use crate::fused::hash::key_table::NO_GROUP;
use crate::pg::check_interrupts;

/// The combinations that one aggregate has seen in one grouping set.
pub struct DistinctFilter<'q> {
    /// The index in the filters' budget.
    filter_index: usize,
    set_index: usize,
    aggregate_index: usize,
    /// The set's keys, and then the argument.
    keys: GroupKeys<'q>,
    /// `Some` once the filter adds no more combinations.
    spiller: Option<Spiller<'q>>,
    /// The number of times that the current input has been spilled.
    pub input_depth: u32,
}

/// Passes the first rows of `filters`, which belong to one aggregate, to their sets. The group keys are abbreviated.
pub fn consume_batch<'q>(
    filters: &mut [DistinctFilter<'q>],
    sets: &mut [GroupingSetState<'q>],
    batch: Batch,
    shared: &mut SharedState<'q>,
) -> Result<()> {
    let subset = AggregateSubset::Distinct(filters[0].aggregate_index);
    let &argument_key = filters[0].keys.table().key_indexes().last().expect("the argument is a key");
    shared.aggregates.prepare_batch(subset, batch)?;
    shared.key_columns[argument_key].abbreviate_values(batch);
    for filter in filters {
        check_interrupts();
        let first_rows = filter.select_first_rows(batch, shared);
        if !first_rows.is_empty() {
            sets[filter.set_index].consume_rows(RecordKind::Row(subset), batch, first_rows, shared)?;
        }
    }
    Ok(())
}

impl<'q> DistinctFilter<'q> {
    pub fn new(filter_index: usize, set_index: usize, aggregate_index: usize, keys: GroupKeys<'q>) -> Self {
        Self { filter_index, set_index, aggregate_index, keys, spiller: None, input_depth: 0 }
    }

    /// Empties the filter, and returns the files that still have to be filtered.
    pub fn finish_input(&mut self, shared: &mut SharedState<'q>) -> impl Iterator<Item = SpillFile<'q>> + use<'q> {
        self.keys.clear();
        self.input_depth = 0;
        shared.distinct_budget.record_usage(self.filter_index, SetUsage::default());
        self.spiller.take().into_iter().flat_map(Spiller::finish)
    }

    fn select_first_rows(&mut self, batch: Batch, shared: &mut SharedState<'q>) -> Selection {
        let mut groups = [NO_GROUP; BATCH_SIZE];
        self.keys.hash_batch(&shared.key_columns, batch);
        self.keys.probe_first_slots(&mut shared.key_columns, batch, &mut groups);
        let mut rows = shared.aggregates.get_selected_rows(self.aggregate_index).clone();
        rows.retain(|row| groups[row] == NO_GROUP);

        if let Some(spiller) = &mut self.spiller {
            self.keys.intern(&mut shared.key_columns, batch, &rows, NewGroups::Reject, &mut groups);
            rows.retain(|row| groups[row] == NO_GROUP);
            spiller.spill_rows(RecordKind::NEW_ROW, batch, rows.iter(), self.keys.table().row_hashes());
            return Selection::from_row_count(0);
        }
        // New groups get consecutive indexes, in the order of their first rows.
        let mut last_group = self.keys.group_count();
        self.keys.intern(&mut shared.key_columns, batch, &rows, NewGroups::AddUpTo(BATCH_SIZE), &mut groups);
        rows.retain(|row| {
            let is_first = groups[row] as usize > last_group;
            last_group += usize::from(is_first);
            is_first
        });
        if !rows.is_empty() {
            self.enforce_budget(shared);
        }
        rows
    }

    fn enforce_budget(&mut self, shared: &mut SharedState<'q>) {
        let budget = &mut shared.distinct_budget;
        budget.record_usage(self.filter_index, SetUsage::from_keys(&self.keys));
        if budget.choose_action(self.filter_index) != MemoryAction::Continue && self.input_depth < MAX_SPILL_DEPTH {
            self.spiller =
                Some(Spiller::new(budget.partition_count(), self.input_depth, shared.spill_schema, shared.executor));
        }
    }
}
