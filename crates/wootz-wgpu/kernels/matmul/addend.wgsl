// Adds `beta · c` to four sums.

fn with_addend(sums: vec4<f32>, position: u32) -> vec4<f32> {
  var c_values: vec4<f32>;
  /*unroll*/ for (var nth = 0u; nth < 4u; nth++) { c_values[nth] = c_load(c_offset(position + nth * args.column_step)); }
  return fma(vec4(args.beta), c_values, sums);
}
