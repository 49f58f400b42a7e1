//! The number of rows that a call visits, and the number of chains, must not grow with the number of earlier calls.

use std::collections::HashSet;

use fastrand::Rng;

use super::database::{Database, Isolation, SessionId};
use super::support::{TTL, TableKind, TestTable};

const CALL_COUNT: usize = 2000;
/// A call reads up to three levels, each with a few chains of a few live and a few unlinked rows.
const MAX_MEAN_VISITED_ROW_COUNT: usize = 60;

/// Returns a key of partition 0.
fn generate_key(rng: &mut Rng) -> u64 {
    rng.u64(..) >> 4
}

/// Runs `call` `CALL_COUNT` times, and asserts a bound on the rows that the last tenth of the calls visit.
fn check_visited_rows(table: &TestTable, max_mean_count: usize, mut call: impl FnMut(&mut Rng)) {
    let (mut rng, measured_count) = (table.get_database().rng.fork(), CALL_COUNT / 10);
    (measured_count..CALL_COUNT).for_each(|_| call(&mut rng));
    table.get_database().visited_row_count = 0;
    (0..measured_count).for_each(|_| call(&mut rng));
    let mean_count = table.get_database().visited_row_count / measured_count;
    assert!(mean_count <= max_mean_count, "a call visits {mean_count} rows");
}

fn insert_new_key(table: &TestTable, session: SessionId, rng: &mut Rng) {
    assert_eq!(table.connect(session).insert_all(&[generate_key(rng)]).unwrap(), [true]);
}

fn create_tables() -> [TestTable; 4] {
    TableKind::ALL.map(|kind| TestTable::new(kind.create_config(1e6), 1))
}

#[test]
fn open_writer_and_old_snapshot_do_not_slow_other_writers() {
    for table in create_tables() {
        table.get_database().begin(1, Isolation::RepeatableRead);
        insert_new_key(&table, 1, &mut Rng::with_seed(0));
        check_visited_rows(&table, MAX_MEAN_VISITED_ROW_COUNT, |rng| {
            insert_new_key(&table, 0, rng);
            table.get_database().commit(0);
        });
    }
}

#[test]
fn long_transaction_slows_neither_itself_nor_others() {
    for isolation in [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable] {
        for table in create_tables() {
            check_visited_rows(&table, 2 * MAX_MEAN_VISITED_ROW_COUNT, |rng| {
                table.get_database().create_savepoint(1);
                insert_new_key(&table, 1, rng);
                table.get_database().begin(0, isolation);
                insert_new_key(&table, 0, rng);
                // A serializable lookup reads every uncommitted row.
                if isolation != Isolation::Serializable {
                    assert_eq!(table.count_present(&[generate_key(rng)]), 0);
                }
                table.get_database().commit(0);
            });
        }
    }
}

#[test]
fn sole_writer_does_not_scan_for_each_row() {
    for table in create_tables() {
        table.connect(0).start_statement(5000);
        check_visited_rows(&table, 0, |rng| insert_new_key(&table, 0, rng));
    }
}

#[test]
fn purge_under_old_snapshot_does_not_slow_writers() {
    let table = TestTable::new(TableKind::Expiring.create_config(1e6), 1);
    let mut rng = Rng::with_seed(0);
    (0..CALL_COUNT).for_each(|_| assert_eq!(table.insert_and_commit(&[generate_key(&mut rng)]), 1));
    table.tick.set(2 * TTL);
    table.connect(0).purge().unwrap();
    check_visited_rows(&table, MAX_MEAN_VISITED_ROW_COUNT, |rng| insert_new_key(&table, 0, rng));
}

#[test]
fn leaf_fills_several_rows_before_it_gets_children() {
    let (table, mut rng) = (TestTable::new(TableKind::Standard.create_config(1e6), 1), Rng::with_seed(0));
    let (mut max_leaf_bytes, mut max_leaf_row_count) = (0, 0);
    while table.get_depth() < 3 {
        let rows: Vec<_> = table.dump_rows().into_iter().filter(|row| row.key.slot == -3).collect();
        for leaf_rows in rows.chunk_by(|left, right| left.key.node == right.key.node) {
            max_leaf_bytes = leaf_rows.iter().map(|row| row.detail.len()).sum::<usize>().max(max_leaf_bytes);
            max_leaf_row_count = leaf_rows.len().max(max_leaf_row_count);
        }
        table.insert_and_commit(&[(); 100].map(|()| generate_key(&mut rng)));
    }
    assert!((14_000..17_000).contains(&max_leaf_bytes), "a leaf had up to {max_leaf_bytes} bytes");
    assert!(max_leaf_row_count <= 4, "a leaf had up to {max_leaf_row_count} rows");
}

/// The number of chains in root 0.
fn count_chains(table: &TestTable) -> usize {
    let root_rows = table.dump_rows().into_iter().filter(|row| row.key.slot == -2);
    root_rows.map(|row| row.key.seq >> 32).collect::<HashSet<_>>().len()
}

#[test]
fn chains_are_bounded_by_concurrency_and_absorbed_afterwards() {
    const WRITER_COUNT: usize = Database::SESSION_COUNT;
    for isolation in [Isolation::ReadCommitted, Isolation::RepeatableRead] {
        let table = TestTable::new(TableKind::Standard.create_config(1e6), 1);
        // Nothing is vacuumed, as under an old snapshot.
        check_visited_rows(&table, 20 * WRITER_COUNT, |rng| {
            let session = rng.usize(..WRITER_COUNT);
            if table.get_database().has_transaction(session) {
                table.get_database().commit(session);
            } else {
                table.get_database().begin(session, isolation);
                insert_new_key(&table, session, rng);
            }
        });
        (0..WRITER_COUNT).for_each(|session| table.get_database().commit(session));
        assert!(count_chains(&table) <= WRITER_COUNT, "{} chains", count_chains(&table));

        let mut rng = Rng::with_seed(0);
        for _ in 0..3 * WRITER_COUNT {
            table.get_database().vacuum();
            table.insert_and_commit(&[generate_key(&mut rng)]);
        }
        assert!(count_chains(&table) <= 4, "{} chains remain", count_chains(&table));
    }
}
