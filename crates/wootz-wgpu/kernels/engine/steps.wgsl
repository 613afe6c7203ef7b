// What the two loops for matrices share. They go along k in steps of DEPTH, through workgroup memory, and define
// `multiply_step(thread)`. The next step's reads are under way meanwhile, into registers.

fn take_steps(tile: Tile, thread: u32) {
  if tile.start >= tile.end { return; }
  a_begin(tile, tile.row, tile.row_end, thread);
  b_begin(tile, tile.column, tile.column_end, thread);
  var k = tile.start / DEPTH * DEPTH;
  a_prefetch(k, thread);
  b_prefetch(k, thread);
  while k < tile.end {
    workgroupBarrier();  // The last step has been multiplied.
    if meets_edge(tile, k, DEPTH) {
      a_stage(tile, k, thread, true);
      b_stage(tile, k, thread, true);
    } else {
      a_stage(tile, k, thread, false);
      b_stage(tile, k, thread, false);
    }
    workgroupBarrier();
    k += DEPTH;
    if k < tile.end {
      a_prefetch(k, thread);
      b_prefetch(k, thread);
    }
    multiply_step(thread);
  }
}
