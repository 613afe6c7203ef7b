//! Threads that fold a value together. See team.wgsl.

use crate::Gpu;
use crate::shader::{File, Shader, wgsl};

static THROUGH_MEMORY: File = wgsl!("team");
static BY_SHUFFLES: File = wgsl!("team_subgroups");

/// Defines `TEAM` and `team_fold(value, thread)`, for a shader that defines `Total` and `combine`.
///
/// `team` is a power of two that divides the workgroup. Up to one `Total` a thread is kept in workgroup memory.
pub fn bind(shader: &mut Shader, team: usize, gpu: &Gpu) {
    shader.constant("TEAM", team);
    match gpu.subgroups.filter(|_| team > 1) {
        Some([fewest, _]) => shader.use_subgroups().include(&BY_SHUFFLES).constant("FEWEST_LANES", fewest),
        None => shader.include(&THROUGH_MEMORY),
    };
}
