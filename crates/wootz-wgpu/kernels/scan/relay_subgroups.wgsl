// As relay.wgsl, for a team that lies in one subgroup.

fn from_member(value: Total, member: u32, thread: u32) -> Total {
  return subgroupShuffle(value, lane - lane % TEAM + member % TEAM);
}
