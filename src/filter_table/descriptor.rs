//! The catalog definition of a filter table: its columns, its primary key and its configuration.
//!
//! The configuration is stored in the defaults of three columns, so it is independent of the table's rows.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Once;

use pg_sketch_core::bloom::BloomView;
use pg_sketch_core::table::TableConfig;
use pg_sketch_core::ttl::TtlView;
use pg_sketch_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::{self, Datum, Oid};

use super::direct_write::can_write_directly;
use crate::citus::catalog::is_citus_table;
use crate::ffi;
use crate::pg::node::Node;
use crate::pg::relation::Relation;
use crate::pg::{catalog, varlena};
use crate::registry::is_extension_type;

pub const STANDARD_COLUMN_COUNT: usize = 7;

/// The zero-based attribute index of each column.
#[derive(Clone, Copy)]
pub struct ColumnIndexes {
    pub slot: usize,
    pub filter: usize,
    pub slots: usize,
    pub capacity: usize,
    pub node: usize,
    pub seq: usize,
    pub detail: usize,
}

impl ColumnIndexes {
    pub fn to_array(self) -> [usize; STANDARD_COLUMN_COUNT] {
        [self.slot, self.filter, self.slots, self.capacity, self.node, self.seq, self.detail]
    }
}

#[derive(Clone, Copy)]
pub struct TableDescriptor {
    pub columns: ColumnIndexes,
    pub config: TableConfig,
    /// Whether `columns` are the first attributes, in the order of their fields.
    pub has_standard_column_order: bool,
    /// Whether a write may bypass the executor.
    pub can_write_directly: bool,
    pub is_distributed: bool,
    index_oid: Oid,
}

thread_local! {
    /// The descriptors that this backend has read, by table OID.
    static DESCRIPTOR_CACHE: RefCell<BTreeMap<u32, TableDescriptor>> = const { RefCell::new(BTreeMap::new()) };
    /// Detects an invalidation that arrives while a descriptor is being read.
    static INVALIDATION_COUNT: Cell<u64> = const { Cell::new(0) };
}

/// The relcache callback. A `table_oid` of `Oid::INVALID` stands for every table.
extern "C-unwind" fn invalidate_descriptor(_: Datum, table_oid: Oid) {
    INVALIDATION_COUNT.set(INVALIDATION_COUNT.get() + 1);
    DESCRIPTOR_CACHE.with_borrow_mut(|cache| {
        if table_oid == Oid::INVALID {
            cache.clear();
        } else {
            cache.remove(&table_oid.to_u32());
        }
    });
}

pub fn not_a_filter_table_error(relation_name: &str, detail: &str) -> Error {
    Error::new(ErrorKind::WrongObject, format!("{relation_name} is not a filter table"))
        .with_detail(detail)
        .with_hint("Create one with bloom_table_create().")
}

impl TableDescriptor {
    /// Returns the descriptor of `heap`, and its primary key index, which is locked in `lock_mode`.
    pub fn lookup(heap: &Relation, lock_mode: u32) -> Result<(Self, Relation)> {
        static REGISTER_CALLBACK: Once = Once::new();
        REGISTER_CALLBACK.call_once(|| {
            // SAFETY: `invalidate_descriptor` must not unwind. It calls no PostgreSQL function, and its borrow of
            // `DESCRIPTOR_CACHE` succeeds because no other borrower calls PostgreSQL.
            unsafe { ffi!(CacheRegisterRelcacheCallback(Some(invalidate_descriptor), 0.into())) }
        });
        let table_oid = heap.oid().to_u32();
        let descriptor = match DESCRIPTOR_CACHE.with_borrow(|cache| cache.get(&table_oid).copied()) {
            Some(descriptor) => descriptor,
            None => {
                let invalidation_count = INVALIDATION_COUNT.get();
                let descriptor = Self::read_from_catalog(heap, lock_mode)?;
                if invalidation_count == INVALIDATION_COUNT.get() {
                    DESCRIPTOR_CACHE.with_borrow_mut(|cache| cache.insert(table_oid, descriptor));
                }
                descriptor
            }
        };
        let index = Relation::open(descriptor.index_oid, lock_mode).ok_or_else(|| {
            not_a_filter_table_error(&heap.get_quoted_name(), "The table's primary key index no longer exists.")
        })?;
        Ok((descriptor, index))
    }

    fn read_from_catalog(heap: &Relation, lock_mode: u32) -> Result<Self> {
        let definition_error = |detail: &str| not_a_filter_table_error(&heap.get_quoted_name(), detail);
        let slot = find_builtin_column(heap, "slot", pg_sys::INT4OID)?;
        let filter = find_column(heap, "filter", is_filter_type)
            .ok_or_else(|| missing_column_error(heap, "filter", "bloom or ttl_filter"))?;
        let slots = find_builtin_column(heap, "slots", pg_sys::INT4OID)?;
        let capacity = find_builtin_column(heap, "capacity", pg_sys::FLOAT8OID)?;

        let index_oid = heap.get_primary_key_index();
        let index = Relation::open(index_oid, lock_mode);
        let key_columns = index.as_ref().map(get_key_columns).unwrap_or_default();
        if key_columns == [slot] {
            let message = format!("the filter table {} has the layout of pg_sketch 0.1.0", heap.get_quoted_name());
            return Err(Error::new(ErrorKind::WrongObject, message)
                .with_hint("Convert the table with bloom_table_upgrade(), which preserves every value."));
        }
        let node = find_builtin_column(heap, "node", pg_sys::INT4OID)?;
        let seq = find_builtin_column(heap, "seq", pg_sys::INT8OID)?;
        let detail = find_builtin_column(heap, "detail", pg_sys::BYTEAOID)?;
        if key_columns != [slot, node, seq] {
            return Err(definition_error("Expected a non-deferrable primary key on (slot, node, seq)."));
        }
        if heap.get_class_form().relam != pg_sys::HEAP_TABLE_AM_OID {
            return Err(definition_error("Expected the table access method \"heap\"."));
        }

        let slot_count = get_constant_default(heap, slots).map(|datum| datum.value() as i32);
        let is_slot_count_valid =
            slot_count.map_or_else(|| build_default_expression(heap, slots).is_none(), |count| count > 0);
        let Some(template) = get_constant_default(heap, filter).filter(|_| is_slot_count_valid) else {
            return Err(definition_error(
                "Expected the table's parameters: a constant default on column \"filter\", and on column \"slots\" \
                 no default or a positive constant.",
            )
            .with_hint("Copy a filter table with CREATE TABLE ... (LIKE ... INCLUDING ALL)."));
        };
        let key_capacity = get_constant_default(heap, capacity).map(|datum| f64::from_bits(datum.value() as u64));
        // SAFETY: `template` is a varlena, because a default has its column's type and `is_filter_type` accepts only
        // `bloom` and `ttl_filter`. The bytes are not used after this function.
        let template = unsafe { varlena::detoast_bytes(template) };
        let columns = ColumnIndexes { slot, filter, slots, capacity, node, seq, detail };
        let has_standard_column_order = columns.to_array().into_iter().eq(0..STANDARD_COLUMN_COUNT);
        let can_write_directly =
            has_standard_column_order && index.as_ref().is_some_and(|index| can_write_directly(heap, index));
        // `lookup` locks the index again, and `OpenTable::close_and_unlock` releases only that one lock.
        if let Some(index) = index {
            index.close_and_unlock(lock_mode);
        }
        Ok(Self {
            columns,
            has_standard_column_order,
            can_write_directly,
            config: TableConfig::from_stored(template, slot_count, key_capacity)?,
            is_distributed: is_citus_table(heap.oid()),
            index_oid,
        })
    }
}

fn is_filter_type(type_oid: Oid) -> bool {
    catalog::get_base_type(type_oid) == type_oid
        && (is_extension_type::<BloomView>(type_oid) || is_extension_type::<TtlView>(type_oid))
}

/// Returns the index of the non-generated column `name`, if its type satisfies `is_expected_type`.
fn find_column(heap: &Relation, name: &str, is_expected_type: impl Fn(Oid) -> bool) -> Option<usize> {
    let (index, attribute) = heap.find_attribute(name)?;
    (is_expected_type(attribute.atttypid) && attribute.attgenerated == 0).then_some(index)
}

fn find_builtin_column(heap: &Relation, name: &str, expected_type: Oid) -> Result<usize> {
    find_column(heap, name, |type_oid| type_oid == expected_type)
        .ok_or_else(|| missing_column_error(heap, name, &catalog::get_type_name(expected_type)))
}

fn missing_column_error(heap: &Relation, name: &str, expected_type: &str) -> Error {
    let detail = format!("Expected a non-generated column \"{name}\" of type {expected_type}.");
    not_a_filter_table_error(&heap.get_quoted_name(), &detail)
}

/// Returns the attribute indexes of the key columns of `index`, or an empty list if its constraint is deferrable.
fn get_key_columns(index: &Relation) -> Vec<usize> {
    // SAFETY: `index` is open, so `rd_index` is null or its whole `pg_index` row, whose `indkey` has at least
    // `indnkeyatts` entries.
    let attribute_numbers = unsafe {
        match (*index.as_ptr()).rd_index.as_ref() {
            Some(index_form) if index_form.indimmediate => {
                index_form.indkey.values.as_slice(index_form.indnkeyatts as usize)
            }
            _ => &[],
        }
    };
    attribute_numbers.iter().map(|&number| number as usize - 1).collect()
}

/// Ignores a default that is not a constant, because evaluating one would run the table owner's code with the caller's
/// privileges.
fn get_constant_default(heap: &Relation, column_index: usize) -> Option<Datum> {
    let constant = build_default_expression(heap, column_index)?.cast::<pg_sys::Const>()?;
    (!constant.constisnull).then_some(constant.constvalue)
}

/// Returns a copy of the default expression of a column, allocated in the current memory context.
pub fn build_default_expression(heap: &Relation, column_index: usize) -> Option<Node<'_>> {
    assert!(heap.iter_writable_attributes().any(|index| index == column_index), "no writable column {column_index}");
    // SAFETY: `heap` is open and has the column, as asserted. The result is null or a new node in the current context,
    // which outlives the call that opened `heap`.
    unsafe { Node::from_ptr(ffi!(build_column_default(heap.as_ptr(), column_index as i32 + 1))) }
}
