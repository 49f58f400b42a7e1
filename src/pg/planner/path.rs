//! Paths, and the lists of expressions that they return.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

use pgrx::pg_sys::{self, AppendPath, List, NodeTag, PathTarget, ProjectionPath};

use super::{Planner, PlannerRelation, are_equal_lists};
use crate::ffi;
use crate::pg::node::{Node, iter_nodes, iter_pointers, make_list};

/// A `Path`, or a node that starts with one.
#[derive(Clone, Copy)]
pub struct Path<'p> {
    pub(super) planner: Planner<'p>,
    node: Node<'p>,
}

impl<'p> Path<'p> {
    /// # Safety
    /// `path` is a path of the query level of `planner`, and is not freed during `'p`.
    pub(super) unsafe fn from_ptr<T>(planner: Planner<'p>, path: *mut T) -> Self {
        // SAFETY: the caller passes a node that is alive for `'p`.
        Self { planner, node: unsafe { Node::from_ptr(path) }.expect("the path is not null") }
    }

    /// # Safety
    /// `list` is a list of paths, each of which `from_ptr` accepts.
    pub(super) unsafe fn collect_list(planner: Planner<'p>, list: *mut List) -> Vec<Self> {
        // SAFETY: the caller passes a list of paths.
        unsafe { iter_pointers::<pg_sys::Path>(list).map(|path| Self::from_ptr(planner, path)) }.collect()
    }

    pub(super) fn as_ptr(self) -> *mut pg_sys::Path {
        self.node.as_ptr()
    }

    /// A shallow copy of the node, whichever kind of path it is.
    pub(super) fn copy_node(self) -> *mut pg_sys::Path {
        let size = match self.node.tag() {
            NodeTag::T_AggPath => size_of::<pg_sys::AggPath>(),
            NodeTag::T_CustomPath => size_of::<pg_sys::CustomPath>(),
            NodeTag::T_ProjectionPath => size_of::<ProjectionPath>(),
            tag => unreachable!("cannot copy a path with the tag {tag:?}"),
        };
        // SAFETY: the tag identifies a struct of `size` bytes, and `copy` is a new allocation of that size.
        unsafe {
            let copy = ffi!(palloc(size));
            copy.copy_from_nonoverlapping(self.node.as_ptr(), size);
            copy.cast()
        }
    }

    /// A copy of the fields that every path has.
    pub fn read_fields(self) -> pg_sys::Path {
        // SAFETY: `from_ptr` requires that `self.node` starts with a `Path`.
        unsafe { self.as_ptr().read() }
    }

    pub fn relation(self) -> PlannerRelation<'p> {
        // SAFETY: `parent` is a relation of the path's query level.
        unsafe { PlannerRelation::from_ptr(self.planner, self.read_fields().parent) }
    }

    pub fn target(self) -> Target<'p> {
        // SAFETY: every path has a `pathtarget` in the planner's context.
        unsafe { Target::from_ptr(self.read_fields().pathtarget) }
    }

    /// The tag of the plan node that the path becomes.
    pub fn plan_tag(self) -> NodeTag {
        self.read_fields().pathtype
    }

    pub fn is_ordered(self) -> bool {
        !self.read_fields().pathkeys.is_null()
    }

    /// The input of a projection, or else the path itself.
    pub fn strip_projection(self) -> Self {
        let Some(projection) = self.node.cast::<ProjectionPath>() else { return self };
        // SAFETY: `subpath` is a path of the same query level.
        unsafe { Self::from_ptr(self.planner, projection.subpath) }
    }

    /// `None` unless the path is an `Append`.
    pub fn get_append_children(self) -> Option<Vec<Self>> {
        // SAFETY: `subpaths` lists paths of the same query level.
        self.node.cast::<AppendPath>().map(|append| unsafe { Self::collect_list(self.planner, append.subpaths) })
    }

    /// `None` unless the path is a custom scan with the name `name`.
    pub fn get_custom_children(self, name: &CStr) -> Option<Vec<Self>> {
        let custom_path = self.node.cast::<pg_sys::CustomPath>()?;
        // SAFETY: a custom path has a static table of methods, in which `CustomName` is a C string.
        let has_name = unsafe { CStr::from_ptr((*custom_path.methods).CustomName) } == name;
        // SAFETY: `custom_paths` lists paths of the same query level.
        has_name.then(|| unsafe { Self::collect_list(self.planner, custom_path.custom_paths) })
    }

    /// For a subquery scan, the path of the subquery.
    pub fn get_subquery_path(self) -> Option<Self> {
        let scan = self.node.cast::<pg_sys::SubqueryScanPath>()?;
        // SAFETY: `subpath` belongs to the planner of the scanned subquery.
        Some(unsafe { Self::from_ptr(self.relation().get_subquery_planner()?, scan.subpath) })
    }

    /// The children of a projection, a subquery scan or an `Append`. Other paths have none that can be replaced.
    pub fn collect_replaceable_children(self) -> Vec<Self> {
        match self.node.tag() {
            NodeTag::T_ProjectionPath => vec![self.strip_projection()],
            _ => self.get_append_children().unwrap_or_else(|| Vec::from_iter(self.get_subquery_path())),
        }
    }

    /// An unordered copy that reads `children`, which return the same rows as those of `collect_replaceable_children`.
    pub fn replace_children(self, children: impl IntoIterator<Item = Self>, total_cost: f64) -> Self {
        let (children, old_children) = (Vec::from_iter(children), self.collect_replaceable_children());
        let is_equivalent = |(new, old): (&Self, &Self)| {
            new.planner.as_ptr() == old.planner.as_ptr()
                && new.target().has_expressions(&old.target().collect_expressions())
        };
        assert!(
            children.len() == old_children.len() && children.iter().zip(&old_children).all(is_equivalent),
            "each new child returns the columns of the child that it replaces"
        );
        let path = pg_sys::Path { pathkeys: null_mut(), startup_cost: 0.0, total_cost, ..self.read_fields() };
        let subpaths = || make_list(children.iter().map(|child| child.as_ptr()));
        // SAFETY: each copy is a whole node whose children return the same columns as before.
        let node = unsafe {
            match (self.node.cast::<AppendPath>(), self.node.cast::<ProjectionPath>()) {
                (Some(&append), _) => Node::from_fields(AppendPath { path, subpaths: subpaths(), ..append }),
                (_, Some(&projection)) => {
                    Node::from_fields(ProjectionPath { path, subpath: children[0].as_ptr(), ..projection })
                }
                _ => Node::from_fields(pg_sys::SubqueryScanPath { path, subpath: children[0].as_ptr() }),
            }
        };
        Self { planner: self.planner, node }
    }

    /// For a bitmap heap scan, the fraction of the table's rows that it fetches.
    pub fn get_bitmap_selectivity(self) -> Option<f64> {
        let scan = self.node.cast::<pg_sys::BitmapHeapPath>()?;
        let (mut cost, mut selectivity) = (0.0, 0.0);
        // SAFETY: `bitmapqual` is an index path or a combination of them, and the function writes only to the locals.
        unsafe { ffi!(cost_bitmap_tree_node(scan.bitmapqual, &mut cost, &mut selectivity)) };
        Some(selectivity)
    }

    /// Whether the path is a bitmap heap scan through one BRIN index, which selects whole pages.
    pub fn is_brin_scan(self) -> bool {
        let Some(scan) = self.node.cast::<pg_sys::BitmapHeapPath>() else { return false };
        // SAFETY: `bitmapqual` is a path that is alive for `'p`.
        let index_path = unsafe { Node::from_ptr(scan.bitmapqual) }.and_then(Node::cast::<pg_sys::IndexPath>);
        // SAFETY: an index path has an `indexinfo` in the planner's context.
        index_path.is_some_and(|path| unsafe { (*path.indexinfo).relam } == pg_sys::BRIN_AM_OID)
    }

    /// A path that computes `expressions` from the rows of this one.
    pub fn project(self, expressions: &[Node<'p>]) -> Self {
        let (root, relation) = (self.planner.as_ptr(), self.read_fields().parent);
        let target = self.planner.create_target(expressions.iter().map(|&expression| (expression, 0))).as_ptr();
        // SAFETY: all arguments belong to `root`. Plan creation raises an error for a column that the path lacks.
        unsafe { Self::from_ptr(self.planner, ffi!(create_projection_path(root, relation, self.as_ptr(), target))) }
    }

    /// For an `Append`, an unordered copy that returns `columns`. `project_child` receives each child, with `columns`
    /// translated for that child, and must return a path with exactly those columns.
    pub fn project_append(
        self,
        columns: &[Node<'p>],
        project_child: impl Fn(Self, &[Node<'p>]) -> Option<Self>,
    ) -> Option<Self> {
        let convert_child = |child: Self| {
            let child_columns = self.relation().translate_to_descendant(columns, child.relation());
            let projection = project_child(child, &child_columns)?;
            projection.target().has_expressions(&child_columns).then_some(projection.as_ptr())
        };
        let children = self.get_append_children()?.into_iter().map(convert_child).collect::<Option<Vec<_>>>()?;
        let mut copy = AppendPath { subpaths: make_list(children), ..*self.node.cast()? };
        copy.path.pathtarget = self.planner.create_target(columns.iter().map(|&column| (column, 0))).as_ptr();
        copy.path.pathkeys = null_mut();
        // SAFETY: `copy` is a whole `AppendPath`, and each child returns the columns of its target.
        Some(Self { planner: self.planner, node: unsafe { Node::from_fields(copy) } })
    }
}

/// A `PathTarget`: the expressions that a path returns.
#[derive(Clone, Copy)]
pub struct Target<'p>(NonNull<PathTarget>, PhantomData<&'p PathTarget>);

impl<'p> Target<'p> {
    /// # Safety
    /// `target` is alive for `'p`.
    pub(super) unsafe fn from_ptr(target: *mut PathTarget) -> Self {
        Self(NonNull::new(target).expect("the target is not null"), PhantomData)
    }

    pub(super) fn as_ptr(self) -> *mut PathTarget {
        self.0.as_ptr()
    }

    fn read_fields(self) -> PathTarget {
        // SAFETY: `from_ptr` requires that `self.0` is alive.
        unsafe { self.0.read() }
    }

    /// The cost of computing the expressions for one row.
    pub fn row_cost(self) -> f64 {
        self.read_fields().cost.per_tuple
    }

    /// The average number of bytes in a row.
    pub fn width(self) -> i32 {
        self.read_fields().width
    }

    fn has_expressions(self, expressions: &[Node<'p>]) -> bool {
        are_equal_lists(&self.collect_expressions(), expressions)
    }

    fn collect_expressions(self) -> Vec<Node<'p>> {
        self.iter_columns().map(|(column, _)| column).collect()
    }

    /// Each expression, with the `tleSortGroupRef` by which clauses name it, or 0.
    pub fn iter_columns(self) -> impl Iterator<Item = (Node<'p>, u32)> {
        let PathTarget { exprs, sortgrouprefs, .. } = self.read_fields();
        // SAFETY: `sortgrouprefs` is null, or has an element for each index of `exprs`.
        let get_reference = move |index| NonNull::new(sortgrouprefs).map_or(0, |all| unsafe { all.add(index).read() });
        // SAFETY: `exprs` is a list of expressions that is alive for `'p`.
        unsafe { iter_nodes(exprs) }.enumerate().map(move |(index, expression)| (expression, get_reference(index)))
    }
}

impl<'p> Planner<'p> {
    /// `columns` are as `Target::iter_columns` returns them.
    pub fn create_target(self, columns: impl IntoIterator<Item = (Node<'p>, u32)>) -> Target<'p> {
        // SAFETY: the function takes no argument.
        let target = unsafe { ffi!(create_empty_pathtarget()) };
        for (expression, reference) in columns {
            // SAFETY: no reference to `target` exists, and `expression` is alive as long as `target`.
            unsafe { ffi!(add_column_to_pathtarget(target, expression.as_ptr(), reference)) };
        }
        // SAFETY: the function checks the tags in `target`, which is in the planner's context, and returns `target`.
        unsafe { Target::from_ptr(ffi!(set_pathtarget_cost_width(self.as_ptr(), target))) }
    }
}
