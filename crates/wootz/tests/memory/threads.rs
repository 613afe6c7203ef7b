//! Sixteen threads share arrays, with right results and flat memory. `WOOTZ_TEST_SECONDS` says for how long.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use wootz::DType::F32;
use wootz::*;

use crate::{alone, heap};

const THREADS: u64 = 16;
const SLOTS: usize = 8;
const SEEDS: u64 = 8;
const SIDE: usize = 96;
/// Elements are integers below this, so the host's model of them is exact.
const MODULUS: i32 = 7;
/// How often memory is looked at, and the fewest steps between two looks.
const LOOKS: u32 = 10;
const LEAST_STEPS: usize = 32;

/// A square array, evaluated or not, and what it should hold.
#[derive(Clone)]
struct Known {
    array: Array,
    model: Arc<[i32]>,
}

impl Known {
    /// The remainders of `array`, and of `model(row, column)`.
    fn new(array: Array, model: impl Fn(usize, usize) -> i32) -> Result<Known> {
        let array = array.remainder(MODULUS)?;
        // Fusion stops here on a GPU, which would else spend the whole run compiling ever new formulas.
        let array = if array.device() == Device::Cpu { array } else { array.depends_on(&[])? };
        Ok(Known { array, model: (0..SIDE * SIDE).map(|at| model(at / SIDE, at % SIDE) % MODULUS).collect() })
    }

    fn check(&self) -> Result<()> {
        assert!(self.array.to_vec::<f32>()?.iter().zip(&*self.model).all(|(&got, &want)| got == want as f32));
        Ok(())
    }
}

fn draw(key: &Array) -> Result<Array> {
    random::randint(0, MODULUS, &[SIDE, SIDE], DType::I32, Some(key))?.astype(F32)
}

/// Two results, from enough kernels to be recorded: `x` without its first two columns, and its transpose without one.
fn shifts(x: &Array) -> Result<(Array, Array)> {
    let shift = eye(SIDE, SIDE, -1, F32)?;
    Ok((x.matmul(&shift)?.matmul(&shift)?, x.t()?.matmul(&shift)?))
}

struct Shared<F> {
    slots: [Mutex<Known>; SLOTS],
    /// A key that may be lazy, and the seed that it comes from.
    key: Mutex<(Array, u64)>,
    /// What each seed's key draws.
    draws: Vec<Vec<f32>>,
    compiled_shifts: F,
}

fn derived_key(seed: u64) -> Result<Array> {
    random::split(&random::key(seed)?, 2)?.index(1)
}

impl<F: Fn(&Array) -> Result<(Array, Array)>> Shared<F> {
    fn put(&self, known: Known, rng: &mut Rng) -> Known {
        std::mem::replace(&mut self.slots[rng.usize(..SLOTS)].lock().unwrap(), known)
    }

    /// Builds an array from shared ones, and shares it.
    fn step(&self, rng: &mut Rng) -> Result<Known> {
        let other = self.slots[rng.usize(..SLOTS)].lock().unwrap().clone();
        // This one leaves its slot, so its memory is donated unless another thread holds it at that moment.
        let Known { array: x, model } = self.put(other.clone(), rng);
        let a = |i: usize, j: usize| if j < SIDE { model[i * SIDE + j] } else { 0 };
        let (y, b) = (&other.array, |i: usize, j: usize| other.model[i * SIDE + j]);
        let row = rng.usize(..SIDE);
        let made = match rng.usize(..8) {
            0 => Known::new(x + y + 1, |i, j| a(i, j) + b(i, j) + 1),
            1 => Known::new(x.t()?.matmul(&eye(SIDE, SIDE, 0, F32)?)? + y, |i, j| a(j, i) + b(i, j)),
            2 => {
                let updated = x.narrow_update(0, row..row + 1, y.narrow(0, ..1)?)?;
                Known::new(updated, |i, j| if i == row { b(0, j) } else { a(i, j) })
            }
            3 => {
                let updated = x.at(Array::from_slice(&[row as u32; 2], &[2])?).add(y.narrow(0, ..2)?)?;
                Known::new(updated, |i, j| a(i, j) + if i == row { b(0, j) + b(1, j) } else { 0 })
            }
            4 => {
                let peeks = rng.bool();
                let total = |x: &Array| {
                    let total = (x * x * y + x).sum(..)?;
                    if peeks { total.eval().map(|()| total) } else { Ok(total) }
                };
                Known::new(grad(total)(&x)?, |i, j| 2 * a(i, j) * b(i, j) + 1)
            }
            5 => {
                let (first, second) = (self.compiled_shifts)(&x)?;
                self.put(Known::new(second, |i, j| if j + 1 < SIDE { a(j + 1, i) } else { 0 })?, rng);
                Known::new(first + y, |i, j| a(i, j + 2) + b(i, j))
            }
            6 => {
                let (key, seed) = self.key.lock().unwrap().clone();
                let next = rng.u64(..SEEDS);
                if rng.bool() {
                    *self.key.lock().unwrap() = (derived_key(next)?, next);
                }
                Known::new(x + draw(&key)?, |i, j| a(i, j) + self.draws[seed as usize][i * SIDE + j] as i32)
            }
            _ => {
                let outside = x.take(&Array::from_slice(&[SIDE as u32], &[1])?, 0)?;
                assert!(matches!(outside.eval(), Err(Error::Index { .. })));
                Ok(Known { array: x, model: model.clone() })
            }
        }?;
        self.put(made.clone(), rng);
        Ok(made)
    }
}

#[test]
fn sixteen_threads_share_arrays() -> Result<()> {
    let (_alone, device) = (alone(), Device::current());
    let seconds = env::var("WOOTZ_TEST_SECONDS").map_or(2, |seconds| seconds.parse().expect("whole seconds"));
    let start = Known::new(zeros(&[SIDE, SIDE], F32)?, |_, _| 0)?;
    let shared = Shared {
        slots: std::array::from_fn(move |_| Mutex::new(start.clone())),
        key: Mutex::new((derived_key(0)?, 0)),
        draws: (0..SEEDS).map(|seed| draw(&derived_key(seed)?)?.to_vec()).collect::<Result<_>>()?,
        compiled_shifts: compile(shifts),
    };
    let (running, steps, is_over) = (RwLock::new(()), AtomicUsize::new(0), AtomicBool::new(false));
    let work = |seed: u64| {
        let mut rng = Rng::with_seed(seed);
        while !is_over.load(Relaxed) {
            let _running = running.read().unwrap();
            let made = shared.step(&mut rng).unwrap();
            match rng.usize(..4) {
                0 => made.check().unwrap(),
                1 => async_eval(&made.array).unwrap(),
                _ => {}
            }
            steps.fetch_add(1, Relaxed);
        }
    };
    // The threads live on meanwhile, so that what leaks into their own state shows too.
    let look = || -> Result<[usize; 2]> {
        let _paused = running.write();
        shared.slots.iter().try_for_each(|slot| slot.lock().unwrap().check())?;
        let cached = device.memory_usage()?.cached;
        // The pool's blocks and the remembered plans have bounds of their own, and would hide a slow leak.
        Device::Cpu.clear_cache()?;
        let (active, heap) = (device.memory_usage()?.active, heap::used());
        println!(
            "{} steps: {active} bytes in arrays, {cached} cached, {heap} on the heap",
            steps.load(Relaxed)
        );
        Ok([active, heap])
    };

    let looks = thread::scope(|scope| {
        let _ends = Ending(&is_over);
        let threads: Vec<_> = (0..THREADS).map(|seed| scope.spawn(move || work(seed))).collect();
        let wait_and_look = |_| {
            let (until, enough) =
                (Instant::now() + Duration::from_secs(seconds) / LOOKS, steps.load(Relaxed) + LEAST_STEPS);
            while Instant::now() < until || steps.load(Relaxed) < enough {
                assert!(!threads.iter().any(|thread| thread.is_finished()), "a thread has failed");
                thread::sleep(Duration::from_millis(10));
            }
            look()
        };
        (0..LOOKS).map(wait_and_look).collect::<Result<Vec<_>>>()
    })?;

    // Each slot's array, rounded up by a pool, and a key.
    assert!(looks.iter().all(|&[active, _]| active <= (SLOTS + 1) * SIDE * SIDE * 5));
    // Slots share arrays more or less, and caches fill. A GPU's drivers keep the kernels that they have compiled.
    let [early, last] = [looks[2][1], looks[looks.len() - 1][1]];
    assert!(device != Device::Cpu || last < early + (2 << 20), "the heap grew from {early} to {last}");
    drop(shared);
    assert_eq!(device.memory_usage()?.active, 0);
    Ok(())
}

#[test]
fn an_evaluation_does_not_wait_for_a_thread_that_keeps_the_device_busy() -> Result<()> {
    let _alone = alone();
    // Products that take longer than their launches.
    let side = if matches!(Device::current(), Device::Cuda(_)) { 2048 } else { 512 };
    let x = eye(side, side, 0, F32)?;
    let small = || x.narrow(0, ..1)?.sum(..)?.item::<f32>();
    small()?;
    let (launched, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let _ends = Ending(&is_over);
        let feeder = scope.spawn(|| {
            let start = Instant::now();
            while !is_over.load(Relaxed) && start.elapsed() < Duration::from_secs(30) {
                async_eval(&x.matmul(&x).unwrap()).unwrap();
                launched.fetch_add(1, Relaxed);
            }
        });
        while launched.load(Relaxed) < 4 && !feeder.is_finished() {
            thread::yield_now();
        }
        assert_eq!(small()?, 1.0);
        assert!(!feeder.is_finished());
        Ok(())
    })
}

/// Stops the threads however their scope is left.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
