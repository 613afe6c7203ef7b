// Where sums go if k is not split.

fn keep(tile: Tile, row: u32, column: u32, sums: vec4<f32>) { finish(tile.matrix, row, column, sums); }
