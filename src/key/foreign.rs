//! Hashes a key as DataSketches, Trino or Redis does.

use pg_sketch_core::Result;
use pg_sketch_core::key::{KeyClass, Number};

use super::scalar::NumberType;
use super::{KeyKind, TypedKey};
use crate::pg::varlena::Encoding;

impl TypedKey<'_, '_> {
    /// Returns `None` for a key that the system of the foreign `class` does not count.
    #[inline(never)]
    pub(super) fn hash_foreign(mut self, class: KeyClass) -> Result<Option<u64>> {
        match self.hasher().kind {
            KeyKind::Number(number_type) if class.accepts_foreign_numbers() => {
                self.hash_foreign_number(number_type, class).map(Some)
            }
            KeyKind::Text(text_type, encoding) => class.hash_foreign_text(self.read_text(text_type, encoding)),
            KeyKind::Bytea => class.hash_foreign_bytea(self.as_bytes()),
            KeyKind::Row(_) => Err(class.key_mismatch_error(KeyClass::ROW)),
            _ => Err(class.key_mismatch_error(self.class())),
        }
    }

    #[inline(always)]
    fn hash_foreign_number(self, number_type: NumberType, class: KeyClass) -> Result<u64> {
        let float = match number_type {
            NumberType::Real => Some(f32::from_bits(self.as_word() as u32).into()),
            NumberType::Double => Some(f64::from_bits(self.as_word())),
            _ => None,
        };
        if let Some(hash) = float.and_then(|float| class.hash_foreign_double(float)) {
            return Ok(hash);
        }
        // Redis clients format the same float in different ways, such as `1` and `1.0`.
        if float.is_some() && class == KeyClass::REDIS {
            return Err(class.unsupported_float_error());
        }
        if let Number::Integer(integer) = number_type.read_number(&self)
            && let Some(hash) = class.hash_foreign_integer(integer)
        {
            return Ok(hash);
        }
        match float {
            // A float's output can be rounded to an integer, depending on `extra_float_digits`.
            Some(float) => Err(class.non_integer_error(format!("{float:?}").as_bytes())),
            None => class.hash_foreign_number_literal(self.call_output_function(Encoding::from_database())),
        }
    }
}
