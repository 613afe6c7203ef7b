// The schedule of convolutions and weight gradients: a workgroup for each part of each tile of each phase.
// Cost:  inserted zeros are never multiplied. `args.m` and `args.k` are those of the largest phase.
// Edges: a phase may have no terms, and its sums are then zero.

var<private> phase_rows: Grid;
var<private> phase_terms: Grid;
// Where the first row meets the first term, in the tile's group.
var<private> phase_origin: Point;

fn row_at(row: u32) -> Point { return plus(phase_origin, row_point(phase_rows, row)); }

fn term_at(k: u32) -> Point { return term_point(phase_terms, k); }

fn enter_phase(matrix: u32) {
  phase_rows = rows_of(matrix);
  var first = vec3(0u);
  var misses = vec3(false);
  var place = -padding();
  if HAS_PHASES {
    // On each axis, looks through one period for the first term that meets no inserted zero.
    loop {
      let spread = vec3<i32>(phase_rows.first * row_steps() + first * term_steps()) - padding();
      place = spread / input_dilations();
      misses = place * input_dilations() != spread;
      let goes_on = misses & (first + 1u < term_periods());
      if !any(goes_on) { break; }
      first += vec3<u32>(goes_on);
    }
  }
  phase_terms = term_grid(first);
  phase_terms.counts *= vec3<u32>(!misses);
  phase_origin = Point(place, dot(place, input_strides()) + i32(group_of(matrix)) * args.group_stride);
}

fn run(group: u32, thread: u32) {
  var tile = tile_of(group);
  enter_phase(tile.matrix);
  if HAS_PHASES {
    tile.row_end = min(tile.row_end, row_count(phase_rows));
    tile.end = term_count(phase_terms);
    if tile.row >= tile.row_end { return; }
  }
  multiply(tile, thread);
}
