//! An adapter, as the planners see it.

use wootz_kernel::{Kernel, Limits, Result};

use crate::plan;
use crate::shader::DryRun;

/// What an adapter offers. No kernel needs more than 256 threads in a workgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The least and the greatest number of lanes in a subgroup, if it has subgroup operations. The driver chooses.
    pub subgroups: Option<[usize; 2]>,
    /// Whether shaders may use `f16`.
    pub has_f16: bool,
    /// Whether shaders may use 64-bit integers.
    pub has_i64: bool,
    /// Its cooperative matrices.
    pub cooperative: Option<Cooperative>,
    /// The memory of a workgroup: from 16 KB to Apple's 32 KB.
    pub workgroup_bytes: usize,
    /// How many storage buffers a shader may bind: at least 8.
    pub bindings: usize,
    /// How much of a buffer a shader can reach. It is under 2³¹, so offsets are `i32`.
    pub binding_bytes: usize,
    /// About how many multiprocessors it has. wgpu does not tell, so this follows from the kind of adapter.
    pub cores: usize,
}

/// Square matrices that a subgroup multiplies together, with sums in `float32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cooperative {
    /// 8 or 16.
    pub side: usize,
    /// Whether the factors may be `float32`, as well as `float16`.
    pub takes_f32: bool,
}

impl Gpu {
    /// An Apple GPU under Metal.
    pub const APPLE: Gpu = Gpu {
        subgroups: Some([32, 32]),
        has_f16: true,
        has_i64: true,
        cooperative: Some(Cooperative { side: 8, takes_f32: true }),
        workgroup_bytes: 32 << 10,
        // Of Metal's 31 buffers, wgpu keeps two and `args` takes one.
        bindings: 28,
        binding_bytes: (1 << 31) - 256,
        cores: 32,
    };

    /// The same adapter with no optional feature, and the least limits that WebGPU allows a shader.
    pub fn plain(self) -> Gpu {
        let (subgroups, cooperative) = (None, None);
        Gpu {
            subgroups,
            has_f16: false,
            has_i64: false,
            cooperative,
            workgroup_bytes: 16 << 10,
            bindings: 8,
            ..self
        }
    }

    /// Whether it is a program on the CPU, which compiles slowly and gains nothing from large tiles.
    pub fn is_software(&self) -> bool {
        self.cores <= 4
    }

    /// How much may be fused into one kernel. A product keeps four bindings for its own operands.
    pub fn limits(&self) -> Limits {
        Limits { operands: (self.bindings - 4).min(16), operations: 64 }
    }

    /// Every legal plan for `kernel`, in words, the best first.
    pub fn plans(&self, kernel: &Kernel) -> Vec<String> {
        match plan::obstacle(kernel, self) {
            Some(reason) => vec![format!("on the CPU, as {reason}")],
            None => plan::describe(kernel, self),
        }
    }

    /// The WGSL of each dispatch of a plan. It needs no adapter.
    pub fn shaders(&self, kernel: &Kernel, plan: usize) -> Result<Vec<String>> {
        let mut queue = DryRun::new(kernel);
        if plan::obstacle(kernel, self).is_none() {
            plan::enqueue(kernel, self, plan, &mut queue)?;
        }
        Ok(queue.sources)
    }
}
