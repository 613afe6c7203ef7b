//! Plans for attention_hopper.cuh.

use std::fmt;

use wootz_kernel::{Attended, Attention, AttentionShape, Result, View};

use super::operands::{Division, Operands, Signature, has_vectors, write_heads};
use crate::Gpu;
use crate::launch::{Args, Copies, Grid, Queue, TensorMap, Variant};
use crate::plan::multiply::render_multiply;

/// The queries of a tile.
const LINES: usize = 128;
/// The keys of a block and the blocks in a ring, the fastest on an H200 first.
const RINGS: [(usize, usize); 3] = [(128, 3), (128, 2), (64, 2)];
/// What a consumer's registers hold beside its addresses: sums, scores and rounded weights.
const MOST_HELD: usize = 176;

#[derive(Clone, Copy, Hash)]
pub struct Pipelined {
    signature: Signature,
    n: usize,
    stages: usize,
    /// Padded to whole lines of the swizzle.
    depth: usize,
    width: usize,
}

/// The strides of a tensor map that reads `view`, innermost first.
fn map_strides(view: &View) -> Option<[usize; 4]> {
    let mut strides = [8; 4];
    for (mapped, (length, stride)) in strides.iter_mut().zip(view.layout.axes().rev().skip(1)) {
        if length > 1 {
            *mapped = (1..1 << 39).contains(&stride).then_some(stride as usize)?;
        }
    }
    Some(strides)
}

fn division(shape: &AttentionShape) -> Division {
    Division { group: 1, ..Division::of_queries(shape, LINES) }
}

impl Pipelined {
    pub fn new(attended: &Attended, gpu: &Gpu) -> Option<Pipelined> {
        let (signature, shape) =
            (Signature { is_grouped: false, ..Signature::of(attended) }, attended.shape());
        let [depth, width] = [shape.depth, shape.width].map(|features| features.next_multiple_of(64));
        // What lacks vectors is copied, and so has plain strides.
        let is_legal = gpu.has_wgmma()
            && signature.folds_scale
            && shape.queries > 16
            && attended.views().all(|view| !has_vectors(view) || map_strides(view).is_some());
        let all = RINGS.map(|(n, stages)| Pipelined { signature, n, stages, depth, width });
        all.into_iter().find(|plan| {
            is_legal && width / 2 + 3 * plan.n / 4 <= MOST_HELD && plan.shared_bytes() <= gpu.shared_per_block
        })
    }

    /// Whether its tiles are mostly full, and occupy most of the card.
    pub fn pays(shape: &AttentionShape, gpu: &Gpu) -> bool {
        4 * shape.queries >= 3 * shape.queries.next_multiple_of(LINES)
            && 3 * division(shape).order(shape, gpu).size() >= 2 * gpu.sms
    }

    fn shared_bytes(self) -> usize {
        let barriers = 4 + 4 * self.stages;
        2 * (LINES * self.depth + self.stages * self.n * (self.depth + self.width)) + 8 * barriers
    }

    pub fn enqueue(self, attention: &Attention, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let (operands, mut args) = (Operands::new(&attention.attended, true, gpu, queue)?, Args::default());
        for (view, lines) in operands.views.iter().zip([LINES, self.n, self.n]) {
            let shape = &view.layout.shape;
            args.tensor_map(queue.encode(&TensorMap {
                address: queue.start_of(view),
                lengths: &[shape[3], shape[2], shape[1], shape[0], 1],
                strides: &map_strides(view).expect("other strides get no such plan"),
                copies: Copies::Boxes(&[64, lines]),
            })?);
        }
        let tiles = operands.write(division(&operands.shape), &mut args, gpu, queue)?;
        for output in 0..2 {
            write_heads(attention.outputs.get(output), 1, &mut args, queue);
        }
        args.divisor(operands.shape.group);
        let grid = Grid { shared_bytes: self.shared_bytes(), ..Grid::new(tiles.min(gpu.sms), 384) };
        queue.launch(&self, grid, &mut args)
    }
}

impl fmt::Display for Pipelined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pipelined wgmma {LINES}x{}x{}", self.n, self.stages)
    }
}

impl Variant for Pipelined {
    const NAME: &'static str = "attention_hopper";
    const HEADER: &'static str = "attention_hopper.cuh";

    fn source(&self) -> String {
        let &Pipelined { signature, n, stages, depth, width } = self;
        format!(
            "{}using Kernel = Pipelined<Multiply, {}, {n}, {depth}, {width}, {stages}, {}>;",
            render_multiply("Multiply", signature.dtype, &[n], &[width]),
            signature.render(),
            self.shared_bytes()
        )
    }
}
