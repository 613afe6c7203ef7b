// As team.wgsl, by shuffles. A team that fits in a subgroup meets no barrier.
// Requires: subgroups are runs of neighbouring threads, as every driver makes them in a one-dimensional workgroup.

// One for each subgroup, which has at least four lanes.
var<workgroup> team_totals: array<Total, (THREADS + 3u) / 4u>;

fn fold_lanes(value: Total, count: u32) -> Total {
  var total = value;
  for (var span = 1u; span < count; span *= 2u) { total = combine(total, subgroupShuffleXor(total, span)); }
  return total;
}

fn team_fold(value: Total, thread: u32) -> Total {
  var total = fold_lanes(value, min(TEAM, lanes));
  if TEAM <= FEWEST_LANES { return total; }
  // Runs of `span` threads agree on their total. Each lane takes that of another run.
  for (var span = lanes; span < TEAM; span *= lanes) {
    let run_index = thread / span;
    workgroupBarrier();  // The last totals have been read.
    if thread % span == 0u { team_totals[run_index] = total; }
    workgroupBarrier();
    let count = min(TEAM / span, lanes);
    total = fold_lanes(team_totals[run_index - run_index % count + lane % count], count);
  }
  return total;
}
