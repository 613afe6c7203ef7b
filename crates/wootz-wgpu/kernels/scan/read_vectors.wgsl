// As read_elements.wgsl, for a line of aligned vectors that is read forwards or backwards.

fn read_four(source: i32, first: u32) -> Four {
  let is_reversed = args.input_step < 0;
  let stored = input_load(source + i32(min(first, args.length - 4u)) * args.input_step - 3 * i32(is_reversed));
  let v = select(stored, stored.wzyx, is_reversed);
  return Four(v.x, v.y, v.z, v.w);
}
