//! `->>` and `@>` on `jsonb` values, read in place.

use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocVec;

use super::step::{Operand, Operation, StepContext};
use crate::fused::batch::{MAX_BATCH_BYTES, Vector};
use crate::pg::catalog;
use crate::pg::executor::ExecutorContext;
use crate::pg::fmgr::FunctionCall;
use crate::pg::jsonb::{JsonbObject, JsonbValue};
use crate::pg::node::Node;
use crate::pg::value::Value;

/// The constant keys of `document -> 'a' -> 'b' ->> 'c'`, outermost first.
pub struct FieldPath<'q>(AllocVec<'q, AllocVec<'q, u8>>);

impl<'q> FieldPath<'q> {
    /// For a call of `->>` with a constant key, returns the document and the path into it.
    pub fn from_expression(expression: Node<'q>, executor: ExecutorContext<'q>) -> Option<(Node<'q>, Self)> {
        let split_access = |access: Node<'q>, function_name: &str| {
            let call = FunctionCall::from_expression(access)?;
            catalog::get_builtin_name(call.function).filter(|name| name == function_name)?;
            let key = Value::from_constant(call.arguments[1])?.as_plain_varlena()?;
            Some((call.arguments[0], executor.collect(key.data().iter().copied())))
        };
        let (mut document, last_key) = split_access(expression, "jsonb_object_field_text")?;
        let mut keys = executor.collect([last_key]);
        while let Some((parent, key)) = split_access(document, "jsonb_object_field") {
            document = parent;
            keys.insert(0, key);
        }
        Some((document, Self(keys)))
    }

    #[inline(always)]
    fn find_field<'v>(&self, document: &'v [u8]) -> Option<JsonbValue<'v>> {
        self.0.iter().try_fold(JsonbValue::from_container(document), |parent, key| match parent {
            JsonbValue::Object(object) => object.find_value(key),
            _ => None,
        })
    }
}

/// `->>`. PostgreSQL's own `fallback` formats the fields that are not stored as text.
pub struct FieldText<'q, O> {
    pub(super) document: Operand,
    pub(super) path: FieldPath<'q>,
    pub(super) fallback: O,
}

enum FieldResult {
    Null,
    Text { bits: u64, len: usize },
    NeedsFormatting,
}

// SAFETY: each result is NULL, a text in the per-batch arena, or one that `fallback` wrote for the same expression.
unsafe impl<O: Operation> Operation for FieldText<'_, O> {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()> {
        let (documents, rows) = (context.get_column(self.document), context.select_active_rows());
        let make_text =
            |data: &[u8]| FieldResult::Text { bits: context.per_batch.create_varlena(data), len: data.len() };
        let (mut unformatted_rows, mut copied_bytes, mut row_count) = (rows.clone(), 0, context.row_count);
        output.reset_for_rows(&rows, row_count);
        unformatted_rows.retain(|row| {
            let document = documents.get_value(row).filter(|_| row < row_count);
            let field = document.map_or(FieldResult::Null, |document| {
                document.with_varlena(
                    #[inline(always)]
                    |document| match self.path.find_field(document.data()) {
                        None | Some(JsonbValue::Null) => FieldResult::Null,
                        Some(JsonbValue::String(data)) => make_text(data),
                        Some(JsonbValue::Boolean(is_true)) => make_text(if is_true { b"true" } else { b"false" }),
                        Some(_) => FieldResult::NeedsFormatting,
                    },
                )
            });
            let FieldResult::Text { bits, len } = field else {
                output.set_bits(row, None);
                return matches!(field, FieldResult::NeedsFormatting);
            };
            output.set_bits(row, Some(bits));
            copied_bytes += len;
            if copied_bytes > MAX_BATCH_BYTES {
                row_count = row + 1;
            }
            false
        });
        context.row_count = row_count;
        context.evaluate_rows(&mut self.fallback, &unformatted_rows, output)
    }

    fn reset(&mut self) {
        self.fallback.reset();
    }
}

/// `document @> pattern`, where the pattern is a constant object whose values are all scalars.
pub struct ContainsPairs<'q> {
    pub(super) document: Operand,
    pub(super) pairs: ScalarPairs<'q>,
}

pub struct ScalarPairs<'q>(AllocVec<'q, (&'q [u8], JsonbValue<'q>)>);

impl<'q> ScalarPairs<'q> {
    pub fn from_constant(pattern: Node<'q>, executor: ExecutorContext<'q>) -> Option<Self> {
        let container = Value::from_constant(pattern)?.as_plain_varlena()?.data();
        let JsonbValue::Object(object) = JsonbValue::from_container(container) else { return None };
        object.iter_pairs().all(|(_, value)| value.is_scalar()).then(|| Self(executor.collect(object.iter_pairs())))
    }

    #[inline(always)]
    fn are_all_in(&self, object: JsonbObject) -> bool {
        self.0
            .iter()
            .all(|&(key, expected)| object.find_value(key).is_some_and(|actual| actual.is_equal_scalar(expected)))
    }
}

// SAFETY: the result is a boolean.
unsafe impl Operation for ContainsPairs<'_> {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()> {
        let (documents, rows) = (context.get_column(self.document), context.select_active_rows());
        output.reset_for_rows(&rows, context.row_count);
        for row in rows.iter() {
            let is_match = documents.get_value(row).map(|document| {
                document.with_varlena(
                    #[inline(always)]
                    |document| matches!(JsonbValue::from_container(document.data()), JsonbValue::Object(object) if self.pairs.are_all_in(object)),
                )
            });
            output.set_bits(row, is_match.map(u64::from));
        }
        Ok(())
    }
}
