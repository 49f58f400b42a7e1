//! Finds the ranges that start at or before one value and end at or after another, in linear memory.
//!
//! The ranges are sorted by their lower bounds, so a binary search finds the last one that starts early enough. A search
//! then moves backward. From a range that ends too early, it jumps to the nearest one that ends later, so a wide range
//! does not make it visit all the narrow ones inside.

use std::hint::select_unpredictable;

use pg_sketch_core::memory::{AllocVec, AllocatorRef, get_grown_bytes};

use crate::fused::operator::join::build_rows::{BuildRowIndex, NULL_ROW};

/// The index of a range in sorted order, from 1.
pub type Position = u32;
/// The position of a sentinel that contains every value, at which each search ends.
pub const END_POSITION: Position = 0;

/// Both bounds are inclusive.
#[derive(Clone, Copy)]
pub struct BuildRange {
    pub lower: i64,
    pub upper: i64,
    pub build_row: BuildRowIndex,
    /// The nearest earlier range that has a greater upper bound.
    enclosing_position: Position,
}

pub struct SortedRanges<'q>(AllocVec<'q, BuildRange>);

impl<'q> SortedRanges<'q> {
    pub fn new(allocator: AllocatorRef<'q>) -> Self {
        let mut ranges = Self(AllocVec::new_in(allocator));
        ranges.push_range(i64::MIN, i64::MAX, NULL_ROW);
        ranges
    }

    /// `sort_ranges` must be called before the next search.
    pub fn push_range(&mut self, lower: i64, upper: i64, build_row: BuildRowIndex) {
        self.0.push(BuildRange { lower, upper, build_row, enclosing_position: END_POSITION });
    }

    pub fn sort_ranges(&mut self) {
        self.0[1..].sort_unstable_by_key(|range| (range.lower, range.upper));
        for index in 1..self.0.len() {
            let find_enclosing = |min_upper| self.skip_ended_ranges(index as Position - 1, min_upper);
            self.0[index].enclosing_position = self.0[index].upper.checked_add(1).map_or(END_POSITION, find_enclosing);
        }
    }

    #[inline(always)]
    pub fn get_range(&self, position: Position) -> BuildRange {
        self.0[position as usize]
    }

    /// Finds the last range whose lower bound is at most each of `values`. The searches advance together, so that their
    /// cache misses overlap.
    pub fn find_last_started(&self, values: &[u64], positions: &mut [Position]) {
        positions.fill(END_POSITION);
        let mut remaining_count = self.0.len() as Position;
        while remaining_count > 1 {
            let step = remaining_count / 2;
            for (position, &value) in positions.iter_mut().zip(values) {
                let has_started = self.get_range(*position + step).lower <= value as i64;
                *position = select_unpredictable(has_started, *position + step, *position);
            }
            remaining_count -= step;
        }
    }

    /// The last range at or before `position` whose upper bound is at least `value`.
    #[inline(always)]
    pub fn skip_ended_ranges(&self, mut position: Position, value: i64) -> Position {
        while self.get_range(position).upper < value {
            position = self.get_range(position).enclosing_position;
        }
        position
    }

    pub fn get_memory_bytes(&self, new_range_count: usize) -> usize {
        get_grown_bytes(&self.0, new_range_count)
    }

    pub fn clear(&mut self) {
        *self = Self::new(*self.0.allocator());
    }
}
