// Convolution of images with up to 16 channels, by mma.sync. K holds taps, and next to no padding.
// Work:     persistent blocks, each with N filters in shared memory. A block copies the patch of input under a tile of
//           pixels as it lies, and each lane picks its part of the im2col matrix out of that, by a table.
// Cost:     bound by writing the output, which goes straight from the accumulators in 16-byte stores.
// Requires: a half type; one group; no input dilation; rows of adjacent elements that start on 16 bytes; a weight
//           whose offsets fit an int.
// Edges:    any image size, padding and number of filters. Slots of K that hold no tap are cleared, since a zero weight
//           alone would let a neighbour's NaN in.
// Numerics: float sums in the filter's order.
#pragma once
#include "epilogue.cuh"

template <int TAPS_, int STRIDE_, int DILATION_> struct Window {
  static constexpr int TAPS = TAPS_, STRIDE = STRIDE_, DILATION = DILATION_;
  static constexpr int reach(int outputs) { return (outputs - 1) * STRIDE + (TAPS - 1) * DILATION + 1; }
};

// The input under HEIGHT x WIDTH pixels, and where each slot of K lies in it. Its rows start on 16 bytes, LEAD elements
// before the first window. A run is the taps that are adjacent in memory: a filter row, or one pixel if it is dilated.
// If PAIRED, every run starts at the same parity, and is widened to whole words so that two slots load as one.
template <int CHANNELS_, class Z_, class Y_, class X_, int HEIGHT_, int WIDTH_, int LEAD_, bool PAIRED_> struct Patch {
  using Z = Z_;
  using Y = Y_;
  using X = X_;
  static constexpr int CHANNELS = CHANNELS_, HEIGHT = HEIGHT_, WIDTH = WIDTH_, LEAD = LEAD_;
  static constexpr bool PAIRED = PAIRED_;
  static constexpr int PLANE_ROWS = Y::reach(HEIGHT), ROW_VECTORS = ceil_div(LEAD + X::reach(WIDTH) * CHANNELS, 8);
  static constexpr int ROW_BYTES = 16 * ROW_VECTORS, BYTES = Z::TAPS * PLANE_ROWS * ROW_BYTES;
  static constexpr int DOWN = Y::STRIDE * ROW_BYTES, ACROSS = X::STRIDE * CHANNELS * 2;  // to the next window

  static constexpr int ROW_RUNS = X::DILATION == 1 ? 1 : X::TAPS, RUN = X::TAPS * CHANNELS / ROW_RUNS;
  static constexpr int SKEW = PAIRED ? LEAD % 2 : 0, RUN_SLOTS = PAIRED ? (SKEW + RUN + 1) / 2 * 2 : RUN;
  static constexpr int SLOTS = Z::TAPS * Y::TAPS * ROW_RUNS * RUN_SLOTS, STEPS = ceil_div(SLOTS, 16);

  struct Slot {
    bool real;
    int z, y, x, channel;  // the element of the filter, if it is real
    u32 offset;            // from the window's first row
  };
  static __forceinline__ Slot slot(u32 k) {
    if (k >= SLOTS) return {};
    const int run = k / RUN_SLOTS % ROW_RUNS, row = k / RUN_SLOTS / ROW_RUNS, along = int(k % RUN_SLOTS) - SKEW;
    const int z = row / Y::TAPS, y = row % Y::TAPS;
    const int across = LEAD + run * X::DILATION * CHANNELS + along;
    const u32 offset = (z * PLANE_ROWS + y * Y::DILATION) * ROW_BYTES + 2 * across;
    return {u32(along) < RUN, z, y, run + along / CHANNELS, along % CHANNELS, offset};
  }
  static __forceinline__ u32 mask(u32 k) { return (slot(k).real ? 0xffff : 0) | (slot(k + 1).real ? 0xffff0000 : 0); }
};

template <class T, class P, int N, int WARPS, int SEGMENTS, int RESIDENT_, class Epilogue, int SHARED_BYTES>
struct SmallChannel {
  static constexpr int THREADS = 32 * WARPS, RESIDENT = RESIDENT_, STEPS = P::STEPS;
  static_assert(N % 32 == 0 && N % WARPS == 0 && (P::WIDTH & (P::WIDTH - 1)) == 0);

  // A tile is cut into segments of 16 pixels. In a pass a warp takes several, which share its reads of the filters.
  static constexpr int PASSES = P::HEIGHT * P::WIDTH / (16 * SEGMENTS);
  static constexpr int row_of(u32 segment) { return 16 * segment / P::WIDTH; }
  static constexpr int column_of(u32 segment) { return 16 * segment % P::WIDTH; }

  // Shared memory: the filters, padded against bank conflicts; the table; two patches.
  static constexpr int FILTER_BYTES = 32 * STEPS + 16, TABLE = N * FILTER_BYTES, PATCHES = TABLE + 64 * STEPS;
  static_assert(SHARED_BYTES == PATCHES + 2 * P::BYTES);

  const T* input;
  i64 image_stride, plane_stride, row_stride;
  const T* weight;
  int weight_strides[5];  // filter, depth, height, width, channel
  Divisor tiles_across, tiles_down, output_planes;
  int tiles, output_rows, output_columns;
  int planes, rows, row_length;
  int padding_z, padding_y, padding_x;
  Epilogue epilogue;

  struct Corner { int image, z, y, x; };

  __forceinline__ Corner corner(u32 tile) const {
    const int x = tiles_across.peel(tile) * P::WIDTH, y = tiles_down.peel(tile) * P::HEIGHT;
    const int z = output_planes.peel(tile);
    return {int(tile), z, y, x};
  }

  __forceinline__ void fetch(Corner at, u32 patch) const {
    const T* const image = input + at.image * image_stride;
    const int first = (at.x * P::X::STRIDE - padding_x) * P::CHANNELS - P::LEAD;
#pragma unroll 2
    for (u32 i = threadIdx.x; i < P::BYTES / 16; i += THREADS) {
      const u32 row = i / P::ROW_VECTORS, plane = P::Z::TAPS > 1 ? row / P::PLANE_ROWS : 0;
      const int z = at.z * P::Z::STRIDE - padding_z + plane * P::Z::DILATION;
      const int y = at.y * P::Y::STRIDE - padding_y + row - plane * P::PLANE_ROWS, x = first + i % P::ROW_VECTORS * 8;
      const bool inside = (u32(z) < planes) & (u32(y) < rows) & (u32(x) < row_length);
      const T* const from = inside ? image + z * plane_stride + y * row_stride + x : input;
      copy_async_part(patch + 16 * i, from, inside ? 2 * min(row_length - x, 8) : 0);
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
        const int filter = blockIdx.y * N + (line & ~30) + (line >> 2 & 6) + (line & 6) * 4;
        const T value = real && filter < epilogue.columns ? element[filter * strides[0]] : T{};
        if (k < 16 * STEPS) shared_at<T>(shared + line * FILTER_BYTES + 2 * k) = value;
      }
    }
  }

  // For each step and each lane of a quad, two pairs of slots. A pair is an offset and a mask, or else two offsets.
  static __forceinline__ void write_table(u32 shared) {
    for (u32 i = threadIdx.x; i < 8 * STEPS; i += THREADS) {
      const u32 k = i / 8 * 16 + i % 2 * 8 + i % 8 / 2 * 2;
      shared_at<uint2>(shared + TABLE + 8 * i) = {P::slot(k).offset, P::PAIRED ? P::mask(k) : P::slot(k + 1).offset};
    }
  }

  static __forceinline__ u32 read_pair(u32 window, uint2 entry, int step, int half) {
    if constexpr (P::PAIRED) {
      const u32 pair = shared_at<u32>(window + entry.x);
      return P::RUN_SLOTS == P::RUN && 16 * step + 8 * half + 8 <= P::SLOTS ? pair : pair & entry.y;
    } else {
      const u32 pair = __byte_perm(shared_at<u16>(window + entry.x), shared_at<u16>(window + entry.y), 0x5410);
      const int real = P::SLOTS - (16 * step + 8 * half) - lane_id() % 4 * 2;
      return 16 * step + 8 * half + 8 <= P::SLOTS ? pair : pair & (real > 1 ? ~0u : real > 0 ? 0xffff : 0);
    }
  }

  static __forceinline__ void multiply(float (&sums)[SEGMENTS][N / 8][4], u32 shared, u32 window) {
    const int lane = lane_id();
    const u32 filters = shared + (lane % 8 + lane / 16 * 8) * FILTER_BYTES + (lane & 8) * 2;
#pragma unroll(STEPS <= 12 ? STEPS : 4)
    for (int step = 0; step < STEPS; ++step) {
      const uint4 entries = shared_at<uint4>(shared + TABLE + 64 * step + lane % 4 * 16);
      uint4 a[SEGMENTS];
#pragma unroll
      for (int segment = 0; segment < SEGMENTS; ++segment) {
        const u32 near = window + row_of(segment) * P::DOWN + column_of(segment) * P::ACROSS;
        const u32 far = near + 8 * P::ACROSS;
        const uint2 low = {entries.x, entries.y}, high = {entries.z, entries.w};
        a[segment] = {read_pair(near, low, step, 0), read_pair(far, low, step, 0),
                      read_pair(near, high, step, 1), read_pair(far, high, step, 1)};
      }
#pragma unroll
      for (int j = 0; j < N / 8; j += 2) {
        const uint4 b = load_matrices<false>(filters + 8 * j * FILTER_BYTES + 32 * step);
#pragma unroll
        for (int segment = 0; segment < SEGMENTS; ++segment)
          mma<T>(sums[segment][j], a[segment], {b.x, b.y}), mma<T>(sums[segment][j + 1], a[segment], {b.z, b.w});
      }
    }
  }

  // `at` is this lane's first pixel.
  __forceinline__ void write_out(const float (&sums)[SEGMENTS][N / 8][4], Corner at) const {
    const u32 first = ((at.image * u32(output_planes.value) + at.z) * output_rows + at.y) * output_columns + at.x;
    unrolled<SEGMENTS>([&]<int segment>() {
      finish_together<8, N / 16>(epilogue, [&](int i) {
        const int down = row_of(segment), across = column_of(segment) + i / (N / 32) * 8;
        const bool inside = (at.y + down < output_rows) & (at.x + across < output_columns);
        const int column = blockIdx.y * N + i % (N / 32) * 32 + lane_id() % 4 * 8;
        return Place{0, inside ? int(first + down * output_columns + across) : epilogue.rows, column};
      }, [&](int i, int j) { return sums[segment][i % (N / 32) * 4 + j / 2][i / (N / 32) * 2 + j % 2]; });
    });
  }

  __forceinline__ void run() const {
    const u32 shared = dynamic_shared();
    u32 patch = shared + PATCHES, other = patch + P::BYTES;
    fetch(corner(blockIdx.x), patch);
    stage_filters(shared);
    write_table(shared);
    for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      wait_for_copies<0>();
      __syncthreads();  // this patch has landed, and nobody reads the other one any more
      if (tile + gridDim.x < tiles) fetch(corner(tile + gridDim.x), other);
      const Corner at = corner(tile);
#pragma unroll 1
      for (u32 pass = threadIdx.x / 32; pass < PASSES; pass += WARPS) {
        const int y = row_of(pass * SEGMENTS), x = column_of(pass * SEGMENTS) + lane_id() / 4;
        float sums[SEGMENTS][N / 8][4] = {};
        multiply(sums, shared, patch + y * P::DOWN + x * P::ACROSS);
        write_out(sums, {at.image, at.z, at.y + y, at.x + x});
      }
      const u32 spent = patch;
      patch = other, other = spent;
    }
  }
};
