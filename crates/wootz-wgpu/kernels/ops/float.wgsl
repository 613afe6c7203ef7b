// The plain operations on float32, in which the half types compute too.
// Numerics: every rounding is `kept`, so that none is contracted or regrouped with its neighbours. Signs and order are
//           read from the bits, which no compiler second-guesses and no hardware flushes.

const SIGN_BIT = 0x80000000u;

fn is_negative_float(x: f32) -> bool { return bitcast<i32>(x) < 0; }
fn is_zero_float(x: f32) -> bool { return magnitude_bits(x) == 0u; }
fn is_unordered(x: f32, y: f32) -> bool { return max(magnitude_bits(x), magnitude_bits(y)) > 0x7f800000u; }

// `x`, negated if `y` is negative.
fn times_sign(x: f32, y: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ (bitcast<u32>(y) & SIGN_BIT)); }
fn with_sign(x: f32, y: f32) -> f32 { return times_sign(abs_float32(x), y); }

// Integers in the order of the numbers, with both zeros at 0.
fn float_rank(x: f32) -> i32 { return select(bitcast<i32>(x), -i32(magnitude_bits(x)), is_negative_float(x)); }

fn neg_float32(x: f32) -> f32 { return kept(times_sign(x, -1.0)); }
fn abs_float32(x: f32) -> f32 { return kept(bitcast<f32>(magnitude_bits(x))); }
fn sign_float32(x: f32) -> f32 { return kept(select(times_sign(1.0, x), x, is_nan(x) || is_zero_float(x))); }

// `whole` is `x` rounded, unless `x` is too large to have a fraction.
fn rounded_to(whole: f32, x: f32) -> f32 { return select(x, with_sign(whole, x), magnitude_bits(x) < 0x4b000000u); }
fn floor_float32(x: f32) -> f32 { return rounded_to(floor(x), x); }
fn ceil_float32(x: f32) -> f32 { return rounded_to(ceil(x), x); }
fn round_float32(x: f32) -> f32 { return rounded_to(round(x), x); }
fn trunc_float32(x: f32) -> f32 { return rounded_to(trunc(x), x); }

fn add_float32(x: f32, y: f32) -> f32 { return kept(x + y); }
// The compiler must not see `x - x`, which it would take for zero.
fn sub_float32(x: f32, y: f32) -> f32 { return kept(x + neg_float32(y)); }
fn mul_float32(x: f32, y: f32) -> f32 { return kept(x * y); }

fn max_float32(x: f32, y: f32) -> f32 { return select(y, x, is_nan(x) | (!is_nan(y) & (float_rank(x) > float_rank(y)))); }
fn min_float32(x: f32, y: f32) -> f32 { return select(y, x, is_nan(x) | (!is_nan(y) & (float_rank(x) < float_rank(y)))); }
fn eq_float32(x: f32, y: f32) -> u32 { return u32(!is_nan(x) & (float_rank(x) == float_rank(y))); }
fn ne_float32(x: f32, y: f32) -> u32 { return eq_float32(x, y) ^ 1u; }
fn lt_float32(x: f32, y: f32) -> u32 { return u32(!is_unordered(x, y) & (float_rank(x) < float_rank(y))); }
fn le_float32(x: f32, y: f32) -> u32 { return u32(!is_unordered(x, y) & (float_rank(x) <= float_rank(y))); }

fn complex_float32(x: f32, y: f32) -> vec2<f32> { return vec2(x, y); }
fn real_complex64(z: vec2<f32>) -> f32 { return z.x; }
fn imag_complex64(z: vec2<f32>) -> f32 { return z.y; }
fn neg_complex64(z: vec2<f32>) -> vec2<f32> { return vec2(neg_float32(z.x), neg_float32(z.y)); }
fn add_complex64(z: vec2<f32>, w: vec2<f32>) -> vec2<f32> { return vec2(kept(z.x + w.x), kept(z.y + w.y)); }
fn sub_complex64(z: vec2<f32>, w: vec2<f32>) -> vec2<f32> { return add_complex64(z, neg_complex64(w)); }
fn eq_complex64(z: vec2<f32>, w: vec2<f32>) -> u32 { return eq_float32(z.x, w.x) & eq_float32(z.y, w.y); }
fn ne_complex64(z: vec2<f32>, w: vec2<f32>) -> u32 { return eq_complex64(z, w) ^ 1u; }

fn mul_complex64(z: vec2<f32>, w: vec2<f32>) -> vec2<f32> {
  return vec2(sub_float32(kept(z.x * w.x), kept(z.y * w.y)), kept(kept(z.x * w.y) + kept(z.y * w.x)));
}

// For an exponent from -126 to 127.
fn power_of_two(exponent: i32) -> f32 { return bitcast<f32>(u32(exponent + 127) << 23u); }
