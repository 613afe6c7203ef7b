// The loop for depthwise convolutions, narrow groups, and their weight gradients, where a group would not fill a tile.
// Work:     the columns are the filters of all groups. A thread owns four of them in LINES rows, and reads for itself.
// Cost:     bound by reads from the cache, one for every four multiply-adds if the groups allow vectors.
// Requires: `input_four(at)` and `stored_four(at)` read at four offsets.
// Numerics: f32 sums in the order of the terms.

const ABREAST = COLUMNS / 4u;

fn multiply(whole: Tile, thread: u32) {
  let tile = part_of(whole);
  let down = thread / ABREAST;
  let across = thread % ABREAST * 4u;
  if tile.row + down >= tile.row_end || tile.column + across >= tile.column_end { return; }
  let columns = tile.column + across + vec4(0u, 1u, 2u, 3u);
  let in_input = vec4<i32>(columns / args.filters) * args.group_stride;
  let in_stored = vec4<i32>(columns) * args.stored_column_stride;

  var rows: array<Point, LINES>;
  var sums: array<vec4<f32>, LINES>;
  /*unroll*/ for (var i = 0u; i < LINES; i++) { rows[i] = row_at(tile.row + down + i * (ROWS / LINES)); }
  for (var k = tile.start; k < tile.end; k++) {
    let term = term_at(k);
    let factors = stored_four(in_stored + i32(term_whole(phase_terms, k)) * args.stored_term_stride);
    /*unroll*/ for (var i = 0u; i < LINES; i++) {
      let point = plus(rows[i], term);
      sums[i] = fma(select(vec4(0.0), input_four(in_input + point.offset), is_in_image(point)), factors, sums[i]);
    }
  }
  // A real loop, as an epilogue can be long. The sums move up, so every index is a constant.
  for (var line = 0u; line < LINES; line++) {
    deliver(tile, down + line * (ROWS / LINES), across, sums[0]);
    /*unroll*/ for (var i = 0u; i < LINES; i++) { sums[i] = sums[(i + 1u) % LINES]; }
  }
}
