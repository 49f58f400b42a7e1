//! The times and the space of an expiring table.

use fastrand::Rng;
use pg_sketch_core::ErrorKind;
use pg_sketch_core::memory::GLOBAL_ALLOCATOR;
use pg_sketch_core::table::{OnPresentKey, RowKey, TableConfig};

use super::support::{MICROS_PER_TICK, TTL, TableKind, TestTable};
use crate::support::generate_hashes;

const KEY: [u64; 1] = [0x9e37_79b9_7f4a_7c15];

fn create_table() -> TestTable {
    TestTable::new(TableKind::Expiring.create_config(1e3), 0)
}

fn get_live_bytes(table: &TestTable) -> usize {
    table.dump_rows().iter().map(|row| row.detail.len()).sum()
}

#[test]
fn earlier_time_never_shortens_life_of_key() {
    let table = create_table();
    table.is_time_explicit.set(true);
    table.tick.set(5 * TTL);
    assert_eq!(table.insert_and_commit(&KEY), 1);
    table.tick.set(4 * TTL);
    assert_eq!(table.insert_and_commit(&KEY), 0);
    table.tick.set(4 * TTL - 1);
    assert_eq!(table.connect(0).insert_all(&KEY).unwrap_err().0.kind, ErrorKind::InvalidParameter);
    for (tick, expected_count) in [(6 * TTL, 1), (6 * TTL + 1, 0)] {
        table.tick.set(tick);
        assert_eq!(table.count_present(&KEY), expected_count);
    }
}

#[test]
fn key_can_be_inserted_at_earlier_time_after_removal() {
    let (table, mut rng) = (create_table(), Rng::with_seed(0));
    table.is_time_explicit.set(true);
    table.tick.set(100 * TTL);
    table.insert_and_commit(&[generate_hashes(&mut rng, 30_000), KEY.to_vec()].concat());
    table.tick.set(0);
    assert!(table.connect(0).remove(KEY[0]).unwrap());
    assert_eq!(table.insert_and_commit(&KEY), 1);
    assert_eq!(table.count_present(&KEY), 1);
    table.tick.set(TTL + 1);
    table.connect(0).purge().unwrap();
    assert_eq!(table.count_present(&KEY), 0);
}

#[test]
fn insert_if_absent_does_not_renew_key() {
    let table = create_table();
    for (tick, is_new) in [(0, true), (TTL, false), (TTL + 1, true)] {
        table.tick.set(tick);
        assert_eq!(table.connect(0).insert_all_with(&KEY, OnPresentKey::Ignore).unwrap(), [is_new]);
    }
}

#[test]
fn purge_drops_exactly_expired_keys() {
    let (table, mut rng) = (create_table(), Rng::with_seed(0));
    let (expired_keys, kept_keys) = (generate_hashes(&mut rng, 50_000), generate_hashes(&mut rng, 300));
    table.insert_and_commit(&expired_keys);
    table.tick.set(TTL);
    table.insert_and_commit(&kept_keys);
    for (tick, dropped_count, kept_count) in [(TTL, 0, 300), (TTL + 1, 50_000, 300), (2 * TTL + 1, 300, 0)] {
        table.tick.set(tick);
        assert_eq!(table.connect(0).purge().unwrap(), dropped_count);
        table.get_database().commit(0);
        assert_eq!(table.count_present(&kept_keys), kept_count);
    }
    assert_eq!((table.dump_rows().len(), table.get_depth()), (16, 1), "only the head of each root remains");
}

#[test]
fn writes_free_space_of_burst() {
    let (table, mut rng) = (create_table(), Rng::with_seed(0));
    generate_hashes(&mut rng, 100_000).chunks(10_000).for_each(|keys| _ = table.insert_and_commit(keys));
    let burst_bytes = get_live_bytes(&table);
    // The trickle has 100 unexpired keys at any time, and starts before the burst has expired.
    for tick in (0..3 * TTL).step_by(10) {
        table.tick.set(tick);
        table.insert_and_commit(&[rng.u64(..)]);
    }
    let live_bytes = get_live_bytes(&table);
    assert!(live_bytes < burst_bytes / 50, "{live_bytes} of {burst_bytes} bytes remain");
}

#[test]
fn purge_at_future_time_keeps_removal_of_key_in_locked_chain() {
    let table = create_table();
    table.is_time_explicit.set(true);
    table.insert_and_commit(&KEY);
    // Session 1 takes the chain that has the key, so the removal goes to another chain.
    table.connect(1).insert_all(&[KEY[0] ^ 1 << 59]).unwrap();
    assert!(table.connect(0).remove(KEY[0]).unwrap());
    table.get_database().commit(0);
    table.tick.set(5 * TTL);
    table.connect(0).purge().unwrap();
    table.tick.set(0);
    assert_eq!(table.count_present(&KEY), 0);
}

#[test]
fn purge_at_future_time_keeps_removal_of_key_in_row_of_earlier_release() {
    let template = TableKind::Expiring.create_config(1e3).serialize_template(GLOBAL_ALLOCATOR);
    let table = TestTable::new(TableConfig::from_stored(&template, Some(1), Some(1e3)).unwrap(), 0);
    table.is_time_explicit.set(true);
    // Two pending rows of one slot. The second key is inserted at 10 TTL, so the first purge cannot delete the slot.
    for (seq, micros, key) in [(1, 0, KEY[0]), (2, 10 * TTL * MICROS_PER_TICK, !KEY[0])] {
        let detail = [&b"@"[..], &micros.to_le_bytes(), &key.to_le_bytes()].concat();
        table.get_database().insert_row(0, RowKey { slot: 0, node: 1, seq }, None, &detail);
    }
    assert!(table.connect(0).remove(KEY[0]).unwrap());
    for purge_tick in [5 * TTL, 20 * TTL] {
        table.get_database().commit(0);
        table.tick.set(purge_tick);
        table.connect(0).purge().unwrap();
        table.tick.set(0);
        assert_eq!(table.count_present(&KEY), 0);
    }
    table.get_database().commit(0);
    assert_eq!(get_live_bytes(&table), 53, "only the header of one root remains");
}
