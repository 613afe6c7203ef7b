//! CUDA graphs: launches that the driver prepares once, and then starts with one call.

use std::ffi::c_void;
use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::sys;
use wootz_kernel::Result;

use super::{Driver, Function, Handle, cluster_attribute};
use crate::launch::Grid;

/// A launch that has been written down.
pub struct Command {
    pub function: Function,
    pub grid: Grid,
    pub args: Vec<u8>,
}

impl Command {
    /// Lends the launch in the driver's form. The driver copies the arguments before it returns.
    fn with_parameters<T>(&self, call: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let mut arguments: [*mut c_void; 1] = [self.args.as_ptr().cast_mut().cast()];
        call(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.function.0,
            gridDimX: self.grid.blocks as u32,
            gridDimY: self.grid.layers as u32,
            gridDimZ: 1,
            blockDimX: self.grid.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.grid.shared_bytes as u32,
            kernelParams: arguments.as_mut_ptr(),
            // SAFETY: null stands for no `extra`, and for the kernel and context of `func`.
            ..unsafe { mem::zeroed() }
        })
    }
}

/// A chain of launches, whose arguments can be changed between runs.
pub struct Graph {
    driver: Arc<Driver>,
    /// Kept, as the executable's nodes are named by this one's.
    graph: Handle<sys::CUgraph>,
    executable: Handle<sys::CUgraphExec>,
    nodes: Vec<(Handle<sys::CUgraphNode>, Command)>,
    /// Of the arguments, which the driver keeps on the device.
    bytes: usize,
}

impl Graph {
    pub fn new(driver: &Arc<Driver>, commands: Vec<Command>) -> Result<Graph> {
        let (graph, executable) = (Handle(ptr::null_mut()), Handle(ptr::null_mut()));
        let bytes = commands.iter().map(|command| command.args.len()).sum();
        let mut this = Graph { driver: driver.clone(), graph, executable, nodes: Vec::new(), bytes };
        // SAFETY: each call gets handles that an earlier one gave out, and nothing runs.
        driver.call_needing(bytes, || unsafe {
            sys::cuGraphCreate(&mut this.graph.0, 0).result()?;
            for command in commands {
                let (mut node, before) = (ptr::null_mut(), this.nodes.last().map(|(node, _)| &node.0));
                let (count, before) = before.map_or((0, ptr::null()), |node| (1, ptr::from_ref(node)));
                command
                    .with_parameters(|launch| {
                        sys::cuGraphAddKernelNode_v2(&mut node, this.graph.0, before, count, launch)
                    })
                    .result()?;
                if command.grid.cluster > 1 {
                    let cluster = cluster_attribute(command.grid);
                    sys::cuGraphKernelNodeSetAttribute(node, cluster.id, &cluster.value).result()?;
                }
                this.nodes.push((Handle(node), command));
            }
            sys::cuGraphInstantiateWithFlags(&mut this.executable.0, this.graph.0, 0).result()
        })?;
        Ok(this)
    }

    /// Gives a launch other arguments from the next run on. Runs that are queued already keep theirs.
    pub fn patch(&mut self, index: usize, command: Command) -> Result<()> {
        let (node, current) = &mut self.nodes[index];
        assert!(command.function.0 == current.function.0, "a plan's code does not depend on addresses");
        if command.args != current.args {
            let set = |launch: &sys::CUDA_KERNEL_NODE_PARAMS| {
                // SAFETY: the node belongs to the graph that the executable was made from.
                unsafe { sys::cuGraphExecKernelNodeSetParams_v2(self.executable.0, node.0, launch) }.result()
            };
            self.driver.call(|| command.with_parameters(set))?;
            *current = command;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Each launch meets the conditions of [`Driver::launch`].
    pub unsafe fn launch(&mut self) -> Result<()> {
        // SAFETY: the caller vouches for the kernels, and both handles are valid.
        self.driver.call_needing(self.bytes, || unsafe {
            sys::cuGraphLaunch(self.executable.0, self.driver.stream.0).result()
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handles are not used again, and the driver lets a queued run finish first. This fails only
        // after a fork or on a broken context, which the next call reports.
        _ = self.driver.call(|| unsafe {
            if !self.executable.0.is_null() {
                sys::cuGraphExecDestroy(self.executable.0).result()?;
            }
            if self.graph.0.is_null() { Ok(()) } else { sys::cuGraphDestroy(self.graph.0).result() }
        });
    }
}
