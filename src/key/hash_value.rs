//! Hash values, as postgresql-hll computes them: from a value's stored bytes, so equal values can have different hashes.

use std::ffi::CStr;

use pg_sketch_core::Result;
use pg_sketch_core::hash::hash_bytes_with_seed;
use pgrx::pg_sys::{self, Datum, Oid};

use super::resolve::check_argument_type;
use crate::pg::argument::FromArgument;
use crate::pg::call::CallInfo;
use crate::pg::catalog;
use crate::pg::result::IntoResultDatum;
use crate::pg::value::{Value, ValueType};
use crate::{ffi, impl_from_argument};

/// A value of the type `hll_hashval`.
#[derive(Clone, Copy)]
pub struct HashValue(pub u64);

impl HashValue {
    /// Accepts the same text as `bigint`.
    pub fn parse(text: &CStr) -> Self {
        let (function, text) = (Oid::from(pg_sys::F_INT8IN), text.as_ptr().cast_mut());
        // SAFETY: `int8in` only reads the C string `text`, and returns a by-value datum.
        Self(unsafe { ffi!(OidInputFunctionCall(function, text, Oid::INVALID, -1)) }.value() as u64)
    }
}

impl_from_argument! {
    HashValue, &["sketch_hll.hll_hashval"] => |datum| Ok(HashValue(datum.value() as u64));
}

impl IntoResultDatum for HashValue {
    const SQL_TYPES: &'static [&'static str] = &["sketch_hll.hll_hashval"];

    #[inline(always)]
    unsafe fn into_datum(self, _: &CallInfo) -> Result<Option<Datum>> {
        Ok(Some(self.0.into()))
    }
}

/// The bytes that `hll_hash_any` hashes for a type.
#[derive(Clone, Copy)]
pub enum HashInput {
    /// The given number of low bytes of a by-value datum.
    Word(usize),
    /// The detoasted payload.
    Varlena,
    /// The bytes before the NUL terminator.
    CString,
    /// The stored bytes, which equal the binary output.
    Uuid,
    /// The result of the send function. For `macaddr8`, postgresql-hll hashes a memory address instead.
    BinaryOutput,
}

impl HashInput {
    pub fn from_type(value_type: ValueType) -> Self {
        match value_type.layout().len() {
            len if value_type.layout().is_by_value() => Self::Word(len as usize),
            -1 => Self::Varlena,
            -2 => Self::CString,
            _ if catalog::get_base_type(value_type.oid()) == pg_sys::UUIDOID => Self::Uuid,
            _ => Self::BinaryOutput,
        }
    }

    /// `self` is the result of [`Self::from_type`] for the type of `value`.
    #[inline(always)]
    pub fn hash_value(self, value: Value, seed: u32) -> u64 {
        match self {
            Self::Word(len) => hash_bytes_with_seed(&value.bits().to_le_bytes()[..len], seed),
            Self::Varlena => value.with_varlena(|varlena| hash_bytes_with_seed(varlena.data(), seed)),
            Self::CString => hash_bytes_with_seed(value.as_bytes().strip_suffix(b"\0").unwrap_or_default(), seed),
            Self::Uuid => hash_bytes_with_seed(value.as_bytes(), seed),
            Self::BinaryOutput => value.with_binary_output(|bytes| hash_bytes_with_seed(bytes, seed)),
        }
    }
}

/// The first argument of an `hll_hash_*` function. The call site caches the argument's type.
pub struct HashArgument<'a>(Value<'a>, HashInput);

impl HashArgument<'_> {
    #[inline(always)]
    pub fn hash_with_seed(self, seed: u32) -> HashValue {
        HashValue(self.1.hash_value(self.0, seed))
    }
}

impl<'a> FromArgument<'a, '_> for HashArgument<'a> {
    const SQL_TYPES: &'static [&'static str] =
        &["anyelement", "boolean", "smallint", "integer", "bigint", "bytea", "text"];

    #[inline(always)]
    unsafe fn from_argument(call: &'a CallInfo, index: usize) -> Result<Option<Self>> {
        let Some(datum) = call.get_datum(index) else { return Ok(None) };
        let resolve_type = |_| {
            let type_oid = catalog::get_declared_argument_type(call.function_oid(), index)
                .filter(|&declared_type| declared_type != pg_sys::ANYELEMENTOID)
                .unwrap_or_else(|| call.get_argument_type(index));
            check_argument_type(type_oid)?;
            let value_type = ValueType::lookup(type_oid);
            Ok((value_type, HashInput::from_type(value_type)))
        };
        // SAFETY: the cached pair borrows nothing. Argument `index` is read once, so no other reference exists.
        let &mut (value_type, input) = unsafe { call.get_or_init_cached(index, resolve_type) }?;
        // SAFETY: `value_type` is the type of argument `index`, which is constant at a call site. `datum` outlives the call.
        Ok(Some(Self(unsafe { Value::from_datum(datum, value_type) }, input)))
    }
}
