//! Lookups in the system caches. An unknown OID results in an error or in `None`, so every lookup accepts any OID.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, FormData_pg_attribute, Oid, SysCacheIdentifier};

use super::ffi::run_unless_unwinding;
use super::varlena::{self, Encoding};
use super::{compat, server};
use crate::ffi;

impl server::FromResult<*mut c_char> for String {
    unsafe fn from_result(result: *mut c_char) -> Self {
        // SAFETY: the caller guarantees that `result` is null or a C string in the database's encoding.
        unsafe { cstr_to_utf8_lossy(result) }
    }
}

/// Converts a server string for use in a message. Returns `?` for a null pointer.
///
/// # Safety
/// `text` is null, or a C string in the database's encoding.
pub unsafe fn cstr_to_utf8_lossy(text: *const c_char) -> String {
    if text.is_null() {
        return "?".to_owned();
    }
    // SAFETY: `text` is not null, so the caller guarantees that it is a C string.
    Encoding::from_database().to_string_lossy(unsafe { CStr::from_ptr(text) })
}

pub(super) fn filter_valid_oid(oid: Oid) -> Option<Oid> {
    (oid != Oid::INVALID).then_some(oid)
}

// Types, collations and schemas

pub fn get_type_name(type_oid: Oid) -> String {
    server::format_type_be(type_oid)
}

pub fn get_base_type(type_oid: Oid) -> Oid {
    server::getBaseType(type_oid)
}

pub fn get_input_function(type_oid: Oid) -> Oid {
    get_input_info(type_oid).0
}

/// The type's input function, and the `typioparam` to pass to that function.
fn get_input_info(type_oid: Oid) -> (Oid, Oid) {
    let (mut function, mut io_parameter) = (Oid::INVALID, Oid::INVALID);
    server::getTypeInputInfo(type_oid, &mut function, &mut io_parameter);
    (function, io_parameter)
}

/// Whether strings are equal under `collation` only if their bytes are equal. True for `Oid::INVALID`.
pub fn is_deterministic_collation(collation: Oid) -> bool {
    collation == Oid::INVALID || server::get_collation_isdeterministic(collation)
}

pub fn find_schema(name: &CStr) -> Option<Oid> {
    filter_valid_oid(server::get_namespace_oid(name, true))
}

// Functions

pub fn get_function_name(function: Oid) -> String {
    server::get_func_name(function)
}

/// The name of a function that is built into PostgreSQL. Returns `None` for any other function.
pub fn get_builtin_name(function: Oid) -> Option<String> {
    (1..pg_sys::FirstGenbkiObjectId).contains(&function.to_u32()).then(|| get_function_name(function))
}

pub fn get_declared_argument_type(function: Oid, index: usize) -> Option<Oid> {
    let (mut types, mut count) = (null_mut(), 0);
    // SAFETY: `get_func_signature` points `types` to an array of `count` OIDs, and `index` is checked against `count`.
    unsafe {
        ffi!(get_func_signature(function, &mut types, &mut count));
        (index < count as usize).then(|| *types.add(index))
    }
}

pub fn get_result_type(function: Oid) -> Oid {
    server::get_func_rettype(function)
}

pub fn is_immutable(function: Oid) -> bool {
    server::func_volatile(function) as u8 == pg_sys::PROVOLATILE_IMMUTABLE
}

/// A leakproof function raises no error that depends on its arguments.
pub fn is_leakproof(function: Oid) -> bool {
    server::get_func_leakproof(function)
}

/// Returns `Oid::INVALID` for an unknown operator.
pub fn get_operator_function(operator: Oid) -> Oid {
    server::get_opcode(operator)
}

/// The hash function for the left operand of an equality operator.
pub fn get_hash_function(operator: Oid) -> Option<Oid> {
    let (mut left, mut right) = (Oid::INVALID, Oid::INVALID);
    server::get_op_hash_functions(operator, &mut left, &mut right).then_some(left)
}

pub fn get_function_schema(function: Oid) -> Oid {
    server::get_func_namespace(function)
}

pub fn get_function_owner(function: Oid) -> Option<Oid> {
    Some(SysCacheTuple::lookup_function(function)?.get_oid_attribute(pg_sys::Anum_pg_proc_proowner))
}

/// The function or aggregate that is declared with exactly `argument_types`.
pub fn find_function(schema: Oid, name: &str, argument_types: &[Oid]) -> Option<Oid> {
    let name = CString::new(name).ok().filter(|_| name.len() < pg_sys::NAMEDATALEN as usize)?;
    let (cache_id, column) = (SysCacheIdentifier::PROCNAMEARGSNSP as _, pg_sys::Anum_pg_proc_oid as _);
    // SAFETY: the keys of `PROCNAMEARGSNSP` are a name, an `oidvector` and a schema. The cache accepts a C string
    // that is shorter than `NAMEDATALEN` as the name.
    filter_valid_oid(unsafe {
        let types = ffi!(buildoidvector(argument_types.as_ptr(), argument_types.len() as _));
        ffi!(GetSysCacheOid(cache_id, column, name.as_ptr().into(), types.into(), schema.into(), 0.into()))
    })
}

/// The C symbol of `function`, if the path of the function's shared library ends with `library`.
pub fn get_library_symbol(function: Oid, is_library: impl Fn(&str) -> bool) -> Option<String> {
    if function.to_u32() < pg_sys::FirstNormalObjectId {
        return None;
    }
    let tuple = SysCacheTuple::lookup_function(function)?;
    // SAFETY: `probin` and `prosrc` have the type `text`, and their bytes are used only while `tuple` is pinned.
    let get_text = |column| tuple.get_attribute(column).map(|datum| unsafe { varlena::detoast_bytes(datum) });
    if !is_library(&String::from_utf8_lossy(get_text(pg_sys::Anum_pg_proc_probin)?)) {
        return None;
    }
    get_text(pg_sys::Anum_pg_proc_prosrc).map(|symbol| String::from_utf8_lossy(symbol).into_owned())
}

/// `role` defaults to the current user.
fn check_execute_acl(function: Oid, role: Option<Oid>) -> pg_sys::AclResult::Type {
    let role = role.unwrap_or_else(server::GetUserId);
    compat::check_execute_privilege(function, role)
}

/// Whether the current user may execute `function`.
pub fn has_execute_privilege(function: Oid) -> bool {
    check_execute_acl(function, None) == pg_sys::AclResult::ACLCHECK_OK
}

/// Raises PostgreSQL's permission error unless `role`, which defaults to the current user, may execute `function`.
/// Then notifies `object_access_hook`, through which security modules observe function calls.
pub fn require_execute_privilege(function: Oid, role: Option<Oid>, object_type: pg_sys::ObjectType::Type) {
    let acl_result = check_execute_acl(function, role);
    if acl_result != pg_sys::AclResult::ACLCHECK_OK {
        // SAFETY: `aclcheck_error` only formats the C string that `get_func_name` returns.
        unsafe { ffi!(aclcheck_error(acl_result, object_type, ffi!(get_func_name(function)))) };
    }
    // SAFETY: the backend has one thread, and `RunFunctionExecuteHook` is called only if the hook is set.
    unsafe {
        if { pg_sys::object_access_hook }.is_some() {
            ffi!(RunFunctionExecuteHook(function));
        }
    }
}

/// A row of `pg_aggregate`. A support function that the aggregate does not have is `Oid::INVALID`.
#[derive(Clone, Copy)]
pub struct AggregateDefinition {
    pub transition_fn: Oid,
    pub final_fn: Oid,
    pub combine_fn: Oid,
    pub serialize_fn: Oid,
    pub deserialize_fn: Oid,
    /// `FINALFUNC_EXTRA`: the final function receives a NULL for each argument of the aggregate.
    pub final_extra: bool,
}

impl AggregateDefinition {
    pub fn lookup(aggregate: Oid) -> Option<Self> {
        let tuple = SysCacheTuple::lookup_aggregate(aggregate)?;
        let final_extra = tuple.get_attribute(pg_sys::Anum_pg_aggregate_aggfinalextra);
        Some(Self {
            transition_fn: tuple.get_oid_attribute(pg_sys::Anum_pg_aggregate_aggtransfn),
            final_fn: tuple.get_oid_attribute(pg_sys::Anum_pg_aggregate_aggfinalfn),
            combine_fn: tuple.get_oid_attribute(pg_sys::Anum_pg_aggregate_aggcombinefn),
            serialize_fn: tuple.get_oid_attribute(pg_sys::Anum_pg_aggregate_aggserialfn),
            deserialize_fn: tuple.get_oid_attribute(pg_sys::Anum_pg_aggregate_aggdeserialfn),
            final_extra: final_extra.is_some_and(|flag| flag.value() as u8 != 0),
        })
    }

    /// `INITCOND` as a value of `state_type`, allocated in the current context.
    pub fn get_initial_value(aggregate: Oid, state_type: Oid) -> Option<Datum> {
        let tuple = SysCacheTuple::lookup_aggregate(aggregate)?;
        let text = tuple.get_attribute(pg_sys::Anum_pg_aggregate_agginitval)?;
        let (input_function, io_parameter) = get_input_info(state_type);
        // SAFETY: `agginitval` has the type `text`, and `tuple` is still pinned.
        Some(unsafe {
            ffi!(OidInputFunctionCall(input_function, ffi!(text_to_cstring(text.cast_mut_ptr())), io_parameter, -1))
        })
    }
}

/// A tuple that is pinned in a system cache.
struct SysCacheTuple {
    cache_id: SysCacheIdentifier::Type,
    tuple: pg_sys::HeapTuple,
}

impl SysCacheTuple {
    fn lookup_function(function: Oid) -> Option<Self> {
        // SAFETY: the only key of `PROCOID` is the function's OID.
        unsafe { Self::lookup(SysCacheIdentifier::PROCOID, function) }
    }

    fn lookup_aggregate(aggregate: Oid) -> Option<Self> {
        // SAFETY: the only key of `AGGFNOID` is the aggregate's OID.
        unsafe { Self::lookup(SysCacheIdentifier::AGGFNOID, aggregate) }
    }

    /// # Safety
    /// The cache `cache_id` has one key, whose type is an OID.
    unsafe fn lookup(cache_id: SysCacheIdentifier::Type, key: Oid) -> Option<Self> {
        // SAFETY: the caller guarantees that the cache has one key of the type of `key`.
        let tuple = unsafe { ffi!(SearchSysCache1(cache_id as _, key.into())) };
        (!tuple.is_null()).then(|| Self { cache_id, tuple })
    }

    /// `attribute_number` is an `Anum_` constant of the tuple's catalog.
    fn get_attribute(&self, attribute_number: u32) -> Option<Datum> {
        let mut is_null = false;
        // SAFETY: `self.tuple` is pinned in the cache `self.cache_id`, whose descriptor is used to deform it.
        let datum =
            unsafe { ffi!(SysCacheGetAttr(self.cache_id as _, self.tuple, attribute_number as _, &mut is_null)) };
        (!is_null).then_some(datum)
    }

    fn get_oid_attribute(&self, attribute_number: u32) -> Oid {
        self.get_attribute(attribute_number).map_or(Oid::INVALID, |datum| Oid::from(datum.value() as u32))
    }
}

impl Drop for SysCacheTuple {
    fn drop(&mut self) {
        // SAFETY: `lookup` pinned `self.tuple` once, and only `drop` releases the pin.
        run_unless_unwinding(|| unsafe { ffi!(ReleaseSysCache(self.tuple)) });
    }
}

// Row types

/// The attributes of a tuple descriptor, including dropped ones.
///
/// # Safety
/// `descriptor` is valid for `'d`.
pub unsafe fn get_attributes<'d>(descriptor: pg_sys::TupleDesc) -> &'d [FormData_pg_attribute] {
    // SAFETY: `descriptor` is valid for `'d`, and stores its `natts` attributes contiguously.
    unsafe { std::slice::from_raw_parts(compat::get_first_attribute(descriptor), (*descriptor).natts as usize) }
}

/// The descriptor of a composite type, pinned in the type cache.
pub struct RowType(pg_sys::TupleDesc);

impl RowType {
    pub fn lookup(type_oid: Oid, typmod: i32) -> Self {
        Self(server::lookup_rowtype_tupdesc(type_oid, typmod))
    }

    pub fn as_ptr(&self) -> pg_sys::TupleDesc {
        self.0
    }

    pub fn attributes(&self) -> &[FormData_pg_attribute] {
        // SAFETY: `self.0` stays pinned until `self` is dropped.
        unsafe { get_attributes(self.0) }
    }
}

impl Drop for RowType {
    fn drop(&mut self) {
        // SAFETY: `lookup` pinned `self.0` once if the descriptor is reference-counted, which `tdrefcount` indicates.
        run_unless_unwinding(|| unsafe {
            if (*self.0).tdrefcount >= 0 {
                ffi!(DecrTupleDescRefCount(self.0));
            }
        });
    }
}
