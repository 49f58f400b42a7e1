//! Turns the candidate pairs of an index into the rows of a join.

use pg_sketch_core::Result;
use pg_sketch_core::memory::{AllocVec, grow_zeroed};

use super::build_rows::{BuildRowIndex, BuildRows, NULL_ROW};
use super::description::{JoinDescription, JoinKind, ReturnedMatches};
use super::pairs::{JoinedRows, PairSlots, RowPairs};
use crate::fused::batch::{BATCH_SIZE, Batch, BatchArray, BatchSink, Selection};
use crate::fused::operator::filter_project::FilterProject;
use crate::pg::check_interrupts;
use crate::pg::node::Node;
use crate::pg::virtual_slot::VirtualSlot;

/// What a join needs to compute its rows from pairs.
pub struct JoinOutput<'q> {
    pub kind: JoinKind,
    pub build_rows: BuildRows<'q>,
    /// Whether each build row has matched, if the join preserves the others. A missing entry is false.
    matched_build_rows: AllocVec<'q, bool>,
    operator: FilterProject<'q>,
    slots: PairSlots<'q>,
}

impl<'q> JoinOutput<'q> {
    /// # Safety
    /// `join_filters` are conditions in the plan of the join.
    pub unsafe fn new(description: &JoinDescription<'q>, join_filters: &[Node<'q>]) -> Self {
        let JoinDescription { kind, build, probe, .. } = *description;
        let (node, executor) = (description.join.node, description.join.node.executor());
        let expressions = join_filters.iter().copied().chain(description.iter_result_expressions());
        let read_columns = build.collect_read_columns(expressions);
        let stored_columns = build.iter_column_types().enumerate().filter(|(index, _)| read_columns.contains(index));
        Self {
            kind,
            build_rows: BuildRows::new(stored_columns, !kind.preserves_build_rows, executor),
            matched_build_rows: executor.collect([]),
            // SAFETY: the caller passes conditions of `node`.
            operator: unsafe {
                FilterProject::compile_with_prefilter(node, vec![probe.get_schema(), build.get_schema()], join_filters)
            },
            slots: PairSlots {
                node,
                probe: VirtualSlot::from_output_of(probe.child, probe.varno),
                build: VirtualSlot::from_output_of(build.child, build.varno),
            },
        }
    }

    /// This follows the last probe batch of a pass.
    pub fn push_unmatched_build_rows(&mut self, sink: &mut dyn BatchSink) -> Result<()> {
        if !self.kind.preserves_build_rows {
            return Ok(());
        }
        let end_index = 1 + self.build_rows.row_count();
        for first_index in (1..end_index).step_by(BATCH_SIZE) {
            check_interrupts();
            let mut rows = Selection::from_row_count(BATCH_SIZE.min(end_index - first_index));
            rows.retain(|row| self.matched_build_rows.get(first_index + row) != Some(&true));
            let mut pairs = RowPairs::new();
            pairs.extend(&rows, |row| (first_index + row) as BuildRowIndex);
            // SAFETY: `self.build_rows` and the operator were made for `self.slots`, and there is no probe batch.
            unsafe {
                self.operator.push_rows(&mut JoinedRows::new(&mut pairs, None, &self.build_rows, &self.slots), sink)
            }?;
        }
        self.matched_build_rows.clear();
        Ok(())
    }

    pub fn end_scan(&mut self, sink: &mut dyn BatchSink) -> Result<()> {
        self.operator.end_scan(sink)
    }
}

/// Collects the pairs of one probe batch.
pub struct MatchCollector<'c, 'q> {
    output: &'c mut JoinOutput<'q>,
    probe: Batch<'c>,
    sink: &'c mut dyn BatchSink,
    /// Each names a row of `probe`.
    pairs: RowPairs,
    /// Whether `pairs` are candidates, to which the join filters have not been applied.
    has_candidates: bool,
    /// Not maintained for an inner or a right join.
    matched_probe_rows: BatchArray<bool>,
}

impl<'c, 'q> MatchCollector<'c, 'q> {
    #[inline]
    pub fn new(output: &'c mut JoinOutput<'q>, probe: Batch<'c>, sink: &'c mut dyn BatchSink) -> Self {
        assert!(probe.has_column_types(output.slots.probe.column_types()), "the batch has the probe columns");
        Self { output, probe, sink, pairs: RowPairs::new(), has_candidates: false, matched_probe_rows: [false; _] }
    }

    /// Pairs each of `probe_rows` with one build row. An index calls this again for rows that have further candidates.
    #[inline(always)]
    pub fn add_candidates(
        &mut self,
        probe_rows: &Selection,
        get_build_row: impl FnMut(usize) -> BuildRowIndex,
    ) -> Result<()> {
        self.add_pairs(probe_rows, get_build_row)?;
        self.has_candidates = true;
        Ok(())
    }

    /// Removes the rows whose further candidates cannot change the result, as in a semi join after the first match.
    #[inline]
    pub fn remove_finished_rows(&self, probe_rows: &mut Selection) {
        if self.output.kind.returned_matches != ReturnedMatches::All {
            probe_rows.retain(|row| !self.matched_probe_rows[row]);
        }
    }

    /// Removes the candidates that are not in the result, and records the matches.
    pub(super) fn filter_pairs(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.has_candidates) {
            return Ok(());
        }
        let JoinOutput { kind, build_rows, matched_build_rows, operator, slots } = &mut *self.output;
        // SAFETY: `new` checked the columns of `self.probe`, and `build_rows` and `operator` were made for `slots`.
        unsafe {
            operator.apply_prefilter(&mut JoinedRows::new(&mut self.pairs, Some(self.probe), build_rows, slots))
        }?;

        if kind.preserves_build_rows {
            grow_zeroed(matched_build_rows, 1 + build_rows.row_count());
            self.pairs.iter().for_each(|(_, build_row)| matched_build_rows[build_row as usize] = true);
        }
        let matched_rows = &mut self.matched_probe_rows;
        if kind.returned_matches == ReturnedMatches::First {
            self.pairs.retain(|_, probe_row, _| !std::mem::replace(&mut matched_rows[probe_row], true));
        } else if kind.preserves_probe_rows {
            self.pairs.iter().for_each(|(probe_row, _)| matched_rows[probe_row] = true);
        }
        if kind.returned_matches == ReturnedMatches::None {
            self.pairs.clear();
        }
        Ok(())
    }

    /// This follows `filter_pairs`, and applies only to a join that preserves probe rows.
    pub(super) fn is_matched(&self, probe_row: usize) -> bool {
        self.matched_probe_rows[probe_row]
    }

    /// Pairs those of `probe_rows` that have no match with `NULL_ROW`. This follows `filter_pairs`.
    pub(super) fn add_unmatched_rows(&mut self, mut probe_rows: Selection) -> Result<()> {
        probe_rows.retain(|row| !self.matched_probe_rows[row]);
        self.add_pairs(&probe_rows, |_| NULL_ROW)
    }

    /// Passes the rows of the pairs to the sink.
    pub(super) fn flush(&mut self) -> Result<()> {
        check_interrupts();
        self.filter_pairs()?;
        let JoinOutput { build_rows, operator, slots, .. } = &mut *self.output;
        // SAFETY: `new` checked the columns of `self.probe`, and `build_rows` and `operator` were made for `slots`.
        unsafe {
            operator.push_rows(&mut JoinedRows::new(&mut self.pairs, Some(self.probe), build_rows, slots), self.sink)
        }?;
        self.pairs.clear();
        Ok(())
    }

    #[inline(always)]
    fn add_pairs(&mut self, probe_rows: &Selection, get_build_row: impl FnMut(usize) -> BuildRowIndex) -> Result<()> {
        let Some(last_row) = probe_rows.iter().next_back() else { return Ok(()) };
        assert!(last_row < self.probe.row_count(), "each pair names a row of the probe batch");
        if self.pairs.len() + probe_rows.len() > BATCH_SIZE {
            self.flush()?;
        }
        self.pairs.extend(probe_rows, get_build_row);
        Ok(())
    }
}
