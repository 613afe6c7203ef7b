// Writes word args.word of each element's key, for the radix sort. A high word goes where the low one has been sorted to.

fn run(group: u32, thread: u32) {
  let entry = group * THREADS + thread;
  if entry >= args.rows * args.row_length { return; }
  var element = entry;
  if args.word > 0u { element = entry - entry % args.row_length + places_bits(i32(entry)); }
  keys_store_bits(i32(entry), key_word(key_of(input_bits(input_offset(element))), args.word));
}
