//! What a table records about a key, and how the records of one key combine.

use serde::{Deserialize, Serialize};

use crate::memory::AllocVec;

/// A time in the units of an expiring filter.
pub type Tick = i64;
/// The retention time of an entry that does not expire.
pub const NEVER: Tick = Tick::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    /// For a standard or a scalable table.
    Membership,
    Counting,
    Expiring,
}

/// The default is the state of a key that has no entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyState {
    /// Orders the states of an expiring key. A removal sets it above the version and the expiry time that it replaces,
    /// and later inserts keep it. So it is also a time at which all lower versions have expired.
    pub version: Tick,
    /// 1 for membership, or a change of the count, or the last tick in which the key is present, which is 0 after a removal.
    pub value: i64,
}

impl KeyState {
    pub fn from_value(value: i64) -> Self {
        Self { version: 0, value }
    }

    /// `at` is 0 unless the key expires.
    pub fn is_present_at(self, at: Tick) -> bool {
        self.value >= at.max(1)
    }
}

/// Selects the entries that a merge drops. The default selects no entry that has an effect.
#[derive(Clone, Copy, Default)]
pub struct Cutoff {
    /// Entries whose retention tick is earlier are dropped.
    pub tick: Tick,
    /// Whether entries with a version stay, because an entry that they hide may not be dropped with them.
    pub keeps_removals: bool,
}

impl EntryKind {
    /// Commutative and associative.
    #[inline(always)]
    pub fn combine_states(self, left: KeyState, right: KeyState) -> KeyState {
        match self {
            Self::Counting => KeyState::from_value(left.value.saturating_add(right.value)),
            Self::Membership | Self::Expiring => left.max(right),
        }
    }

    /// The last tick in which an entry with `state` can affect a lookup.
    pub fn get_retention_tick(self, state: KeyState) -> Tick {
        if self == Self::Expiring { state.value.max(state.version) } else { NEVER }
    }

    /// A pending entry with a version stays until its transaction ends. A rollback to a savepoint could revive it, and it
    /// would then hide an insert that had not waited for it.
    pub fn can_drop_entry(self, entry: &Entry, cutoff: Cutoff) -> bool {
        let is_kept_removal = entry.state.version > 0 && (entry.format.is_pending || cutoff.keeps_removals);
        self.get_retention_tick(entry.state) < cutoff.tick && !is_kept_removal
    }

    pub fn can_remove_keys(self) -> bool {
        self != Self::Membership
    }

    /// Sorts `entries` by hash, combines those of one fingerprint, and drops those that have no effect from `cutoff` on.
    pub fn merge_entries(self, entries: &mut AllocVec<Entry>, cutoff: Cutoff) {
        // The input is a few sorted runs, which the stable sort merges in linear time.
        entries.sort_by_key(|entry| (entry.hash, entry.format));
        entries.dedup_by(|later, earlier| {
            let is_duplicate = later.hash == earlier.hash && later.format == earlier.format;
            if is_duplicate {
                earlier.state = self.combine_states(earlier.state, later.state);
            }
            is_duplicate
        });
        if self.can_remove_keys() {
            // A pending entry whose changes cancel still makes other writers of the key wait.
            let has_effect = |entry: &Entry| entry.format.is_pending || entry.state != KeyState::default();
            entries.retain(|entry| has_effect(entry) && !self.can_drop_entry(entry, cutoff));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryFormat {
    /// The number of leading hash bits that a lookup compares, which are the key's fingerprint.
    pub width: u8,
    /// Whether the entry has the whole hash, so that a concurrent writer can tell whether it has the same key.
    pub is_pending: bool,
}

impl EntryFormat {
    /// The probability that one entry matches another key.
    pub fn get_fp_rate(self) -> f64 {
        0.5 / (1u64 << (self.width - 1)) as f64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The bits after the fingerprint are zero, unless the entry is pending.
    pub hash: u64,
    pub state: KeyState,
    pub format: EntryFormat,
}

impl Entry {
    /// The entry without the bits that only an uncommitted write needs, and with a fingerprint of at most `max_width`.
    #[inline(always)]
    pub fn to_committed(self, max_width: u8) -> Self {
        let width = self.format.width.min(max_width);
        Self { hash: truncate_hash(self.hash, width), format: EntryFormat { width, is_pending: false }, ..self }
    }
}

/// `width` is from 1 to 64.
#[inline(always)]
pub fn truncate_hash(hash: u64, width: u8) -> u64 {
    hash & u64::MAX << (64 - width)
}
