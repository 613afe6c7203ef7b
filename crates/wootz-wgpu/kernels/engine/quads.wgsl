// Four values out of 16 bytes.

fn quad_of_float32(bits: vec4<u32>, quad: u32) -> vec4<f32> { return bitcast<vec4<f32>>(bits); }

fn quad_of_float16(bits: vec4<u32>, quad: u32) -> vec4<f32> {
  let words = select(bits.xy, bits.zw, quad == 1u);
  return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn quad_of_bfloat16(bits: vec4<u32>, quad: u32) -> vec4<f32> {
  let words = select(bits.xy, bits.zw, quad == 1u);
  return bitcast<vec4<f32>>(vec4(words.x << 16u, words.x & 0xffff0000u, words.y << 16u, words.y & 0xffff0000u));
}
