//! Interleavings that are too rare for the random tests.

use std::cell::Cell;

use fastrand::Rng;
use pg_sketch_core::ErrorKind;

use super::database::{Isolation, Xid};
use super::store::Scheduler;
use super::support::{Connection, TTL, TableKind, TestTable, count_true};

/// Returns hashes whose first `prefix_width` bits are zero.
fn generate_keys(rng: &mut Rng, key_count: usize, prefix_width: u32) -> Vec<u64> {
    (0..key_count).map(|_| rng.u64(..) >> prefix_width).collect()
}

#[test]
fn chain_that_is_being_absorbed_is_counted_once() {
    // Partition 0 can hold at least a sixteenth of the capacity.
    const KEY_COUNT: usize = 6000;
    for seed in 0..8 {
        let (table, mut rng) = (TestTable::new(TableKind::Standard.create_config(1e5), seed), Rng::with_seed(seed));
        table.get_database().begin(9, Isolation::RepeatableRead);
        for session in 0..4 {
            table.connect(session).insert_all(&generate_keys(&mut rng, KEY_COUNT / 4, 4)).unwrap();
        }
        (0..4).for_each(|session| table.get_database().commit(session));
        for session in [0, 9] {
            assert_eq!(table.connect(session).insert_all(&generate_keys(&mut rng, 1, 4)).unwrap(), [true]);
        }
    }
}

#[test]
fn serialization_failure_is_raised_for_key_in_locked_row() {
    let table = TestTable::new(TableKind::Standard.create_config(1e3), 0);
    table.get_database().begin(1, Isolation::RepeatableRead);
    table.insert_and_commit(&[1 << 40]);
    table.connect(2).insert_all(&[1 << 50]).unwrap();
    assert_eq!(table.connect(1).insert_all(&[1 << 40]).unwrap_err().0.kind, ErrorKind::Conflict);
}

#[test]
fn purge_keeps_keys_in_its_own_snapshot() {
    let (table, mut rng) = (TestTable::new(TableKind::Expiring.create_config(1e3), 0), Rng::with_seed(0));
    let kept_keys = generate_keys(&mut rng, 10, 4);
    table.tick.set(TTL);
    table.insert_and_commit(&kept_keys);
    table.tick.set(0);
    (0..20).for_each(|_| _ = table.insert_and_commit(&generate_keys(&mut rng, 300, 4)));

    // Session 2 holds the root's chain, so the purge of session 0 moves the keys from the children to a new chain.
    table.get_database().begin(1, Isolation::RepeatableRead);
    table.connect(2).insert_all(&generate_keys(&mut rng, 1, 4)).unwrap();
    table.tick.set(TTL + 10);
    table.connect(0).purge().unwrap();
    table.get_database().commit(0);
    table.get_database().abort(2);
    table.connect(1).purge().unwrap();
    assert_eq!(count_true(table.connect(1).contains_each(&kept_keys).unwrap()), kept_keys.len());
}

#[test]
fn insert_is_visible_in_snapshot_that_has_purged_removal() {
    let (table, key) = (TestTable::new(TableKind::Expiring.create_config(1e3), 0), 1 << 40);
    table.insert_and_commit(&[key]);
    assert!(table.connect(0).remove(key).unwrap());
    table.get_database().commit(0);
    table.get_database().begin(1, Isolation::RepeatableRead);
    table.tick.set(2 * TTL);
    table.connect(0).purge().unwrap();
    table.get_database().commit(0);
    assert_eq!(table.connect(1).insert_all(&[key]).unwrap(), [true]);
    assert_eq!(table.connect(1).contains_each(&[key]).unwrap(), [true]);
}

#[test]
fn expired_removal_that_rollback_revives_hides_no_insert() {
    let (table, key) = (TestTable::new(TableKind::Expiring.create_config(1e3), 0), 1 << 40);
    table.insert_and_commit(&[key]);
    assert!(table.connect(1).remove(key).unwrap());
    table.get_database().create_savepoint(1);
    table.tick.set(2 * TTL);
    table.connect(1).purge().unwrap();
    let scheduler = RollbackScheduler { table: &table, remaining_step_count: (-1).into() };
    assert_eq!(Connection { table: &table, session: 0, scheduler: &scheduler }.insert_all(&[key]).unwrap(), [true]);
    table.get_database().commit(0);
    table.get_database().roll_back_to_savepoint(1);
    table.get_database().commit(1);
    assert_eq!(table.count_present(&[key]), 1);
}

/// Rolls session 1 back to its savepoint after a number of scan steps, and commits that session at a wait.
struct RollbackScheduler<'t> {
    table: &'t TestTable,
    remaining_step_count: Cell<i32>,
}

impl Scheduler for RollbackScheduler<'_> {
    fn run_other_sessions(&self) {
        if self.remaining_step_count.replace(self.remaining_step_count.get() - 1) == 0 {
            self.table.get_database().roll_back_to_savepoint(1);
        }
    }

    fn wait_for_transaction(&self, _xid: Xid) {
        self.table.get_database().commit(1);
    }
}

#[test]
fn rollback_during_search_hides_no_conflict() {
    for step_count in 0..12 {
        let (table, key) = (TestTable::new(TableKind::Standard.create_config(1e5), 0), 1 << 40);
        table.connect(1).insert_all(&[key]).unwrap();
        // The subtransaction moves `key` from the root to a descendant, and its rollback moves `key` back.
        table.get_database().create_savepoint(1);
        table.connect(1).insert_all(&generate_keys(&mut Rng::with_seed(0), 3000, 8)).unwrap();
        let scheduler = RollbackScheduler { table: &table, remaining_step_count: step_count.into() };
        let results = Connection { table: &table, session: 0, scheduler: &scheduler }.insert_all(&[key]);
        assert_eq!(results.unwrap(), [false], "rollback after {step_count} steps");
    }
}
