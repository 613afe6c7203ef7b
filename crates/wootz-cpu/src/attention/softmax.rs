//! The vector loops between the products.

use std::hint::select_unpredictable as select;

use num_traits::Float;
use wootz_kernel::Attended;

use super::panel::WAYS;
use crate::expr::math;
use crate::kernels::fold_row;
use crate::number::Number;
use crate::simd::{AnySimd, Baseline, Target, with_simd};

/// A type that scores are kept in.
pub trait Real: Number + Float {
    /// [`Attended::MASKED`].
    const MASKED: Self;

    /// `eˣ`.
    fn power<S: Target>(self) -> Self;

    /// Its loops for an instruction set.
    fn loops(simd: AnySimd) -> Box<dyn Loops<Self>>;
}

impl Real for f32 {
    const MASKED: f32 = Attended::MASKED as f32;

    #[inline(always)]
    fn power<S: Target>(self) -> f32 {
        math::exp::<S>(self)
    }

    fn loops(simd: AnySimd) -> Box<dyn Loops<f32>> {
        with_simd!(simd, simd => Box::new(simd))
    }
}

impl Real for f64 {
    const MASKED: f64 = Attended::MASKED;

    fn power<S: Target>(self) -> f64 {
        self.exp()
    }

    fn loops(_: AnySimd) -> Box<dyn Loops<f64>> {
        Box::new(Baseline)
    }
}

/// Attention to the keys so far. For each query, `totals` and `sums` are of `exp(score - maximum)`.
pub struct Running<'a, T> {
    /// The greatest score of each query.
    pub maxima: &'a mut [T],
    /// The sum of its weights.
    pub totals: &'a mut [T],
    /// The weighted sum of values: a row or a column for each query.
    pub sums: &'a mut [T],
}

impl<'a, T: Real> Running<'a, T> {
    /// The elements that hold it.
    pub fn size(queries: usize, width: usize) -> usize {
        queries * (width + 2)
    }

    /// The one at the start of `memory`.
    pub fn at(memory: &'a mut [T], queries: usize, width: usize) -> Self {
        let (maxima, rest) = memory[..Self::size(queries, width)].split_at_mut(queries);
        let (totals, sums) = rest.split_at_mut(queries);
        Running { maxima, totals, sums }
    }

    /// Forgets all keys. The maxima stay finite, since −∞ could not be subtracted from itself.
    pub fn clear(&mut self) {
        self.maxima.fill(T::min_value());
        self.totals.fill(T::zero());
        self.sums.fill(T::zero());
    }

    /// Takes in other keys. The sums of both are in rows.
    pub fn merge(&mut self, other: &Running<T>) {
        let width = self.sums.len() / self.maxima.len();
        let rows = self.sums.chunks_exact_mut(width).zip(other.sums.chunks_exact(width));
        for (query, (sums, others)) in rows.enumerate() {
            let maximum = greater(self.maxima[query], other.maxima[query]);
            let [own, theirs] = [self.maxima[query], other.maxima[query]].map(|old| (old - maximum).exp());
            self.maxima[query] = maximum;
            self.totals[query] = own * self.totals[query] + theirs * other.totals[query];
            sums.iter_mut().zip(others).for_each(|(sum, &other)| *sum = own * *sum + theirs * other);
        }
    }
}

/// The loops for one type and instruction set. Where queries are columns, they are padded to [`WAYS`].
pub trait Loops<T>: Sync {
    /// Turns a boolean mask into 0 and −∞.
    fn spell_mask(&self, keeps: &[u8], terms: &mut [T]);

    /// Adds a mask to scores.
    fn add_mask(&self, terms: &[T], scores: &mut [T]);

    /// Turns scores, a column for each query, into weights, and rescales `running` to the new maxima.
    fn weigh_columns(&self, scores: &mut [T], running: &mut Running<T>);

    /// The same, with a row for each query.
    fn weigh_rows(&self, scores: &mut [T], running: &mut Running<T>);

    /// Turns scores into weights, and `pulls`, the weights' cotangents, into the scores' cotangents. `known`
    /// holds the queries' maxima, the reciprocals of their totals, and their row sums.
    fn differentiate(&self, scores: &mut [T], pulls: &mut [T], known: [&[T]; 3]);
}

impl<S: Target, T: Real> Loops<T> for S {
    fn spell_mask(&self, keeps: &[u8], terms: &mut [T]) {
        self.run(
            #[inline(always)]
            move || {
                for (term, &keep) in terms.iter_mut().zip(keeps) {
                    *term = select(keep == 0, T::neg_infinity(), T::zero());
                }
            },
        );
    }

    fn add_mask(&self, terms: &[T], scores: &mut [T]) {
        self.run(
            #[inline(always)]
            move || {
                for (score, &term) in scores.iter_mut().zip(terms) {
                    let sum = *score + term;
                    *score = select((term == T::neg_infinity()) | (sum < T::MASKED), T::MASKED, sum);
                }
            },
        );
    }

    fn weigh_columns(&self, scores: &mut [T], running: &mut Running<T>) {
        self.run(
            #[inline(always)]
            move || {
                let (maxima, totals) = (vectors(running.maxima), vectors(running.totals));
                let (scores, sums, across) = (vectors(scores), vectors(running.sums), maxima.len());
                for column in 0..across {
                    let (old, mut maximum) = (maxima[column], maxima[column]);
                    for row in scores.chunks_exact(across) {
                        let scores = row[column];
                        maximum = each(
                            #[inline(always)]
                            |way| greater(scores[way], maximum[way]),
                        );
                    }
                    let mut total = [T::zero(); WAYS];
                    for row in scores.chunks_exact_mut(across) {
                        let scores = row[column];
                        let weights = each(
                            #[inline(always)]
                            |way| (scores[way] - maximum[way]).power::<S>(),
                        );
                        total = each(
                            #[inline(always)]
                            |way| total[way] + weights[way],
                        );
                        row[column] = weights;
                    }
                    let (decay, before) = (
                        each(
                            #[inline(always)]
                            |way| (old[way] - maximum[way]).power::<S>(),
                        ),
                        totals[column],
                    );
                    maxima[column] = maximum;
                    totals[column] = each(
                        #[inline(always)]
                        |way| before[way] * decay[way] + total[way],
                    );
                    for row in sums.chunks_exact_mut(across) {
                        let sums = row[column];
                        row[column] = each(
                            #[inline(always)]
                            |way| sums[way] * decay[way],
                        );
                    }
                }
            },
        );
    }

    fn weigh_rows(&self, scores: &mut [T], running: &mut Running<T>) {
        self.run(
            #[inline(always)]
            move || {
                let queries = running.maxima.len();
                let (keys, width) = (scores.len() / queries, running.sums.len() / queries);
                let rows = scores.chunks_exact_mut(keys).zip(running.sums.chunks_exact_mut(width));
                for (query, (scores, sums)) in rows.enumerate() {
                    let maximum = greater(fold_row(scores, |score| score, greater), running.maxima[query]);
                    for score in &mut *scores {
                        *score = (*score - maximum).power::<S>();
                    }
                    let decay = (running.maxima[query] - maximum).power::<S>();
                    running.maxima[query] = maximum;
                    running.totals[query] =
                        running.totals[query] * decay + fold_row(scores, |weight| weight, T::plus);
                    sums.iter_mut().for_each(|sum| *sum = *sum * decay);
                }
            },
        );
    }

    fn differentiate(&self, scores: &mut [T], pulls: &mut [T], known: [&[T]; 3]) {
        self.run(
            #[inline(always)]
            move || {
                let (scores, pulls, across) = (vectors(scores), vectors(pulls), known[0].len() / WAYS);
                for column in 0..across {
                    let [maximum, share, row_sum] = known.map(|known| known.as_chunks::<WAYS>().0[column]);
                    for rows in scores.chunks_exact_mut(across).zip(pulls.chunks_exact_mut(across)) {
                        let (scores, pulls) = (rows.0[column], rows.1[column]);
                        let weights = each(
                            #[inline(always)]
                            |way| (scores[way] - maximum[way]).power::<S>() * share[way],
                        );
                        let slopes = each(
                            #[inline(always)]
                            |way| weights[way] * (pulls[way] - row_sum[way]),
                        );
                        rows.0[column] = weights;
                        rows.1[column] = each(
                            #[inline(always)]
                            |way| select(scores[way] == T::MASKED, T::zero(), slopes[way]),
                        );
                    }
                }
            },
        );
    }
}

/// A NaN need not win: it reaches the total through its own weight.
#[inline(always)]
fn greater<T: Real>(x: T, y: T) -> T {
    select(x > y, x, y)
}

#[inline(always)]
fn vectors<T>(elements: &mut [T]) -> &mut [[T; WAYS]] {
    elements.as_chunks_mut().0
}

/// As `array::from_fn`, but sure to be inlined, and so compiled with the caller's instructions.
#[inline(always)]
fn each<T: Real>(element: impl Fn(usize) -> T) -> [T; WAYS] {
    let mut vector = [T::zero(); WAYS];
    for (way, slot) in vector.iter_mut().enumerate() {
        *slot = element(way);
    }
    vector
}
