//! Attention, cross entropy and the norms: what they store, and what they do at their limits.

use wootz::*;

fn normal(shape: &[usize], dtype: DType) -> Result<Array> {
    let count = shape.iter().product::<usize>() as u64;
    let values = (arange(0, count, 1, DType::F32)?.square()? * 0.37).sin()?.astype(dtype)?;
    values.eval()?;
    values.reshape(shape)
}

fn bytes_moved(arrays: &impl Tree) -> Result<usize> {
    Ok(explain(arrays)?.kernels.iter().map(|kernel| kernel.bytes).sum())
}

#[test]
fn heads_are_split_and_joined_without_a_copy() -> Result<()> {
    let x = normal(&[2, 70, 3 * 16], DType::BF16)?;
    let attend = |x: &Vec<Array>| {
        let [q, k, v] = [0, 1, 2].map(|index| x[index].unflatten(2, &[3, 16])?.swapaxes(1, 2));
        scaled_dot_product_attention(&q?, &k?, &v?, &AttentionOptions::causal())?
            .swapaxes(1, 2)?
            .flatten(2, 3)
    };
    let arguments = vec![x.clone(); 3];
    assert_eq!(explain(&attend(&arguments)?)?.kernels.len(), 1);
    let report = explain(&vjp(attend, &arguments, &x)?)?;
    assert_eq!(report.kernels.len(), 3, "attention, the row sums and the gradient: {report}");
    Ok(())
}

#[test]
fn heads_too_wide_for_the_kernel_give_what_it_would() -> Result<()> {
    let (q, k) = (normal(&[1, 4, 9, 8], DType::F64)?, normal(&[1, 2, 11, 8], DType::F64)?);
    let attend = |v: &Array| scaled_dot_product_attention(&q, &k, v, &AttentionOptions::causal());
    let v = normal(&[1, 2, 11, 300], DType::F64)?;
    let halves = v.split(2, 3)?.iter().map(attend).collect::<Result<Vec<_>>>()?;
    assert!(attend(&v)?.allclose(&concatenate(&halves, 3)?, 0.0, 1e-12, false)?.item::<bool>()?);
    Ok(())
}

#[test]
fn cross_entropy_and_its_gradient_pass_over_the_logits_four_times() -> Result<()> {
    let (logits, targets) = (normal(&[8, 5000], DType::BF16)?, arange(0, 8, 1, DType::I32)?);
    let both = value_and_grad(|logits: &Array| logits.cross_entropy(&targets)?.mean(..))(&logits)?;
    // The gather of the targets' logits counts as a fifth, though it reads only those.
    assert!(bytes_moved(&both)? < 6 * logits.nbytes(), "{}", explain(&both)?);
    assert_eq!((both.0.dtype(), both.1.dtype()), (DType::F32, DType::BF16));
    Ok(())
}

#[test]
fn a_bad_target_fails_the_loss_and_the_gradient() -> Result<()> {
    let logits = normal(&[2, 3], DType::F32)?;
    for target in [-1, 3] {
        let loss = |logits: &Array| logits.cross_entropy(&Array::from_slice(&[0, target], &[2])?)?.sum(..);
        assert!(matches!(loss(&logits)?.eval(), Err(Error::Index { .. })));
        assert!(matches!(grad(loss)(&logits)?.eval(), Err(Error::Index { .. })));
    }
    Ok(())
}

#[test]
fn the_gradients_of_a_norm_store_nothing_but_themselves() -> Result<()> {
    let (x, vector) = (normal(&[64, 512], DType::BF16)?, normal(&[512], DType::BF16)?);
    let (arguments, cotangent) = (vec![x.clone(), vector.clone(), vector], normal(x.shape(), DType::BF16)?);
    let layer = |a: &Vec<Array>| a[0].layer_norm(Some(&a[1]), Some(&a[2]), 1e-5);
    let rms = |a: &Vec<Array>| a[0].rms_norm(Some(&a[1]), 1e-5);
    for (gradients, passes) in
        [(vjp(layer, &arguments, &cotangent)?.1, 11), (vjp(rms, &arguments, &cotangent)?.1, 8)]
    {
        assert!(bytes_moved(&gradients)? < (passes + 1) * x.nbytes(), "{}", explain(&gradients)?);
    }
    Ok(())
}
