// Joins the attentions to each split of the keys, weighting each by its share of the softmax's total.
// Work:     a team takes four features of a query, and its members step through the splits.
// Requires: `partial` is [queries, splits, width] and `partial_statistics` [queries, splits, 2], both f32.
// Numerics: a fixed order; the result is rounded once.

alias Total = vec4<f32>;

var<private> seeks_maximum: bool;

fn combine(a: Total, b: Total) -> Total { return select(a + b, max(a, b), seeks_maximum); }

fn run(group: u32, thread: u32) {
  // Threads past the last job repeat it, since all must reach the barriers.
  let wanted = group * (THREADS / TEAM) + thread / TEAM;
  let job = min(wanted, args.jobs - 1u);
  let quads = (args.partial_length + 3u) / 4u;
  let row = job / quads;
  let places = job % quads * 4u + vec4(0u, 1u, 2u, 3u);
  let first = row * args.splits;
  let end = first + args.splits;

  var maximum = partial_statistics_load(i32(2u * first));
  for (var part = first + thread % TEAM; part < end; part += TEAM) {
    maximum = max(maximum, partial_statistics_load(i32(2u * part)));
  }
  seeks_maximum = true;
  maximum = team_fold(Total(maximum), thread).x;

  var total = 0.0;
  var sum = Total();
  for (var part = first + thread % TEAM; part < end; part += TEAM) {
    let at = i32(2u * part);
    let share = partial_statistics_load(at + 1) * exp(partial_statistics_load(at) - maximum);
    total += share;
    sum += share * partial_quad(i32(part * args.partial_length), places);
  }
  seeks_maximum = false;
  total = team_fold(Total(total), thread).x;
  sum = team_fold(sum, thread);

  if wanted == job && thread % TEAM == 0u {
    output_store_quad(output_offset(row), places, sum / total);
    if places.x == 0u { write_statistics(row, 0, maximum, total); }
  }
}
