//! Compares expiring filters and maps with standard collections.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use pg_sketch_core::format::Format;
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::map::{MapBuilder, MapView};
use pg_sketch_core::memory::GLOBAL_ALLOCATOR;
use pg_sketch_core::ttl::{Time, Ttl, TtlBuilder, TtlTemplate, TtlView};

use crate::decoder_invariants::SlicedSource;
use crate::support::generate_hashes;

#[test]
fn ttl_filter_retains_latest_expiry_in_any_insert_order() {
    const TTL: i64 = 50_000;
    let template = TtlTemplate { key_class: KeyClass::NUMBER, ttl: Ttl::from_interval(0, 0, TTL).unwrap() };
    let build_ttl_filter = |inserts: &[(u64, i64)]| {
        let mut builder = TtlBuilder::new(template, GLOBAL_ALLOCATOR);
        inserts.iter().for_each(|&(key, at)| builder.insert(key, Time::from_micros_since_2000(at).unwrap()).unwrap());
        builder.serialize(GLOBAL_ALLOCATOR).unwrap()
    };
    for mut rng in (0..100).map(Rng::with_seed) {
        let key_count = rng.usize(1..600);
        let keys = [generate_hashes(&mut rng, key_count), vec![0, u64::MAX]].concat();
        let mut inserts: Vec<_> =
            (0..2 * key_count).map(|_| (keys[rng.usize(..keys.len())], rng.i64(-TTL..TTL))).collect();
        let mut last_insert_times = HashMap::new();
        inserts.iter().for_each(|&(key, at)| {
            _ = last_insert_times.insert(key, at.max(*last_insert_times.get(&key).unwrap_or(&at)))
        });
        let bytes = build_ttl_filter(&inserts);
        TtlView::validate(&bytes, GLOBAL_ALLOCATOR).unwrap();
        assert!(bytes.len() <= 26 + 12 * last_insert_times.len());

        let sliced_source = SlicedSource(&bytes);
        let filter = TtlView::from_source(sliced_source.as_byte_source()).unwrap();
        for key in keys {
            let contains = |at| filter.contains(key, Time::from_micros_since_2000(at).unwrap()).unwrap();
            assert!(
                last_insert_times
                    .get(&key)
                    .map_or(!contains(-TTL), |at| contains(at + TTL) && !contains(at + TTL + 2000))
            );
        }

        rng.shuffle(&mut inserts);
        let mut union = TtlBuilder::new(template, GLOBAL_ALLOCATOR);
        for partition in inserts.chunks(rng.usize(1..=key_count)) {
            union.merge(&TtlView::from_bytes(&build_ttl_filter(partition)).unwrap()).unwrap();
        }
        assert_eq!(*union.serialize(GLOBAL_ALLOCATOR).unwrap(), *bytes);
    }
}

#[test]
fn map_matches_btree_map() {
    for mut rng in (0..60).map(Rng::with_seed) {
        let (mut model, mut builder) = (BTreeMap::new(), MapBuilder::new(0.3, GLOBAL_ALLOCATOR).unwrap());
        let key_count = rng.u32(1..500);
        for _ in 0..rng.usize(..3000) {
            let (key, value) =
                (rng.u32(..key_count).to_string(), rng.alphabetic().to_string().repeat(rng.usize(..300)));
            if rng.u8(..100) == 0 {
                let bytes = builder.serialize(GLOBAL_ALLOCATOR).unwrap();
                builder = MapBuilder::from_view(
                    &MapView::from_bytes(&bytes).unwrap(),
                    Some(key.as_bytes()),
                    GLOBAL_ALLOCATOR,
                )
                .unwrap();
                model.remove(&key);
            } else {
                builder.insert((key.as_bytes(), value.as_bytes())).unwrap();
                model.insert(key, value);
            }
        }
        let bytes = builder.serialize(GLOBAL_ALLOCATOR).unwrap();
        MapView::validate(&bytes, GLOBAL_ALLOCATOR).unwrap();
        let sliced_source = SlicedSource(&bytes);
        let map = MapView::from_source(sliced_source.as_byte_source()).unwrap();
        assert_eq!(map.iter_pairs().count(), model.len());
        for key in (0..2 * key_count).map(|key| key.to_string()) {
            assert_eq!(map.get(key.as_bytes()).unwrap(), model.get(&key).map(String::as_bytes));
        }
    }
}

#[test]
fn map_validation_does_not_depend_on_sizing_formula() {
    let mut builder = MapBuilder::new(0.3, GLOBAL_ALLOCATOR).unwrap();
    (0..100).for_each(|key| builder.insert((key.to_string().as_bytes(), b"value")).unwrap());
    let mut bytes = builder.serialize(GLOBAL_ALLOCATOR).unwrap();
    // The current formula would choose a much larger filter for this fp_rate.
    bytes[2..10].copy_from_slice(&1e-6f64.to_le_bytes());
    MapView::validate(&bytes, GLOBAL_ALLOCATOR).unwrap();
}
