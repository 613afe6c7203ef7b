// The loader of windows with few channels, odd ones, or any strides between them. A run is four neighbours in the filter.
// Cost: runs cross from tap to tap, so nothing is padded: 7 × 7 taps of 3 channels are 147 elements. With channels last, a
//       row of taps is contiguous, and the reads of neighbouring threads fall together.

// The rows of a run's elements. If it lies along k they are the same, and the compiler keeps one.
alias A_Line = array<Point, 4>;
struct A_Bits { values: vec4<f32>, is_in_image: vec4<bool> }

fn a_line(tile: Tile, line: u32) -> A_Line {
  var rows: A_Line;
  /*unroll*/ for (var i = 0u; i < 4u; i++) { rows[i] = row_at(line + select(i, 0u, A_ALONG_K)); }
  return rows;
}

fn a_fetch(line: A_Line, k: u32) -> A_Bits {
  var fetched: A_Bits;
  /*unroll*/ for (var i = 0u; i < 4u; i++) {
    let point = plus(line[i], term_at(k + select(0u, i, A_ALONG_K)));
    fetched.values[i] = input_load(point.offset);
    fetched.is_in_image[i] = is_in_image(point);
  }
  return fetched;
}

fn a_unpack(fetched: A_Bits, quad: u32) -> vec4<f32> { return select(vec4(0.0), fetched.values, fetched.is_in_image); }
