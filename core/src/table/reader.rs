//! Lookups in a filter table, which use the transaction's snapshot.

use super::config::TableConfig;
use super::entry::Tick;
use super::evaluation_time::EvaluationTime;
use super::header_row::read_key_class;
use super::node_cache::NodeCache;
use super::search::{IndexedHash, Probe, Search};
use super::storage::{RowReader, ScanSnapshot};
use crate::interrupt::with_interrupt_checks;
use crate::key::KeyClass;
use crate::memory::{AllocVec, AllocatorRef};
use crate::{Error, Result, sort};

/// Limits the memory of one search, and the time for which a writer holds a lock.
pub(super) const MAX_PROBE_COUNT: usize = 1 << 16;

pub struct TableReader<'m, R> {
    pub(super) rows: R,
    pub(super) config: TableConfig,
    pub(super) lookup_tick: Tick,
    pub(super) allocator: AllocatorRef<'m>,
    pub(super) cache: &'m mut NodeCache<'m>,
}

impl<'m, R: RowReader> TableReader<'m, R> {
    pub fn new(mut rows: R, config: TableConfig, time: EvaluationTime, cache: &'m mut NodeCache<'m>) -> Result<Self> {
        if matches!(time, EvaluationTime::Explicit(_)) && !config.is_expiring() {
            let kind = config.template.get_kind_name();
            let message = format!("argument \"at\" is not supported for a filter table of kind \"{kind}\"");
            return Err(Error::invalid_parameter(message)
                .with_hint("Omit the argument, which applies only to expiring filter tables."));
        }
        let key_class = cache.key_class.map_or_else(|| read_key_class(&mut rows, &config), Ok)?;
        cache.key_class = Some(key_class);
        cache.count_call();
        let (config, lookup_tick) = (config.with_key_class(key_class), config.get_lookup_tick(time));
        Ok(Self { rows, config, lookup_tick, allocator: cache.allocator(), cache })
    }

    pub fn get_key_class(&self) -> KeyClass {
        self.config.get_key_class()
    }

    pub fn contains(&mut self, hash: u64) -> Result<bool> {
        let mut probe = Probe::new(IndexedHash { hash: self.config.apply_seed(hash), key_index: 0 });
        Search::new(&mut self.rows, &self.config, ScanSnapshot::Transaction, self.allocator)
            .run_cached(&mut probe, self.cache)?;
        Ok(probe.state.is_present_at(self.lookup_tick))
    }

    /// Sets `results[key_index]` to `Some(true)` for each of `hashes` that is present. Other results are unchanged.
    pub fn contains_batch(&mut self, hashes: &[IndexedHash], results: &mut [Option<bool>]) -> Result<()> {
        for hashes in self.sort_hashes(hashes).chunks(MAX_PROBE_COUNT) {
            for probe in self.search_snapshot(hashes.iter().copied())? {
                if probe.state.is_present_at(self.lookup_tick) {
                    results[probe.key_index as usize] = Some(true);
                }
            }
        }
        Ok(())
    }

    /// Applies the seed, and sorts by hash and then by index.
    pub(super) fn sort_hashes(&self, hashes: &[IndexedHash]) -> AllocVec<'m, IndexedHash> {
        let mut sorted = AllocVec::with_capacity_in(hashes.len(), self.allocator);
        sorted.extend(
            with_interrupt_checks(hashes.iter())
                .map(|&key| IndexedHash { hash: self.config.apply_seed(key.hash), ..key }),
        );
        sort::sort_by(&mut sorted, Ord::cmp);
        sorted
    }

    pub(super) fn create_probes(&self, sorted_hashes: impl Iterator<Item = IndexedHash>) -> AllocVec<'m, Probe> {
        let mut probes = AllocVec::new_in(self.allocator);
        probes.extend(sorted_hashes.map(Probe::new));
        probes
    }

    pub(super) fn search_snapshot(
        &mut self,
        sorted_hashes: impl Iterator<Item = IndexedHash>,
    ) -> Result<AllocVec<'m, Probe>> {
        let mut probes = self.create_probes(sorted_hashes);
        Search::new(&mut self.rows, &self.config, ScanSnapshot::Transaction, self.allocator).run(&mut probes)?;
        Ok(probes)
    }
}
