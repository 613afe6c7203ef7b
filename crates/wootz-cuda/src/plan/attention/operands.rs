//! The host's side of attention.cuh.

use wootz_kernel::{Attended, AttentionShape, DType, Error, Layout, Result, View};

use crate::Gpu;
use crate::launch::{Args, Queue};
use crate::plan::conv::repack::{is_aligned, repack};
use crate::plan::matmul::schedule::TileOrder;
use crate::plan::render::type_name;

/// Beyond this, positions in a band could overflow.
const MOST_LINES: usize = 1 << 29;
/// The bytes of keys and values that the planes in flight may have, so that they stay in L2.
const CACHED_BYTES: usize = 16 << 20;

/// Whether every line consists of aligned vectors of 8 elements.
pub fn has_vectors(view: &View) -> bool {
    view.layout.shape[3].is_multiple_of(8) && is_aligned(&view.layout, 8)
}

/// `view`, or a copy of it that [has vectors](has_vectors).
pub fn in_vectors(view: &View, gpu: &Gpu, queue: &mut dyn Queue) -> Result<View> {
    let features = view.layout.shape[3];
    if has_vectors(view) {
        Ok(view.clone())
    } else {
        repack(view, features, features.next_multiple_of(8), gpu, queue)
    }
}

/// Writes `Heads` whose lines take turns among `group` heads. Without a view, they are null.
pub fn write_heads(view: Option<&View>, group: usize, args: &mut Args, queue: &dyn Queue) {
    let nothing = Layout::contiguous(&[1; 4]);
    let layout = view.map_or(&nothing, |view| &view.layout);
    let [batch, head, line, step] = std::array::from_fn(|axis| layout.strides[axis] as usize);
    args.pointer(view.map_or(0, |view| queue.start_of(view)));
    args.wide(batch).wide(head.wrapping_mul(group)).wide(head).wide(line).wide(step).divisor(group);
    args.narrow(layout.shape[3]).narrow(view.is_some_and(has_vectors).into());
}

/// The parameters of the `Attended`.
#[derive(Clone, Copy, Hash)]
pub struct Signature {
    pub dtype: DType,
    pub is_grouped: bool,
    pub mask: Option<DType>,
    pub folds_scale: bool,
}

impl Signature {
    pub fn of(attended: &Attended) -> Signature {
        let (dtype, mask) = (attended.q.dtype, attended.mask.as_ref().map(|mask| mask.dtype));
        // The folded scale must keep the order of scores, and the least of them finite.
        let folds_scale = dtype.is_half() && mask.is_none() && (1e-6..1e6).contains(&attended.scale);
        Signature { dtype, is_grouped: attended.shape().group > 1, mask, folds_scale }
    }

    pub fn render(self) -> String {
        let mask = self.mask.map(|mask| type_name(if mask == DType::Bool { DType::U8 } else { mask }));
        let (element, mask) = (type_name(self.dtype), mask.as_deref().unwrap_or("Unmasked"));
        format!("Attended<{element}, {}, {mask}, {}>", self.is_grouped, self.folds_scale)
    }
}

/// How a launch cuts a problem into tiles.
#[derive(Clone, Copy)]
pub struct Division {
    /// Whether tiles consist of keys, rather than of queries.
    pub of_keys: bool,
    /// The heads of queries in a plane.
    pub group: usize,
    /// The lines of a tile.
    pub lines: usize,
    pub splits: usize,
}

impl Division {
    pub fn of_queries(shape: &AttentionShape, lines: usize) -> Division {
        Division { of_keys: false, group: shape.group, lines, splits: 1 }
    }

    /// Takes the planes in bands, each of which fills the card at least twice.
    pub fn order(self, shape: &AttentionShape, gpu: &Gpu) -> TileOrder {
        let planes = shape.batch * shape.heads() / self.group;
        let tiles = if self.of_keys { shape.keys } else { shape.queries * self.group }.div_ceil(self.lines);
        let others = if self.of_keys { shape.queries * self.group } else { shape.keys };
        let cached = CACHED_BYTES / (2 * others * (shape.depth + shape.width)) * (shape.group / self.group);
        let bands = (planes / cached.max(2 * gpu.sms / tiles).max(1)).max(1);
        TileOrder {
            rows: planes,
            columns: tiles,
            batches: 1,
            splits: self.splits,
            band: planes.div_ceil(bands),
        }
    }
}

/// The operands as a path reads them.
pub struct Operands<'a> {
    pub attended: &'a Attended,
    /// Of the operands before any padding.
    pub shape: AttentionShape,
    /// `q`, `k` and `v`.
    pub views: [View; 3],
}

impl<'a> Operands<'a> {
    /// If the path `needs_vectors`, enqueues copies of the operands that lack them.
    pub fn new(
        attended: &'a Attended,
        needs_vectors: bool,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<Self> {
        let (Attended { q, k, v, .. }, shape) = (attended, attended.shape());
        let (queries, keys) = (shape.queries * shape.group, shape.keys);
        if queries.max(keys) > MOST_LINES {
            let reason = format!("{queries} queries of a group and {keys} keys exceed CUDA's {MOST_LINES}");
            return Err(Error::invalid("attention", reason));
        }
        let mut read =
            |view: &View| if needs_vectors { in_vectors(view, gpu, queue) } else { Ok(view.clone()) };
        Ok(Operands { attended, shape, views: [read(q)?, read(k)?, read(v)?] })
    }

    /// Writes the `Attended`, and returns the number of tiles.
    pub fn write(&self, division: Division, args: &mut Args, gpu: &Gpu, queue: &dyn Queue) -> Result<usize> {
        let (Operands { attended, shape, views }, group) = (self, division.group);
        for (view, group) in views.iter().zip([group, 1, 1]) {
            write_heads(Some(view), group, args, queue);
        }
        write_heads(attended.mask.as_ref(), group, args, queue);
        match attended.q.dtype {
            DType::F64 => args.field(attended.scale.to_ne_bytes()),
            _ => args.narrow((attended.scale as f32).to_bits() as usize),
        };
        let order = division.order(shape, gpu);
        order.write(args.divisor(shape.heads() / group))?;
        let diagonal = shape.keys as isize - shape.queries as isize;
        args.narrow(shape.queries).narrow(shape.keys);
        args.index(diagonal - shape.band.behind as isize, false)
            .index(diagonal + shape.band.ahead as isize + 1, false);
        // Under a causal band, late queries and early keys have the most work. The last band starts with those.
        let last_band_rises = order.rows.div_ceil(order.band) % 2 == 1;
        args.narrow(order.columns - 1).narrow((last_band_rises != division.of_keys).into());
        Ok(order.size())
    }
}
