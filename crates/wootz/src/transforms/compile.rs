//! Tracing a function once, and replaying it.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::tape::Running;
use crate::eval::{Replay, Routines};
use crate::graph::{Inputs, Locked, Lowering, Program, Spec, lock, next_serial};
use crate::ops::{Given, Identity};
use crate::{Array, Device, Error, Path, Result, Tree};

static ENABLED: AtomicBool = AtomicBool::new(true);

/// Turns [`compile`] on or off for every thread. While it is off, a compiled function is simply called.
pub fn set_compile_enabled(enabled: bool) {
    ENABLED.store(enabled, Relaxed);
}

/// What [`set_compile_enabled`] last set.
pub fn compile_enabled() -> bool {
    ENABLED.load(Relaxed)
}

/// The function that does what `f` does, with the same bits, but builds and plans its graph only once.
///
/// `f` is called once for each combination of names, shapes and dtypes in its argument, and cannot evaluate what
/// depends on that. Everything else is frozen at that call: what `f` captures, the argument's fields that are no
/// arrays, and random draws without a key.
///
/// Drop an argument before evaluating the result, and its memory is reused: a training step then updates its
/// weights in place.
///
/// ```
/// # use wootz::*;
/// let step = compile(|w: &Array| Ok(w - grad(|w: &Array| w.square()?.sum(..))(w)? * 0.25));
/// let mut w = Array::from_slice(&[8.0f32, -16.0], &[2])?;
/// for _ in 0..3 {
///     w = step(&w)?;
///     w.eval()?;
/// }
/// assert_eq!(w.to_vec::<f32>()?, [1.0, -2.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn compile<X: Tree, Y: Tree>(f: impl Fn(&X) -> Result<Y>) -> impl Fn(&X) -> Result<Y> {
    // A lock of their own could be left held by a fork.
    let traces = Locked::new(HashMap::<(String, Signature), Arc<(Compiled, Y)>>::new());
    move |argument| {
        if !compile_enabled() {
            return f(argument);
        }
        let (mut names, mut arrays) = (String::new(), Vec::new());
        argument.clone().visit(&Path::ROOT, &mut |path, array| {
            _ = write!(names, "{path}\0");
            arrays.push(array.clone());
        });
        let key = (names, Signature::of(&arrays));
        let known = traces.get(&lock()).get(&key).cloned();
        if let Some((compiled, structure)) = known.as_deref() {
            return Ok(structure.with_arrays(compiled.call(&arrays)?));
        }
        let mut structure = None;
        let flat = |stand_ins: Vec<Array>| {
            let outputs = f(&argument.with_arrays(stand_ins))?;
            structure = Some(outputs.with_arrays(std::iter::repeat(crate::scalar(0)?)));
            Ok(outputs.arrays())
        };
        let compiled = Compiled::trace(flat, &arrays)?;
        let structure = structure.expect("the function has returned");
        let outputs = structure.with_arrays(compiled.call(&arrays)?);
        if compiled.is_reusable() {
            let replaced = traces.get_mut(&mut lock()).insert(key, Arc::new((compiled, structure)));
            drop(replaced); // after the lock
        }
        Ok(outputs)
    }
}

/// What a trace depends on: its arguments' shapes and dtypes, and the settings that ops read when they are built.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    specs: Vec<Spec>,
    device: Device,
    allows_tf32: bool,
}

impl Signature {
    /// The signature of a call on `arguments`, here and now.
    pub fn of(arguments: &[Array]) -> Signature {
        let specs = arguments.iter().map(|argument| argument.spec().clone()).collect();
        Signature { specs, device: Device::current(), allows_tf32: crate::allow_tf32() }
    }
}

/// One trace of a function over a list of arrays. [`compile`] keeps one for each [`Signature`].
pub struct Compiled {
    routines: Arc<Routines>,
    captured: Vec<Array>,
    is_inlined: bool,
}

impl Compiled {
    /// Up to this many elementwise ops and views are better fused into their neighbours than replayed apart.
    const MOST_INLINED: usize = 64;

    /// Calls `f` on stand-ins for `arguments`, and records what it does.
    pub fn trace(f: impl FnOnce(Vec<Array>) -> Result<Vec<Array>>, arguments: &[Array]) -> Result<Compiled> {
        let (since, running) = (next_serial(), Running::start());
        let stand_in =
            |array: &Array| Array::apply_in(Some(&running.0), Given(array.spec().clone()), Inputs::new());
        let stand_ins = arguments.iter().map(stand_in).collect::<Result<Vec<_>>>()?;
        let outputs = f(stand_ins.clone())?;
        drop(running);
        let (program, captured) = Program::record(stand_ins, outputs, since);
        let fuses = |template: &Array| {
            matches!(
                template.lowering(),
                Some(Lowering::Elementwise(_) | Lowering::View(_) | Lowering::Source(_))
            )
        };
        let is_slight = program.templates().len() <= Self::MOST_INLINED && program.templates().all(fuses);
        // Exchanges take turns with those outside the function, so they cannot hide in one step. Nor can the checks
        // of an empty result, which would not wait for that step.
        let must_show =
            |template: &Array| template.turn().is_some() || template.size() == 0 && template.is_dependent();
        let is_inlined = is_slight || program.templates().any(must_show);
        Ok(Compiled { routines: Arc::new(Routines::new(program)), captured, is_inlined })
    }

    /// Whether the trace holds for later calls. It does not if it captured what a running transform varies.
    pub fn is_reusable(&self) -> bool {
        !self.captured.iter().any(|array| array.is_traced())
    }

    /// The function's outputs for `arguments`, which have the shapes and dtypes that it was traced with.
    pub fn call(&self, arguments: &[Array]) -> Result<Vec<Array>> {
        let program = &self.routines.program;
        let inputs: Vec<_> = arguments.iter().chain(&self.captured).cloned().collect();
        if !inputs.iter().map(Array::spec).eq(&program.inputs) {
            return Err(Error::invalid(
                "compile",
                "the arguments differ from the traced ones in shape or dtype",
            ));
        }
        if self.is_inlined || inputs.iter().any(|input| input.is_traced()) {
            return Ok(program.inline(inputs));
        }
        let mut read = arguments.iter().map(at_start).collect::<Result<Inputs>>()?;
        read.extend(self.captured.iter().cloned());
        Ok(program.finish(inputs, Array::apply_joint(Replay::new(self.routines.clone()), read)?))
    }
}

/// A plan holds for one layout, so a slice that moves through its array, as a batch does, has to be copied.
fn at_start(argument: &Array) -> Result<Array> {
    match argument.stored() {
        Some(stored) if stored.layout.offset == 0 => Ok(argument.clone()),
        _ => Array::apply(Identity::AtStart, [argument.clone()]),
    }
}
