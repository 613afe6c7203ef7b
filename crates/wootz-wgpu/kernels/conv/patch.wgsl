// Convolution of images with few channels, whose sums are too short to pay for gathering each window.
// Work:     a workgroup owns ROWS × STRIP output pixels and 4 × ABREAST filters, and brings the patch under them to its
//           memory once. A thread owns a strip of pixels and four filters.
// Cost:     bound by multiply-adds. A line of the patch goes to registers, and serves a whole row of taps from there.
// Requires: two axes, one group and no input dilation. `weight` is float32 [taps down, taps across, channels, filters].
// Numerics: f32 sums by row of taps, channel and tap.

// The patch, by channel and row.
var<workgroup> lines: array<array<vec4<f32>, LINE_QUADS>, CHANNELS * PATCH_ROWS>;

// Brings the patch for the pixels from (top, left) on, with zeros for padding.
fn stage(image: u32, top: u32, left: u32, thread: u32) {
  for (var item = thread; item < CHANNELS * PATCH_ROWS * LINE_QUADS; item += THREADS) {
    let line = item / LINE_QUADS;
    let quad = item % LINE_QUADS;
    let y = i32(top * STRIDE_DOWN + line % PATCH_ROWS) - args.padding_down;
    let x = i32(left * STRIDE_ACROSS + 4u * quad) - args.padding_across + vec4(0, 1, 2, 3);
    let plane = i32(image) * args.image_stride + i32(line / PATCH_ROWS) * args.channel_stride;
    let at = plane + y * args.stride_down + x * args.stride_across;
    let values = vec4(input_load(at.x), input_load(at.y), input_load(at.z), input_load(at.w));
    let is_in_image = (vec4<u32>(x) < vec4(args.inputs_across)) & vec4(u32(y) < args.inputs_down);
    lines[line][quad] = select(vec4(0.0), values, is_in_image);
  }
}

var<private> sums: array<vec4<f32>, STRIP>;

// Adds a row of taps of one channel, whose weights start at `at`.
fn slide(line: u32, at: u32) {
  var values: array<vec4<f32>, LINE_QUADS>;
  /*unroll*/ for (var quad = 0u; quad < LINE_QUADS; quad++) { values[quad] = lines[line][quad]; }
  /*unroll*/ for (var tap = 0u; tap < TAPS_ACROSS; tap++) {
    let weights = weight_load(i32(at + tap * CHANNELS * args.weight_pitch));
    /*unroll*/ for (var i = 0u; i < STRIP; i++) {
      let x = i * STRIDE_ACROSS + tap * DILATION_ACROSS;
      let quad = values[x / 4u];
      sums[i] = fma(vec4(quad[x % 4u]), weights, sums[i]);
    }
  }
}

fn run(group: u32, thread: u32) {
  let tile = group / args.filter_blocks;
  let band = tile / args.tiles_across;
  let image = band / args.tiles_down;
  let top = band % args.tiles_down * ROWS;
  let left = tile % args.tiles_across * STRIP;
  stage(image, top, left, thread);
  workgroupBarrier();

  let down = thread / ABREAST;
  let column = 4u * (group % args.filter_blocks * ABREAST + thread % ABREAST);
  if top + down >= args.outputs_down || column >= args.filters { return; }
  for (var tap = 0u; tap < args.taps_down; tap++) {
    for (var channel = 0u; channel < args.channels; channel++) {
      let line = channel * PATCH_ROWS + down * STRIDE_DOWN + tap * DILATION_DOWN;
      slide(line, (tap * TAPS_ACROSS * CHANNELS + channel) * args.weight_pitch + column);
    }
  }

  let first = ((image * args.outputs_down + top + down) * args.outputs_across + left) * args.filters + column;
  // The epilogue is written out AT_ONCE times. The sums move up, so every index is a constant.
  for (var done = 0u; done < STRIP; done += AT_ONCE) {
    /*unroll*/ for (var i = 0u; i < AT_ONCE; i++) {
      let position = first + (done + i) * args.filters;
      if left + done + i < args.outputs_across { emit(position, 1u, args.filters - column, sums[i]); }
    }
    /*unroll*/ for (var i = 0u; i < STRIP; i++) { sums[i] = sums[(i + AT_ONCE) % STRIP]; }
  }
}
