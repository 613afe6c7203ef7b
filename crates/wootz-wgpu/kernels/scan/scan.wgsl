// Scan: running totals of [outer, length, inner] along the middle.
// Work:     a team (or one thread) takes a segment of a line, each member RUN neighbours at a time. With several segments
//           there are three dispatches: for each segment's total, for the scan of those, and for the results.
// Cost:     bound by memory bandwidth; with several segments the input is read twice.
// Requires: a segment is a multiple of TEAM · RUN. The planner turns a reverse scan into negative steps.
// Numerics: the order follows from TEAM, RUN and the segments, which the planner takes from the extents alone.

alias Four = array<Total, 4>;

// The total of the members before this one.
fn scan_team(value: Total, thread: u32) -> Total {
  if TEAM == 1u { return identity(); }
  let member = thread % TEAM;
  var total = value;
  for (var distance = 1u; distance < TEAM; distance *= 2u) {
    total = select(total, combine(from_member(total, member - distance, thread), total), member >= distance);
  }
  return select(identity(), from_member(total, member - 1u, thread), member > 0u);
}

fn run(group: u32, thread: u32) {
  // Threads past the last job repeat it, since all must reach the barriers.
  let wanted = group * (THREADS / TEAM) + thread / TEAM;
  let job = min(wanted, args.jobs - 1u);
  let segment = job / args.inner % args.segments;
  let line = job / args.inner / args.segments * args.inner + job % args.inner;
  let source = input_offset(line);

  var carry = combine(identity(), carried(i32(job)));
  for (var done = 0u; done < args.segment_length; done += TEAM * RUN) {
    let first = segment * args.segment_length + done + thread % TEAM * RUN;
    // What lies past the end of the line reaches no result, so any element will do for it.
    var values: array<Four, RUN / 4u>;
    for (var i = 0u; i < RUN / 4u; i++) { values[i] = read_four(source, first + 4u * i); }
    for (var i = 1u; i < RUN; i++) {
      values[i / 4u][i % 4u] = combine(values[(i - 1u) / 4u][(i - 1u) % 4u], values[i / 4u][i % 4u]);
    }

    let before = combine(carry, scan_team(values[RUN / 4u - 1u][3], thread));
    var total = before;
    for (var i = 0u; i < RUN / 4u; i++) {
      var results: Four;
      for (var j = 0u; j < 4u; j++) {
        let next = combine(before, values[i][j]);
        results[j] = select(total, next, args.inclusive != 0u);
        total = next;
      }
      if wanted == job { write_four(line, first + 4u * i, results); }
    }
    carry = total;
    if TEAM > 1u { carry = from_member(total, TEAM - 1u, thread); }
  }
  if wanted == job && thread % TEAM == 0u { write_total(i32(job), carry); }
}
