// The schedule that leaves nothing out: a workgroup for each part of each tile.

fn run(group: u32, thread: u32) { multiply(tile_of(group), thread); }
