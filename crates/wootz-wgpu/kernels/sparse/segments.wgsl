// The schedule of a segmented product: each matrix has its own range of k.
// Edges: a segment with an index out of range is empty.

fn run(group: u32, thread: u32) {
  var tile = tile_of(group);
  let start = start_move(tile.matrix);
  let end = end_move(tile.matrix);
  tile.start = u32(start.offset);
  tile.end = select(0u, u32(end.offset), start.valid);
  multiply(tile, thread);
}
