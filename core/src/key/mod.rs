//! Key hashing. Values that are equal in SQL have the same hash, whatever their type.

mod candidates;
mod class;
mod composite;
pub mod datetime_literal;
mod family;
mod foreign;
mod hashed_as;
pub mod json;
pub mod literal;
mod number;
mod signature;
mod type_record;

pub use candidates::{CandidateHashes, trim_padding};
pub use class::KeyClass;
use composite::{CompositeHasher, DomainTag};
pub use composite::{HashedBound, hash_array, hash_bits, hash_multirange, hash_range, hash_row};
pub use family::HashFamily;
pub use number::Number;
pub use type_record::{InputType, KeyTypes, TextRule, TypeRecord};

use crate::hash::hash_bytes;

pub fn hash_boolean(value: bool) -> u64 {
    hash_bytes(&[value.into()])
}

pub fn hash_date(days_since_2000: i32) -> u64 {
    hash_bytes(&days_since_2000.to_le_bytes())
}

/// Hashes a type that is stored as a 64-bit integer, such as a timestamp in microseconds since 2000.
pub fn hash_i64(value: i64) -> u64 {
    hash_bytes(&value.to_le_bytes())
}

/// Hashes an interval with a month as 30 days and a day as 24 hours, as SQL compares intervals.
pub fn hash_interval(months: i32, days: i32, microseconds: i64) -> u64 {
    let total_microseconds = (i128::from(months) * 30 + i128::from(days)) * 86_400_000_000 + i128::from(microseconds);
    hash_bytes(&total_microseconds.to_le_bytes())
}

/// The hash includes the UTC offset, because `=` distinguishes the same instant in two time zones.
pub fn hash_timetz(microseconds: i64, seconds_west: i32) -> u64 {
    hash_bytes(&(i128::from(seconds_west) << 64 | i128::from(microseconds)).to_le_bytes())
}
