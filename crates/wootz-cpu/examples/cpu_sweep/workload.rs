//! The kernel that a row of a workload file comes to, with its buffers.

use serde::Deserialize;
use wootz_cpu::Cpu;
use wootz_kernel::{
    Backend, Bounds, Buffer, Conv, ConvAxis, ConvShape, DType, Factors, Formula, GatheredMatmul, Indices,
    Kernel, Layout, Packed, Quantization, QuantizationMode, QuantizedMatmul, Result, Scalar, View,
    WeightGradient,
};

/// What decides a plan. An epilogue does not, so `addmm` is a plain product.
#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Work {
    #[serde(alias = "addmm")]
    Matmul(Product),
    GatherMm(Experts),
    Conv(Layer),
    ConvTranspose(Layer),
    ConvGradient(Layer),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Product {
    batch: Option<usize>,
    m: usize,
    n: usize,
    k: usize,
    layout: String,
    /// Packs `b` in affine groups of 64.
    bits: Option<usize>,
}

#[derive(Deserialize)]
pub struct Experts {
    tokens: usize,
    experts: usize,
    n: usize,
    k: usize,
}

#[derive(Deserialize)]
pub struct Layer {
    batch: usize,
    size: Vec<usize>,
    kernel: Vec<usize>,
    c_in: usize,
    c_out: usize,
    groups: Option<usize>,
    stride: Option<usize>,
    dilation: Option<usize>,
    #[serde(default)]
    padding: usize,
    wrt: Option<String>,
}

impl Layer {
    /// For a transposed layer, that of the convolution whose input gradient it is.
    fn shape(&self, is_transposed: bool) -> ConvShape {
        let [groups, stride, kernel_dilation] =
            [self.groups, self.stride, self.dilation].map(|n| n.unwrap_or(1));
        let (mut axes, padding) = ([ConvAxis::ABSENT; 3], self.padding);
        for (axis, (&length, &taps)) in axes.iter_mut().rev().zip(self.size.iter().zip(&self.kernel).rev()) {
            let window = (taps - 1) * kernel_dilation + 1;
            let [inputs, outputs] = match is_transposed {
                true => [(length - 1) * stride + window - 2 * padding, length],
                false => [length, (length + 2 * padding - window) / stride + 1],
            };
            *axis = ConvAxis {
                stride,
                kernel_dilation,
                padding: padding as isize,
                inputs,
                taps,
                outputs,
                ..*axis
            };
        }
        let [channels, filters] =
            if is_transposed { [self.c_out, self.c_in] } else { [self.c_in, self.c_out] };
        ConvShape { batch: self.batch, axes, groups, channels: channels / groups, filters: filters / groups }
    }
}

/// The buffers of one kernel.
pub struct Operands<'a> {
    pub cpu: &'a Cpu,
    pub dtype: DType,
    pub buffers: Vec<Buffer>,
}

impl Operands<'_> {
    /// The kernel, unless the work has no cost model.
    pub fn kernel(&mut self, work: &Work) -> Result<Option<Kernel>> {
        Ok(Some(match work {
            Work::Matmul(product @ Product { bits: Some(bits), .. }) => self.quantized(product, *bits)?,
            Work::Matmul(Product { batch, m, n, k, layout, .. }) => {
                self.product([batch.unwrap_or(1), *m, *n, *k], layout)?
            }
            Work::GatherMm(experts) => self.gathered(experts)?,
            Work::Conv(layer) => self.forward(layer.shape(false), false)?,
            Work::ConvTranspose(layer) => self.forward(layer.shape(true).backward(), true)?,
            Work::ConvGradient(layer) if layer.wrt.as_deref() == Some("input") => {
                self.forward(layer.shape(false).backward(), true)?
            }
            Work::ConvGradient(layer) => self.weight_gradient(layer.shape(false))?,
            Work::Other => return Ok(None),
        }))
    }

    fn filled(&mut self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<View> {
        self.buffers.push(self.cpu.upload(bytes)?);
        Ok(View { buffer: self.buffers.len() - 1, dtype, layout: Layout::contiguous(shape) })
    }

    fn array(&mut self, shape: &[usize]) -> Result<View> {
        let dtype = self.dtype;
        let element =
            |index| Scalar::Float((index as f64).sin()).to_bytes(dtype).into_iter().take(dtype.size());
        let pattern: Vec<u8> = (0..1009).flat_map(element).collect();
        self.filled(dtype, shape, &pattern.repeat(shape.iter().product::<usize>().div_ceil(1009)))
    }

    fn matrices(&mut self, [batch, rows, columns]: [usize; 3], is_transposed: bool) -> Result<View> {
        if !is_transposed {
            return self.array(&[batch, rows, columns]);
        }
        let stored = self.array(&[batch, columns, rows])?;
        Ok(stored.with_layout(stored.layout.select([0, 2, 1])))
    }

    fn factors(&mut self, a: View, b: View) -> Result<Factors> {
        let output = self.array(&[a.layout.shape[0], a.layout.shape[1], b.layout.shape[2]])?;
        Ok(Factors { a, b, allow_tf32: false, output })
    }

    fn product(&mut self, [batch, m, n, k]: [usize; 4], layout: &str) -> Result<Kernel> {
        let a = self.matrices([batch, m, k], layout.starts_with('t'))?;
        let b = self.matrices([batch, k, n], layout.ends_with('t'))?;
        Ok(Kernel::Matmul(self.factors(a, b)?.dense()))
    }

    fn quantized(&mut self, &Product { m, n, k, ref layout, .. }: &Product, bits: usize) -> Result<Kernel> {
        let format = Quantization { mode: QuantizationMode::Affine, group_size: 64, bits };
        let is_transposed = layout.ends_with('t');
        let [rows, columns] = if is_transposed { [n, k] } else { [k, n] };
        assert!(columns.is_multiple_of(format.group_size), "rows of {columns} weights are not whole groups");
        let bytes: Vec<_> = (0..251).cycle().take(rows * columns * bits / 8).collect();
        let codes = self.filled(DType::U32, &[rows, columns * bits / 32], &bytes)?;
        let groups = [rows, columns / format.group_size];
        let weights =
            Packed { format, codes, scales: self.array(&groups)?, biases: Some(self.array(&groups)?) };
        let (a, outputs, epilogue) =
            (self.array(&[m, k])?, vec![self.array(&[m, n])?], Formula::product(self.dtype));
        Ok(Kernel::QuantizedMatmul(QuantizedMatmul {
            a,
            weights,
            is_transposed,
            picks: None,
            epilogue,
            outputs,
        }))
    }

    fn gathered(&mut self, &Experts { tokens, experts, n, k }: &Experts) -> Result<Kernel> {
        let (a, mut b) = (self.array(&[tokens, 1, k])?, self.matrices([experts, k, n], true)?);
        (b.layout.shape[0], b.layout.strides[0]) = (tokens, 0);
        let mut rng = fastrand::Rng::with_seed(0);
        let mut picks: Vec<_> = (0..tokens).map(|_| rng.u32(..experts as u32)).collect();
        picks.sort();
        let values = self.filled(DType::U32, &[tokens], bytemuck::cast_slice(&picks))?;
        let b_indices = Indices { values, bounds: Bounds::of(0, experts), step: (n * k) as isize };
        let factors = self.factors(a, b)?;
        Ok(Kernel::GatheredMatmul(GatheredMatmul { factors, a_indices: None, b_indices, is_sorted: true }))
    }

    /// The input, and the pixels of the output.
    fn images(&mut self, shape: &ConvShape) -> Result<[View; 2]> {
        let [depth, height, width] = shape.axes.map(|axis| axis.inputs);
        let input = self.array(&[shape.batch, depth, height, width, shape.groups * shape.channels])?;
        Ok([input, self.array(&[shape.pixels(), shape.groups * shape.filters])?])
    }

    /// If `is_turned`, the weight is stored with its filters and channels exchanged.
    fn forward(&mut self, shape: ConvShape, is_turned: bool) -> Result<Kernel> {
        let (ConvShape { groups, channels, filters, .. }, [depth, height, width]) =
            (shape, shape.axes.map(|axis| axis.taps));
        if is_pointwise(&shape) {
            return self.product([1, shape.pixels(), filters, channels], if is_turned { "nn" } else { "nt" });
        }
        let [input, output] = self.images(&shape)?;
        let weight = if is_turned {
            let stored = self.array(&[groups, channels, depth, height, width, filters])?;
            stored.with_layout(stored.layout.select([0, 5, 2, 3, 4, 1]))
        } else {
            self.array(&[groups, filters, depth, height, width, channels])?
        };
        let epilogue = Formula::product(self.dtype);
        Ok(Kernel::Conv(Conv { shape, input, weight, allow_tf32: false, epilogue, outputs: vec![output] }))
    }

    fn weight_gradient(&mut self, shape: ConvShape) -> Result<Kernel> {
        if is_pointwise(&shape) {
            return self.product([1, shape.filters, shape.channels, shape.pixels()], "tn");
        }
        let [input, cotangent] = self.images(&shape)?;
        let outputs = vec![self.array(&[shape.groups * shape.filters, shape.depth()])?];
        let (allow_tf32, epilogue) = (false, Formula::product(self.dtype));
        Ok(Kernel::WeightGradient(WeightGradient { shape, input, cotangent, allow_tf32, epilogue, outputs }))
    }
}

/// Whether the graph would turn it into a product.
fn is_pointwise(shape: &ConvShape) -> bool {
    let is_plain = |axis: &ConvAxis| axis.taps == 1 && axis.inputs == axis.outputs;
    shape.groups == 1 && shape.axes.iter().all(is_plain)
}
