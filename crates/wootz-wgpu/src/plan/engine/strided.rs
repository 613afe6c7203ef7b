//! The loader of an array with any strides.

use wootz_kernel::View;

use super::{FEW_ROWS, Runs};
use crate::plan::space::{Space, has_vectors};
use crate::shader::{File, Shader, wgsl};

static QUADS: File = wgsl!("engine/quads");
static STRIDED: File = wgsl!("engine/strided", QUADS);

pub struct Strided {
    /// `[batch.., lines, k]`.
    view: View,
    /// Whether a run is one aligned read of 16 bytes. Otherwise it is four reads.
    is_vector: bool,
    pub runs: Runs,
}

impl Strided {
    /// For `a`, `[batch.., m, k]`. The runs follow the smaller stride.
    pub fn rows(view: &View) -> Strided {
        let (layout, k) = (&view.layout, view.layout.rank() - 1);
        let is_closer = layout.shape[k] > 1 && layout.strides[k].abs() <= layout.strides[k - 1].abs();
        Strided::new(view, layout.shape[k - 1] == 1 || is_closer)
    }

    /// As [`rows`](Strided::rows), but along k for [`FEW_ROWS`], whose loops need that.
    pub fn left(view: &View) -> Strided {
        let is_thin = view.layout.shape[view.layout.rank() - 2] <= FEW_ROWS;
        if is_thin { Strided::new(view, true) } else { Strided::rows(view) }
    }

    /// For `b`, `[batch.., k, n]`.
    pub fn columns(view: &View) -> Strided {
        Strided::rows(&Strided::transposed(view))
    }

    /// For `[batch.., lines, k]`, with runs in a given direction.
    pub fn new(view: &View, is_along_k: bool) -> Strided {
        let (axis, width) = (view.layout.rank() - 2 + usize::from(is_along_k), 16 / view.dtype.size());
        let is_vector = has_vectors(&view.layout, axis, width);
        let runs =
            Runs { is_along_k, quads: if is_vector { width / 4 } else { 1 }, bits: 8 * view.dtype.size() };
        Strided { view: view.clone(), is_vector, runs }
    }

    /// With its last two axes exchanged.
    pub fn transposed(view: &View) -> View {
        let rows = view.layout.rank() - 2;
        view.with_layout(view.layout.select((0..rows).chain([rows + 1, rows])))
    }

    /// Defines a loader: `a`, `b`, or one of another name for those to wrap. It takes one binding.
    pub fn bind(&self, shader: &mut Shader, name: &'static str) {
        let (View { dtype, layout, .. }, k) = (&self.view, self.view.layout.rank() - 1);
        let mut strides = [layout.strides[k - 1], layout.strides[k]];
        if self.is_vector {
            strides[usize::from(self.runs.is_along_k)] = 1;
        }
        shader.include_as(&STRIDED, name);
        shader.read(name, &self.view, if self.is_vector { self.runs.length() } else { 1 });
        shader
            .arg(format_args!("{name}_line_stride"), strides[0])
            .arg(format_args!("{name}_k_stride"), strides[1]);
        Space::new([layout.select(0..k - 1)]).bind(shader, [name]);

        let read = if self.is_vector {
            format!("return {name}_bits(at);")
        } else {
            let axis = if self.runs.is_along_k { "k" } else { "line" };
            let each = format!(
                "vec4({name}_bits(at), {name}_bits(rest.x), {name}_bits(rest.y), {name}_bits(rest.z))"
            );
            let bits = if dtype.is_half() { format!("join_16({each}).xyxy") } else { each };
            format!("let rest = at + vec3(1, 2, 3) * args.{name}_{axis}_stride; return {bits};")
        };
        shader.declare(format_args!(
            "fn {name}_read(at: i32) -> vec4<u32> {{ {read} }}\n\
             fn {name}_unpack(bits: vec4<u32>, quad: u32) -> vec4<f32> {{ return quad_of_{dtype}(bits, quad); }}"
        ));
    }
}
