//! Faults in gathers, scatters and sorts.

use wootz_conformance::{Trial, checks, reference};
use wootz_kernel::{DType, Gather, Kernel, Layout, Result, Scalar, ScatterOp, Sort, View};

use super::{catches, misreading, rewrite};
use crate::host::{Host, Plan, changed, right};
use crate::rounding::serial;

fn sums(trial: &mut Trial) {
    checks::row_scatters(trial, &[(ScatterOp::Sum, DType::BF16)]);
}

fn choices(trial: &mut Trial) {
    checks::scatters(trial, &[ScatterOp::Set, ScatterOp::Max, ScatterOp::Min]);
}

fn gather_with(kernel: &Kernel, memory: &mut [Vec<u8>], change: fn(&mut Gather)) -> Result<()> {
    let Kernel::Gather(mut gather) = kernel.clone() else { unreachable!() };
    change(&mut gather);
    right(&Kernel::Gather(gather), memory)
}

/// The same elements with the first axis reversed.
fn reverse(layout: &mut Layout) {
    if let Some((length, stride)) = layout.clone().axes().next() {
        layout.offset = layout.offset.wrapping_add_signed((length - 1) as isize * stride);
        layout.strides[0] = -stride;
    }
}

/// Takes the positions of a scatter from the last to the first.
fn backwards(kernel: &Kernel, memory: &mut [Vec<u8>]) -> Result<()> {
    let Kernel::Scatter(mut scatter) = kernel.clone() else { unreachable!() };
    if scatter.rows.rank() > 0 {
        scatter.indices.iter_mut().for_each(|array| reverse(&mut array.values.layout));
        [&mut scatter.rows, &mut scatter.updates.layout].into_iter().for_each(reverse);
    }
    serial(&Kernel::Scatter(scatter), memory, DType::widened)
}

#[test]
fn catches_indices_that_are_read_in_too_few_bits_or_with_a_sign() {
    let narrow: Plan = |kernel, memory| {
        misreading(kernel, memory, |seen| rewrite(kernel.inputs()[0], seen, |index| index.cast(DType::I32)))
    };
    catches("the launch gave Ok(())", &[narrow], checks::row_gathers);
    catches("the launch gave Ok(())", &[narrow], checks::flawed_scatters);
    let signed: Plan = |kernel, memory| {
        gather_with(kernel, memory, |gather| {
            let dtype = &mut gather.indices[0].values.dtype;
            *dtype = if *dtype == DType::U64 { DType::I64 } else { *dtype };
        })
    };
    catches("not Err(Index { index: 18446744073709551615", &[signed], checks::row_gathers);
}

#[test]
fn catches_indices_that_always_wrap_or_are_checked_in_another_order() {
    let wrapping: Plan =
        |kernel, memory| gather_with(kernel, memory, |gather| gather.indices[0].bounds.wraps = true);
    catches("not Err(Index { index: -1,", &[wrapping], checks::row_gathers);
    let array_by_array: Plan = |kernel, memory| {
        gather_with(kernel, &mut memory.to_vec(), |gather| gather.indices.truncate(1))?;
        right(kernel, memory)
    };
    catches("the launch gave Err", &[array_by_array], checks::gathers);
}

#[test]
fn catches_a_gather_that_ignores_the_strides_of_its_positions() {
    let flat: Plan = |kernel, memory| {
        gather_with(kernel, memory, |gather| {
            gather.source.layout.strides[..gather.indices[0].values.layout.rank()].fill(0)
        })
    };
    catches("whose indices are", &[flat], checks::gathers);
}

#[test]
fn catches_a_scatter_that_goes_backwards() {
    catches("and the (position, update)s", &[backwards], choices);
    catches("the launch gave Err", &[backwards], checks::flawed_scatters);
}

#[test]
fn catches_a_scatter_whose_order_depends_on_working_in_place() {
    let fickle: Plan = |kernel, memory| match kernel {
        Kernel::Scatter(scatter) if scatter.is_in_place() => backwards(kernel, memory),
        _ => serial(kernel, memory, DType::widened),
    };
    catches("are wrong", &[fickle], checks::scatter_orders);
}

#[test]
fn catches_a_scatter_that_sums_in_a_half_type_or_drops_one_update_of_many() {
    catches("are wrong", &[|kernel, memory| serial(kernel, memory, |dtype| dtype)], sums);
    let forgetful: Plan = |kernel, memory| {
        let Kernel::Scatter(mut scatter) = kernel.clone() else { unreachable!() };
        if scatter.rows.shape[0] > 30_000 {
            for layout in
                [&mut scatter.rows, &mut scatter.updates.layout, &mut scatter.indices[0].values.layout]
            {
                layout.shape[0] -= 1;
            }
        }
        right(&Kernel::Scatter(scatter), memory)
    };
    catches("are wrong", &[forgetful], sums);
}

#[test]
fn catches_a_scatter_that_adds_zero_to_other_rows_or_loses_a_nan() {
    let adding: Plan = |kernel, memory| changed(kernel, memory, |_, value| Scalar::Float(value.real() + 0.0));
    catches("is Float(0.0), not Float(-0.0)", &[adding], sums);
    let lossy: Plan = |kernel, memory| {
        let or_least = |x: Scalar| Scalar::Float(x.real().max(f64::NEG_INFINITY));
        misreading(kernel, memory, |seen| rewrite(kernel.inputs()[1], seen, or_least))
    };
    catches("not Float(NaN)", &[lossy], |trial| checks::row_scatters(trial, &[(ScatterOp::Max, DType::F32)]));
}

/// Sorts as if each floating-point element were `key` of itself.
fn sort_by(kernel: &Kernel, memory: &mut [Vec<u8>], key: fn(f64) -> f64) -> Result<()> {
    let key = |x| if let Scalar::Float(x) = x { Scalar::Float(key(x)) } else { x };
    misreading(kernel, memory, |seen| rewrite(kernel.inputs()[0], seen, key))
}

#[test]
fn catches_a_sort_that_heeds_the_sign_of_a_zero_or_a_nan() {
    let zeros: Plan =
        |kernel, memory| sort_by(kernel, memory, |x| if x == 0.0 { 1e-4_f64.copysign(x) } else { x });
    catches("from the row", &[zeros], checks::sorts_of_every_length);
    let nans: Plan = |kernel, memory| sort_by(kernel, memory, |x| if x.is_nan() { f64::NAN } else { x });
    catches("the NaN with bits", &[nans], checks::sorts_of_every_length);
}

/// Sorts fully, then changes the bytes of each row, given the size of an element and the pivot.
fn partition(
    kernel: &Kernel,
    memory: &mut [Vec<u8>],
    change: impl Fn(&mut [u8], usize, usize),
) -> Result<()> {
    let Kernel::Sort(Sort { output: View { buffer, dtype, layout }, pivot: Some(pivot), .. }) = kernel else {
        unreachable!()
    };
    right(kernel, memory)?;
    let (size, length) = (dtype.size(), layout.shape[layout.rank() - 1]);
    for &start in reference::offsets(layout).iter().step_by(length) {
        change(&mut memory[*buffer][start * size..][..length * size], size, *pivot);
    }
    Ok(())
}

fn rotate_the_lesser(row: &mut [u8], size: usize, pivot: usize) {
    row[..pivot * size].rotate_left(pivot / 2 * size);
}

#[test]
fn admits_any_order_on_either_side_of_a_pivot_if_places_have_it_too() {
    let shuffling: Plan = |kernel, memory| partition(kernel, memory, rotate_the_lesser);
    Trial::test("shuffling", vec![&Host(vec![shuffling])], checks::partitions);
    let inconsistent: Plan = |kernel, memory| match kernel {
        Kernel::Sort(sort) if sort.gives_places => partition(kernel, memory, rotate_the_lesser),
        _ => right(kernel, memory),
    };
    catches("are wrong", &[inconsistent], checks::partitions);
}

#[test]
fn catches_an_element_that_is_repeated_beside_a_pivot() {
    let repeating: Plan = |kernel, memory| {
        partition(kernel, memory, |row, size, pivot| {
            if pivot > 1 {
                row.copy_within(..size, size);
            }
        })
    };
    catches("one too many on this side of the pivot", &[repeating], checks::partitions);
}
