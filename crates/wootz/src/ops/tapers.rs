//! The window functions of signal processing, as `float32` vectors.

use std::f64::consts::PI;

use super::creation::positions;
use crate::{Array, DType, Result, ones};

/// Bartlett's window: a triangle.
///
/// ```
/// # use wootz::*;
/// assert_eq!(bartlett(5)?.to_vec::<f32>()?, [0.0, 0.5, 1.0, 0.5, 0.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn bartlett(length: usize) -> Result<Array> {
    taper(length, Ok)
}

/// Hann's window: `0.5 - 0.5 cos θ`, over a whole turn.
///
/// ```
/// # use wootz::*;
/// assert_eq!(hanning(3)?.to_vec::<f32>()?, [0.0, 1.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn hanning(length: usize) -> Result<Array> {
    taper(length, raised_cosine)
}

/// Hamming's window: `0.54 - 0.46 cos θ`, over a whole turn.
///
/// ```
/// # use wootz::*;
/// assert_eq!(hamming(3)?.to_vec::<f32>()?, [0.08, 1.0, 0.08]);
/// # Ok::<(), Error>(())
/// ```
pub fn hamming(length: usize) -> Result<Array> {
    taper(length, |height| Ok(raised_cosine(height)? * 0.92 + 0.08))
}

/// Blackman's window: `0.42 - 0.5 cos θ + 0.08 cos 2θ`, over a whole turn.
///
/// ```
/// # use wootz::*;
/// assert_eq!(blackman(3)?.to_vec::<f32>()?, [0.0, 1.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn blackman(length: usize) -> Result<Array> {
    taper(length, |height| raised_cosine(height).map(|hann| (&hann * 0.64 + 0.36) * hann))
}

/// `0.5 - 0.5 cos(π · height)`, in a form that cancels nothing near the ends.
fn raised_cosine(height: Array) -> Result<Array> {
    (height * (PI / 2.0)).sin()?.square()
}

/// A function of a triangle that rises from 0 to 1 and falls again, so the window is exactly symmetric.
fn taper(length: usize, of_height: fn(Array) -> Result<Array>) -> Result<Array> {
    if length <= 1 {
        return ones(&[length], DType::F32);
    }
    let (place, last) = (positions(&[length])?, length as i64 - 1);
    let from_an_end = place.minimum(place.negative()? + last)?;
    of_height(from_an_end.astype(DType::F32)? / (last as f64 / 2.0))
}
