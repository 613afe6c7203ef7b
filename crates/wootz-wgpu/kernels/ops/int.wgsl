// The operations of `UnaryOp` and `BinaryOp` on 32-bit integers, and on narrower ones, which the caller wraps.
// Values: a comparison gives 0 or 1 as a u32, as everywhere in this folder.

fn not_bool(x: u32) -> u32 { return x ^ 1u; }

fn neg_uint32(x: u32) -> u32 { return 0u - x; }
fn abs_uint32(x: u32) -> u32 { return x; }
fn sign_uint32(x: u32) -> u32 { return min(x, 1u); }
fn not_uint32(x: u32) -> u32 { return ~x; }
fn add_uint32(x: u32, y: u32) -> u32 { return x + y; }
fn sub_uint32(x: u32, y: u32) -> u32 { return x - y; }
fn mul_uint32(x: u32, y: u32) -> u32 { return x * y; }
fn floordiv_uint32(x: u32, y: u32) -> u32 { return select(x / y, 0u, y == 0u); }
fn rem_uint32(x: u32, y: u32) -> u32 { return x - floordiv_uint32(x, y) * y; }
fn max_uint32(x: u32, y: u32) -> u32 { return max(x, y); }
fn min_uint32(x: u32, y: u32) -> u32 { return min(x, y); }
fn and_uint32(x: u32, y: u32) -> u32 { return x & y; }
fn or_uint32(x: u32, y: u32) -> u32 { return x | y; }
fn xor_uint32(x: u32, y: u32) -> u32 { return x ^ y; }
fn shl_uint32(x: u32, y: u32) -> u32 { return select(0u, x << (y & 31u), y < 32u); }
fn shr_uint32(x: u32, y: u32) -> u32 { return select(0u, x >> (y & 31u), y < 32u); }
fn eq_uint32(x: u32, y: u32) -> u32 { return u32(x == y); }
fn ne_uint32(x: u32, y: u32) -> u32 { return u32(x != y); }
fn lt_uint32(x: u32, y: u32) -> u32 { return u32(x < y); }
fn le_uint32(x: u32, y: u32) -> u32 { return u32(x <= y); }

fn pow_uint32(x: u32, y: u32) -> u32 {
  var power = 1u;
  var square = x;
  for (var rest = y; rest != 0u; rest >>= 1u) {
    power *= select(1u, square, (rest & 1u) != 0u);
    square *= square;
  }
  return power;
}

fn neg_int32(x: i32) -> i32 { return 0 - x; }
fn abs_int32(x: i32) -> i32 { return select(x, 0 - x, x < 0); }
fn sign_int32(x: i32) -> i32 { return clamp(x, -1, 1); }
fn not_int32(x: i32) -> i32 { return ~x; }
fn add_int32(x: i32, y: i32) -> i32 { return x + y; }
fn sub_int32(x: i32, y: i32) -> i32 { return x - y; }
fn mul_int32(x: i32, y: i32) -> i32 { return x * y; }
fn rem_int32(x: i32, y: i32) -> i32 { return x - floordiv_int32(x, y) * y; }
fn pow_int32(x: i32, y: i32) -> i32 { return select(i32(pow_uint32(u32(x), u32(max(y, 0)))), 0, y < 0); }
fn max_int32(x: i32, y: i32) -> i32 { return max(x, y); }
fn min_int32(x: i32, y: i32) -> i32 { return min(x, y); }
fn and_int32(x: i32, y: i32) -> i32 { return x & y; }
fn or_int32(x: i32, y: i32) -> i32 { return x | y; }
fn xor_int32(x: i32, y: i32) -> i32 { return x ^ y; }
fn shl_int32(x: i32, y: i32) -> i32 { return i32(shl_uint32(u32(x), u32(y))); }
fn shr_int32(x: i32, y: i32) -> i32 { return x >> min(u32(y), 31u); }
fn eq_int32(x: i32, y: i32) -> u32 { return u32(x == y); }
fn ne_int32(x: i32, y: i32) -> u32 { return u32(x != y); }
fn lt_int32(x: i32, y: i32) -> u32 { return u32(x < y); }
fn le_int32(x: i32, y: i32) -> u32 { return u32(x <= y); }

// Where the signs differ, `floor(x / y)` is `-1 - (|x| - 1) / |y|`.
fn floordiv_int32(x: i32, y: i32) -> i32 {
  let is_negative = (x ^ y) < 0 && x != 0 && y != 0;
  let quotient = floordiv_uint32(u32(abs_int32(x)) - u32(is_negative), u32(abs_int32(y)));
  return i32(select(quotient, ~quotient, is_negative));
}
