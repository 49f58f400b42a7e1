//! The cardinality of the intersection of some sketches, minus the union of other sketches.

use super::builder::DenseUnion;
use super::layout::PlaneLayout;
use super::pattern_histogram::{MAX_OPERANDS, Operand};
use super::planes::Planes;
use super::venn_model::VennModel;
use super::{Confidence, Mode, Overlap, SketchView, estimate, tokens};
use crate::interrupt::{check_interrupts, with_interrupt_checks};
use crate::key::KeyClass;
use crate::memory::{AllocVec, AllocatorRef};
use crate::{Error, ErrorKind, Result};

/// Each included sketch doubles the number of regions to fit. The union of the excluded sketches is one more operand.
const MAX_INCLUDED_SKETCHES: usize = MAX_OPERANDS - 1;

/// A point estimate and its confidence interval.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct IntervalEstimate {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

impl IntervalEstimate {
    fn new(estimate: f64, (low, high): (f64, f64)) -> Self {
        Self { estimate, low: low.max(0.0).min(estimate), high: high.max(estimate) }
    }

    fn clamp_to_max(self, max_estimate: f64, max_high: f64) -> Self {
        Self::new(self.estimate.min(max_estimate), (self.low, self.high.min(max_high)))
    }
}

/// Estimates the number of values that are in every sketch of `all_of` and in no sketch of `none_of`.
pub fn estimate_overlap(
    all_of: &[SketchView],
    none_of: &[SketchView],
    confidence: Confidence,
    allocator: AllocatorRef,
) -> Result<IntervalEstimate> {
    validate_sketches(all_of, none_of)?;
    let mut included = AllocVec::new_in(allocator);
    included.extend(all_of.iter().map(|&sketch| (CardinalityEstimate::from_sketch(&sketch), sketch)));
    let min_estimate = included.iter().map(|(cardinality, _)| cardinality.estimate).fold(f64::INFINITY, f64::min);
    if min_estimate == 0.0 {
        return Ok(IntervalEstimate::default());
    }
    // Sorting makes the result independent of the order of `all_of`.
    included.sort_unstable_by(|left, right| {
        left.0.upper_bound().total_cmp(&right.0.upper_bound()).then_with(|| left.1.bytes().cmp(right.1.bytes()))
    });
    included.dedup_by_key(|(_, sketch)| sketch.bytes());
    let smallest = included[0].1;

    let mut excluded = none_of.iter().filter(|sketch| !sketch.is_empty());
    // For two sketches, the estimate must equal the estimate of `Overlap`.
    let result = match (&included[1..], excluded.next(), excluded.next()) {
        ([], None, _) => IntervalEstimate::new(min_estimate, smallest.estimate_bounds(confidence)),
        (&[(_, other)], None, _) => {
            let pair = Overlap::new(smallest, other, allocator)?;
            IntervalEstimate::new(pair.estimate_intersection(), pair.estimate_intersection_bounds(confidence))
        }
        ([], Some(&other), None) => {
            let IntervalEstimate { low, high, .. } = estimate_multiway(&included, none_of, confidence, allocator)?;
            IntervalEstimate::new(Overlap::new(smallest, other, allocator)?.estimate_difference(), (low, high))
        }
        _ => estimate_multiway(&included, none_of, confidence, allocator)?,
    };
    Ok(result.clamp_to_max(min_estimate, smallest.estimate_bounds(confidence).1))
}

fn validate_sketches(all_of: &[SketchView], none_of: &[SketchView]) -> Result<()> {
    if all_of.is_empty() {
        return Err(Error::invalid_parameter("all_of must contain at least one sketch"));
    }
    if all_of.len() > MAX_INCLUDED_SKETCHES {
        let message = format!("all_of must contain at most {MAX_INCLUDED_SKETCHES} sketches, not {}", all_of.len());
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    let mut class: Option<KeyClass> = None;
    for sketch in with_interrupt_checks(all_of.iter().chain(none_of)).filter(|sketch| !sketch.is_empty()) {
        sketch.check_not_saturated()?;
        class = Some(class.map_or(Ok(sketch.class()), |class| class.merge(sketch.class()))?);
    }
    Ok(())
}

fn is_token_mode(sketch: &SketchView) -> bool {
    sketch.mode() == Mode::Tokens
}

/// Intersects the token-mode sketches exactly, and fits a `VennModel` to that result and the dense sketches. `included`
/// is sorted by `CardinalityEstimate::upper_bound`.
fn estimate_multiway(
    included: &[(CardinalityEstimate, SketchView)],
    none_of: &[SketchView],
    confidence: Confidence,
    allocator: AllocatorRef,
) -> Result<IntervalEstimate> {
    let all_of = || included.iter().map(|(_, sketch)| sketch);
    let token_intersection = TokenIntersection::from_sketches(all_of(), none_of, confidence, allocator);
    // Tokens convert to any precision, so only the dense sketches constrain the precision.
    let layouts = all_of().chain(none_of).filter(|sketch| !is_token_mode(sketch)).map(SketchView::get_layout);
    let layout = layouts.min_by_key(|layout| layout.precision());
    let layout = match (&token_intersection, layout) {
        (Some(token_intersection), _) if layout.is_none() || token_intersection.tokens.is_empty() => {
            return Ok(token_intersection.cardinality);
        }
        (_, layout) => layout.expect("a dense sketch exists if there is no token intersection"),
    };
    let precision = layout.precision();

    let mut operands = AllocVec::with_capacity_in(MAX_OPERANDS, allocator);
    let mut dense_sketches = included.iter().filter(|(_, sketch)| !is_token_mode(sketch)).peekable();
    let mut reference = dense_sketches
        .peek()
        .map(|&&(cardinality, sketch)| ReferenceSet { cardinality, is_correlated: sketch.precision() == precision });
    operands.extend(dense_sketches.map(|&(cardinality, sketch)| Operand {
        planes: sketch.to_planes(precision, allocator),
        is_censored: sketch.mode() == Mode::Registers,
        cardinality: cardinality.estimate,
    }));
    if let Some(token_intersection) = &token_intersection {
        let operand = token_intersection.to_operand(layout);
        if reference.is_none_or(|reference| operand.cardinality <= reference.cardinality.upper_bound()) {
            reference = Some(ReferenceSet {
                cardinality: CardinalityEstimate { estimate: operand.cardinality, relative_error: 0.0 },
                is_correlated: false,
            });
            operands.insert(0, operand);
        } else {
            operands.push(operand);
        }
    }
    let target_region = (1 << operands.len()) - 1;
    let remaining_excluded = none_of.iter().filter(|sketch| token_intersection.is_none() || !is_token_mode(sketch));
    operands.extend(build_union_operand(remaining_excluded, layout, allocator)?);
    let model = VennModel::fit_sizes(&operands, layout, allocator);
    let result =
        reference.expect("all_of contains at least one sketch").estimate_region(&model, target_region, confidence);
    Ok(token_intersection.map_or(result, |TokenIntersection { cardinality, .. }| {
        result.clamp_to_max(cardinality.estimate, cardinality.high)
    }))
}

/// The tokens that are in every token-mode sketch of `all_of` and in no token-mode sketch of `none_of`.
struct TokenIntersection<'m> {
    tokens: AllocVec<'m, u32>,
    /// The number of `tokens`, with bounds that allow for token collisions.
    cardinality: IntervalEstimate,
}

impl<'m> TokenIntersection<'m> {
    /// Returns `None` if no sketch of `all_of` is in token mode.
    fn from_sketches<'a>(
        all_of: impl Iterator<Item = &'a SketchView<'a>>,
        none_of: &'a [SketchView],
        confidence: Confidence,
        allocator: AllocatorRef<'m>,
    ) -> Option<Self> {
        let mut all_of = all_of.filter(|sketch| is_token_mode(sketch));
        let mut tokens = AllocVec::new_in(allocator);
        tokens.extend(all_of.next()?.iter_tokens());
        let initial_count = tokens.len() as f64;
        let (mut included_token_count, mut excluded_token_count) = (0.0, 0.0);
        for sketch in all_of {
            included_token_count += sketch.estimate_mle();
            let mut contains_token = sketch.create_token_matcher();
            tokens.retain(|&token| contains_token(token));
        }
        let intersection_count = tokens.len() as f64;
        for sketch in none_of.iter().filter(|sketch| is_token_mode(sketch) && !sketch.is_empty()) {
            check_interrupts();
            excluded_token_count += sketch.estimate_mle();
            let mut contains_token = sketch.create_token_matcher();
            tokens.retain(|&token| !contains_token(token));
        }
        let token_count = tokens.len() as f64;
        let max_false_matches = confidence
            .max_token_collisions((initial_count - intersection_count + 1.0).min(initial_count) * included_token_count);
        let max_lost_values = confidence
            .max_token_collisions(token_count * token_count / 2.0 + (token_count + 1.0) * excluded_token_count);
        let bounds = (token_count - max_false_matches, token_count + max_lost_values);
        Some(Self { tokens, cardinality: IntervalEstimate::new(token_count, bounds) })
    }

    fn to_operand(&self, layout: PlaneLayout) -> Operand<'m> {
        let mut planes = Planes::new(layout, *self.tokens.allocator());
        planes.insert_all(self.tokens.iter().copied().map(tokens::token_to_hash));
        Operand { planes, is_censored: false, cardinality: self.cardinality.estimate }
    }
}

/// Returns the union of `sketches` as one operand, or `None` if the union is empty.
fn build_union_operand<'a, 'm>(
    sketches: impl Iterator<Item = &'a SketchView<'a>>,
    layout: PlaneLayout,
    allocator: AllocatorRef<'m>,
) -> Result<Option<Operand<'m>>> {
    let DenseUnion { planes, mode, register_limit } = DenseUnion::from_sketches(sketches, layout, allocator);
    let popcounts = planes.compute_popcounts();
    if let Some(register_limit) = register_limit {
        register_limit.check_registers(layout.precision(), &popcounts)?;
    }
    let cardinality = estimate::maximize_likelihood(layout, mode, &popcounts);
    Ok((cardinality > 0.0).then_some(Operand { planes, is_censored: mode == Mode::Registers, cardinality }))
}

#[derive(Clone, Copy)]
struct CardinalityEstimate {
    estimate: f64,
    /// The relative standard error.
    relative_error: f64,
}

impl CardinalityEstimate {
    fn from_sketch(sketch: &SketchView) -> Self {
        let estimate = sketch.estimate_mle();
        Self { estimate, relative_error: sketch.compute_standard_error(estimate) }
    }

    /// Returns the estimate plus four standard errors.
    ///
    /// The reference set is the set with the lowest upper bound. Among sets of similar size, the lowest point estimate
    /// would usually be an underestimate from a low-precision sketch.
    fn upper_bound(self) -> f64 {
        self.estimate * (1.0 + 4.0 * self.relative_error)
    }
}

/// Operand 0, the smallest included set. As in `Overlap`, the result is a fraction of this set's cardinality.
#[derive(Clone, Copy)]
struct ReferenceSet {
    cardinality: CardinalityEstimate,
    /// Whether `cardinality` is estimated from the bits that the model reads. Only then are the errors of the
    /// cardinality and of the fraction correlated.
    is_correlated: bool,
}

impl ReferenceSet {
    /// Estimates the number of the reference set's values in `target_region`, the intersection of all included
    /// operands. The variance follows from the model's covariances by the delta method.
    fn estimate_region(self, model: &VennModel, target_region: usize, confidence: Confidence) -> IntervalEstimate {
        let is_in_reference = |region: usize| region & 1 == 1;
        let total_size: f64 = model.sizes.iter().skip(1).step_by(2).sum();
        let fraction = if total_size > 0.0 { model.sizes[target_region] / total_size } else { 0.0 };
        let estimate = fraction * self.cardinality.estimate;

        // The gradient of `fraction` with respect to the region sizes, multiplied by `total_size`.
        let gradient =
            |region: usize| f64::from(region == target_region) - if is_in_reference(region) { fraction } else { 0.0 };
        let (mut fraction_variance, mut cardinality_covariance) = (0.0, 0.0);
        for (region, covariance) in model.compute_covariances(gradient) {
            fraction_variance += gradient(region) * covariance;
            cardinality_covariance += if is_in_reference(region) && self.is_correlated { covariance } else { 0.0 };
        }
        // The model treats each region's size as a Poisson variable. Real sizes are fixed, so subtract that variance.
        let fraction_variance = (fraction_variance - estimate * (1.0 - fraction)).max(0.0);
        let cardinality_variance = (estimate * self.cardinality.relative_error).powi(2);
        let variance = (fraction_variance + 2.0 * fraction * cardinality_covariance + cardinality_variance).max(0.0);

        // A value's absence from an operand is observable only if the operand's bit for that value is clear, so each
        // observation represents `step` values. With few observations the estimated variance is near zero. Zero
        // observations are still consistent with a mean of z², as in Wilson's score interval (1927).
        let excluded_mask = (model.sizes.len() - 1) ^ target_region;
        let steps = (0..target_region.count_ones())
            .map(|operand| model.inverse_detection_probability(excluded_mask | 1 | 1 << operand) - 1.0);
        let (step, z_score) = (steps.fold(0.0, f64::max), confidence.compute_z_score());
        let margin = z_score * (variance + (z_score * step).powi(2)).sqrt();
        IntervalEstimate::new(estimate, (estimate - margin, estimate + margin))
    }
}
