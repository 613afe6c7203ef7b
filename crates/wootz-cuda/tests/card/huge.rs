//! Arrays of more than 2³¹ elements. These need 10 GB of device memory.

use wootz_cuda::Cuda;
use wootz_kernel::DType::{self, BF16, I32, I64, U8, U64};
use wootz_kernel::{
    Backend, BinaryOp, Buffer, Formula, Kernel, Layout, Map, Op, Reduce, ReduceOp, Rows, RowsOp, Scalar,
    Scan, ScanOp, ScatterOp, View,
};

use crate::common::{Problem, dense, generate, indexing, launch, with_constant};
use crate::{NEWEST, on_card};

const SHAPE: [usize; 2] = [(1 << 21) + 24, 1024];
const COUNT: usize = SHAPE[0] * SHAPE[1];

/// Positions at both ends and around 2³¹.
fn probes() -> impl Iterator<Item = usize> {
    [0, (1 << 31) - 20, COUNT - 40].into_iter().flat_map(|first| first..first + 40)
}

/// Each element is its position modulo `period`.
fn cycle(cuda: &Cuda, dtype: DType, count: usize, period: usize) -> Buffer {
    generate(cuda, dtype, count, |formula, position| {
        with_constant(formula, BinaryOp::Rem, position, period as f64)
    })
}

fn read(cuda: &Cuda, buffer: &Buffer, dtype: DType, position: usize) -> f64 {
    let mut bytes = vec![0; dtype.size()];
    cuda.download(buffer, position * dtype.size(), &mut bytes).unwrap();
    Scalar::from_bytes(&bytes, dtype).real()
}

/// The sum of the first `count` elements of a cycle of 251.
fn total(count: usize) -> usize {
    count / 251 * (250 * 251 / 2) + (0..count % 251).sum::<usize>()
}

#[test]
fn map_reduce_and_scan_reach_every_element() {
    on_card(NEWEST, |cuda| {
        let (input, buffers) =
            (dense(0, U8, &SHAPE), [cycle(cuda, U8, COUNT, 251), cuda.allocate(COUNT).unwrap()]);
        let formula = Formula::copy_of(input.with_layout(input.layout.select([1, 0])));
        launch(
            cuda,
            &Kernel::Map(Map { formula, outputs: vec![dense(1, U8, &[SHAPE[1], SHAPE[0]])] }),
            &buffers,
            0,
        );
        for p in probes() {
            assert_eq!(
                read(cuda, &buffers[1], U8, p),
                ((p % SHAPE[0] * SHAPE[1] + p / SHAPE[0]) % 251) as f64
            );
        }

        let mut prologue = Formula::copy_of(input);
        prologue.expr.results[0] = prologue.expr.push(Op::Cast(0), U64);
        let sum = Reduce {
            op: ReduceOp::Sum,
            prologue,
            shape: SHAPE.into(),
            axes: 0..2,
            output: dense(1, U64, &[]),
        };
        launch(cuda, &Kernel::Reduce(sum), &buffers, 0);
        assert_eq!(read(cuda, &buffers[1], U64, 0), total(COUNT) as f64);

        let [input, output] = [0, 1].map(|buffer| dense(buffer, U8, &[2, COUNT / 2]));
        let scan = Scan { op: ScanOp::Sum, input, axis: 1, reverse: false, inclusive: true, output };
        launch(cuda, &Kernel::Scan(scan), &buffers, 0);
        for p in probes() {
            assert_eq!(
                read(cuda, &buffers[1], U8, p),
                ((total(p + 1) - total(p - p % (COUNT / 2))) % 256) as f64
            );
        }
    });
}

#[test]
fn gather_and_sort_reach_every_row() {
    on_card(NEWEST, |cuda| {
        let [rows, width] = SHAPE;
        let backwards = generate(cuda, I32, rows, |formula, position| {
            with_constant(formula, BinaryOp::Xor, position, -1.0)
        });
        let buffers = [cycle(cuda, U8, COUNT, 251), backwards, cuda.allocate(COUNT).unwrap()];
        launch(cuda, &Kernel::Gather(indexing::Rows::new(U8, SHAPE, rows).gather()), &buffers, 0);
        for p in probes() {
            assert_eq!(
                read(cuda, &buffers[2], U8, p),
                (((rows - 1 - p / width) * width + p % width) % 251) as f64
            );
        }

        let [input, ..] = buffers;
        let kernel = Kernel::Sort(indexing::sort(U8, [rows / 2, 2 * width], false));
        for plan in 0..cuda.plans(&kernel).len() {
            // Or a plan that wrote nothing would pass by what the last one left.
            let buffers = [input.clone(), cycle(cuda, U8, COUNT, 7)];
            launch(cuda, &kernel, &buffers, plan);
            for p in probes() {
                let mut line: Vec<_> = (p - p % (2 * width)..).take(2 * width).map(|q| q % 251).collect();
                line.sort_unstable();
                assert_eq!(read(cuda, &buffers[1], U8, p), line[p % (2 * width)] as f64);
            }
        }
    });
}

/// Adds 1 to each of the last 40 rows many times over. Rows of one element are too many for keys of 32 bits.
#[test]
fn scatter_reaches_the_last_rows() {
    on_card(NEWEST, |cuda| {
        for (table @ [rows, width], count) in
            [(SHAPE, 400), (SHAPE, 8000), ([2 * COUNT, 1], 400), ([2 * COUNT, 1], 8000)]
        {
            let indices: Vec<_> = (0..count as i64).map(|p| -1 - p % 40).collect();
            let [indices, ones] = [bytemuck::cast_slice(&indices), &vec![1; count * width][..]]
                .map(|bytes| cuda.upload(bytes).unwrap());
            let scatter = indexing::Rows { index: I64, ..indexing::Rows::new(U8, table, count) }
                .scatter(ScatterOp::Sum);
            let kernel = Kernel::Scatter(indexing::in_place(scatter));
            for plan in 0..cuda.plans(&kernel).len() {
                let buffers = [cycle(cuda, U8, rows * width, 251), indices.clone(), ones.clone()];
                launch(cuda, &kernel, &buffers, plan);
                for p in
                    probes().chain((rows - 41..rows).flat_map(|row| [row * width, (row + 1) * width - 1]))
                {
                    let added = if p / width >= rows - 40 { count / 40 } else { 0 };
                    assert_eq!(read(cuda, &buffers[0], U8, p), ((p % 251 + added) % 256) as f64, "{table:?}");
                }
            }
        }
    });
}

#[test]
fn rows_reach_the_last_row() {
    on_card(NEWEST, |cuda| {
        let buffers = [cycle(cuda, BF16, COUNT, 7), cuda.allocate(2 * COUNT).unwrap()];
        let [input, output] = [0, 1].map(|buffer| dense(buffer, BF16, &SHAPE));
        let norm = Rows { op: RowsOp::RmsNorm { eps: 0.0 }, input, weight: None, bias: None, output };
        launch(cuda, &Kernel::Rows(norm), &buffers, 0);
        for p in probes() {
            let squares: usize = (p - p % SHAPE[1]..).take(SHAPE[1]).map(|q| (q % 7).pow(2)).sum();
            let want = (p % 7) as f64 / (squares as f64 / SHAPE[1] as f64).sqrt();
            assert!((read(cuda, &buffers[1], BF16, p) - want).abs() <= want / 256.0, "{p}");
        }
    });
}

/// Checks the first and the last outputs of a product whose operands are cycles of 7 and 11.
fn check_product(cuda: &Cuda, problem: Problem, rearrange: impl Fn(&mut View)) {
    let (mut matmul, [_, n, k], count) = (problem.matmul(), problem.sizes, problem.counts()[2]);
    rearrange(&mut matmul.a);
    let [a, b] = [(&matmul.a, 7), (&matmul.b, 11)]
        .map(|(view, period)| cycle(cuda, BF16, view.layout.span().end, period));
    let buffers = [a, b, cuda.allocate(2 * count).unwrap()];
    launch(cuda, &Kernel::Matmul(matmul.clone()), &buffers, 0);
    for p in (0..20).chain(count - 20..count) {
        let (line, first_of_b) = (p / n, p / n / problem.sizes[0] * k * n + p % n);
        let term = |d| {
            matmul.a.layout.offset_of(line * k + d) % 7 * (matmul.b.layout.offset_of(first_of_b + d * n) % 11)
        };
        let want = Scalar::Float((0..k).map(term).sum::<usize>() as f64).cast(BF16).real();
        assert_eq!(read(cuda, &buffers[2], BF16, p), want, "{problem:?} at {p}");
    }
}

#[test]
fn products_reach_far_operands_and_outputs() {
    for arch in [NEWEST, 80] {
        on_card(arch, |cuda| {
            let [rows, columns] = SHAPE;
            for (sizes, layout) in [
                ([rows, 64, columns], "nt"),
                ([rows, columns, 64], "tn"),
                ([rows, 1, columns], "nn"),
                ([rows, 1, columns], "tn"),
            ] {
                check_product(cuda, Problem::new(BF16, sizes, layout), |_| {});
            }
            check_product(
                cuda,
                Problem { batch: rows / 24, ..Problem::new(BF16, [24, 16, columns], "nt") },
                |_| {},
            );
            // Lines more than 2 GB apart.
            check_product(cuda, Problem::new(BF16, [40, 40, 3], "tn"), |a| {
                a.layout = Layout { strides: [0, 1, (1 << 30) + 8][..].into(), ..a.layout.clone() };
            });
        });
    }
}
