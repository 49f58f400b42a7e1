//! How the old rows divide the hashes into slots and nodes.

use crate::bloom::BloomTemplate;
use crate::bloom::parameters::{BloomParameters, FixedParameters, ScalableParameters};
use crate::hash::{fmix64, reduce_range};
use crate::table::config::TableTemplate;

/// The number of children of a node that is not a leaf.
pub const FANOUT: i32 = 4;
const MAX_DEPTH: u32 = 15;

/// Rehashes `hash`, so that a key's slot is independent of its position in the slot's filter.
fn compute_partition_hash(hash: u64) -> u64 {
    fmix64(hash ^ 0x5bd1_e995_9e37_79b9)
}

#[derive(Clone, Copy, PartialEq)]
pub struct LegacyLayout {
    root_template: TableTemplate,
    pub(super) slot_count: i32,
}

impl LegacyLayout {
    pub fn new(root_template: TableTemplate, slot_count: i32) -> Self {
        Self { root_template, slot_count }
    }

    /// The template that the table was created from, given that of one slot and the table's capacity.
    pub fn to_whole_template(self, slot_template: BloomTemplate, capacity: Option<f64>) -> BloomTemplate {
        slot_template.with_parameters(match slot_template.parameters {
            BloomParameters::Fixed(fixed) => {
                let cell_count = fixed.cell_count.saturating_mul(self.slot_count as u64);
                BloomParameters::Fixed(FixedParameters { cell_count, capacity, ..fixed })
            }
            BloomParameters::Scalable(scalable) => BloomParameters::Scalable(ScalableParameters {
                capacity: capacity.unwrap_or(scalable.capacity),
                ..scalable
            }),
            parameters => parameters,
        })
    }

    /// Whether the table can have been created from `requested`, if its capacity is left aside.
    pub fn has_whole_template(self, slot_template: BloomTemplate, requested: BloomTemplate) -> bool {
        let mut whole = self.to_whole_template(slot_template, requested.capacity());
        // The cells of each slot were rounded up, and had a margin if there was a capacity.
        if let (BloomParameters::Fixed(actual), BloomParameters::Fixed(expected)) =
            (&mut whole.parameters, requested.parameters)
            && (expected.capacity.is_some() || actual.cell_count.abs_diff(expected.cell_count) < self.slot_count as u64)
        {
            actual.cell_count = expected.cell_count;
        }
        whole == requested
    }

    pub(super) fn compute_slot(self, hash: u64) -> i32 {
        reduce_range(compute_partition_hash(hash), self.slot_count as usize) as i32
    }

    pub(super) fn get_root(self) -> NodeDescriptor {
        NodeDescriptor { id: 1, depth: 0, template: self.root_template }
    }
}

/// A node's position in its slot's tree.
#[derive(Clone, Copy)]
pub struct NodeDescriptor {
    pub id: i32,
    pub depth: u32,
    /// The template of the slot's root.
    pub template: TableTemplate,
}

impl NodeDescriptor {
    /// Uses the low bits of the partition hash, whose high bits select the slot.
    pub fn compute_child_index(self, hash: u64) -> i32 {
        (compute_partition_hash(hash) >> (2 * self.depth)) as i32 & (FANOUT - 1)
    }

    pub fn get_child(self, child_index: i32) -> Option<Self> {
        (self.depth < MAX_DEPTH).then(|| Self {
            id: FANOUT * (self.id - 1) + 2 + child_index,
            depth: self.depth + 1,
            ..self
        })
    }
}
