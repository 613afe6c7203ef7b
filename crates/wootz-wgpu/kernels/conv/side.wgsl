// The rows or the terms of the matrix of windows. One side is output pixels, by image, depth, height and width. The other
// is the elements of a filter, by depth, height, width and channel. An image or a channel is a layer.

// The phase that starts at `first`, which is less than the periods.
fn x_grid(first: vec3<u32>) -> Grid { return Grid(first, (x_lengths() - first - 1u) / x_periods() + 1u); }

fn x_count(grid: Grid) -> u32 { return args.x_layers * volume(grid.counts); }

// The three coordinates of a phase's member, and its layer.
fn x_split(grid: Grid, index: u32) -> vec4<u32> {
  if !X_IS_FILTER { return coordinates(index, grid.counts); }
  let tap = index / args.x_layers;
  let channel = index - tap * args.x_layers;
  if HAS_DEPTH { return vec4(coordinates(tap, grid.counts).xyz, channel); }
  // This is in the main loop, so it saves a division.
  let down = tap / grid.counts.z;
  return vec4(0u, down, tap - down * grid.counts.z, channel);
}

fn x_point(grid: Grid, index: u32) -> Point {
  let split = x_split(grid, index);
  let place = vec3<i32>(split.xyz * x_moves());
  return Point(place, dot(place, input_strides()) + i32(split.w) * args.x_layer_stride);
}

// A member's index among those of all phases.
fn x_whole(grid: Grid, index: u32) -> u32 {
  if !HAS_PHASES { return index; }
  let split = x_split(grid, index);
  let at = grid.first + split.xyz * x_periods();
  let lengths = x_lengths();
  let flat_at = (at.x * lengths.y + at.y) * lengths.z + at.z;
  return select(split.w * volume(lengths) + flat_at, flat_at * args.x_layers + split.w, X_IS_FILTER);
}
