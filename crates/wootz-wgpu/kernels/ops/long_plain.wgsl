// What long.wgsl needs, from 32-bit arithmetic alone.

// All 64 bits of a product.
fn long_product(x: u32, y: u32) -> Long {
  let a = vec2(x & 0xffffu, x >> 16u);
  let b = vec2(y & 0xffffu, y >> 16u);
  let first = a.y * b.x + ((a.x * b.x) >> 16u);
  let second = a.x * b.y + (first & 0xffffu);
  return Long(x * y, a.y * b.y + (first >> 16u) + (second >> 16u));
}

// Unsigned, by a divisor that is not zero. It takes a turn for each bit of the quotient.
fn long_quotient(x: Long, y: Long) -> Long {
  var rest = x;
  var quotient = Long();
  for (var bit = i32(long_leading_zeros(y)) - i32(long_leading_zeros(x)); bit >= 0; bit--) {
    let part = long_left(y, u32(bit));
    let fits = le_uint64(part, rest);
    rest = select(rest, sub_uint64(rest, part), fits != 0u);
    quotient = long_left(quotient, 1u) | Long(fits, 0u);
  }
  return quotient;
}
