//! The Walsh-Hadamard transform.
//!
//! Its matrix is a Kronecker product of small ones. So a vector is seen as a block with an axis for each of them,
//! and multiplied along one axis after another: two products for 4096 elements, where butterflies take twelve passes.

use crate::{Array, DType, Error, Result};

const OP: &str = "hadamard_transform";

/// The logarithm of the largest factor. A larger one would save a pass, but cost more in arithmetic.
const MOST_BITS: u32 = 6;

/// Whether the entry of a matrix at a row and a column is -1, rather than 1.
type IsNegative = fn(usize, usize) -> bool;

impl Array {
    /// Each vector along the last axis times a Hadamard matrix and `scale`, which by default keeps its norm.
    ///
    /// The length is 1, 12, 20 or 28 times a power of two. Half types compute in `float32`, and whatever is not a
    /// real floating-point number is cast to that.
    ///
    /// ```
    /// # use wootz::*;
    /// let x = arange(1, 5, 1, DType::F32)?;
    /// assert_eq!(x.hadamard_transform(None)?.to_vec::<f32>()?, [5.0, -1.0, -2.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn hadamard_transform(&self, scale: Option<f64>) -> Result<Array> {
        if self.size() == 0 {
            return Err(Error::invalid(OP, "needs an array that is not empty"));
        }
        let length = self.shape().last().copied().unwrap_or(1);
        let dtype = if self.dtype().is_float() { self.dtype() } else { DType::F32 };
        let (mut x, mut inner) = (self.astype(dtype.widened())?, length);
        for (order, is_negative) in factors(length)? {
            let sign = |place| if is_negative(place / order, place % order) { -1f32 } else { 1.0 };
            let matrix =
                Array::from_slice(&(0..order * order).map(sign).collect::<Vec<_>>(), &[order, order])?;
            inner /= order;
            let outer = x.size() / (order * inner);
            x = match inner {
                1 => x.reshape(&[outer, order])?.matmul(&matrix.t()?)?,
                _ => matrix.matmul(&x.reshape(&[outer, order, inner])?)?,
            };
        }
        x.mul(scale.unwrap_or((length as f64).sqrt().recip()))?.astype(dtype)?.reshape(self.shape())
    }
}

/// The order and the entries of each factor, outermost first.
fn factors(length: usize) -> Result<Vec<(usize, IsNegative)>> {
    let mut factors: Vec<(usize, IsNegative)> = match (length >> length.trailing_zeros(), length % 4) {
        (1, _) => vec![],
        (3, 0) => vec![(12, paley)],
        (5, 0) => vec![(20, |row, column| williamson(["+----", "+----", "++--+", "+-++-"], row, column))],
        (7, 0) => {
            vec![(28, |row, column| williamson(["+------", "++----+", "+-+--+-", "+--++--"], row, column))]
        }
        _ => {
            let reason = format!("needs a length of 1, 12, 20 or 28 times a power of two, not {length}");
            return Err(Error::invalid(OP, reason));
        }
    };
    let bits = (length / factors.first().map_or(1, |&(order, _)| order)).ilog2();
    let count = bits.div_ceil(MOST_BITS);
    factors.extend((0..count).map(|factor| (1 << ((bits + factor) / count), sylvester as IsNegative)));
    Ok(factors)
}

/// For powers of two.
fn sylvester(row: usize, column: usize) -> bool {
    (row & column).count_ones() % 2 == 1
}

/// Paley's second construction, of order 12: blocks of 2 × 2, whose signs tell the squares modulo 5.
fn paley(row: usize, column: usize) -> bool {
    let (i, j) = (row / 2, column / 2);
    if i == j {
        return (row | column) % 2 == 1;
    }
    sylvester(row % 2, column % 2) ^ (i > 0 && j > 0 && matches!(i.abs_diff(j), 2 | 3))
}

/// Williamson's construction: four circulant blocks, given by their first rows, in the pattern of a quaternion.
fn williamson(first_rows: [&str; 4], row: usize, column: usize) -> bool {
    const SIGNS: [&[u8]; 4] = [b"++++", b"-+-+", b"-++-", b"--++"];
    let order = first_rows[0].len();
    let (i, j, place) = (row / order, column / order, (column % order + order - row % order) % order);
    SIGNS[i][j] != first_rows[i ^ j].as_bytes()[place]
}
