// One gradient of attention: that of the operand WANTED, which is Q, K or V.
// Work:     a workgroup owns a tile of that operand's rows, walks along the rows in their band, and computes the weights
//           again. So every sum has one owner, at the price of eight products for the three gradients instead of five.
// Edges:    any lengths and strides. A key in no band gets zeros.
// Numerics: f32 throughout, in a fixed order; the result is rounded once.

const COTANGENT = 3u;
const OWNS_QUERIES = WANTED == Q;

fn fetch(operand: u32, row: u32, places: vec4<u32>) -> vec4<f32> {
  if operand == Q { return q_quad(q_start(row), places); }
  if operand == K { return k_quad(k_start(row), places); }
  if operand == V { return v_quad(v_start(row), places); }
  return cotangent_quad(cotangent_start(row), places);
}

// A pair for the queries and the keys, with that for the own rows first.
fn own_first(pair: vec2<u32>) -> vec2<u32> { return select(pair.yx, pair, OWNS_QUERIES); }

// The maximum, the reciprocal of the total, and the row's sum.
fn facts_of(row: u32) -> vec3<f32> {
  let at = statistics_start(row);
  return vec3(statistics_load(at), 1.0 / statistics_load(at + 1), row_sums_load(row_sums_start(row)));
}

fn run(group: u32, thread: u32) {
  join_team(thread);
  enter_head(group / args.tiles);
  // The last queries and the first keys have the longest bands, so they start first.
  let first_own = select(group % args.tiles, args.tiles - 1u - group % args.tiles, OWNS_QUERIES) * OWN;
  let own = four_from(first_own + 4u * team);
  let band = select(rows_of(first_own, OWN), keys_of(first_own, OWN), OWNS_QUERIES);

  for (var first_other = band.x; first_other < band.y; first_other += OTHERS) {
    let first = vec2(first_own, first_other);
    var tile = dots(own_first(vec2(Q, K)), first, args.q_length);
    var pulls = Tile();
    if WANTED != V { pulls = dots(own_first(vec2(COTANGENT, V)), first, args.v_length); }

    for (var i = 0u; i < EACH; i++) {
      let other = vec4(first_other + member + i * TEAM);
      let rows = select(other, own, OWNS_QUERIES);
      let scores = scores_of(tile[i], rows, select(own, other, OWNS_QUERIES));
      let facts = transpose(mat4x3(facts_of(rows.x), facts_of(rows.y), facts_of(rows.z), facts_of(rows.w)));
      let weights = exp(scores - facts[0]) * facts[1];
      let is_masked = bitcast<vec4<u32>>(scores) == vec4(MASKED_BITS);
      tile[i] = select(select(weights * (pulls[i] - facts[2]), vec4(0.0), is_masked), weights, WANTED == V);
    }
    accumulate(tile, select(select(Q, K, OWNS_QUERIES), COTANGENT, WANTED == V), first_other);
  }
  store_sums(vec4(select(args.scale, 1.0, WANTED == V)), own.x, select(args.keys, args.rows, OWNS_QUERIES), 0);
}
