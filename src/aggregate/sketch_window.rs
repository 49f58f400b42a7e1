//! The moving-aggregate accumulators of `hll_agg`, `hll_count` and `hll_merge_agg`. PostgreSQL removes rows from a frame
//! in the order in which it added them.

use pg_sketch_core::Result;
use pg_sketch_core::format::SerializedValue;
use pg_sketch_core::key::KeyClass;
use pg_sketch_core::memory::AllocatorRef;
use pg_sketch_core::sketch::{KeyWindow, SketchBuilder, UnionWindow};

use super::parameter::Parameter;
use super::sketch::{SketchParameters, SketchUnionState};
use super::{Accumulator, NoParameters};
use crate::key::{KeyArray, TypedKey};

/// The keys of the rows in the current window frame.
pub struct KeyFrame<'g> {
    window: KeyWindow<'g>,
    /// The first key's own class, before it is merged with the sketch's class.
    first_key_class: Option<KeyClass>,
    /// Anonymous records can have different classes. The sketch's class, and therefore each hash, then depends on which
    /// rows are in the frame.
    has_mixed_classes: bool,
}

impl KeyFrame<'_> {
    #[inline]
    pub fn push_key(&mut self, mut key: TypedKey) -> Result<()> {
        let Some(hash) = key.hash_or_skip(&mut self.window.class)? else { return Ok(()) };
        self.window.push(hash);
        self.has_mixed_classes |= *self.first_key_class.get_or_insert(key.class()) != key.class();
        Ok(())
    }

    /// Removes `key`, which is the oldest key. Returns false, and removes nothing, if the frame must be recomputed.
    #[inline]
    pub fn try_pop_key(&mut self, mut key: TypedKey, parameters: SketchParameters) -> Result<bool> {
        if self.has_mixed_classes {
            return Ok(false);
        }
        let Some(hash) = key.hash_or_skip(&mut self.window.class)? else { return Ok(true) };
        self.window.pop(hash);
        if self.window.is_empty() {
            (self.window.class, self.first_key_class) = (parameters.class, None);
        }
        Ok(true)
    }

    pub fn push_elements(&mut self, keys: KeyArray) -> Result<()> {
        keys.map_keys(|key| self.push_key(key)).try_for_each(|result| result.map(drop))
    }

    /// Like `try_pop_key`, for the elements of the oldest array.
    pub fn try_pop_elements(&mut self, keys: KeyArray, parameters: SketchParameters) -> Result<bool> {
        for is_removed in keys.map_keys(|key| self.try_pop_key(key, parameters)) {
            if is_removed? == Some(false) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    pub fn estimate_cardinality(&mut self) -> f64 {
        self.window.estimate_cardinality()
    }
}

impl<'g> Accumulator<'g> for KeyFrame<'g> {
    type Parameters = SketchParameters;
    const PARAMETER_HINT: &'static str = SketchBuilder::PARAMETER_HINT;

    fn parse_parameters(parameter: Parameter) -> Result<SketchParameters> {
        SketchBuilder::parse_parameters(parameter)
    }

    fn from_parameters(parameters: SketchParameters, allocator: AllocatorRef<'g>) -> Result<Self> {
        let window = KeyWindow::new(parameters.get_precision()?, parameters.class, allocator);
        Ok(Self { window, first_key_class: None, has_mixed_classes: false })
    }

    fn finalize_empty(parameters: SketchParameters, allocator: AllocatorRef<'_>) -> Result<SerializedValue<'_>> {
        SketchBuilder::finalize_empty(parameters, allocator)
    }

    fn finalize_result<'o>(&mut self, _: SketchParameters, allocator: AllocatorRef<'o>) -> Result<SerializedValue<'o>> {
        Ok(self.window.encode(allocator))
    }
}

impl<'g> Accumulator<'g> for UnionWindow<'g> {
    type Parameters = NoParameters;

    fn parse_parameters(_: Parameter) -> Result<NoParameters> {
        Ok(NoParameters)
    }

    fn from_parameters(_: NoParameters, allocator: AllocatorRef<'g>) -> Result<Self> {
        Ok(Self::new(allocator))
    }

    fn finalize_empty(parameters: NoParameters, allocator: AllocatorRef<'_>) -> Result<SerializedValue<'_>> {
        SketchUnionState::finalize_empty(parameters, allocator)
    }

    fn finalize_result<'o>(
        &mut self,
        parameters: NoParameters,
        allocator: AllocatorRef<'o>,
    ) -> Result<SerializedValue<'o>> {
        self.encode(allocator)?.map_or_else(|| Self::finalize_empty(parameters, allocator), Ok)
    }
}
