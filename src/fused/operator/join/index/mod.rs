//! Indexes, which find the build rows that a probe row can match.

mod chains;
mod dense_keys;
mod hash;
mod nested_loop;
mod range;
mod range_conditions;
mod sorted_ranges;

use allocator_api2::unsize_box;
use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocBox;

use self::hash::HashIndex;
use self::nested_loop::NestedLoopIndex;
use self::range::RangeIndex;
use super::build_rows::BuildRowIndex;
use super::description::{JoinDescription, ReturnedMatches};
use super::matches::MatchCollector;
use crate::fused::batch::{Batch, BatchArray};
use crate::pg::node::Node;

pub type BoxedIndex<'q> = AllocBox<'q, dyn JoinIndex + 'q>;

/// The columns of each `keys` batch are the build keys or the probe keys of the [`IndexPlan`].
pub trait JoinIndex {
    /// `build_rows` has the stored row of each row of `keys`.
    fn insert_rows(&mut self, keys: Batch, build_rows: &[BuildRowIndex]);

    /// Lets the index grow ahead of the next batch. The stored rows take `row_bytes` of `budget_bytes` so far.
    fn reserve_rows(&mut self, _expected_row_count: f64, _row_bytes: usize, _budget_bytes: usize) {}

    /// This follows the last `insert_rows`, and precedes the first `find_matches`.
    fn finish_build(&mut self) {}

    /// Passes each pair that satisfies the conditions of the index to `matches`, once.
    fn find_matches(&mut self, keys: Batch, matches: &mut MatchCollector) -> Result<()>;

    /// Whether every inserted row is known to have a NULL key.
    fn has_only_null_keys(&self) -> bool {
        false
    }

    /// A hash of each row, which is the same for a build row and a probe row that match.
    fn hash_rows(&mut self, _keys: Batch) -> &BatchArray<u64> {
        &[0; _]
    }

    /// As `hash_rows`, for the batch that was last passed to `find_matches`.
    fn hash_probed_rows(&mut self, keys: Batch) -> &BatchArray<u64> {
        self.hash_rows(keys)
    }

    /// The memory in use once `new_row_count` more rows are inserted.
    fn get_memory_bytes(&self, new_row_count: usize) -> usize;

    fn get_bucket_count(&self) -> usize {
        1
    }

    /// Removes every row, and frees its memory.
    fn clear(&mut self);
}

/// An empty index, and how it divides the conditions of a join.
pub struct IndexPlan<'q> {
    pub index: BoxedIndex<'q>,
    /// Expressions of the join that read only the build side.
    pub build_keys: Vec<Node<'q>>,
    /// Expressions of the join that read only the probe side.
    pub probe_keys: Vec<Node<'q>>,
    /// The join filters that the index does not apply.
    pub remaining_filters: Vec<Node<'q>>,
}

pub fn create_index<'q>(description: &JoinDescription<'q>, budget_bytes: usize) -> IndexPlan<'q> {
    let (join, allocator) = (description.join, description.join.node.executor().allocator());
    if !join.is_hash_join()
        && let Some(plan) = RangeIndex::create_plan(description)
    {
        return plan;
    }
    let remaining_filters: Vec<_> = join.iter_join_filters().collect();
    // Without a filter, the first row of a key decides a semi or an anti join.
    let keeps_duplicates = description.kind.returned_matches == ReturnedMatches::All || !remaining_filters.is_empty();
    let index: BoxedIndex = if join.is_hash_join() {
        unsize_box!(AllocBox::new_in(HashIndex::new(join, keeps_duplicates, budget_bytes), allocator))
    } else {
        unsize_box!(AllocBox::new_in(NestedLoopIndex::new(allocator), allocator))
    };
    let (build_keys, probe_keys) =
        join.iter_hash_conditions().map(|condition| (condition.inner, condition.outer)).unzip();
    IndexPlan { index, build_keys, probe_keys, remaining_filters }
}
