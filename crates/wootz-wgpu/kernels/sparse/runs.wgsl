// The schedule of a gathered product whose neighbouring positions mostly share a matrix of b.
// Work:     the rows of all positions are one tall matrix. A workgroup multiplies its tile once for each run in it.
// Cost:     each run but the first adds a row of tiles. It needs no list of the runs, and is right for any order.
// Requires: the runs of the loader of a lie along k, as a tile may start at any row.

var<workgroup> first_other: atomic<u32>;

// The first row that has another matrix than the tile's first row, or else its end.
fn end_of_run(tile: Tile, thread: u32) -> u32 {
  if thread == 0u { atomicStore(&first_other, tile.row_end); }
  workgroupBarrier();
  for (var row = tile.row + thread; row < tile.row_end; row += THREADS) {
    if picked_place(tile, row) != picked_place(tile, tile.row) { atomicMin(&first_other, row); }
  }
  return workgroupUniformLoad(&first_other);
}

fn run(group: u32, thread: u32) {
  var rest = tile_of(group);
  while rest.row < rest.row_end {
    var tile = rest;
    tile.row_end = end_of_run(rest, thread);
    multiply(tile, thread);
    rest.row = tile.row_end;
  }
}
