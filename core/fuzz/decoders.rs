//! Fuzzes every decoder. The first byte of the input determines which decoder accepts the input.

#![no_main]

#[path = "../tests/core/decoder_invariants.rs"]
mod decoder_invariants;

#[allow(dead_code, reason = "the fuzzer uses only part of the in-memory database")]
#[path = "../tests/core/table"]
mod table {
    mod database;
    pub mod row_invariants;
    mod store;
    mod support;
}

/// The first byte of a filter table's row. No stored type has it as its tag.
const ROW_FORMAT_VERSION: u8 = 3;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    decoder_invariants::check_decoder_invariants(bytes);
    if bytes.first() == Some(&ROW_FORMAT_VERSION) {
        table::row_invariants::check_row_invariants(bytes);
    }
});
