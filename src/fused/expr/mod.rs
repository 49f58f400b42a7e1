//! Evaluates a plan node's expressions on vectors.
//!
//! A [`Program`] is a list of steps. Step i writes vector i from the vectors of earlier steps. A step that can raise an
//! error runs only on the rows for which the standard plan would evaluate it. The others run on every row, which is faster.

mod arithmetic;
mod compare;
mod compile;
mod constant;
mod datum_groups;
mod filter_probe;
mod function_call;
mod hash_function;
mod in_list;
mod interpreted;
mod jsonb;
mod like;
mod logic;
mod member_set;
mod memoize;
mod numeric_arithmetic;
mod program;
mod step;
mod time_bucket;
mod time_bucket_cache;
mod time_conversion;
mod time_function;

pub use self::arithmetic::ArithmeticOperator;
pub use self::compare::{ComparisonFunction, OperandOrder};
pub use self::compile::{Compiler, InputSchema};
pub use self::program::{Program, Stage};
pub use self::time_conversion::TimeConverter;
