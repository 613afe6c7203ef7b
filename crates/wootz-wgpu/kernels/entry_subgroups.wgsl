// As entry.wgsl, for a shader that uses subgroups. No driver lets us choose their size.

var<private> lane: u32;
var<private> lanes: u32;
var<private> subgroup: u32;

@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) id: vec3<u32>,
  @builtin(local_invocation_index) thread: u32,
  @builtin(subgroup_invocation_id) own_lane: u32,
  @builtin(subgroup_size) size: u32,
  @builtin(subgroup_id) own_subgroup: u32,
) {
  lane = own_lane;
  lanes = size;
  subgroup = own_subgroup;
  let group = id.y * args.groups_across + id.x;
  if group < args.groups { run(group, thread); }
}
