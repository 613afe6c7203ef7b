//! Memory that a task copies next. The microkernel fetches it meanwhile, so that no copy waits for it.

use crate::data::Matrix;

/// The bytes of a cache line.
const LINE: usize = 64;

/// An address in each cache line of some matrices.
#[derive(Default)]
pub struct Upcoming(Vec<*const u8>);

impl Upcoming {
    /// Forgets them all.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds a matrix, unless it is dense along neither axis.
    pub fn add(&mut self, matrix: Matrix) {
        let matrix = if matrix.strides()[1] == 1 { matrix } else { matrix.transposed() };
        if matrix.strides()[1] != 1 {
            return;
        }
        let (matrix, size) = (matrix.flattened().unwrap_or(matrix), matrix.dtype().size());
        let ([rows, columns], pitch) = (matrix.shape(), matrix.strides()[0] * size as isize);
        for row in 0..rows as isize {
            let start = matrix.address::<u8>(0, 0).wrapping_offset(row * pitch);
            let lines = (start.addr() % LINE + columns * size).div_ceil(LINE);
            self.0.extend((0..lines).map(|line| start.wrapping_add(line * LINE)));
        }
    }

    /// All of them.
    pub fn lines(&self) -> &[*const u8] {
        &self.0
    }
}

/// Cuts `lines` into `count` even shares, after which come empty ones.
pub fn shares(lines: &[*const u8], count: usize) -> impl Iterator<Item = &[*const u8]> {
    lines.chunks(lines.len().div_ceil(count).max(1)).chain(std::iter::repeat(&[][..]))
}
