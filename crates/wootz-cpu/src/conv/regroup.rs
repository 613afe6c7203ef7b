//! Lining up narrow groups with their filters: each lane gets one channel of its own group.

use std::iter::repeat_n;

use wootz_kernel::{DType, bf16, f16};

use crate::data::{Matrix, MatrixMut, copy};
use crate::runtime::chunks;
use crate::simd::{AnySimd, MAX_LANES, Simd, Widen, with_simd};

/// `into[pixel, group · filters + filter] = from[pixel, group · channels]`, widened to `float32`.
pub fn regroup(simd: AnySimd, from: Matrix, [channels, filters]: [usize; 2], mut into: MatrixMut) {
    if is_permutation([channels, filters]) && filters > 1 && from.has_dense_rows() {
        return match from.dtype() {
            DType::F16 => with_simd!(simd, simd => permute::<_, f16>(simd, from, [channels, filters], into)),
            DType::BF16 => {
                with_simd!(simd, simd => permute::<_, bf16>(simd, from, [channels, filters], into))
            }
            _ => with_simd!(simd, simd => permute::<_, f32>(simd, from, [channels, filters], into)),
        };
    }
    let ([pixels, lanes], from) = (into.view().shape(), from.transposed().every(channels).transposed());
    for filter in 0..filters {
        copy(simd, from, into.part_mut(0..pixels, filter..lanes).transposed().every(filters).transposed());
    }
}

/// Whether the channels for a vector of lanes always lie within one vector.
pub fn is_permutation([channels, filters]: [usize; 2]) -> bool {
    channels == 1 || (channels <= filters && filters.is_power_of_two())
}

fn permute<S: Simd, T: Widen>(simd: S, from: Matrix, [channels, filters]: [usize; 2], mut into: MatrixMut) {
    let [pixels, width] = into.view().shape();
    let mut sources = (0..).flat_map(|group| repeat_n(group * channels, filters)).peekable();
    simd.run(
        #[inline(always)]
        move || {
            for lanes in chunks(0..width, S::LANES) {
                let (first, mut order) = (*sources.peek().expect("it is endless"), [0; MAX_LANES]);
                for (index, source) in order[..lanes.len()].iter_mut().zip(&mut sources) {
                    *index = (source - first) as u32;
                }
                let from = from.part(0..pixels, first..from.shape()[1].min(first + S::LANES));
                let mut into = into.part_mut(0..pixels, lanes);
                for pixel in 0..pixels {
                    simd.store(simd.permute(T::load(simd, from.row(pixel)), &order), into.row_mut(pixel));
                }
            }
        },
    );
}
