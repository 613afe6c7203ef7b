// The value of another member of the team, through workgroup memory. Every thread of the workgroup makes the call.

var<workgroup> relayed: array<Total, THREADS>;

fn from_member(value: Total, member: u32, thread: u32) -> Total {
  workgroupBarrier();  // The last values have been read.
  relayed[thread] = value;
  workgroupBarrier();
  return relayed[thread - thread % TEAM + member % TEAM];
}
