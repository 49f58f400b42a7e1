//! Groups the rows of a batch by the address of their value, which all the rows that are joined to one stored row share.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use pg_sketch_core::Result;

use crate::fused::batch::{BATCH_SIZE, BatchArray, Column, Selection};
use crate::pg::value::Value;

/// The hash table is at most a quarter full, so that few lookups collide.
const SLOT_COUNT: usize = 4 * BATCH_SIZE;

/// Partitions `rows`, none of which is NULL in `column`, and calls `visit_group` with each group's value and rows. Equal
/// values at different addresses are in different groups.
pub fn for_each_datum_group<'b>(
    column: Column<'b>,
    rows: &Selection,
    mut visit_group: impl FnMut(Value<'b>, &Selection) -> Result<()>,
) -> Result<()> {
    let get_value = |row| column.get_value(row).expect("a selected row is not NULL");
    let (Some(first_row), bits) = (rows.iter().next(), &column.vector().values) else { return Ok(()) };
    let has_one_address = if rows.is_prefix() {
        bits[..rows.len()].iter().fold(true, |all, &address| all & (address == bits[0]))
    } else {
        rows.iter().all(|row| bits[row] == bits[first_row])
    };
    if has_one_address {
        return visit_group(get_value(first_row), rows);
    }

    // Each group is a linked list in ascending order, and a slot holds the last row of a group.
    let (mut slots, mut next_rows): ([Option<u8>; SLOT_COUNT], BatchArray<Option<u8>>) = ([None; _], [None; _]);
    let mut first_rows = rows.clone();
    first_rows.retain(|row| {
        let mut slot_index = FixedState::default().hash_one(bits[row]) as usize % SLOT_COUNT;
        while slots[slot_index].is_some_and(|other_row| bits[usize::from(other_row)] != bits[row]) {
            slot_index = (slot_index + 1) % SLOT_COUNT;
        }
        let previous_row = slots[slot_index].replace(row as u8);
        previous_row.inspect(|&previous_row| next_rows[usize::from(previous_row)] = Some(row as u8)).is_none()
    });
    let mut group = Selection::from_row_count(0);
    first_rows.iter().try_for_each(|first_row| {
        group.replace_rows(std::iter::successors(Some(first_row as u8), |&row| next_rows[usize::from(row)]));
        visit_group(get_value(first_row), &group)
    })
}
