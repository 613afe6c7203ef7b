//! A product as the planner sees it: all that may decide the order of its sums, and nothing else.

use wootz_kernel::{DType, Layout, Matmul, Quantization, QuantizedMatmul, View};

/// One operand as lines that run along `k`: the rows of `a`, or the columns of `b`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Side {
    /// How many there are.
    pub lines: usize,
    /// The step from one line to the next, and the step along a line.
    pub strides: [isize; 2],
    /// Whether every line of every matrix starts at an even offset.
    pub even: bool,
    /// How it is packed, if it is made of codes. Its strides then count weights.
    pub format: Option<Quantization>,
}

impl Side {
    fn new(layout: &Layout, line_axis: usize, depth_axis: usize) -> Side {
        // An axis of length 1 can count as dense.
        let strides = [line_axis, depth_axis]
            .map(|axis| if layout.shape[axis] == 1 { 1 } else { layout.strides[axis] });
        let steps_evenly = |(axis, (length, stride)): (usize, (usize, isize))| {
            axis == depth_axis || length == 1 || stride % 2 == 0
        };
        let even = layout.offset.is_multiple_of(2) && layout.axes().enumerate().all(steps_evenly);
        Side { lines: layout.shape[line_axis], strides, even, format: None }
    }

    /// The bytes that an element takes, on average, in a product of `dtype`.
    pub fn element_bytes(&self, dtype: DType) -> f64 {
        let size = dtype.size() as f64;
        self.format.map_or(size, |format| format.bits as f64 / 8.0 + 2.0 * size / format.group_size as f64)
    }

    /// Whether the elements of a line follow each other.
    pub fn is_dense_along(&self) -> bool {
        self.strides[1] == 1
    }

    /// Whether the lines' elements at one `k` follow each other.
    pub fn is_dense_across(&self) -> bool {
        self.strides[0] == 1
    }
}

/// `batch` products of a left side and a right side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Problem {
    /// `k`.
    pub depth: usize,
    /// The side that gives the rows of the result, and the side that gives its columns.
    pub sides: [Side; 2],
    /// The number of products.
    pub batch: usize,
    /// How many of the leading axes make up `batch`. The other batch axes have become rows of `a`.
    pub batch_axes: usize,
    /// The operands' dtype.
    pub dtype: DType,
}

impl Problem {
    /// Batch axes along which `b` repeats join the rows of `a` where strides allow, so `b` is read once.
    pub fn new(matmul: &Matmul) -> Problem {
        Problem::folding(&matmul.a, &matmul.b, |_| true)
    }

    /// The same, but only with the axes that `may_join`.
    pub fn folding(a: &View, b: &View, may_join: impl Fn(usize) -> bool) -> Problem {
        let (dtype, a, b) = (a.dtype, &a.layout, &b.layout);
        let mut axes = a.rank() - 2;
        let depth = a.shape[axes + 1];
        let (mut left, right) = (Side::new(a, axes, axes + 1), Side::new(b, axes + 1, axes));
        while let Some(axis) = axes.checked_sub(1) {
            let (length, stride) = (a.shape[axis], a.strides[axis]);
            if length > 1 {
                let follows = left.lines == 1 || stride == left.strides[0] * left.lines as isize;
                if b.strides[axis] != 0 || !follows || !may_join(axis) {
                    break;
                }
                left.strides[0] = stride / left.lines as isize;
                left.lines *= length;
            }
            axes = axis;
        }
        let batch = a.shape[..axes].iter().product();
        Problem { depth, sides: [left, right], batch, batch_axes: axes, dtype }
    }

    /// The problem whose right side is the packed weights of `product`.
    pub fn with_weights(mut self, product: &QuantizedMatmul) -> Problem {
        let lines = self.sides[1].lines;
        let strides = if product.is_transposed { [self.depth as isize, 1] } else { [1, lines as isize] };
        self.sides[1] = Side { lines, strides, even: false, format: Some(product.weights.format) };
        self
    }

    /// The format of the side that is packed, if one is.
    pub fn format(&self) -> Option<Quantization> {
        self.sides[0].format.or(self.sides[1].format)
    }

    /// The problem whose result is the transpose of this one's, if `swap` is set.
    pub fn swapped(mut self, swap: bool) -> Problem {
        if swap {
            self.sides.reverse();
        }
        self
    }

    /// The rows and columns of a result.
    pub fn shape(&self) -> [usize; 2] {
        self.sides.map(|side| side.lines)
    }
}
