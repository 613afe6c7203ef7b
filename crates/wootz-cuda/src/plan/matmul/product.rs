//! A product's two operands in the form that every path starts from.

use std::hash::{Hash, Hasher};

use wootz_kernel::{DType, Formula, Layout, Map, Matmul, Result, Shape, Strides, View};

use crate::Gpu;
use crate::launch::{Args, Queue};
use crate::plan::Job;
use crate::plan::map::MapJob;
use crate::plan::space::Space;

/// An operand. Its rows run along M for `a` and along N for `b`.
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
#[derive(Hash)]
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
        let ([m, n, k], rank) = (matmul.sizes(), matmul.batch().len());
        let matrix = |view: &View, rows, row_axis: usize, k_axis: usize| Matrix {
            buffer: view.buffer,
            offset: view.layout.offset,
            rows,
            depth: k,
            row_stride: view.layout.strides[row_axis],
            k_stride: view.layout.strides[k_axis],
            batch_strides: Strides::from_slice(&[0]),
        };
        let (a, b) = (matrix(&matmul.a, m, rank, rank + 1), matrix(&matmul.b, n, rank + 1, rank));
        let mut product =
            Product { dtype: matmul.a.dtype, allow_tf32: matmul.allow_tf32, batch: [1].into(), a, b };
        if matmul.batch().iter().any(|&length| length > 1) {
            product.add_batch(Space::new(
                matmul.batch(),
                [&matmul.a, &matmul.b].map(|view| view.layout.select(0..rank)),
            ));
        }
        product
    }

    /// Matrices of `a` that follow each other and share one `b` become one taller matrix, as grouped heads do.
    fn add_batch(&mut self, space: Space) {
        let (a, [of_a, of_b]) = (&mut self.a, [0, 1].map(|operand| &space.layouts[operand].strides));
        let mut rank = space.rank();
        while rank > 0 && of_b[rank - 1] == 0 && a.rows * space.shape[rank - 1] <= Shape::MAX_LENGTH {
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
        [self.a.batch_strides, self.b.batch_strides] =
            [of_a, of_b].map(|strides| [0][..padding].iter().chain(&strides[..rank]).copied().collect());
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
    fn distinct_batch(&self, matrix: &Matrix) -> impl Iterator<Item = usize> {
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

    /// Enqueues a copy of `matrix` into aligned lines, which run the same way.
    pub fn repack(&self, matrix: &Matrix, gpu: &Gpu, queue: &mut dyn Queue) -> Result<Matrix> {
        let (lines, size, batch_rank) = (matrix.likeliest_lines(), self.dtype.size(), self.batch.len());
        // Whole cache lines are quicker to fetch, where the padding costs little.
        let pitch = lines.length.next_multiple_of(if lines.length * size >= 512 { 128 } else { 16 } / size);
        let padded: Shape = self.distinct_batch(matrix).chain([lines.count, pitch]).collect();
        let mut to = Layout::contiguous(&padded);
        to.shape[batch_rank + 1] = lines.length;
        let turned = |pair: [isize; 2]| if lines.k_major { pair } else { [pair[1], pair[0]] };
        let strides = matrix
            .batch_strides
            .iter()
            .copied()
            .chain(turned([matrix.row_stride, matrix.k_stride]))
            .collect();
        let from = Layout { shape: to.shape.clone(), strides, offset: matrix.offset };

        let buffer = queue.scratch(padded.size() * size)?;
        let [row_stride, k_stride] = turned([pitch as isize, 1]);
        let batch_strides =
            to.axes().take(batch_rank).map(|(length, stride)| if length == 1 { 0 } else { stride }).collect();
        let formula = Formula::copy_of(View { buffer: matrix.buffer, dtype: self.dtype, layout: from });
        let copy = Map { formula, outputs: vec![View { buffer, dtype: self.dtype, layout: to }] };
        MapJob::new(&copy).run(0, gpu, queue)?;
        Ok(Matrix { buffer, offset: 0, row_stride, k_stride, batch_strides, ..*matrix })
    }
}
