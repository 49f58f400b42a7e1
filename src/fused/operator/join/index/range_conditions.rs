//! Chooses the join filters that a range index applies: one lower bound and one upper bound, each on a probe key.

use crate::fused::expr::{ComparisonFunction, OperandOrder};
use crate::fused::hash::comparison::Comparison;
use crate::fused::join_rules::RangeTerm;
use crate::fused::operator::join::description::JoinDescription;
use crate::pg::catalog;
use crate::pg::compat::TimeConversion;
use crate::pg::fmgr::FunctionCall;
use crate::pg::node::Node;

/// An expression over one side of a join, which is compared as an integer after its `conversion`.
#[derive(Clone, Copy)]
pub struct RangeOperand<'q> {
    pub expression: Node<'q>,
    pub conversion: Option<TimeConversion>,
}

/// `probe comparison build + offset`.
#[derive(Clone, Copy)]
pub struct RangeCondition<'q> {
    /// The position among the join filters.
    pub filter_index: usize,
    pub probe: RangeOperand<'q>,
    pub comparison: Comparison,
    pub build: RangeOperand<'q>,
    pub offset: i128,
}

/// Returns the conditions that bound a probe key from below and from above. An equality is both.
pub fn select_bounds<'q>(description: &JoinDescription<'q>) -> [Option<RangeCondition<'q>>; 2] {
    use Comparison::*;
    let filters = description.join.iter_join_filters().enumerate();
    let conditions: Vec<_> =
        filters.filter_map(|(index, filter)| RangeCondition::from_filter(index, filter, description)).collect();
    if let Some(&equality) = conditions.iter().find(|condition| condition.comparison == Equal) {
        return [Some(equality); 2];
    }
    let [lower, upper] = [[Greater, GreaterOrEqual], [Less, LessOrEqual]].map(|comparisons| {
        conditions.iter().copied().filter(|found| comparisons.contains(&found.comparison)).collect::<Vec<_>>()
    });
    // Two bounds on one key usually make the narrowest range.
    let bounds_of_one_key = lower.iter().find_map(|&lower| {
        let upper = upper.iter().find(|upper| upper.probe.expression.is_equal_to(lower.probe.expression))?;
        Some([Some(lower), Some(*upper)])
    });
    bounds_of_one_key.unwrap_or([lower.first().copied(), upper.first().copied()])
}

impl<'q> RangeCondition<'q> {
    fn from_filter(filter_index: usize, filter: Node<'q>, description: &JoinDescription<'q>) -> Option<Self> {
        let call = FunctionCall::from_expression(filter)?;
        let function = ComparisonFunction::parse_name(&catalog::get_builtin_name(call.function)?)?;
        let (OperandOrder::SignedInteger, &[left, right]) = (function.order, &call.arguments[..]) else { return None };
        // Whether an operand reads the probe side, and whether it reads the build side.
        let get_sides = |operand| {
            [description.probe, description.build].map(|side| !side.collect_read_columns([operand]).is_empty())
        };
        let sides = [left, right].map(get_sides);
        let (left, right) = (RangeTerm::from_operand(left)?, RangeTerm::from_operand(right)?);
        let offset = right.offset - left.offset;
        let left = RangeOperand { expression: left.base, conversion: function.conversions[0] };
        let right = RangeOperand { expression: right.base, conversion: function.conversions[1] };
        let (probe, comparison, build, offset) = match sides {
            [[true, false], [false, true]] => (left, function.comparison, right, offset),
            [[false, true], [true, false]] => (right, commute_comparison(function.comparison), left, -offset),
            _ => return None,
        };
        Some(Self { filter_index, probe, comparison, build, offset })
    }
}

fn commute_comparison(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Less => Comparison::Greater,
        Comparison::LessOrEqual => Comparison::GreaterOrEqual,
        Comparison::Greater => Comparison::Less,
        Comparison::GreaterOrEqual => Comparison::LessOrEqual,
        Comparison::Equal | Comparison::NotEqual => comparison,
    }
}
