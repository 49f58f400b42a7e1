//! `filter @> key`, for a column of keys. The rows that share a filter are probed together.

use pg_sketch_core::Result;
use pg_sketch_core::bloom::BloomView;
use pg_sketch_core::byte_source::ByteSource;
use pg_sketch_core::membership::MembershipFilter;
use pg_sketch_core::ttl::{Time, TtlView};

use super::datum_groups::for_each_datum_group;
use super::step::{Operand, Operation, StepContext};
use crate::fused::batch::{BATCH_SIZE, BatchArray, Column, Selection, Vector, dispatch_simd};
use crate::fused::hash::vector_hasher::{AlternativeHash, VectorHasher};
use crate::pg::check_interrupts;
use crate::pg::executor::WorkContext;
use crate::pg::toast::DetoastCache;
use crate::registry::probe_call::FilterKind;
use crate::types::time::get_current_time;

/// For fewer keys, the fixed cost of a batched lookup exceeds what it saves.
const MIN_BATCHED_KEY_COUNT: usize = 16;

/// `filter` is a constant step or an input column, with filters of this `kind`.
pub struct FilterProbe<'q> {
    pub(super) kind: FilterKind,
    pub(super) filter: Operand,
    pub(super) key: Operand,
    pub(super) hasher: VectorHasher<'q>,
    /// The cache outlasts a scan, since it identifies each filter by its TOAST pointer or its compressed bytes.
    pub(super) cache: DetoastCache<'q>,
}

// SAFETY: the result is a boolean.
unsafe impl Operation for FilterProbe<'_> {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()> {
        let (filters, keys) = (context.get_column(self.filter), context.get_column(self.key));
        let mut rows = context.select_active_rows();
        rows.remove_nulls(filters.vector());
        rows.remove_nulls(keys.vector());
        output.reset_for_rows(&rows, context.row_count);
        let mut batch = KeyBatch {
            keys,
            hasher: &mut self.hasher,
            row_context: context.per_row,
            hashes: [0; BATCH_SIZE],
            results: [false; BATCH_SIZE],
        };
        context.per_batch.context().with_current(|| {
            for_each_datum_group(filters, &rows, |filter, rows| {
                check_interrupts();
                // SAFETY: `filter` is a varlena that is valid for the batch, and its slices go to the per-batch context.
                let source = unsafe { self.cache.open_varlena(filter.datum(), rows.len()) };
                let results = match self.kind {
                    FilterKind::Bloom => batch.probe_filter::<BloomView>(source, rows),
                    FilterKind::Expiring => batch.probe_filter::<TtlView>(source, rows),
                }?;
                rows.iter().zip(results).for_each(|(row, &is_present)| output.set_bits(row, Some(is_present.into())));
                Ok(())
            })
        })
    }
}

/// The keys of a batch, with buffers that its filters share.
struct KeyBatch<'b, 'q, 'c> {
    keys: Column<'b>,
    hasher: &'b mut VectorHasher<'q>,
    row_context: &'b mut WorkContext<'c>,
    hashes: BatchArray<u64>,
    results: BatchArray<bool>,
}

impl KeyBatch<'_, '_, '_> {
    /// Returns one result for each of `rows`, in order.
    fn probe_filter<'f, F: MembershipFilter<'f>>(
        &mut self,
        source: ByteSource<'f>,
        rows: &Selection,
    ) -> Result<&[bool]> {
        let filter = F::from_source(source)?;
        let alternatives =
            self.hasher.hash_for_probe(self.keys, rows, filter.key_class(), self.row_context, &mut self.hashes)?;
        let (hashes, results) = (&self.hashes[..rows.len()], &mut self.results[..rows.len()]);
        let at = if F::HAS_EXPIRY { get_current_time()? } else { Time::MIN };
        if rows.len() < MIN_BATCHED_KEY_COUNT {
            for (&hash, is_present) in hashes.iter().zip(&mut *results) {
                *is_present = filter.contains_at(hash, at)?;
            }
        } else {
            dispatch_simd(
                #[inline(always)]
                || filter.contains_batch_at(hashes, at, results),
            )?;
        }
        for AlternativeHash { key_index, hash } in alternatives {
            results[key_index] = results[key_index] || filter.contains_at(hash, at)?;
        }
        Ok(results)
    }
}
