//! What arrays are filled with.

use std::f64::consts::{FRAC_PI_2, PI};

use fastrand::Rng;
use wootz_kernel::{DType, Kind, Scalar};

/// NaNs of both signs, with payloads that every dtype keeps and no arithmetic makes.
pub const ODD_NANS: [f64; 2] = [f64::from_bits(0x7ffa << 48), f64::from_bits(0xfffc << 48)];

/// A kind of data.
#[derive(Clone, Copy, PartialEq)]
pub enum Data {
    /// From -3 to 3 but never 0, so that sums are exact and every term shows. Integer dtypes take any value.
    Whole,
    /// From -1 to 1, using every bit of the dtype. Integer dtypes take any value.
    Fractions,
    /// Special values, any bits at all, and ordinary numbers of many sizes.
    Anything,
}

impl Data {
    /// Elements of `dtype`, not yet rounded to it.
    pub fn values(self, rng: &mut Rng, dtype: DType, count: usize) -> Vec<Scalar> {
        let special = if self == Data::Anything { special_values(dtype) } else { Vec::new() };
        let any_bits = |rng: &mut Rng| Scalar::from_bytes(&rng.u64(..).to_le_bytes(), dtype);
        let inexact = |part: &mut dyn FnMut() -> f64| match dtype {
            DType::C64 => Scalar::Complex(part(), part()),
            _ => Scalar::Float(part()),
        };
        let value = |_| match self {
            _ if dtype == DType::Bool => Scalar::Bool(rng.bool()),
            Data::Whole | Data::Fractions if dtype.is_integer() => any_bits(rng),
            Data::Whole => inexact(&mut || [-3.0, -2.0, -1.0, 1.0, 2.0, 3.0][rng.usize(..6)]),
            Data::Fractions => inexact(&mut || 2.0 * rng.f64() - 1.0),
            Data::Anything => match rng.usize(..8) {
                0 => special[rng.usize(..special.len())],
                1 | 2 => any_bits(rng),
                _ if dtype.is_integer() => Scalar::Int(rng.i128(-70..70)),
                _ => inexact(&mut || {
                    (2.0 * rng.f64() - 1.0) * [0.01, 1.0, 1.0, 4.0, 12.0, 110.0][rng.usize(..6)]
                }),
            },
        };
        (0..count).map(value).collect()
    }
}

/// The values at which operations and casts have their edge cases.
pub fn special_values(dtype: DType) -> Vec<Scalar> {
    let mut values = Vec::new();
    match dtype.kind() {
        Kind::Bool => values.extend([false, true].map(Scalar::Bool)),
        Kind::Unsigned | Kind::Signed => {
            // The ends of every width, shift counts around every width, and integers that round twice.
            let edges = [1, 3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63].map(|bits| 1_i128 << bits);
            let near_edges = edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1, -edge]);
            let others = [0, -1, -3, -7, 2049, 65519, 65520, (257 << 22) + 1, (1 << 60) + (1 << 36) + 1];
            values.extend(near_edges.chain(others).map(Scalar::Int));
        }
        Kind::Float => {
            let ordinary =
                [0.0, 1e-4, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, FRAC_PI_2, PI, 10.0, 127.5, 255.5, 256.0];
            let exp_limits = [17.0, 87.5, 88.5, 89.0, 103.0, 709.5, 710.0, 744.0];
            let casts = [65504.0, 65520.0, 8388607.5, 1.0 + 2f64.powi(-11) + 2f64.powi(-40), f64::INFINITY];
            let integer_limits = [15, 31, 32, 63, 64].map(|bits| 2f64.powi(bits));
            let sizes = ordinary.into_iter().chain(exp_limits).chain(casts).chain(integer_limits);
            let bits = |x: f64| u64::from_le_bytes(Scalar::Float(x).to_bytes(dtype));
            let (one, infinity) = (bits(1.0), bits(f64::INFINITY));
            let least_normal = 1 << infinity.trailing_zeros();
            let neighbours =
                [1, least_normal - 1, least_normal, bits(0.5) - 1, one - 1, one + 1, infinity - 1];
            let neighbours = neighbours.map(|bits| Scalar::from_bytes(&bits.to_le_bytes(), dtype).real());
            values.extend(sizes.chain(neighbours).flat_map(|x| [x, -x]).chain([f64::NAN]).map(Scalar::Float));
        }
        Kind::Complex => {
            let parts = [0.0, -0.0, 1.0, -2.5, 1e-25, -3e25, f64::INFINITY, f64::NAN];
            values.extend(parts.iter().flat_map(|&real| parts.map(|imag| Scalar::Complex(real, imag))));
        }
    }
    values.into_iter().map(|value| value.cast(dtype)).collect()
}
