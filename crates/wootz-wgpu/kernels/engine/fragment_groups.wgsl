// As fragments.wgsl, in groups of 16 bytes, so that a clamped index is still seen to be aligned.

// Sixteen bytes of padding put the rows of a fragment in different banks.
const X_PITCH = (select(X_LINES, DEPTH, X_ALONG_K) + PADDING) * CELLS_IN_QUAD / 4u;
const X_GROUP = PADDING * CELLS_IN_QUAD / 4u;
var<workgroup> x_step: array<array<Cell, X_GROUP>, X_PITCH * select(DEPTH, X_LINES, X_ALONG_K) / X_GROUP>;

fn x_cell(line: u32, k: u32) -> u32 {
  return select(k, line, X_ALONG_K) * X_PITCH + select(line, k, X_ALONG_K) / (4u / CELLS_IN_QUAD);
}

fn x_put(line: u32, k: u32, values: vec4<f32>) {
  let k_or_line = select(line, k, X_ALONG_K);
  /*unroll*/ for (var nth = 0u; nth < CELLS_IN_QUAD; nth++) { x_step[x_cell(line, k) / X_GROUP][k_or_line % PADDING * CELLS_IN_QUAD / 4u + nth] = cell_of(values, nth); }
}

fn x_fragment(line: u32, k: u32) -> X_Fragment {
  if X_IS_ROW_MAJOR {
    return coopLoadT<X_Fragment>(&x_step[x_cell(line, k) / X_GROUP][0], X_PITCH);
  } else {
    return coopLoad<X_Fragment>(&x_step[x_cell(line, k) / X_GROUP][0], X_PITCH);
  }
}
