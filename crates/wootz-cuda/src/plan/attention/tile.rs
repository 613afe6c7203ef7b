//! The tiles of attention_tiled.cuh, and what each needs of a multiprocessor.

use std::fmt;

use wootz_kernel::{Attended, DType};

use super::operands::Signature;
use crate::Gpu;
use crate::launch::Grid;
use crate::plan::multiply::render_multiply;
use crate::plan::render::type_name;

#[derive(Clone, Copy, Hash, PartialEq)]
pub enum Engine {
    Wgmma,
    Mma,
    Plain,
}

impl Engine {
    /// Those that a card has for a dtype, the fastest first.
    pub fn all(dtype: DType, gpu: &Gpu) -> &'static [Engine] {
        match dtype.is_half() {
            true if gpu.has_wgmma() => &[Self::Wgmma, Self::Mma],
            true if gpu.has_mma() => &[Self::Mma],
            _ => &[Self::Plain],
        }
    }
}

/// A block of one warpgroup. On an H200, larger blocks were slower for every engine.
pub const WARPS: usize = 4;
/// The buffers of the ring.
const STAGES: usize = 2;

/// What a launch computes.
#[derive(Clone, Copy, Hash, PartialEq)]
pub enum Pass {
    Forward,
    Dq,
    DkAndDv,
    Dk,
    Dv,
}

/// All that decides a kernel's code.
#[derive(Clone, Copy, Hash)]
pub struct Tile {
    pub engine: Engine,
    /// Each owns 16 lines.
    warps: usize,
    /// The lines of the other side that it meets at a time.
    pub n: usize,
    pub pass: Pass,
    signature: Signature,
    /// Padded to whole steps of the engine.
    depth: usize,
    width: usize,
    /// The blocks that share a multiprocessor.
    pub resident: usize,
}

impl Tile {
    /// The tile that meets the most lines, up to `most`, that a multiprocessor has room for. The smallest may spill.
    pub fn new(
        engine: Engine,
        [warps, most]: [usize; 2],
        attended: &Attended,
        pass: Pass,
        gpu: &Gpu,
    ) -> Tile {
        let (shape, signature) = (attended.shape(), Signature::of(attended));
        let step = if engine == Engine::Plain { most } else { 64 };
        let [depth, width] = [shape.depth, shape.width].map(|features| features.next_multiple_of(step));
        let tile = Tile { engine, warps, n: most, pass, signature, depth, width, resident: 1 };
        // The plain engine's shared memory is static, and so at most 48 KB.
        let is_lean = tile.registers() <= 255 && signature.dtype != DType::F64;
        if tile.shared_bytes() > gpu.shared_per_block && most > 16 || !is_lean && most > 32 {
            return Tile::new(engine, [warps, most / 2], attended, pass, gpu);
        }
        let by_registers = 4 * (512 / tile.registers().min(255).next_multiple_of(8)) / warps;
        let by_memory = gpu.blocks_sharing(tile.shared_bytes());
        Tile { resident: by_registers.min(by_memory).clamp(1, 8), ..tile }
    }

    pub fn lines(self) -> usize {
        16 * self.warps
    }

    /// The registers of a thread that hold sums.
    pub fn sums(self) -> usize {
        let features = match self.pass {
            Pass::Forward | Pass::Dv => self.width,
            Pass::Dq | Pass::Dk => self.depth,
            Pass::DkAndDv => self.depth + self.width,
        };
        features * self.signature.dtype.widened().size() / 8
    }

    /// About how many it needs in all.
    fn registers(self) -> usize {
        let quarters = match self.pass {
            Pass::Forward | Pass::Dv => 3,
            Pass::Dq | Pass::Dk => 4,
            Pass::DkAndDv => 5,
        };
        let quarters = quarters + 2 * usize::from(self.signature.mask.is_some());
        let others = match self.engine {
            Engine::Wgmma => 44,
            Engine::Mma => 68,
            Engine::Plain => 100,
        };
        self.sums() + quarters * self.n * self.signature.dtype.widened().size() / 16 + others
    }

    pub fn shared_bytes(self) -> usize {
        let Tile { engine, n, pass, depth, width, .. } = self;
        let own = depth + if matches!(pass, Pass::Forward | Pass::Dv) { 0 } else { width };
        let elements = self.lines() * own + STAGES * n * (depth + width);
        let tables = if pass == Pass::Forward { 0 } else { 6 * n * self.signature.dtype.widened().size() };
        tables + if engine == Engine::Plain { 0 } else { 2 * elements }
    }

    pub fn grid(self, blocks: usize) -> Grid {
        Grid { shared_bytes: self.shared_bytes(), ..Grid::new(blocks, 32 * self.warps) }
    }

    /// Defines `Engine` and `Operands`.
    pub fn render(self) -> String {
        let Tile { engine, warps, n, signature, depth, width, resident, .. } = self;
        let element = type_name(signature.dtype);
        let blocking = format!("Blocking<{element}, {warps}, {n}, {depth}, {width}, {STAGES}, {resident}>");
        let engine = match engine {
            Engine::Plain => format!("using Engine = PlainEngine<{blocking}>;"),
            Engine::Mma => format!("using Engine = MmaEngine<{blocking}>;"),
            Engine::Wgmma => format!(
                "#include \"attention_wgmma.cuh\"\n{}using Engine = WgmmaEngine<MmaEngine<{blocking}>, Multiply>;",
                render_multiply(
                    "Multiply",
                    signature.dtype,
                    &[n],
                    &[depth, width][usize::from(depth == width)..]
                )
            ),
        };
        format!("{engine}\nusing Operands = {};\n", signature.render())
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let engine = match self.engine {
            Engine::Wgmma => "wgmma",
            Engine::Mma => "mma",
            Engine::Plain => "plain",
        };
        write!(f, "{engine} {}x{}", self.lines(), self.n)
    }
}
