// Where a workgroup is, and the scores that dot products stand for.
// Rows:     the heads of a group share their keys, so their queries are stacked: row `r` is query `r / group` of head
//           `r % group`. Query `i` stands at key `i + args.shift`.
// Numerics: no score is infinite. One outside the band lies so far below a masked one that its weight is zero.

const Q = 0u;
const K = 1u;
const V = 2u;

// -2¹⁰⁰, and twice that.
const MASKED_BITS = 0xf1800000u;
const MASKED = -0x1p100f;
const OUTSIDE = -0x1p101f;

var<private> sequence: u32;
var<private> key_head: u32;

// `head` counts the heads of keys through the whole batch.
fn enter_head(head: u32) {
  sequence = head / args.key_heads;
  key_head = head % args.key_heads;
}

// The first three indices of a row. The last row stands in for those past it.
fn query_indices(row: u32) -> vec3<i32> {
  let last = min(row, args.rows - 1u);
  return vec3<i32>(vec3(sequence, key_head * args.group + last % args.group, last / args.group));
}

fn key_indices(key: u32) -> vec3<i32> { return vec3<i32>(vec3(sequence, key_head, min(key, args.keys - 1u))); }

// The start and the end of the keys that any of `count` rows meets.
fn keys_of(first: u32, count: u32) -> vec2<u32> {
  let stands = vec2(query_indices(first).z, query_indices(first + count - 1u).z) + args.shift;
  return vec2(u32(max(stands.x - args.behind, 0)), min(u32(stands.y) + u32(args.ahead) + 1u, args.keys));
}

// The start and the end of the rows that meet any of `count` keys.
fn rows_of(first: u32, count: u32) -> vec2<u32> {
  let level = vec2(i32(first), key_indices(first + count - 1u).z) - args.shift;
  let queries = level + vec2(-args.ahead, args.behind + 1);
  return vec2<u32>(clamp(queries, vec2(0), vec2(i32(args.rows / args.group)))) * args.group;
}

fn scores_of(products: vec4<f32>, rows: vec4<u32>, keys: vec4<u32>) -> vec4<f32> {
  let added = vec4(mask_at(rows.x, keys.x), mask_at(rows.y, keys.y), mask_at(rows.z, keys.z), mask_at(rows.w, keys.w));
  // In bits, as `max` would hide a NaN.
  let bits = bitcast<vec4<u32>>(masked(products * args.scale, added));
  let is_masked = bits - MASKED_BITS <= vec4(0xff800000u - MASKED_BITS);
  let scores = select(bitcast<vec4<f32>>(bits), vec4(MASKED), is_masked);

  let lead = vec4<i32>(keys) - vec4<i32>(rows / args.group) - args.shift;
  let is_in_band = (lead <= vec4(args.ahead)) & (lead >= vec4(-args.behind));
  return select(vec4(OUTSIDE), scores, is_in_band & (rows < vec4(args.rows)) & (keys < vec4(args.keys)));
}
