//! A mutable sketch.

use super::layout::PlaneLayout;
use super::merge_precision::{Density, UnionOperand};
use super::planes::Planes;
use super::saturation::RegisterLimit;
use super::tokens::{self, TokenSet};
use super::{Mode, Precision, SketchView, estimate};
use crate::format::SerializedValue;
use crate::interrupt::check_interrupts;
use crate::key::KeyClass;
use crate::memory::AllocatorRef;
use crate::{Error, Result};

#[derive(Clone)]
pub struct SketchBuilder<'m> {
    /// Must have its final hash family before the tokens are converted to planes, whose layout depends on that family.
    pub class: KeyClass,
    precision: Precision,
    mode: Mode,
    register_limit: Option<RegisterLimit>,
    pub(super) representation: Representation<'m>,
}

#[derive(Clone)]
pub(super) enum Representation<'m> {
    Tokens(TokenSet<'m>),
    /// Also used in `Mode::Registers`, where `normalize` clears the lower ranks before a read.
    Planes(Planes<'m>),
}

/// A union that is stored as planes regardless of its cardinality.
pub(super) struct DenseUnion<'m> {
    pub planes: Planes<'m>,
    /// The greatest mode of the merged sketches, which is `Mode::Tokens` if they all have tokens.
    pub mode: Mode,
    pub register_limit: Option<RegisterLimit>,
}

impl<'m> DenseUnion<'m> {
    /// Merges `sketches`, each of which must be in token mode or have the rank rule and at least the precision of
    /// `layout`. Ignores their key classes.
    pub fn from_sketches<'a>(
        sketches: impl Iterator<Item = &'a SketchView<'a>>,
        layout: PlaneLayout,
        allocator: AllocatorRef<'m>,
    ) -> Self {
        // `promote_to_planes` would set `Mode::Planes`, which raises a small estimate to `min_cardinality`.
        let representation = Representation::Planes(Planes::new(layout, allocator));
        let mut union =
            SketchBuilder { representation, ..SketchBuilder::new(layout.precision(), KeyClass::UNSET, allocator) };
        for sketch in sketches {
            check_interrupts();
            union.merge_view(sketch);
        }
        union.normalize();
        let Representation::Planes(planes) = union.representation else {
            unreachable!("a builder never converts planes to tokens")
        };
        Self { planes, mode: union.mode, register_limit: union.register_limit }
    }
}

impl<'m> SketchBuilder<'m> {
    pub fn new(precision: Precision, class: KeyClass, allocator: AllocatorRef<'m>) -> Self {
        Self {
            class,
            precision,
            mode: Mode::Tokens,
            register_limit: None,
            representation: Representation::Tokens(TokenSet::new(allocator)),
        }
    }

    /// Returns the empty sketch that is the identity element of a union.
    pub fn new_identity(allocator: AllocatorRef<'m>) -> Self {
        Self::new(Precision::DEFAULT, KeyClass::UNSET, allocator)
    }

    /// Returns the union that `||` computes, in which a sparse operand never lowers the other operand's precision.
    pub fn from_pair(left: &SketchView, right: &SketchView, allocator: AllocatorRef<'m>) -> Result<Self> {
        let precision = left.to_operand().select_pairwise_precision(right.to_operand());
        let mut union = Self::new(precision, left.class().merge(right.class())?, allocator);
        union.merge_view(left);
        union.merge_view(right);
        Ok(union)
    }

    pub fn from_sketch(sketch: &SketchView, allocator: AllocatorRef<'m>) -> Self {
        let mut builder = Self::new(sketch.precision(), sketch.class(), allocator);
        builder.merge_view(sketch);
        builder
    }

    /// Converts `sketch` to `precision`. The result equals a sketch that was built at `precision` from the same keys.
    pub fn from_sketch_with_precision(
        sketch: &SketchView,
        precision: Precision,
        allocator: AllocatorRef<'m>,
    ) -> Result<Self> {
        if precision > sketch.precision() && sketch.mode() != Mode::Tokens {
            let (current, requested) = (sketch.precision().get(), precision.get());
            let message = format!("cannot increase sketch precision from {current} to {requested}");
            let class = sketch.class();
            let parameter =
                if class.is_foreign() { format!("hll_new({requested}, '{class}')") } else { requested.to_string() };
            return Err(Error::invalid_parameter(message).with_hint(format!(
                "Build the sketch with hll_agg(value, {parameter}), or use type sketch({current})."
            )));
        }
        let mut builder = Self::new(precision, sketch.class(), allocator);
        builder.merge_view(sketch);
        Ok(builder)
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    pub fn is_empty(&self) -> bool {
        matches!(&self.representation, Representation::Tokens(tokens) if tokens.len() == 0)
    }

    #[inline(always)]
    pub fn insert(&mut self, hash: u64) {
        match &mut self.representation {
            Representation::Planes(planes) => planes.insert(hash),
            Representation::Tokens(_) => self.insert_token(tokens::hash_to_token(hash)),
        }
    }

    #[inline(always)]
    pub fn insert_all(&mut self, hashes: &[u64]) {
        match &mut self.representation {
            Representation::Planes(planes) => planes.insert_all(hashes.iter().copied()),
            Representation::Tokens(_) => hashes.iter().for_each(|&hash| self.insert(hash)),
        }
    }

    fn insert_token(&mut self, token: u32) {
        match &mut self.representation {
            Representation::Planes(planes) => planes.insert(tokens::token_to_hash(token)),
            Representation::Tokens(tokens) => {
                tokens.insert(token);
                if tokens.len() > self.precision.max_token_count() {
                    self.promote_to_planes();
                }
            }
        }
    }

    /// Merges `other` as a step of an aggregate, whose result does not depend on the order or grouping of the steps.
    #[inline(always)]
    pub fn merge(&mut self, other: &SketchView) -> Result<()> {
        // In a union of many sparse sketches, nearly every step only sets bits.
        if let (Representation::Planes(planes), Mode::Tokens) = (&mut self.representation, other.mode())
            && (self.precision, self.class) == (other.precision(), other.class())
        {
            planes.insert_tokens(other.as_serialized_tokens());
            return Ok(());
        }
        self.merge_parameters(other.to_operand())?;
        self.merge_view(other);
        Ok(())
    }

    /// Like `merge`, for an operand that is not serialized.
    pub(super) fn merge_builder(&mut self, other: &Self) -> Result<()> {
        self.merge_parameters(other.to_operand())?;
        match &other.representation {
            Representation::Tokens(tokens) => tokens.iter().for_each(|token| self.insert_token(token)),
            Representation::Planes(planes) => self.promote_to_planes().merge_downsampled(planes),
        }
        (self.mode, self.register_limit) =
            (self.mode.max(other.mode), RegisterLimit::merge_limits(self.register_limit, other.register_limit));
        Ok(())
    }

    #[inline]
    fn to_operand(&self) -> UnionOperand {
        UnionOperand { precision: self.precision, class: self.class, density: Density::new(self.mode, self.is_empty()) }
    }

    /// Sets the precision and key class to those of an aggregate's union with `other`.
    #[inline]
    fn merge_parameters(&mut self, other: UnionOperand) -> Result<()> {
        let precision = self.to_operand().select_aggregate_precision(other);
        self.class = self.class.merge(other.class)?;
        if precision < self.precision {
            self.reduce_precision(precision);
        }
        // The precision increases only while the builder is empty, so no conversion is needed.
        self.precision = precision;
        Ok(())
    }

    pub(super) fn has_same_header(&self, other: &SketchBuilder) -> bool {
        let get_header = |sketch: &SketchBuilder| (sketch.precision, sketch.class, sketch.mode, sketch.register_limit);
        get_header(self) == get_header(other)
    }

    /// Adds the contents of `other`, which must be in token mode or have at least the builder's precision.
    fn merge_view(&mut self, other: &SketchView) {
        if let (Representation::Tokens(tokens), Mode::Tokens) = (&mut self.representation, other.mode()) {
            tokens.reserve(other.iter_tokens().len());
            other.iter_tokens().for_each(|token| self.insert_token(token));
        } else {
            other.merge_into(self.promote_to_planes());
            self.mode = self.mode.max(other.mode());
            self.register_limit = RegisterLimit::merge_limits(self.register_limit, other.register_limit());
        }
    }

    fn reduce_precision(&mut self, precision: Precision) {
        self.precision = precision;
        match &mut self.representation {
            Representation::Tokens(tokens) if tokens.len() <= precision.max_token_count() => {}
            Representation::Tokens(_) => _ = self.promote_to_planes(),
            Representation::Planes(planes) => {
                let mut reduced = Planes::new(PlaneLayout::new(precision, self.class), planes.allocator());
                reduced.merge_downsampled(planes);
                *planes = reduced;
            }
        }
    }

    /// Converts the tokens to planes, if the builder still has tokens, and returns the planes.
    #[inline(never)]
    fn promote_to_planes(&mut self) -> &mut Planes<'m> {
        if let Representation::Tokens(tokens) = &self.representation {
            let mut planes = Planes::new(PlaneLayout::new(self.precision, self.class), tokens.allocator());
            // About one token has this rank, so allocating up to it avoids most reallocations.
            planes.grow_to_rank(tokens.len().checked_ilog2().map_or(0, |log2| log2 as usize + 1));
            planes.insert_all(tokens.iter().map(tokens::token_to_hash));
            (self.representation, self.mode) = (Representation::Planes(planes), Mode::Planes);
        }
        match &mut self.representation {
            Representation::Planes(planes) => planes,
            Representation::Tokens(_) => unreachable!("the tokens were converted to planes above"),
        }
    }

    /// In `Mode::Registers`, clears all but the highest rank of each bucket. Returns the resulting representation.
    fn normalize(&mut self) -> &Representation<'m> {
        if self.mode == Mode::Registers {
            self.promote_to_planes().reduce_to_registers();
        }
        &self.representation
    }

    /// Returns the maximum-likelihood estimate without serializing the sketch.
    pub fn estimate_cardinality(&mut self) -> f64 {
        let mode = self.mode;
        match self.normalize() {
            Representation::Tokens(tokens) => tokens.len() as f64,
            Representation::Planes(planes) => {
                estimate::maximize_likelihood(planes.layout(), mode, &planes.compute_popcounts())
            }
        }
    }

    /// Serializes the sketch. The builder remains usable, which a window function requires.
    pub fn encode<'o>(&mut self, allocator: AllocatorRef<'o>) -> SerializedValue<'o> {
        let (precision, mode, class, register_limit) = (self.precision, self.mode, self.class, self.register_limit);
        match self.normalize() {
            Representation::Tokens(tokens) => SketchView::encode_tokens(
                precision,
                class,
                tokens.len(),
                |output| tokens.write_tokens(output),
                allocator,
            ),
            Representation::Planes(planes) => {
                SketchView::encode_planes(precision, mode, class, register_limit, planes, allocator)
            }
        }
    }
}
