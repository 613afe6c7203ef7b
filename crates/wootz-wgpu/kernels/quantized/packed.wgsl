// The loader of packed weights. A run is RUN codes of one group, along k if they are transposed and else along n.
// Cost:     a run's codes are one read if they fill an aligned vector. Affine codes take three operations each.
// Requires: `words_at(at)` reads the words that a run can touch, at most four. The mode defines `Group`,
//           `group_at(at) -> Group`, and `weights_of(field: u32, Group) -> vec4<f32>` for a field's four lowest codes.

// Where a line starts among the codes and among the groups. If a run crosses the lines, also its first bit.
struct X_Line { codes: i32, groups: i32, shift: u32 }
struct X_Bits { words: vec4<u32>, shift: u32, group: Group }

fn x_moved_down(line: X_Line, rows: u32) -> X_Line {
  return X_Line(line.codes + i32(rows) * args.codes_row_stride, line.groups + i32(rows) * args.scales_row_stride, line.shift);
}

// Counting in runs keeps the number of bits from overflowing.
fn x_moved_along(line: X_Line, column: u32) -> X_Line {
  let runs = column / RUN;
  let words = runs * (RUN_BITS / 32u) + runs * (RUN_BITS % 32u / 8u) / 4u;
  return X_Line(line.codes + i32(words), line.groups + i32(column / GROUP_SIZE), runs * RUN_BITS % 32u);
}

fn x_line(tile: Tile, line: u32) -> X_Line {
  let corner = X_Line(codes_offset(tile.matrix), scales_offset(tile.matrix), 0u);
  if B_ALONG_K { return x_moved_down(corner, line); }
  return x_moved_along(corner, line);
}

fn x_fetch(line: X_Line, k: u32) -> X_Bits {
  var at = x_moved_down(line, k);
  if B_ALONG_K { at = x_moved_along(line, k); }
  return X_Bits(words_at(at.codes), at.shift, group_at(at.groups));
}

fn x_unpack(bits: X_Bits, quad: u32) -> vec4<f32> {
  var words = bits.words;
  // In two shifts, as one of 32 would do nothing.
  if RUN_BITS % 32u != 0u { words = (words >> vec4(bits.shift)) | ((words.yzww << vec4(1u)) << vec4(31u - bits.shift)); }
  let first = quad * 4u * BITS;
  var field = words[first / 32u] >> (first % 32u);
  if first % 32u + 4u * BITS > 32u { field |= words[first / 32u + 1u] << (32u - first % 32u); }
  return weights_of(field, bits.group);
}
