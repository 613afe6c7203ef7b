//! Plans for map.cuh.

use std::cmp::Reverse;
use std::fmt;

use smallvec::{SmallVec, smallvec};
use wootz_kernel::{Map, Result};

use super::formula::{Bound, Signature};
use super::space::Space;
use super::{Job, Plans};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};

const THREADS: usize = 256;
/// The lines and vectors of a tiled block.
const TILE: [usize; 2] = [64, 4];

pub struct MapJob<'a> {
    formula: Bound<'a>,
    /// Whether an input runs along the axis before the last.
    transposes: bool,
}

#[derive(Clone, Copy)]
pub struct MapPlan {
    width: usize,
    items: usize,
    tiled: bool,
}

impl<'a> MapJob<'a> {
    /// Takes the axes in the order of the first output's strides, so that its stores coalesce.
    pub fn new(map: &'a Map) -> MapJob<'a> {
        let first = &map.outputs[0].layout;
        let mut formula = Bound::new(&map.formula, None, &map.outputs, |layouts| {
            if first.is_contiguous() {
                return Space::new(&first.shape, layouts.cloned());
            }
            let mut order: SmallVec<[usize; 8]> = (0..first.rank()).collect();
            order.sort_by_key(|&axis| Reverse(first.strides[axis].unsigned_abs()));
            Space::new(&first.shape, layouts.map(|layout| layout.select(order.iter().copied())))
        });

        let last = formula.space.rank() - 1;
        let mut crossing = formula.arrays().filter(|(.., layout)| layout.strides[last].abs() > 1);
        let across =
            crossing.find_map(|(.., layout)| layout.axes().position(|(n, stride)| stride == 1 && n >= 16));
        drop(crossing);
        let across = across.filter(|_| formula.space.line_length() >= 16);
        if let Some(axis) = across {
            formula.space.shape.swap(axis, last - 1);
            for layout in &mut formula.space.layouts {
                layout.shape.swap(axis, last - 1);
                layout.strides.swap(axis, last - 1);
            }
        }
        MapJob { formula, transposes: across.is_some() }
    }

    /// Writes the `Map`, and returns its type and its blocks.
    fn write(&self, plan: MapPlan, args: &mut Args, queue: &dyn Queue) -> (MapVariant<'a>, usize) {
        let (MapPlan { width, items, tiled }, length) = (plan, self.formula.space.line_length());
        let (lines, vectors) = (self.formula.space.shape.size() / length, length.div_ceil(width));
        let (per_line, blocks) = match tiled {
            true => (vectors.div_ceil(TILE[1]), vectors.div_ceil(TILE[1]) * lines.div_ceil(TILE[0])),
            false => (vectors, (lines * vectors).div_ceil(THREADS * items)),
        };
        self.formula.write(args, queue);
        args.divisor(per_line).wide(lines).wide(length);
        (MapVariant { formula: self.formula.signature(width), items, tiled }, blocks)
    }
}

impl Job for MapJob<'_> {
    type Plan = MapPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<MapPlan> {
        let (space, width) = (&self.formula.space, self.formula.store_width(8));
        // While every element can have a thread of its own, that is quickest, and alignment makes no variants.
        let is_small = space.shape.size() <= gpu.sms * THREADS;
        let tiled = self.transposes && width == 1 && !is_small;
        let elements = MapPlan { width: 1, items: if is_small || tiled { 1 } else { 4 }, tiled };
        let vectors = MapPlan { width, items: 1, tiled: self.transposes };
        let fills_vectors = space.line_length().is_multiple_of(width) || space.line_length() > 16 * width;
        match width {
            1 => smallvec![elements],
            _ if is_small || !fills_vectors => smallvec![elements, vectors],
            _ => smallvec![vectors, elements],
        }
    }

    fn enqueue(self, &plan: &MapPlan, _: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let mut args = Args::default();
        let (variant, blocks) = self.write(plan, &mut args, queue);
        queue.launch(&variant, Grid::new(blocks, THREADS), &mut args)
    }
}

/// Enqueues two maps that do not depend on each other as one launch.
pub fn enqueue_both(maps: &[Map; 2], gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
    let mut args = Args::default();
    let [(first, first_blocks), (second, second_blocks)] =
        maps.each_ref().map(MapJob::new).map(|job| job.write(job.best(gpu), &mut args, queue));
    let grid = Grid::new(first_blocks + second_blocks, THREADS);
    queue.launch(&TwoMapsVariant([first, second]), grid, args.wide(first_blocks))
}

impl fmt::Display for MapPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.width {
            1 => write!(f, "single elements, {} to a thread", self.items)?,
            width => write!(f, "vectors of {width}")?,
        }
        f.write_str(if self.tiled { ", in tiles" } else { "" })
    }
}

#[derive(Hash)]
struct MapVariant<'a> {
    formula: Signature<'a>,
    items: usize,
    tiled: bool,
}

impl Variant for MapVariant<'_> {
    const NAME: &'static str = "map";
    const HEADER: &'static str = "map.cuh";

    fn source(&self) -> String {
        format!("{}using Kernel = Map<Formula, {}, {}>;", self.formula.render(), self.items, self.tiled)
    }
}

#[derive(Hash)]
struct TwoMapsVariant<'a>([MapVariant<'a>; 2]);

impl Variant for TwoMapsVariant<'_> {
    const NAME: &'static str = "two_maps";
    const HEADER: &'static str = "map.cuh";

    fn source(&self) -> String {
        let [first, second] = self.0.each_ref().map(Variant::source);
        format!(
            "namespace first {{\n{first}\n}}\nnamespace second {{\n{second}\n}}\n\
             using Kernel = TwoMaps<first::Kernel, second::Kernel>;"
        )
    }
}
