//! Times and TTLs. An expiry time is stored in 48 bits, as the number of 2 ms ticks since the start of the year 1.

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

const MICROS_PER_TICK: u64 = 2000;
const MICROS_PER_DAY: i64 = 86_400_000_000;
const MICROS_FROM_YEAR_1_TO_2000: i64 = 730_119 * MICROS_PER_DAY;
const MICROS_FROM_YEAR_1_TO_10000: i64 = 3_652_059 * MICROS_PER_DAY;
pub(super) const MAX_TTL_DAYS: i64 = 365_000;

/// Microseconds since the start of the year 1.
#[derive(Clone, Copy)]
pub struct Time(u64);

impl Time {
    /// The earliest time, at which no entry has expired.
    pub const MIN: Self = Self(0);

    /// Converts a PostgreSQL timestamp, in which `i64::MIN` and `i64::MAX` represent the infinities.
    #[inline]
    pub fn from_micros_since_2000(timestamp: i64) -> Result<Self> {
        match timestamp.saturating_add(MICROS_FROM_YEAR_1_TO_2000) {
            micros @ 0..MICROS_FROM_YEAR_1_TO_10000 => Ok(Self(micros as u64)),
            _ => Err(time_out_of_range_error(timestamp)),
        }
    }

    #[inline]
    pub(crate) fn to_tick(self) -> u64 {
        self.0 / MICROS_PER_TICK
    }

    #[inline]
    pub(crate) fn compute_expiry_tick(self, ttl: Ttl) -> u64 {
        self.add_ttl(ttl).to_tick()
    }

    #[inline]
    pub(crate) fn add_ttl(self, ttl: Ttl) -> Self {
        Self(self.0 + ttl.0)
    }
}

#[cold]
fn time_out_of_range_error(timestamp: i64) -> Error {
    let actual = match timestamp {
        i64::MIN => "-infinity",
        i64::MAX => "infinity",
        _ if timestamp < 0 => "before the year 1",
        _ => "after the year 9999",
    };
    Error::new(ErrorKind::TimeOutOfRange, format!("a ttl_filter time must be in the years 1 to 9999, not {actual}"))
}

/// A time to live in microseconds. The default, zero, is the TTL of an aggregate that had no row and so no template.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ttl(u64);

impl Ttl {
    /// Converts the fields of a PostgreSQL interval.
    pub fn from_interval(months: i32, days: i32, microseconds: i64) -> Result<Self> {
        // An infinite interval has extreme values in all fields, and fails the range check.
        let is_infinite = days == i32::MAX || days == i32::MIN;
        if months != 0 && !is_infinite {
            return Err(Error::invalid_parameter("ttl cannot be in months or years, which vary in length")
                .with_hint("Specify the ttl in days, as in '30 days'."));
        }
        let total_micros = i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(microseconds);
        u64::try_from(total_micros).ok().map(Self).filter(|ttl| ttl.is_set() && ttl.is_valid()).ok_or_else(|| {
            Error::invalid_parameter(format!("ttl must be above zero and at most {MAX_TTL_DAYS} days"))
                .with_detail(format!("The ttl is {} seconds.", total_micros as f64 / 1e6))
        })
    }

    pub(super) fn is_set(self) -> bool {
        self.0 > 0
    }

    pub(super) fn is_valid(self) -> bool {
        self.0 <= (MAX_TTL_DAYS * MICROS_PER_DAY) as u64
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }
}
