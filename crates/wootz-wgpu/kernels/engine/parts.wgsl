// Adds up the parts of a split product, and finishes it.
// Work: a workgroup owns `args.across` quads of the output. Its slices of that many threads take the parts in turn.

fn run(group: u32, thread: u32) {
  let quads_in_row = (args.n + 3u) / 4u;
  let quads = args.matrices * args.m * quads_in_row;
  let quad = group * args.across + thread % args.across;
  var sums = vec4(0.0);
  for (var part = thread / args.across; part < args.parts; part += THREADS / args.across) {
    sums += partial_load(i32(4u * (part * quads + min(quad, quads - 1u))));
  }
  sums = sum_of_slices(sums, thread, args.across);
  if thread < args.across && quad < quads {
    let line = quad / quads_in_row;
    finish(line / args.m, line % args.m, quad % quads_in_row * 4u, sums);
  }
}
