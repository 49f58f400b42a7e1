//! The index of a join that has no usable condition, in which every build row is a candidate for every probe row.

use pg_sketch_core::Result;
use pg_sketch_core::memory::{AllocVec, AllocatorRef, get_grown_bytes};

use super::JoinIndex;
use crate::fused::batch::{Batch, Selection};
use crate::fused::operator::join::build_rows::BuildRowIndex;
use crate::fused::operator::join::matches::MatchCollector;

pub struct NestedLoopIndex<'q> {
    build_rows: AllocVec<'q, BuildRowIndex>,
}

impl<'q> NestedLoopIndex<'q> {
    pub fn new(allocator: AllocatorRef<'q>) -> Self {
        Self { build_rows: AllocVec::new_in(allocator) }
    }
}

impl JoinIndex for NestedLoopIndex<'_> {
    fn insert_rows(&mut self, _keys: Batch, build_rows: &[BuildRowIndex]) {
        self.build_rows.extend_from_slice(build_rows);
    }

    /// The pairs of one build row are consecutive, so the join's expressions see the same build values in a whole batch.
    fn find_matches(&mut self, keys: Batch, matches: &mut MatchCollector) -> Result<()> {
        let mut probe_rows = Selection::from_row_count(keys.row_count());
        for &build_row in &self.build_rows {
            matches.add_candidates(&probe_rows, |_| build_row)?;
            matches.remove_finished_rows(&mut probe_rows);
            if probe_rows.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn get_memory_bytes(&self, new_row_count: usize) -> usize {
        get_grown_bytes(&self.build_rows, new_row_count)
    }

    fn clear(&mut self) {
        *self = Self::new(*self.build_rows.allocator());
    }
}
