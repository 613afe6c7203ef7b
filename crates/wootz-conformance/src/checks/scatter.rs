//! Scatter.

use wootz_kernel::{DType, Kernel, Layout, Scalar, Scatter, ScatterOp, Shape, View};

use super::dtypes_where;
use crate::Trial;
use crate::case::Case;
use crate::draw::{Data, Draw, Flaw, INDEX_DTYPES, IndexRecipe, ODD_NANS, Placement, Site, Spread};
use crate::trial::Standard;

/// The most targets, the most updates, and the elements of a row.
type Sizes = [usize; 3];

/// From histograms to sparse updates of a large array, with enough updates for several levels of partial results.
const SIZES: [Sizes; 12] = [
    [1, 150_000, 1],
    [256, 300_000, 1],
    [5000, 70_000, 1],
    [400_000, 40_000, 1],
    [300_000, 200, 1],
    [20, 30, 1],
    [7, 40_000, 3],
    [3000, 20_000, 8],
    [600, 5000, 64],
    [40, 1500, 130],
    [300, 60, 768],
    [12, 70, 4100],
];

/// A scatter to draw.
#[derive(Clone, Copy)]
struct Recipe {
    op: ScatterOp,
    dtype: DType,
    /// What is summed.
    data: Data,
    /// Whether every array is dense.
    is_plain: bool,
}

impl Recipe {
    fn plain(op: ScatterOp, dtype: DType) -> Recipe {
        Recipe { op, dtype, data: Data::Whole, is_plain: true }
    }

    /// Updates on which a mistake shows, and whose result is the same in any grouping, up to rounding.
    fn update_values(self, draw: &mut Draw, count: usize) -> Vec<Scalar> {
        let Recipe { op, dtype, data, .. } = self;
        let mut values = match op {
            ScatterOp::Set => return draw.values(Data::Anything, dtype, count),
            // A total that is kept in a half type stops growing.
            ScatterOp::Sum if dtype.is_half() && data == Data::Whole && draw.rng.bool() => {
                vec![Scalar::Float(1.0); count]
            }
            ScatterOp::Sum => draw.values(data, dtype, count),
            // Even factors would soon wrap the product to zero.
            ScatterOp::Prod if dtype.is_integer() => {
                (0..count).map(|_| Scalar::Int((draw.rng.u64(..) | 1).into())).collect()
            }
            ScatterOp::Prod => (0..count).map(|_| factor(draw, dtype)).collect(),
            ScatterOp::Max | ScatterOp::Min => draw.values(Data::Fractions, dtype, count),
        };
        if dtype.is_float() && draw.one_in(3) {
            let special = [ODD_NANS[0], ODD_NANS[1], f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];
            draw.sprinkle(&mut values, &special.map(Scalar::Float), 4);
        }
        values
    }

    fn updates(self, draw: &mut Draw, shape: &Shape) -> View {
        // One factor over and over would overflow, and one fraction has roundings that are far from random.
        let may_repeat = self.op != ScatterOp::Prod && self.data == Data::Whole;
        if may_repeat && draw.one_in(if self.is_plain { 8 } else { 3 }) {
            let stored: Shape = shape.iter().map(|&length| draw.pick(&[1, 1, length])).collect();
            let values = self.update_values(draw, stored.size());
            let view = self.place(draw, &stored, &values);
            return view.with_layout(view.layout.broadcast(shape));
        }
        let values = self.update_values(draw, shape.size());
        self.place(draw, shape, &values)
    }

    fn place(self, draw: &mut Draw, shape: &[usize], values: &[Scalar]) -> View {
        let placement = if self.is_plain { Placement::DENSE } else { draw.placement() };
        draw.arena.place(self.dtype, shape, placement, values)
    }

    /// The source and the output.
    fn target(self, draw: &mut Draw, rows: usize, row: &[usize]) -> [View; 2] {
        let matrix = [rows, row.iter().product()];
        let placement = if self.is_plain { Placement::DENSE } else { draw.contiguous() };
        let data = if self.op == ScatterOp::Sum { self.data } else { Data::Fractions };
        let mut old = draw.values(data, self.dtype, rows * matrix[1]);
        if self.dtype.is_float() && old.len() > 20 {
            // Adding a zero to a row that no update reaches would change these.
            draw.sprinkle(&mut old, &[-0.0, ODD_NANS[0], ODD_NANS[1]].map(Scalar::Float), 4);
        }
        if draw.rng.bool() {
            let output = draw.arena.place(self.dtype, &matrix, placement, &old);
            return [output.clone(), output];
        }
        let shape = Shape::from([rows]).followed_by(row);
        let source = match draw.rng.usize(..4) {
            0 => {
                let one = self.place(draw, &[], &old[old.len() / 2..]);
                one.with_layout(one.layout.broadcast(&shape))
            }
            1 if !self.is_plain => draw.array(data, self.dtype, &[matrix[1], rows]),
            _ => self.place(draw, &shape, &old),
        };
        [source, draw.arena.reserve(self.dtype, &matrix, placement)]
    }

    fn case(
        self,
        draw: &mut Draw,
        site: &Site,
        row: &[usize],
        indices: impl FnMut(&mut Draw) -> IndexRecipe,
    ) -> Case {
        let table = if !self.is_plain && draw.one_in(4) {
            let placement = draw.placement();
            draw.arena.layout(&site.table, placement, 1)
        } else {
            Layout::contiguous(&site.table)
        };
        let (rows, indices) = site.index(draw, &table, indices);
        let updates = self.updates(draw, &site.shape.followed_by(row));
        let [source, output] = self.target(draw, table.span().end, row);
        draw.finish(Kernel::Scatter(Scatter { op: self.op, source, rows, indices, updates, output }))
    }

    /// Rows by one dense index array.
    fn sized_case(self, draw: &mut Draw, [targets, updates, width]: Sizes, spread: Spread) -> Case {
        let [targets, updates] = [targets, updates].map(|most| draw.long_length(draw.budget(most)));
        self.case(draw, &Site::rows(targets, updates, &[]), &[width], |_| IndexRecipe::plain(spread))
    }

    fn any_case(self, draw: &mut Draw, size: usize, is_flawed: bool) -> Case {
        let (arrays, row_rank) = (draw.pick(&[1, 1, 2, 2, 3, 4]), draw.pick(&[0, 0, 1, 1, 2]));
        let row = draw.shape(row_rank, 150);
        let site = Site::any(draw, arrays, &[], (draw.budget(size) / row.size()).max(4));
        self.case(draw, &site, &row, |draw| IndexRecipe::any(draw, is_flawed))
    }
}

/// So close to the unit circle that no product of them leaves the range of `float32`.
fn factor(draw: &mut Draw, dtype: DType) -> Scalar {
    let x = draw.pick(&[1.0, -1.0]) * draw.pick(&[1.0, 1.0, 65.0 / 64.0, 63.0 / 64.0]);
    if dtype == DType::C64 && draw.rng.bool() { Scalar::Complex(0.0, x) } else { Scalar::Float(x) }
}

fn takes(op: ScatterOp, dtype: DType) -> bool {
    match op {
        ScatterOp::Set => true,
        ScatterOp::Sum | ScatterOp::Prod => dtype != DType::Bool,
        ScatterOp::Max | ScatterOp::Min => dtype != DType::C64,
    }
}

/// These scatters of every dtype, by one to four index arrays, with any strides, windows and bad indices.
pub fn scatters(trial: &mut Trial, ops: &[ScatterOp]) {
    let dtypes = dtypes_where(|dtype| ops.iter().any(|&op| takes(op, dtype)));
    for (count, size, is_flawed) in [(14, 8000, false), (2, 150_000, false), (3, 8000, true)] {
        trial.cases(count, Standard::Reference, |draw| {
            let dtype = draw.in_step(&dtypes);
            let ops: Vec<_> = ops.iter().copied().filter(|&op| takes(op, dtype)).collect();
            let data = draw.pick(&[Data::Whole, Data::Whole, Data::Fractions]);
            let recipe = Recipe { op: draw.in_step(&ops), dtype, data, is_plain: false };
            recipe.any_case(draw, size, is_flawed)
        });
    }
}

/// Dense scatters of every proportion, with indices from uniform to all alike.
pub fn row_scatters(trial: &mut Trial, kinds: &[(ScatterOp, DType)]) {
    trial.cases(SIZES.len() * 3, Standard::Reference, |draw| {
        let (spread, sizes) = (draw.in_step(&Spread::ALL), draw.in_turn(&SIZES));
        let (op, dtype) = draw.pick(kinds);
        Recipe::plain(op, dtype).sized_case(draw, sizes, spread)
    });
    trial.cases(2, Standard::Reference, |draw| {
        let ((op, dtype), most) = (kinds[0], draw.budget(3000));
        let site = Site::along_lines(draw.rng.usize(2..70), draw.length(most), draw.length(most));
        Recipe::plain(op, dtype).case(draw, &site, &[], |_| IndexRecipe::plain(Spread::Uniform))
    });
}

/// Each way for an index of each dtype to be bad.
pub fn flawed_scatters(trial: &mut Trial) {
    trial.cases(32, Standard::Reference, |draw| {
        let (dtype, flaw) = (draw.in_turn(&INDEX_DTYPES), Some(draw.in_turn(&Flaw::ALL)));
        let (op, width) = if dtype.size() == 4 { (ScatterOp::Set, 8) } else { (ScatterOp::Sum, 1) };
        let count = draw.pick(&[50, 3000, draw.budget(40_000)]);
        let targets = if dtype.size() < 4 { 100 } else { draw.pick(&[100, 20_000]) };
        let site = Site::rows(draw.long_length(targets), draw.long_length(count), &[]);
        let indices = IndexRecipe { dtype, flaw, ..IndexRecipe::plain(Spread::Uniform) };
        Recipe::plain(op, DType::F32).case(draw, &site, &[width], |_| indices)
    });
}

/// Neither strides, nor alignment, nor working in place changes the bits of a sum.
pub fn scatter_orders(trial: &mut Trial) {
    let recipe = Recipe { op: ScatterOp::Sum, dtype: DType::F32, data: Data::Fractions, is_plain: false };
    trial.cases(SIZES.len(), Standard::StepsFirstPlan, |draw| {
        let ([targets, updates, width], spread) = (draw.in_turn(&SIZES), draw.pick(&Spread::ALL));
        recipe.sized_case(draw, [targets.div_ceil(2), updates / 2, width], spread)
    });
    trial.cases(4, Standard::StepsFirstPlan, |draw| {
        Recipe { op: draw.in_step(&[ScatterOp::Sum, ScatterOp::Prod]), ..recipe }
            .any_case(draw, 20_000, false)
    });
}
