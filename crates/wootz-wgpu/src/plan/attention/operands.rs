//! The operands that both kernels read. See scores.wgsl.

use wootz_kernel::{Attended, DType, View};

use crate::plan::quads;
use crate::shader::{File, Shader, wgsl};

static SCORES: File = wgsl!("attention/scores");

/// What the second and third axes of a view count.
#[derive(Clone, Copy)]
pub enum Side {
    Queries,
    Keys,
}

/// Defines `name_start(row: u32) -> i32`, the offset of a row in the workgroup's head.
pub fn locate(shader: &mut Shader, name: &str, view: &View, side: Side) {
    for axis in 0..3 {
        shader.arg(format_args!("{name}_stride{axis}"), view.layout.strides[axis]);
    }
    let indices = match side {
        Side::Queries => "query_indices",
        Side::Keys => "key_indices",
    };
    shader.declare(format_args!(
        "fn {name}_start(row: u32) -> i32 {{ \
         return dot({indices}(row), vec3(args.{name}_stride0, args.{name}_stride1, args.{name}_stride2)); }}"
    ));
}

pub fn read(shader: &mut Shader, name: &str, view: &View, side: Side) {
    quads::read(shader, name, view);
    locate(shader, name, view, side);
}

pub fn write_output(shader: &mut Shader, view: &View, side: Side) {
    quads::write(shader, "output", view);
    locate(shader, "output", view, side);
}

pub fn bind(shader: &mut Shader, attended: &Attended) {
    let shape = attended.shape();
    shader.include(&SCORES).arg("scale", attended.scale as f32);
    shader.arg("key_heads", shape.key_heads).arg("group", shape.group);
    shader.arg("rows", shape.queries * shape.group).arg("keys", shape.keys);
    shader.arg("shift", shape.keys as isize - shape.queries as isize);
    shader.arg("behind", shape.band.behind as isize).arg("ahead", shape.band.ahead as isize);
    read(shader, "q", &attended.q, Side::Queries);
    read(shader, "k", &attended.k, Side::Keys);
    read(shader, "v", &attended.v, Side::Keys);
    bind_mask(shader, attended.mask.as_ref());
}

/// Defines `mask_at(row, key)`, and `masked(scores, entries)` for four of those.
fn bind_mask(shader: &mut Shader, mask: Option<&View>) {
    let (entry, masked) = mask.map_or(("0.0", "scores"), |mask| {
        shader.read("mask", mask, 1).arg("mask_step", mask.layout.strides[3]);
        locate(shader, "mask", mask, Side::Queries);
        let masked = match mask.dtype {
            DType::Bool => "select(scores, vec4(MASKED), entries == vec4(0.0))",
            _ => "scores + entries",
        };
        ("f32(mask_load(mask_start(row) + key_indices(key).z * args.mask_step))", masked)
    });
    shader.declare(format_args!("fn mask_at(row: u32, key: u32) -> f32 {{ return {entry}; }}"));
    shader.declare(format_args!(
        "fn masked(scores: vec4<f32>, entries: vec4<f32>) -> vec4<f32> {{ return {masked}; }}"
    ));
}
