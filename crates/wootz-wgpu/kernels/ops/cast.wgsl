// Conversions between floats and integers. A float is truncated and saturates, NaN becoming 0. An integer is rounded once.

fn float32_from_uint32(x: u32) -> f32 { return kept(f32(x)); }
fn float32_from_int32(x: i32) -> f32 { return kept(f32(x)); }

// The top 32 bits decide, with one more to say whether anything was below them.
fn float32_from_uint64(x: Long) -> f32 {
  let dropped = 32u - countLeadingZeros(x.y);
  let top = long_right(x, dropped).x | u32(shl_uint32(x.x, 32u - dropped) != 0u);
  return kept(kept(f32(top)) * power_of_two(i32(dropped)));
}

fn float32_from_int64(x: Long) -> f32 { return times_sign(float32_from_uint64(abs_int64(x)), bitcast<f32>(x.y)); }

fn uint32_from_float32(x: f32) -> u32 {
  let whole = select(u32(x), 0xffffffffu, magnitude_bits(x) >= 0x4f800000u);
  return select(whole, 0u, bitcast<u32>(x) > 0x7f800000u);
}

fn int32_from_float32(x: f32) -> i32 {
  let extreme = (bitcast<i32>(x) >> 31u) ^ 0x7fffffff;
  return select(select(i32(x), extreme, magnitude_bits(x) >= 0x4f000000u), 0, is_nan(x));
}

fn uint64_from_float32(x: f32) -> Long {
  let bits = bitcast<u32>(x);
  let whole = long_right(Long(0u, (bits << 8u) | SIGN_BIT), 190u - (bits >> 23u));
  return select(select(whole, ~Long(), bits >= 0x5f800000u), Long(), bits > 0x7f800000u);
}

fn int64_from_float32(x: f32) -> Long {
  let most = select(Long(0xffffffffu, ~SIGN_BIT), Long(0u, SIGN_BIT), is_negative_float(x));
  let whole = min_uint64(uint64_from_float32(abs_float32(x)), most);
  return select(whole, neg_uint64(whole), is_negative_float(x));
}
