// Depthwise and narrow-group convolution by mma.sync. Eight channels count as one group, whose filters are zero off
// their diagonal blocks. Even at one part in eight, tensor cores outrun multiply-adds.
// Work:     persistent blocks, which copy the input under 2 * ROWS x 8 pixels into shared memory. A warp keeps the
//           filters of eight channels in registers, and walks down both halves of the tile at once. It reads each input
//           row once, for all the output rows that are still open, and leaves its results in rows that it has passed.
// Cost:     bound by memory for small filters, and otherwise by the tensor cores.
// Requires: a half type; two dimensions with no stride or dilation; groups of 1, 2, 4 or 8 channels and as many
//           filters; pixels of adjacent channels in aligned vectors of 16 bytes.
// Edges:    any size and padding. A zero weight lets in another group's NaN or infinity, so an output that comes out
//           as NaN is summed again, term by term.
// Numerics: float sums, row by row of the filter.
#pragma once
#include "epilogue.cuh"

template <class T, int CHANNELS, int TAPS_Y, int TAPS_X, int ROWS, int WARPS, int RESIDENT_, class Epilogue,
          int SHARED_BYTES>
struct BlockDiagonal {
  static constexpr int THREADS = 32 * WARPS, RESIDENT = RESIDENT_, PAIRS = ceil_div(TAPS_X, 2);
  static constexpr int HEIGHT = 2 * ROWS + TAPS_Y - 1, WIDTH = 8 + TAPS_X - 1;
  static constexpr int PIXEL_BYTES = 16 * (WARPS + 1), ROW_BYTES = WIDTH * PIXEL_BYTES;  // padded against bank conflicts
  static_assert(SHARED_BYTES == HEIGHT * ROW_BYTES && ROWS % 2 == 0 && WARPS % 2 == 0);
  using Filters = uint2[TAPS_Y][PAIRS];  // K is the channels of two neighbouring taps

  const T* input;
  const T* weight;
  i64 image_stride;
  i64 weight_strides[5];  // group, filter, height, width, channel
  Divisor tiles_across, tiles_down;
  int tiles, output_rows, output_columns;
  int rows, columns, row_bytes, pixel_bytes, padding_y, padding_x;
  Epilogue epilogue;

  struct Corner { int image, y, x; };

  __forceinline__ const T* tap(int filter, int y, int x, int channel) const {
    const i64* const strides = weight_strides;
    return weight + filter / CHANNELS * strides[0] + filter % CHANNELS * strides[1] + y * strides[2] + x * strides[3] +
           channel * strides[4];
  }

  // The channels under a place in the patch. Beyond the image they count as zero.
  struct Pixel {
    const T* channels;
    bool exists;
  };
  __forceinline__ Pixel pixel(Corner at, int down, int across) const {
    const int y = at.y - padding_y + down, x = at.x - padding_x + across;
    const T* const row = stepped(input + at.image * image_stride, y, row_bytes);
    return {stepped(row, x, pixel_bytes), bool((u32(y) < rows) & (u32(x) < columns))};
  }

  __forceinline__ void load(Filters& filters, int first_channel) const {
    const int filter = first_channel + lane_id() / 4;
    const auto element = [&](int y, int x, int half) -> u32 {
      const int channel = lane_id() % 4 * 2 + half;
      const bool real = x < TAPS_X && filter < epilogue.columns && channel / CHANNELS == lane_id() / 4 / CHANNELS;
      return real ? tap(filter, y, x, channel % CHANNELS)->bits : 0;
    };
    const auto word = [&](int y, int x) { return element(y, x, 0) | element(y, x, 1) << 16; };
#pragma unroll
    for (int i = 0; i < TAPS_Y * PAIRS; ++i)
      filters[i / PAIRS][i % PAIRS] = {word(i / PAIRS, i % PAIRS * 2), word(i / PAIRS, i % PAIRS * 2 + 1)};
  }

  __forceinline__ void fetch(Corner at, u32 patch) const {
    const int part = threadIdx.x % WARPS, channel = 8 * (blockIdx.y * WARPS + part);
#pragma unroll 4
    for (u32 i = threadIdx.x / WARPS; i < HEIGHT * WIDTH; i += 32) {
      const Pixel from = pixel(at, i / WIDTH, i % WIDTH);
      copy_async<16>(patch + i * PIXEL_BYTES + 16 * part, from.channels + channel, from.exists & (channel < epilogue.columns));
    }
    commit_copies();
  }

  // Where an output is left in the patch. The lower half's keep clear of the rows that the upper half has yet to read.
  static constexpr u32 result(int y, int x) { return (y < ROWS ? y : y + TAPS_Y - 1) * ROW_BYTES + x * PIXEL_BYTES; }

  // Returns whether this lane has left a NaN. `mine` is the warp's channels in the patch.
  static __forceinline__ bool multiply(const Filters& filters, u32 mine) {
    const int lane = lane_id();
    const u32 lines = mine + lane / 8 % 2 * ROWS * ROW_BYTES + lane % 8 * PIXEL_BYTES;
    const u32 results = mine + lane / 4 * PIXEL_BYTES + lane % 4 * 4;
    float sums[ROWS][4] = {};
    u32 carries = 0;
    unrolled<ROWS + TAPS_Y - 1>([&]<int row>() {
#pragma unroll
      for (int pair = 0; pair < PAIRS; ++pair) {
        const int x = 2 * pair + (2 * pair + 1 < TAPS_X ? lane / 16 : 0);
        const uint4 a = load_matrices<false>(lines + row * ROW_BYTES + x * PIXEL_BYTES);
#pragma unroll
        for (int y = TAPS_Y - 1; y >= 0; --y)
          if (row - y >= 0 && row - y < ROWS) mma<T>(sums[row - y], a, filters[y][pair]);
      }
      if constexpr (constexpr int DONE = row - (TAPS_Y - 1); DONE >= 0) {
        __syncwarp();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const u32 two = pack<T>(sums[DONE][2 * half], sums[DONE][2 * half + 1]);
          shared_at<u32>(results + result(half * ROWS + DONE, 0)) = two;
          carries |= (two & 0x7fff7fff) + 0x00010001;
        }
      }
    });
    return carries & 0x80008000;
  }

  __forceinline__ void sum_nans_again(Corner at, u32 mine, int first_channel) const {
#pragma unroll 1
    for (int i = 0; i < 4 * ROWS; ++i) {
      const int down = i / 2, across = lane_id() / 4, member = lane_id() % 4 * 2 + i % 2, filter = first_channel + member;
      T& output = shared_at<T>(mine + result(down, across) + 2 * member);
      if (widen(output) == widen(output)) continue;
      float sum = 0;
#pragma unroll 1
      for (int k = 0; k < TAPS_Y * TAPS_X * CHANNELS; ++k) {
        const int y = k / CHANNELS / TAPS_X, x = k / CHANNELS % TAPS_X, c = k % CHANNELS;
        const Pixel from = pixel(at, down + y, across + x);
        if (from.exists) sum = fmaf(widen(from.channels[filter / CHANNELS * CHANNELS + c]), widen(*tap(filter, y, x, c)), sum);
      }
      output = narrow<T>(sum);
    }
  }

  __forceinline__ void write_out(Corner at, u32 patch) const {
    const int part = threadIdx.x % WARPS, across = threadIdx.x / WARPS % 8, down = threadIdx.x / WARPS / 8;
    const u32 first = (u32(at.image) * output_rows + at.y + down) * output_columns + at.x + across;
    const int rows_left = at.x + across < output_columns ? output_rows - at.y - down : 0;
    Vector<T, 8> results[ROWS / 2];
#pragma unroll
    for (int i = 0; i < ROWS / 2; ++i) results[i] = shared_at<Vector<T, 8>>(patch + result(down + 4 * i, across) + 16 * part);
    __syncthreads();  // the patch is free for the next tile
    finish_together<8, ROWS / 2>(epilogue, [&](int i) {
      return Place{0, 4 * i < rows_left ? int(first + 4 * i * output_columns) : epilogue.rows, int(8 * (blockIdx.y * WARPS + part))};
    }, [&](int i, int j) { return widen(results[i][j]); });
  }

  __forceinline__ void run() const {
    const u32 patch = dynamic_shared(), mine = patch + threadIdx.x / 32 * 16;
    const int first_channel = 8 * (blockIdx.y * WARPS + threadIdx.x / 32);
    Filters filters;
    load(filters, first_channel);
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      u32 image = tile;
      const int x = tiles_across.peel(image) * 8, y = tiles_down.peel(image) * 2 * ROWS;
      const Corner at = {int(image), y, x};
      fetch(at, patch);
      wait_for_copies<0>();
      __syncthreads();
      if (multiply(filters, mine)) sum_nans_again(at, mine, first_channel);
      __syncthreads();
      write_out(at, patch);
    }
  }
};
