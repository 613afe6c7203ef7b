// The general loader of windows: a run is one read of neighbouring channels, under any stride, padding and dilation.
// Requires: a group's channels are whole aligned runs. `input_run(at)` reads one, and `input_quad(bits, quad)` unpacks it.

alias A_Line = Point;

// Padding is blanked a step later, so that nothing waits for the read.
struct A_Bits { bits: vec4<u32>, is_in_image: bool }

fn a_line(tile: Tile, line: u32) -> A_Line { return row_at(line); }

fn a_fetch(line: A_Line, k: u32) -> A_Bits {
  let point = plus(line, term_at(k));
  return A_Bits(input_run(point.offset), is_in_image(point));
}

fn a_unpack(fetched: A_Bits, quad: u32) -> vec4<f32> {
  return input_quad(select(vec4(0u), fetched.bits, fetched.is_in_image), quad);
}
