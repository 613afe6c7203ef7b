//! The loops, and the tiles that each can have.

use std::fmt;

use wootz_kernel::DType;

use super::{Product, SLICES};
use crate::Gpu;
use crate::plan::team;
use crate::shader::{File, Shader, wgsl};

/// What every loop shares.
pub static TILE: File = wgsl!("engine/tile");
static STEPS: File = wgsl!("engine/steps", TILE);
static STAGING: File = wgsl!("engine/staging");
static BLOCKS: File = wgsl!("engine/blocks");
static REGISTERS: File = wgsl!("engine/registers", STEPS);
static FRAGMENTS: File = wgsl!("engine/fragments");
static COOPERATIVE: File = wgsl!("engine/cooperative", STEPS);
static THIN: File = wgsl!("engine/thin", TILE);
static DOTS: File = wgsl!("engine/dots", THIN);
static COLUMNS: File = wgsl!("engine/columns", THIN, SLICES);

/// The most rows that the loops without workgroup memory take.
pub const FEW_ROWS: usize = 8;

/// Rows, columns and depth of a tile, and a thread's blocks down and across. On an H200, 128 × 128 is slower.
const REGISTER_TILES: [([usize; 3], [usize; 2]); 8] = [
    ([64, 128, 16], [2, 2]),
    ([128, 64, 16], [2, 2]),
    ([128, 64, 8], [2, 2]),
    ([64, 64, 16], [2, 1]),
    ([128, 32, 16], [2, 1]),
    ([32, 128, 16], [1, 2]),
    ([16, 64, 32], [1, 1]),
    ([32, 32, 16], [1, 1]),
];

/// Rows and columns of a tile, and its subgroups down and across.
const COOPERATIVE_TILES: [([usize; 2], [usize; 2]); 8] = [
    ([128, 128], [2, 2]),
    ([128, 128], [2, 4]),
    ([128, 64], [2, 2]),
    ([64, 128], [2, 2]),
    ([64, 64], [2, 2]),
    ([128, 32], [4, 1]),
    ([32, 128], [1, 4]),
    ([32, 32], [2, 2]),
];

/// The file of `kernels/engine` that multiplies.
#[derive(Clone, Copy, PartialEq)]
pub enum Loop {
    /// A thread has this many blocks, down and across.
    Registers([usize; 2]),
    /// A subgroup has this many fragments, down and across, with factors of this dtype.
    Cooperative([usize; 2], DType),
    Dots,
    Columns,
}

/// What a workgroup computes at a time. All are powers of two.
#[derive(Clone, Copy, PartialEq)]
pub struct Tiling {
    pub main: Loop,
    pub rows: usize,
    pub columns: usize,
    /// A step along k. It divides 32 unless the tiling [`is_thin`](Tiling::is_thin).
    pub depth: usize,
    pub threads: usize,
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let main = match self.main {
            Loop::Registers(_) => "multiply-adds",
            Loop::Cooperative(..) => "cooperative matrices",
            Loop::Dots => "dot products",
            Loop::Columns => "column sums",
        };
        write!(f, "{main} in {}x{}x{} tiles by {} threads", self.rows, self.columns, self.depth, self.threads)
    }
}

impl Product {
    /// Every tiling that the adapter can hold. Some have at most 32 rows and 32 columns.
    ///
    /// A software adapter takes long to compile, so it gets one small tile for each loop.
    pub fn tilings(&self, gpu: &Gpu) -> Vec<Tiling> {
        let mut tilings = self.thin_tilings(gpu);
        let least_depth = self.runs.map(|runs| if runs.is_along_k { runs.length() } else { 4 });
        let tiles = if gpu.is_software() { &[([32, 32, 8], [1, 1])] } else { &REGISTER_TILES[..] };
        for &([rows, columns, depth], blocks) in tiles {
            let depth = depth.max(least_depth[0]).max(least_depth[1]);
            let threads = rows * columns / (16 * blocks[0] * blocks[1]);
            tilings.push(Tiling { main: Loop::Registers(blocks), rows, columns, depth, threads });
        }
        if let (Some(cooperative), Some([_, lanes])) = (gpu.cooperative, gpu.subgroups)
            && (self.dtype == DType::F16 || cooperative.takes_f32)
        {
            // A bfloat16 fits a float32, but its exponent does not fit a float16.
            let factors = if self.dtype == DType::F16 { DType::F16 } else { DType::F32 };
            let depth = if gpu.is_software() { cooperative.side } else { 64 / factors.size() };
            let depth = depth.max(least_depth[0]).max(least_depth[1]);
            let tiles = if gpu.is_software() { &[([16, 16], [2, 2])] } else { &COOPERATIVE_TILES[..] };
            for &([rows, columns], [down, across]) in tiles {
                let fragments = [rows / down, columns / across].map(|length| length / cooperative.side);
                let (main, threads) = (Loop::Cooperative(fragments, factors), down * across * lanes);
                if (1..=16).contains(&(fragments[0] * fragments[1])) && threads <= 256 {
                    tilings.push(Tiling { main, rows, columns, depth, threads });
                }
            }
        }
        tilings.retain(|tiling| tiling.workgroup_bytes(self) <= gpu.workgroup_bytes);
        tilings
    }

    fn thin_tilings(&self, gpu: &Gpu) -> Vec<Tiling> {
        let ([a, b], rows) = (self.runs, self.m.next_power_of_two());
        if self.m > FEW_ROWS || !a.is_along_k {
            return Vec::new();
        }
        let dots = |&(threads, team): &(usize, usize)| Tiling {
            main: Loop::Dots,
            rows,
            columns: threads / team * 4,
            depth: team * b.length(),
            threads,
        };
        let turn = a.length().max(if gpu.is_software() { 4 } else { 8 });
        let columns = |&(threads, abreast): &(usize, usize)| {
            let (columns, depth) = (abreast * b.length(), threads / abreast * turn);
            Tiling { main: Loop::Columns, rows, columns, depth, threads }
        };
        match (b.is_along_k, gpu.is_software()) {
            (true, true) => vec![dots(&(64, 8))],
            (true, false) => {
                [(64, 8), (128, 32), (128, 64), (128, 128), (256, 256)].iter().map(dots).collect()
            }
            (false, true) => vec![columns(&(16, (8 / b.quads).min(4)))],
            (false, false) => {
                [(256, 2), (256, 4), (256, 8), (256, 16), (256, 32)].iter().map(columns).collect()
            }
        }
    }
}

impl Tiling {
    /// Whether it is for [`FEW_ROWS`].
    pub fn is_thin(&self) -> bool {
        matches!(self.main, Loop::Dots | Loop::Columns)
    }

    /// The workgroup memory that the engine takes. A schedule may have the rest.
    pub fn workgroup_bytes(&self, product: &Product) -> usize {
        let operands = [self.rows, self.columns].into_iter().zip(product.runs.map(|runs| runs.is_along_k));
        match self.main {
            Loop::Registers(_) => operands
                .map(|(lines, is_along_k)| 4 * self.depth * (lines + 6 * usize::from(is_along_k)))
                .sum(),
            Loop::Cooperative([down, across], factors) => {
                let step = |(lines, is_along_k)| {
                    lines * self.depth * factors.size() + 16 * if is_along_k { lines } else { self.depth }
                };
                operands.map(step).sum::<usize>() + 4 * self.rows * self.columns / (down * across)
            }
            Loop::Dots | Loop::Columns => 16 * self.threads,
        }
    }

    /// Defines `multiply` and `tile_of`.
    pub(super) fn bind(&self, shader: &mut Shader, product: &Product, gpu: &Gpu) {
        let Tiling { main, rows, columns, depth, threads } = *self;
        shader.constant("ROWS", rows).constant("COLUMNS", columns).constant("DEPTH", depth);
        for ((name, lines), runs) in [("A", rows), ("B", columns)].into_iter().zip(product.runs) {
            shader.flag(format_args!("{name}_ALONG_K"), runs.is_along_k);
            shader.constant(format_args!("{name}_QUADS"), runs.quads);
            if !self.is_thin() {
                shader.constant(format_args!("{name}_LINES"), lines);
                shader.constant(
                    format_args!("{name}_SLOTS"),
                    (lines * depth / runs.length()).div_ceil(threads),
                );
            }
        }
        let b = product.runs[1];
        let stage = |shader: &mut Shader, [down, across]: [usize; 2], memory: &'static File| {
            for name in ["a", "b"] {
                shader.include_as(&STAGING, name).include_as(memory, name);
            }
            shader.constant("DOWN", down).constant("ACROSS", across);
        };
        match main {
            Loop::Registers(blocks) => {
                stage(shader.include(&REGISTERS).constant("OWN_ROWS", 4 * blocks[0]), blocks, &BLOCKS)
            }
            Loop::Cooperative(fragments, factors) => {
                stage(shader.include(&COOPERATIVE), fragments, &FRAGMENTS);
                self.bind_fragments(shader, factors, gpu);
            }
            Loop::Dots => team::bind(shader.include(&DOTS), depth / b.length(), gpu),
            Loop::Columns => {
                let slices = threads / (columns / b.length());
                shader.include(&COLUMNS).constant("TURN_QUADS", depth / slices / 4);
                shader.constant("OWN_QUADS", rows * b.quads);
            }
        }
    }

    fn bind_fragments(&self, shader: &mut Shader, factors: DType, gpu: &Gpu) {
        let (cooperative, [fewest, _]) =
            gpu.cooperative.zip(gpu.subgroups).expect("the adapter offered this loop");
        let (side, scalar) = (cooperative.side, if factors == DType::F16 { "f16" } else { "f32" });
        shader
            .enable("f16")
            .enable("wgpu_cooperative_matrix")
            .use_subgroups()
            .constant("FEWEST_LANES", fewest);
        shader
            .constant("SIDE", side)
            .constant("LAYERS", self.depth / side)
            .constant("GROUP", 16 / factors.size());
        shader.declare(format_args!(
            "alias A_Fragment = coop_mat{side}x{side}<{scalar}, A>;\n\
             alias B_Fragment = coop_mat{side}x{side}<{scalar}, B>;\n\
             alias Sums = coop_mat{side}x{side}<f32, C>;\n\
             alias Factor = {scalar};"
        ));
    }
}
