//! Running totals. They are kept in 64 bits, so that a long `float32` sum goes on growing.

use bytemuck::cast_slice_mut;
use wootz_kernel::{DType, Kind, Result, Scan, ScanOp, c64};

use super::for_each_unit;
use super::slabs::Slabs;
use crate::expr::Program;
use crate::number::{Number, log_add_exp, max, min};
use crate::runtime::{Launch, carve, piece, scratch_bytes};

/// The bytes of a total.
const TOTAL: usize = 8;

/// Runs a [`Scan`].
pub fn scan(launch: &Launch, scan: &Scan) -> Result<()> {
    let (dtype, rank, length) = (scan.input.dtype, scan.input.layout.rank(), scan.extents()[1]);
    let slabs = Slabs::new(scan.extents());
    let working = match dtype.kind() {
        Kind::Bool | Kind::Unsigned => DType::U64,
        Kind::Signed => DType::I64,
        Kind::Float => DType::F64,
        Kind::Complex => DType::C64,
    };
    let identity = scan.op.identity(dtype).to_bytes(working);

    let mut reader = Program::new(launch, 0..rank);
    let elements = reader.load(&scan.input);
    let elements = reader.cast(elements, working);
    let mut writer = Program::new(launch, 0..rank);
    let totals = writer.given(working);
    let totals = writer.cast(totals, dtype);
    writer.store(&[totals], std::slice::from_ref(&scan.output));
    let registers = reader.seal(slabs.capacity(), Some(elements)).max(writer.seal(slabs.capacity(), None));

    let parts = [registers, slabs.capacity() * TOTAL, slabs.width() * TOTAL];
    let blocks = length.div_ceil(slabs.block[1]);
    for_each_unit(launch, slabs.strips(), scratch_bytes(&parts), |strip, scratch| {
        let (strip, [registers, totals, carries]) = (slabs.strip(strip), carve(scratch, parts));
        carries.as_chunks_mut().0.fill(identity);
        for index in 0..blocks {
            let rows = piece(if scan.reverse { blocks - 1 - index } else { index }, slabs.block[1], length);
            let (shape, block) = ([rows.len(), strip.columns.len()], slabs.positions(&strip, rows));
            let totals = &mut totals[..block.size() * TOTAL];
            totals.copy_from_slice(reader.evaluate(block, elements, registers));
            let run = Run { scan, shape, totals, carries };
            match (working, scan.op) {
                (DType::F64, ScanOp::LogAddExp) => run.combine(log_add_exp),
                (DType::F64, _) => run.ordered::<f64>(),
                (DType::I64, _) => run.ordered::<i64>(),
                (DType::U64, _) => run.ordered::<u64>(),
                _ => run.arithmetic::<c64>(),
            }
            // SAFETY: the strips are disjoint, and each is one task's.
            unsafe { writer.write(block, totals, registers) };
        }
    })
}

/// A block of shape `[_, rows, columns]` whose elements turn into totals, and the totals before it.
struct Run<'a> {
    scan: &'a Scan,
    shape: [usize; 2],
    totals: &'a mut [u8],
    carries: &'a mut [u8],
}

impl Run<'_> {
    fn ordered<T: Number + PartialOrd>(self) {
        match self.scan.op {
            ScanOp::Max => self.combine(max::<T>),
            ScanOp::Min => self.combine(min::<T>),
            _ => self.arithmetic::<T>(),
        }
    }

    fn arithmetic<T: Number>(self) {
        if self.scan.op == ScanOp::Sum { self.combine(T::plus) } else { self.combine(T::times) }
    }

    fn combine<T: Number>(self, combine: impl Fn(T, T) -> T) {
        let (&Scan { reverse, inclusive, .. }, [rows, columns]) = (self.scan, self.shape);
        let advance = |carry: T, element: &mut T| {
            let total = combine(carry, *element);
            *element = if inclusive { total } else { carry };
            total
        };
        let slabs = cast_slice_mut::<_, T>(self.totals).chunks_exact_mut(rows * columns);
        for (slab, carries) in slabs.zip(cast_slice_mut(self.carries).chunks_exact_mut(columns)) {
            match carries {
                [carry] if reverse => *carry = slab.iter_mut().rfold(*carry, advance),
                [carry] => *carry = slab.iter_mut().fold(*carry, advance),
                _ => (0..rows).for_each(|row| {
                    let row = &mut slab[if reverse { rows - 1 - row } else { row } * columns..];
                    carries
                        .iter_mut()
                        .zip(row)
                        .for_each(|(carry, element)| *carry = advance(*carry, element));
                }),
            }
        }
    }
}
