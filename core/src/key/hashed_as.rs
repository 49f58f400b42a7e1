//! The values of the `hashed_as` argument, which names the type that postgresql-hll or another system hashed.

use super::{HashFamily, KeyClass};
use crate::error::quote_truncated;
use crate::{Error, ErrorKind, Result};

/// The key class, name and aliases of each type. A native class hashes the type as `hll_hash_any` does.
const HASHED_AS_TYPES: [(KeyClass, &[&str]); 23] = [
    (KeyClass::NUMBER, &["bigint", "int8", "bigserial", "serial8"]),
    (KeyClass::HLL_INTEGER, &["integer", "int", "int4", "serial", "serial4"]),
    (KeyClass::HLL_SMALLINT, &["smallint", "int2", "smallserial", "serial2"]),
    (KeyClass::HLL_REAL, &["real", "float4"]),
    (KeyClass::HLL_DOUBLE, &["double precision", "float8", "float"]),
    (KeyClass::HLL_NUMERIC, &["numeric", "decimal", "dec"]),
    (KeyClass::TEXT, &["text", "varchar", "character varying", "char varying"]),
    (KeyClass::HLL_CHAR, &["char", "character", "bpchar", "nchar"]),
    (KeyClass::BYTEA, &["bytea"]),
    (KeyClass::UUID, &["uuid"]),
    (KeyClass::DATE, &["date"]),
    (KeyClass::TIMESTAMP, &["timestamp", "timestamp without time zone"]),
    (KeyClass::TIMESTAMPTZ, &["timestamptz", "timestamp with time zone"]),
    (KeyClass::HLL_OTHER, &["other"]),
    (KeyClass::DATASKETCHES_BIGINT, &["datasketches bigint", "datasketches int8"]),
    (KeyClass::DATASKETCHES_TEXT, &["datasketches text", "datasketches varchar"]),
    (KeyClass::DATASKETCHES_UTF16, &["datasketches utf16"]),
    (KeyClass::DATASKETCHES_BYTEA, &["datasketches bytea"]),
    (KeyClass::DATASKETCHES_DOUBLE, &["datasketches double precision", "datasketches float8", "datasketches double"]),
    (KeyClass::TRINO_BIGINT, &["trino bigint", "trino int8"]),
    (KeyClass::TRINO_TEXT, &["trino text", "trino varchar"]),
    (KeyClass::TRINO_DOUBLE, &["trino double precision", "trino float8", "trino double"]),
    (KeyClass::REDIS, &["redis"]),
];

impl KeyClass {
    /// Parses `hashed_as`, which is an SQL type name or the name of an `hll_hash_*` function.
    pub fn from_hashed_as(hashed_as: &[u8]) -> Result<Self> {
        let lowercase = String::from_utf8_lossy(hashed_as.trim_ascii()).to_ascii_lowercase();
        let function_suffix = lowercase.strip_prefix("hll_hash_");
        let (name, arguments) = split_arguments(function_suffix.unwrap_or(&lowercase));
        let is_number = |argument: &&str| argument.parse::<i64>().is_ok();
        let is_supported = match (function_suffix, &arguments[..]) {
            (_, []) => true,
            // A single numeric argument could be a seed, and a second argument is always a seed.
            (Some(_), [value]) => !is_number(value),
            (Some(_), [value, seed]) => !is_number(value) && *seed == "0",
            (Some(_), _) => false,
            (None, modifiers) => modifiers.len() <= get_max_modifier_count(&name) && modifiers.iter().all(is_number),
        };
        if !is_supported {
            return Err(Error::invalid_parameter(format!(
                "hashed_as {} has a seed or an invalid type modifier",
                quote_truncated(hashed_as)
            ))
            .with_hint("For hashes with a seed, use 'other'. Otherwise, pass only the name of the type."));
        }
        let precision = arguments.first().and_then(|bits| bits.parse::<u32>().ok());
        if name == "float" && precision.is_some_and(|bits| bits <= f32::MANTISSA_DIGITS) {
            return Ok(Self::HLL_REAL);
        }
        let entry = HASHED_AS_TYPES.iter().find(|(_, names)| names.contains(&name.as_str()));
        entry.map(|&(class, _)| class).ok_or_else(|| unknown_hashed_as_error(hashed_as, &name))
    }

    /// Returns the name of the hashed type, for a class that exists only for compatibility with imported sketches.
    pub(super) fn get_imported_type_name(self) -> Option<&'static str> {
        let is_imported = self.hashes_stored_bytes() || matches!(self, Self::HLL_INTEGER | Self::HLL_SMALLINT);
        self.get_hashed_as().filter(|_| is_imported)
    }

    /// Returns the `hashed_as` that names this class, if there is one.
    fn get_hashed_as(self) -> Option<&'static str> {
        HASHED_AS_TYPES.iter().find(|(class, _)| *class == self.without_record()).map(|(_, names)| names[0])
    }

    /// Returns the class that `hll_relabel` gives a sketch of class `self`. `target` is a class that `hashed_as` names.
    pub fn relabel_as(self, target: Self) -> Result<Self> {
        if self.without_record() == target {
            return Ok(self);
        }
        if self.is_foreign() || target.is_foreign() {
            let message =
                format!("cannot relabel a sketch of {self} keys as '{}'", target.get_hashed_as().unwrap_or_default());
            return Err(Error::new(ErrorKind::KeyMismatch, message).with_hint(
                "hll_relabel does not support the datasketches, trino and redis key classes. Rebuild the sketch from \
                 its keys, with hll_new(precision, hashed_as) as the template.",
            ));
        }
        let is_allowed = self.get_hashed_as().is_some() && [self, target].contains(&Self::HLL_OTHER);
        if is_allowed || self == Self::UNSET {
            return Ok(target);
        }
        let hint = match self.get_hashed_as() {
            Some(name) => format!("A sketch whose keys were hashed as '{name}' can only be relabeled as 'other'."),
            None => "No hashed_as names the sketch's key class. Rebuild the sketch from its keys.".into(),
        };
        let (source, target) = (self.format_with_elements(), target.get_hashed_as().unwrap_or_default());
        let message = format!("cannot relabel a sketch of {source} keys as '{target}'");
        Err(Error::new(ErrorKind::KeyMismatch, message).with_hint(hint))
    }

    /// Returns the hint for combining hash values with keys of class `self`.
    pub(super) fn format_relabel_hint(self) -> String {
        match self.get_hashed_as() {
            Some(name) => format!(
                "If the hash values are hll_hash_any of type {name} with seed 0, convert the sketch of {self} keys \
                 with hll_relabel(sketch, 'other'). Any other hash would count values twice."
            ),
            None => format!(
                "hll_relabel(sketch, 'other') does not support {self} keys. Use either hash values or unhashed keys \
                 throughout."
            ),
        }
    }

    /// Whether equal values can have different hashes, as `1.0` and `1.00` do in `hll_hash_any`.
    pub fn hashes_stored_bytes(self) -> bool {
        matches!(self, Self::HLL_REAL | Self::HLL_DOUBLE | Self::HLL_NUMERIC | Self::HLL_CHAR)
    }
}

/// `normalized_name` is `hashed_as` in lower case, with one space between its words.
#[cold]
fn unknown_hashed_as_error(hashed_as: &[u8], normalized_name: &str) -> Error {
    let error = Error::invalid_parameter(format!("unknown hashed_as {}", quote_truncated(hashed_as)));
    let (family, detail) = match normalized_name.split([' ', '_']).next() {
        Some("datasketches" | "spark" | "databricks" | "druid" | "hive") => (
            HashFamily::DataSketches,
            "Spark, Databricks, Druid and Hive write DataSketches HLL, and hash every integer type as bigint.",
        ),
        Some("trino" | "presto" | "athena") => {
            (HashFamily::Trino, "Trino's approx_set hashes every integer type as bigint.")
        }
        Some("redis" | "valkey") => (HashFamily::Redis, "Redis hashes every key as a string, so it needs no type."),
        _ => {
            let names = HASHED_AS_TYPES.map(|(_, names)| names[0]).join(", ");
            let detail =
                format!("hashed_as must be the exact type that the other system hashed. Valid values are {names}.");
            return error.with_detail(detail).with_hint(
                "For any other type, or a seed, use 'other'. The name of a similar type would count values twice.",
            );
        }
    };
    let family_types = HASHED_AS_TYPES.iter().filter(|(class, _)| class.get_hash_family() == family);
    let quoted_names: Vec<_> = family_types.map(|(_, names)| format!("'{}'", names[0])).collect();
    error.with_detail(detail).with_hint(format!("Use {}.", quoted_names.join(" or ")))
}

/// Splits a name such as `timestamp(3) with time zone` into its words and its parenthesized arguments.
fn split_arguments(name: &str) -> (String, Vec<&str>) {
    let parts = name.split_once('(').and_then(|(before, rest)| Some((before, rest.rsplit_once(')')?)));
    let (before, (arguments, after)) = parts.unwrap_or((name, ("", "")));
    let words: Vec<_> = before.split_whitespace().chain(after.split_whitespace()).collect();
    (words.join(" "), arguments.trim().split_terminator(',').map(str::trim).collect())
}

/// Returns the maximum number of type modifiers that SQL allows after the type `name`.
fn get_max_modifier_count(name: &str) -> usize {
    match name {
        "numeric" | "decimal" | "dec" => 2,
        _ => (name == "float" || name.contains("char") || name.starts_with("timestamp")).into(),
    }
}
