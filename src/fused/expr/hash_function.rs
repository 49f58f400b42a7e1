//! The `hll_hash_*` functions, with a constant seed.

use pg_sketch_core::Result;
use pg_sketch_core::hash::hash_bytes_with_seed;

use super::step::{Operand, Operation, StepContext};
use crate::fused::batch::{Vector, dispatch_simd};
use crate::key::HashInput;

/// `input` is the `HashInput` of the type of `argument`.
pub struct HashFunction {
    pub(super) argument: Operand,
    pub(super) input: HashInput,
    pub(super) seed: u32,
}

// SAFETY: the result is an `hll_hashval`, for which every 64-bit word is a valid by-value datum.
unsafe impl Operation for HashFunction {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()> {
        match self.input {
            HashInput::Word(1) => self.hash_words::<1>(context, output),
            HashInput::Word(2) => self.hash_words::<2>(context, output),
            HashInput::Word(4) => self.hash_words::<4>(context, output),
            HashInput::Word(8) => self.hash_words::<8>(context, output),
            input => {
                let (values, rows) = (context.get_column(self.argument), context.select_active_rows());
                output.reset_for_rows(&rows, context.row_count);
                for row in rows.iter() {
                    output.set_bits(row, values.get_value(row).map(|value| input.hash_value(value, self.seed)));
                }
            }
        }
        Ok(())
    }
}

impl HashFunction {
    /// Hashes the low `LEN` bytes of every row, including the NULL and inactive ones, so that the loop is vectorized.
    fn hash_words<const LEN: usize>(&self, context: &StepContext, output: &mut Vector) {
        let (words, row_count, seed) = (context.get_vector(self.argument), context.row_count, self.seed);
        dispatch_simd(
            #[inline(always)]
            || {
                for (hash, word) in output.values.iter_mut().zip(&words.values[..row_count]) {
                    *hash = hash_bytes_with_seed(&word.to_le_bytes()[..LEN], seed);
                }
            },
        );
        output.clear_nulls();
        output.propagate_nulls(words, row_count);
    }
}
