//! The kernel of the extension's aggregates over keys, such as `hll_agg`, when their parameter is a runtime constant.

use pg_sketch_core::Result;
use pg_sketch_core::bloom::BloomAccumulator;
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::memory::AllocatorRef;
use pg_sketch_core::sketch::SketchBuilder;
use pgrx::pg_sys::Datum;

use super::state::{StateColumn, TransitionValue};
use super::{AggregateInput, BoxedAccumulator, GroupsAccumulator, KernelRequest, box_accumulator};
use crate::aggregate::parameter::{Parameter, ParameterType};
use crate::aggregate::{KeyAccumulator, TransitionState};
use crate::fused::batch::{BatchArray, Selection, dispatch_simd};
use crate::fused::hash::key_table::{GroupIndexes, NO_GROUP};
use crate::fused::hash::vector_hasher::VectorHasher;
use crate::fused::plan_data::AggregateArgument;
use crate::pg::value::Value;
use crate::pg::{check_interrupts, memory};
use crate::registry::AggregateKind;
use crate::registry::hash_value::is_add_agg_final_function;

/// `A` is the accumulator of the aggregate's transition function. Its lifetime `'q` stands for that of a group: an
/// accumulator is reachable only through a state, and `GroupStates` discards the states together with their context.
struct HashedKeyKernel<'q, A: KeyAccumulator<'q>> {
    hasher: VectorHasher<'q>,
    /// The parsed parameter, and the key class of every group. `None` until the first batch of a scan.
    settings: Option<(A::Parameters, KeyClass)>,
    /// The selected rows of the current batch whose key is neither NULL nor skipped by the key class.
    key_rows: Selection,
    /// The hash of each of `key_rows`.
    hashes: BatchArray<u64>,
    /// Whether a row with a NULL key is selected, so that the row creates its group's state.
    selects_null_keys: bool,
    /// Whether this scan has selected such a row, after which a state can exist without the key class.
    has_null_keys: bool,
}

pub(super) fn create_kernel<'q>(request: &KernelRequest<'_, 'q>) -> Option<BoxedAccumulator<'q>> {
    match AggregateKind::from_transition_function(request.call.definition.transition_fn)? {
        AggregateKind::Hll => HashedKeyKernel::<SketchBuilder>::create(request),
        AggregateKind::Bloom => HashedKeyKernel::<BloomAccumulator>::create(request),
        _ => None,
    }
}

impl<'q, A: KeyAccumulator<'q>> HashedKeyKernel<'q, A> {
    fn create(request: &KernelRequest<'_, 'q>) -> Option<BoxedAccumulator<'q>> {
        // `hll_add_agg` ignores its arguments after the precision.
        let (_, parameters) = request.arguments.split_first()?;
        if !parameters.iter().all(|parameter| matches!(parameter, AggregateArgument::RuntimeConstant(_))) {
            return None;
        }
        let key_type = request.call.iter_argument_types().next()?;
        let hasher = VectorHasher::new(key_type, request.call.aggref().inputcollid, request.executor.allocator())?;
        let selects_null_keys = is_add_agg_final_function(request.call.definition.final_fn);
        let kernel = Self {
            hasher,
            settings: None,
            hashes: [0; _],
            key_rows: Selection::from_row_count(0),
            selects_null_keys,
            has_null_keys: false,
        };
        Some(box_accumulator(kernel, request.executor))
    }

    fn parse_parameters(input: &mut AggregateInput<'_, 'q>) -> Result<A::Parameters> {
        let &[_, AggregateArgument::RuntimeConstant(constant_index), ..] = input.arguments else {
            return A::parse_parameters(Parameter::Absent);
        };
        let value = input.constants.get_value(constant_index);
        let parameter_type =
            value.map_or(ParameterType::Other, |value| ParameterType::lookup(value.value_type().oid()));
        input.caller.row_context_mut().with_current(|| {
            // SAFETY: `parameter_type` is the type of `value`. Both `value` and the row context outlive this closure.
            A::parse_parameters(unsafe { Parameter::from_datum(parameter_type, value.map(Value::datum)) })
        })
    }

    #[inline(always)]
    fn get_or_init_accumulator<'s>(
        &self,
        state: &'s mut TransitionValue,
        allocator: AllocatorRef<'q>,
    ) -> Result<&'s mut A> {
        if state.is_null {
            *state = self.create_state(allocator)?;
        }
        // SAFETY: `state` belongs to this aggregate, whose functions and `create_state` store a `TransitionState<A>`.
        Ok(unsafe { &mut (*Datum::from(state.bits).cast_mut_ptr::<TransitionState<A>>()).accumulator })
    }

    #[inline(never)]
    fn create_state(&self, allocator: AllocatorRef<'q>) -> Result<TransitionValue> {
        check_interrupts();
        let (parameters, key_class) = self.settings.expect("prepare_batch has parsed the parameter");
        let mut state = TransitionState::<A>::new(parameters, allocator)?;
        if !self.has_null_keys {
            *state.accumulator.key_class_mut() = key_class;
        }
        Ok(TransitionValue::from_bits(Some(memory::leak_value(state, allocator) as u64)))
    }

    /// Creates the state if necessary. Only `hashes` that are not empty set the key class, as in the standard plan.
    #[inline(always)]
    fn add_to_state(&self, state: &mut TransitionValue, hashes: &[u64], allocator: AllocatorRef<'q>) -> Result<()> {
        let accumulator = self.get_or_init_accumulator(state, allocator)?;
        if let (Some((_, key_class)), [_, ..]) = (self.settings, hashes) {
            *accumulator.key_class_mut() = key_class;
        }
        match *hashes {
            [] => Ok(()),
            [hash] => accumulator.add_hash(hash),
            _ => accumulator.add_hashes(hashes),
        }
    }
}

impl<'q, A: KeyAccumulator<'q>> GroupsAccumulator<'q> for HashedKeyKernel<'q, A> {
    fn ignores_nulls(&self) -> bool {
        !self.selects_null_keys
    }

    fn prepare_batch(&mut self, mut input: AggregateInput<'_, 'q>) -> Result<()> {
        let (_, key_class) = match &mut self.settings {
            Some(settings) => settings,
            None => {
                let parameters = Self::parse_parameters(&mut input)?;
                self.settings.insert((parameters, A::get_initial_key_class(parameters)))
            }
        };
        let keys = input.get_first_column();
        let key_rows = &mut self.key_rows;
        key_rows.clone_from(input.rows);
        if self.selects_null_keys {
            key_rows.remove_nulls(keys.vector());
            self.has_null_keys |= key_rows.len() < input.rows.len();
        }
        self.hasher.hash_for_insert(keys, key_rows, key_class, input.caller.row_context_mut(), &mut self.hashes)
    }

    fn update_batch(&mut self, input: AggregateInput<'_, 'q>, groups: GroupIndexes, states: StateColumn) -> Result<()> {
        let (context, growth_limit) = (states.context(), states.growth_limit);
        // SAFETY: only `create_state` stores a state, which it allocates in the states' context. Nothing but those
        // states keeps `allocator`, so it is not used after that context is reset.
        let (allocator, states) = unsafe { (memory::as_allocator(context.memory_context()), states.into_raw_states()) };
        let hashes = &self.hashes[..self.key_rows.len()];
        dispatch_simd(
            #[inline(always)]
            || match groups {
                GroupIndexes::Constant(group) => self.add_to_state(&mut states[group as usize], hashes, allocator),
                GroupIndexes::PerRow(groups) if self.has_null_keys || hashes.len() < input.rows.len() => {
                    let (mut key_rows, mut remaining_hashes) = (self.key_rows.iter().peekable(), hashes);
                    for row in input.rows.iter().take_while(|&row| !growth_limit.stops_before(row, context)) {
                        let has_key = key_rows.next_if_eq(&row).is_some();
                        let row_hashes;
                        (row_hashes, remaining_hashes) = remaining_hashes.split_at(has_key.into());
                        if groups[row] != NO_GROUP {
                            self.add_to_state(&mut states[groups[row] as usize], row_hashes, allocator)?;
                        }
                    }
                    Ok(())
                }
                GroupIndexes::PerRow(groups) => {
                    for (row, &hash) in input.rows.iter().zip(hashes) {
                        if growth_limit.stops_before(row, context) {
                            break;
                        }
                        if groups[row] != NO_GROUP {
                            self.get_or_init_accumulator(&mut states[groups[row] as usize], allocator)?
                                .add_hash(hash)?;
                        }
                    }
                    Ok(())
                }
            },
        )
    }

    fn reset_for_rescan(&mut self) {
        (self.settings, self.has_null_keys) = (None, false);
    }
}
