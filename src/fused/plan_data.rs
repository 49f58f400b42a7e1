//! The description of a fused scan that the planner passes to the executor.
//!
//! The node's child returns, as its columns, every value that the node reads from a row. The group keys come first,
//! then the other columns that the node returns, then the aggregates' filters and arguments.

use std::ffi::{CStr, CString};

use serde::{Deserialize, Serialize};

use crate::pg::node::Node;
use crate::pg::planner::Planner;

/// The name of the custom scan, which `EXPLAIN` shows.
pub const NODE_NAME: &CStr = c"SketchScan";

/// The executor describes the keys of a row in one `u64`, with two bits for each key.
pub const MAX_KEYS: usize = 31;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FusedPlan {
    /// For each key, the OID of its equality operator.
    pub key_operators: Vec<u32>,
    /// The number of columns that a group stores from its first row: the keys, and the columns that depend on them.
    pub stored_column_count: usize,
    /// A plain `GROUP BY`, or none, is one set.
    pub sets: Vec<GroupingSet>,
    /// Calls that share a state, as `hll_agg` and `hll_count` of one column do, have one entry.
    pub aggregates: Vec<AggregateInputs>,
    /// One for each entry of the node's `custom_scan_tlist`.
    pub outputs: Vec<OutputSource>,
    /// Whether the node returns serialized states, for a Finalize Aggregate node.
    pub is_partial: bool,
    pub row_order: RowOrder,
}

/// Whether the aggregates must see the input rows in the order of the standard plan.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum RowOrder {
    #[default]
    Unspecified,
    /// The input is a subquery with `ORDER BY`, which is how a query orders the input of an aggregate like `string_agg`.
    Sorted,
}

impl FusedPlan {
    /// Serializes the plan as JSON in a `Const` node. PostgreSQL copies plans and sends them to workers as nodes, and
    /// Citus reads the first private item of every custom scan as a node.
    pub fn to_node<'p>(&self, planner: Planner<'p>) -> Node<'p> {
        let json = serde_json::to_vec(self).expect("a FusedPlan has only integers, booleans and lists");
        planner.make_cstring_constant(&CString::new(json).expect("JSON has no NUL byte"))
    }

    pub fn from_node(node: Node) -> Self {
        serde_json::from_slice(node.as_cstring_constant().expect("the node is a string constant").to_bytes())
            .expect("`to_node` serialized the plan")
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GroupingSet {
    pub keys: Vec<usize>,
    /// Whether the set has a group even when there are no rows.
    pub is_empty_set: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AggregateInputs {
    pub filter: Option<usize>,
    pub arguments: Vec<AggregateArgument>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum AggregateArgument {
    Column(usize),
    /// An entry of the node's `custom_exprs`, which has one value for the whole scan.
    RuntimeConstant(usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum OutputSource {
    Column(usize),
    Aggregate(usize),
    /// `GROUPING()`, with its value in each set.
    Grouping(Vec<i32>),
}
