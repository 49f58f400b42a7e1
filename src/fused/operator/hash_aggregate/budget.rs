//! Decides how much each grouping set may keep in memory.

use pg_sketch_core::memory::AllocVec;

use crate::fused::hash::group_keys::GroupKeys;
use crate::fused::hash::key_table::GroupIndex;
use crate::fused::operator::spill::SpillBudget;
use crate::pg::executor::ExecutorContext;

const MAX_GROUP_COUNT: usize = GroupIndex::MAX as usize / 2;

/// A measurement of one grouping set.
#[derive(Clone, Copy, Default)]
pub struct SetUsage {
    pub group_count: usize,
    /// The arrays that double in size as groups are added.
    pub array_bytes: usize,
    /// The by-reference keys and states.
    pub context_bytes: usize,
}

impl SetUsage {
    pub fn from_keys(keys: &GroupKeys) -> Self {
        Self {
            group_count: keys.group_count(),
            array_bytes: keys.get_array_bytes(0),
            context_bytes: keys.get_context_bytes(),
        }
    }

    fn get_total_bytes(self) -> usize {
        self.array_bytes + self.context_bytes
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryAction {
    Continue,
    /// Spill the rows of groups that are not in memory.
    RejectNewGroups,
    /// Also spill the groups that are in memory, whose states have grown past the limit.
    SpillGroups,
}

/// One memory limit, which several sets of groups share.
pub struct MemoryBudget<'q> {
    /// The limit for groups, which excludes the buffers of spill partitions.
    limit_bytes: usize,
    partition_count: usize,
    sets: AllocVec<'q, SetUsage>,
    used_bytes: usize,
    peak_bytes: usize,
}

impl<'q> MemoryBudget<'q> {
    pub fn new(hash_memory_bytes: usize, set_count: usize, executor: ExecutorContext<'q>) -> Self {
        let SpillBudget { limit_bytes, partition_count } = SpillBudget::new(hash_memory_bytes, set_count);
        Self {
            limit_bytes,
            partition_count,
            sets: executor.collect(std::iter::repeat_n(SetUsage::default(), set_count)),
            used_bytes: 0,
            peak_bytes: 0,
        }
    }

    /// The number of partitions into which one set spills, which is a power of two.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    pub fn record_usage(&mut self, set_index: usize, usage: SetUsage) {
        let previous = std::mem::replace(&mut self.sets[set_index], usage);
        self.used_bytes = self.used_bytes - previous.get_total_bytes() + usage.get_total_bytes();
        self.peak_bytes = self.peak_bytes.max(self.used_bytes);
    }

    pub fn choose_action(&self, set_index: usize) -> MemoryAction {
        let (usage, budget_bytes) = (self.sets[set_index], self.get_budget_bytes(set_index));
        let used_bytes = usage.get_total_bytes();
        if used_bytes > self.get_eviction_bytes(set_index) && usage.group_count > 1 {
            MemoryAction::SpillGroups
        } else if used_bytes + usage.array_bytes > budget_bytes / 16 * 15 || usage.group_count > MAX_GROUP_COUNT {
            // The margin lets the arrays double, and the states grow a little.
            MemoryAction::RejectNewGroups
        } else {
            MemoryAction::Continue
        }
    }

    /// The number of groups that may be added before the next measurement. A group's size is known only after its
    /// first row, so the set at most doubles, and a new group is assumed to be twice the average size.
    pub fn get_max_new_groups(&self, set_index: usize) -> usize {
        let (used_bytes, group_count) =
            (self.sets[set_index].get_total_bytes(), self.sets[set_index].group_count.max(1));
        let free_bytes = self.get_budget_bytes(set_index).saturating_sub(used_bytes);
        (free_bytes / (1 + 2 * used_bytes / group_count)).clamp(1, group_count)
    }

    /// The number of bytes by which a set's states may grow before the action becomes `SpillGroups`.
    pub fn get_max_growth_bytes(&self, set_index: usize) -> usize {
        self.get_eviction_bytes(set_index).saturating_sub(self.sets[set_index].get_total_bytes())
    }

    /// A set keeps its groups while it is within its budget, or within an equal share of the limit.
    fn get_eviction_bytes(&self, set_index: usize) -> usize {
        self.get_budget_bytes(set_index).max(self.limit_bytes / self.sets.len())
    }

    /// The part of the limit that the other sets do not use.
    fn get_budget_bytes(&self, set_index: usize) -> usize {
        self.limit_bytes.saturating_sub(self.used_bytes - self.sets[set_index].get_total_bytes())
    }
}
