// Stores those of four neighbours that lie in the line.

fn write_four(line: u32, first: u32, results: Four) {
  let at = output_offset(line) + i32(first) * args.output_step;
  if first < args.length { output_store(at, results[0]); }
  if first + 1u < args.length { output_store(at + args.output_step, results[1]); }
  if first + 2u < args.length { output_store(at + 2 * args.output_step, results[2]); }
  if first + 3u < args.length { output_store(at + 3 * args.output_step, results[3]); }
}
