//! A membership filter whose keys expire: a sorted list of fingerprints, each with its expiry time.
//!
//! A Bloom filter with a time in each cell would need 300 bits per key. This structure needs 92 bits per key and no
//! capacity, and supports exact expiry, removal, and merges that do not depend on the order of the operands.

mod builder;
mod entry;
mod format;
mod time;

pub use builder::TtlBuilder;
pub(crate) use entry::FINGERPRINT_BITS;
pub use format::{TtlStats, TtlTemplate, TtlView};
pub use time::{Time, Ttl};
