//! Pairs of a probe row and a build row, as the input of a join's expressions.

use std::ops::Range;

use super::build_rows::{BuildRowIndex, BuildRows};
use crate::fused::batch::{BATCH_SIZE, Batch, BatchArray, ColumnLoad, InputRows, Selection, Vector};
use crate::pg::plan_node::PlanNode;
use crate::pg::virtual_slot::VirtualSlot;

pub struct RowPairs {
    probe_rows: BatchArray<u8>,
    build_rows: BatchArray<BuildRowIndex>,
    len: usize,
    /// Whether each pair is known to have the probe row with the same index.
    is_probe_prefix: bool,
}

impl RowPairs {
    #[inline]
    pub fn new() -> Self {
        Self { probe_rows: [0; _], build_rows: [0; _], len: 0, is_probe_prefix: false }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Appends a pair for each of `probe_rows`, which must fit.
    #[inline(always)]
    pub fn extend(&mut self, probe_rows: &Selection, mut get_build_row: impl FnMut(usize) -> BuildRowIndex) {
        let indexes = self.len..self.len + probe_rows.len();
        self.is_probe_prefix = self.len == 0 && probe_rows.is_prefix();
        self.len = indexes.end;
        let pairs = self.probe_rows[indexes.clone()].iter_mut().zip(&mut self.build_rows[indexes]);
        for ((probe_row, build_row), row) in pairs.zip(probe_rows.iter()) {
            (*probe_row, *build_row) = (row as u8, get_build_row(row));
        }
    }

    /// `predicate` receives the index, the probe row and the build row of each pair. The loop does not branch on it.
    #[inline(always)]
    pub fn retain(&mut self, mut predicate: impl FnMut(usize, usize, BuildRowIndex) -> bool) {
        let mut retained_count = 0;
        for index in 0..self.len.min(BATCH_SIZE) {
            let (probe_row, build_row) = (self.probe_rows[index], self.build_rows[index]);
            self.probe_rows[retained_count % BATCH_SIZE] = probe_row;
            self.build_rows[retained_count % BATCH_SIZE] = build_row;
            retained_count += usize::from(predicate(index, probe_row.into(), build_row));
        }
        self.is_probe_prefix &= retained_count == self.len;
        self.len = retained_count;
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (usize, BuildRowIndex)> {
        self.probe_rows[..self.len].iter().zip(&self.build_rows).map(|(&probe, &build)| (probe.into(), build))
    }
}

/// The slots through which PostgreSQL's evaluator reads a pair.
pub struct PairSlots<'q> {
    pub node: PlanNode<'q>,
    pub probe: VirtualSlot<'q>,
    pub build: VirtualSlot<'q>,
}

/// Has the probe columns, and then the build columns.
pub struct JoinedRows<'r, 'q> {
    pairs: &'r mut RowPairs,
    /// `None` if every probe column is NULL.
    probe: Option<Batch<'r>>,
    build: &'r BuildRows<'q>,
    slots: &'r PairSlots<'q>,
}

impl<'r, 'q> JoinedRows<'r, 'q> {
    /// # Safety
    /// `probe` and `build` have the columns of their `slots`. Each of `pairs` names a row of `probe`, if that is `Some`.
    #[inline]
    pub unsafe fn new(
        pairs: &'r mut RowPairs,
        probe: Option<Batch<'r>>,
        build: &'r BuildRows<'q>,
        slots: &'r PairSlots<'q>,
    ) -> Self {
        Self { pairs, probe, build, slots }
    }
}

impl InputRows for JoinedRows<'_, '_> {
    fn row_count(&self) -> usize {
        self.pairs.len
    }

    fn load_columns(&self, rows: Range<usize>, loads: &[ColumnLoad], vectors: &mut [Vector]) {
        let (probe_rows, build_rows) = (&self.pairs.probe_rows[rows.clone()], &self.pairs.build_rows[rows.clone()]);
        let is_probe_prefix = self.pairs.is_probe_prefix && rows.start == 0;
        for &ColumnLoad { column_index, vector_index } in loads {
            let output = &mut vectors[vector_index];
            match (column_index.checked_sub(self.slots.probe.column_count()), self.probe) {
                (Some(build_column), _) => self.build.load_column(build_column, build_rows, output),
                (None, Some(probe)) if is_probe_prefix => {
                    output.copy_prefix(probe.get_column(column_index).vector(), rows.len());
                }
                (None, Some(probe)) => output.gather_indexes(probe.get_column(column_index).vector(), probe_rows),
                (None, None) => output.fill_rows(None, rows.len()),
            }
        }
    }

    fn retain_rows(&mut self, mask: &Vector) {
        self.pairs.retain(|index, _, _| mask.is_true(index));
    }

    unsafe fn bind_row(&self, row: usize) {
        let (probe_row, build_row) = (usize::from(self.pairs.probe_rows[row]), self.pairs.build_rows[row]);
        let get_probe_column = |index| self.probe?.get_column(index).vector().get_bits(probe_row);
        // SAFETY: `new` requires that both sides have the columns of their slots. Both are borrowed as long as `self`.
        unsafe {
            self.slots.probe.bind_row(self.slots.node, get_probe_column);
            self.slots.build.bind_row(self.slots.node, |index| self.build.get_bits(index, build_row));
        }
    }
}
