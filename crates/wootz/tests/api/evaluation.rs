//! Donation, depth, threads and failures.

use std::sync::Barrier;

use wootz::*;

fn counting(shape: &[usize]) -> Result<Array> {
    let array = arange(0, shape.iter().product::<usize>() as i64, 1, DType::F32)?.reshape(shape)?;
    array.eval()?;
    Ok(array)
}

#[test]
fn updating_one_row_of_a_cache_copies_nothing() -> Result<()> {
    let mut cache = counting(&[1000, 4])?;
    for row in 0..3 {
        cache = cache.narrow_update(0, row..row + 1, -1)?;
        let kernels = explain(&cache)?.kernels;
        assert_eq!((kernels.len(), kernels[0].in_place, kernels[0].bytes), (1, true, 16));
        cache.narrow(0, ..row + 1)?.sum(..)?.eval()?;
    }
    assert_eq!(cache.narrow(0, 2..4)?.to_vec::<f32>()?, [-1.0, -1.0, -1.0, -1.0, 12.0, 13.0, 14.0, 15.0]);
    Ok(())
}

#[test]
fn an_elementwise_op_writes_over_an_input_that_nothing_else_holds() -> Result<()> {
    let doubled = counting(&[4])? * 2;
    assert!(explain(&doubled)?.kernels[0].in_place);
    assert_eq!(doubled.to_vec::<f32>()?, [0.0, 2.0, 4.0, 6.0]);
    Ok(())
}

#[test]
fn memory_that_anything_else_can_see_is_not_donated() -> Result<()> {
    type Holder = fn(&Array) -> Result<Array>;
    let evaluated_view: Holder = |x| x.reshape(&[2, 2]).inspect(|view| view.eval().unwrap());
    let holders: [Holder; 4] = [|x| Ok(x.clone()), |x| x.reshape(&[2, 2]), evaluated_view, |x| x.mul(1)];
    for hold in holders {
        let x = counting(&[4])?;
        let holder = hold(&x)?;
        (x + 10).eval()?;
        assert_eq!(holder.to_vec::<f32>()?, [0.0, 1.0, 2.0, 3.0]);
    }
    let x = counting(&[4])?;
    let export = x.host_view()?;
    (x + 10).eval()?;
    assert_eq!(export.get(3), Scalar::Float(3.0));
    Ok(())
}

#[test]
fn an_input_that_is_read_in_another_order_is_not_overwritten() -> Result<()> {
    let side = 300;
    let symmetric = counting(&[side, side]).map(|x| x.t().unwrap() + x)?;
    let expected = (0..side * side).map(|i| ((i / side + i % side) * (side + 1)) as f32);
    assert!(symmetric.to_vec::<f32>()?.into_iter().eq(expected));

    let shifted = counting(&[100_000]).and_then(|x| x.narrow_update(0, 1.., x.narrow(0, ..-1)? * 1))?;
    assert!(shifted.narrow(0, 1..)?.to_vec::<f32>()?.into_iter().eq((0..99_999).map(|i| i as f32)));
    Ok(())
}

#[test]
fn a_graph_a_million_ops_deep_is_evaluated_differentiated_and_dropped() {
    const DEPTH: usize = 1_000_000;
    let chain = |x: &Array| Ok((0..DEPTH).fold(x.clone(), |x, step| if step % 4 < 2 { -x } else { x + 1 }));
    let work = move || -> Result<()> {
        let start = full(&[], 0, DType::F32)?;
        drop(chain(&start)?);
        let (value, gradient) = value_and_grad(chain)(&start)?;
        assert_eq!((value.item::<f32>()?, gradient.item::<f32>()?), (DEPTH as f32 / 2.0, 1.0));
        let turned = (0..DEPTH).try_fold(counting(&[2, 2])?.exp()?, |x, _| x.t())?;
        assert_eq!(turned.greater(5)?.to_vec::<bool>()?, [false, false, true, true]);
        Ok(())
    };
    // The stack that macOS gives a thread: any recursion per node overflows it.
    std::thread::Builder::new().stack_size(512 * 1024).spawn(work).unwrap().join().unwrap().unwrap();
}

#[test]
fn threads_share_graphs_that_are_not_yet_evaluated() -> Result<()> {
    for _ in 0..100 {
        let ones = ones(&[48, 48], DType::F32)?;
        let shared = (0..4).try_fold(ones.clone(), |x, _| Ok(x.matmul(&ones)? / 48 + 1))?;
        let (results, barrier) =
            ((1..=4).map(|scale| (scale, &shared * scale)).collect::<Vec<_>>(), Barrier::new(4));
        drop(shared);
        std::thread::scope(|scope| {
            for (scale, result) in results {
                let barrier = &barrier;
                scope.spawn(move || {
                    barrier.wait();
                    assert_eq!(result.to_vec::<f32>().unwrap(), [5.0 * scale as f32; 48 * 48]);
                });
            }
        });
    }
    Ok(())
}

#[test]
fn a_failed_allocation_loses_nothing() -> Result<()> {
    let small = counting(&[4])? + 1;
    let huge = small.sum(..)?.broadcast_to(&[1 << 21, 1 << 21])?.exp()?;
    let later = &small * 2;
    for _ in 0..2 {
        let error = eval(&[huge.clone(), later.clone()]).unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { bytes, .. } if bytes >= 1 << 44), "{error}");
    }
    assert_eq!(later.to_vec::<f32>()?, [2.0, 4.0, 6.0, 8.0]);
    Ok(())
}

#[test]
fn a_bad_index_spoils_its_dependants_for_good_and_nothing_else() -> Result<()> {
    let (table, indices) = (counting(&[5, 2])?, Array::from_slice(&[1, -6, 9], &[3])?);
    for rows in [table.take(&indices, 0)?, counting(&[5, 2])?.at(indices).add(1)?] {
        let (dependant, unrelated) = (rows.sum(..)? + 1, table.sum(..)?);
        for array in [&dependant, &rows, &dependant, &rows.t()?] {
            assert_eq!(array.to_vec::<f32>(), Err(Error::Index { index: -6, axis: 0, length: 5, window: 1 }));
        }
        assert_eq!(unrelated.item::<f32>()?, 45.0);
    }
    Ok(())
}

#[test]
fn arrays_pass_between_devices_and_gradients_stay_on_theirs() -> Result<()> {
    let on = |device: Device, f: &dyn Fn() -> Result<Array>| {
        let _scope = device.scope();
        f()
    };
    let (x, default) = (counting(&[3])?, Device::current());
    let f = |x: &Array| on(Device::Cpu, &|| (x * 2).square())?.mul(x);
    let y = f(&x)?;
    assert_eq!(y.device(), default);
    assert_eq!(explain(&y)?.kernels.len(), if default == Device::Cpu { 1 } else { 2 });
    assert_eq!(y.to_vec::<f32>()?, [0.0, 4.0, 32.0]);

    let gradient = grad(|x: &Array| on(Device::Cpu, &|| x.exp())?.sum(..))(&x)?;
    assert_eq!(gradient.device(), Device::Cpu);
    let absent = on(Device::Cuda(200), &|| x.exp())?.eval().unwrap_err();
    assert!(absent.to_string().starts_with("cuda:200: no such device"), "{absent}");
    Ok(())
}
