//! Floats along the last axis of a view, four at a time, whatever its strides.
//!
//! `start` is the offset of a row, and `places` count along it. If the row's length is a multiple of 4, the places must be
//! four neighbours from a multiple of 4 on.

use wootz_kernel::View;

use super::space::{Space, has_vectors};
use crate::shader::Shader;

/// Defines `name_quad(start: i32, places: vec4<u32>) -> vec4<f32>`, which is zero past the row's end and has no branch.
pub fn read(shader: &mut Shader, name: &str, view: &View) {
    let width = bind_row(shader, name, view);
    let length = format!("args.{name}_length");
    let body = if width == 4 {
        format!(
            "let v = {name}_load(start + i32(min(places.x, {length} - 4u))); let is_in = places.x < {length};"
        )
    } else {
        format!(
            "let at = start + vec4<i32>(min(places, vec4({length} - 1u))) * args.{name}_step; \
             let v = vec4({name}_load(at.x), {name}_load(at.y), {name}_load(at.z), {name}_load(at.w)); \
             let is_in = places < vec4({length});"
        )
    };
    shader.read(name, view, width).declare(format_args!(
        "fn {name}_quad(start: i32, places: vec4<u32>) -> vec4<f32> {{ {body} return select(vec4(0.0), v, is_in); }}"
    ));
}

/// Defines `name_store_quad(start: i32, places: vec4<u32>, v: vec4<f32>)`, which stores nothing past the row's end.
pub fn write(shader: &mut Shader, name: &str, view: &View) {
    let width = bind_row(shader, name, view);
    let body = if width == 4 {
        format!("if places.x < args.{name}_length {{ {name}_store(start + i32(places.x), v); }}")
    } else {
        format!(
            "for (var i = 0; i < 4 && places[i & 3] < args.{name}_length; i++) \
             {{ {name}_store(start + i32(places[i]) * args.{name}_step, v[i]); }}"
        )
    };
    shader.write(name, view, width);
    shader.declare(format_args!(
        "fn {name}_store_quad(start: i32, places: vec4<u32>, v: vec4<f32>) {{ {body} }}"
    ));
}

/// Defines `name_offset(row: u32) -> i32`, the start of a row that is counted in row-major order.
pub fn locate(shader: &mut Shader, name: &str, view: &View) {
    Space::new([view.layout.select(0..view.layout.rank() - 1)]).bind(shader, [name]);
}

/// Gives the width to bind the view with.
fn bind_row(shader: &mut Shader, name: &str, View { layout, .. }: &View) -> usize {
    let last = layout.rank() - 1;
    shader.arg(format_args!("{name}_length"), layout.shape[last]);
    shader.arg(format_args!("{name}_step"), layout.strides[last]);
    if layout.shape[last].is_multiple_of(4) && has_vectors(layout, last, 4) { 4 } else { 1 }
}
