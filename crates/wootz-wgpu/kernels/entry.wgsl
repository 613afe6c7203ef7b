// Where every shader starts. A dispatch has at most 65,535 groups along a dimension, so they come in rows.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let group = id.y * args.groups_across + id.x;
  if group < args.groups { run(group, thread); }
}
