// Logarithms and what is built on them. See series.wgsl.

// `(n, m)` such that `x = 2ⁿ m`, with `m` between √½ and √2.
fn split_for_log(x: f32) -> vec2<f32> {
  let bits = magnitude_bits(x) - 0x3f3504f3u;
  return vec2(kept(f32(i32(bits) >> 23u)), bitcast<f32>((bits & 0x7fffffu) + 0x3f3504f3u));
}

// `log m = 2 atanh s`, arranged so that all but the exact `m - 1` is a small correction.
fn log_near_one(m: f32) -> f32 {
  let f = kept(m - 1.0);
  let s = kept(f * kept(1.0 / kept(m + 1.0)));
  let z = kept(s * s);
  let half_square = kept(kept(0.5 * f) * f);
  let series = horner4(z, 2.0 / 9.0, vec4(2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, half_square));
  return kept(f + mad(s, series, -half_square));
}

// The logarithm to a base, given that of e and, in a short part and a small one, that of 2.
fn logarithm(x: f32, of_e: f32, of_two: vec2<f32>) -> f32 {
  let parts = split_for_log(x);
  let ordinary = mad(parts.x, of_two.x, mad(log_near_one(parts.y), of_e, kept(parts.x * of_two.y)));
  return on_positive(x, ordinary, minus_infinity(), x);
}

fn log_float32(x: f32) -> f32 { return logarithm(x, 1.0, vec2(0.693359375, -2.1219444e-4)); }
fn log2_float32(x: f32) -> f32 { return logarithm(x, LOG2_E, vec2(1.0, 0.0)); }
fn log10_float32(x: f32) -> f32 { return logarithm(x, 0.4342945, vec2(0.30078125, 2.4874566e-4)); }

// What rounding `1 + x` loses is put back to first order.
fn log1p_float32(x: f32) -> f32 {
  let sum = kept(1.0 + x);
  let lost = kept(kept(x - kept(sum - 1.0)) * kept(1.0 / sum));
  let corrected = kept(log_float32(sum) + select(0.0, lost, is_smaller(sum, 0x1p24f) & !is_zero_float(sum)));
  return kept(select(corrected, x, is_smaller(x, 0x1p-24f)));
}

// `log1p(near)`, or `log(2x)` where `x` is so large that the two agree.
fn log1p_or_far(x: f32, near: f32) -> f32 {
  let is_near = is_smaller(x, 0x1p12f);
  return kept(log1p_float32(select(kept(x - 1.0), near, is_near)) + select(LN_2, 0.0, is_near));
}

fn asinh_float32(x: f32) -> f32 {
  let size = abs_float32(x);
  let square = kept(size * size);
  return odd_function(x, log1p_or_far(size, kept(size + ratio(square, kept(1.0 + sqrt_float32(kept(1.0 + square)))))));
}

fn acosh_float32(x: f32) -> f32 {
  let excess = kept(x - 1.0);
  let value = log1p_or_far(x, kept(excess + sqrt_float32(kept(excess * kept(x + 1.0)))));
  return kept(select(value, not_a_number(), is_negative_float(x) | is_smaller(x, 1.0)));
}

fn atanh_float32(x: f32) -> f32 {
  let size = abs_float32(x);
  return odd_function(x, kept(0.5 * log1p_float32(div_float32(kept(2.0 * size), kept(1.0 - size)))));
}

fn logaddexp_float32(x: f32, y: f32) -> f32 {
  let greater = max_float32(x, y);
  let gap = select(sub_float32(x, y), 0.0, bitcast<u32>(x) == bitcast<u32>(y));
  let lesser = split_exp(with_sign(gap, -1.0));
  let ordinary = kept(greater + log1p_float32(joined_exp(lesser, 0)));
  // Beside a tiny number a subnormal excess counts, so both are scaled up.
  let tiny = kept(mad(greater, 0x1p64f, joined_exp(lesser, 64)) * 0x1p-64f);
  let sum = select(ordinary, tiny, (lesser.exponent < -80) & is_smaller(greater, 0x1p-60f));
  return kept(select(greater, sum, is_smaller(gap, 104.0)));
}
