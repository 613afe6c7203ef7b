// The schedule of a block-masked product, for matrices and for a few rows alike.
// Work:     a workgroup lists the blocks along k that are on for its tile. The engine sees those side by side, as one
//           shorter k, so no lane idles and the parts of a split are even. listed.wgsl translates back.
// Cost:     blocks that are off are never read, nor is anything for a tile whose output is off.
// Requires: each mask has one entry for all of a tile's lines. A part of k touches at most LIST_LENGTH blocks.

// The block of each rank in this workgroup's part of k. It is a ring, as the part may start at any rank.
var<workgroup> listed: array<u32, LIST_LENGTH>;
var<workgroup> lengths: array<u32, THREADS>;

// The k in memory for a k of the engine.
fn stored_depth(k: u32) -> u32 {
  if !IS_LISTED { return k; }
  return listed[k / BLOCK % LIST_LENGTH] * BLOCK + k % BLOCK;
}

// How many values of k a block adds, given the tile's lines in the masks of a and b.
fn length_of(lines: vec2<i32>, block: u32) -> u32 {
  let is_live = is_on(a_mask_entry(lines.x, block)) & is_on(b_mask_entry(lines.y, block));
  return select(0u, min(BLOCK, args.k - block * BLOCK), is_live);
}

// Leaves in `lengths` the sum of each thread's `own` and those before it.
fn add_up_lengths(own: u32, thread: u32) -> u32 {
  var sum = own;
  lengths[thread] = sum;
  for (var distance = 1u; distance < THREADS; distance *= 2u) {
    workgroupBarrier();
    if thread >= distance { sum += lengths[thread - distance]; }
    workgroupBarrier();
    lengths[thread] = sum;
  }
  return sum;
}

// Gives the tile its shorter k. Each thread goes through a stretch of the blocks twice: to count, then to list.
fn list_blocks(whole: Tile, thread: u32) -> Tile {
  let lines = vec2(a_mask_line(whole.matrix, whole.row), b_mask_line(whole.matrix, whole.column));
  let blocks = (args.k + BLOCK - 1u) / BLOCK;
  let share = (blocks + THREADS - 1u) / THREADS;
  let end = min((thread + 1u) * share, blocks);
  var own = 0u;
  for (var block = thread * share; block < end; block++) { own += length_of(lines, block); }
  var k = add_up_lengths(own, thread) - own;

  var tile = whole;
  tile.end = workgroupUniformLoad(&lengths[THREADS - 1u]);
  let part = part_of(tile);
  for (var block = thread * share; block < end; block++) {
    let next = k + length_of(lines, block);
    if max(k, part.start) < min(next, part.end) { listed[k / BLOCK % LIST_LENGTH] = block; }
    k = next;
  }
  workgroupBarrier();
  return tile;
}

fn run(group: u32, thread: u32) {
  var tile = tile_of(group);
  if !is_on(output_entry(tile.matrix, tile.row, tile.column)) {
    tile.end = 0u;
  } else if IS_LISTED {
    tile = list_blocks(tile, thread);
  }
  multiply(tile, thread);
}
