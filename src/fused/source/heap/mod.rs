//! Reads a heap a page at a time, and computes the scan's filter and target list on vectors.

mod deform;
mod prefetch;
mod tuples;

use std::mem::MaybeUninit;

use pg_sketch_core::Result;

use self::deform::TupleDeformer;
use self::prefetch::PagePrefetcher;
use self::tuples::HeapTupleBatch;
use super::ExclusiveNode;
use super::instrumented::measure_node;
use crate::fused::batch::{BATCH_SIZE, BatchSink, BatchSource};
use crate::fused::expr::InputSchema;
use crate::fused::operator::filter_project::FilterProject;
use crate::pg::heap_scan::HeapScan;
use crate::pg::plan_node::PlanNode;

/// The assumed width of a variable-length column that has no statistics.
const MIN_VARIABLE_WIDTH: usize = 16;

pub struct HeapSource<'q> {
    node: ExclusiveNode<'q>,
    scan: HeapScan<'q>,
    deformer: TupleDeformer<'q>,
    operator: FilterProject<'q>,
    prefetcher: PagePrefetcher,
}

impl<'q> HeapSource<'q> {
    pub fn is_supported(node: PlanNode) -> bool {
        HeapScan::is_supported(node) && FilterProject::is_supported(node)
    }

    pub(super) fn new(ExclusiveNode(node): ExclusiveNode<'q>) -> Self {
        // SAFETY: an `ExclusiveNode` is run only by its owner, and is not rescanned during `push_batches`.
        let scan = unsafe { HeapScan::attach(node) }.expect("the node is supported");
        let columns = scan.list_columns();
        let column_types = columns.iter().map(|column| column.type_oid).collect();
        let operator = FilterProject::compile(node, InputSchema { varno: scan.get_range_table_index(), column_types });

        let read_columns = &columns[..operator.get_input_prefix_len()];
        let widths = read_columns.iter().enumerate().map(|(index, column)| match column.layout.len() {
            fixed_width @ 1.. => fixed_width as usize,
            _ => scan.get_average_width(index).max(MIN_VARIABLE_WIDTH),
        });
        let prefetcher = PagePrefetcher::new(widths.sum());
        Self {
            node: ExclusiveNode(node),
            deformer: TupleDeformer::new(read_columns, node.executor()),
            scan,
            operator,
            prefetcher,
        }
    }

    fn push_pages(&mut self, sink: &mut dyn BatchSink) -> Result<()> {
        while let Some(page) = self.scan.read_next_page() {
            let next_page = self.prefetcher.prefetch_next_header(&page);
            let mut storage = [MaybeUninit::uninit(); BATCH_SIZE];
            for first_tuple in (0..page.tuple_count()).step_by(BATCH_SIZE) {
                // SAFETY: `self.deformer` was made from the columns of the table that `page` belongs to.
                let mut tuples =
                    unsafe { HeapTupleBatch::new(&page, first_tuple, &self.deformer, next_page, &mut storage) };
                // SAFETY: `tuples` has the columns of the schema that `new` compiled for, and binds rows to `self.node`.
                unsafe {
                    if page.needs_recheck() {
                        self.operator.apply_prefilter(&mut tuples)?;
                    }
                    self.operator.push_rows(&mut tuples, sink)?;
                }
            }
        }
        self.operator.end_scan(sink)
    }
}

impl BatchSource for HeapSource<'_> {
    fn push_batches(&mut self, sink: &mut dyn BatchSink) -> Result<()> {
        self.node.rescan_if_changed();
        measure_node(self.node.0, sink, |sink| self.push_pages(sink))
    }
}
