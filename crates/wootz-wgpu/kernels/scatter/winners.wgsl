// A scatter that sets, after claim.wgsl: a position copies its update if it holds the claim to its target.

fn run(group: u32, thread: u32) {
  let task = task_of(group, thread);
  if task.item >= args.positions { return; }
  let row = target_of(task.item);
  if row < args.rows && claims_bits(i32(row)) == task.item {
    output_store(in_matrix(row, task.column), update(task.item, task.column));
  }
}
