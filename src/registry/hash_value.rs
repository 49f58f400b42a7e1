//! Identifies the type `hll_hashval` and the `hll_hash_*` functions, of `pg_sketch_hll_compat` or of postgresql-hll.

use std::path::Path;

use pgrx::pg_sys::Oid;

use super::LIBRARY_NAME;
use crate::pg::catalog;
use crate::pg::layout::TypeLayout;

const POSTGRESQL_HLL_LIBRARY_NAME: &str = "hll";

/// Each function hashes its first argument as `hll_hash_any` does. The symbols after `hll_hash_any` are postgresql-hll's.
const HASH_FUNCTION_SYMBOLS: [&str; 12] = [
    "hll_hash_boolean",
    "hll_hash_smallint",
    "hll_hash_integer",
    "hll_hash_bigint",
    "hll_hash_bytea",
    "hll_hash_text",
    "hll_hash_any",
    "hll_hash_1byte",
    "hll_hash_2byte",
    "hll_hash_4byte",
    "hll_hash_8byte",
    "hll_hash_varlena",
];

pub fn is_hash_function(function: Oid) -> bool {
    get_symbol(function).is_some_and(|symbol| HASH_FUNCTION_SYMBOLS.contains(&symbol.as_str()))
        && is_hash_value_type(catalog::get_result_type(function))
}

/// Whether `function` is the final function of `hll_add_agg`. That function returns NULL for a group with no rows, but
/// an empty sketch for a group whose keys are all NULL, so a row with a NULL key must not be skipped.
pub fn is_add_agg_final_function(function: Oid) -> bool {
    get_symbol(function).is_some_and(|symbol| symbol == "hll_add_agg_final")
}

/// `type_oid` is a base type.
pub fn is_hash_value_type(type_oid: Oid) -> bool {
    let layout = TypeLayout::lookup(type_oid);
    layout.is_by_value()
        && layout.len() == 8
        && get_symbol(catalog::get_input_function(type_oid)).is_some_and(|symbol| symbol == "hll_hashval_in")
}

/// The C symbol of `function`, if `function` is in this library or in that of postgresql-hll.
fn get_symbol(function: Oid) -> Option<String> {
    catalog::get_library_symbol(function, |library| {
        Path::new(library).file_stem().is_some_and(|name| name == LIBRARY_NAME || name == POSTGRESQL_HLL_LIBRARY_NAME)
    })
}
