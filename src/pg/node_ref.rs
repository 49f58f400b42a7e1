//! Typed references to nodes, whose children are read without `unsafe`.

use std::marker::PhantomData;
use std::ops::Deref;

use pgrx::pg_sys;

use super::node::{Node, TaggedNode, iter_aggregate_arguments, iter_nodes};

/// A node that starts with the struct `T`, in a tree that is valid for `'n`. Unlike a `&T`, which could refer to a
/// struct that safe code has filled in, a `NodeRef` proves that the node's pointer fields are valid.
pub struct NodeRef<'n, T>(Node<'n>, PhantomData<&'n T>);

impl<T> Clone for NodeRef<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for NodeRef<'_, T> {}

impl<'n> Node<'n> {
    pub fn downcast<T: TaggedNode>(self) -> Option<NodeRef<'n, T>> {
        (self.tag() == T::TAG).then_some(NodeRef(self, PhantomData))
    }
}

impl<'n, T> NodeRef<'n, T> {
    /// Returns `None` for a null pointer.
    ///
    /// # Safety
    /// `node` is null, or the root of a node tree that is valid for `'n`.
    pub unsafe fn from_ptr(node: *const T) -> Option<Self> {
        // SAFETY: the caller guarantees that `node` is null or valid for `'n`.
        unsafe { Node::from_ptr(node) }.map(|node| Self(node, PhantomData))
    }

    pub fn as_node(self) -> Node<'n> {
        self.0
    }

    #[inline(always)]
    pub fn get_fields(self) -> &'n T {
        // SAFETY: `self.0` is valid for `'n`, and the tag or the pointer type that `self` was made from identifies a `T`.
        unsafe { &*self.0.as_ptr() }
    }
}

impl<T> Deref for NodeRef<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.get_fields()
    }
}

/// Defines a getter for each listed field. `field: T` is null or points to a node that starts with a `T`, and
/// `field: [T]` is a `List` of such nodes, none of them null. The child lives at least as long as its parent.
macro_rules! declare_child_fields {
    ($($parent:ident { $($field:ident: $child:tt),* })*) => {$(
        #[allow(non_snake_case)]
        impl<'n> NodeRef<'n, pg_sys::$parent> {
            $(declare_child_fields!(@getter $field: $child);)*
        }
    )*};
    (@getter $field:ident: [$child:ident]) => {
        pub fn $field(self) -> impl ExactSizeIterator<Item = NodeRef<'n, pg_sys::$child>> + Clone {
            // SAFETY: the table declares `$field` as a list of `$child` nodes in the tree of `self`, valid for `'n`.
            unsafe { iter_nodes(self.$field) }.map(|node| NodeRef(node, PhantomData))
        }
    };
    (@getter $field:ident: $child:ident) => {
        pub fn $field(self) -> Option<NodeRef<'n, pg_sys::$child>> {
            // SAFETY: the table declares `$field` as null or a node in the tree of `self`, which is valid for `'n`.
            unsafe { NodeRef::from_ptr(self.$field.cast()) }
        }
    };
}

declare_child_fields! {
    // Expressions and statements
    Aggref { aggdistinct: [SortGroupClause], args: [TargetEntry] }
    FuncExpr { args: [Expr] }
    NamedArgExpr { arg: Expr }
    OpExpr { args: [Expr] }
    Query {
        groupClause: [SortGroupClause], jointree: FromExpr, limitCount: Expr, limitOffset: Expr,
        mergeActionList: [MergeAction], onConflict: OnConflictExpr, rowMarks: [RowMarkClause], rtable: [RangeTblEntry],
        setOperations: Node, targetList: [TargetEntry]
    }
    FromExpr { fromlist: [Node] }
    JoinExpr { larg: Node, rarg: Node }
    PlannerInfo { glob: PlannerGlobal, parent_root: PlannerInfo, parse: Query }
    RangeTblEntry { functions: [RangeTblFunction], subquery: Query }
    SupportRequestSimplify { fcall: FuncExpr, root: PlannerInfo }
    TargetEntry { expr: Expr }
    WindowFunc { args: [Expr] }

    // Plans. `custom_private` has only nodes, because PostgreSQL copies and serializes a plan.
    Append { appendplans: [Plan] }
    CustomScan { custom_exprs: [Expr], custom_private: [Node], custom_scan_tlist: [TargetEntry] }
    MergeAppend { mergeplans: [Plan] }
    Plan { lefttree: Plan, qual: [Expr], targetlist: [TargetEntry] }
    PlannedStmt { planTree: Plan }

    // Executor state
    PlanState { plan: Plan }
    WindowAggState { funcs: [WindowFuncExprState] }
    WindowFuncExprState { wfunc: WindowFunc }
}

impl<'n> NodeRef<'n, pg_sys::TargetEntry> {
    pub fn get_expression(self) -> Node<'n> {
        self.expr().expect("a target entry has an expression").as_node()
    }
}

impl<'n> NodeRef<'n, pg_sys::Aggref> {
    /// Yields the entry of each argument, without the `ORDER BY` expressions that follow them in `args`.
    pub fn iter_argument_entries(self) -> impl Iterator<Item = NodeRef<'n, pg_sys::TargetEntry>> {
        // SAFETY: `self` is an `Aggref` in a node tree, so the parser created it or the node that it is a copy of.
        let argument_count = unsafe { iter_aggregate_arguments(&self) }.len();
        self.args().take(argument_count)
    }

    pub fn get_argument(self, index: usize) -> Option<Node<'n>> {
        self.iter_argument_entries().nth(index).map(NodeRef::get_expression)
    }
}
