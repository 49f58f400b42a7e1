//! The invariants that every decoder must satisfy for arbitrary bytes. The mutation tests and the fuzzer both check
//! them.

use pg_sketch_core::Result;
use pg_sketch_core::bloom::{BloomBuilder, BloomUnion, BloomView};
use pg_sketch_core::byte_source::{ByteSource, RangeFetcher};
use pg_sketch_core::format::{Format, SerializedValue};
use pg_sketch_core::key::{KeyClass, Number};
use pg_sketch_core::map::{MapBuilder, MapView};
use pg_sketch_core::memory::GLOBAL_ALLOCATOR;
use pg_sketch_core::sketch::interchange::{ExportFormat, export_sketch, import_sketch};
use pg_sketch_core::sketch::interop::{ExportOptions, export_hll, import_hll};
use pg_sketch_core::sketch::{Confidence, Estimator, Overlap, Precision, SketchBuilder, SketchView};
use pg_sketch_core::table::TableConfig;
use pg_sketch_core::ttl::{Time, TtlBuilder, TtlView};

const KEYS: [u64; 4] = [0, 1, 0x9e37_79b9_7f4a_7c15, u64::MAX];

/// A key class for each format of another system.
pub const FOREIGN_FORMATS: [(ExportFormat, KeyClass); 3] = [
    (ExportFormat::DataSketches, KeyClass::DATASKETCHES_BIGINT),
    (ExportFormat::Trino, KeyClass::TRINO_BIGINT),
    (ExportFormat::Redis, KeyClass::REDIS),
];

/// A value with only its first 64 bytes resident. Fetching a range outside the value panics.
pub struct SlicedSource<'a>(pub &'a [u8]);

impl SlicedSource<'_> {
    pub fn as_byte_source(&self) -> ByteSource<'_> {
        ByteSource::from_prefix(&self.0[..self.0.len().min(64)], self.0.len(), self)
    }
}

impl RangeFetcher for SlicedSource<'_> {
    fn fetch_range(&self, offset: usize, len: usize) -> &[u8] {
        &self.0[offset..offset + len]
    }
}

/// Asserts that no query on `bytes` panics, even if validation fails. If validation succeeds, also asserts that no
/// update panics and that each updated value is valid. Returns whether any type accepted `bytes`.
pub fn check_decoder_invariants(bytes: &[u8]) -> bool {
    Number::parse(bytes).map(Number::hash);
    let mut imported = false;
    for class in FOREIGN_FORMATS.map(|(_, class)| class).into_iter().chain([KeyClass::NUMBER]) {
        if let Ok(sketch) = import_sketch(bytes, class, GLOBAL_ALLOCATOR) {
            check_sketch_invariants(&sketch).unwrap();
            imported = true;
        }
    }
    imported
        || [check_sketch_invariants, check_bloom_invariants, check_ttl_filter_invariants, check_map_invariants]
            .iter()
            .any(|check_invariants| check_invariants(bytes).is_ok())
}

fn assert_valid_if_ok<F: Format>(result: Result<SerializedValue>) {
    if let Ok(bytes) = result {
        F::validate(&bytes, GLOBAL_ALLOCATOR).unwrap();
    }
}

fn check_sketch_invariants(bytes: &[u8]) -> Result<()> {
    let sketch = SketchView::from_bytes(bytes)?;
    let estimates = Estimator::ALL.map(|(_, estimator)| sketch.estimate_cardinality(estimator, GLOBAL_ALLOCATOR));
    let mut builder = SketchBuilder::from_sketch(&sketch, GLOBAL_ALLOCATOR);
    let rebuilt = builder.encode(GLOBAL_ALLOCATOR);
    SketchView::validate(bytes, GLOBAL_ALLOCATOR)?;

    assert_eq!(*rebuilt, *bytes);
    let confidence = Confidence::new(0.95).unwrap();
    assert!(estimates.into_iter().chain([sketch.estimate_bounds(confidence).1]).all(f64::is_finite));
    if let Ok(exported) =
        export_hll(&sketch, ExportOptions { regwidth: 6, expthresh: -1, sparseon: 1 }, GLOBAL_ALLOCATOR)
    {
        assert_valid_if_ok::<SketchView>(Ok(import_hll(&exported, KeyClass::NUMBER, GLOBAL_ALLOCATOR).unwrap()));
    }
    for (format, class) in FOREIGN_FORMATS {
        if let Ok(exported) = export_sketch(&sketch, format, GLOBAL_ALLOCATOR) {
            assert_valid_if_ok::<SketchView>(Ok(import_sketch(&exported, class, GLOBAL_ALLOCATOR).unwrap()));
        }
    }
    assert_valid_if_ok::<SketchView>(
        SketchBuilder::from_sketch_with_precision(&sketch, Precision::new(4)?, GLOBAL_ALLOCATOR)
            .map(|mut reduced| reduced.encode(GLOBAL_ALLOCATOR)),
    );
    builder.class = builder.class.merge(KeyClass::NUMBER).unwrap_or(builder.class);
    KEYS.into_iter().for_each(|key| builder.insert(key));
    let updated = builder.encode(GLOBAL_ALLOCATOR);
    let overlap = Overlap::new(sketch, SketchView::from_bytes(&updated).unwrap(), GLOBAL_ALLOCATOR).unwrap();
    let results = [
        overlap.estimate_intersection(),
        overlap.estimate_difference(),
        overlap.estimate_jaccard(),
        overlap.estimate_intersection_bounds(confidence).1,
    ];
    assert!(results.iter().all(|result| result.is_finite() && *result >= 0.0), "{results:?}");
    drop(overlap);
    assert_valid_if_ok::<SketchView>(Ok(updated));
    Ok(())
}

fn check_bloom_invariants(bytes: &[u8]) -> Result<()> {
    let sliced_source = SlicedSource(bytes);
    let (filter, sliced) = (BloomView::from_bytes(bytes)?, BloomView::from_source(sliced_source.as_byte_source())?);
    let results = [filter, sliced].map(|filter| KEYS.map(|key| filter.contains(key).ok()));
    let mut batch_results = [false; KEYS.len()];
    let is_batch_ok = filter.contains_batch(&KEYS, &mut batch_results).is_ok();
    let estimates = [filter.estimate_cardinality(), filter.compute_fp_rate()];
    BloomView::validate(bytes, GLOBAL_ALLOCATOR)?;

    assert!(is_batch_ok && results[0] == batch_results.map(Some));
    assert!(results[0] == results[1] && !results[0].contains(&None) && estimates.into_iter().all(f64::is_finite));
    assert_valid_if_ok::<BloomView>(
        TableConfig::from_bloom(&filter).map(|config| config.serialize_template(GLOBAL_ALLOCATOR)),
    );
    let mut union = BloomUnion::new(GLOBAL_ALLOCATOR);
    assert_valid_if_ok::<BloomView>(
        union
            .add_filter(&filter)
            .and_then(|()| union.add_filter(&filter))
            .and_then(|()| union.serialize(None, GLOBAL_ALLOCATOR)),
    );
    // A template of a few bytes can allocate 256 MiB, which is valid but slow.
    let stats = filter.compute_stats();
    if stats.bits.max(stats.capacity.unwrap_or(0)) < 1 << 16 {
        let mut builder = BloomBuilder::from_serialized(SerializedValue::from_slice(bytes, GLOBAL_ALLOCATOR)).unwrap();
        builder.set_key_class(KeyClass::NUMBER);
        if KEYS.into_iter().try_for_each(|key| builder.insert(key)).is_ok() {
            if let Ok(updated) = builder.serialize(GLOBAL_ALLOCATOR) {
                assert!(
                    KEYS.into_iter().all(|key| { BloomView::from_bytes(&updated).unwrap().contains(key).unwrap() })
                );
            }
            assert_valid_if_ok::<BloomView>(builder.serialize(GLOBAL_ALLOCATOR));
            assert_valid_if_ok::<BloomView>(builder.remove(KEYS[0]).and_then(|_| builder.serialize(GLOBAL_ALLOCATOR)));
            assert_valid_if_ok::<BloomView>(builder.intersect(&filter).and_then(|()| builder.into_serialized()));
        }
    }
    Ok(())
}

fn check_ttl_filter_invariants(bytes: &[u8]) -> Result<()> {
    let (sliced_source, now) = (SlicedSource(bytes), Time::from_micros_since_2000(0)?);
    let filter = TtlView::from_source(sliced_source.as_byte_source())?;
    let results = KEYS.map(|key| filter.contains(key, now).ok());
    let stats = filter.compute_stats(now);
    TtlView::validate(bytes, GLOBAL_ALLOCATOR)?;

    assert!(!results.contains(&None) && stats.items <= filter.len());
    let mut builder = TtlBuilder::from_unexpired(&filter, Time::MIN, GLOBAL_ALLOCATOR).unwrap();
    assert_eq!(*builder.serialize(GLOBAL_ALLOCATOR).unwrap(), *bytes);
    builder.template.key_class = KeyClass::NUMBER;
    assert_valid_if_ok::<TtlView>(builder.insert(KEYS[2], now).and_then(|()| builder.serialize(GLOBAL_ALLOCATOR)));
    Ok(())
}

fn check_map_invariants(bytes: &[u8]) -> Result<()> {
    let sliced_source = SlicedSource(bytes);
    let maps = [MapView::from_bytes(bytes)?, MapView::from_source(sliced_source.as_byte_source())?];
    let finds_all_pairs =
        maps.map(|map| map.iter_pairs().filter(|(key, value)| map.get(key).ok() != Some(Some(value))).count() == 0);
    maps[0].compute_stats();
    MapView::validate(bytes, GLOBAL_ALLOCATOR)?;

    assert_eq!(finds_all_pairs, [true; 2]);
    let mut builder = MapBuilder::from_view(&maps[0], Some(b"1"), GLOBAL_ALLOCATOR).unwrap();
    assert_valid_if_ok::<MapView>(
        builder.insert((b"key", b"value")).and_then(|()| builder.serialize(GLOBAL_ALLOCATOR)),
    );
    Ok(())
}
