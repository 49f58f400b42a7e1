//! Recognizes expressions whose result is the same throughout an interval of time, as that of `date_trunc` is.
//!
//! Such a function is not monotonic in every zone, since some zones have set their clocks back across midnight. But while
//! the zone's offset is constant, the result depends only on the local hour or day. So an interval also ends at each
//! change of offset.

use std::ops::Range;

use pgrx::pg_sys::{self, NodeTag};

use super::time_function::recognize_time_function;
use crate::pg::fmgr::FunctionCall;
use crate::pg::node::Node;
use crate::pg::time_zone::{MICROSECONDS_PER_SECOND, TimeZone};
use crate::pg::walk;

pub const DAY: i64 = 86_400 * MICROSECONDS_PER_SECOND;
/// Times further than this from the year 2000 are not cached, because arithmetic on them could overflow.
pub const MAX_CACHEABLE_TIME: i64 = 700_000 * DAY;

/// The zone in whose local time the buckets are aligned.
#[derive(Clone, Copy, PartialEq)]
pub enum BucketZone {
    /// The buckets are aligned in the stored time itself.
    None,
    Session,
    Named(TimeZone),
}

/// Describes the times that share a result. Times and widths are in the unit of the argument: days or microseconds.
#[derive(Clone, Copy)]
pub struct Granularity {
    pub width: i64,
    pub zone: BucketZone,
    /// A local time at which a bucket starts.
    pub origin: i64,
    /// The length of the end of each bucket that is not cached, because rounding can move it to the next bucket.
    pub end_margin: i64,
    /// Times this close to a change of offset are not cached.
    pub transition_margin: i64,
    /// Whether the times share the difference between the result and the argument instead, as with `AT TIME ZONE`.
    pub is_shift: bool,
}

impl Granularity {
    pub fn new(width: i64, zone: BucketZone) -> Self {
        Self { width, zone, origin: 0, end_margin: 0, transition_margin: 0, is_shift: false }
    }

    /// An interval of times that share a result with `time`.
    pub fn find_interval(self, time: i64) -> Option<Range<i64>> {
        let find_bucket = |utc_offset: i64| {
            let start = time - (time + utc_offset - self.origin).rem_euclid(self.width);
            Some(start..start + self.width - self.end_margin).filter(|bucket| bucket.contains(&time))
        };
        let zone = match self.zone {
            _ if !(-MAX_CACHEABLE_TIME..MAX_CACHEABLE_TIME).contains(&time) => return None,
            BucketZone::None => return find_bucket(0),
            BucketZone::Session => TimeZone::get_session_zone(),
            BucketZone::Named(zone) => zone,
        };
        let bucket = find_bucket(zone.get_utc_offset(time)?)?;
        let (mut start, mut next_transition) =
            (bucket.start, zone.find_next_transition(bucket.start - self.transition_margin)?);
        while next_transition <= time {
            start = next_transition + self.transition_margin;
            next_transition = zone.find_next_transition(next_transition)?;
        }
        Some(start..bucket.end.min(next_transition - self.transition_margin))
            .filter(|interval| interval.contains(&time))
    }

    /// The finer of two granularities, if each of its buckets lies inside one bucket of the other.
    fn select_finer(self, other: Self) -> Option<Self> {
        let (finer, coarser) = if self.width <= other.width { (self, other) } else { (other, self) };
        let is_aligned = coarser.width % finer.width == 0 && (coarser.origin - finer.origin) % finer.width == 0;
        let get_rules = |granularity: Self| (granularity.zone, granularity.end_margin, granularity.transition_margin);
        (is_aligned && get_rules(finer) == get_rules(coarser)).then_some(finer)
    }
}

/// An expression that depends on its row only through the bucket that contains `time`.
#[derive(Clone, Copy)]
pub struct TimeDependency<'n> {
    pub time: Node<'n>,
    pub granularity: Granularity,
}

impl<'n> TimeDependency<'n> {
    /// Accepts a time function itself, and any expression over such functions of one time, such as
    /// `extract(isodow FROM ts) > 5`. `expression` has no volatile function and no subquery.
    pub fn from_expression(expression: Node<'n>) -> Option<Self> {
        if let Some(dependency) = recognize_time_function(expression) {
            return Some(Self::from_date_cast(dependency.time).unwrap_or(dependency));
        }
        let (mut dependencies, mut reads_other_input, mut is_conditional) = (Vec::new(), false, false);
        walk::visit_nodes(expression, |node| {
            let dependency = Self::from_date_column(node).or_else(|| recognize_time_function(node));
            let dependency = dependency.filter(|dependency| !dependency.granularity.is_shift);
            dependencies.extend(dependency);
            reads_other_input |= dependency.is_none() && node.tag() == NodeTag::T_Var;
            is_conditional |= dependency.is_none() && !evaluates_all_arguments(node);
            dependency.is_none() && !reads_other_input
        });
        let (&first, others) = dependencies.split_first().filter(|_| !reads_other_input)?;
        // The time is evaluated for every row, which is safe only if the expression does that too, or if it cannot fail.
        if is_conditional && first.time.tag() != NodeTag::T_Var {
            return None;
        }
        others.iter().try_fold(first, |combined, other| {
            let granularity = combined.granularity.select_finer(other.granularity)?;
            other.time.is_equal_to(first.time).then_some(Self { time: first.time, granularity })
        })
    }

    /// A function of timestamps reads a date column through a cast, which then needs no cache of its own.
    fn from_date_cast(time: Node<'n>) -> Option<Self> {
        let call = FunctionCall::from_expression(time)?;
        let &[date] = &call.arguments[..] else { return None };
        Self::from_date_column(date)
    }

    /// Each date is a bucket of its own.
    fn from_date_column(node: Node<'n>) -> Option<Self> {
        node.cast::<pg_sys::Var>().filter(|column| column.vartype == pg_sys::DATEOID)?;
        Some(Self { time: node, granularity: Granularity::new(1, BucketZone::None) })
    }
}

/// Whether the evaluator always evaluates every child of `node`, which it does not for a `CASE`, for example.
pub fn evaluates_all_arguments(node: Node) -> bool {
    use NodeTag::*;
    matches!(node.tag(), T_FuncExpr | T_OpExpr | T_RelabelType | T_CoerceViaIO | T_List | T_Const | T_Param | T_Var)
}
