//! Matrix products.

use wootz_kernel::{Addend, DType, Formula, Kernel, Matmul, Scalar, Shape, View};

use crate::Trial;
use crate::case::Case;
use crate::draw::{Data, Draw, Placement, Spacing};
use crate::reference::store;
use crate::trial::Standard;

/// Whether `a` and whether `b` is stored column by column.
pub type Transposes = [bool; 2];

/// Both operands are stored row by row.
pub const NN: Transposes = [false, false];
/// `b` is transposed, as a layer's weights are.
pub const NT: Transposes = [false, true];
/// `a` is transposed.
pub const TN: Transposes = [true, false];
/// Both are transposed.
pub const TT: Transposes = [true, true];

pub(super) const ALL_TRANSPOSES: [Transposes; 4] = [NN, NT, TN, TT];

/// A family of sizes that has plans or edges of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    /// Up to a few tiles each way.
    Tiles,
    /// One long side, which spans cache blocks.
    Long,
    /// A small output and a long sum, for split-K.
    Deep,
    /// Several batch axes, broadcast so that they cannot be collapsed.
    Batched,
    /// More matrices than a device has processors.
    Many,
    /// Several of the largest tiles each way, and more steps than a pipeline has stages.
    Large,
    /// One to a few rows or columns.
    Thin,
}

impl Family {
    /// The batch axes, and `[m, n, k]`.
    pub fn sizes(self, draw: &mut Draw) -> (Shape, [usize; 3]) {
        let none = Shape::default();
        let (batch, mut sizes) = match self {
            Self::Tiles => {
                (none, [draw.length(270), draw.length(270), draw.length(draw.budget(300).max(70))])
            }
            Self::Long => {
                let mut sizes = [draw.long_length(draw.budget(5000)), draw.length(40), draw.length(40)];
                draw.rng.shuffle(&mut sizes);
                (none, sizes)
            }
            Self::Deep => {
                let (batch, m, n) = (draw.pick(&[1, 1, 2]), draw.length(70), draw.length(70));
                let k = draw.long_length(draw.budget(300_000) / (batch * (m + n)).max(5));
                ([batch].into(), [m, n, k])
            }
            Self::Batched => {
                let batch: Shape = (0..draw.rng.usize(1..5)).map(|_| draw.pick(&[1, 2, 2, 3])).collect();
                let side = (draw.budget(60_000) / batch.size()).isqrt().min(140);
                (batch, [side; 3].map(|most| draw.length(most)))
            }
            Self::Many => {
                ([draw.long_length(draw.budget(600))].into(), [12, 20, 24].map(|most| draw.length(most)))
            }
            Self::Large => (none, [draw.budget(600), 600, 600].map(|most| draw.long_length(most))),
            Self::Thin => {
                let batch = draw.pick::<&[usize]>(&[&[], &[], &[], &[3], &[2, 3]]);
                let size = draw.pick(&[3000, 60_000, 400_000]) / batch.iter().product::<usize>();
                let matrix = draw.shape(2, draw.budget(size));
                let (few, k) = (draw.pick(&[1, 1, 1, 1, 2, 3, 4, 5, 8, 9]), matrix[1]);
                (batch.into(), if draw.one_in(3) { [matrix[0], few, k] } else { [few, matrix[0], k] })
            }
        };
        if draw.one_in(4) && self != Self::Thin {
            sizes = sizes.map(|length| length.next_multiple_of(8)); // dense rows are then aligned
        }
        (batch, sizes)
    }
}

/// A product to draw.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub dtype: DType,
    pub transposes: Transposes,
    pub family: Family,
    pub data: Data,
}

impl Recipe {
    fn any_data(draw: &mut Draw, dtype: DType, transposes: Transposes, family: Family) -> Recipe {
        Recipe { dtype, transposes, family, data: draw.pick(&[Data::Whole, Data::Whole, Data::Fractions]) }
    }

    fn operand(self, draw: &mut Draw, stored: &[usize], shape: &[usize], placement: Placement) -> View {
        let view = draw.placed(self.data, self.dtype, stored, placement);
        if stored == shape { view } else { view.with_layout(view.layout.broadcast(shape)) }
    }

    /// The product with no epilogue and no outputs yet, and the shape of those.
    pub(super) fn draw(self, draw: &mut Draw) -> (Matmul, Shape) {
        use Spacing::*;
        let (batch, [m, n, k]) = self.family.sizes(draw);
        let is_awkward = draw.one_in(3);
        let [a, b] =
            [([m, k], self.transposes[0]), ([k, n], self.transposes[1])].map(|(matrix, transposed)| {
                let shape = batch.followed_by(&matrix);
                let mut stored = shape.clone();
                for (axis, length) in stored.iter_mut().enumerate() {
                    let is_batch = axis < batch.len();
                    if is_batch && draw.one_in(3) || is_awkward && self.data == Data::Whole && draw.one_in(10)
                    {
                        *length = 1;
                    }
                }
                let spacings: &[_] = if is_awkward {
                    &[Dense, Shifted, Ragged, Wild, Wild]
                } else {
                    &[Dense, Aligned, Aligned]
                };
                let placement = Placement { spacing: draw.pick(spacings), transposed };
                self.operand(draw, &stored, &shape, placement)
            });

        let shape = batch.followed_by(&[m, n]);
        let factors = if self.data == Data::Whole { [1.0, 0.5, -1.5, 2.0] } else { [1.0, 0.3, -1.7, 2.0] };
        let alpha = if self.dtype.is_inexact() && draw.one_in(3) { draw.pick(&factors) } else { 1.0 };
        let addend = (self.dtype.is_inexact() && draw.one_in(3))
            .then(|| Addend { c: draw.array(self.data, self.dtype, &shape), beta: draw.pick(&factors) });
        let epilogue = Formula::product(self.dtype);
        (Matmul { a, b, alpha, addend, allow_tf32: false, epilogue, outputs: Vec::new() }, shape)
    }

    fn plain_case(self, draw: &mut Draw, allow_tf32: bool) -> Case {
        let (matmul, shape) = self.draw(draw);
        let ([m, n, k], mut period) = (matmul.sizes(), None);
        if self.data == Data::Fractions && matmul.addend.is_none() && shape.size() == m * n && m > 3 {
            // Three rows over and over, so that equal rows fall on every place in a tile.
            let rows = draw.values(self.data, self.dtype, 3 * k);
            store(&matmul.a, &mut draw.arena.buffers[matmul.a.buffer], rows.into_iter().cycle());
            period = Some(3 * n);
        } else if self.dtype.is_float() && draw.one_in(8) {
            // A NaN must reach its own row or column, and no other.
            let operand = draw.pick(&[&matmul.a, &matmul.b]);
            let position = draw.rng.usize(..operand.layout.size());
            draw.arena.overwrite(operand, position, Scalar::Float(f64::NAN));
        }
        let outputs = vec![draw.output(self.dtype, &shape)];
        Case { period, ..draw.finish(Kernel::Matmul(Matmul { allow_tf32, outputs, ..matmul })) }
    }
}

fn each_family(trial: &mut Trial, dtypes: &[DType], transposes: &[Transposes], allow_tf32: bool) {
    use Family::*;
    for (family, count) in [(Tiles, 12), (Long, 3), (Deep, 3), (Batched, 5), (Many, 1), (Large, 1)] {
        trial.cases(count, Standard::Reference, |draw| {
            let (dtype, transposes) = (draw.in_turn(dtypes), draw.in_turn(transposes));
            Recipe::any_data(draw, dtype, transposes, family).plain_case(draw, allow_tf32)
        });
    }
    // A short sum of fractions shows any bits that operands or partial sums lose on the way.
    trial.cases(2, Standard::Reference, |draw| {
        let (dtype, transposes) = (draw.in_turn(dtypes), draw.in_turn(transposes));
        Recipe { dtype, transposes, family: Tiles, data: Data::Fractions }.plain_case(draw, allow_tf32)
    });
}

/// Products of these dtypes and layouts: tiled, long, deep and batched, some with `alpha`, `beta` and `c`.
pub fn products(trial: &mut Trial, dtypes: &[DType], transposes: &[Transposes]) {
    each_family(trial, dtypes, transposes, false);
}

/// `float32` products that may round their operands to TF32.
pub fn tf32_products(trial: &mut Trial) {
    each_family(trial, &[DType::F32], &ALL_TRANSPOSES, true);
}

/// Products with one to a few rows or columns, in every layout.
pub fn thin_products(trial: &mut Trial, dtypes: &[DType]) {
    trial.cases(36, Standard::Reference, |draw| {
        let (dtype, transposes) = (draw.in_turn(dtypes), draw.in_turn(&ALL_TRANSPOSES));
        Recipe::any_data(draw, dtype, transposes, Family::Thin).plain_case(draw, false)
    });
}
