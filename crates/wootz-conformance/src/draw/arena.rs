//! Lays arrays out, each in a poisoned buffer of its own.

use fastrand::Rng;
use wootz_kernel::{DType, Kernel, Layout, Scalar, View};

use crate::case::{Case, POISON};
use crate::reference::store;

/// The poison before and after an array. It keeps the alignment of the buffer.
const GUARD_BYTES: usize = 256;

/// What the widest loads need.
const ALIGNMENT_BYTES: usize = 16;

/// What lies between an array's elements.
#[derive(Clone, Copy, PartialEq)]
pub enum Spacing {
    /// Nothing.
    Dense,
    /// Nothing, but the first element is misaligned.
    Shifted,
    /// Padding that aligns every row.
    Aligned,
    /// Padding of any length.
    Ragged,
    /// Padding, with the axes in any order, some reversed and one stepped.
    Wild,
}

/// How an array lies in its buffer.
#[derive(Clone, Copy)]
pub struct Placement {
    pub spacing: Spacing,
    /// Whether the last two axes change places in memory.
    pub transposed: bool,
}

impl Placement {
    pub const DENSE: Placement = Placement { spacing: Spacing::Dense, transposed: false };
}

/// The buffers of a case in the making.
pub struct Arena {
    rng: Rng,
    pub buffers: Vec<Vec<u8>>,
}

impl Arena {
    pub fn new(seed: u64) -> Arena {
        Arena { rng: Rng::with_seed(seed), buffers: Vec::new() }
    }

    /// An array of poison, for a kernel to write.
    pub fn reserve(&mut self, dtype: DType, shape: &[usize], placement: Placement) -> View {
        self.allocate(dtype, shape, placement, GUARD_BYTES)
    }

    /// An array of `values`. Some fill their buffer to both ends, so that a bounds check sees a stray read.
    pub fn place(&mut self, dtype: DType, shape: &[usize], placement: Placement, values: &[Scalar]) -> View {
        let guard_bytes = if self.rng.usize(..4) == 0 { 0 } else { GUARD_BYTES };
        let view = self.allocate(dtype, shape, placement, guard_bytes);
        store(&view, &mut self.buffers[view.buffer], values.iter().copied());
        view
    }

    /// Changes the element of `view` that comes `position`th in row-major order.
    pub fn overwrite(&mut self, view: &View, position: usize, value: Scalar) {
        let element = Layout { offset: view.layout.offset_of(position), ..Layout::contiguous(&[]) };
        store(&view.with_layout(element), &mut self.buffers[view.buffer], [value]);
    }

    pub fn finish(&mut self, kernel: Kernel) -> Case {
        Case { kernel, buffers: std::mem::take(&mut self.buffers), period: None }
    }

    fn allocate(&mut self, dtype: DType, shape: &[usize], placement: Placement, guard_bytes: usize) -> View {
        let mut layout = self.layout(shape, placement, ALIGNMENT_BYTES / dtype.size());
        layout.offset += guard_bytes / dtype.size();
        self.buffers.push(vec![POISON; layout.span().end * dtype.size() + guard_bytes]);
        View { buffer: self.buffers.len() - 1, dtype, layout }
    }

    /// `alignment` is in elements.
    pub fn layout(&mut self, shape: &[usize], placement: Placement, alignment: usize) -> Layout {
        let (rng, spacing, rank) = (&mut self.rng, placement.spacing, shape.len());
        let mut innermost_first: Vec<_> = (0..rank).rev().collect();
        if placement.transposed && rank >= 2 {
            innermost_first.swap(0, 1);
        }
        let is_wild = spacing == Spacing::Wild;
        if is_wild && rng.bool() {
            rng.shuffle(&mut innermost_first);
        }
        let stepped = is_wild.then(|| rng.usize(..=rank));

        let mut layout = Layout::contiguous(shape);
        if !matches!(spacing, Spacing::Dense | Spacing::Aligned) {
            layout.offset = rng.usize(usize::from(spacing == Spacing::Shifted)..5);
        }
        let mut stride = 1;
        for axis in innermost_first {
            if stepped == Some(axis) {
                stride *= rng.usize(2..4);
            }
            layout.strides[axis] = stride as isize;
            if is_wild && shape[axis] == 1 {
                layout.strides[axis] = rng.isize(-99..99); // it means nothing, so it must not matter
            } else if is_wild && rng.usize(..3) == 0 {
                layout.strides[axis] *= -1;
                layout.offset += (shape[axis] - 1) * stride;
            }
            stride *= shape[axis];
            stride = match spacing {
                Spacing::Dense | Spacing::Shifted => stride,
                Spacing::Aligned => stride.next_multiple_of(alignment) + alignment * rng.usize(..2),
                Spacing::Ragged | Spacing::Wild => stride + rng.usize(..4),
            };
        }
        layout
    }
}
