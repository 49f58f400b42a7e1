//! Reads toasted values. A probe fetches only the slices that it needs, until a query has read one value so often that
//! detoasting the whole value is cheaper.

mod shared;

use pg_sketch_core::byte_source::{ByteSource, RangeFetcher};
use pg_sketch_core::format::SerializedValue;
use pg_sketch_core::memory::AllocVec;
use pgrx::pg_sys::{self, Datum};

use self::shared::{Extent, SharedValue, SharedValues};
use super::memory;
use super::varlena::{self, VarlenaDatum};
use crate::ffi;

/// Fetching one slice takes about as long as detoasting this many bytes of a whole value.
const BYTES_PER_FETCH: usize = 4096;
/// The size limit of one cache, not counting the value that was loaded last.
const MAX_CACHE_BYTES: usize = 64 << 20;
const MAX_CACHE_ENTRIES: usize = 4096;
/// Two header bytes and a `varatt_external`, which has two sizes and the OIDs of the value and of its TOAST table.
const TOAST_POINTER_LEN: usize = 18;

/// The bytes of a toasted datum: a pointer to an immutable on-disk value, or an inline compressed value.
#[derive(Clone, Copy)]
struct ToastedDatum<'t>(&'t [u8]);

impl<'t> ToastedDatum<'t> {
    /// Returns `None` for an indirect or expanded datum, whose bytes do not identify the value.
    #[inline(always)]
    fn new(datum: VarlenaDatum<'t>) -> Option<Self> {
        const ON_DISK_TAG: u8 = pg_sys::vartag_external::VARTAG_ONDISK as u8;
        let value = datum.as_datum().cast_mut_ptr::<pg_sys::varlena>();
        // SAFETY: `value` is a varlena that is valid for `'t`, and its header determines the length of the datum.
        unsafe {
            let len = match pgrx::VARATT_IS_1B_E!(value) {
                true if pgrx::VARTAG_1B_E!(value).get() as u8 == ON_DISK_TAG => TOAST_POINTER_LEN,
                true => return None,
                false => pgrx::VARSIZE_ANY!(value).get() as usize,
            };
            Some(Self(std::slice::from_raw_parts(value.cast(), len)))
        }
    }

    fn as_datum(self) -> Datum {
        self.0.as_ptr().into()
    }

    fn get_detoasted_len(self) -> usize {
        // SAFETY: `self.0` is a complete varlena.
        unsafe { varlena::get_detoasted_len(self.as_datum()) }
    }

    /// Whether the value is on disk and uncompressed.
    fn is_sliceable(self) -> bool {
        // SAFETY: `self.0` is a complete varlena.
        unsafe {
            pgrx::VARATT_IS_1B_E!(self.0.as_ptr().cast::<pg_sys::varlena>())
                && ffi!(toast_datum_size(self.as_datum())) == self.get_detoasted_len()
        }
    }

    /// Fetches `len` bytes at `offset` of the detoasted value into `context`.
    ///
    /// # Safety
    /// `context` is neither reset nor deleted during `'m`.
    unsafe fn fetch_slice<'m>(self, offset: usize, len: usize, context: pg_sys::MemoryContext) -> &'m [u8] {
        let value = self.as_datum().cast_mut_ptr();
        // SAFETY: PostgreSQL reads the TOAST pointer `value` unaligned, and does not write it. The result is a new
        // varlena in `context`, which is valid for `'m`.
        unsafe {
            let slice =
                memory::with_context(context, || ffi!(pg_detoast_datum_slice(value, offset as i32, len as i32)));
            pgrx::varlena_to_byte_slice(slice)
        }
    }
}

/// Detoasted values, keyed by the bytes of the toasted datum. A join or a variable can change the argument of one call
/// site, so neither the datum's address nor `get_fn_expr_arg_stable` identifies the value.
///
/// The caches of one memory context share the values' bytes, because a query has a call site for each partition.
pub struct DetoastCache<'m> {
    context: pg_sys::MemoryContext,
    /// `None` until the first toasted value.
    shared_values: Option<&'m SharedValues<'m>>,
    /// Sorted by key.
    entries: AllocVec<'m, CacheEntry<'m>>,
    /// The TOAST pointer and the index of the most recently used entry, if that entry is a fully loaded on-disk value.
    most_recent: Option<([u8; TOAST_POINTER_LEN], usize)>,
}

struct CacheEntry<'m> {
    /// Its key is the bytes of a `ToastedDatum`.
    value: SharedValue<'m>,
    /// The context for fetched slices. `open_toasted` sets it each time that it lends the entry.
    slice_context: pg_sys::MemoryContext,
}

impl<'m> DetoastCache<'m> {
    /// # Safety
    /// `context` is neither reset nor deleted during `'m`.
    pub unsafe fn new(context: pg_sys::MemoryContext) -> Self {
        // SAFETY: the caller guarantees that `context` is valid for `'m`.
        let entries = AllocVec::new_in(unsafe { memory::as_allocator(context) });
        Self { context, shared_values: None, entries, most_recent: None }
    }

    /// The detoasted bytes of `datum`, if the most recently used entry has all of them.
    #[inline(always)]
    pub fn get_most_recent(&self, datum: VarlenaDatum) -> Option<&[u8]> {
        let (toast_pointer, index) = self.most_recent.as_ref()?;
        (ToastedDatum::new(datum)?.0 == toast_pointer).then(|| self.entries[*index].value.loaded_bytes())
    }

    /// `probe_count` is the number of keys that the caller expects to look up in the value.
    #[inline(never)]
    pub fn open_toasted<'s>(&'s mut self, datum: VarlenaDatum<'s>, probe_count: usize) -> ByteSource<'s> {
        let Some(value) = ToastedDatum::new(datum) else { return ByteSource::from_slice(datum.detoast_bytes()) };
        let index = match self.most_recent.take() {
            Some((toast_pointer, index)) if toast_pointer == value.0 => index,
            _ => self.find_or_load_entry(value, probe_count),
        };
        let entry = &mut self.entries[index];
        if entry.value.extent() == Extent::Prefix {
            entry.slice_context = memory::get_current_context();
            return ByteSource::from_prefix(entry.value.loaded_bytes(), entry.value.total_len(), &*entry);
        }
        self.most_recent = value.0.try_into().ok().map(|toast_pointer| (toast_pointer, index));
        ByteSource::from_slice(entry.value.loaded_bytes())
    }

    /// Like `open_toasted`, but bypasses the cache for a varlena that is not toasted.
    ///
    /// # Safety
    /// `datum` is a varlena. `datum` and the current context outlive the result.
    pub unsafe fn open_varlena(&mut self, datum: Datum, probe_count: usize) -> ByteSource<'_> {
        // SAFETY: `datum` is a varlena that outlives the result, as does the current context.
        let (is_toasted, datum) = unsafe { (varlena::is_toasted(datum.cast_mut_ptr()), VarlenaDatum::new(datum)) };
        if is_toasted { self.open_toasted(datum, probe_count) } else { ByteSource::from_slice(datum.detoast_bytes()) }
    }

    /// Returns the index of the entry for `value`.
    fn find_or_load_entry(&mut self, value: ToastedDatum, probe_count: usize) -> usize {
        let search_result = self.entries.binary_search_by(|entry| entry.value.key().cmp(value.0));
        if let Ok(index) = search_result
            && self.entries[index].value.extent() == Extent::Whole
        {
            return index;
        }
        // SAFETY: the caller of `new` guarantees that `self.context` is valid for `'m`.
        let shared_values =
            *self.shared_values.get_or_insert_with(|| unsafe { SharedValues::for_context(self.context) });
        let value_len = value.get_detoasted_len();
        let shared_value = shared_values.find_longest(value.0);
        let extent = select_extent(value, value_len, shared_value.as_ref(), probe_count);
        match search_result {
            Ok(index) if extent == Extent::Prefix => return index,
            Ok(index) => drop(self.entries.remove(index)),
            Err(_) => {}
        }
        self.evict_if_full(extent);

        let shared_value = shared_value
            .filter(|shared_value| shared_value.extent() == extent)
            .unwrap_or_else(|| shared_values.insert(value.0, value_len, self.load_bytes(value, extent)));
        let index = self.entries.partition_point(|entry| entry.value.key() < value.0);
        self.entries.insert(index, CacheEntry { value: shared_value, slice_context: memory::get_current_context() });
        index
    }

    fn load_bytes(&self, value: ToastedDatum, extent: Extent) -> SerializedValue<'m> {
        match extent {
            // SAFETY: `value` is a varlena, and the caller of `new` guarantees that `self.context` is valid for `'m`.
            Extent::Whole => unsafe { varlena::detoast_copy(value.as_datum(), self.context) },
            Extent::Prefix => {
                // SAFETY: `prefix` is copied before anything can reset the current context.
                let prefix = unsafe { value.fetch_slice(0, ByteSource::PREFIX_LEN, memory::get_current_context()) };
                SerializedValue::from_slice(prefix, *self.entries.allocator())
            }
        }
    }

    fn evict_if_full(&mut self, new_extent: Extent) {
        let count_bytes = || {
            self.entries.iter().map(|entry| entry.value.key().len() + entry.value.loaded_bytes().len()).sum::<usize>()
        };
        if self.entries.len() >= MAX_CACHE_ENTRIES || (new_extent == Extent::Whole && count_bytes() > MAX_CACHE_BYTES) {
            self.entries.clear();
        }
    }
}

/// Chooses between slices and the whole of `value`. `shared_value` is the part of `value` that is in memory.
fn select_extent(
    value: ToastedDatum,
    value_len: usize,
    shared_value: Option<&SharedValue>,
    probe_count: usize,
) -> Extent {
    if shared_value.is_some_and(|shared_value| shared_value.extent() == Extent::Whole) {
        return Extent::Whole;
    }
    // A probe for an absent key fetches two slices on average.
    let fetch_count = shared_value.map_or(0, SharedValue::fetch_count) + 2 * probe_count;
    if fetch_count < value_len / BYTES_PER_FETCH && value.is_sliceable() { Extent::Prefix } else { Extent::Whole }
}

impl RangeFetcher for CacheEntry<'_> {
    fn fetch_range(&self, offset: usize, len: usize) -> &[u8] {
        self.value.record_fetch();
        // SAFETY: only `open_toasted` lends `self`, for a lifetime during which `slice_context` is valid.
        unsafe { ToastedDatum(self.value.key()).fetch_slice(offset, len, self.slice_context) }
    }
}
