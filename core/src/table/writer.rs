//! The protocol by which transactions write a filter table concurrently.
//!
//! No row is ever updated, because its row lock would be held until commit. A writer locks a partition only while it
//! searches for its keys and adds a row with their entries. Those entries are pending: they have the whole hash, and so
//! reveal a conflicting transaction, which is one that has written the same key and is still in progress. As with a
//! unique index, a writer waits only for such a transaction, and it holds no lock while it waits.

use super::chain::NodeState;
use super::compaction::Compactor;
use super::config::{TableConfig, TableTemplate};
use super::entry::{Cutoff, Entry, EntryFormat, EntryKind, KeyState, Tick, truncate_hash};
use super::evaluation_time::EvaluationTime;
use super::header_row::{serialization_failure_error, update_key_class};
use super::node::NodeId;
use super::node_cache::NodeCache;
use super::reader::{MAX_PROBE_COUNT, TableReader};
use super::search::{IndexedHash, Probe, Search};
use super::storage::{RowStore, ScanSnapshot};
use crate::bloom::{BloomView, counter_overflow_error};
use crate::key::KeyClass;
use crate::memory::AllocVec;
use crate::{Error, ErrorKind, Result};

/// What an insert does with a key that is present.
#[derive(Clone, Copy, PartialEq)]
pub enum OnPresentKey {
    /// Counts the key again, or renews its expiry time.
    Update,
    Ignore,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Insert,
    Remove,
}

pub struct TableWriter<'m, S> {
    reader: TableReader<'m, S>,
    time: EvaluationTime,
}

impl<'m, S: RowStore<'m>> TableWriter<'m, S> {
    pub fn new(store: S, config: TableConfig, time: EvaluationTime, cache: &'m mut NodeCache<'m>) -> Result<Self> {
        Ok(Self { reader: TableReader::new(store, config, time, cache)?, time })
    }

    /// Ends the call, and returns its cache for the next one.
    pub fn into_cache(self) -> &'m mut NodeCache<'m> {
        self.reader.cache
    }

    pub fn get_key_class(&self) -> KeyClass {
        self.reader.get_key_class()
    }

    /// Stores `key_class`, the class of the keys to insert, if it is more specific than the table's.
    pub fn set_key_class(&mut self, key_class: KeyClass) -> Result<()> {
        let TableReader { rows, config, cache, allocator, .. } = &mut self.reader;
        if key_class != config.get_key_class() {
            *config = config.with_key_class(update_key_class(rows, config, key_class, *allocator)?);
            cache.key_class = Some(config.get_key_class());
        }
        Ok(())
    }

    /// Inserts `hashes`, and sets each `results[key_index]` to whether that key was new. Every call inserts in the order
    /// of the hashes, so two calls cannot deadlock.
    pub fn insert_all(
        &mut self,
        hashes: &[IndexedHash],
        on_present: OnPresentKey,
        results: &mut [Option<bool>],
    ) -> Result<()> {
        let sorted_hashes = self.reader.sort_hashes(hashes);
        let get_root = |key: &IndexedHash| NodeId::from_hash(key.hash, 1);
        let partitions = sorted_hashes.chunk_by(|left, right| get_root(left) == get_root(right));
        partitions
            .flat_map(|hashes| hashes.chunks(MAX_PROBE_COUNT))
            .try_for_each(|hashes| self.insert_into_partition(hashes, on_present, results))
    }

    /// Returns whether `hash` was present.
    pub fn remove(&mut self, hash: u64) -> Result<bool> {
        let (config, allocator) = (self.reader.config, self.reader.allocator);
        if !config.is_expiring() {
            BloomView::from_bytes(&config.serialize_template(allocator))?.check_has_counters("remove a value from")?;
        }
        if config.get_key_class() == KeyClass::UNSET {
            return self.reader.search_snapshot([IndexedHash { hash, key_index: 0 }].into_iter()).map(|_| false);
        }
        let key = IndexedHash { hash: config.apply_seed(hash), key_index: 0 };
        let (root, probes) = self.lock_and_search(&[key], Operation::Remove)?;
        let Probe { state, max_width, .. } = probes[0];
        let is_present = state.is_present_at(self.reader.lookup_tick);
        let mut entries = AllocVec::new_in(allocator);
        if is_present {
            let removal = match config.get_kind() {
                EntryKind::Expiring => KeyState { version: state.version.max(state.value).saturating_add(1), value: 0 },
                _ => KeyState::from_value(-1),
            };
            // A narrower entry would also match keys that the key's own entry does not.
            entries.push(Entry {
                hash: key.hash,
                state: removal,
                format: EntryFormat { width: max_width, is_pending: true },
            });
        }
        let is_last_occurrence = is_present && (config.is_expiring() || state.value == 1);
        self.write_and_unlock(root, entries, -i64::from(is_last_occurrence))?;
        Ok(is_present)
    }

    /// Drops the entries that have expired, and returns their number. Rows that other transactions are writing are left.
    pub fn purge(&mut self) -> Result<u64> {
        let TableReader { rows, config, allocator, lookup_tick, cache } = &mut self.reader;
        if !config.is_expiring() {
            let message = format!("cannot purge a filter table of kind \"{}\"", config.template.get_kind_name());
            return Err(
                Error::new(ErrorKind::Unsupported, message).with_detail("Only the keys of an expiring table expire.")
            );
        }
        let (mut dropped_count, has_legacy_rows) =
            config.legacy_layout.map_or(Ok((0, false)), |layout| layout.purge(rows, *lookup_tick, *allocator))?;
        let cutoff = Cutoff { tick: *lookup_tick, keeps_removals: has_legacy_rows };
        for root in NodeId::iter_roots() {
            rows.lock_partition(root.prefix);
            cache.remove_nodes(root);
            cache.get_root_cache(root).require_scan();
            dropped_count += Compactor::new(rows, config, u8::MAX, cutoff, *allocator).purge_partition(root)?;
            rows.unlock_partition();
        }
        Ok(dropped_count)
    }

    fn insert_into_partition(
        &mut self,
        hashes: &[IndexedHash],
        on_present: OnPresentKey,
        results: &mut [Option<bool>],
    ) -> Result<()> {
        let (root, probes) = self.lock_and_search(hashes, Operation::Insert)?;
        let (config, tick) = (self.reader.config, self.reader.lookup_tick);
        let (kind, key_count) = (config.get_kind(), root.get_key_count());
        let format = EntryFormat { width: config.sizing.compute_width(key_count), is_pending: true };
        let (mut entries, mut new_key_count) = (AllocVec::with_capacity_in(probes.len(), self.reader.allocator), 0);
        let get_fingerprint = |probe: &Probe| truncate_hash(probe.hash, format.width);
        for equal_probes in probes.chunk_by(|left, right| get_fingerprint(left) == get_fingerprint(right)) {
            let mut written_state = KeyState::default();
            for probe in equal_probes {
                let state = kind.combine_states(probe.state, written_state);
                let is_new = !state.is_present_at(tick);
                results[probe.key_index as usize] = Some(is_new);
                new_key_count += i64::from(is_new);
                if let Some(mut change) =
                    self.compute_insert(state)?.filter(|_| is_new || on_present == OnPresentKey::Update)
                {
                    if is_new && root.has_rows_after_snapshot {
                        // The snapshot can have a removal that has been purged since, which must not hide the insert.
                        change.version = change.version.max(tick);
                    }
                    written_state = kind.combine_states(written_state, change);
                    entries.push(Entry { hash: probe.hash, state: change, format });
                }
            }
        }
        if new_key_count > 0 {
            config.check_key_count(key_count.saturating_add(new_key_count), || self.reader.rows.get_table_name())?;
        }
        if let Some(counter_bits) = config.get_checked_counter_bits() {
            check_counts(&probes, &entries, counter_bits)?;
        }
        self.write_and_unlock(root, entries, new_key_count)
    }

    /// Returns the entry that inserts a key in `state`, or `None` if the insert changes nothing.
    #[inline(always)]
    fn compute_insert(&self, state: KeyState) -> Result<Option<KeyState>> {
        Ok(match self.reader.config.template {
            TableTemplate::Expiring(template) => {
                let time = self.time.to_timestamp();
                if (time.add_ttl(template.ttl).compute_expiry_tick(template.ttl) as Tick) < state.value {
                    return Err(out_of_order_error());
                }
                let expiry = time.compute_expiry_tick(template.ttl).max(1) as Tick;
                (expiry > state.value).then_some(KeyState { value: expiry, ..state })
            }
            // A negative count remains of a false positive that was removed. The key must be present afterwards.
            _ if self.reader.config.get_kind() == EntryKind::Counting => {
                Some(KeyState::from_value(1i64.saturating_sub(state.value.min(0))))
            }
            _ => (state.value <= 0).then_some(KeyState::from_value(1)),
        })
    }

    /// Locks the partition of `hashes` and searches for them, after waiting for each transaction that conflicts.
    fn lock_and_search(
        &mut self,
        hashes: &[IndexedHash],
        operation: Operation,
    ) -> Result<(NodeState<'m>, AllocVec<'m, Probe>)> {
        let node = NodeId::from_hash(hashes[0].hash, 1);
        loop {
            let mut probes = self.reader.create_probes(hashes.iter().copied());
            let TableReader { rows, config, allocator, lookup_tick, cache } = &mut self.reader;
            rows.lock_partition(node.prefix);
            let mut root = NodeState::new(node, *allocator);
            Search::new(rows, config, ScanSnapshot::Latest, *allocator).run_for_write(&mut probes, &mut root, cache)?;
            // A rollback to a savepoint during the search can have revived rows that the search had skipped.
            let aborted_xid = root.concurrent_xids.iter().copied().find(|&xid| rows.has_aborted(xid));
            match aborted_xid.or_else(|| probes.iter().find_map(|probe| find_conflict(probe, operation, *lookup_tick)))
            {
                Some(xid) => rows.unlock_and_wait(xid),
                None => {
                    self.check_snapshot_agrees(&root, &probes, operation)?;
                    return Ok((root, probes));
                }
            }
        }
    }

    /// Returns a serialization failure if a lookup in the transaction's snapshot contradicts what the call will report. A
    /// key that is reported as new needs no lookup, since a conflicting transaction would have made the call wait.
    fn check_snapshot_agrees(&mut self, root: &NodeState, probes: &[Probe], operation: Operation) -> Result<()> {
        // The lookup also takes the predicate lock, without which a concurrent removal would go unnoticed.
        let needs_lock = self.reader.rows.is_serializable() && self.reader.config.get_kind().can_remove_keys();
        if !needs_lock && !root.has_rows_after_snapshot {
            return Ok(());
        }
        let tick = self.reader.lookup_tick;
        let is_present = |probe: &Probe| probe.state.is_present_at(tick);
        let read_probes = probes.iter().filter(|probe| operation == Operation::Remove || is_present(probe));
        let snapshot_probes = self
            .reader
            .search_snapshot(read_probes.clone().map(|probe| IndexedHash { hash: probe.hash, key_index: 0 }))?;
        if read_probes.map(is_present).eq(snapshot_probes.iter().map(is_present)) {
            Ok(())
        } else {
            Err(serialization_failure_error())
        }
    }

    fn write_and_unlock(
        &mut self,
        root: NodeState<'m>,
        entries: AllocVec<'m, Entry>,
        key_count_change: i64,
    ) -> Result<()> {
        let TableReader { rows, config, allocator, cache, .. } = &mut self.reader;
        if !entries.is_empty() {
            let mut tracked_hashes = AllocVec::new_in(*allocator);
            if rows.is_serializable() {
                tracked_hashes.extend(entries.iter().map(|entry| entry.hash));
            }
            // Only membership can be narrowed. A count and the entry that cancels it must match the same keys.
            let width = config.sizing.compute_width(root.get_key_count().saturating_add(key_count_change));
            let max_width = if config.get_kind() == EntryKind::Membership { width } else { u8::MAX };
            let tick = if config.is_expiring() { self.time.get_purge_cutoff().to_tick() as Tick } else { 0 };
            let (node, cutoff) = (root.node, Cutoff { tick, keeps_removals: false });
            let mut compactor = Compactor::new(rows, config, max_width, cutoff, *allocator);
            let root_cache = cache.is_active().then(|| cache.get_root_cache(node));
            compactor.append_to_root(root, root_cache, entries, key_count_change)?;
            if compactor.has_changed_descendants {
                cache.remove_nodes(node);
            }
            tracked_hashes.into_iter().for_each(|hash| rows.track_write(hash));
        }
        rows.unlock_partition();
        Ok(())
    }
}

/// Returns the in-progress transaction whose outcome decides the result of `operation` on the key of `probe`.
#[inline(always)]
fn find_conflict(probe: &Probe, operation: Operation, tick: Tick) -> Option<u32> {
    let (xid, concurrent_state) = probe.concurrent_write?;
    let is_concurrent_removal = concurrent_state.value < 0 || concurrent_state.version > probe.state.version;
    // Inserts of a key that is already present commute.
    (operation == Operation::Remove || is_concurrent_removal || !probe.state.is_present_at(tick)).then_some(xid)
}

/// Returns an error if one of `entries` raises a count, with the concurrent inserts, past what a counter can hold.
fn check_counts(probes: &[Probe], entries: &[Entry], counter_bits: u8) -> Result<()> {
    for key_entries in entries.chunk_by(|left, right| left.hash == right.hash) {
        let probe = probes[probes.partition_point(|probe| probe.hash < key_entries[0].hash)];
        let concurrent_count = probe.concurrent_write.map_or(0, |(_, state)| state.value);
        if probe.state.value.saturating_add(concurrent_count).saturating_add(key_entries.len() as i64)
            >= 1 << counter_bits
        {
            return Err(counter_overflow_error(counter_bits));
        }
    }
    Ok(())
}

#[cold]
fn out_of_order_error() -> Error {
    Error::invalid_parameter("cannot insert a key more than one ttl before the time of its last insert")
        .with_detail(
            "The table keeps only the last time of a key, so whether the key was new at the earlier time is unknown.",
        )
        .with_hint(
            "Replay the events of a key in the order of their times. If the last time was wrong, remove the key first.",
        )
}
