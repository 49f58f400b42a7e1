//! Hashes a key for a stored value, whose key class determines how text and numbers are interpreted.

use pg_sketch_core::Result;
use pg_sketch_core::hash::hash_bytes;
use pg_sketch_core::key::{self, KeyClass, Number};

use super::scalar::{NumberType, TextType};
use super::text::{TextParseMode, hash_exact_text};
use super::{KeyKind, TypedKey};

/// The hashes that a lookup must probe for one key. Text can have several: `'0.1'` may be a `numeric` or a `real`.
pub struct ProbeHashes {
    primary: u64,
    /// Empty, and so not allocated, for most keys. Probed from last to first.
    alternatives: Vec<u64>,
}

impl ProbeHashes {
    /// All hashes, in probe order.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        std::iter::once(self.primary).chain(self.alternatives.iter().rev().copied())
    }

    /// Whether `contains` returns true for one of the hashes. Calls `contains` from one place, so it is inlined once.
    #[inline(always)]
    fn try_any(mut self, mut contains: impl FnMut(u64) -> Result<bool>) -> Result<bool> {
        let mut hash = self.primary;
        while !contains(hash)? {
            let Some(alternative) = self.alternatives.pop() else { return Ok(false) };
            hash = alternative;
        }
        Ok(true)
    }
}

impl TypedKey<'_, '_> {
    /// Returns the hash to insert into, or remove from, a value of class `stored_class`. The first key sets
    /// `stored_class`, and every key adds its input types to `stored_class`.
    ///
    /// A foreign `stored_class` is an error, so a sketch must use [`Self::hash_or_skip`].
    #[inline(always)]
    pub fn hash(&mut self, stored_class: &mut KeyClass) -> Result<u64> {
        match self.read_plain_integer(*stored_class) {
            Some(integer) => Ok(Number::Integer(integer).hash()),
            None => self.reborrow().hash_slow_path(stored_class),
        }
    }

    /// Like [`Self::hash`], but also supports the foreign classes. Returns `None` for a key that `stored_class` does not
    /// count, such as an empty string in DataSketches.
    #[inline(always)]
    pub fn hash_or_skip(&mut self, stored_class: &mut KeyClass) -> Result<Option<u64>> {
        match self.read_plain_integer(*stored_class) {
            Some(integer) => Ok(Some(Number::Integer(integer).hash())),
            None if stored_class.is_foreign() => self.reborrow().hash_foreign(*stored_class),
            None => self.reborrow().hash_slow_path(stored_class).map(Some),
        }
    }

    /// Returns the value of a `bigint` or `integer` key whose insertion leaves the native `stored_class` unchanged.
    #[inline(always)]
    fn read_plain_integer(&self, stored_class: KeyClass) -> Option<i64> {
        // The most common key types are tested first, because predictable branches are faster than a jump table.
        match self.hasher().kind {
            KeyKind::Number(NumberType::Bigint) if stored_class.is_undeclared_number() => Some(self.as_word() as i64),
            KeyKind::Number(NumberType::Integer) if stored_class.is_undeclared_number() => {
                Some((self.as_word() as i32).into())
            }
            _ => None,
        }
    }

    /// Returns the hashes to look up in a value of class `stored_class`. Inserts and removals must use [`Self::hash`].
    #[inline(always)]
    pub fn candidate_hashes(&mut self, stored_class: KeyClass) -> Result<ProbeHashes> {
        let mut alternatives = Vec::new();
        let primary = self.hash_for_probe(stored_class, &mut alternatives)?;
        Ok(ProbeHashes { primary, alternatives })
    }

    /// Returns the primary hash for a lookup, and appends the other candidates to `alternatives`.
    #[inline(always)]
    pub(super) fn hash_for_probe(&mut self, mut stored_class: KeyClass, alternatives: &mut Vec<u64>) -> Result<u64> {
        match self.hasher().kind {
            KeyKind::Text(..) | KeyKind::Row(_) => self.reborrow().hash_text_for_probe(stored_class, alternatives),
            _ => self.hash(&mut stored_class),
        }
    }

    /// Whether `contains` returns true for one of [`Self::candidate_hashes`].
    #[inline(always)]
    pub fn any_candidate_matches(
        &mut self,
        stored_class: KeyClass,
        contains: impl FnMut(u64) -> Result<bool>,
    ) -> Result<bool> {
        self.candidate_hashes(stored_class)?.try_any(contains)
    }

    /// The key is text, or a row that may have text fields.
    #[inline(never)]
    fn hash_text_for_probe(mut self, mut stored_class: KeyClass, alternatives: &mut Vec<u64>) -> Result<u64> {
        let KeyKind::Text(text_type, encoding) = self.hasher().kind else {
            return self.hash_row(&mut stored_class, TextParseMode::Probe, alternatives);
        };
        let text = self.read_text(text_type, encoding);
        if stored_class.is_undeclared_text() && !text.ends_with(b" ") {
            return Ok(hash_bytes(text));
        }
        TextParseMode::Probe.hash_text(stored_class, text, alternatives)
    }

    #[inline(never)]
    fn hash_slow_path(mut self, stored_class: &mut KeyClass) -> Result<u64> {
        let hash = match self.hasher().kind {
            _ if stored_class.hashes_stored_bytes() => return self.hash_stored_bytes(*stored_class),
            KeyKind::Text(text_type @ (TextType::Text | TextType::NulTerminated | TextType::Enum), encoding)
                if stored_class.is_undeclared_text() =>
            {
                return Ok(hash_bytes(self.read_text(text_type, encoding)));
            }
            KeyKind::HashValue if *stored_class == KeyClass::HLL_OTHER => return Ok(self.as_word()),
            KeyKind::Number(number_type) if matches!(*stored_class, KeyClass::HLL_INTEGER | KeyClass::HLL_SMALLINT) => {
                return Ok(number_type.read_number(&self).hash_for_class(*stored_class));
            }
            KeyKind::Number(number_type) => number_type.read_number(&self).hash(),
            KeyKind::Text(TextType::Padded, encoding) if stored_class.without_record() == KeyClass::TEXT => {
                hash_bytes(self.read_text(TextType::Padded, encoding))
            }
            KeyKind::Text(text_type, encoding) if *stored_class != KeyClass::UNSET => {
                let text = self.read_text(text_type, encoding);
                return TextParseMode::Insert.hash_text(*stored_class, text, &mut Vec::new());
            }
            KeyKind::Row(_) => return self.hash_row(stored_class, TextParseMode::Insert, &mut Vec::new()),
            _ => self.hash_in_own_class()?,
        };
        self.record_key(stored_class)?;
        Ok(hash)
    }

    /// Each text field is parsed as the class that `stored_class` has at the same field index.
    #[inline(never)]
    fn hash_row(
        mut self,
        stored_class: &mut KeyClass,
        mode: TextParseMode,
        alternatives: &mut Vec<u64>,
    ) -> Result<u64> {
        let mut row = self.deform_row()?;
        let hash = row.hash_fields()?;
        let (class, types) = (row.hasher().class(), row.hasher().types());
        let has_same_class = stored_class.without_record() == class;
        let needs_coercion = !has_same_class
            || stored_class.get_record().overrides_types(types) && row.hasher().has_text_field()
            || mode == TextParseMode::Probe && row.has_padded_text();
        let coerced_row = if needs_coercion { row.coerce_text_fields(*stored_class, mode)? } else { None };
        let is_mismatch = !has_same_class && stored_class.is_known() && !row.hasher().has_untyped_field();
        self.set_row_class(class, types);

        if let Some(coerced_row) = coerced_row {
            *stored_class = stored_class.add_key(stored_class.without_record(), coerced_row.types)?;
            return mode.hash_row(&coerced_row.fields, alternatives);
        }
        if is_mismatch {
            return Err(self.hasher().key_mismatch_error(*stored_class));
        }
        self.record_key(stored_class)?;
        Ok(hash)
    }

    /// Hashes the key as postgresql-hll's `hll_hash_any` does. Other numeric types than that of `stored_class` are
    /// rejected, because they store the same number as different bytes.
    #[inline(never)]
    fn hash_stored_bytes(mut self, stored_class: KeyClass) -> Result<u64> {
        Ok(match (stored_class, &self.hasher().kind) {
            (KeyClass::HLL_REAL, KeyKind::Number(NumberType::Real)) => {
                hash_bytes(&(self.as_word() as u32).to_le_bytes())
            }
            (KeyClass::HLL_DOUBLE, KeyKind::Number(NumberType::Double)) => key::hash_i64(self.as_word() as i64),
            (KeyClass::HLL_NUMERIC, KeyKind::Number(NumberType::Numeric))
            | (KeyClass::HLL_CHAR, KeyKind::Text(TextType::Padded, _)) => hash_bytes(self.as_bytes()),
            (_, &KeyKind::Text(text_type, encoding)) => {
                hash_exact_text(stored_class, self.read_text(text_type, encoding))?
            }
            _ => return Err(self.hasher().key_mismatch_error(stored_class)),
        })
    }
}
