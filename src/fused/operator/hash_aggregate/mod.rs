//! Aggregates batches by each grouping set, and then returns the groups. Spilled partitions are aggregated in turn.

mod budget;
mod distinct;
mod grouping_set;
mod record;

use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocVec;

use self::budget::MemoryBudget;
use self::distinct::DistinctFilter;
use self::grouping_set::GroupingSetState;
use self::record::{AggregateSchema, RecordKind, SpillFile};
use crate::fused::accumulator::Aggregates;
use crate::fused::batch::{Batch, BatchSink, ColumnMapping};
use crate::fused::hash::group_keys::GroupKeys;
use crate::fused::hash::key_column::KeyColumn;
use crate::fused::hash::key_table::{GroupIndex, NO_GROUP};
use crate::fused::plan_data::FusedPlan;
use crate::pg::executor::{ExecutorContext, WorkContext, get_hash_memory_bytes};
use crate::pg::value::{Value, ValueType};

pub struct HashAggregate<'q> {
    shared: SharedState<'q>,
    sets: AllocVec<'q, GroupingSetState<'q>>,
    /// For each aggregate with `DISTINCT`, a filter for each set.
    distinct_filters: AllocVec<'q, DistinctFilter<'q>>,
    /// The files that have not been aggregated yet, each with the index of its set.
    spill_files: AllocVec<'q, (usize, SpillFile<'q>)>,
    /// The set and the group that `fetch_group` returned last.
    cursor: (usize, GroupIndex),
    has_spilled: bool,
    metrics: HashAggMetrics,
}

/// What all grouping sets use.
struct SharedState<'q> {
    /// The group keys, and then the argument of each aggregate with `DISTINCT`.
    key_columns: AllocVec<'q, KeyColumn<'q>>,
    group_key_count: usize,
    aggregates: Aggregates<'q>,
    budget: MemoryBudget<'q>,
    /// The filters have their own budget, because their spill files are read while the groups are still in memory.
    distinct_budget: MemoryBudget<'q>,
    spill_schema: AggregateSchema<'q>,
    executor: ExecutorContext<'q>,
}

impl SharedState<'_> {
    fn abbreviate_group_keys(&mut self, batch: Batch) {
        self.key_columns[..self.group_key_count].iter_mut().for_each(|key| key.abbreviate_values(batch));
    }

    /// Does the work that does not depend on the grouping set. Both kinds of record start with the keys.
    fn prepare_batch(&mut self, kind: RecordKind, batch: Batch) -> Result<()> {
        self.abbreviate_group_keys(batch);
        match kind {
            RecordKind::Row(subset) => self.aggregates.prepare_batch(subset, batch),
            RecordKind::Group => Ok(()),
        }
    }
}

/// The figures of `EXPLAIN ANALYZE`.
#[derive(Clone, Copy, Default)]
pub struct HashAggMetrics {
    /// The number of inputs that have been aggregated: the child's rows, and each spill file.
    pub pass_count: usize,
    pub peak_memory_bytes: usize,
    pub disk_bytes: usize,
}

/// A group whose rows have all been aggregated.
pub struct OutputGroup<'g, 'q, R> {
    pub set_index: usize,
    /// The result of each aggregate call, in the order of the plan's outputs.
    pub results: R,
    group: GroupIndex,
    keys: &'g GroupKeys<'q>,
}

impl<'g, R> OutputGroup<'g, '_, R> {
    pub fn get_stored_value(&self, column_index: usize) -> Option<Value<'g>> {
        self.keys.get_stored_value(self.group, column_index)
    }
}

impl<'q> HashAggregate<'q> {
    /// `key_columns` are the plan's keys, and then the argument of each of `aggregates` that has `DISTINCT`.
    pub fn new(
        plan: &FusedPlan,
        input_types: &[ValueType],
        key_columns: AllocVec<'q, KeyColumn<'q>>,
        aggregates: Aggregates<'q>,
        executor: ExecutorContext<'q>,
    ) -> Self {
        let stored_types = &input_types[..plan.stored_column_count];
        let map_columns =
            |types: &[ValueType]| &*executor.collect(ColumnMapping::map_in_order(types.iter().copied())).leak();
        let spill_schema = AggregateSchema {
            row_columns: map_columns(input_types),
            group_columns: aggregates.get_serialized_types().map(|types| map_columns(&[stored_types, &types].concat())),
        };
        let group_key_count = plan.key_operators.len();
        let mut distinct_filters = executor.collect([]);
        for (aggregate, key_index) in aggregates.iter_distinct_aggregates().zip(group_key_count..) {
            for (set_index, set) in plan.sets.iter().enumerate() {
                let keys = GroupKeys::for_lookup(
                    &[&set.keys[..], &[key_index]].concat(),
                    &key_columns,
                    input_types,
                    true,
                    executor,
                );
                let filter_index = distinct_filters.len();
                distinct_filters.push(DistinctFilter::new(filter_index, set_index, aggregate.aggregate_index, keys));
            }
        }
        let sets = executor.collect(plan.sets.iter().enumerate().map(|(set_index, set)| {
            let keys = GroupKeys::for_output(&set.keys, &key_columns[..group_key_count], stored_types, executor);
            GroupingSetState::new(set_index, set.is_empty_set, keys)
        }));
        let memory_bytes = get_hash_memory_bytes();
        let distinct_bytes = if distinct_filters.is_empty() { 0 } else { memory_bytes / 2 };
        Self {
            shared: SharedState {
                key_columns,
                group_key_count,
                aggregates,
                budget: MemoryBudget::new(memory_bytes - distinct_bytes, sets.len(), executor),
                distinct_budget: MemoryBudget::new(distinct_bytes, distinct_filters.len(), executor),
                spill_schema,
                executor,
            },
            sets,
            distinct_filters,
            spill_files: executor.collect([]),
            cursor: (0, NO_GROUP),
            has_spilled: false,
            metrics: HashAggMetrics::default(),
        }
    }

    pub fn get_metrics(&self) -> HashAggMetrics {
        let peak_memory_bytes = self.shared.budget.peak_bytes() + self.shared.distinct_budget.peak_bytes();
        HashAggMetrics { peak_memory_bytes, ..self.metrics }
    }

    /// Whether the node hashes any group key or `DISTINCT` argument.
    pub fn has_hash_table(&self) -> bool {
        !self.shared.key_columns.is_empty()
    }

    /// Moves back to the first group, and returns whether all groups are still in memory. An aggregate without keys is
    /// always computed again, as in the standard plan.
    pub fn try_rewind(&mut self) -> bool {
        self.cursor = (0, NO_GROUP);
        !self.has_spilled && self.shared.group_key_count > 0
    }

    pub fn reset_for_rescan(&mut self) {
        self.sets.iter_mut().for_each(|set| set.restart(0, &mut self.shared));
        self.spill_files.clear();
        self.shared.aggregates.reset_for_rescan();
        (self.cursor, self.has_spilled) = ((0, NO_GROUP), false);
    }

    /// This follows the last `consume_batch`.
    pub fn finish_input(&mut self) -> Result<()> {
        self.metrics.pass_count += 1;
        self.finish_distinct_filters()?;
        (0..self.sets.len()).for_each(|set_index| self.finish_set(set_index));
        Ok(())
    }

    /// Returns the next group, whose results are allocated in `result_context`.
    pub fn fetch_group<'g>(
        &'g mut self,
        result_context: &'g WorkContext,
    ) -> Result<Option<OutputGroup<'g, 'q, impl Iterator<Item = Option<Value<'g>>>>>> {
        loop {
            let (set_index, last_group) = self.cursor;
            match self.sets.get(set_index) {
                Some(set) if (last_group as usize) < set.keys.group_count() => break,
                Some(_) => self.cursor = (set_index + 1, NO_GROUP),
                None => match self.spill_files.pop() {
                    Some((set_index, file)) => self.aggregate_spill_file(set_index, file)?,
                    None => return Ok(None),
                },
            }
        }
        self.cursor.1 += 1;
        let (set_index, group) = self.cursor;
        let results = self.shared.aggregates.finalize_group(set_index, group, result_context);
        Ok(Some(OutputGroup { set_index, results, group, keys: &self.sets[set_index].keys }))
    }

    /// Removes the duplicates from the rows that the filters have spilled, and passes the rest to their sets.
    fn finish_distinct_filters(&mut self) -> Result<()> {
        let (shared, filters) = (&mut self.shared, &mut self.distinct_filters);
        let mut files = shared.executor.collect([]);
        for (index, filter) in filters.iter_mut().enumerate() {
            files.extend(filter.finish_input(shared).map(|file| (index, file)));
        }
        while let Some((index, file)) = files.pop() {
            self.metrics.disk_bytes += file.byte_count;
            self.metrics.pass_count += 1;
            filters[index].input_depth = file.depth;
            file.read_batches(shared.executor, |_, batch| {
                shared.abbreviate_group_keys(batch);
                distinct::consume_batch(&mut filters[index..=index], &mut self.sets, batch, shared)
            })?;
            files.extend(filters[index].finish_input(shared).map(|file| (index, file)));
        }
        Ok(())
    }

    fn finish_set(&mut self, set_index: usize) {
        for file in self.sets[set_index].finish_input(&mut self.shared) {
            self.metrics.disk_bytes += file.byte_count;
            self.has_spilled = true;
            self.spill_files.push((set_index, file));
        }
    }

    /// Every group in memory has been returned, so the file gets the whole budget.
    fn aggregate_spill_file(&mut self, set_index: usize, file: SpillFile<'q>) -> Result<()> {
        let shared = &mut self.shared;
        self.sets.iter_mut().filter(|set| set.keys.group_count() > 0).for_each(|set| set.restart(0, shared));
        let set = &mut self.sets[set_index];
        set.restart(file.depth, shared);
        file.read_batches(shared.executor, |kind, batch| {
            shared.prepare_batch(kind, batch)?;
            set.consume_batch(kind, batch, shared)
        })?;
        self.metrics.pass_count += 1;
        self.cursor = (set_index, NO_GROUP);
        self.finish_set(set_index);
        Ok(())
    }
}

impl BatchSink for HashAggregate<'_> {
    fn consume_batch(&mut self, batch: Batch) -> Result<()> {
        let (shared, sets) = (&mut self.shared, &mut self.sets);
        shared.prepare_batch(RecordKind::NEW_ROW, batch)?;
        sets.iter_mut().try_for_each(|set| set.consume_batch(RecordKind::NEW_ROW, batch, shared))?;
        let mut filters_by_aggregate = self.distinct_filters.chunks_mut(sets.len());
        filters_by_aggregate.try_for_each(|filters| distinct::consume_batch(filters, sets, batch, shared))
    }
}
