// What the two loops for matrices share. They go along k in steps of DEPTH, through workgroup memory. While they multiply
// one step, the reads of the next are under way, into registers.

// Starts to read the first step, and gives its k, which is past the end if the sum is empty.
fn first_step(tile: Tile, thread: u32) -> u32 {
  if tile.start >= tile.end { return tile.end; }
  a_begin(tile, tile.row, tile.row_end, thread);
  b_begin(tile, tile.column, tile.column_end, thread);
  let k = tile.start / DEPTH * DEPTH;
  a_prefetch(k, thread);
  b_prefetch(k, thread);
  return k;
}

// Puts the step at `k` in workgroup memory, and starts to read the next.
fn stage_step(tile: Tile, k: u32, thread: u32) {
  workgroupBarrier();  // The last step has been multiplied.
  if meets_edge(tile, k, DEPTH) {
    a_stage(tile, k, thread, true);
    b_stage(tile, k, thread, true);
  } else {
    a_stage(tile, k, thread, false);
    b_stage(tile, k, thread, false);
  }
  workgroupBarrier();
  if k + DEPTH < tile.end {
    a_prefetch(k + DEPTH, thread);
    b_prefetch(k + DEPTH, thread);
  }
}
