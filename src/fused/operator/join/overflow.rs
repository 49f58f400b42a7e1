//! The build rows that do not fit in memory, and the probe rows that may match them.
//!
//! Both are partitioned by the hash of their keys. A small Bloom filter of the spilled keys keeps most other probe rows
//! out of the files.

use pg_sketch_core::memory::{AllocVec, allocate_zeroed};

use super::description::{JoinDescription, JoinSide};
use crate::fused::batch::{Batch, BatchArray, ColumnMapping};
use crate::fused::operator::spill::{SpillBudget, SpillFile, SpillSchema, Spiller};
use crate::pg::executor::ExecutorContext;

/// The filter takes at most this fraction of the budget.
const FILTER_BUDGET_DIVISOR: usize = 8;
/// With at least four bytes for each row, this keeps the number of rows in memory below 2^31.
const MAX_TABLE_BYTES: usize = u32::MAX as usize;

#[derive(Clone, Copy, PartialEq)]
pub enum RecordKind {
    Build,
    Probe { is_matched: bool },
}

#[derive(Clone, Copy)]
pub struct JoinSchema<'q> {
    build_columns: &'q [ColumnMapping],
    probe_columns: &'q [ColumnMapping],
}

impl<'q> JoinSchema<'q> {
    pub fn new(description: &JoinDescription<'q>) -> Self {
        let executor = description.join.node.executor();
        let map_columns =
            |side: JoinSide<'q>| &*executor.collect(ColumnMapping::map_in_order(side.iter_column_types())).leak();
        Self { build_columns: map_columns(description.build), probe_columns: map_columns(description.probe) }
    }
}

impl<'q> SpillSchema<'q> for JoinSchema<'q> {
    type Kind = RecordKind;

    fn get_columns(self, kind: RecordKind) -> &'q [ColumnMapping] {
        if kind == RecordKind::Build { self.build_columns } else { self.probe_columns }
    }

    fn encode_kind(kind: RecordKind) -> usize {
        match kind {
            RecordKind::Build => 0,
            RecordKind::Probe { is_matched } => 1 + usize::from(is_matched),
        }
    }

    fn decode_kind(code: usize) -> RecordKind {
        if code == 0 { RecordKind::Build } else { RecordKind::Probe { is_matched: code == 2 } }
    }
}

pub type JoinFile<'q> = SpillFile<'q, JoinSchema<'q>>;

/// The input of a later pass.
#[derive(Default)]
pub struct SpilledPartition<'q> {
    pub build: Option<JoinFile<'q>>,
    pub probe: Option<JoinFile<'q>>,
}

pub struct Overflow<'q> {
    build_spiller: Spiller<'q, JoinSchema<'q>>,
    /// The rest of an input whose rows all have one hash. Spilling those again would only copy them.
    unread_build_file: Option<JoinFile<'q>>,
    probe_spiller: Spiller<'q, JoinSchema<'q>>,
    partition_count: usize,
    /// A hash sets two bits in one word. The number of words is a power of two.
    filter_words: AllocVec<'q, u64>,
}

fn get_filter_bytes(budget: SpillBudget) -> usize {
    1 << (budget.limit_bytes / FILTER_BUDGET_DIVISOR).ilog2()
}

impl<'q> Overflow<'q> {
    /// The part of `budget` that is left for the stored rows and their index.
    pub fn get_table_bytes(budget: SpillBudget) -> usize {
        (budget.limit_bytes - get_filter_bytes(budget)).min(MAX_TABLE_BYTES)
    }

    pub fn new(budget: SpillBudget, depth: u32, schema: JoinSchema<'q>, executor: ExecutorContext<'q>) -> Self {
        let word_count = get_filter_bytes(budget) / size_of::<u64>();
        Self {
            build_spiller: Spiller::new(budget.partition_count, depth, schema, executor),
            unread_build_file: None,
            probe_spiller: Spiller::new(budget.partition_count, depth, schema, executor),
            partition_count: budget.partition_count,
            filter_words: allocate_zeroed(word_count, executor.allocator()),
        }
    }

    /// For a pass that has read only part of `build_file`, whose rows all have `hash`.
    pub fn from_unread_file(
        build_file: JoinFile<'q>,
        hash: u64,
        budget: SpillBudget,
        schema: JoinSchema<'q>,
        executor: ExecutorContext<'q>,
    ) -> Self {
        let mut overflow = Self::new(SpillBudget { partition_count: 1, ..budget }, 0, schema, executor);
        overflow.insert_hash(hash);
        Self { unread_build_file: Some(build_file), ..overflow }
    }

    pub fn spill_build_rows(&mut self, batch: Batch, hashes: &BatchArray<u64>) {
        hashes[..batch.row_count()].iter().for_each(|&hash| self.insert_hash(hash));
        self.build_spiller.spill_rows(RecordKind::Build, batch, 0..batch.row_count(), hashes);
    }

    /// For each of `hashes`, whether a spilled build row may have a key with that hash.
    pub fn probe_filter(&self, hashes: &[u64]) -> BatchArray<bool> {
        let mut results = [false; _];
        for (result, &hash) in results.iter_mut().zip(hashes) {
            let (word_index, bits) = self.locate_bits(hash);
            *result = self.filter_words[word_index] & bits == bits;
        }
        results
    }

    pub fn spill_probe_rows(
        &mut self,
        batch: Batch,
        rows: impl Iterator<Item = usize>,
        is_matched: bool,
        hashes: &BatchArray<u64>,
    ) {
        self.probe_spiller.spill_rows(RecordKind::Probe { is_matched }, batch, rows, hashes);
    }

    pub fn finish(self) -> impl Iterator<Item = SpilledPartition<'q>> {
        let mut partitions = AllocVec::new_in(*self.filter_words.allocator());
        partitions.resize_with(self.partition_count, SpilledPartition::default);
        partitions[0].build = self.unread_build_file;
        for file in self.build_spiller.finish() {
            let partition = &mut partitions[file.partition_index];
            partition.build = Some(file);
        }
        for file in self.probe_spiller.finish() {
            let partition = &mut partitions[file.partition_index];
            partition.probe = Some(file);
        }
        partitions.into_iter()
    }

    #[inline(always)]
    fn insert_hash(&mut self, hash: u64) {
        let (word_index, bits) = self.locate_bits(hash);
        self.filter_words[word_index] |= bits;
    }

    #[inline(always)]
    fn locate_bits(&self, hash: u64) -> (usize, u64) {
        (hash as usize & (self.filter_words.len() - 1), 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
    }
}
