//! Elementwise kernels.

use std::cmp::Reverse;
use std::fmt;

use wootz_kernel::{Formula, Input, Layout, Map, Result, View};

use super::space::Space;
use super::{Job, formula, operations};
use crate::Gpu;
use crate::shader::{File, Queue, Shader, wgsl};

static MAP: File = wgsl!("map");
static MAP_TILES: File = wgsl!("map_tiles");

const THREADS: usize = 256;

/// The rows of a tile. With vectors it is square.
const TILE_ROWS: usize = 32;

/// The bytes that a cache fetches together, on most GPUs.
const SECTOR_BYTES: usize = 32;

/// How threads are laid over the positions.
pub struct Plan {
    /// The positions that a thread takes.
    width: usize,
    /// If it works in tiles, the axis that runs down them, and how many rows neighbouring threads cover.
    tiles: Option<(usize, usize)>,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.tiles.is_some() { "in tiles" } else { "in order" };
        write!(f, "{order}, {} to a thread", self.width)
    }
}

/// Copies `view` to `to`, which has the same shape and dtype.
pub fn copy(view: &View, to: &View, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
    let map = Map { formula: Formula::copy_of(view.clone()), outputs: vec![to.clone()] };
    map.enqueue(&map.plans(gpu)[0], gpu, queue)
}

fn layouts(map: &mut Map) -> impl Iterator<Item = &mut Layout> {
    let outputs = map.outputs.iter_mut().map(|output| &mut output.layout);
    outputs.chain(map.formula.inputs.iter_mut().map(Input::layout_mut))
}

/// The same map over the fewest axes, in the order of the first output's memory.
fn in_memory_order(map: &Map) -> Map {
    let strides = &map.outputs[0].layout.strides;
    let mut axes: Vec<_> = (0..strides.len()).collect();
    axes.sort_by_key(|&axis| Reverse(strides[axis].abs()));
    let mut map = map.clone();
    let space = Space::new(layouts(&mut map).map(|layout| layout.select(axes.iter().copied())));
    layouts(&mut map).zip(space.layouts).for_each(|(layout, collapsed)| *layout = collapsed);
    map
}

/// The tiles for the first input that is transposed, if they would be mostly full.
fn tiles(map: &Map) -> Option<(usize, usize)> {
    map.formula.arrays().find_map(|View { layout, dtype, .. }| {
        let down = layout.strides.iter().position(|stride| stride.abs() == 1)?;
        let (columns, step) = layout.axes().next_back()?;
        let is_transposed = step.abs() > 1 && layout.shape[down].min(columns) >= TILE_ROWS * 3 / 4;
        is_transposed.then_some((down, (SECTOR_BYTES / dtype.size()).clamp(8, 16)))
    })
}

impl Job for Map {
    type Plan = Plan;

    fn plans(&self, _: &Gpu) -> Vec<Plan> {
        let map = in_memory_order(self);
        let least = map.outputs.iter().chain(map.formula.arrays()).map(|view| view.dtype.size()).min();
        // A thread that strides over 8-byte elements gains nothing.
        let in_order = Plan { width: if least < Some(8) { 4 } else { 1 }, tiles: None };
        let Some(tiles) = tiles(&map) else { return vec![in_order] };
        let tiled = Plan { width: formula::width(&map.formula, &map.outputs), tiles: Some(tiles) };
        let stores_words = tiled.width == 4 || map.outputs.iter().all(|output| output.dtype.size() >= 4);
        if stores_words { vec![tiled, in_order] } else { vec![in_order] }
    }

    fn enqueue(&self, &Plan { width, tiles }: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let mut map = in_memory_order(self);
        let shape = map.outputs[0].layout.shape.clone();
        let mut shader = Shader::new(if tiles.is_some() { &MAP_TILES } else { &MAP }, THREADS);
        let groups = if let Some((down, strip)) = tiles {
            let last = shape.len() - 1;
            let axes = (0..last).filter(|&axis| axis != down).chain([down, last]);
            layouts(&mut map).for_each(|layout| *layout = layout.select(axes.clone()));
            let (rows, columns) = (shape[down], shape[last]);
            let (tiles_down, tiles_across) =
                (rows.div_ceil(TILE_ROWS), columns.div_ceil(THREADS / TILE_ROWS * width));
            shader
                .constant("ROWS", TILE_ROWS)
                .constant("STRIP", strip)
                .arg("rows", rows)
                .arg("columns", columns);
            shader.arg("tiles_down", tiles_down).arg("tiles_across", tiles_across);
            shape.size() / (rows * columns) * tiles_down * tiles_across
        } else {
            shader.arg("size", shape.size());
            shape.size().div_ceil(THREADS * width)
        };
        operations::use_native_integers(&mut shader, gpu);
        formula::bind(shader.constant("WIDTH", width), &map.formula, &map.outputs, width);
        queue.dispatch(&mut shader, groups)
    }
}
