//! The header row, which stores the key class when the keys tell more about it than the template does. Without that row,
//! a key of the wrong type would be accepted as new.

use super::config::{TableConfig, TableTemplate};
use super::storage::{NewRow, RowKey, RowReader, RowStore, RowVisibility, ScanControl, ScanSnapshot};
use crate::format::SerializedValue;
use crate::key::KeyClass;
use crate::memory::AllocatorRef;
use crate::{Error, ErrorKind, Result};

/// Also the number under which the row is locked, as a partition is.
pub const HEADER_SLOT: i32 = -1;
const HEADER_NODE: i32 = 1;

#[cold]
pub fn serialization_failure_error() -> Error {
    Error::new(ErrorKind::Conflict, "could not serialize access due to a concurrent write to the filter table")
        .with_hint("Retry the transaction.")
}

/// Returns the key class of the table in the transaction's snapshot.
pub fn read_key_class(rows: &mut impl RowReader, config: &TableConfig) -> Result<KeyClass> {
    let mut key_class = config.get_key_class();
    if key_class != KeyClass::UNSET && !key_class.is_composite() && !key_class.has_record() {
        return Ok(key_class);
    }
    rows.scan_nodes(ScanSnapshot::Transaction, HEADER_SLOT, &[HEADER_NODE], |row| {
        if let Some(filter) = row.filter {
            key_class = merge_classes(key_class, TableTemplate::from_filter(filter)?.get_key_class())?;
        }
        Ok(ScanControl::Continue)
    })?;
    Ok(key_class)
}

/// Adds `key_class`, the class of the keys to insert, to the table's class, and returns the result.
pub fn update_key_class<'m>(
    store: &mut impl RowStore<'m>,
    config: &TableConfig,
    key_class: KeyClass,
    allocator: AllocatorRef<'m>,
) -> Result<KeyClass> {
    loop {
        store.lock_partition(HEADER_SLOT);
        let (mut stored_class, mut concurrent_xid) = (config.get_key_class(), None);
        let (mut row_ids, mut seq) = (Vec::new(), 0);
        store.scan_nodes(ScanSnapshot::Latest, HEADER_SLOT, &[HEADER_NODE], |row| {
            match (row.visibility, row.filter) {
                (RowVisibility::Concurrent(xid), _) => concurrent_xid = Some(xid),
                (RowVisibility::CommittedAfterSnapshot, _) => return Err(serialization_failure_error()),
                (_, Some(filter)) => {
                    stored_class = merge_classes(stored_class, TableTemplate::from_filter(filter)?.get_key_class())?;
                    seq = row.key.seq.saturating_sub(1).min(seq);
                    row_ids.push(row.id);
                }
                (_, None) => {}
            }
            Ok(ScanControl::Continue)
        })?;
        if let Some(xid) = concurrent_xid {
            store.unlock_and_wait(xid);
            continue;
        }
        let merged_class = merge_classes(stored_class, key_class)?;
        if merged_class != stored_class {
            row_ids.into_iter().try_for_each(|row_id| store.delete_row(row_id))?;
            let filter = Some(config.with_key_class(merged_class).serialize_template(allocator));
            let key = RowKey { slot: HEADER_SLOT, node: HEADER_NODE, seq };
            store.insert_row(NewRow { key, filter, detail: SerializedValue::with_capacity(0, allocator) })?;
        }
        store.unlock_partition();
        return Ok(merged_class);
    }
}

fn merge_classes(stored_class: KeyClass, key_class: KeyClass) -> Result<KeyClass> {
    stored_class.merge(key_class).map_err(|_| stored_class.key_mismatch_error(key_class))
}
