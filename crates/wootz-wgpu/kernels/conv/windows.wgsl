// The matrix of windows, which is never stored. A convolution's rows are its output pixels, and the terms of its sums are
// the elements of a filter. A weight gradient has them the other way round. side.wgsl defines `row_..` and `term_..`.
//
// Under input dilation a row meets inputs with only some terms, and rows a period apart do so with the same ones. Such
// rows and their terms are a phase, which is a dense convolution. There is a matrix for each phase and group.

// Indices from `first` on, a period apart. Vectors hold depth, height and width.
struct Grid { first: vec3<u32>, counts: vec3<u32> }

// A place in the image, and its offset. That of an element of the matrix is the sum of its row's and its term's.
struct Point { place: vec3<i32>, offset: i32 }

fn plus(x: Point, y: Point) -> Point { return Point(x.place + y.place, x.offset + y.offset); }

fn is_in_image(point: Point) -> bool { return all(vec3<u32>(point.place) < input_lengths()); }

fn volume(counts: vec3<u32>) -> u32 { return counts.x * counts.y * counts.z; }

// Row-major coordinates, and how many whole volumes come before.
fn coordinates(index: u32, counts: vec3<u32>) -> vec4<u32> {
  let lines = index / counts.z;
  let planes = lines / counts.y;
  let volumes = planes / counts.x;
  return vec4(vec3(planes, lines, index) - vec3(volumes, planes, lines) * counts, volumes);
}

fn group_of(matrix: u32) -> u32 { return matrix % args.side_by_side; }

fn rows_of(matrix: u32) -> Grid { return row_grid(coordinates(matrix / args.side_by_side, row_periods()).xyz); }
