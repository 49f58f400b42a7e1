//! Hashes a column of keys, as sketches and filters store them.

use pg_sketch_core::Result;
use pg_sketch_core::key::{KeyClass, Number};
use pg_sketch_core::memory::AllocatorRef;
use pgrx::pg_sys::{self, Oid};

use crate::fused::batch::{BatchArray, Column, Selection, dispatch_simd};
use crate::key::KeyHasher;
use crate::pg::executor::WorkContext;
use crate::pg::value::Value;
use crate::pg::{catalog, check_interrupts};

pub struct VectorHasher<'q> {
    key_hasher: KeyHasher<'q>,
    key_type: Oid,
    is_integer: bool,
}

/// Another hash that a text key can stand for.
pub struct AlternativeHash {
    /// The index of the key among the selected rows.
    pub key_index: usize,
    pub hash: u64,
}

impl<'q> VectorHasher<'q> {
    /// `None` for an anonymous row, whose class can change from one value to the next, and for a type that cannot be
    /// a key, which the standard plan rejects only when it meets a value.
    pub fn new(key_type: Oid, collation: Oid, allocator: AllocatorRef<'q>) -> Option<Self> {
        let base_type = catalog::get_base_type(key_type);
        if matches!(base_type, pg_sys::RECORDOID | pg_sys::RECORDARRAYOID) {
            return None;
        }
        let is_integer = matches!(base_type, pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID);
        Some(Self { key_hasher: KeyHasher::new(base_type, collation, allocator).ok()?, key_type, is_integer })
    }

    /// Writes the hash of each of `rows`, none of which is NULL, to the start of `hashes`. The first key sets
    /// `key_class`. `row_context` is reset after each key. A row whose key `key_class` skips is removed from `rows`,
    /// and has no entry in `hashes`.
    pub fn hash_for_insert(
        &mut self,
        keys: Column,
        rows: &mut Selection,
        key_class: &mut KeyClass,
        row_context: &mut WorkContext,
        hashes: &mut BatchArray<u64>,
    ) -> Result<()> {
        let mut skipped_indexes = Vec::new();
        self.hash_selected_rows(keys, rows, *key_class, row_context, hashes, |hasher, key_index, key| {
            // SAFETY: `hash_selected_rows` checks that `key` has the type for which `hasher` was made.
            let hash = unsafe { hasher.hash_or_skip(key.datum(), key_class) }?;
            if hash.is_none() {
                skipped_indexes.push(key_index);
            }
            Ok(hash.unwrap_or_default())
        })?;
        if !skipped_indexes.is_empty() {
            remove_skipped_keys(&skipped_indexes, rows, hashes);
        }
        Ok(())
    }

    /// As `hash_for_insert`, for lookups in a filter of `key_class`.
    pub fn hash_for_probe(
        &mut self,
        keys: Column,
        rows: &Selection,
        key_class: KeyClass,
        row_context: &mut WorkContext,
        hashes: &mut BatchArray<u64>,
    ) -> Result<Vec<AlternativeHash>> {
        let (mut alternatives, mut of_current_key) = (Vec::new(), Vec::new());
        self.hash_selected_rows(keys, rows, key_class, row_context, hashes, |hasher, key_index, key| {
            // SAFETY: `hash_selected_rows` checks that `key` has the type for which `hasher` was made.
            let hash = unsafe { hasher.hash_for_probe(key.datum(), key_class, &mut of_current_key) };
            while let Some(hash) = of_current_key.pop() {
                alternatives.push(AlternativeHash { key_index, hash });
            }
            hash
        })?;
        Ok(alternatives)
    }

    #[inline(always)]
    fn hash_selected_rows(
        &mut self,
        keys: Column,
        rows: &Selection,
        key_class: KeyClass,
        row_context: &mut WorkContext,
        hashes: &mut BatchArray<u64>,
        mut hash_key: impl FnMut(&mut KeyHasher<'q>, usize, Value) -> Result<u64>,
    ) -> Result<()> {
        assert!(keys.value_type().oid() == self.key_type, "the keys do not have the hasher's type");
        if self.key_hasher.is_identity() && key_class == KeyClass::HLL_OTHER {
            keys.vector().gather_values(rows, &mut hashes[..rows.len()]);
            return Ok(());
        }
        if self.is_integer && key_class.is_undeclared_number() {
            let hashes = &mut hashes[..rows.len()];
            keys.vector().gather_values(rows, hashes);
            dispatch_simd(
                #[inline(always)]
                || hashes.iter_mut().for_each(|key| *key = Number::Integer(*key as i64).hash()),
            );
            return Ok(());
        }
        if self.is_integer && key_class.is_foreign() {
            let hashes = &mut hashes[..rows.len()];
            keys.vector().gather_values(rows, hashes);
            let is_hashed = dispatch_simd(
                #[inline(always)]
                || key_class.hash_foreign_integers(hashes),
            );
            if is_hashed {
                return Ok(());
            }
        }
        row_context.with_current_resettable(|row_context| {
            for (key_index, (hash, row)) in hashes.iter_mut().zip(rows.iter()).enumerate() {
                check_interrupts();
                let key = keys.get_value(row).expect("a selected key is not NULL");
                *hash = hash_key(&mut self.key_hasher, key_index, key)?;
                row_context.reset();
            }
            Ok(())
        })
    }
}

/// Removes the entries at `skipped_indexes`, which are ascending, from both `rows` and `hashes`.
fn remove_skipped_keys(skipped_indexes: &[usize], rows: &mut Selection, hashes: &mut BatchArray<u64>) {
    let mut skipped_indexes = skipped_indexes.iter().copied().peekable();
    let (mut key_index, mut retained_count) = (0, 0);
    rows.retain(|_| {
        let is_retained = skipped_indexes.next_if_eq(&key_index).is_none();
        hashes[retained_count] = hashes[key_index];
        retained_count += usize::from(is_retained);
        key_index += 1;
        is_retained
    });
}
