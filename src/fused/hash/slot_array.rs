//! The open-addressed slots of a key table, which map a hash to the groups that may have it.
//!
//! Probing is linear, but compares a window of slots at once. A lookup in a table that is three quarters full then seldom
//! takes an unpredictable branch.

use pg_sketch_core::memory::{AllocVec, AllocatorRef, allocate_zeroed};
use prefetch_index::prefetch_index;

use super::key_table::{GroupIndex, NO_GROUP};

const WINDOW_LEN: usize = 8;
const EMPTY_SLOT: u32 = 0;

pub struct SlotArray<'q> {
    /// The high bits of a slot, which its group index does not need, are a tag from the hash, so that a lookup seldom
    /// reads the entry of another key.
    slots: AllocVec<'q, u32>,
    tag_mask: u32,
}

/// Consecutive slots, compared with one hash. Each mask has a bit for each slot.
struct Window<'s> {
    slots: &'s [u32; WINDOW_LEN],
    tag_matches: u32,
    empty_slots: u32,
}

impl<'q> SlotArray<'q> {
    /// `slot_count` is at least `WINDOW_LEN`, and is greater than every group index.
    pub fn new(slot_count: usize, allocator: AllocatorRef<'q>) -> Self {
        let tag_mask = !(slot_count.next_power_of_two() - 1) as u32;
        Self { slots: allocate_zeroed(slot_count, allocator), tag_mask }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline(always)]
    pub fn prefetch_first_window(&self, hash: u64) {
        // A window can span two cache lines.
        let start = self.get_first_index(hash);
        prefetch_index(&self.slots, start);
        prefetch_index(&self.slots, start + WINDOW_LEN - 1);
    }

    /// The group in the first slot of `hash` if that slot has its tag, and otherwise `NO_GROUP`.
    #[inline(always)]
    pub fn probe_first_slot(&self, hash: u64) -> GroupIndex {
        self.match_tag(self.slots[self.get_first_index(hash)], hash)
    }

    /// The first group in the first window of `hash` that has its tag, or `NO_GROUP`.
    #[inline(always)]
    pub fn probe_first_window(&self, hash: u64) -> GroupIndex {
        let window = self.read_window(self.get_first_index(hash), hash);
        self.match_tag(window.slots[window.tag_matches.trailing_zeros() as usize % WINDOW_LEN], hash)
    }

    /// If this is false, no group has `hash`.
    #[inline(always)]
    pub fn may_contain(&self, hash: u64) -> bool {
        let window = self.read_window(self.get_first_index(hash), hash);
        (window.tag_matches != 0) | (window.empty_slots == 0)
    }

    /// The first group that has the tag of `hash` and satisfies `is_match`.
    #[inline(always)]
    pub fn find_group(&self, hash: u64, mut is_match: impl FnMut(GroupIndex) -> bool) -> Option<GroupIndex> {
        let mut start = self.get_first_index(hash);
        loop {
            let Window { slots, mut tag_matches, empty_slots } = self.read_window(start, hash);
            while tag_matches != 0 {
                let group = slots[tag_matches.trailing_zeros() as usize % WINDOW_LEN] & !self.tag_mask;
                if group != NO_GROUP && is_match(group) {
                    return Some(group);
                }
                tag_matches &= tag_matches - 1;
            }
            if empty_slots != 0 {
                return None;
            }
            start = self.get_next_window_start(start);
        }
    }

    /// The array must have an empty slot.
    #[inline(always)]
    pub fn insert_group(&mut self, group: GroupIndex, hash: u64) {
        let mut start = self.get_first_index(hash);
        loop {
            if let Some(offset) = self.read_window(start, hash).empty_slots.lowest_one() {
                return self.slots[start + offset as usize] = self.get_tag(hash) | group;
            }
            start = self.get_next_window_start(start);
        }
    }

    #[inline(always)]
    fn read_window(&self, start: usize, hash: u64) -> Window<'_> {
        let slots: &[u32; WINDOW_LEN] = self.slots[start..].first_chunk().expect("the window is inside the array");
        let find_slots = |mask: u32, expected: u32| {
            (0..WINDOW_LEN).fold(0, |bits, index| bits | u32::from(slots[index] & mask == expected) << index)
        };
        let (tag_matches, empty_slots) = (find_slots(self.tag_mask, self.get_tag(hash)), find_slots(!0, EMPTY_SLOT));
        Window { slots, tag_matches, empty_slots }
    }

    /// The last window can overlap the previous one, and is followed by the first.
    #[inline(always)]
    fn get_next_window_start(&self, start: usize) -> usize {
        let last_start = self.slots.len() - WINDOW_LEN;
        if start == last_start { 0 } else { last_start.min(start + WINDOW_LEN) }
    }

    /// Scales the high half of `hash` to the start of a window.
    #[inline(always)]
    fn get_first_index(&self, hash: u64) -> usize {
        (((hash >> 32) * (self.slots.len() - WINDOW_LEN + 1) as u64) >> 32) as usize
    }

    #[inline(always)]
    fn get_tag(&self, hash: u64) -> u32 {
        hash as u32 & self.tag_mask
    }

    #[inline(always)]
    fn match_tag(&self, slot: u32, hash: u64) -> GroupIndex {
        let group = slot ^ self.get_tag(hash);
        std::hint::select_unpredictable(group & self.tag_mask == 0, group, NO_GROUP)
    }
}
