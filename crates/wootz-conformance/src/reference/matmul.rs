//! The matrix product, as three loops.

use std::num::Wrapping;
use std::ops::{AddAssign, Mul};

use wootz_kernel::{DType, Element, Matmul, Scalar};

use super::estimate::{EXACT_SUM_LIMIT, Estimate, epsilon, is_whole, magnitude, sum_error};
use super::read;

/// TF32 keeps 10 bits of each operand's fraction, and may cut the rest off.
pub const TF32_ERROR: f64 = 2.0 / 1024.0;

/// `a × b` for each matrix of a batch, all in row-major order.
pub fn multiply<T>(a: &[T], b: &[T], [m, n, k]: [usize; 3]) -> Vec<T>
where
    T: Copy + Default + Mul<Output = T> + AddAssign,
{
    let mut product = vec![T::default(); a.len() / k * n];
    for (row, sums) in product.chunks_mut(n).enumerate() {
        let b = &b[row / m * k * n..][..k * n];
        for (&x, b_row) in a[row * k..][..k].iter().zip(b.chunks(n)) {
            for (sum, &y) in sums.iter_mut().zip(b_row) {
                *sum += x * y;
            }
        }
    }
    product
}

/// `alpha · a × b + beta · c`.
pub fn product(matmul: &Matmul, buffers: &[Vec<u8>]) -> Vec<Estimate> {
    let (a, b) = (read(&matmul.a, buffers), read(&matmul.b, buffers));
    let (dtype, sizes, alpha) = (matmul.a.dtype, matmul.sizes(), matmul.alpha);
    if dtype.is_integer() {
        let words = |x: &[Scalar]| x.iter().map(|&x| Wrapping(u64::from_scalar(x))).collect::<Vec<_>>();
        let sums = multiply(&words(&a), &words(&b), sizes);
        return sums.iter().map(|sum| Estimate::exactly(Scalar::from(sum.0).cast(dtype))).collect();
    }

    let of_parts = |of_a: fn(Scalar) -> f64, of_b: fn(Scalar) -> f64| {
        let parts = |x: &[Scalar], part| x.iter().copied().map(part).collect::<Vec<f64>>();
        multiply(&parts(&a, of_a), &parts(&b, of_b), sizes)
    };
    let (real, imag) = (Scalar::real, Scalar::imag);
    let reals = of_parts(real, real);
    let crossed =
        (dtype == DType::C64).then(|| [of_parts(imag, imag), of_parts(real, imag), of_parts(imag, real)]);
    let (beta, c) =
        matmul.addend.as_ref().map_or((0.0, Vec::new()), |addend| (addend.beta, read(&addend.c, buffers)));

    let greatest = |x: &[Scalar]| x.iter().copied().map(magnitude).fold(0.0, f64::max);
    let bound =
        alpha.abs().max(1.0) * greatest(&a) * greatest(&b) * sizes[2] as f64 + beta.abs() * greatest(&c);
    let is_exact = bound < EXACT_SUM_LIMIT
        && [&a, &b, &c].iter().all(|x| x.iter().copied().all(is_whole))
        && is_whole(Scalar::Complex(4.0 * alpha, 4.0 * beta));
    let masses = (!is_exact).then(|| of_parts(magnitude, magnitude));
    let tf32_error = if matmul.allow_tf32 && dtype == DType::F32 { TF32_ERROR } else { 0.0 };
    let error = sum_error(sizes[2], dtype) + tf32_error;

    let element = |i: usize| {
        let c = c.get(i).copied().unwrap_or(Scalar::Float(0.0));
        let value = match &crossed {
            None => Scalar::Float(alpha * reals[i] + beta * c.real()),
            Some([imags, real_imag, imag_real]) => Scalar::Complex(
                alpha * (reals[i] - imags[i]) + beta * c.real(),
                alpha * (real_imag[i] + imag_real[i]) + beta * c.imag(),
            ),
        };
        let bound = |masses: &Vec<f64>| {
            error * alpha.abs() * masses[i] + 2.0 * epsilon(dtype) * beta.abs() * magnitude(c)
        };
        Estimate::within(value, masses.as_ref().map_or(0.0, bound))
    };
    (0..reals.len()).map(element).collect()
}
