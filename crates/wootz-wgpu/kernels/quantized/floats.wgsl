// Weights whose codes are small floating-point numbers, with a byte for a scale. See packed.wgsl.
// Numerics: subnormal codes are made from integers, as a float32 with the same bits would be flushed to zero.

alias Group = u32;

fn group_at(at: i32) -> Group { return scales_bits(at); }

fn from_e2m1(codes: vec4<u32>) -> vec4<f32> {
  let size = codes & vec4(7u);
  let magnitude = select((size << vec4(22u)) + (126u << 23u), size * 0x3f000000u, size < vec4(2u));
  return bitcast<vec4<f32>>(magnitude | ((codes & vec4(8u)) << vec4(28u)));
}

fn from_e4m3(codes: vec4<u32>) -> vec4<f32> {
  let size = codes & vec4(0x7fu);
  let normal = select((size << vec4(20u)) + (120u << 23u), vec4(0x7fc00000u ^ args.zero), size == vec4(0x7fu));
  let magnitude = select(normal, bitcast<vec4<u32>>(vec4<f32>(size) * 0x1p-9f), size < vec4(8u));
  return bitcast<vec4<f32>>(magnitude | ((codes & vec4(0x80u)) << vec4(24u)));
}

fn weights_of(field: u32, group: Group) -> vec4<f32> {
  let codes = vec4(field) >> (BITS * vec4(0u, 1u, 2u, 3u));
  let scale = select(from_e4m3(vec4(group)).x, bitcast<f32>(max(group << 23u, 0x400000u)), SCALES_ARE_POWERS);
  return scale * select(from_e4m3(codes), from_e2m1(codes), BITS == 4u);
}
