// Folds a value over a team: TEAM neighbouring threads, which are a workgroup or a power-of-two part of one.
// Requires: `Total`, a numeric scalar or vector, and a commutative `combine(a: Total, b: Total) -> Total`. Every thread
//           of the workgroup makes the call, and each gets the total of its team.
// Numerics: a balanced tree over neighbours. team_subgroups.wgsl builds the same tree, whatever the subgroups' size.

var<workgroup> team_totals: array<Total, THREADS>;

fn team_fold(value: Total, thread: u32) -> Total {
  var total = value;
  for (var span = 1u; span < TEAM; span *= 2u) {
    workgroupBarrier();  // The last totals have been read.
    team_totals[thread] = total;
    workgroupBarrier();
    total = combine(total, team_totals[thread ^ span]);
  }
  return total;
}
