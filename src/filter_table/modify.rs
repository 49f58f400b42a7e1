//! Inserts and deletes rows as logical replication does, so that row triggers, constraints and indexes all apply.

use std::ptr::null_mut;

use pg_sketch_core::table::RowId;
use pgrx::pg_sys::{self, Datum};

use super::descriptor::build_default_expression;
use super::open::OpenTable;
use super::snapshot::increment_command_counter;
use super::tuple::{to_row_id, to_tid};
use crate::ffi;
use crate::pg::ffi::run_unless_unwinding;
use crate::pg::node::{Node, make_list};
use crate::pg::relation::Relation;
use crate::pg::server::Null;
use crate::pg::{memory, relation};

/// The executor state for the writes of one call. Dropping the state fires their `AFTER` triggers.
pub struct ModifyState {
    estate: *mut pg_sys::EState,
    result_relation: *mut pg_sys::ResultRelInfo,
    slot: *mut pg_sys::TupleTableSlot,
    /// The index and the default expression of each column that the table's owner has added.
    column_defaults: Vec<(usize, *mut pg_sys::ExprState)>,
    /// Each is null unless a trigger for that operation has a transition table.
    insert_capture: *mut pg_sys::TransitionCaptureState,
    delete_capture: *mut pg_sys::TransitionCaptureState,
}

pub enum DeleteResult {
    Deleted,
    /// Another statement has updated or deleted the row.
    ConcurrentlyModified,
    SuppressedByTrigger,
}

impl ModifyState {
    /// # Safety
    /// `table` outlives the result.
    pub unsafe fn new(table: &OpenTable) -> Self {
        // SAFETY: `CreateExecutorState` returns a new `EState`, whose context is live until `drop` frees both.
        let (estate, query_context) = unsafe {
            let estate = ffi!(CreateExecutorState());
            (estate, (*estate).es_query_cxt)
        };
        let heap = table.heap();
        // SAFETY: `result_relation` and its list are allocated in `query_context`, so they live as long as `estate`, as
        // does `heap` by this function's contract. With range table index 0, the executor reads no range table.
        let result_relation = unsafe {
            memory::with_context(query_context, || {
                let result_relation = memory::leak_value(Default::default(), memory::as_allocator(query_context));
                ffi!(InitResultRelInfo(result_relation, heap.as_ptr(), 0, null_mut(), 0));
                ffi!(ExecOpenIndices(result_relation, false));
                ffi!(MakePerTupleExprContext(estate));
                (*estate).es_opened_result_relations = make_list([result_relation]);
                result_relation
            })
        };
        let standard_columns = table.descriptor().columns.to_array();
        let prepare_default = |index| {
            let expression = build_default_expression(heap, index).or_else(|| build_null_expression(heap, index))?;
            // SAFETY: `expression` is an expression node, which `ExecPrepareExpr` copies into the live `estate`.
            Some((index, unsafe { ffi!(ExecPrepareExpr(expression.as_ptr(), estate)) }))
        };
        let added_columns = heap.iter_writable_attributes().filter(|index| !standard_columns.contains(index));
        let column_defaults = added_columns.filter_map(prepare_default).collect();
        // SAFETY: `AfterTriggerBeginQuery` must be paired with an end: `drop` calls it, or an abort discards the query.
        unsafe { ffi!(AfterTriggerBeginQuery()) };
        // SAFETY: `result_relation` is initialized, and its trigger query has begun.
        let (insert_capture, delete_capture) = unsafe { begin_transition_capture(result_relation, heap.oid()) };
        let slot = relation::table_slot_create(heap, Null);
        Self { estate, result_relation, slot, column_defaults, insert_capture, delete_capture }
    }

    /// Runs `write` as a separate command, so that the next write sees its effect.
    ///
    /// # Safety
    /// There is an active snapshot.
    unsafe fn run_as_command<T>(&self, write: impl FnOnce() -> T) -> T {
        // SAFETY: `self.estate` is live until `drop`. There is an active snapshot, by this function's contract.
        unsafe {
            (*self.estate).es_output_cid = ffi!(GetCurrentCommandId(true));
            (*self.estate).es_snapshot = ffi!(GetActiveSnapshot());
        }
        let result = write();
        // SAFETY: `new` created the per-tuple context, and only the finished `write` used its allocations.
        unsafe { ffi!(MemoryContextReset((*(*self.estate).es_per_tuple_exprcontext).ecxt_per_tuple_memory)) };
        increment_command_counter();
        result
    }

    /// Inserts a row with `values`, which are pairs of a column index and a datum. Returns `None` if a trigger
    /// suppressed the insert.
    ///
    /// # Safety
    /// There is an active snapshot. Each index is that of a column of the table, and its datum has the column's type.
    pub unsafe fn insert_row(&self, values: impl IntoIterator<Item = (usize, Datum)>) -> Option<RowId> {
        let slot = self.slot;
        let set_column = |index: usize, value, is_null| {
            // SAFETY: both arrays of `slot` have an element for each column, and `index` is that of a column, by this
            // function's contract or from `column_defaults`.
            unsafe { (*(*slot).tts_values.add(index), *(*slot).tts_isnull.add(index)) = (value, is_null) }
        };
        let insert = || {
            // SAFETY: `self` owns `slot`, and no reference to its previous tuple exists.
            unsafe { ffi!(ExecStoreAllNullTuple(slot)) };
            values.into_iter().for_each(|(index, value)| set_column(index, value, false));
            for &(index, default) in &self.column_defaults {
                let mut is_null = false;
                // SAFETY: `new` prepared `default` in `self.estate`, and created that state's per-tuple context.
                let value = unsafe {
                    ffi!(inline ExecEvalExpr(default, (*self.estate).es_per_tuple_exprcontext, &mut is_null))
                };
                set_column(index, value, is_null);
            }
            // SAFETY: `slot` holds a virtual tuple of the result relation, with a NULL or a valid datum in each column.
            let tid = unsafe {
                ffi!(ExecSimpleRelationInsert(self.result_relation, self.estate, slot));
                (*slot).tts_tid
            };
            let is_inserted = tid.ip_posid != 0;
            if is_inserted && !self.insert_capture.is_null() {
                // SAFETY: `slot` holds the new row. The list of every index makes each deferred constraint recheck it.
                unsafe {
                    let indexes = ffi!(RelationGetIndexList((*self.result_relation).ri_RelationDesc));
                    (*(*self.result_relation).ri_TrigDesc).trig_insert_after_row = true;
                    ffi!(ExecARInsertTriggers(self.estate, self.result_relation, slot, indexes, self.insert_capture));
                    (*(*self.result_relation).ri_TrigDesc).trig_insert_after_row = false;
                    ffi!(list_free(indexes));
                }
            }
            is_inserted.then(|| to_row_id(tid))
        };
        // SAFETY: there is an active snapshot, by this function's contract.
        unsafe { self.run_as_command(insert) }
    }

    /// # Safety
    /// There is an active snapshot, and `row_id` identifies a tuple of the table that `VACUUM` retains for that snapshot.
    pub unsafe fn delete_row(&self, row_id: RowId) -> DeleteResult {
        let (tid, slot) = (to_tid(row_id), self.slot);
        // SAFETY: the snapshot is active and `tid` is a tuple of the table, by this function's contract. The empty
        // `EPQState` is never used: a trigger rechecks only a modified row, and `lock_row` prevents modification.
        unsafe {
            self.run_as_command(|| {
                let has_triggers = !(*self.result_relation).ri_TrigDesc.is_null();
                if has_triggers && !self.lock_row(tid) {
                    return DeleteResult::ConcurrentlyModified;
                }
                (*slot).tts_tid = tid;
                ffi!(ExecSimpleRelationDelete(self.result_relation, self.estate, &mut Default::default(), slot));
                if has_triggers && self.lock_row(tid) {
                    return DeleteResult::SuppressedByTrigger;
                }
                self.capture_deleted_row(tid);
                DeleteResult::Deleted
            })
        }
    }

    /// # Safety
    /// The current command has deleted the tuple `tid` of the table.
    unsafe fn capture_deleted_row(&self, mut tid: pg_sys::ItemPointerData) {
        let (relation, capture) = (self.result_relation, self.delete_capture);
        if !capture.is_null() {
            // SAFETY: `capture` implies that `relation` has triggers. `tid` is a tuple of `relation`, by this function's
            // contract.
            unsafe {
                (*(*relation).ri_TrigDesc).trig_delete_after_row = true;
                ffi!(ExecARDeleteTriggers(self.estate, relation, &mut tid, null_mut(), capture, false));
                (*(*relation).ri_TrigDesc).trig_delete_after_row = false;
            }
        }
    }

    /// Returns false if the row has been updated or deleted.
    ///
    /// # Safety
    /// `tid` identifies a tuple of the table that `VACUUM` cannot remove during the call.
    unsafe fn lock_row(&self, tid: pg_sys::ItemPointerData) -> bool {
        let mut tuple = pg_sys::HeapTupleData { t_self: tid, ..Default::default() };
        let (mut buffer, mut failure) = (0, Default::default());
        let (mode, wait_policy) = (pg_sys::LockTupleMode::LockTupleExclusive, pg_sys::LockWaitPolicy::LockWaitBlock);
        // SAFETY: `tid` is a tuple of `heap`, by this function's contract. `heap_lock_tuple` always returns with
        // `buffer` pinned, so the release is balanced.
        unsafe {
            let (heap, command_id) = ((*self.result_relation).ri_RelationDesc, (*self.estate).es_output_cid);
            let lock_result = ffi!(heap_lock_tuple(
                heap,
                &mut tuple,
                command_id,
                mode,
                wait_policy,
                false,
                &mut buffer,
                &mut failure
            ));
            ffi!(ReleaseBuffer(buffer));
            lock_result == pg_sys::TM_Result::TM_Ok
        }
    }
}

/// Returns the states that collect the transition tables of inserts and of deletes. The executor's simple writes would
/// queue their `AFTER` triggers without those tables, so this function disables each event that has one.
///
/// # Safety
/// `result_relation` is initialized for the table `table_oid`, and a trigger query has begun.
unsafe fn begin_transition_capture(
    result_relation: *mut pg_sys::ResultRelInfo,
    table_oid: pg_sys::Oid,
) -> (*mut pg_sys::TransitionCaptureState, *mut pg_sys::TransitionCaptureState) {
    // SAFETY: `ri_TrigDesc` is null or a copy that only `result_relation` uses. The trigger query owns the tuplestores.
    unsafe {
        let Some(triggers) = (*result_relation).ri_TrigDesc.as_mut() else { return (null_mut(), null_mut()) };
        let insert_capture = ffi!(MakeTransitionCaptureState(triggers, table_oid, pg_sys::CmdType::CMD_INSERT));
        let delete_capture = ffi!(MakeTransitionCaptureState(triggers, table_oid, pg_sys::CmdType::CMD_DELETE));
        triggers.trig_insert_after_row &= insert_capture.is_null();
        triggers.trig_delete_after_row &= delete_capture.is_null();
        (insert_capture, delete_capture)
    }
}

/// Returns a NULL that is cast to the type of a column, so that evaluating it checks the constraints of a domain.
fn build_null_expression(heap: &Relation, column_index: usize) -> Option<Node<'_>> {
    let pg_sys::FormData_pg_attribute { atttypid, atttypmod, .. } = heap.get_attribute(column_index)?;
    let (context, form) = (pg_sys::CoercionContext::COERCION_ASSIGNMENT, pg_sys::CoercionForm::COERCE_IMPLICIT_CAST);
    // SAFETY: `null` is a new constant, and the parse state is optional. The result is null or a new node in the
    // current context, which outlives the call that opened `heap`.
    unsafe {
        let null = ffi!(makeNullConst(pg_sys::UNKNOWNOID, -1, pg_sys::Oid::INVALID)).cast();
        Node::from_ptr(ffi!(coerce_to_target_type(
            null_mut(),
            null,
            pg_sys::UNKNOWNOID,
            atttypid,
            atttypmod,
            context,
            form,
            -1
        )))
    }
}

impl Drop for ModifyState {
    fn drop(&mut self) {
        // SAFETY: `new` created `self.estate` and began its trigger query, and only this destructor ends them. The
        // table is still open, by the contract of `new`.
        run_unless_unwinding(|| unsafe {
            ffi!(AfterTriggerEndQuery(self.estate));
            ffi!(ExecCloseResultRelations(self.estate));
            ffi!(ExecResetTupleTable((*self.estate).es_tupleTable, false));
            ffi!(ExecDropSingleTupleTableSlot(self.slot));
            ffi!(FreeExecutorState(self.estate));
        });
    }
}
