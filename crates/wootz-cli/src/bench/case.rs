//! One problem: checking its result, and timing it beyond the reach of the caches.

use std::time::Instant;

use anyhow::{Result, ensure};
use wootz::{Array, DType, Device, async_eval, eval};

use super::pattern::{Pattern, seeded};

/// The elements of a result that are checked, beside its first and last.
const SAMPLES: usize = 14;
/// Copies stop once a pass over them takes this long. A kernel that slow is far below the bandwidth of memory, even if
/// they all fit a cache.
const LONGEST_PASS: f64 = 0.1;
/// Passes are timed together for at least this long, so that the one wait at the end does not count.
const SHORTEST_SPAN: f64 = 0.02;
const SPANS: usize = 3;

pub struct Case {
    /// In words.
    pub problem: String,
    pub dtype: DType,
    pub operands: Vec<Pattern>,
    pub call: Box<Call>,
    pub element: Box<Element>,
    /// Twice the multiply-adds that it cannot avoid.
    pub operations: usize,
    /// The bytes of the operands that it need not read.
    pub unread: usize,
}

/// What is timed.
type Call = dyn Fn(&[Array]) -> wootz::Result<Array>;
/// One element of the result, from its definition.
type Element = dyn Fn(&[Pattern], &[usize]) -> Sum;

/// A sum in `float64`, with that of its terms' magnitudes, which bounds the rounding of any other way to add them.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub value: f64,
    pub magnitude: f64,
}

impl Sum {
    pub fn of(terms: impl IntoIterator<Item = f64>) -> Sum {
        let add =
            |sum: Sum, term: f64| Sum { value: sum.value + term, magnitude: sum.magnitude + term.abs() };
        terms.into_iter().fold(Sum::default(), add)
    }

    /// Whether a sum in `float32`, rounded to `dtype`, may be `found`.
    fn admits(self, found: f64, dtype: DType) -> bool {
        let rounding = if dtype == DType::F32 { 0.0 } else { self.value.abs() / 128.0 };
        (found - self.value).abs() <= rounding + 1e-5 * self.magnitude
    }
}

#[derive(Clone, Copy)]
pub struct Timing {
    /// Of one call.
    pub seconds: f64,
    /// What a call must read and write, each counted once.
    pub bytes: usize,
}

impl Case {
    /// Checks the result, then times calls that take turns on as many copies of the problem as fit `memory`.
    pub fn measure(&self, memory: usize) -> Result<Timing> {
        let device = Device::current();
        device.clear_cache()?;
        let tiled = self.operands.iter().map(Pattern::array).collect::<wootz::Result<Vec<_>>>()?;
        eval(&tiled)?;
        let mut copies = vec![copy(&tiled)?];
        drop(tiled);

        let mut results = Vec::new();
        self.time(1, &copies, &mut results)?; // compiles
        self.check(&results[0])?;
        let footprint = self.operands.iter().map(Pattern::bytes).sum::<usize>() + results[0].nbytes();
        let alone = self.time(1, &copies, &mut results)?;
        device.clear_cache()?;
        for _ in 1..(memory / footprint).min((LONGEST_PASS / alone) as usize) {
            copies.push(copy(&copies[0])?);
        }

        self.time(1, &copies, &mut results)?; // allocates
        let mut pass = self.time(1, &copies, &mut results)?;
        let passes = (SHORTEST_SPAN / pass).ceil() as usize;
        for _ in 0..SPANS {
            pass = pass.min(self.time(passes, &copies, &mut results)? / passes as f64);
        }
        Ok(Timing { seconds: pass / copies.len() as f64, bytes: footprint - self.unread })
    }

    /// The seconds for some passes over the copies. A pass keeps all its results, so that they too outrun the caches.
    fn time(&self, passes: usize, copies: &[Vec<Array>], results: &mut Vec<Array>) -> Result<f64> {
        let start = Instant::now();
        for _ in 0..passes {
            // A pool first hands out what it got last, and that must be the memory that was written longest ago.
            results.drain(..).rev().for_each(drop);
            *results = copies.iter().map(|operands| (self.call)(operands)).collect::<wootz::Result<_>>()?;
            async_eval(results)?;
        }
        eval(results)?;
        Ok(start.elapsed().as_secs_f64())
    }

    fn check(&self, result: &Array) -> Result<()> {
        let (shape, flat, mut rng) = (result.shape(), result.flatten(0, -1)?, seeded());
        for position in (0..SAMPLES).map(|_| rng.usize(..flat.size())).chain([0, flat.size() - 1]) {
            let along = |axis: usize| position / shape[axis + 1..].iter().product::<usize>() % shape[axis];
            let index: Vec<_> = (0..shape.len()).map(along).collect();
            let found = flat.narrow(0, position..position + 1)?.item::<f64>()?;
            let sum = (self.element)(&self.operands, &index);
            ensure!(
                sum.admits(found, self.dtype),
                "element {index:?} is {found}, but should be {}",
                sum.value
            );
        }
        Ok(())
    }
}

/// The same values, in new memory on the device.
fn copy(arrays: &[Array]) -> wootz::Result<Vec<Array>> {
    let copies = arrays.iter().map(|array| array.maximum(array)).collect::<wootz::Result<Vec<_>>>()?;
    eval(&copies).map(|()| copies)
}

#[cfg(test)]
mod tests {
    use super::super::products::Product;
    use super::*;

    #[test]
    fn a_result_that_lacks_one_term_or_is_nan_gets_no_rate() {
        let case = || Product { m: 8, n: 8, k: 512, dtype: DType::F32, is_turned: false }.dense();
        let calls: [Box<Call>; 2] = [
            Box::new(|x| x[0].narrow(1, 1..)?.matmul(&x[1].narrow(0, 1..)?)),
            Box::new(|x| x[0].matmul(&x[1])?.mul(f32::NAN)),
        ];
        for call in calls {
            let error = Case { call, ..case() }.measure(1).err().unwrap();
            assert!(error.to_string().contains("but should be"), "{error}");
        }
    }
}
