//! Maps the rows of a batch to groups of equal keys, for a grouping set or for a join.

use pg_sketch_core::memory::AllocVec;

use super::key_column::{IS_HASH, KeyColumn};
use super::key_table::{GroupIndex, KeyTable, NO_GROUP};
use super::stored_rows::StoredRows;
use crate::fused::batch::{Batch, BatchArray, Selection, dispatch_simd};
use crate::pg::executor::ExecutorContext;
use crate::pg::value::{Value, ValueType};

/// What `GroupKeys::intern` does with a row whose group does not exist.
#[derive(Clone, Copy)]
pub enum NewGroups {
    /// Adds the group, and stops before the row that would exceed this number of new groups.
    AddUpTo(usize),
    /// Assigns `NO_GROUP` to the row.
    Reject,
}

pub struct GroupKeys<'q> {
    table: KeyTable<'q>,
    /// Some columns of each group's first row.
    first_rows: StoredRows<'q>,
    /// The input column that each column of `first_rows` copies, or `None` if it is always NULL.
    source_columns: AllocVec<'q, Option<usize>>,
    /// Whether `first_rows` is only compared with hashed keys, so that a row without one is stored as NULL.
    is_for_lookup: bool,
}

impl<'q> GroupKeys<'q> {
    /// Stores the leading input columns, which are `keys` and then the columns that depend on them. A key that is not
    /// in `key_indexes` is stored as NULL.
    pub fn for_output(
        key_indexes: &[usize],
        keys: &[KeyColumn],
        stored_types: &[ValueType],
        executor: ExecutorContext<'q>,
    ) -> Self {
        let get_source = |index: usize| (index >= keys.len() || key_indexes.contains(&index)).then_some(index);
        Self {
            table: KeyTable::new(key_indexes, keys, true, executor),
            first_rows: StoredRows::new(stored_types, executor),
            source_columns: executor.collect((0..stored_types.len()).map(get_source)),
            is_for_lookup: false,
        }
    }

    /// Stores only the keys that their abbreviations may not identify. Unless `has_null_keys` is set, no row with a NULL
    /// key may be added.
    pub fn for_lookup(
        key_indexes: &[usize],
        keys: &[KeyColumn],
        input_types: &[ValueType],
        has_null_keys: bool,
        executor: ExecutorContext<'q>,
    ) -> Self {
        let hashed_keys = key_indexes.iter().map(|&index| &keys[index]).filter(|key| key.may_abbreviate_to_hash());
        let stored_types: Vec<_> = hashed_keys.clone().map(|key| input_types[key.column_index()]).collect();
        Self {
            table: KeyTable::new(key_indexes, keys, has_null_keys || !stored_types.is_empty(), executor),
            first_rows: StoredRows::new(&stored_types, executor),
            source_columns: executor.collect(hashed_keys.map(|key| Some(key.column_index()))),
            is_for_lookup: true,
        }
    }

    pub fn table(&self) -> &KeyTable<'q> {
        &self.table
    }

    pub fn group_count(&self) -> usize {
        self.table.group_count()
    }

    pub fn stored_column_count(&self) -> usize {
        self.first_rows.column_count()
    }

    #[inline(always)]
    pub fn get_stored_value(&self, group: GroupIndex, column_index: usize) -> Option<Value<'_>> {
        self.first_rows.get_value(group as usize - 1, column_index)
    }

    /// The size of the arrays once `new_group_count` more groups are added.
    pub fn get_array_bytes(&self, new_group_count: usize) -> usize {
        self.table.get_array_bytes(new_group_count) + self.first_rows.get_array_bytes(new_group_count)
    }

    /// The least memory that `reserve_groups` needs for each group.
    pub fn get_min_group_bytes(&self) -> f64 {
        self.table.get_min_group_bytes() + self.first_rows.get_row_bytes() as f64
    }

    /// See [`KeyTable::reserve_groups`].
    pub fn reserve_groups(&mut self, group_capacity: usize, spare_bytes: usize) {
        self.first_rows.reserve_rows(group_capacity - self.group_count());
        self.table.reserve_groups(group_capacity, spare_bytes);
    }

    /// The size of the stored by-reference values.
    pub fn get_context_bytes(&self) -> usize {
        self.first_rows.get_context_bytes()
    }

    pub fn clear(&mut self) {
        self.table.clear();
        self.first_rows.clear();
    }

    /// The existing group to which every row of `batch` is known to belong, if there is one.
    pub fn find_common_group(&mut self, keys: &mut [KeyColumn], batch: Batch) -> Option<GroupIndex> {
        if !self.table.key_indexes().iter().all(|&index| keys[index].abbreviations.is_constant(batch.row_count())) {
            return None;
        }
        self.table.hash_rows(keys, 1);
        self.find_group(keys, batch, 0)
    }

    /// This precedes `probe_first_slots` and `intern` for each batch.
    pub fn hash_batch(&mut self, keys: &[KeyColumn], batch: Batch) {
        self.table.hash_rows(keys, batch.row_count());
    }

    /// Finds the groups of most rows. Returns the other rows, which are left to `intern`.
    pub fn probe_first_slots(
        &self,
        keys: &mut [KeyColumn],
        batch: Batch,
        groups: &mut BatchArray<GroupIndex>,
    ) -> Selection {
        let groups = &mut groups[..batch.row_count()];
        self.table.probe_first_slots(keys, groups);
        for &key_index in self.table.key_indexes() {
            if keys[key_index].abbreviations.all_flags & IS_HASH != 0 {
                self.reject_hash_collisions(&mut keys[key_index], batch, groups);
            }
        }
        let has_misses = groups.iter().fold(false, |has_misses, &group| has_misses | (group == NO_GROUP));
        let mut missed_rows = Selection::from_row_count(if has_misses { groups.len() } else { 0 });
        missed_rows.retain(|row| groups[row] == NO_GROUP);
        missed_rows
    }

    /// Finds or adds the group of each of `rows`, in order. Returns the row at which `new_groups` stopped it, if any.
    pub fn intern(
        &mut self,
        keys: &mut [KeyColumn],
        batch: Batch,
        rows: &Selection,
        mut new_groups: NewGroups,
        groups: &mut BatchArray<GroupIndex>,
    ) -> Option<usize> {
        dispatch_simd(
            #[inline(always)]
            || {
                for row in rows.iter() {
                    groups[row] = match (self.find_group(keys, batch, row), &mut new_groups) {
                        (Some(group), _) => group,
                        (None, NewGroups::Reject) => NO_GROUP,
                        (None, NewGroups::AddUpTo(0)) => return Some(row),
                        (None, NewGroups::AddUpTo(remaining_count)) => {
                            *remaining_count -= 1;
                            self.add_group(keys, batch, row)
                        }
                    };
                }
                None
            },
        )
    }

    /// Adds the only group of a set that has no keys, without a row.
    pub fn add_empty_group(&mut self) {
        self.first_rows.push_row(|_| None);
        self.table.hash_rows(&[], 1);
        self.table.insert_group(&[], 0);
    }

    /// Resets the group of each row whose `key` has the same hash as that of its group, but another value.
    fn reject_hash_collisions(&self, key: &mut KeyColumn, batch: Batch, groups: &mut [GroupIndex]) {
        let (column, stored_index) = (batch.get_column(key.column_index()), self.get_stored_index(key));
        // Consecutive rows can point to one cached value.
        let mut last_match = (NO_GROUP, 0);
        for (row, group) in groups.iter_mut().enumerate() {
            let candidate = (*group, column.vector().values[row]);
            if *group == NO_GROUP || key.abbreviations.flags[row] != IS_HASH || candidate == last_match {
                continue;
            }
            if key.are_values_equal(self.get_stored_value(*group, stored_index), column.get_value(row)) {
                last_match = candidate;
            } else {
                *group = NO_GROUP;
            }
        }
    }

    #[inline(always)]
    fn get_stored_index(&self, key: &KeyColumn) -> usize {
        let source = Some(key.column_index());
        self.source_columns.iter().position(|&column| column == source).expect("a hashed key is stored")
    }

    #[inline(always)]
    fn find_group(&self, keys: &mut [KeyColumn], batch: Batch, row: usize) -> Option<GroupIndex> {
        self.table.find_group(keys, row, |key, group| {
            let stored = self.get_stored_value(group, self.get_stored_index(key));
            key.are_values_equal(stored, batch.get_column(key.column_index()).get_value(row))
        })
    }

    #[inline(always)]
    fn add_group(&mut self, keys: &[KeyColumn], batch: Batch, row: usize) -> GroupIndex {
        if !self.source_columns.is_empty() {
            let is_stored = !self.is_for_lookup || self.table.has_flags(row);
            let get_source = |index: usize| self.source_columns[index].filter(|_| is_stored);
            self.first_rows.push_row(|index| batch.get_column(get_source(index)?).get_value(row));
        }
        self.table.insert_group(keys, row)
    }
}
