// Counts the turns of one long loop, which some drivers cut short without a word.

fn run(group: u32, thread: u32) {
  for (var turn = 0u; turn < args.turns; turn++) { atomicAdd(&count[0], 1u); }
}
