//! How transforms treat arguments, kinks and bad input. The rules themselves are tested inside the crate.

use std::collections::BTreeMap;

use wootz::*;

fn vector(values: &[f32]) -> Array {
    Array::from_slice(values, &[values.len()]).unwrap()
}

fn slope(f: impl Fn(&Array) -> Result<Array>, at: &[f32]) -> Vec<f32> {
    grad(|x: &Array| f(x)?.sum(..))(&vector(at)).unwrap().to_vec().unwrap()
}

#[test]
fn kinks_have_mlx_s_gradients() {
    assert_eq!(slope(|x| x.max(..), &[2.0, 1.0, 2.0]), [0.5, 0.0, 0.5]);
    assert_eq!(slope(|x| x.maximum(0), &[-1.0, 0.0, 1.0]), [0.0, 0.0, 1.0]);
    assert_eq!(slope(|x| x.zeros_like()?.minimum(x), &[0.0]), [1.0]);
    assert_eq!(slope(Array::abs, &[-3.0, 0.0]), [-1.0, 0.0]);
    assert_eq!(slope(|x| x.prod(..), &[2.0, 0.0, 3.0]), [0.0, 6.0, 0.0]);
    assert_eq!(slope(|x| x.cumprod(0), &[2.0, 0.0, 3.0]), [1.0, 8.0, 0.0]);
    assert_eq!(slope(|x| x.logaddexp(f32::NEG_INFINITY), &[1.0, f32::NEG_INFINITY]), [1.0, 0.5]);
    assert_eq!(slope(|x| x.stop_gradient()?.mul(x), &[3.0]), [3.0]);
}

#[test]
fn complex_gradients_are_conjugated() -> Result<()> {
    let gradient = grad(|z: &Array| z.square()?.real())(&scalar(c64::new(1.0, 2.0))?)?;
    assert_eq!(gradient.item::<c64>()?, c64::new(2.0, -4.0));
    Ok(())
}

#[test]
fn a_gradient_has_the_structure_and_dtypes_of_its_argument() -> Result<()> {
    let used = vector(&[1.0, 2.0]).astype(DType::BF16)?;
    let parameters = BTreeMap::from([("used".to_owned(), used), ("unused".to_owned(), vector(&[5.0]))]);
    let loss =
        |p: &BTreeMap<String, Array>| Ok(((&p["used"] * vector(&[3.0, 4.0])).sum(..)?, p["used"].exp()?));
    let ((value, extra), gradient) = value_and_grad(loss)(&parameters)?;
    assert_eq!((value.item::<f32>()?, extra.shape()), (11.0, &[2][..]));
    assert_eq!(gradient["used"].to_vec::<bf16>()?, [3.0, 4.0].map(bf16::from_f32));
    assert_eq!(gradient["unused"].to_vec::<f32>()?, [0.0]);
    Ok(())
}

#[test]
fn an_array_that_is_also_captured_is_a_constant_there() -> Result<()> {
    let x = scalar(3.0)?;
    assert_eq!(grad(|y: &Array| y.mul(&x))(&x)?.item::<f32>()?, 3.0);
    // The inner derivative must not take the outer argument for its own.
    let outer = |x: &Array| x.mul(grad(|y: &Array| x.add(y))(x)?);
    assert_eq!(grad(outer)(&x)?.item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn a_differentiated_function_may_branch_on_values() -> Result<()> {
    let f = |x: &Array| {
        let y = (x * x).exp()?.log()? * x;
        if y.item::<f64>()? > 0.0 { Ok(y) } else { Ok(-y) }
    };
    for (x, second_derivative) in [(2.0, 12.0), (-2.0, 12.0)] {
        let found = grad(grad(f))(&full(&[], x, DType::F64)?)?.item::<f64>()?;
        assert!((found - second_derivative).abs() < 1e-9, "{found}");
    }
    Ok(())
}

#[test]
fn a_shared_weight_s_gradient_is_one_product() -> Result<()> {
    let (x, w) = (ones(&[8, 16, 4], DType::F32)?, ones(&[4, 5], DType::F32)?);
    let cotangent = ones(&[8, 16, 5], DType::F32)?;
    eval(&[x.clone(), w.clone(), cotangent.clone()])?;
    let (_, gradient) = vjp(|w: &Array| x.matmul(w), &w, &cotangent)?;
    let kernels = explain(&gradient)?.kernels;
    assert_eq!((kernels.len(), kernels[0].problem.as_str()), (1, "float32 m=4 n=5 k=128"));
    Ok(())
}

#[test]
fn vmap_broadcasts_what_is_not_mapped_and_takes_empty_batches() -> Result<()> {
    let f = |x: &Array| Ok((x.sum(..)?, vector(&[7.0])));
    let (sums, constant) = vmap(f)(&ones(&[3, 2], DType::F32)?)?;
    assert_eq!((sums.to_vec::<f32>()?, constant.shape()), (vec![2.0; 3], &[3, 1][..]));
    assert_eq!(vmap(f)(&ones(&[0, 2], DType::F32)?)?.0.to_vec::<f32>()?, [0f32; 0]);
    Ok(())
}

#[test]
fn vmap_over_keys_draws_as_a_loop_does() -> Result<()> {
    let keys = random::split(&random::key(3)?, 4)?;
    let draw = |key: &Array| random::normal(0, 1, &[5], DType::F32, Some(key));
    let looped = keys.unstack(0)?.iter().map(draw).collect::<Result<Vec<_>>>()?;
    assert_eq!(vmap(draw)(&keys)?.to_vec::<f32>()?, stack(&looped, 0)?.to_vec::<f32>()?);
    Ok(())
}

#[test]
fn misuse_is_an_error_that_names_the_cause() -> Result<()> {
    let x = vector(&[1.0, 2.0]);
    let refused = [
        (grad(Array::exp)(&x).err(), "must return a scalar"),
        (grad(|i: &Array| x.take(i, 0))(&scalar(1)?).err(), "no derivative by indices"),
        (vjp(Array::exp, &x, &vector(&[1.0])).err(), "cotangent of shape (1,) does not match shape (2,)"),
        (jvp(Array::exp, &x, &vector(&[1.0])).err(), "tangent of shape (1,)"),
        (vmap(|x: &Array| x.eval().map(|()| x.clone()))(&x).err(), "an argument of vmap"),
        (
            vmap(|(a, b): &(Array, Array)| a.add(b))(&(x.clone(), vector(&[1.0]))).err(),
            "different lengths: [2, 1]",
        ),
    ];
    for (error, words) in refused {
        assert!(
            error.as_ref().is_some_and(|error| error.to_string().contains(words)),
            "{error:?} lacks {words:?}"
        );
    }
    Ok(())
}
