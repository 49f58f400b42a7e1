//! A filter table in a `Database`, with a method for each SQL function.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::HashMap;
use std::mem::ManuallyDrop;

use pg_sketch_core::Result;
use pg_sketch_core::bloom::{BloomTemplate, BloomView, OnOverflow, WhenFull};
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::memory::GLOBAL_ALLOCATOR;
use pg_sketch_core::table::{
    EvaluationTime, IndexedHash, NodeCache, OnPresentKey, TableConfig, TableReader, TableWriter,
};
use pg_sketch_core::ttl::{Time, Ttl, TtlTemplate, TtlView};

use super::database::{Database, SessionId, StoredRow};
use super::store::{MemoryStore, Scheduler, SerialScheduler};

/// Times in these tests are in the ticks of an expiring filter.
pub const MICROS_PER_TICK: i64 = 2000;
pub const TTL: i64 = 1000;
/// No test of a table with this rate expects a false positive.
const NEGLIGIBLE_FP_RATE: f64 = 1e-9;
/// Holds only some of the nodes of a table, so that calls read both cached and uncached nodes.
const CACHE_BYTES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableKind {
    Standard,
    Scalable,
    Counting,
    Expiring,
}

impl TableKind {
    pub const ALL: [Self; 4] = [Self::Standard, Self::Scalable, Self::Counting, Self::Expiring];

    pub fn create_config(self, capacity: f64) -> TableConfig {
        let (fp_rate, when_full) = (NEGLIGIBLE_FP_RATE, WhenFull::Error);
        let template = match self {
            Self::Standard => BloomTemplate::new_standard(capacity, fp_rate, when_full),
            Self::Scalable => BloomTemplate::new_scalable(capacity, 1e-5, 2.0, None, when_full),
            Self::Counting => BloomTemplate::new_counting(capacity, fp_rate, 8, when_full, OnOverflow::Saturate),
            Self::Expiring => {
                let ttl = Ttl::from_interval(0, 0, TTL * MICROS_PER_TICK).unwrap();
                let filter = TtlTemplate { key_class: KeyClass::NUMBER, ttl }.serialize_empty_filter(GLOBAL_ALLOCATOR);
                return TableConfig::from_ttl_filter(&TtlView::from_bytes(&filter).unwrap(), capacity).unwrap();
            }
        };
        create_bloom_config(template.unwrap(), 0, KeyClass::NUMBER)
    }
}

pub fn create_bloom_config(template: BloomTemplate, seed: i64, key_class: KeyClass) -> TableConfig {
    let filter = template.with_seed_and_class(seed, key_class).serialize_empty_filter(GLOBAL_ALLOCATOR);
    TableConfig::from_bloom(&BloomView::from_bytes(&filter).unwrap()).unwrap()
}

pub fn to_time(tick: i64) -> Time {
    Time::from_micros_since_2000(tick * MICROS_PER_TICK).unwrap()
}

pub struct TestTable {
    pub database: RefCell<Database>,
    pub config: TableConfig,
    pub tick: Cell<i64>,
    /// Whether calls pass `tick` as the argument `at`.
    pub is_time_explicit: Cell<bool>,
    /// The cache of each session that has called `start_statement`, with the subtransaction in which the cache is valid.
    write_caches: RefCell<HashMap<SessionId, (u64, &'static mut NodeCache<'static>)>>,
}

impl TestTable {
    pub fn new(config: TableConfig, seed: u64) -> Self {
        Self {
            database: Database::new(seed).into(),
            config,
            tick: 0.into(),
            is_time_explicit: false.into(),
            write_caches: RefCell::default(),
        }
    }

    pub fn get_database(&self) -> RefMut<'_, Database> {
        self.database.borrow_mut()
    }

    pub fn connect(&self, session: SessionId) -> Connection<'_> {
        Connection { table: self, session, scheduler: &SerialScheduler }
    }

    /// Inserts `keys` in a transaction of session 0, and returns the number that were new.
    pub fn insert_and_commit(&self, keys: &[u64]) -> usize {
        let new_key_count = count_true(self.connect(0).insert_all(keys).unwrap());
        self.get_database().commit(0);
        new_key_count
    }

    /// The number of `keys` that session 0 finds.
    pub fn count_present(&self, keys: &[u64]) -> usize {
        count_true(self.connect(0).contains_each(keys).unwrap())
    }

    pub fn dump_rows(&self) -> Vec<StoredRow> {
        self.get_database().get_committed_rows()
    }

    /// Inserts `rows` with `ON CONFLICT DO NOTHING`, and commits.
    pub fn restore_rows(&self, rows: &[StoredRow]) {
        let mut database = self.get_database();
        for row in rows {
            if !database.has_key_conflict(row.key, 0) {
                database.insert_row(0, row.key, row.filter.as_deref(), &row.detail);
            }
        }
        database.commit(0);
    }

    pub fn get_depth(&self) -> i32 {
        self.dump_rows().iter().map(|row| -1 - row.key.slot).max().unwrap_or(0)
    }

    fn get_time(&self) -> EvaluationTime {
        let time = to_time(self.tick.get());
        if self.is_time_explicit.get() { EvaluationTime::Explicit(time) } else { EvaluationTime::Current(time) }
    }
}

pub fn count_true(results: Vec<bool>) -> usize {
    results.into_iter().filter(|&result| result).count()
}

fn index_hashes(keys: &[u64]) -> Vec<IndexedHash> {
    keys.iter().zip(0..).map(|(&hash, key_index)| IndexedHash { hash, key_index }).collect()
}

pub struct Connection<'t> {
    pub table: &'t TestTable,
    pub session: SessionId,
    pub scheduler: &'t dyn Scheduler,
}

impl<'t> Connection<'t> {
    pub fn read<T>(&self, call: impl FnOnce(&mut TableReader<MemoryStore<'t>>) -> Result<T>) -> Result<T> {
        let mut cache = ManuallyDrop::new(NodeCache::new(CACHE_BYTES, GLOBAL_ALLOCATOR));
        call(&mut TableReader::new(self.create_store(), self.table.config, self.table.get_time(), &mut cache)?)
    }

    pub fn write<T>(&self, call: impl FnOnce(&mut TableWriter<MemoryStore<'t>>) -> Result<T>) -> Result<T> {
        let subtransaction_id = self.table.get_database().sessions[self.session].subtransaction_id;
        let stored_cache = self.table.write_caches.borrow_mut().remove(&self.session);
        let Some((_, cache)) = stored_cache.filter(|&(id, _)| id == subtransaction_id) else {
            return call(&mut self.create_writer(&mut ManuallyDrop::new(NodeCache::new(0, GLOBAL_ALLOCATOR)))?);
        };
        let mut writer = self.create_writer(cache)?;
        let result = call(&mut writer);
        self.table.write_caches.borrow_mut().insert(self.session, (subtransaction_id, writer.into_cache()));
        result
    }

    /// Makes the session's writes share a cache until its subtransaction ends, as if `call_count` calls had used the cache.
    pub fn start_statement(&self, call_count: usize) {
        let cache = self.count_calls(Box::leak(Box::new(NodeCache::new(CACHE_BYTES, GLOBAL_ALLOCATOR))), call_count);
        let subtransaction_id = self.table.get_database().sessions[self.session].subtransaction_id;
        self.table.write_caches.borrow_mut().insert(self.session, (subtransaction_id, cache));
    }

    pub fn is_in_statement(&self) -> bool {
        let subtransaction_id = self.table.get_database().sessions[self.session].subtransaction_id;
        self.table.write_caches.borrow().get(&self.session).is_some_and(|&(id, _)| id == subtransaction_id)
    }

    fn count_calls<'m>(&self, cache: &'m mut NodeCache<'m>, call_count: usize) -> &'m mut NodeCache<'m> {
        (0..call_count).fold(cache, |cache, _| self.create_writer(cache).unwrap().into_cache())
    }

    fn create_writer<'m>(&self, cache: &'m mut NodeCache<'m>) -> Result<TableWriter<'m, MemoryStore<'t>>> {
        TableWriter::new(self.create_store(), self.table.config, self.table.get_time(), cache)
    }

    fn create_store(&self) -> MemoryStore<'t> {
        MemoryStore::new(&self.table.database, self.session, self.scheduler)
    }

    pub fn insert_all(&self, keys: &[u64]) -> Result<Vec<bool>> {
        self.insert_all_with(keys, OnPresentKey::Update)
    }

    pub fn insert_all_with(&self, keys: &[u64], on_present: OnPresentKey) -> Result<Vec<bool>> {
        let mut results = vec![None; keys.len()];
        self.write(|writer| writer.insert_all(&index_hashes(keys), on_present, &mut results))?;
        Ok(results.into_iter().map(Option::unwrap).collect())
    }

    pub fn remove(&self, key: u64) -> Result<bool> {
        self.write(|writer| writer.remove(key))
    }

    pub fn purge(&self) -> Result<u64> {
        self.write(|writer| writer.purge())
    }

    pub fn contains_each(&self, keys: &[u64]) -> Result<Vec<bool>> {
        let mut results = vec![Some(false); keys.len()];
        self.read(|reader| reader.contains_batch(&index_hashes(keys), &mut results))?;
        Ok(results.into_iter().map(Option::unwrap).collect())
    }

    /// Looks each key up through one cache.
    pub fn contains_for_each_row(&self, keys: &[u64]) -> Result<Vec<bool>> {
        let mut cache = ManuallyDrop::new(NodeCache::new(CACHE_BYTES, GLOBAL_ALLOCATOR));
        // A cache copies the nodes of depth 3 only after 16^3 calls.
        let cache = self.count_calls(&mut cache, 4096);
        let mut reader = TableReader::new(self.create_store(), self.table.config, self.table.get_time(), cache)?;
        keys.iter().map(|&key| reader.contains(key)).collect()
    }

    pub fn export_filter(&self) -> Result<Vec<u8>> {
        let is_expiring = self.table.config.is_expiring();
        self.read(|reader| Ok(if is_expiring { reader.export_ttl_filter() } else { reader.export_bloom() }?.to_vec()))
    }
}
