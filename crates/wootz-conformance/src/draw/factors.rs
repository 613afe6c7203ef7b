//! The operands of a product that leaves work out, with NaN or infinity wherever it must not look.

use wootz_kernel::{DType, Factors, Layout, Scalar, Shape, View};

use super::{Data, Draw, Placement, Spacing};

/// What spoils any sum that it gets into, even when it is multiplied by zero.
pub const SPOILERS: [f64; 4] = [f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

/// Such operands to draw.
#[derive(Clone, Copy)]
pub struct FactorRecipe {
    pub dtype: DType,
    pub data: Data,
    /// Whether `a` and whether `b` is stored column by column.
    transposes: [bool; 2],
    /// Whether the arrays may lie anyhow. If not, the rows of the operands are aligned, as fast paths need.
    pub is_awkward: bool,
}

impl FactorRecipe {
    /// Goes through the four layouts from case to case, and through the dtypes in step with them.
    pub fn new(draw: &mut Draw, dtypes: &[DType]) -> FactorRecipe {
        FactorRecipe {
            dtype: draw.in_step(dtypes),
            data: draw.pick(&[Data::Whole, Data::Whole, Data::Whole, Data::Fractions]),
            transposes: draw.in_step(&[[false, true], [false, false], [true, false], [true, true]]),
            is_awkward: draw.one_in(4),
        }
    }

    /// The input of a linear layer, which is seldom stored column by column.
    pub fn of_layer(draw: &mut Draw, dtype: DType, data: Data) -> FactorRecipe {
        let is_awkward = draw.one_in(3);
        FactorRecipe { dtype, data, transposes: [is_awkward && draw.one_in(3), true], is_awkward }
    }

    /// `[m, n, k]`, now and then rounded up so that dense rows are aligned. A thin side stays as it is.
    pub fn rounded(self, draw: &mut Draw, sizes: [usize; 3]) -> [usize; 3] {
        let multiple = if self.is_awkward { 1 } else { draw.pick(&[1, 1, 8, 64]) };
        sizes.map(|length| if length > 16 { length.next_multiple_of(multiple) } else { length })
    }

    /// Operand 0 or 1 with these elements.
    pub fn place(self, draw: &mut Draw, operand: usize, shape: &[usize], values: &[Scalar]) -> View {
        use Spacing::*;
        let transposed = self.transposes[operand];
        let row = shape[shape.len() - 1 - usize::from(transposed)];
        let spacings: &[_] = match self.is_awkward {
            true => &[Dense, Shifted, Ragged, Wild, Wild],
            false if row == 1 => &[Dense],
            false if row.is_multiple_of(8) => &[Dense, Dense, Aligned],
            false => &[Aligned],
        };
        let placement = Placement { spacing: draw.pick(spacings), transposed };
        draw.arena.place(self.dtype, shape, placement, values)
    }

    /// Operand 0 or 1, broadcast from the batch axes `stored`. An element is spoilt unless some matrix of the batch
    /// uses it, which `is_used` tells from the position, the row and the column.
    pub fn operand(
        self,
        draw: &mut Draw,
        operand: usize,
        [stored, batch]: [&Shape; 2],
        [rows, columns]: [usize; 2],
        is_used: impl Fn(usize, usize, usize) -> bool,
    ) -> View {
        let (shape, size) = (stored.followed_by(&[rows, columns]), rows * columns);
        let good = draw.values(self.data, self.dtype, shape.size());
        let mut values = vec![Scalar::Float(draw.pick(&SPOILERS)); shape.size()];
        let matrices = Layout::contiguous(stored).broadcast(batch);
        for position in 0..batch.size() {
            let start = matrices.offset_of(position) * size;
            for i in (0..size).filter(|i| is_used(position, i / columns, i % columns)) {
                values[start + i] = good[start + i];
            }
        }
        let view = self.place(draw, operand, &shape, &values);
        if stored == batch {
            return view;
        }
        view.with_layout(view.layout.broadcast(&batch.followed_by(&[rows, columns])))
    }

    pub fn factors(self, draw: &mut Draw, a: View, b: View) -> Factors {
        let (mut shape, last) = (a.layout.shape.clone(), a.layout.rank() - 1);
        shape[last] = b.layout.shape[last];
        let placement = if self.is_awkward { draw.contiguous() } else { Placement::DENSE };
        let output = draw.arena.reserve(self.dtype, &shape, placement);
        Factors { a, b, allow_tf32: self.dtype == DType::F32 && draw.one_in(4), output }
    }
}
