//! A test for drivers that give wrong results silently.

use wootz_kernel::{Backend, DType, Layout, Result, View};

use super::Wgpu;
use super::script::Script;
use crate::shader::{File, Shader, wgsl};

static PROBE: File = wgsl!("probe");
/// The lavapipe of Mesa 22 stops after 65,535.
const TURNS: usize = 70_000;

impl Wgpu {
    pub(super) fn check_long_loops(&self) -> Result<()> {
        let (buffers, mut bytes) = ([self.upload(&[0; 4])?], [0; 4]);
        let count = View { buffer: 0, dtype: DType::U32, layout: Layout::contiguous(&[1]) };
        let script = Script::of(&self.shared, buffers.len(), |queue| {
            queue.dispatch(Shader::new(&PROBE, 1).atomics("count", &count).arg("turns", TURNS), 1)
        })?;
        self.shared.run(&script, &buffers)?;
        self.download(&buffers[0], 0, &mut bytes)?;
        match u32::from_le_bytes(bytes) as usize {
            TURNS => Ok(()),
            turns => Err(self.shared.device.failure(format!(
                "this driver ({}) stops loops after {turns} turns, which gives wrong results; install a newer one",
                self.info.driver_info
            ))),
        }
    }
}
