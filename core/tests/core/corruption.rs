//! Mutation tests of every decoder.

use fastrand::Rng;
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::map::MapBuilder;
use pg_sketch_core::memory::GLOBAL_ALLOCATOR;
use pg_sketch_core::sketch::interop::{ExportOptions, export_hll};
use pg_sketch_core::ttl::{Time, Ttl, TtlBuilder, TtlTemplate};

use crate::decoder_invariants::check_decoder_invariants;
use crate::interchange::{build_dense_import, read_vectors};
use crate::support::{
    build_filter, build_fingerprint_filter, build_templates, convert_to_registers, generate_hashes,
    import_with_regwidth, open_sketch, simulate_sketch,
};

fn mutate_bytes(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..4) {
        // Half of the mutations target the header, where they have the greatest effect.
        let max_offset = if rng.bool() { bytes.len().min(96) } else { bytes.len() };
        let offset = rng.usize(..max_offset.max(1));
        match (rng.u8(..8), bytes.get_mut(offset)) {
            (0, _) => bytes.truncate(offset),
            (1, _) => bytes.insert(offset, rng.u8(..)),
            (2, Some(byte)) => *byte = [0, 0xff, rng.u8(..)][rng.usize(..3)],
            (3, Some(byte)) => *byte = byte.rotate_left(1),
            (_, Some(byte)) => *byte ^= 1 << rng.u8(..8),
            (_, None) => {}
        }
    }
    bytes
}

/// Returns valid values of every type, mode and kind, of each postgresql-hll representation, and of other systems.
fn build_valid_values(rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut values = vec![const_hex::decode("128b7f004403b7fb05c44a104403b7fb05c44a").unwrap()];
    for (log2m, count) in [(11, 0.0), (11, 9.0), (4, 17.0), (4, 1e19), (5, 1e4), (8, 90.0), (11, 1e5), (13, 2e3)] {
        let sketch = simulate_sketch(rng, log2m, count);
        let exported = export_hll(
            &open_sketch(&sketch),
            ExportOptions { regwidth: 6, expthresh: 0, sparseon: 1 },
            GLOBAL_ALLOCATOR,
        )
        .unwrap();
        values.extend([convert_to_registers(&sketch), exported.to_vec(), sketch]);
    }
    values.push(import_with_regwidth(&simulate_sketch(rng, 8, 600.0), 3));
    for count in [0, 3, 50] {
        let keys = generate_hashes(rng, count);
        values.extend(build_templates().into_iter().map(|template| build_filter(template, &keys).unwrap()));
        values.extend([0.01, 1e-12].map(|fp_rate| build_fingerprint_filter(&keys, fp_rate)));
        let mut ttl_builder = TtlBuilder::new(
            TtlTemplate { key_class: KeyClass::TEXT, ttl: Ttl::from_interval(0, 1, 0).unwrap() },
            GLOBAL_ALLOCATOR,
        );
        let mut map_builder = MapBuilder::new(0.01, GLOBAL_ALLOCATOR).unwrap();
        for (index, &key) in keys.iter().enumerate() {
            ttl_builder.insert(key, Time::from_micros_since_2000(key as i64 >> 24).unwrap()).unwrap();
            map_builder.insert((index.to_string().as_bytes(), "é".repeat(index % 7 * 22).as_bytes())).unwrap();
        }
        values.extend(
            [ttl_builder.serialize(GLOBAL_ALLOCATOR), map_builder.serialize(GLOBAL_ALLOCATOR)]
                .map(|bytes| bytes.unwrap().to_vec()),
        );
    }
    values.extend(read_vectors().into_iter().map(|(_, bytes)| bytes));
    values.extend([60, 5000].map(|key_count| build_dense_import(rng, 8, key_count)));
    values
}

#[test]
fn corrupted_values_are_rejected_or_satisfy_invariants() {
    let mut rng = Rng::with_seed(1);
    for (index, original) in build_valid_values(&mut rng).into_iter().enumerate() {
        // `make fuzz` uses the same values as its seed corpus.
        if let Ok(corpus_directory) = std::env::var("FUZZ_CORPUS") {
            std::fs::write(format!("{corpus_directory}/original-{index}"), &original).unwrap();
        }
        assert!(check_decoder_invariants(&original));
        let accepted_count = (0..1500).filter(|_| check_decoder_invariants(&mutate_bytes(&mut rng, &original))).count();
        assert!(accepted_count < 1400, "{original:?}");
    }
}
