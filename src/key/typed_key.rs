//! Datums that are paired with the hasher of their type, and so can be read by safe code.

use std::ffi::CStr;

use pg_sketch_core::Result;
use pg_sketch_core::hash::hash_bytes;
use pg_sketch_core::key::{self, KeyClass, KeyTypes, trim_padding};
use pgrx::pg_sys::{self, Datum, Oid};

use super::array::TypedArray;
use super::row::TypedRow;
use super::scalar::{self, NumberType, TextType};
use super::text::hash_exact_text;
use super::{KeyHasher, KeyKind, enum_label, jsonb};
use crate::ffi;
use crate::pg::server;
use crate::pg::varlena::{self, Encoding};

/// A non-NULL datum of the type that `hasher` was created for.
pub struct TypedKey<'k, 'm> {
    hasher: &'k mut KeyHasher<'m>,
    datum: Datum,
}

impl<'k, 'm> TypedKey<'k, 'm> {
    /// # Safety
    /// `datum` is a non-NULL value of `hasher`'s type. `datum` and the current memory context are valid for `'k`.
    #[inline(always)]
    pub unsafe fn new(hasher: &'k mut KeyHasher<'m>, datum: Datum) -> Self {
        Self { hasher, datum }
    }

    /// The key's own class. For an anonymous row, the class is known only after the key is hashed.
    #[inline(always)]
    pub fn class(&self) -> KeyClass {
        self.hasher.class
    }

    #[inline(always)]
    pub(super) fn hasher(&self) -> &KeyHasher<'m> {
        self.hasher
    }

    /// Returns a key to pass by value, in two registers, to a function that is not inlined.
    #[inline(always)]
    pub(super) fn reborrow(&mut self) -> TypedKey<'_, 'm> {
        TypedKey { hasher: self.hasher, datum: self.datum }
    }

    #[inline(always)]
    pub(super) fn record_key(&mut self, stored_class: &mut KeyClass) -> Result<()> {
        self.hasher.record_key(stored_class)
    }

    /// An anonymous row's class and input types depend on the datum.
    pub(super) fn set_row_class(&mut self, class: KeyClass, types: KeyTypes) {
        (self.hasher.class, self.hasher.types) = (class, types);
    }

    /// The bits of a by-value datum.
    #[inline(always)]
    pub(super) fn as_word(&self) -> u64 {
        self.datum.value() as u64
    }

    /// The detoasted payload of a by-reference datum, or an empty slice for a by-value datum.
    /// Callers have already matched on the kind, so the compiler removes this second match.
    #[inline(always)]
    pub(super) fn as_bytes(&self) -> &'k [u8] {
        use KeyKind as K;
        let len = match self.hasher.kind {
            K::Number(NumberType::Numeric)
            | K::Text(TextType::Text | TextType::Padded, _)
            | K::Citext(_)
            | K::Bytea
            | K::Bits
            | K::TextOutput(_)
            | K::Inet
            | K::Jsonb(_)
            | K::Row(_)
            | K::Array(_)
            | K::Range(_)
            // SAFETY: these kinds are varlena types, and `datum` and the current context are valid for `'k`.
            | K::Multirange(_) => return unsafe { varlena::detoast_bytes(self.datum) },
            K::Text(TextType::NulTerminated, _) => {
                // SAFETY: a `datum` of type `name` or `unknown` points to a C string that is valid for `'k`.
                return unsafe { CStr::from_ptr(self.datum.cast_mut_ptr()) }.to_bytes();
            }
            K::FixedLength(len) => len,
            K::TimeWithZone => scalar::TIMETZ_LEN,
            K::Interval => size_of::<pg_sys::Interval>(),
            K::Number(_) | K::Text(TextType::Enum, _) | K::Boolean | K::Date | K::InternalChar | K::Int64 | K::HashValue => return &[],
        };
        // SAFETY: `len` is the `typlen` of a by-reference type, so `datum` points to `len` bytes, valid for `'k`.
        unsafe { std::slice::from_raw_parts(self.datum.cast_mut_ptr(), len) }
    }

    /// The text of a key of kind `Text`, in the database's encoding.
    #[inline(always)]
    pub(super) fn read_database_text(&mut self, text_type: TextType) -> &[u8] {
        match text_type {
            TextType::Text | TextType::NulTerminated => self.as_bytes(),
            TextType::Padded => trim_padding(self.as_bytes()),
            TextType::Enum => enum_label::copy_label(Oid::from(self.as_word() as u32), &mut self.hasher.enum_label),
        }
    }

    /// The text of a key of kind `Text`, in UTF-8.
    #[inline(always)]
    pub(super) fn read_text(&mut self, text_type: TextType, encoding: Encoding) -> &[u8] {
        let text = self.read_database_text(text_type);
        // SAFETY: the current context is valid for `'k`, which outlives the result.
        unsafe { encoding.to_utf8(text) }
    }

    /// The result of the type's output function, in UTF-8.
    #[inline(never)]
    pub(super) fn call_output_function(self, encoding: Encoding) -> &'k [u8] {
        let (mut function, mut is_varlena) = (Oid::INVALID, false);
        server::getTypeOutputInfo(self.hasher.type_oid, &mut function, &mut is_varlena);
        // SAFETY: `function` is the output function of `datum`'s type, so the result is a C string. That string and
        // the converted copy are in the current context, which is valid for `'k`.
        unsafe { encoding.to_utf8(CStr::from_ptr(ffi!(OidOutputFunctionCall(function, self.datum))).to_bytes()) }
    }

    /// Returns `None` if the key is not an array.
    pub(super) fn into_array(self) -> Option<TypedArray<'k, 'm>> {
        let KeyKind::Array(element_hasher) = &mut self.hasher.kind else { return None };
        // SAFETY: `datum` is an array of `element_hasher`'s type. `datum` and the current context are valid for `'k`.
        Some(unsafe { TypedArray::new(element_hasher, self.datum) })
    }

    /// Splits the key into fields. Panics if the key is not a row.
    #[inline]
    pub(super) fn deform_row(&mut self) -> Result<TypedRow<'_, 'm>> {
        let KeyKind::Row(row_hasher) = &mut self.hasher.kind else { panic!("the key's type must be a row type") };
        // SAFETY: `datum` is a row. `datum` and the current context are valid for `'k`, which outlives the result.
        unsafe { TypedRow::new(row_hasher, self.datum) }
    }

    /// Returns the hash of the key in its own class, regardless of the class of any stored value.
    #[inline(always)]
    pub(super) fn hash_in_own_class(&mut self) -> Result<u64> {
        Ok(match self.hasher.kind {
            KeyKind::Number(number_type) => number_type.read_number(self).hash(),
            KeyKind::Text(text_type, encoding) => hash_bytes(self.read_text(text_type, encoding)),
            KeyKind::Citext(encoding) => scalar::hash_citext(self.as_bytes(), encoding),
            KeyKind::Bytea => hash_bytes(self.as_bytes()),
            KeyKind::FixedLength(_) => hash_bytes(self.as_bytes()),
            KeyKind::Boolean => key::hash_boolean(self.as_word() as u8 != 0),
            KeyKind::Date => key::hash_date(self.as_word() as i32),
            KeyKind::InternalChar => hash_bytes(&[self.as_word() as u8]),
            KeyKind::Int64 => key::hash_i64(self.as_word() as i64),
            KeyKind::HashValue => self.as_word(),
            KeyKind::TimeWithZone => scalar::hash_timetz(self.as_bytes()),
            KeyKind::Bits => scalar::hash_bits(self.as_bytes()),
            KeyKind::Interval => scalar::hash_interval(self.as_bytes()),
            KeyKind::Inet => scalar::hash_inet(self.as_bytes()),
            KeyKind::TextOutput(encoding) => {
                hash_exact_text(self.class(), self.reborrow().call_output_function(encoding))?
            }
            // SAFETY: the kind is `Jsonb`, so `datum` is a jsonb value.
            KeyKind::Jsonb(encoding) => unsafe { jsonb::hash_jsonb(self.datum, encoding) },
            // SAFETY: `datum` is a value of the range type that `range_hasher` was created for.
            KeyKind::Range(ref mut range_hasher) => unsafe { range_hasher.hash_range(self.datum) }?,
            // SAFETY: `datum` is a multirange over the range type that `range_hasher` was created for.
            KeyKind::Multirange(ref mut range_hasher) => unsafe { range_hasher.hash_multirange(self.datum) }?,
            KeyKind::Row(_) => self.reborrow().hash_row_in_own_class()?,
            KeyKind::Array(_) => self.reborrow().hash_array_in_own_class()?,
        })
    }

    #[inline(never)]
    fn hash_row_in_own_class(mut self) -> Result<u64> {
        let mut row = self.deform_row()?;
        let hash = row.hash_fields()?;
        self.hasher.class = row.hasher().class();
        Ok(hash)
    }

    #[inline(never)]
    fn hash_array_in_own_class(mut self) -> Result<u64> {
        let mut class = self.class();
        let hash = self.reborrow().into_array().expect("the key's kind is `Array`").hash_elements(&mut class)?;
        self.hasher.class = class;
        Ok(hash)
    }
}

/// A row field, array element or range bound, with the hasher of its type.
pub(super) struct NullableKey<'k, 'm> {
    hasher: &'k mut KeyHasher<'m>,
    datum: Option<Datum>,
}

impl<'k, 'm> NullableKey<'k, 'm> {
    /// # Safety
    /// `datum` is `None` or a value of `hasher`'s type. `datum` and the current memory context are valid for `'k`.
    #[inline(always)]
    pub unsafe fn new(hasher: &'k mut KeyHasher<'m>, datum: Option<Datum>) -> Self {
        Self { hasher, datum }
    }

    pub fn hasher(&self) -> &KeyHasher<'m> {
        self.hasher
    }

    /// Returns `None` for NULL.
    #[inline(always)]
    pub fn as_key(&mut self) -> Option<TypedKey<'_, 'm>> {
        Some(TypedKey { datum: self.datum?, hasher: self.hasher })
    }

    /// Hashes the value in its own class, and updates the hasher's class. Returns `None` for NULL.
    /// Not inlined, because [`TypedKey::hash_in_own_class`] recurses through this function.
    #[inline(never)]
    pub fn hash_nested(&mut self) -> Result<Option<u64>> {
        if self.datum.is_none() {
            self.hasher.class = self.hasher.null_class;
        } else if self.hasher.type_oid == pg_sys::UNKNOWNOID {
            self.hasher.class = KeyClass::TEXT;
        }
        let Some(mut key) = self.as_key() else { return Ok(None) };
        key.hash_in_own_class().map(Some)
    }
}
