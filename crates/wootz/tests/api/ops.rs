//! Values, dtypes and errors of the Rust interface. The Python tests compare every op with NumPy and MLX.

use wootz::*;

fn counting(shape: &[usize]) -> Array {
    arange(0, shape.iter().product::<usize>() as i64, 1, DType::I32).unwrap().reshape(shape).unwrap()
}

#[test]
fn half_types_are_summed_in_float32() -> Result<()> {
    assert_eq!(ones(&[70_000], DType::F16)?.mean(..)?.item::<f32>()?, 1.0);
    assert_eq!(ones(&[1000], DType::BF16)?.cumsum(0)?.narrow(0, -1..)?.item::<f32>()?, 1000.0);
    let into_one = zeros(&[1], DType::BF16)?.at(zeros(&[1000], DType::U8)?).add(1)?;
    assert_eq!(into_one.item::<f32>()?, 1000.0);
    let line = ones(&[5000], DType::F16)?;
    assert_eq!(line.matmul(&line)?.item::<f32>()?, 5000.0);
    Ok(())
}

#[test]
fn grouped_heads_multiply_without_a_copy() -> Result<()> {
    let (queries, keys) = (counting(&[2, 3, 2, 1, 4]), counting(&[2, 3, 1, 7, 4]));
    eval(&[queries.clone(), keys.clone()])?;
    let keys = keys.narrow(3, ..5)?;
    let scores = queries.matmul(&keys.mt()?)?;
    let kernels = explain(&scores)?.kernels;
    assert_eq!((kernels.len(), kernels[0].problem.as_str()), (1, "int32 m=2 n=5 k=4, batch (2, 3)"));
    assert_eq!(scores.to_vec::<i32>()?, (queries * keys).sum(-1)?.to_vec::<i32>()?);
    Ok(())
}

#[test]
fn empty_arrays_give_empty_results_or_identities() -> Result<()> {
    let empty = zeros(&[3, 0], DType::F32)?;
    assert_eq!(empty.sum(1)?.to_vec::<f32>()?, [0.0; 3]);
    assert_eq!(empty.prod(..)?.item::<f32>()?, 1.0);
    assert_eq!(empty.max(0)?.softmax(0)?.to_vec::<f32>()?, [0f32; 0]);
    assert_eq!(empty.matmul(&empty.t()?)?.to_vec::<f32>()?, [0.0; 9]);
    assert_eq!(concatenate(&[empty, ones(&[3, 1], DType::I8)?], 1)?.to_vec::<f32>()?, [1.0; 3]);
    Ok(())
}

#[test]
fn keys_split_and_draw_as_mlx_s_do() -> Result<()> {
    let key = random::key(0)?;
    assert_eq!(random::split(&key, 2)?.to_vec::<u32>()?, [4146024105, 967050713, 2718843009, 1272950319]);
    let normals = random::normal(0, 1, &[3], DType::F32, Some(&key))?.to_vec::<f32>()?;
    for (found, expected) in normals.into_iter().zip([1.816_087_1f32, -0.482_623, 0.339_889_26]) {
        assert!(found.to_bits().abs_diff(expected.to_bits()) <= 2, "{found} is not {expected}");
    }
    random::seed(0)?;
    let second_half = random::split(&key, 2)?.index(1)?;
    assert_eq!(
        random::bits(&[5], None)?.to_vec::<u32>()?,
        random::bits(&[5], Some(&second_half))?.to_vec::<u32>()?
    );
    assert_eq!(random::state()?.to_vec::<u32>()?, [4146024105, 967050713]);
    Ok(())
}

#[test]
fn wide_ranges_of_integers_reach_every_low_bit() -> Result<()> {
    let draws =
        random::randint(-5, 1i64 << 40, &[1000], DType::I64, Some(&random::key(1)?))?.to_vec::<i64>()?;
    assert!(draws.iter().all(|draw| (-5..1 << 40).contains(draw)));
    assert!((400..600).contains(&draws.iter().filter(|&draw| draw % 2 == 0).count()));
    Ok(())
}

#[test]
fn an_error_names_the_op_and_what_it_got() {
    let x = counting(&[2, 3]);
    let refused = [
        (x.add(counting(&[4])), "[add] shapes (2, 3) and (4,) cannot be broadcast together"),
        (
            x.matmul(&x),
            "[matmul] cannot multiply (2, 3) by (2, 3): the first has 3 columns, the second 2 rows",
        ),
        (
            addmm(&counting(&[3]).exp().unwrap(), &x, &x.t().unwrap(), 1.0, 1.0),
            "[addmm] shape (3,) cannot be broadcast to shape (2, 2)",
        ),
        (x.reshape(&[4, AUTO]), "[reshape] cannot arrange 6 elements as shape (4, -1)"),
        (x.sum(2), "[sum] axis 2 is out of range for 2 dimensions"),
        (x.narrow(0, ..0).unwrap().max(0), "[max] an empty axis of shape (0, 3) has no max"),
        (x.narrow(0, Span::ALL.step_by(0)), "[slice] the step cannot be zero"),
        (x.index((0, -4)), "index -4 is out of range for axis 1 of size 3"),
        (x.take(&x.exp().unwrap(), 0), "[take] needs integer indices, not float32"),
        (x.astype(DType::U8).unwrap().add(-1), "[add] the integer -1 does not fit uint8"),
        (zeros(&[1 << 31], DType::U8), "[full] shape (2147483648,) is too large"),
        (
            x.broadcast_to(&[1 << 30, 1 << 30, 2, 3]),
            "[broadcast_to] shape (1073741824, 1073741824, 2, 3) is too large",
        ),
        (Array::from_slice(&[1, 2], &[3]), "[array] 2 int32 values cannot fill shape (3,)"),
    ];
    for (result, message) in refused {
        let error = result.expect_err(message).to_string();
        assert!(error.starts_with(message), "{error:?} is not {message:?}");
    }
}

#[test]
#[should_panic(expected = "[mul] shapes (2,) and (3,) cannot be broadcast together")]
fn an_operator_panics_with_its_method_s_message() {
    let _ = counting(&[2]) * counting(&[3]);
}
