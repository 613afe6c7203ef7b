// The bound of a short loop. A GPU should unroll it, to have its loads in flight together. A software adapter would only
// take longer to compile, so the bound is hidden from it.

fn turns(count: u32) -> u32 { return count + select(args.zero, 0u, UNROLLS); }
