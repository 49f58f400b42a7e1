//! Imports and exports the sketches of postgresql-hll, Apache DataSketches, Trino and Redis.

use pg_sketch_core::format::SerializedValue;
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::memory::AllocatorRef;
use pg_sketch_core::sketch::interchange::{self, ExportFormat};
use pg_sketch_core::sketch::interop::{self, ExportOptions};
use pg_sketch_core::sketch::{SketchBuilder, SketchView};
use pg_sketch_core::{Error, ErrorKind, Result};

use crate::export;
use crate::pg::varlena::{Utf8Text, is_database_utf8};

export! {
    hll_import(bytes, hashed_as, memory);
    hll_relabel(sketch, hashed_as, memory);
    hll_export(sketch, regwidth, expthresh, sparseon, memory);
    hll_export_as(sketch, format, memory);
}

/// A NULL `hashed_as` is an error, because a NULL result could silently overwrite the column that is being migrated.
fn hll_import<'a>(
    bytes: Option<&[u8]>,
    Utf8Text(hashed_as): Utf8Text,
    allocator: AllocatorRef<'a>,
) -> Result<Option<SerializedValue<'a>>> {
    let key_class = KeyClass::from_hashed_as(hashed_as)?;
    if has_encoding_mismatch(key_class) {
        return Err(encoding_mismatch_error("import as 'text'")
            .with_hint("Import as 'bytea', and count new values as convert_to(value, getdatabaseencoding())."));
    }
    bytes.map(|bytes| interchange::import_sketch(bytes, key_class, allocator)).transpose()
}

/// A NULL `hashed_as` is an error, as in `hll_import`.
fn hll_relabel<'a>(
    sketch: Option<SketchView>,
    Utf8Text(hashed_as): Utf8Text,
    allocator: AllocatorRef<'a>,
) -> Result<Option<SerializedValue<'a>>> {
    let target_class = KeyClass::from_hashed_as(hashed_as)?;
    let Some(sketch) = sketch else { return Ok(None) };
    let new_class = sketch.class().relabel_as(target_class)?;
    let classes = [sketch.class(), new_class];
    if classes.contains(&KeyClass::HLL_OTHER) && classes.into_iter().any(has_encoding_mismatch) {
        return Err(encoding_mismatch_error("relabel between 'text' and 'other'"));
    }
    let mut relabeled = SketchBuilder::from_sketch(&sketch, allocator);
    relabeled.class = new_class;
    Ok(Some(relabeled.encode(allocator)))
}

/// Whether postgresql-hll and pg_sketch hash the keys of `key_class` in different encodings.
fn has_encoding_mismatch(key_class: KeyClass) -> bool {
    key_class.without_record() == KeyClass::TEXT && !is_database_utf8()
}

fn encoding_mismatch_error(operation: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot {operation} in a database that is not UTF8"))
        .with_detail("hll_hash_text hashes the database's own encoding, and pg_sketch hashes UTF-8.")
}

fn hll_export<'a>(
    sketch: SketchView,
    regwidth: i32,
    expthresh: i64,
    sparseon: i32,
    allocator: AllocatorRef<'a>,
) -> Result<SerializedValue<'a>> {
    interop::export_hll(&sketch, ExportOptions { regwidth, expthresh, sparseon }, allocator)
}

fn hll_export_as<'a>(
    sketch: SketchView,
    Utf8Text(format): Utf8Text,
    allocator: AllocatorRef<'a>,
) -> Result<SerializedValue<'a>> {
    interchange::export_sketch(&sketch, ExportFormat::from_name(format)?, allocator)
}
