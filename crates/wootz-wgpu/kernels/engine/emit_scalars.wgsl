// Evaluates a formula at up to four positions, one by one. See `bind_emit`.

fn emit(position: u32, step: u32, count: u32, sums: vec4<f32>) {
  var rest = sums;
  for (var nth = 0u; nth < min(count, 4u); nth++) {
    evaluate(position + nth * step, rest.x);
    rest = rest.yzwx;
  }
}
