//! Conversion of an exported function's result to a datum.

use std::ptr::null_mut;

use pg_sketch_core::memory::AllocVec;
use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::{self, Datum, Oid};

use super::call::CallInfo;
use super::ffi::{DirectFunctionCall1Coll, jsonb_in, with_error_guard};
use super::varlena::Utf8Text;
use super::{catalog, memory, varlena};
use crate::ffi;

/// A result type of an exported function.
pub trait IntoResultDatum {
    /// The SQL types that the result may be declared with. Only the signature test reads this list.
    #[cfg_attr(not(any(test, feature = "pg_test")), allow(dead_code))]
    const SQL_TYPES: &'static [&'static str];

    /// Returns `None` for NULL.
    ///
    /// # Safety
    /// The called function is declared to return one of the `SQL_TYPES`, and `self` is the result of `call`.
    unsafe fn into_datum(self, call: &CallInfo) -> Result<Option<Datum>>;
}

impl<T: IntoResultDatum> IntoResultDatum for Option<T> {
    const SQL_TYPES: &'static [&'static str] = T::SQL_TYPES;

    #[inline(always)]
    unsafe fn into_datum(self, call: &CallInfo) -> Result<Option<Datum>> {
        // SAFETY: `value` is the result of `call`, whose type is one of `Self::SQL_TYPES`, which equal `T::SQL_TYPES`.
        self.map_or(Ok(None), |value| unsafe { value.into_datum(call) })
    }
}

/// A C string, including its NUL terminator.
pub struct CStringResult<'a>(pub AllocVec<'a, u8>);

impl CStringResult<'_> {
    fn into_datum(self, call: &CallInfo) -> Datum {
        assert_eq!(self.0.last(), Some(&0), "a C string must end with NUL");
        varlena::leak_into_context(self.0, call.allocator()).as_mut_ptr().into()
    }
}

/// The null pointer that a planner support function returns when it has no result for the request.
pub struct NoSupportResult;

/// The expression with which a planner support function replaces a call. `None` keeps the call.
pub struct SupportResult<'n>(pub Option<super::node::Node<'n>>);

macro_rules! impl_into_result_datum {
    ($($type:ty, $sql_types:expr => |$value:pat_param, $call:pat_param| $conversion:expr;)*) => {$(
        impl IntoResultDatum for $type {
            const SQL_TYPES: &'static [&'static str] = $sql_types;

            #[inline(always)]
            unsafe fn into_datum(self, $call: &CallInfo) -> Result<Option<Datum>> {
                let $value = self;
                Ok(Some($conversion))
            }
        }
    )*};
}

impl_into_result_datum! {
    bool, &["boolean"] => |value, _| value.into();
    i32, &["integer"] => |value, _| value.into();
    i64, &["bigint"] => |value, _| value.into();
    f64, &["double precision"] => |value, _| value.to_bits().into();
    Oid, &["regclass"] => |value, _| value.into();
    NoSupportResult, &["internal"] => |_, _| 0.into();
    SupportResult<'_>, &["internal"] => |value, _| value.0.map_or(0.into(), |node| node.as_ptr::<()>().into());
    Utf8Text<'_>, &["text"] => |value, call| value.into_datum(call.allocator());
    CStringResult<'_>, &["cstring"] => |value, call| value.into_datum(call);
    BoolArray<'_>, &["boolean[]"] => |value, call| value.into_datum(call);
}

pub struct Json<T>(pub T);

impl<T: serde::Serialize> IntoResultDatum for Json<T> {
    const SQL_TYPES: &'static [&'static str] = &["jsonb"];

    unsafe fn into_datum(self, _: &CallInfo) -> Result<Option<Datum>> {
        let mut text = serde_json::to_vec(&self.0).expect("a struct with string keys serializes to JSON");
        text.push(0);
        let argument = text.as_ptr().into();
        // SAFETY: `jsonb_in` takes a C string, `text` ends with NUL, and the closure owns no value to drop.
        Ok(Some(unsafe { with_error_guard(|| DirectFunctionCall1Coll(Some(jsonb_in), Oid::INVALID, argument)) }))
    }
}

pub struct BoolArray<'a> {
    /// The length of each dimension, followed by the lower bound of each dimension.
    pub dimensions: &'a [i32],
    pub values: AllocVec<'a, Option<bool>>,
}

impl BoolArray<'_> {
    fn into_datum(self, call: &CallInfo) -> Datum {
        let (mut datums, mut nulls) = (AllocVec::new_in(call.allocator()), AllocVec::new_in(call.allocator()));
        datums.extend(self.values.iter().map(|value| Datum::from(*value == Some(true))));
        nulls.extend(self.values.iter().map(Option::is_none));
        let (lengths, bounds) = self.dimensions.split_at(self.dimensions.len() / 2);
        assert!(lengths.is_empty() || lengths.iter().map(|&len| len as usize).product::<usize>() == datums.len());
        let (datums, nulls, dimension_count) = (datums.as_mut_ptr(), nulls.as_mut_ptr(), lengths.len() as i32);
        let (lengths, bounds) = (lengths.as_ptr().cast_mut(), bounds.as_ptr().cast_mut());
        let (element_type, alignment) = (pg_sys::BOOLOID, pg_sys::TYPALIGN_CHAR as _);
        // SAFETY: the assertion shows that `datums` and `nulls` have an entry for each element. `construct_md_array`
        // only reads `lengths` and `bounds`, which have `dimension_count` entries.
        let array = unsafe {
            ffi!(construct_md_array(datums, nulls, dimension_count, lengths, bounds, element_type, 1, true, alignment))
        };
        array.into()
    }
}

/// The descriptor of the function's `OUT` parameters. Panics unless they have `expected_types`.
fn get_result_descriptor(call: &CallInfo, expected_types: &[Oid]) -> pg_sys::TupleDesc {
    call.get_or_init_result_descriptor(|| {
        let mut descriptor = null_mut();
        // SAFETY: `fcinfo` and the call site's context are valid during the call.
        unsafe {
            memory::with_context(call.call_site_context(), || {
                ffi!(get_call_result_type(call.fcinfo, null_mut(), &mut descriptor))
            })
        };
        assert!(!descriptor.is_null(), "the function is not declared to return a row");
        // SAFETY: `descriptor` is not null, and is allocated in the call site's context.
        let actual_types = unsafe { catalog::get_attributes(descriptor) }.iter().map(|attribute| &attribute.atttypid);
        assert!(actual_types.eq(expected_types), "the OUT parameters do not have the types {expected_types:?}");
        // SAFETY: `descriptor` is a complete descriptor that only this call site uses.
        unsafe { ffi!(BlessTupleDesc(descriptor)) }
    })
}

/// The result row of a function with `N` `OUT` parameters of type `bigint`.
impl<const N: usize> IntoResultDatum for [i64; N] {
    const SQL_TYPES: &'static [&'static str] = &["record"];

    unsafe fn into_datum(self, call: &CallInfo) -> Result<Option<Datum>> {
        let (mut values, mut nulls) = (self.map(Datum::from), [false; N]);
        let descriptor = get_result_descriptor(call, &[pg_sys::INT8OID; N]);
        // SAFETY: `descriptor` has `N` attributes of type `bigint`, and `heap_form_tuple` never returns null.
        Ok(Some(unsafe {
            let tuple = ffi!(heap_form_tuple(descriptor, values.as_mut_ptr(), nulls.as_mut_ptr()));
            ffi!(HeapTupleHeaderGetDatum((*tuple).t_data))
        }))
    }
}

/// The rows of a function that returns `TABLE (text, text)`, as pairs of UTF-8 strings.
pub struct TextPairs<I>(pub I);

impl<'a, I: Iterator<Item = (&'a [u8], &'a [u8])>> IntoResultDatum for TextPairs<I> {
    const SQL_TYPES: &'static [&'static str] = &["record"];

    unsafe fn into_datum(self, call: &CallInfo) -> Result<Option<Datum>> {
        let descriptor = get_result_descriptor(call, &[pg_sys::TEXTOID; 2]);
        // SAFETY: `descriptor` describes the result of `call`, which is converted only once.
        let set = unsafe { begin_materialized_set(call, descriptor) }?;
        for (first, second) in self.0 {
            let mut datums = [first, second].map(|text| Utf8Text(text).into_datum(call.allocator()));
            let mut nulls = [false; 2];
            // SAFETY: `setDesc` has two `text` attributes. The tuplestore copies `datums`, which are `palloc` chunks.
            unsafe {
                ffi!(tuplestore_putvalues(set.setResult, set.setDesc, datums.as_mut_ptr(), nulls.as_mut_ptr()));
                datums.into_iter().for_each(|datum| ffi!(pfree(datum.cast_mut_ptr())));
            }
        }
        Ok(None)
    }
}

/// Starts a result set in materialize mode, which fmgr's README describes. The executor frees the tuplestore and the
/// copy of `descriptor`.
///
/// # Safety
/// `descriptor` describes the rows that `call` returns. This function is called at most once during `call`.
unsafe fn begin_materialized_set<'a>(
    call: &'a CallInfo,
    descriptor: pg_sys::TupleDesc,
) -> Result<&'a pg_sys::ReturnSetInfo> {
    use pg_sys::SetFunctionReturnMode::{SFRM_Materialize, SFRM_Materialize_Random};
    // SAFETY: `resultinfo` of a set-returning function is null or a `ReturnSetInfo`, which no other code borrows.
    let set = unsafe { (*call.fcinfo).resultinfo.cast::<pg_sys::ReturnSetInfo>().as_mut() };
    let Some(set) = set.filter(|set| set.allowedModes & SFRM_Materialize as i32 != 0) else {
        let message = "set-valued function called in context that cannot accept a set";
        return Err(Error::new(ErrorKind::Unsupported, message));
    };
    let is_random_access = set.allowedModes & SFRM_Materialize_Random as i32 != 0;
    set.returnMode = SFRM_Materialize;
    // SAFETY: the executor sets `econtext`, whose per-query context outlives the call, and `descriptor` is valid.
    (set.setResult, set.setDesc) = unsafe {
        memory::with_context((*set.econtext).ecxt_per_query_memory, || {
            let tuplestore = ffi!(tuplestore_begin_heap(is_random_access, false, pg_sys::work_mem));
            (tuplestore, ffi!(CreateTupleDescCopy(descriptor)))
        })
    };
    Ok(set)
}
