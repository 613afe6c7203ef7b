// The rest of a loader whose lines picks.wgsl finds.

alias X_Line = X_STORED_Line;
alias X_Bits = X_STORED_Bits;

fn x_fetch(line: X_Line, k: u32) -> X_Bits { return x_stored_fetch(line, k); }

fn x_unpack(bits: X_Bits, quad: u32) -> vec4<f32> { return x_stored_unpack(bits, quad); }
