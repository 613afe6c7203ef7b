// As write_elements.wgsl, for a line of aligned vectors that is written forwards or backwards.

fn write_four(line: u32, first: u32, results: Four) {
  let is_reversed = args.output_step < 0;
  let at = output_offset(line) + i32(first) * args.output_step - 3 * i32(is_reversed);
  let v = vec4(results[0], results[1], results[2], results[3]);
  if first < args.length { output_store(at, select(v, v.wzyx, is_reversed)); }
}
