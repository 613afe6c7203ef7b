// A scatter of few updates, in one dispatch.
// Work:     a thread owns some columns of one position. If that is the first with its target, it applies all that have it.
// Cost:     every thread reads every target, so the square of the number of positions.
// Numerics: the old value, then the updates one by one.

fn run(group: u32, thread: u32) {
  let task = task_of(group, thread);
  if task.item >= args.positions { return; }
  let row = target_of(task.item);
  var is_first = row < args.rows;
  for (var earlier = 0u; earlier < task.item; earlier++) { is_first &= target_of(earlier) != row; }
  if !is_first { return; }

  var total = output_load(in_matrix(row, task.column));
  for (var position = task.item; position < args.positions; position++) {
    if target_of(position) == row { total = combine(total, update(position, task.column)); }
  }
  output_store(in_matrix(row, task.column), total);
}
