// The epilogue that hands the sums to `emit` as they are, at their positions in [matrices, m, n].

fn finish(matrix: u32, row: u32, column: u32, sums: vec4<f32>) {
  emit((matrix * args.m + row) * args.n + column, 1u, args.n - column, sums);
}
