// Sums over threads that lie `across` apart, a power of two. Every thread calls, and the first `across` get the sums.

var<workgroup> slice_sums: array<vec4<f32>, THREADS>;

fn sum_of_slices(own: vec4<f32>, thread: u32, across: u32) -> vec4<f32> {
  var sums = own;
  // Each round has its own stretch of memory, so one barrier does for it.
  for (var kept_on = THREADS / 2u; kept_on >= across; kept_on /= 2u) {
    if thread >= kept_on && thread < 2u * kept_on { slice_sums[thread] = sums; }
    workgroupBarrier();
    if thread < kept_on { sums += slice_sums[thread + kept_on]; }
  }
  workgroupBarrier();  // The next call may overwrite them.
  return sums;
}
