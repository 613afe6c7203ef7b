//! Rows of codes as little-endian streams of bits.
//!
//! A *pack* is a run of codes that one integer holds: a word if the width divides 32, else eight codes, which fill as
//! many bytes as each has bits. Unpacked codes have the shape `[.., groups, packs, codes]`, over which both a pack and
//! a scale are broadcast, so whatever is computed from them is one kernel.

use super::Quantization;
use crate::ops::positions;
use crate::{Array, DType, Index, Result};

fn fills_words(format: Quantization) -> bool {
    format.bits.is_power_of_two()
}

fn codes_per_pack(format: Quantization) -> usize {
    if fills_words(format) { 32 / format.bits } else { 8 }
}

/// Where each code of a pack starts.
fn shifts(format: Quantization, dtype: DType) -> Result<Array> {
    positions(&[codes_per_pack(format), format.bits])?.index((.., 0))?.astype(dtype)
}

/// `[.., columns]` as `[.., groups, packs, codes]`.
pub(super) fn grouped(rows: &Array, format: Quantization) -> Result<Array> {
    let (size, each) = (format.group_size, codes_per_pack(format));
    rows.unflatten(-1, &[rows.dim(-1)? / size, size / each, each])
}

/// A number for each group, ready to be broadcast over its codes.
pub(super) fn per_group(numbers: &Array) -> Result<Array> {
    numbers.expand_dims([-2, -1])
}

/// Rows of words, from [`grouped`] whole numbers of any dtype.
pub(super) fn pack(codes: &Array, format: Quantization) -> Result<Array> {
    let dtype = if fills_words(format) { DType::U32 } else { DType::U64 };
    let packs = codes.astype(DType::U32)?.astype(dtype)?.left_shift(shifts(format, dtype)?)?.sum(-1)?;
    if fills_words(format) {
        return packs.flatten(-2, -1);
    }
    let bytes = packs.expand_dims(-1)?.view(DType::U8)?.index((Index::Ellipsis, ..format.bits as isize))?;
    bytes.flatten(-3, -1)?.view(DType::U32)
}

/// The [`grouped`] codes in rows of words, as `uint32`.
pub(super) fn unpack(words: &Array, format: Quantization) -> Result<Array> {
    let groups = words.dim(-1)? * 32 / (format.bits * format.group_size);
    let in_group = format.group_size / codes_per_pack(format);
    let packs = if fills_words(format) {
        words.unflatten(-1, &[groups, in_group, 1])?
    } else {
        let bytes = words.view(DType::U8)?.unflatten(-1, &[groups, in_group, format.bits])?;
        let byte = |place: isize| bytes.index((Index::Ellipsis, place..place + 1))?.astype(DType::U64);
        (1..format.bits as isize)
            .try_fold(byte(0)?, |pack, place| pack.bitwise_or(byte(place)?.left_shift(8 * place as i32)?))?
    };
    packs.right_shift(shifts(format, packs.dtype())?)?.astype(DType::U32)?.bitwise_and((1 << format.bits) - 1)
}
