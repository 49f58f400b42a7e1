//! The boundary at which PostgreSQL calls Rust, and at which Rust's errors and panics become PostgreSQL errors.

use std::any::Any;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};

use pg_sketch_core::error::ErrorData;
use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::Node;
use pgrx::pg_sys::errcodes::PgSqlErrorCode;

use super::compat;
use super::ffi::{self, PendingPgError};
use super::varlena::Encoding;

unsafe extern "C-unwind" {
    fn errstart(level: c_int, domain: *const c_char) -> bool;
    fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
    fn errcode(code: c_int) -> c_int;
    fn errmsg(format: *const c_char, ...) -> c_int;
    fn errdetail(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
    fn pg_re_throw() -> !;
}

/// Runs `body`, and raises its error after its values have been dropped. Returns `None` if `body` returns `Err` and
/// `error_context` requests soft errors, as `pg_input_is_valid` does.
///
/// # Safety
/// PostgreSQL called the caller, which has no value to drop. `error_context` is null or a node.
#[inline(always)]
pub unsafe fn run_function<T>(error_context: *mut Node, body: impl FnOnce() -> Result<T>) -> Option<T> {
    let failure = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => Failure::Error(error),
        Err(payload) => Failure::Panic(payload),
    };
    // SAFETY: `error_context` is null or a node. `report_error` consumes `failure`, so the `longjmp` of `pg_re_throw`
    // skips no destructor in this frame, and the caller guarantees the same of its own frame.
    unsafe {
        if failure.report_error(error_context).is_err() {
            pg_re_throw();
        }
    }
    None
}

/// Runs the body of a hook or of a plan node's method, and raises its error.
///
/// # Safety
/// PostgreSQL called the caller, which has no value to drop.
pub unsafe fn run_callback<T>(body: impl FnOnce() -> Result<T>) -> T {
    // SAFETY: the error context is null, and the caller guarantees that its frame has no value to drop.
    unsafe { run_function(null_mut(), body) }.expect("an error does not return without a soft error context")
}

/// `message` is ASCII, which every server encoding can represent.
#[cold]
pub fn report_warning(message: &CStr) {
    // SAFETY: the calls are those of `ereport`, `%s` gets a C string, and the closure owns no value to drop.
    unsafe {
        ffi::with_error_guard(|| {
            if errstart(pgrx::pg_sys::WARNING as c_int, null()) {
                errmsg(c"%s".as_ptr(), message.as_ptr());
                errfinish(c"pg_sketch".as_ptr(), 0, null());
            }
        });
    }
}

enum Failure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

impl Failure {
    /// Saves the error in `error_context`, or returns `Err` with the error on PostgreSQL's error stack.
    ///
    /// # Safety
    /// `error_context` is null or a node. After `Err`, the caller rethrows the error without calling PostgreSQL first.
    #[cold]
    #[inline(never)]
    unsafe fn report_error(self, error_context: *mut Node) -> std::result::Result<(), PendingPgError> {
        let (Error(error_data), error_context) = match self {
            Self::Error(error) => (error, error_context),
            Self::Panic(payload) if payload.is::<PendingPgError>() => return Err(PendingPgError),
            Self::Panic(payload) => (convert_panic_to_error(&*payload), null_mut()),
        };
        // The encoding conversion can raise its own error.
        let error = catch_unwind(|| EncodedError::from_error_data(&error_data)).map_err(|_| PendingPgError)?;
        // SAFETY: `error_context` is null or a node, and the closure owns no value to drop.
        unsafe { ffi::try_catch_error(|| error.save_or_raise(error_context)) }
    }
}

fn convert_panic_to_error(payload: &(dyn Any + Send)) -> Error {
    let message = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
    Error::new(ErrorKind::Internal, format!("internal error in pg_sketch: {}", message.unwrap_or("no message")))
}

/// An error whose strings are in the database's encoding.
struct EncodedError {
    sqlstate: PgSqlErrorCode,
    message: CString,
    detail: Option<CString>,
    hint: Option<CString>,
}

impl EncodedError {
    fn from_error_data(error_data: &ErrorData) -> Self {
        let encode_text = |text: &str| {
            // A C string cannot contain NUL, and most server encodings cannot represent U+FFFD.
            let text = text.replace(['\0', char::REPLACEMENT_CHARACTER], "?");
            Encoding::from_database().to_c_string(text.as_bytes()).unwrap_or_default()
        };
        Self {
            sqlstate: get_sqlstate(error_data.kind),
            message: encode_text(&error_data.message),
            detail: error_data.detail.as_deref().map(encode_text),
            hint: error_data.hint.as_deref().map(encode_text),
        }
    }

    /// Makes the calls that PostgreSQL's `errsave` macro expands to.
    ///
    /// # Safety
    /// `error_context` is null or a node. The caller is inside `try_catch_error`, since raising is a `longjmp`.
    unsafe fn save_or_raise(&self, error_context: *mut Node) {
        // SAFETY: `error_context` is null or a node, and the message domain is null.
        if !unsafe { compat::errsave_start(error_context, null()) } {
            return;
        }
        let format = c"%s".as_ptr();
        // SAFETY: `errsave_start` has begun an error, and each call passes the one C string that `format` requires.
        unsafe {
            errcode(self.sqlstate as c_int);
            errmsg(format, self.message.as_ptr());
            self.detail.as_ref().inspect(|detail| _ = errdetail(format, detail.as_ptr()));
            self.hint.as_ref().inspect(|hint| _ = errhint(format, hint.as_ptr()));
        }
        // SAFETY: `errsave_start` returned true, and the file name is a static C string.
        unsafe { compat::errsave_finish(error_context, c"pg_sketch".as_ptr(), 0, null()) };
    }
}

fn get_sqlstate(kind: ErrorKind) -> PgSqlErrorCode {
    use PgSqlErrorCode::*;
    match kind {
        ErrorKind::InvalidParameter => ERRCODE_INVALID_PARAMETER_VALUE,
        ErrorKind::NullNotAllowed => ERRCODE_NULL_VALUE_NOT_ALLOWED,
        ErrorKind::InvalidText => ERRCODE_INVALID_TEXT_REPRESENTATION,
        ErrorKind::Corrupted => ERRCODE_INVALID_BINARY_REPRESENTATION,
        ErrorKind::KeyMismatch => ERRCODE_DATATYPE_MISMATCH,
        ErrorKind::Unsupported => ERRCODE_FEATURE_NOT_SUPPORTED,
        ErrorKind::LimitExceeded => ERRCODE_PROGRAM_LIMIT_EXCEEDED,
        ErrorKind::TimeOutOfRange => ERRCODE_DATETIME_FIELD_OVERFLOW,
        ErrorKind::WrongObject => ERRCODE_WRONG_OBJECT_TYPE,
        ErrorKind::Conflict => ERRCODE_T_R_SERIALIZATION_FAILURE,
        ErrorKind::Overflow => ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
        ErrorKind::Internal => ERRCODE_INTERNAL_ERROR,
    }
}
