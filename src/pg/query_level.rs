//! One level of a statement during planning, and edits of its join tree.
//!
//! After the planner has preprocessed a level's expressions, each condition field is a list whose elements are ANDed.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, FromExpr, JoinExpr, JoinType, NodeTag, Oid, PlannerInfo, Query, RangeTblEntry, RangeTblRef};

use super::compat;
use super::node::{Node, TaggedNode, iter_nodes, iter_pointers, make_list};
use super::node_ref::NodeRef;
use super::server::declare_safe_functions;
use crate::ffi;

declare_safe_functions! {
    // Constructors that copy their scalar arguments. `makeNullConst` raises an error for an unknown type.
    safe fn makeNullConst(type_oid: Oid, typmod: i32, collation: Oid) -> *mut pg_sys::Const;
}

/// The `location` of a marker constant. The parser assigns only -1 and offsets into the statement.
const MARKER_LOCATION: i32 = -2;

/// The planner's state for one query level. The planner is idle during `'n`, and its memory context is current.
#[derive(Clone, Copy)]
pub struct QueryLevel<'n>(NodeRef<'n, PlannerInfo>);

/// A field that holds the preprocessed conditions of a clause.
#[derive(Clone, Copy)]
pub struct ConditionList<'n>(*mut *mut pg_sys::Node, std::marker::PhantomData<Node<'n>>);

/// A `RangeTblRef`, a `FromExpr` or a `JoinExpr`.
#[derive(Clone, Copy)]
pub struct JoinTree<'n>(Node<'n>);

#[derive(Clone, Copy, PartialEq)]
pub enum JoinTreeKind {
    /// The index of the relation in the range table.
    Relation(i32),
    From,
    Join(JoinType::Type),
}

impl<'n> ConditionList<'n> {
    /// `get_field` selects a condition field of `node`, which is a `T`.
    fn from_field<T: TaggedNode>(node: Node<'n>, get_field: fn(&mut T) -> &mut *mut pg_sys::Node) -> Self {
        assert_eq!(node.tag(), T::TAG);
        // SAFETY: the tag identifies a `T`, and the callers keep no reference to the node's fields.
        Self(get_field(unsafe { &mut *node.as_ptr() }), std::marker::PhantomData)
    }

    pub fn to_vec(self) -> Vec<Node<'n>> {
        // SAFETY: the field is in a node that is valid for `'n`, and is null or points to a node of the same tree.
        let Some(conditions) = (unsafe { Node::from_ptr(*self.0) }) else { return Vec::new() };
        assert_eq!(conditions.tag(), NodeTag::T_List, "the conditions have been preprocessed");
        // SAFETY: the tag identifies a list of nodes, which is copied before any edit.
        unsafe { iter_nodes(conditions.as_ptr()) }.collect()
    }

    pub fn replace(self, conditions: impl IntoIterator<Item = Node<'n>>) {
        let list = make_node_list(conditions);
        // SAFETY: the field is in a node that is valid for `'n`, and accepts any list of expressions.
        unsafe { *self.0 = list.cast() };
    }
}

impl<'n> JoinTree<'n> {
    pub fn get_kind(self) -> JoinTreeKind {
        let relation = self.0.cast::<RangeTblRef>().map(|reference| JoinTreeKind::Relation(reference.rtindex));
        let join = self.0.cast::<JoinExpr>().map(|join| JoinTreeKind::Join(join.jointype));
        relation.or(join).unwrap_or(JoinTreeKind::From)
    }

    pub fn list_children(self) -> Vec<Self> {
        let items = self.0.downcast::<FromExpr>().into_iter().flat_map(|from| from.fromlist());
        let sides = self.0.downcast::<JoinExpr>().into_iter().flat_map(|join| [join.larg(), join.rarg()]).flatten();
        items.chain(sides).map(|child| Self(child.as_node())).collect()
    }

    /// This node, and every node below it.
    pub fn list_nodes(self) -> Vec<Self> {
        super::check_stack_depth_and_interrupts();
        std::iter::once(self).chain(self.list_children().into_iter().flat_map(Self::list_nodes)).collect()
    }

    pub fn list_relations(self) -> Vec<i32> {
        let get_index = |node: Self| node.0.cast::<RangeTblRef>().map(|reference| reference.rtindex);
        self.list_nodes().into_iter().filter_map(get_index).collect()
    }

    /// Returns `None` for a relation.
    pub fn get_condition_list(self) -> Option<ConditionList<'n>> {
        match self.get_kind() {
            JoinTreeKind::Relation(_) => None,
            JoinTreeKind::From => Some(ConditionList::from_field::<FromExpr>(self.0, |from| &mut from.quals)),
            JoinTreeKind::Join(_) => Some(ConditionList::from_field::<JoinExpr>(self.0, |join| &mut join.quals)),
        }
    }

    pub fn list_conditions(self) -> Vec<Node<'n>> {
        self.get_condition_list().map(ConditionList::to_vec).unwrap_or_default()
    }

    /// Replaces the child at `index` of a `JoinExpr`.
    pub fn set_join_input(self, index: usize, input: Self) {
        assert_eq!(self.0.tag(), NodeTag::T_JoinExpr);
        // SAFETY: the tag identifies a `JoinExpr`, and `JoinTree` hands out no reference to its fields.
        let join = unsafe { &mut *self.0.as_ptr::<JoinExpr>() };
        *[&mut join.larg, &mut join.rarg][index] = input.0.as_ptr();
    }
}

impl<'n> QueryLevel<'n> {
    /// Returns `None` for an expression that is planned outside a query, such as a column's default.
    pub fn from_request(request: NodeRef<'n, pg_sys::SupportRequestSimplify>) -> Option<Self> {
        request.root().filter(|root| root.parse().is_some_and(|query| query.jointree().is_some())).map(Self)
    }

    pub fn get_query(self) -> NodeRef<'n, Query> {
        self.0.parse().expect("a query level has a query")
    }

    pub fn get_parent(self) -> Option<Self> {
        self.0.parent_root().map(Self)
    }

    /// Whether the planner has finished preprocessing this level, and has started to build its paths.
    pub fn is_building_paths(self) -> bool {
        !self.0.simple_rel_array.is_null()
    }

    pub fn get_subplan_query(self, subplan: &pg_sys::SubPlan) -> Option<NodeRef<'n, Query>> {
        // SAFETY: `subroots` has null or the planner's state for each subplan, and is not modified during `'n`.
        unsafe {
            NodeRef::from_ptr(iter_pointers::<PlannerInfo>(self.0.glob()?.subroots).nth(subplan.plan_id as usize - 1)?)
        }?
        .parse()
    }

    pub fn get_join_tree(self) -> JoinTree<'n> {
        JoinTree(self.get_query().jointree().expect("a query has a join tree").as_node())
    }

    pub fn set_join_tree(self, tree: JoinTree<'n>) {
        let from = self.allocate_node(FromExpr { fromlist: make_node_list([tree.0]), ..Default::default() });
        // SAFETY: the query is valid for `'n`, and `from` is a `FromExpr` in the planner's context.
        unsafe { (*self.0.parse).jointree = from.as_ptr() };
    }

    pub fn get_having_list(self) -> ConditionList<'n> {
        ConditionList::from_field::<Query>(self.get_query().as_node(), |query| &mut query.havingQual)
    }

    /// The conditions of `MERGE`'s `WHEN` clauses, and of `ON CONFLICT DO UPDATE`.
    pub fn list_action_conditions(self) -> Vec<ConditionList<'n>> {
        let query = self.get_query();
        let merge_conditions = query.mergeActionList().map(|action| {
            ConditionList::from_field::<pg_sys::MergeAction>(action.as_node(), |action| &mut action.qual)
        });
        let conflict_conditions = query.onConflict().map(|clause| {
            ConditionList::from_field::<pg_sys::OnConflictExpr>(clause.as_node(), |clause| &mut clause.onConflictWhere)
        });
        merge_conditions.chain(conflict_conditions).collect()
    }

    /// Each pointer field of `fields` is null, or points into this level's tree or into the current context.
    fn allocate_node<T: TaggedNode>(self, fields: T) -> Node<'n> {
        // SAFETY: each caller fills `fields` from such nodes, and the planner's context is current during `'n`.
        unsafe { Node::from_fields(fields) }
    }

    /// A NULL constant that no statement can contain. See `is_marker`.
    fn make_marker(self, type_oid: Oid) -> Node<'n> {
        // SAFETY: `makeNullConst` returns a new node.
        let constant = unsafe { *makeNullConst(type_oid, -1, Oid::INVALID) };
        self.allocate_node(pg_sys::Const { location: MARKER_LOCATION, ..constant })
    }

    /// Appends `VALUES (expression)` to the range table, and returns its index.
    fn append_values_relation(self, expression: Node<'n>) -> i32 {
        // SAFETY: the constructors copy or keep static strings, and append scalars to new lists.
        let (eref, coltypes, coltypmods, colcollations) = unsafe {
            let column_names = make_list([ffi!(makeString(c"column1".as_ptr().cast_mut()))]);
            let types = ffi!(lappend_oid(null_mut(), expression.get_result_type()));
            let (typmods, collations) =
                (ffi!(lappend_int(null_mut(), -1)), ffi!(lappend_oid(null_mut(), Oid::INVALID)));
            (ffi!(makeAlias(c"filter_table_write".as_ptr(), column_names)), types, typmods, collations)
        };
        let entry = self.allocate_node(RangeTblEntry {
            rtekind: pg_sys::RTEKind::RTE_VALUES,
            values_lists: make_list([make_node_list([expression])]),
            eref,
            coltypes,
            coltypmods,
            colcollations,
            ..Default::default()
        });
        // SAFETY: the query is valid for `'n`. The planner's loops over `rtable` are by index, so they allow an append.
        unsafe { (*self.0.parse).rtable = ffi!(lappend((*self.0.parse).rtable, entry.as_ptr())) };
        self.get_query().rtable().len() as i32
    }

    /// Makes the planner call the support function of `call` again, after it has preprocessed the conditions and the
    /// target list of this level. The planner preprocesses the range table last, so an unused entry holds that call.
    pub fn schedule_callback(self, call: NodeRef<'n, pg_sys::FuncExpr>) {
        if self.is_building_paths() || self.count_scheduled_callbacks() > 0 {
            return;
        }
        let markers: Vec<_> =
            call.args().map(|argument| self.make_marker(argument.as_node().get_result_type())).collect();
        self.append_values_relation(self.allocate_node(pg_sys::FuncExpr { args: make_node_list(markers), ..*call }));
    }

    /// Includes the callback that is running. Pulling up subqueries can bring several callbacks into one level.
    pub fn count_scheduled_callbacks(self) -> usize {
        let values = self.get_query().rtable().filter_map(get_first_value);
        values.filter_map(Node::downcast).filter(|&call| is_callback(call)).count()
    }

    /// The expression with which the support function replaces a callback, so that the callback runs once.
    pub fn make_callback_result(self, callback: NodeRef<'n, pg_sys::FuncExpr>) -> Node<'n> {
        self.make_marker(callback.funcresulttype)
    }

    pub fn make_bool_expression(
        self,
        boolop: pg_sys::BoolExprType::Type,
        operands: impl IntoIterator<Item = Node<'n>>,
    ) -> Node<'n> {
        let args = make_node_list(operands);
        self.allocate_node(pg_sys::BoolExpr { boolop, args, location: -1, ..Default::default() })
    }

    /// One condition that evaluates `conditions` in order, and that the planner can neither split nor reorder.
    pub fn make_ordered_condition(self, conditions: impl IntoIterator<Item = Node<'n>>) -> Node<'n> {
        let conjunction = self.make_bool_expression(pg_sys::BoolExprType::AND_EXPR, conditions);
        let (coalescetype, args) = (pg_sys::BOOLOID, make_node_list([conjunction]));
        self.allocate_node(pg_sys::CoalesceExpr { coalescetype, args, location: -1, ..Default::default() })
    }

    /// The constant `true`, as a value that is available only after every join of `tree`.
    pub fn make_dependency(self, tree: JoinTree<'n>) -> Node<'n> {
        let (root, value) = (self.0.as_node().as_ptr(), super::server::makeBoolConst(true, false));
        // SAFETY: `root` is the planner's state for `tree`, and the new placeholder is in the planner's context.
        unsafe { Node::from_ptr(ffi!(make_placeholder_expr(root, value.cast(), compat::get_join_tree_relids(tree.0)))) }
            .expect("a new placeholder is not null")
    }

    /// Returns a join tree that evaluates `conditions` once for each row of `input`, after all of its joins and
    /// conditions. It is a semi join to one row, whose condition depends on both sides and so cannot be pushed down.
    pub fn make_final_filter(self, input: JoinTree<'n>, conditions: Vec<Node<'n>>) -> JoinTree<'n> {
        let rtindex = self.append_values_relation(self.make_marker(pg_sys::BOOLOID));
        let single_row = JoinTree(self.allocate_node(RangeTblRef { rtindex, ..Default::default() }));
        let dependencies = [self.make_dependency(input), self.make_dependency(single_row)];
        let condition = self.make_ordered_condition(dependencies.into_iter().chain(conditions));
        JoinTree(self.allocate_node(JoinExpr {
            jointype: JoinType::JOIN_SEMI,
            larg: input.0.as_ptr(),
            rarg: single_row.0.as_ptr(),
            quals: make_node_list([condition]).cast(),
            ..Default::default()
        }))
    }

    /// Whether `tree` is a result of `make_final_filter`.
    pub fn is_final_filter(self, tree: JoinTree<'n>) -> bool {
        let reference = tree.0.downcast::<JoinExpr>().and_then(|join| join.rarg()?.as_node().cast::<RangeTblRef>());
        let entry = reference.and_then(|reference| self.get_query().rtable().nth(reference.rtindex as usize - 1));
        entry.and_then(get_first_value).is_some_and(is_marker)
    }
}

/// Whether `call` comes from `QueryLevel::schedule_callback`.
pub fn is_callback(call: NodeRef<pg_sys::FuncExpr>) -> bool {
    call.args().next().is_some_and(|argument| is_marker(argument.as_node()))
}

fn is_marker(node: Node) -> bool {
    node.cast::<pg_sys::Const>().is_some_and(|constant| constant.location == MARKER_LOCATION)
}

/// The first expression of a `VALUES` relation.
fn get_first_value(entry: NodeRef<RangeTblEntry>) -> Option<Node> {
    // Citus stores integers in the `values_lists` of a table's entry.
    if entry.rtekind != pg_sys::RTEKind::RTE_VALUES {
        return None;
    }
    // SAFETY: the `values_lists` of a `VALUES` entry is a list of lists of expressions, in the tree of `entry`.
    unsafe { iter_nodes(iter_pointers(entry.values_lists).next()?).next() }
}

fn make_node_list<'n>(nodes: impl IntoIterator<Item = Node<'n>>) -> *mut pg_sys::List {
    make_list(nodes.into_iter().map(Node::as_ptr::<pg_sys::Node>))
}
