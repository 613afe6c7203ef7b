// Sorts short rows by a bitonic network in workgroup memory.
// Work:     a group holds SLOTS keys with their places: whole rows, each padded to args.padded, a power of two.
// Requires: a file of keys, and `outcome(row_start, place)`, which is what to store for an element.
// Edges:    places break ties. That makes the sort stable, and puts the padding after the greatest key.

var<workgroup> keys: array<Key, SLOTS>;
var<workgroup> places: array<u32, SLOTS>;

fn put_in_order(low: u32, high: u32) {
  let low_key = keys[low];
  let high_key = keys[high];
  let low_place = places[low];
  let high_place = places[high];
  if key_is_less(high_key, low_key) | (all(high_key == low_key) & (high_place < low_place)) {
    keys[low] = high_key;
    keys[high] = low_key;
    places[low] = high_place;
    places[high] = low_place;
  }
}

fn run(group: u32, thread: u32) {
  let first_row = group * (SLOTS / args.padded);
  for (var slot = thread; slot < SLOTS; slot += THREADS) {
    let row = first_row + slot / args.padded;
    let place = slot % args.padded;
    var key = ~Key();
    if row < args.rows && place < args.row_length {
      key = key_of(input_bits(input_offset(row * args.row_length + place)));
    }
    keys[slot] = key;
    places[slot] = place;
  }

  // A merge begins by comparing its halves as mirror images, so that every run can be ascending.
  for (var merged = 2u; merged <= args.padded; merged *= 2u) {
    for (var gap = merged / 2u; gap > 0u; gap /= 2u) {
      workgroupBarrier();
      for (var pair = thread; pair < SLOTS / 2u; pair += THREADS) {
        let low = 2u * pair - (pair & (gap - 1u));
        put_in_order(low, low ^ select(gap, merged - 1u, 2u * gap == merged));
      }
    }
  }
  workgroupBarrier();

  for (var slot = thread; slot < SLOTS; slot += THREADS) {
    let row = first_row + slot / args.padded;
    let rank = slot % args.padded;
    let row_start = row * args.row_length;
    if row < args.rows && rank < args.row_length {
      output_store_bits(i32(row_start + rank), outcome(row_start, places[slot]));
    }
  }
}
