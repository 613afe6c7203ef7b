// Correctly rounded quotients, remainders and square roots of float32.
// Numerics: the hardware's estimate may be several ulp off. Its residual is small, so 32-bit integers hold that exactly,
//           however the products wrap, and it corrects the estimate. A subnormal operand counts as zero.

fn biased_exponent(x: f32) -> i32 { return i32(magnitude_bits(x) >> 23u); }
fn significand(x: f32) -> u32 { return (bitcast<u32>(x) & 0x7fffffu) | 0x800000u; }
fn counts_as_zero(x: f32) -> bool { return magnitude_bits(x) < 0x800000u; }

// Rounds 26 bits, of which the last says whether any more followed, to a number with this biased exponent.
fn assembled(bits: u32, exponent: i32) -> f32 {
  let rounded = shift_rounding(bits, u32(clamp(3 - exponent, 2, 31)));
  return bitcast<f32>(min((u32(clamp(exponent, 1, 255) - 1) << 23u) + rounded, 0x7f800000u));
}

fn div_float32(x: f32, y: f32) -> f32 {
  let divisor = significand(y);
  let is_less = significand(x) < divisor;
  let dividend = significand(x) << u32(is_less);
  let inverse = 1.0 / f32(divisor);
  let estimate = i32(f32(dividend) * inverse * 0x1p24f);
  let nearest = estimate + i32(round(f32(i32(dividend << 24u) - estimate * i32(divisor)) * inverse));
  let residual = i32(dividend << 24u) - nearest * i32(divisor);
  let bits = (u32(nearest - i32(residual < 0)) << 1u) | u32(residual != 0);
  let ordinary = assembled(bits, biased_exponent(x) - biased_exponent(y) + 127 - i32(is_less));

  let is_zero = counts_as_zero(x) | !is_finite(y);
  let is_infinite = counts_as_zero(y) | !is_finite(x);
  let size = select(select(ordinary, 0.0, is_zero), infinity(), is_infinite);
  return kept(select(times_sign(times_sign(size, x), y), not_a_number(), is_unordered(x, y) | (is_zero & is_infinite)));
}

fn floordiv_float32(x: f32, y: f32) -> f32 {
  let quotient = div_float32(x, y);
  return kept(select(floor_float32(quotient), -1.0, counts_as_zero(quotient) & (float_rank(quotient) < 0)));
}

fn rem_float32(x: f32, y: f32) -> f32 {
  if !is_finite(x) || is_nan(y) || counts_as_zero(y) { return not_a_number(); }
  if counts_as_zero(x) { return with_sign(0.0, y); }
  let signs_differ = is_negative_float(x) != is_negative_float(y);
  if magnitude_bits(x) < magnitude_bits(y) { return select(x, kept(x + y), signs_differ); }
  let divisor = significand(y);
  var rest = significand(x) % divisor;
  for (var gap = biased_exponent(x) - biased_exponent(y); gap > 0; gap -= 8) {
    rest = (rest << u32(min(gap, 8))) % divisor;
  }
  rest = select(rest, divisor - rest, signs_differ && rest != 0u);
  return with_sign(kept(kept(f32(rest) * 0x1p-23f) * power_of_two(biased_exponent(y) - 127)), y);
}

// `ordinary`, unless `x` is outside the domain of roots and logarithms or at either end of it.
fn on_positive(x: f32, ordinary: f32, at_zero: f32, at_infinity: f32) -> f32 {
  let bits = bitcast<u32>(x);
  let beyond = select(not_a_number(), at_infinity, bits == 0x7f800000u);
  return kept(select(select(beyond, ordinary, bits < 0x7f800000u), at_zero, counts_as_zero(x)));
}

fn sqrt_float32(x: f32) -> f32 {
  let exponent = u32(biased_exponent(x));
  let square = significand(x) << (~exponent & 1u);
  let inverse = kept(inverseSqrt(f32(square) * 0x1p25f));
  let estimate = i32(f32(square) * 0x1p25f * inverse);
  let nearest = estimate + i32(round(f32(i32(square << 25u) - estimate * estimate) * 0.5 * inverse));
  let root = u32(nearest - i32(i32(square << 25u) - nearest * nearest < 0));
  // No root lies halfway between two numbers.
  let ordinary = bitcast<f32>((((exponent + 125u) >> 1u) << 23u) + ((root + 1u) >> 1u));
  return on_positive(x, ordinary, times_sign(0.0, x), x);
}

// Every API holds this one to 2 ulp.
fn rsqrt_float32(x: f32) -> f32 { return on_positive(x, inverseSqrt(x), times_sign(infinity(), x), 0.0); }

// The divisor is scaled to about 1, so that its norm stays in range.
fn div_complex64(z: vec2<f32>, w: vec2<f32>) -> vec2<f32> {
  let scale = power_of_two(127 - clamp(max(biased_exponent(w.x), biased_exponent(w.y)), 1, 253));
  let conjugate = vec2(kept(w.x * scale), neg_float32(kept(w.y * scale)));
  let norm = kept(kept(conjugate.x * conjugate.x) + kept(conjugate.y * conjugate.y));
  let product = mul_complex64(z, conjugate);
  return vec2(kept(div_float32(product.x, norm) * scale), kept(div_float32(product.y, norm) * scale));
}
