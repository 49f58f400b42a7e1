//! Import and export of the HyperLogLog formats of Apache DataSketches, Trino (airlift) and Redis.

mod airlift;
mod datasketches;
mod redis;
mod registers;

use super::interop::import_hll;
use super::{Mode, Precision, SketchBuilder, SketchView};
use crate::error::parse_enum_option;
use crate::format::SerializedValue;
use crate::key::{HashFamily, KeyClass};
use crate::memory::AllocatorRef;
use crate::{Error, ErrorKind, Result};

/// Converts `bytes` to a sketch whose keys have `class`. The hash family of `class` determines the format, because the
/// first bytes of the formats are ambiguous.
pub fn import_sketch<'m>(bytes: &[u8], class: KeyClass, allocator: AllocatorRef<'m>) -> Result<SerializedValue<'m>> {
    match class.get_hash_family() {
        HashFamily::Native => import_hll(bytes, class, allocator),
        HashFamily::DataSketches => datasketches::read_sketch(bytes, class, allocator),
        HashFamily::Trino => airlift::read_sketch(bytes, class, allocator),
        HashFamily::Redis => redis::read_sketch(bytes, class, allocator),
    }
}

/// A format that `export_sketch` writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportFormat {
    DataSketches,
    Trino,
    Redis,
}

impl ExportFormat {
    pub const ALL: [(&str, Self); 3] =
        [("datasketches", Self::DataSketches), ("trino", Self::Trino), ("redis", Self::Redis)];

    pub fn from_name(name: &[u8]) -> Result<Self> {
        parse_enum_option("format", name, &Self::ALL)
    }

    fn get_name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    fn get_hash_family(self) -> HashFamily {
        match self {
            Self::DataSketches => HashFamily::DataSketches,
            Self::Trino => HashFamily::Trino,
            Self::Redis => HashFamily::Redis,
        }
    }

    /// Returns the precision at which `sketch` is exported.
    fn select_precision(self, sketch: &SketchView) -> Precision {
        // An aggregate of no rows has pg_sketch's default precision, which the other system would refuse to merge.
        let has_class = sketch.class() != KeyClass::UNSET;
        match self {
            Self::DataSketches if has_class => sketch.precision(),
            Self::DataSketches => datasketches::SPARK_PRECISION,
            Self::Trino if has_class => sketch.precision().min(airlift::APPROX_SET_PRECISION),
            Self::Trino => airlift::APPROX_SET_PRECISION,
            Self::Redis => redis::PRECISION,
        }
    }

    /// Returns the hint that names a template whose sketches this format can represent.
    fn format_template_hint(self) -> String {
        let template = match self {
            Self::DataSketches => "hll_new(12, 'datasketches bigint')",
            Self::Trino => "hll_new(12, 'trino bigint')",
            Self::Redis => "hll_new(14, 'redis')",
        };
        let type_note = if self == Self::Redis { "" } else { ", with the type of the keys instead of bigint" };
        format!("Build the sketch with hll_agg(value, {template}){type_note}.")
    }
}

/// Converts `sketch` to `format`, and reduces a precision that is higher than the other system uses.
pub fn export_sketch<'m>(
    sketch: &SketchView,
    format: ExportFormat,
    allocator: AllocatorRef<'m>,
) -> Result<SerializedValue<'m>> {
    let (class, name) = (sketch.class(), format.get_name());
    if class != KeyClass::UNSET && class.get_hash_family() != format.get_hash_family() {
        return Err(Error::new(ErrorKind::KeyMismatch, format!("cannot export a sketch of {class} keys as '{name}'"))
            .with_detail("The other system hashes keys differently, so a union there would count them twice.")
            .with_hint(format.format_template_hint()));
    }
    let precision = format.select_precision(&sketch.check_not_saturated()?);
    if precision > sketch.precision() && sketch.mode() != Mode::Tokens {
        let (required, actual) = (precision.get(), sketch.precision().get());
        let message = format!("precision of a sketch exported as '{name}' must be at least {required}, not {actual}");
        return Err(Error::invalid_parameter(message).with_hint(format.format_template_hint()));
    }

    let converted_bytes;
    let mut sketch = *sketch;
    if precision != sketch.precision() {
        converted_bytes = SketchBuilder::from_sketch_with_precision(&sketch, precision, allocator)?.encode(allocator);
        sketch = SketchView::from_bytes(&converted_bytes)?;
    }
    Ok(match format {
        ExportFormat::DataSketches => datasketches::write_sketch(&sketch, allocator),
        ExportFormat::Trino => airlift::write_sketch(&sketch, allocator),
        ExportFormat::Redis => redis::write_sketch(&sketch, allocator),
    })
}

/// Identifies another system's format to `ensure_valid!`.
trait ForeignFormat {
    const NAME: &str;

    #[cold]
    fn corruption_error(cause: &str) -> Error {
        Error::new(ErrorKind::Corrupted, format!("invalid {} value: {cause}", Self::NAME))
    }

    /// Removes the first `len` bytes from `input`, and returns them. `field_name` names them in the error.
    fn read_slice<'a>(input: &mut &'a [u8], len: usize, field_name: &str) -> Result<&'a [u8]> {
        let actual_len = input.len();
        input.split_off(..len).ok_or_else(|| {
            Self::corruption_error(&format!("{field_name} is truncated: expected {len} bytes, found {actual_len}"))
        })
    }

    /// Like `read_slice`, for a field of a constant length.
    fn read_array<const LEN: usize>(input: &mut &[u8], field_name: &str) -> Result<[u8; LEN]> {
        Self::read_slice(input, LEN, field_name).map(|field| std::array::from_fn(|index| field[index]))
    }

    /// Returns an error unless `field` has exactly `expected_len` bytes.
    fn check_len(field: &[u8], expected_len: usize, field_name: &str) -> Result<()> {
        if field.len() == expected_len {
            return Ok(());
        }
        Err(Self::corruption_error(&format!("expected {expected_len} bytes of {field_name}, found {}", field.len())))
    }

    /// Returns an error if a register exceeds `max_register`.
    fn check_registers(registers: &[u8], max_register: u8) -> Result<()> {
        match registers.iter().copied().max() {
            Some(register) if register > max_register => Err(Self::corruption_error(&format!(
                "expected register values of at most {max_register}, found {register}"
            ))),
            _ => Ok(()),
        }
    }
}
