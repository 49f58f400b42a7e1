//! Runs a fused scan: pushes the child's batches into the aggregation, and then returns one row for each group.

mod explain;

use std::ffi::CStr;

use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocVec;
use pgrx::pg_sys::{CustomScanMethods, Oid};

use crate::fused::accumulator::Aggregates;
use crate::fused::hash::key_column::KeyColumn;
use crate::fused::operator::hash_aggregate::HashAggregate;
use crate::fused::plan_data::{FusedPlan, NODE_NAME, OutputSource, RowOrder};
use crate::fused::source::{BoxedSource, create_source};
use crate::pg::custom_scan::{CustomScanExecutor, CustomScanNode, CustomScanProvider, ScanRow, make_scan_methods};
use crate::pg::executor::WorkContext;
use crate::pg::explain::ExplainOutput;
use crate::pg::planner::MethodTable;
use crate::pg::value::{Value, ValueType};
use crate::pg::worker_counters::Counters;

pub static SCAN_METHODS: MethodTable<CustomScanMethods> = MethodTable(make_scan_methods::<FusedScan>());

struct FusedScan;

impl CustomScanProvider for FusedScan {
    const NAME: &'static CStr = NODE_NAME;
    type Executor<'q> = FusedExecutor<'q>;
}

struct FusedExecutor<'q> {
    node: CustomScanNode<'q>,
    /// Created at the first execution, when the nodes below have been fully set up.
    source: Option<BoxedSource<'q>>,
    row_order: RowOrder,
    aggregation: HashAggregate<'q>,
    outputs: AllocVec<'q, OutputColumn<'q>>,
    /// Holds the aggregates' results for one output row.
    result_context: WorkContext<'q>,
    has_read_input: bool,
}

enum OutputColumn<'q> {
    Stored(usize),
    /// The next of the group's aggregate results.
    Aggregate,
    /// `GROUPING()`, with its value in each grouping set.
    Grouping(AllocVec<'q, Value<'static>>),
}

fn read_plan(node: CustomScanNode) -> FusedPlan {
    FusedPlan::from_node(node.iter_private_nodes().next().expect("custom_private is not empty"))
}

impl<'q> CustomScanExecutor<'q> for FusedExecutor<'q> {
    fn new(node: CustomScanNode<'q>) -> Self {
        let (plan, executor, columns) =
            (read_plan(node), node.child().executor(), node.child().iter_output_expressions());
        let aggregates = Aggregates::new(&plan, node);
        let group_keys = columns.clone().zip(&plan.key_operators).enumerate().map(|(index, (column, &operator))| {
            // SAFETY: the planner puts the keys first among the child's columns, and records the equality operator of each.
            unsafe { KeyColumn::new(index, column, Oid::from(operator), executor) }
        });
        let distinct_keys = aggregates.iter_distinct_aggregates().map(|distinct| {
            // SAFETY: the parser chose `equality_operator` for the type of `argument`.
            unsafe { KeyColumn::new(distinct.column_index, distinct.argument, distinct.equality_operator, executor) }
        });
        let key_columns = executor.collect(group_keys.chain(distinct_keys));
        let input_types: Vec<ValueType> = columns.map(ValueType::from_expression).collect();
        let outputs = executor.collect(plan.outputs.iter().map(|output| match output {
            OutputSource::Column(column_index) => OutputColumn::Stored(*column_index),
            OutputSource::Aggregate(_) => OutputColumn::Aggregate,
            OutputSource::Grouping(masks) => {
                OutputColumn::Grouping(executor.collect(masks.iter().copied().map(Value::from_int4)))
            }
        }));
        Self {
            node,
            source: None,
            row_order: plan.row_order,
            aggregation: HashAggregate::new(&plan, &input_types, key_columns, aggregates, executor),
            outputs,
            result_context: executor.create_work_context(),
            has_read_input: false,
        }
    }

    fn write_next_row<'r>(&'r mut self, row: &mut ScanRow<'r>) -> Result<bool> {
        if !std::mem::replace(&mut self.has_read_input, true) {
            // SAFETY: only `self.source` runs the child, which is rescanned only between calls of this method.
            let source = self.source.get_or_insert_with(|| unsafe { create_source(self.node.child(), self.row_order) });
            source.push_batches(&mut self.aggregation)?;
            self.aggregation.finish_input()?;
        }
        self.result_context.reset();
        let Some(mut group) = self.aggregation.fetch_group(&self.result_context)? else { return Ok(false) };
        for output in &self.outputs {
            row.push_value(match output {
                OutputColumn::Stored(column_index) => group.get_stored_value(*column_index),
                OutputColumn::Aggregate => group.results.next().expect("each aggregate output has a finalizer"),
                OutputColumn::Grouping(masks) => Some(masks[group.set_index]),
            });
        }
        Ok(true)
    }

    fn rescan(&mut self, has_changed_parameters: bool) -> bool {
        if !self.has_read_input || (!has_changed_parameters && self.aggregation.try_rewind()) {
            return false;
        }
        self.aggregation.reset_for_rescan();
        self.has_read_input = false;
        true
    }

    fn get_counters(&self) -> Counters {
        explain::encode_metrics(self.aggregation.get_metrics())
    }

    fn explain(&self, worker_counters: &[Counters], output: &mut ExplainOutput) {
        explain::explain_keys(&read_plan(self.node), self.node.child(), output);
        if self.aggregation.has_hash_table() {
            explain::explain_usage(self.get_counters(), worker_counters, output);
        }
    }
}
