// Gather, for elements of BITS bits, 8 or 16, that do not come in aligned words.
// Work:     a thread fills one word of the output, an element at a time, so that no store has to be atomic.
// Requires: the output bound as words. Its first element is number args.skew of the first word.
// Edges:    the rest of the first and the last word is kept. Bad indices are as in vectors.wgsl.

const PARTS = 32u / BITS;

fn run(group: u32, thread: u32) {
  let word = group * THREADS + thread;
  var first_bad = NO_POSITION;
  var bits = 0u;
  var filled = 0u;
  for (var part = 0u; part < PARTS; part++) {
    let element = word * PARTS + part - args.skew;  // wraps round before the first
    let inside = min(element, args.size - 1u);
    let found = indices_move(inside);
    let value = select(0u, source_bits(source_offset(inside) + found.offset), found.valid);
    bits |= value << (part * BITS);
    filled |= select(0u, (1u << BITS) - 1u, element == inside) << (part * BITS);
    first_bad = min(first_bad, select(inside, NO_POSITION, found.valid));
  }
  if filled == 0u { return; }
  if filled != 0xffffffffu { bits = (bits & filled) | (output_bits(i32(word)) & ~filled); }
  output_store_bits(i32(word), bits);
  if first_bad != NO_POSITION { flag_position(first_bad / args.row_size); }
}
