// The loop of multiply-adds, which every adapter has.
// Work: a thread keeps DOWN by ACROSS blocks of 4 × 4 sums, spread evenly over the tile.
// Cost: with 2 by 2 blocks, 16 multiply-adds for each read of workgroup memory.

const THREADS_DOWN = ROWS / (4u * DOWN);
const THREADS_ACROSS = COLUMNS / (4u * ACROSS);

var<private> own_sums: array<array<vec4<f32>, ACROSS>, OWN_ROWS>;

// A thread's first block, down and across. Four neighbours make a square, so that pairs of them read the same of both
// operands, which NVIDIA's memory then serves twice as fast.
fn first_block(thread: u32) -> vec2<u32> {
  let square = thread / 4u;
  return 2u * vec2(square / (THREADS_ACROSS / 2u), square % (THREADS_ACROSS / 2u)) + vec2(thread / 2u % 2u, thread % 2u);
}

fn multiply_step(thread: u32) {
  let first = first_block(thread);
  for (var layer = 0u; layer < DEPTH / 4u; layer++) {
    var columns: array<mat4x4<f32>, ACROSS>;
    /*unroll*/ for (var j = 0u; j < ACROSS; j++) { columns[j] = b_block(layer, first.y + j * THREADS_ACROSS, false); }
    /*unroll*/ for (var i = 0u; i < DOWN; i++) {
      let rows = a_block(layer, first.x + i * THREADS_DOWN, true);
      /*unroll*/ for (var row = 0u; row < 4u; row++) {
        /*unroll*/ for (var j = 0u; j < ACROSS; j++) {
          own_sums[4u * i + row][j] = accumulated(own_sums[4u * i + row][j], rows[row], columns[j]);
        }
      }
    }
  }
}

fn multiply(tile: Tile, thread: u32) {
  own_sums = array<array<vec4<f32>, ACROSS>, OWN_ROWS>();
  let part = part_of(tile);
  for (var k = first_step(part, thread); k < part.end; k += DEPTH) {
    stage_step(part, k, thread);
    multiply_step(thread);
  }
  let first = first_block(thread);
  // A real loop, as an epilogue can be long. The sums stay in registers only if every index is a constant.
  for (var row = 0u; row < OWN_ROWS; row++) {
    var sums = own_sums[0];
    /*unroll*/ for (var each = 0u; each < OWN_ROWS; each++) { if each == row { sums = own_sums[each]; } }
    let down = 4u * (first.x + row / 4u * THREADS_DOWN) + row % 4u;
    /*unroll*/ for (var j = 0u; j < ACROSS; j++) { deliver(tile, down, 4u * (first.y + j * THREADS_ACROSS), sums[j]); }
  }
}
