// Which matrices a gathered product takes. The engine sees a matrix for each position, or the rows of all as one.
// Edges: an index out of range picks the first matrix. The launch is then an error.

fn position_of(tile: Tile, row: u32) -> u32 {
  if IS_IN_RUNS { return row / args.rows_of_position; }
  return tile.matrix;
}

// The place in the list of b that a row of the tile is multiplied by.
fn picked_place(tile: Tile, row: u32) -> u32 { return u32(b_pick_move(position_of(tile, row)).offset); }

fn with_matrix(tile: Tile, matrix: u32) -> Tile {
  var moved = tile;
  moved.matrix = matrix;
  return moved;
}

fn a_line(tile: Tile, row: u32) -> A_Line {
  let position = position_of(tile, row);
  let place = select(position, u32(a_pick_move(position).offset), A_IS_PICKED);
  return a_stored_line(with_matrix(tile, place), row - (position - tile.matrix) * args.rows_of_position);
}

fn b_line(tile: Tile, column: u32) -> B_Line { return b_stored_line(with_matrix(tile, picked_place(tile, tile.row)), column); }
