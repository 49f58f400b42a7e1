//! The nodes of a running plan, and the rows that they return.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::NonNull;

use pgrx::pg_sys::{self, ExecProcNodeMtd, NodeTag, PlanState, TupleTableSlot};

use super::executor::ExecutorContext;
use super::node::{Node, iter_nodes, iter_pointers, iter_target_exprs};
use crate::ffi;

/// An initialized `PlanState` of a query that runs for `'q`.
#[derive(Clone, Copy)]
pub struct PlanNode<'q> {
    state: NonNull<PlanState>,
    query: PhantomData<&'q PlanState>,
}

impl<'q> PlanNode<'q> {
    /// # Safety
    /// `state` is null, or `ExecInitNode` has initialized it and `ExecEndNode` does not end it during `'q`.
    pub unsafe fn from_ptr(state: *mut PlanState) -> Option<Self> {
        NonNull::new(state).map(|state| Self { state, query: PhantomData })
    }

    pub fn as_ptr(self) -> *mut PlanState {
        self.state.as_ptr()
    }

    /// A copy of the fields that every node has. The executor changes the node, so no reference to it is kept.
    #[inline(always)]
    fn read_fields(self) -> PlanState {
        // SAFETY: `from_ptr` requires that `self.state` is initialized and alive for `'q`.
        unsafe { self.state.read() }
    }

    pub fn tag(self) -> NodeTag {
        self.read_fields().type_
    }

    pub fn executor(self) -> ExecutorContext<'q> {
        // SAFETY: the executor frees a node's `EState` only after it has ended the node, which is after `'q`.
        unsafe { ExecutorContext::from_ptr(self.read_fields().state) }
    }

    pub fn plan(self) -> &'q pg_sys::Plan {
        // SAFETY: an initialized node points to its plan, which does not change while the query runs.
        unsafe { &*self.read_fields().plan }
    }

    /// The whole plan node, of which `plan` is the first field.
    pub(super) fn as_plan_ptr(self) -> *const pg_sys::Plan {
        self.read_fields().plan
    }

    /// The context in which the node evaluates its expressions. It is null for a node that has none.
    pub fn expression_context(self) -> *mut pg_sys::ExprContext {
        self.read_fields().ps_ExprContext
    }

    pub fn iter_output_expressions(self) -> impl ExactSizeIterator<Item = Node<'q>> + Clone {
        // SAFETY: `targetlist` is a target list of the plan, which is valid for `'q`.
        unsafe { iter_target_exprs(self.plan().targetlist) }
    }

    pub fn iter_conditions(self) -> impl ExactSizeIterator<Item = Node<'q>> + Clone {
        // SAFETY: `qual` is a list of expressions of the plan, which is valid for `'q`.
        unsafe { iter_nodes(self.plan().qual) }
    }

    pub fn get_outer_child(self) -> Option<Self> {
        // SAFETY: `lefttree` is null, or a node that is initialized and ended with its parent.
        unsafe { Self::from_ptr(self.read_fields().lefttree) }
    }

    pub fn get_inner_child(self) -> Option<Self> {
        // SAFETY: `righttree` is null, or a node that is initialized and ended with its parent.
        unsafe { Self::from_ptr(self.read_fields().righttree) }
    }

    fn is_join(self) -> bool {
        matches!(self.tag(), NodeTag::T_HashJoinState | NodeTag::T_NestLoopState)
    }

    /// The index conditions that a bitmap heap scan tests on lossy pages. Any other node has none.
    pub fn iter_recheck_conditions(self) -> impl Iterator<Item = Node<'q>> {
        // SAFETY: the tag identifies the plan as a `BitmapHeapScan`, whose list of conditions is valid for `'q`.
        let get_conditions =
            || unsafe { iter_nodes((*self.read_fields().plan.cast::<pg_sys::BitmapHeapScan>()).bitmapqualorig) };
        (self.tag() == NodeTag::T_BitmapHeapScanState).then(get_conditions).into_iter().flatten()
    }

    /// The conditions that a `Result` node tests before it runs its child. They read no row. Any other node has none.
    pub fn iter_one_time_conditions(self) -> impl Iterator<Item = Node<'q>> {
        // SAFETY: the tag identifies the plan as a `Result`, whose `resconstantqual` is null or a list of conditions
        // that is valid for `'q`.
        let get_conditions =
            || unsafe { iter_nodes((*self.read_fields().plan.cast::<pg_sys::Result>()).resconstantqual.cast()) };
        (self.tag() == NodeTag::T_ResultState).then(get_conditions).into_iter().flatten()
    }

    /// For a node that only filters and projects the rows of one child: the child, and the `varno` of its columns.
    pub fn get_projection_input(self) -> Option<(Self, i32)> {
        match self.tag() {
            NodeTag::T_ResultState if self.plan().qual.is_null() => Some((self.get_outer_child()?, pg_sys::OUTER_VAR)),
            // SAFETY: the tag identifies a `SubqueryScanState`, whose plan is a `Scan` and whose child ends with it.
            NodeTag::T_SubqueryScanState => unsafe {
                let scan = self.state.cast::<pg_sys::SubqueryScanState>().read();
                Some((Self::from_ptr(scan.subplan)?, (*scan.ss.ps.plan.cast::<pg_sys::Scan>()).scanrelid as i32))
            },
            _ => None,
        }
    }

    /// For a node that returns its children's slots without reading them: the children that were not pruned at startup.
    pub fn get_append_children(self) -> Option<Vec<Self>> {
        let children: Vec<*mut PlanState> = match self.tag() {
            // SAFETY: the tag identifies an `AppendState`, whose `appendplans` has `as_nplans` entries.
            NodeTag::T_AppendState => unsafe {
                let append = self.state.cast::<pg_sys::AppendState>().read();
                (0..append.as_nplans as usize).map(|index| *append.appendplans.add(index)).collect()
            },
            // SAFETY: the tag identifies a `CustomScanState`, which has a list of child nodes. Its plan is a
            // `CustomScan`, whose methods have a name. TimescaleDB leaves the name in the state's methods null.
            NodeTag::T_CustomScanState => unsafe {
                let scan = self.state.cast::<pg_sys::CustomScanState>().read();
                let plan_methods = (*scan.ss.ps.plan.cast::<pg_sys::CustomScan>()).methods;
                let is_chunk_append = CStr::from_ptr((*plan_methods).CustomName) == c"ChunkAppend";
                let passes_slots = is_chunk_append && scan.ss.ps.ps_ProjInfo.is_null() && scan.ss.ps.qual.is_null();
                passes_slots.then(|| iter_pointers(scan.custom_ps).collect())?
            },
            _ => return None,
        };
        // SAFETY: each child is initialized and ended with its parent.
        children.into_iter().map(|child| unsafe { Self::from_ptr(child) }).collect()
    }

    /// Runs the node until it returns its next row.
    ///
    /// # Safety
    /// The result is not used after this node, or a node under it, runs again or is rescanned.
    #[inline]
    pub unsafe fn fetch_row<'r>(self) -> Option<Row<'r>> {
        // SAFETY: `self.state` is initialized. Its slot does not change until the caller has finished with the row.
        unsafe { Row::from_slot(ffi!(inline ExecProcNode(self.as_ptr()))) }
    }

    /// The function that produces the node's rows.
    pub fn get_row_function(self) -> ExecProcNodeMtd {
        self.read_fields().ExecProcNodeReal
    }

    /// # Safety
    /// `function` can be called with this node, and whatever calls the node can handle the slots that it returns.
    pub unsafe fn set_row_function(self, function: ExecProcNodeMtd) {
        // SAFETY: `self.state` is initialized, and the function only stores `function` in it.
        unsafe { ffi!(ExecSetExecProcNode(self.as_ptr(), function)) }
    }

    /// Forgets the subplans of the node's own expressions, for a caller that compiles those expressions again.
    /// `EXPLAIN` then lists each subplan once.
    pub fn clear_subplans(self) {
        // SAFETY: the executor uses the list only to pass on changed parameters, and for `EXPLAIN`.
        unsafe { (*self.as_ptr()).subPlan = std::ptr::null_mut() };
    }

    pub fn has_changed_parameters(self) -> bool {
        !self.read_fields().chgParam.is_null()
    }

    /// # Safety
    /// No row or page that this node, or a node under it, has returned is used afterwards.
    pub unsafe fn rescan(self) {
        // SAFETY: `self.state` is initialized, and the caller has released its rows.
        unsafe { ffi!(ExecReScan(self.as_ptr())) }
    }

    /// `None` unless `EXPLAIN ANALYZE` or an extension is measuring the node.
    pub fn get_instrumentation(self) -> Option<Instrumentation<'q>> {
        (!self.read_fields().instrument.is_null()).then_some(Instrumentation(self))
    }
}

/// The counters and the timer of a node.
#[derive(Clone, Copy)]
pub struct Instrumentation<'q>(PlanNode<'q>);

impl Instrumentation<'_> {
    pub fn start_timer(self) {
        // SAFETY: `get_instrumentation` checked that `instrument` is not null. A second start raises an error.
        unsafe { ffi!(InstrStartNode(self.0.read_fields().instrument)) }
    }

    pub fn stop_timer(self, returned_rows: usize) {
        // SAFETY: `get_instrumentation` checked that `instrument` is not null. A stop without a start raises an error.
        unsafe { ffi!(InstrStopNode(self.0.read_fields().instrument, returned_rows as f64)) }
    }

    pub fn subtract_returned_row(self) {
        // SAFETY: `get_instrumentation` checked that `instrument` is not null, and no reference to it exists.
        unsafe { (*self.0.read_fields().instrument).tuplecount -= 1.0 };
    }

    /// Adds to `Rows Removed by Index Recheck`, or for a join to `Rows Removed by Join Filter`.
    pub fn add_prefiltered_rows(self, row_count: usize) {
        self.add_removed_rows(self.0.is_join(), row_count);
    }

    /// Adds to `Rows Removed by Filter`.
    pub fn add_filtered_rows(self, row_count: usize) {
        self.add_removed_rows(!self.0.is_join(), row_count);
    }

    fn add_removed_rows(self, is_first_counter: bool, row_count: usize) {
        // SAFETY: `get_instrumentation` checked that `instrument` is not null, and no other reference to it exists.
        let counters = unsafe { &mut *self.0.read_fields().instrument };
        *if is_first_counter { &mut counters.nfiltered1 } else { &mut counters.nfiltered2 } += row_count as f64;
    }
}

/// A row in a slot that does not change for `'r`.
pub struct Row<'r> {
    slot: NonNull<TupleTableSlot>,
    row: PhantomData<&'r TupleTableSlot>,
}

impl<'r> Row<'r> {
    /// `None` for a slot that marks the end of the rows.
    ///
    /// # Safety
    /// `slot` is null, or a slot that does not change for `'r`.
    #[inline]
    pub(super) unsafe fn from_slot(slot: *mut TupleTableSlot) -> Option<Self> {
        let slot = NonNull::new(slot)?;
        // SAFETY: `slot` is not null, so it is a valid slot.
        let is_empty = unsafe { (*slot.as_ptr()).tts_flags } & pg_sys::TTS_FLAG_EMPTY as u16 != 0;
        (!is_empty).then_some(Self { slot, row: PhantomData })
    }

    pub fn as_ptr(&self) -> *mut TupleTableSlot {
        self.slot.as_ptr()
    }

    /// The datums and the NULL flags of the first `column_count` columns. It is an error if the row has fewer.
    #[inline]
    pub fn deform_columns(&self, column_count: usize) -> (&'r [pg_sys::Datum], &'r [bool]) {
        let slot = self.as_ptr();
        // SAFETY: `slot` holds a row. `slot_getsomeattrs_int` checks `column_count` against the slot's descriptor.
        unsafe {
            if ((*slot).tts_nvalid as usize) < column_count {
                ffi!(slot_getsomeattrs_int(slot, column_count as i32));
            }
        }
        // SAFETY: both arrays have `tts_nvalid` valid entries, which is at least `column_count`, for `'r`.
        unsafe {
            let values = std::slice::from_raw_parts((*slot).tts_values, column_count);
            (values, std::slice::from_raw_parts((*slot).tts_isnull, column_count))
        }
    }
}
