//! From positions in row-major order to offsets in memory.

use std::fmt::Display;

use wootz_kernel::{Layout, collapse};

use crate::shader::Shader;

/// Layouts of one shape, collapsed together to the fewest axes, but at least one.
pub struct Space {
    pub layouts: Vec<Layout>,
}

impl Space {
    pub fn new(layouts: impl IntoIterator<Item = Layout>) -> Space {
        let mut layouts: Vec<_> = layouts.into_iter().collect();
        let rank = layouts.first().map_or(0, Layout::rank);
        if collapse(&mut layouts.iter_mut().collect::<Vec<_>>(), 0..rank) == 0 {
            layouts.iter_mut().for_each(|layout| *layout = layout.broadcast(&[1]));
        }
        Space { layouts }
    }

    /// Defines `fn x_offset(position: u32) -> i32` for each name `x`, in the order of the layouts.
    ///
    /// They all divide the position by the same arguments, so the shader's compiler does that once.
    pub fn bind<N: Display>(&self, shader: &mut Shader, names: impl IntoIterator<Item = N>) {
        let mut first = None;
        for (name, layout) in names.into_iter().zip(&self.layouts) {
            let space = first.get_or_insert_with(|| {
                for axis in 1..layout.rank() {
                    shader.arg(format_args!("{name}_length{axis}"), layout.shape[axis]);
                }
                name.to_string()
            });
            shader.declare(format_args!(
                "fn {name}_offset(position: u32) -> i32 {{ var rest = position; var sum = 0;"
            ));
            for (axis, &stride) in layout.strides.iter().enumerate().skip(1).rev() {
                let length = format_args!("args.{space}_length{axis}");
                shader.arg(format_args!("{name}_stride{axis}"), stride);
                shader.declare(format_args!(
                    "  sum += i32(rest % {length}) * args.{name}_stride{axis}; rest /= {length};"
                ));
            }
            shader.arg(format_args!("{name}_stride0"), layout.strides[0]);
            shader.declare(format_args!("  return sum + i32(rest) * args.{name}_stride0; }}"));
        }
    }
}

/// Whether aligned vectors of `width` neighbours run along `axis`, wherever the other axes stand.
pub fn has_vectors(layout: &Layout, axis: usize, width: usize) -> bool {
    let is_aligned = |(other, (length, stride)): (usize, (usize, isize))| {
        length == 1 || if other == axis { stride == 1 } else { stride.unsigned_abs().is_multiple_of(width) }
    };
    layout.offset.is_multiple_of(width) && layout.axes().enumerate().all(is_aligned)
}
