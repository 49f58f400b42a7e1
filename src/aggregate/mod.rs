//! The extension's aggregates: the accumulator traits, the support functions that are generic over them, and one module
//! of implementations for each stored type.

pub mod bloom;
pub mod map;
#[allow(unsafe_code)]
pub mod parameter;
pub mod sketch;
pub mod sketch_window;
pub mod ttl;

use std::fmt::Display;

use pg_sketch_core::format::{FixedSizeRecord, SerializedValue};
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::memory::{AllocatorRef, CACHE_LINE_BYTES};
use pg_sketch_core::{Error, Result};
use prefetch_index::prefetch_index;

use self::parameter::{Parameter, RowParameter};
use crate::key::Key;
use crate::pg::aggregate::{AggregateState, SerializedState};

/// The number of leading bytes of a stored value that are prefetched before a merge.
const MERGE_PREFETCH_BYTES: usize = 2048;

/// Accumulates the rows of one group, in memory that is valid for `'g`.
pub trait Accumulator<'g>: Sized + 'g {
    /// The parsed form of the aggregate's last argument, which must be the same in all rows of a group.
    type Parameters: FixedSizeRecord + Copy + PartialEq + Display + 'static;
    /// The index of that argument among the aggregate's arguments.
    const PARAMETER_INDEX: usize = 1;
    /// The hint of the error for parameters that differ within a group.
    const PARAMETER_HINT: &'static str = "Pass a constant, or group by the parameter.";

    fn parse_parameters(parameter: Parameter) -> Result<Self::Parameters>;

    fn from_parameters(parameters: Self::Parameters, allocator: AllocatorRef<'g>) -> Result<Self>;

    /// The result for a group with no rows.
    fn finalize_empty(parameters: Self::Parameters, allocator: AllocatorRef<'_>) -> Result<SerializedValue<'_>>;

    /// The result for the rows so far. In a window, more rows may be added afterwards.
    fn finalize_result<'o>(
        &mut self,
        parameters: Self::Parameters,
        allocator: AllocatorRef<'o>,
    ) -> Result<SerializedValue<'o>>;
}

/// An accumulator that supports partial aggregation.
pub trait CombinableAccumulator<'g>: Accumulator<'g> {
    /// The partial state that a parallel worker sends to its leader.
    fn serialize_state<'o>(
        &mut self,
        parameters: Self::Parameters,
        allocator: AllocatorRef<'o>,
    ) -> Result<SerializedValue<'o>> {
        self.finalize_result(parameters, allocator)
    }

    /// Merges a result of `serialize_state`. A merge aggregate also passes its stored input values here.
    fn combine_state(&mut self, partial_state: &[u8]) -> Result<()>;
}

/// An accumulator whose input is hashed keys.
pub trait KeyAccumulator<'g>: CombinableAccumulator<'g> {
    fn key_class_mut(&mut self) -> &mut KeyClass;

    /// The key class before the first key is added.
    fn get_initial_key_class(parameters: Self::Parameters) -> KeyClass;

    fn add_hash(&mut self, hash: u64) -> Result<()>;

    fn add_hashes(&mut self, hashes: &[u64]) -> Result<()> {
        hashes.iter().try_for_each(|&hash| self.add_hash(hash))
    }
}

/// The value that the `internal` state of one group points to.
pub struct TransitionState<'g, A: Accumulator<'g>> {
    pub parameters: A::Parameters,
    pub accumulator: A,
}

/// The first argument of each support function, and the result of a transition or combine function.
pub type StateArgument<'a, 'g, A> = AggregateState<'a, 'g, TransitionState<'g, A>>;

impl<'g, A: Accumulator<'g>> TransitionState<'g, A> {
    pub fn new(parameters: A::Parameters, allocator: AllocatorRef<'g>) -> Result<Self> {
        Ok(Self { parameters, accumulator: A::from_parameters(parameters, allocator)? })
    }

    /// The accumulator's partial state, followed by the parameters.
    pub fn serialize<'o>(&mut self, allocator: AllocatorRef<'o>) -> Result<SerializedValue<'o>>
    where
        A: CombinableAccumulator<'g>,
    {
        let mut bytes = self.accumulator.serialize_state(self.parameters, allocator)?;
        self.parameters.write_to(bytes.append_zeros(A::Parameters::LEN));
        Ok(bytes)
    }
}

/// Exports the combine, serialization and final functions of an aggregate.
#[macro_export]
macro_rules! export_accumulator {
    ($name:literal, $type:ty) => {
        $crate::export! {
            concat!($name, "_combine") => $crate::aggregate::combine_states::<$type>, (state, partial);
            concat!($name, "_serial") => $crate::aggregate::serialize_state::<$type>, (state, allocator);
            concat!($name, "_final") => $crate::aggregate::finalize_state::<$type>, (state, allocator);
        }
    };
}

crate::export! { "pg_sketch_deserial" => Ok::<SerializedState, Error>, (partial); }

/// The body of a transition function. `add_row` receives the accumulator of the row's group.
#[inline(always)]
pub fn advance_transition<'a, 'g, A: Accumulator<'g>>(
    mut state: StateArgument<'a, 'g, A>,
    parameter: RowParameter,
    add_row: impl FnOnce(&mut A) -> Result<()>,
) -> Result<StateArgument<'a, 'g, A>> {
    let group = match state.get_mut() {
        Some(group) if parameter.is_constant() => group,
        _ => get_or_init_state_for_row(&mut state, parameter)?,
    };
    add_row(&mut group.accumulator)?;
    Ok(state)
}

#[inline(never)]
fn get_or_init_state_for_row<'s, 'g, A: Accumulator<'g>>(
    state: &'s mut StateArgument<'_, 'g, A>,
    parameter: RowParameter,
) -> Result<&'s mut TransitionState<'g, A>> {
    get_or_init_state(state, A::parse_parameters(parameter.read_value())?)
}

/// The transition function of an aggregate whose input is keys.
#[inline(always)]
pub fn add_key<'a, 'g, A: KeyAccumulator<'g>>(
    state: StateArgument<'a, 'g, A>,
    key: Option<Key>,
    parameter: RowParameter,
) -> Result<StateArgument<'a, 'g, A>> {
    advance_transition(state, parameter, |accumulator| {
        let Some(mut key) = key else { return Ok(()) };
        let hash = key.hash_or_skip(accumulator.key_class_mut())?;
        hash.map_or(Ok(()), |hash| accumulator.add_hash(hash))
    })
}

/// The transition function of an aggregate that merges stored values.
pub fn merge_stored_value<'a, 'g, A: CombinableAccumulator<'g>>(
    state: StateArgument<'a, 'g, A>,
    value: Option<&[u8]>,
    parameter: RowParameter,
) -> Result<StateArgument<'a, 'g, A>> {
    let Some(value) = value else { return advance_transition(state, parameter, |_| Ok(())) };
    prefetch_stored_value(value);
    advance_transition(state, parameter, |accumulator| accumulator.combine_state(value))
}

/// A merge reads the sections of `value` in an order that the hardware prefetcher does not predict.
#[inline(always)]
pub fn prefetch_stored_value(value: &[u8]) {
    let prefetch_len = value.len().min(MERGE_PREFETCH_BYTES);
    (0..prefetch_len).step_by(CACHE_LINE_BYTES).for_each(|offset| prefetch_index(value, offset));
}

/// Returns an error if the state exists with other `parameters`.
fn get_or_init_state<'s, 'g, A: Accumulator<'g>>(
    state: &'s mut StateArgument<'_, 'g, A>,
    parameters: A::Parameters,
) -> Result<&'s mut TransitionState<'g, A>> {
    let group = state.get_or_init(|allocator| TransitionState::new(parameters, allocator))?;
    if group.parameters != parameters {
        return Err(changed_parameter_error(group.parameters, parameters).with_hint(A::PARAMETER_HINT));
    }
    Ok(group)
}

#[cold]
fn changed_parameter_error(first: impl Display, current: impl Display) -> Error {
    Error::invalid_parameter("the aggregate's parameter argument must be constant within a group")
        .with_detail(format!("The first row has {first}; a later row has {current}."))
}

/// The combine function.
pub fn combine_states<'a, 'g, A: CombinableAccumulator<'g>>(
    mut state: StateArgument<'a, 'g, A>,
    serialized: Option<SerializedState>,
) -> Result<StateArgument<'a, 'g, A>> {
    let Some(bytes) = serialized.map(|serialized| serialized.as_bytes()) else { return Ok(state) };
    let (partial_state, parameter_bytes) = bytes.split_at(bytes.len() - A::Parameters::LEN);
    let parameters = A::Parameters::read_from(parameter_bytes).expect("a serialized state ends with its parameters");
    get_or_init_state(&mut state, parameters)?.accumulator.combine_state(partial_state)?;
    Ok(state)
}

/// The serialization function.
pub fn serialize_state<'a, 'g, A: CombinableAccumulator<'g>>(
    mut state: StateArgument<'a, 'g, A>,
    allocator: AllocatorRef<'a>,
) -> Result<Option<SerializedValue<'a>>> {
    state.get_mut().map(|group| group.serialize(allocator)).transpose()
}

/// The final function of an aggregate that returns a stored value.
pub fn finalize_state<'a, 'g, A: Accumulator<'g>>(
    mut state: StateArgument<'a, 'g, A>,
    allocator: AllocatorRef<'a>,
) -> Result<SerializedValue<'a>> {
    match state.get_mut() {
        Some(group) => group.accumulator.finalize_result(group.parameters, allocator),
        None => A::finalize_empty(get_parameters_for_empty_input(&state)?, allocator),
    }
}

pub fn get_parameters_for_empty_input<'g, A: Accumulator<'g>>(
    state: &StateArgument<'_, 'g, A>,
) -> Result<A::Parameters> {
    A::parse_parameters(Parameter::evaluate_for_empty_input(state.call(), A::PARAMETER_INDEX))
}

/// The `Parameters` of an aggregate that has no parameter argument.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct NoParameters;

impl FixedSizeRecord for NoParameters {
    const LEN: usize = 0;
}

impl Display for NoParameters {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("no parameter")
    }
}
