// What the schedule and the epilogue of a masked product share. Each mask defines `x_line(matrix, line) -> i32`, which
// finds the entries of a row of a or of the output, or of a column of b, and `x_entry(line, block) -> f32`.

fn is_on(entry: f32) -> bool { return magnitude_bits(entry) != 0u; }

fn output_entry(matrix: u32, row: u32, column: u32) -> f32 {
  return output_mask_entry(output_mask_line(matrix, row), column / BLOCK);
}
