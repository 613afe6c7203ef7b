//! What a plan becomes: launches of kernel variants, on a queue that may or may not have a GPU behind it.

use std::hash::Hash;

use smallvec::SmallVec;
use wootz_kernel::{Bounds, DType, Error, Key, Result, View};

use crate::{Gpu, Program};

/// Everything that decides a kernel's code, and nothing else: two values that hash alike share it.
pub trait Variant: Hash {
    /// The kernel's name in profiles.
    const NAME: &str;
    /// The file in `kernels/` that holds its template.
    const HEADER: &str;

    /// C++ that ends by defining `Kernel`: a struct whose fields are the arguments, with a method `run`.
    fn source(&self) -> String;
}

/// The bytes of a kernel's struct, written field by field as C++ lays them out.
///
/// Every program asserts that its struct has this size.
#[derive(Clone, Default)]
pub struct Args {
    words: SmallVec<[u32; 256]>,
    has_tensor_map: bool,
}

impl Args {
    /// The most that a launch may carry.
    const LIMIT: usize = 4096;

    /// Pads to a multiple of `alignment`, as the start or the end of a nested struct does.
    #[inline]
    pub fn align(&mut self, alignment: usize) -> &mut Args {
        while !(4 * self.words.len()).is_multiple_of(alignment) {
            self.words.push(0);
        }
        self
    }

    /// A field of 8 bytes.
    pub fn field(&mut self, bytes: [u8; 8]) -> &mut Args {
        let [first, second]: [u32; 2] = bytemuck::cast(bytes);
        self.align(8).narrow(first as usize).narrow(second as usize)
    }

    /// A 32-bit field. The value is known to fit, as a signed or an unsigned number.
    #[inline]
    pub fn narrow(&mut self, value: usize) -> &mut Args {
        self.words.push(value as u32);
        self
    }

    /// A 64-bit field.
    pub fn wide(&mut self, value: usize) -> &mut Args {
        self.pointer(value as u64)
    }

    pub fn pointer(&mut self, address: u64) -> &mut Args {
        self.field(address.to_ne_bytes())
    }

    /// A signed field of 64 bits if `wide`, else of 32.
    pub fn index(&mut self, value: isize, wide: bool) -> &mut Args {
        if wide { self.wide(value as usize) } else { self.narrow(value as usize) }
    }

    /// The `Divisor` of operands.cuh.
    pub fn divisor(&mut self, value: usize) -> &mut Args {
        let (multiplier, shift) = reciprocal(value);
        self.wide(value).narrow(multiplier).narrow(shift)
    }

    /// A struct that is aligned to 8 bytes, whose fields have been written already.
    pub fn nested(&mut self, fields: &Args) -> &mut Args {
        self.align(8).words.extend_from_slice(&fields.words);
        self.align(8)
    }

    pub fn tensor_map(&mut self, words: [u64; 16]) -> &mut Args {
        self.has_tensor_map = true;
        self.align(64).words.extend_from_slice(bytemuck::cast_slice(&words));
        self
    }
}

/// `n * multiplier >> shift` is `n / value` for any `n` below 2³¹.
fn reciprocal(value: usize) -> (usize, usize) {
    let value = value.min(1 << 31);
    let shift = 31 + value.next_power_of_two().ilog2() as usize;
    (if value.is_power_of_two() { 1 << 31 } else { (1 << shift) / value + 1 }, shift)
}

/// How many threads a launch has, and what they share.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: usize,
    pub layers: usize,
    pub threads: usize,
    pub shared_bytes: usize,
    pub cluster: usize,
}

impl Grid {
    pub fn new(blocks: usize, threads: usize) -> Grid {
        Grid { blocks, layers: 1, threads, shared_bytes: 0, cluster: 1 }
    }
}

/// A tensor of 16-bit elements, of rank 3 to 5, that TMA reads in swizzled lines of 32 or 64.
pub struct TensorMap<'a> {
    pub address: u64,
    /// Innermost first.
    pub lengths: &'a [usize],
    /// Of the outer axes, in elements.
    pub strides: &'a [usize],
    pub copies: Copies<'a>,
}

/// What one copy from a [`TensorMap`] takes.
pub enum Copies<'a> {
    /// A box with these lengths along the inner axes, and 1 along the others.
    Boxes(&'a [usize]),
    /// 64 channels of one pixel from each of `count` windows, which move along the axes between the first and last.
    Windows { count: usize, axes: &'a [WindowAxis] },
}

/// Where the corners of windows lie: from `lower` on, `stride` apart, up to `upper` beyond the last pixel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowAxis {
    pub lower: isize,
    pub upper: isize,
    pub stride: usize,
}

/// One launch, ready for the driver.
pub struct Launch<'a> {
    pub key: &'a Key,
    /// Renders the source, which is needed only if the key is new.
    pub program: &'a dyn Fn(&Gpu) -> Program,
    pub grid: Grid,
    pub args: &'a [u8],
}

/// What a plan may ask for while it enqueues its launches.
pub trait Queue {
    /// Where a buffer starts, which is on a multiple of 256.
    fn base(&self, buffer: usize) -> u64;

    /// A further buffer, which lasts until the plan's launches have run.
    fn scratch(&mut self, bytes: usize) -> Result<usize>;

    /// The address of a fresh `Report` (indices.cuh) on index arrays of these dtypes and bounds.
    fn index_report(&mut self, arrays: &[(DType, Bounds)]) -> Result<u64>;

    fn encode(&self, map: &TensorMap) -> Result<[u64; 16]>;

    /// Gets a launch's code ready, so that submitting it does not fail for want of memory.
    fn load(&mut self, _: Launch) -> Result<()> {
        Ok(())
    }

    fn submit(&mut self, launch: Launch) -> Result<()>;
}

impl dyn Queue + '_ {
    pub fn address(&self, buffer: usize, dtype: DType, offset: usize) -> u64 {
        self.base(buffer) + (offset * dtype.size()) as u64
    }

    /// Where a new [`scratch`](Queue::scratch) buffer starts.
    pub fn scratch_address(&mut self, bytes: usize) -> Result<u64> {
        self.scratch(bytes).map(|buffer| self.base(buffer))
    }

    /// Where the first element of a view lies.
    pub fn start_of(&self, view: &View) -> u64 {
        self.address(view.buffer, view.dtype, view.layout.offset)
    }

    pub fn launch<V: Variant>(&mut self, variant: &V, grid: Grid, args: &mut Args) -> Result<()> {
        self.pass(variant, grid, args, Self::submit)
    }

    /// Call it for a launch that follows a write in place: after that write, a failed kernel could not be run again.
    pub fn prepare<V: Variant>(&mut self, variant: &V, grid: Grid, args: &mut Args) -> Result<()> {
        self.pass(variant, grid, args, Self::load)
    }

    fn pass<V: Variant>(
        &mut self,
        variant: &V,
        grid: Grid,
        args: &mut Args,
        to: fn(&mut Self, Launch) -> Result<()>,
    ) -> Result<()> {
        let args: &[u8] = bytemuck::cast_slice(&args.align(if args.has_tensor_map { 64 } else { 8 }).words);
        if grid.blocks > i32::MAX as usize || args.len() > Args::LIMIT {
            let (blocks, bytes) = (grid.blocks, args.len());
            let reason = format!("{blocks} blocks with {bytes} bytes of arguments are too many for CUDA");
            return Err(Error::invalid(V::NAME, reason));
        }
        let key = Key::of((V::NAME, variant));
        let program = &|gpu: &Gpu| Program::new(V::NAME, V::HEADER, &variant.source(), args.len(), gpu);
        to(self, Launch { key: &key, program, grid, args })
    }
}

/// A queue that only shows each launch to `visit`, and counts the bytes of scratch memory.
pub struct DryRun<Visit> {
    pub visit: Visit,
    pub scratch: usize,
}

impl<Visit: FnMut(Launch)> Queue for DryRun<Visit> {
    fn base(&self, _: usize) -> u64 {
        0
    }

    fn scratch(&mut self, bytes: usize) -> Result<usize> {
        self.scratch += bytes;
        Ok(0)
    }

    fn index_report(&mut self, _: &[(DType, Bounds)]) -> Result<u64> {
        Ok(0)
    }

    fn encode(&self, _: &TensorMap) -> Result<[u64; 16]> {
        Ok([0; 16])
    }

    fn submit(&mut self, launch: Launch) -> Result<()> {
        (self.visit)(launch);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reciprocal_divides_exactly_up_to_the_limit() {
        let top = (1 << 31) - 1;
        for value in (1..2000).chain([65_537, (1 << 30) + 1, top - 1, top, top + 1, 5 << 31]) {
            let (multiplier, shift) = reciprocal(value);
            assert!(multiplier < 1 << 32);
            let last_multiple = top / value * value;
            for n in [0, value - 1, value, last_multiple.saturating_sub(1), last_multiple, top] {
                let n = n.min(top);
                assert_eq!((n * multiplier) >> shift, n / value, "{n} / {value}");
            }
        }
    }
}
