// The loop for a few rows if the runs of b lie along k, as a layer's weights do.
// Work: a team of TEAM threads owns four columns. Its members take runs in turn, and fold their sums at the end.

const TURN = 4u * B_QUADS;

alias Total = vec4<f32>;
fn combine(a: Total, b: Total) -> Total { return a + b; }

var<private> b_lines: array<B_Line, 4>;
var<private> own_sums: array<vec4<f32>, ROWS>;

fn take_turn(tile: Tile, k: u32, is_edge: bool) {
  var fetched: array<B_Bits, 4>;
  /*unroll*/ for (var j = 0u; j < 4u; j++) { fetched[j] = b_fetch(b_lines[j], k); }
  /*unroll*/ for (var quad = 0u; quad < B_QUADS; quad++) {
    var columns: mat4x4<f32>;
    /*unroll*/ for (var j = 0u; j < 4u; j++) {
      columns[j] = b_unpack(fetched[j], quad);
      if is_edge { columns[j] = trimmed(columns[j], tile, k + 4u * quad, true); }
    }
    /*unroll*/ for (var row = 0u; row < ROWS; row++) {
      own_sums[row] = accumulated(own_sums[row], a_quad(tile, row, k + 4u * quad, is_edge), transpose(columns));
    }
  }
}

fn multiply(tile: Tile, thread: u32) {
  let across = thread / TEAM * 4u;
  let member = thread % TEAM;
  /*unroll*/ for (var j = 0u; j < 4u; j++) { b_lines[j] = b_line(tile, min(tile.column + across + j, tile.column_end - 1u)); }
  own_sums = array<vec4<f32>, ROWS>();
  take_turns(part_of(tile), member);
  // Each row is finished by a member of its own: a team has at least ROWS.
  var sums = vec4(0.0);
  /*unroll*/ for (var row = 0u; row < ROWS; row++) { sums = select(sums, team_fold(own_sums[row], thread), member == row); }
  if member < ROWS { deliver(tile, member, across, sums); }
}
