// The functions that need more than float32 on the way. They compute in pairs: a float32, and the error of rounding to it.
// Numerics: a pair has about 45 bits. Products are split by hand, since `fma` need not be fused.

alias Pair = vec2<f32>;

fn exact_sum(x: f32, y: f32) -> Pair {
  let sum = kept(x + y);
  let share = kept(sum - x);
  return Pair(sum, kept(kept(x - kept(sum - share)) + kept(y - share)));
}

// Two parts of 12 bits, whose products are exact.
fn halves(x: f32) -> Pair {
  let high = bitcast<f32>(bitcast<u32>(x) & 0xfffff000u);
  return Pair(high, kept(x - high));
}

fn exact_product(x: f32, y: f32) -> Pair {
  let product = kept(x * y);
  let a = halves(x);
  let b = halves(y);
  return Pair(product, mad(a.y, b.y, mad(a.y, b.x, mad(a.x, b.y, mad(a.x, b.x, -product)))));
}

fn pair_sum(a: Pair, b: Pair) -> Pair {
  let sum = exact_sum(a.x, b.x);
  return Pair(sum.x, kept(sum.y + kept(a.y + b.y)));
}

fn pair_product(a: Pair, b: Pair) -> Pair {
  let product = exact_product(a.x, b.x);
  return Pair(product.x, mad(a.x, b.y, mad(a.y, b.x, product.y)));
}

fn pair_rounded(a: Pair) -> f32 { return kept(a.x + a.y); }

// `fma` as if it were fused, but for a rare double rounding.
fn fused(x: f32, y: f32, z: f32) -> f32 { return pair_rounded(pair_sum(exact_product(x, y), Pair(z, 0.0))); }

const LN_2_PAIR = Pair(LN_2, -1.9046542e-9);

// `log2 |x|` of a normal number, by the series of `log_near_one`.
fn pair_log2(x: f32) -> Pair {
  let parts = split_for_log(x);
  let f = kept(parts.y - 1.0);
  let divisor = exact_sum(parts.y, 1.0);
  let inverse = kept(1.0 / divisor.x);
  let estimate = kept(f * inverse);
  let back = pair_product(Pair(estimate, 0.0), divisor);
  let s = Pair(estimate, kept(kept(kept(f - back.x) - back.y) * inverse));
  let z = pair_product(s, s);
  let rest = kept(z.x * horner4(z.x, 0.22195308, vec4(0.26230818, 0.3205989, 0.41219857, 0.57707804)));
  let inner = pair_sum(Pair(0.9617967, -7.028462e-9), Pair(rest, 0.0));
  let outer = pair_sum(Pair(2.88539, 3.851926e-8), pair_product(z, inner));
  return pair_sum(Pair(parts.x, 0.0), pair_product(s, outer));
}

// It is close enough that a power which float32 can hold comes out exactly.
fn pair_exp2(t: Pair) -> f32 {
  let bounded = select(Pair(times_sign(160.0, t.x), 0.0), t, is_smaller(t.x, 160.0));
  let turns = round(bounded.x);
  let r = pair_product(exact_sum(kept(bounded.x - turns), bounded.y), LN_2_PAIR);
  let rest = mad(kept(r.x * r.x), exp_curvature(r.x), mad(r.x, r.y, r.y));
  return times_power_of_two(pair_rounded(pair_sum(Pair(1.0, rest), Pair(r.x, 0.0))), i32(turns));
}

// With the special cases of C's `pow`. A square is exactly `x · x`.
fn pow_float32(x: f32, y: f32) -> f32 {
  let is_extreme = counts_as_zero(x) | !is_finite(x);
  let extreme = select(0.0, infinity(), counts_as_zero(x) == is_negative_float(y));
  let size = select(pair_exp2(pair_product(pair_log2(x), Pair(limited(y, 0x1p40f), 0.0))), extreme, is_extreme);
  let is_whole = magnitude_bits(trunc_float32(y)) == magnitude_bits(y);
  let is_odd = is_whole & is_smaller(y, 0x1p24f) & ((i32(y) & 1) == 1);
  let is_undefined = is_unordered(x, y) | (is_negative_float(x) & !is_extreme & !is_whole);
  let power = select(select(size, with_sign(size, x), is_odd), not_a_number(), is_undefined);
  let is_one = is_zero_float(y) | (bitcast<u32>(x) == 0x3f800000u);
  return kept(select(select(power, 1.0, is_one), kept(x * x), bitcast<u32>(y) == 0x40000000u));
}

// N. Juffa's fit. Random normals depend on every rounding here, so those are the ones that the CPU makes.
fn erfinv_float32(x: f32) -> f32 {
  let rest = fused(x, neg_float32(x), 1.0);
  let t = pair_rounded(pair_product(pair_log2(rest), LN_2_PAIR));
  let is_tail = is_smaller(6.125, t);
  var sum = select(fused(5.43877832e-9, t, 1.43285448e-7), 3.03697567e-10, is_tail);
  var next = select(
    vec4(1.22774793e-6, 1.12963626e-7, -5.61530760e-5, -1.47697632e-4),
    vec4(2.93243101e-8, 1.22150334e-6, 2.84108955e-5, 3.93552968e-4),
    is_tail);
  var last = select(
    vec4(2.31468678e-3, 1.15392581e-2, -2.32015476e-1, 8.86226892e-1),
    vec4(3.02698812e-3, 4.83185798e-3, -2.64646143e-1, 8.40016484e-1),
    is_tail);
  for (var term = 0; term < 8; term++) {
    sum = fused(sum, t, next.x);
    next = vec4(next.yzw, last.x);
    last = last.yzwx;
  }
  let edge = select(times_sign(infinity(), x), not_a_number(), is_smaller(1.0, x));
  return kept(select(edge, x * sum, is_smaller(x, 1.0)));
}
