//! The hash function for all keys: the low 64 bits of MurmurHash3 x64_128 with seed 0, as in postgresql-hll.

/// Up to this length, `hash_short_key` is faster than the `murmur3` crate, which branches on the length of the tail.
const MAX_SHORT_KEY_LEN: usize = 64;

#[inline(always)]
pub fn hash_bytes(key: &[u8]) -> u64 {
    hash_bytes_with_seed(key, 0)
}

/// Only the `hll_hash_*` functions use a `seed` other than 0.
#[inline(always)]
pub fn hash_bytes_with_seed(key: &[u8], seed: u32) -> u64 {
    hash_bytes_128(key, seed) as u64
}

/// The whole hash, with `h1` in the low 64 bits and `h2` in the high 64 bits.
#[inline(always)]
pub(crate) fn hash_bytes_128(key: &[u8], seed: u32) -> u128 {
    if key.len() <= MAX_SHORT_KEY_LEN { hash_short_key(key, seed) } else { hash_long_key(key, seed) }
}

#[inline(never)]
fn hash_long_key(key: &[u8], seed: u32) -> u128 {
    murmur3::murmur3_x64_128_of_slice(key, seed)
}

/// An inlinable MurmurHash3 x64_128. `C1`, `C2`, `h1` and `h2` are the names in Appleby's reference implementation.
#[inline(always)]
fn hash_short_key(key: &[u8], seed: u32) -> u128 {
    const C1: u64 = 0x87c3_7b91_1142_53d5;
    const C2: u64 = 0x4cf5_ad43_2745_937f;
    let mix_low_half = |block: u128| (block as u64).wrapping_mul(C1).rotate_left(31).wrapping_mul(C2);
    let mix_high_half = |block: u128| ((block >> 64) as u64).wrapping_mul(C2).rotate_left(33).wrapping_mul(C1);

    let (mut h1, mut h2) = (u64::from(seed), u64::from(seed));
    for block in key.as_chunks().0.iter().map(|&block| u128::from_le_bytes(block)) {
        h1 = (h1 ^ mix_low_half(block)).rotate_left(27).wrapping_add(h2).wrapping_mul(5).wrapping_add(0x52dc_e729);
        h2 = (h2 ^ mix_high_half(block)).rotate_left(31).wrapping_add(h1).wrapping_mul(5).wrapping_add(0x3849_5ab5);
    }
    let tail = read_tail(key);
    h1 ^= mix_low_half(tail) ^ key.len() as u64;
    h2 ^= mix_high_half(tail) ^ key.len() as u64;
    h1 = h1.wrapping_add(h2);
    h2 = h2.wrapping_add(h1);
    h2 = fmix64(h2);
    h1 = fmix64(h1).wrapping_add(h2);
    u128::from(h1) | u128::from(h2.wrapping_add(h1)) << 64
}

/// Reads the bytes of `key` after its last complete 16-byte block, using overlapping loads.
#[inline(always)]
fn read_tail(key: &[u8]) -> u128 {
    let len = key.len();
    if let Some(&last) = key.last_chunk() {
        u128::from_le_bytes(last) >> 8 >> (8 * (15 - len % 16))
    } else if let (Some(&first), Some(&last)) = (key.first_chunk(), key.last_chunk()) {
        u128::from(u64::from_le_bytes(first)) | u128::from(u64::from_le_bytes(last)) << (8 * (len - 8))
    } else if let (Some(&first), Some(&last)) = (key.first_chunk(), key.last_chunk()) {
        u128::from(u64::from(u32::from_le_bytes(first)) | u64::from(u32::from_le_bytes(last)) << (8 * (len - 4)))
    } else {
        key.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte))
    }
}

/// Maps `hash` uniformly onto `0..len` and preserves the order of hashes (Lemire's multiply-and-shift reduction).
#[inline(always)]
pub(crate) fn reduce_range(hash: u64, len: usize) -> usize {
    ((u128::from(hash) * len as u128) >> 64) as usize
}

/// MurmurHash3's 64-bit finalizer, which is a bijection.
#[inline(always)]
pub(crate) fn fmix64(mut word: u64) -> u64 {
    word = (word ^ word >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
    word = (word ^ word >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    word ^ word >> 33
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_key_hash_matches_murmur3_crate() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..=MAX_SHORT_KEY_LEN).cycle().take(50_000) {
            let mut key = vec![0; len];
            rng.fill(&mut key);
            for seed in [0, rng.u32(..)] {
                assert_eq!(hash_short_key(&key, seed), hash_long_key(&key, seed), "{key:?}, seed {seed}");
            }
        }
    }
}
