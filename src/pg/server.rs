//! The server functions that are safe to call with any arguments of their declared Rust types, and the server's
//! global variables that are safe to read.
//!
//! A function belongs in a table only if the function validates every scalar argument, retains no pointer argument,
//! and writes only through its `&mut` arguments and its handles. A handle, such as `&Relation`, proves that its pointer
//! is valid. Each call has the error guard of `ffi!`. A module with a handle of its own declares its own table.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use pgrx::pg_sys::{self, AclMode, AclResult, Oid};

/// A null pointer, for an argument that the function treats as optional.
pub struct Null;

/// Converts an argument to the C type `C`. A resulting pointer is valid for the lifetime in `Self`.
pub trait IntoArgument<C> {
    fn into_argument(self) -> C;
}

/// Converts a result from the C type `C`.
pub trait FromResult<C> {
    /// # Safety
    /// If `result` is a `char` pointer, `result` is null or a C string in the database's encoding.
    unsafe fn from_result(result: C) -> Self;
}

macro_rules! impl_argument_conversions {
    ($($rust_type:ty => $c_type:ty = $convert:expr;)*) => {$(
        impl $crate::pg::server::IntoArgument<$c_type> for $rust_type {
            #[inline(always)]
            fn into_argument(self) -> $c_type {
                $convert(self)
            }
        }
    )*};
}
pub(crate) use impl_argument_conversions;

impl_argument_conversions! {
    // Some functions that only read a buffer declare it without `const`.
    &[u8] => *mut c_void = |bytes: &[u8]| bytes.as_ptr().cast_mut().cast();
    &[u8] => *const c_void = |bytes: &[u8]| bytes.as_ptr().cast();
    &mut [u8] => *mut c_void = |bytes: &mut [u8]| bytes.as_mut_ptr().cast();
    Option<&CStr> => *const c_char = |text: Option<&CStr>| text.map_or(null(), CStr::as_ptr);
    &CStr => *const c_char = CStr::as_ptr;
}

impl<T> IntoArgument<T> for T {
    #[inline(always)]
    fn into_argument(self) -> T {
        self
    }
}

impl<T> IntoArgument<*mut T> for &mut T {
    #[inline(always)]
    fn into_argument(self) -> *mut T {
        self
    }
}

impl<T> IntoArgument<*const T> for &T {
    #[inline(always)]
    fn into_argument(self) -> *const T {
        self
    }
}

impl<T> IntoArgument<*mut T> for Null {
    #[inline(always)]
    fn into_argument(self) -> *mut T {
        null_mut()
    }
}

impl<F> IntoArgument<Option<F>> for Null {
    #[inline(always)]
    fn into_argument(self) -> Option<F> {
        None
    }
}

impl<T> FromResult<T> for T {
    #[inline(always)]
    unsafe fn from_result(result: T) -> T {
        result
    }
}

macro_rules! impl_c_string_results {
    ($($c_type:ty),*) => {$(
        impl FromResult<$c_type> for Option<CString> {
            unsafe fn from_result(result: $c_type) -> Self {
                // SAFETY: the caller guarantees that `result` is a C string unless it is null.
                (!result.is_null()).then(|| unsafe { CStr::from_ptr(result) }.to_owned())
            }
        }
    )*};
}

impl_c_string_results!(*const c_char, *mut c_char);

/// Defines a safe wrapper for each declaration, like `safe fn` in an `extern` block. An argument that is declared as
/// `bytes: &[u8] => len` is passed as a pointer and then a length.
macro_rules! declare_safe_functions {
    ($(
        $visibility:vis safe fn $name:ident($($argument:ident: $type:ty $(=> $len:ident)?),* $(,)?) $(-> $result:ty)?;
    )*) => {$(
        #[allow(non_snake_case)]
        #[inline]
        $visibility fn $name($($argument: $type),*) $(-> $result)? {
            #[allow(unused_imports)]
            use $crate::pg::server::{FromResult, IntoArgument};
            $($(let $len = $argument.len();)?)*
            // SAFETY: each pointer argument comes from a reference or a handle that outlives the call, and the table
            // states why `$name` has no other precondition. A string result is a null pointer or a C string.
            unsafe { FromResult::from_result($crate::ffi!($name($($argument.into_argument() $(, $len)?),*))) }
        }
    )*};
}
pub(crate) use declare_safe_functions;

/// Defines a getter for each global variable. No signal handler may write a variable that is listed.
macro_rules! declare_global_getters {
    ($($visibility:vis fn $getter:ident() -> $type:ty = $variable:ident;)*) => {$(
        #[inline(always)]
        $visibility fn $getter() -> $type {
            // SAFETY: the backend has one thread, so nothing writes `$variable` while its value is copied.
            unsafe { pgrx::pg_sys::$variable }
        }
    )*};
}
pub(crate) use declare_global_getters;

declare_global_getters! {
    pub fn get_database_oid() -> Oid = MyDatabaseId;
    pub fn get_isolation_level() -> c_int = XactIsoLevel;
    pub fn get_session_time_zone() -> *mut pg_sys::pg_tz = session_timezone;
    pub fn get_work_mem_kilobytes() -> c_int = work_mem;
}

declare_safe_functions! {
    // Catalog lookups. For an unknown OID or name, each raises an error or returns a default, such as null.
    pub safe fn assign_record_type_identifier(type_oid: Oid, typmod: i32) -> u64;
    pub safe fn check_enable_rls(relation: Oid, user: Oid, no_error: bool) -> c_int;
    pub safe fn format_type_be(type_oid: Oid) -> String;
    pub safe fn func_volatile(function: Oid) -> c_char;
    pub safe fn getBaseType(type_oid: Oid) -> Oid;
    pub safe fn getTypeBinaryOutputInfo(type_oid: Oid, function: &mut Oid, is_varlena: &mut bool);
    pub safe fn getTypeInputInfo(type_oid: Oid, function: &mut Oid, io_parameter: &mut Oid);
    pub safe fn getTypeOutputInfo(type_oid: Oid, function: &mut Oid, is_varlena: &mut bool);
    pub safe fn get_base_element_type(type_oid: Oid) -> Oid;
    pub safe fn get_collation_isdeterministic(collation: Oid) -> bool;
    pub safe fn get_collation_name(collation: Oid) -> String;
    pub safe fn get_element_type(type_oid: Oid) -> Oid;
    pub safe fn get_func_leakproof(function: Oid) -> bool;
    pub safe fn get_func_name(function: Oid) -> String;
    pub safe fn get_func_namespace(function: Oid) -> Oid;
    pub safe fn get_func_rettype(function: Oid) -> Oid;
    pub safe fn get_multirange_range(type_oid: Oid) -> Oid;
    pub safe fn get_namespace_name(schema: Oid) -> Option<CString>;
    pub safe fn get_namespace_oid(name: &CStr, missing_ok: bool) -> Oid;
    pub safe fn get_op_hash_functions(operator: Oid, left: &mut Oid, right: &mut Oid) -> bool;
    pub safe fn get_opcode(operator: Oid) -> Oid;
    pub safe fn get_rel_namespace(relation: Oid) -> Oid;
    pub safe fn get_relname_relid(name: &CStr, schema: Oid) -> Oid;
    pub safe fn get_typisdefined(type_oid: Oid) -> bool;
    pub safe fn get_typlen(type_oid: Oid) -> i16;
    pub safe fn get_typlenbyvalalign(type_oid: Oid, len: &mut i16, by_value: &mut bool, alignment: &mut c_char);
    pub safe fn get_typtype(type_oid: Oid) -> c_char;
    pub safe fn isAnyTempNamespace(schema: Oid) -> bool;
    pub safe fn lookup_rowtype_tupdesc(type_oid: Oid, typmod: i32) -> pg_sys::TupleDesc;
    pub safe fn lookup_type_cache(type_oid: Oid, flags: c_int) -> *mut pg_sys::TypeCacheEntry;

    // Privileges. Each check raises an error or denies access for an unknown OID, and `aclcheck_error` only raises one.
    pub safe fn aclcheck_error(result: AclResult::Type, object_type: pg_sys::ObjectType::Type, name: &CStr);
    pub safe fn pg_attribute_aclcheck_all(
        relation: Oid, role: Oid, privilege: AclMode, how: pg_sys::AclMaskHow::Type
    ) -> AclResult::Type;
    pub safe fn pg_class_aclcheck(relation: Oid, role: Oid, privilege: AclMode) -> AclResult::Type;

    // Relations. The lock manager validates `lock_mode`.
    pub safe fn try_relation_open(relation: Oid, lock_mode: pg_sys::LOCKMODE) -> pg_sys::Relation;

    // Constructors. Each copies its arguments into a new value, or into `key` after a lookup of `function`.
    pub safe fn makeBoolConst(value: bool, is_null: bool) -> *mut pg_sys::Node;
    pub safe fn quote_qualified_identifier(schema: Option<&CStr>, name: &CStr) -> Option<CString>;
    pub safe fn ScanKeyInit(
        key: &mut pg_sys::ScanKeyData, attribute_number: i16, strategy: u16, function: Oid, argument: pg_sys::Datum
    );

    // Reads of settings and of the backend's state.
    pub safe fn GetConfigOption(name: &CStr, missing_ok: bool, restrict_privileged: bool) -> Option<CString>;
    pub safe fn GetCurrentCommandId(is_used: bool) -> pg_sys::CommandId;
    pub safe fn GetCurrentSubTransactionId() -> pg_sys::SubTransactionId;
    pub safe fn GetCurrentTransactionStartTimestamp() -> pg_sys::TimestampTz;
    pub safe fn get_hash_memory_limit() -> usize;
    pub safe fn GetUserId() -> Oid;
    pub safe fn PreventCommandIfReadOnly(command: &CStr);
    pub safe fn ReadNextFullTransactionId() -> pg_sys::FullTransactionId;
    pub safe fn RecoveryInProgress() -> bool;
    pub safe fn TransactionIdIsCurrentTransactionId(xid: pg_sys::TransactionId) -> bool;

    // Each raises an error if a limit is exceeded or a cancellation is pending, unless interrupts are held off.
    pub safe fn check_stack_depth();
    pub safe fn ProcessInterrupts();

    // Does nothing unless the current command has written, which only a command in a transaction can do.
    pub safe fn CommandCounterIncrement();
}
