//! Gathers, scatters and sorts that are too large for the reference: they reach every level of each method.

use bytemuck::Pod;
use wootz_cuda::{Cuda, Gpu};
use wootz_kernel::DType::{self, BF16, F32, F64, I16};
use wootz_kernel::ScatterOp::{self, Max, Set, Sum};
use wootz_kernel::{Backend, Buffer, Kernel, Scalar};

use crate::common::indexing::{Rows, sort};
use crate::common::{launch, random};
use crate::{NEWEST, on_card, open};

fn hash(number: usize) -> usize {
    let mixed = (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32
}

/// Half of them are one target. The others go to the first targets far more often than to the last.
fn skewed_indices(rows: Rows) -> Vec<u32> {
    let targets = rows.table[0];
    let index = |p| {
        if hash(3 * p).is_multiple_of(2) {
            targets / 3
        } else {
            (hash(3 * p + 1) % targets) >> (hash(3 * p + 2) % 16)
        }
    };
    (0..rows.count).map(|p| index(p) as u32).collect()
}

fn upload<T: Pod>(cuda: &Cuda, values: &[T]) -> Buffer {
    cuda.upload(bytemuck::cast_slice(values)).unwrap()
}

/// The last buffer after one plan, which finds it poisoned.
fn output<T: Pod>(cuda: &Cuda, kernel: &Kernel, inputs: &[Buffer], plan: usize) -> Vec<T> {
    let mut values = vec![T::zeroed(); kernel.outputs()[0].bytes() / size_of::<T>()];
    bytemuck::cast_slice_mut(&mut values).fill(0xff_u8);
    let buffers = [inputs, &[upload(cuda, &values)]].concat();
    launch(cuda, kernel, &buffers, plan);
    cuda.download(&buffers[inputs.len()], 0, bytemuck::cast_slice_mut(&mut values)).unwrap();
    values
}

/// Sums are of whole numbers around zero, and so exact in any order.
fn every_plan_is_exact(cuda: &Cuda, op: ScatterOp, table: [usize; 2], count: usize) {
    let (rows, [targets, width]) = (Rows::new(F32, table, count), table);
    let value = |i| if op == Sum { (hash(i) % 7) as f32 - 3.0 } else { hash(i) as f32 };
    let indices = skewed_indices(rows);
    let mut want: Vec<_> = (0..targets * width).map(|i| value(7 * i)).collect();
    let updates: Vec<_> = (0..count * width).map(value).collect();
    let inputs = [upload(cuda, &want), upload(cuda, &indices), upload(cuda, &updates)];
    for (&index, row) in indices.iter().zip(updates.chunks(width)) {
        for (old, &update) in want[index as usize * width..].iter_mut().zip(row) {
            *old = match op {
                Sum => *old + update,
                Max => old.max(update),
                _ => update,
            };
        }
    }
    let kernel = Kernel::Scatter(rows.scatter(op));
    for (plan, name) in cuda.plans(&kernel).iter().enumerate() {
        let got: Vec<f32> = output(cuda, &kernel, &inputs, plan);
        assert_eq!(got.iter().zip(&want).position(|(got, want)| got != want), None, "{op:?}, {name}");
    }
}

#[test]
fn a_gather_of_several_waves_finds_its_elements_in_every_window() {
    on_card(NEWEST, |cuda| {
        let rows = Rows::new(F32, [50_000_017, 1], 11_000_003);
        let table: Vec<_> = (0..rows.table[0]).map(|i| hash(i) as u32).collect();
        // Warps that sweep the whole table, then those with a narrow range.
        let index = |p: usize| if p < rows.count / 2 { hash(p) % table.len() } else { table.len() - 1 - p };
        let indices: Vec<_> = (0..rows.count).map(|p| index(p) as u32).collect();
        let (kernel, inputs) =
            (Kernel::Gather(rows.gather()), [upload(cuda, &table), upload(cuda, &indices)]);
        for (plan, name) in cuda.plans(&kernel).iter().enumerate() {
            let got: Vec<u32> = output(cuda, &kernel, &inputs, plan);
            assert_eq!((0..rows.count).find(|&p| got[p] != table[index(p)]), None, "{name}");
        }
    });
}

#[test]
fn a_scatter_of_one_run_of_35_million_reaches_the_fourth_level_of_nodes() {
    on_card(NEWEST, |cuda| every_plan_is_exact(cuda, Sum, [100_000, 1], 70_000_000));
}

#[test]
fn skewed_scatters_of_elements_are_exact() {
    for (op, targets) in [(Sum, 250), (Sum, 5000), (Sum, 8_000_000), (Set, 3_000_000), (Max, 1 << 24)] {
        on_card(NEWEST, |cuda| every_plan_is_exact(cuda, op, [targets, 1], 5_000_000));
    }
}

#[test]
fn skewed_scatters_of_rows_are_exact() {
    for (op, table, count) in
        [(Sum, [200_000, 12], 1_500_000), (Max, [3000, 301], 40_000), (Set, [9000, 64], 600_000)]
    {
        on_card(NEWEST, |cuda| every_plan_is_exact(cuda, op, table, count));
    }
}

/// With two multiprocessors, the blocks that count ranks have more entries than threads.
#[test]
fn skewed_scatters_of_few_updates_are_exact() {
    let problems = [
        (Sum, [1001, 64], 4096),
        (Set, [1001, 200], 3000),
        (Max, [100, 1], 1000),
        (Sum, [200_001, 12], 16_384),
        (Set, [30_000, 301], 10_000),
        (Sum, [5_000_003, 1], 200_000),
    ];
    for cuda in [open(|gpu| gpu), open(|gpu| Gpu { sms: 2, ..gpu })].iter().flatten() {
        for (op, table, count) in problems {
            every_plan_is_exact(cuda, op, table, count);
        }
    }
}

#[test]
fn twenty_runs_of_a_colliding_scatter_give_the_same_bits() {
    on_card(NEWEST, |cuda| {
        for (table, count) in
            [([200, 1], 3_000_000), ([500_000, 1], 3_000_000), ([5000, 64], 300_000), ([50, 64], 3000)]
        {
            let rows = Rows::new(F32, table, count);
            let [old, updates] = [table[0], count].map(|rows| random(cuda, F32, rows * table[1], rows));
            let (kernel, inputs) =
                (Kernel::Scatter(rows.scatter(Sum)), [old, upload(cuda, &skewed_indices(rows)), updates]);
            for (plan, name) in cuda.plans(&kernel).iter().enumerate() {
                let first: Vec<u32> = output(cuda, &kernel, &inputs, plan);
                assert!((1..20).all(|_| output::<u32>(cuda, &kernel, &inputs, plan) == first), "{name}");
            }
        }
    });
}

/// Places are right if each is in range, and comes after the one before by value or else by place.
fn check_sort(dtype: DType, shape @ [rows, length]: [usize; 2]) {
    on_card(NEWEST, |cuda| {
        let (size, mut bytes) = (dtype.size(), vec![0; rows * length * dtype.size()]);
        let inputs = [random(cuda, if dtype.is_float() { dtype } else { BF16 }, rows * length, 1)];
        cuda.download(&inputs[0], 0, &mut bytes).unwrap();
        let places: Vec<u32> = output(cuda, &Kernel::Sort(sort(dtype, shape, true)), &inputs, 0);
        let values: Vec<u8> = output(cuda, &Kernel::Sort(sort(dtype, shape, false)), &inputs, 0);
        let lines = bytes.chunks(length * size).zip(values.chunks(length * size));
        for ((input, values), places) in lines.zip(places.chunks(length)) {
            let elements = || values.chunks(size).zip(places);
            assert!(
                elements().all(|(value, &place)| *value == input[place as usize * size..][..size]),
                "{shape:?}"
            );
            let keys = elements().map(|(value, place)| (Scalar::from_bytes(value, dtype).real(), place));
            assert!(keys.is_sorted_by(|x, y| x < y), "{shape:?}");
        }
    });
}

#[test]
fn a_sort_of_one_row_of_a_hundred_million_is_stable() {
    check_sort(F32, [1, 100_000_000]);
}

#[test]
fn sorts_of_few_rows_are_stable() {
    for (dtype, shape) in [(F32, [1, 16_384]), (BF16, [3, 5001]), (F64, [2, 8000]), (I16, [1, 257])] {
        check_sort(dtype, shape);
    }
}

#[test]
fn sorts_of_many_rows_are_stable() {
    for (dtype, shape) in
        [(F32, [3_000_000, 5]), (BF16, [2000, 4096]), (I16, [900, 7001]), (F64, [7, 400_003])]
    {
        check_sort(dtype, shape);
    }
}
