// The engine of all products. A workgroup calls `multiply(tile, thread)`, which one of four loops defines: registers.wgsl
// and cooperative.wgsl for matrices, dots.wgsl and columns.wgsl for a few rows. A product supplies three things.
//
// Schedule: `run(group, thread)`, which multiplies any number of tiles. dense.wgsl takes `tile_of(group)` as it is.
// Loaders:  for `a` and for `b`, here `x`. A line is a row of a or a column of b. A run is X_QUADS times four neighbours,
//           along k if X_ALONG_K and else across the lines. It starts at a multiple of its length.
//             x_line(tile: Tile, line: u32) -> X_Line          once for each line that a thread loads from
//             x_fetch(line: X_Line, k: u32) -> X_Bits          starts to read a run, a step before it is needed
//             x_unpack(bits: X_Bits, quad: u32) -> vec4<f32>
//           Whatever lies outside the tile is discarded, even NaN. It may be fetched, which WGSL makes harmless.
// Epilogue: `finish(matrix: u32, row: u32, column: u32, sums: vec4<f32>)`, for four columns from a multiple of 4 on, of
//           which at least the first exists. If k is split, parts.wgsl calls it, for all of every matrix.
// Numerics: f32 sums in a fixed order, which is the same for every row. An empty sum is +0.

struct Tile {
  matrix: u32,
  // At most ROWS rows and COLUMNS columns, and at least one. A start is a multiple of any run that crosses the lines.
  row: u32,
  row_end: u32,
  column: u32,
  column_end: u32,
  // Any range of k, and which of its `args.parts` parts this workgroup sums.
  start: u32,
  end: u32,
  part: u32,
}

// Workgroups that run together go down this many tiles before they go across, so they share both operands in the cache.
const BAND = 8u;

fn tile_of(group: u32) -> Tile {
  let down = (args.m + ROWS - 1u) / ROWS;
  let across = (args.n + COLUMNS - 1u) / COLUMNS;
  let nth = group % (down * across);
  let top = nth / (BAND * across) * BAND;
  let height = min(BAND, down - top);
  let row = (top + (nth - top * across) % height) * ROWS;
  let column = (nth - top * across) / height * COLUMNS;
  let sheet = group / (down * across);
  return Tile(
    sheet / args.parts, row, min(row + ROWS, args.m), column, min(column + COLUMNS, args.n), 0u, args.k, sheet % args.parts,
  );
}

// The tile with only its own part of k. Parts meet at multiples of DEPTH.
fn part_of(whole: Tile) -> Tile {
  let first = whole.start / DEPTH;
  let steps = (max(whole.end, whole.start) + DEPTH - 1u) / DEPTH - first;
  let share = (steps + args.parts - 1u) / args.parts;
  var tile = whole;
  tile.start = max(whole.start, (first + whole.part * share) * DEPTH);
  tile.end = min(whole.end, (first + (whole.part + 1u) * share) * DEPTH);
  return tile;
}

fn meets_edge(tile: Tile, k: u32, length: u32) -> bool { return k < tile.start || k + length > tile.end; }

// A quad at `k`, with zeros for what is outside the tile.
fn trimmed(values: vec4<f32>, tile: Tile, k: u32, is_along_k: bool) -> vec4<f32> {
  let each = k + vec4(0u, 1u, 2u, 3u) * u32(is_along_k);
  return select(vec4(0.0), values, (each >= vec4(tile.start)) & (each < vec4(tile.end)));
}

// `sums + a × b`, for four values of k and four columns. `b[k]` holds the columns.
fn accumulated(sums: vec4<f32>, a: vec4<f32>, b: mat4x4<f32>) -> vec4<f32> {
  return fma(a.wwww, b[3], fma(a.zzzz, b[2], fma(a.yyyy, b[1], fma(a.xxxx, b[0], sums))));
}

// Hands over sums, given their place within the tile.
fn deliver(tile: Tile, down: u32, across: u32, sums: vec4<f32>) {
  let row = tile.row + down;
  let column = tile.column + across;
  if row < tile.row_end && column < tile.column_end { keep(tile, row, column, sums); }
}
