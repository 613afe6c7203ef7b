// The first half of a radix pass: counts[tile, digit] = how many keys of the tile have the digit.

var<workgroup> histogram: array<atomic<u32>, DIGITS>;

fn run(group: u32, thread: u32) {
  let tile = tile_of(group);
  atomicStore(&histogram[thread], 0u);
  workgroupBarrier();
  for (var entry = tile.start + thread; entry < tile.end; entry += THREADS) {
    atomicAdd(&histogram[digit_of(keys_bits(i32(entry)))], 1u);
  }
  workgroupBarrier();
  counts_store_bits(i32(group * DIGITS + thread), atomicLoad(&histogram[thread]));
}
