//! The right side of a task: weights or cotangents, packed step by step into panels of whole vectors.

use std::ops::Range;

use wootz_kernel::DType;

use super::microkernel::{Call, Microkernel, Rows};
use super::plan::{Method, Plan};
use super::upcoming::shares;
use crate::data::{Matrix, MatrixMut};
use crate::matmul::{Update, line_pitch};
use crate::runtime::chunks;

/// A matrix of steps by lanes, cut into panels that follow each other.
pub struct Panels<'a> {
    plan: &'a Plan,
    buffer: &'a mut [u8],
    dtype: DType,
    shape: [usize; 2],
}

impl<'a> Panels<'a> {
    /// The elements that a plan needs for this many steps.
    pub fn size(plan: &Plan, steps: usize) -> usize {
        let width = plan.width(plan.groups * plan.filters);
        steps * if plan.method == Method::Lanes { line_pitch(width) } else { width }
    }

    /// For this many steps and output channels, which are then written through [`parts`](Self::parts).
    pub fn new(plan: &'a Plan, buffer: &'a mut [u8], dtype: DType, [steps, columns]: [usize; 2]) -> Self {
        let shape = [steps, plan.width(columns)];
        if shape[1] != columns {
            // Spare lanes are multiplied too.
            buffer[..Self::size(plan, steps) * dtype.size()].fill(0);
        }
        Panels { plan, buffer, dtype, shape }
    }

    /// The first byte, the pitch and the lanes of each panel. [`Method::Lanes`] has just one, as its groups do
    /// not keep to vectors.
    fn panels(&self) -> impl Iterator<Item = (usize, usize, Range<usize>)> + use<> {
        let ([steps, width], size) = (self.shape, self.dtype.size());
        let is_whole = self.plan.method == Method::Lanes;
        chunks(0..width, if is_whole { width } else { self.plan.vectors * self.plan.lanes }).map(
            move |lanes| {
                (lanes.start * steps * size, if is_whole { line_pitch(width) } else { lanes.len() }, lanes)
            },
        )
    }

    /// Calls `write` with each panel's part of some steps and lanes, and those lanes counted from the first.
    pub fn parts(
        &mut self,
        steps: Range<usize>,
        lanes: Range<usize>,
        mut write: impl FnMut(Range<usize>, MatrixMut),
    ) {
        for (start, pitch, panel) in self.panels() {
            let (from, to) = (lanes.start.max(panel.start), lanes.end.min(panel.end));
            if from < to {
                let mut whole =
                    MatrixMut::new(&mut self.buffer[start..], self.dtype, [self.shape[0], pitch], pitch);
                let part = whole.part_mut(steps.clone(), from - panel.start..to - panel.start);
                write(from - lanes.start..to - lanes.start, part);
            }
        }
    }

    /// The steps, and the lanes of all panels together.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// Each panel, as steps by lanes.
    pub fn matrices(&self) -> impl Iterator<Item = Matrix<'_>> {
        self.panels().map(|(start, pitch, lanes)| {
            Matrix::new(&self.buffer[start..], self.dtype, [self.shape[0], lanes.len()], pitch)
        })
    }

    /// The memory of all panels.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.shape[0] * self.shape[1] * self.dtype.size()]
    }

    /// Multiplies some windows by every panel.
    ///
    /// # Safety
    ///
    /// As for [`Microkernel::multiply`].
    pub unsafe fn multiply(&self, kernel: &dyn Microkernel, product: &Product) {
        let Product { patch, lines, steps, first_step, sums, update, destination, upcoming } = *product;
        let (size, method) = (self.dtype.size(), self.plan.method);
        let mut shares = shares(upcoming, self.shape[1].div_ceil(self.plan.vectors * self.plan.lanes));
        for (start, pitch, panel) in self.panels() {
            let used = panel.start..panel.end.min(sums.matrix.shape()[1]);
            for lanes in chunks(used, self.plan.vectors * self.plan.lanes) {
                let within = (lanes.start - panel.start) * size;
                let call = Call {
                    left: &patch[within..],
                    lines,
                    steps,
                    is_lanewise: !matches!(method, Method::Tiles(_)),
                    right: &self.buffer[start + first_step * pitch * size + within..],
                    pitch,
                    sums: sums.columns(lanes.clone()),
                    update,
                    destination: destination.map(|rows| rows.columns(lanes)),
                    upcoming: shares.next().unwrap_or_default(),
                };
                // SAFETY: the caller's promise.
                unsafe { kernel.multiply(&call) };
            }
        }
    }
}

/// The parts of a [`Call`] that all panels share.
#[allow(missing_docs, reason = "the others are documented on `Call`")]
pub struct Product<'a> {
    pub patch: &'a [u8],
    pub lines: &'a [u32],
    pub steps: &'a [u32],
    /// The step of the panels that goes with the first of `steps`.
    pub first_step: usize,
    pub sums: Rows<'a>,
    pub update: Update,
    pub destination: Option<Rows<'a>>,
    pub upcoming: &'a [*const u8],
}
