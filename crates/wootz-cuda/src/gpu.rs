//! What the planners know of a device.

use wootz_kernel::{Kernel, Result};

use crate::launch::{DryRun, Launch};
use crate::{Costs, Program, plan};

/// A device as the planners see it. Rates are per clock cycle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gpu {
    /// The compute capability whose instructions plans may use, such as 90.
    pub arch: u32,
    /// The number of multiprocessors.
    pub sms: usize,
    /// The most shared memory that one block may have, in bytes.
    pub shared_per_block: usize,
    /// The shared memory of a multiprocessor, in bytes.
    pub shared_per_sm: usize,
    /// The size of the L2 cache, in bytes.
    pub l2_bytes: usize,
    /// The bytes that memory delivers.
    pub bandwidth: f64,
    /// The `float32` multiply-adds of a multiprocessor.
    pub fma_rate: f64,
    /// Its multiply-adds of half types by `mma.sync`.
    pub mma_rate: f64,
    /// What turns all this into the time of a plan.
    pub costs: &'static Costs,
}

/// A plan as the cost model sees it.
#[derive(Clone, Debug)]
pub struct Estimate {
    /// The plan, in words.
    pub plan: String,
    /// Its time, for convolutions and for dense and gathered products.
    pub cycles: Option<f64>,
}

impl Gpu {
    /// The H100 SXM.
    pub const H100: Gpu = Gpu {
        arch: 90,
        sms: 132,
        shared_per_block: 227 << 10,
        shared_per_sm: 228 << 10,
        l2_bytes: 50 << 20,
        bandwidth: 1693.0,
        fma_rate: 128.0,
        mma_rate: 1300.0,
        costs: &Costs::FITTED,
    };

    /// The same card, kept to the instructions and the shared memory of an older one.
    pub fn acting_as(self, arch: u32) -> Gpu {
        let shared = match arch {
            ..80 => 64 << 10,
            80..90 => 99 << 10,
            _ => self.shared_per_block,
        };
        Gpu { arch: arch.min(self.arch), shared_per_block: shared.min(self.shared_per_block), ..self }
    }

    /// Every legal plan for `kernel`, in words, starting with the one that the cost model picks.
    pub fn plans(&self, kernel: &Kernel) -> Vec<String> {
        self.estimates(kernel).into_iter().map(|estimate| estimate.plan).collect()
    }

    /// The same plans, each with the time that it is expected to take.
    pub fn estimates(&self, kernel: &Kernel) -> Vec<Estimate> {
        plan::estimates(kernel, self)
    }

    /// The programs that one of those plans launches, in order.
    pub fn programs(&self, kernel: &Kernel, plan: usize) -> Result<Vec<Program>> {
        let mut programs = Vec::new();
        let visit = |launch: Launch| programs.push((launch.program)(self));
        plan::enqueue(kernel, self, plan, &mut DryRun { visit, scratch: 0 })?;
        Ok(programs)
    }

    /// The bytes of scratch memory that it asks for.
    pub fn scratch(&self, kernel: &Kernel, plan: usize) -> Result<usize> {
        let mut queue = DryRun { visit: |_: Launch| (), scratch: 0 };
        plan::enqueue(kernel, self, plan, &mut queue).map(|()| queue.scratch)
    }

    /// The blocks with `bytes` of shared memory that fit a multiprocessor. The driver reserves 1 KiB for each.
    pub(crate) fn blocks_sharing(&self, bytes: usize) -> usize {
        self.shared_per_sm / (bytes + 1024)
    }

    /// `wgmma` exists on Hopper alone: later cards replaced it.
    pub(crate) fn has_wgmma(&self) -> bool {
        self.arch == 90
    }

    /// Whether it has `cp.async`, and `mma.sync` for both half types and TF32.
    pub(crate) fn has_mma(&self) -> bool {
        self.arch >= 80
    }
}
