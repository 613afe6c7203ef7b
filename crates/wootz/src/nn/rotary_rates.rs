//! How far each pair of a rotary embedding turns from one position to the next.
//!
//! A rate is a fraction of a turn in units of 2⁻⁶⁴. Its product with a position wraps, which drops the whole turns
//! and nothing else. So a late position is as exact as an early one, on a device without `float64` too.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::f64::consts::TAU;
use std::sync::Arc;

use crate::graph::lock;
use crate::storage::Storage;
use crate::{Array, DType, Device, Operand, Result};

const WHOLE_TURN: f64 = (1u128 << 64) as f64;

/// Enough for a deep model in which each layer has divisors of its own.
const REMEMBERED: usize = 256;
const MOST_BYTES_HELD: usize = 1 << 16;

thread_local! {
    /// Every layer asks again at every token. This saves each an upload or a kernel.
    static RECENT: RefCell<VecDeque<(Request, Rates)>> = const { RefCell::new(VecDeque::new()) };
}

/// A pair turns by its position over its divisor, in radians.
#[derive(Clone, Debug)]
pub(super) enum Divisors {
    PowersOf(f64),
    Listed(Arc<[f64]>),
    Given(Array),
}

impl Divisors {
    /// Whether remembering them keeps no graph or large buffer alive, and no other library can have written them.
    pub(super) fn are_settled(&self) -> bool {
        let Self::Given(given) = self else { return true };
        let is_settled =
            |storage: &Storage| !storage.was_ever_shared() && storage.size(&lock()) <= MOST_BYTES_HELD;
        !given.is_traced() && given.stored().is_some_and(|stored| is_settled(&stored.storage))
    }
}

/// Arrays are equal only to themselves, as their values may not be known.
impl PartialEq for Divisors {
    fn eq(&self, other: &Divisors) -> bool {
        match (self, other) {
            (Self::PowersOf(a), Self::PowersOf(b)) => a == b,
            (Self::Listed(a), Self::Listed(b)) => a == b,
            (Self::Given(a), Self::Given(b)) => a.address() == b.address(),
            _ => false,
        }
    }
}

/// All that the rates depend on.
#[derive(PartialEq)]
pub(super) struct Request {
    pub(super) divisors: Divisors,
    pub(super) pairs: usize,
    pub(super) scale: f64,
    /// That of the angles.
    pub(super) dtype: DType,
    pub(super) device: Device,
}

#[derive(Clone)]
pub(super) struct Rates {
    /// A `uint64` for each pair.
    pub(super) steps: Array,
    /// The radians in one of their units; or NaN, which an integer cannot hold, where a rate is not finite.
    pub(super) unit: Operand,
}

impl Request {
    pub(super) fn rates(self) -> Result<Rates> {
        if let Divisors::Given(divisors) = &self.divisors
            && !self.divisors.are_settled()
        {
            return self.on_device(divisors);
        }
        let earlier = |recent: &VecDeque<(Request, Rates)>| {
            recent.iter().find(|(request, _)| *request == self).map(|(_, rates)| rates.clone())
        };
        if let Some(rates) = RECENT.with_borrow(earlier) {
            return Ok(rates);
        }
        let rates = match &self.divisors {
            Divisors::PowersOf(base) => {
                self.on_host((0..self.pairs).map(|pair| base.powf(pair as f64 / self.pairs as f64)))?
            }
            Divisors::Listed(divisors) => self.on_host(divisors.iter().copied())?,
            Divisors::Given(divisors) => self.on_device(divisors)?,
        };
        RECENT.with_borrow_mut(|recent| {
            recent.truncate(REMEMBERED - 1);
            recent.push_front((self, rates.clone()));
        });
        Ok(rates)
    }

    fn on_host(&self, divisors: impl Iterator<Item = f64>) -> Result<Rates> {
        let mut unit = TAU / WHOLE_TURN;
        let steps = Array::from_writer::<crate::Error>(&[self.pairs], DType::U64, |bytes| {
            for (step, divisor) in bytes.chunks_exact_mut(size_of::<u64>()).zip(divisors) {
                let turns = self.scale / TAU / divisor;
                unit += turns * 0.0;
                step.copy_from_slice(&((turns.fract() * WHOLE_TURN) as i128 as u64).to_ne_bytes());
            }
            Ok(())
        })?;
        Ok(Rates { steps, unit: unit.into() })
    }

    /// Divides to twice the precision of a float: the quotient of the remainder follows the first quotient.
    fn on_device(&self, divisors: &Array) -> Result<Rates> {
        let dtype = if divisors.dtype() == DType::F64 { DType::F64 } else { self.dtype };
        let (divisors, dividend) = (divisors.stop_gradient()?.astype(dtype)?, self.scale / TAU);
        let rounded = crate::Scalar::from(dividend).cast(dtype).real();
        let first = rounded / &divisors;
        let (product, error) = exact_product(&first, &divisors);
        let second = (rounded - product - error + (dividend - rounded)) / &divisors;
        // An infinite divisor makes the second NaN, which this turns into the right step, 0.
        let step =
            |turns: &Array| ((turns - turns.round()?) * WHOLE_TURN).astype(DType::I64)?.astype(DType::U64);
        let unit = (&first * 0.0 + TAU / WHOLE_TURN).astype(self.dtype)?;
        Ok(Rates { steps: step(&first)? + step(&second)?, unit: unit.into() })
    }
}

/// The rounded product and what it lacks, by Dekker's method: the products of half the digits are exact.
fn exact_product(x: &Array, y: &Array) -> (Array, Array) {
    let digits = if x.dtype() == DType::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
    let [(x_high, x_low), (y_high, y_low)] = [x, y].map(|whole| {
        let shifted = whole * ((1i32 << digits.div_ceil(2)) + 1);
        let high = &shifted - (&shifted - whole);
        (high.clone(), whole - high)
    });
    let product = x * y;
    let error = &x_high * &y_high - &product + x_high * &y_low + &x_low * y_high + x_low * y_low;
    (product, error)
}
