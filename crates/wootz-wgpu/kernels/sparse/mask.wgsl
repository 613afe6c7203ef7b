// A mask in memory, of bools or of factors. See masks.wgsl.

fn x_line(matrix: u32, line: u32) -> i32 { return x_offset(matrix) + i32(line / BLOCK) * args.x_line_stride; }

fn x_entry(line: i32, block: u32) -> f32 { return f32(x_load(line + i32(block) * args.x_block_stride)); }
