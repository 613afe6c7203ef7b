// A step of one operand for cooperative.wgsl, laid out as it was fetched.
//
// Metal loads matrices only from scalars. They come in groups of 16 bytes, so that the driver knows an address to be
// aligned after its index has been clamped: a flat array takes 1.6 times as long on an H200.

// A group of padding puts the rows of a fragment in different banks.
const X_PITCH = select(X_LINES, DEPTH, X_ALONG_K) + GROUP;
var<workgroup> x_step: array<array<Factor, GROUP>, X_PITCH * select(DEPTH, X_LINES, X_ALONG_K) / GROUP>;

fn x_group(line: u32, k: u32) -> u32 { return (select(k, line, X_ALONG_K) * X_PITCH + select(line, k, X_ALONG_K)) / GROUP; }

fn x_put(line: u32, k: u32, values: vec4<f32>) {
  let first = select(line, k, X_ALONG_K) % GROUP;
  /*unroll*/ for (var nth = 0u; nth < 4u; nth++) { x_step[x_group(line, k)][first + nth] = Factor(values[nth]); }
}

fn x_fragment(line: u32, k: u32) -> X_Fragment {
  if X_IS_ROW_MAJOR {
    return coopLoadT<X_Fragment>(&x_step[x_group(line, k)][0], X_PITCH);
  } else {
    return coopLoad<X_Fragment>(&x_step[x_group(line, k)][0], X_PITCH);
  }
}
