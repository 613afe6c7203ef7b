// Adds `beta · c` to four sums. They lie in one row of c, unless the engine computes the transpose.

fn with_addend(sums: vec4<f32>, position: u32) -> vec4<f32> {
  var addend: vec4<f32>;
  /*unroll*/ for (var nth = 0u; nth < 4u; nth++) {
    var at = c_offset(position) + i32(nth) * args.c_column_stride;
    if IS_TRANSPOSED { at = c_offset(position + nth * args.column_step); }
    addend[nth] = c_load(at);
  }
  return fma(vec4(args.beta), addend, sums);
}
