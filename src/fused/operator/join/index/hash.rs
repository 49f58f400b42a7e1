//! The index of an equality join. One integer key goes into an array if it can, and any other key into a hash table.

use pg_sketch_core::Result;
use pg_sketch_core::memory::{AllocVec, allocate_zeroed, get_grown_bytes};

use super::JoinIndex;
use super::chains::{Chain, ChainLinks};
use super::dense_keys::DenseKeys;
use crate::fused::batch::{BATCH_SIZE, Batch, BatchArray, Selection, dispatch_simd};
use crate::fused::hash::group_keys::{GroupKeys, NewGroups};
use crate::fused::hash::key_column::KeyColumn;
use crate::fused::hash::key_table::NO_GROUP;
use crate::fused::operator::join::build_rows::BuildRowIndex;
use crate::fused::operator::join::matches::MatchCollector;
use crate::pg::join_node::JoinNode;
use crate::pg::value::ValueType;

/// Zeroing this many entries of the array takes less time than the array saves on one row of either input.
const DENSE_ENTRIES_PER_ROW: f64 = 4.0;
const MIN_DENSE_LEN: usize = 4096;
/// The hash table doubles until it has this many keys, which show how much other memory each key needs.
const MIN_SAMPLED_KEY_COUNT: usize = 16_000;
/// Each time the table grows, every key is inserted again. That is not worth a smaller growth than this.
const MIN_GROWTH_FACTOR: f64 = 1.1;
/// The planner's row count is a sample's estimate, even for a whole table.
const ROW_ESTIMATE_MARGIN: f64 = 1.03;

pub struct HashIndex<'q> {
    key_columns: AllocVec<'q, KeyColumn<'q>>,
    dense_keys: Option<DenseKeys<'q>>,
    hashed_keys: GroupKeys<'q>,
    /// The chain of `NO_GROUP`, which is empty, and of each group of `hashed_keys`.
    hashed_chains: AllocVec<'q, Chain>,
    links: ChainLinks<'q>,
}

impl<'q> HashIndex<'q> {
    pub fn new(join: JoinNode<'q>, keeps_duplicates: bool, budget_bytes: usize) -> Self {
        let executor = join.node.executor();
        let key_columns = executor.collect(join.iter_hash_conditions().enumerate().map(|(index, condition)| {
            let key_type = condition.inner.get_result_type();
            // SAFETY: `operator` takes `key_type` on both sides, unless it is built in and needs no function call.
            unsafe { KeyColumn::with_collation(index, key_type, condition.collation, condition.operator, executor) }
        }));
        let key_types: Vec<_> =
            join.iter_hash_conditions().map(|condition| ValueType::from_expression(condition.inner)).collect();
        let key_indexes: Vec<_> = (0..key_types.len()).collect();

        let row_count = join.outer.plan().plan_rows + join.inner.plan().plan_rows;
        let useful_len = MIN_DENSE_LEN.saturating_add((DENSE_ENTRIES_PER_ROW * row_count) as usize);
        let max_dense_len = useful_len.min(budget_bytes * 2 / 3 / size_of::<Chain>());
        let has_one_integer_key = matches!(&key_columns[..], [key] if key.is_compared_by_bits());
        Self {
            dense_keys: has_one_integer_key.then(|| DenseKeys::new(max_dense_len, executor.allocator())),
            hashed_keys: GroupKeys::for_lookup(&key_indexes, &key_columns, &key_types, false, executor),
            hashed_chains: allocate_zeroed(1, executor.allocator()),
            links: ChainLinks::new(keeps_duplicates, executor.allocator()),
            key_columns,
        }
    }

    fn get_dense_bytes(&self) -> usize {
        self.dense_keys.as_ref().map_or(0, DenseKeys::len) * size_of::<Chain>()
    }

    /// Sets the chain of each row whose key is in the hash table. The chains of the other rows do not change.
    fn find_hashed_chains(&mut self, keys: Batch, chains: &mut BatchArray<Chain>) {
        self.hash_rows(keys);
        let mut groups = [NO_GROUP; BATCH_SIZE];
        let mut missed_rows = self.hashed_keys.probe_first_slots(&mut self.key_columns, keys, &mut groups);
        dispatch_simd(
            #[inline(always)]
            || {
                missed_rows.retain(
                    #[inline(always)]
                    |row| chains[row].is_empty() & self.hashed_keys.table().may_contain(row),
                )
            },
        );
        self.hashed_keys.intern(&mut self.key_columns, keys, &missed_rows, NewGroups::Reject, &mut groups);
        for (chain, &group) in chains.iter_mut().zip(&groups[..keys.row_count()]) {
            *chain = std::hint::select_unpredictable(group == NO_GROUP, *chain, self.hashed_chains[group as usize]);
        }
    }
}

impl JoinIndex for HashIndex<'_> {
    /// A row with a NULL key is left out, so that it matches nothing.
    fn insert_rows(&mut self, keys: Batch, build_rows: &[BuildRowIndex]) {
        let mut rows = Selection::from_row_count(keys.row_count());
        (0..keys.column_count()).for_each(|index| rows.remove_nulls(keys.get_column(index).vector()));
        if let Some(dense_keys) = &mut self.dense_keys {
            let values = &keys.get_column(0).vector().values;
            rows.retain(|row| {
                let chain = dense_keys.get_or_insert_chain(values[row] as i64);
                chain.map(|chain| self.links.push_row(chain, build_rows[row])).is_none()
            });
        }
        if rows.is_empty() {
            return;
        }
        self.hash_rows(keys);
        self.hashed_keys.table().prefetch_first_slots(keys.row_count());
        let mut groups = [NO_GROUP; BATCH_SIZE];
        self.hashed_keys.intern(&mut self.key_columns, keys, &rows, NewGroups::AddUpTo(BATCH_SIZE), &mut groups);
        self.hashed_chains.resize(1 + self.hashed_keys.group_count(), Chain::EMPTY);
        rows.iter().for_each(|row| self.links.push_row(&mut self.hashed_chains[groups[row] as usize], build_rows[row]));
    }

    /// Doubling would leave up to half of the budget unused, so a large table grows straight to the expected number of
    /// keys, or to the number that fits.
    fn reserve_rows(&mut self, expected_row_count: f64, row_bytes: usize, budget_bytes: usize) {
        let key_count = self.hashed_keys.group_count();
        if key_count < MIN_SAMPLED_KEY_COUNT || key_count + BATCH_SIZE <= self.hashed_keys.table().group_capacity() {
            return;
        }
        let available_bytes = budget_bytes.saturating_sub(self.get_dense_bytes()) as f64;
        let other_bytes = row_bytes + self.hashed_keys.get_context_bytes() + self.links.get_memory_bytes(BATCH_SIZE);
        let bytes_per_key =
            self.hashed_keys.get_min_group_bytes() + size_of::<Chain>() as f64 + other_bytes as f64 / key_count as f64;
        let expected_key_count = ROW_ESTIMATE_MARGIN * expected_row_count;
        let capacity = expected_key_count.max(2.0 * key_count as f64).min(available_bytes / bytes_per_key);
        if capacity >= MIN_GROWTH_FACTOR * key_count as f64 {
            self.hashed_keys.reserve_groups(capacity as usize, (available_bytes - capacity * bytes_per_key) as usize);
            self.hashed_chains.reserve_exact(capacity as usize - key_count);
        }
    }

    fn find_matches(&mut self, keys: Batch, matches: &mut MatchCollector) -> Result<()> {
        let mut chains = [Chain::EMPTY; BATCH_SIZE];
        self.dense_keys.iter().for_each(|dense_keys| dense_keys.find_chains(keys.get_column(0), &mut chains));
        if self.hashed_keys.group_count() > 0 {
            self.find_hashed_chains(keys, &mut chains);
        }
        let mut rows = Selection::from_row_count(keys.row_count());
        rows.retain(|row| !chains[row].is_empty());
        if self.links.is_empty() {
            return matches.add_candidates(&rows, |row| chains[row].get_only_row());
        }
        while !rows.is_empty() {
            matches.add_candidates(&rows, |row| self.links.pop_row(&mut chains[row]))?;
            rows.retain(|row| !chains[row].is_empty());
            matches.remove_finished_rows(&mut rows);
        }
        Ok(())
    }

    fn has_only_null_keys(&self) -> bool {
        self.dense_keys.as_ref().map_or(0, DenseKeys::len) + self.hashed_keys.group_count() == 0
    }

    fn hash_rows(&mut self, keys: Batch) -> &BatchArray<u64> {
        self.key_columns.iter_mut().for_each(|key| key.abbreviate_values(keys));
        self.hashed_keys.hash_batch(&self.key_columns, keys);
        self.hashed_keys.table().row_hashes()
    }

    fn hash_probed_rows(&mut self, keys: Batch) -> &BatchArray<u64> {
        let is_hashed = self.hashed_keys.group_count() > 0;
        if is_hashed { self.hashed_keys.table().row_hashes() } else { self.hash_rows(keys) }
    }

    fn get_memory_bytes(&self, new_row_count: usize) -> usize {
        self.get_dense_bytes()
            + self.hashed_keys.get_array_bytes(new_row_count)
            + self.hashed_keys.get_context_bytes()
            + get_grown_bytes(&self.hashed_chains, new_row_count)
            + self.links.get_memory_bytes(new_row_count)
    }

    fn get_bucket_count(&self) -> usize {
        self.dense_keys.as_ref().map_or(0, DenseKeys::len) + self.hashed_keys.table().slot_count()
    }

    fn clear(&mut self) {
        self.dense_keys.iter_mut().for_each(DenseKeys::clear);
        self.hashed_keys.clear();
        self.hashed_chains = allocate_zeroed(1, *self.hashed_chains.allocator());
        self.links.clear();
    }
}
