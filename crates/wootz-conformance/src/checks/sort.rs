//! Sorting.

use wootz_kernel::{DType, Kernel, Scalar, Shape, Sort};

use super::dtypes_where;
use crate::Trial;
use crate::case::Case;
use crate::draw::{Data, Draw, ODD_NANS, Placement, special_values};
use crate::trial::Standard;

/// What the rows hold.
#[derive(Clone, Copy)]
enum Pattern {
    Anything,
    /// A few values over and over.
    Ties,
    /// Elements that are equal but have other bits, so that even sorted values show their order.
    Twins,
    /// Neighbours, which differ in their lowest bits alone.
    Close,
    Ascending,
    Descending,
}

impl Pattern {
    fn any(draw: &mut Draw) -> Pattern {
        use Pattern::*;
        draw.pick(&[Anything, Anything, Anything, Ties, Ties, Twins, Twins, Close, Ascending, Descending])
    }

    fn values(self, draw: &mut Draw, dtype: DType, count: usize) -> Vec<Scalar> {
        let twins = [0.0, -0.0, f64::NAN, ODD_NANS[0], ODD_NANS[1], f64::INFINITY, f64::NEG_INFINITY];
        let twins = twins.map(Scalar::Float); // for integers, zero and both ends
        let choices = match self {
            Self::Twins => twins.to_vec(),
            Self::Ties => {
                let special = special_values(dtype);
                (0..draw.pick(&[1, 2, 5, 40])).map(|_| draw.pick(&special)).collect()
            }
            Self::Close => {
                let high = draw.rng.u64(..) & !0x3ff;
                (0..0x400).map(|low| Scalar::from_bytes(&(high | low).to_le_bytes(), dtype)).collect()
            }
            Self::Anything | Self::Ascending | Self::Descending => {
                let mut values = draw.values(Data::Anything, dtype, count);
                match self {
                    Self::Ascending => values.sort_by(|x, y| x.real().total_cmp(&y.real())),
                    Self::Descending => values.sort_by(|x, y| y.real().total_cmp(&x.real())),
                    _ => draw.sprinkle(&mut values, &twins, count / 16),
                }
                return values;
            }
        };
        (0..count).map(|_| draw.pick(&choices)).collect()
    }
}

/// A sort to draw.
#[derive(Clone, Copy)]
struct Recipe {
    dtype: DType,
    gives_places: bool,
    has_pivot: bool,
    /// Whether every array is dense.
    is_plain: bool,
}

impl Recipe {
    fn case(self, draw: &mut Draw, shape: &[usize]) -> Case {
        let Recipe { dtype, gives_places, has_pivot, is_plain } = self;
        let (mut stored, length) = (Shape::from(shape), shape[shape.len() - 1]);
        if !is_plain && draw.one_in(8) {
            stored[draw.rng.usize(..shape.len())] = 1;
        }
        let values = Pattern::any(draw).values(draw, dtype, stored.size());
        let [placement, output_placement] =
            if is_plain { [Placement::DENSE; 2] } else { [draw.placement(), draw.contiguous()] };
        let view = draw.arena.place(dtype, &stored, placement, &values);
        let input = if stored[..] == *shape { view } else { view.with_layout(view.layout.broadcast(shape)) };

        let (few, anywhere) = (draw.rng.usize(..length.min(70)), draw.rng.usize(..length));
        let pivot = has_pivot.then(|| draw.pick(&[0, length - 1, few, length - 1 - few, anywhere, anywhere]));
        let output =
            draw.arena.reserve(if gives_places { DType::U32 } else { dtype }, shape, output_placement);
        draw.finish(Kernel::Sort(Sort { input, gives_places, pivot, output }))
    }
}

/// Rows of a power of two, give or take one, or of any length up to that. They hold at most `size` elements in all.
fn rows(draw: &mut Draw, power: u32, size: usize) -> [usize; 2] {
    let (size, edge) = (draw.budget(size), 1 << power);
    let length = draw.long_length(edge);
    let length = draw.pick(&[edge - 1, edge, edge + 1, edge + 1, length]).clamp(1, size);
    [if draw.one_in(3) { 1 } else { draw.long_length(size / length) }, length]
}

/// Sorts of every dtype, to elements and to places, with any strides.
pub fn sorts(trial: &mut Trial) {
    let dtypes = dtypes_where(|dtype| dtype != DType::C64);
    trial.cases(2 * dtypes.len(), Standard::Reference, |draw| {
        let (dtype, gives_places) = (draw.in_step(&dtypes), draw.in_step(&[false, true]));
        let most = draw.pick(&[40, 700, 5000, 20_000]);
        let (length, rank) = (draw.length(draw.budget(most)), draw.pick(&[0, 1, 1, 2, 3]));
        let shape = draw.shape(rank, (draw.budget(30_000) / length).max(2)).followed_by(&[length]);
        Recipe { dtype, gives_places, has_pivot: false, is_plain: false }.case(draw, &shape)
    });
}

/// Dense rows of every length from 1 to over 100,000: many short ones, or a few long ones.
pub fn sorts_of_every_length(trial: &mut Trial) {
    let powers = [5, 12, 17, 0, 8, 14, 1, 10, 16, 3, 11, 6, 13, 2, 9, 15, 4, 7];
    trial.cases(2 * powers.len(), Standard::Reference, |draw| {
        let (power, gives_places) = (draw.in_turn(&powers), draw.rng.bool());
        let dtype = draw.pick(&[DType::F32, DType::F32, DType::BF16, DType::I64]);
        let shape = rows(draw, power, (3 << power).max(40_000));
        Recipe { dtype, gives_places, has_pivot: false, is_plain: true }.case(draw, &shape)
    });
}

/// Sorts around a pivot. Elements come in the order of their places, whatever the strides.
pub fn partitions(trial: &mut Trial) {
    for (count, standard) in [(18, Standard::Reference), (9, Standard::StepsFirstPlan)] {
        trial.cases(count, standard, |draw| {
            let power = draw.in_turn(&[3, 11, 17, 0, 6, 13, 5, 9, 15]);
            let dtype = draw.pick(&[DType::F32, DType::F32, DType::BF16, DType::I64, DType::U8]);
            let is_plain = standard == Standard::Reference;
            let (gives_places, shape) =
                (is_plain && draw.rng.bool(), rows(draw, power, (2 << power).max(20_000)));
            Recipe { dtype, gives_places, has_pivot: true, is_plain }.case(draw, &shape)
        });
    }
}
