// Depthwise and narrow-group convolution by mma.sync. Eight channels count as one group, whose filters are zero off
// their diagonal blocks. Even at one part in eight, tensor cores outrun multiply-adds.
// Work:     persistent blocks, which copy the input under 2 * ROWS x 8 pixels into shared memory. A warp keeps the
//           filters of eight channels in registers, and walks down both halves of the tile at once. It reads each input
//           row once, for all the output rows that are still open, and leaves its results in rows that it has passed.
// Cost:     bound by memory for small filters, and otherwise by the tensor cores.
// Requires: a half type; two dimensions with no stride or dilation; groups of 1, 2, 4 or 8 channels and as many
//           filters; pixels of adjacent channels in aligned vectors of 16 bytes; a weight whose offsets fit an int.
// Edges:    any size and padding. A zero weight lets in another group's NaN or infinity, so an output that comes out
//           as NaN is summed again, term by term.
// Numerics: float sums, row by row of the filter.
#pragma once
#include "epilogue.cuh"

template <class T, int CHANNELS, int TAPS_Y, int TAPS_X, int ROWS, int WARPS, int PATCHES, int RESIDENT_,
          class Epilogue, int SHARED_BYTES>
struct BlockDiagonal {
  static constexpr int THREADS = 32 * WARPS, RESIDENT = RESIDENT_;
  static constexpr int HEIGHT = 2 * ROWS + TAPS_Y - 1, WIDTH = 8 + TAPS_X - 1;
  static constexpr int PIXEL_BYTES = 16 * (WARPS + 1), ROW_BYTES = WIDTH * PIXEL_BYTES;  // odd, against bank conflicts
  static constexpr int PATCH_BYTES = HEIGHT * ROW_BYTES;
  static_assert(SHARED_BYTES == PATCHES * PATCH_BYTES && PATCHES <= 2 && ROWS % 2 == 0 && WARPS % 2 == 0);
  using Filters = u32[TAPS_Y][TAPS_X];

  const T* input;
  const T* weight;
  i64 image_stride;
  int weight_strides[5];  // group, filter, height, width, channel
  Divisor tiles_across, tiles_down;
  int tiles, output_rows, output_columns;
  int rows, columns, row_bytes, pixel_bytes, padding_y, padding_x;
  Epilogue epilogue;

  struct Corner { int image, y, x; };

  __forceinline__ Corner corner(u32 tile) const {
    const int x = tiles_across.peel(tile) * 8, y = tiles_down.peel(tile) * 2 * ROWS;
    return {int(tile), y, x};
  }

  __forceinline__ const T* tap(int filter, int y, int x, int channel) const {
    const int* const strides = weight_strides;
    const T* const first = weight + (filter / CHANNELS * strides[0] + filter % CHANNELS * strides[1]);
    return first + (y * strides[2] + x * strides[3] + channel * strides[4]);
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
    const int member = lane_id() / 4, channel = lane_id() % 4 * 2, filter = first_channel + member;
    const auto is_real = [&](int at) { return filter < epilogue.columns && at / CHANNELS == member / CHANNELS; };
    const bool real = is_real(channel) || is_real(channel + 1);
#pragma unroll
    for (int i = 0; i < TAPS_Y * TAPS_X; ++i) {
      const auto element = [&](int at) -> u32 {
        return load_if<1>(tap(filter, i / TAPS_X, i % TAPS_X, at % CHANNELS), real)[0].bits;
      };
      const u32 low = element(channel);
      filters[i / TAPS_X][i % TAPS_X] = CHANNELS == 1 ? low << member % 2 * 16 : low | element(channel + 1) << 16;
    }
  }

  __forceinline__ void fetch(Corner at, u32 patch) const {
    const int part = threadIdx.x % WARPS, channel = 8 * (blockIdx.y * WARPS + part);
#pragma unroll 4
    for (u32 i = threadIdx.x / WARPS; i < HEIGHT * WIDTH; i += 32) {
      const Pixel from = pixel(at, i / WIDTH, i % WIDTH);
      const bool exists = from.exists & (channel < epilogue.columns);
      copy_async<16>(patch + i * PIXEL_BYTES + 16 * part, from.channels + channel, exists);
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
      const auto for_open_rows = [&](auto multiply_into) {
#pragma unroll
        for (int y = TAPS_Y - 1; y >= 0; --y)
          if (row - y >= 0 && row - y < ROWS) multiply_into(sums[row - y], filters[y]);
      };
      // K is the channels of two neighbouring taps, or of an odd last one.
#pragma unroll
      for (int x = 0; x + 1 < TAPS_X; x += 2) {
        const uint4 a = load_matrices<false>(lines + row * ROW_BYTES + (x + lane / 16) * PIXEL_BYTES);
        for_open_rows([&](auto& into, const auto& taps) { mma<T>(into, a, uint2{taps[x], taps[x + 1]}); });
      }
      if constexpr (TAPS_X % 2) {
        const uint2 a = load_two_matrices(lines + row * ROW_BYTES + (TAPS_X - 1) * PIXEL_BYTES);
        for_open_rows([&](auto& into, const auto& taps) { mma<T>(into, a, taps[TAPS_X - 1]); });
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
      const int down = i / 2, across = lane_id() / 4, member = lane_id() % 4 * 2 + i % 2;
      const int filter = first_channel + member, group_channel = filter / CHANNELS * CHANNELS;
      T& output = shared_at<T>(mine + result(down, across) + 2 * member);
      if (widen(output) == widen(output)) continue;
      float sum = 0;
#pragma unroll 1
      for (int k = 0; k < TAPS_Y * TAPS_X * CHANNELS; ++k) {
        const int y = k / CHANNELS / TAPS_X, x = k / CHANNELS % TAPS_X, c = k % CHANNELS;
        const Pixel from = pixel(at, down + y, across + x);
        if (from.exists) sum = fmaf(widen(from.channels[group_channel + c]), widen(*tap(filter, y, x, c)), sum);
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
    for (int i = 0; i < ROWS / 2; ++i)
      results[i] = shared_at<Vector<T, 8>>(patch + result(down + 4 * i, across) + 16 * part);
    __syncthreads();  // the patch is free for another tile
    const int channel = 8 * (blockIdx.y * WARPS + part);
    finish_together<8, ROWS / 2>(epilogue, [&](int i) {
      return Place{0, 4 * i < rows_left ? int(first + 4 * i * output_columns) : epilogue.rows, channel};
    }, [&](int i, int j) { return widen(results[i][j]); });
  }

  // With two patches the next tile lands during this one's products. With one, other blocks fill the wait.
  __forceinline__ void run() const {
    u32 patch = dynamic_shared(), other = patch + (PATCHES - 1) * PATCH_BYTES;
    const int first_channel = 8 * (blockIdx.y * WARPS + threadIdx.x / 32);
    fetch(corner(blockIdx.x), patch);
    Filters filters;
    load(filters, first_channel);
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const u32 mine = patch + threadIdx.x / 32 * 16, next = tile + gridDim.x;
      wait_for_copies<0>();
      __syncthreads();
      if (PATCHES == 2 && next < tiles) fetch(corner(next), other);
      if (multiply(filters, mine)) sum_nans_again(corner(tile), mine, first_channel);
      __syncthreads();
      write_out(corner(tile), patch);
      if (PATCHES == 1 && next < tiles) fetch(corner(next), patch);
      const u32 spent = patch;
      patch = other, other = spent;
    }
  }
};
