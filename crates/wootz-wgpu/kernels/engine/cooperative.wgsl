// The loop of cooperative matrices: tensor cores, and Metal's simdgroup matrices.
// Work:     each of OWNERS subgroups keeps DOWN by ACROSS fragments of SIDE × SIDE sums.
// Requires: THREADS makes OWNERS subgroups of the greatest size. If the driver makes more, the others only load.

const OWNERS_ACROSS = COLUMNS / (SIDE * ACROSS);
const OWNERS = ROWS / (SIDE * DOWN) * OWNERS_ACROSS;
const A_IS_ROW_MAJOR = A_ALONG_K;
const B_IS_ROW_MAJOR = !B_ALONG_K;

// A fragment of each owner, on its way out: which lane holds which sum is the driver's secret.
var<workgroup> outgoing: array<f32, OWNERS * SIDE * SIDE>;

// An owner's first row and column within the tile.
fn corner(owner: u32) -> vec2<u32> { return SIDE * vec2(owner / OWNERS_ACROSS * DOWN, owner % OWNERS_ACROSS * ACROSS); }

fn is_owner() -> bool { return THREADS / FEWEST_LANES == OWNERS || subgroup < OWNERS; }

// Every fragment is a variable of its own in this one function, so that the driver keeps it in registers: in a private
// array, they are six times slower on an H200. The branches are uniform within a subgroup, which naga cannot tell.
@diagnostic(off, derivative_uniformity)
fn multiply(tile: Tile, thread: u32) {
  /*unroll*/ for (var i = 0u; i < DOWN; i++) {
    /*unroll*/ for (var j = 0u; j < ACROSS; j++) { var sums_$i_$j: Sums; }
  }
  let first = corner(subgroup % OWNERS);
  let part = part_of(tile);
  for (var k = first_step(part, thread); k < part.end; k += DEPTH) {
    stage_step(part, k, thread);
    if is_owner() {
      /*unroll*/ for (var layer = 0u; layer < LAYERS; layer++) {
        /*unroll*/ for (var j = 0u; j < ACROSS; j++) { let columns_$j = b_fragment(first.y + $j * SIDE, layer * SIDE); }
        /*unroll*/ for (var i = 0u; i < DOWN; i++) {
          let rows_$i = a_fragment(first.x + $i * SIDE, layer * SIDE);
          /*unroll*/ for (var j = 0u; j < ACROSS; j++) { sums_$i_$j = coopMultiplyAdd(rows_$i, columns_$j, sums_$i_$j); }
        }
      }
    }
  }
  // A real loop, as in registers.wgsl.
  for (var fragment = 0u; fragment < DOWN * ACROSS; fragment++) {
    workgroupBarrier();  // The last fragments have gone out.
    /*unroll*/ for (var i = 0u; i < DOWN; i++) {
      /*unroll*/ for (var j = 0u; j < ACROSS; j++) {
        if fragment == $i * ACROSS + $j && is_owner() { coopStoreT(sums_$i_$j, &outgoing[subgroup % OWNERS * SIDE * SIDE], SIDE); }
      }
    }
    workgroupBarrier();
    let shift = SIDE * vec2(fragment / ACROSS, fragment % ACROSS);
    for (var at = 4u * thread; at < OWNERS * SIDE * SIDE; at += 4u * THREADS) {
      let place = corner(at / (SIDE * SIDE)) + shift + vec2(at / SIDE % SIDE, at % SIDE);
      deliver(tile, place.x, place.y, vec4(outgoing[at], outgoing[at + 1u], outgoing[at + 2u], outgoing[at + 3u]));
    }
  }
}
