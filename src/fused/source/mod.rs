//! Sources, which turn the plan under the fused scan into batches. Each kind of plan node is one module.

mod append;
mod heap;
mod instrumented;
mod join;
mod projection;
mod rows;

use allocator_api2::unsize_box;
use pg_sketch_core::memory::AllocBox;

use self::append::AppendSource;
use self::heap::HeapSource;
use self::join::JoinSource;
use self::projection::ProjectionSource;
use self::rows::RowSource;
use super::batch::BatchSource;
use super::plan_data::RowOrder;
use crate::pg::check_stack_depth_and_interrupts;
use crate::pg::plan_node::PlanNode;

pub type BoxedSource<'q> = AllocBox<'q, dyn BatchSource + 'q>;

/// The batches have one column for each entry of the node's target list.
///
/// # Safety
/// Only the source runs `node` and the nodes under it, and nothing rescans them during `push_batches`.
pub unsafe fn create_source(node: PlanNode<'_>, row_order: RowOrder) -> BoxedSource<'_> {
    check_stack_depth_and_interrupts();
    let node = ExclusiveNode(node);
    let allocator = node.0.executor().allocator();
    if HeapSource::is_supported(node.0) {
        unsize_box!(AllocBox::new_in(HeapSource::new(node), allocator))
    } else if AppendSource::is_supported(node.0) {
        unsize_box!(AllocBox::new_in(AppendSource::new(node, row_order), allocator))
    } else if ProjectionSource::is_supported(node.0) {
        unsize_box!(AllocBox::new_in(ProjectionSource::new(node, row_order), allocator))
    } else if JoinSource::is_supported(node.0, row_order) {
        unsize_box!(AllocBox::new_in(JoinSource::new(node, row_order), allocator))
    } else {
        unsize_box!(AllocBox::new_in(RowSource::new(node), allocator))
    }
}

/// Whether `node` has a source that is faster than fetching its rows one at a time.
fn has_vectorized_source(node: PlanNode, row_order: RowOrder) -> bool {
    HeapSource::is_supported(node)
        || AppendSource::is_supported(node)
        || ProjectionSource::is_supported(node)
        || JoinSource::is_supported(node, row_order)
}

/// A node that meets the requirements of [`create_source`] for the source that owns this value.
struct ExclusiveNode<'q>(PlanNode<'q>);

impl ExclusiveNode<'_> {
    /// Does what `ExecProcNode` does first. The node's timer must not be running.
    fn rescan_if_changed(&mut self) {
        if self.0.has_changed_parameters() {
            // SAFETY: only the source that owns `self` runs the node, and it calls this before it reads any row.
            unsafe { self.0.rescan() };
        }
    }
}
