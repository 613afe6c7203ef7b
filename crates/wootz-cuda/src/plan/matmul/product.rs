//! A product's two operands in the form that every path starts from.

use std::hash::{Hash, Hasher};

use wootz_kernel::{DType, Formula, Layout, Map, Matmul, Result, Shape, Strides, View};

use crate::Gpu;
use crate::launch::{Args, Queue};
use crate::plan::Job;
use crate::plan::map::{MapJob, enqueue_both};
use crate::plan::space::Space;

/// An operand. Its rows run along M for `a` and along N for `b`.
#[derive(Clone)]
pub struct Matrix {
    pub buffer: usize,
    pub offset: usize,
    pub rows: usize,
    pub depth: usize,
    pub row_stride: isize,
    pub k_stride: isize,
    pub batch_strides: Strides,
}

/// All that a plan may depend on: not where the matrix lies, but for its alignment.
impl Hash for Matrix {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Matrix { buffer: _, offset, rows, depth, row_stride, k_stride, batch_strides } = self;
        (offset % 16, rows, depth, row_stride, k_stride, batch_strides).hash(state);
    }
}

/// A matrix as equally spaced runs of adjacent elements.
#[derive(Clone, Copy)]
pub struct Lines {
    /// Whether a line is a row, and not one k of every row.
    pub k_major: bool,
    pub count: usize,
    pub length: usize,
    pub pitch: isize,
}

impl Matrix {
    /// The first matrix of `view`, with its last axis as the depth.
    pub fn of(view: &View) -> Matrix {
        let Layout { shape, strides, offset } = &view.layout;
        let (row, k) = (shape.len() - 2, shape.len() - 1);
        Matrix {
            buffer: view.buffer,
            offset: *offset,
            rows: shape[row],
            depth: shape[k],
            row_stride: strides[row],
            k_stride: strides[k],
            batch_strides: Strides::from_slice(&[0]),
        }
    }

    /// Its transpose.
    pub fn turned(&self) -> Matrix {
        let &Matrix { rows, depth, row_stride, k_stride, .. } = self;
        Matrix { rows: depth, depth: rows, row_stride: k_stride, k_stride: row_stride, ..self.clone() }
    }

    /// Its lines, unless neither axis is contiguous.
    pub fn lines(&self) -> Option<Lines> {
        let is_contiguous = self.k_stride == 1 || self.row_stride == 1 || self.depth == 1 || self.rows == 1;
        is_contiguous.then(|| self.likeliest_lines())
    }

    /// Whether K is the axis to run along.
    pub fn is_k_major(&self) -> bool {
        match (self.rows, self.depth) {
            (2.., 2..) => {
                self.k_stride == 1 || self.row_stride != 1 && self.k_stride.abs() <= self.row_stride.abs()
            }
            (1, 2..) => self.k_stride == 1,
            _ => self.rows == 1 || self.row_stride != 1,
        }
    }

    fn likeliest_lines(&self) -> Lines {
        let k_major = self.is_k_major();
        let (count, length, pitch) = if k_major {
            (self.rows, self.depth, self.row_stride)
        } else {
            (self.depth, self.rows, self.k_stride)
        };
        Lines {
            k_major,
            count,
            length,
            pitch: if count == 1 { length.next_multiple_of(16) as isize } else { pitch },
        }
    }

    /// Its lines, if each starts on a multiple of `width` elements.
    pub fn aligned_lines(&self, width: usize) -> Option<Lines> {
        let lines = self.lines()?;
        let starts =
            self.batch_strides.iter().fold(self.offset | lines.pitch as usize, |bits, &s| bits | s as usize);
        starts.is_multiple_of(width).then_some(lines)
    }
}

/// `[batch.., m, k] × [batch.., k, n]`, with the batch axes collapsed.
#[derive(Clone, Hash)]
pub struct Product {
    pub dtype: DType,
    pub allow_tf32: bool,
    /// One axis, three, or as many as it takes: each rank is a variant.
    pub batch: Shape,
    pub a: Matrix,
    pub b: Matrix,
}

impl Product {
    pub fn new(matmul: &Matmul) -> Product {
        let (a, b, rank) = (Matrix::of(&matmul.a), Matrix::of(&matmul.b).turned(), matmul.batch().len());
        let mut product =
            Product { dtype: matmul.a.dtype, allow_tf32: matmul.allow_tf32, batch: [1].into(), a, b };
        if matmul.batch().iter().any(|&length| length > 1) {
            let layouts = [&matmul.a, &matmul.b].map(|view| view.layout.select(0..rank));
            product.add_batch(Space::new(matmul.batch(), layouts), None);
        }
        product
    }

    /// Matrices of `a` that follow each other and share one `b` become one taller matrix, as grouped heads do.
    /// `space` has the layouts of `a`, of `b`, and of any `scales` that go with `b`.
    pub fn add_batch(&mut self, space: Space, scales: Option<&mut Matrix>) {
        let (a, of_a) = (&mut self.a, &space.layouts[0].strides);
        let is_shared = |axis: usize| space.layouts[1..].iter().all(|layout| layout.strides[axis] == 0);
        let mut rank = space.rank();
        while rank > 0 && is_shared(rank - 1) && a.rows * space.shape[rank - 1] <= Shape::MAX_LENGTH {
            match of_a[rank - 1] {
                stride if a.rows == 1 => a.row_stride = stride,
                stride if stride != a.row_stride * a.rows as isize => break,
                _ => {}
            }
            rank -= 1;
            a.rows *= space.shape[rank];
        }
        let padding = usize::from(rank == 0 || rank == 2);
        self.batch = Shape::from(&[1][..padding]).followed_by(&space.shape[..rank]);
        for (matrix, layout) in [&mut self.a, &mut self.b].into_iter().chain(scales).zip(&space.layouts) {
            matrix.batch_strides = [0][..padding].iter().chain(&layout.strides[..rank]).copied().collect();
        }
    }

    /// `[m, n, k]`.
    pub fn sizes(&self) -> [usize; 3] {
        [self.a.rows, self.b.rows, self.a.depth]
    }

    /// The operands, or with `swap` those of the transposed product.
    pub fn operands(&self, swap: bool) -> [&Matrix; 2] {
        if swap { [&self.b, &self.a] } else { [&self.a, &self.b] }
    }

    /// The batch shape without the axes along which `matrix` repeats.
    pub fn distinct_batch(&self, matrix: &Matrix) -> impl Iterator<Item = usize> {
        self.batch
            .iter()
            .zip(&matrix.batch_strides)
            .map(|(&length, &stride)| if stride == 0 { 1 } else { length })
    }

    pub fn bytes_of(&self, matrix: &Matrix) -> f64 {
        (self.distinct_batch(matrix).product::<usize>() * matrix.rows * matrix.depth) as f64
            * self.dtype.size() as f64
    }

    pub fn output_size(&self) -> usize {
        self.batch.size() * self.a.rows * self.b.rows
    }

    /// Writes the `Batches` of schedule.cuh, which count in steps of `unit` elements.
    pub fn write_batches(&self, matrix: &Matrix, unit: usize, args: &mut Args) {
        for &length in self.batch.iter() {
            args.divisor(length);
        }
        for &stride in &matrix.batch_strides {
            args.index(stride / unit as isize, true);
        }
    }

    /// Scratch memory for a copy of `matrix` in aligned lines, which are its rows if `k_major`.
    pub fn allocate_like(&self, matrix: &Matrix, k_major: bool, queue: &mut dyn Queue) -> Result<Matrix> {
        let (count, length) = if k_major { (matrix.rows, matrix.depth) } else { (matrix.depth, matrix.rows) };
        let size = self.dtype.size();
        // Whole cache lines are quicker to fetch, where the padding costs little.
        let pitch = length.next_multiple_of(if length * size >= 512 { 128 } else { 16 } / size);
        let padded =
            Layout::contiguous(&self.distinct_batch(matrix).chain([count, pitch]).collect::<Shape>());
        let buffer = queue.scratch(padded.size() * size)?;
        let (row_stride, k_stride) = if k_major { (pitch as isize, 1) } else { (1, pitch as isize) };
        let batch = padded.axes().take(self.batch.len());
        let batch_strides = batch.map(|(length, stride)| if length == 1 { 0 } else { stride }).collect();
        Ok(Matrix { buffer, offset: 0, row_stride, k_stride, batch_strides, ..*matrix })
    }

    /// Enqueues a copy of `matrix` into aligned lines, which run the same way.
    pub fn repack(&self, matrix: &Matrix, gpu: &Gpu, queue: &mut dyn Queue) -> Result<Matrix> {
        self.repack_along(matrix, matrix.is_k_major(), gpu, queue)
    }

    /// Likewise into lines that are its rows if `k_major`.
    pub fn repack_along(
        &self,
        matrix: &Matrix,
        k_major: bool,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<Matrix> {
        let (copy, map) = self.prepare_copy(matrix, k_major, queue)?;
        MapJob::new(&map).run(0, gpu, queue).map(|()| copy)
    }

    /// Replaces the operands that `repacks` names by copies as [`repack`](Self::repack) makes them, in one launch.
    pub fn repack_operands(&mut self, repacks: [bool; 2], gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        match repacks {
            [false, false] => {}
            [true, false] => self.a = self.repack(&self.a, gpu, queue)?,
            [false, true] => self.b = self.repack(&self.b, gpu, queue)?,
            [true, true] => {
                let (a, of_a) = self.prepare_copy(&self.a, self.a.is_k_major(), queue)?;
                let (b, of_b) = self.prepare_copy(&self.b, self.b.is_k_major(), queue)?;
                enqueue_both(&[of_a, of_b], gpu, queue)?;
                (self.a, self.b) = (a, b);
            }
        }
        Ok(())
    }

    /// A copy of `matrix` in scratch memory, and the map that writes it.
    fn prepare_copy(&self, matrix: &Matrix, k_major: bool, queue: &mut dyn Queue) -> Result<(Matrix, Map)> {
        let copy = self.allocate_like(matrix, k_major, queue)?;
        let [from, to] = [matrix, &copy].map(|matrix| {
            let Matrix { buffer, offset, rows, depth, row_stride, k_stride, batch_strides } =
                if k_major { matrix.clone() } else { matrix.turned() };
            let shape = self.distinct_batch(&copy).chain([rows, depth]).collect();
            let strides = batch_strides.into_iter().chain([row_stride, k_stride]).collect();
            View { buffer, dtype: self.dtype, layout: Layout { shape, strides, offset } }
        });
        Ok((copy, Map { formula: Formula::copy_of(from), outputs: vec![to] }))
    }
}
