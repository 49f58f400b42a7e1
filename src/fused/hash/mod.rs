//! Equality and hashing of the values in a column.

pub mod comparison;
pub mod group_keys;
pub mod key_column;
pub mod key_table;
pub mod key_words;
mod repeat_finder;
mod slot_array;
pub mod stored_rows;
pub mod vector_hasher;
