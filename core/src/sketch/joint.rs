//! The joint likelihood of two sketches.
//!
//! A bucket receives values that are only in the first set, only in the second set, or in both sets, at the Poisson
//! rates a, b and x. At a rank of probability ρ, the bucket receives no value of each kind with the probabilities A =
//! e^(−aρ), B = e^(−bρ) and X = e^(−xρ).
//!
//! A sketch in `Mode::Registers` is censored: the bits below a bucket's highest rank are not observed. A bit is
//! therefore observed in both sketches, in one, or in neither. For two censored sketches, the model is Ertl's
//! likelihood of register pairs (2017).

use std::array::from_fn;

use super::estimate::{expm1, rank_probability};
use super::{Mode, SketchView};
use crate::bits::read_u64_le;
use crate::memory::{AllocVec, AllocatorRef, allocate_zeroed};

/// The rates a, b and x.
pub type Rates = [f64; 3];
type Matrix = [[f64; 3]; 3];

/// The number of buckets with each outcome at one rank.
#[derive(Clone, Copy, Default)]
struct RankContingencyTable {
    /// Bits observed in both sketches, and set in neither, only the first, only the second, or both.
    joint_counts: [u32; 4],
    /// For each sketch, the clear and the set bits that are observed only in that sketch.
    marginal_counts: [[u32; 2]; 2],
}

/// The sufficient statistics of two sketches.
pub struct JointStatistics<'m> {
    /// In descending order of rank. The first table also covers all higher ranks, as the plane of `max_rank` does.
    rank_tables: AllocVec<'m, RankContingencyTable>,
    /// a + x and b + x, from the cardinality estimate of each sketch.
    marginal_rates: [f64; 2],
}

impl<'m> JointStatistics<'m> {
    pub fn new(sketches: [SketchView; 2], cardinalities: [f64; 2], allocator: AllocatorRef<'m>) -> Self {
        // Tokens convert to any precision, so only the dense sketches constrain the precision.
        let precisions = sketches.iter().filter(|sketch| sketch.mode() != Mode::Tokens).map(SketchView::precision);
        let precision = precisions.min().unwrap_or(sketches[0].precision());
        let is_censored = sketches.map(|sketch| sketch.mode() == Mode::Registers);
        let mut planes = sketches.map(|sketch| sketch.to_planes(precision, allocator));
        let highest_rank = planes.iter().filter_map(|planes| Some(planes.iter().next_back()?.0)).max().unwrap_or(0);
        planes.iter_mut().for_each(|planes| planes.grow_to_rank(highest_rank));

        let bucket_count = precision.bucket_count();
        let mut observed = allocate_zeroed::<[u64; 2]>(bucket_count.div_ceil(64), allocator);
        observed.fill([u64::MAX >> 64usize.saturating_sub(bucket_count); 2]);
        let mut rank_tables = AllocVec::new_in(allocator);
        rank_tables.extend((1..=(highest_rank + 3).min(planes[0].layout().max_rank())).rev().map(|rank| {
            let bitmaps = [0, 1].map(|operand| planes[operand].get_plane(rank).unwrap_or_default());
            if is_censored == [false; 2] {
                RankContingencyTable::from_uncensored(bitmaps, bucket_count)
            } else {
                RankContingencyTable::from_censored(bitmaps, &mut observed, is_censored)
            }
        }));
        Self { rank_tables, marginal_rates: cardinalities.map(|cardinality| cardinality / bucket_count as f64) }
    }

    /// The lower bound of a rate. A rate of zero would have infinite Fisher information.
    fn min_rate(&self) -> f64 {
        1e-9 * self.marginal_rates[0]
    }

    /// Returns the maximum-likelihood rates, computed by Fisher scoring with box constraints.
    pub fn fit_rates(&self) -> Rates {
        let ([first_rate, second_rate], min_rate) = (self.marginal_rates, self.min_rate());
        let max_rates = [2.0 * first_rate, 2.0 * second_rate, 2.0 * first_rate];
        let mut rates = [first_rate / 2.0, second_rate - first_rate / 2.0, first_rate / 2.0];
        for iteration in 0..50 {
            let (score, information) = self.compute_score_and_information(rates);
            let (mut system, mut rhs) = (information, score);
            let mut step = solve_linear_system(system, rhs);
            // Fix each rate that would leave its range at the violated bound, and solve again for the free rates.
            let mut is_free = [true; 3];
            while let Some(i) =
                (0..3).find(|&i| is_free[i] && !(min_rate..=max_rates[i]).contains(&(rates[i] + step[i])))
            {
                is_free[i] = false;
                system[i] = from_fn(|j| f64::from(i == j));
                rhs[i] = if step[i] > 0.0 { max_rates[i] } else { min_rate } - rates[i];
                step = solve_linear_system(system, rhs);
            }
            // With few informative bits, undamped steps can oscillate around the maximum.
            let damping = if iteration < 8 { 1.0 } else { 0.3 };
            rates = from_fn(|i| (rates[i] + damping * if is_free[i] { step[i] } else { rhs[i] }).max(min_rate));
            if dot(step, score).abs() < 1e-3 {
                // A rate approaches zero only asymptotically, so round a rate to zero if it is a small fraction of its
                // standard deviation.
                return from_fn(|i| if rates[i] * rates[i] * information[i][i] < 0.02 { 0.0 } else { rates[i] });
            }
        }
        rates
    }

    /// Returns the variance of the estimate of x / (a + x), and its covariance with the estimate of ln(a + x), by the
    /// delta method. Evaluates both at x / (a + x) = `fraction`, with a + x and b + x unchanged.
    pub fn compute_fraction_moments(&self, [a, b, x]: Rates, fraction: f64) -> (f64, f64) {
        let (first_rate, second_rate) = (a + x, b + x);
        let rates = [first_rate * (1.0 - fraction), second_rate - first_rate * fraction, first_rate * fraction]
            .map(|rate| rate.max(self.min_rate()));
        let gradient = [-fraction / first_rate, 0.0, (1.0 - fraction) / first_rate];
        let covariances = solve_linear_system(self.compute_score_and_information(rates).1, gradient);
        match dot(gradient, covariances) {
            variance @ 0.0.. => (variance, (covariances[0] + covariances[2]) / first_rate),
            _ => (f64::INFINITY, 0.0),
        }
    }

    /// Returns the gradient of the log-likelihood and the Fisher information matrix at `rates`.
    fn compute_score_and_information(&self, rates: Rates) -> ([f64; 3], Matrix) {
        let (mut score, mut information) = ([0.0; 3], [[0.0; 3]; 3]);
        let mut probability = rank_probability(self.rank_tables.len() - 1);
        // `hit` is (1 − A, 1 − B, 1 − X), and `miss` is (A, B, X).
        let mut hit = rates.map(|rate| 1.0 / (1.0 + 1.0 / expm1(rate * probability)));
        let mut miss = hit.map(|hit| 1.0 - hit);
        for (index, table) in self.rank_tables.iter().enumerate() {
            if index > 1 {
                probability *= 2.0;
                hit = hit.map(|hit| hit * (2.0 - hit));
                miss = from_fn(|i| if hit[i] < 0.5 { 1.0 - hit[i] } else { miss[i] * miss[i] });
            }
            // Adds an outcome, given its observed and expected counts and the gradient of its log-probability divided
            // by ρ.
            let mut add_outcome = |count: u32, expected_count: f64, gradient: [f64; 3]| {
                for i in 0..3 {
                    score[i] += f64::from(count) * probability * gradient[i];
                    let weight = expected_count * probability * probability * gradient[i];
                    information[i] = from_fn(|j| information[i][j] + weight * gradient[j]);
                }
            };
            let ([hit_a, hit_b, hit_x], [miss_a, miss_b, miss_x]) = (hit, miss);
            let [neither, only_first, only_second, both] = table.joint_counts;
            let bucket_count = f64::from(neither + only_first + only_second + both);
            let both_probability = hit_x + miss_x * hit_a * hit_b;
            add_outcome(neither, bucket_count * miss_a * miss_b * miss_x, [-1.0; 3]);
            add_outcome(only_first, bucket_count * hit_a * miss_b * miss_x, [miss_a / hit_a, -1.0, -1.0]);
            add_outcome(only_second, bucket_count * miss_a * hit_b * miss_x, [-1.0, miss_b / hit_b, -1.0]);
            add_outcome(
                both,
                bucket_count * both_probability,
                [miss_a * hit_b, hit_a * miss_b, miss_a + hit_a * miss_b]
                    .map(|derivative| derivative * miss_x / both_probability),
            );
            for (operand, [clear_count, set_count]) in
                table.marginal_counts.into_iter().enumerate().filter(|(_, counts)| *counts != [0; 2])
            {
                let (bucket_count, clear_probability, set_probability) =
                    (f64::from(clear_count + set_count), miss[operand] * miss_x, hit[operand] + miss[operand] * hit_x);
                let make_gradient = |derivative: f64| from_fn(|i| if i == 1 - operand { 0.0 } else { derivative });
                add_outcome(clear_count, bucket_count * clear_probability, make_gradient(-1.0));
                add_outcome(
                    set_count,
                    bucket_count * set_probability,
                    make_gradient(clear_probability / set_probability),
                );
            }
        }
        (score, information)
    }
}

impl RankContingencyTable {
    fn from_uncensored([first, second]: [&[u8]; 2], bucket_count: usize) -> Self {
        let [first_count, second_count, both_count] = (0..first.len()).step_by(8).fold([0; 3], |counts, offset| {
            let (a, b) = (read_u64_le(first, offset), read_u64_le(second, offset));
            [counts[0] + a.count_ones(), counts[1] + b.count_ones(), counts[2] + (a & b).count_ones()]
        });
        let neither_count = bucket_count as u32 + both_count - first_count - second_count;
        Self {
            joint_counts: [neither_count, first_count - both_count, second_count - both_count, both_count],
            ..Self::default()
        }
    }

    /// For a sketch that `is_censored`, a set bit removes its bucket from `observed` for all lower ranks.
    fn from_censored(bitmaps: [&[u8]; 2], observed: &mut [[u64; 2]], is_censored: [bool; 2]) -> Self {
        let mut table = Self::default();
        for (index, observed) in observed.iter_mut().enumerate() {
            let (set_bits @ [a, b], observed_in_both) =
                (bitmaps.map(|bitmap| read_u64_le(bitmap, 8 * index)), observed[0] & observed[1]);
            for (count, outcome_bits) in table.joint_counts.iter_mut().zip([!a & !b, a & !b, !a & b, a & b]) {
                *count += (outcome_bits & observed_in_both).count_ones();
            }
            for operand in 0..2 {
                table.marginal_counts[operand][0] +=
                    (observed[operand] & !observed_in_both & !set_bits[operand]).count_ones();
                table.marginal_counts[operand][1] +=
                    (observed[operand] & !observed_in_both & set_bits[operand]).count_ones();
                observed[operand] &= if is_censored[operand] { !set_bits[operand] } else { u64::MAX };
            }
        }
        table
    }
}

fn dot(a: [f64; 3], b: [f64; 3]) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

/// Solves the 3 × 3 system with rows p, q and r by Cramer's rule.
fn solve_linear_system([p, q, r]: Matrix, rhs: [f64; 3]) -> [f64; 3] {
    let cross =
        |a: [f64; 3], b: [f64; 3]| from_fn(|i| a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]);
    let columns: Matrix = [cross(q, r), cross(r, p), cross(p, q)];
    from_fn(|i| dot(columns.map(|column| column[i]), rhs) / dot(p, columns[0]))
}
