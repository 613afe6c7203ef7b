//! What the shared suite does not reach: filters that take several blocks, and the bound on scratch memory.

use wootz_cpu::{Cpu, Isa};
use wootz_kernel::{
    Backend, Buffer, Conv, ConvAxis, ConvShape, DType, Formula, Kernel, Layout, Scalar, View, WeightGradient,
};

/// The input, the weight and the output of a convolution along one axis.
fn layouts(shape: &ConvShape) -> [Layout; 3] {
    let (ConvShape { batch, groups, channels, filters, .. }, axis) = (*shape, shape.axes[2]);
    [
        Layout::contiguous(&[batch, 1, 1, axis.inputs, groups * channels]),
        Layout::contiguous(&[groups, filters, 1, 1, axis.taps, channels]),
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
