// Convolution of images with up to 16 channels, by mma.sync or wgmma. K holds taps, and next to no padding.
// Work:     a block has N filters in shared memory, and takes one tile of pixels or many. It copies the patch of input
//           under a tile as it lies, and each lane picks its part of the im2col matrix out of that.
// Cost:     bound by writing the output, which goes straight from the accumulators in 16-byte stores. If the filters
//           are no multiple of 8 it is STAGED in shared memory, so that neighbouring lanes store neighbouring elements.
// Requires: a half type; one group; no input dilation; rows of adjacent elements that start on a multiple of COPY; a
//           weight whose offsets fit an int; at most 2^30 pixels.
// Edges:    any image size, padding and number of filters.
// Numerics: float sums in the filter's order.
#pragma once
#include "epilogue.cuh"
#include "patch.cuh"
#include "ptx_hopper.cuh"

// `Multiply` is the wgmma instruction for N filters, or void for mma.sync.
template <class T, class P, class Multiply, int N, int WARPS, int SEGMENTS, bool STAGED, int RESIDENT_, class Epilogue,
          int SHARED_BYTES>
struct SmallChannel {
  static constexpr int THREADS = 32 * WARPS, RESIDENT = RESIDENT_, STEPS = P::STEPS;
  static_assert(N % 32 == 0 && N % WARPS == 0 && (P::WIDTH & (P::WIDTH - 1)) == 0);

  // A tile is cut into segments of 16 pixels. In a pass a warp takes several, which share its reads of the filters.
  static constexpr int PASSES = P::HEIGHT * P::WIDTH / (16 * SEGMENTS);
  static constexpr int row_of(u32 segment) { return 16 * segment / P::WIDTH; }
  static constexpr int column_of(u32 segment) { return 16 * segment % P::WIDTH; }

  // Shared memory: the filters as [k / 8][filter][k % 8]; each warp's staged segment; two patches.
  // The first two are padded against bank conflicts.
  using Segment = T[16][N + 8];
  static constexpr int EIGHT_DEEP = 16 * N + 16, STAGING = 2 * STEPS * EIGHT_DEEP;
  static constexpr int PATCHES = STAGING + STAGED * WARPS * sizeof(Segment);
  static_assert(SHARED_BYTES == PATCHES + 2 * P::BYTES);

  const T* input;
  i64 image_stride, plane_stride, row_stride;
  const T* weight;
  int weight_strides[5];  // filter, depth, height, width, channel
  Divisor layers, tiles_across, tiles_down, output_planes;
  int tiles, tile_step, output_rows, output_columns;
  int planes, rows, row_length;
  int padding_z, padding_y, padding_x;
  Epilogue epilogue;

  struct Corner { int image, z, y, x; };

  // Neighbouring blocks take the layers of N filters of one tile, so that memory sees whole rows of the output.
  __forceinline__ int first_filter() const {
    u32 block = blockIdx.x;
    return layers.peel(block) * N;
  }

  __forceinline__ Corner corner(u32 tile) const {
    const int x = tiles_across.peel(tile) * P::WIDTH, y = tiles_down.peel(tile) * P::HEIGHT;
    const int z = output_planes.peel(tile);
    return {int(tile), z, y, x};
  }

  // A thread keeps to one place along the rows, which leaves it little to compute for each copy.
  __forceinline__ void fetch(Corner at, u32 patch) const {
    constexpr int LANES = lesser(THREADS, power_of_two_from(P::ROW_COPIES)), DOWN = THREADS / LANES;
    const int top = at.y * P::Y::STRIDE - padding_y, left = (at.x * P::X::STRIDE - padding_x) * P::CHANNELS - P::LEAD;
#pragma unroll 1
    for (u32 plane = 0; plane < P::Z::TAPS; ++plane)
#pragma unroll 1
      for (u32 along = threadIdx.x % LANES; along < P::ROW_COPIES; along += LANES) {
        const int z = at.z * P::Z::STRIDE - padding_z + plane * P::Z::DILATION, x = left + along * P::COPY;
        const u32 bytes = (u32(z) < planes) & (u32(x) < row_length) ? 2 * min(row_length - x, P::COPY) : 0;
        const u32 first_row = threadIdx.x / LANES;
        const u32 to = patch + (plane * P::PLANE_ROWS + first_row) * P::ROW_BYTES + 2 * P::COPY * along;
        const T* from = input + at.image * image_stride + z * plane_stride + (top + int(first_row)) * row_stride + x;
#pragma unroll 8
        for (int down = 0; down < P::PLANE_ROWS; down += DOWN, from += DOWN * row_stride) {
          const bool inside = (bytes > 0) & (top + first_row + down < u32(rows));
          if (first_row + down < P::PLANE_ROWS)
            copy_async_part<2 * P::COPY>(to + down * P::ROW_BYTES, inside ? from : input, inside ? bytes : 0);
        }
      }
    commit_copies();
  }

  // Filter 8t + 2j + h of each 32 becomes column 2t + h of product j, which leaves a lane 8 neighbouring outputs.
  __forceinline__ void stage_filters(u32 shared) const {
#pragma unroll 5
    for (int first = 0; first < 16 * STEPS; first += 32) {
      const int k = first + lane_id();
      const auto [real, z, y, x, channel, offset] = P::slot(k);
      const int* const strides = weight_strides;
      const T* const element = weight + (z * strides[1] + y * strides[2] + x * strides[3] + channel * strides[4]);
#pragma unroll
      for (int i = 0; i < N; i += WARPS) {
        const int line = i + threadIdx.x / 32;
        const int filter = first_filter() + (line & ~30) + (line >> 2 & 6) + (line & 6) * 4;
        const T value = real && filter < epilogue.columns ? element[filter * strides[0]] : T{};
        if (k < 16 * STEPS) shared_at<T>(shared + k / 8 * EIGHT_DEEP + 16 * line + k % 8 * 2) = value;
      }
    }
  }

  // One step of the im2col matrix, as the left operand of the tensor cores.
  template <int STEP> static __forceinline__ void read_step(uint4 (&a)[SEGMENTS], u32 window) {
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; ++segment) {
      const u32 near = row_of(segment) * P::DOWN + column_of(segment) * P::ACROSS, far = near + 8 * P::ACROSS;
      constexpr int K = 16 * STEP;
      a[segment] = {P::template read_pair<K>(window, near), P::template read_pair<K>(window, far),
                    P::template read_pair<K + 8>(window, near), P::template read_pair<K + 8>(window, far)};
    }
  }

  static __forceinline__ void multiply(float (&sums)[SEGMENTS][N / 8][4], u32 shared, u32 window)
    requires is_same<Multiply, void>
  {
    const int lane = lane_id();
    const u32 filters = shared + (lane % 8 + lane / 16 * 8) * 16 + lane / 8 % 2 * EIGHT_DEEP;
    unrolled<STEPS>([&]<int step>() {
      uint4 a[SEGMENTS];
      read_step<step>(a, window);
#pragma unroll
      for (int j = 0; j < N / 8; j += 2) {
        const uint4 b = load_matrices<false>(filters + 128 * j + 2 * step * EIGHT_DEEP);
#pragma unroll
        for (int segment = 0; segment < SEGMENTS; ++segment)
          mma<T>(sums[segment][j], a[segment], {b.x, b.y}), mma<T>(sums[segment][j + 1], a[segment], {b.z, b.w});
      }
    });
  }

  // Four warps multiply together, so each waits with all its steps in registers.
  static __forceinline__ void multiply(float (&sums)[SEGMENTS][N / 8][4], u32 shared, u32 window)
    requires(!is_same<Multiply, void>)
  {
    uint4 a[STEPS][SEGMENTS];
    unrolled<STEPS>([&]<int step>() { read_step<step>(a[step], window); });
    const u64 filters = matrix_descriptor<16>(shared, EIGHT_DEEP, 128);
    pin(a);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < STEPS * SEGMENTS; ++i) {
      const int step = i / SEGMENTS, segment = i % SEGMENTS;
      Multiply::template issue<0, 0>(reinterpret_cast<float(&)[N / 2]>(sums[segment]), a[step][segment],
                                     advance(filters, 2 * step * EIGHT_DEEP), step > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums);
  }

  __forceinline__ u32 number_of(Corner at) const {
    return ((at.image * u32(output_planes.value) + at.z) * output_rows + at.y) * output_columns + at.x;
  }

  // `at` is this warp's first pixel.
  __forceinline__ void write_staged(const float (&sums)[SEGMENTS][N / 8][4], Corner at, u32 shared) const {
    Segment& staged = shared_at<Segment>(shared + STAGING + threadIdx.x / 32 * sizeof(Segment));
    unrolled<SEGMENTS>([&]<int segment>() {
      const Corner first = {at.image, at.z, at.y + row_of(segment), at.x + column_of(segment)};
      if (first.y >= output_rows || first.x >= output_columns) return;
#pragma unroll
      for (int i = 0; i < N / 16; ++i) {
        const auto eight = make_vector<8>([&](int j) { return sums[segment][i / 2 * 4 + j / 2][i % 2 * 2 + j % 2]; });
        reinterpret_cast<Vector<T, 8>&>(staged[lane_id() / 4 + i % 2 * 8][i / 2 * 32 + lane_id() % 4 * 8]) =
            rounded<T>(eight);
      }
      __syncwarp();
      using Share = PatchShare<16, N, 1>;
      store_patch<Share, 4, true>(epilogue, {0, int(number_of(first)), first_filter()}, output_columns - first.x,
                                  [&](int i, Place) { return splat<1>(staged[Share::row(i)][Share::column(i)]); });
      __syncwarp();
    });
  }

  // `at` is this lane's first pixel.
  __forceinline__ void write_out(const float (&sums)[SEGMENTS][N / 8][4], Corner at) const {
    const u32 first = number_of(at);
    unrolled<SEGMENTS>([&]<int segment>() {
      finish_together<8, N / 16>(epilogue, [&](int i) {
        const int down = row_of(segment), across = column_of(segment) + i / (N / 32) * 8;
        const bool inside = (at.y + down < output_rows) & (at.x + across < output_columns);
        const int column = first_filter() + i % (N / 32) * 32 + lane_id() % 4 * 8;
        return Place{0, inside ? int(first + down * output_columns + across) : epilogue.rows, column};
      }, [&](int i, int j) { return sums[segment][i % (N / 32) * 4 + j / 2][i / (N / 32) * 2 + j % 2]; });
    });
  }

  __forceinline__ void run() const {
    const u32 shared = dynamic_shared();
    u32 patch = shared + PATCHES, other = patch + P::BYTES;
    u32 tile = blockIdx.x;
    layers.peel(tile);
    fetch(corner(tile), patch);
    stage_filters(shared);
    if constexpr (!is_same<Multiply, void>) publish_to_wgmma();
    for (; tile < tiles; tile += tile_step) {
      wait_for_copies<0>();
      __syncthreads();  // this patch has landed, and nobody reads the other one any more
      if (tile + tile_step < tiles) fetch(corner(tile + tile_step), other);
      const Corner at = corner(tile);
#pragma unroll 1
      for (u32 pass = warp_id(); pass < PASSES; pass += WARPS) {
        const int y = row_of(pass * SEGMENTS), x = column_of(pass * SEGMENTS);
        float sums[SEGMENTS][N / 8][4] = {};
        multiply(sums, shared, patch + y * P::DOWN + (x + lane_id() / 4) * P::ACROSS);
        if constexpr (STAGED) write_staged(sums, {at.image, at.z, at.y + y, at.x + x}, shared);
        else write_out(sums, {at.image, at.z, at.y + y, at.x + x + lane_id() / 4});
      }
      const u32 spent = patch;
      patch = other, other = spent;
    }
  }
};
