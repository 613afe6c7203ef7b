// Gather: output[p] = source[p], moved by the indices at p.
// Work:     a thread copies ITEMS vectors, a group's width apart. A vector is WIDTH neighbours of a row, 4 to 16 bytes.
// Cost:     bound by memory bandwidth for rows, and by the rate of random accesses for single elements.
// Requires: every vector is aligned, in the source and in the output, and lies within one row.
// Edges:    a position with an index out of range gives zeros, and is flagged.

fn run(group: u32, thread: u32) {
  let first = (group * THREADS * ITEMS + thread) * WIDTH;
  var first_bad = NO_POSITION;
  var vectors: array<Bits, ITEMS>;
  // No branch and no store comes between the loads, so that all are in flight together.
  for (var item = 0u; item < ITEMS; item++) {
    let element = min(first + item * THREADS * WIDTH, args.size - WIDTH);
    let found = indices_move(element);
    vectors[item] = select(Bits(), source_bits(source_offset(element) + found.offset), found.valid);
    first_bad = min(first_bad, select(element, NO_POSITION, found.valid));
  }
  for (var item = 0u; item < ITEMS; item++) {
    let element = first + item * THREADS * WIDTH;
    if element < args.size { output_store_bits(i32(element), vectors[item]); }
  }
  if first_bad != NO_POSITION { flag_position(first_bad / args.row_size); }
}
