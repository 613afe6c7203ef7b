// In place of a mask that is absent. See masks.wgsl.

fn x_line(matrix: u32, line: u32) -> i32 { return 0; }

fn x_entry(line: i32, block: u32) -> f32 { return 1.0; }
