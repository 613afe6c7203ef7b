// Attention: softmax(scale · q × kᵀ) × v, by the online softmax.
// Work:     a workgroup owns a tile of queries, and walks along the keys in their band. If the keys are split it takes
//           `args.split_keys` of them, and writes the attention to those alone, for merge.wgsl.
// Edges:    any lengths and strides. A row that meets no key of a split gets a total of zero there.
// Numerics: f32 throughout, in a fixed order; the result is rounded once.

fn fetch(operand: u32, row: u32, places: vec4<u32>) -> vec4<f32> {
  if operand == Q { return q_quad(q_start(row), places); }
  if operand == K { return k_quad(k_start(row), places); }
  return v_quad(v_start(row), places);
}

// The maximum or the sum over the team. The tiles leave no workgroup memory for team.wgsl, so this borrows theirs.
fn over_team(value: vec4<f32>, is_maximum: bool) -> vec4<f32> {
  workgroupBarrier();  // What the memory held has been read.
  memory[team * TEAM + member] = value;
  workgroupBarrier();
  var total = memory[team * TEAM];
  for (var i = 1u; i < turns(TEAM); i++) {
    let other = memory[team * TEAM + i];
    total = select(total + other, max(total, other), is_maximum);
  }
  return total;
}

fn run(group: u32, thread: u32) {
  join_team(thread);
  enter_head(group / args.tiles / args.splits);
  let split = group / args.tiles % args.splits;
  // The last queries meet the most keys, so they start first.
  let first_row = (args.tiles - 1u - group % args.tiles) * OWN;
  let rows = four_from(first_row + 4u * team);
  let band = keys_of(first_row, OWN);
  let start = band.x + split * args.split_keys;

  var maximum = vec4(MASKED);
  var total = vec4(0.0);  // of this member's keys
  for (var first_key = start; first_key < min(start + args.split_keys, band.y); first_key += OTHERS) {
    var tile = dots(vec2(Q, K), vec2(first_row, first_key), args.q_length);
    var highest = maximum;
    for (var i = 0u; i < EACH; i++) {
      tile[i] = scores_of(tile[i], rows, vec4(first_key + member + i * TEAM));
      highest = max(highest, tile[i]);
    }
    highest = over_team(highest, true);

    let decay = exp(maximum - highest);
    maximum = highest;
    total *= decay;
    for (var i = 0u; i < 4u * SLOTS; i++) { sums[i] *= decay; }
    for (var i = 0u; i < EACH; i++) {
      tile[i] = exp(tile[i] - maximum);
      total += tile[i];
    }
    accumulate(tile, V, first_key);
  }

  total = over_team(total, false);
  let scales = select(1.0 / total, vec4(0.0), bitcast<vec4<u32>>(total) == vec4(0u));
  store_sums(scales, rows.x, args.rows, i32(split * args.output_length));
  if member < 4u && rows.x + member < args.rows {
    write_statistics(rows.x + member, i32(2u * split), maximum[member], total[member]);
  }
}
