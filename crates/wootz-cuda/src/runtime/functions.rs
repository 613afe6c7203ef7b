//! The code that is loaded on a device.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};
use std::thread;

use wootz_kernel::{Bounds, DType, Kernel, Result};

use super::Cuda;
use super::driver::{Function, is_forked};
use crate::launch::{Launch, Queue, TensorMap};
use crate::{Program, plan};

/// More threads than this only wait for NVRTC's locks.
const MOST_COMPILERS: usize = 8;
/// Compiling cannot be interrupted, so a long list of programs is taken in parts of this many for each thread.
const AHEAD_FOR_EACH: usize = 4;

#[derive(Default)]
pub struct Functions {
    loaded: RwLock<foldhash::HashMap<Box<[u64]>, Function>>,
    /// Whether a launch has had to wait for its code since the last look ahead.
    was_missed: AtomicBool,
}

impl Functions {
    fn get(&self, launch: &Launch) -> Option<Function> {
        self.loaded.read().unwrap_or_else(PoisonError::into_inner).get(launch.key.words()).copied()
    }

    /// Of threads that load a variant at once, all get the first one's handle: a graph may hold that already.
    fn keep(&self, key: &[u64], function: Function) -> Function {
        *self.loaded.write().unwrap_or_else(PoisonError::into_inner).entry(key.into()).or_insert(function)
    }
}

/// A variant that is not loaded yet.
struct Missing {
    key: Box<[u64]>,
    program: Program,
    shared_bytes: usize,
}

impl Missing {
    fn new(launch: &Launch, cuda: &Cuda) -> Missing {
        let (key, program) = (launch.key.words().into(), (launch.program)(&cuda.gpu));
        Missing { key, program, shared_bytes: launch.grid.shared_bytes }
    }
}

impl Cuda {
    /// Compiles and loads a variant the first time. No lock is held meanwhile, so two threads may both do so.
    pub(super) fn function(&self, launch: &Launch) -> Result<Function> {
        if let Some(function) = self.functions.get(launch) {
            return Ok(function);
        }
        self.functions.was_missed.store(true, Relaxed);
        self.load(&Missing::new(launch, self))
    }

    /// After a launch that had to wait for its code, loads that of the `upcoming` ones on several threads. Whatever
    /// fails here is left to its launch, which tries again and reports it.
    pub(super) fn load_ahead(&self, upcoming: &mut dyn Iterator<Item = &Kernel>) {
        if !self.functions.was_missed.load(Relaxed) || is_forked() {
            return;
        }
        self.functions.was_missed.store(false, Relaxed);
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_COMPILERS);
        let mut survey = Survey { cuda: self, missing: Vec::new() };
        for kernel in upcoming.filter(|kernel| !matches!(kernel, Kernel::Exchange(_))) {
            let is_planned = plan::enqueue(kernel, &self.gpu, 0, &mut survey).is_ok();
            if !is_planned || survey.missing.len() >= threads * AHEAD_FOR_EACH {
                break;
            }
        }
        let next = AtomicUsize::new(0);
        let work = || {
            while let Some(missing) = survey.missing.get(next.fetch_add(1, Relaxed)) {
                _ = self.load(missing);
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads.min(survey.missing.len()) {
                _ = thread::Builder::new().name("wootz-compile".into()).spawn_scoped(scope, work);
            }
            work();
        });
    }

    fn load(&self, Missing { key, program, shared_bytes }: &Missing) -> Result<Function> {
        let cubin = self.compiler.cubin(program)?;
        // SAFETY: the cubin is fresh from NVRTC, or has passed the cache's check of its digest.
        let function =
            self.persistently(|| unsafe { self.driver.load(&cubin, &program.name, *shared_bytes) })?;
        Ok(self.functions.keep(key, function))
    }
}

/// A queue that only lists the variants that plans would have to wait for.
struct Survey<'a> {
    cuda: &'a Cuda,
    missing: Vec<Missing>,
}

impl Queue for Survey<'_> {
    fn base(&self, _: usize) -> u64 {
        0
    }

    fn scratch(&mut self, _: usize) -> Result<usize> {
        Ok(0)
    }

    fn index_report(&mut self, _: &[(DType, Bounds)]) -> Result<u64> {
        Ok(0)
    }

    fn encode(&self, _: &TensorMap) -> Result<[u64; 16]> {
        Ok([0; 16])
    }

    fn submit(&mut self, launch: Launch) -> Result<()> {
        let is_listed = self.missing.iter().any(|missing| *missing.key == *launch.key.words());
        if !is_listed && self.cuda.functions.get(&launch).is_none() {
            self.missing.push(Missing::new(&launch, self.cuda));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::without_provenance_mut;

    use super::*;
    use crate::runtime::driver::Handle;

    #[test]
    fn a_variant_that_is_loaded_twice_keeps_one_handle() {
        let functions = Functions::default();
        let keep = |key, address| functions.keep(&[key], Handle(without_provenance_mut(address))).0.addr();
        assert_eq!([keep(7, 1), keep(7, 2), keep(8, 3)], [1, 1, 3]);
    }
}
