// Map, where an input runs down the columns of the output's matrices.
// Work:     a workgroup takes a tile of ROWS rows, and a thread WIDTH positions of a row. Any 32 neighbouring threads
//           cover a patch of STRIP rows, so that they use whole sectors of the cache both down and across.
// Cost:     bound by memory bandwidth. It needs no workgroup memory, so any formula will do.
// Requires: WIDTH divides the number of columns.

const ACROSS = THREADS / ROWS;

fn run(group: u32, thread: u32) {
  let band = group / args.tiles_across;
  let row = band % args.tiles_down * ROWS + thread / (STRIP * ACROSS) * STRIP + thread % STRIP;
  let column = (group % args.tiles_across * ACROSS + thread / STRIP % ACROSS) * WIDTH;
  if row < args.rows && column < args.columns {
    evaluate((band / args.tiles_down * args.rows + row) * args.columns + column);
  }
}
