//! A datum that is known to be a live value of a given type, so that code which reads the datum can be safe.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, Oid};

use super::layout::TypeLayout;
use super::node::Node;
use super::varlena;
use crate::ffi;

/// A type and its storage layout.
#[derive(Clone, Copy)]
pub struct ValueType {
    oid: Oid,
    layout: TypeLayout,
}

impl ValueType {
    pub fn lookup(oid: Oid) -> Self {
        Self { oid, layout: TypeLayout::lookup(oid) }
    }

    pub fn from_expression(expression: Node) -> Self {
        Self::lookup(expression.get_result_type())
    }

    #[inline(always)]
    pub fn oid(self) -> Oid {
        self.oid
    }

    #[inline(always)]
    pub fn layout(self) -> TypeLayout {
        self.layout
    }
}

/// A value that is not NULL. If its type is passed by reference, its bytes stay valid for `'v`.
#[derive(Clone, Copy)]
pub struct Value<'v> {
    bits: u64,
    value_type: ValueType,
    referenced_bytes: PhantomData<&'v [u8]>,
}

impl<'v> Value<'v> {
    /// # Safety
    /// `bits` is a datum of `value_type`, and is valid for `'v`. A by-value datum is sign-extended.
    #[inline(always)]
    pub unsafe fn from_bits(bits: u64, value_type: ValueType) -> Self {
        Self { bits, value_type, referenced_bytes: PhantomData }
    }

    /// # Safety
    /// `datum` is a value of `value_type`, and is valid for `'v`.
    #[inline(always)]
    pub unsafe fn from_datum(datum: Datum, value_type: ValueType) -> Self {
        Self { bits: value_type.layout.sign_extend(datum), value_type, referenced_bytes: PhantomData }
    }

    /// `None` unless `expression` is a constant other than NULL.
    pub fn from_constant(expression: Node<'v>) -> Option<Self> {
        let constant = expression.cast::<pg_sys::Const>().filter(|constant| !constant.constisnull)?;
        // SAFETY: `constvalue` has the type `consttype`, and is part of a tree that is valid for `'v`.
        Some(unsafe { Self::from_datum(constant.constvalue, ValueType::lookup(constant.consttype)) })
    }

    /// `None` for a value of another type.
    pub fn as_interval(self) -> Option<pg_sys::Interval> {
        // SAFETY: a datum of type `interval` points to an `Interval`.
        (self.value_type.oid == pg_sys::INTERVALOID)
            .then(|| unsafe { self.datum().cast_mut_ptr::<pg_sys::Interval>().read_unaligned() })
    }

    pub fn from_int4(integer: i32) -> Self {
        let value_type = ValueType::lookup(pg_sys::INT4OID);
        Self { bits: i64::from(integer) as u64, value_type, referenced_bytes: PhantomData }
    }

    /// The datum, sign-extended if it is passed by value.
    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.bits
    }

    #[inline(always)]
    pub fn datum(self) -> Datum {
        self.bits.into()
    }

    #[inline(always)]
    pub fn value_type(self) -> ValueType {
        self.value_type
    }

    /// The bytes that the datum points to, with any varlena header. The slice is empty for a by-value type.
    #[inline(always)]
    pub fn as_bytes(self) -> &'v [u8] {
        // SAFETY: both constructors require that `self.bits` has this layout and is valid for `'v`.
        unsafe { self.value_type.layout.get_referenced_bytes(self.bits) }
    }

    /// The value's bytes where they are, or `None` if the value is compressed or out of line.
    ///
    /// # Panics
    /// If the type is not a varlena.
    #[inline(always)]
    pub fn as_plain_varlena(self) -> Option<Varlena<'v>> {
        let pointer = self.as_varlena_pointer();
        // SAFETY: `pointer` is a varlena that is valid for `'v`, and `from_ptr` gets it only if it is not toasted.
        unsafe {
            // Most values in a tuple have a one-byte header, so that case gets a path with no other test.
            if pgrx::VARATT_IS_1B!(pointer) && !pgrx::VARATT_IS_1B_E!(pointer) {
                return Some(Varlena::from_ptr(pointer));
            }
            (!varlena::is_toasted(pointer)).then(|| Varlena::from_ptr(pointer))
        }
    }

    /// Calls `operation` with the value's bytes, which are detoasted for the duration of the call if need be.
    #[inline(always)]
    pub fn with_varlena<T>(self, operation: impl Fn(Varlena) -> T) -> T {
        match self.as_plain_varlena() {
            Some(plain) => operation(plain),
            None => self.with_detoasted_copy(&operation),
        }
    }

    #[inline(never)]
    fn with_detoasted_copy<T>(self, operation: &dyn Fn(Varlena) -> T) -> T {
        super::check_interrupts();
        // SAFETY: `as_varlena_pointer` checks that `self` is a varlena, which is valid for `'v`.
        let copy = unsafe { ffi!(pg_detoast_datum_copy(self.as_varlena_pointer())) };
        // SAFETY: `copy` is not toasted. `operation` cannot keep the borrow, and as an `Fn` cannot reset a `WorkContext`.
        let result = operation(unsafe { Varlena::from_ptr(copy) });
        // SAFETY: `copy` came from `palloc`, and nothing borrows it any more.
        unsafe { ffi!(pfree(copy.cast())) };
        result
    }

    /// Calls `operation` with the result of the type's send function. Raises an error if the type has none.
    pub fn with_binary_output<T>(self, operation: impl Fn(&[u8]) -> T) -> T {
        let (mut function, mut is_varlena) = (Oid::INVALID, false);
        super::server::getTypeBinaryOutputInfo(self.value_type.oid, &mut function, &mut is_varlena);
        // SAFETY: `function` is the send function of the datum's type, so the result is a `bytea` in the current
        // context. `operation` cannot keep the borrow, and as an `Fn` cannot reset a `WorkContext`.
        operation(unsafe { varlena::detoast_bytes(ffi!(OidSendFunctionCall(function, self.datum())).into()) })
    }

    /// The length of a varlena's data, which is known without detoasting it.
    pub fn get_detoasted_len(self) -> usize {
        // SAFETY: `as_varlena_pointer` checks that `self` is a varlena, which is valid for `'v`.
        unsafe { varlena::get_detoasted_len(self.as_varlena_pointer().into()) }
    }

    #[inline(always)]
    fn as_varlena_pointer(self) -> *mut pg_sys::varlena {
        assert!(self.value_type.layout.len() == -1, "the type is not a varlena");
        self.datum().cast_mut_ptr()
    }
}

/// A varlena that is neither compressed nor out of line.
#[derive(Clone, Copy)]
pub struct Varlena<'v> {
    /// The last byte of the header, and then the data.
    prefixed_data: &'v [u8],
}

impl<'v> Varlena<'v> {
    /// # Safety
    /// `pointer` is a varlena that is not toasted, and is valid for `'v`.
    #[inline(always)]
    unsafe fn from_ptr(pointer: *const pg_sys::varlena) -> Self {
        // SAFETY: the caller passes a plain varlena, whose data follows a header of at least one byte.
        let prefixed_data = unsafe {
            let data_len = pgrx::VARSIZE_ANY_EXHDR!(pointer.cast_mut()).get() as usize;
            let data = pgrx::VARDATA_ANY!(pointer.cast_mut()).get().cast::<u8>();
            std::slice::from_raw_parts(data.sub(1), 1 + data_len)
        };
        Self { prefixed_data }
    }

    #[inline(always)]
    pub fn data(self) -> &'v [u8] {
        &self.prefixed_data[1..]
    }

    #[inline(always)]
    pub fn data_with_previous_byte(self) -> &'v [u8] {
        self.prefixed_data
    }
}
