// The loader that follows the list of masked.wgsl, and multiplies by the entries of a mask that X_SCALES.

struct X_Line { stored: X_STORED_Line, mask: i32 }
struct X_Bits { stored: X_STORED_Bits, factor: f32 }

fn x_line(tile: Tile, line: u32) -> X_Line { return X_Line(x_stored_line(tile, line), x_mask_line(tile.matrix, line)); }

fn x_fetch(line: X_Line, k: u32) -> X_Bits {
  let depth = stored_depth(k);
  var bits = X_Bits(x_stored_fetch(line.stored, depth), 1.0);
  if X_SCALES { bits.factor = x_mask_entry(line.mask, depth / BLOCK); }
  return bits;
}

fn x_unpack(bits: X_Bits, quad: u32) -> vec4<f32> {
  let values = x_stored_unpack(bits.stored, quad);
  if X_SCALES { return bits.factor * values; }
  return values;
}
