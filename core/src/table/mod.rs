//! One logical filter, stored in the rows of a table so that many transactions can write it concurrently.
//!
//! A key is stored as an `entry`: the first bits of its hash, with a count or an expiry time. The entries are in the rows
//! of a trie of `node`s, whose roots are the partitions. A write adds a row to a root, and `compaction` merges rows and
//! moves entries towards the leaves. Merging is commutative, so `search` can combine a key's entries in any order.
//!
//! `writer` implements the write protocol, `chain` keeps writers from needing each other's rows, and `storage` defines
//! the database operations that they require. `legacy` reads the rows of releases before 0.3.0.

mod chain;
mod compaction;
mod config;
mod contents;
mod entry;
mod evaluation_time;
mod header_row;
mod legacy;
mod node;
mod node_cache;
mod packed_column;
mod purge;
mod reader;
mod root_cache;
mod row;
mod search;
mod section;
mod sizing;
mod stats;
mod storage;
mod writer;

pub use config::TableConfig;
pub use evaluation_time::EvaluationTime;
pub use node_cache::NodeCache;
pub use reader::TableReader;
pub use search::IndexedHash;
pub use stats::TableStats;
pub use storage::{NewRow, RowId, RowKey, RowReader, RowStore, RowVisibility, ScanControl, ScanSnapshot, ScannedRow};
pub use writer::{OnPresentKey, TableWriter};
