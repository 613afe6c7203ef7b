// The exponential and what is built on it. See series.wgsl.

// The number `2^exponent · (1 + excess)`.
struct Exponential { exponent: i32, excess: f32 }

// `(e^r - 1 - r) / r²` for `|r|` up to `ln 2 / 2`, by a minimax fit.
fn exp_curvature(r: f32) -> f32 { return horner4(r, 0.0013882507, vec4(0.008366596, 0.0416672, 0.16666543, 0.49999997)); }

// Beyond 104 the result is zero or infinite anyway. The first part of ln 2 is short, so its product is exact.
fn split_exp(x: f32) -> Exponential {
  let bounded = limited(x, 104.0);
  let turns = round(kept(bounded * LOG2_E));
  let r = mad(turns, 2.1219444e-4, mad(turns, -0.693359375, bounded));
  return Exponential(i32(turns), mad(kept(r * r), exp_curvature(r), r));
}

// Two factors reach the exponents that one cannot.
fn times_power_of_two(x: f32, exponent: i32) -> f32 {
  return kept(kept(x * power_of_two(exponent >> 1u)) * power_of_two(exponent - (exponent >> 1u)));
}

// The number, doubled this many times.
fn joined_exp(e: Exponential, doublings: i32) -> f32 { return times_power_of_two(kept(1.0 + e.excess), e.exponent + doublings); }

// The number less one, if it is under 2³⁰.
fn less_one(e: Exponential) -> f32 {
  let power = power_of_two(clamp(e.exponent, -30, 30));
  return mad(power, e.excess, kept(power - 1.0));
}

fn exp_float32(x: f32) -> f32 { return unless_nan(x, joined_exp(split_exp(x), 0)); }

fn expm1_float32(x: f32) -> f32 {
  let e = split_exp(x);
  return unless_nan(x, with_sign(select(less_one(e), joined_exp(e, 0), e.exponent > 30), x));
}

fn sigmoid_float32(x: f32) -> f32 {
  let small = joined_exp(split_exp(with_sign(x, -1.0)), 0);
  return unless_nan(x, ratio(select(1.0, small, is_negative_float(x)), kept(1.0 + small)));
}

fn tanh_float32(x: f32) -> f32 {
  let grown = less_one(split_exp(kept(2.0 * limited(abs_float32(x), 10.0))));
  return odd_function(x, select(1.0, ratio(grown, kept(grown + 2.0)), is_smaller(x, 9.1)));
}

fn sinh_float32(x: f32) -> f32 {
  let e = split_exp(abs_float32(x));
  let grown = less_one(e);
  let near = 0.5 * kept(grown + ratio(grown, kept(grown + 1.0)));
  return odd_function(x, select(near, joined_exp(e, -1), e.exponent > 30));
}

fn cosh_float32(x: f32) -> f32 {
  let rising = joined_exp(split_exp(abs_float32(x)), -1);
  return unless_nan(x, kept(rising + ratio(0.25, limited(rising, 1e9))));
}

// Minimax fits: of `erf(x) / x` below 1, and of `log(erfc(x))` from there to 4.
fn erf_float32(x: f32) -> f32 {
  let size = limited(abs_float32(x), 4.0);
  let square = kept(size * size);
  let near_terms = horner2(square, 7.853861e-5, vec2(-0.00080101937, 0.0051883277));
  let near = kept(size * horner4(square, near_terms, vec4(-0.026853813, 0.112835854, -0.37612626, 1.1283792)));
  let far_terms = horner2(size, 0.00015423461, vec2(-0.0026390336, 0.020630995));
  let far = less_one(split_exp(horner4(size, far_terms, vec4(-0.10064288, -0.6409159, -1.1254593, -0.0007336008))));
  return unless_nan(x, with_sign(select(far, near, is_smaller(x, 1.0)), x));
}
