//! Joins batches of probe rows to the stored rows of a build input.
//!
//! `index` finds the candidate pairs, `matches` filters them and applies the join type, and `overflow` spills what does
//! not fit in memory. Each spilled partition is then joined in a pass of its own, which can spill again.

mod build_rows;
mod description;
mod index;
mod input;
mod matches;
mod overflow;
mod pairs;

use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocVec;

pub use self::description::JoinDescription;
use self::index::{BoxedIndex, create_index};
use self::input::{JoinInput, KeyedBatch};
use self::matches::{JoinOutput, MatchCollector};
use self::overflow::{JoinFile, JoinSchema, Overflow, RecordKind, SpilledPartition};
use super::spill::SpillBudget;
use crate::fused::batch::{BATCH_SIZE, Batch, BatchSink, Selection};
use crate::pg::executor::{ExecutorContext, get_hash_memory_bytes};
use crate::pg::join_node::HashUsage;

/// Receives every batch of the build input, and then every batch of the probe input.
pub struct Join<'q> {
    build_input: JoinInput<'q>,
    probe_input: JoinInput<'q>,
    pass: JoinPass<'q>,
    /// The partitions that have not been joined yet.
    partitions: AllocVec<'q, SpilledPartition<'q>>,
    pass_count: usize,
}

/// Joins the build rows that fit in memory, and spills the rest with the probe rows that may match them.
struct JoinPass<'q> {
    index: BoxedIndex<'q>,
    output: JoinOutput<'q>,
    /// `Some` once the memory is full.
    overflow: Option<Overflow<'q>>,
    is_probing: bool,
    /// The number of times that the input of this pass has been spilled.
    depth: u32,
    /// The planner's estimate for the whole build input.
    expected_row_count: f64,
    budget: SpillBudget,
    peak_bytes: usize,
    peak_bucket_count: usize,
    schema: JoinSchema<'q>,
    executor: ExecutorContext<'q>,
}

impl<'q> Join<'q> {
    /// Sets up the subplans of the join's expressions again, in place of those that PostgreSQL set up.
    pub fn new(description: &JoinDescription<'q>) -> Self {
        let (executor, budget) = (description.join.node.executor(), SpillBudget::new(get_hash_memory_bytes(), 1));
        description.join.node.clear_subplans();
        let plan = create_index(description, Overflow::get_table_bytes(budget));
        // SAFETY: `create_index` takes every expression of `plan` from the join, and each key reads only its own side.
        let (build_input, probe_input, output) = unsafe {
            (
                JoinInput::new(description.join.node, description.build, &plan.build_keys),
                JoinInput::new(description.join.node, description.probe, &plan.probe_keys),
                JoinOutput::new(description, &plan.remaining_filters),
            )
        };
        let pass = JoinPass {
            index: plan.index,
            output,
            overflow: None,
            is_probing: false,
            depth: 0,
            expected_row_count: description.build.child.plan().plan_rows,
            budget,
            peak_bytes: 0,
            peak_bucket_count: 0,
            schema: JoinSchema::new(description),
            executor,
        };
        Self { build_input, probe_input, pass, partitions: executor.collect([]), pass_count: 0 }
    }

    pub fn consume_build_batch(&mut self, batch: Batch) -> Result<()> {
        self.build_input.evaluate_keys(batch, |batch| {
            self.pass.insert_or_spill_build_rows(batch);
            Ok(())
        })
    }

    /// Whether no probe row can be in the result.
    pub fn rejects_all_probe_rows(&self) -> bool {
        let JoinPass { index, output, overflow, .. } = &self.pass;
        let has_candidates = !output.build_rows.is_empty() && (overflow.is_some() || !index.has_only_null_keys());
        !has_candidates && !output.kind.preserves_probe_rows
    }

    pub fn consume_probe_batch(&mut self, batch: Batch, sink: &mut dyn BatchSink) -> Result<()> {
        // PostgreSQL evaluates no probe key in this case, and a key can raise an error.
        if self.rejects_all_probe_rows() {
            return Ok(());
        }
        self.probe_input.evaluate_keys(batch, |batch| self.pass.probe_rows(batch, false, sink))
    }

    /// Passes the remaining rows to `sink`. Returns whether the build input is still in memory for another scan.
    pub fn finish_scan(&mut self, sink: &mut dyn BatchSink) -> Result<bool> {
        let has_spilled = self.pass.overflow.is_some();
        self.pass_count = 0;
        self.finish_pass(sink)?;
        while let Some(SpilledPartition { build, probe }) = self.partitions.pop() {
            self.pass.restart(build.as_ref().map_or(0, |file| file.depth));
            if let Some(file) = build {
                self.read_build_file(file)?;
            }
            if let Some(file) = probe {
                file.read_batches(self.pass.executor, |kind, batch| {
                    let is_matched = kind == RecordKind::Probe { is_matched: true };
                    self.probe_input.evaluate_keys(batch, |batch| self.pass.probe_rows(batch, is_matched, sink))
                })?;
            }
            self.finish_pass(sink)?;
        }
        self.build_input.end_scan();
        self.probe_input.end_scan();
        self.pass.output.end_scan(sink)?;
        Ok(!has_spilled)
    }

    pub fn clear_build_rows(&mut self) {
        self.pass.restart(0);
    }

    pub fn get_usage(&self) -> HashUsage {
        let JoinPass { peak_bucket_count: bucket_count, peak_bytes, .. } = self.pass;
        HashUsage { bucket_count, batch_count: self.pass_count, peak_bytes }
    }

    fn finish_pass(&mut self, sink: &mut dyn BatchSink) -> Result<()> {
        let pass = &mut self.pass;
        self.pass_count += 1;
        pass.output.push_unmatched_build_rows(sink)?;
        let kind = pass.output.kind;
        let can_have_result = |partition: &SpilledPartition| match (&partition.build, &partition.probe) {
            (Some(_), Some(_)) => true,
            (Some(_), None) => kind.preserves_build_rows,
            (None, Some(_)) => kind.preserves_probe_rows,
            (None, None) => false,
        };
        self.partitions.extend(pass.overflow.take().into_iter().flat_map(Overflow::finish).filter(can_have_result));
        Ok(())
    }

    fn read_build_file(&mut self, mut file: JoinFile<'q>) -> Result<()> {
        let JoinPass { budget, schema, executor, .. } = self.pass;
        let Some(hash) = file.common_hash else {
            return file.read_batches(executor, |_, batch| self.consume_build_batch(batch));
        };
        let is_exhausted = file.read_batches_while(executor, |_, batch| {
            self.build_input.evaluate_keys(batch, |batch| {
                self.pass.insert_build_rows(batch);
                Ok(())
            })?;
            Ok(!self.pass.is_memory_full())
        })?;
        if !is_exhausted {
            self.pass.overflow = Some(Overflow::from_unread_file(file, hash, budget, schema, executor));
        }
        Ok(())
    }
}

impl JoinPass<'_> {
    fn restart(&mut self, depth: u32) {
        self.index.clear();
        self.output.build_rows.clear();
        (self.is_probing, self.depth) = (false, depth);
    }

    /// The memory is measured after the batch, so every pass stores some rows.
    fn insert_or_spill_build_rows(&mut self, batch: KeyedBatch) {
        if let Some(overflow) = &mut self.overflow {
            return overflow.spill_build_rows(batch.columns, self.index.hash_rows(batch.keys));
        }
        self.insert_build_rows(batch);
        if self.is_memory_full() {
            self.overflow = Some(Overflow::new(self.budget, self.depth, self.schema, self.executor));
        }
    }

    fn insert_build_rows(&mut self, batch: KeyedBatch) {
        let row_indexes = &mut [0; BATCH_SIZE][..batch.row_count()];
        self.output.build_rows.insert_rows(batch.columns, row_indexes);
        self.index.insert_rows(batch.keys, row_indexes);
        let expected_row_count = if self.depth == 0 { self.expected_row_count } else { 0.0 };
        let row_bytes = self.output.build_rows.get_memory_bytes(BATCH_SIZE);
        self.index.reserve_rows(expected_row_count, row_bytes, Overflow::get_table_bytes(self.budget));
        self.peak_bytes = self.peak_bytes.max(self.get_memory_bytes(0));
        self.peak_bucket_count = self.peak_bucket_count.max(self.index.get_bucket_count());
    }

    /// Whether another batch could exceed the budget.
    fn is_memory_full(&self) -> bool {
        self.get_memory_bytes(BATCH_SIZE) > Overflow::get_table_bytes(self.budget)
    }

    fn get_memory_bytes(&self, new_row_count: usize) -> usize {
        self.index.get_memory_bytes(new_row_count) + self.output.build_rows.get_memory_bytes(new_row_count)
    }

    /// `is_matched` is whether the rows have matched a build row in an earlier pass.
    fn probe_rows(&mut self, batch: KeyedBatch, is_matched: bool, sink: &mut dyn BatchSink) -> Result<()> {
        if !std::mem::replace(&mut self.is_probing, true) {
            self.index.finish_build();
        }
        let kind = self.output.kind;
        let mut matches = MatchCollector::new(&mut self.output, batch.columns, sink);
        self.index.find_matches(batch.keys, &mut matches)?;
        matches.filter_pairs()?;

        // The rows that no later pass sees.
        let mut final_rows = Selection::from_row_count(batch.row_count());
        if let Some(overflow) = &mut self.overflow {
            let hashes = self.index.hash_probed_rows(batch.keys);
            let may_be_spilled = overflow.probe_filter(&hashes[..batch.row_count()]);
            let mut deferred_rows = final_rows.clone();
            deferred_rows.retain(|row| may_be_spilled[row]);
            matches.remove_finished_rows(&mut deferred_rows);
            for has_match in [false, true] {
                let mut rows = deferred_rows.clone();
                rows.retain(|row| (kind.preserves_probe_rows & (is_matched | matches.is_matched(row))) == has_match);
                if !rows.is_empty() {
                    overflow.spill_probe_rows(batch.columns, rows.iter(), has_match, hashes);
                }
            }
            final_rows.retain(|row| !may_be_spilled[row]);
        }
        if kind.preserves_probe_rows && !is_matched {
            matches.add_unmatched_rows(final_rows)?;
        }
        matches.flush()
    }
}
