// What the scatters share: rows of args.row_length elements, which threads take WIDTH columns at a time.
// Requires: `targets`, the row that each position updates, or args.rows if an index there is out of range.
//           `Total`, which holds WIDTH elements while they are combined, and `combine(earlier, later)`.

// Neighbouring threads take neighbouring columns of one item, whatever the kernel means by that.
struct Task { item: u32, column: u32 }

fn task_of(group: u32, thread: u32) -> Task {
  let number = group * THREADS + thread;
  let across = args.row_length / WIDTH;
  return Task(number / across, number % across * WIDTH);
}

fn target_of(entry: u32) -> u32 { return targets_bits(i32(entry)); }

fn update(position: u32, column: u32) -> Total {
  return updates_load(updates_offset(position * args.row_length + column));
}

fn in_matrix(row: u32, column: u32) -> i32 { return i32(row * args.row_length + column); }
