//! An element as an integer to sort: a key in the order of its value, above the place that it came from.

use bytemuck::Pod;
use num_traits::AsPrimitive;
use wootz_kernel::{DType, bf16, f16};

use super::radix::Item;
use crate::simd::Target;

/// The bits below the key.
pub const PLACE_BITS: u32 = 32;

/// How the bits of a dtype map to unsigned integers of the same size, in the order of their values.
#[derive(Clone, Copy)]
pub struct Keys {
    /// The sign bit, or 0.
    sign: u64,
    /// The bits of infinity, for a float.
    infinity: Option<u64>,
}

impl Keys {
    /// Those of any dtype but `complex64`.
    pub fn of(dtype: DType) -> Keys {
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

    /// The bits, and whether others have the same key, as the zeros and the NaNs do.
    #[inline(always)]
    fn decode(self, key: u64) -> (u64, bool) {
        let Some(infinity) = self.infinity else { return (key ^ self.sign, false) };
        let magnitude = key.abs_diff(self.sign);
        (magnitude | (!key & self.sign), magnitude.wrapping_sub(1) >= infinity)
    }

    /// Makes the items of values whose places start at `first`.
    pub fn make_items<Bits: AsPrimitive<u64>, T: Item>(
        self,
        target: impl Target,
        values: &[Bits],
        first: usize,
        items: &mut [T],
    ) {
        target.run(
            #[inline(always)]
            move || {
                for (at, (item, bits)) in items.iter_mut().zip(values).enumerate() {
                    *item = T::join(self.encode(bits.as_()), PLACE_BITS, (first + at) as u64);
                }
            },
        );
    }

    /// Writes the values of items. Where a key does not tell, `original` gives the value at a place.
    pub fn restore<Bits: Pod, T: Item>(
        self,
        target: impl Target,
        items: &[T],
        values: &mut [Bits],
        original: impl Fn(usize) -> Bits,
    ) where
        u64: AsPrimitive<Bits>,
    {
        let is_any_unsure = target.run(
            #[inline(always)]
            || {
                let mut is_any_unsure = false;
                for (value, item) in values.iter_mut().zip(items) {
                    let (bits, is_unsure) = self.decode(item.bits_from(PLACE_BITS));
                    *value = bits.as_();
                    is_any_unsure |= is_unsure;
                }
                is_any_unsure
            },
        );
        for (value, &item) in values.iter_mut().zip(items).take_while(|_| is_any_unsure) {
            if self.decode(item.bits_from(PLACE_BITS)).1 {
                *value = original(place(item) as usize);
            }
        }
    }
}

/// Where an item came from, counted from the first of the rows that were loaded with it.
pub fn place<T: Item>(item: T) -> u32 {
    item.bits_from(0) as u32
}
