//! Stores the rows of a filter table in PostgreSQL. `pg_sketch_core::table` defines what the rows mean.

mod advisory_lock;
mod cache;
mod create;
mod descriptor;
mod direct_write;
mod free_space;
mod grow;
mod index_scan;
mod modify;
mod open;
mod planner_support;
mod reader;
mod reentrancy;
mod scan_ranges;
mod serializable;
mod snapshot;
mod store;
mod toast;
mod tuple;
mod visibility;
mod write_order;

use pg_sketch_core::Result;
use pg_sketch_core::table::{EvaluationTime, TableReader, TableWriter};
use pg_sketch_core::ttl::Time;
use pgrx::pg_sys::{self, Oid};

use self::cache::{CacheValidityKey, TableCallCache};
pub use self::create::NewTableName;
use self::open::OpenTable;
pub use self::planner_support::SimplifyRequest;
use self::reader::HeapRowReader;
use self::snapshot::{RegisteredSnapshot, increment_command_counter};
use self::store::HeapRowStore;
use crate::pg::argument::FromArgument;
use crate::pg::call::CallInfo;

/// A `regclass` argument that names a filter table. The table is not open yet.
pub struct FilterTable<'a> {
    oid: Oid,
    cache: &'a mut TableCallCache<'a>,
}

impl<'a> FromArgument<'a, '_> for FilterTable<'a> {
    const SQL_TYPES: &'static [&'static str] = &["regclass"];

    unsafe fn from_argument(call: &'a CallInfo, index: usize) -> Result<Option<Self>> {
        let Some(datum) = call.get_datum(index) else { return Ok(None) };
        // SAFETY: cache slot `index` belongs to argument `index`, which is read once in each call and always as `Self`.
        let cache = unsafe { TableCallCache::get_or_init(call, index) }?;
        Ok(Some(Self { oid: Oid::from(datum.value() as u32), cache }))
    }
}

impl FromArgument<'_, '_> for EvaluationTime {
    const SQL_TYPES: &'static [&'static str] = Time::SQL_TYPES;

    unsafe fn from_argument(call: &CallInfo, index: usize) -> Result<Option<Self>> {
        // SAFETY: argument `index` is absent or has one of `Self::SQL_TYPES`, which are `Time::SQL_TYPES`.
        let time = unsafe { Time::from_argument(call, index) }?;
        Ok(time.map(if index < call.argument_count() { Self::Explicit } else { Self::Current }))
    }
}

impl<'a> FilterTable<'a> {
    pub fn open_reader(self, evaluation_time: EvaluationTime) -> Result<TableReader<'a, HeapRowReader<'a>>> {
        let table = OpenTable::open(self.oid, pg_sys::AccessShareLock)?;
        let config = table.descriptor().config;
        let snapshot = RegisteredSnapshot::from_transaction();
        let current_key = CacheValidityKey::from_current_command(self.oid, &snapshot);
        let (node_cache, _) = self.cache.revalidate(current_key);
        let reader = HeapRowReader::new(table, snapshot, node_cache.allocator());
        TableReader::new(reader, config, evaluation_time, node_cache)
    }

    /// Acquires `RowExclusiveLock` before any read, because upgrading a lock later could deadlock with `REINDEX`.
    pub fn open_writer(self, evaluation_time: EvaluationTime) -> Result<TableWriter<'a, HeapRowStore<'a>>> {
        let table = OpenTable::open(self.oid, pg_sys::RowExclusiveLock)?;
        table.check_writable();
        // The writer must see the rows that the calling statement has written so far.
        increment_command_counter();
        let config = table.descriptor().config;
        let snapshot = RegisteredSnapshot::from_transaction().with_all_own_writes();
        let current_key = CacheValidityKey::from_current_command(self.oid, &snapshot);
        let (node_cache, validity_key) = self.cache.revalidate(current_key);
        let reader = HeapRowReader::new(table, snapshot, node_cache.allocator());
        // SAFETY: `store` moves into a private field of `TableWriter`. That writer deletes only rows that it has read
        // in the locked partition, and builds each filter from `config`, which is the table's.
        let store = unsafe { HeapRowStore::new(reader, validity_key) };
        TableWriter::new(store, config, evaluation_time, node_cache)
    }

    /// Raises the table's capacity to at least `capacity`, and returns the table's OID.
    pub fn grow(self, capacity: f64) -> Result<Oid> {
        grow::grow_table(self.oid, capacity).map(|()| self.oid)
    }
}
