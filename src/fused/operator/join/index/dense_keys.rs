//! An array that is indexed by an integer key, for the keys that lie close together, as serial numbers and dates do.

use pg_sketch_core::memory::{AllocVec, AllocatorRef, allocate_zeroed};

use super::chains::Chain;
use crate::fused::batch::{BatchArray, Column};

pub struct DenseKeys<'q> {
    chains: AllocVec<'q, Chain>,
    /// The key of the first of `chains`. The keys of the others wrap around.
    first_key: i64,
    /// The least and the greatest key that have been inserted.
    key_bounds: Option<(i64, i64)>,
    max_len: usize,
    /// Set once a key has been rejected. The array must never cover that key, which is now stored elsewhere.
    is_frozen: bool,
}

impl<'q> DenseKeys<'q> {
    pub fn new(max_len: usize, allocator: AllocatorRef<'q>) -> Self {
        Self { chains: AllocVec::new_in(allocator), first_key: 0, key_bounds: None, max_len, is_frozen: false }
    }

    pub fn len(&self) -> usize {
        self.chains.len()
    }

    /// The chain of `key`, unless `key` is too far from the other keys.
    #[inline(always)]
    pub fn get_or_insert_chain(&mut self, key: i64) -> Option<&mut Chain> {
        let bounds = self.key_bounds.map_or((key, key), |(min, max)| (min.min(key), max.max(key)));
        if self.get_index(key) >= self.chains.len() && (self.is_frozen || !self.try_grow(bounds)) {
            self.is_frozen = true;
            return None;
        }
        self.key_bounds = Some(bounds);
        let index = self.get_index(key);
        Some(&mut self.chains[index])
    }

    /// Sets the chain of each row of `keys`, which is empty for NULL and for a key that the array does not cover.
    pub fn find_chains(&self, keys: Column, chains: &mut BatchArray<Chain>) {
        let (vector, chains) = (keys.vector(), &mut chains[..keys.row_count()]);
        for (chain, &key) in chains.iter_mut().zip(&vector.values) {
            *chain = *self.chains.get(self.get_index(key as i64)).unwrap_or(&Chain::EMPTY);
        }
        if vector.may_have_nulls {
            for (chain, &is_null) in chains.iter_mut().zip(&vector.nulls) {
                *chain = std::hint::select_unpredictable(is_null, Chain::EMPTY, *chain);
            }
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.max_len, *self.chains.allocator());
    }

    #[inline(always)]
    fn get_index(&self, key: i64) -> usize {
        usize::try_from(key.wrapping_sub(self.first_key) as u64).unwrap_or(usize::MAX)
    }

    /// Leaves equal margins on both sides of the keys, so that keys in any order cause few reallocations.
    #[inline(never)]
    fn try_grow(&mut self, (min_key, max_key): (i64, i64)) -> bool {
        if max_key.abs_diff(min_key) >= self.max_len as u64 {
            return false;
        }
        let key_count = max_key.abs_diff(min_key) as usize + 1;
        let len = (2 * key_count + 64).min(self.max_len);
        let first_key = min_key.wrapping_sub(((len - key_count) / 2) as i64);
        let mut chains = allocate_zeroed(len, *self.chains.allocator());
        if let Some((old_min, old_max)) = self.key_bounds {
            let old_chains = &self.chains[self.get_index(old_min)..=self.get_index(old_max)];
            chains[old_min.wrapping_sub(first_key) as usize..][..old_chains.len()].copy_from_slice(old_chains);
        }
        (self.chains, self.first_key) = (chains, first_key);
        true
    }
}
