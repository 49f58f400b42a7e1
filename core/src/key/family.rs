//! Hash families: the systems whose hash function a key class reproduces.

use super::KeyClass;

/// Sketches of different families put the same key in different buckets, so they cannot be combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashFamily {
    /// pg_sketch's own hash, which is also postgresql-hll's.
    Native,
    DataSketches,
    Trino,
    Redis,
}

impl KeyClass {
    #[inline(always)]
    pub fn get_hash_family(self) -> HashFamily {
        match self {
            Self::DATASKETCHES_BIGINT
            | Self::DATASKETCHES_TEXT
            | Self::DATASKETCHES_UTF16
            | Self::DATASKETCHES_BYTEA
            | Self::DATASKETCHES_DOUBLE => HashFamily::DataSketches,
            Self::TRINO_BIGINT | Self::TRINO_TEXT | Self::TRINO_DOUBLE => HashFamily::Trino,
            Self::REDIS => HashFamily::Redis,
            _ => HashFamily::Native,
        }
    }

    /// Whether the class hashes keys as another system does. Only a sketch can have such a class.
    #[inline(always)]
    pub fn is_foreign(self) -> bool {
        self.get_hash_family() != HashFamily::Native
    }
}
