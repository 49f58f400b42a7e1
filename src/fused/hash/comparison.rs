//! Recognizes the built-in comparison functions that need no function call.

use pg_sketch_core::key::trim_padding;
use pgrx::pg_sys::Oid;

use crate::pg::catalog;
use crate::pg::value::{Value, Varlena};

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// Splits the name of a built-in function, such as `int4le` or `date_ge`, into a type prefix and a comparison.
    pub fn parse_function_name(name: &str) -> Option<(&str, Self)> {
        let (type_prefix, suffix) = name.split_at_checked(name.len().checked_sub(2)?)?;
        let comparison = match suffix {
            "eq" => Self::Equal,
            "ne" => Self::NotEqual,
            "lt" => Self::Less,
            "le" => Self::LessOrEqual,
            "gt" => Self::Greater,
            "ge" => Self::GreaterOrEqual,
            _ => return None,
        };
        Some((type_prefix.trim_end_matches('_'), comparison))
    }
}

/// The prefixes of the names of the built-in functions of two integers.
pub const INTEGER_TYPE_PREFIXES: [&str; 9] =
    ["int2", "int4", "int8", "int24", "int42", "int28", "int82", "int48", "int84"];

/// Whether the built-in functions with `type_prefix` order their operands as signed integers.
pub fn has_integer_order(type_prefix: &str) -> bool {
    INTEGER_TYPE_PREFIXES.contains(&type_prefix)
        || ["bool", "date", "time", "timestamp", "timestamptz"].contains(&type_prefix)
}

/// The part of two values that decides whether they are equal.
#[derive(Clone, Copy, PartialEq)]
pub enum EqualityKind {
    /// The datum itself.
    Bits,
    /// The data of a varlena.
    Bytes,
    /// The data of a varlena without its trailing spaces.
    Unpadded,
    Uuid,
}

impl EqualityKind {
    /// Recognizes a built-in `=` or `<>`, and also returns which of the two `function` is.
    pub fn lookup(function: Oid, collation: Oid) -> Option<(Self, Comparison)> {
        let name = catalog::get_builtin_name(function)?;
        let (type_prefix, comparison) = Comparison::parse_function_name(&name)?;
        let kind = match type_prefix {
            "enum" | "oid" | "char" => Self::Bits,
            _ if has_integer_order(type_prefix) => Self::Bits,
            "bytea" => Self::Bytes,
            "uuid" => Self::Uuid,
            // Without a collation, a comparison of text raises an error.
            _ if collation == Oid::INVALID || !catalog::is_deterministic_collation(collation) => return None,
            "text" => Self::Bytes,
            "bpchar" => Self::Unpadded,
            _ => return None,
        };
        matches!(comparison, Comparison::Equal | Comparison::NotEqual).then_some((kind, comparison))
    }

    #[inline(always)]
    pub fn are_values_equal(self, left: Value, right: Value) -> bool {
        match self {
            Self::Bits => left.bits() == right.bits(),
            Self::Uuid => left.as_bytes() == right.as_bytes(),
            Self::Bytes | Self::Unpadded => left.with_varlena(|left| {
                right.with_varlena(|right| self.get_compared_bytes(left) == self.get_compared_bytes(right))
            }),
        }
    }

    #[inline(always)]
    pub fn get_compared_bytes(self, varlena: Varlena<'_>) -> &[u8] {
        if self == Self::Unpadded { trim_padding(varlena.data()) } else { varlena.data() }
    }
}
