// The epilogue of a dense product: `alpha · sums + beta · c`, then the formula. The steps between positions tell whether
// the engine computes the product or its transpose.

fn finish(matrix: u32, row: u32, column: u32, sums: vec4<f32>) {
  let position = matrix * args.m * args.n + row * args.row_step + column * args.column_step;
  emit(position, args.column_step, args.n - column, with_addend(args.alpha * sums, position));
}
