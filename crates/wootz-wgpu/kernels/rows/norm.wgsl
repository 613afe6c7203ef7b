// RMS norm, and layer norm if IS_CENTRED. The variance is summed about the mean, in a second pass.

alias Total = f32;

fn combine(a: f32, b: f32) -> f32 { return kept(a + b); }

// The mean of `x - centre`, or of its square.
fn mean_of(centre: f32, is_squared: bool, thread: u32) -> f32 {
  var sums = vec4(0.0);
  for (var chunk = 0u; chunk < chunks(); chunk++) {
    hold(chunk);
    for (var i = 0u; i < HELD; i++) {
      let x = padded(held[i] - centre, 0.0, chunk, i);
      sums += select(x, x * x, is_squared);
    }
  }
  return kept(team_fold(sum_of(sums), thread) / f32(args.input_length));
}

// The centre and the scale.
fn summarise(thread: u32) -> vec2<f32> {
  var centre = 0.0;
  if IS_CENTRED { centre = mean_of(0.0, false, thread); }
  return vec2(centre, inverseSqrt(mean_of(centre, true, thread) + args.eps));
}

fn write_row(row: u32, summary: vec2<f32>) {
  for (var chunk = 0u; chunk < chunks(); chunk++) {
    hold(chunk);
    for (var i = 0u; i < HELD; i++) {
      let places = places_of(chunk, i);
      output_store_quad(i32(row * args.input_length), places, affine((held[i] - summary.x) * summary.y, places));
    }
  }
}
