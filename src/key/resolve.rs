//! Creates the hasher for a type.

use pg_sketch_core::bloom::BloomView;
use pg_sketch_core::key::{KeyClass, KeyTypes};
use pg_sketch_core::memory::{AllocBox, AllocatorRef};
use pg_sketch_core::sketch::SketchView;
use pg_sketch_core::ttl::TtlView;
use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::{self, Oid};

use super::array::ElementHasher;
use super::enum_label::EnumLabel;
use super::range::RangeHasher;
use super::row::RowHasher;
use super::scalar::{NumberType, TextType};
use super::{KeyHasher, KeyKind};
use crate::pg::catalog;
use crate::pg::server;
use crate::pg::varlena::Encoding;
use crate::registry::hash_value::is_hash_value_type;
use crate::registry::is_extension_type;

impl<'m> KeyHasher<'m> {
    pub fn new(declared_type: Oid, collation: Oid, allocator: AllocatorRef<'m>) -> Result<Self> {
        check_argument_type(declared_type)?;
        crate::pg::check_stack_depth_and_interrupts();
        let type_oid = catalog::get_base_type(declared_type);
        let encoding = Encoding::from_database();
        let resolve_number = |number_type| (KeyKind::Number(number_type), KeyClass::NUMBER);
        let resolve_text = |text_type| {
            check_deterministic_collation(collation).map(|()| (KeyKind::Text(text_type, encoding), KeyClass::TEXT))
        };
        let (kind, class) = match type_oid {
            pg_sys::INT2OID => resolve_number(NumberType::Smallint),
            pg_sys::INT4OID => resolve_number(NumberType::Integer),
            pg_sys::INT8OID => resolve_number(NumberType::Bigint),
            pg_sys::OIDOID => resolve_number(NumberType::Oid),
            pg_sys::FLOAT4OID => resolve_number(NumberType::Real),
            pg_sys::FLOAT8OID => resolve_number(NumberType::Double),
            pg_sys::NUMERICOID => resolve_number(NumberType::Numeric),
            pg_sys::TEXTOID | pg_sys::VARCHAROID => resolve_text(TextType::Text)?,
            pg_sys::BPCHAROID => resolve_text(TextType::Padded)?,
            // An untyped literal inside ROW() keeps the type unknown.
            pg_sys::NAMEOID | pg_sys::UNKNOWNOID => resolve_text(TextType::NulTerminated)?,
            pg_sys::BYTEAOID => (KeyKind::Bytea, KeyClass::BYTEA),
            pg_sys::UUIDOID => (KeyKind::FixedLength(16), KeyClass::UUID),
            pg_sys::MACADDROID => (KeyKind::FixedLength(6), KeyClass::MACADDR),
            pg_sys::BOOLOID => (KeyKind::Boolean, KeyClass::BOOLEAN),
            pg_sys::DATEOID => (KeyKind::Date, KeyClass::DATE),
            pg_sys::TIMESTAMPOID => (KeyKind::Int64, KeyClass::TIMESTAMP),
            pg_sys::TIMESTAMPTZOID => (KeyKind::Int64, KeyClass::TIMESTAMPTZ),
            pg_sys::TIMEOID => (KeyKind::Int64, KeyClass::TIME),
            pg_sys::TIMETZOID => (KeyKind::TimeWithZone, KeyClass::TIMETZ),
            pg_sys::MONEYOID => (KeyKind::Int64, KeyClass::MONEY),
            pg_sys::XID8OID => (KeyKind::Int64, KeyClass::XID8),
            pg_sys::PG_LSNOID => (KeyKind::Int64, KeyClass::PG_LSN),
            pg_sys::CHAROID => (KeyKind::InternalChar, KeyClass::INTERNAL_CHAR),
            pg_sys::MACADDR8OID => (KeyKind::FixedLength(8), KeyClass::MACADDR8),
            pg_sys::BITOID | pg_sys::VARBITOID => (KeyKind::Bits, KeyClass::BIT),
            pg_sys::INTERVALOID => (KeyKind::Interval, KeyClass::INTERVAL),
            pg_sys::INETOID | pg_sys::CIDROID => (KeyKind::Inet, KeyClass::INET),
            pg_sys::JSONBOID => (KeyKind::Jsonb(encoding), KeyClass::JSONB),
            _ => resolve_by_catalog(type_oid, collation, allocator)?,
        };
        let null_class = if type_oid == pg_sys::UNKNOWNOID { KeyClass::UNSET } else { class };
        let get_key_types = |class, kind: &KeyKind| KeyTypes::from_fields([(class, kind.get_input_type())]);
        let types = match &kind {
            KeyKind::Row(row) => row.types(),
            KeyKind::Array(elements) => get_key_types(elements.hasher().class, &elements.hasher().kind),
            KeyKind::Range(range) | KeyKind::Multirange(range) => {
                get_key_types(range.bound_hasher().class, &range.bound_hasher().kind)
            }
            _ => get_key_types(class, &kind),
        };
        Ok(Self { type_oid, kind, class, null_class, types, last_update: None, enum_label: EnumLabel::EMPTY })
    }
}

/// Rejects the invalid OID that `get_argument_type` returns for a call without `fn_expr`.
pub(super) fn check_argument_type(type_oid: Oid) -> Result<()> {
    if type_oid != Oid::INVALID {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unsupported, "could not determine the data type of the key argument")
        .with_detail("The function was called without an expression tree, which provides the argument types."))
}

/// Resolves a type that has no fixed OID, or that is built from other types.
fn resolve_by_catalog(type_oid: Oid, collation: Oid, allocator: AllocatorRef<'_>) -> Result<(KeyKind<'_>, KeyClass)> {
    let (element_type, typtype) = (server::get_element_type(type_oid), server::get_typtype(type_oid) as u8);
    Ok(match typtype {
        _ if element_type != Oid::INVALID => {
            let element_hasher = ElementHasher::new(element_type, collation, allocator)?;
            let class = KeyClass::ARRAY.with_element_classes([element_hasher.hasher().class]);
            (KeyKind::Array(AllocBox::new_in(element_hasher, allocator)), class)
        }
        _ if type_oid == pg_sys::RECORDOID => {
            (KeyKind::Row(AllocBox::new_in(RowHasher::new(allocator), allocator)), KeyClass::UNSET)
        }
        pg_sys::TYPTYPE_COMPOSITE => {
            let mut row_hasher = AllocBox::new_in(RowHasher::new(allocator), allocator);
            row_hasher.resolve_row_type(type_oid, -1)?;
            let class = row_hasher.class();
            (KeyKind::Row(row_hasher), class)
        }
        pg_sys::TYPTYPE_RANGE => {
            let range_hasher = AllocBox::new_in(RangeHasher::new(type_oid, allocator)?, allocator);
            let class = KeyClass::RANGE.with_element_classes([range_hasher.bound_hasher().class]);
            (KeyKind::Range(range_hasher), class)
        }
        pg_sys::TYPTYPE_ENUM => (KeyKind::Text(TextType::Enum, Encoding::from_database()), KeyClass::TEXT),
        pg_sys::TYPTYPE_MULTIRANGE => {
            let range_type = server::get_multirange_range(type_oid);
            let range_hasher = AllocBox::new_in(RangeHasher::new(range_type, allocator)?, allocator);
            let range_class = KeyClass::RANGE.with_element_classes([range_hasher.bound_hasher().class]);
            (KeyKind::Multirange(range_hasher), KeyClass::MULTIRANGE.with_element_classes([range_class]))
        }
        _ if is_hash_value_type(type_oid) => (KeyKind::HashValue, KeyClass::HLL_OTHER),
        _ => resolve_extension_type(type_oid).ok_or_else(|| unsupported_type_error(type_oid))?,
    })
}

/// Identifies another extension's type by its input function, because the type has no fixed OID or schema. Only a
/// superuser can create a base type, so the function's name is trusted.
fn resolve_extension_type<'m>(type_oid: Oid) -> Option<(KeyKind<'m>, KeyClass)> {
    if server::get_typlen(type_oid) != -1 {
        return None;
    }
    let encoding = Encoding::from_database();
    match catalog::get_function_name(catalog::get_input_function(type_oid)).as_str() {
        "citextin" => Some((KeyKind::Citext(encoding), KeyClass::CITEXT)),
        "ltree_in" => Some((KeyKind::TextOutput(encoding), KeyClass::LTREE)),
        "hstore_in" => Some((KeyKind::TextOutput(encoding), KeyClass::HSTORE)),
        _ => None,
    }
}

/// The hint does not suggest a cast to text, because equal values can have different output.
fn unsupported_type_error(type_oid: Oid) -> Error {
    let hint = match type_oid {
        pg_sys::JSONOID => "Cast the key to a supported type, as in value::jsonb.",
        _ if is_extension_type::<SketchView>(type_oid) => {
            "To combine sketches, use hll_merge_agg(sketch) or a || b. To read the count, use hll_estimate(sketch)."
        }
        _ if is_extension_type::<BloomView>(type_oid) => {
            "To combine filters, use bloom_merge_agg(f) or a || b. \
             To look up several keys, use bloom_contains_all(f, vals)."
        }
        _ if is_extension_type::<TtlView>(type_oid) => "To combine filters, use ttl_filter_merge_agg(f) or a || b.",
        _ => "Pass an expression of a supported type that preserves equality, such as a row of the value's components.",
    };
    Error::new(ErrorKind::Unsupported, format!("type {} cannot be used as a key", catalog::get_type_name(type_oid)))
        .with_hint(hint)
}

fn check_deterministic_collation(collation: Oid) -> Result<()> {
    if catalog::is_deterministic_collation(collation) {
        return Ok(());
    }
    let name = server::get_collation_name(collation);
    Err(Error::new(ErrorKind::Unsupported, format!("keys cannot use the nondeterministic collation \"{name}\""))
        .with_hint(
            "Normalize the key and use a deterministic collation, as in lower(value) COLLATE \"C\", or cast to citext.",
        ))
}
