// Reduce: combines [outer, length, inner] along the middle.
// Work:     `args.segments` teams share a line, and all their members step through it in turn. A member reads GROUP
//           neighbours at a time: along the line if inner is 1, else for as many OUTPUTS. With several segments the
//           totals go to scratch memory, and a second dispatch combines them.
// Cost:     bound by memory bandwidth.
// Requires: GROUP divides the length or inner. `read_group(position, place)` gives GROUP totals, and
//           `write_group(at, totals)` takes OUTPUTS of them.
// Numerics: the order follows from TEAM, GROUP and the segments, which the planner takes from the extents alone.

// How far along the line one read goes.
const SPAN = GROUP / OUTPUTS;

fn run(group: u32, thread: u32) {
  // Threads past the last job repeat it, since all must reach the barriers.
  let wanted = group * (THREADS / TEAM) + thread / TEAM;
  let job = min(wanted, args.jobs - 1u);
  let across = args.inner / OUTPUTS;
  let segment = job / across % args.segments;
  let origin = job / across / args.segments * args.length * args.inner + job % across * OUTPUTS;
  let stride = args.segments * TEAM * SPAN;

  var totals: array<Total, OUTPUTS>;
  for (var i = 0u; i < OUTPUTS; i++) { totals[i] = identity(); }
  for (var first = (segment * TEAM + thread % TEAM) * SPAN; first < args.length; first += AHEAD * stride) {
    // No branch comes between these reads, so they are in flight together.
    for (var turn = 0u; turn < turns(AHEAD); turn++) {
      let place = first + turn * stride;
      var values = read_group(origin + min(place, args.length - SPAN) * args.inner, place);
      for (var i = 0u; i < GROUP; i++) {
        let total = totals[i % OUTPUTS];
        totals[i % OUTPUTS] = select(total, combine(total, values[i]), place < args.length);
      }
    }
  }
  for (var i = 0u; i < OUTPUTS; i++) { totals[i] = team_fold(totals[i], thread); }
  if wanted == job && thread % TEAM == 0u { write_group(i32(job * OUTPUTS), totals); }
}
