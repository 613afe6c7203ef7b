//! The kernels that convolutions become, and the settings that are refused.

use wootz::*;

/// Small whole numbers, whose sums are exact in any order.
fn whole(shape: &[usize]) -> Array {
    let mut rng = fastrand::Rng::with_seed(shape.iter().sum::<usize>() as u64);
    let values: Vec<f32> = (0..shape.iter().product()).map(|_| rng.i8(-3..=3).into()).collect();
    let array = Array::from_slice(&values, shape).unwrap();
    array.eval().unwrap();
    array
}

/// The kind and problem of the only kernel that `array` needs.
#[track_caller]
fn only_kernel(array: &Array) -> (&'static str, String) {
    let report = explain(array).unwrap();
    assert_eq!(report.kernels.len(), 1, "{report}");
    (report.kernels[0].kind, report.kernels[0].problem.clone())
}

#[test]
fn a_residual_block_ends_in_one_kernel_with_the_values_of_its_steps() -> Result<()> {
    let x = whole(&[2, 6, 5, 8]);
    let (bias, scale, shift) = (whole(&[8]), whole(&[1, 8]), whole(&[1, 1, 8]));
    let block_end = |y: Array| ((y + &bias) * &scale + &shift + &x).maximum(0);
    let same = Conv::default().padding(1);
    let layers: [(&str, &dyn Fn() -> Result<Array>); 4] = [
        ("conv", &|| conv2d(&x, &whole(&[8, 3, 3, 8]), &same)),
        ("conv", &|| conv2d(&x, &whole(&[8, 3, 3, 1]), &same.clone().groups(8))),
        ("conv", &|| {
            let doubling = ConvTranspose::default().stride(2).padding(1).output_padding([1, 0]);
            conv_transpose2d(&whole(&[2, 3, 3, 4]), &whole(&[8, 3, 3, 4]), &doubling)
        }),
        ("matmul", &|| conv2d(&x, &whole(&[8, 1, 1, 8]), &Conv::default())),
    ];
    for (kind, layer) in layers {
        let (fused, alone) = (block_end(layer()?)?, layer()?);
        assert_eq!(only_kernel(&fused).0, kind);
        assert_eq!(explain(&fused)?.kernels[0].fused, ["add", "mul", "add", "add", "max"]);
        alone.eval()?;
        assert_eq!(fused.to_vec::<f32>()?, block_end(alone)?.to_vec::<f32>()?);
    }
    Ok(())
}

#[test]
fn each_gradient_is_one_kernel_which_a_descent_step_joins() -> Result<()> {
    let (operands, cotangent) = ((whole(&[2, 8, 8, 4]), whole(&[6, 3, 3, 2])), whole(&[2, 4, 4, 6]));
    let settings = Conv::default().stride(2).padding(1).groups(2);
    let (_, (of_input, of_weight)) = vjp(|(x, w)| conv2d(x, w, &settings), &operands, &cotangent)?;
    assert_eq!(only_kernel(&of_input).0, "conv");
    assert_eq!(only_kernel(&(&operands.1 - 0.1 * of_weight)).0, "weight gradient");
    Ok(())
}

#[test]
fn a_filter_of_one_tap_and_its_gradients_are_matrix_products() -> Result<()> {
    let (operands, cotangent) = ((whole(&[2, 3, 5, 4]), whole(&[6, 1, 1, 4])), whole(&[2, 3, 5, 6]));
    let (output, gradients) = vjp(|(x, w)| conv2d(x, w, &Conv::default()), &operands, &cotangent)?;
    assert_eq!(only_kernel(&output), ("matmul", "float32 m=30 n=6 k=4".to_owned()));
    assert_eq!(only_kernel(&gradients.0), ("matmul", "float32 m=30 n=4 k=6".to_owned()));
    assert_eq!(only_kernel(&gradients.1), ("matmul", "float32 m=6 n=4 k=30".to_owned()));
    Ok(())
}

#[test]
fn patches_that_lie_side_by_side_become_channels() -> Result<()> {
    let stride = Conv::default().stride(4);
    let line = conv1d(&whole(&[2, 12, 3]), &whole(&[5, 4, 3]), &stride)?;
    assert_eq!(only_kernel(&line), ("matmul", "float32 m=6 n=5 k=12".to_owned()));
    let image = conv2d(&whole(&[2, 8, 12, 3]), &whole(&[5, 4, 4, 3]), &stride)?;
    assert_eq!(only_kernel(&image).1, "float32 batch 4, 4x3 to 1x3 by 4x1 taps, 12 to 5 channels");
    Ok(())
}

#[test]
fn an_impossible_setting_is_named_by_the_call() {
    let (x, w, plain) = (whole(&[1, 8, 8, 6]), whole(&[4, 3, 3, 6]), Conv::default);
    let with = |settings: Conv| conv2d(&x, &w, &settings);
    for (result, words) in [
        (with(plain().groups(0)), "[conv2d] groups must be at least 1, not 0"),
        (with(plain().groups(4)), "groups, 4, does not divide the 6 channels"),
        (conv2d(&x, &whole(&[4, 3, 3, 2]), &plain().groups(3)), "does not divide the 4 output channels"),
        (with(plain().stride([1, 0])), "stride must be at least 1, not 0"),
        (with(plain().stride([1, 1, 1])), "stride [1, 1, 1] needs one value or 2"),
        (with(plain().dilation(4)), "the filter spans 9 with its dilation, the input only 8"),
        (with(plain().padding(isize::MIN)), "padding must be under 2^31 in size"),
        (with(plain().padding(1 << 20)), "the output pixels"),
        (conv2d(&whole(&[1, 6, 8, 8]), &w, &plain()), "needs 6; channels go last"),
        (conv_transpose2d(&x, &w, &ConvTranspose::default().stride(0)), "stride must be at least 1"),
        (x.max_pool(&Pool::new([9, 2])), "[max_pool] along spatial axis 0 the window spans 9"),
    ] {
        let message = result.expect_err(words).to_string();
        assert!(message.contains(words), "{message}");
    }
}
