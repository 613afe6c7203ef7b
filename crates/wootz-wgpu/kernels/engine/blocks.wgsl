// A step of one operand for registers.wgsl, as blocks of 4 lines by 4 values of k. Quads stay as they were fetched, and
// a block is transposed in registers, where that is free.

// The padding spreads the quads that neighbouring threads write over the banks.
const X_PITCH = X_LINES / 4u + u32(X_ALONG_K);
const X_LAYER = 4u * X_PITCH + 2u * u32(X_ALONG_K);
var<workgroup> x_step: array<vec4<f32>, X_LAYER * DEPTH / 4u>;

fn x_put(line: u32, k: u32, values: vec4<f32>) {
  x_step[k / 4u * X_LAYER + select(k, line, X_ALONG_K) % 4u * X_PITCH + line / 4u] = values;
}

// A block whose four vectors run along k, or across the lines.
fn x_block(layer: u32, block: u32, is_along_k: bool) -> mat4x4<f32> {
  let at = layer * X_LAYER + block;
  let stored = mat4x4(x_step[at], x_step[at + X_PITCH], x_step[at + 2u * X_PITCH], x_step[at + 3u * X_PITCH]);
  if is_along_k == X_ALONG_K { return stored; }
  return transpose(stored);
}
