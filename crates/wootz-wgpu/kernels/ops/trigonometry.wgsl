// The circular functions and their inverses, for any argument. See series.wgsl.

// A whole number of quarter turns, and a rest of at most π/4.
struct Angle { quarters: u32, rest: f32 }

// Payne and Hanek's reduction of `|x|`. Of the bits of 2/π, those before a window of 96 add only whole turns.
fn reduced_angle(x: f32) -> Angle {
  let start = u32(max(biased_exponent(x) - 120, 0));
  var words = vec4(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
  var later = vec4(0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
  for (var skipped = 32u; skipped <= start; skipped += 32u) {
    words = vec4(words.yzw, later.x);
    later = later.yzwx;
  }
  let window = (words.xyz << vec3(start % 32u)) | ((words.yzw >> vec3(1u)) >> vec3(31u - start % 32u));
  let m = significand(x);
  let turns = add_uint64(long_product(m, window.y), Long(long_product(m, window.z).y, m * window.x));
  let rest = kept(float32_from_int64(long_left(turns, 2u)) * (HALF_PI * 0x1p-64f));
  let is_reduced = is_smaller(x, 0.785);
  return Angle(select((turns.y + 0x20000000u) >> 30u, 0u, is_reduced), select(rest, abs_float32(x), is_reduced));
}

// The sine of an angle that is `ahead` quarter turns further on.
fn sine_of(angle: Angle, ahead: u32) -> f32 {
  let z = kept(angle.rest * angle.rest);
  let sine_terms = horner2(z, mad(z, 1.0 / 362880.0, -1.0 / 5040.0), vec2(1.0 / 120.0, -1.0 / 6.0));
  let sine = mad(kept(angle.rest * z), sine_terms, angle.rest);
  let cosine = horner4(z, mad(z, -1.0 / 3628800.0, 1.0 / 40320.0), vec4(-1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0));
  let quarters = angle.quarters + ahead;
  return times_sign(select(sine, cosine, (quarters & 1u) != 0u), bitcast<f32>(quarters << 30u));
}

fn if_finite(x: f32, value: f32) -> f32 { return kept(select(not_a_number(), value, is_finite(x))); }

fn sin_float32(x: f32) -> f32 { return if_finite(x, times_sign(sine_of(reduced_angle(x), 0u), x)); }
fn cos_float32(x: f32) -> f32 { return if_finite(x, sine_of(reduced_angle(x), 1u)); }

fn tan_float32(x: f32) -> f32 {
  let angle = reduced_angle(x);
  return if_finite(x, select(times_sign(ratio(sine_of(angle, 0u), sine_of(angle, 1u)), x), x, is_smaller(x, 0x1p-12f)));
}

// The angle of the point `(x, y)`, from a minimax fit of the arctangent between 0 and 1.
fn atan2_float32(y: f32, x: f32) -> f32 {
  let is_steep = is_smaller(x, y) & !counts_as_zero(y);
  let lesser = select(y, x, is_steep);
  let quotient = abs_float32(div_float32(lesser, select(x, y, is_steep)));
  let t = select(select(1.0, quotient, is_finite(lesser)), 0.0, counts_as_zero(lesser));
  let z = kept(t * t);
  let terms = horner4(z, -0.0017935891, vec4(0.010914461, -0.031177578, 0.057957325, -0.084034346));
  let angle = mad(kept(t * z), horner4(z, terms, vec4(0.109521806, -0.14264241, 0.19998549, -0.333333)), t);

  let quarters = select(select(0.0, 2.0, is_negative_float(x)), 1.0, is_steep);
  let turned = select(angle, neg_float32(angle), is_steep != is_negative_float(x));
  let size = mad(quarters, HALF_PI, mad(quarters, -4.371139e-8, turned));
  return kept(select(with_sign(size, y), not_a_number(), is_unordered(x, y)));
}

// `√(1 - x²)`. The factors keep it accurate near 1.
fn other_leg(x: f32) -> f32 { return sqrt_float32(kept(kept(1.0 - x) * kept(1.0 + x))); }

fn atan_float32(x: f32) -> f32 { return atan2_float32(x, 1.0); }
fn asin_float32(x: f32) -> f32 { return atan2_float32(x, other_leg(x)); }
fn acos_float32(x: f32) -> f32 { return atan2_float32(other_leg(x), x); }
