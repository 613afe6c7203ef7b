//! Reductions and scans.

use wootz_kernel::{BinaryOp, DType, Kind, Reduce, ReduceOp, Scalar, Scan, ScanOp};

use super::estimate::{EXACT_SUM_LIMIT, Estimate, epsilon, is_whole, magnitude, sum_error};
use super::operations::binary;
use super::{evaluate, read};

/// A running total that is never rounded, and what it takes to bound the error of one that is.
pub struct Total {
    op: ScanOp,
    dtype: DType,
    value: Scalar,
    /// How many elements could cause a rounding.
    terms: usize,
    /// The sum of the finite elements' magnitudes.
    mass: f64,
    all_whole: bool,
}

impl Total {
    pub fn new(op: ScanOp, dtype: DType) -> Total {
        let identity = match op {
            ScanOp::Sum => 0.0,
            ScanOp::Prod => 1.0,
            ScanOp::Max if dtype.kind() == Kind::Bool => 0.0,
            ScanOp::Max | ScanOp::LogAddExp => f64::NEG_INFINITY, // a cast to an integer saturates
            ScanOp::Min => f64::INFINITY,
        };
        Total { op, dtype, value: Scalar::Float(identity).cast(dtype), terms: 0, mass: 0.0, all_whole: true }
    }

    pub fn add(&mut self, x: Scalar) {
        let op = match (self.op, self.dtype) {
            (ScanOp::Max, DType::Bool) => BinaryOp::Or,
            (ScanOp::Min, DType::Bool) => BinaryOp::And,
            (ScanOp::Max, _) => BinaryOp::Max,
            (ScanOp::Min, _) => BinaryOp::Min,
            (ScanOp::Sum, _) => BinaryOp::Add,
            (ScanOp::Prod, _) => BinaryOp::Mul,
            (ScanOp::LogAddExp, _) => BinaryOp::LogAddExp,
        };
        self.value = binary(op, self.value, x, self.dtype).value;
        if self.dtype.is_inexact() {
            let size = magnitude(x);
            self.terms += usize::from(self.op != ScanOp::Prod || size != 1.0);
            self.mass += if size.is_finite() { size } else { 0.0 };
            self.all_whole &= is_whole(x);
        } else {
            self.value = self.value.cast(self.dtype);
        }
    }

    pub fn estimate(&self) -> Estimate {
        let Total { dtype, value, terms, mass, .. } = *self;
        let error = match self.op {
            ScanOp::Max | ScanOp::Min => 0.0,
            ScanOp::Sum if self.all_whole && mass < EXACT_SUM_LIMIT => 0.0,
            ScanOp::Sum => sum_error(terms, dtype) * mass,
            ScanOp::Prod => 2.0 * terms as f64 * epsilon(dtype) * magnitude(value),
            ScanOp::LogAddExp => sum_error(terms, dtype) * (2.0 + magnitude(value)),
        };
        Estimate::within(value, error)
    }
}

/// The positions along each line of an `[outer, length, inner]` array, line after line.
fn lines([outer, length, inner]: [usize; 3]) -> impl Iterator<Item = impl DoubleEndedIterator<Item = usize>> {
    (0..outer * inner)
        .map(move |line| (0..length).map(move |i| (line / inner * length + i) * inner + line % inner))
}

/// The running total that ends in the result of `op`, or in the element whose place that is.
pub fn combiner(op: ReduceOp) -> ScanOp {
    match op {
        ReduceOp::Sum => ScanOp::Sum,
        ReduceOp::Prod => ScanOp::Prod,
        ReduceOp::Max | ReduceOp::ArgMax => ScanOp::Max,
        ReduceOp::Min | ReduceOp::ArgMin => ScanOp::Min,
    }
}

pub fn reduce(reduce: &Reduce, buffers: &[Vec<u8>]) -> Vec<Estimate> {
    let dtype = reduce.dtype();
    let elements = evaluate(&reduce.prologue, &[], reduce.shape.size(), buffers).remove(0);
    let op = combiner(reduce.op);
    let combine = |line: Vec<Scalar>| {
        let mut total = Total::new(op, dtype);
        line.iter().for_each(|&x| total.add(x));
        if !matches!(reduce.op, ReduceOp::ArgMax | ReduceOp::ArgMin) {
            return total.estimate();
        }
        let place = line.iter().position(|&x| x == total.value || x.real().is_nan());
        Estimate::exactly(Scalar::Int(place.expect("an extremum is one of the elements") as i128))
    };
    lines(reduce.extents())
        .map(|line| combine(line.map(|i| elements[i].value.cast(dtype)).collect()))
        .collect()
}

pub fn scan(scan: &Scan, buffers: &[Vec<u8>]) -> Vec<Estimate> {
    let elements = read(&scan.input, buffers);
    let mut totals: Vec<_> = elements.iter().copied().map(Estimate::exactly).collect();
    for line in lines(scan.extents()) {
        let order: Vec<_> = if scan.reverse { line.rev().collect() } else { line.collect() };
        let mut total = Total::new(scan.op, scan.input.dtype);
        for position in order {
            let before = total.estimate();
            total.add(elements[position]);
            totals[position] = if scan.inclusive { total.estimate() } else { before };
        }
    }
    totals
}
