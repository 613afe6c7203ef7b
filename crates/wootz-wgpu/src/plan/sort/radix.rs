//! A stable radix sort of rows of `uint32` keys, from the lowest digit up. Scatters use it too.

use std::mem;

use wootz_kernel::{DType, Result, View};

use crate::Gpu;
use crate::shader::{File, Queue, Shader, wgsl};

static TILES: File = wgsl!("sort/radix");
static COUNT: File = wgsl!("sort/count", TILES);
static DISTRIBUTE: File = wgsl!("sort/distribute", TILES);

const DIGIT_BITS: usize = 8;
/// Also the threads of a workgroup.
pub const DIGITS: usize = 1 << DIGIT_BITS;

/// Keys, and the place in its row that each came from.
pub struct Radix {
    pub keys: View,
    /// They mean nothing until the first sort.
    pub places: View,
    next_keys: View,
    next_places: View,
    counts: View,
    tile_length: usize,
    is_fresh: bool,
}

impl Radix {
    /// Takes over `keys`, a contiguous scratch array whose last axis is sorted.
    pub fn new(keys: View, gpu: &Gpu, queue: &mut dyn Queue) -> Result<Radix> {
        let shape = &keys.layout.shape;
        let length = shape[shape.len() - 1];
        let rows = shape.size() / length;
        // A group's time is a load for each tile of the row, and a round for each `DIGITS` keys of its own. A round is
        // taken to cost 16 loads. More groups than the device holds at once gain nothing.
        let tiles = (16 * length / DIGITS).isqrt().min(4 * gpu.cores / rows).max(1);
        let tile_length = length.div_ceil(tiles).next_multiple_of(DIGITS);
        Ok(Radix {
            places: queue.scratch(DType::U32, shape)?,
            next_keys: queue.scratch(DType::U32, shape)?,
            next_places: queue.scratch(DType::U32, shape)?,
            counts: queue.scratch(DType::U32, &[rows, length.div_ceil(tile_length), DIGITS])?,
            keys,
            tile_length,
            is_fresh: true,
        })
    }

    /// Sorts by the lowest `bits` of the keys, at least. Afterwards `keys` and `places` may be other buffers.
    pub fn sort(&mut self, bits: usize, queue: &mut dyn Queue) -> Result<()> {
        let [rows, tiles] = [0, 1].map(|axis| self.counts.layout.shape[axis]);
        for shift in (0..bits).step_by(DIGIT_BITS) {
            let half = |file| {
                let mut shader = Shader::new(file, DIGITS);
                shader.read("keys", &self.keys, 1).arg("row_length", self.keys.layout.size() / rows);
                shader.arg("tiles", tiles).arg("tile_length", self.tile_length).arg("shift", shift);
                shader
            };
            queue.dispatch(half(&COUNT).write("counts", &self.counts, 1), rows * tiles)?;

            let mut shader = half(&DISTRIBUTE);
            shader.read("counts", &self.counts, 1).read("places", &self.places, 1);
            shader.write("next_keys", &self.next_keys, 1).write("next_places", &self.next_places, 1);
            queue.dispatch(shader.arg("is_fresh", usize::from(self.is_fresh)), rows * tiles)?;

            mem::swap(&mut self.keys, &mut self.next_keys);
            mem::swap(&mut self.places, &mut self.next_places);
            self.is_fresh = false;
        }
        Ok(())
    }
}
