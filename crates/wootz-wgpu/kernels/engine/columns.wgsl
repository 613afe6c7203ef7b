// The loop for a few rows if the runs of b lie across its columns.
// Work: a thread owns a run of columns. The slices of ABREAST threads take turns along k, and add up at the end.

const TURN = 4u * TURN_QUADS;
const ABREAST = COLUMNS / (4u * B_QUADS);

var<private> b_own_line: B_Line;
// By row, then by quad.
var<private> own_sums: array<vec4<f32>, OWN_QUADS>;

fn take_turn(tile: Tile, first: u32, is_edge: bool) {
  // All reads of a turn are under way before the first is needed.
  var fetched: array<B_Bits, TURN>;
  /*unroll*/ for (var layer = 0u; layer < TURN_QUADS; layer++) {
    /*unroll*/ for (var i = 0u; i < 4u; i++) { fetched[4u * layer + i] = b_fetch(b_own_line, first + 4u * layer + i); }
  }
  /*unroll*/ for (var layer = 0u; layer < TURN_QUADS; layer++) {
    let k = first + 4u * layer;
    /*unroll*/ for (var quad = 0u; quad < B_QUADS; quad++) {
      var block: mat4x4<f32>;
      /*unroll*/ for (var i = 0u; i < 4u; i++) {
        block[i] = b_unpack(fetched[4u * layer + i], quad);
        if is_edge { block[i] = trimmed(block[i], tile, k + i, false); }
      }
      /*unroll*/ for (var row = 0u; row < ROWS; row++) {
        own_sums[row * B_QUADS + quad] = accumulated(own_sums[row * B_QUADS + quad], a_quad(tile, row, k, is_edge), block);
      }
    }
  }
}

fn multiply(tile: Tile, thread: u32) {
  let run = 4u * B_QUADS;
  let across = thread % ABREAST * run;
  b_own_line = b_line(tile, min(tile.column + across, (tile.column_end - 1u) / run * run));
  own_sums = array<vec4<f32>, OWN_QUADS>();
  take_turns(part_of(tile), thread / ABREAST);
  // A real loop, as in registers.wgsl.
  for (var quad = 0u; quad < (tile.row_end - tile.row) * B_QUADS; quad++) {
    var sums = own_sums[0];
    /*unroll*/ for (var each = 0u; each < OWN_QUADS; each++) { if each == quad { sums = own_sums[each]; } }
    sums = sum_of_slices(sums, thread, ABREAST);
    if thread < ABREAST { deliver(tile, quad / B_QUADS, across + 4u * (quad % B_QUADS), sums); }
  }
}
