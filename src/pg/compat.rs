//! Every difference between the supported versions of PostgreSQL. The newest version is each default arm, so
//! support for a new version starts from the code of its predecessor.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, Datum, List, Oid, PlannerInfo, RelOptInfo};

use crate::ffi;

// Errors

cfg_select! {
    feature = "pg15" => {
        unsafe extern "C-unwind" {
            fn errstart(level: c_int, domain: *const c_char) -> bool;
            fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
        }

        /// PostgreSQL 15 has no soft errors, so every error is raised.
        ///
        /// # Safety
        /// `domain` is null or a static C string.
        pub unsafe fn errsave_start(_context: *mut pg_sys::Node, domain: *const c_char) -> bool {
            // SAFETY: `errstart` keeps `domain`, which the caller guarantees is null or static.
            unsafe { errstart(pg_sys::PGERROR as c_int, domain) }
        }

        /// # Safety
        /// `errsave_start` returned true. `file` and `function` are null or static C strings.
        pub unsafe fn errsave_finish(_: *mut pg_sys::Node, file: *const c_char, line: c_int, function: *const c_char) {
            // SAFETY: `errfinish` needs the error that `errsave_start` began, and keeps the two static strings.
            unsafe { errfinish(file, line, function) }
        }
    }
    _ => {
        unsafe extern "C-unwind" {
            pub fn errsave_start(context: *mut pg_sys::Node, domain: *const c_char) -> bool;
            pub fn errsave_finish(context: *mut pg_sys::Node, file: *const c_char, line: c_int, name: *const c_char);
        }
    }
}

// Catalogs and types

pub fn check_execute_privilege(function: Oid, role: Oid) -> pg_sys::AclResult::Type {
    let privilege = pg_sys::ACL_EXECUTE as pg_sys::AclMode;
    // SAFETY: the lookup takes no pointer, and raises an error for an unknown OID.
    unsafe {
        cfg_select! {
            feature = "pg15" => ffi!(pg_proc_aclcheck(function, role, privilege)),
            _ => ffi!(object_aclcheck(pg_sys::ProcedureRelationId, function, role, privilege)),
        }
    }
}

pub fn is_table_owner(table: Oid, role: Oid) -> bool {
    // SAFETY: the lookup takes no pointer, and raises an error for an unknown OID.
    unsafe {
        cfg_select! {
            feature = "pg15" => ffi!(pg_class_ownercheck(table, role)),
            _ => ffi!(object_ownercheck(pg_sys::RelationRelationId, table, role)),
        }
    }
}

/// The start of the array of attributes. From PostgreSQL 18, pgrx reaches the array only through its own error guard.
///
/// # Safety
/// `descriptor` is alive.
pub unsafe fn get_first_attribute(descriptor: pg_sys::TupleDesc) -> *const pg_sys::FormData_pg_attribute {
    // SAFETY: `descriptor` is alive. From PostgreSQL 18, its `natts` attributes follow as many compact attributes.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16", feature = "pg17") => (&raw const (*descriptor).attrs).cast(),
            _ => {
                let compact_attributes = (&raw const (*descriptor).compact_attrs).cast::<pg_sys::CompactAttribute>();
                compact_attributes.add((*descriptor).natts as usize).cast()
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum TimeConversion {
    DateToTimestamp,
    DateToTimestamptz,
    TimestampToTimestamptz,
}

/// Converts the date or timestamp `time`, in the session's time zone. A finite time outside the range of timestamps
/// becomes the timestamp next to infinity, which compares as PostgreSQL compares that time.
pub fn convert_time(time: i64, conversion: TimeConversion) -> pg_sys::Timestamp {
    use TimeConversion::*;
    let date = time as pg_sys::DateADT;
    cfg_select! {
        any(feature = "pg15", feature = "pg16", feature = "pg17", feature = "pg18") => {
            let mut overflow = 0;
            // SAFETY: each function takes any time, and writes only to the local `overflow`.
            let timestamp = unsafe {
                match conversion {
                    DateToTimestamp => ffi!(date2timestamp_opt_overflow(date, &mut overflow)),
                    DateToTimestamptz => ffi!(date2timestamptz_opt_overflow(date, &mut overflow)),
                    TimestampToTimestamptz => ffi!(timestamp2timestamptz_opt_overflow(time, &mut overflow)),
                }
            };
            let has_overflowed = overflow != 0;
        }
        _ => {
            let mut errors =
                pg_sys::ErrorSaveContext { type_: pg_sys::NodeTag::T_ErrorSaveContext, ..Default::default() };
            // SAFETY: each function takes any time, and writes only to the local `errors`.
            let timestamp = unsafe {
                match conversion {
                    DateToTimestamp => ffi!(date2timestamp_safe(date, (&raw mut errors).cast())),
                    DateToTimestamptz => ffi!(date2timestamptz_safe(date, (&raw mut errors).cast())),
                    TimestampToTimestamptz => ffi!(timestamp2timestamptz_safe(time, (&raw mut errors).cast())),
                }
            };
            let has_overflowed = errors.error_occurred;
        }
    }
    // On overflow, each version returns the infinity on that side.
    if has_overflowed { timestamp - timestamp.signum() } else { timestamp }
}

// Transactions and tables

pub fn get_local_transaction_id() -> pg_sys::LocalTransactionId {
    // SAFETY: `MyProc` is set before a session runs any query, and only this process writes the field.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => (*pg_sys::MyProc).lxid,
            _ => (*pg_sys::MyProc).vxid.lxid,
        }
    }
}

/// Raises an error if `old_snapshot_threshold`, which PostgreSQL 17 removed, may have let `VACUUM` remove rows of
/// `table` that `snapshot` sees.
///
/// # Safety
/// `table` is open, and `snapshot` is an MVCC snapshot.
pub unsafe fn check_snapshot_age(table: pg_sys::Relation, snapshot: pg_sys::Snapshot) {
    cfg_select! {
        any(feature = "pg15", feature = "pg16") => {
            // SAFETY: only the backend's one thread writes the setting. The test only reads `table` and `snapshot`.
            unsafe {
                if pg_sys::old_snapshot_threshold >= 0 && (*snapshot).lsn != 0 {
                    ffi!(TestForOldSnapshot_impl(snapshot, table));
                }
            }
        }
        _ => _ = (table, snapshot),
    }
}

/// The identifier of the file that stores `relation`.
pub fn get_file_number(relation: &pg_sys::RelationData) -> Oid {
    cfg_select! {
        feature = "pg15" => relation.rd_node.relNode,
        _ => relation.rd_locator.relNumber,
    }
}

/// Removes the dead tuples of a page that is nearly full or is marked as full, unless the page has another pin.
///
/// # Safety
/// `buffer` is a page of the open heap `table`. This process has pinned and not locked the page, and holds no pointer
/// into it that depends on that one pin.
pub unsafe fn prune_page_if_full(table: pg_sys::Relation, buffer: pg_sys::Buffer) {
    // SAFETY: `buffer` is pinned and unlocked. PostgreSQL 19 may pin a page of the visibility map, which is released.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16", feature = "pg17", feature = "pg18") => {
                ffi!(heap_page_prune_opt(table, buffer))
            }
            _ => {
                let mut map_buffer = pg_sys::InvalidBuffer as pg_sys::Buffer;
                ffi!(heap_page_prune_opt(table, buffer, &mut map_buffer, false));
                if map_buffer != pg_sys::InvalidBuffer as pg_sys::Buffer {
                    ffi!(ReleaseBuffer(map_buffer));
                }
            }
        }
    }
}

/// # Safety
/// `table` and `index` are open, and they and `snapshot` outlive the scan.
pub unsafe fn begin_index_scan(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    key_count: c_int,
) -> pg_sys::IndexScanDesc {
    // SAFETY: the scan keeps `table`, `index` and `snapshot`, which the caller keeps alive. Instrumentation is optional.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16", feature = "pg17") => {
                ffi!(index_beginscan(table, index, snapshot, key_count, 0))
            }
            feature = "pg18" => ffi!(index_beginscan(table, index, snapshot, std::ptr::null_mut(), key_count, 0)),
            _ => {
                let flags = pg_sys::ScanOptions::SO_NONE;
                ffi!(index_beginscan(table, index, snapshot, std::ptr::null_mut(), key_count, 0, flags))
            }
        }
    }
}

/// Begins the table scan of a sequential scan node, with the options that `SeqNext` uses.
///
/// # Safety
/// `scan` is an initialized `SeqScanState`.
pub unsafe fn begin_sequential_scan(scan: *mut pg_sys::ScanState) -> pg_sys::TableScanDesc {
    // SAFETY: an initialized `scan` has an open table and an executor state.
    let (table, executor) = unsafe { ((*scan).ss_currentRelation, &*(*scan).ps.state) };
    let (snapshot, no_keys) = (executor.es_snapshot, std::ptr::null_mut());
    cfg_select! {
        any(feature = "pg15", feature = "pg16", feature = "pg17", feature = "pg18") => {
            // SAFETY: the executor keeps `table` open and `snapshot` registered until it ends the node.
            unsafe { ffi!(inline table_beginscan(table, snapshot, 0, no_keys)) }
        }
        _ => {
            let mut flags = pg_sys::ScanOptions::SO_NONE;
            // SAFETY: `scan` is initialized, so it has the plan and the executor state that the function reads.
            if unsafe { ffi!(ScanRelIsReadOnly(scan)) } {
                flags |= pg_sys::ScanOptions::SO_HINT_REL_READ_ONLY;
            }
            if executor.es_instrument & pg_sys::InstrumentOption::INSTRUMENT_IO as c_int != 0 {
                flags |= pg_sys::ScanOptions::SO_SCAN_INSTRUMENT;
            }
            // SAFETY: the executor keeps `table` open and `snapshot` registered until it ends the node.
            unsafe { ffi!(inline table_beginscan(table, snapshot, 0, no_keys, flags)) }
        }
    }
}

/// The counters behind `pg_stat_all_tables`.
pub struct TupleCounts<'s> {
    /// `seq_tup_read`.
    pub returned: &'s mut i64,
    /// The part of `idx_tup_fetch` that bitmap scans add.
    pub fetched: &'s mut i64,
}

pub fn get_table_counts(statistics: &mut pg_sys::PgStat_TableStatus) -> TupleCounts<'_> {
    let (returned, fetched) = cfg_select! {
        feature = "pg15" => (&mut statistics.t_counts.t_tuples_returned, &mut statistics.t_counts.t_tuples_fetched),
        _ => (&mut statistics.counts.tuples_returned, &mut statistics.counts.tuples_fetched),
    };
    TupleCounts { returned, fetched }
}

/// # Safety
/// `scan` has returned a tuple of its current page.
pub unsafe fn needs_bitmap_recheck(scan: *const pg_sys::BitmapHeapScanState) -> bool {
    // SAFETY: `scan` is alive and on a page, so before PostgreSQL 18 `tbmres` is that page's entry of the bitmap.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16", feature = "pg17") => (*(*scan).tbmres).recheck,
            _ => (*scan).recheck,
        }
    }
}

#[derive(Clone, Copy)]
pub enum BufferLock {
    Shared,
    Unlocked,
}

/// # Safety
/// `buffer` is pinned. This process holds its lock if and only if `lock` is `Unlocked`.
pub unsafe fn set_buffer_lock(buffer: pg_sys::Buffer, lock: BufferLock) {
    cfg_select! {
        any(feature = "pg15", feature = "pg16", feature = "pg17", feature = "pg18") => {
            let mode = match lock {
                BufferLock::Shared => pg_sys::BUFFER_LOCK_SHARE,
                BufferLock::Unlocked => pg_sys::BUFFER_LOCK_UNLOCK,
            };
            // SAFETY: the caller holds the pin on `buffer`, and never locks or unlocks it twice.
            unsafe { ffi!(LockBuffer(buffer, mode as c_int)) }
        }
        _ => {
            let mode = match lock {
                BufferLock::Shared => pg_sys::BufferLockMode::BUFFER_LOCK_SHARE,
                BufferLock::Unlocked => pg_sys::BufferLockMode::BUFFER_LOCK_UNLOCK,
            };
            // SAFETY: the caller holds the pin on `buffer`, and never locks or unlocks it twice.
            unsafe { ffi!(inline LockBuffer(buffer, mode)) }
        }
    }
}

// The executor

/// Whether `int8_avg_serialize` writes its sum as a `numeric`. From PostgreSQL 19 it writes a 128-bit integer.
pub const SERIALIZES_INTEGER_SUM_AS_NUMERIC: bool =
    cfg!(any(feature = "pg15", feature = "pg16", feature = "pg17", feature = "pg18"));

/// Copies `new_state` into the current aggregate context, and frees `old_state`.
///
/// # Safety
/// `aggregation` has a current aggregate and context. Both states have that aggregate's type, which is passed by
/// reference, and `old_state` is in that context.
pub unsafe fn replace_transition_state(
    aggregation: *mut pg_sys::AggState,
    new_state: Option<Datum>,
    old_state: Option<Datum>,
) -> Datum {
    let (new, old) = (new_state.unwrap_or(Datum::null()), old_state.unwrap_or(Datum::null()));
    let (new_is_null, old_is_null) = (new_state.is_none(), old_state.is_none());
    // SAFETY: the caller has set `curpertrans` to describe both states, and does not use `old_state` again.
    unsafe {
        let aggregate = (*aggregation).curpertrans;
        cfg_select! {
            feature = "pg15" => ffi!(ExecAggTransReparent(aggregation, aggregate, new, new_is_null, old, old_is_null)),
            _ => ffi!(ExecAggCopyTransValue(aggregation, aggregate, new, new_is_null, old, old_is_null)),
        }
    }
}

// The planner

/// The `GROUP BY` clauses. From PostgreSQL 16 the list lacks the keys that the planner has found redundant.
///
/// # Safety
/// `root` is the state of a query that is being planned.
pub unsafe fn get_group_clauses(root: &PlannerInfo) -> *mut List {
    cfg_select! {
        // SAFETY: the planner sets `parse` before it calls any hook.
        feature = "pg15" => unsafe { (*root.parse).groupClause },
        _ => root.processed_groupClause,
    }
}

/// Rewrites expressions over the relation `ancestor` to read the columns of `descendant`.
///
/// # Safety
/// All four are nodes of one planner run, and `descendant` is an append child of `ancestor`, at any depth.
pub unsafe fn translate_to_child_relation(
    root: *mut PlannerInfo,
    expressions: *mut List,
    descendant: *mut RelOptInfo,
    ancestor: *mut RelOptInfo,
) -> *mut List {
    #[cfg(feature = "pg15")]
    // SAFETY: the caller passes two relations of the planner.
    let (descendant, ancestor) = unsafe { ((*descendant).relids, (*ancestor).relids) };
    // SAFETY: `root` has the chain of `AppendRelInfo`s from `descendant` up to `ancestor`, by the caller's guarantee.
    unsafe { ffi!(adjust_appendrel_attrs_multilevel(root, expressions.cast(), descendant, ancestor)) }.cast()
}

/// PostgreSQL 18 marks the columns that a grouping set can make NULL. Returns `expression` without those marks, which
/// is the form that the aggregation's input computes.
///
/// # Safety
/// `expression` belongs to the query that `root` is planning.
pub unsafe fn remove_grouping_set_marks(root: &PlannerInfo, expression: *mut pg_sys::Node) -> *mut pg_sys::Node {
    cfg_select! {
        any(feature = "pg15", feature = "pg16", feature = "pg17") => {
            _ = root;
            expression
        }
        _ => {
            // SAFETY: the planner sets `parse` before it calls any hook.
            let query = unsafe { &*root.parse };
            if !query.hasGroupRTE || query.groupingSets.is_null() {
                return expression;
            }
            // SAFETY: with `hasGroupRTE`, `group_rtindex` is valid. `expression` is copied, not changed.
            unsafe {
                let grouping = ffi!(bms_make_singleton(root.group_rtindex));
                ffi!(remove_nulling_relids(expression, grouping, std::ptr::null()))
            }
        }
    }
}

/// Makes `path` count as disabled wherever `model` does. Before PostgreSQL 18 that is part of the cost.
pub fn inherit_disabled_nodes(path: &mut pg_sys::Path, model: &pg_sys::Path) {
    cfg_select! {
        any(feature = "pg15", feature = "pg16", feature = "pg17") => _ = (path, model),
        _ => path.disabled_nodes = path.disabled_nodes.max(model.disabled_nodes),
    }
}

/// For a join type that returns the rows of its inner child, the type of the same join with the children exchanged.
pub fn commute_right_join(join_type: pg_sys::JoinType::Type) -> Option<pg_sys::JoinType::Type> {
    match join_type {
        pg_sys::JoinType::JOIN_RIGHT => Some(pg_sys::JoinType::JOIN_LEFT),
        #[cfg(not(feature = "pg15"))]
        pg_sys::JoinType::JOIN_RIGHT_ANTI => Some(pg_sys::JoinType::JOIN_ANTI),
        #[cfg(not(any(feature = "pg15", feature = "pg16", feature = "pg17")))]
        pg_sys::JoinType::JOIN_RIGHT_SEMI => Some(pg_sys::JoinType::JOIN_SEMI),
        _ => None,
    }
}

/// The `RestrictInfo` nodes that `join` evaluates when its children are `outer` and `inner`.
///
/// # Safety
/// `find_join_rel` finds `join`, which the planner has built from `outer` and `inner`. `special_join` describes the
/// join if that is an outer join, and may otherwise be null.
pub unsafe fn build_join_restrictions(
    root: *mut PlannerInfo,
    join: *mut RelOptInfo,
    outer: *mut RelOptInfo,
    inner: *mut RelOptInfo,
    special_join: *mut pg_sys::SpecialJoinInfo,
) -> *mut List {
    let mut restrictions = std::ptr::null_mut();
    // SAFETY: since `join` exists, the function only collects the conditions into the local `restrictions`.
    unsafe {
        let relations = (*join).relids;
        cfg_select! {
            feature = "pg15" => ffi!(build_join_rel(root, relations, outer, inner, special_join, &mut restrictions)),
            _ => ffi!(build_join_rel(root, relations, outer, inner, special_join, std::ptr::null_mut(), &mut restrictions)),
        }
    };
    restrictions
}

/// The relations of a join tree. From PostgreSQL 16, each outer join counts as a relation. Raises an error if `tree` is
/// any other node.
pub fn get_join_tree_relids(tree: super::node::Node) -> pg_sys::Relids {
    // SAFETY: `get_relids_in_jointree` only reads `tree`, and dispatches on the tag of each node.
    unsafe {
        cfg_select! {
            feature = "pg15" => ffi!(get_relids_in_jointree(tree.as_ptr(), false)),
            _ => ffi!(get_relids_in_jointree(tree.as_ptr(), true, false)),
        }
    }
}

/// The code of a `planner_hook`.
pub trait PlannerHook {
    /// # Safety
    /// PostgreSQL has just called the hook with `arguments`.
    unsafe fn plan_statement(arguments: PlannerArguments) -> *mut pg_sys::PlannedStmt;
}

macro_rules! define_planner_arguments {
    ($($name:ident: $type:ty),*) => {
        /// The arguments of `planner_hook`.
        pub struct PlannerArguments {
            pub query: *mut pg_sys::Query,
            text: *const c_char,
            cursor_options: c_int,
            parameters: pg_sys::ParamListInfo,
            $($name: $type,)*
        }

        impl PlannerArguments {
            /// # Safety
            /// The hook that received these arguments is still running, and owns nothing that needs dropping.
            pub unsafe fn call_planner(self, planner: pg_sys::planner_hook_type) -> *mut pg_sys::PlannedStmt {
                let planner = planner.expect("the previous planner hook is set");
                // SAFETY: `planner` takes the same arguments as the running hook, and they are still valid.
                unsafe { planner(self.query, self.text, self.cursor_options, self.parameters, $(self.$name,)*) }
            }
        }

        /// The function to store in `planner_hook`.
        ///
        /// # Safety
        /// Only PostgreSQL calls this function.
        pub unsafe extern "C-unwind" fn run_planner_hook<H: PlannerHook>(
            query: *mut pg_sys::Query,
            text: *const c_char,
            cursor_options: c_int,
            parameters: pg_sys::ParamListInfo,
            $($name: $type,)*
        ) -> *mut pg_sys::PlannedStmt {
            // SAFETY: the arguments are those that PostgreSQL passed to this hook.
            unsafe { H::plan_statement(PlannerArguments { query, text, cursor_options, parameters, $($name,)* }) }
        }
    };
}

cfg_select! {
    any(feature = "pg15", feature = "pg16", feature = "pg17", feature = "pg18") => { define_planner_arguments!(); }
    _ => { define_planner_arguments!(explain: *mut pg_sys::ExplainState); }
}

// Tree walkers

pub type TreeWalker = unsafe extern "C-unwind" fn(*mut pg_sys::Node, *mut std::ffi::c_void) -> bool;

// PostgreSQL 16 made these names into macros.
#[allow(clashing_extern_declarations)]
unsafe extern "C-unwind" {
    #[cfg_attr(not(feature = "pg15"), link_name = "query_tree_walker_impl")]
    pub fn query_tree_walker(
        query: *mut pg_sys::Query,
        walker: TreeWalker,
        context: *mut std::ffi::c_void,
        flags: c_int,
    ) -> bool;
    #[cfg_attr(not(feature = "pg15"), link_name = "expression_tree_walker_impl")]
    pub fn expression_tree_walker(node: *mut pg_sys::Node, walker: TreeWalker, context: *mut std::ffi::c_void) -> bool;
}
