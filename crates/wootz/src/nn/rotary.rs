//! Rotary position embedding.

use std::cell::Cell;

use super::rotary_rates::{Divisors, Rates, Request};
use crate::ops::limits::{MOST_STEPS, check_count};
use crate::ops::positions;
use crate::{Array, DType, Device, Error, Operand, Result, Scalar, Shape, concatenate};

const OP: &str = "rope";

/// The most sines that a thread keeps for its next call.
const MOST_KEPT: usize = 1 << 14;

/// Turns pairs of features, each by its token's position over a divisor of its own.
///
/// It keeps no table of all positions. Angles are reduced in 64-bit integers, so a late position is as exact as
/// an early one.
///
/// ```
/// # use wootz::{nn::Rotary, *};
/// let x = Array::from_slice(&[1.0f32, 0.0], &[1, 2])?; // one token
/// let turned = Rotary::new(2, 10_000.0)?.forward(&x, 3)?.to_vec::<f32>()?;
/// assert!((turned[0] - 3f32.cos()).abs() < 1e-6 && (turned[1] - 3f32.sin()).abs() < 1e-6);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Rotary {
    pairs: usize,
    divisors: Divisors,
    /// Whether pair `i` is features `2i` and `2i + 1`. By default it is `i` and `i + features / 2`.
    pub interleaved: bool,
    /// The factor of positions; by default 1.
    pub scale: f64,
}

/// The settings, the first position, the tokens, the dtype and the device.
type Question = (Rotary, Scalar, usize, DType, Device);

fn wrong_shape(tokens: usize, features: usize, x: &Array) -> Error {
    Error::invalid(OP, format!("needs shape (.., {tokens}, {features} or more), not {}", x.spec().shape))
}

impl Rotary {
    /// For the first `features`, an even number. The divisors rise geometrically from 1 towards `base`.
    pub fn new(features: usize, base: f64) -> Result<Rotary> {
        if features == 0 || !features.is_multiple_of(2) {
            return Err(Error::invalid(
                OP,
                format!("needs a positive, even number of features, not {features}"),
            ));
        }
        check_count(OP, "features", features, MOST_STEPS)?;
        Ok(Rotary { pairs: features / 2, divisors: Divisors::PowersOf(base), interleaved: false, scale: 1.0 })
    }

    /// For the first `features`, with a vector of one divisor for each pair.
    pub fn with_divisors(features: usize, divisors: &Array) -> Result<Rotary> {
        let rotary = Rotary { divisors: Divisors::Given(divisors.clone()), ..Rotary::new(features, 1.0)? };
        if divisors.shape() != [rotary.pairs] {
            let (pairs, found) = (rotary.pairs, Shape::from(divisors.shape()));
            return Err(Error::invalid(
                OP,
                format!("needs a frequency for each of {pairs} pairs, not shape {found}"),
            ));
        }
        Ok(rotary)
    }

    /// For twice as many features as there are `divisors`. They keep all their digits, on any device.
    pub fn from_divisors(divisors: &[f64]) -> Result<Rotary> {
        Ok(Rotary { divisors: Divisors::Listed(divisors.into()), ..Rotary::new(2 * divisors.len(), 1.0)? })
    }

    /// Turns `[.., tokens, features]`, whose first token is at `offset`: see [`at`](Self::at).
    pub fn forward(&self, x: &Array, offset: impl Into<Operand>) -> Result<Array> {
        let (tokens, dtype) = (x.shape()[x.axis(OP, -2)?], x.dtype());
        // Before any table of that size is made.
        if x.shape()[x.ndim() - 1] / 2 < self.pairs {
            return Err(wrong_shape(tokens, 2 * self.pairs, x));
        }
        match offset.into() {
            Operand::Scalar(offset) if self.divisors.are_settled() => self.shared(offset, tokens, dtype),
            offset => self.at(offset, tokens, dtype),
        }?
        .forward(x)
    }

    /// As [`at`](Self::at), but it gives the thread's last turns again if they fit. Every layer of a decoder asks
    /// for the same ones twice, and their graph is as large as the layer's own.
    fn shared(&self, offset: Scalar, tokens: usize, dtype: DType) -> Result<Turns> {
        thread_local!(static LAST: Cell<Option<(Question, Turns)>> = const { Cell::new(None) });
        let question = (self.clone(), offset, tokens, dtype, Device::current());
        let turns = match LAST.take() {
            Some((asked, turns)) if asked == question => turns,
            _ => self.at(Operand::Scalar(offset), tokens, dtype)?,
        };
        LAST.set((turns.table.size() <= MOST_KEPT).then(|| (question, turns.clone())));
        Ok(turns)
    }

    /// The turns of some tokens, for all the arrays of `dtype` that share them.
    ///
    /// `offset` is the first token's position: an integer, or a vector with one for each sequence of a batch.
    pub fn at(&self, offset: impl Into<Operand>, tokens: usize, dtype: DType) -> Result<Turns> {
        let offset = offset.into();
        if !dtype.is_float() {
            return Err(Error::DType { op: OP, found: dtype, needed: "real floating-point numbers" });
        } else if !offset.dtype().is_integer() {
            return Err(Error::DType { op: OP, found: offset.dtype(), needed: "an integer offset" });
        } else if offset.shape().len() > 1 {
            let found = Shape::from(offset.shape());
            return Err(Error::invalid(OP, format!("an offset has at most one axis, not shape {found}")));
        }
        let (pairs, sequences) = (self.pairs, offset.shape().iter().product());
        let [features, each_pair, each_member] = match self.interleaved {
            true => [[pairs, 2], [pairs, 1], [1, 2]],
            false => [[2, pairs], [1, pairs], [2, 1]],
        };
        // No op fuses through a broadcast, so everything is broadcast first, to make the table one kernel.
        let shape = Shape::from([sequences, tokens, 2]).followed_by(&features);
        let spread = |x: Array| x.broadcast_to(&shape);
        let of_pairs = |x: &Array| spread(x.reshape(&each_pair)?);
        let count = |along: &[usize]| spread(positions(along)?);
        let (divisors, wide) = (self.divisors.clone(), dtype.widened());
        let Rates { steps, unit } =
            Request { divisors, pairs, scale: self.scale, dtype: wide, device: Device::current() }.rates()?;
        let unit = match unit {
            Operand::Array(units) => of_pairs(&units)?.into(),
            number => number,
        };
        let offset = match offset {
            Operand::Array(offsets) => {
                spread(offsets.reshape(&[sequences, 1, 1, 1, 1])?)?.astype(DType::I64)?.into()
            }
            number => number,
        };
        // The first of a pair gets the opposite angle, and a cosine is the sine of a quarter turn more.
        let signed = (count(&[tokens, 1, 1, 1])?.add(offset)?) * (count(&each_member)? * 2i32 - 1i32);
        let quarters = count(&[2, 1, 1])?.astype(DType::U64)? << 62i32;
        let phases = signed.astype(DType::U64)? * of_pairs(&steps)? + quarters;
        let mut angles = phases.astype(DType::I64)?.astype(wide)?.mul(unit)?;
        if let Divisors::Given(divisors) = &self.divisors
            && divisors.is_traced()
        {
            // Integers have no derivative, so it comes with a term whose value is zero.
            let rate = |divisors: &Array| Ok::<_, Error>(self.scale / of_pairs(divisors)?.astype(wide)?);
            angles = angles + signed.astype(wide)? * (rate(divisors)? - rate(&divisors.stop_gradient()?)?);
        }
        Ok(Turns { table: angles.sin()?.astype(dtype)?, member_axis: if self.interleaved { -1 } else { -2 } })
    }
}

/// The sines and cosines of a [`Rotary`] at some positions.
#[derive(Clone, Debug)]
pub struct Turns {
    /// `[sequences, tokens, sine and cosine]`, and then the features along two axes.
    table: Array,
    /// Which of those tells the two of a pair apart.
    member_axis: isize,
}

impl Turns {
    /// Turns `[.., tokens, features]` in one kernel. Further features are copied.
    pub fn forward(&self, x: &Array) -> Result<Array> {
        let (table, found) = (self.table.shape(), &x.spec().shape);
        let (sequences, tokens, features) = (table[0], table[1], table[3] * table[4]);
        let (outer, width) = match x.shape() {
            [outer @ .., length, width] if *length == tokens && *width >= features => (outer, *width),
            _ => return Err(wrong_shape(tokens, features, x)),
        };
        if sequences != 1 && outer.first() != Some(&sequences) {
            return Err(Error::invalid(
                OP,
                format!("{sequences} offsets do not fit the batch of shape {found}"),
            ));
        }
        let batch: Shape = (0..outer.len()).map(|axis| if axis == 0 { sequences } else { 1 }).collect();
        let shape = batch.followed_by(&[tokens, table[3], table[4]]);
        let [sin, cos] = [0, 1].map(|kind| self.table.narrow(2, kind..kind + 1)?.reshape(&shape));
        // With the two of a pair along an axis of their own, swapping them is a view.
        let pairs = x.narrow(-1, ..features)?.unflatten(-1, &table[3..])?;
        let turned = (pairs.mul(cos?)? + pairs.flip(self.member_axis)?.mul(sin?)?).flatten(-2, -1)?;
        if width == features { Ok(turned) } else { concatenate(&[turned, x.narrow(-1, features..)?], -1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explain;

    #[test]
    fn each_pair_turns_by_its_own_angle_however_late() -> Result<()> {
        let values: Vec<f32> = (0..24u8).map(f32::from).collect();
        for offset in [6, 2_000_000_000] {
            let turned = Rotary::new(4, 100.0)?.forward(&Array::from_slice(&values, &[2, 3, 4])?, offset)?;
            assert_eq!(explain(&turned)?.kernels.len(), 2);
            for (row, (x, y)) in values.chunks(4).zip(turned.to_vec::<f32>()?.chunks(4)).enumerate() {
                for (i, divisor) in [1.0, 10.0].into_iter().enumerate() {
                    let (sin, cos) = (f64::from(offset + row as i32 % 3) / divisor).sin_cos();
                    let (sin, cos) = (sin as f32, cos as f32);
                    assert!((y[i] - (x[i] * cos - x[i + 2] * sin)).abs() < 2e-5);
                    assert!((y[i + 2] - (x[i + 2] * cos + x[i] * sin)).abs() < 2e-5);
                }
            }
        }
        Ok(())
    }

    #[test]
    fn calls_share_their_turns_only_where_those_are_the_same() -> Result<()> {
        let x = Array::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[1, 4])?;
        let rotary = Rotary::new(4, 100.0)?;
        assert_eq!(explain(&vec![rotary.forward(&x, 5)?, rotary.forward(&x, 5)?])?.kernels.len(), 3);
        let given = |first: f32| Rotary::with_divisors(4, &Array::from_slice(&[first, 3.0], &[2])?);
        let others = [
            Rotary::new(4, 10.0)?,
            Rotary { scale: 0.5, ..rotary.clone() },
            Rotary { interleaved: true, ..rotary.clone() },
            given(1.0)?,
            given(2.0)?,
        ];
        for first in others.iter().chain([&rotary]) {
            for (second, offset) in others.iter().zip([5; 5]).chain([(first, 6)]) {
                first.forward(&x, 5)?;
                let fresh = second.at(offset, 1, DType::F32)?.forward(&x)?;
                assert_eq!(second.forward(&x, offset)?.to_vec::<f32>()?, fresh.to_vec::<f32>()?);
            }
        }
        Ok(())
    }

    #[test]
    fn one_position_does_not_broadcast_over_several() -> Result<()> {
        let turns = Rotary::new(4, 100.0)?.at(0, 1, DType::F32)?;
        assert!(turns.forward(&crate::ones(&[3, 4], DType::F32)?).is_err());
        Ok(())
    }
}
