// The second half of a radix pass: moves keys and places into the order of one digit, and keeps the order of equals.
// Work:     a group goes through its tile THREADS keys at a time. Each thread sets its own bit in the mask of its key's
//           digit, and the bits below that count the equals before it. This needs no subgroups.
// Cost:     every group sums the counts of its row's tiles for itself, which saves a dispatch but wants few tiles.
// Edges:    with args.is_fresh, `places` is not read: each key is still in its own place.

const MASK_WORDS = THREADS / 32u;

var<workgroup> masks: array<atomic<u32>, MASK_WORDS * DIGITS>;
var<workgroup> starts: array<u32, DIGITS>;

// How many keys of the row go before the first one in this group's tile that has `digit`.
fn keys_before(group: u32, digit: u32) -> u32 {
  let first_tile = group - group % args.tiles;
  var in_row = 0u;
  var in_earlier_tiles = 0u;
  for (var tile = first_tile; tile < first_tile + args.tiles; tile++) {
    let count = counts_bits(i32(tile * DIGITS + digit));
    in_row += count;
    in_earlier_tiles += select(0u, count, tile < group);
  }
  var up_to_digit = in_row;
  for (var span = 1u; span < DIGITS; span *= 2u) {
    starts[digit] = up_to_digit;
    workgroupBarrier();
    if digit >= span { up_to_digit += starts[digit - span]; }
    workgroupBarrier();
  }
  return up_to_digit - in_row + in_earlier_tiles;
}

// How many of the first `threads` threads hold `digit`.
fn holders(digit: u32, threads: u32) -> u32 {
  var count = 0u;
  for (var word = 0u; word * 32u < threads; word++) {
    let beyond = 32u - min(threads - word * 32u, 32u);
    count += countOneBits(atomicLoad(&masks[word * DIGITS + digit]) << beyond);
  }
  return count;
}

fn run(group: u32, thread: u32) {
  let tile = tile_of(group);
  var start = tile.row_start + keys_before(group, thread);
  for (var first = tile.start; first < tile.end; first += THREADS) {
    let is_inside = first + thread < tile.end;
    let entry = min(first + thread, tile.end - 1u);
    let key = keys_bits(i32(entry));
    var place = entry - tile.row_start;
    if args.is_fresh == 0u { place = places_bits(i32(entry)); }
    let digit = digit_of(key);

    starts[thread] = start;
    for (var word = 0u; word < MASK_WORDS; word++) { atomicStore(&masks[word * DIGITS + thread], 0u); }
    workgroupBarrier();
    if is_inside { atomicOr(&masks[thread / 32u * DIGITS + digit], 1u << (thread % 32u)); }
    workgroupBarrier();
    if is_inside {
      let to = i32(starts[digit] + holders(digit, thread));
      next_keys_store_bits(to, key);
      next_places_store_bits(to, place);
    }
    start += holders(thread, THREADS);
    workgroupBarrier();  // The masks and the starts have been read.
  }
}
