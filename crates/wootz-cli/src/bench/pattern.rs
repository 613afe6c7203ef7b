//! Operands that a device fills at the speed of its memory, and whose elements the host knows without reading them back.

use fastrand::Rng;
use wootz::{Array, DType, Result, bf16, f16};

/// A prime, so that no two rows of an operand are alike.
const PERIOD: usize = 65_521;

/// An array whose elements, in row-major order, repeat a list. Indices are below 2²⁴, so they too are exact in it.
pub struct Pattern {
    pub shape: Vec<usize>,
    dtype: DType,
    period: Vec<f32>,
}

impl Pattern {
    pub fn new(shape: &[usize], dtype: DType, period: impl IntoIterator<Item = f32>) -> Pattern {
        Pattern { shape: shape.into(), dtype, period: period.into_iter().collect() }
    }

    /// Random numbers between −1 and 1, with all the digits of `dtype`: a chip draws less power on fewer, and runs faster.
    pub fn noise(shape: &[usize], dtype: DType, rng: &mut Rng) -> Pattern {
        let round = |value: f32| match dtype {
            DType::BF16 => bf16::from_f32(value).to_f32(),
            DType::F16 => f16::from_f32(value).to_f32(),
            _ => value,
        };
        Pattern::new(shape, dtype, (0..PERIOD).map(|_| round(2.0 * rng.f32() - 1.0)))
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.size() * self.dtype.size()
    }

    pub fn get(&self, index: &[usize]) -> f64 {
        let position = index.iter().zip(&self.shape).fold(0, |position, (at, length)| position * length + at);
        self.period[position % self.period.len()].into()
    }

    /// The elements in row-major order.
    pub fn values(&self) -> impl Iterator<Item = f32> {
        self.period.iter().copied().cycle().take(self.size())
    }

    pub fn array(&self) -> Result<Array> {
        let period = Array::from_slice(&self.period, &[self.period.len()])?.astype(self.dtype)?;
        period.tile(&[self.size().div_ceil(period.size())])?.narrow(0, ..self.size())?.reshape(&self.shape)
    }
}

/// The same numbers in every run.
pub fn seeded() -> Rng {
    Rng::with_seed(0)
}

/// `0..count` in a random order.
pub fn shuffled(count: usize, rng: &mut Rng) -> Vec<usize> {
    let mut order: Vec<_> = (0..count).collect();
    rng.shuffle(&mut order);
    order
}
