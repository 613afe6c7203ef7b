// Softmax, after exponentials.wgsl. A row whose maximum is not finite gives NaN.

fn write_row(row: u32, summary: Total) {
  let scale = select(not_a_number(), 1.0 / summary.y, is_finite(summary.x));
  for (var chunk = 0u; chunk < chunks(); chunk++) {
    hold(chunk);
    for (var i = 0u; i < HELD; i++) {
      output_store_quad(i32(row * args.input_length), places_of(chunk, i), exp(held[i] - summary.x) * scale);
    }
  }
}
