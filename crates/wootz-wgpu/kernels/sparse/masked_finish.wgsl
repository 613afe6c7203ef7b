// The epilogue of a masked product. The steps between positions tell whether the engine computes its transpose.

fn finish(matrix: u32, row: u32, column: u32, sums: vec4<f32>) {
  let entry = output_entry(matrix, row, column);
  let position = matrix * args.m * args.n + row * args.row_step + column * args.column_step;
  emit(position, args.column_step, args.n - column, select(vec4(0.0), entry * sums, is_on(entry)));
}
