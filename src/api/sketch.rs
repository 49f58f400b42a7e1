//! The functions of the `sketch` type, which estimates distinct counts.

use pg_sketch_core::format::SerializedValue;
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::memory::AllocatorRef;
use pg_sketch_core::sketch::{Confidence, Estimator, Precision, SketchBuilder, SketchStats, SketchView, interop};
use pg_sketch_core::{Error, Result};

use super::rounding::{round_bounds_outward, round_to_i64};
use crate::key::{Key, KeyArray, Keys};
use crate::pg::argument::TypmodList;
use crate::pg::result::Json;
use crate::pg::varlena::Utf8Text;
use crate::types::io::SqlType;
use crate::types::stored::{LazyVarlena, UpdateResult};
use crate::{export, export_type};

export_type!("sketch", SketchView);

export! {
    sketch_typmod_in(modifiers);
    sketch_apply_typmod(sketch, typmod, memory);
    hll_new(log2m, hashed_as, memory);
    hll_template(key_type, log2m, memory);
    hll_insert(sketch, value, memory);
    hll_merge(a, b, memory);
    hll_reduce(sketch, log2m, memory);
    hll_estimate(sketch, estimator, memory);
    hll_bounds(sketch, confidence);
    hll_stats(sketch);
}

export! { "hll_insert_all" => hll_insert_all::<KeyArray>, (sketch, vals, memory); }

impl SqlType for SketchView<'_> {
    fn apply_typmod(value: SerializedValue, typmod: i32) -> Result<SerializedValue> {
        Ok(if typmod < 0 { value } else { reduce_precision(&value, typmod, value.allocator())?.unwrap_or(value) })
    }

    fn get_invalid_input_hint(bytes: &[u8]) -> Option<&'static str> {
        interop::is_importable(bytes)
            .then_some("This looks like a postgresql-hll value. Convert it with hll_import(bytes, hashed_as).")
    }
}

fn sketch_typmod_in(TypmodList(modifiers): TypmodList) -> Result<i32> {
    match *modifiers {
        [precision] => Ok(Precision::new(precision.into())?.get().into()),
        _ => Err(Error::invalid_parameter(format!(
            "type sketch accepts one modifier, the precision, but {} were given",
            modifiers.len()
        ))
        .with_hint("Write sketch(14), for example.")),
    }
}

fn sketch_apply_typmod<'a>(
    sketch: LazyVarlena<'a>,
    typmod: i32,
    allocator: AllocatorRef<'a>,
) -> Result<UpdateResult<'a>> {
    if typmod < 0 { Ok(UpdateResult::Unchanged(Some(sketch))) } else { hll_reduce(Some(sketch), typmod, allocator) }
}

fn hll_new<'a>(log2m: i32, hashed_as: Option<Utf8Text>, allocator: AllocatorRef<'a>) -> Result<SerializedValue<'a>> {
    let key_class = hashed_as.map_or(Ok(KeyClass::UNSET), |Utf8Text(name)| KeyClass::from_hashed_as(name))?;
    Ok(SketchBuilder::new(Precision::new(log2m.into())?, key_class, allocator).encode(allocator))
}

fn hll_template<'a>(
    key_type: Option<KeyClass>,
    log2m: i32,
    allocator: AllocatorRef<'a>,
) -> Result<SerializedValue<'a>> {
    Ok(SketchBuilder::new(Precision::new(log2m.into())?, key_type.unwrap_or_default(), allocator).encode(allocator))
}

fn hll_insert<'a>(
    sketch: Option<LazyVarlena<'a>>,
    mut value: Option<Key>,
    allocator: AllocatorRef<'a>,
) -> Result<UpdateResult<'a>> {
    let (Some(stored), Some(key)) = (&sketch, &mut value) else { return hll_insert_all(sketch, value, allocator) };
    let view = SketchView::from_bytes(stored.detoast_bytes())?;
    let mut key_class = view.class();
    let Some(hash) = key.hash_or_skip(&mut key_class)? else { return Ok(UpdateResult::Unchanged(sketch)) };
    Ok(view.try_insert(hash, key_class, allocator).map_or(UpdateResult::Unchanged(sketch), UpdateResult::Changed))
}

fn hll_insert_all<'a, K: Keys>(
    sketch: Option<LazyVarlena<'a>>,
    keys: Option<K>,
    allocator: AllocatorRef<'a>,
) -> Result<UpdateResult<'a>> {
    let Some(keys) = keys else { return Ok(UpdateResult::Unchanged(sketch)) };
    let mut builder = match sketch {
        Some(sketch) => SketchBuilder::from_sketch(&SketchView::from_bytes(sketch.detoast_bytes())?, allocator),
        None => SketchBuilder::new_identity(allocator),
    };
    insert_keys(&mut builder, keys)?;
    Ok(UpdateResult::Changed(builder.encode(allocator)))
}

pub(super) fn insert_keys(builder: &mut SketchBuilder, keys: impl Keys) -> Result<()> {
    let mut key_class = builder.class;
    keys.for_each_hash(&mut key_class, |hash| {
        builder.insert(hash);
        Ok(())
    })?;
    builder.class = key_class;
    Ok(())
}

fn hll_merge<'a>(
    a: Option<LazyVarlena<'a>>,
    b: Option<LazyVarlena<'a>>,
    allocator: AllocatorRef<'a>,
) -> Result<UpdateResult<'a>> {
    let (Some(a), Some(b)) = (&a, &b) else { return Ok(UpdateResult::Unchanged(a.or(b))) };
    let (a, b) = (SketchView::from_bytes(a.detoast_bytes())?, SketchView::from_bytes(b.detoast_bytes())?);
    let mut union = SketchBuilder::from_pair(&a, &b, allocator)?;
    Ok(UpdateResult::Changed(union.encode(allocator)))
}

fn hll_reduce<'a>(
    sketch: Option<LazyVarlena<'a>>,
    log2m: i32,
    allocator: AllocatorRef<'a>,
) -> Result<UpdateResult<'a>> {
    let reduced =
        sketch.as_ref().map(|sketch| reduce_precision(sketch.detoast_bytes(), log2m, allocator)).transpose()?.flatten();
    Ok(reduced.map_or(UpdateResult::Unchanged(sketch), UpdateResult::Changed))
}

/// Returns `None` if the sketch already has precision `log2m`.
pub(super) fn reduce_precision<'a>(
    bytes: &[u8],
    log2m: i32,
    allocator: AllocatorRef<'a>,
) -> Result<Option<SerializedValue<'a>>> {
    let (sketch, precision) = (SketchView::from_bytes(bytes)?, Precision::new(log2m.into())?);
    if precision == sketch.precision() {
        return Ok(None);
    }
    Ok(Some(SketchBuilder::from_sketch_with_precision(&sketch, precision, allocator)?.encode(allocator)))
}

fn hll_estimate(sketch: SketchView, Utf8Text(estimator): Utf8Text, allocator: AllocatorRef) -> Result<i64> {
    Ok(round_to_i64(sketch.check_not_saturated()?.estimate_cardinality(Estimator::parse(estimator)?, allocator)))
}

fn hll_bounds(sketch: SketchView, confidence: f64) -> Result<[i64; 2]> {
    Ok(round_bounds_outward(sketch.check_not_saturated()?.estimate_bounds(Confidence::new(confidence)?)))
}

fn hll_stats(sketch: SketchView) -> Result<Json<SketchStats>> {
    Ok(Json(sketch.compute_stats()))
}
