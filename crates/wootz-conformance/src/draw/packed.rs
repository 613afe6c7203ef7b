//! Packed weights.

use wootz_kernel::QuantizationMode::{Affine, Mxfp4, Mxfp8, Nvfp4};
use wootz_kernel::{DType, Packed, Quantization, Scalar, View};

use super::{Data, Draw, FactorRecipe, Placement, Spacing};
use crate::case::POISON;
use crate::reference::store;

/// Packed weights to draw. If the data is whole, every dtype holds them exactly.
#[derive(Clone, Copy)]
pub struct PackedRecipe {
    pub factors: FactorRecipe,
    pub format: Quantization,
}

/// The elements of packed matrices, in row-major order.
#[derive(Default)]
pub struct Contents {
    words: Vec<Scalar>,
    scales: Vec<Scalar>,
    biases: Vec<Scalar>,
}

impl Contents {
    pub fn append(&mut self, other: &Contents) {
        self.words.extend(&other.words);
        self.scales.extend(&other.scales);
        self.biases.extend(&other.biases);
    }

    /// Makes every scale and bias NaN, or too great for `float32`.
    pub fn spoilt(mut self) -> Contents {
        for x in self.scales.iter_mut().chain(&mut self.biases) {
            *x = if let Scalar::Int(_) = x { POISON.into() } else { Scalar::Float(f64::NAN) };
        }
        self
    }
}

impl PackedRecipe {
    fn word(self, draw: &mut Draw) -> Scalar {
        let mut bytes = draw.rng.u32(..).to_le_bytes();
        if self.format.mode == Mxfp8 {
            bytes = bytes.map(|code| match self.factors.data {
                Data::Whole => code & 0x8e | 0x40, // from 2 to 7, in halves
                _ if code & 0x7f == 0x7f => code - 1,
                _ => code,
            });
        }
        u32::from_le_bytes(bytes).into()
    }

    /// A scale and a bias. An affine group has its zero among its codes, as a trained one does.
    fn group(self, draw: &mut Draw) -> (Scalar, Scalar) {
        let (levels, is_whole) = (1 << self.format.bits, self.factors.data == Data::Whole);
        let affine = |scale: f64, zero: f64| (Scalar::Float(scale), Scalar::Float(-scale * zero));
        let byte = match (self.format.mode, is_whole) {
            (Affine, true) => {
                return affine(draw.pick(&[-1.0, -0.5, 0.25, 0.5, 1.0]), draw.rng.u32(..levels).into());
            }
            (Affine, false) => {
                let levels = f64::from(levels);
                return affine((4.0 * draw.rng.f64() - 2.0) / levels, draw.rng.f64() * levels);
            }
            (Mxfp4 | Mxfp8, true) => draw.rng.u8(126..=128),
            (Mxfp4, false) => draw.rng.u8(120..=126),
            (Mxfp8, false) => draw.rng.u8(115..=121),
            (Nvfp4, true) => draw.pick(&[0x30, 0x38, 0x3c, 0x40, 0x44]), // 0.5, 1, 1.5, 2 and 3
            (Nvfp4, false) => draw.rng.u8(..0x40) | draw.pick(&[0, 0, 0, 0x80]),
        };
        (byte.into(), Scalar::Float(0.0))
    }

    /// `count` weights.
    pub fn contents(self, draw: &mut Draw, count: usize) -> Contents {
        let words = (0..count * self.format.bits / 32).map(|_| self.word(draw)).collect();
        let (scales, biases) = (0..count / self.format.group_size).map(|_| self.group(draw)).unzip();
        Contents { words, scales, biases }
    }

    /// An array whose last axis is dense. If it is awkward, the others come in any order and direction.
    fn rows(self, draw: &mut Draw, dtype: DType, outer: &[usize], width: usize, values: &[Scalar]) -> View {
        use Spacing::*;
        let (is_awkward, mut order) = (self.factors.is_awkward, Vec::from_iter(0..=outer.len()));
        if is_awkward {
            draw.rng.shuffle(&mut order[..outer.len()]);
        }
        let stored: Vec<_> = order.iter().map(|&axis| *outer.get(axis).unwrap_or(&width)).collect();
        let spacing =
            draw.pick(if is_awkward { &[Dense, Shifted, Ragged] } else { &[Dense, Dense, Aligned] });
        let mut view = draw.arena.place(dtype, &stored, Placement { spacing, transposed: false }, &[]);
        let mut places = Vec::from_iter(0..order.len());
        places.sort_by_key(|&place| order[place]);
        view.layout = view.layout.select(places);
        for (&length, stride) in outer.iter().zip(&mut view.layout.strides) {
            if is_awkward && draw.one_in(3) {
                view.layout.offset += (length - 1) * *stride as usize;
                *stride *= -1;
            }
        }
        store(&view, &mut draw.arena.buffers[view.buffer], values.iter().copied());
        view
    }

    /// Weights of the unpacked shape `[outer.., columns]`.
    pub fn place(self, draw: &mut Draw, outer: &[usize], columns: usize, contents: &Contents) -> Packed {
        let PackedRecipe { factors, format } = self;
        let codes = self.rows(draw, DType::U32, outer, columns * format.bits / 32, &contents.words);
        let dtype = if format.mode == Affine { factors.dtype } else { DType::U8 };
        let scales = self.rows(draw, dtype, outer, columns / format.group_size, &contents.scales);
        let biases = (format.mode == Affine).then(|| {
            // They share the strides of the scales, but need not share their offset.
            let (buffers, shift) = (&mut draw.arena.buffers, usize::from(factors.is_awkward));
            let mut biases = View { buffer: buffers.len(), ..scales.clone() };
            biases.layout.offset += shift;
            buffers.push(vec![POISON; buffers[scales.buffer].len() + shift * dtype.size()]);
            store(&biases, &mut buffers[biases.buffer], contents.biases.iter().copied());
            biases
        });
        Packed { format, codes, scales, biases }
    }
}
