//! Keys as the arguments of exported functions.

use pg_sketch_core::key::{KeyClass, TypeRecord};
use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::Oid;

use super::array::TypedArray;
use super::{KeyHasher, TypedKey};
use crate::pg::argument::FromArgument;
use crate::pg::call::CallInfo;
use crate::pg::catalog;
use crate::pg::server;

/// An `anycompatible` argument. The call site caches the hasher.
pub type Key<'a> = TypedKey<'a, 'a>;

/// An `anycompatiblearray` argument, whose elements are the keys.
pub type KeyArray<'a> = TypedArray<'a, 'a>;

impl<'a> FromArgument<'a, '_> for Key<'a> {
    const SQL_TYPES: &'static [&'static str] = &["anycompatible"];

    #[inline(always)]
    unsafe fn from_argument(call: &'a CallInfo, index: usize) -> Result<Option<Self>> {
        let Some(datum) = call.get_datum(index) else { return Ok(None) };
        let create_hasher = |allocator| KeyHasher::new(call.get_argument_type(index), call.collation(), allocator);
        // SAFETY: the hasher borrows only `allocator`. Argument `index` is read once, so no other reference exists.
        let hasher = unsafe { call.get_or_init_cached(index, create_hasher) }?;
        // SAFETY: `hasher` was created for the type of argument `index`, which is constant at a call site. `datum` and
        // the caller's memory context outlive the call.
        Ok(Some(unsafe { TypedKey::new(hasher, datum) }))
    }
}

impl<'a> FromArgument<'a, '_> for KeyArray<'a> {
    const SQL_TYPES: &'static [&'static str] = &["anycompatiblearray"];

    unsafe fn from_argument(call: &'a CallInfo, index: usize) -> Result<Option<Self>> {
        // SAFETY: `Key` accepts an argument of any type, and argument `index` is read only by this call.
        let Some(key) = unsafe { Key::from_argument(call, index) }? else { return Ok(None) };
        let type_oid = key.hasher().type_oid;
        key.into_array().map(Some).ok_or_else(|| {
            let message = format!("expected an array of keys, found type {}", catalog::get_type_name(type_oid));
            Error::new(ErrorKind::KeyMismatch, message)
        })
    }
}

/// The `key_type` argument, which declares the type of the keys that will be inserted.
impl FromArgument<'_, '_> for KeyClass {
    const SQL_TYPES: &'static [&'static str] = &["regtype"];

    unsafe fn from_argument(call: &CallInfo, index: usize) -> Result<Option<Self>> {
        let Some(datum) = call.get_datum(index) else { return Ok(None) };
        let type_oid = Oid::from(datum.value() as u32);
        if !server::get_typisdefined(type_oid) {
            return Err(Error::invalid_parameter(format!("key_type {} is not a type", type_oid.to_u32())));
        }
        let hasher = KeyHasher::new(type_oid, Oid::INVALID, call.allocator())?;
        Ok(Some(hasher.class.with_record(TypeRecord::from_declared_types(hasher.types))))
    }
}

/// One key or an array of keys, so that a function and its `_all` variant share an implementation.
pub trait Keys {
    /// The number of keys, including NULLs.
    fn len(&self) -> usize;

    /// Calls `visit` with the hash of each key, or with `None` for a NULL or skipped key, until `visit` returns false.
    fn visit_hashes_while(
        self,
        stored_class: &mut KeyClass,
        visit: impl FnMut(Option<u64>) -> Result<bool>,
    ) -> Result<()>;

    /// Calls `visit` with the hash of each key that is neither NULL nor skipped.
    fn for_each_hash(self, stored_class: &mut KeyClass, mut visit: impl FnMut(u64) -> Result<()>) -> Result<()>
    where
        Self: Sized,
    {
        self.visit_hashes_while(stored_class, |hash| hash.map_or(Ok(()), &mut visit).map(|()| true))
    }
}

impl Keys for Key<'_> {
    fn len(&self) -> usize {
        1
    }

    fn visit_hashes_while(
        mut self,
        stored_class: &mut KeyClass,
        mut visit: impl FnMut(Option<u64>) -> Result<bool>,
    ) -> Result<()> {
        visit(self.hash_or_skip(stored_class)?).map(drop)
    }
}

impl Keys for KeyArray<'_> {
    fn len(&self) -> usize {
        self.element_count()
    }

    fn visit_hashes_while(
        self,
        stored_class: &mut KeyClass,
        mut visit: impl FnMut(Option<u64>) -> Result<bool>,
    ) -> Result<()> {
        for hash in self.map_keys(|mut key| key.hash_or_skip(stored_class)) {
            if !visit(hash?.flatten())? {
                break;
            }
        }
        Ok(())
    }
}
