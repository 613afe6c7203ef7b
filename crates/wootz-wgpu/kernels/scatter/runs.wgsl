// A scatter whose entries are sorted by target, so that each row's updates are one run. `order` has their positions.
// Work:     a long run is shared out, as a tree over aligned blocks of FAN, FAN², ... entries. Where a run goes on into a
//           block, one thread folds that part of it, from the parts of the next smaller blocks. There is a dispatch for
//           each args.block. In the last, where that is 0, the head of each run collects the parts and updates its row.
// Cost:     each update is read once, and a thread folds at most FAN values of any one size of block.
// Numerics: the tree follows from the targets alone. Parts are not rounded to a narrow dtype.

const FAN = 1u << FAN_BITS;

fn goes_on_at(entry: u32) -> bool { return entry > 0u && target_of(entry - 1u) == target_of(entry); }

// Blocks that start at one entry share a place, as only the largest one's part is wanted in the end.
fn part_at(entry: u32, column: u32) -> i32 { return in_matrix(entry / FAN - 1u, column); }

// The part of a run in the `block` entries from `entry` on.
fn part_of(entry: u32, block: u32, column: u32) -> Total {
  if block == 1u { return update(order_bits(i32(entry)), column); }
  return parts_load(part_at(entry, column));
}

// Combines `earlier` with the run of `row` from `start` to at most `end`, always by the largest block that starts there.
fn fold(earlier: Total, row: u32, start: u32, end: u32, column: u32) -> Total {
  var total = earlier;
  var entry = start;
  while entry < end && target_of(entry) == row {
    let block = 1u << (firstTrailingBit(entry) / FAN_BITS * FAN_BITS);
    total = combine(total, part_of(entry, block, column));
    entry += block;
  }
  return total;
}

fn fold_block(task: Task) {
  if task.item >= (args.positions - 1u) / args.block { return; }
  let start = (task.item + 1u) * args.block;
  if !goes_on_at(start) { return; }
  let inner = args.block / FAN;
  let end = min(start + args.block, args.positions);
  let total = fold(part_of(start, inner, task.column), target_of(start), start + inner, end, task.column);
  parts_store(part_at(start, task.column), total);
}

// A thread takes the heads among args.share entries. It seeks each before it folds, so that neighbours fold together.
fn finish_runs(task: Task) {
  let end = min((task.item + 1u) * args.share, args.positions);
  for (var head = task.item * args.share; head < end; head++) {
    while head < end && goes_on_at(head) { head++; }
    if head == end { return; }
    let row = target_of(head);
    if row == args.rows { return; }
    let begun = combine(output_load(in_matrix(row, task.column)), part_of(head, 1u, task.column));
    output_store(in_matrix(row, task.column), fold(begun, row, head + 1u, args.positions, task.column));
  }
}

fn run(group: u32, thread: u32) {
  let task = task_of(group, thread);
  if args.block == 0u { finish_runs(task); } else { fold_block(task); }
}
