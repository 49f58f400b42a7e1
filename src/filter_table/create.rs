//! Creates a filter table.

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::ptr::null_mut;

use pg_sketch_core::error::quote_truncated;
use pg_sketch_core::table::TableConfig;
use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::{self, Oid};

use super::advisory_lock::AdvisoryLock;
use super::open::OpenTable;
use crate::ffi;
use crate::pg::argument::FromArgument;
use crate::pg::call::CallInfo;
use crate::pg::node::iter_pointers;
use crate::pg::server::{self, Null, declare_safe_functions, impl_argument_conversions};
use crate::pg::{catalog, varlena};

/// The name of a table to create. It is parsed by the rules of `regclass`, the type of every other table argument.
pub struct NewTableName<'a, 'g> {
    call: &'a CallInfo<'g>,
    database: Option<CString>,
    schema: Option<CString>,
    table: CString,
}

impl<'a, 'g> FromArgument<'a, 'g> for NewTableName<'a, 'g> {
    const SQL_TYPES: &'static [&'static str] = &["text"];

    unsafe fn from_argument(call: &'a CallInfo<'g>, index: usize) -> Result<Option<Self>> {
        let Some(datum) = call.get_datum(index) else { return Ok(None) };
        // SAFETY: `datum` is a varlena that outlives the call, because `SQL_TYPES` declares the argument as `text`.
        let text = unsafe { varlena::detoast_bytes(datum) };
        if text.trim_ascii().is_empty() {
            return Err(Error::invalid_parameter("name must not be empty"));
        }
        let mut parts = split_qualified_name(text).unwrap_or_default().into_iter().rev();
        let (Some(table), schema, database, None) = (parts.next(), parts.next(), parts.next(), parts.next()) else {
            return Err(Error::invalid_parameter(format!("{} is not a table name", quote_truncated(text))).with_hint(
                "Put a name that has spaces or dots, or only digits, in double quotes, as in '\"my table\"'.",
            ));
        };
        check_identifier_lengths(text)?;
        Ok(Some(Self { call, database, schema, table }))
    }
}

/// Splits `text` into its dot-separated identifiers. Returns `None` if `text` is malformed, or if `regclass` would
/// parse it as an OID.
fn split_qualified_name(text: &[u8]) -> Option<Vec<CString>> {
    /// One more than a valid name has, so that the caller can reject a longer name.
    const MAX_PARTS: usize = 4;
    if text == b"-" || text.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let mut list = null_mut();
    // SAFETY: `pnstrdup` copies at most `text.len()` bytes into a C string, which `SplitIdentifierString` may modify.
    let is_valid =
        unsafe { ffi!(SplitIdentifierString(ffi!(pnstrdup(text.as_ptr().cast(), text.len())), b'.' as _, &mut list)) };
    // SAFETY: `list` holds pointers to C strings inside the copy, which is in the call's memory context.
    let parts = is_valid.then(|| unsafe { iter_pointers::<c_char>(list).map(|part| CStr::from_ptr(part)) })?;
    parts.take(MAX_PARTS).map(|part| (!part.is_empty()).then(|| part.to_owned())).collect()
}

/// Rejects a valid qualified name that has an identifier which PostgreSQL would truncate, because two such names could
/// refer to one table.
fn check_identifier_lengths(text: &[u8]) -> Result<()> {
    const MAX_IDENTIFIER_LEN: usize = pg_sys::NAMEDATALEN as usize - 1;
    let mut list = null_mut();
    // SAFETY: `pnstrdup` copies at most `text.len()` bytes into a C string, which `SplitGUCList` splits in place without
    // truncating. `list` then holds pointers to C strings inside that copy, which is in the call's memory context.
    let mut identifiers = unsafe {
        ffi!(SplitGUCList(ffi!(pnstrdup(text.as_ptr().cast(), text.len())), b'.' as _, &mut list));
        iter_pointers::<c_char>(list).map(|identifier| CStr::from_ptr(identifier).to_bytes())
    };
    let Some(identifier) = identifiers.find(|identifier| identifier.len() > MAX_IDENTIFIER_LEN) else { return Ok(()) };
    let message = format!("the name {} is longer than {MAX_IDENTIFIER_LEN} bytes", quote_truncated(identifier));
    Err(Error::invalid_parameter(message)
        .with_hint("Shorten the name, for example by replacing a part with its md5()."))
}

/// A `RangeVar` whose names point into strings that are valid for `'n`.
struct RangeVar<'n>(pg_sys::RangeVar, PhantomData<&'n CStr>);

impl_argument_conversions! {
    &RangeVar<'_> => *const pg_sys::RangeVar = |name: &RangeVar| &raw const name.0;
}

declare_safe_functions! {
    // Both lookups only read `name`. The lock manager validates `lock_mode`, and the callback is optional.
    safe fn RangeVarGetCreationNamespace(name: &RangeVar<'_>) -> Oid;
    safe fn RangeVarGetRelidExtended(
        name: &RangeVar<'_>, lock_mode: pg_sys::LOCKMODE, flags: u32, callback: Null, callback_argument: Null
    ) -> Oid;
}

impl NewTableName<'_, '_> {
    pub fn create_table(self, config: TableConfig, if_not_exists: bool) -> Result<Oid> {
        let schema_oid = RangeVarGetCreationNamespace(&self.to_range_var());
        if if_not_exists && self.resolve_relation().is_none() {
            // The lock serializes concurrent creators, so all but the first find the existing table.
            let name_checksum = self.table.to_bytes().iter().map(|&byte| u32::from(byte)).sum();
            AdvisoryLock::acquire(schema_oid, name_checksum);
        }
        if let Some(existing_oid) = self.resolve_relation().filter(|_| if_not_exists) {
            if OpenTable::open(existing_oid, pg_sys::AccessShareLock)?.descriptor().config.is_compatible_with(&config) {
                return Ok(existing_oid);
            }
            return Err(self
                .creation_error("already exists with different parameters")
                .with_hint("See its parameters with bloom_table_stats(). Drop the table, or use another name."));
        }

        let statement = self.build_create_statement(&quote_qualified_name(schema_oid, &self.table), config);
        execute_statement(&statement);
        let created_oid = server::get_relname_relid(&self.table, schema_oid);
        if self.resolve_relation() != Some(created_oid) {
            return Err(self
                .creation_error("would be hidden by a relation that is earlier in the search path")
                .with_hint("Qualify the name with a schema, or use another name."));
        }
        Ok(created_oid)
    }

    fn to_range_var(&self) -> RangeVar<'_> {
        let to_ptr = |part: &Option<CString>| part.as_ref().map_or(null_mut(), |part| part.as_ptr().cast_mut());
        let fields = pg_sys::RangeVar {
            type_: pg_sys::NodeTag::T_RangeVar,
            catalogname: to_ptr(&self.database),
            schemaname: to_ptr(&self.schema),
            relname: self.table.as_ptr().cast_mut(),
            inh: true,
            relpersistence: pg_sys::RELPERSISTENCE_PERMANENT as c_char,
            location: -1,
            ..Default::default()
        };
        RangeVar(fields, PhantomData)
    }

    /// Returns the relation that has this name now. Locking it makes the lookup process pending catalog invalidations.
    fn resolve_relation(&self) -> Option<Oid> {
        let (lock_mode, flags) = (pg_sys::AccessShareLock as _, pg_sys::RVROption::RVR_MISSING_OK);
        let oid = RangeVarGetRelidExtended(&self.to_range_var(), lock_mode, flags, Null, Null);
        (oid != Oid::INVALID).then_some(oid)
    }

    fn creation_error(&self, reason: &str) -> Error {
        let table_name = varlena::Encoding::from_database().to_string_lossy(&self.table);
        Error::new(ErrorKind::WrongObject, format!("the filter table \"{table_name}\" {reason}"))
    }

    fn build_create_statement(&self, quoted_name: &[u8], config: TableConfig) -> CString {
        let extension_schema = catalog::get_function_schema(self.call.function_oid());
        let filter_type =
            quote_qualified_name(extension_schema, if config.is_expiring() { c"ttl_filter" } else { c"bloom" });
        let template = const_hex::encode(&*config.serialize_template(self.call.allocator()));
        let capacity_default =
            config.get_capacity().map(|capacity| format!(" DEFAULT '{capacity}'")).unwrap_or_default();
        let suffix = format!(
            " DEFAULT E'\\\\x{template}', slots integer, capacity double precision{capacity_default}, \
             node integer NOT NULL DEFAULT 1, seq bigint NOT NULL DEFAULT 0, detail pg_catalog.bytea, \
             PRIMARY KEY (slot, node, seq), CONSTRAINT no_rows_from_before_pg_sketch_0_3 CHECK (slot < 0)) \
             USING heap WITH (toast_tuple_target = 8160)"
        );
        let parts =
            [b"CREATE TABLE ", quoted_name, b" (slot integer NOT NULL, filter ", &filter_type, suffix.as_bytes()];
        CString::new(parts.concat()).expect("identifiers contain no NUL byte")
    }
}

pub(super) fn execute_statement(statement: &CStr) {
    // SAFETY: `statement` is a C string. `SPI_finish` closes the connection that `SPI_execute` requires, and after an
    // error the transaction's abort closes it.
    unsafe {
        ffi!(SPI_connect());
        ffi!(SPI_execute(statement.as_ptr(), false, 0));
        ffi!(SPI_finish());
    }
}

/// Returns `schema.name`, quoted for SQL, in the database encoding.
pub(super) fn quote_qualified_name(schema_oid: Oid, name: &CStr) -> Vec<u8> {
    let schema = server::get_namespace_name(schema_oid);
    server::quote_qualified_identifier(schema.as_deref(), name).expect("a quoted name is not null").into_bytes()
}
