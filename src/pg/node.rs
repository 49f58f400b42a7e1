//! Read-only views of PostgreSQL's node trees and lists.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;

use pgrx::pg_sys::{self, List, ListCell, NodeTag, Oid};

use super::array::Array;
use super::{memory, server, varlena};
use crate::ffi;

server::impl_argument_conversions! {
    Node<'_> => *mut pg_sys::Node = Node::as_ptr;
    Node<'_> => *const pg_sys::Node = Node::as_ptr;
    Node<'_> => *const c_void = Node::as_ptr;
}

server::declare_safe_functions! {
    // Read-only functions of a tree. Each dispatches on the tag of each node, and raises an error for an unknown tag.
    safe fn contain_mutable_functions(node: Node<'_>) -> bool;
    safe fn contain_subplans(node: Node<'_>) -> bool;
    safe fn contain_var_clause(node: Node<'_>) -> bool;
    safe fn contain_vars_of_level(node: Node<'_>, level: c_int) -> bool;
    safe fn contain_volatile_functions(node: Node<'_>) -> bool;
    safe fn equal(left: Node<'_>, right: Node<'_>) -> bool;
    safe fn exprCollation(node: Node<'_>) -> Oid;
    safe fn exprType(node: Node<'_>) -> Oid;
}

/// The length limit of `Node::to_text_constant`, in bytes.
const MAX_TEXT_CONSTANT_LEN: usize = 255;

/// A node struct that a tag identifies.
///
/// # Safety
/// Every node with the tag `TAG` is a `Self`.
pub unsafe trait TaggedNode {
    const TAG: NodeTag;
}

macro_rules! impl_tagged_node {
    ($($type:ident = $tag:ident),* $(,)?) => {$(
        // SAFETY: PostgreSQL's `makeNode` assigns the tag `T_X` only to the struct `X`.
        unsafe impl TaggedNode for pg_sys::$type {
            const TAG: NodeTag = NodeTag::$tag;
        }
    )*};
}

impl_tagged_node! {
    Aggref = T_Aggref, CoalesceExpr = T_CoalesceExpr, SubPlan = T_SubPlan, Append = T_Append, AppendPath = T_AppendPath, BoolExpr = T_BoolExpr, CaseExpr = T_CaseExpr,
    CaseWhen = T_CaseWhen, Const = T_Const, CustomPath = T_CustomPath, CustomScan = T_CustomScan, FuncExpr = T_FuncExpr,
    GroupingFunc = T_GroupingFunc, MergeAppend = T_MergeAppend, NullTest = T_NullTest, OpExpr = T_OpExpr,
    ProjectionPath = T_ProjectionPath, Query = T_Query, RangeTblEntry = T_RangeTblEntry, RelabelType = T_RelabelType,
    ScalarArrayOpExpr = T_ScalarArrayOpExpr, SupportRequestSimplify = T_SupportRequestSimplify, Var = T_Var,
    NamedArgExpr = T_NamedArgExpr, PlannedStmt = T_PlannedStmt, TargetEntry = T_TargetEntry,
    WindowAggState = T_WindowAggState, WindowFunc = T_WindowFunc,
    MaterialPath = T_MaterialPath, NestPath = T_NestPath, HashPath = T_HashPath,
    AggPath = T_AggPath, BitmapHeapPath = T_BitmapHeapPath, CoerceViaIO = T_CoerceViaIO,
    Result = T_Result, SortGroupClause = T_SortGroupClause, SubqueryScanPath = T_SubqueryScanPath, IndexPath = T_IndexPath,
    FromExpr = T_FromExpr, JoinExpr = T_JoinExpr, MergeAction = T_MergeAction, OnConflictExpr = T_OnConflictExpr,
    RangeTblRef = T_RangeTblRef, ArrayExpr = T_ArrayExpr, SetOperationStmt = T_SetOperationStmt,
}

/// A node of any type, in a tree that is valid for `'n`.
#[derive(Clone, Copy)]
pub struct Node<'n>(*mut pg_sys::Node, PhantomData<&'n ()>);

impl<'n> Node<'n> {
    /// Returns `None` for a null pointer.
    ///
    /// # Safety
    /// `node` is null, or the root of a node tree that is valid for `'n`.
    pub unsafe fn from_ptr<T>(node: *const T) -> Option<Self> {
        (!node.is_null()).then_some(Self(node.cast_mut().cast(), PhantomData))
    }

    /// Allocates a node in the current context, and sets its tag.
    ///
    /// # Safety
    /// Every field of `fields` except the tag is valid for `'n`, and so is the current context.
    pub unsafe fn from_fields<T: TaggedNode>(fields: T) -> Self {
        // SAFETY: the current context is valid for `'n`, and the first field of every node struct is its tag.
        unsafe {
            let allocator = memory::as_allocator(memory::get_current_context());
            let node = memory::leak_value(fields, allocator).cast::<pg_sys::Node>();
            (*node).type_ = T::TAG;
            Self(node, PhantomData)
        }
    }

    pub fn as_ptr<T>(self) -> *mut T {
        self.0.cast()
    }

    pub fn tag(self) -> NodeTag {
        // SAFETY: `self.0` is a valid node, whose first field is its tag.
        unsafe { (*self.0).type_ }
    }

    pub fn cast<T: TaggedNode>(self) -> Option<&'n T> {
        // SAFETY: `self.0` is valid for `'n`, and a node with the tag `T::TAG` is a `T`.
        (self.tag() == T::TAG).then(|| unsafe { &*self.0.cast() })
    }

    /// The type of an expression. Raises an error for any other node.
    pub fn get_result_type(self) -> Oid {
        exprType(self)
    }

    /// The collation of an expression. Raises an error for any other node.
    pub fn get_collation(self) -> Oid {
        exprCollation(self)
    }

    pub fn is_equal_to(self, other: Self) -> bool {
        equal(self, other)
    }

    /// Removes binary-compatible casts, such as the one from `varchar` to `text`.
    pub fn strip_relabel(self) -> Self {
        self.cast::<pg_sys::RelabelType>().map_or(self, |relabel| Self(relabel.arg.cast(), PhantomData).strip_relabel())
    }

    /// The operator (`AND`, `OR` or `NOT`) and the operands of a `BoolExpr`.
    pub fn as_bool_expr(self) -> Option<(pg_sys::BoolExprType::Type, impl ExactSizeIterator<Item = Self>)> {
        // SAFETY: the `args` of a `BoolExpr` is a list of expressions in the same tree.
        self.cast::<pg_sys::BoolExpr>().map(|expression| (expression.boolop, unsafe { iter_nodes(expression.args) }))
    }

    /// The value of a `Const` of type `text`, if the value is valid UTF-8 of at most `MAX_TEXT_CONSTANT_LEN` bytes.
    pub fn to_text_constant(self) -> Option<String> {
        let constant = self
            .cast::<pg_sys::Const>()
            .filter(|constant| constant.consttype == pg_sys::TEXTOID && !constant.constisnull)?;
        // SAFETY: `constvalue` is a non-NULL `text` datum, and its bytes are copied before this function returns.
        let bytes = unsafe { varlena::detoast_bytes(constant.constvalue) };
        str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_TEXT_CONSTANT_LEN).map(str::to_owned)
    }

    /// The number of elements of a non-NULL `Const` of an array type.
    pub fn count_array_elements(self) -> Option<usize> {
        let is_array = |constant: &&pg_sys::Const| server::get_element_type(constant.consttype) != Oid::INVALID;
        let constant = self.cast::<pg_sys::Const>().filter(|constant| !constant.constisnull).filter(is_array)?;
        // SAFETY: `constvalue` is a non-NULL array in the tree of `self`, and the `Array` does not outlive this call.
        Some(unsafe { Array::from_datum(constant.constvalue) }.len())
    }

    pub fn is_volatile(self) -> bool {
        contain_volatile_functions(self)
    }

    /// Whether the expression calls a stable or a volatile function.
    pub fn is_mutable(self) -> bool {
        contain_mutable_functions(self)
    }

    pub fn has_subplans(self) -> bool {
        contain_subplans(self)
    }

    /// Whether an unplanned expression references a column of its own query level.
    pub fn contains_level_zero_vars(self) -> bool {
        contain_vars_of_level(self, 0)
    }

    /// Whether the expression has the same value for every row of a scan.
    pub fn is_runtime_constant(self) -> bool {
        !contain_var_clause(self) && !self.has_subplans() && !self.is_volatile()
    }
}

/// Allocates a pointer list in the current context.
pub fn make_list<T>(pointers: impl IntoIterator<Item = *mut T>) -> *mut List {
    // SAFETY: `list` is null or a result of `lappend`, which stores `pointer` without dereferencing it.
    pointers.into_iter().fold(std::ptr::null_mut(), |list, pointer| unsafe { ffi!(lappend(list, pointer.cast())) })
}

/// # Safety
/// `list` is null, which is the empty list, or a `List` that is not modified while the iterator is in use.
unsafe fn iter_cells(list: *mut List) -> impl ExactSizeIterator<Item = ListCell> + Clone {
    // SAFETY: `list` is null or a valid `List`.
    let len = unsafe { list.as_ref() }.map_or(0, |list| list.length as usize);
    // SAFETY: `index` is less than the length of `list`, which has not been modified.
    (0..len).map(move |index| unsafe { *(*list).elements.add(index) })
}

/// # Safety
/// `list` is a list of pointers to `T`, and is not modified while the iterator is in use.
pub unsafe fn iter_pointers<T>(list: *mut List) -> impl ExactSizeIterator<Item = *mut T> + Clone {
    // SAFETY: `list` is an unmodified pointer list, so `ptr_value` is the active field of each cell.
    unsafe { iter_cells(list).map(|cell| cell.ptr_value.cast()) }
}

/// # Safety
/// `list` is a list of integers, and is not modified while the iterator is in use.
pub unsafe fn iter_integers(list: *mut List) -> impl Iterator<Item = i32> + Clone {
    // SAFETY: `list` is an unmodified integer list, so `int_value` is the active field of each cell.
    unsafe { iter_cells(list).map(|cell| cell.int_value) }
}

/// # Safety
/// `list` is a list of non-null nodes that are valid for `'n`, and is not modified while the iterator is in use.
pub unsafe fn iter_nodes<'n>(list: *mut List) -> impl ExactSizeIterator<Item = Node<'n>> + Clone {
    // SAFETY: `list` is an unmodified list of pointers to nodes.
    unsafe { iter_pointers(list) }.map(|node| Node(node, PhantomData))
}

/// Yields the expression of each `TargetEntry`.
///
/// # Safety
/// `target_list` is a target list that is valid for `'n`, and is not modified while the iterator is in use.
pub unsafe fn iter_target_exprs<'n>(target_list: *mut List) -> impl ExactSizeIterator<Item = Node<'n>> + Clone {
    // SAFETY: each element of `target_list` is a valid `TargetEntry`, whose `expr` is not null.
    unsafe { iter_pointers::<pg_sys::TargetEntry>(target_list).map(|entry| Node((*entry).expr.cast(), PhantomData)) }
}

/// Yields an aggregate's arguments, without the `ORDER BY` expressions that follow them in `args`.
///
/// # Safety
/// `aggref` is a node that the parser created, or a copy of one.
pub unsafe fn iter_aggregate_arguments(aggref: &pg_sys::Aggref) -> impl ExactSizeIterator<Item = Node<'_>> + Clone {
    // SAFETY: in an `Aggref` from the parser, `args` is a target list and `aggargtypes` has an OID for each argument.
    unsafe { iter_target_exprs(aggref.args).take(iter_cells(aggref.aggargtypes).len()) }
}
