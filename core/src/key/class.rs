//! Key classes. Two keys can be equal only if they have the same class.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::type_record::{DeclaredContents, InputTypeSet};
use super::{CompositeHasher, DomainTag, KeyTypes, TypeRecord};
use crate::format::FixedSizeRecord;
use crate::{Error, ErrorKind, Result};

/// The low byte is a tag. For a row, array or range, the upper 24 bits are a signature of the element classes. Tags of
/// 48 and above also encode a [`TypeRecord`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyClass(u32);

impl FixedSizeRecord for KeyClass {
    const LEN: usize = 4;
}

/// Indexed by tag.
const CLASS_NAMES: [&str; 44] = [
    "none",
    "number",
    "text",
    "bytea",
    "uuid",
    "boolean",
    "date",
    "timestamp",
    "timestamptz",
    "time",
    "interval",
    "inet",
    "macaddr",
    "jsonb",
    "citext",
    "row",
    "array",
    "range",
    "hll_hash_integer",
    "hll_hash_smallint",
    "hll_hash_other",
    "multirange",
    "money",
    "bit",
    "timetz",
    "macaddr8",
    "\"char\"",
    "xid8",
    "pg_lsn",
    "ltree",
    "hstore",
    "hll_hash_real",
    "hll_hash_float8",
    "hll_hash_numeric",
    "hll_hash_char",
    "datasketches bigint",
    "datasketches text",
    "datasketches utf16",
    "datasketches bytea",
    "datasketches double precision",
    "trino bigint",
    "trino text",
    "trino double precision",
    "redis",
];

const FIRST_MULTIRANGE_TAG: u32 = 48;
const FIRST_NUMBER_TAG: u32 = 64;
const FIRST_TEXT_TAG: u32 = 80;
const FIRST_ARRAY_TAG: u32 = 96;
const FIRST_RANGE_TAG: u32 = 112;
const FIRST_ROW_TAG: u32 = 128;

/// The tags of each class that can have a record. A tag's offset in its range is the record's code.
const RECORDED_TAGS: [(KeyClass, Range<u32>); 6] = [
    (KeyClass::NUMBER, FIRST_NUMBER_TAG..FIRST_NUMBER_TAG + 15),
    (KeyClass::TEXT, FIRST_TEXT_TAG..FIRST_TEXT_TAG + 12),
    (KeyClass::ARRAY, FIRST_ARRAY_TAG..FIRST_ARRAY_TAG + 15),
    (KeyClass::ROW, FIRST_ROW_TAG..FIRST_ROW_TAG + 126),
    (KeyClass::RANGE, FIRST_RANGE_TAG..FIRST_RANGE_TAG + 15),
    (KeyClass::MULTIRANGE, FIRST_MULTIRANGE_TAG..FIRST_MULTIRANGE_TAG + 15),
];

impl KeyClass {
    /// The format version of a value whose class has a [`TypeRecord`] or is foreign.
    pub const RECORD_VERSION: u8 = 3;

    /// No key has been inserted yet.
    pub const UNSET: Self = Self(0);
    pub const NUMBER: Self = Self(1);
    pub const TEXT: Self = Self(2);
    pub const BYTEA: Self = Self(3);
    pub const UUID: Self = Self(4);
    pub const BOOLEAN: Self = Self(5);
    pub const DATE: Self = Self(6);
    pub const TIMESTAMP: Self = Self(7);
    pub const TIMESTAMPTZ: Self = Self(8);
    pub const TIME: Self = Self(9);
    pub const INTERVAL: Self = Self(10);
    pub const INET: Self = Self(11);
    pub const MACADDR: Self = Self(12);
    pub const JSONB: Self = Self(13);
    pub const CITEXT: Self = Self(14);
    pub const ROW: Self = Self(15);
    pub const ARRAY: Self = Self(16);
    pub const RANGE: Self = Self(17);
    /// Numbers hashed as 4 bytes, as postgresql-hll's `hll_hash_integer` does.
    pub const HLL_INTEGER: Self = Self(18);
    /// Numbers hashed as 2 bytes, as `hll_hash_smallint` does.
    pub const HLL_SMALLINT: Self = Self(19);
    /// Hash values that the caller computed, from any type and with any seed. Such a key is its own hash.
    pub const HLL_OTHER: Self = Self(20);
    pub const MULTIRANGE: Self = Self(21);
    pub const MONEY: Self = Self(22);
    pub const BIT: Self = Self(23);
    pub const TIMETZ: Self = Self(24);
    pub const MACADDR8: Self = Self(25);
    pub const INTERNAL_CHAR: Self = Self(26);
    pub const XID8: Self = Self(27);
    pub const PG_LSN: Self = Self(28);
    pub const LTREE: Self = Self(29);
    pub const HSTORE: Self = Self(30);
    /// `HLL_REAL`, `HLL_DOUBLE`, `HLL_NUMERIC` and `HLL_CHAR` hash a value's stored bytes, as `hll_hash_any` does.
    pub const HLL_REAL: Self = Self(31);
    pub const HLL_DOUBLE: Self = Self(32);
    pub const HLL_NUMERIC: Self = Self(33);
    pub const HLL_CHAR: Self = Self(34);
    /// This class and those after it hash keys as another system does. See [`super::HashFamily`].
    pub const DATASKETCHES_BIGINT: Self = Self(35);
    pub const DATASKETCHES_TEXT: Self = Self(36);
    pub const DATASKETCHES_UTF16: Self = Self(37);
    pub const DATASKETCHES_BYTEA: Self = Self(38);
    pub const DATASKETCHES_DOUBLE: Self = Self(39);
    pub const TRINO_BIGINT: Self = Self(40);
    pub const TRINO_TEXT: Self = Self(41);
    pub const TRINO_DOUBLE: Self = Self(42);
    pub const REDIS: Self = Self(43);

    /// Adds the signature of `elements` to a composite class. Returns `self` unchanged if an element class is unknown.
    pub fn with_element_classes(self, elements: impl IntoIterator<Item = Self>) -> Self {
        let mut signature = CompositeHasher::new(DomainTag::Signature);
        for class in elements {
            if !class.is_known() {
                return self;
            }
            signature = signature.update(class.0.into());
        }
        Self(self.0 | (signature.finish() as u32) << 8)
    }

    /// The class without its signature and its record.
    #[inline]
    pub fn get_tag(self) -> Self {
        Self(self.without_record().0 & 0xff)
    }

    #[inline]
    fn split_record(self) -> (Self, TypeRecord) {
        let (signature, tag) = (self.0 & !0xff, self.0 & 0xff);
        if self.has_record()
            && let Some((class, tags)) = RECORDED_TAGS.into_iter().find(|(_, tags)| tags.contains(&tag))
        {
            return (Self(signature | class.0), TypeRecord::decode((tag - tags.start) as u8));
        }
        (self, self.get_implied_record())
    }

    /// Returns the record of a tag that encodes none. Lookups in format versions 1 and 2 probed no alternative hashes
    /// for the bounds of a range.
    #[inline]
    fn get_implied_record(self) -> TypeRecord {
        match Self(self.0 & 0xff) {
            Self::UNSET | Self::RANGE | Self::MULTIRANGE => TypeRecord::Observed(InputTypeSet::NONE),
            _ => TypeRecord::Unrecorded,
        }
    }

    /// Whether a value of this class needs [`Self::RECORD_VERSION`].
    #[inline(always)]
    pub fn has_record(self) -> bool {
        self.0 & 0xff >= FIRST_MULTIRANGE_TAG
    }

    #[inline]
    pub fn get_record(self) -> TypeRecord {
        self.split_record().1
    }

    #[inline]
    pub fn without_record(self) -> Self {
        self.split_record().0
    }

    /// Replaces the record. A class whose types all parse text identically, such as uuid, never has a record.
    #[inline]
    pub fn with_record(self, record: TypeRecord) -> Self {
        let class = self.without_record();
        let tags = RECORDED_TAGS.into_iter().find(|(tag, _)| tag.0 == class.0 & 0xff);
        match (tags, record.encode()) {
            (Some((_, tags)), Some(code)) if record != class.get_implied_record() => {
                Self(class.0 & !0xff | (tags.start + u32::from(code)))
            }
            _ => class,
        }
    }

    /// Returns the class that a sketch stores. A sketch has no lookups, so only a declared type is recorded.
    #[inline]
    pub fn without_observed_types(self) -> Self {
        match self.split_record() {
            (class, TypeRecord::Observed(_)) => class,
            (class, TypeRecord::Declared(fields, _)) => {
                class.with_record(TypeRecord::Declared(fields, DeclaredContents::DeclaredType))
            }
            _ => self,
        }
    }

    /// Whether `self` is the number class with no declared input type. Inserting an exact number leaves such a class
    /// unchanged.
    #[inline(always)]
    pub fn is_undeclared_number(self) -> bool {
        self.0.wrapping_sub(FIRST_NUMBER_TAG) < TypeRecord::CONFLICTING_CODE.into() || self == Self::NUMBER
    }

    /// Whether `self` is the text class with no declared input type.
    #[inline(always)]
    pub fn is_undeclared_text(self) -> bool {
        self.0.wrapping_sub(FIRST_TEXT_TAG) < TypeRecord::CONFLICTING_CODE.into() || self == Self::TEXT
    }

    /// Returns the class after the insertion of a key with class `key` and input types `types`.
    #[inline]
    pub fn add_key(self, key: Self, types: KeyTypes) -> Result<Self> {
        let (class, record) = self.split_record();
        Ok(class.merge_without_records(key)?.with_record(record.add_key(types)))
    }

    pub fn is_composite(self) -> bool {
        matches!(self.get_tag(), Self::ROW | Self::ARRAY | Self::RANGE | Self::MULTIRANGE)
    }

    /// False for `UNSET`, and for a composite class with an untyped NULL element.
    pub fn is_known(self) -> bool {
        !matches!(self.without_record(), Self::UNSET | Self::ROW | Self::ARRAY | Self::RANGE | Self::MULTIRANGE)
    }

    /// Whether a sketch of this class needs [`Self::RECORD_VERSION`].
    #[inline(always)]
    pub(crate) fn needs_record_version(self) -> bool {
        self.has_record() || self.is_foreign()
    }

    /// Whether the class is native, and valid in a stored value. `UNSET` is invalid if the value `has_keys`.
    pub(crate) fn is_valid(self, has_keys: bool) -> bool {
        self.is_composite() || (u32::from(has_keys)..=Self::HLL_CHAR.0).contains(&self.without_record().0)
    }

    pub fn is_numeric(self) -> bool {
        matches!(self.without_record(), Self::NUMBER | Self::HLL_INTEGER | Self::HLL_SMALLINT)
    }

    /// The class of the union of two stored values.
    #[inline]
    pub fn merge(self, other: Self) -> Result<Self> {
        match (self, other) {
            _ if self == other => Ok(self),
            (Self::UNSET, class) | (class, Self::UNSET) => Ok(class),
            _ => {
                let class = self.without_record().merge_without_records(other.without_record())?;
                Ok(class.with_record(self.get_record().merge(other.get_record())))
            }
        }
    }

    #[inline]
    fn merge_without_records(self, other: Self) -> Result<Self> {
        match (self, other) {
            _ if self == other => Ok(self),
            (Self::UNSET, class) | (class, Self::UNSET) => Ok(class),
            _ if self == other.get_tag() => Ok(other),
            _ if other == self.get_tag() => Ok(self),
            _ => Err(self.merge_mismatch_error(other)),
        }
    }

    #[cold]
    fn merge_mismatch_error(self, other: Self) -> Error {
        let hint = if self.is_foreign() {
            self.format_foreign_merge_hint(other)
        } else if other.is_foreign() {
            other.format_foreign_merge_hint(self)
        } else if self == Self::HLL_OTHER {
            other.format_relabel_hint()
        } else if other == Self::HLL_OTHER {
            self.format_relabel_hint()
        } else if let Some(hashed_as) = self.get_imported_type_name().or(other.get_imported_type_name()) {
            format!(
                "Hash new data like the imported sketch: hll_agg(value, hll_new(11, '{hashed_as}')), \
                 with the imported sketch's precision."
            )
        } else {
            "Build both values from keys of the same type.".into()
        };
        let message =
            format!("cannot combine {} keys with {} keys", self.format_with_elements(), other.format_with_elements());
        Error::new(ErrorKind::KeyMismatch, message).with_hint(hint)
    }

    /// Returns the error for using a key of class `actual` with a stored value of class `self`.
    #[cold]
    pub fn key_mismatch_error(self, given: Self) -> Error {
        let hint = match (self, self.get_imported_type_name()) {
            (Self::HLL_OTHER, _) => "Pass hash values, as in hll_hash_any(value), with the type and the seed of the \
                 existing keys. If a sketch's keys were hashed with seed 0, hll_relabel(sketch, hashed_as) lets it \
                 accept unhashed values."
                .into(),
            _ if self.is_foreign() && given.get_tag() != Self::ARRAY => self.format_foreign_key_hint(),
            _ if given == Self::HLL_OTHER => self.format_relabel_hint(),
            (_, Some(name)) => format!("Pass keys of type {name}, which is the sketch's hashed_as."),
            _ if given.get_tag() == Self::ARRAY && self.get_tag() != Self::ARRAY => {
                "An array is one key. To use its elements as keys, call bloom_contains_all, bloom_contains_any, \
                 bloom_insert_all or hll_insert_all."
                    .into()
            }
            _ if self.get_tag() == Self::ROW => {
                "Cast each field to the type of the inserted keys, as in (NULL::date, '2'::integer).".into()
            }
            _ => "Pass keys of the type that the value was built from.".into(),
        };
        let message = format!(
            "cannot use {} keys with a value that contains {} keys",
            given.format_with_elements(),
            self.format_with_elements()
        );
        Error::new(ErrorKind::KeyMismatch, message).with_hint(hint)
    }

    /// Returns the name for the `*_stats` functions, or `None` for `UNSET`.
    pub fn to_label(self) -> Option<String> {
        (self != Self::UNSET).then(|| self.to_string())
    }
}

impl fmt::Display for KeyClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(CLASS_NAMES.get(self.get_tag().0 as usize).unwrap_or(&"unknown"))?;
        if self.is_composite() && self.is_known() { write!(f, "#{:06x}", self.0 >> 8) } else { Ok(()) }
    }
}
