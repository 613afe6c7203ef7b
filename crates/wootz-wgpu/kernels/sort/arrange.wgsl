// Stores the `outcome(row_start, place)` of each place, in the order that the radix sort has found.

fn run(group: u32, thread: u32) {
  let entry = group * THREADS + thread;
  if entry >= args.rows * args.row_length { return; }
  output_store_bits(i32(entry), outcome(entry - entry % args.row_length, places_bits(i32(entry))));
}
