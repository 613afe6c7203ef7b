//! What shares a kernel, and that sharing changes no bit.

use fastrand::Rng;
use wootz::*;

fn data(shape: &[usize], dtype: DType, seed: u64) -> Array {
    let mut rng = Rng::with_seed(seed);
    let values: Vec<f32> = (0..shape.iter().product()).map(|_| rng.f32() * 2.0 - 1.0).collect();
    let array = Array::from_slice(&values, shape).unwrap().astype(dtype).unwrap();
    array.eval().unwrap();
    array
}

fn floats(shape: &[usize]) -> Array {
    data(shape, DType::F32, shape.iter().sum::<usize>() as u64)
}

#[track_caller]
fn kinds(arrays: &impl Tree) -> Vec<&'static str> {
    explain(arrays).unwrap().kernels.iter().map(|kernel| kernel.kind).collect()
}

fn gelu(y: Array) -> Result<Array> {
    Ok(0.5 * &y * (1 + (0.797_884_560_8 * (&y + 0.044_715 * &y * &y * &y)).tanh()?))
}

#[test]
fn a_linear_layer_with_its_activation_and_residual_is_one_kernel() -> Result<()> {
    let (x, w, bias) = (floats(&[2, 5, 8]), floats(&[8, 8]), floats(&[8]));
    let y = gelu(x.matmul(&w.t()?)? + &bias)? + &x;
    assert_eq!(kinds(&y), ["matmul"]);
    assert_eq!(explain(&y)?.kernels[0].problem, "float32 m=10 n=8 k=8");
    let of_vector = gelu(bias.matmul(&w)? + &bias)?;
    assert_eq!(kinds(&of_vector), ["matmul"]);
    Ok(())
}

#[test]
fn views_launch_nothing() -> Result<()> {
    let view = floats(&[4, 6]).t()?.narrow(0, 1..5)?.unflatten(0, &[2, 2])?.broadcast_to(&[3, 2, 2, 4])?;
    assert!(kinds(&view).is_empty());
    let merged = view.reshape(&[AUTO])?;
    assert_eq!(kinds(&merged), ["map"]);
    Ok(())
}

#[test]
fn a_value_that_is_held_is_stored_by_the_kernel_that_computes_it() -> Result<()> {
    let product = floats(&[4, 8]).matmul(&floats(&[8, 3]))?;
    let activated = product.tanh()?;
    assert_eq!(kinds(&activated), ["matmul"]);
    activated.eval()?;
    assert!(product.is_evaluated());
    Ok(())
}

#[test]
fn a_costly_op_is_not_repeated_through_a_broadcast() -> Result<()> {
    let (wide, row) = (floats(&[100, 8]), floats(&[8]));
    let (costly, cast) = (&wide * row.exp()?, &wide * row.astype(DType::F64)?);
    assert_eq!((kinds(&costly), kinds(&cast)), (vec!["map", "map"], vec!["map"]));
    Ok(())
}

#[test]
fn reductions_concatenation_and_counting_take_in_what_precedes_them() -> Result<()> {
    let (x, y) = (floats(&[6, 8]), floats(&[8, 6]));
    let error = (&x - y.t()?).square()?.sum(..)?;
    assert_eq!(kinds(&error), ["reduce"]);
    let joined = concatenate(&[x.exp()?, x.matmul(&y)? * 2], 1)?;
    assert_eq!(kinds(&joined), ["map", "matmul"]);
    let masked = x.tril(1)?;
    assert_eq!(kinds(&masked), ["map"]);
    Ok(())
}

#[test]
fn an_epilogue_whose_strides_do_not_fit_the_product_runs_after_it() -> Result<()> {
    let (x, w, per_batch) = (floats(&[3, 4, 8]), floats(&[8, 5]), floats(&[3, 1, 5]));
    let (fused, product) = (x.matmul(&w)? * &per_batch, x.matmul(&w)?);
    assert_eq!(kinds(&fused), ["matmul", "map"]);
    product.eval()?;
    assert_eq!(fused.to_vec::<f32>()?, (product * per_batch).to_vec::<f32>()?);
    Ok(())
}

#[test]
fn a_group_keeps_to_the_device_s_limits() -> Result<()> {
    let terms: Vec<_> = (0..200).map(|term| Array::from_slice(&[term], &[1])).collect::<Result<_>>()?;
    let total = terms.iter().fold(scalar(0)?, |total, term| total + term);
    assert!((2..100).contains(&kinds(&total).len()));
    assert_eq!(total.item::<i32>()?, 199 * 200 / 2);
    Ok(())
}

#[test]
fn the_report_names_the_ops_the_plan_and_the_work() -> Result<()> {
    let y = floats(&[4, 8]).matmul(&floats(&[8, 2]))?.maximum(0)?;
    let report = explain(&y)?;
    assert_eq!((report.kernels[0].operations, report.kernels[0].bytes), (8 * (16 + 1), 4 * (32 + 16 + 8)));
    assert!(report.to_string().contains("fused: max\n   plan:  "), "{report}");
    assert!(!y.is_evaluated());
    Ok(())
}

/// One random op on square matrices from `pool`, which keeps their shape, dtype and rough size.
fn random_op(rng: &mut Rng, pool: &[Array], step: &impl Fn(Array) -> Array) -> Result<Array> {
    let mut pick = || &pool[pool.len() - 1 - rng.usize(..pool.len()).min(rng.usize(..pool.len()))];
    let (x, y, z) = (pick(), pick(), pick());
    let (side, dtype) = (x.shape()[0], x.dtype());
    let (half, axis) = (side / 2, rng.isize(0..2));
    let spread = |part: Array| step(part).broadcast_to(x.shape());
    Ok(step(match rng.usize(..21) {
        0 | 1 => x + y,
        2 | 3 => x * y,
        4 => x.tanh()?,
        5 => x * 0.75,
        6 => select(step(x.less(y)?), y, z)?,
        7 => step(x.astype(DType::F16)?).astype(dtype)?,
        8 => x.t()?,
        9 => x.flip(axis)?,
        10 => spread(x.narrow(axis, half..half + 1)?)?,
        11 => spread(x.sum(keep(axis))?)?,
        12 => step(x.t()?.reshape(&[AUTO])?).reshape(x.shape())?,
        13 => step(step(x.unflatten(1, &[2, half])?) * 0.5).flatten(1, 2)?,
        14 | 15 => step(x.matmul(y)?) * (1.0 / side as f64),
        16 => concatenate(&[step(x.narrow(axis, half..)?), step(y.narrow(axis, ..half)?)], axis)?,
        17 => x.narrow_update(axis, 1.., step(y.narrow(axis, ..-1)?))?,
        18 => x.narrow_update(axis, ..1, step(step(x.narrow(axis, -1..)?) * step(y.narrow(axis, ..1)?)))?,
        19 => x - spread(arange(0, side as i32, 1, dtype)?)?,
        _ => x.softmax(axis)?,
    }))
}

/// The bytes of some arrays of a random graph. The others are dropped first, so that they fuse and donate.
fn run_random_graph(seed: u64, step: impl Fn(Array) -> Array) -> Result<Vec<Vec<u8>>> {
    let mut rng = Rng::with_seed(seed);
    let (side, dtype) = ([2, 6, 40][rng.usize(..3)], [DType::F32, DType::BF16][rng.usize(..2)]);
    let mut pool: Vec<_> = (0..3).map(|input| data(&[side, side], dtype, seed + input)).collect();
    for _ in 0..rng.usize(2..25) {
        pool.push(random_op(&mut rng, &pool, &step)?);
    }
    let last = pool.pop().unwrap();
    pool.retain(|_| rng.usize(..5) == 0);
    last.eval()?;
    let bytes = |array: &Array| Ok(array.host_view()?.runs().flatten().copied().collect());
    pool.iter().chain([&last]).map(bytes).collect()
}

#[test]
fn random_graphs_have_the_bits_of_their_separate_steps() -> Result<()> {
    // On a GPU every new expression is compiled.
    let graphs = if Device::current() == Device::Cpu { 3000 } else { 25 };
    for seed in 0..graphs {
        let held = std::cell::RefCell::new(Vec::new());
        let stepwise = run_random_graph(seed, |array| {
            array.eval().unwrap();
            held.borrow_mut().push(array.clone()); // so that nothing is donated
            array
        })?;
        assert!(run_random_graph(seed, |array| array)? == stepwise, "seed {seed}");
    }
    Ok(())
}
