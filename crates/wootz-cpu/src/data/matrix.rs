//! Two axes of strided elements: a slice's counterpart for tiles and panels.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use wootz_kernel::DType;

use crate::simd::prefetch;

/// A borrowed matrix with any strides. Every element is aligned and may be read for `'a`.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    start: *mut u8,
    dtype: DType,
    shape: [usize; 2],
    strides: [isize; 2],
    borrows: PhantomData<&'a [u8]>,
}

impl<'a> Matrix<'a> {
    /// # Safety
    ///
    /// Every element is aligned, initialised and not written by others for `'a`.
    #[inline]
    pub unsafe fn from_raw(start: *mut u8, dtype: DType, shape: [usize; 2], strides: [isize; 2]) -> Self {
        Matrix { start, dtype, shape, strides, borrows: PhantomData }
    }

    /// Rows that start `pitch` elements apart in `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8], dtype: DType, shape: [usize; 2], pitch: usize) -> Self {
        Self::within(std::ptr::from_ref(bytes).cast_mut(), dtype, shape, pitch)
    }

    #[inline]
    fn within(bytes: *mut [u8], dtype: DType, shape: [usize; 2], pitch: usize) -> Self {
        let size = dtype.size();
        assert!(shape[1] <= pitch && ((shape[0] - 1) * pitch + shape[1]) * size <= bytes.len());
        assert!(bytes.addr() & (size - 1) == 0);
        Matrix { start: bytes.cast(), dtype, shape, strides: [pitch as isize, 1], borrows: PhantomData }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The elements from one row to the next, and from one column to the next.
    #[inline]
    pub fn strides(&self) -> [isize; 2] {
        self.strides
    }

    /// Whether the elements of a row follow each other.
    #[inline]
    pub fn has_dense_rows(&self) -> bool {
        self.strides[1] == 1 || self.shape[1] == 1
    }

    /// The same elements with the axes exchanged.
    #[inline]
    pub fn transposed(&self) -> Self {
        Matrix { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..*self }
    }

    /// Some of the rows and columns.
    #[inline]
    pub fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.shape[0]);
        assert!(columns.start < columns.end && columns.end <= self.shape[1]);
        let start =
            self.start.wrapping_offset(self.offset(rows.start, columns.start) * self.dtype.size() as isize);
        Matrix { start, shape: [rows.len(), columns.len()], ..*self }
    }

    /// The matrix that lies `offset` elements further on.
    ///
    /// # Safety
    ///
    /// As for [`from_raw`](Self::from_raw).
    pub unsafe fn moved(&self, offset: isize) -> Self {
        Matrix { start: self.start.wrapping_offset(offset * self.dtype.size() as isize), ..*self }
    }

    /// The first row of every `step`.
    #[inline]
    pub fn every(&self, step: usize) -> Self {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        Matrix { shape: [rows.div_ceil(step), columns], strides: [down * step as isize, across], ..*self }
    }

    /// One column, `count` times over.
    pub fn column_repeated(&self, column: usize, count: usize) -> Self {
        let (rows, down) = (self.shape[0], self.strides[0]);
        Matrix { shape: [rows, count], strides: [down, 0], ..self.part(0..rows, column..column + 1) }
    }

    /// All elements as one row, if they follow each other.
    #[inline]
    pub fn flattened(&self) -> Option<Self> {
        let [rows, columns] = self.shape;
        (self.has_dense_rows() && self.strides[0] == columns as isize).then_some(Matrix {
            shape: [1, rows * columns],
            strides: [0, 1],
            ..*self
        })
    }

    /// Neighbouring 16-bit elements of each row as one `float32`, if they are aligned for that.
    pub fn paired(&self) -> Option<Self> {
        let [rows, columns] = self.shape;
        let aligned = self.start.addr().is_multiple_of(4) && (rows == 1 || self.strides[0] % 2 == 0);
        (self.dtype.size() == 2 && self.strides[1] == 1 && columns.is_multiple_of(2) && aligned).then_some(
            Matrix {
                dtype: DType::F32,
                shape: [rows, columns / 2],
                strides: [self.strides[0] / 2, 1],
                ..*self
            },
        )
    }

    #[inline(always)]
    fn offset(&self, row: usize, column: usize) -> isize {
        row as isize * self.strides[0] + column as isize * self.strides[1]
    }

    /// Where an element is, or would be, if the elements are `T`s.
    #[inline(always)]
    pub fn address<T>(&self, row: usize, column: usize) -> *const T {
        self.start.cast::<T>().wrapping_offset(self.offset(row, column))
    }

    /// Asks for a dense row, which need not exist, to be brought into the second-level cache.
    #[inline(always)]
    pub fn prefetch_row(&self, row: usize) {
        let size = self.dtype.size();
        let mut line = self.start.wrapping_offset(self.offset(row, 0) * size as isize);
        let end = line.wrapping_add(self.shape[1] * size);
        while line < end {
            prefetch::<2>(line);
            line = line.wrapping_add(64);
        }
    }

    /// Where its rows start.
    #[inline(always)]
    pub fn row_starts(&self) -> RowStarts {
        RowStarts { first: self.start, pitch: self.strides[0] * self.dtype.size() as isize }
    }

    /// Whether its rows, which must be dense, start and end with cache lines.
    #[inline(always)]
    pub fn has_whole_lines(&self) -> bool {
        let RowStarts { first, pitch } = self.row_starts();
        (first.addr() | pitch.unsigned_abs() | (self.shape[1] * self.dtype.size())).is_multiple_of(64)
    }

    /// One row, which must be dense.
    #[inline(always)]
    pub fn row<T: Pod>(&self, row: usize) -> &'a [T] {
        assert!(size_of::<T>() == self.dtype.size() && self.has_dense_rows() && row < self.shape[0]);
        // SAFETY: the checks show that these are elements of the matrix, and any bits are a `T`.
        unsafe { std::slice::from_raw_parts(self.address(row, 0), self.shape[1]) }
    }

    /// One element.
    #[inline(always)]
    pub fn get<T: Pod>(&self, row: usize, column: usize) -> T {
        assert!(size_of::<T>() == self.dtype.size() && row < self.shape[0] && column < self.shape[1]);
        // SAFETY: the checks show that this is an element of the matrix, and any bits are a `T`.
        unsafe { *self.address(row, column) }
    }
}

/// The addresses of a matrix's rows, for prefetching.
///
/// It is whole words. A byte that was just stored may be loaded with its padding, and such a load waits for every
/// store before it, as those of a microkernel's last tile.
#[derive(Clone, Copy)]
pub struct RowStarts {
    first: *const u8,
    pitch: isize,
}

impl RowStarts {
    /// As [`Matrix::prefetch_row`] for the first `bytes` of a row, which as a constant needs no loop.
    #[inline(always)]
    pub fn prefetch(self, row: usize, bytes: usize) {
        let first = self.first.wrapping_offset(row as isize * self.pitch);
        (0..bytes.div_ceil(64)).for_each(|line| prefetch::<2>(first.wrapping_add(64 * line)));
    }
}

/// A matrix whose elements are distinct, and borrowed exclusively for `'a`.
pub struct MatrixMut<'a>(Matrix<'a>);

impl<'a> MatrixMut<'a> {
    /// # Safety
    ///
    /// The elements are distinct and writable, and nothing else uses them for `'a`.
    #[inline]
    pub unsafe fn assume_exclusive(matrix: Matrix<'a>) -> Self {
        MatrixMut(matrix)
    }

    /// Rows that start `pitch` elements apart in `bytes`.
    #[inline]
    pub fn new(bytes: &'a mut [u8], dtype: DType, shape: [usize; 2], pitch: usize) -> Self {
        MatrixMut(Matrix::within(bytes, dtype, shape, pitch))
    }

    /// The same elements with the axes exchanged.
    #[inline]
    pub fn transposed(self) -> Self {
        MatrixMut(self.0.transposed())
    }

    /// Some of the rows and columns, to write.
    #[inline]
    pub fn part_mut(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_> {
        MatrixMut(self.0.part(rows, columns))
    }

    /// The first row of every `step`.
    #[inline]
    pub fn every(self, step: usize) -> Self {
        MatrixMut(self.0.every(step))
    }

    /// All elements, which must follow each other, as one row.
    #[inline]
    pub fn flattened(self) -> Self {
        MatrixMut(self.0.flattened().expect("the matrix is dense"))
    }

    /// Gives up the exclusive borrow, for code that writes through addresses.
    #[inline]
    pub fn release(self) -> Matrix<'a> {
        self.0
    }

    /// The whole, to read.
    #[inline(always)]
    pub fn view(&self) -> Matrix<'_> {
        self.0
    }

    /// One row, which must be dense.
    #[inline(always)]
    pub fn row_mut<T: Pod>(&mut self, row: usize) -> &mut [T] {
        let length = self.0.row::<T>(row).len();
        // SAFETY: `row` checked the bounds, and `&mut self` passes on the exclusive borrow.
        unsafe { std::slice::from_raw_parts_mut(self.0.address::<T>(row, 0).cast_mut(), length) }
    }

    /// Writes one element.
    #[inline(always)]
    pub fn set<T: Pod>(&mut self, row: usize, column: usize, value: T) {
        self.0.get::<T>(row, column);
        // SAFETY: `get` checked the bounds, and `&mut self` passes on the exclusive borrow.
        unsafe { *self.0.address::<T>(row, column).cast_mut() = value }
    }
}
