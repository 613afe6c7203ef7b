// What the two loops for a few rows share. Each element of b is used by one thread, so it goes straight to registers.
// Cost:     bound by the bandwidth of reading b once. The rows of a come from the cache.
// Requires: the runs of a lie along k. The loop defines `take_turn(tile, k, is_edge)`, which sums TURN values of k.

var<private> a_lines: array<A_Line, ROWS>;

// A quad of a. The quads of a run repeat its fetch, which the compiler then does once.
fn a_quad(tile: Tile, row: u32, k: u32, is_edge: bool) -> vec4<f32> {
  let values = a_unpack(a_fetch(a_lines[row], k / (4u * A_QUADS) * (4u * A_QUADS)), k / 4u % A_QUADS);
  if is_edge { return trimmed(values, tile, k, true); }
  return values;
}

// Takes the turn `own` of each step.
fn take_turns(tile: Tile, own: u32) {
  /*unroll*/ for (var row = 0u; row < ROWS; row++) { a_lines[row] = a_line(tile, min(tile.row + row, tile.row_end - 1u)); }
  for (var turn = tile.start / DEPTH * (DEPTH / TURN) + own; turn * TURN < tile.end; turn += DEPTH / TURN) {
    if meets_edge(tile, turn * TURN, TURN) {
      take_turn(tile, turn * TURN, true);
    } else {
      take_turn(tile, turn * TURN, false);
    }
  }
}
