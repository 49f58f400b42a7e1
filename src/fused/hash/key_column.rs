//! One key of a hash table, abbreviated to one or two words for each row of a batch. Keys compare as their operator
//! class does.

use pgrx::pg_sys::{self, Oid};

use super::comparison::EqualityKind;
use super::key_words::KeyWords;
use super::repeat_finder::RepeatFinder;
use crate::fused::batch::{BATCH_SIZE, Batch, BatchArray, Column, Selection};
use crate::pg::executor::{ExecutorContext, WorkContext};
use crate::pg::fmgr::PreparedCall;
use crate::pg::node::Node;
use crate::pg::numeric::Numeric;
use crate::pg::value::Value;
use crate::pg::{catalog, check_interrupts};

pub const IS_NULL: u8 = 1;
/// The abbreviation is a hash, so the values themselves must be compared too.
pub const IS_HASH: u8 = 2;

pub struct KeyColumn<'q> {
    column_index: usize,
    equality: KeyEquality<'q>,
    pub abbreviations: Abbreviations,
}

/// The key of each row of the current batch.
pub struct Abbreviations {
    /// The low words, and the high words.
    pub words: [BatchArray<u64>; 2],
    /// If this is false, the high word of every row is zero.
    pub has_high_words: bool,
    pub flags: BatchArray<u8>,
    /// A flag that is not in this set is in no row.
    pub all_flags: u8,
    /// Whether every row has the same datum.
    has_one_datum: bool,
    repeats: RepeatFinder,
}

enum KeyEquality<'q> {
    Builtin(EqualityKind),
    Float4,
    Float8,
    Numeric,
    Functions(KeyFunctions<'q>),
}

/// The operator class's functions, for a type such as `interval`, whose `1 day` equals `24 hours`.
struct KeyFunctions<'q> {
    key_type: Oid,
    hash: PreparedCall<'q>,
    equal: PreparedCall<'q>,
    call_context: WorkContext<'q>,
}

impl<'q> KeyColumn<'q> {
    /// `expression` describes the column at `column_index` of each batch.
    ///
    /// # Safety
    /// `operator` is an equality operator that accepts two values of the type of `expression`.
    pub unsafe fn new(column_index: usize, expression: Node, operator: Oid, executor: ExecutorContext<'q>) -> Self {
        // SAFETY: the caller passes an operator for the type of `expression`.
        unsafe {
            Self::with_collation(
                column_index,
                expression.get_result_type(),
                expression.get_collation(),
                operator,
                executor,
            )
        }
    }

    /// # Safety
    /// `operator` is an equality operator that accepts two values of `key_type`, or one that `EqualityKind` recognizes.
    pub unsafe fn with_collation(
        column_index: usize,
        key_type: Oid,
        collation: Oid,
        operator: Oid,
        executor: ExecutorContext<'q>,
    ) -> Self {
        let equal = catalog::get_operator_function(operator);
        let create_functions = || {
            let hash = catalog::get_hash_function(operator).expect("the planner found the key hashable");
            KeyFunctions {
                key_type,
                hash: PreparedCall::new(hash, None, 1, collation, executor),
                equal: PreparedCall::new(equal, None, 2, collation, executor),
                call_context: executor.create_work_context(),
            }
        };
        let equality = match EqualityKind::lookup(equal, collation) {
            Some((kind, _)) => KeyEquality::Builtin(kind),
            None => {
                catalog::require_execute_privilege(equal, None, pg_sys::ObjectType::OBJECT_FUNCTION);
                match catalog::get_builtin_name(equal).as_deref() {
                    Some("float4eq") => KeyEquality::Float4,
                    Some("float8eq") => KeyEquality::Float8,
                    Some("numeric_eq") => KeyEquality::Numeric,
                    _ => KeyEquality::Functions(create_functions()),
                }
            }
        };
        let abbreviations = Abbreviations {
            words: [[0; _]; 2],
            has_high_words: false,
            flags: [0; _],
            all_flags: 0,
            has_one_datum: false,
            repeats: RepeatFinder::new(),
        };
        Self { column_index, equality, abbreviations }
    }

    #[inline(always)]
    pub fn column_index(&self) -> usize {
        self.column_index
    }

    pub fn get_word_count(&self) -> usize {
        match self.equality {
            KeyEquality::Builtin(EqualityKind::Bits)
            | KeyEquality::Float4
            | KeyEquality::Float8
            | KeyEquality::Functions(_) => 1,
            _ => 2,
        }
    }

    pub fn is_compared_by_bits(&self) -> bool {
        matches!(self.equality, KeyEquality::Builtin(EqualityKind::Bits))
    }

    pub fn may_abbreviate_to_hash(&self) -> bool {
        !matches!(
            self.equality,
            KeyEquality::Builtin(EqualityKind::Bits | EqualityKind::Uuid) | KeyEquality::Float4 | KeyEquality::Float8
        )
    }

    pub fn abbreviate_values(&mut self, batch: Batch) {
        let (column, output) = (batch.get_column(self.column_index), &mut self.abbreviations);
        match &mut self.equality {
            KeyEquality::Builtin(EqualityKind::Bits) => output.copy_bits(column),
            KeyEquality::Builtin(EqualityKind::Uuid) => output.fill(column, KeyWords::from_uuid),
            KeyEquality::Builtin(EqualityKind::Bytes) => {
                output.fill(
                    column,
                    #[inline(always)]
                    |value| KeyWords::from_string(value, EqualityKind::Bytes),
                );
            }
            KeyEquality::Builtin(kind) => output.fill(column, |value| KeyWords::from_string(value, *kind)),
            KeyEquality::Float4 => {
                output.fill(column, |value| KeyWords::from_float(f32::from_bits(value.bits() as u32).into()))
            }
            KeyEquality::Float8 => output.fill(column, |value| KeyWords::from_float(f64::from_bits(value.bits()))),
            KeyEquality::Numeric => output.fill(column, KeyWords::from_numeric),
            KeyEquality::Functions(functions) => output.fill(column, |value| functions.hash_value(value)),
        }
    }

    /// Compares two values whose abbreviations are the same hash.
    #[inline(always)]
    pub fn are_values_equal(&mut self, left: Option<Value>, right: Option<Value>) -> bool {
        let (Some(left), Some(right)) = (left, right) else { return false };
        match &mut self.equality {
            KeyEquality::Builtin(kind) => kind.are_values_equal(left, right),
            KeyEquality::Float4 | KeyEquality::Float8 => unreachable!("a float is not abbreviated to a hash"),
            KeyEquality::Numeric => left.with_varlena(|left| {
                right.with_varlena(|right| {
                    Numeric::from_bytes(left.data()).compare(Numeric::from_bytes(right.data())).is_eq()
                })
            }),
            KeyEquality::Functions(functions) => functions.are_values_equal(left, right),
        }
    }
}

#[inline(always)]
fn are_all_equal(words: &[u64]) -> bool {
    words.first() == words.last() && words.iter().fold(0, |differences, word| differences | (word ^ words[0])) == 0
}

impl Abbreviations {
    fn copy_bits(&mut self, column: Column) {
        let (vector, row_count) = (column.vector(), column.row_count());
        self.words[0][..row_count].copy_from_slice(&vector.values[..row_count]);
        if vector.may_have_nulls || self.all_flags != 0 {
            self.flags = vector.nulls.map(|is_null| u8::from(is_null) * IS_NULL);
        }
        self.all_flags = u8::from(vector.may_have_nulls) * IS_NULL;
    }

    #[inline(always)]
    fn fill(&mut self, column: Column, mut abbreviate: impl FnMut(Value) -> KeyWords) {
        let (vector, row_count) = (column.vector(), column.row_count().min(BATCH_SIZE));
        // The rows of one cached time bucket all point to the same value.
        self.has_one_datum = !vector.may_have_nulls && are_all_equal(&vector.values[..row_count]);
        let mut distinct_rows = Selection::from_row_count(if self.has_one_datum { 1 } else { row_count });
        let has_addresses = !self.has_one_datum && !column.value_type().layout().is_by_value();
        let first_rows = has_addresses.then(|| self.repeats.remove_repeated_rows(vector, &mut distinct_rows)).flatten();
        let ([low_words, high_words], mut all_flags, mut all_high_bits) = (&mut self.words, 0, 0);
        for row in distinct_rows.iter() {
            let (low, high, flags) = match column.get_value(row) {
                Some(value) => {
                    let KeyWords { low, high, is_hash } = abbreviate(value);
                    (low, high, u8::from(is_hash) * IS_HASH)
                }
                None => (0, 0, IS_NULL),
            };
            (low_words[row], high_words[row], self.flags[row]) = (low, high, flags);
            (all_flags, all_high_bits) = (all_flags | flags, all_high_bits | high);
        }
        if self.has_one_datum {
            let (low, high) = (low_words[0], high_words[0]);
            low_words[..row_count].fill(low);
            high_words[..row_count].fill(high);
            self.flags[..row_count].fill(all_flags);
        } else if let Some(first_rows) = first_rows {
            for (row, first_row) in first_rows[..row_count].iter().map(|&row| usize::from(row)).enumerate() {
                (low_words[row], high_words[row], self.flags[row]) =
                    (low_words[first_row], high_words[first_row], self.flags[first_row]);
            }
        }
        (self.all_flags, self.has_high_words) = (all_flags, all_high_bits != 0);
    }

    /// Whether every row is known to have the same key, as on most pages of a table that is sorted by the key.
    pub fn is_constant(&self, row_count: usize) -> bool {
        let [low_words, high_words] = &self.words;
        self.has_one_datum
            || (self.all_flags == 0
                && are_all_equal(&low_words[..row_count])
                && (!self.has_high_words || are_all_equal(&high_words[..row_count])))
    }
}

impl KeyFunctions<'_> {
    fn hash_value(&mut self, value: Value) -> KeyWords {
        check_interrupts();
        assert!(value.value_type().oid() == self.key_type, "the value does not have the key's type");
        // SAFETY: `value` has `key_type`, which the operator's hash function accepts.
        let hash = self.call_context.with_current(|| unsafe { self.hash.invoke(&[Some(value.datum())]) });
        self.call_context.reset();
        KeyWords::from_hash(hash.map_or(0, |hash| hash.value() as u32).into())
    }

    fn are_values_equal(&mut self, left: Value, right: Value) -> bool {
        check_interrupts();
        let operands = [left, right].map(|value| {
            assert!(value.value_type().oid() == self.key_type, "the value does not have the key's type");
            Some(value.datum())
        });
        // SAFETY: both `operands` have `key_type`, which the operator's function accepts.
        let result = self.call_context.with_current(|| unsafe { self.equal.invoke(&operands) });
        self.call_context.reset();
        result.is_some_and(|result| result.value() as u8 != 0)
    }
}
