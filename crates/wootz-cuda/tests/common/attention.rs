//! Problems of attention.

use wootz_kernel::{
    Attended, Attention, AttentionGradient, AttentionShape, Band, DType, Kernel, Layout, View,
};

/// Buffer 0 holds the queries and the cotangent, 1 the keys and values, 2 the results, and 3 all the rest.
#[derive(Clone, Copy, Debug)]
pub struct Attending {
    pub dtype: DType,
    pub shape: AttentionShape,
    /// The dtype of a mask that all heads and sequences share.
    pub mask: Option<DType>,
}

/// Views that follow each other in a buffer.
struct Packer {
    buffer: usize,
    bytes: usize,
}

impl Packer {
    fn next(&mut self, dtype: DType, shape: &[usize]) -> View {
        let layout = Layout { offset: self.bytes / dtype.size(), ..Layout::contiguous(shape) };
        self.bytes += (layout.size() * dtype.size()).next_multiple_of(256);
        View { buffer: self.buffer, dtype, layout }
    }

    /// Heads that lie side by side in each token, as a projection leaves them.
    fn heads(&mut self, dtype: DType, [batch, heads, length, features]: [usize; 4]) -> View {
        let tokens = self.next(dtype, &[batch, length, heads, features]);
        tokens.with_layout(tokens.layout.select([0, 2, 1, 3]))
    }
}

impl Attending {
    pub fn causal(
        dtype: DType,
        [batch, key_heads, group]: [usize; 3],
        [queries, keys, depth]: [usize; 3],
    ) -> Self {
        let band = Band { behind: keys - 1, ahead: 0 };
        let shape = AttentionShape { batch, key_heads, group, queries, keys, depth, width: depth, band };
        Attending { dtype, shape, mask: None }
    }

    /// Attention with its statistics, and the gradient that reads those.
    pub fn kernels(&self) -> [Kernel; 2] {
        let (Attending { dtype, shape, mask }, heads) = (*self, self.shape.heads());
        let AttentionShape { batch, key_heads, queries, keys, depth, width, band, .. } = shape;
        let [mut asking, mut answering, mut gradients, mut rest] =
            [0, 1, 2, 3].map(|buffer| Packer { buffer, bytes: 0 });
        let [q, result] = [depth, width].map(|features| [batch, heads, queries, features]);
        let [k, v] = [depth, width].map(|features| [batch, key_heads, keys, features]);
        let mask = mask.map(|dtype| rest.next(dtype, &[queries, keys]));
        let statistics = rest.next(dtype.widened(), &[batch, heads, queries, 2]);
        let attended = Attended {
            q: asking.heads(dtype, q),
            k: answering.heads(dtype, k),
            v: answering.heads(dtype, v),
            scale: (depth as f64).powf(-0.5),
            band,
            mask: mask.map(|mask| mask.with_layout(mask.layout.broadcast(&[batch, heads, queries, keys]))),
            allow_tf32: false,
        };
        let outputs = vec![Packer { buffer: 2, bytes: 0 }.heads(dtype, result), statistics.clone()];
        let gradient = AttentionGradient {
            attended: attended.clone(),
            cotangent: asking.heads(dtype, result),
            statistics,
            row_sums: rest.next(dtype.widened(), &[batch, heads, queries]),
            outputs: [q, k, v].map(|shape| gradients.heads(dtype, shape)),
        };
        [Kernel::Attention(Attention { attended, outputs }), Kernel::AttentionGradient(gradient)]
    }

    /// The elements of `dtype` that each buffer needs for `kernels`.
    pub fn counts(&self, kernels: &[Kernel]) -> [usize; 4] {
        let mut counts = [1; 4];
        for view in kernels.iter().flat_map(|kernel| kernel.inputs().into_iter().chain(kernel.outputs())) {
            let bytes = view.layout.span().end * view.dtype.size();
            counts[view.buffer] = bytes.div_ceil(self.dtype.size()).max(counts[view.buffer]);
        }
        counts
    }
}
