// A convolution's weight gradient on wgmma.cuh: the loader of an im2col matrix whose depth is the pixels.
// Work:     a copy is one block of 64 channels under one tap, for all the pixels of a stage.
// Requires: what TMA asks of the map (see conv/tma.rs); no input dilation.
// Edges:    a tap has whole blocks of rows. The sums of those beyond a group's channels are for the caller to drop.
#pragma once
#include "wgmma_conv.cuh"

// In shared memory, as MnMajorMatrix: [row / 64][pixel][row % 64].
template <int DIMS> struct WindowColumns : Windows<DIMS> {
  static constexpr bool TRANSPOSED = true;
  struct alignas(64) {
    struct { Divisor taps; int dilation; } axes[DIMS];
    Divisor blocks;
    int channels, last_block;
  } filter;

  template <int DEPTH> static u64 descriptor(u32 tile) { return MnMajorMatrix<1>::descriptor<DEPTH>(tile); }
  template <int DEPTH> static constexpr u32 offset(int row, int k) { return MnMajorMatrix<1>::offset<DEPTH>(row, k); }

  // Blocks beyond the last repeat it: they are never stored.
  template <class S> __forceinline__ auto open(S slice, int row, int group) const {
    constexpr int BLOCKS = S::ROWS / LINE_CHANNELS;
    struct { Tap<DIMS> at[BLOCKS]; } taps = {};
#pragma unroll
    for (int i = 0; i < BLOCKS; ++i) {
      u32 index = min(row / LINE_CHANNELS + i, filter.last_block);
      taps.at[i].input_channel = group * filter.channels + filter.blocks.peel(index) * LINE_CHANNELS;
#pragma unroll
      for (int d = 0; d < DIMS; ++d) taps.at[i].shift[d] = filter.axes[d].taps.peel(index) * filter.axes[d].dilation;
    }
    return [=, this](int pixel, auto to) {
      const auto fetch = Windows<DIMS>::open(slice, pixel, 0);
#pragma unroll
      for (int i = 0; i < BLOCKS; ++i) fetch(taps.at[i], to + offset<S::DEPTH>(i * LINE_CHANNELS, 0));
    };
  }
};
