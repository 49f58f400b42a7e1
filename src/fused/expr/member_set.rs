//! The set of values on the right of an `IN`.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use pg_sketch_core::memory::AllocatorRef;

use crate::fused::batch::{Column, Vector};
use crate::fused::hash::comparison::EqualityKind;
use crate::fused::hash::key_words::{KeyWords, MAX_PACKED_LEN};
use crate::pg::arena::ValueArena;
use crate::pg::executor::ExecutorContext;
use crate::pg::value::{Value, ValueType};

/// Up to this many members, comparing with every member is faster than a hash lookup.
const MAX_LINEAR_SEARCH_LEN: usize = 4;

pub struct MemberSet<'q> {
    equality: EqualityKind,
    members: HashTable<Member, AllocatorRef<'q>>,
    /// The first members, with the very first repeated to fill the array.
    first_members: [Member; MAX_LINEAR_SEARCH_LEN],
    member_type: Option<ValueType>,
    /// Holds the members whose words are a hash.
    arena: ValueArena<'q>,
    has_null: bool,
    /// No member is a longer string than this.
    max_len: usize,
}

#[derive(Clone, Copy, Default)]
struct Member {
    low: u64,
    /// The high word, or if `low` is a hash the bits of the value.
    high: u64,
}

impl Member {
    /// `key` is not a hash.
    #[inline(always)]
    fn has_words(self, key: KeyWords) -> bool {
        (self.low == key.low) & (self.high == key.high)
    }
}

#[inline(always)]
fn hash_key(key: KeyWords) -> u64 {
    FixedState::default().hash_one((key.low, key.high))
}

#[inline(always)]
fn compute_words(value: Value, equality: EqualityKind) -> KeyWords {
    match equality {
        EqualityKind::Bits => KeyWords::from_exact(value.bits(), 0),
        EqualityKind::Uuid => KeyWords::from_uuid(value),
        EqualityKind::Bytes | EqualityKind::Unpadded => KeyWords::from_string(value, equality),
    }
}

impl<'q> MemberSet<'q> {
    pub fn new(equality: EqualityKind, executor: ExecutorContext<'q>) -> Self {
        Self {
            equality,
            members: HashTable::new_in(executor.allocator()),
            first_members: [Member::default(); _],
            member_type: None,
            arena: ValueArena::new(executor),
            has_null: false,
            max_len: MAX_PACKED_LEN,
        }
    }

    /// Whether the set has no member other than NULL.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn has_null(&self) -> bool {
        self.has_null
    }

    /// # Panics
    /// If the members do not all have one type.
    pub fn insert(&mut self, member: Option<Value>) {
        let Some(mut member) = member else { return self.has_null = true };
        let member_type = *self.member_type.get_or_insert(member.value_type());
        assert!(member_type.oid() == member.value_type().oid(), "the members have one type");
        let key = compute_words(member, self.equality);
        if self.contains_value(member, key) {
            return;
        }
        if key.is_hash {
            member = self.arena.context().detoast_value(member);
            self.max_len = self.max_len.max(member.with_varlena(|varlena| varlena.data().len()));
        }
        let high = if key.is_hash { self.arena.copy_value(member).0 } else { key.high };
        let member = Member { low: key.low, high };
        match self.members.len() {
            0 => self.first_members.fill(member),
            index @ 1..MAX_LINEAR_SEARCH_LEN => self.first_members[index] = member,
            _ => {}
        }
        let has_strings = self.has_strings();
        self.members.insert_unique(hash_key(key), member, |member| {
            let is_hash = has_strings && usize::from(member.low as u8) > MAX_PACKED_LEN;
            hash_key(KeyWords { low: member.low, high: if is_hash { 0 } else { member.high }, is_hash })
        });
    }

    /// Writes whether each row of `input` is a member. A NULL is not one. The set is not empty.
    pub fn contains_batch(&self, input: Column, output: &mut Vector) {
        output.clear_nulls();
        // The two usual kinds each get a loop that is compiled for them.
        match self.equality {
            EqualityKind::Bits => self.look_up_rows(input, EqualityKind::Bits, output),
            EqualityKind::Bytes => self.look_up_rows(input, EqualityKind::Bytes, output),
            equality => self.look_up_rows(input, equality, output),
        }
    }

    fn has_strings(&self) -> bool {
        matches!(self.equality, EqualityKind::Bytes | EqualityKind::Unpadded)
    }

    #[inline(always)]
    fn look_up_rows(&self, input: Column, equality: EqualityKind, output: &mut Vector) {
        let first_members = self.first_members;
        match self.members.len() {
            1 => self.write_results(input, equality, output, |key| first_members[0].has_words(key)),
            2..=MAX_LINEAR_SEARCH_LEN => self.write_results(input, equality, output, |key| {
                first_members.iter().fold(false, |is_member, member| is_member | member.has_words(key))
            }),
            _ => self.write_results(input, equality, output, |key| self.contains_words(key)),
        }
    }

    /// `contains_words` receives only keys that are not a hash.
    #[inline(always)]
    fn write_results(
        &self,
        input: Column,
        equality: EqualityKind,
        output: &mut Vector,
        contains_words: impl Fn(KeyWords) -> bool,
    ) {
        for (row, (result, value)) in output.values.iter_mut().zip(input.iter_values()).enumerate() {
            let is_member = match (value, equality) {
                (None, _) => false,
                (Some(value), EqualityKind::Bits | EqualityKind::Uuid) => {
                    contains_words(compute_words(value, equality))
                }
                (Some(value), _) => match value.as_plain_varlena() {
                    Some(string) if equality.get_compared_bytes(string).len() <= MAX_PACKED_LEN => {
                        contains_words(KeyWords::from_varlena(string, equality))
                    }
                    Some(string) if equality.get_compared_bytes(string).len() > self.max_len => false,
                    _ => self.contains_string(&input, row),
                },
            };
            *result = is_member.into();
        }
    }

    /// For a long or a toasted string. The value is not an argument, since the loop would then copy it to the stack for
    /// every row.
    #[inline(never)]
    fn contains_string(&self, input: &Column, row: usize) -> bool {
        let Some(value) = input.get_value(row) else { return false };
        // As PostgreSQL does, this avoids detoasting a value whose length cannot match.
        let is_too_long = self.equality == EqualityKind::Bytes
            && value.as_plain_varlena().is_none()
            && value.get_detoasted_len() > self.max_len;
        !is_too_long && self.contains_value(value, KeyWords::from_string(value, self.equality))
    }

    #[inline(always)]
    fn contains_words(&self, key: KeyWords) -> bool {
        self.members.find(hash_key(key), |member| member.has_words(key)).is_some()
    }

    #[inline(always)]
    fn contains_value(&self, value: Value, key: KeyWords) -> bool {
        if !key.is_hash {
            return self.contains_words(key);
        }
        let is_equal = |member: &Member| {
            // SAFETY: `member.low` is a hash, which no packed string equals, so `member.high` is a value of this type.
            // `insert` copied its bytes to `self.arena`, which is never reset.
            let member_value =
                || unsafe { Value::from_bits(member.high, self.member_type.expect("the set has a member")) };
            member.low == key.low && self.equality.are_values_equal(member_value(), value)
        };
        self.members.find(hash_key(key), is_equal).is_some()
    }
}
