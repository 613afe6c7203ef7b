// What the transcendental functions are made of.
// Numerics: each function is within 4 ε whether or not the driver fuses `fma`. Every step is `kept`, so a function is
//           compiled to the same roundings wherever it stands.

const LN_2 = 0.6931472f;
const LOG2_E = 1.442695f;
const HALF_PI = 1.5707964f;

fn mad(x: f32, y: f32, z: f32) -> f32 { return kept(fma(x, y, z)); }

// Further steps of Horner's rule from `sum`, with the coefficient of the highest power first.
fn horner2(x: f32, sum: f32, c: vec2<f32>) -> f32 { return mad(mad(sum, x, c.x), x, c.y); }
fn horner4(x: f32, sum: f32, c: vec4<f32>) -> f32 { return horner2(x, horner2(x, sum, c.xy), c.zw); }

// `x / y` within ε, for ordinary numbers. It is far cheaper than `div_float32`.
fn ratio(x: f32, y: f32) -> f32 {
  let inverse = kept(1.0 / y);
  let estimate = kept(x * inverse);
  return mad(mad(-estimate, y, x), inverse, estimate);
}

fn is_smaller(x: f32, y: f32) -> bool { return magnitude_bits(x) < magnitude_bits(y); }

// `x`, or the bound with its sign if it is larger or NaN.
fn limited(x: f32, bound: f32) -> f32 { return select(times_sign(bound, x), x, is_smaller(x, bound)); }

fn unless_nan(x: f32, value: f32) -> f32 { return kept(select(value, x, is_nan(x))); }

// An odd function whose series starts with `x`, given its size.
fn odd_function(x: f32, size: f32) -> f32 { return unless_nan(x, select(with_sign(size, x), x, is_smaller(x, 0x1p-12f))); }
