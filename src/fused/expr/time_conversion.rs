//! Converts a date or a timestamp as PostgreSQL does to compare it with a time of another type, so that the comparison is
//! one of integers. A conversion cannot fail.

use pg_sketch_core::Result;
use pg_sketch_core::memory::{AllocVec, AllocatorRef};

use super::step::{Operand, Operation, StepContext};
use super::time_bucket::{DAY, MAX_CACHEABLE_TIME};
use crate::fused::batch::Vector;
use crate::pg::compat::{TimeConversion, convert_time};
use crate::pg::time_zone::TimeZone;

/// Over eleven years of days have an entry each.
const CACHE_ENTRY_COUNT: usize = 4096;
/// A POSIX time zone can be up to a week from UTC.
const MAX_UTC_OFFSET: i64 = 7 * DAY;

#[derive(Clone, Copy)]
struct CachedDay {
    day: i64,
    /// The converted start of `day`, or `None` if each time of that day must be converted by PostgreSQL.
    start: Option<i64>,
}

impl CachedDay {
    /// No date or timestamp is in this day.
    const EMPTY: Self = Self { day: i64::MIN, start: None };
}

pub struct TimeConverter<'q> {
    conversion: TimeConversion,
    /// A direct-mapped cache. A constant input needs only one entry, so the cache is empty until two times differ.
    days: AllocVec<'q, CachedDay>,
    /// The input and the result of the last batch that had only one time.
    last_conversion: Option<(u64, u64)>,
}

impl<'q> TimeConverter<'q> {
    pub fn new(conversion: TimeConversion, allocator: AllocatorRef<'q>) -> Self {
        Self { conversion, days: AllocVec::new_in(allocator), last_conversion: None }
    }

    pub fn convert_vector(&mut self, input: &Vector, row_count: usize, output: &mut Vector) {
        let (times, first_time) = (&input.values[..row_count], input.values[0]);
        if times.iter().fold(true, |all, &time| all & (time == first_time)) {
            let cached = self.last_conversion.filter(|&(time, _)| time == first_time).map(|(_, result)| result);
            let result = cached.unwrap_or_else(|| convert_time(first_time as i64, self.conversion) as u64);
            self.last_conversion = Some((first_time, result));
            output.fill_rows(Some(result), row_count);
        } else {
            self.days.resize(CACHE_ENTRY_COUNT, CachedDay::EMPTY);
            output.clear_nulls();
            for (result, &time) in output.values.iter_mut().zip(times) {
                *result = self.convert_through_cache(time as i64) as u64;
            }
        }
        output.propagate_nulls(input, row_count);
    }

    /// The session's time zone can change between scans.
    pub fn clear_cache(&mut self) {
        *self = Self::new(self.conversion, *self.days.allocator());
    }

    #[inline(always)]
    fn convert_through_cache(&mut self, time: i64) -> i64 {
        let (day, time_of_day) = match self.conversion {
            TimeConversion::TimestampToTimestamptz => (time.div_euclid(DAY), time.rem_euclid(DAY)),
            TimeConversion::DateToTimestamp | TimeConversion::DateToTimestamptz => (time, 0),
        };
        let entry = &mut self.days[day as usize % CACHE_ENTRY_COUNT];
        if entry.day != day {
            *entry = CachedDay { day, start: convert_day_start(day, self.conversion) };
        }
        entry.start.map_or_else(|| convert_time(time, self.conversion), |start| start + time_of_day)
    }
}

/// `None` if the times of `day` may not all have the same offset from UTC.
#[cold]
fn convert_day_start(day: i64, conversion: TimeConversion) -> Option<i64> {
    if conversion != TimeConversion::TimestampToTimestamptz {
        return Some(convert_time(day, conversion));
    }
    let start = day.checked_mul(DAY).filter(|start| (-MAX_CACHEABLE_TIME..MAX_CACHEABLE_TIME).contains(start))?;
    // PostgreSQL chooses between the offsets around the first transition after the same time of the previous day.
    let transition = TimeZone::get_session_zone().find_next_transition(start - DAY)?;
    (transition > start + DAY + MAX_UTC_OFFSET).then(|| convert_time(start, conversion))
}

pub struct ConvertTime<'q> {
    pub(super) input: Operand,
    pub(super) converter: TimeConverter<'q>,
}

// SAFETY: the result is a timestamp, which is passed by value.
unsafe impl Operation for ConvertTime<'_> {
    fn evaluate(&mut self, context: &mut StepContext, output: &mut Vector) -> Result<()> {
        self.converter.convert_vector(context.get_vector(self.input), context.row_count, output);
        Ok(())
    }

    fn reset(&mut self) {
        self.converter.clear_cache();
    }
}
