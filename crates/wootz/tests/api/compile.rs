//! `compile` over trees.

use std::cell::Cell;
use std::collections::BTreeMap;

use wootz::*;

fn noise(shape: &[usize], seed: u64) -> Result<Array> {
    random::normal(0, 1, shape, DType::F32, Some(&random::key(seed)?)).inspect(|array| array.eval().unwrap())
}

#[test]
fn names_shapes_and_dtypes_choose_the_trace() -> Result<()> {
    let traces = Cell::new(0);
    let f = compile(|tree: &BTreeMap<String, Array>| {
        traces.set(traces.get() + 1);
        tree.try_map(|name, array| array.sum(..)?.add(name.len() as i32))
    });
    for _ in 0..2 {
        for (name, length, dtype) in
            [("a", 2, DType::F32), ("bc", 2, DType::F32), ("a", 3, DType::F32), ("a", 3, DType::I32)]
        {
            let result = f(&[(name.to_owned(), ones(&[length], dtype)?)].into())?;
            assert_eq!(result[name].item::<f32>()?, (length + name.len()) as f32);
        }
    }
    assert_eq!(traces.get(), 4);
    Ok(())
}

#[test]
fn a_training_step_leaves_each_array_of_its_state_where_it_was() -> Result<()> {
    let _on_cpu = Device::Cpu.scope();
    let x = noise(&[8, 16], 0)?;
    let step = |(weights, speeds): &(Vec<Array>, Vec<Array>)| {
        let loss =
            |weights: &Vec<Array>| weights.iter().try_fold(x.clone(), |x, w| x.matmul(w)?.tanh())?.sum(..);
        let speeds: Vec<_> = speeds.iter().zip(grad(loss)(weights)?).map(|(v, g)| v * 0.9 + g).collect();
        Ok((weights.iter().zip(&speeds).map(|(w, v)| v * -0.1 + w).collect(), speeds))
    };
    let start = || {
        let arrays = || (1..4).map(|seed| noise(&[16, 16], seed)).collect::<Result<Vec<_>>>();
        Ok::<_, Error>((arrays()?, arrays()?))
    };
    let places = |state: &(Vec<Array>, Vec<Array>)| {
        state.arrays().iter().map(|array| array.host_view().unwrap().bytes().as_ptr()).collect::<Vec<_>>()
    };
    let (compiled, mut state, mut plain) = (compile(step), start()?, start()?);
    let before = places(&state);
    for _ in 0..3 {
        (state, plain) = (compiled(&state)?, step(&plain)?);
        eval(&state)?;
        assert_eq!(places(&state), before);
    }
    for (got, want) in state.arrays().iter().zip(plain.arrays()) {
        assert_eq!(got.to_vec::<f32>()?, want.to_vec::<f32>()?);
    }
    Ok(())
}

#[test]
fn a_few_elementwise_ops_still_fuse_with_their_neighbours() -> Result<()> {
    let x = noise(&[4, 4], 0)?;
    let y = compile(|x: &Array| Ok(x * x.tanh()?))(&x.matmul(&x)?)?;
    assert_eq!(explain(&y)?.kernels.len(), 1);
    Ok(())
}

#[test]
fn a_trace_refuses_other_arguments() -> Result<()> {
    let compiled = Compiled::trace(|x| Ok(vec![x[0].sum(..)?]), &[noise(&[2], 0)?])?;
    assert!(compiled.call(&[noise(&[3], 0)?]).is_err() && compiled.call(&[]).is_err());
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_child_calls_what_another_thread_was_inside_at_the_fork() -> Result<()> {
    use std::sync::Barrier;

    static MEETING: Barrier = Barrier::new(2);
    thread_local!(static LINGERS: Cell<bool> = const { Cell::new(false) });

    /// A result that can keep a thread inside the call that builds it.
    #[derive(Clone)]
    struct Slow(Array);

    impl Tree for Slow {
        fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
            if LINGERS.take() {
                MEETING.wait();
                MEETING.wait();
            }
            visit(at, &mut self.0);
        }
    }

    let f = compile(|x: &Array| x.sum(..).map(Slow));
    let total = || {
        let _on_cpu = Device::Cpu.scope();
        f(&ones(&[3], DType::F32)?)?.0.item::<f32>()
    };
    total()?;
    let mut status = -1;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            LINGERS.set(true);
            total()
        });
        MEETING.wait();
        // SAFETY: the child calls only this library, which prepares for forks, and exits without unwinding.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(20);
                libc::_exit(i32::from(total() != Ok(3.0)));
            }
            libc::waitpid(child, &mut status, 0);
        }
        MEETING.wait();
    });
    assert_eq!(status, 0);
    Ok(())
}
