//! A sketch of a DataSketches key class takes each rank from the hash bits above 26, at every precision.

use std::collections::BTreeSet;

use fastrand::Rng;
use pg_sketch_core::format::Format;
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::memory::GLOBAL_ALLOCATOR;
use pg_sketch_core::sketch::interop::{ExportOptions, export_hll, import_hll};
use pg_sketch_core::sketch::{
    Confidence, Estimator, KeyWindow, Overlap, SketchBuilder, SketchView, UnionWindow, estimate_overlap,
};

use crate::support::{
    build_sketch, compute_mean_and_rms, convert_to_registers, generate_hashes, import_with_regwidth, open_sketch,
    to_precision,
};

const CLASS: KeyClass = KeyClass::DATASKETCHES_BIGINT;
const MAX_RANK: u32 = 39;
const MODE_OFFSET: usize = 3;
const CLASS_OFFSET: usize = 4;
/// The length of the header before the register limit.
const HEADER_LEN: usize = 8;

fn encode_validated(mut builder: SketchBuilder) -> Vec<u8> {
    let bytes = builder.encode(GLOBAL_ALLOCATOR).to_vec();
    SketchView::validate(&bytes, GLOBAL_ALLOCATOR).unwrap();
    bytes
}

fn build_foreign_sketch(log2m: u8, hashes: &[u64]) -> Vec<u8> {
    let mut builder = SketchBuilder::new(to_precision(log2m), CLASS, GLOBAL_ALLOCATOR);
    hashes.iter().for_each(|&hash| builder.insert(hash));
    encode_validated(builder)
}

fn reduce_sketch(bytes: &[u8], log2m: u8) -> Vec<u8> {
    let reduced = SketchBuilder::from_sketch_with_precision(&open_sketch(bytes), to_precision(log2m), GLOBAL_ALLOCATOR);
    encode_validated(reduced.unwrap())
}

/// Merges `sketches` as `hll_merge_agg` does, starting without a key class.
fn aggregate_sketches(sketches: &[Vec<u8>]) -> Vec<u8> {
    let mut union = SketchBuilder::new_identity(GLOBAL_ALLOCATOR);
    sketches.iter().for_each(|bytes| union.merge(&open_sketch(bytes)).unwrap());
    encode_validated(union)
}

/// Replaces the key class of a dense native sketch with `CLASS`, without changing its planes.
fn overwrite_class(native: &[u8]) -> Vec<u8> {
    let mut bytes = build_foreign_sketch(native[2], &[]);
    bytes[MODE_OFFSET] = native[MODE_OFFSET];
    let has_register_limit = native[1] > 1;
    bytes.truncate(HEADER_LEN + usize::from(!has_register_limit));
    bytes.extend(&native[HEADER_LEN..]);
    bytes
}

/// Returns native hashes with the buckets and ranks that DataSketches assigns to `hashes` at precision `log2m`.
fn to_native_hashes(log2m: u8, hashes: &[u64]) -> Vec<u64> {
    let convert_hash = |hash: &u64| {
        let rank = ((hash >> 26).trailing_zeros() + 1).min(MAX_RANK);
        (hash % (1 << log2m)) | 1 << (u32::from(log2m) + rank - 1)
    };
    hashes.iter().map(convert_hash).collect()
}

/// Returns the registers-mode sketch of `hashes`, whose ranks are computed without the code under test.
fn build_foreign_registers(log2m: u8, hashes: &[u64]) -> Vec<u8> {
    let unsliced = overwrite_class(&convert_to_registers(&build_sketch(log2m, &to_native_hashes(log2m, hashes))));
    // Copying the planes changes no rank, and gives them the encoding of a foreign class.
    encode_validated(SketchBuilder::from_sketch(&SketchView::from_bytes(&unsliced).unwrap(), GLOBAL_ALLOCATOR))
}

/// Returns random hashes, preceded by hashes of the two highest ranks.
fn generate_edge_hashes(rng: &mut Rng, count: usize) -> Vec<u64> {
    [vec![0, (1 << 26) - 1, 1 << 63 | 5], generate_hashes(rng, count)].concat()
}

#[test]
fn every_insert_path_sets_the_bits_of_the_datasketches_rule() {
    for log2m in [4, 7, 11] {
        let hashes = generate_edge_hashes(&mut Rng::with_seed(log2m.into()), 1500);
        let expected = overwrite_class(&build_sketch(log2m, &to_native_hashes(log2m, &hashes)));
        assert_eq!(build_foreign_sketch(log2m, &hashes), expected);

        let mut builder = SketchBuilder::new(to_precision(log2m), KeyClass::UNSET, GLOBAL_ALLOCATOR);
        builder.class = CLASS;
        hashes.chunks(100).for_each(|batch| builder.insert_all(batch));
        assert_eq!(builder.estimate_cardinality(), open_sketch(&expected).estimate_mle());
        assert_eq!(encode_validated(builder), expected);

        let mut stored = build_sketch(log2m, &[]);
        stored[CLASS_OFFSET] = 0;
        for &hash in &hashes {
            if let Some(changed) = open_sketch(&stored).try_insert(hash, CLASS, GLOBAL_ALLOCATOR) {
                stored = changed.to_vec();
            }
        }
        assert_eq!(stored, expected);
        assert!(hashes.iter().all(|&hash| open_sketch(&stored).try_insert(hash, CLASS, GLOBAL_ALLOCATOR).is_none()));
    }
}

#[test]
fn reduction_matches_direct_build() {
    let mut rng = Rng::with_seed(1);
    for (high, low) in [(5, 4), (12, 11), (14, 12), (15, 12), (20, 4)] {
        for key_count in [0, 300, 20_000] {
            let hashes = generate_edge_hashes(&mut rng, key_count);
            assert_eq!(reduce_sketch(&build_foreign_sketch(high, &hashes), low), build_foreign_sketch(low, &hashes));
        }
    }
}

#[test]
fn registers_keep_the_highest_rank_through_reduction_and_union() {
    let hashes = generate_edge_hashes(&mut Rng::with_seed(2), 9000);
    let (registers, expected) = (build_foreign_registers(12, &hashes), build_foreign_registers(9, &hashes));
    assert_eq!(reduce_sketch(&registers, 12), registers);
    assert_eq!(reduce_sketch(&registers, 9), expected);
    let operands = [build_foreign_registers(12, &hashes[..5000]), build_foreign_sketch(9, &hashes[4000..])];
    assert_eq!(aggregate_sketches(&operands), expected);
}

#[test]
fn unions_across_precisions_match_direct_build() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let inputs = Vec::from_iter((0..4).map(|_| {
            let key_count = [1, 12, 100, 4000][rng.usize(..4)];
            (rng.u8(4..=11), generate_edge_hashes(&mut rng, key_count))
        }));
        let sketches = Vec::from_iter(inputs.iter().map(|(log2m, hashes)| build_foreign_sketch(*log2m, hashes)));
        let min_log2m = inputs.iter().map(|input| input.0).min().unwrap();
        let expected =
            build_foreign_sketch(min_log2m, &Vec::from_iter(inputs.iter().flat_map(|input| input.1.clone())));
        assert_eq!(aggregate_sketches(&sketches), expected, "seed {seed}");
        let partial_states = [aggregate_sketches(&sketches[2..]), aggregate_sketches(&sketches[..2])];
        assert_eq!(aggregate_sketches(&partial_states), expected, "seed {seed}");

        let pair = SketchBuilder::from_pair(&open_sketch(&sketches[0]), &open_sketch(&sketches[1]), GLOBAL_ALLOCATOR);
        let pair = pair.unwrap();
        let expected = build_foreign_sketch(pair.precision().get(), &[&inputs[0].1[..], &inputs[1].1].concat());
        assert_eq!(encode_validated(pair), expected, "seed {seed}");
    }
}

#[test]
fn union_of_sparse_sketches_loses_no_token_after_planes_are_full() {
    let hashes = generate_hashes(&mut Rng::with_seed(3), 20_000);
    let sketches = Vec::from_iter(hashes.chunks(16).map(|chunk| build_foreign_sketch(6, chunk)));
    assert_eq!(aggregate_sketches(&sketches), build_foreign_sketch(6, &hashes));
}

#[test]
fn key_window_matches_direct_build_after_a_class_change() {
    let hashes = generate_edge_hashes(&mut Rng::with_seed(4), 600);
    let mut window = KeyWindow::new(to_precision(7), KeyClass::NUMBER, GLOBAL_ALLOCATOR);
    hashes.iter().for_each(|&hash| window.push(hash));
    hashes.iter().for_each(|&hash| window.pop(hash));
    window.class = CLASS;
    for (index, &hash) in hashes.iter().enumerate() {
        window.push(hash);
        if index >= 200 {
            window.pop(hashes[index - 200]);
        }
        let expected = build_foreign_sketch(7, &hashes[index.saturating_sub(199)..=index]);
        assert_eq!(*window.encode(GLOBAL_ALLOCATOR), expected, "row {index}");
        assert_eq!(window.estimate_cardinality(), open_sketch(&expected).estimate_mle());
    }
}

#[test]
fn union_window_across_precisions_matches_direct_build() {
    let mut rng = Rng::with_seed(5);
    let rows = Vec::from_iter((0..150).map(|_| {
        let key_count = [1, 10, 40, 1500][rng.usize(..4)];
        (rng.u8(6..=10), generate_hashes(&mut rng, key_count))
    }));
    let mut window = UnionWindow::new(GLOBAL_ALLOCATOR);
    for (index, (log2m, hashes)) in rows.iter().enumerate() {
        window.push(&open_sketch(&build_foreign_sketch(*log2m, hashes))).unwrap();
        if index >= 4 {
            window.pop().unwrap();
        }
        let frame = &rows[index.saturating_sub(3)..=index];
        let frame_hashes = Vec::from_iter(frame.iter().flat_map(|row| row.1.clone()));
        let expected = build_foreign_sketch(frame.iter().map(|row| row.0).min().unwrap(), &frame_hashes);
        assert_eq!(*window.encode(GLOBAL_ALLOCATOR).unwrap().unwrap(), expected, "row {index}");
    }
}

#[test]
fn overlaps_across_precisions_are_within_their_bounds() {
    let confidence = Confidence::new(0.9999).unwrap();
    let hashes = generate_hashes(&mut Rng::with_seed(6), 30_000);
    let ranges = [(12, 0..20_000), (14, 5000..25_000), (13, 8000..30_000), (15, 0..10_000), (20, 9000..19_000)];
    let sketches = ranges.clone().map(|(log2m, range)| build_foreign_sketch(log2m, &hashes[range]));
    // The last sketch has tokens.
    let cases: [(&[usize], &[usize]); 7] = [
        (&[0, 1], &[]),
        (&[0, 4], &[]),
        (&[1], &[0]),
        (&[0, 1, 2], &[]),
        (&[0, 1, 2], &[3]),
        (&[0, 1, 4], &[3]),
        (&[0, 1], &[3, 4]),
    ];
    for (all_of, none_of) in cases {
        let mut expected = BTreeSet::from_iter(0..hashes.len());
        all_of.iter().for_each(|&operand| expected.retain(|key| ranges[operand].1.contains(key)));
        none_of.iter().for_each(|&operand| expected.retain(|key| !ranges[operand].1.contains(key)));
        let open_all = |operands: &[usize]| Vec::from_iter(operands.iter().map(|&index| open_sketch(&sketches[index])));
        let result = estimate_overlap(&open_all(all_of), &open_all(none_of), confidence, GLOBAL_ALLOCATOR).unwrap();
        assert!((result.low..=result.high).contains(&(expected.len() as f64)), "{all_of:?} {none_of:?}: {result:?}");
    }
    let same_keys = build_foreign_sketch(15, &hashes[..20_000]);
    let overlap = Overlap::new(open_sketch(&sketches[0]), open_sketch(&same_keys), GLOBAL_ALLOCATOR).unwrap();
    assert_eq!(overlap.estimate_jaccard(), 1.0);
}

#[test]
fn estimates_after_reduction_have_the_theoretical_error() {
    const TRIAL_COUNT: usize = 100;
    const KEY_COUNT: usize = 8000;
    let mut rng = Rng::with_seed(7);
    let sketches = Vec::from_iter(
        (0..TRIAL_COUNT).map(|_| reduce_sketch(&build_foreign_sketch(11, &generate_hashes(&mut rng, KEY_COUNT)), 8)),
    );
    for (estimator, error_constant) in [(Estimator::MaximumLikelihood, 0.65), (Estimator::HyperLogLog, 1.04)] {
        let estimates =
            sketches.iter().map(|bytes| open_sketch(bytes).estimate_cardinality(estimator, GLOBAL_ALLOCATOR));
        let errors = Vec::from_iter(estimates.map(|estimate| estimate / KEY_COUNT as f64 - 1.0));
        let ((bias, rms), standard_error) = (compute_mean_and_rms(&errors), error_constant / 256f64.sqrt());
        assert!(bias.abs() < 4.0 * standard_error / (TRIAL_COUNT as f64).sqrt(), "{estimator:?}: bias {bias}");
        assert!((rms / standard_error - 1.0).abs() < 4.0 / (2.0 * TRIAL_COUNT as f64).sqrt(), "{estimator:?}: {rms}");
    }
}

#[test]
fn estimates_are_within_bounds_where_the_highest_rank_is_common() {
    // With 2^38 keys per bucket, ranks 38 and 39 each occur in a bucket with probability 1 − 1/e.
    let (mut rng, mut hashes, cardinality) = (Rng::with_seed(8), Vec::new(), 2f64.powi(38 + 12));
    for rank in 1..=MAX_RANK {
        let probability = -(-2f64.powi(38 - rank.min(38) as i32)).exp_m1();
        let rank_bit = 1u64.unbounded_shl(25 + rank);
        hashes.extend((0..1 << 12).filter(|_| rng.f64() < probability).map(|bucket| bucket | rank_bit));
    }
    // The Cramér-Rao bound of the relative standard error is below 2.1% in both modes.
    for bytes in [build_foreign_sketch(12, &hashes), build_foreign_registers(12, &hashes)] {
        let estimate = open_sketch(&bytes).estimate_mle();
        assert!((estimate / cardinality - 1.0).abs() < 4.0 * 0.021, "{estimate}");
    }
}

#[test]
fn validation_rejects_ranks_above_39_and_register_limits() {
    let get_error = |bytes: &[u8]| SketchView::validate(bytes, GLOBAL_ALLOCATOR).unwrap_err().to_string();
    let mut hashes = generate_hashes(&mut Rng::with_seed(9), 2000);
    hashes.push(1 << (8 + MAX_RANK));
    let native = build_sketch(8, &hashes);
    assert!(get_error(&overwrite_class(&native)).contains("to 39, found plane mask"));
    assert!(get_error(&overwrite_class(&import_with_regwidth(&native, 5))).contains("expected no register limit"));
}

#[test]
fn postgresql_hll_format_rejects_foreign_classes() {
    for class in [CLASS, KeyClass::TRINO_TEXT, KeyClass::REDIS] {
        let bytes = encode_validated(SketchBuilder::new(to_precision(11), class, GLOBAL_ALLOCATOR));
        let options = ExportOptions { regwidth: 5, expthresh: -1, sparseon: 1 };
        let exported = export_hll(&open_sketch(&bytes), options, GLOBAL_ALLOCATOR);
        for result in [exported, import_hll(&[0x11, 0x8b, 0x7f], class, GLOBAL_ALLOCATOR)] {
            let expected = format!("postgresql-hll's format cannot represent {class} keys");
            assert_eq!(result.err().unwrap().0.message, expected);
        }
    }
}
