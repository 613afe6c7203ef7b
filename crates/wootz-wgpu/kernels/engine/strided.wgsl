// The loader of matrices with any strides. `x_read(at)` gives the bytes of a run, and `x_offset(matrix)` finds a matrix.

// An offset, so a loader that wraps this one can move it.
alias X_Line = i32;
alias X_Bits = vec4<u32>;

fn x_line(tile: Tile, line: u32) -> X_Line { return x_offset(tile.matrix) + i32(line) * args.x_line_stride; }

fn x_fetch(line: X_Line, k: u32) -> X_Bits { return x_read(line + i32(k) * args.x_k_stride); }
