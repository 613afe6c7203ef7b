//! Printing arrays as MLX does.

use std::fmt::{self, Write};

use crate::{Array, DType, HostView, Result, Scalar};

/// Of an axis longer than twice this, only this many entries at each end are shown.
const EDGE: usize = 3;
/// Many short axes elide nothing. Where the elements might take more characters than this, only the shape is shown.
const LONGEST_TEXT: f64 = 1e8;

impl Array {
    /// Evaluates the array and prints it, as `array([1, 2], dtype=int32)`.
    ///
    /// Floats get `decimals` digits after the point, or by default six significant digits.
    pub fn to_text(&self, decimals: Option<u16>) -> Result<String> {
        let (mut text, view) = (String::from("array("), self.host_view()?);
        let lengths = self.shape().iter().take_while(|&&length| length > 0);
        let shown: f64 = lengths.map(|&length| length.min(2 * EDGE) as f64).product();
        let each = "array([".len() + self.ndim() + usize::from(decimals.unwrap_or(6));
        if shown * each as f64 > LONGEST_TEXT {
            text += &format!("[...], shape={}", self.spec().shape);
        } else {
            write_block(&mut text, &view, self.shape(), 0, "array([".len(), decimals);
        }
        Ok(text + ", dtype=" + self.dtype().name() + ")")
    }
}

/// Writes the block of `shape` whose first element is at `position`.
fn write_block(
    text: &mut String,
    view: &HostView,
    shape: &[usize],
    position: usize,
    indent: usize,
    decimals: Option<u16>,
) {
    let Some((&length, inner)) = shape.split_first() else {
        return write_scalar(text, view.get(position), decimals);
    };
    let separator = if inner.is_empty() { ", ".into() } else { format!(",\n{:indent$}", "") };
    let shown = (0..length.min(EDGE)).chain(length.saturating_sub(EDGE).max(EDGE)..length);
    text.push('[');
    for index in shown {
        if index > 0 {
            text.push_str(&separator);
        }
        if length > 2 * EDGE && index == length - EDGE {
            text.extend(["...", &separator]);
        }
        write_block(
            text,
            view,
            inner,
            position + index * inner.iter().product::<usize>(),
            indent + 1,
            decimals,
        );
    }
    text.push(']');
}

fn write_scalar(text: &mut String, value: Scalar, decimals: Option<u16>) {
    let digits = |value: f64| match decimals {
        Some(decimals) => format!("{value:.*}", decimals.into()).to_lowercase(),
        None => six_digits(value),
    };
    let written = match value {
        Scalar::Bool(value) => text.write_str(if value { "True" } else { "False" }),
        Scalar::Int(value) => write!(text, "{value}"),
        Scalar::Float(value) => text.write_str(&digits(value)),
        Scalar::Complex(re, im) => {
            write!(text, "{}{}{}j", digits(re), if im < 0.0 { '-' } else { '+' }, digits(im.abs()))
        }
    };
    written.expect("a string takes any text");
}

/// C's `%g`.
fn six_digits(value: f64) -> String {
    let scientific = format!("{value:.5e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific.to_lowercase() };
    let exponent: i32 = exponent.parse().expect("Rust prints an exponent as an integer");
    let trimmed = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    match exponent {
        -4..6 => trimmed(&format!("{value:.*}", (5 - exponent) as usize)),
        _ => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

/// Evaluates the array. If that fails, the error is shown in place of the elements. `{:.2}` sets the decimals.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_text(f.precision().and_then(|decimals| decimals.try_into().ok())) {
            Ok(text) => f.write_str(&text),
            Err(error) => write!(f, "array(<{error}>, dtype={})", DType::name(self.dtype())),
        }
    }
}

/// Evaluates nothing.
impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({}, {})", self.spec().shape, self.dtype())
    }
}

#[cfg(test)]
mod tests {
    use crate::*;

    #[test]
    fn long_axes_are_elided_and_floats_have_six_digits() -> Result<()> {
        let a = Array::from_slice(&[1.0f32, 0.5, 1e-7, 1234567.0, f32::NAN, -f32::INFINITY], &[2, 3])?;
        assert_eq!(
            a.to_string(),
            "array([[1, 0.5, 1e-07],\n       [1.23457e+06, nan, -inf]], dtype=float32)"
        );
        assert_eq!(
            arange(0, 100, 1, DType::I32)?.to_string(),
            "array([0, 1, 2, ..., 97, 98, 99], dtype=int32)"
        );
        Ok(())
    }
}
