// Products of integers and of complex numbers, which the engine's float32 loops cannot hold.
// Work:     a team of TEAM threads owns an element of the output, and its members take the terms in turn.
// Requires: `combine` and `times` for `Total`, and `scaled(sum, position)`, which applies alpha and the addend.

fn run(group: u32, thread: u32) {
  let own = group * (THREADS / TEAM) + thread / TEAM;
  let position = min(own, args.size - 1u);
  let row = a_offset(position);
  let column = b_offset(position);
  var sum = Total();
  for (var k = thread % TEAM; k < args.k; k += TEAM) {
    sum = combine(sum, times(a_load(row + i32(k) * args.a_k_stride), b_load(column + i32(k) * args.b_k_stride)));
  }
  sum = team_fold(sum, thread);
  if own < args.size && thread % TEAM == 0u { evaluate(position, scaled(sum, position)); }
}
