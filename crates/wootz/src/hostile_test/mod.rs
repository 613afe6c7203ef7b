//! Seeded calls of every public op, most of whose arguments fit and some of which are at their extremes.
//!
//! A call or a transform of it may fail, but not panic. Its kernels go to the planner of every device and of three
//! CUDA cards, and run on the default device if they are small. `tests/hostile` does the same from Python, and checks
//! values. `WOOTZ_TEST_EFFORT=soak` and `WOOTZ_TEST_SEED` draw more calls, and others.

mod calls;
mod draw;

use std::panic::{AssertUnwindSafe, catch_unwind};

use wootz_conformance::{Effort, Settings};
use wootz_cuda::Gpu;
use wootz_kernel::View;

use crate::eval::descriptions;
use crate::*;
use calls::Call;
use draw::Draw;

/// Kernels run if their operations and bytes add up to no more than this.
const SMALL: u128 = 1 << 20;
/// No card holds a larger buffer, so no kernel on one is ever launched.
const LARGEST_BUFFER: usize = 1 << 38;

/// Plans `arrays` for CUDA and their own device, and evaluates them if that is quick.
fn settle(arrays: &Vec<Array>, evaluates: bool) -> Result<()> {
    for kernel in descriptions(arrays)? {
        let fits = |view: &View| view.layout.span().end * view.dtype.size() <= LARGEST_BUFFER;
        let can_be_launched = kernel.inputs().into_iter().chain(kernel.outputs()).all(fits);
        for gpu in [90, 80, 75].map(|arch| Gpu::H100.acting_as(arch)) {
            assert!(!gpu.plans(&kernel).is_empty());
            if can_be_launched {
                gpu.programs(&kernel, 0).ok();
            }
        }
    }
    let costs = explain(arrays)?.kernels.into_iter().map(|kernel| kernel.operations + kernel.bytes as u128);
    if !evaluates || costs.fold(0, u128::saturating_add) > SMALL {
        return Ok(());
    }
    eval(arrays).inspect_err(|error| assert!(!matches!(error, Error::Device { .. }), "{error}"))
}

fn shapes(arrays: &[Array]) -> Vec<&[usize]> {
    arrays.iter().map(Array::shape).collect()
}

/// Makes one call and one transform of it, by those of its arrays that `seed` picks.
fn exercise(call: Call, draw: &mut Draw, seed: u64, evaluates: bool) -> Result<()> {
    let results = call(draw)?;
    let mut rng = fastrand::Rng::with_seed(!seed);
    let is_chosen: Vec<_> = draw
        .arrays
        .iter()
        .map(|array| rng.u8(..10) < if array.dtype().is_inexact() { 8 } else { 2 })
        .collect();
    let pairs = || draw.arrays.iter().zip(&is_chosen);
    let chosen: Vec<_> = pairs().filter(|pair| *pair.1).map(|pair| pair.0.clone()).collect();
    let again = |others: &Vec<Array>| {
        let mut others = others.iter();
        let all = pairs().map(|(own, &is_chosen)| if is_chosen { others.next().unwrap() } else { own });
        call(&mut Draw::replaying(seed, all.cloned().collect()))
    };
    let pulled_back = |arrays: &Vec<Array>| Ok(vjp(again, arrays, &again(arrays)?)?.1);
    let transformed = match rng.u8(..8) {
        0..3 => pulled_back(&chosen).inspect(|gradients| assert_eq!(shapes(gradients), shapes(&chosen))),
        3 => vjp(pulled_back, &chosen, &chosen).map(|(_, second)| second),
        4 => jvp(again, &chosen, &chosen)
            .map(|(_, tangents)| tangents)
            .inspect(|tangents| assert_eq!(shapes(tangents), shapes(&results))),
        5 => compile(again)(&chosen).inspect(|compiled| assert_eq!(shapes(compiled), shapes(&results))),
        _ => {
            let size = Shape::from([rng.choice([0, 1, 2, 2, 1 << 29, Shape::MAX_LENGTH]).unwrap()]);
            let batch = chosen.iter().map(|array| array.broadcast_to(&size.followed_by(array.shape())));
            batch.collect::<Result<Vec<_>>>().and_then(|batch| vmap(again)(&batch)).inspect(|mapped| {
                let mut pairs = mapped.iter().zip(&results);
                assert!(pairs.all(|(all, one)| *all.shape() == *size.followed_by(one.shape())));
            })
        }
    };
    transformed.and_then(|arrays| settle(&arrays, evaluates)).ok();
    settle(&results, evaluates)
}

#[test]
fn no_call_panics() {
    let Settings { effort, seed, .. } = Settings::from_env();
    let count: u64 = match effort {
        Effort::Quick => 2,
        Effort::Normal => 12,
        Effort::Soak => 600,
    };
    let (mut failures, default) = (0, Device::current());
    for device in Device::all().into_iter().filter(|device| device.description().is_ok()) {
        let _scope = device.scope();
        for (place, (text, call)) in (0..).zip(calls::all()) {
            let mut answered = 0;
            for seed in (0..count).map(|number| seed << 32 | place << 16 | number) {
                let mut draw = Draw::new(seed);
                match catch_unwind(AssertUnwindSafe(|| exercise(call, &mut draw, seed, device == default))) {
                    Ok(outcome) => answered += u64::from(outcome.is_ok()),
                    Err(_) => {
                        failures += 1;
                        eprintln!("in {} on {device}, seed {seed:#x}: {}", text.replace('\n', " "), draw.log);
                    }
                }
            }
            if effort == Effort::Soak && answered < count / 10 {
                failures += 1;
                eprintln!("nearly every call was refused: {text}");
            }
        }
    }
    assert_eq!(failures, 0);
}

/// The public function that a line defines, by itself or as a row of a macro's table.
fn defined_by(line: &str) -> Option<&str> {
    let words: Vec<_> = line.split_whitespace().collect();
    match words[..] {
        ["pub", "fn", name, ..] if !name.starts_with('$') => name.split(['(', '<']).next(),
        [name, op, doc, ..] if op.starts_with(char::is_uppercase) && doc.starts_with('"') => {
            Some(name).filter(|_| op.chars().all(char::is_alphanumeric))
        }
        _ => None,
    }
}

#[test]
fn every_public_op_has_a_call() {
    const WITHOUT_SIZES: &str =
        "allow_tf32 set_allow_tf32 causal about save resume freeze steps promote to_array";
    let texts =
        calls::all().into_iter().map(|(text, _)| text).chain([include_str!("draw.rs"), WITHOUT_SIZES]);
    let words: Vec<_> =
        texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_')).collect();
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let folders = ["ops", "ops/quantized", "nn", "linalg", "optim"].map(|folder| source.join(folder));
    let files = folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|file| file.unwrap().path());
    let files = files.chain([source.join("random.rs")]).filter(|file| file.is_file());
    let texts: Vec<_> = files.map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let names: Vec<_> = texts.iter().flat_map(|text| text.lines().filter_map(defined_by)).collect();
    let untested: Vec<_> = names.iter().filter(|name| !words.contains(name)).collect();
    assert!(names.len() > 200 && untested.is_empty(), "add a call of {untested:?}");
}

#[test]
fn a_device_name_is_refused_or_names_what_it_prints_as() {
    let pieces = ["cpu", "cuda", "wgpu", ":", ":", "0", "1", "255", "256", "-", " ", "é", "\0"];
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..2000 {
        let name: String = (0..rng.u8(..5)).map(|_| rng.choice(pieces).unwrap()).collect();
        match name.parse::<Device>() {
            Ok(device) => {
                assert!(name[..3] == device.to_string()[..3] && device.to_string().parse() == Ok(device))
            }
            Err(error) => assert!(error.to_string().contains(&format!("{name:?}"))),
        }
    }
}
