// Map: evaluates a formula at every position.
// Work:  a thread takes WIDTH positions, and neighbouring threads take neighbouring ones.
// Cost:  bound by memory bandwidth.
// Edges: any size; `evaluate` stores no more than there is of a last vector.

fn run(group: u32, thread: u32) {
  let position = (group * THREADS + thread) * WIDTH;
  if position < args.size { evaluate(position); }
}
