// Four neighbours of a line with any step. The last element stands in for those past it.

fn read_four(source: i32, first: u32) -> Four {
  let at = source + vec4<i32>(min(first + vec4(0u, 1u, 2u, 3u), vec4(args.length - 1u))) * args.input_step;
  return Four(input_load(at.x), input_load(at.y), input_load(at.z), input_load(at.w));
}
