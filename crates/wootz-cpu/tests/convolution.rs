//! What the shared suite does not reach: filters that take several blocks, the limits of Winograd's transforms,
//! and the bound on scratch memory.

use bytemuck::cast_slice;
use wootz_cpu::{Cpu, Isa};
use wootz_kernel::{
    Backend, Buffer, Conv, ConvAxis, ConvShape, DType, Formula, Kernel, Layout, Scalar, View, WeightGradient,
};

/// The input, the weight and the output of a convolution.
fn layouts(shape: &ConvShape) -> [Layout; 3] {
    let ConvShape { batch, groups, channels, filters, axes: [_, height, width] } = *shape;
    [
        Layout::contiguous(&[batch, 1, height.inputs, width.inputs, groups * channels]),
        Layout::contiguous(&[groups, filters, 1, height.taps, width.taps, channels]),
        Layout::contiguous(&[shape.pixels(), groups * filters]),
    ]
}

/// The convolution, which writes buffer 2, and its weight gradient, which writes buffer 1.
fn kernels(shape: ConvShape, dtype: DType) -> [(Kernel, usize); 2] {
    let [input, weight, output] =
        [0, 1, 2].map(|buffer| View { buffer, dtype, layout: layouts(&shape)[buffer].clone() });
    let (allow_tf32, epilogue) = (false, Formula::product(dtype));
    let outputs =
        vec![weight.with_layout(Layout::contiguous(&[shape.groups * shape.filters, shape.depth()]))];
    let gradient = WeightGradient {
        shape,
        input: input.clone(),
        cotangent: output.clone(),
        allow_tf32,
        epilogue: epilogue.clone(),
        outputs,
    };
    let conv = Conv { shape, input, weight, allow_tf32, epilogue, outputs: vec![output] };
    [(Kernel::Conv(conv), 2), (Kernel::WeightGradient(gradient), 1)]
}

fn shape(batch: usize, axis: ConvAxis, [groups, channels, filters]: [usize; 3]) -> ConvShape {
    ConvShape { batch, axes: [ConvAxis::ABSENT, ConvAxis::ABSENT, axis], groups, channels, filters }
}

fn bytes(values: &[i32], dtype: DType) -> Vec<u8> {
    values
        .iter()
        .flat_map(|&value| Scalar::from(value).to_bytes(dtype).into_iter().take(dtype.size()))
        .collect()
}

fn launch(cpu: &Cpu, kernel: &Kernel, buffers: &[Buffer], plan: usize) {
    // SAFETY: each view is a whole buffer.
    unsafe { cpu.launch(kernel, buffers, plan) }.unwrap();
}

/// The weight gradient and the output, at the places of their buffers.
fn exact(shape: &ConvShape, [input, weight, cotangent]: &[Vec<i32>; 3]) -> [Vec<i32>; 3] {
    let (ConvShape { groups, channels, filters, .. }, axis) = (*shape, shape.axes[2]);
    let (mut gradient, mut output) = (vec![0; weight.len()], vec![0; cotangent.len()]);
    for (place, sum) in output.iter_mut().enumerate() {
        let (pixel, filter) = (place / (groups * filters), place % (groups * filters));
        for tap in 0..axis.taps {
            let Some(source) = axis.source(pixel % axis.outputs, tap) else { continue };
            let x = ((pixel / axis.outputs * axis.inputs + source) * groups + filter / filters) * channels;
            for (w, x) in ((filter * axis.taps + tap) * channels..).zip(x..x + channels) {
                *sum += input[x] * weight[w];
                gradient[w] += input[x] * cotangent[place];
            }
        }
    }
    [Vec::new(), gradient, output]
}

#[test]
fn filters_of_several_blocks_are_exact_by_every_plan() {
    let axis = |taps, inputs, outputs| ConvAxis { padding: 2, inputs, taps, outputs, ..ConvAxis::ABSENT };
    let shapes = [
        shape(2, axis(3, 60, 61), [1, 1501, 70]),
        shape(2, ConvAxis { input_dilation: 2, ..axis(5, 30, 59) }, [1, 1600, 3]),
        shape(1, ConvAxis { stride: 3, ..axis(4500, 4600, 35) }, [1, 2, 5]),
        shape(1, ConvAxis { input_dilation: 2, ..axis(9001, 4510, 20) }, [3, 1, 2]),
        shape(1, ConvAxis { kernel_dilation: 9, ..axis(3, 70, 55) }, [2, 1400, 2]),
    ];
    let cpu = Cpu::new();
    for shape in shapes {
        let small = |index: usize| (index.wrapping_mul(2_654_435_761) >> 13) as u16 as i32 % 5 - 2;
        let values =
            layouts(&shape).map(|layout| (layout.size()..2 * layout.size()).map(small).collect::<Vec<_>>());
        let want = exact(&shape, &values);
        for dtype in [DType::F32, DType::BF16] {
            let contents = values.each_ref().map(|values| bytes(values, dtype));
            for (kernel, result) in kernels(shape, dtype) {
                let want = bytes(&want[result], dtype);
                for (plan, name) in cpu.plans(&kernel).iter().enumerate() {
                    let buffers = contents.each_ref().map(|bytes| cpu.upload(bytes).unwrap());
                    launch(&cpu, &kernel, &buffers, plan);
                    assert!(
                        buffers[result].host_bytes().unwrap() == want,
                        "{} of {shape} in {dtype} by {name}",
                        kernel.name()
                    );
                }
            }
        }
    }
}

/// Three images of 5 × 5 pixels, with 19 channels and as many filters of 3 × 3.
struct Layer {
    input: Vec<f32>,
    weight: Vec<f32>,
}

impl Layer {
    const CHANNELS: usize = 19;
    const IMAGE: usize = 25 * Self::CHANNELS;

    /// With operands that `value` makes from numbers between −1 and 1.
    fn new(value: fn(f32) -> f32) -> Layer {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut values = |count| Vec::from_iter((0..count).map(|_| value(2.0 * rng.f32() - 1.0)));
        Layer { input: values(3 * Self::IMAGE), weight: values(9 * Self::CHANNELS * Self::CHANNELS) }
    }

    /// The output by the first plan of a method.
    fn by(&self, cpu: &Cpu, method: &str) -> Vec<f32> {
        let axis = ConvAxis { padding: 1, inputs: 5, taps: 3, outputs: 5, ..ConvAxis::ABSENT };
        let mut shape = shape(3, axis, [1, Self::CHANNELS, Self::CHANNELS]);
        shape.axes[1] = axis;
        let [(kernel, result), _] = kernels(shape, DType::F32);
        let buffers =
            [&self.input, &self.weight, &self.input].map(|values| cpu.upload(cast_slice(values)).unwrap());
        let plan = cpu.plans(&kernel).iter().position(|plan| plan.starts_with(method)).unwrap();
        launch(cpu, &kernel, &buffers, plan);
        cast_slice(buffers[result].host_bytes().unwrap()).to_vec()
    }

    fn has_direct_sums(&self, cpu: &Cpu) -> bool {
        self.by(cpu, "winograd") == self.by(cpu, "tiles")
    }
}

fn every_cpu() -> impl Iterator<Item = Cpu> {
    Isa::available().into_iter().map(|isa| Cpu::with(isa, 1).unwrap())
}

#[test]
fn winograd_is_exact_for_integers_whose_sums_stay_under_2_to_the_22() {
    for cpu in every_cpu() {
        for value in [|x: f32| (x * 156.0).round(), |x: f32| 155.0 + x.abs().round()] {
            assert!(Layer::new(value).has_direct_sums(&cpu), "{}", cpu.description());
        }
    }
}

#[test]
fn winograd_gives_way_to_filters_that_leave_out_a_tap_and_to_huge_numbers() {
    for cpu in every_cpu() {
        let [ordinary, mut masked, mut huge_input, mut huge_weight] = [(); 4].map(|()| Layer::new(|x| x));
        masked.weight.rchunks_mut(Layer::CHANNELS).next().unwrap().fill(0.0);
        for (huge, tiny) in [
            (&mut huge_input.input, &mut huge_input.weight),
            (&mut huge_weight.weight, &mut huge_weight.input),
        ] {
            huge.iter_mut().for_each(|x| *x *= f32::MAX);
            tiny.iter_mut().for_each(|x| *x /= 1024.0);
        }
        assert!(!ordinary.has_direct_sums(&cpu));
        assert!(huge_input.has_direct_sums(&cpu) && huge_weight.has_direct_sums(&cpu));
        // Other filters may be in other blocks.
        let [squares, direct] = ["winograd", "tiles"].map(|method| masked.by(&cpu, method));
        assert!(squares.iter().zip(&direct).rev().step_by(Layer::CHANNELS).all(|(a, b)| a == b));
    }
}

#[test]
fn an_infinity_in_one_image_changes_no_bit_of_the_others() {
    for cpu in every_cpu() {
        let mut layer = Layer::new(|x| x);
        let mut want = layer.by(&cpu, "winograd");
        layer.input[Layer::IMAGE + 12 * Layer::CHANNELS] = f32::INFINITY;
        let (got, direct) = (layer.by(&cpu, "winograd"), layer.by(&cpu, "tiles"));
        // The middle pixel lies under the first two squares along each axis.
        for pixel in (0..25).filter(|pixel| pixel / 5 < 4 && pixel % 5 < 4) {
            let filters =
                Layer::IMAGE + pixel * Layer::CHANNELS..Layer::IMAGE + (pixel + 1) * Layer::CHANNELS;
            want[filters.clone()].copy_from_slice(&direct[filters]);
        }
        assert_eq!(got, want, "{}", cpu.description());
    }
}

#[test]
fn scratch_memory_stays_under_the_input_and_output() {
    let shape = shape(
        200,
        ConvAxis { padding: 4, inputs: 500, taps: 9, outputs: 500, ..ConvAxis::ABSENT },
        [1, 16, 16],
    );
    for (kernel, _) in kernels(shape, DType::F16) {
        let cpu = Cpu::with(Isa::available()[0], 2).unwrap();
        let buffers = layouts(&shape).map(|layout| cpu.upload(&vec![0; 2 * layout.size()]).unwrap());
        launch(&cpu, &kernel, &buffers, 0);
        let usage = cpu.memory_usage();
        assert!(usage.peak < 2 * usage.active, "{usage:?}");
    }
}
