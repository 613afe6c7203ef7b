// The two products of which attention and its gradients are made, on a tile of OWN × OTHERS scores.
// Work:     a workgroup owns OWN rows, of queries or of keys, and walks along the rows of the other kind. A team of TEAM
//           threads has four of the own rows, one in each component of a vector. A member takes EACH of the other rows
//           in `dots`, and SLOTS quads of the result's features in `accumulate`.
// Cost:     bound by workgroup memory, through which every operand passes as f32, a piece at a time.
// Requires: `fetch(operand, row, places)` gives four features of any row, and zeros past its end.

const OWN = 4u * THREADS / TEAM;
const OTHERS = EACH * TEAM;
// An odd pitch puts the rows that a team reads together in different banks.
const PITCH = CHUNK + 1u;

alias Tile = array<vec4<f32>, EACH>;

var<workgroup> memory: array<vec4<f32>, MEMORY>;
// For each of this thread's features of the result, the sums of its four own rows.
var<private> sums: array<vec4<f32>, 4u * SLOTS>;
var<private> team: u32;
var<private> member: u32;

fn join_team(thread: u32) {
  team = thread / TEAM;
  member = thread % TEAM;
}

fn four_from(first: u32) -> vec4<u32> { return first + vec4(0u, 1u, 2u, 3u); }

// Copies `size` rows and quads of an operand, from `corner` on, to the rows of `memory` that start at `at`.
fn stage(operand: u32, corner: vec2<u32>, size: vec2<u32>, at: u32, pitch: u32) {
  let count = size.x * size.y;
  for (var turn = 0u; turn < turns((count + THREADS - 1u) / THREADS); turn++) {
    let index = turn * THREADS + team * TEAM + member;
    let quad = fetch(operand, corner.x + index / size.y, four_from(4u * (corner.y + index % size.y)));
    if count % THREADS == 0u || index < count { memory[at + index / size.y * pitch + index % size.y] = quad; }
  }
}

// The dot products of the rows of two operands, from the rows `first` on. Entry `i` is for other row `member + i · TEAM`.
fn dots(operands: vec2<u32>, first: vec2<u32>, features: u32) -> Tile {
  var tile = Tile();
  for (var quad = 0u; 4u * quad < features; quad += CHUNK) {
    workgroupBarrier();  // What the memory held has been read.
    stage(operands.x, vec2(first.x, quad), vec2(OWN, CHUNK), 0u, PITCH);
    stage(operands.y, vec2(first.y, quad), vec2(OTHERS, CHUNK), OWN * PITCH, PITCH);
    workgroupBarrier();
    for (var turn = 0u; turn < turns(CHUNK); turn++) {
      let at = 4u * team * PITCH + turn;
      let a = transpose(mat4x4(memory[at], memory[at + PITCH], memory[at + 2u * PITCH], memory[at + 3u * PITCH]));
      for (var i = 0u; i < EACH; i++) {
        let b = memory[(OWN + member + i * TEAM) * PITCH + turn];
        tile[i] = fma(a[3], b.wwww, fma(a[2], b.zzzz, fma(a[1], b.yyyy, fma(a[0], b.xxxx, tile[i]))));
      }
    }
  }
  return tile;
}

// Adds `factors × operand` to the sums, for the other rows from `first` on.
fn accumulate(factors: Tile, operand: u32, first: u32) {
  const STAGED_AT = OWN / 4u * OTHERS;
  const QUADS = SLOTS * TEAM;
  workgroupBarrier();  // What the memory held has been read.
  for (var i = 0u; i < EACH; i++) { memory[team * OTHERS + member + i * TEAM] = factors[i]; }
  for (var done = 0u; done < turns(OTHERS); done += STAGED) {
    if done > 0u { workgroupBarrier(); }
    stage(operand, vec2(first + done, 0u), vec2(STAGED, QUADS), STAGED_AT, QUADS);
    workgroupBarrier();
    for (var row = 0u; row < turns(STAGED); row++) {
      let a = memory[team * OTHERS + done + row];
      for (var slot = 0u; slot < SLOTS; slot++) {
        let b = memory[STAGED_AT + row * QUADS + slot * TEAM + member];
        sums[4u * slot] = fma(a, b.xxxx, sums[4u * slot]);
        sums[4u * slot + 1u] = fma(a, b.yyyy, sums[4u * slot + 1u]);
        sums[4u * slot + 2u] = fma(a, b.zzzz, sums[4u * slot + 2u]);
        sums[4u * slot + 3u] = fma(a, b.wwww, sums[4u * slot + 3u]);
      }
    }
  }
}

// Stores the sums times `scales`, for this team's rows from `first` on that come before `end`.
fn store_sums(scales: vec4<f32>, first: u32, end: u32, shift: i32) {
  // The rows move up a component each turn, so that no register is chosen by a variable.
  var scale = scales;
  for (var row = first; row < min(first + 4u, end); row++) {
    for (var slot = 0u; slot < SLOTS; slot++) {
      let quad = vec4(sums[4u * slot].x, sums[4u * slot + 1u].x, sums[4u * slot + 2u].x, sums[4u * slot + 3u].x);
      output_store_quad(output_start(row) + shift, four_from(4u * (slot * TEAM + member)), quad * scale.x);
    }
    for (var i = 0u; i < 4u * SLOTS; i++) { sums[i] = sums[i].yzwx; }
    scale = scale.yzwx;
  }
}
