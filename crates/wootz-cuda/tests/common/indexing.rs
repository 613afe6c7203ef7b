//! Gathers, scatters and sorts of dense arrays.

use wootz_kernel::{Bounds, DType, Gather, Indices, Layout, Scatter, ScatterOp, Sort};

use super::dense;

/// `count` dense indices in `buffer`, into a first axis of `length` entries that are `step` apart.
pub fn indices(buffer: usize, dtype: DType, count: usize, length: usize, step: usize) -> Indices {
    Indices { values: dense(buffer, dtype, &[count]), bounds: Bounds::of(0, length), step: step as isize }
}

/// `count` rows of a table, by index.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub dtype: DType,
    pub index: DType,
    /// The rows of the table, and the elements of each.
    pub table: [usize; 2],
    pub count: usize,
}

impl Rows {
    pub fn new(dtype: DType, table: [usize; 2], count: usize) -> Rows {
        Rows { dtype, index: DType::I32, table, count }
    }

    /// Copies them from buffer 0 into buffer 2, by the indices in buffer 1.
    pub fn gather(self) -> Gather {
        let Rows { dtype, index, table: [rows, width], count } = self;
        let source =
            dense(0, dtype, &[]).with_layout(Layout::contiguous(&[width]).broadcast(&[count, width]));
        let indices = vec![indices(1, index, count, rows, width)];
        Gather { source, indices, output: dense(2, dtype, &[count, width]) }
    }

    /// Applies the updates in buffer 2 to the table in buffer 0, giving buffer 3.
    pub fn scatter(self, op: ScatterOp) -> Scatter {
        let Rows { dtype, index, table: table @ [rows, width], count } = self;
        Scatter {
            op,
            source: dense(0, dtype, &table),
            rows: Layout::contiguous(&[]).broadcast(&[count]),
            indices: vec![indices(1, index, count, rows, 1)],
            updates: dense(2, dtype, &[count, width]),
            output: dense(3, dtype, &table),
        }
    }
}

/// The same scatter, into its source.
pub fn in_place(scatter: Scatter) -> Scatter {
    Scatter { output: scatter.source.clone(), ..scatter }
}

/// Sorts buffer 0 into buffer 1.
pub fn sort(dtype: DType, shape: [usize; 2], gives_places: bool) -> Sort {
    let output = dense(1, if gives_places { DType::U32 } else { dtype }, &shape);
    Sort { input: dense(0, dtype, &shape), gives_places, pivot: None, output }
}
