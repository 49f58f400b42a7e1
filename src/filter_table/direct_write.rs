//! Inserts and deletes rows with no executor state, in a table to which its owner has added nothing.

use std::ptr::null_mut;

use pg_sketch_core::table::{RowId, RowKey};
use pgrx::pg_sys::{self, Datum};

use super::descriptor::STANDARD_COLUMN_COUNT;
use super::open::OpenTable;
use super::snapshot::increment_command_counter;
use super::tuple::{to_row_id, to_tid};
use crate::ffi;
use crate::pg::node::{Node, iter_nodes};
use crate::pg::relation::Relation;

/// Returns whether writing a row with a negative `slot` requires nothing but a heap tuple and an entry in `primary_key`.
/// The first attributes of `heap` are the standard columns, in order.
pub fn can_write_directly(heap: &Relation, primary_key: &Relation) -> bool {
    // SAFETY: both relations are open, so their relcache entries are valid. The list is a copy, or null if it is empty.
    let (index_count, index_column_count, has_triggers, column_count) = unsafe {
        let index_count = ffi!(RelationGetIndexList(heap.as_ptr())).as_ref().map_or(0, |list| list.length);
        let entry = &*heap.as_ptr();
        (index_count, (*(*primary_key.as_ptr()).rd_att).natts, !entry.trigdesc.is_null(), (*entry.rd_att).natts)
    };
    let is_nullable = |name| heap.find_attribute(name).is_some_and(|(_, attribute)| !attribute.attnotnull);
    (index_count, index_column_count, has_triggers, column_count as usize) == (1, 3, false, STANDARD_COLUMN_COUNT)
        && ["filter", "slots", "capacity"].into_iter().all(is_nullable)
        && has_only_negative_slot_check(heap)
}

fn has_only_negative_slot_check(heap: &Relation) -> bool {
    // SAFETY: `heap` is open, and `constr` is null or has `num_check` constraints. `stringToNode` processes no
    // invalidation, and returns a new node in the current context.
    unsafe {
        (*(*heap.as_ptr()).rd_att).constr.as_ref().is_none_or(|constraints| {
            (0..usize::from(constraints.num_check)).all(|index| {
                Node::from_ptr(ffi!(stringToNode((*constraints.check.add(index)).ccbin)))
                    .is_some_and(is_negative_slot_test)
            })
        })
    }
}

/// Returns whether `expression` is `slot < 0`.
fn is_negative_slot_test(expression: Node) -> bool {
    let comparison = expression.cast::<pg_sys::OpExpr>().filter(|call| call.opfuncid.to_u32() == pg_sys::F_INT4LT);
    comparison.is_some_and(|comparison| {
        // SAFETY: the `args` of an `OpExpr` are a list of expression nodes.
        let mut operands = unsafe { iter_nodes(comparison.args) };
        operands.next().and_then(Node::cast::<pg_sys::Var>).is_some_and(|column| column.varattno == 1)
            && operands.next().and_then(Node::cast::<pg_sys::Const>).is_some_and(|bound| bound.constvalue.value() == 0)
    })
}

/// # Safety
/// `can_write_directly` holds for `table`, and `key.slot` is negative. `filter` and `detail` have their columns' types.
pub unsafe fn insert_row(table: &OpenTable, key: RowKey, filter: Option<Datum>, detail: Datum) -> RowId {
    let (heap, index) = (table.heap().as_ptr(), table.index().as_ptr());
    let [slot, node, seq] = [key.slot.into(), key.node.into(), key.seq.into()];
    let columns: [_; STANDARD_COLUMN_COUNT] = [Some(slot), filter, None, None, Some(node), Some(seq), Some(detail)];
    let (mut values, mut nulls) =
        (columns.map(|value| value.unwrap_or(Datum::null())), columns.map(|value| value.is_none()));
    // SAFETY: `values` and `nulls` describe each column of `heap`, by this function's contract. The insert copies
    // `tuple`, and sets its `t_self`.
    let mut tid = unsafe {
        let tuple = ffi!(heap_form_tuple((*heap).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr()));
        ffi!(simple_heap_insert(heap, tuple));
        let tid = (*tuple).t_self;
        ffi!(heap_freetuple(tuple));
        tid
    };
    let (mut key_values, mut key_nulls, check) =
        ([slot, node, seq], [false; 3], pg_sys::IndexUniqueCheck::UNIQUE_CHECK_YES);
    let (key_values, key_nulls) = (key_values.as_mut_ptr(), key_nulls.as_mut_ptr());
    // SAFETY: `index` is a B-tree of `heap` with exactly the three key columns. A B-tree does not use the `IndexInfo`.
    unsafe { ffi!(index_insert(index, key_values, key_nulls, &mut tid, heap, check, false, null_mut())) };
    increment_command_counter();
    to_row_id(tid)
}

/// The deletion takes effect for other queries at the next command.
///
/// # Safety
/// `can_write_directly` holds for `table`, and `row_id` identifies a tuple that `VACUUM` retains.
pub unsafe fn delete_row(table: &OpenTable, row_id: RowId) {
    let heap = table.heap().as_ptr();
    // SAFETY: `heap` is open, and has the tuple `row_id`, by this function's contract.
    unsafe {
        ffi!(CheckCmdReplicaIdentity(heap, pg_sys::CmdType::CMD_DELETE));
        ffi!(simple_heap_delete(heap, &mut to_tid(row_id)));
    }
}
