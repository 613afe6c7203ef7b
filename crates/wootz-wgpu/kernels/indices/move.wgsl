// From an index of any integer dtype to how far it moves an offset.

// An index out of range moves nothing, so the offset is always safe to read.
struct Move { offset: i32, valid: bool }

// An index as the low and the high word of 64 bits.
fn index_from_u32(index: u32) -> vec2<u32> { return vec2(index, 0u); }
fn index_from_i32(index: i32) -> vec2<u32> { return bitcast<vec2<u32>>(vec2(index, index >> 31u)); }

// `wrap` is added to a negative index, and only its carry can clear the high word. It is 0 for an unsigned dtype.
fn index_move(index: vec2<u32>, wrap: u32, last: u32, stride: i32) -> Move {
  let place = index.x + select(0u, wrap, index.y != 0u);
  let valid = (index.y + u32(place < index.x) == 0u) & (place <= last);
  return Move(select(0, i32(place) * stride, valid), valid);
}

fn both_moves(a: Move, b: Move) -> Move { return Move(a.offset + b.offset, a.valid & b.valid); }
