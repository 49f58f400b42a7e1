//! Calls into PostgreSQL, which raises an error with `longjmp`.
//!
//! Each call catches the jump as `PG_TRY` does, and leaves the error on PostgreSQL's error stack. Rust's frames then
//! unwind, and `error::run_function` rethrows the same error. pgrx's bindings would preserve only four of the error's
//! fields, so they serve here only as signatures and are never called.

use std::ffi::{c_char, c_int};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_sys::{self, Datum, Oid};

/// Calls a server function, as in `ffi!(get_typlen(oid))`. The call has the safety requirements of that function.
/// A function that the headers define as `static inline` is called as `ffi!(inline ExecQual(qual, context))`.
#[macro_export]
macro_rules! ffi {
    (inline $name:ident $arguments:tt) => {
        $crate::ffi!(@call concat!(stringify!($name), "__pgrx_cshim"), $name $arguments)
    };
    ($name:ident $arguments:tt) => {
        $crate::ffi!(@call stringify!($name), $name $arguments)
    };
    (@call $symbol:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let function = {
            #[allow(clashing_extern_declarations)]
            unsafe extern "C-unwind" {
                #[link_name = $symbol]
                fn symbol();
            }
            let signature: unsafe fn($($crate::ffi!(@infer $argument)),*) -> _ = pgrx::pg_sys::$name;
            $crate::pg::ffi::ServerFunction::new(signature, symbol)
        };
        function.call($($argument),*)
    }};
    (@infer $argument:expr) => { _ };
}

type UntypedFunction = unsafe extern "C-unwind" fn();

/// A server function with the Rust signature `S`.
pub struct ServerFunction<S>(UntypedFunction, PhantomData<S>);

impl<S> ServerFunction<S> {
    #[inline(always)]
    pub fn new(_signature: S, symbol: UntypedFunction) -> Self {
        Self(symbol, PhantomData)
    }
}

macro_rules! impl_call_for_arities {
    ($(($($type:ident)*))*) => {$(
        impl<R, $($type),*> ServerFunction<unsafe fn($($type),*) -> R> {
            /// # Safety
            /// The symbol has this signature, and the arguments meet the function's preconditions.
            #[allow(non_snake_case, dead_code, clippy::too_many_arguments)]
            #[inline(always)]
            pub unsafe fn call(self, $($type: $type),*) -> R {
                // SAFETY: the caller guarantees that `self.0` has this signature and accepts the arguments. The closure
                // owns only C values, which have no destructors.
                unsafe {
                    let function =
                        std::mem::transmute::<UntypedFunction, unsafe extern "C-unwind" fn($($type),*) -> R>(self.0);
                    with_error_guard(move || function($($type),*))
                }
            }
        }
    )*};
}

impl_call_for_arities! {
    () (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F) (A B C D E F G) (A B C D E F G H)
    (A B C D E F G H I) (A B C D E F G H I J)
}

/// The panic payload that represents an error on PostgreSQL's error stack.
pub struct PendingPgError;

/// Runs `operation`, which calls PostgreSQL without `ffi!`, and unwinds if PostgreSQL raises an error.
///
/// # Safety
/// `operation` owns no value with a destructor during such a call, because the error's `longjmp` skips its frame.
#[inline(always)]
pub unsafe fn with_error_guard<T>(operation: impl FnOnce() -> T) -> T {
    // SAFETY: `operation` owns no value with a destructor when it calls PostgreSQL. After `Err`, unwinding reaches
    // `run_function`, which rethrows the error.
    unsafe { try_catch_error(operation) }.unwrap_or_else(|error| start_unwinding(error))
}

#[cold]
fn start_unwinding(error: PendingPgError) -> ! {
    resume_unwind(Box::new(error))
}

/// Unwinds once while memory is available. The first unwind makes the C library allocate this library's thread-local
/// storage, and the process aborts if that allocation fails, as it could while propagating an out-of-memory error.
pub fn initialize_unwinder() {
    _ = catch_unwind(|| start_unwinding(PendingPgError));
}

/// The equivalent of `PG_TRY`. Returns `Err` if `operation` raises a PostgreSQL error.
///
/// # Safety
/// `operation` owns no value with a destructor when it calls PostgreSQL. After `Err`, the next call into PostgreSQL
/// rethrows the error.
#[inline(always)]
pub(super) unsafe fn try_catch_error<T>(operation: impl FnOnce() -> T) -> Result<T, PendingPgError> {
    // SAFETY: only the backend's one thread accesses the two variables.
    let outer_stacks = unsafe { (pg_sys::PG_exception_stack, pg_sys::error_context_stack) };
    let mut outcome = None;
    cee_scape::call_with_sigsetjmp(false, |jump_buffer| {
        // SAFETY: `jump_buffer` is valid while this closure runs, and `outer_stacks` is restored directly afterwards.
        unsafe { pg_sys::PG_exception_stack = std::ptr::from_ref(jump_buffer).cast_mut().cast() };
        // A panic must not unwind through the frame that owns `jump_buffer`.
        outcome = Some(catch_unwind(AssertUnwindSafe(operation)));
        0
    });
    // SAFETY: `outer_stacks` points into frames that are still running, and the backend has one thread.
    unsafe { (pg_sys::PG_exception_stack, pg_sys::error_context_stack) = outer_stacks };
    outcome.map(|result| result.unwrap_or_else(|payload| resume_unwind(payload))).ok_or(PendingPgError)
}

/// For a destructor that releases a PostgreSQL resource. After an error, the server's abort processing releases the
/// resource, and may already have done so.
#[inline]
pub fn run_unless_unwinding(release: impl FnOnce()) {
    if !std::thread::panicking() {
        release();
    }
}

// Functions that pgrx's bindings lack, and functions that a hot loop calls inside one `with_error_guard`.
#[allow(clashing_extern_declarations)]
unsafe extern "C-unwind" {
    pub fn DirectFunctionCall1Coll(function: pg_sys::PGFunction, collation: Oid, argument: Datum) -> Datum;
    pub fn ExecStoreBufferHeapTuple(
        tuple: pg_sys::HeapTuple,
        slot: *mut pg_sys::TupleTableSlot,
        buffer: pg_sys::Buffer,
    ) -> *mut pg_sys::TupleTableSlot;
    pub fn datumCopy(value: Datum, is_by_value: bool, len: c_int) -> Datum;
    pub fn get_agg_clause_costs(
        root: *mut pg_sys::PlannerInfo,
        split: pg_sys::AggSplit::Type,
        costs: *mut pg_sys::AggClauseCosts,
    );
    pub fn enum_out(call: pg_sys::FunctionCallInfo) -> Datum;
    pub fn find_inheritance_children(parent: Oid, lock: pg_sys::LOCKMODE) -> *mut pg_sys::List;
    pub fn jsonb_in(call: pg_sys::FunctionCallInfo) -> Datum;
    pub fn multirange_deserialize(
        range_type: *mut pg_sys::TypeCacheEntry,
        multirange: *const pg_sys::varlena,
        count: *mut i32,
        ranges: *mut *mut Datum,
    );
    pub fn pg_total_relation_size(call: pg_sys::FunctionCallInfo) -> Datum;
    pub fn str_tolower(text: *const c_char, len: usize, collation: Oid) -> *mut c_char;
}

// These functions only read a global variable, so they need no guard.
unsafe extern "C" {
    pub safe fn GetDatabaseEncoding() -> c_int;
    pub safe fn GetCurrentStatementStartTimestamp() -> pg_sys::TimestampTz;
}

/// Returns bits from the backend's own generator, which `setseed()` does not affect.
pub fn generate_random_bits() -> u32 {
    unsafe extern "C" {
        static mut pg_global_prng_state: [u64; 2];
        fn pg_prng_uint32(state: *mut [u64; 2]) -> u32;
    }
    // SAFETY: each backend seeds `pg_global_prng_state` at its start, and has one thread. The call raises no error.
    unsafe { pg_prng_uint32(&raw mut pg_global_prng_state) }
}
