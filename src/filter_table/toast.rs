//! Reads the out-of-line values of uncommitted rows.
//!
//! No snapshot protects such a value: once its inserter aborts, `VACUUM` or pruning can remove its chunks, even while the
//! row's page is pinned. PostgreSQL's own detoasting reports that as data corruption.

use pgrx::pg_sys::{self, Datum, Oid};

use crate::ffi;
use crate::pg::relation::Relation;
use crate::pg::{server, varlena};

const HEADER_LEN: usize = pg_sys::VARHDRSZ as usize;

/// Returns a decompressed copy of the value in the current memory context, or `None` if any of its chunks is missing.
///
/// # Safety
/// `datum` is an on-disk TOAST pointer from a row of a locked table.
pub unsafe fn try_detoast_external(datum: Datum) -> Option<Datum> {
    /// The header byte and the tag.
    const POINTER_OFFSET: usize = 2;
    const STORED_LEN_MASK: u32 = (1 << pg_sys::VARLENA_EXTSIZE_BITS) - 1;
    // SAFETY: `datum` has an unaligned `varatt_external` at `POINTER_OFFSET`, by this function's contract.
    let pointer = unsafe { datum.cast_mut_ptr::<pg_sys::varatt_external>().byte_add(POINTER_OFFSET).read_unaligned() };
    let stored_len = (pointer.va_extinfo & STORED_LEN_MASK) as usize;
    // SAFETY: `palloc0` returns aligned memory of the requested size, or raises an error.
    let (value, body) = unsafe {
        let value = ffi!(palloc0(HEADER_LEN + stored_len)).cast::<u8>();
        (value, std::slice::from_raw_parts_mut(value.add(HEADER_LEN), stored_len))
    };
    // SAFETY: `va_toastrelid` identifies a TOAST table, by this function's contract.
    let is_complete = unsafe { read_chunks(pointer.va_toastrelid, pointer.va_valueid, body) };
    let is_compressed = HEADER_LEN + stored_len < pointer.va_rawsize as usize;
    // SAFETY: with its header, a complete `value` is the varlena that was stored. `detoast` copies a compressed one, and
    // returns any other as it is.
    unsafe {
        value.cast::<u32>().write(varlena::encode_header((HEADER_LEN + stored_len) as u32, is_compressed));
        let result = is_complete.then(|| varlena::detoast::<u8>(value.into()));
        if result != Some(value) {
            ffi!(pfree(value.cast()));
        }
        result.map(Datum::from)
    }
}

/// Concatenates the chunks of `value_id` into `body`. Returns whether they fill `body` exactly.
///
/// # Safety
/// `table_oid` identifies the TOAST table of a locked table.
unsafe fn read_chunks(table_oid: Oid, value_id: Oid, mut body: &mut [u8]) -> bool {
    const CHUNK_DATA_ATTRIBUTE: i32 = 3;
    let open_relation = |oid| Relation::open(oid, pg_sys::AccessShareLock).expect("the TOAST table's owner is locked");
    let table = open_relation(table_oid);
    let index = open_relation(table.get_primary_key_index());
    let mut key = pg_sys::ScanKeyData::default();
    server::ScanKeyInit(&mut key, 1, pg_sys::BTEqualStrategyNumber as _, pg_sys::F_OIDEQ.into(), value_id.into());
    // SAFETY: `index` is the open index of `table`, and its first column is the value's OID. `chunk_data` is a `bytea`
    // that is neither NULL nor toasted, and is copied before the scan advances.
    unsafe {
        let snapshot = &raw mut pg_sys::SnapshotAnyData;
        let scan = ffi!(systable_beginscan_ordered(table.as_ptr(), index.as_ptr(), snapshot, 1, &mut key));
        while let Some(tuple) =
            ffi!(systable_getnext_ordered(scan, pg_sys::ScanDirection::ForwardScanDirection)).as_mut()
        {
            let datum = ffi!(SPI_getbinval(tuple, (*table.as_ptr()).rd_att, CHUNK_DATA_ATTRIBUTE, &mut false));
            let chunk = varlena::detoast_bytes(datum);
            body.split_off_mut(..chunk.len()).expect("the chunks fit the value's length").copy_from_slice(chunk);
        }
        ffi!(systable_endscan_ordered(scan));
    }
    body.is_empty()
}
