//! The invariants of a table that has a row with arbitrary bytes. The mutation tests and the fuzzer both check them.

use pg_sketch_core::bloom::BloomView;
use pg_sketch_core::format::Format;
use pg_sketch_core::memory::GLOBAL_ALLOCATOR;
use pg_sketch_core::table::RowKey;
use pg_sketch_core::ttl::TtlView;

use super::support::{TTL, TableKind, TestTable};

const KEYS: [u64; 4] = [0, 1, 0x0009_e377_9b97_f4a7, u64::MAX >> 4];

/// Asserts that no call panics on a table whose root and whose first node at depth 2 have a row with `detail`, and that an
/// exported value is valid. Returns whether a table of any kind accepted the row.
pub fn check_row_invariants(detail: &[u8]) -> bool {
    let accepted_by_kind = [TableKind::Standard, TableKind::Counting, TableKind::Expiring].map(|kind| {
        let table = TestTable::new(kind.create_config(1e5), 0);
        for slot in [-2, -3] {
            table.get_database().insert_row(0, RowKey { slot, node: 0, seq: 1000 }, None, detail);
        }
        table.get_database().commit(0);
        let connection = table.connect(0);
        if let Ok(filter) = connection.export_filter() {
            let validate = if kind == TableKind::Expiring { TtlView::validate } else { BloomView::validate };
            validate(&filter, GLOBAL_ALLOCATOR).unwrap();
        }
        let is_accepted = connection.contains_each(&KEYS).is_ok();
        _ = connection.read(|reader| reader.compute_stats());
        _ = connection.insert_all(&KEYS);
        _ = connection.remove(KEYS[0]);
        table.tick.set(2 * TTL);
        _ = connection.purge();
        is_accepted
    });
    accepted_by_kind.contains(&true)
}
