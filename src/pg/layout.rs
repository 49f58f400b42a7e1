//! The storage layout of a type's values in tuples and arrays. PostgreSQL defines it in macros, which this module
//! reimplements so that a loop can be specialized for one layout and needs no guarded call for each value.

use std::hint::select_unpredictable;

use pgrx::pg_sys::{self, Datum};

use super::server;
use super::varlena;

const VARLENA_LEN: i16 = -1;
const C_STRING_LEN: i16 = -2;

/// `typlen`, `typbyval` and `typalign`.
#[derive(Clone, Copy)]
pub struct TypeLayout {
    /// The width in bytes, `VARLENA_LEN` or `C_STRING_LEN`.
    len: i16,
    by_value: bool,
    /// In bytes.
    alignment: u8,
}

impl TypeLayout {
    /// A varlena type with the default alignment.
    pub const VARLENA: Self = Self { len: VARLENA_LEN, by_value: false, alignment: 4 };

    fn new(len: i16, by_value: bool, alignment_code: std::ffi::c_char) -> Self {
        let alignment = match alignment_code as u8 {
            pg_sys::TYPALIGN_DOUBLE => pg_sys::ALIGNOF_DOUBLE,
            pg_sys::TYPALIGN_INT => pg_sys::ALIGNOF_INT,
            pg_sys::TYPALIGN_SHORT => pg_sys::ALIGNOF_SHORT,
            _ => 1,
        };
        Self { len, by_value, alignment: alignment as u8 }
    }

    pub fn from_attribute(attribute: &pg_sys::FormData_pg_attribute) -> Self {
        Self::new(attribute.attlen, attribute.attbyval, attribute.attalign)
    }

    pub fn lookup(type_oid: pg_sys::Oid) -> Self {
        let (mut len, mut by_value, mut alignment_code) = (0, false, 0);
        server::get_typlenbyvalalign(type_oid, &mut len, &mut by_value, &mut alignment_code);
        Self::new(len, by_value, alignment_code)
    }

    /// `typlen`: -1 for a varlena, and -2 for a C string.
    #[inline(always)]
    pub fn len(self) -> i16 {
        self.len
    }

    #[inline(always)]
    pub fn is_by_value(self) -> bool {
        self.by_value
    }

    /// The bits of `value`. A by-value datum is sign-extended, because not every function sets the unused high bits.
    #[inline(always)]
    pub fn sign_extend(self, value: Datum) -> u64 {
        let unused_bits = if self.by_value { 64 - 8 * self.len } else { 0 };
        ((value.value() as i64) << unused_bits >> unused_bits) as u64
    }

    /// The bytes that a by-reference `value` points to. The slice is empty for a by-value type.
    ///
    /// # Safety
    /// `value` has this layout, and is valid for `'a`.
    #[inline(always)]
    pub unsafe fn get_referenced_bytes<'a>(self, value: u64) -> &'a [u8] {
        if self.by_value {
            return &[];
        }
        let pointer = Datum::from(value).cast_mut_ptr();
        // SAFETY: `pointer` points to a value of this layout that is valid for `'a`.
        unsafe { std::slice::from_raw_parts(pointer, self.get_value_len(pointer)) }
    }

    /// Returns a self-contained form of `value`. An external or expanded varlena is copied into the current context.
    ///
    /// # Safety
    /// `value` has this layout.
    pub unsafe fn flatten_value(self, value: Datum) -> u64 {
        // SAFETY: `value` is read only if the layout says that it is a varlena.
        unsafe {
            let is_external = self.len == VARLENA_LEN && pgrx::VARATT_IS_1B_E!(value.cast_mut_ptr::<pg_sys::varlena>());
            if is_external { varlena::detoast::<u8>(value) as u64 } else { self.sign_extend(value) }
        }
    }

    /// Calls `operation` with `self`. For each common layout, the compiler generates a copy of `operation` in which the
    /// layout is a constant.
    #[inline(always)]
    pub fn dispatch_specialized(self, mut operation: impl FnMut(Self)) {
        match (self.len, self.by_value, self.alignment) {
            (8, true, 8) => operation(Self { len: 8, by_value: true, alignment: 8 }),
            (4, true, 4) => operation(Self { len: 4, by_value: true, alignment: 4 }),
            (VARLENA_LEN, false, 4) => operation(Self::VARLENA),
            _ => operation(self),
        }
    }

    /// The stored size in bytes, including a varlena's header or a C string's terminator.
    ///
    /// # Safety
    /// `value` points to a value of this layout.
    #[inline(always)]
    unsafe fn get_value_len(self, value: *const u8) -> usize {
        // SAFETY: `value` has this layout, so `self.len` indicates whether it is a varlena or a C string.
        unsafe {
            match self.len {
                VARLENA_LEN => pgrx::VARSIZE_ANY!(value.cast::<pg_sys::varlena>()).get() as usize,
                C_STRING_LEN => std::ffi::CStr::from_ptr(value.cast()).count_bytes() + 1,
                len => len as usize,
            }
        }
    }

    #[inline(always)]
    fn align_offset(self, offset: usize) -> usize {
        let mask = usize::from(self.alignment) - 1;
        (offset + mask) & !mask
    }

    /// The end offset of a value that is stored at `offset` after padding. Returns `None` for a variable-width type.
    pub fn skip_fixed_width_value(self, offset: usize) -> Option<usize> {
        Some(self.align_offset(offset) + usize::try_from(self.len).ok()?)
    }

    /// As `skip_fixed_width_value`, for a type of a fixed width and an offset within a page.
    #[inline(always)]
    pub fn skip_value_in_page(self, offset: u16) -> u16 {
        let mask = u16::from(self.alignment) - 1;
        (offset.wrapping_add(mask) & !mask).wrapping_add_signed(self.len)
    }

    /// As `fetch_attribute` if `is_present`, and otherwise returns zero. It does not branch on `is_present`, since the
    /// NULLs of a column are hard to predict.
    ///
    /// # Safety
    /// If `is_present`, `data` and `offset` meet the requirements of `fetch_attribute`.
    #[inline(always)]
    pub unsafe fn fetch_optional_attribute(self, is_present: bool, data: *const u8, offset: &mut usize) -> u64 {
        /// In either byte order, the first byte is a one-byte varlena header. The second terminates a C string.
        static PLACEHOLDER: u64 = u64::from_ne_bytes([0x81, 0, 0, 0, 0, 0, 0, 0]);
        let data = select_unpredictable(is_present, data, (&raw const PLACEHOLDER).cast());
        let mut end = select_unpredictable(is_present, *offset, 0);
        // SAFETY: `data` is the caller's, or is `PLACEHOLDER`. That is aligned, and has every byte that is read for any
        // layout: a by-value datum, a varlena's header, or a C string.
        let bits = unsafe { self.fetch_attribute(data, &mut end) }.value() as u64;
        *offset = select_unpredictable(is_present, end, *offset);
        select_unpredictable(is_present, bits, 0)
    }

    /// Reads the value at `offset`, and advances `offset` to the end of the value.
    ///
    /// # Safety
    /// `data` has the maximum alignment, and has a value of this layout at `offset` or after the padding at `offset`.
    #[inline(always)]
    pub unsafe fn fetch_attribute(self, data: *const u8, offset: &mut usize) -> Datum {
        // A varlena with a one-byte header is not aligned. Padding bytes are zero, and such a header never is.
        // Most varlenas in a tuple have such a header, so that case gets a path with no other test.
        // SAFETY: the byte at `offset` is padding, or is the first byte of a varlena, which gives a short one's size.
        unsafe {
            let value = data.add(*offset).cast::<pg_sys::varlena>().cast_mut();
            if self.len == VARLENA_LEN && pgrx::VARATT_IS_1B!(value) && !pgrx::VARATT_IS_1B_E!(value) {
                *offset += pgrx::VARSIZE_1B!(value).get() as usize;
                return value.into();
            }
        }
        // SAFETY: the byte at `offset` is padding or the value's first byte.
        if self.len != VARLENA_LEN || unsafe { *data.add(*offset) } == 0 {
            *offset = self.align_offset(*offset);
        }
        // SAFETY: a value of this layout starts at `offset`, which is aligned if the type is passed by value.
        unsafe {
            let value = data.add(*offset);
            *offset += self.get_value_len(value);
            match (self.by_value, self.len) {
                (false, _) => value.into(),
                (true, 8) => (*value.cast::<i64>()).into(),
                (true, 4) => (*value.cast::<i32>()).into(),
                (true, 2) => (*value.cast::<i16>()).into(),
                (true, _) => (*value.cast::<i8>()).into(),
            }
        }
    }
}
