//! The allocator that the embedding program supplies, and the collections that use it.

use allocator_api2::alloc::{Allocator, Global};

use crate::interrupt::check_interrupts;

/// The allocator for all data that grows with the input, so that PostgreSQL can account for the memory and recover from
/// an allocation failure.
pub type AllocatorRef<'m> = &'m dyn Allocator;

pub type AllocVec<'m, T> = allocator_api2::vec::Vec<T, AllocatorRef<'m>>;

pub type AllocBox<'m, T> = allocator_api2::boxed::Box<T, AllocatorRef<'m>>;

/// The process's global allocator, for tests and standalone programs.
pub const GLOBAL_ALLOCATOR: AllocatorRef<'static> = &Global;

/// The size of a cache line, which one prefetch loads, on most CPUs.
pub const CACHE_LINE_BYTES: usize = 64;

/// The unit of bulk writes. A chunk stays in the CPU cache between being zeroed and being overwritten.
pub const CHUNK_BYTES: usize = 1 << 15;

pub fn allocate_zeroed<T: Copy + Default>(len: usize, allocator: AllocatorRef<'_>) -> AllocVec<'_, T> {
    let mut buffer = AllocVec::with_capacity_in(len, allocator);
    grow_zeroed(&mut buffer, len);
    buffer
}

/// Extends `buffer` with default values to `len` elements, checking for interrupts between chunks.
pub fn grow_zeroed<T: Copy + Default>(buffer: &mut AllocVec<T>, len: usize) {
    while len.saturating_sub(buffer.len()) > CHUNK_BYTES {
        buffer.resize(buffer.len() + CHUNK_BYTES, T::default());
        check_interrupts();
    }
    buffer.resize(len, T::default());
}

/// The size of the allocation of `buffer` once `new_element_count` more elements are pushed.
pub fn get_grown_bytes<T>(buffer: &AllocVec<T>, new_element_count: usize) -> usize {
    let len = buffer.len() + new_element_count;
    size_of::<T>() * if len > buffer.capacity() { len.max(2 * buffer.capacity()) } else { buffer.capacity() }
}

/// Appends `bytes` to `buffer` with `memset` and `memcpy`. `AllocVec::extend_from_slice` copies one byte at a time.
pub fn append_bytes(buffer: &mut AllocVec<u8>, bytes: &[u8]) {
    buffer.reserve(bytes.len());
    for (chunk_index, chunk) in bytes.chunks(CHUNK_BYTES).enumerate() {
        let start = buffer.len();
        buffer.resize(start + chunk.len(), 0);
        buffer[start..].copy_from_slice(chunk);
        if chunk_index > 0 {
            check_interrupts();
        }
    }
}
