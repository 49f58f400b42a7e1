//! Copies many short values with a few allocations, where `datumCopy` makes one for each.

use std::cell::Cell;
use std::ptr::NonNull;

use allocator_api2::alloc::Layout;
use pgrx::pg_sys;

use super::executor::{ExecutorContext, WorkContext};
use super::value::Value;
use super::varlena;

/// Two chunks fit in the block that a context keeps when it is reset.
const CHUNK_BYTES: usize = 1024;
const MAX_CHUNKED_VALUE_BYTES: usize = CHUNK_BYTES / 4;
const ALIGNMENT: usize = pg_sys::MAXIMUM_ALIGNOF as usize;

/// The copies cannot be freed one by one, so they must not become transition states.
pub struct ValueArena<'q> {
    context: WorkContext<'q>,
    /// The unused end of the current chunk, which is aligned and is allocated in `context`.
    free_bytes: Cell<NonNull<[u8]>>,
}

impl<'q> ValueArena<'q> {
    const NO_FREE_BYTES: NonNull<[u8]> = NonNull::slice_from_raw_parts(NonNull::<u64>::dangling().cast(), 0);

    pub fn new(executor: ExecutorContext<'q>) -> Self {
        Self { context: executor.create_work_context(), free_bytes: Cell::new(Self::NO_FREE_BYTES) }
    }

    /// The context that `reset` empties, for other allocations with the same lifetime.
    pub fn context(&self) -> &WorkContext<'q> {
        &self.context
    }

    #[inline]
    pub fn reset(&mut self) {
        self.free_bytes.set(Self::NO_FREE_BYTES);
        self.context.reset();
    }

    /// Returns the bits of a flat copy of `value` that is valid until the next reset, and the number of bytes copied.
    #[inline(always)]
    pub fn copy_value(&self, value: Value) -> (u64, usize) {
        let bytes = value.as_bytes();
        if bytes.is_empty() {
            return (value.bits(), 0);
        }
        // A varlena that is not plain may be a pointer to an expanded object, which `datumCopy` flattens.
        let is_flat = value.value_type().layout().len() != -1 || value.as_plain_varlena().is_some();
        if !is_flat {
            let copy = self.context.copy_value(value);
            return (copy.bits(), copy.as_bytes().len());
        }
        (self.store_bytes(&[], bytes), bytes.len())
    }

    /// Returns the bits of a varlena with the content `data`, which is valid until the next reset.
    #[inline(always)]
    pub fn create_varlena(&self, data: &[u8]) -> u64 {
        let len = u32::try_from(size_of::<u32>() + data.len()).expect("the data is part of a varlena");
        let is_compressed = false;
        self.store_bytes(&varlena::encode_header(len, is_compressed).to_ne_bytes(), data)
    }

    /// Returns the aligned address of a copy of `header` followed by `data`.
    #[inline(always)]
    fn store_bytes(&self, header: &[u8], data: &[u8]) -> u64 {
        let destination = self.allocate_bytes((header.len() + data.len()).next_multiple_of(ALIGNMENT)).as_ptr();
        // SAFETY: `destination` is a new allocation, which is at least as long as the two slices together.
        unsafe {
            destination.copy_from_nonoverlapping(header.as_ptr(), header.len());
            destination.add(header.len()).copy_from_nonoverlapping(data.as_ptr(), data.len());
        }
        destination as u64
    }

    /// `len` is a multiple of `ALIGNMENT`.
    #[inline(always)]
    fn allocate_bytes(&self, len: usize) -> NonNull<u8> {
        if len > MAX_CHUNKED_VALUE_BYTES {
            return self.allocate_chunk(len).cast();
        }
        let free_bytes = Some(self.free_bytes.get()).filter(|free_bytes| free_bytes.len() >= len);
        let free_bytes = free_bytes.unwrap_or_else(|| self.allocate_chunk(CHUNK_BYTES));
        // SAFETY: `free_bytes` has at least `len` bytes, so the sum is inside the chunk or at its end.
        let remainder = unsafe { free_bytes.cast::<u8>().add(len) };
        self.free_bytes.set(NonNull::slice_from_raw_parts(remainder, free_bytes.len() - len));
        free_bytes.cast()
    }

    #[inline(never)]
    fn allocate_chunk(&self, len: usize) -> NonNull<[u8]> {
        let layout = Layout::from_size_align(len, ALIGNMENT).expect("a value is smaller than 1 GB");
        self.context.allocator().allocate(layout).expect("the allocator raises an error when memory runs out")
    }
}
