// Convolution with very few filters, by mma.sync. The taps go on the N side, which the filters alone would leave empty.
// Work:     a block takes the patch of input under one tile of outputs. It multiplies each pixel by every tap of every
//           filter, straight from memory, and then each output adds up its taps' products out of shared memory.
// Cost:     the tensor cores see each input once, and not once for each tap. Loads and shared memory are the limit.
// Requires: a half type; one group; two dimensions at most; no input dilation; channels in aligned vectors of 8; a
//           weight whose offsets fit an int; a patch of at most PIXELS.
// Edges:    any image size, stride, dilation and padding.
// Numerics: float sums over the channels of each tap, and then over the taps in order.
#pragma once
#include "epilogue.cuh"

template <class T, int TAPS_Y, int TAPS_X, int FILTERS, int PIXELS, int RESIDENT_, class Epilogue, int SHARED_BYTES>
struct FewFilters {
  static constexpr int THREADS = 256, RESIDENT = RESIDENT_;
  // A column is one tap of one filter. A warp takes several segments of 16 pixels, which share its reads of those.
  static constexpr int COLUMNS = TAPS_Y * TAPS_X * FILTERS, EIGHTS = ceil_div(COLUMNS, 8), SEGMENTS = 2;
  static constexpr int PITCH = PIXELS + 4;  // padded against bank conflicts
  using Products = float[COLUMNS][PITCH];
  static_assert(PIXELS % (16 * SEGMENTS) == 0 && SHARED_BYTES == sizeof(Products));

  struct Axis {
    Divisor tiles, tile, patch;  // how many tiles there are, and the outputs and the inputs of one
    i64 pitch;
    int inputs, outputs, stride, dilation, padding, tap_pitch;

    int input(int first_output, u32 in_patch) const { return first_output * stride - padding + in_patch; }
  };

  const T *input, *weight;
  i64 image_pitch;
  Axis y, x;
  int channels, filter_pitch;
  Epilogue epilogue;

  struct Corner { u32 image; int y, x; };

  __forceinline__ Corner corner(u32 block) const {
    const int across = x.tiles.peel(block) * int(x.tile.value), down = y.tiles.peel(block) * int(y.tile.value);
    return {block, down, across};
  }

  struct Pixel { const T* channels; int count; };  // none if it is padding

  __forceinline__ Pixel pixel(Corner at, u32 in_patch) const {
    const int column = x.input(at.x, x.patch.peel(in_patch)), row = y.input(at.y, in_patch);
    const bool exists = (in_patch < u32(y.patch.value)) & (u32(row) < y.inputs) & (u32(column) < x.inputs);
    return {input + at.image * image_pitch + row * y.pitch + column * x.pitch, exists ? channels : 0};
  }

  // The order along K is free, so of each 32 channels a lane takes 8 neighbours, which are one load.
  __forceinline__ void multiply(float (&sums)[SEGMENTS][EIGHTS][4], Corner at, u32 first_pixel) const {
    const int first_channel = lane_id() % 4 * 8;
    Pixel pixels[2 * SEGMENTS];
#pragma unroll
    for (int i = 0; i < 2 * SEGMENTS; ++i) pixels[i] = pixel(at, first_pixel + 8 * i + lane_id() / 4);
    int taps[EIGHTS];
#pragma unroll
    for (int j = 0; j < EIGHTS; ++j) {
      const int column = min(8 * j + lane_id() / 4, COLUMNS - 1), tap = column / FILTERS;
      taps[j] = column % FILTERS * filter_pitch + tap / TAPS_X * y.tap_pitch + tap % TAPS_X * x.tap_pitch;
    }
#pragma unroll 1
    for (int done = 0; done < channels; done += 64) {
      uint4 a[2][2 * SEGMENTS];
#pragma unroll
      for (int i = 0; i < 4 * SEGMENTS; ++i) {
        const int channel = done + i % 2 * 32 + first_channel;
        const Pixel from = pixels[i / 2];
        a[i % 2][i / 2] = bit_cast<uint4>(load_if<8, true>(from.channels + channel, channel < from.count));
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (half > 0 && done + 32 >= channels) break;
        const int channel = done + 32 * half + first_channel;
        uint4 b[EIGHTS];
#pragma unroll
        for (int j = 0; j < EIGHTS; ++j)
          b[j] = bit_cast<uint4>(load_if<8>(weight + (taps[j] + channel), channel < channels));
#pragma unroll
        for (int i = 0; i < EIGHTS * SEGMENTS; ++i) {
          const int j = i / SEGMENTS, segment = i % SEGMENTS;
          const uint4 near = a[half][2 * segment], far = a[half][2 * segment + 1];
          mma<T>(sums[segment][j], uint4{near.x, far.x, near.y, far.y}, uint2{b[j].x, b[j].y});
          mma<T>(sums[segment][j], uint4{near.z, far.z, near.w, far.w}, uint2{b[j].z, b[j].w});
        }
      }
    }
  }

  __forceinline__ void add_taps(const Products& products, Corner at, u32 output) const {
    const u32 across = x.tile.peel(output), down = output, width = x.patch.value;
    if (at.y + down >= y.outputs || at.x + across >= x.outputs) return;
    const u32 window = down * y.stride * width + across * x.stride;
    float sums[FILTERS] = {};
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) {
      const int tap = column / FILTERS;
      const u32 shift = tap / TAPS_X * y.dilation * width + tap % TAPS_X * x.dilation;
      sums[column % FILTERS] += products[column][window + shift];
    }
    const int row = (at.image * y.outputs + at.y + down) * x.outputs + at.x + across;
    finish_together<1, FILTERS>(epilogue, [&](int i) { return Place{0, row, i}; }, [&](int i, int) { return sums[i]; });
  }

  __forceinline__ void run() const {
    Products& products = shared_at<Products>(dynamic_shared());
    const Corner at = corner(blockIdx.x);
    const u32 pixels = u32(y.patch.value) * u32(x.patch.value), outputs = u32(y.tile.value) * u32(x.tile.value);
#pragma unroll 1
    for (u32 first = warp_id() * 16 * SEGMENTS; first < pixels; first += THREADS / 2 * SEGMENTS) {
      float sums[SEGMENTS][EIGHTS][4] = {};
      multiply(sums, at, first);
#pragma unroll
      for (int i = 0; i < SEGMENTS * EIGHTS * 4; ++i) {
        const int segment = i / 4 / EIGHTS, j = i / 4 % EIGHTS, column = 8 * j + lane_id() % 4 * 2 + i % 2;
        const int down = 16 * segment + i % 4 / 2 * 8 + lane_id() / 4;
        if (column < COLUMNS) products[column][first + down] = sums[segment][j][i % 4];
      }
    }
    __syncthreads();
#pragma unroll 1
    for (u32 output = threadIdx.x; output < outputs; output += THREADS) add_taps(products, at, output);
  }
};
