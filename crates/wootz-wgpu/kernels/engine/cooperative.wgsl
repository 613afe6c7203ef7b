// The loop of cooperative matrices: tensor cores, and Metal's simdgroup matrices.
// Work:     each of OWNERS subgroups keeps DOWN by ACROSS fragments of SIDE × SIDE sums.
// Requires: THREADS makes OWNERS subgroups of the greatest size. If the driver makes more, the others only load.

const OWNERS_ACROSS = COLUMNS / (SIDE * ACROSS);
const OWNERS = ROWS / (SIDE * DOWN) * OWNERS_ACROSS;
const A_IS_ROW_MAJOR = A_ALONG_K;
const B_IS_ROW_MAJOR = !B_ALONG_K;

var<private> own_sums: array<Sums, FRAGMENTS>;
// A fragment of each owner, on its way out: which lane holds which sum is the driver's secret.
var<workgroup> outgoing: array<f32, OWNERS * SIDE * SIDE>;

// An owner's first row and column within the tile.
fn corner(owner: u32) -> vec2<u32> { return SIDE * vec2(owner / OWNERS_ACROSS * DOWN, owner % OWNERS_ACROSS * ACROSS); }

fn is_owner() -> bool { return THREADS / FEWEST_LANES == OWNERS || subgroup < OWNERS; }

fn multiply_fragments(first: vec2<u32>, k: u32) {
  var columns: array<B_Fragment, ACROSS>;
  /*unroll*/ for (var j = 0u; j < ACROSS; j++) { columns[j] = b_fragment(first.y + j * SIDE, k); }
  /*unroll*/ for (var i = 0u; i < DOWN; i++) {
    let rows = a_fragment(first.x + i * SIDE, k);
    /*unroll*/ for (var j = 0u; j < ACROSS; j++) {
      own_sums[i * ACROSS + j] = coopMultiplyAdd(rows, columns[j], own_sums[i * ACROSS + j]);
    }
  }
}

fn multiply_step(thread: u32) {
  if !is_owner() { return; }
  /*unroll*/ for (var layer = 0u; layer < LAYERS; layer++) { multiply_fragments(corner(subgroup), layer * SIDE); }
}

fn multiply(tile: Tile, thread: u32) {
  own_sums = array<Sums, FRAGMENTS>();
  take_steps(part_of(tile), thread);
  // A real loop, as in registers.wgsl.
  for (var fragment = 0u; fragment < FRAGMENTS; fragment++) {
    workgroupBarrier();  // The last fragments have gone out.
    /*unroll*/ for (var each = 0u; each < FRAGMENTS; each++) {
      if each == fragment && is_owner() { coopStoreT(own_sums[each], &outgoing[subgroup * SIDE * SIDE], SIDE); }
    }
    workgroupBarrier();
    let shift = SIDE * vec2(fragment / ACROSS, fragment % ACROSS);
    for (var at = 4u * thread; at < OWNERS * SIDE * SIDE; at += 4u * THREADS) {
      let place = corner(at / (SIDE * SIDE)) + shift + vec2(at / SIDE % SIDE, at % SIDE);
      deliver(tile, place.x, place.y, vec4(outgoing[at], outgoing[at + 1u], outgoing[at + 2u], outgoing[at + 3u]));
    }
  }
}
