//! Parses text as a key of a stored value's class. This supports untyped literals, and drivers that send all parameters
//! as text. Every `text` parameter in this module is UTF-8.

use std::ffi::CString;

use pg_sketch_core::key::datetime_literal::{check_unambiguous, invalid_literal_error};
use pg_sketch_core::key::{self, CandidateHashes, InputType, KeyClass, Number, TextRule, literal};
use pg_sketch_core::{Error, Result};
use pgrx::pg_sys::{self, Datum, Oid};

use super::{KeyHasher, scalar};
use crate::ffi;
use crate::pg::array::Array;
use crate::pg::layout::TypeLayout;
use crate::pg::memory;
use crate::pg::server;
use crate::pg::varlena::{Encoding, Utf8Text};

/// The operation that text is parsed for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TextParseMode {
    /// Computes one hash, for an insert or a removal.
    Insert,
    /// Also computes the hashes of the values whose output equals the text, for a lookup.
    Probe,
}

impl TextParseMode {
    /// Returns the primary hash of `text`. In mode `Probe`, appends the other candidates to `alternatives`.
    pub fn hash_text(self, stored_class: KeyClass, text: &[u8], alternatives: &mut Vec<u64>) -> Result<u64> {
        let (class, mut next_rule) = (stored_class.without_record(), stored_class.get_record().into_field_rules());
        let candidates = match class.get_tag() {
            KeyClass::ROW => return self.hash_row(&self.parse_row(class, text, next_rule)?, alternatives),
            KeyClass::ARRAY => {
                let element_class =
                    class.find_element_class().ok_or_else(|| class.key_mismatch_error(KeyClass::TEXT))?;
                self.parse_array(element_class, text, next_rule(element_class))?
            }
            KeyClass::RANGE | KeyClass::MULTIRANGE => {
                self.compute_candidates(class, text, next_rule(class.find_element_class().unwrap_or(class)))?
            }
            _ => self.compute_candidates(class, text, next_rule(class))?,
        };
        alternatives.extend(candidates.iter_alternatives());
        Ok(candidates.primary())
    }

    pub fn hash_row(self, fields: &[Option<CandidateHashes>], alternatives: &mut Vec<u64>) -> Result<u64> {
        match self {
            Self::Insert => key::hash_row(fields.iter().map(|field| Ok(field.map(CandidateHashes::primary)))),
            Self::Probe => CandidateHashes::hash_row_combinations(fields, alternatives),
        }
    }

    /// `class` must not be a row or array class, and must have no type record.
    pub fn compute_candidates(self, class: KeyClass, text: &[u8], rule: TextRule) -> Result<CandidateHashes> {
        if self == Self::Probe {
            return parse_by_rule(class, text, rule);
        }
        if let Some(input_type) = rule.inserted_as {
            return parse_by_rule(class, text, TextRule::from_input_type(input_type));
        }
        let candidates = parse_by_rule(class, text, rule)?;
        if candidates.iter_alternatives().next().is_some() {
            return Err(invalid_literal_error(class, text)
                .with_detail("The row type has too many fields to record which are real, double precision or char(n).")
                .with_hint("Cast the row to the key_type, as in value::my_row_type."));
        }
        Ok(candidates)
    }

    fn parse_row(
        self,
        class: KeyClass,
        text: &[u8],
        mut next_rule: impl FnMut(KeyClass) -> TextRule,
    ) -> Result<Vec<Option<CandidateHashes>>> {
        let make_error = || {
            invalid_literal_error(class, text).with_hint("Pass a row whose fields have the types of the inserted keys.")
        };
        let fields = literal::parse_row_fields(text).ok_or_else(make_error)?;
        let classes = class.find_field_classes(&vec![None; fields.len()]).ok_or_else(make_error)?;
        let parse_field = |(field, class): (&Option<Vec<u8>>, _)| {
            let rule = next_rule(class);
            field.as_ref().map(|text| self.compute_candidates(class, text, rule)).transpose()
        };
        fields.iter().zip(classes).map(parse_field).collect()
    }

    /// All elements have the same type, so candidate `i` of the array combines candidate `i` of each element.
    fn parse_array(self, element_class: KeyClass, text: &[u8], rule: TextRule) -> Result<CandidateHashes> {
        // SAFETY: `parse_text_array` returns an array in the current context, which outlives this function.
        let array = unsafe { Array::from_datum(parse_text_array(text)) };
        // SAFETY: `array` is a `text[]`, so its elements have the layout of `text`.
        let datums = unsafe { array.iter_elements(TypeLayout::lookup(pg_sys::TEXTOID)) };
        // SAFETY: `datum` is a `text` element of `array`, and the current context outlives the result.
        let parse_element =
            |datum| self.compute_candidates(element_class, unsafe { Utf8Text::from_datum(datum) }.0, rule);
        let elements = datums.map(|datum| datum.map(parse_element).transpose()).collect::<Result<Vec<_>>>()?;
        let hash_candidate = |index: usize| {
            key::hash_array(
                array.dimensions(),
                elements.iter().map(|candidates| Ok(candidates.map(|candidates| candidates.0[index]))),
            )
        };
        Ok(CandidateHashes([hash_candidate(0)?, hash_candidate(1)?, hash_candidate(2)?]))
    }
}

/// Hashes `text` for a `class` whose types all parse text identically.
pub fn hash_exact_text(class: KeyClass, text: &[u8]) -> Result<u64> {
    parse_by_rule(class, text, TextRule::from_input_type(InputType::Exact)).map(CandidateHashes::primary)
}

fn parse_by_rule(class: KeyClass, text: &[u8], rule: TextRule) -> Result<CandidateHashes> {
    let hash = match class.get_tag() {
        KeyClass::TEXT | KeyClass::UNSET => return Ok(CandidateHashes::from_text(text, rule)),
        KeyClass::NUMBER => {
            return CandidateHashes::from_number(text.trim_ascii(), rule)
                .ok_or_else(|| invalid_text_error(class, text, rule));
        }
        _ if class.is_numeric() => Number::parse(text.trim_ascii()).map(|number| number.hash_for_class(class)),
        KeyClass::UUID => literal::hash_uuid(text),
        KeyClass::LTREE => literal::hash_ltree(text),
        KeyClass::HSTORE => literal::hash_hstore(text),
        KeyClass::CITEXT => Some(hash_citext(text)),
        KeyClass::INET if literal::is_abbreviated_network(text) => {
            Some(parse_and_hash(class, Some(pg_sys::CIDROID), text)?)
        }
        KeyClass::RANGE | KeyClass::MULTIRANGE => return parse_ranges(class, text, rule),
        _ => {
            check_unambiguous(class, text)?;
            Some(parse_and_hash(class, get_input_type_oid(class), text)?)
        }
    };
    hash.map(CandidateHashes::from_single).ok_or_else(|| invalid_text_error(class, text, rule))
}

#[cold]
fn invalid_text_error(class: KeyClass, text: &[u8], rule: TextRule) -> Error {
    invalid_literal_error(class, text).with_hint(match rule.looked_up_as {
        InputType::Real => "The declared key_type is real. Pass a number in the range of that type.".into(),
        InputType::Double => {
            "The declared key_type is double precision. Pass a number in the range of that type.".into()
        }
        _ => format!("The value contains {class} keys. To store arbitrary text, build the value from text keys."),
    })
}

/// Parses a `text[]` in which an unquoted NULL is a null element, regardless of the setting `array_nulls`.
fn parse_text_array(text: &[u8]) -> Datum {
    /// Restores `array_nulls` when dropped, including when the input function raises an error.
    struct ArrayNullsGuard(bool);

    impl Drop for ArrayNullsGuard {
        fn drop(&mut self) {
            replace_array_nulls(self.0);
        }
    }

    let _restore_guard = ArrayNullsGuard(replace_array_nulls(true));
    call_input_function(pg_sys::TEXTARRAYOID, text)
}

/// Sets `array_nulls`, and returns its previous value.
fn replace_array_nulls(is_on: bool) -> bool {
    // SAFETY: `Array_nulls` must have no concurrent access, and the backend is single-threaded.
    unsafe { (&raw mut pg_sys::Array_nulls).replace(is_on) }
}

fn hash_citext(text: &[u8]) -> u64 {
    scalar::hash_citext(to_database_c_string(text).as_bytes(), Encoding::from_database())
}

fn parse_ranges(class: KeyClass, text: &[u8], rule: TextRule) -> Result<CandidateHashes> {
    let (element_class, [range, multirange]) = match class.find_element_class() {
        Some(element_class @ KeyClass::NUMBER) => (element_class, [pg_sys::NUMRANGEOID, pg_sys::NUMMULTIRANGEOID]),
        Some(element_class @ KeyClass::DATE) => (element_class, [pg_sys::DATERANGEOID, pg_sys::DATEMULTIRANGEOID]),
        Some(element_class @ KeyClass::TIMESTAMP) => (element_class, [pg_sys::TSRANGEOID, pg_sys::TSMULTIRANGEOID]),
        Some(element_class @ KeyClass::TIMESTAMPTZ) => {
            (element_class, [pg_sys::TSTZRANGEOID, pg_sys::TSTZMULTIRANGEOID])
        }
        _ => return Err(class.key_mismatch_error(KeyClass::TEXT)),
    };
    let tokens = text.split(|byte| literal::RANGE_DELIMITERS.contains(byte)).map(<[u8]>::trim_ascii);
    let mut bounds = tokens.filter(|token| !token.is_empty() && !token.eq_ignore_ascii_case(b"empty"));
    bounds.clone().try_for_each(|bound| check_unambiguous(element_class, bound))?;
    let is_multirange = class.get_tag() == KeyClass::MULTIRANGE;
    let range_type = Some(if is_multirange { multirange } else { range });
    let hash_as = |input_type| parse_and_hash(class, range_type, &literal::round_bounds(text, input_type));
    let hash = hash_as(rule.looked_up_as)?;

    // `[1,2]` equals `[1,3)` as an integer range but not as a numeric range, and `class` covers both range types.
    let integer_range_type = if is_multirange { pg_sys::INT8MULTIRANGEOID } else { pg_sys::INT8RANGEOID };
    let is_integer = |bound| str::from_utf8(bound).is_ok_and(|bound| bound.parse::<i64>().is_ok());
    let may_contain_integers = element_class == KeyClass::NUMBER && rule.looked_up_as == InputType::Exact;
    if may_contain_integers && bounds.all(is_integer) && parse_and_hash(class, Some(integer_range_type), text)? != hash
    {
        return Err(invalid_literal_error(class, text).with_hint(
            "The text has different bounds as a range of integers and as a range of decimals. \
             Cast the key to the type of the inserted keys.",
        ));
    }
    let hash_alternative =
        |float_type| if rule.printed_by.contains(float_type) { hash_as(float_type) } else { Ok(hash) };
    Ok(CandidateHashes([hash, hash_alternative(InputType::Real)?, hash_alternative(InputType::Double)?]))
}

/// Returns the type whose input function parses the keys of `class`.
fn get_input_type_oid(class: KeyClass) -> Option<Oid> {
    Some(match class {
        KeyClass::BYTEA => pg_sys::BYTEAOID,
        KeyClass::BOOLEAN => pg_sys::BOOLOID,
        KeyClass::DATE => pg_sys::DATEOID,
        KeyClass::TIMESTAMP => pg_sys::TIMESTAMPOID,
        KeyClass::TIMESTAMPTZ => pg_sys::TIMESTAMPTZOID,
        KeyClass::TIME => pg_sys::TIMEOID,
        KeyClass::TIMETZ => pg_sys::TIMETZOID,
        KeyClass::INTERVAL => pg_sys::INTERVALOID,
        KeyClass::INET => pg_sys::INETOID,
        KeyClass::MACADDR => pg_sys::MACADDROID,
        KeyClass::MACADDR8 => pg_sys::MACADDR8OID,
        KeyClass::JSONB => pg_sys::JSONBOID,
        KeyClass::BIT => pg_sys::VARBITOID,
        KeyClass::INTERNAL_CHAR => pg_sys::CHAROID,
        KeyClass::XID8 => pg_sys::XID8OID,
        KeyClass::PG_LSN => pg_sys::PG_LSNOID,
        KeyClass::HLL_REAL => pg_sys::FLOAT4OID,
        KeyClass::HLL_DOUBLE => pg_sys::FLOAT8OID,
        KeyClass::HLL_NUMERIC => pg_sys::NUMERICOID,
        KeyClass::HLL_CHAR => pg_sys::BPCHAROID,
        _ => return None,
    })
}

/// Parses `text` as `type_oid`, and hashes the value for `class`. `None` means that `class` does not accept text.
fn parse_and_hash(mut class: KeyClass, type_oid: Option<Oid>, text: &[u8]) -> Result<u64> {
    let type_oid = type_oid.ok_or_else(|| class.key_mismatch_error(KeyClass::TEXT))?;
    // SAFETY: the current context outlives `hasher`, which is dropped when this function returns.
    let allocator = unsafe { memory::as_allocator(memory::get_current_context()) };
    let mut hasher = KeyHasher::new(type_oid, Oid::INVALID, allocator)?;
    let datum = call_input_function(type_oid, text);
    // SAFETY: `datum` is the non-NULL result of the input function of `type_oid`, which is `hasher`'s type. The
    // key is dropped before the current context can be reset.
    unsafe { super::TypedKey::new(&mut hasher, datum) }.hash(&mut class)
}

/// Returns a value of `type_oid` in the current context. Invalid `text` raises the input function's own error.
fn call_input_function(type_oid: Oid, text: &[u8]) -> Datum {
    let text = to_database_c_string(text);
    let (mut function, mut io_parameter) = (Oid::INVALID, Oid::INVALID);
    server::getTypeInputInfo(type_oid, &mut function, &mut io_parameter);
    // SAFETY: `text` is a C string, and `function` is an input function, which does not retain `text`.
    unsafe { ffi!(OidInputFunctionCall(function, text.as_ptr().cast_mut(), io_parameter, -1)) }
}

fn to_database_c_string(text: &[u8]) -> CString {
    Encoding::from_database().to_c_string(text).expect("a PostgreSQL text value cannot contain NUL")
}
