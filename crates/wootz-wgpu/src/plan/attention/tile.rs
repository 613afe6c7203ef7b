//! How a workgroup shares out a tile of scores. See tiles.wgsl.

use std::fmt;

use crate::Gpu;
use crate::plan::totals::bind_turns;
use crate::shader::{File, Shader, wgsl};

static TILES: File = wgsl!("attention/tiles");

const QUAD_BYTES: usize = 16;
/// The most quads of sums for each own row of a thread, which take 64 registers in all.
const MOST_SLOTS: usize = 4;
/// Up to this many own rows, as in decoding, one thin tile takes them all.
const THIN_ROWS: usize = 16;

#[derive(Clone, Copy)]
pub struct Tile {
    /// Each has four own rows.
    teams: usize,
    team: usize,
    /// The other rows of a thread.
    each: usize,
}

/// The best first. The last two fit in 16 KB, and the last holds any width.
const SQUARE: [Tile; 4] = [
    Tile { teams: 16, team: 8, each: 8 },
    Tile { teams: 16, team: 16, each: 4 },
    Tile { teams: 16, team: 8, each: 4 },
    Tile { teams: 8, team: 16, each: 2 },
];

impl Tile {
    /// The tiles for `rows` own rows, whose results have `features`. The best comes first.
    pub fn candidates(rows: usize, features: usize, gpu: &Gpu) -> Vec<Tile> {
        if rows <= THIN_ROWS {
            return vec![Tile { teams: rows.div_ceil(4).next_power_of_two(), team: 32, each: 1 }];
        }
        let fits = |tile: &Tile| {
            tile.slots(features) <= MOST_SLOTS && tile.most_quads() * QUAD_BYTES <= gpu.workgroup_bytes
        };
        if gpu.is_software() {
            // It takes long to compile a thread's many rows.
            return SQUARE[2..].iter().copied().filter(fits).take(1).collect();
        }
        SQUARE.into_iter().filter(fits).collect()
    }

    pub fn threads(&self) -> usize {
        self.teams * self.team
    }

    pub fn own(&self) -> usize {
        4 * self.teams
    }

    pub fn others(&self) -> usize {
        self.each * self.team
    }

    fn slots(&self, features: usize) -> usize {
        features.div_ceil(4 * self.team)
    }

    /// The quads of a row that `dots` stages at a time. A thin tile waits for memory, so it asks for more at once.
    fn chunk(&self) -> usize {
        if self.own() <= THIN_ROWS { 16 } else { 8 }
    }

    fn dots_quads(&self) -> usize {
        (self.own() + self.others()) * (self.chunk() + 1)
    }

    /// The 16 KB or 32 KB that `dots` needs, all of which `accumulate` may use.
    fn most_quads(&self) -> usize {
        self.dots_quads().next_power_of_two()
    }

    /// A shader for `kernel`, whose results have `features`.
    pub fn shader(&self, kernel: &'static File, features: usize, gpu: &Gpu) -> Shader {
        // `accumulate` keeps the factors, and as many rows as fit beside them.
        let (factors, row) = (self.teams * self.others(), self.slots(features) * self.team);
        let room = self.most_quads() - factors;
        let staged = self.others().min(1 << (room / row).ilog2());
        let mut shader = Shader::new(kernel, self.threads());
        shader.include(&TILES).constant("TEAM", self.team).constant("EACH", self.each);
        shader.constant("SLOTS", self.slots(features)).constant("CHUNK", self.chunk());
        shader.constant("STAGED", staged).constant("MEMORY", self.dots_quads().max(factors + staged * row));
        bind_turns(&mut shader, gpu);
        shader
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} × {} scores on {} threads", self.own(), self.others(), self.threads())
    }
}
