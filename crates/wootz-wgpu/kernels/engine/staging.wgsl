// Brings a step of one operand, X_LINES by DEPTH, to `x_put(line, k, values)`. A thread moves X_SLOTS runs, and
// neighbouring threads take neighbours in memory.

var<private> x_lines: array<X_Line, X_SLOTS>;
var<private> x_fetched: array<X_Bits, X_SLOTS>;

const X_RUN = 4u * X_QUADS;
const X_RUNS = X_LINES * DEPTH / X_RUN;

// Where a run starts within the step: its line and its k.
fn x_place(thread: u32, slot: u32) -> vec2<u32> {
  let abreast = select(X_LINES, DEPTH, X_ALONG_K) / X_RUN;
  let inner = (thread % abreast + slot * THREADS % abreast) * X_RUN;
  let outer = thread / abreast + slot * THREADS / abreast;
  return select(vec2(inner, outer), vec2(outer, inner), X_ALONG_K);
}

fn x_has_runs(thread: u32) -> bool { return X_RUNS >= THREADS || thread < X_RUNS; }

fn x_begin(tile: Tile, first: u32, end: u32, thread: u32) {
  let last = select((end - 1u) / X_RUN * X_RUN, end - 1u, X_ALONG_K);
  /*unroll*/ for (var slot = 0u; slot < X_SLOTS; slot++) {
    x_lines[slot] = x_line(tile, min(first + x_place(thread, slot).x, last));
  }
}

fn x_prefetch(k: u32, thread: u32) {
  if !x_has_runs(thread) { return; }
  /*unroll*/ for (var slot = 0u; slot < X_SLOTS; slot++) {
    x_fetched[slot] = x_fetch(x_lines[slot], k + x_place(thread, slot).y);
  }
}

fn x_stage(tile: Tile, k: u32, thread: u32, is_edge: bool) {
  if !x_has_runs(thread) { return; }
  /*unroll*/ for (var slot = 0u; slot < X_SLOTS; slot++) {
    /*unroll*/ for (var quad = 0u; quad < X_QUADS; quad++) {
      let place = x_place(thread, slot) + select(vec2(4u, 0u), vec2(0u, 4u), X_ALONG_K) * quad;
      var values = x_unpack(x_fetched[slot], quad);
      if is_edge { values = trimmed(values, tile, k + place.y, X_ALONG_K); }
      x_put(place.x, place.y, values);
    }
  }
}
