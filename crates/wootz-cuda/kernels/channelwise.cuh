// Depthwise convolution and its weight gradient, for filters that no thread can keep: any size, in any dimensions.
// Work:     a thread takes WIDTH neighbouring filters. It loops over the taps of one pixel, or for a gradient over
//           one split of the pixels at one tap.
// Cost:     two loads for each vector of products, nearly all of them from L1.
// Requires: one channel to a group, and one filter too if WIDTH > 1; aligned vectors; fewer than 2^31 threads.
// Edges:    any geometry. Neither padding nor inserted zeros are multiplied.
// Numerics: wide sums over rising taps, or rising pixels.
#pragma once
#include "epilogue.cuh"

// If SPREAD, the input may be dilated.
template <class T_, int WIDTH_, bool SPREAD> struct Sliding {
  using T = T_;
  static constexpr int WIDTH = WIDTH_;
  using Sums = Vector<Wide<T>, WIDTH>;

  const T* data;
  i64 image_pitch;
  struct { Divisor outputs, spread, taps; i64 pitch; u32 length, stride, dilation, padding; } axes[3];  // x, y, z
  Divisor vectors, group_filters;

  struct Window { const T* image; u32 corner[3]; };
  // Where a tap meets the input, if it does.
  struct Spot { const T* address; bool exists; };

  __forceinline__ Window window(u32 pixel, u32 filter) const {
    Window window;
#pragma unroll
    for (int d = 0; d < 3; ++d) window.corner[d] = axes[d].outputs.peel(pixel) * axes[d].stride - axes[d].padding;
    if constexpr (WIDTH == 1) group_filters.peel(filter);
    window.image = data + pixel * image_pitch + filter;
    return window;
  }

  // A position in front of the input wraps around, and so counts as behind it.
  template <int D> __forceinline__ Spot moved(Spot from, const Window& window, u32 tap) const {
    u32 position = window.corner[D] + tap * axes[D].dilation;
    bool exists = from.exists & (position < axes[D].length);
    if constexpr (SPREAD) exists &= axes[D].spread.peel(position) == 0;
    return {from.address + position * axes[D].pitch, exists};
  }

  static __forceinline__ void add(Sums& sums, Spot input, const T* factor) {
    const auto x = widened(load_if<WIDTH>(input.address, input.exists)), y = widened(load_if<WIDTH>(factor, input.exists));
    sums = make_vector<WIDTH>([&](int i) { return multiply_add(x[i], y[i], sums[i]); });
  }
};

template <class S, class Epilogue> struct Channelwise {
  static constexpr int THREADS = 256, RESIDENT = 2;

  S input;
  const typename S::T* weight;  // [taps, filters]
  Epilogue epilogue;

  __forceinline__ void run() const {
    u32 pixel = blockIdx.x * THREADS + threadIdx.x;
    const int filter = input.vectors.peel(pixel) * S::WIDTH;
    if (pixel >= epilogue.rows) return;
    const auto window = input.window(pixel, filter);
    const u32 width = input.axes[0].taps.value, height = input.axes[1].taps.value, depth = input.axes[2].taps.value;
    typename S::Sums sums = {};
#pragma unroll 1
    for (u32 z = 0; z < depth; ++z) {
      const auto plane = input.template moved<2>({window.image, true}, window, z);
#pragma unroll 1
      for (u32 y = 0; y < height; ++y) {
        const auto row = input.template moved<1>(plane, window, y);
        if (!row.exists) continue;
        const auto* taps = weight + i64((z * height + y) * width) * epilogue.columns + filter;
#pragma unroll 3
        for (u32 x = 0; x < width; ++x, taps += epilogue.columns)
          S::add(sums, input.template moved<0>(row, window, x), taps);
      }
    }
    const auto place = [&](int) { return Place{0, int(pixel), filter}; };
    finish_together<S::WIDTH, 1>(epilogue, place, [&](int, int i) { return sums[i]; });
  }
};

template <class S> struct ChannelwiseGradient {
  static constexpr int THREADS = 256, RESIDENT = 2;

  S input;
  const typename S::T* cotangent;
  i64 cotangent_pitch;
  Wide<typename S::T>* partials;  // [splits, filters, taps]
  Divisor taps;
  u32 pixels, splits;

  __forceinline__ void run() const {
    u32 split = blockIdx.x * THREADS + threadIdx.x;
    const u32 filter = input.vectors.peel(split) * S::WIDTH, tap = taps.peel(split);
    if (split >= splits) return;
    u32 z = tap;
    const u32 x = input.axes[0].taps.peel(z), y = input.axes[1].taps.peel(z);
    typename S::Sums sums = {};
#pragma unroll 4
    for (u32 pixel = split; pixel < pixels; pixel += splits) {
      const auto window = input.window(pixel, filter);
      const auto row = input.template moved<1>(input.template moved<2>({window.image, true}, window, z), window, y);
      S::add(sums, input.template moved<0>(row, window, x), cotangent + pixel * cotangent_pitch + filter);
    }
#pragma unroll
    for (int i = 0; i < S::WIDTH; ++i)
      partials[(split * input.vectors.value * S::WIDTH + filter + i) * taps.value + tap] = sums[i];
  }
};
