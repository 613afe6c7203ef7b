//! Vector instructions, behind values that prove that the processor has them.
//!
//! Loops whose lanes are independent are plain Rust, which the compiler vectorises inside [`Target::run`].
//! Those that keep vectors in registers or move lanes about are written once over [`Lanes`] or [`Simd`].

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod complex;
#[cfg(target_arch = "aarch64")]
mod neon;
mod plain;

pub use complex::Complex;
pub use plain::{Baseline, Plain, Portable};
use wootz_kernel::{bf16, f16};

use crate::Isa;
use crate::number::Number;

/// Proof that this processor has some instructions.
pub trait Target: Copy + Send + Sync + 'static {
    /// Whether a fused multiply-add is among them.
    const FUSED: bool;

    /// Compiles `body` with those instructions. Only what is inlined into it gets them, so mark the closure
    /// and what it calls `#[inline(always)]`.
    fn run<R>(self, body: impl FnOnce() -> R) -> R;

    /// `a · b + c`, by the quickest way.
    #[inline(always)]
    fn multiply_add<T: Number>(a: T, b: T, c: T) -> T {
        if Self::FUSED { a.fused(b, c) } else { a.times(b).plus(c) }
    }
}

/// Vectors of one type of number: all that the microkernel needs.
pub trait Lanes: Target {
    /// What a lane holds.
    type Element: Number;
    /// A register.
    type Vector: Copy;
    /// Lanes in a vector; a power of two, at most [`MAX_LANES`].
    const LANES: usize;
    /// The rows of the largest tile whose sums fit in registers.
    const TILE_ROWS: usize;
    /// The vectors in a row of that tile.
    const TILE_VECTORS: usize;
    /// The steps of a microkernel that share the counting of one turn of its loop.
    const UNROLLED: usize = 1;

    /// `value` in every lane.
    fn splat(self, value: Self::Element) -> Self::Vector;

    /// The first elements of `from`, and zeros if there are too few.
    fn load(self, from: &[Self::Element]) -> Self::Vector;

    /// Writes the first lanes, as many as fit.
    fn store(self, vector: Self::Vector, into: &mut [Self::Element]);

    /// Writes a whole vector past the caches, if there is a way to, which saves reading the line that it replaces.
    ///
    /// # Safety
    ///
    /// `into` is aligned to its size, and nothing uses it until this thread has called [`fence_streams`].
    #[inline(always)]
    unsafe fn stream(self, vector: Self::Vector, into: &mut [Self::Element]) {
        self.store(vector, into);
    }

    /// `a + b`.
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `a · b + c`.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;

    /// As [`store`](Self::store); or adds `vector` to what is there, which is otherwise never read.
    #[inline(always)]
    fn write(self, vector: Self::Vector, into: &mut [Self::Element], accumulate: bool) {
        self.store(if accumulate { self.add(self.load(into), vector) } else { vector }, into);
    }
}

/// The most lanes that any vector has.
pub const MAX_LANES: usize = 16;

/// An instruction set's vectors of `float32`, of four lanes or more.
pub trait Simd: Lanes<Element = f32> {
    /// As [`Lanes::load`], widening.
    fn load_f16(self, from: &[f16]) -> Self::Vector;

    /// As [`Lanes::load`], widening.
    fn load_bf16(self, from: &[bf16]) -> Self::Vector;

    /// As [`Lanes::store`], rounding to nearest even.
    fn store_f16(self, vector: Self::Vector, into: &mut [f16]);

    /// `a₀ b₀ a₁ b₁ …`, in two vectors. Transposing and summing across lanes are built on it.
    fn interleave(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// The lanes of `vector` in another order. Each index is below [`LANES`](Lanes::LANES).
    fn permute(self, vector: Self::Vector, order: &[u32; MAX_LANES]) -> Self::Vector;

    /// A lane for each of the first bytes, of which there are enough. Its bits are the byte's, as an integer.
    fn load_bytes(self, from: &[u8]) -> Self::Vector;

    /// Takes each lane as unsigned integers of `BITS`, the lowest first, and converts the one at `index`.
    fn field<const BITS: usize>(self, words: Self::Vector, index: usize) -> Self::Vector;

    /// Each lane takes the `bits`, at most 8, that start at its entry of `starts` and end within `bytes`, as an integer.
    fn load_bits(self, bytes: &[u8; 16], starts: &[u32], bits: u32) -> Self::Vector;

    /// Calls `step` on each whole vector of two slices of one length, and then on what is left.
    #[inline(always)]
    fn transfer<T, U>(self, from: &[T], into: &mut [U], step: impl Fn(&[T], &mut [U])) {
        let whole = from.len() - from.len() % Self::LANES;
        let ((from, from_rest), (into, into_rest)) = (from.split_at(whole), into.split_at_mut(whole));
        for (from, into) in from.chunks_exact(Self::LANES).zip(into.chunks_exact_mut(Self::LANES)) {
            step(&from[..Self::LANES], &mut into[..Self::LANES]);
        }
        if !from_rest.is_empty() {
            step(from_rest, into_rest);
        }
    }
}

/// A type that is computed on as `float32`.
pub trait Widen: bytemuck::Pod {
    /// The same number.
    fn widen(self) -> f32;

    /// As [`Lanes::load`].
    fn load<S: Simd>(simd: S, from: &[Self]) -> S::Vector;
}

macro_rules! widen {
    ($type:ty, $load:ident, $widen:expr) => {
        impl Widen for $type {
            #[inline(always)]
            fn widen(self) -> f32 {
                $widen(self)
            }

            #[inline(always)]
            fn load<S: Simd>(simd: S, from: &[Self]) -> S::Vector {
                simd.$load(from)
            }
        }
    };
}

widen!(f32, load, std::convert::identity);
widen!(f16, load_f16, f16::to_f32);
widen!(bf16, load_bf16, |x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16));

/// The first `N` elements of `from`, and zeros if there are too few.
#[inline(always)]
fn padded<T: Copy + Default, const N: usize>(from: &[T]) -> [T; N] {
    from.first_chunk().copied().unwrap_or_else(|| {
        let mut lanes = [T::default(); N];
        lanes[..from.len()].copy_from_slice(from);
        lanes
    })
}

/// For [`Simd::load_bits`]: the shuffle that brings each lane the two bytes around its start, and the shift after that.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn bytes_and_shifts<const N: usize>(starts: &[u32]) -> [[u32; N]; 2] {
    let starts: [u32; N] = padded(starts);
    [starts.map(|start| start / 8 * 0x0101 + 0x0100), starts.map(|start| start % 8)]
}

/// Writes the first lanes, as many as fit.
#[inline(always)]
fn store_first<T: Copy, const N: usize>(lanes: [T; N], into: &mut [T]) {
    match into.first_chunk_mut() {
        Some(whole) => *whole = lanes,
        None => into.copy_from_slice(&lanes[..into.len()]),
    }
}

/// Asks for the cache line at `address`, which need not be valid, to be brought to cache level 1 or 2.
#[inline(always)]
pub fn prefetch<const LEVEL: u8>(address: *const u8) {
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if LEVEL == 1 {
            _mm_prefetch::<_MM_HINT_T0>(address.cast())
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address.cast())
        }
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl{}keep, [{}]", const LEVEL, in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// Orders this thread's calls of [`Lanes::stream`] before whatever it does next.
pub fn fence_streams() {
    // SAFETY: every x86-64 processor has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// The instruction set that was chosen at run time.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each variant is documented on its type")]
pub enum AnySimd {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512, Option<avx512::Bf16Pairs<false>>),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
    Portable,
}

impl AnySimd {
    /// The proof of `isa`, if this processor has it.
    pub fn detect(isa: Isa) -> Option<AnySimd> {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 => {
                Some(Self::Avx512(avx512::Avx512::detect()?, Some(avx512::Bf16Pairs::detect()?)))
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Some(Self::Avx512(avx512::Avx512::detect()?, None)),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => neon::Neon::detect().map(Self::Neon),
            Isa::Portable => Some(Self::Portable),
            _ => None,
        }
    }
}

/// Evaluates `$body`, which is compiled once for each instruction set, with `$simd` as the one in use.
macro_rules! with_simd {
    ($any:expr, $simd:ident => $body:expr) => {
        match $any {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::AnySimd::Avx512($simd, _) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::AnySimd::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::AnySimd::Neon($simd) => $body,
            $crate::simd::AnySimd::Portable => {
                let $simd = $crate::simd::Portable::new($crate::simd::Baseline);
                $body
            }
        }
    };
}
pub(crate) use with_simd;
