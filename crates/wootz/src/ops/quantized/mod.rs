//! Weights that are packed into a few bits each, in MLX's formats.

mod bits;
mod convert;
mod gathered;
mod minifloat;
mod orientation;
mod product;

pub use convert::{dequantize, quantize};
pub use gathered::gather_qmm;
pub use minifloat::{from_fp8, to_fp8};
pub use product::quantized_matmul;
use wootz_kernel::QuantizationMode::{Affine, Mxfp4, Mxfp8, Nvfp4};
pub use wootz_kernel::{Quantization, QuantizationMode};

use crate::{Array, DType, Error, Result, Shape};

/// The format of the mode with this name: `affine`, `mxfp4`, `mxfp8` or `nvfp4`. What is not given is the mode's default,
/// which for `affine` is 4 bits in groups of 64.
pub fn quantization(mode: &str, group_size: Option<usize>, bits: Option<usize>) -> Result<Quantization> {
    const OP: &str = "quantization";
    let modes = [Affine, Mxfp4, Mxfp8, Nvfp4];
    let Some(mode) = modes.into_iter().find(|&known| Choices::of(known).name == mode) else {
        return Err(Error::invalid(
            OP,
            format!("the modes are affine, mxfp4, mxfp8 and nvfp4, not {mode:?}"),
        ));
    };
    let Choices { default: [usual_size, usual_bits], .. } = Choices::of(mode);
    let format =
        Quantization { mode, group_size: group_size.unwrap_or(usual_size), bits: bits.unwrap_or(usual_bits) };
    check_format(OP, format).map(|()| format)
}

/// What a mode allows.
struct Choices {
    name: &'static str,
    group_sizes: &'static [usize],
    widths: &'static [usize],
    /// A group size and a width.
    default: [usize; 2],
}

impl Choices {
    fn of(mode: QuantizationMode) -> Choices {
        let (name, group_sizes, widths, default): (_, &[_], &[_], _) = match mode {
            Affine => ("affine", &[32, 64, 128], &[1, 2, 3, 4, 5, 6, 8], [64, 4]),
            Mxfp4 => ("mxfp4", &[32], &[4], [32, 4]),
            Mxfp8 => ("mxfp8", &[32], &[8], [32, 8]),
            Nvfp4 => ("nvfp4", &[16], &[4], [16, 4]),
        };
        Choices { name, group_sizes, widths, default }
    }
}

fn check_format(op: &'static str, Quantization { mode, group_size, bits }: Quantization) -> Result<()> {
    let Choices { name, group_sizes, widths, .. } = Choices::of(mode);
    if !group_sizes.contains(&group_size) {
        Err(Error::invalid(op, format!("{name} needs a group size in {group_sizes:?}, not {group_size}")))
    } else if !widths.contains(&bits) {
        Err(Error::invalid(op, format!("{name} needs a number of bits in {widths:?}, not {bits}")))
    } else {
        Ok(())
    }
}

/// A `global_scale` is `nvfp4`'s alone. It is one number, or has the shape `batch`: one for each matrix.
fn check_global_scale(
    op: &'static str,
    scale: &Array,
    mode: QuantizationMode,
    batch: &[usize],
) -> Result<()> {
    if mode != Nvfp4 {
        Err(Error::invalid(op, format!("only nvfp4 has a global scale, not {}", Choices::of(mode).name)))
    } else if scale.dtype() != DType::F32 {
        Err(Error::DType { op, found: scale.dtype(), needed: "a float32 global scale" })
    } else if scale.size() != 1 && scale.shape() != batch {
        let shape = &scale.spec().shape;
        Err(Error::invalid(
            op,
            format!("a global scale of shape {shape} is not one number, or one for each matrix"),
        ))
    } else {
        Ok(())
    }
}

fn check_float(op: &'static str, found: DType) -> Result<()> {
    if found.is_float() {
        Ok(())
    } else {
        Err(Error::DType { op, found, needed: "real floating-point numbers" })
    }
}

/// Packed matrices `[.., rows, columns]`, as [`quantize`] makes them and checkpoints store them.
#[derive(Clone, Debug)]
pub struct Quantized {
    /// How they are packed.
    pub format: Quantization,
    /// `uint32 [.., rows, columns · bits / 32]`.
    pub codes: Array,
    /// `[.., rows, columns / group_size]`: floating-point if the mode is affine, else `uint8`.
    pub scales: Array,
    /// Of the scales' shape, if the mode is affine.
    pub biases: Option<Array>,
    /// For `nvfp4`, the magnitude that the greatest code at the greatest scale stands for, if that is not 2688: one
    /// `float32` number, or one for each matrix.
    pub global_scale: Option<Array>,
}

impl Quantized {
    /// The shape of the matrices, unpacked.
    pub fn shape(&self) -> Shape {
        let mut shape = self.scales.spec().shape.clone();
        if let Some(groups) = shape.last_mut() {
            *groups = groups.saturating_mul(self.format.group_size);
        }
        shape
    }

    /// The result of `change` on the codes, the scales and the biases. It must leave their last axis alone.
    pub fn map(&self, change: impl Fn(&Array) -> Result<Array>) -> Result<Quantized> {
        Ok(Quantized {
            format: self.format,
            codes: change(&self.codes)?,
            scales: change(&self.scales)?,
            biases: self.biases.as_ref().map(change).transpose()?,
            global_scale: self.global_scale.clone(),
        })
    }

    /// The codes, the scales and any biases.
    pub fn parts(&self) -> impl Iterator<Item = Array> {
        [&self.codes, &self.scales].into_iter().chain(&self.biases).cloned()
    }

    /// Whether the parts fit the format and each other.
    fn check(&self, op: &'static str) -> Result<()> {
        let Quantization { mode, group_size, bits } = self.format;
        let (codes, scales) = (&self.codes.spec().shape, &self.scales.spec().shape);
        let invalid = |reason: String| Err(Error::invalid(op, reason));
        check_format(op, self.format)?;
        if self.codes.dtype() != DType::U32 {
            return Err(Error::DType { op, found: self.codes.dtype(), needed: "uint32 codes" });
        }
        let [_, words] = self.codes.matrix_shape(op)?;
        let last = codes.len() - 1;
        if scales.len() != codes.len()
            || scales[..last] != codes[..last]
            || scales[last] * group_size * bits != words * 32
        {
            return invalid(format!(
                "scales {scales} do not fit codes {codes} of {bits} bits in groups of {group_size}"
            ));
        }
        match (mode, &self.biases) {
            (Affine, None) => return invalid("affine weights need biases".into()),
            (Affine, Some(biases)) if biases.shape() != &scales[..] => {
                return invalid(format!(
                    "biases {} do not have the scales' shape, {scales}",
                    biases.spec().shape
                ));
            }
            (Affine, Some(biases)) => check_float(op, self.scales.dtype().promote(biases.dtype()))?,
            (_, Some(_)) => return invalid(format!("{} weights have no biases", Choices::of(mode).name)),
            (_, None) if self.scales.dtype() != DType::U8 => {
                return Err(Error::DType { op, found: self.scales.dtype(), needed: "uint8 scales" });
            }
            (_, None) => {}
        }
        self.global_scale.iter().try_for_each(|scale| check_global_scale(op, scale, mode, &codes[..last - 1]))
    }

    /// That of the scales and biases, if the mode is affine.
    fn dtype(&self) -> Option<DType> {
        self.biases.as_ref().map(|biases| self.scales.dtype().promote(biases.dtype()))
    }

    /// The same with any affine scales and biases in `dtype`.
    fn with_dtype(&self, dtype: DType) -> Result<Quantized> {
        let Some(biases) = &self.biases else { return Ok(self.clone()) };
        Ok(Quantized {
            scales: self.scales.astype(dtype)?,
            biases: Some(biases.astype(dtype)?),
            ..self.clone()
        })
    }
}
