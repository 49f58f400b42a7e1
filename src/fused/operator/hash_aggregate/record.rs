//! The kinds of record that an aggregation spills.

use crate::fused::accumulator::AggregateSubset;
use crate::fused::batch::ColumnMapping;
use crate::fused::operator::spill::{self, SpillSchema};

pub type Spiller<'q> = spill::Spiller<'q, AggregateSchema<'q>>;
pub type SpillFile<'q> = spill::SpillFile<'q, AggregateSchema<'q>>;

#[derive(Clone, Copy, PartialEq)]
pub enum RecordKind {
    /// The node's input columns, for these aggregates.
    Row(AggregateSubset),
    /// A group that was in memory: its stored columns, and then its serialized states.
    Group,
}

impl RecordKind {
    /// A row that no aggregate has seen.
    pub const NEW_ROW: Self = Self::Row(AggregateSubset::PlainFrom(0));
}

#[derive(Clone, Copy)]
pub struct AggregateSchema<'q> {
    pub row_columns: &'q [ColumnMapping],
    /// `None` if some state cannot be serialized.
    pub group_columns: Option<&'q [ColumnMapping]>,
}

impl<'q> SpillSchema<'q> for AggregateSchema<'q> {
    type Kind = RecordKind;

    fn get_columns(self, kind: RecordKind) -> &'q [ColumnMapping] {
        match kind {
            RecordKind::Row(_) => self.row_columns,
            RecordKind::Group => self.group_columns.unwrap_or_default(),
        }
    }

    fn encode_kind(kind: RecordKind) -> usize {
        match kind {
            RecordKind::Group => 0,
            RecordKind::Row(AggregateSubset::PlainFrom(index)) => 1 + 2 * index,
            RecordKind::Row(AggregateSubset::Distinct(index)) => 2 + 2 * index,
        }
    }

    fn decode_kind(code: usize) -> RecordKind {
        match code {
            0 => RecordKind::Group,
            _ if code % 2 == 1 => RecordKind::Row(AggregateSubset::PlainFrom(code / 2)),
            _ => RecordKind::Row(AggregateSubset::Distinct(code / 2 - 1)),
        }
    }
}
