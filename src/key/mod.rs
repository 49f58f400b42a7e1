//! Hashes SQL values as keys.
//!
//! A [`KeyHasher`] resolves a type once for each call site. A [`TypedKey`] pairs a datum with the hasher of its type.
//! Creating that pair is unsafe, and hashing the pair is safe.

mod argument;
mod array;
mod enum_label;
mod foreign;
mod hash_value;
mod hashing;
mod jsonb;
mod range;
mod resolve;
mod row;
mod scalar;
mod text;
mod typed_key;

use pg_sketch_core::key::{InputType, KeyClass, KeyTypes};
use pg_sketch_core::memory::AllocBox;
use pg_sketch_core::{Error, Result};
use pgrx::pg_sys::{Datum, Oid};

pub use self::argument::{Key, KeyArray, Keys};
use self::array::ElementHasher;
use self::enum_label::EnumLabel;
pub use self::hash_value::{HashArgument, HashInput, HashValue};
use self::range::RangeHasher;
use self::row::RowHasher;
use self::scalar::{NumberType, TextType};
pub use self::typed_key::TypedKey;
use crate::pg::varlena::Encoding;

/// The state for hashing datums of one type.
pub struct KeyHasher<'m> {
    /// The base type. `type_oid` and the variant of `kind` never change, which [`TypedKey`] relies on.
    type_oid: Oid,
    kind: KeyKind<'m>,
    /// For an anonymous row type, the class of the most recent key.
    class: KeyClass,
    /// The class of a NULL of this type inside a composite key. `UNSET` for an untyped literal and an anonymous row.
    null_class: KeyClass,
    /// For an anonymous row type, the input types of the most recent key.
    types: KeyTypes,
    /// The operands and the result of the most recent [`KeyClass::add_key`], which most keys repeat.
    last_update: Option<((KeyClass, KeyClass, KeyTypes), KeyClass)>,
    /// For an enum type, the label of the most recent key.
    enum_label: EnumLabel,
}

/// The representation of a key type.
enum KeyKind<'m> {
    Number(NumberType),
    Text(TextType, Encoding),
    Citext(Encoding),
    Bytea,
    /// A by-reference type of the given length, whose stored bytes are hashed.
    FixedLength(usize),
    Boolean,
    Date,
    InternalChar,
    /// A type that is stored as a 64-bit integer, such as a timestamp.
    Int64,
    /// An `hll_hashval`, which is its own hash.
    HashValue,
    TimeWithZone,
    Bits,
    /// Another extension's type, which is hashed by parsing the result of its output function.
    TextOutput(Encoding),
    Interval,
    Inet,
    Jsonb(Encoding),
    Row(AllocBox<'m, RowHasher<'m>>),
    Array(AllocBox<'m, ElementHasher<'m>>),
    Range(AllocBox<'m, RangeHasher<'m>>),
    Multirange(AllocBox<'m, RangeHasher<'m>>),
}

impl KeyKind<'_> {
    fn get_input_type(&self) -> InputType {
        match self {
            Self::Number(NumberType::Real) => InputType::Real,
            Self::Number(NumberType::Double) => InputType::Double,
            Self::Text(TextType::Padded, _) => InputType::Padded,
            _ => InputType::Exact,
        }
    }

    fn is_text(&self) -> bool {
        matches!(self, Self::Text(..))
    }
}

impl KeyHasher<'_> {
    /// Whether each key is its own hash.
    pub fn is_identity(&self) -> bool {
        matches!(self.kind, KeyKind::HashValue)
    }

    /// Calls [`TypedKey::hash_or_skip`] on `datum`.
    ///
    /// # Safety
    /// `datum` is a valid non-NULL value of the hasher's type.
    #[inline(always)]
    pub unsafe fn hash_or_skip(&mut self, datum: Datum, stored_class: &mut KeyClass) -> Result<Option<u64>> {
        // SAFETY: `datum` has the hasher's type, and the key is dropped before the caller can reset a context.
        unsafe { TypedKey::new(self, datum) }.hash_or_skip(stored_class)
    }

    /// [`TypedKey::candidate_hashes`] for a batch: returns the primary hash, and appends the others to `alternatives`.
    ///
    /// # Safety
    /// `datum` is a valid non-NULL value of the hasher's type.
    #[inline(always)]
    pub unsafe fn hash_for_probe(
        &mut self,
        datum: Datum,
        stored_class: KeyClass,
        alternatives: &mut Vec<u64>,
    ) -> Result<u64> {
        // SAFETY: `datum` has the hasher's type, and the key is dropped before the caller can reset a context.
        unsafe { TypedKey::new(self, datum) }.hash_for_probe(stored_class, alternatives)
    }

    /// Adds the class and the input types of the most recent key to `stored_class`.
    #[inline(always)]
    fn record_key(&mut self, stored_class: &mut KeyClass) -> Result<()> {
        let operands = (*stored_class, self.class, self.types);
        *stored_class = match self.last_update {
            Some((last_operands, updated_class)) if last_operands == operands => updated_class,
            _ => {
                let updated_class =
                    stored_class.add_key(self.class, self.types).map_err(|_| self.key_mismatch_error(*stored_class))?;
                self.last_update = Some((operands, updated_class));
                updated_class
            }
        };
        Ok(())
    }

    #[cold]
    fn key_mismatch_error(&self, stored_class: KeyClass) -> Error {
        let error = stored_class.key_mismatch_error(self.class);
        match &self.kind {
            KeyKind::Row(row) => {
                error.with_detail(format!("The key's fields have the types ({}).", row.format_field_types()))
            }
            _ => error,
        }
    }
}
