//! The joint likelihood of several sketches. The `joint` module has a faster closed form for two sketches.
//!
//! A region of the Venn diagram contains the values that are in exactly one set of operands, and the region's index is
//! the mask of that set. The number of values in a region is Poisson-distributed, and its mean is the region's size. A
//! value hashes to a cell (a pair of bucket and rank) with probability ρ, and sets the cell's bit in each operand of
//! its region.
//!
//! Let p(w) be the probability that a cell has the bit pattern w, and p(w | S) the same probability given one more
//! value of region S in the cell. Then ∂p(w) / ∂size(S) = ρ (p(w | S) − p(w)).

use std::array::from_fn;

use super::estimate::expm1;
use super::layout::PlaneLayout;
use super::linear::{Matrix, solve_linear_system};
use super::pattern_histogram::{Operand, PatternHistogram, extract_bits};
use crate::interrupt::check_interrupts;
use crate::memory::{AllocVec, AllocatorRef, allocate_zeroed};

/// One value per region. Index 0, the region outside all operands, is unused.
pub type RegionVector<'m> = AllocVec<'m, f64>;

/// The lower bound of a size, as a fraction of its upper bound. A size of zero would have infinite Fisher information.
const MIN_SIZE_FRACTION: f64 = 1e-8;

pub struct VennModel<'m> {
    pub sizes: RegionVector<'m>,
    histogram: PatternHistogram<'m>,
    bucket_count: f64,
    /// For each region, the cardinality of the smallest operand that contains the region.
    upper_bounds: RegionVector<'m>,
    /// The gradient of the log-likelihood.
    score: RegionVector<'m>,
    /// The Fisher information matrix.
    information: Matrix<'m>,
    allocator: AllocatorRef<'m>,
}

impl<'m> VennModel<'m> {
    /// Fits the region sizes by maximum likelihood, using only the ranks that are informative about operand 0.
    pub fn fit_sizes(operands: &[Operand], layout: PlaneLayout, allocator: AllocatorRef<'m>) -> Self {
        let precision = layout.precision();
        let (bucket_count, region_count) = (precision.bucket_count() as f64, 1 << operands.len());
        let floor_log2 = |value: f64| (value as u64).checked_ilog2().unwrap_or(0) as usize;
        // From `highest_rank` up, values rarely share a bucket, so those ranks are merged into one plane.
        let total_cardinality: f64 = operands.iter().map(|operand| operand.cardinality).sum();
        let highest_rank = (floor_log2(total_cardinality / bucket_count.sqrt()) + 2).clamp(4, layout.max_rank());
        // Below `lowest_rank`, every bit of operand 0 is set.
        let lowest_rank = floor_log2(operands[0].cardinality / bucket_count / 6.0).clamp(1, highest_rank - 1);

        let mut upper_bounds = allocate_zeroed(region_count, allocator);
        for (region, upper_bound) in upper_bounds.iter_mut().enumerate().skip(1) {
            let containing_operands =
                operands.iter().enumerate().filter(|(operand_index, _)| region >> operand_index & 1 == 1);
            *upper_bound = containing_operands.map(|(_, operand)| operand.cardinality).fold(f64::INFINITY, f64::min);
        }
        let mut model = Self {
            sizes: Self::compute_initial_sizes(&upper_bounds, allocator),
            histogram: PatternHistogram::from_operands(operands, precision, lowest_rank..=highest_rank, allocator),
            bucket_count,
            upper_bounds,
            score: allocate_zeroed(region_count, allocator),
            information: Matrix::new(region_count, allocator),
            allocator,
        };
        model.run_fisher_scoring();
        model
    }

    /// Returns initial sizes whose sum over each operand's regions is the operand's cardinality.
    fn compute_initial_sizes(upper_bounds: &[f64], allocator: AllocatorRef<'m>) -> RegionVector<'m> {
        let mut sizes = AllocVec::new_in(allocator);
        sizes.extend(upper_bounds.iter().map(|upper_bound| 2.0 * upper_bound / upper_bounds.len() as f64));
        for exclusive_region in (0..upper_bounds.len().ilog2()).map(|operand| 1 << operand) {
            let shared_regions =
                (exclusive_region + 1..upper_bounds.len()).filter(|region| region & exclusive_region != 0);
            sizes[exclusive_region] =
                upper_bounds[exclusive_region] - shared_regions.map(|region| sizes[region]).sum::<f64>();
        }
        sizes
    }

    /// Maximizes the likelihood by Fisher scoring, and stores the result in `sizes`.
    fn run_fisher_scoring(&mut self) {
        let mut is_at_lower_bound = allocate_zeroed(self.sizes.len(), self.allocator);
        for iteration in 0..40 {
            self.update_score_and_information();
            let step = self.compute_step(&mut is_at_lower_bound);
            // With few informative bits, undamped steps can oscillate around the maximum.
            let damping = if iteration < 8 { 1.0 } else { 0.4 };
            for ((size, step), upper_bound) in self.sizes.iter_mut().zip(&step).zip(&self.upper_bounds) {
                *size = (*size + damping * step).max(MIN_SIZE_FRACTION * upper_bound).min(4.0 * upper_bound);
            }
            // After a step of a fraction of a standard deviation, the remaining error is negligible.
            if iteration > 0 && dot(&step, &self.score).abs() < 0.05 {
                break;
            }
        }
        for (region, size) in self.sizes.iter_mut().enumerate() {
            // A size approaches zero only asymptotically, so round a size to zero if it is a small fraction of its
            // standard deviation.
            if is_at_lower_bound[region] || *size * *size * self.information[region][region] < 0.02 {
                *size = 0.0;
            }
        }
    }

    /// Returns the step to the maximum of the quadratic approximation, subject to the lower bounds of the sizes.
    ///
    /// Uses Júdice and Pires's block pivoting. `is_at_lower_bound` is the active set: a region enters the set if its
    /// size would fall below the bound, and leaves the set if its gradient is positive.
    fn compute_step(&self, is_at_lower_bound: &mut [bool]) -> RegionVector<'m> {
        let step_to_lower_bound = |region: usize| MIN_SIZE_FRACTION * self.upper_bounds[region] - self.sizes[region];
        let mut step = allocate_zeroed(self.sizes.len(), self.allocator);
        for attempt in 0.. {
            check_interrupts();
            let compute_gradient =
                |step: &[f64], region: usize| self.score[region] - dot(&self.information[region], step);
            for (region, step) in step.iter_mut().enumerate() {
                *step = if is_at_lower_bound[region] { step_to_lower_bound(region) } else { 0.0 };
            }
            let free_regions = (1..step.len()).filter(|&region| !is_at_lower_bound[region]);
            for (region, change) in
                solve_linear_system(&self.information, free_regions, |region| compute_gradient(&step, region))
            {
                step[region] = change;
            }
            let mut has_converged = true;
            for region in 1..step.len() {
                // Removals from the active set can cycle, so only the first attempts allow them.
                let is_infeasible = match is_at_lower_bound[region] {
                    true => attempt < 6 && compute_gradient(&step, region) > 0.0,
                    false => step[region] < step_to_lower_bound(region),
                };
                is_at_lower_bound[region] ^= is_infeasible;
                has_converged &= !is_infeasible;
            }
            if has_converged {
                break;
            }
        }
        step
    }

    /// Computes `score` and `information` at the current `sizes`.
    fn update_score_and_information(&mut self) {
        self.score.fill(0.0);
        self.information.clear();
        for (observed_mask, rows) in self.histogram.iter_groups() {
            check_interrupts();
            let add_group = match observed_mask.count_ones() {
                1 => ObservationGroup::add_score_and_information::<2>,
                2 => ObservationGroup::add_score_and_information::<4>,
                3 => ObservationGroup::add_score_and_information::<8>,
                4 => ObservationGroup::add_score_and_information::<16>,
                5 => ObservationGroup::add_score_and_information::<32>,
                6 => ObservationGroup::add_score_and_information::<64>,
                _ => ObservationGroup::add_score_and_information::<128>,
            };
            let group = ObservationGroup {
                observed_mask,
                rows,
                rank_probabilities: self.histogram.rank_probabilities(),
                bucket_count: self.bucket_count,
            };
            add_group(group, &self.sizes, &mut self.score, &mut self.information);
        }
        // Ridge regularization keeps the variances finite if the data cannot distinguish two regions.
        for region in 1..self.sizes.len() {
            self.information[region][region] += 0.01 / self.upper_bounds[region].powi(2);
        }
    }

    /// Returns the covariance of each region's estimate with the sum of all estimates, weighted by `weight`.
    pub fn compute_covariances(&self, weight: impl Fn(usize) -> f64) -> AllocVec<'m, (usize, f64)> {
        solve_linear_system(&self.information, 1..self.sizes.len(), weight)
    }

    /// Returns the reciprocal of the probability that a value hashes to a cell that is observed to be clear in every
    /// operand of `operand_mask`.
    pub fn inverse_detection_probability(&self, operand_mask: usize) -> f64 {
        self.bucket_count / self.histogram.sum_clear_probabilities(operand_mask)
    }
}

/// The cells in which the same operands are observed. Regions that differ only in other operands are indistinguishable
/// in these cells.
struct ObservationGroup<'a> {
    observed_mask: usize,
    rows: &'a [u32],
    rank_probabilities: &'a [f64],
    bucket_count: f64,
}

impl ObservationGroup<'_> {
    /// Adds the group's terms to `score` and `information`. `N` is the number of patterns of the observed operands.
    fn add_score_and_information<const N: usize>(self, sizes: &[f64], score: &mut [f64], information: &mut Matrix) {
        let allocator = information.allocator();
        let mut region_patterns = AllocVec::new_in(allocator);
        region_patterns.extend(
            (0..sizes.len())
                .map(|region| if N == sizes.len() { region } else { extract_bits(region, self.observed_mask) }),
        );
        let mut pattern_sizes = [0.0; N];
        region_patterns.iter().zip(sizes).for_each(|(&pattern, size)| pattern_sizes[pattern] += size);

        let mut scratch = allocate_zeroed(2 * N * N, allocator);
        let (products, conditional) = scratch.as_chunks_mut::<N>().0.split_at_mut(N);
        let mut pattern_score = [0.0; N];
        // For each region, `hit` is the probability that a cell receives at least one value, and `miss` is 1 − `hit`.
        let mut hit =
            pattern_sizes.map(|size| 1.0 / (1.0 + 1.0 / expm1(size * self.rank_probabilities[0] / self.bucket_count)));
        let mut miss = hit.map(|hit| 1.0 - hit);
        for (row, (counts, probability)) in self.rows.as_chunks::<N>().0.iter().zip(self.rank_probabilities).enumerate()
        {
            if row > 1 {
                hit = hit.map(|hit| hit * (2.0 - hit));
                miss = from_fn(|i| if hit[i] < 0.5 { 1.0 - hit[i] } else { square_or_zero(miss[i]) });
            }
            if *counts != [0; N] {
                let pattern_probabilities = compute_pattern_probabilities(&hit, &miss);
                add_rank_terms(
                    counts,
                    probability / self.bucket_count,
                    &pattern_probabilities,
                    conditional,
                    &mut pattern_score,
                    products,
                );
            }
        }
        for (region, &row_pattern) in region_patterns.iter().enumerate().filter(|(_, pattern)| **pattern != 0) {
            score[region] += pattern_score[row_pattern];
            for (sum, &column_pattern) in
                information[region].iter_mut().zip(&region_patterns).filter(|(_, pattern)| **pattern != 0)
            {
                *sum += products[row_pattern.max(column_pattern)][row_pattern.min(column_pattern)] - products[0][0];
            }
        }
    }
}

/// Flushes the square of a tiny `probability` to zero, because later products would be subnormal, which is slow.
fn square_or_zero(probability: f64) -> f64 {
    if probability < 1e-15 { 0.0 } else { probability * probability }
}

/// Computes p(w) by adding one region at a time. Inclusion-exclusion would lose the rare patterns to cancellation.
#[inline(always)]
fn compute_pattern_probabilities<const N: usize>(hit: &[f64; N], miss: &[f64; N]) -> [f64; N] {
    let mut probabilities = [0.0; N];
    probabilities[0] = 1.0;
    for region in 1..N {
        for pattern in (0..N).rev().filter(|pattern| pattern & region != region) {
            probabilities[pattern | region] += probabilities[pattern] * hit[region];
            probabilities[pattern] *= miss[region];
        }
    }
    probabilities
}

/// Adds one rank's terms to `score`, and to `products`, the lower triangle of Σ n ρ² p(w | S) p(w | T) / p(w), where n
/// is the number of cells. The information matrix is that sum minus its first entry.
///
/// `conditional` is scratch space for p(w | S), which is zero unless S is a subset of w.
#[inline(always)]
fn add_rank_terms<const N: usize>(
    counts: &[u32; N],
    cell_probability: f64,
    pattern_probabilities: &[f64; N],
    conditional: &mut [[f64; N]],
    score: &mut [f64; N],
    products: &mut [[f64; N]],
) {
    let (conditional, products) = (&mut conditional[..N], &mut products[..N]);
    let cell_count = f64::from(counts.iter().sum::<u32>());
    products[0][0] += cell_count * cell_probability * cell_probability;
    conditional[0][0] = pattern_probabilities[0];
    for pattern in 1..N {
        conditional[pattern][0] = pattern_probabilities[pattern];
        for region in iter_subsets(pattern) {
            // The additional value sets `bit` regardless of the bit's previous state.
            let bit = region.isolate_lowest_one();
            conditional[pattern][region] =
                conditional[pattern][region ^ bit] + conditional[pattern ^ bit][region ^ bit];
        }
        if pattern_probabilities[pattern] < 1e-100 {
            continue;
        }
        let (conditional, scale) = (&conditional[pattern], cell_probability / pattern_probabilities[pattern]);
        for region in iter_subsets(pattern) {
            let derivative = scale * conditional[region];
            score[region] += f64::from(counts[pattern]) * derivative;
            let weight = cell_count * cell_probability * derivative;
            let len = if N <= 8 { N } else { region + 1 };
            products[region][..len]
                .iter_mut()
                .zip(conditional)
                .for_each(|(sum, conditional)| *sum += weight * conditional);
        }
    }
    score.iter_mut().for_each(|score| *score -= cell_count * cell_probability);
}

/// Iterates over the nonempty subsets of `mask`, in ascending order.
#[inline(always)]
fn iter_subsets(mask: usize) -> impl Iterator<Item = usize> {
    (1..=mask).filter(move |subset| subset & mask == *subset)
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}
