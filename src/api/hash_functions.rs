//! The type `hll_hashval` and the `hll_hash_*` functions of `pg_sketch_hll_compat`.

use std::ffi::CStr;

use pg_sketch_core::Result;

use crate::export;
use crate::key::{HashArgument, HashValue};
use crate::pg::error::report_warning;

// PostgreSQL loads libraries with `RTLD_GLOBAL`, so no symbol may equal one that postgresql-hll calls internally, such
// as `hll_hash_4byte`.
export! {
    "hll_hashval_in" => parse_hash_value, (text);
    "hll_hash_boolean" => hash_argument, (value, seed);
    "hll_hash_smallint" => hash_argument, (value, seed);
    "hll_hash_integer" => hash_argument, (value, seed);
    "hll_hash_bigint" => hash_argument, (value, seed);
    "hll_hash_bytea" => hash_argument, (value, seed);
    "hll_hash_text" => hash_argument, (value, seed);
    "hll_hash_any" => hash_argument, (value, seed);
}

fn parse_hash_value(text: &CStr) -> Result<HashValue> {
    Ok(HashValue::parse(text))
}

fn hash_argument(value: HashArgument, seed: i32) -> Result<HashValue> {
    if seed < 0 {
        // The text is postgresql-hll's. Implementations in other languages sign-extend the seed, and so get another hash.
        report_warning(c"negative seed values not compatible");
    }
    Ok(value.hash_with_seed(seed.cast_unsigned()))
}
