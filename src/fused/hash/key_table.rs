//! A hash table that assigns consecutive indexes to the distinct combinations of abbreviated keys.
//!
//! A general-purpose table looks up one key at a time. This table probes the first slots for a whole batch in branchless
//! loops, so that the cache misses overlap, and that resolves nearly every row.

use pg_sketch_core::interrupt::with_interrupt_checks;
use pg_sketch_core::memory::{AllocVec, allocate_zeroed, get_grown_bytes};
use prefetch_index::prefetch_index;

use super::key_column::{IS_HASH, KeyColumn};
use super::slot_array::SlotArray;
use crate::fused::batch::{BATCH_SIZE, BatchArray, dispatch_simd};
use crate::pg::executor::ExecutorContext;

const MIN_SLOT_COUNT: usize = 32;
/// A table with fewer slots has a low load factor, so that few groups are displaced from their first slot.
const SPARSE_SLOT_COUNT: usize = 1 << 15;
const SPARSE_SLOTS_PER_GROUP: usize = 8;
/// A larger table grows when it is half full, unless `reserve_groups` has allowed a load factor up to the maximum.
const DEFAULT_SLOTS_PER_GROUP: usize = 2;
const MAX_LOAD_FACTOR: f64 = 0.8;
const HASH_SEED: u64 = 0x2d35_8dcc_aa6c_78a5;

/// Groups are numbered from 1.
pub type GroupIndex = u32;
pub const NO_GROUP: GroupIndex = 0;

/// The group of each row of a batch.
#[derive(Clone, Copy)]
pub enum GroupIndexes<'g> {
    Constant(GroupIndex),
    PerRow(&'g BatchArray<GroupIndex>),
}

impl GroupIndexes<'_> {
    #[inline(always)]
    pub fn get(self, row: usize) -> GroupIndex {
        match self {
            Self::Constant(group) => group,
            Self::PerRow(groups) => groups[row],
        }
    }
}

#[inline(always)]
fn mix_word(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Leaves `hash` unchanged for a zero `word`, so that a batch whose words are all zero can skip the step.
#[inline(always)]
fn mix_optional_word(hash: u64, word: u64) -> u64 {
    hash ^ mix_word(0, word)
}

/// Resets each of `groups` whose stored word differs from the word of its row.
#[inline(always)]
fn reject_mismatches(groups: &mut [GroupIndex], words: &BatchArray<u64>, get_stored_word: impl Fn(usize) -> u64) {
    for (group, &word) in groups.iter_mut().zip(words) {
        *group = std::hint::select_unpredictable(get_stored_word(*group as usize) == word, *group, NO_GROUP);
    }
}

fn get_default_capacity(slot_count: usize) -> usize {
    slot_count / if slot_count < SPARSE_SLOT_COUNT { SPARSE_SLOTS_PER_GROUP } else { DEFAULT_SLOTS_PER_GROUP }
}

/// One word of an entry.
#[derive(Clone, Copy)]
struct WordSource {
    key_index: usize,
    is_high: bool,
}

impl WordSource {
    #[inline(always)]
    fn get_words<'k>(self, keys: &'k [KeyColumn]) -> &'k BatchArray<u64> {
        &keys[self.key_index].abbreviations.words[usize::from(self.is_high)]
    }

    /// Whether the word is known to be zero in every row of the batch.
    #[inline(always)]
    fn is_zero(self, keys: &[KeyColumn]) -> bool {
        self.is_high && !keys[self.key_index].abbreviations.has_high_words
    }
}

pub struct KeyTable<'q> {
    /// The table's keys, as indexes into the `KeyColumn`s that its methods receive.
    key_indexes: AllocVec<'q, usize>,
    word_sources: AllocVec<'q, WordSource>,
    slots: SlotArray<'q>,
    /// The number of groups that fit in `slots`.
    group_capacity: usize,
    /// An entry for `NO_GROUP` and for each group: a word for each of `word_sources`, and then the flags, if stored.
    entries: AllocVec<'q, u64>,
    entry_len: usize,
    group_count: usize,
    entries_have_flags: bool,
    entries_have_high_words: bool,
    batch: BatchHashes,
}

/// The combined keys of each row of the current batch.
struct BatchHashes {
    hashes: BatchArray<u64>,
    /// Two bits for each key.
    flags: BatchArray<u64>,
    may_have_flags: bool,
}

impl<'q> KeyTable<'q> {
    /// Unless `stores_flags` is set, no inserted key may be NULL or be abbreviated to a hash.
    pub fn new(key_indexes: &[usize], keys: &[KeyColumn], stores_flags: bool, executor: ExecutorContext<'q>) -> Self {
        let word_sources = executor.collect(key_indexes.iter().flat_map(|&key_index| {
            (0..keys[key_index].get_word_count()).map(move |word| WordSource { key_index, is_high: word == 1 })
        }));
        let (entry_len, allocator) = (word_sources.len() + usize::from(stores_flags), executor.allocator());
        Self {
            key_indexes: executor.collect(key_indexes.iter().copied()),
            word_sources,
            slots: SlotArray::new(MIN_SLOT_COUNT, allocator),
            group_capacity: get_default_capacity(MIN_SLOT_COUNT),
            entries: allocate_zeroed(entry_len, allocator),
            entry_len,
            group_count: 0,
            entries_have_flags: false,
            entries_have_high_words: false,
            batch: BatchHashes { hashes: [0; _], flags: [0; _], may_have_flags: false },
        }
    }

    /// Removes every group, and frees its memory. The hashes of the current batch stay valid.
    pub fn clear(&mut self) {
        self.slots = SlotArray::new(MIN_SLOT_COUNT, *self.entries.allocator());
        self.group_capacity = get_default_capacity(MIN_SLOT_COUNT);
        self.entries = allocate_zeroed(self.entry_len, *self.entries.allocator());
        (self.group_count, self.entries_have_flags, self.entries_have_high_words) = (0, false, false);
    }

    pub fn key_indexes(&self) -> &[usize] {
        &self.key_indexes
    }

    pub fn group_count(&self) -> usize {
        self.group_count
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn group_capacity(&self) -> usize {
        self.group_capacity
    }

    /// The least memory that `reserve_groups` needs for each group.
    pub fn get_min_group_bytes(&self) -> f64 {
        (size_of::<u64>() * self.entry_len) as f64 + size_of::<GroupIndex>() as f64 / MAX_LOAD_FACTOR
    }

    /// Grows the table to hold exactly `group_capacity` groups. Up to `spare_bytes` beyond `get_min_group_bytes` for
    /// each group go to a lower load factor.
    pub fn reserve_groups(&mut self, group_capacity: usize, spare_bytes: usize) {
        let min_slot_count = (group_capacity as f64 / MAX_LOAD_FACTOR) as usize;
        let slot_count = min_slot_count + spare_bytes / size_of::<GroupIndex>();
        self.entries.reserve_exact((group_capacity - self.group_count) * self.entry_len);
        self.replace_slots(slot_count.min(DEFAULT_SLOTS_PER_GROUP * group_capacity), group_capacity);
    }

    /// The size of the arrays once `new_group_count` more groups are added.
    pub fn get_array_bytes(&self, new_group_count: usize) -> usize {
        let slot_count = self.slots.len() << u32::from(self.group_count + new_group_count > self.group_capacity);
        size_of::<GroupIndex>() * slot_count + get_grown_bytes(&self.entries, new_group_count * self.entry_len)
    }

    /// Makes the first `row_count` rows of `keys` the current batch.
    pub fn hash_rows(&mut self, keys: &[KeyColumn], row_count: usize) {
        let (batch, row_count) = (&mut self.batch, row_count.min(BATCH_SIZE));
        if std::mem::take(&mut batch.may_have_flags) {
            batch.flags.fill(0);
        }
        let hashes = &mut batch.hashes[..row_count];
        hashes.fill(HASH_SEED);
        for source in self.word_sources.iter().filter(|source| !source.is_zero(keys)) {
            let rows = hashes.iter_mut().zip(source.get_words(keys));
            match source.is_high {
                false => rows.for_each(|(hash, &word)| *hash = mix_word(*hash, word)),
                true => rows.for_each(|(hash, &word)| *hash = mix_optional_word(*hash, word)),
            }
        }
        for (position, key) in self.key_indexes.iter().map(|&index| &keys[index].abbreviations).enumerate() {
            if key.all_flags != 0 {
                batch.may_have_flags = true;
                (0..row_count).for_each(|row| batch.flags[row] |= u64::from(key.flags[row]) << (2 * position));
            }
        }
        // The words of NULL are zero, so only the flags separate it from 0, false and the empty string.
        if batch.may_have_flags {
            hashes.iter_mut().zip(&batch.flags).for_each(|(hash, &flags)| *hash = mix_optional_word(*hash, flags));
        }
    }

    /// The hash of each row of the current batch.
    pub fn row_hashes(&self) -> &BatchArray<u64> {
        &self.batch.hashes
    }

    #[inline(always)]
    pub fn get_group_hash(&self, group: GroupIndex) -> u64 {
        let entry = self.get_entry(group);
        let hash = self.word_sources.iter().zip(entry).fold(HASH_SEED, |hash, (source, &word)| {
            if source.is_high { mix_optional_word(hash, word) } else { mix_word(hash, word) }
        });
        mix_optional_word(hash, self.get_flags(entry))
    }

    /// Sets each of `groups` to the group in the row's first slots if that has the row's abbreviations, and otherwise
    /// to `NO_GROUP`.
    pub fn probe_first_slots(&self, keys: &[KeyColumn], groups: &mut [GroupIndex]) {
        let rows = groups.iter_mut().zip(&self.batch.hashes);
        if self.group_count * SPARSE_SLOTS_PER_GROUP <= self.slots.len() {
            rows.for_each(|(group, &hash)| *group = self.slots.probe_first_slot(hash));
        } else {
            self.prefetch_first_slots(rows.len());
            dispatch_simd(
                #[inline(always)]
                || {
                    for (group, &hash) in rows {
                        *group = self.slots.probe_first_window(hash);
                        prefetch_index(&self.entries, *group as usize * self.entry_len);
                    }
                },
            );
        }
        for (position, source) in self.word_sources.iter().enumerate() {
            if self.entries_have_high_words || !source.is_zero(keys) {
                reject_mismatches(groups, source.get_words(keys), |group| {
                    self.entries[group * self.entry_len + position]
                });
            }
        }
        if self.entries_have_flags {
            reject_mismatches(groups, &self.batch.flags, |group| self.entries[(group + 1) * self.entry_len - 1]);
        } else if self.batch.may_have_flags {
            reject_mismatches(groups, &self.batch.flags, |_| 0);
        }
    }

    /// Lets the cache misses of the first `row_count` rows of the current batch overlap.
    pub fn prefetch_first_slots(&self, row_count: usize) {
        self.batch.hashes[..row_count].iter().for_each(|&hash| self.slots.prefetch_first_window(hash));
    }

    /// Whether a key of `row` is NULL or is abbreviated to a hash.
    #[inline(always)]
    pub fn has_flags(&self, row: usize) -> bool {
        self.batch.flags[row] != 0
    }

    /// If this is false, `row` has no group.
    #[inline(always)]
    pub fn may_contain(&self, row: usize) -> bool {
        self.slots.may_contain(self.batch.hashes[row])
    }

    /// Where an abbreviation is a hash, `is_equal(key, group)` compares the row's value with the group's.
    #[inline(always)]
    pub fn find_group<'k>(
        &self,
        keys: &mut [KeyColumn<'k>],
        row: usize,
        mut is_equal: impl FnMut(&mut KeyColumn<'k>, GroupIndex) -> bool,
    ) -> Option<GroupIndex> {
        self.slots.find_group(self.batch.hashes[row], |group| {
            let (entry, flags) = (self.get_entry(group), self.batch.flags[row]);
            self.word_sources.iter().zip(entry).all(|(source, &word)| source.get_words(keys)[row] == word)
                && self.get_flags(entry) == flags
                && (flags == 0
                    || self.key_indexes.iter().all(|&index| {
                        keys[index].abbreviations.flags[row] != IS_HASH || is_equal(&mut keys[index], group)
                    }))
        })
    }

    /// Adds a group for a row that `find_group` did not find.
    #[inline(always)]
    pub fn insert_group(&mut self, keys: &[KeyColumn], row: usize) -> GroupIndex {
        if self.group_count == self.group_capacity {
            self.replace_slots(2 * self.slots.len(), get_default_capacity(2 * self.slots.len()));
        }
        for source in &self.word_sources {
            let word = source.get_words(keys)[row];
            self.entries.push(word);
            self.entries_have_high_words |= source.is_high && word != 0;
        }
        if self.entry_len > self.word_sources.len() {
            self.entries.push(self.batch.flags[row]);
            self.entries_have_flags |= self.batch.flags[row] != 0;
        }
        self.group_count += 1;
        let group = GroupIndex::try_from(self.group_count).expect("the memory budget limits the number of groups");
        self.slots.insert_group(group, self.batch.hashes[row]);
        group
    }

    #[inline(never)]
    fn replace_slots(&mut self, slot_count: usize, group_capacity: usize) {
        (self.slots, self.group_capacity) = (SlotArray::new(slot_count, *self.entries.allocator()), group_capacity);
        dispatch_simd(
            #[inline(always)]
            || {
                for group in with_interrupt_checks(1..self.group_count as GroupIndex + 1) {
                    self.slots.insert_group(group, self.get_group_hash(group));
                }
            },
        );
    }

    #[inline(always)]
    fn get_flags(&self, entry: &[u64]) -> u64 {
        entry.get(self.word_sources.len()).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn get_entry(&self, group: GroupIndex) -> &[u64] {
        &self.entries[group as usize * self.entry_len..][..self.entry_len]
    }
}
