//! The planner hook, and the setting that turns it off.

use std::ffi::c_void;
use std::sync::OnceLock;

use pg_sketch_core::Error;
use pgrx::pg_sys::{self, CustomScanMethods, PlannerInfo, RelOptInfo, UpperRelationKind};

use crate::pg::argument::IgnoredArgument;
use crate::pg::error::run_callback;
use crate::pg::planner::{GroupingStage, MethodTable};
use crate::pg::result::NoSupportResult;
use crate::pg::setting::BoolSetting;

static ENABLE_FUSED_SCAN: BoolSetting = BoolSetting::new(true);
static PREVIOUS_HOOK: OnceLock<pg_sys::create_upper_paths_hook_type> = OnceLock::new();

// The planner calls a function's support function for its cost before it calls the hook. This support function does
// nothing, but calling it loads the library, which installs the hook.
crate::export! { "pg_sketch_load" => |_: IgnoredArgument| Ok::<_, Error>(NoSupportResult), (request); }

/// `scan_methods` are the executor's methods for the plans that the hook creates.
pub fn register_hook(scan_methods: &'static MethodTable<CustomScanMethods>) {
    ENABLE_FUSED_SCAN.register(
        c"pg_sketch.enable_fused_scan",
        c"Lets the planner scan and aggregate a table in one loop.",
        c"Query results do not depend on this setting.",
    );
    scan_methods.register();
    // SAFETY: only the backend's one thread accesses `create_upper_paths_hook`.
    let previous_hook = unsafe { (&raw mut pg_sys::create_upper_paths_hook).replace(Some(create_upper_paths)) };
    PREVIOUS_HOOK.get_or_init(|| previous_hook);
}

/// # Safety
/// The planner calls this function as its `create_upper_paths_hook`.
unsafe extern "C-unwind" fn create_upper_paths(
    root: *mut PlannerInfo,
    stage: UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: *mut c_void,
) {
    // The paths are added before other hooks run, whichever library was loaded first, so that those hooks treat them
    // like PostgreSQL's own paths. TimescaleDB, for example, puts its gap filling node above each path.
    if stage == UpperRelationKind::UPPERREL_GROUP_AGG && ENABLE_FUSED_SCAN.is_on() {
        let add_paths = || {
            // SAFETY: the arguments are the hook's for `UPPERREL_GROUP_AGG`, and the result does not outlive this call.
            super::add_paths(unsafe { GroupingStage::new(root, input, output, extra) });
            Ok(())
        };
        // SAFETY: the planner is the caller, and this frame owns nothing that needs dropping.
        unsafe { run_callback(add_paths) };
    }
    if let Some(Some(previous_hook)) = PREVIOUS_HOOK.get() {
        // SAFETY: `previous_hook` takes the same arguments as this hook.
        unsafe { previous_hook(root, stage, input, output, extra) };
    }
}
