//! The one test of every primitive's rules.
//!
//! `jvp` answers to finite differences, `vjp` to `jvp`, and `vmap` to a loop. Each of the three transformed
//! functions is then tested in the same way, which covers second derivatives and every pair of transforms.

mod cases;
mod echo;

use std::collections::BTreeSet;

use fastrand::Rng;

use super::tape::Tape;
use crate::graph::Operation;
use crate::ops::Identity;
use crate::*;

type Function<'a> = &'a dyn Fn(&[Array]) -> Result<Array>;

/// How an argument is drawn.
#[derive(Clone, Copy)]
enum Draw {
    /// `float64` numbers in a range.
    Reals(&'static [usize], f64, f64),
    /// Indices of both signs into an axis of this length.
    Indices(&'static [usize], i32),
    /// Integers from 0 up to, and without, this one.
    Places(&'static [usize], i32),
}

struct Case {
    name: &'static str,
    arguments: Vec<Draw>,
    function: fn(&[Array]) -> Result<Array>,
    /// The rounding error of the arithmetic: complex numbers exist only in single precision.
    epsilon: f64,
}

impl Draw {
    fn sample(self, rng: &mut Rng) -> Result<Array> {
        match self {
            Draw::Reals(shape, low, high) => reals(rng, shape, low, high),
            Draw::Indices(shape, length) => integers(rng, shape, -length..length),
            Draw::Places(shape, length) => integers(rng, shape, 0..length),
        }
    }
}

fn integers(rng: &mut Rng, shape: &[usize], range: std::ops::Range<i32>) -> Result<Array> {
    Array::from_slice(&(0..shape.iter().product()).map(|_| rng.i32(range.clone())).collect::<Vec<_>>(), shape)
}

fn reals(rng: &mut Rng, shape: &[usize], low: f64, high: f64) -> Result<Array> {
    let values: Vec<_> = (0..shape.iter().product()).map(|_| low + (high - low) * rng.f64()).collect();
    Array::from_slice(&values, shape)
}

fn floats(arguments: &[Array]) -> Vec<Array> {
    arguments.iter().filter(|argument| argument.dtype().is_float()).cloned().collect()
}

/// `arguments` with other floating-point ones; indices stay.
fn with_floats(arguments: &[Array], floats: &[Array]) -> Vec<Array> {
    let mut floats = floats.iter();
    arguments.iter().map(|a| if a.dtype().is_float() { floats.next().unwrap() } else { a }.clone()).collect()
}

fn push_forward(f: Function, at: &[Array], tangents: &Vec<Array>) -> Result<Array> {
    Ok(jvp(|x: &Vec<Array>| f(&with_floats(at, x)), &floats(at), tangents)?.1)
}

/// The gradients, in one vector.
fn pull_back(f: Function, at: &[Array], cotangent: &Array) -> Result<Array> {
    let (_, gradients) = vjp(|x: &Vec<Array>| f(&with_floats(at, x)), &floats(at), cotangent)?;
    for (gradient, argument) in gradients.iter().zip(floats(at)) {
        assert_eq!((gradient.shape(), gradient.dtype()), (argument.shape(), argument.dtype()));
    }
    joined(&gradients)
}

fn joined(arrays: &[Array]) -> Result<Array> {
    concatenate(&arrays.iter().map(|array| array.flatten(0, -1)).collect::<Result<Vec<_>>>()?, 0)
}

struct Tester {
    rng: Rng,
    epsilon: f64,
    failures: Vec<String>,
}

impl Tester {
    fn like(&mut self, array: &Array) -> Result<Array> {
        reals(&mut self.rng, array.shape(), -1.0, 1.0)
    }

    fn compare(&mut self, what: String, got: &Array, want: &Array, tolerance: f64) -> Result<()> {
        let values = |array: &Array| array.astype(DType::F64)?.to_vec::<f64>();
        let (found, wanted) = (values(got)?, values(want)?);
        let bound = tolerance * wanted.iter().fold(1f64, |largest, value| largest.max(value.abs()));
        let close = found.iter().zip(&wanted).all(|(found, wanted)| (found - wanted).abs() <= bound);
        if !close || (got.shape(), got.dtype()) != (want.shape(), want.dtype()) {
            self.failures.push(format!("{what}: got {got:?} {found:?}, want {want:?} {wanted:?}"));
        }
        Ok(())
    }

    /// Tests `f` on arguments from `draw`, and its transforms `depth` levels down.
    fn test(&mut self, name: &str, f: Function, draws: &[Vec<Array>], depth: usize) -> Result<()> {
        let at = &draws[0];
        let tangents = floats(at).iter().map(|x| self.like(x)).collect::<Result<Vec<_>>>()?;
        let cotangent = self.like(&f(at)?)?;

        // A central difference errs by step² and by epsilon / step, which balance at this step.
        let step = self.epsilon.cbrt() / 4.0;
        let moved = |by: f64| {
            let floats: Vec<_> = floats(at).iter().zip(&tangents).map(|(x, t)| x + t * by).collect();
            f(&with_floats(at, &floats))
        };
        let (slope, difference) =
            (push_forward(f, at, &tangents)?, (moved(step)? - moved(-step)?) / (2.0 * step));
        self.compare(format!("jvp of {name}"), &slope, &difference, 20.0 * self.epsilon / step)?;

        let forward = (&slope * &cotangent).sum(..)?;
        let backward = (pull_back(f, at, &cotangent)? * joined(&tangents)?).sum(..)?;
        self.compare(format!("vjp of {name}"), &backward, &forward, 200.0 * self.epsilon)?;

        let column = |i: usize| stack(&draws.iter().map(|draw| draw[i].clone()).collect::<Vec<_>>(), 0);
        for mapped in 1..1usize << at.len() {
            // Unmapped arguments are shared by all examples.
            let is_mapped = |i: &usize| mapped >> i & 1 == 1;
            let batched = |arguments: &[Array]| {
                let entry = |entries: &Vec<Array>| {
                    let mut all = arguments.to_vec();
                    (0..at.len())
                        .filter(is_mapped)
                        .zip(entries)
                        .for_each(|(i, entry)| all[i] = entry.clone());
                    f(&all)
                };
                vmap(entry)(&(0..at.len()).filter(is_mapped).map(|i| arguments[i].clone()).collect())
            };
            let arguments = (0..at.len()).map(|i| if is_mapped(&i) { column(i) } else { Ok(at[i].clone()) });
            let arguments = arguments.collect::<Result<Vec<_>>>()?;
            let example = |draw: &Vec<Array>| {
                f(&(0..at.len())
                    .map(|i| if is_mapped(&i) { &draw[i] } else { &at[i] }.clone())
                    .collect::<Vec<_>>())
            };
            let looped = stack(&draws.iter().map(example).collect::<Result<Vec<_>>>()?, 0)?;
            let name = format!("vmap {mapped:#b} of {name}");
            self.compare(name.clone(), &batched(&arguments)?, &looped, 200.0 * self.epsilon)?;
            if depth > 0 {
                let reversed = arguments.iter().map(|argument| argument.flip(..)).collect::<Result<_>>()?;
                self.test(&name, &batched, &[arguments, reversed], depth - 1)?;
            }
        }
        if depth > 0 {
            self.test(&format!("jvp of {name}"), &|x| push_forward(f, x, &tangents), draws, depth - 1)?;
            self.test(&format!("vjp of {name}"), &|x| pull_back(f, x, &cotangent), draws, depth - 1)?;
        }
        Ok(())
    }
}

fn draws(case: &Case, rng: &mut Rng) -> Result<Vec<Vec<Array>>> {
    (0..3).map(|_| case.arguments.iter().map(|draw| draw.sample(rng)).collect()).collect()
}

#[test]
fn the_rules_hold_to_the_second_order() {
    // Rules are the same on every device, and a GPU would compile thousands of kernels for them.
    let _on_cpu = Device::Cpu.scope();
    let mut failures = Vec::new();
    for case in cases::all() {
        let mut tester = Tester { rng: Rng::with_seed(7), epsilon: case.epsilon, failures: Vec::new() };
        let draws = draws(&case, &mut tester.rng).unwrap();
        let outcome = tester.test(case.name, &case.function, &draws, 1);
        failures.extend(outcome.err().map(|error| format!("{}: {error}", case.name)));
        failures.extend(tester.failures.into_iter().take(2));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_cases_reach_every_primitive() -> Result<()> {
    let mut untested = BTreeSet::new();
    let files = |folder| std::fs::read_dir(format!("{}/src/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let paths =
        ["ops", "ops/quantized", "distributed"].into_iter().flat_map(files).map(|file| file.unwrap().path());
    for path in paths.filter(|path| path.is_file()) {
        let source = std::fs::read_to_string(path).unwrap();
        let names = source.lines().filter_map(|line| {
            line.strip_prefix("impl Primitive for ")
                .or(line.strip_prefix("impl Joint for "))?
                .strip_suffix(" {")
        });
        untested.extend(names.map(str::to_owned));
    }
    // These have no inputs, so no rule of theirs is ever called.
    assert!(untested.remove("Generated") && untested.remove("Given"));
    for case in cases::all() {
        let arguments = draws(&case, &mut Rng::with_seed(0))?.remove(0);
        let traced =
            |trace: &_, array| Array::apply_in(Some(trace), Identity::Argument, smallvec::smallvec![array]);
        for record in Tape::record(|x: &Vec<Array>| (case.function)(x), &arguments, traced)?.1.records {
            let name = match record.call.operation() {
                Operation::Single(primitive) => primitive.type_name(),
                Operation::Bundle(bundle) => bundle.joint.type_name(),
                Operation::Part(_) => unreachable!("a tape records bundles, not their parts"),
            };
            untested.remove(name.rsplit("::").next().unwrap());
        }
    }
    assert!(untested.is_empty(), "add a case for {untested:?}");
    Ok(())
}
