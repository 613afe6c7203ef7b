//! What the host can tell of a gathered product without reading its indices.

use smallvec::smallvec;
use wootz_kernel::Indices;

use super::super::cost;
use super::super::product::{Matrix, Product};
use crate::Gpu;

/// How often L2 has lost a matrix that comes up again.
const REREADING: f64 = 0.5;

#[derive(Clone, Copy, Hash)]
pub struct Gathering {
    pub positions: usize,
    /// How many matrices each operand has.
    pub lengths: [usize; 2],
    is_sorted: bool,
    picks_a: bool,
}

impl Gathering {
    /// The batch axis of `product` counts positions. An operand's stride along it becomes that between its matrices.
    pub fn new(product: &mut Product, indices: [Option<&Indices>; 2], is_sorted: bool) -> Gathering {
        let positions = product.batch.size();
        let mut lengths = [positions; 2];
        for ((matrix, indices), length) in
            [&mut product.a, &mut product.b].into_iter().zip(indices).zip(&mut lengths)
        {
            if let Some(Indices { bounds, step, .. }) = indices {
                *length = bounds.last() + 1;
                matrix.batch_strides = smallvec![if *length == 1 { 0 } else { *step }];
            }
        }
        Gathering { positions, lengths, is_sorted, picks_a: indices[0].is_some() }
    }

    /// How many different matrices of a side random indices would pick.
    fn picked(self, side: usize) -> f64 {
        let (length, positions) = (self.lengths[side] as f64, self.positions as f64);
        if side == 0 && !self.picks_a {
            return positions;
        }
        (length * -(positions * (-1.0 / length).ln_1p()).exp_m1()).clamp(1.0, positions)
    }

    pub fn runs(self) -> usize {
        if self.is_sorted || self.lengths[1] == 1 { self.picked(1).round() as usize } else { self.positions }
    }

    pub fn has_runs(self) -> bool {
        self.runs() < self.positions
    }

    /// The time to read the operands and write the output, if L2 serves those that follow each other.
    /// An element of `b` takes `b_size` bytes.
    pub fn memory(self, product: &Product, b_size: f64, gpu: &Gpu) -> f64 {
        let [m, n, k] = product.sizes().map(|x| x as f64);
        let of_b = self.picked(1) + (self.runs() as f64 - self.picked(1)).max(0.0) * REREADING;
        let others = self.picked(0) * m * k + self.positions as f64 * m * n;
        cost::of_bytes(others * product.dtype.size() as f64 + of_b * k * n * b_size, gpu)
    }

    /// The rows of all positions as one matrix, if they are evenly spaced.
    pub fn tall(self, product: &Product) -> Option<Product> {
        let (a, rows) = (&product.a, product.a.rows * self.positions);
        let row_stride = if a.rows == 1 { a.batch_strides[0] } else { a.row_stride };
        let is_even = a.batch_strides[0] == row_stride * a.rows as isize && rows <= 1 << 30;
        let a = Matrix { rows, row_stride, batch_strides: smallvec![0], ..*a };
        (is_even && !self.picks_a).then(|| Product { a, batch: [1].into(), ..product.clone() })
    }

    /// `product` with a batch axis that counts the matrices of one side.
    pub fn list(self, product: &Product, side: usize) -> Product {
        Product { batch: [self.lengths[side]].into(), ..product.clone() }
    }
}
