// What both halves of a radix pass share. A group owns a tile of one row, and has one thread for each digit.

const DIGITS = THREADS;

// Its entries, counted through all rows.
struct Tile { row_start: u32, start: u32, end: u32 }

fn tile_of(group: u32) -> Tile {
  let row_start = group / args.tiles * args.row_length;
  let start = group % args.tiles * args.tile_length;
  return Tile(row_start, row_start + start, row_start + min(start + args.tile_length, args.row_length));
}

fn digit_of(key: u32) -> u32 { return (key >> args.shift) % DIGITS; }
