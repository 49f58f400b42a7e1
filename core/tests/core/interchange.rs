//! Tests of the DataSketches, Trino and Redis formats.

use fastrand::Rng;
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::memory::GLOBAL_ALLOCATOR;
use pg_sketch_core::sketch::SketchBuilder;
use pg_sketch_core::sketch::interchange::{ExportFormat, export_sketch, import_sketch};
use pg_sketch_core::{ErrorKind, Result};

use crate::decoder_invariants::{FOREIGN_FORMATS, check_decoder_invariants};
use crate::support::{generate_hashes, open_sketch, to_precision};

/// Returns the key class and bytes of sketches that other systems wrote. The file names the producer of each.
pub fn read_vectors() -> Vec<(KeyClass, Vec<u8>)> {
    let parse_line = |line: &str| {
        let fields = Vec::from_iter(line.split('\t'));
        (KeyClass::from_hashed_as(fields[2].as_bytes()).unwrap(), const_hex::decode(fields[5]).unwrap())
    };
    include_str!("interchange_vectors.tsv").lines().skip(1).map(parse_line).collect()
}

fn import_bytes(bytes: &[u8], class: KeyClass) -> Result<Vec<u8>> {
    import_sketch(bytes, class, GLOBAL_ALLOCATOR).map(|sketch| sketch.to_vec())
}

fn export_bytes(sketch: &[u8], format: ExportFormat) -> Result<Vec<u8>> {
    export_sketch(&open_sketch(sketch), format, GLOBAL_ALLOCATOR).map(|bytes| bytes.to_vec())
}

fn build_sketch(log2m: u8, class: KeyClass, hashes: &[u64]) -> Vec<u8> {
    let mut builder = SketchBuilder::new(to_precision(log2m), class, GLOBAL_ALLOCATOR);
    builder.insert_all(hashes);
    builder.encode(GLOBAL_ALLOCATOR).to_vec()
}

#[test]
fn truncated_or_extended_vectors_are_rejected() {
    for (class, bytes) in read_vectors() {
        let expected = import_bytes(&bytes, class).unwrap();
        for len in 0..bytes.len() {
            match import_bytes(&bytes[..len], class) {
                // Removing the free slots of an updatable coupon table can leave the compact form.
                Ok(actual) => assert_eq!(actual, expected),
                Err(error) => assert_eq!(error.0.kind, ErrorKind::Corrupted, "{error}"),
            }
        }
        assert!(import_bytes(&[&bytes[..], &[1]].concat(), class).is_err());
    }
}

#[test]
fn export_survives_round_trip_in_every_mode() {
    let mut rng = Rng::with_seed(1);
    for (format, class) in FOREIGN_FORMATS {
        for key_count in [0, 1, 7, 8, 300, 1536, 1537, 2049, 200_000] {
            // Hash 0 has the maximum rank, which needs an overflow entry in Trino. A Redis import clamps that rank.
            let mut hashes = generate_hashes(&mut rng, key_count);
            hashes.extend((format != ExportFormat::Redis && key_count > 2000).then_some(0));
            let exported = export_bytes(&build_sketch(14, class, &hashes), format).unwrap();
            let imported = import_bytes(&exported, class).unwrap();
            assert_eq!(export_bytes(&imported, format).unwrap(), exported, "{format:?} {key_count}");
            assert!(check_decoder_invariants(&exported));
        }
    }
}

#[test]
fn export_reduces_higher_precision() {
    let hashes = generate_hashes(&mut Rng::with_seed(2), 50_000);
    for (format, class, log2m) in
        [(ExportFormat::Trino, KeyClass::TRINO_TEXT, 12), (ExportFormat::Redis, KeyClass::REDIS, 14)]
    {
        let [actual, expected] = [16, log2m].map(|log2m| export_bytes(&build_sketch(log2m, class, &hashes), format));
        assert_eq!(actual.unwrap(), expected.unwrap());
    }
}

#[test]
fn export_errors_name_the_template() {
    let hashes = generate_hashes(&mut Rng::with_seed(3), 1000);
    let export_to_redis = |log2m, class, hashes| export_bytes(&build_sketch(log2m, class, hashes), ExportFormat::Redis);
    for (log2m, class) in [(14, KeyClass::NUMBER), (14, KeyClass::TRINO_TEXT), (11, KeyClass::REDIS)] {
        let error = export_to_redis(log2m, class, &hashes).unwrap_err();
        assert!(error.0.hint.unwrap().contains("hll_new(14, 'redis')"));
    }
    let [actual, expected] = [11, 14].map(|log2m| export_to_redis(log2m, KeyClass::REDIS, &hashes[..9]).unwrap());
    assert_eq!(actual, expected);
}

#[test]
fn old_trino_dense_format_equals_current_format() {
    let nibbles = "0f00000000000012";
    for (old_overflow, overflows) in [("ffff00", "0000"), ("010005", "0100010005")] {
        let [old, current] = [format!("010402{nibbles}{old_overflow}"), format!("030402{nibbles}{overflows}")]
            .map(|hex| const_hex::decode(hex).unwrap());
        let imported = import_bytes(&old, KeyClass::TRINO_BIGINT).unwrap();
        assert_eq!(export_bytes(&imported, ExportFormat::Trino).unwrap(), current);
    }
}

#[test]
fn dense_redis_registers_are_validated() {
    let mut bytes = export_bytes(&build_sketch(14, KeyClass::REDIS, &[0]), ExportFormat::Redis).unwrap();
    assert_eq!((bytes.len(), bytes[16]), (12_304, 51));
    assert!(check_decoder_invariants(&bytes));
    assert!(import_bytes(&bytes[..12_303], KeyClass::REDIS).is_err());
    bytes[16] = 52;
    let message = import_bytes(&bytes, KeyClass::REDIS).unwrap_err().to_string();
    assert_eq!(message, "invalid Redis HyperLogLog value: expected register values of at most 51, found 52");
}

#[test]
fn datasketches_import_reduces_lg_k_and_clamps_ranks() {
    let import_registers = |lg_k: u8, registers: &[(usize, u8)]| {
        let mut bytes = vec![0; 40 + (1 << lg_k)];
        bytes[..8].copy_from_slice(&[10, 1, 7, lg_k, 0, 24, 0, 10]);
        registers.iter().for_each(|&(bucket, register)| bytes[40 + bucket] = register);
        import_bytes(&bytes, KeyClass::DATASKETCHES_BIGINT).unwrap()
    };
    let upper_half = 1 << 20;
    let actual =
        import_registers(21, &[(1, 2), (upper_half + 1, 5), (2, 7), (upper_half + 2, 3), (upper_half + 9, 63)]);
    assert_eq!(actual, import_registers(20, &[(1, 5), (2, 7), (9, 39)]));
}

/// Returns a sketch in registers mode, as an import of `key_count` keys gives.
pub fn build_dense_import(rng: &mut Rng, log2m: u8, key_count: usize) -> Vec<u8> {
    let sketch = build_sketch(log2m, KeyClass::DATASKETCHES_BIGINT, &generate_hashes(rng, key_count));
    import_bytes(&export_bytes(&sketch, ExportFormat::DataSketches).unwrap(), KeyClass::DATASKETCHES_BIGINT).unwrap()
}

#[test]
fn dense_import_is_smaller_than_hll_4() {
    let mut rng = Rng::with_seed(4);
    for log2m in [12, 14] {
        for keys_per_bucket in [1, 3, 10, 100] {
            let (actual_len, hll_4_len) =
                (build_dense_import(&mut rng, log2m, keys_per_bucket << log2m).len(), 40 + (1 << log2m) / 2);
            assert!(actual_len < hll_4_len, "{actual_len} bytes at {log2m}, {keys_per_bucket} keys per bucket");
        }
    }
}

#[test]
fn union_of_dense_imports_has_maximum_of_each_register() {
    let mut rng = Rng::with_seed(5);
    let read_registers = |sketch: &[u8]| export_bytes(sketch, ExportFormat::DataSketches).unwrap().split_off(40);
    for log2m in 4..=12 {
        // The key counts are on both sides of the threshold at which planes are stored as slices.
        let imports =
            [1, 2, 3, 4, 40, 400].map(|factor| build_dense_import(&mut rng, log2m, 8 + (factor << log2m) / 4));
        for [left, right] in imports.array_windows() {
            let mut union =
                SketchBuilder::from_pair(&open_sketch(left), &open_sketch(right), GLOBAL_ALLOCATOR).unwrap();
            let union = union.encode(GLOBAL_ALLOCATOR);
            let register_pairs = read_registers(left).into_iter().zip(read_registers(right));
            assert_eq!(read_registers(&union), Vec::from_iter(register_pairs.map(|(left, right)| left.max(right))));
            assert!(check_decoder_invariants(&union));
        }
    }
}

#[test]
fn union_of_no_sketches_is_exported_at_default_precision_of_other_system() {
    let identity = SketchBuilder::new_identity(GLOBAL_ALLOCATOR).encode(GLOBAL_ALLOCATOR);
    for ((format, class), log2m) in FOREIGN_FORMATS.into_iter().zip([12, 12, 14]) {
        let expected = export_bytes(&build_sketch(log2m, class, &[]), format).unwrap();
        assert_eq!(export_bytes(&identity, format).unwrap(), expected, "{format:?}");
    }
}

#[test]
fn error_for_higher_precision_names_the_template() {
    let sketch = build_dense_import(&mut Rng::with_seed(6), 12, 1000);
    let result = SketchBuilder::from_sketch_with_precision(&open_sketch(&sketch), to_precision(14), GLOBAL_ALLOCATOR);
    let hint = result.err().unwrap().0.hint.unwrap();
    assert!(hint.contains("hll_agg(value, hll_new(14, 'datasketches bigint'))"), "{hint}");
}

#[test]
fn import_of_foreign_bytes_as_native_class_names_the_systems() {
    for (_, bytes) in read_vectors() {
        let hint = import_bytes(&bytes, KeyClass::TEXT).unwrap_err().0.hint.unwrap_or_default();
        assert!(hint.contains("'datasketches bigint'"), "{hint}");
    }
}
