//! A stable radix sort of integers by some of their bits, on one thread or on all.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;
use wootz_kernel::Result;

use crate::runtime::{Launch, piece};

/// The widest digit. A cache line is being filled for each of its values, and those should stay in cache.
const MOST_DIGIT_BITS: u32 = 11;
/// The fewest items that are worth a task.
const LEAST_SHARE: usize = 1 << 13;

/// A key in the high bits, and what travels with it in the low ones.
pub trait Item: Pod + Ord + Send + Sync {
    /// `key << shift | payload`.
    fn join(key: u64, shift: u32, payload: u64) -> Self;

    /// The 64 bits from `shift` up.
    fn bits_from(self, shift: u32) -> u64;
}

macro_rules! item {
    ($($type:ty)*) => {$(
        impl Item for $type {
            #[inline(always)]
            fn join(key: u64, shift: u32, payload: u64) -> Self {
                Self::from(key) << shift | Self::from(payload)
            }

            #[inline(always)]
            fn bits_from(self, shift: u32) -> u64 {
                (self >> shift) as u64
            }
        }
    )*};
}

item!(u64 u128);

/// Sorts `items` by `bits`, on the threads of `launch` if there is one. The result is in `items` or in `spare`,
/// which is as long.
pub fn sort<'i, T: Item>(
    launch: Option<&Launch>,
    mut items: &'i mut [T],
    mut spare: &'i mut [T],
    bits: Range<u32>,
) -> Result<&'i mut [T]> {
    // Few items would not repay the counters of a wide digit.
    let widest = items.len().max(1).ilog2().saturating_sub(2).clamp(4, MOST_DIGIT_BITS);
    let width = (bits.len() as u32).div_ceil((bits.len() as u32).div_ceil(widest).max(1)).max(1);
    for shift in bits.clone().step_by(width as usize) {
        if distribute(launch, items, spare, shift..bits.end.min(shift + width))? {
            std::mem::swap(&mut items, &mut spare);
        }
    }
    Ok(items)
}

/// Memory of which tasks write different elements.
struct Shared<T>(*mut T);

// SAFETY: writing is `unsafe`.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    fn start(&self) -> *mut T {
        self.0
    }
}

/// Copies items in the order of one digit, unless all have the same. Tells whether it did.
fn distribute<T: Item>(
    launch: Option<&Launch>,
    items: &[T],
    into: &mut [T],
    bits: Range<u32>,
) -> Result<bool> {
    assert_eq!(items.len(), into.len());
    let (shift, values) = (bits.start, 1 << bits.len());
    let digit = move |item: T| item.bits_from(shift) as usize & (values - 1);
    let tasks = launch.map_or(1, |launch| (items.len() / LEAST_SHARE).clamp(1, 2 * launch.threads));
    let share = |task| &items[piece(task, items.len().div_ceil(tasks), items.len())];
    let mut counters: Vec<_> = (0..tasks).map(|_| Mutex::new(vec![0; values])).collect();
    let for_each = |counters: &[Mutex<Vec<usize>>], body: &(dyn Fn(&[T], &mut [usize]) + Sync)| {
        let run = |task: usize| {
            body(share(task), &mut counters[task].lock().unwrap_or_else(PoisonError::into_inner))
        };
        match launch {
            Some(launch) => launch.for_each(tasks, 0, &|task, _| run(task)),
            None => {
                run(0);
                Ok(())
            }
        }
    };
    for_each(&counters, &|items, counts| items.iter().for_each(|&item| counts[digit(item)] += 1))?;

    // Each count becomes the place of the first item that its task has with its digit.
    let mut counts: Vec<_> =
        counters.iter_mut().map(|counts| counts.get_mut().unwrap_or_else(PoisonError::into_inner)).collect();
    let mut place = 0;
    for value in 0..values {
        let first = place;
        for counts in &mut counts {
            place += std::mem::replace(&mut counts[value], place);
        }
        if place - first == items.len() {
            return Ok(false);
        }
    }

    let into = Shared(into.as_mut_ptr());
    for_each(&counters, &|items, places| {
        let into = into.start();
        for &item in items {
            let place = &mut places[digit(item)];
            // SAFETY: the counts gave each item a place of its own among as many as there are items.
            unsafe { into.add(*place).write(item) };
            *place += 1;
        }
    })?;
    Ok(true)
}
