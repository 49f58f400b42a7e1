//! Variable-length values, and the conversion of text between the database's encoding and UTF-8.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;

use pg_sketch_core::format::SerializedValue;
use pg_sketch_core::memory::{AllocVec, AllocatorRef, append_bytes};
use pgrx::pg_sys::{self, Datum, pg_enc};

use super::ffi::GetDatabaseEncoding;
use super::memory;
use crate::ffi;

/// Returns the four-byte header of a varlena of `len` bytes.
#[inline(always)]
pub fn encode_header(len: u32, is_compressed: bool) -> u32 {
    let flag = u32::from(is_compressed);
    if cfg!(target_endian = "little") { len << 2 | flag << 1 } else { len | flag << 30 }
}

/// A varlena in any form. Unlike a `Value`, a `VarlenaDatum` also proves that the current context is valid for `'a`,
/// so a detoasted copy can be borrowed for as long as the datum.
#[derive(Clone, Copy)]
pub struct VarlenaDatum<'a>(Datum, PhantomData<&'a [u8]>);

impl<'a> VarlenaDatum<'a> {
    /// # Safety
    /// `datum` is a varlena. `datum`, and each context that is current while the result is used, are valid for `'a`.
    #[inline(always)]
    pub unsafe fn new(datum: Datum) -> Self {
        Self(datum, PhantomData)
    }

    #[inline(always)]
    pub fn as_datum(self) -> Datum {
        self.0
    }

    #[inline(always)]
    pub fn detoast_bytes(self) -> &'a [u8] {
        // SAFETY: `new` requires that `self.0` is a varlena, and that it and the current context are valid for `'a`.
        unsafe { detoast_bytes(self.0) }
    }

    /// A mutable copy in the current context. A toasted value is detoasted directly into the copy.
    pub fn detoast_copy(self) -> SerializedValue<'a> {
        // SAFETY: `new` requires that `self.0` is a varlena, and that the current context is valid for `'a`.
        unsafe { detoast_copy(self.0, memory::get_current_context()) }
    }
}

/// The payload of `datum`, which may be unaligned. A toasted value is fetched and decompressed into the current context.
///
/// # Safety
/// `datum` is a varlena. `datum` and the current context are valid for `'a`.
#[inline(always)]
pub unsafe fn detoast_bytes<'a>(datum: Datum) -> &'a [u8] {
    let value = datum.cast_mut_ptr();
    // SAFETY: `value` is a varlena that is valid for `'a`, as is a detoasted copy in the current context.
    unsafe { pgrx::varlena_to_byte_slice(if is_toasted(value) { detoast_packed(value) } else { value }) }
}

/// The slow path of `detoast_bytes`, kept out of line.
///
/// # Safety
/// `value` is a varlena.
#[inline(never)]
unsafe fn detoast_packed(value: *mut pg_sys::varlena) -> *mut pg_sys::varlena {
    // SAFETY: `pg_detoast_datum_packed` accepts any form of the varlena `value`.
    unsafe { ffi!(pg_detoast_datum_packed(value)) }
}

/// The aligned form of `datum`, with a four-byte header. A copy, if one is needed, is in the current context.
///
/// # Safety
/// `datum` is a varlena.
pub unsafe fn detoast<T>(datum: Datum) -> *mut T {
    // SAFETY: `pg_detoast_datum` accepts any form of the varlena `datum`.
    unsafe { ffi!(pg_detoast_datum(datum.cast_mut_ptr())) }.cast()
}

/// The length of the detoasted payload, computed without fetching the value.
///
/// # Safety
/// `datum` is a varlena.
pub unsafe fn get_detoasted_len(datum: Datum) -> usize {
    // SAFETY: `toast_raw_datum_size` accepts any form of the varlena `datum`.
    unsafe { ffi!(toast_raw_datum_size(datum)) - pg_sys::VARHDRSZ as usize }
}

/// A detoasted copy of `datum` in `context`.
///
/// # Safety
/// `datum` is a varlena, and `context` is neither reset nor deleted during `'m`.
pub unsafe fn detoast_copy<'m>(datum: Datum, context: pg_sys::MemoryContext) -> SerializedValue<'m> {
    // SAFETY: `datum` is a varlena, so `copy` is a new chunk of `context` whose header has the chunk's length.
    SerializedValue::from_prefixed(unsafe {
        let copy = memory::with_context(context, || ffi!(pg_detoast_datum_copy(datum.cast_mut_ptr())));
        let len = pgrx::VARSIZE_ANY!(copy).get() as usize;
        AllocVec::from_raw_parts_in(copy.cast(), len, len, memory::as_allocator(context))
    })
}

/// Whether `value` is compressed or stored out of line.
///
/// # Safety
/// `value` is a varlena.
#[inline(always)]
pub unsafe fn is_toasted(value: *const pg_sys::varlena) -> bool {
    // SAFETY: both macros read only the first header byte of the varlena `value`.
    unsafe { pgrx::VARATT_IS_1B_E!(value) || pgrx::VARATT_IS_4B_C!(value) }
}

/// Leaks `bytes` as a block of `allocator`. The bytes are copied if they belong to another allocator.
pub(super) fn leak_into_context<'m>(bytes: AllocVec<'_, u8>, allocator: AllocatorRef<'m>) -> &'m mut [u8] {
    if !std::ptr::addr_eq(*bytes.allocator(), allocator) {
        let mut copy = AllocVec::new_in(allocator);
        append_bytes(&mut copy, &bytes);
        return copy.leak();
    }
    // SAFETY: the leaked block belongs to `allocator`, so it is valid for `'m`, and no other reference to it exists.
    unsafe { &mut *std::ptr::from_mut(bytes.leak()) }
}

/// `allocator` must be a memory context, because PostgreSQL may `pfree` the datum.
pub fn into_datum(value: SerializedValue, allocator: AllocatorRef) -> Datum {
    const _: () = assert!(SerializedValue::PREFIX_LEN == pg_sys::VARHDRSZ as usize);
    let block = leak_into_context(value.into_prefixed(), allocator);
    assert!(block.len() < 1 << 30, "a varlena must be smaller than 1 GB, but has {} bytes", block.len());
    let (header, len) = (block.as_mut_ptr().cast::<u32>(), block.len() as i32);
    assert!(header.is_aligned());
    // SAFETY: `header` is aligned, and points to the `PREFIX_LEN` bytes that `SerializedValue` reserves.
    unsafe { pgrx::SET_VARSIZE!(header.cast::<pg_sys::varlena>(), len) };
    header.into()
}

pub fn is_database_utf8() -> bool {
    GetDatabaseEncoding() as pg_enc::Type == pg_enc::PG_UTF8
}

/// The database's text encoding, looked up once.
#[derive(Clone, Copy)]
pub struct Encoding {
    /// False for UTF8, and for SQL_ASCII, which does not define the meaning of non-ASCII bytes.
    needs_conversion: bool,
}

impl Encoding {
    pub fn from_database() -> Self {
        Self { needs_conversion: !matches!(GetDatabaseEncoding() as _, pg_enc::PG_UTF8 | pg_enc::PG_SQL_ASCII) }
    }

    /// Returns `text` itself, or a converted copy in the current context.
    ///
    /// # Safety
    /// The current context is neither reset nor deleted while the result is in use.
    #[inline(always)]
    pub unsafe fn to_utf8(self, text: &[u8]) -> &[u8] {
        if !self.needs_conversion || text.is_ascii() {
            return text;
        }
        // SAFETY: the encodings differ, so `pg_server_to_any` returns a new C string in the current context.
        unsafe { CStr::from_ptr(ffi!(pg_server_to_any(text.as_ptr().cast(), text.len() as i32, pg_enc::PG_UTF8 as _))) }
            .to_bytes()
    }

    /// Converts `text`, which is in the database's encoding, for use in a message.
    pub fn to_string_lossy(self, text: &CStr) -> String {
        // SAFETY: the converted bytes are copied before the current context can be reset.
        String::from_utf8_lossy(unsafe { self.to_utf8(text.to_bytes()) }).into_owned()
    }

    /// Converts `utf8` to the database's encoding. Returns `None` if the text contains NUL.
    pub fn to_c_string(self, utf8: &[u8]) -> Option<CString> {
        self.with_database_encoding(utf8, |text| CString::new(text).ok())
    }

    /// Passes `utf8` in the database's encoding to `copy_text`, whose result cannot borrow the converted bytes.
    fn with_database_encoding<T>(self, utf8: &[u8], copy_text: impl FnOnce(&[u8]) -> T) -> T {
        if !self.needs_conversion || utf8.is_ascii() {
            return copy_text(utf8);
        }
        // SAFETY: the encodings differ, so `pg_any_to_server` returns a new C string in the current context, which
        // no `copy_text` in this module resets.
        let converted = unsafe {
            CStr::from_ptr(ffi!(pg_any_to_server(utf8.as_ptr().cast(), utf8.len() as i32, pg_enc::PG_UTF8 as _)))
        };
        copy_text(converted.to_bytes())
    }
}

/// An argument or a result of type `text`, as UTF-8.
#[derive(Clone, Copy)]
pub struct Utf8Text<'a>(pub &'a [u8]);

impl Utf8Text<'_> {
    /// # Safety
    /// `datum` has the type `text`. `datum` and the current context outlive the result.
    #[inline]
    pub unsafe fn from_datum(datum: Datum) -> Self {
        // SAFETY: `text` is a varlena type, and the current context, which receives any copy, outlives the result.
        Self(unsafe { Encoding::from_database().to_utf8(detoast_bytes(datum)) })
    }

    pub(super) fn into_datum(self, allocator: AllocatorRef) -> Datum {
        let encoding = Encoding::from_database();
        into_datum(
            encoding.with_database_encoding(self.0, |text| SerializedValue::from_slice(text, allocator)),
            allocator,
        )
    }
}
