//! Sorting rows. An element becomes an integer: a key in the order of its value, above the place that it came from.
//! No two are equal, so even an unstable sort keeps equal values in order.

use bytemuck::{cast_slice, cast_slice_mut};
use num_traits::AsPrimitive;
use wootz_kernel::{DType, Memory, Result, Sort, bf16, f16};

use super::radix::{self, Item};
use crate::data::{Array, Block};
use crate::expr::BLOCK;
use crate::kernels::for_each_unit;
use crate::number::with_number;
use crate::runtime::{Launch, carve, chunks, piece, scratch_bytes};

const PLACE_BITS: u32 = 32;
/// Comparisons are quicker than digits for rows up to this long for each byte of a key. Measured on AMD Zen 5.
const COMPARED_PER_BYTE: usize = 128;
/// Rows from this long on can keep all threads busy one at a time.
const LONG_ROW: usize = 1 << 16;
const WIDEST: usize = size_of::<u64>();

/// How the bits of a dtype map to unsigned integers of the same size, in the order of their values.
#[derive(Clone, Copy)]
struct Keys {
    /// The sign bit, or 0.
    sign: u64,
    /// The bits of infinity, for a float.
    infinity: Option<u64>,
}

impl Keys {
    fn of(dtype: DType) -> Keys {
        use DType::*;
        let is_unsigned = matches!(dtype, Bool | U8 | U16 | U32 | U64);
        let infinity = match dtype {
            F16 => Some(f16::INFINITY.to_bits().into()),
            BF16 => Some(bf16::INFINITY.to_bits().into()),
            F32 => Some(f32::INFINITY.to_bits().into()),
            F64 => Some(f64::INFINITY.to_bits()),
            _ => None,
        };
        Keys { sign: u64::from(!is_unsigned) << (8 * dtype.size() - 1), infinity }
    }

    #[inline(always)]
    fn encode(self, bits: u64) -> u64 {
        let Some(infinity) = self.infinity else { return bits ^ self.sign };
        let magnitude = bits & !self.sign;
        let key =
            std::hint::select_unpredictable(bits == magnitude, self.sign + magnitude, self.sign - magnitude);
        if magnitude > infinity { self.sign + infinity + 1 } else { key }
    }

    /// The bits, unless several have this key: the zeros, or the NaNs.
    #[inline(always)]
    fn decode(self, key: u64) -> Option<u64> {
        let Some(infinity) = self.infinity else { return Some(key ^ self.sign) };
        let magnitude = key.abs_diff(self.sign);
        (1..=infinity).contains(&magnitude).then_some(magnitude | (!key & self.sign))
    }
}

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
        // The rows that would leave some threads idle are shared by all.
        let shared = if length >= LONG_ROW && self.sort.pivot.is_none() { rows % threads } else { 0 };
        if shared < rows {
            self.sort_side_by_side::<T>(rows - shared)?;
        }
        (rows - shared..rows).try_for_each(|row| self.sort_together::<T>(row * length))
    }

    fn sort_side_by_side<T: Item>(&self, rows: usize) -> Result<()> {
        let (length, together) = (self.length, (BLOCK / self.length).clamp(1, rows));
        let by_digits = self.sort.pivot.is_none() && length > COMPARED_PER_BYTE * self.input.dtype().size();
        let items = [together * length, if by_digits { length } else { 0 }];
        let parts = [items[0] * size_of::<T>(), items[1] * size_of::<T>(), BLOCK * WIDEST];
        for_each_unit(self.launch, rows.div_ceil(together), scratch_bytes(&parts), |unit, scratch| {
            let ([items, spare, block], rows) = (carve(scratch, parts), piece(unit, together, rows));
            let items = &mut cast_slice_mut::<_, T>(items)[..rows.len() * length];
            self.load(rows.start * length, items, block);
            for (row, items) in rows.zip(items.chunks_exact_mut(length)) {
                let sorted = if by_digits {
                    self.by_digits(None, items, cast_slice_mut(spare)).expect("only threads need memory")
                } else if let Some(pivot) = self.sort.pivot {
                    items.select_nth_unstable(pivot);
                    items
                } else {
                    items.sort_unstable();
                    items
                };
                // SAFETY: each row is one task's.
                unsafe { self.store(row * length, 0, sorted) };
            }
        })
    }

    fn sort_together<T: Item>(&self, start: usize) -> Result<()> {
        let mut memory = self.launch.allocate(2 * self.length * size_of::<T>())?;
        let memory = cast_slice_mut::<_, T>(memory.host_bytes_mut().expect("it is in the host's memory"));
        let (items, spare) = memory.split_at_mut(self.length);
        self.launch.for_each_chunk(items, BLOCK * WIDEST, &|first, items, block| {
            self.load(start + first, items, block);
        })?;
        let sorted = self.by_digits(Some(self.launch), items, spare)?;
        // SAFETY: each chunk is one task's.
        self.launch.for_each_chunk(sorted, 0, &|first, items, _| unsafe { self.store(start, first, items) })
    }

    fn by_digits<'i, T: Item>(
        &self,
        launch: Option<&Launch>,
        items: &'i mut [T],
        spare: &'i mut [T],
    ) -> Result<&'i mut [T]> {
        radix::sort(launch, items, spare, PLACE_BITS..PLACE_BITS + 8 * self.input.dtype().size() as u32)
    }

    /// Makes the items of the elements from position `start` on.
    fn load<T: Item>(&self, start: usize, items: &mut [T], spare: &mut [u8]) {
        let (dtype, keys, length) = (self.input.dtype(), self.keys, self.length as u64);
        let mut place = start as u64 % length;
        for (positions, items) in chunks(start..start + items.len(), BLOCK).zip(items.chunks_mut(BLOCK)) {
            let values = self.input.read(self.launch.simd, Block::run(positions), dtype, spare);
            with_number!(bits dtype, Bits => for (item, bits) in items.iter_mut().zip(cast_slice::<_, Bits>(values)) {
                *item = T::join(keys.encode(bits.as_()), PLACE_BITS, place);
                place = if place + 1 == length { 0 } else { place + 1 };
            });
        }
    }

    /// Writes the results from place `first` on, of the row that starts at position `start`.
    ///
    /// # Safety
    ///
    /// Nothing else uses them meanwhile.
    unsafe fn store<T: Item>(&self, start: usize, first: usize, items: &[T]) {
        // SAFETY: the caller's promise.
        let out = unsafe { self.output.claim(start + first..start + first + items.len()) };
        let (keys, place) = (self.keys, |item: &T| item.bits_from(0) as u32);
        if self.sort.gives_places {
            return cast_slice_mut(out).iter_mut().zip(items).for_each(|(out, item)| *out = place(item));
        }
        with_number!(bits self.input.dtype(), Bits => for (out, item) in cast_slice_mut(out).iter_mut().zip(items) {
            let original = || self.input.get::<Bits>(start + place(item) as usize);
            *out = keys.decode(item.bits_from(PLACE_BITS)).map_or_else(original, AsPrimitive::as_);
        });
    }
}
