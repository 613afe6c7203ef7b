//! Plans as their dispatches. Working those out means writing WGSL, which takes longer than a small kernel runs, so a
//! kernel that comes again finds its script ready.

use std::sync::{Arc, PoisonError, RwLock};

use wootz_kernel::{Bounds, DType, Key, Layout, Result, View};

use super::Shared;
use super::pipelines::Pipeline;
use crate::shader::{Queue, Shader};

/// The most dispatches of all the scripts that are kept.
const MOST_KEPT: usize = 1 << 13;

/// A buffer that a plan asks for.
pub enum Extra {
    Scratch(usize),
    /// For the verdict on index arrays of these dtypes and bounds.
    Report(Vec<(DType, Bounds)>),
}

pub struct Dispatch {
    pub pipeline: Arc<Pipeline>,
    pub args: Vec<u32>,
    /// The buffer of each of the pipeline's bindings.
    pub buffers: Vec<usize>,
    pub groups: [u32; 2],
}

impl Dispatch {
    /// Its arguments, padded to a multiple at which every adapter can bind a uniform buffer.
    pub fn args_bytes(&self) -> usize {
        size_of_val(&self.args[..]).next_multiple_of(256)
    }
}

/// Its buffers are those of the launch, and then the extras.
#[derive(Default)]
pub struct Script {
    pub extras: Vec<Extra>,
    pub dispatches: Vec<Dispatch>,
}

impl Script {
    /// What `plan` enqueues for a launch with this many `buffers`. New shaders are compiled now.
    pub(super) fn of(
        shared: &Shared,
        buffers: usize,
        plan: impl FnOnce(&mut dyn Queue) -> Result<()>,
    ) -> Result<Script> {
        let mut writer = Writer { shared, buffers, script: Script::default() };
        plan(&mut writer).map(|()| writer.script)
    }
}

/// The latest scripts.
#[derive(Default)]
pub struct Scripts(RwLock<Kept>);

#[derive(Default)]
struct Kept {
    scripts: foldhash::HashMap<Box<[u64]>, Arc<Script>>,
    dispatches: usize,
}

impl Scripts {
    pub fn get(&self, key: &Key) -> Option<Arc<Script>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).scripts.get(key.words()).cloned()
    }

    pub fn keep(&self, key: &Key, script: Arc<Script>) {
        let mut kept = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if kept.dispatches >= MOST_KEPT {
            *kept = Kept::default();
        }
        kept.dispatches += script.dispatches.len().max(1);
        kept.scripts.insert(key.words().into(), script);
    }
}

struct Writer<'a> {
    shared: &'a Shared,
    buffers: usize,
    script: Script,
}

impl Writer<'_> {
    fn add(&mut self, extra: Extra) -> usize {
        self.script.extras.push(extra);
        self.buffers + self.script.extras.len() - 1
    }
}

impl Queue for Writer<'_> {
    fn scratch_bytes(&mut self, bytes: usize) -> Result<usize> {
        if bytes > self.shared.gpu.binding_bytes {
            let reason = format!(
                "a kernel needs {bytes} bytes of scratch memory, which is more than the adapter can bind"
            );
            return Err(self.shared.device.failure(reason));
        }
        Ok(self.add(Extra::Scratch(bytes)))
    }

    fn index_report(&mut self, arrays: Vec<(DType, Bounds)>) -> Result<View> {
        Ok(View {
            buffer: self.add(Extra::Report(arrays)),
            dtype: DType::U32,
            layout: Layout::contiguous(&[4]),
        })
    }

    fn submit(&mut self, shader: &Shader, groups: [u32; 2]) -> Result<()> {
        let pipeline = self.shared.pipelines.get(&self.shared.device, shader)?;
        let buffers = pipeline.operands.iter().map(|&operand| shader.buffers[operand]).collect();
        self.script.dispatches.push(Dispatch { pipeline, args: shader.args.clone(), buffers, groups });
        Ok(())
    }
}
