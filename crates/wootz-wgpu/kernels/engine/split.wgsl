// Where sums go if k is split: to `partial`, [parts, matrices, m, n rounded up to 4], for parts.wgsl.

fn keep(tile: Tile, row: u32, column: u32, sums: vec4<f32>) {
  let line = (tile.part * args.matrices + tile.matrix) * args.m + row;
  partial_store(i32(line * ((args.n + 3u) & ~3u) + column), sums);
}
