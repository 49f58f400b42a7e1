//! A planner hook that adapts a statement to Citus, before Citus plans it.
//!
//! Citus runs an aggregate on its shards only if it can transfer the state, or recognizes the aggregate's name.
//! `companion/citus.sql` declares aliases of the extension's aggregates under recognized names. The hook substitutes those
//! aliases in a statement that reads a Citus table. In any other statement, such as a shard's, the hook restores the
//! original aggregates, because only those support parallel aggregation.

mod alias;
pub mod catalog;
mod clock;
mod filter_tables;
mod parameters;
mod windows;

use std::sync::OnceLock;

use pg_sketch_core::Result;
use pgrx::pg_sys::{self, Aggref, PlannedStmt, Query, RangeTblEntry};

use self::alias::Replacement;
use self::parameters::SavedParameter;
use crate::pg::compat::{PlannerArguments, PlannerHook, run_planner_hook};
use crate::pg::error::run_callback;
use crate::pg::ffi::with_error_guard;
use crate::pg::rewrite::MutableNode;
use crate::pg::server;

static CITUS_PLANNER_HOOK: OnceLock<pg_sys::planner_hook_type> = OnceLock::new();
static PREVIOUS_SHMEM_REQUEST_HOOK: OnceLock<pg_sys::shmem_request_hook_type> = OnceLock::new();

/// Citus fails to start if another library has hooked the planner. So if Citus may still be preloaded, registration is
/// deferred to `shmem_request_hook`, which PostgreSQL calls after it has preloaded every library.
pub fn register_hooks() {
    if is_citus_loaded() {
        return register_planner_hook();
    }
    // SAFETY: the process has one thread, so nothing else accesses the preload flag or `shmem_request_hook`.
    unsafe {
        if pg_sys::process_shared_preload_libraries_in_progress {
            PREVIOUS_SHMEM_REQUEST_HOOK.get_or_init(|| pg_sys::shmem_request_hook);
            pg_sys::shmem_request_hook = Some(register_after_preloading);
        }
    }
}

/// # Safety
/// Only PostgreSQL calls this function, as `shmem_request_hook`.
unsafe extern "C-unwind" fn register_after_preloading() {
    if let Some(&Some(previous_hook)) = PREVIOUS_SHMEM_REQUEST_HOOK.get() {
        // SAFETY: PostgreSQL would have called `previous_hook` at this point, and this frame has no destructor.
        unsafe { previous_hook() };
    }
    // SAFETY: `run_callback` may longjmp to PostgreSQL, which called this hook. This frame has no destructor to skip.
    unsafe { run_callback(|| Ok(is_citus_loaded().then(register_planner_hook))) };
}

fn is_citus_loaded() -> bool {
    server::GetConfigOption(c"citus.version", true, false).is_some()
}

fn register_planner_hook() {
    // SAFETY: the process has one thread, so nothing else accesses `planner_hook`.
    unsafe {
        if let Some(planner) = pg_sys::planner_hook {
            CITUS_PLANNER_HOOK.get_or_init(|| Some(planner));
            pg_sys::planner_hook = Some(run_planner_hook::<CitusHook>);
        }
    }
}

struct CitusHook;

impl PlannerHook for CitusHook {
    unsafe fn plan_statement(arguments: PlannerArguments) -> *mut PlannedStmt {
        let run_planner = || {
            // SAFETY: a planner may modify `arguments.query`, and runs in the context that will hold the plan.
            let statement = unsafe { MutableNode::new(arguments.query) }.expect("the planner is given a statement");
            let Adaptation { depends_on_role, parameters } = adapt_statement(statement)?;
            let planner = *CITUS_PLANNER_HOOK.get().expect("`register_planner_hook` saves Citus's hook first");
            // SAFETY: `arguments` are those of the running hook call, and the guarded closure has no destructor to skip.
            let plan = unsafe { with_error_guard(|| arguments.call_planner(planner)) };
            // SAFETY: a planner returns a new plan, which nothing else accesses yet.
            let planned_statement = unsafe {
                (*plan).dependsOnRole |= depends_on_role;
                MutableNode::new(plan)
            };
            parameters::restore_parameters(planned_statement.expect("the planner returns a plan"), &parameters);
            Ok(plan)
        };
        // SAFETY: `run_callback` may longjmp to PostgreSQL, which called this hook. This frame has no destructor to skip.
        unsafe { run_callback(run_planner) }
    }
}

#[derive(Default)]
struct Adaptation<'n> {
    /// Whether the statement has calls whose replacements depend on the current role's privileges.
    depends_on_role: bool,
    parameters: Vec<SavedParameter<'n>>,
}

fn adapt_statement(statement: MutableNode) -> Result<Adaptation> {
    let nodes = statement.list_nodes();
    let queries = || nodes.iter().copied().filter(|node| node.read::<Query>().is_some());
    let mut adaptation = Adaptation::default();
    for query in queries() {
        query.inspect(filter_tables::check_calls)?;
        adaptation.depends_on_role |= clock::pass_time_explicitly(query);
    }
    if !nodes.iter().any(|node| node.get_aggregate().is_some_and(alias::is_extension_aggregate)) {
        return Ok(adaptation);
    }
    adaptation.depends_on_role = true;
    let mut tables = nodes.iter().filter_map(|node| node.read::<RangeTblEntry>());
    if tables.any(|table| catalog::is_citus_table(table.relid)) {
        replace_aggregates(&nodes, alias::find_distributed_alias);
        queries().for_each(remove_sort_of_plain_aggregate);
        queries().for_each(windows::expose_aggregates);
        adaptation.parameters = parameters::save_parameters(statement);
    } else {
        replace_aggregates(&nodes, alias::find_local_aggregate);
    }
    Ok(adaptation)
}

fn replace_aggregates(nodes: &[MutableNode], choose_replacement: fn(MutableNode) -> Option<Replacement>) {
    for &node in nodes {
        let Some(call) = node.read::<Aggref>() else { continue };
        let replacement = choose_replacement(node).filter(|replacement| replacement.is_allowed_for(&call));
        let Some(Replacement { aggregate, estimate_function }) = replacement else { continue };
        let renamed = node.make_renamed_call(aggregate);
        node.replace_with_call(estimate_function.map_or(renamed, |function| node.make_call(function, &[renamed])));
    }
}

/// Under a `LIMIT`, Citus pushes the `ORDER BY` of an ungrouped aggregate down to the shards. There a count is a sketch,
/// which cannot be sorted. Such a query returns one row, so the sort is redundant.
fn remove_sort_of_plain_aggregate(query: MutableNode) {
    let is_plain_aggregate = |query: Query| {
        query.hasAggs && query.groupClause.is_null() && query.groupingSets.is_null() && !query.hasTargetSRFs
    };
    if query.read().is_some_and(is_plain_aggregate) {
        query.remove_sort();
    }
}
