// claims[row] = the last position that targets the row. Rows that none targets are never touched, nor read later.
// Work:     a thread for each position, in two dispatches. The first replaces whatever the scratch memory held.

fn run(group: u32, thread: u32) {
  let position = group * THREADS + thread;
  if position >= args.positions { return; }
  let row = targets_bits(i32(position));
  if row >= args.rows { return; }
  if args.is_first != 0u {
    atomicStore(&claims[row], position);
  } else if atomicLoad(&claims[row]) < position {
    atomicMax(&claims[row], position);
  }
}
