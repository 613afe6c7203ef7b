// Reports the first index out of range, by position and then by array.
// Work:     a group tests args.span positions and flags the first bad one. If it is the only group, it goes on to write
//           the report. Otherwise a second dispatch does, of one group and with no positions.
// Requires: `visit(position, Move)`, which sees every position, and `report_position(position)`.

fn report_index(array_number: u32, index: vec2<u32>) {
  atomicStore(&report[args.report_first], ~array_number);
  atomicStore(&report[args.report_first + 1], index.x);
  atomicStore(&report[args.report_first + 2], index.y);
}

fn run(group: u32, thread: u32) {
  let end = min((group + 1u) * args.span, args.positions);
  var first_bad = NO_POSITION;
  for (var position = group * args.span + thread; position < end; position += THREADS) {
    let found = indices_move(position);
    visit(position, found);
    first_bad = min(first_bad, select(position, NO_POSITION, found.valid));
  }
  flag_position(first_bad);

  storageBarrier();
  if args.groups == 1u && thread == 0u {
    let position = flagged_position();
    if position != NO_POSITION { report_position(position); }
  }
}
