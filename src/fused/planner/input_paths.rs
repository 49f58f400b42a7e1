//! The paths from which a fused scan reads.
//!
//! They are the planner's own paths, because an extension removes the sequential scan of a table whose rows it stores
//! elsewhere. The executor reads a sequential or bitmap scan by pages, also through the nodes that `summarize_scans`
//! descends into, and collects the rows of any other node into batches.

use pgrx::pg_sys::{self, NodeTag};

use super::analyze::find_or_push;
use super::cost::estimate_page_scan_saving;
use super::join_tree::{JoinInput, JoinTree, contains_join};
use super::timescaledb::CHUNK_APPEND;
use crate::pg::node::Node;
use crate::pg::planner::{GroupingStage, JoinPath, Path, Planner, PlannerRelation};

/// Below this number of rows, initializing the node takes more time than reading by pages saves.
const MIN_PAGE_SCAN_ROWS: f64 = 300.0;
/// Below this number of rows, initializing the node takes more time than vectorized aggregation alone saves.
const MIN_AGGREGATED_ROWS: f64 = 2000.0;
/// Below this number of scanned rows for each join, initializing the joins takes more time than their batches save.
const MIN_JOINED_ROWS: f64 = 2000.0;

#[derive(Clone, Copy)]
pub struct InputPath<'p> {
    /// The path without its projection.
    pub path: Path<'p>,
    pub scans: ScanSummary,
    /// Whether the standard plan reads the input with the same parallelism.
    pub has_standard_parallelism: bool,
}

/// Totals over the scans that the executor reads by pages.
#[derive(Clone, Copy, Default)]
pub struct ScanSummary {
    pub row_count: f64,
    /// The number of pages in the tables that are read whole.
    sequential_page_count: f64,
    /// The cost that reading by pages saves, in all processes together.
    pub saved_cost: f64,
}

pub struct InputPaths<'p> {
    pub serial: Option<InputPath<'p>>,
    pub partial: Option<InputPath<'p>>,
}

impl<'p> InputPaths<'p> {
    /// Selects the cheapest paths by PostgreSQL's costs, so the fused scan uses the same indexes as the standard plan.
    pub fn select(stage: GroupingStage<'p>, standard_plan: &pg_sys::Path) -> Self {
        let serial_path = stage.input().find_serial_path().map(Path::strip_projection);
        let partial_path = stage.input().find_partial_path().map(Path::strip_projection);

        // A path that contains a `Gather` is not parallel safe.
        let is_standard_parallel =
            partial_path.is_some() && stage.output().read_fields().consider_parallel && !standard_plan.parallel_safe;
        let serial = serial_path.map(|path| InputPath::new(path, !is_standard_parallel));
        let partial = partial_path.map(|path| InputPath::new(path, is_standard_parallel));

        // The rows of a sorted subquery can reach an aggregate such as `array_agg`, and a rebuilt join reorders them.
        let has_joins = stage.input().is_join()
            || (serial_path.or(partial_path).is_some_and(contains_join) && !stage.planner().has_sorted_subquery());
        let tree = has_joins.then(|| JoinTree::build(stage.input())).flatten();
        let rebuilt_serial = tree.and_then(|tree| InputPath::from_rebuilt_join(tree.serial, !is_standard_parallel));
        let rebuilt_partial = tree.and_then(|tree| InputPath::from_rebuilt_join(tree.partial?, is_standard_parallel));

        let standard_input = if is_standard_parallel { partial } else { serial };
        let has_enough_aggregated_rows = stage.input().read_fields().rows >= MIN_AGGREGATED_ROWS;
        let is_useful = |input: &InputPath| {
            (input.scans.row_count >= MIN_PAGE_SCAN_ROWS || has_enough_aggregated_rows)
                && standard_input
                    .is_some_and(|standard| input.scans.sequential_page_count <= standard.scans.sequential_page_count)
        };
        Self {
            serial: rebuilt_serial.or(serial.filter(is_useful)),
            partial: rebuilt_partial.or(partial.filter(is_useful)).filter(|_| stage.can_aggregate_in_parallel()),
        }
    }
}

impl<'p> InputPath<'p> {
    pub fn new(path: Path<'p>, has_standard_parallelism: bool) -> Self {
        Self { path, scans: summarize_scans(path), has_standard_parallelism }
    }

    /// Returns `None` unless `join` has been rebuilt, and reads enough rows for that to be faster.
    fn from_rebuilt_join(join: JoinInput<'p>, has_standard_parallelism: bool) -> Option<Self> {
        // The cost of a rebuilt path already includes what its scans save.
        let scans = ScanSummary { row_count: join.read_row_count, ..ScanSummary::default() };
        let is_useful = join.join_count > 0 && join.read_row_count >= MIN_JOINED_ROWS * f64::from(join.join_count);
        is_useful.then_some(Self { path: join.path, scans, has_standard_parallelism })
    }

    /// A path that returns `expressions` if the executor evaluates its output on vectors. Otherwise the path returns
    /// plain columns, from which a `Result` node computes `expressions`. One such node serves all partitions, so they
    /// share its constants and caches.
    pub fn create_child_path(self, planner: Planner<'p>, expressions: &[Node<'p>]) -> Option<Path<'p>> {
        use NodeTag::{T_BitmapHeapScan, T_SeqScan, T_SubqueryScan};
        let is_rebuilt_join = JoinPath::from_path(self.path).is_some() && self.scans.row_count > 0.0;
        if is_rebuilt_join || matches!(self.path.plan_tag(), T_SeqScan | T_BitmapHeapScan | T_SubqueryScan) {
            return Some(self.path.project(expressions));
        }
        if returns_only_columns(self.path) {
            return Some(self.path);
        }
        // The planner makes each partition of a partitioned table compute the group keys.
        let mut columns = Vec::new();
        for column in planner.collect_leaves(expressions) {
            find_or_push(&mut columns, column);
        }
        self.path.project_append(&columns, project_partition)
    }
}

/// Whether the input is a join of so few rows that planning its alternatives would take a noticeable part of its time.
pub fn is_small_join(stage: GroupingStage) -> bool {
    let count_rows = |relation: PlannerRelation| relation.read_fields().tuples.max(relation.read_fields().rows);
    // The size of a subquery's result does not show how many rows the subquery reads.
    let is_subquery = |relation: PlannerRelation| relation.get_subquery_planner().is_some();
    stage.input().is_join()
        && stage.input().read_fields().rows < MIN_AGGREGATED_ROWS
        && stage.planner().iter_base_relations().map(count_rows).sum::<f64>() < MIN_JOINED_ROWS
        && !stage.planner().iter_base_relations().any(is_subquery)
}

fn returns_only_columns(path: Path) -> bool {
    path.target().iter_columns().all(|(expression, _)| expression.is_column())
}

fn project_partition<'p>(path: Path<'p>, columns: &[Node<'p>]) -> Option<Path<'p>> {
    let path = path.strip_projection();
    match path.plan_tag() {
        NodeTag::T_Append => path.project_append(columns, project_partition),
        NodeTag::T_MergeAppend if !returns_only_columns(path) => None,
        _ => Some(path.project(columns)),
    }
}

fn summarize_scans(path: Path) -> ScanSummary {
    crate::pg::check_stack_depth_and_interrupts();
    let path = path.strip_projection();
    if let Some(subquery_path) = path.get_subquery_path() {
        return summarize_scans(subquery_path);
    }
    // An ordered append sorts the rows of each child that is not ordered.
    let children = path.get_append_children().or_else(|| path.get_custom_children(CHUNK_APPEND));
    if let Some(children) = children.filter(|_| !path.is_ordered()) {
        return children.into_iter().map(summarize_scans).fold(ScanSummary::default(), |total, child| ScanSummary {
            row_count: total.row_count + child.row_count,
            sequential_page_count: total.sequential_page_count + child.sequential_page_count,
            saved_cost: total.saved_cost + child.saved_cost,
        });
    }
    let table = path.relation().read_fields();
    let (row_count, sequential_page_count) = match path.get_bitmap_selectivity() {
        // With about one row on each page, reading by pages is no faster than collecting the rows.
        Some(selectivity) if selectivity * table.tuples < f64::from(table.pages) && !path.is_brin_scan() => {
            return ScanSummary::default();
        }
        Some(selectivity) => (selectivity * table.tuples, 0.0),
        None if path.plan_tag() == NodeTag::T_SeqScan => (table.tuples, f64::from(table.pages)),
        None => return ScanSummary::default(),
    };
    let saved_cost = row_count * estimate_page_scan_saving(table.baserestrictcost.per_tuple);
    ScanSummary { row_count, sequential_page_count, saved_cost }
}
