//! The index of a nested loop whose join filters bound a probe key by the values of the build row.
//!
//! The two bounds can apply to different keys, as in a test for overlapping periods.

use allocator_api2::unsize_box;
use pg_sketch_core::Result;
use pg_sketch_core::memory::{AllocBox, AllocatorRef};

use super::range_conditions::{RangeCondition, RangeOperand, select_bounds};
use super::sorted_ranges::{END_POSITION, Position, SortedRanges};
use super::{IndexPlan, JoinIndex};
use crate::fused::batch::{BATCH_SIZE, Batch, Selection, Vector, dispatch_simd};
use crate::fused::expr::TimeConverter;
use crate::fused::hash::comparison::Comparison;
use crate::fused::operator::join::build_rows::BuildRowIndex;
use crate::fused::operator::join::description::{JoinDescription, ReturnedMatches};
use crate::fused::operator::join::matches::MatchCollector;
use crate::pg::node::Node;
use crate::pg::plan_node::PlanNode;

/// A batch is searched row by row once this many ranges have each matched under a quarter of its rows.
const MAX_SPARSE_RANGE_COUNT: usize = 3;

pub struct RangeIndex<'q> {
    node: PlanNode<'q>,
    /// At least one of the two bounds is `Some`.
    lower: Option<Bound<'q>>,
    upper: Option<Bound<'q>>,
    ranges: SortedRanges<'q>,
    /// Includes the rows that have no range because they can match nothing.
    build_row_count: usize,
    stops_at_first_match: bool,
}

struct Bound<'q> {
    probe_key: RangeKey<'q>,
    build_key: RangeKey<'q>,
    /// Adding this to the build key gives the inclusive bound.
    inclusive_offset: i128,
}

struct RangeKey<'q> {
    column_index: usize,
    /// For a time that is compared with one of another type. The vector holds the converted batch.
    conversion: Option<(TimeConverter<'q>, Vector)>,
}

impl<'q> RangeIndex<'q> {
    /// `None` if the index can apply no join filter.
    pub fn create_plan(description: &JoinDescription<'q>) -> Option<IndexPlan<'q>> {
        let conditions = Some(select_bounds(description)).filter(|bounds| bounds.iter().any(Option::is_some))?;
        let (node, mut build_keys, mut probe_keys) = (description.join.node, Vec::new(), Vec::new());
        let allocator = node.executor().allocator();
        let mut create_bound = |condition: RangeCondition<'q>| Bound {
            probe_key: RangeKey::new(condition.probe, &mut probe_keys, allocator),
            build_key: RangeKey::new(condition.build, &mut build_keys, allocator),
            inclusive_offset: condition.offset
                + match condition.comparison {
                    Comparison::Greater => 1,
                    Comparison::Less => -1,
                    _ => 0,
                },
        };
        let [lower, upper] = conditions.map(|condition| condition.map(&mut create_bound));
        let stops_at_first_match = description.kind.returned_matches != ReturnedMatches::All;
        let ranges = SortedRanges::new(allocator);
        let index = Self { node, lower, upper, ranges, build_row_count: 0, stops_at_first_match };

        let is_applied = |index| conditions.iter().flatten().any(|condition| condition.filter_index == index);
        let filters = description.join.iter_join_filters().enumerate();
        let remaining_filters = filters.filter_map(|(index, filter)| (!is_applied(index)).then_some(filter)).collect();
        Some(IndexPlan {
            index: unsize_box!(AllocBox::new_in(index, allocator)),
            build_keys,
            probe_keys,
            remaining_filters,
        })
    }
}

impl<'q> RangeKey<'q> {
    /// Appends the operand's expression to `keys`, unless `keys` has it.
    fn new(operand: RangeOperand<'q>, keys: &mut Vec<Node<'q>>, allocator: AllocatorRef<'q>) -> Self {
        let column_index = keys.iter().position(|key| key.is_equal_to(operand.expression)).unwrap_or_else(|| {
            keys.push(operand.expression);
            keys.len() - 1
        });
        let conversion =
            operand.conversion.map(|conversion| (TimeConverter::new(conversion, allocator), Vector::new()));
        Self { column_index, conversion }
    }

    fn read_values<'b>(&'b mut self, keys: Batch<'b>) -> &'b Vector {
        let input = keys.get_column(self.column_index).vector();
        let Some((converter, output)) = &mut self.conversion else { return input };
        converter.convert_vector(input, keys.row_count(), output);
        output
    }
}

impl JoinIndex for RangeIndex<'_> {
    fn insert_rows(&mut self, keys: Batch, build_rows: &[BuildRowIndex]) {
        self.build_row_count += build_rows.len();
        let [lower, upper] = [&mut self.lower, &mut self.upper]
            .map(|bound| bound.as_mut().map(|bound| (bound.build_key.read_values(keys), bound.inclusive_offset)));
        for (row, &build_row) in build_rows.iter().enumerate() {
            let read_bound = |bound: Option<(&Vector, i128)>, default: i64| match bound {
                Some((values, offset)) => Some(i128::from(values.get_bits(row)?.cast_signed()) + offset),
                None => Some(default.into()),
            };
            // No key is within a NULL bound, or beyond the last integer.
            let lower = read_bound(lower, i64::MIN).and_then(|lower| lower.max(i64::MIN.into()).try_into().ok());
            let upper = read_bound(upper, i64::MAX).and_then(|upper| upper.min(i64::MAX.into()).try_into().ok());
            if let Some((lower, upper)) = lower.zip(upper) {
                self.ranges.push_range(lower, upper, build_row);
            }
        }
    }

    fn finish_build(&mut self) {
        self.ranges.sort_ranges();
    }

    fn find_matches(&mut self, keys: Batch, matches: &mut MatchCollector) -> Result<()> {
        let [lower, upper] = [&mut self.lower, &mut self.upper]
            .map(|bound| bound.as_mut().map(|bound| bound.probe_key.read_values(keys)));
        // Every value satisfies a missing bound, so the other bound's key can stand in.
        let (lower_keys, upper_keys) = lower.or(upper).zip(upper.or(lower)).expect("the index has a bound");
        let mut search = RangeSearch {
            ranges: &self.ranges,
            lower_keys,
            upper_keys,
            rows: Selection::from_row_count(keys.row_count()),
            stops_at_first_match: self.stops_at_first_match,
            retained_pair_count: 0,
        };
        search.rows.remove_nulls(lower_keys);
        search.rows.remove_nulls(upper_keys);
        let position = search.match_by_range(matches)?;
        search.match_by_row(position, matches)?;
        let removed_count = keys.row_count() * self.build_row_count - search.retained_pair_count;
        self.node.get_instrumentation().inspect(|instrumentation| instrumentation.add_prefiltered_rows(removed_count));
        Ok(())
    }

    fn get_memory_bytes(&self, new_row_count: usize) -> usize {
        self.ranges.get_memory_bytes(new_row_count)
    }

    fn clear(&mut self) {
        self.ranges.clear();
        self.build_row_count = 0;
        let bounds = self.lower.iter_mut().chain(&mut self.upper);
        let keys = bounds.flat_map(|bound| [&mut bound.probe_key, &mut bound.build_key]);
        keys.filter_map(|key| key.conversion.as_mut()).for_each(|(converter, _)| converter.clear_cache());
    }
}

/// The search for the matches of one probe batch.
struct RangeSearch<'s, 'q> {
    ranges: &'s SortedRanges<'q>,
    /// The keys that are compared with the lower bounds, and with the upper bounds.
    lower_keys: &'s Vector,
    upper_keys: &'s Vector,
    /// The rows that can have further matches.
    rows: Selection,
    stops_at_first_match: bool,
    /// The pairs that the bounds have not removed: the candidates, and those that follow a semi join's first match.
    retained_pair_count: usize,
}

impl RangeSearch<'_, '_> {
    /// Pairs the batch with one range at a time, which is fastest when its keys are close together, as in a table in time
    /// order. Returns the last position that is left for `match_by_row`.
    fn match_by_range(&mut self, matches: &mut MatchCollector) -> Result<Position> {
        let (lower_keys, upper_keys) = (self.lower_keys, self.upper_keys);
        let (min_lower_key, max_lower_key) = find_extremes(lower_keys, &self.rows);
        let (min_upper_key, max_upper_key) = if std::ptr::eq(lower_keys, upper_keys) {
            (min_lower_key, max_lower_key)
        } else {
            find_extremes(upper_keys, &self.rows)
        };
        let (mut position, mut sparse_range_count) = (END_POSITION, 0);
        self.ranges.find_last_started(&[max_lower_key as u64], std::slice::from_mut(&mut position));
        loop {
            position = self.ranges.skip_ended_ranges(position, min_upper_key);
            if position == END_POSITION || self.rows.is_empty() || sparse_range_count == MAX_SPARSE_RANGE_COUNT {
                return Ok(position);
            }
            let (range, mut matched_rows) = (self.ranges.get_range(position), self.rows.clone());
            if range.lower > min_lower_key || range.upper < max_upper_key {
                matched_rows.retain(|row| {
                    (range.lower <= lower_keys.values[row] as i64) & (upper_keys.values[row] as i64 <= range.upper)
                });
                sparse_range_count += usize::from(4 * matched_rows.len() < self.rows.len());
            }
            matches.add_candidates(&matched_rows, |_| range.build_row)?;
            self.retained_pair_count += matched_rows.len();
            position -= 1;
            self.remove_finished_rows(matches, |_| position);
        }
    }

    /// Pairs each row with its next range in each round, from `last_position` backward.
    fn match_by_row(&mut self, last_position: Position, matches: &mut MatchCollector) -> Result<()> {
        let Some(last_row) = self.rows.iter().next_back().filter(|_| last_position != END_POSITION) else {
            return Ok(());
        };
        let (ranges, upper_keys, mut positions) = (self.ranges, self.upper_keys, [END_POSITION; BATCH_SIZE]);
        ranges.find_last_started(&self.lower_keys.values, &mut positions[..=last_row]);
        positions.iter_mut().for_each(|position| *position = last_position.min(*position));
        while !self.rows.is_empty() {
            self.rows.retain(|row| {
                positions[row] = ranges.skip_ended_ranges(positions[row], upper_keys.values[row] as i64);
                positions[row] != END_POSITION
            });
            matches.add_candidates(&self.rows, |row| {
                positions[row] -= 1;
                ranges.get_range(positions[row] + 1).build_row
            })?;
            self.retained_pair_count += self.rows.len();
            self.remove_finished_rows(matches, |row| positions[row]);
        }
        Ok(())
    }

    /// `get_position` returns the last range that has not been compared with a row.
    #[inline(always)]
    fn remove_finished_rows(&mut self, matches: &MatchCollector, get_position: impl Fn(usize) -> Position) {
        if self.stops_at_first_match {
            let count_pairs = |rows: &Selection| rows.iter().map(|row| get_position(row) as usize).sum::<usize>();
            self.retained_pair_count += count_pairs(&self.rows);
            matches.remove_finished_rows(&mut self.rows);
            self.retained_pair_count -= count_pairs(&self.rows);
        }
    }
}

/// The least and the greatest of `rows` of `keys`.
fn find_extremes(keys: &Vector, rows: &Selection) -> (i64, i64) {
    let mut values = [0; BATCH_SIZE];
    let values = &mut values[..rows.len()];
    keys.gather_values(rows, values);
    dispatch_simd(
        #[inline(always)]
        || {
            values
                .iter()
                .fold((i64::MAX, i64::MIN), |(min, max), &value| (min.min(value as i64), max.max(value as i64)))
        },
    )
}
