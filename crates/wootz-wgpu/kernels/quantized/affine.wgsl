// Weights that are `code · scale + bias`. See packed.wgsl.

struct Group { scale: f32, bias: f32 }

fn group_at(at: i32) -> Group { return Group(scales_load(at), biases_load(at)); }

fn weights_of(field: u32, group: Group) -> vec4<f32> {
  const places = BITS * vec4(0u, 1u, 2u, 3u);
  const mask = vec4((1u << BITS) - 1u);
  if BITS > 4u { return fma(vec4<f32>((vec4(field) >> places) & mask), vec4(group.scale), vec4(group.bias)); }
  // Narrow codes stay where they are, and the scale is shifted instead, once for the whole run.
  let scales = group.scale * (1.0 / vec4<f32>(vec4(1u) << places));
  return fma(vec4<f32>(vec4(field) & (mask << places)), scales, vec4(group.bias));
}
