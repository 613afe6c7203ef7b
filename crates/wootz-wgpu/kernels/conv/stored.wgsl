// The loader of the operand that is stored: the weight, or a weight gradient's cotangent. It picks a phase's terms.
// Requires: if there are phases, a run along k stays within a tap.

alias B_Line = STORED_Line;
alias B_Bits = STORED_Bits;

fn b_line(tile: Tile, line: u32) -> B_Line { return stored_line(tile, line); }

fn b_fetch(line: B_Line, k: u32) -> B_Bits { return stored_fetch(line, term_whole(phase_terms, k)); }

fn b_unpack(bits: B_Bits, quad: u32) -> vec4<f32> { return stored_unpack(bits, quad); }
