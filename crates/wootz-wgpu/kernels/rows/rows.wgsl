// Rows: what softmax, logsumexp and the norms share.
// Work:     a team takes a row, and each member holds HELD quads of it in registers. A longer row goes by in chunks.
// Cost:     bound by memory bandwidth. Only a row of several chunks is read again for each pass, from the cache.
// Edges:    any length and strides. Past the end of its row a member holds zeros.
// Numerics: f32 sums in an order that follows from the length alone; a result is rounded once.

var<private> held: array<vec4<f32>, HELD>;
var<private> member: u32;
var<private> source: i32;

// Where a held quad lies. In a row that cannot be vectors, neighbouring threads take neighbouring elements.
fn places_of(chunk: u32, nth: u32) -> vec4<u32> {
  let within = select(member + TEAM * vec4(0u, 1u, 2u, 3u), 4u * member + vec4(0u, 1u, 2u, 3u), IS_MADE_OF_QUADS);
  return (chunk * HELD + nth) * TEAM * 4u + within;
}

// `values`, with `filler` past the end of the row.
fn padded(values: vec4<f32>, filler: f32, chunk: u32, nth: u32) -> vec4<f32> {
  return select(vec4(filler), values, places_of(chunk, nth) < vec4(args.input_length));
}

fn sum_of(v: vec4<f32>) -> f32 { return kept(kept(v.x + v.y) + kept(v.z + v.w)); }

fn chunks() -> u32 { return select(args.chunks, 1u, IS_ONE_CHUNK); }

fn load_chunk(chunk: u32) {
  for (var i = 0u; i < HELD; i++) { held[i] = input_quad(source, places_of(chunk, i)); }
}

fn hold(chunk: u32) {
  if !IS_ONE_CHUNK { load_chunk(chunk); }
}

fn run(group: u32, thread: u32) {
  // Threads past the last row repeat it, since all must reach the barriers.
  let row = group * (THREADS / TEAM) + thread / TEAM;
  member = thread % TEAM;
  source = input_offset(min(row, args.rows - 1u));
  if IS_ONE_CHUNK { load_chunk(0u); }
  let summary = summarise(thread);
  if row < args.rows { write_row(row, summary); }
}
