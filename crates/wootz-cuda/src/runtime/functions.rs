//! The code that is loaded on a device.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};
use std::thread;

use wootz_kernel::{Kernel, Result};

use super::Cuda;
use super::driver::{Function, is_forked};
use crate::launch::{DryRun, Launch};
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
        let mut missing = Vec::<Missing>::new();
        for kernel in upcoming.filter(|kernel| !matches!(kernel, Kernel::Exchange(_))) {
            let visit = |launch: Launch| {
                let is_listed = missing.iter().any(|listed| *listed.key == *launch.key.words());
                if !is_listed && self.functions.get(&launch).is_none() {
                    missing.push(Missing::new(&launch, self));
                }
            };
            let is_planned = plan::enqueue(kernel, &self.gpu, 0, &mut DryRun { visit, scratch: 0 }).is_ok();
            if !is_planned || missing.len() >= threads * AHEAD_FOR_EACH {
                break;
            }
        }
        let next = AtomicUsize::new(0);
        let work = || {
            while let Some(missing) = missing.get(next.fetch_add(1, Relaxed)) {
                _ = self.load(missing);
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads.min(missing.len()) {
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
