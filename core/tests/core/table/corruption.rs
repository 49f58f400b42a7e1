//! Rows whose column `detail` is damaged.

use fastrand::Rng;
use pg_sketch_core::ErrorKind;

use super::row_invariants::check_row_invariants;
use super::support::{TableKind, TestTable};
use crate::support::generate_hashes;

#[test]
fn damaged_rows_cause_no_panic() {
    let mut rng = Rng::with_seed(0);
    for kind in TableKind::ALL {
        let table = TestTable::new(kind.create_config(1e5), 0);
        generate_hashes(&mut rng, 700).chunks(100).for_each(|keys| _ = table.insert_and_commit(keys));
        let rows = table.dump_rows();
        // `make fuzz` uses a row of each kind in its seed corpus.
        if let Ok(corpus_directory) = std::env::var("FUZZ_CORPUS") {
            std::fs::write(format!("{corpus_directory}/table-row-{kind:?}"), &rows[0].detail).unwrap();
        }
        assert!(rows.iter().all(|row| check_row_invariants(&row.detail)));
        for _ in 0..1500 {
            let mut detail = rows[rng.usize(..rows.len())].detail.to_vec();
            for _ in 0..rng.usize(1..4) {
                // The headers of the row and of its first section are in the first 58 bytes.
                let index = if rng.bool() { rng.usize(..58) } else { rng.usize(..detail.len()) };
                detail[index] = [0, 1, 0x7f, 0xff, rng.u8(..65), rng.u8(..)][rng.usize(..6)];
            }
            if rng.u8(..8) == 0 {
                detail.truncate(rng.usize(..detail.len()));
            }
            check_row_invariants(&detail);
        }
    }
}

#[test]
fn section_with_more_entries_than_fingerprints_is_corrupted() {
    let table = TestTable::new(TableKind::Standard.create_config(1e3), 0);
    table.insert_and_commit(&[0]);
    let mut rows = table.dump_rows();
    // Each section claims 65,535 entries of the width 16, which take no bytes at depth 4.
    rows[0].key.slot = -5;
    rows[0].detail = [&rows[0].detail[..53], &[16, 0, 0, 0xff, 0xff].repeat(10)].concat().into();
    let damaged_table = TestTable::new(table.config, 1);
    let mut ancestor = rows[0].clone();
    // The bytes 37 to 44 are `children_retention`.
    ancestor.detail = [&ancestor.detail[..37], &[1; 16]].concat().into();
    for slot in [-2, -3, -4] {
        ancestor.key.slot = slot;
        rows.push(ancestor.clone());
    }
    damaged_table.restore_rows(&rows);
    assert_eq!(damaged_table.connect(0).export_filter().unwrap_err().0.kind, ErrorKind::Corrupted);
}
