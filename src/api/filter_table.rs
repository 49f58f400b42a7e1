//! The functions of filter tables, each of which stores one filter that many transactions can write concurrently.

use pg_sketch_core::bloom::BloomView;
use pg_sketch_core::format::SerializedValue;
use pg_sketch_core::interrupt::with_interrupt_checks;
use pg_sketch_core::memory::{AllocVec, AllocatorRef, allocate_zeroed};
use pg_sketch_core::table::{EvaluationTime, IndexedHash, OnPresentKey, TableConfig, TableStats};
use pg_sketch_core::ttl::TtlView;
use pg_sketch_core::{Error, Result};
use pgrx::pg_sys::Oid;

use crate::export;
use crate::filter_table::{FilterTable, NewTableName, SimplifyRequest};
use crate::key::{Key, KeyArray, Keys};
use crate::pg::result::{BoolArray, Json, NoSupportResult, SupportResult};

export! {
    bloom_table_create(name, template, if_not_exists);
    bloom_table_create_expiring(name, template, capacity, if_not_exists);
    bloom_table_create_expiring_bigint(name, template, capacity, if_not_exists);
    bloom_table_insert(tbl, value, at, memory);
    bloom_table_insert_all(tbl, vals, at, memory);
    bloom_table_insert_if_absent(tbl, value, at, memory);
    bloom_table_insert_all_if_absent(tbl, vals, at, memory);
    bloom_table_contains(tbl, value, at);
    bloom_table_contains_each(tbl, vals, at, memory);
    bloom_table_remove(tbl, value, at);
    bloom_table_purge(tbl, at);
    bloom_table_grow(tbl, capacity);
    bloom_table_to_bloom(tbl, at);
    bloom_table_to_ttl_filter(tbl, at);
    bloom_table_stats(tbl, at);
    bloom_table_plan_lookup(request);
    bloom_table_plan_write(request);
}

fn bloom_table_create(name: NewTableName, template: BloomView, if_not_exists: Option<bool>) -> Result<Oid> {
    name.create_table(TableConfig::from_bloom(&template)?, if_not_exists == Some(true))
}

fn bloom_table_create_expiring(
    name: NewTableName,
    template: TtlView,
    capacity: f64,
    if_not_exists: Option<bool>,
) -> Result<Oid> {
    name.create_table(TableConfig::from_ttl_filter(&template, capacity)?, if_not_exists == Some(true))
}

/// PostgreSQL also resolves a call without `capacity` to this overload, so that the error can name the argument.
fn bloom_table_create_expiring_bigint(
    name: NewTableName,
    template: TtlView,
    capacity: Option<i64>,
    if_not_exists: Option<bool>,
) -> Result<Oid> {
    let capacity = capacity.ok_or_else(|| {
        Error::invalid_parameter("an expiring filter table needs a capacity")
            .with_hint("Pass the expected number of unexpired keys, as in capacity => 1e6.")
    })?;
    bloom_table_create_expiring(name, template, capacity as f64, if_not_exists)
}

fn bloom_table_insert(
    tbl: FilterTable,
    value: Option<Key>,
    at: Option<EvaluationTime>,
    allocator: AllocatorRef,
) -> Result<Option<bool>> {
    let (Some(value), Some(at)) = (value, at) else { return Ok(None) };
    Ok(Some(insert_keys(tbl, value, OnPresentKey::Update, at, allocator)?[0] == Some(true)))
}

fn bloom_table_insert_all<'a>(
    tbl: FilterTable,
    vals: Option<KeyArray<'a>>,
    at: Option<EvaluationTime>,
    allocator: AllocatorRef<'a>,
) -> Result<Option<BoolArray<'a>>> {
    let (Some(vals), Some(at)) = (vals, at) else { return Ok(None) };
    Ok(Some(BoolArray {
        dimensions: vals.dimensions(),
        values: insert_keys(tbl, vals, OnPresentKey::Update, at, allocator)?,
    }))
}

fn bloom_table_insert_if_absent(
    tbl: FilterTable,
    value: Option<Key>,
    at: Option<EvaluationTime>,
    allocator: AllocatorRef,
) -> Result<Option<bool>> {
    let (Some(value), Some(at)) = (value, at) else { return Ok(None) };
    Ok(Some(insert_keys(tbl, value, OnPresentKey::Ignore, at, allocator)?[0] == Some(true)))
}

fn bloom_table_insert_all_if_absent<'a>(
    tbl: FilterTable,
    vals: Option<KeyArray<'a>>,
    at: Option<EvaluationTime>,
    allocator: AllocatorRef<'a>,
) -> Result<Option<BoolArray<'a>>> {
    let (Some(vals), Some(at)) = (vals, at) else { return Ok(None) };
    Ok(Some(BoolArray {
        dimensions: vals.dimensions(),
        values: insert_keys(tbl, vals, OnPresentKey::Ignore, at, allocator)?,
    }))
}

/// Returns whether each key was new, or `None` for a NULL key.
fn insert_keys<'a>(
    tbl: FilterTable,
    keys: impl Keys,
    on_present: OnPresentKey,
    at: EvaluationTime,
    allocator: AllocatorRef<'a>,
) -> Result<AllocVec<'a, Option<bool>>> {
    let mut writer = tbl.open_writer(at)?;
    let mut key_class = writer.get_key_class();
    let mut results = allocate_zeroed(keys.len(), allocator);
    let mut hashes = AllocVec::with_capacity_in(keys.len(), allocator);
    let mut key_index = 0;
    keys.visit_hashes_while(&mut key_class, |hash| {
        hashes.extend(hash.map(|hash| IndexedHash { key_index, hash }));
        key_index += 1;
        Ok(true)
    })?;
    writer.set_key_class(key_class)?;
    writer.insert_all(&hashes, on_present, &mut results)?;
    Ok(results)
}

fn bloom_table_contains(tbl: FilterTable, value: Option<Key>, at: Option<EvaluationTime>) -> Result<Option<bool>> {
    let (Some(mut value), Some(at)) = (value, at) else { return Ok(None) };
    let mut reader = tbl.open_reader(at)?;
    value.any_candidate_matches(reader.get_key_class(), |hash| reader.contains(hash)).map(Some)
}

fn bloom_table_contains_each<'a>(
    tbl: FilterTable,
    vals: Option<KeyArray<'a>>,
    at: Option<EvaluationTime>,
    allocator: AllocatorRef<'a>,
) -> Result<Option<BoolArray<'a>>> {
    let (Some(vals), Some(at)) = (vals, at) else { return Ok(None) };
    let mut reader = tbl.open_reader(at)?;
    let (stored_class, dimensions) = (reader.get_key_class(), vals.dimensions());
    let mut results = AllocVec::with_capacity_in(vals.len(), allocator);
    // All hashes are collected first, so that the reader can look them up in index order.
    let mut probes = AllocVec::with_capacity_in(vals.len(), allocator);
    let keys = vals.map_keys(|mut key| key.candidate_hashes(stored_class));
    for (key_index, candidates) in (0..).zip(with_interrupt_checks(keys)) {
        let candidates = candidates?;
        results.push(candidates.is_some().then_some(false));
        if let Some(candidates) = candidates {
            probes.extend(candidates.iter().map(|hash| IndexedHash { key_index, hash }));
        }
    }
    reader.contains_batch(&probes, &mut results)?;
    Ok(Some(BoolArray { dimensions, values: results }))
}

fn bloom_table_remove(tbl: FilterTable, value: Option<Key>, at: Option<EvaluationTime>) -> Result<Option<bool>> {
    let (Some(mut value), Some(at)) = (value, at) else { return Ok(None) };
    let mut writer = tbl.open_writer(at)?;
    writer.remove(value.hash(&mut writer.get_key_class())?).map(Some)
}

fn bloom_table_purge(tbl: FilterTable, at: Option<EvaluationTime>) -> Result<Option<i64>> {
    at.map(|at| Ok(tbl.open_writer(at)?.purge()? as i64)).transpose()
}

fn bloom_table_grow(tbl: FilterTable, capacity: f64) -> Result<Oid> {
    tbl.grow(capacity)
}

fn bloom_table_to_bloom(tbl: FilterTable<'_>, at: EvaluationTime) -> Result<SerializedValue<'_>> {
    tbl.open_reader(at)?.export_bloom()
}

fn bloom_table_to_ttl_filter(tbl: FilterTable<'_>, at: EvaluationTime) -> Result<SerializedValue<'_>> {
    tbl.open_reader(at)?.export_ttl_filter()
}

fn bloom_table_stats(tbl: FilterTable, at: Option<EvaluationTime>) -> Result<Option<Json<TableStats>>> {
    at.map(|at| tbl.open_reader(at)?.compute_stats().map(Json)).transpose()
}

fn bloom_table_plan_lookup(request: SimplifyRequest) -> Result<NoSupportResult> {
    request.disable_parallelism_for_temp_table();
    Ok(NoSupportResult)
}

fn bloom_table_plan_write(request: SimplifyRequest) -> Result<SupportResult> {
    request.plan_write().map(SupportResult)
}
