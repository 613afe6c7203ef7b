// The first place of the greatest or the least element. A NaN beats them all.
// Values:   an element is ranked by two unsigned words, the high one first. `args.flip` is all ones to find the least.

// The rank, the place, and a word that fills the vector.
alias Total = vec4<u32>;

fn identity() -> Total { return Total(0u, 0u, 0xffffffffu, 0u); }

fn combine(a: Total, b: Total) -> Total {
  return select(b, a, select(a.x > b.x, select(a.y > b.y, a.z < b.z, a.y == b.y), a.x == b.x));
}

fn entry_uint32(x: u32, place: u32) -> Total { return Total(x ^ args.flip, 0u, place, 0u); }
fn entry_int32(x: i32, place: u32) -> Total { return entry_uint32(bitcast<u32>(x) ^ 0x80000000u, place); }
fn entry_uint64(x: vec2<u32>, place: u32) -> Total { return Total(x.yx ^ vec2(args.flip), place, 0u); }
fn entry_int64(x: vec2<u32>, place: u32) -> Total { return entry_uint64(x ^ vec2(0u, 0x80000000u), place); }

// Both zeros have one rank.
fn entry_float32(x: f32, place: u32) -> Total {
  let magnitude = i32(magnitude_bits(x));
  let ordered = entry_int32(select(magnitude, -magnitude, bitcast<i32>(x) < 0), place);
  return Total(select(ordered.x, 0xffffffffu, is_nan(x)), ordered.yzw);
}
