//! The sparse representation. A 32-bit token consists of a hash's low 26 bits and its rank at precision 26.

use allocator_api2::boxed::Box;

use super::layout::{PlaneLayout, RankRule};
use crate::memory::{AllocVec, AllocatorRef, allocate_zeroed};

pub const BUCKET_BITS: u32 = 26;
pub const RANK_BITS: u32 = 6;
pub const MAX_RANK: u32 = 65 - BUCKET_BITS;

/// The probability that two hashes have the same token: 2^-26 for the bucket, times Σ 4^-k = 1/3 for the rank k.
pub const COLLISION_PROBABILITY: f64 = 1.0 / (3u64 << BUCKET_BITS) as f64;

#[inline(always)]
pub fn hash_to_token(hash: u64) -> u32 {
    let rank = 1 + (hash >> BUCKET_BITS | 1 << (MAX_RANK - 1)).trailing_zeros();
    (hash as u32) << RANK_BITS | rank
}

/// Returns a hash that maps to `token`. The result has the original hash's bucket and rank at every precision up to 26.
#[inline]
pub fn token_to_hash(token: u32) -> u64 {
    let rank = token % (1 << RANK_BITS);
    u64::from(token >> RANK_BITS) | 1u64.unbounded_shl(BUCKET_BITS - 1 + rank)
}

/// Returns a mask such that a token with any masked bit set has a rank of at most `rank` in `layout`.
#[inline]
pub fn low_rank_mask(layout: PlaneLayout, rank: u8) -> u32 {
    match layout.rank_rule() {
        RankRule::AboveBucket => {
            let bits = (1u64 << u32::from(rank).min(BUCKET_BITS)) - 1;
            (bits << (RANK_BITS + u32::from(layout.precision().get()))) as u32
        }
        // No bucket bit of a token affects its rank.
        RankRule::AboveTokenBucket => 0,
    }
}

pub fn is_valid(token: u32) -> bool {
    (1..=MAX_RANK).contains(&(token % (1 << RANK_BITS)))
}

/// The number of tokens or slots that vector instructions test at once.
const WINDOW_LEN: usize = 8;

/// The most tokens that `filter_chunk` accepts.
pub const MAX_CHUNK_LEN: usize = u64::BITS as usize;

/// Returns a mask in which bit i is set if `predicate` is true for `window[i]`.
#[inline(always)]
fn match_window<T: Copy>(window: &[T; WINDOW_LEN], predicate: impl Fn(T) -> bool) -> u32 {
    window.iter().enumerate().fold(0, |mask, (offset, &token)| mask | u32::from(predicate(token)) << offset)
}

/// Iterates over the tokens of `chunk` for which `predicate` is true. `Iterator::filter` would have a branch for each
/// token, which the CPU would often mispredict.
#[inline(always)]
pub fn filter_chunk<T: Copy>(chunk: &[T], predicate: impl Fn(T) -> bool) -> impl Iterator<Item = T> {
    // The last window covers the tokens that remain after the aligned windows, which it may overlap.
    let mut mask = match chunk.last_chunk() {
        Some(last_window) => u64::from(match_window(last_window, &predicate)) << (chunk.len() - WINDOW_LEN),
        None => chunk.iter().rfold(0, |mask, &token| mask << 1 | u64::from(predicate(token))),
    };
    for (window_index, window) in chunk.as_chunks().0.iter().enumerate() {
        mask |= u64::from(match_window(window, &predicate)) << (window_index * WINDOW_LEN);
    }
    std::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros())?;
        mask &= mask - 1;
        Some(chunk[index as usize])
    })
}

/// A hash set with linear probing. Ranks start at 1, so 0 marks a free slot. The control bytes of a general-purpose
/// hash table would double the size of a small group's aggregate state.
#[derive(Clone)]
pub struct TokenSet<'m> {
    slots: Box<[u32], AllocatorRef<'m>>,
    len: u32,
}

impl<'m> TokenSet<'m> {
    const MIN_SLOTS: usize = 32;

    pub fn new(allocator: AllocatorRef<'m>) -> Self {
        Self { slots: AllocVec::new_in(allocator).into_boxed_slice(), len: 0 }
    }

    pub fn allocator(&self) -> AllocatorRef<'m> {
        *Box::allocator(&self.slots)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn insert(&mut self, token: u32) {
        self.reserve(self.len() + 1);
        self.len += u32::from(insert_into_slots(&mut self.slots, token));
    }

    pub fn contains(&self, token: u32) -> bool {
        self.len > 0 && self.slots[find_slot(&self.slots, token)] == token
    }

    pub fn remove(&mut self, token: u32) {
        if !self.contains(token) {
            return;
        }
        let mut index = find_slot(&self.slots, token);
        self.slots[index] = 0;
        self.len -= 1;
        // Linear probing stops at a free slot, so the rest of the cluster must be inserted again.
        loop {
            index = (index + 1) & (self.slots.len() - 1);
            match std::mem::take(&mut self.slots[index]) {
                0 => break,
                displaced => _ = insert_into_slots(&mut self.slots, displaced),
            }
        }
    }

    /// Ensures capacity for `token_count` tokens in total.
    #[inline]
    pub fn reserve(&mut self, token_count: usize) {
        if token_count * 4 > self.slots.len() * 3 {
            self.rehash((token_count * 2).next_power_of_two().max(Self::MIN_SLOTS));
        }
    }

    #[inline(never)]
    fn rehash(&mut self, slot_count: usize) {
        let mut slots = allocate_zeroed(slot_count, self.allocator());
        if self.len > 0 {
            // `find_slot` would stall here, on a vector load of the slot that the previous token was just stored in.
            let mut window_lens: AllocVec<u8> = allocate_zeroed(slot_count / WINDOW_LEN, self.allocator());
            let (window_lens, windows) = (&mut window_lens[..], slots.as_chunks_mut::<WINDOW_LEN>().0);
            self.iter().for_each(|token| {
                let mut window_index = get_first_window(token, windows.len());
                while usize::from(window_lens[window_index]) >= WINDOW_LEN {
                    window_index = (window_index + 1) & (windows.len() - 1);
                }
                windows[window_index][usize::from(window_lens[window_index])] = token;
                window_lens[window_index] += 1;
            });
        }
        self.slots = slots.into_boxed_slice();
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.slots.chunks(MAX_CHUNK_LEN).flat_map(|chunk| filter_chunk(chunk, |slot| slot != 0))
    }

    /// Writes the tokens to `output`, whose length must equal `len`.
    pub fn write_tokens(&self, output: &mut [[u8; 4]]) {
        // Writing every slot, and advancing only past the occupied slots, avoids an unpredictable branch.
        let mut written_count = 0;
        for &slot in self.slots.iter() {
            let Some(destination) = output.get_mut(written_count) else { break };
            *destination = slot.to_le_bytes();
            written_count += usize::from(slot != 0);
        }
    }
}

/// Returns the index of the window in which the probe sequence of `token` starts. `window_count` is a power of two.
#[inline(always)]
fn get_first_window(token: u32, window_count: usize) -> usize {
    (token >> RANK_BITS) as usize & (window_count - 1)
}

/// Returns the index of the slot that contains `token`, or else of the free slot that ends its probe sequence. The
/// sequence usually ends in its first window, so the loop is predictable.
#[inline(always)]
fn find_slot(slots: &[u32], token: u32) -> usize {
    let windows = slots.as_chunks().0;
    let mut window_index = get_first_window(token, windows.len());
    loop {
        match match_window(&windows[window_index], |slot| (slot == token) | (slot == 0)) {
            0 => window_index = (window_index + 1) & (windows.len() - 1),
            end_mask => return window_index * WINDOW_LEN + end_mask.trailing_zeros() as usize,
        }
    }
}

/// Inserts `token`, and returns whether `token` was absent.
#[inline(always)]
fn insert_into_slots(slots: &mut [u32], token: u32) -> bool {
    std::mem::replace(&mut slots[find_slot(slots, token)], token) != token
}

/// Sorts serialized `tokens`, which must be distinct.
pub fn sort_tokens(tokens: &mut [[u8; 4]]) {
    const MAX_COUNTED_LEN: usize = 64;
    if tokens.len() > MAX_COUNTED_LEN {
        return tokens.sort_unstable_by_key(|&token| u32::from_le_bytes(token));
    }
    // A token's sorted index is the number of lower tokens. Counting them takes quadratic time, but is vectorized.
    let mut unsorted = [u32::MAX; MAX_COUNTED_LEN];
    unsorted.iter_mut().zip(&*tokens).for_each(|(copy, &token)| *copy = u32::from_le_bytes(token));
    let padded = &unsorted[..tokens.len().next_multiple_of(WINDOW_LEN)];
    for &token in &unsorted[..tokens.len()] {
        let lower_count: u32 = padded.iter().map(|&other| u32::from(other < token)).sum();
        tokens[lower_count as usize] = token.to_le_bytes();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::memory::GLOBAL_ALLOCATOR;

    #[test]
    fn filter_chunk_matches_iterator_filter_at_every_length() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 0..=MAX_CHUNK_LEN {
            let (chunk, is_odd) = (Vec::from_iter((0..len).map(|_| rng.u32(..))), |token| token % 2 == 1);
            assert!(filter_chunk(&chunk, is_odd).eq(chunk.iter().copied().filter(|&token| is_odd(token))), "{len}");
        }
    }

    #[test]
    fn token_set_matches_btree_set_when_windows_overflow() {
        let mut rng = fastrand::Rng::with_seed(2);
        // These bits make every probe sequence start in the last window, in one of a few, or in any.
        for forced_bits in [0xff, 0xfc, 0] {
            let (mut set, mut expected) = (TokenSet::new(GLOBAL_ALLOCATOR), BTreeSet::new());
            let candidates = Vec::from_iter((0..300).map(|_| hash_to_token(rng.u64(..) | forced_bits)));
            for _ in 0..2000 {
                let token = candidates[rng.usize(..candidates.len())];
                assert_eq!(set.contains(token), expected.contains(&token));
                if rng.u8(..4) == 0 {
                    set.remove(token);
                    expected.remove(&token);
                } else {
                    set.insert(token);
                    expected.insert(token);
                }
                let mut tokens = vec![[0; 4]; set.len()];
                set.write_tokens(&mut tokens);
                sort_tokens(&mut tokens);
                assert!(tokens.into_iter().map(u32::from_le_bytes).eq(expected.iter().copied()));
            }
        }
    }
}
