//! Lookups in Citus's catalog.

use std::ffi::CString;

use pgrx::pg_sys::{self, Oid};

use crate::ffi;
use crate::pg::catalog_scan::scan_catalog_oids;

/// Returns false for every table if Citus is not installed.
pub fn is_citus_table(table: Oid) -> bool {
    let (catalog_name, index_name) = (c"pg_dist_partition", c"pg_dist_partition_logical_relid_index");
    // SAFETY: the first column of both the catalog and the index is `logicalrelid`, which is a non-null `regclass`.
    !unsafe { scan_catalog_oids(catalog_name, index_name, pg_sys::F_OIDEQ, table.into()) }.is_empty()
}

/// Whether the Citus table `table` has a shard with no placement on this node.
pub fn has_remote_shard(table: Oid) -> bool {
    let statement = format!(
        "SELECT FROM pg_catalog.pg_dist_shard WHERE logicalrelid = {}::pg_catalog.oid AND shardid NOT IN \
         (SELECT shardid FROM pg_catalog.pg_dist_placement JOIN pg_catalog.pg_dist_local_group USING (groupid))",
        table.to_u32()
    );
    let statement = CString::new(statement).expect("the statement contains no NUL byte");
    // SAFETY: `statement` is a C string. `SPI_processed` is read before `SPI_finish` closes the connection.
    unsafe {
        ffi!(SPI_connect());
        ffi!(SPI_execute(statement.as_ptr(), true, 1));
        let row_count = pg_sys::SPI_processed;
        ffi!(SPI_finish());
        row_count > 0
    }
}
