//! The rate and the capacity of a table, copies of its rows, and its export as a value.

use fastrand::Rng;
use pg_sketch_core::ErrorKind;
use pg_sketch_core::bloom::{BloomTemplate, BloomView, OnOverflow, WhenFull};
use pg_sketch_core::format::Format;
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::memory::GLOBAL_ALLOCATOR;
use pg_sketch_core::ttl::TtlView;

use super::database::StoredRow;
use super::support::{TableKind, TestTable, create_bloom_config, to_time};
use crate::support::{compute_poisson_tolerance, generate_hashes, open_filter};

fn create_table(template: pg_sketch_core::Result<BloomTemplate>, seed: i64, key_class: KeyClass) -> TestTable {
    TestTable::new(create_bloom_config(template.unwrap(), seed, key_class), seed as u64)
}

/// Inserts `key_count` random keys in several transactions, and returns them.
fn fill_table(table: &TestTable, rng: &mut Rng, key_count: usize) -> Vec<u64> {
    let keys = generate_hashes(rng, key_count);
    keys.chunks(key_count.div_ceil(7)).for_each(|keys| _ = table.insert_and_commit(keys));
    keys
}

fn check_fp_rate(table: &TestTable, rng: &mut Rng, fp_rate: f64) {
    const PROBE_COUNT: usize = 100_000;
    let (actual, expected) = (table.count_present(&generate_hashes(rng, PROBE_COUNT)), fp_rate * PROBE_COUNT as f64);
    assert!(
        actual as f64 <= expected + compute_poisson_tolerance(expected),
        "{actual} false positives, not {expected}"
    );
}

#[test]
fn rate_is_within_target_at_capacity_and_after_growth() {
    let mut rng = Rng::with_seed(0);
    for (capacity, fp_rate, seed) in [(1, 0.01, 0), (1000, 0.01, 0), (7000, 0.2, 0), (19_000, 0.01, 7)] {
        let standard = BloomTemplate::new_standard(capacity as f64, fp_rate, WhenFull::Error);
        let counting = BloomTemplate::new_counting(capacity as f64, fp_rate, 4, WhenFull::Error, OnOverflow::Error);
        let scalable = BloomTemplate::new_scalable(capacity as f64, fp_rate, 2.0, Some(1), WhenFull::Error);
        for template in [standard, counting, scalable] {
            let (mut table, mut keys) = (create_table(template, seed, KeyClass::NUMBER), Vec::new());
            for grown_capacity in [capacity, 2 * capacity, 5 * capacity] {
                table.config = table.config.grow(grown_capacity as f64).unwrap();
                keys.extend(fill_table(&table, &mut rng, grown_capacity - keys.len()));
                check_fp_rate(&table, &mut rng, fp_rate);
            }
            assert_eq!(table.count_present(&keys), keys.len());
        }
    }
}

#[test]
fn table_is_full_only_past_capacity_and_within_target_rate() {
    let mut rng = Rng::with_seed(0);
    for capacity in [1, 10, 300, 20_000] {
        let table =
            create_table(BloomTemplate::new_standard(capacity as f64, 0.01, WhenFull::Error), 0, KeyClass::NUMBER);
        fill_table(&table, &mut rng, capacity);
        let mut results = (0..1000).map(|_| table.connect(0).insert_all(&generate_hashes(&mut rng, 20)));
        let error = results.find_map(Result::err).expect("the table becomes full");
        assert_eq!(error.to_string(), "the filter table \"seen\" is full");
        check_fp_rate(&table, &mut rng, 0.01);
    }
}

#[test]
fn degraded_table_keeps_every_key() {
    let table = create_table(BloomTemplate::new_standard(10.0, 0.1, WhenFull::Degrade), 0, KeyClass::NUMBER);
    let keys = fill_table(&table, &mut Rng::with_seed(0), 200_000);
    assert_eq!(table.count_present(&keys), keys.len());
    let filter = table.connect(0).export_filter().unwrap();
    BloomView::validate(&filter, GLOBAL_ALLOCATOR).unwrap();
    assert!(keys.iter().all(|&key| open_filter(&filter).contains(key).unwrap()));
}

#[test]
fn counts_are_exact_across_growth() {
    let (mut table, mut rng) = (TestTable::new(TableKind::Counting.create_config(2e3), 0), Rng::with_seed(0));
    let keys = fill_table(&table, &mut rng, 500);
    table.config = table.config.grow(1e5).unwrap();
    assert_eq!(table.insert_and_commit(&keys), 0);
    for expected_count in [keys.len(), 0] {
        assert!(keys.iter().all(|&key| table.connect(0).remove(key).unwrap()));
        fill_table(&table, &mut rng, 20_000);
        assert_eq!(table.count_present(&keys), expected_count);
    }
}

#[test]
fn restored_rows_keep_every_key() {
    let mut rng = Rng::with_seed(0);
    for kind in TableKind::ALL {
        for (source_capacity, target_capacity) in [(1e5, 1e7), (1e7, 1e5)] {
            let source = TestTable::new(kind.create_config(source_capacity), 1);
            let target = TestTable::new(kind.create_config(target_capacity), 2);
            let mut keys = [fill_table(&source, &mut rng, 20_000), fill_table(&target, &mut rng, 3000)].concat();
            target.restore_rows(&source.dump_rows());
            assert_eq!(target.count_present(&keys), keys.len());

            if kind == TableKind::Counting {
                // Two versions of its rows are an error, which the next tests expect.
                continue;
            }
            // Both tables go on from the same rows, and then the target gets the source's rows and its own older rows.
            let older_rows = target.dump_rows();
            keys.extend([fill_table(&source, &mut rng, 500), fill_table(&target, &mut rng, 5000)].concat());
            for rows in [source.dump_rows(), older_rows] {
                target.restore_rows(&rows);
                assert_eq!(target.count_present(&keys), keys.len());
                keys.extend(fill_table(&target, &mut rng, 5000));
                assert_eq!(target.count_present(&keys), keys.len());
            }
        }
    }
}

/// Asserts that a lookup of `key` finds the key, or reports that a restore has mixed two versions of the rows.
fn assert_found_or_rejected(table: &TestTable, key: u64) {
    match table.connect(0).contains_each(&[key]) {
        Ok(results) => assert_eq!(results, [true], "key {key:x} is hidden"),
        Err(error) => assert!(error.to_string().contains("two versions"), "{error}"),
    }
}

#[test]
fn own_backup_of_counting_table_hides_no_removed_key() {
    let mut rng = Rng::with_seed(0);
    for key_count in [100, 30_000] {
        let table = TestTable::new(TableKind::Counting.create_config(1e5), 0);
        let keys = generate_hashes(&mut rng, key_count);
        table.insert_and_commit(&keys);
        let backup = table.dump_rows();
        assert!(keys.iter().all(|&key| table.connect(0).remove(key).unwrap()));
        table.get_database().commit(0);
        table.get_database().vacuum();
        table.restore_rows(&backup);
        keys.iter().for_each(|&key| assert_found_or_rejected(&table, key));
    }
}

#[test]
fn removal_in_absorbed_chain_is_not_restored_twice() {
    const WRITER_COUNT: usize = 8;
    for (seed, has_new_storage) in (0..8).flat_map(|seed| [(seed, false), (seed, true)]) {
        let (table, mut rng) = (TestTable::new(TableKind::Counting.create_config(1e5), seed), Rng::with_seed(seed));
        // The keys are in one partition, and have the count 2 in its leaves.
        let keys: Vec<u64> = generate_hashes(&mut rng, 2000).into_iter().map(|hash| hash >> 4).collect();
        table.insert_and_commit(&keys.repeat(2));
        // Concurrent writers put their removals in separate chains of the root.
        (0..WRITER_COUNT).for_each(|session| assert!(table.connect(session).remove(keys[session]).unwrap()));
        (0..WRITER_COUNT).for_each(|session| table.get_database().commit(session));
        let backup = table.dump_rows();
        table.get_database().storage_id ^= u32::from(has_new_storage);
        for _ in 0..3 * WRITER_COUNT {
            table.insert_and_commit(&[rng.u64(..) >> 4]);
            table.get_database().vacuum();
        }
        // The chain that absorbed the others is left out, since its old rows would reveal the restore.
        let is_in_used_chain = |row: &StoredRow| {
            table.dump_rows().iter().any(|other| other.key.seq >> 32 == row.key.seq >> 32 && other.detail.len() > 100)
        };
        table.restore_rows(&backup.into_iter().filter(|row| !is_in_used_chain(row)).collect::<Vec<_>>());
        keys[..WRITER_COUNT].iter().for_each(|&key| assert_found_or_rejected(&table, key));
    }
}

#[test]
fn rows_of_another_kind_seed_or_key_class_are_errors() {
    let create_standard =
        |seed, class| create_table(BloomTemplate::new_standard(1e3, 0.01, WhenFull::Error), seed, class);
    let sources = [
        (TestTable::new(TableKind::Counting.create_config(1e3), 1), "another kind"),
        (TestTable::new(TableKind::Expiring.create_config(1e3), 1), "another kind"),
        (create_standard(1, KeyClass::NUMBER), "another seed"),
        (create_standard(0, KeyClass::UUID), "other keys"),
    ];
    for (source, expected_text) in sources {
        let (keys, target) = (fill_table(&source, &mut Rng::with_seed(0), 500), create_standard(0, KeyClass::NUMBER));
        target.restore_rows(&source.dump_rows());
        let connection = target.connect(0);
        let errors = [
            connection.contains_each(&keys).unwrap_err(),
            connection.insert_all(&keys).unwrap_err(),
            connection.export_filter().unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.0.kind, ErrorKind::WrongObject);
            assert!(error.to_string().contains(expected_text), "{error}");
        }
    }
}

#[test]
fn exported_value_is_valid_and_has_exactly_present_keys() {
    let mut rng = Rng::with_seed(0);
    for (kind, key_count) in TableKind::ALL.into_iter().flat_map(|kind| [(kind, 20), (kind, 30_000)]) {
        let table = TestTable::new(kind.create_config(1e5), 0);
        let keys = fill_table(&table, &mut rng, key_count);
        let removed_count = if matches!(kind, TableKind::Counting | TableKind::Expiring) { 10 } else { 0 };
        assert!(keys[..removed_count].iter().all(|&key| table.connect(0).remove(key).unwrap()));

        let filter = table.connect(0).export_filter().unwrap();
        let contains_key = |key| match kind {
            TableKind::Expiring => TtlView::from_bytes(&filter)?.contains(key, to_time(0)),
            _ => open_filter(&filter).contains(key),
        };
        let validate = if kind == TableKind::Expiring { TtlView::validate } else { BloomView::validate };
        validate(&filter, GLOBAL_ALLOCATOR).unwrap();
        for (index, &key) in keys.iter().enumerate() {
            assert_eq!(contains_key(key).unwrap(), index >= removed_count, "{kind:?}");
        }
    }
}
