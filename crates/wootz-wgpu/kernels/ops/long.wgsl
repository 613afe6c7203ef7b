// The operations on 64-bit integers, each a low and a high word.
// Requires: `long_product` and `long_quotient`, from long_native.wgsl or long_plain.wgsl.

alias Long = vec2<u32>;

fn is_negative_long(x: Long) -> bool { return i32(x.y) < 0; }
fn is_zero_long(x: Long) -> bool { return (x.x | x.y) == 0u; }

// Any count from 64 on shifts every bit out.
fn long_left(x: Long, count: u32) -> Long {
  let crossing = shr_uint32(x.x, 32u - count) | shl_uint32(x.x, count - 32u);
  return Long(shl_uint32(x.x, count), shl_uint32(x.y, count) | crossing);
}
fn long_right(x: Long, count: u32) -> Long {
  let crossing = shl_uint32(x.y, 32u - count) | shr_uint32(x.y, count - 32u);
  return Long(shr_uint32(x.x, count) | crossing, shr_uint32(x.y, count));
}
fn shift_count(y: Long) -> u32 { return select(64u, y.x, y.y == 0u); }

fn long_leading_zeros(x: Long) -> u32 {
  return select(countLeadingZeros(x.y), 32u + countLeadingZeros(x.x), x.y == 0u);
}

fn neg_uint64(x: Long) -> Long { return sub_uint64(Long(), x); }
fn abs_uint64(x: Long) -> Long { return x; }
fn sign_uint64(x: Long) -> Long { return Long(u32(!is_zero_long(x)), 0u); }
fn not_uint64(x: Long) -> Long { return ~x; }
fn add_uint64(x: Long, y: Long) -> Long { return x + y + Long(0u, u32(x.x + y.x < x.x)); }
fn sub_uint64(x: Long, y: Long) -> Long { return x - y - Long(0u, u32(x.x < y.x)); }
fn mul_uint64(x: Long, y: Long) -> Long { return long_product(x.x, y.x) + Long(0u, x.x * y.y + x.y * y.x); }
fn rem_uint64(x: Long, y: Long) -> Long { return sub_uint64(x, mul_uint64(floordiv_uint64(x, y), y)); }
fn max_uint64(x: Long, y: Long) -> Long { return select(x, y, lt_uint64(x, y) != 0u); }
fn min_uint64(x: Long, y: Long) -> Long { return select(y, x, lt_uint64(x, y) != 0u); }
fn and_uint64(x: Long, y: Long) -> Long { return x & y; }
fn or_uint64(x: Long, y: Long) -> Long { return x | y; }
fn xor_uint64(x: Long, y: Long) -> Long { return x ^ y; }
fn shl_uint64(x: Long, y: Long) -> Long { return long_left(x, shift_count(y)); }
fn shr_uint64(x: Long, y: Long) -> Long { return long_right(x, shift_count(y)); }
fn eq_uint64(x: Long, y: Long) -> u32 { return u32(all(x == y)); }
fn ne_uint64(x: Long, y: Long) -> u32 { return u32(any(x != y)); }
fn lt_uint64(x: Long, y: Long) -> u32 { return u32(select(x.y < y.y, x.x < y.x, x.y == y.y)); }
fn le_uint64(x: Long, y: Long) -> u32 { return lt_uint64(y, x) ^ 1u; }

fn floordiv_uint64(x: Long, y: Long) -> Long {
  if (x.y | y.y) == 0u || is_zero_long(y) { return Long(floordiv_uint32(x.x, y.x), 0u); }
  return long_quotient(x, y);
}

fn pow_uint64(x: Long, y: Long) -> Long {
  var power = Long(1u, 0u);
  var square = x;
  for (var rest = y; !is_zero_long(rest); rest = long_right(rest, 1u)) {
    power = select(power, mul_uint64(power, square), (rest.x & 1u) != 0u);
    square = mul_uint64(square, square);
  }
  return power;
}

// Threefry-2x32 with 20 rounds.
fn threefry_uint64(key: Long, counter: Long) -> Long {
  let keys = vec3(key, key.x ^ key.y ^ 0x1bd11bdau);
  let odd = vec4(13u, 15u, 26u, 6u);
  let even = vec4(17u, 29u, 16u, 24u);
  var x = threefry_rounds(counter + keys.xy, odd) + keys.yz + Long(0u, 1u);
  x = threefry_rounds(x, even) + keys.zx + Long(0u, 2u);
  x = threefry_rounds(x, odd) + keys.xy + Long(0u, 3u);
  x = threefry_rounds(x, even) + keys.yz + Long(0u, 4u);
  return threefry_rounds(x, odd) + keys.zx + Long(0u, 5u);
}
fn threefry_rounds(x: Long, turns: vec4<u32>) -> Long {
  return threefry_round(threefry_round(threefry_round(threefry_round(x, turns.x), turns.y), turns.z), turns.w);
}
fn threefry_round(x: Long, turn: u32) -> Long {
  return Long(x.x + x.y, ((x.y << turn) | (x.y >> (32u - turn))) ^ (x.x + x.y));
}

fn long_sign_fill(x: Long) -> Long { return Long(u32(i32(x.y) >> 31u)); }

fn neg_int64(x: Long) -> Long { return neg_uint64(x); }
fn abs_int64(x: Long) -> Long { return select(x, neg_uint64(x), is_negative_long(x)); }
fn sign_int64(x: Long) -> Long { return sign_uint64(x) | long_sign_fill(x); }
fn not_int64(x: Long) -> Long { return ~x; }
fn add_int64(x: Long, y: Long) -> Long { return add_uint64(x, y); }
fn sub_int64(x: Long, y: Long) -> Long { return sub_uint64(x, y); }
fn mul_int64(x: Long, y: Long) -> Long { return mul_uint64(x, y); }
fn rem_int64(x: Long, y: Long) -> Long { return sub_uint64(x, mul_uint64(floordiv_int64(x, y), y)); }
fn pow_int64(x: Long, y: Long) -> Long { return pow_uint64(x, y) & ~long_sign_fill(y); }
fn max_int64(x: Long, y: Long) -> Long { return select(x, y, lt_int64(x, y) != 0u); }
fn min_int64(x: Long, y: Long) -> Long { return select(y, x, lt_int64(x, y) != 0u); }
fn and_int64(x: Long, y: Long) -> Long { return x & y; }
fn or_int64(x: Long, y: Long) -> Long { return x | y; }
fn xor_int64(x: Long, y: Long) -> Long { return x ^ y; }
fn shl_int64(x: Long, y: Long) -> Long { return shl_uint64(x, y); }
fn shr_int64(x: Long, y: Long) -> Long { return shr_uint64(x ^ long_sign_fill(x), y) ^ long_sign_fill(x); }
fn eq_int64(x: Long, y: Long) -> u32 { return eq_uint64(x, y); }
fn ne_int64(x: Long, y: Long) -> u32 { return ne_uint64(x, y); }
fn lt_int64(x: Long, y: Long) -> u32 { return u32(select(i32(x.y) < i32(y.y), x.x < y.x, x.y == y.y)); }
fn le_int64(x: Long, y: Long) -> u32 { return lt_int64(y, x) ^ 1u; }

// As `floordiv_int32`.
fn floordiv_int64(x: Long, y: Long) -> Long {
  let is_negative = is_negative_long(x ^ y) && !is_zero_long(x) && !is_zero_long(y);
  let quotient = floordiv_uint64(sub_uint64(abs_int64(x), Long(u32(is_negative), 0u)), abs_int64(y));
  return select(quotient, ~quotient, is_negative);
}
