//! Sorting rows. No two of their items are equal, so even an unstable sort keeps equal values in order.

use bytemuck::{cast_slice, cast_slice_mut};
use wootz_kernel::{Memory, Result, Sort};

use super::keys::{Keys, PLACE_BITS, place};
use super::radix::{self, Item};
use crate::data::{Array, Block};
use crate::expr::BLOCK;
use crate::kernels::for_each_unit;
use crate::number::with_number;
use crate::runtime::{Launch, carve, chunks, piece, scratch_bytes};
use crate::simd::with_simd;

/// Comparisons are quicker than digits for rows up to this long for each byte of a key. Measured on AMD Zen 5.
const COMPARED_PER_BYTE: usize = 128;
/// Rows from this long on can keep all threads busy one at a time.
const LONG_ROW: usize = 1 << 16;
/// From this length on, selection starts with one digit, which threads can share.
const LONG_SELECTION: usize = 1 << 18;
/// The bits of that digit.
const LEADING_BITS: u32 = 11;
const WIDEST: usize = size_of::<u64>();

struct Sorter<'a> {
    launch: &'a Launch<'a>,
    sort: &'a Sort,
    input: Array<'a>,
    output: Array<'a>,
    length: usize,
    keys: Keys,
}

/// Runs a [`Sort`].
pub fn sort(launch: &Launch, sort: &Sort) -> Result<()> {
    let (input, output) = (Array::new(launch, &sort.input), Array::new(launch, &sort.output));
    let length = sort.input.layout.shape.last().copied().unwrap_or(1);
    let sorter = Sorter { launch, sort, input, output, length, keys: Keys::of(sort.input.dtype) };
    if sort.input.dtype.size() == WIDEST { sorter.run::<u128>() } else { sorter.run::<u64>() }
}

impl Sorter<'_> {
    fn run<T: Item>(&self) -> Result<()> {
        let (length, threads) = (self.length, self.launch.threads);
        let rows = self.input.walk().size() / length;
        let by_digits = match self.sort.pivot {
            Some(_) => length >= LONG_SELECTION,
            None => length > COMPARED_PER_BYTE * self.input.dtype().size(),
        };
        // The rows that would leave some threads idle are shared by all.
        let shared = if by_digits && length >= LONG_ROW { rows % threads } else { 0 };
        if shared < rows {
            self.sort_side_by_side::<T>(rows - shared, by_digits)?;
        }
        (rows - shared..rows).try_for_each(|row| self.sort_together::<T>(row * length))
    }

    fn sort_side_by_side<T: Item>(&self, rows: usize, by_digits: bool) -> Result<()> {
        let length = self.length;
        let (together, spare) = if by_digits { (1, length) } else { ((BLOCK / length).clamp(1, rows), 0) };
        let parts = [together * length * size_of::<T>(), spare * size_of::<T>(), BLOCK * WIDEST];
        for_each_unit(self.launch, rows.div_ceil(together), scratch_bytes(&parts), |unit, scratch| {
            let ([items, spare, block], rows) = (carve(scratch, parts), piece(unit, together, rows));
            let mut items = &mut cast_slice_mut::<_, T>(items)[..rows.len() * length];
            self.load(rows.start * length, 0, items, block);
            if by_digits {
                items = self.by_digits(None, items, cast_slice_mut(spare)).expect("only threads need memory");
            } else if let Some(pivot) = self.sort.pivot {
                items.chunks_exact_mut(length).for_each(|row| _ = row.select_nth_unstable(pivot));
            } else {
                items.chunks_exact_mut(length).for_each(<[T]>::sort_unstable);
            }
            // SAFETY: each row is one task's.
            unsafe { self.store(rows.start * length, 0, items) };
        })
    }

    fn sort_together<T: Item>(&self, start: usize) -> Result<()> {
        let mut memory = self.launch.allocate(2 * self.length * size_of::<T>())?;
        let memory = cast_slice_mut::<_, T>(memory.host_bytes_mut().expect("it is in the host's memory"));
        let (items, spare) = memory.split_at_mut(self.length);
        self.launch.for_each_chunk(items, BLOCK * WIDEST, &|first, items, block| {
            self.load(start, first, items, block)
        })?;
        let sorted = self.by_digits(Some(self.launch), items, spare)?;
        // SAFETY: each chunk is one task's.
        self.launch.for_each_chunk(sorted, 0, &|first, items, _| unsafe { self.store(start, first, items) })
    }

    /// Sorts one row. With a pivot it sorts by the leading digit, and selects among the items that have the pivot's.
    fn by_digits<'i, T: Item>(
        &self,
        launch: Option<&Launch>,
        items: &'i mut [T],
        spare: &'i mut [T],
    ) -> Result<&'i mut [T]> {
        let end = PLACE_BITS + 8 * self.input.dtype().size() as u32;
        let Some(pivot) = self.sort.pivot else { return radix::sort(launch, items, spare, PLACE_BITS..end) };
        let shift = PLACE_BITS.max(end - LEADING_BITS);
        let items = radix::sort(launch, items, spare, shift..end)?;
        let digit = items[pivot].bits_from(shift);
        let [first, last] =
            [digit, digit + 1].map(|digit| items.partition_point(|item| item.bits_from(shift) < digit));
        items[first..last].select_nth_unstable(pivot - first);
        Ok(items)
    }

    /// Makes the items from place `first` on, of the rows that start at position `start`.
    fn load<T: Item>(&self, start: usize, first: usize, items: &mut [T], spare: &mut [u8]) {
        let (simd, dtype) = (self.launch.simd, self.input.dtype());
        for (places, items) in chunks(first..first + items.len(), BLOCK).zip(items.chunks_mut(BLOCK)) {
            let values =
                self.input.read(simd, Block::run(start + places.start..start + places.end), dtype, spare);
            with_number!(bits dtype, Bits => with_simd!(simd, simd => {
                self.keys.make_items::<Bits, T>(simd, cast_slice(values), places.start, items);
            }));
        }
    }

    /// Writes the results from place `first` on, of the rows that start at position `start`.
    ///
    /// # Safety
    ///
    /// Nothing else uses them meanwhile.
    unsafe fn store<T: Item>(&self, start: usize, first: usize, items: &[T]) {
        // SAFETY: the caller's promise.
        let out = unsafe { self.output.claim(start + first..start + first + items.len()) };
        if self.sort.gives_places {
            let rows = cast_slice_mut::<_, u32>(out).chunks_mut(self.length).zip(items.chunks(self.length));
            for (row, (out, items)) in rows.enumerate() {
                out.iter_mut()
                    .zip(items)
                    .for_each(|(out, &item)| *out = place(item) - (row * self.length) as u32);
            }
            return;
        }
        with_number!(bits self.input.dtype(), Bits => with_simd!(self.launch.simd, simd => {
            self.keys.restore::<Bits, T>(simd, items, cast_slice_mut(out), |place| self.input.get(start + place));
        }));
    }
}
