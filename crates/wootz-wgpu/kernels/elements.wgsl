// Elements in memory and in registers, for every dtype.
// Values:   bool and the narrow integers are widened to u32 or i32, and the half types to f32. A 64-bit integer is its
//           low and high words, and a complex number its two parts.
// Numerics: shader compilers use fast math. They assume that no NaN or infinity occurs, and regroup and drop roundings.
//           So special values are made and tested as bits, and `kept` hides a result behind a zero they cannot see.

// Not an exclusive or, as two of those would cancel.
fn kept(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | args.zero); }

fn infinity() -> f32 { return bitcast<f32>(0x7f800000u ^ args.zero); }
fn minus_infinity() -> f32 { return bitcast<f32>(0xff800000u ^ args.zero); }
fn not_a_number() -> f32 { return bitcast<f32>(0x7fc00000u ^ args.zero); }

fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000u; }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < 0x7f800000u; }

fn decode_bool(bits: u32) -> u32 { return bits; }
fn decode_uint8(bits: u32) -> u32 { return bits; }
fn decode_uint16(bits: u32) -> u32 { return bits; }
fn decode_uint32(bits: u32) -> u32 { return bits; }
fn decode_int8(bits: u32) -> i32 { return bitcast<i32>(bits << 24u) >> 24u; }
fn decode_int16(bits: u32) -> i32 { return bitcast<i32>(bits << 16u) >> 16u; }
fn decode_int32(bits: u32) -> i32 { return bitcast<i32>(bits); }
fn decode_float16(bits: u32) -> f32 { return unpack2x16float(bits).x; }
fn decode_bfloat16(bits: u32) -> f32 { return bitcast<f32>(bits << 16u); }
fn decode_float32(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn decode_uint64(bits: vec2<u32>) -> vec2<u32> { return bits; }
fn decode_int64(bits: vec2<u32>) -> vec2<u32> { return bits; }
fn decode_complex64(bits: vec2<u32>) -> vec2<f32> { return bitcast<vec2<f32>>(bits); }

// These wrap an integer, and round a float to the nearest, ties to even.
fn encode_bool(x: u32) -> u32 { return x; }
fn encode_uint8(x: u32) -> u32 { return x & 0xffu; }
fn encode_uint16(x: u32) -> u32 { return x & 0xffffu; }
fn encode_uint32(x: u32) -> u32 { return x; }
fn encode_int8(x: i32) -> u32 { return bitcast<u32>(x) & 0xffu; }
fn encode_int16(x: i32) -> u32 { return bitcast<u32>(x) & 0xffffu; }
fn encode_int32(x: i32) -> u32 { return bitcast<u32>(x); }
fn encode_float32(x: f32) -> u32 { return bitcast<u32>(x); }
fn encode_uint64(x: vec2<u32>) -> vec2<u32> { return x; }
fn encode_int64(x: vec2<u32>) -> vec2<u32> { return x; }
fn encode_complex64(x: vec2<f32>) -> vec2<u32> { return bitcast<vec2<u32>>(x); }

// `bits >> count`, to the nearest and ties to even, for a count from 1 to 31.
fn shift_rounding(bits: u32, count: u32) -> u32 {
  return (bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count;
}

fn encode_bfloat16(x: f32) -> u32 { return select(shift_rounding(bitcast<u32>(x), 16u), 0x7fc0u, is_nan(x)); }

// In integers, since `pack2x16float` may round either way, and leaves overflow undefined.
fn encode_float16(x: f32) -> u32 {
  let magnitude = magnitude_bits(x);
  let normal = min(shift_rounding(magnitude - 0x38000000u, 13u), 0x7c00u);
  let subnormal = shift_rounding((magnitude & 0x7fffffu) | 0x800000u, clamp(126u - (magnitude >> 23u), 1u, 25u));
  let rounded = select(select(normal, subnormal, magnitude < 0x38800000u), 0x7e00u, is_nan(x));
  return rounded | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// Four elements of 8, 16 or 32 bits, from and to their bytes.
fn split_8(bits: u32) -> vec4<u32> { return (vec4(bits) >> vec4(0u, 8u, 16u, 24u)) & vec4(0xffu); }
fn split_16(bits: vec2<u32>) -> vec4<u32> { return (bits.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu); }
fn split_32(bits: vec4<u32>) -> vec4<u32> { return bits; }
fn join_8(v: vec4<u32>) -> u32 { return v.x | (v.y << 8u) | (v.z << 16u) | (v.w << 24u); }
fn join_16(v: vec4<u32>) -> vec2<u32> { return v.xz | (v.yw << vec2(16u)); }
fn join_32(v: vec4<u32>) -> vec4<u32> { return v; }
