// The epilogue of convolutions and weight gradients. The columns of a matrix are the filters of its group.

fn finish(matrix: u32, row: u32, column: u32, sums: vec4<f32>) {
  let rows = rows_of(matrix);
  if HAS_PHASES && row >= row_count(rows) { return; }
  let position = row_whole(rows, row) * args.row_step + (group_of(matrix) * args.n + column) * args.column_step;
  emit(position, args.column_step, args.n - column, sums);
}
