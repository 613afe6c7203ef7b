// Convolution on multistage.cuh: loaders for the windows and for the filters, and a walk over one phase's taps.
// Work:     K runs over a phase's taps and, within each, over the channels of a group, with no padding between them.
// Cost:     a few multiplications for each place along a line and stage, and a comparison for each copy and axis.
// Requires: adjacent channels, in aligned vectors of WIDTH. `Index` holds every offset.
// Edges:    any geometry. Padding is never read, and neither is anything outside a pixel's window.
#pragma once
#include "multistage.cuh"
#include "phases.cuh"

// The im2col matrix: a line for each output pixel, with the inputs in its window. The pixels are the rows of a
// convolution (K_MAJOR), and the depth of a weight gradient.
template <class C, class Index, int DIMS, int PHASES> struct Im2col : C {
  using T = typename C::T;
  const T* data;
  Phases<DIMS, PHASES> phases;
  Divisor channels;
  struct { Divisor outputs; Index pitch; u32 inputs, stride, dilation; } axes[DIMS];
  Index image_pitch;
  int rows;

  // A window's corner, or the shift of a tap and channel from it. An element lies at their sum.
  struct Part { Unsigned<Index> offset; u32 along[DIMS]; };
  template <int COUNT> struct Parts { Part at[COUNT]; };

  __forceinline__ Part corner(const auto& batch, u32 pixel) const {
    Part part = {batch.group * u32(channels.value)};
#pragma unroll
    for (int d = 0; d < DIMS; ++d) {
      part.along[d] = axes[d].outputs.peel(pixel) * axes[d].stride + batch.along[d].corner;
      part.offset += Unsigned<Index>(int(part.along[d])) * axes[d].pitch;
    }
    part.offset += Unsigned<Index>(pixel) * image_pitch;
    return part;
  }

  __forceinline__ Part shift(const auto& batch, u32 element) const {
    Part part = {channels.peel(element)};
    const auto tap = batch.tap(element);
#pragma unroll
    for (int d = 0; d < DIMS; ++d) {
      part.along[d] = tap.along[d] * axes[d].dilation;
      part.offset += Unsigned<Index>(part.along[d]) * axes[d].pitch;
    }
    return part;
  }

  // Those of a thread's lines, or those of its places along a line. Indices stop at `last`.
  template <class Share, bool LINES> __forceinline__ auto parts(const auto& batch, u32 first, u32 last) const {
    constexpr int COUNT = LINES ? Share::LINES : Share::PER_LINE, STEP = LINES ? Share::LINE_STEP : Share::SPAN_STEP;
    Parts<COUNT> all;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const u32 index = min(first + i * STEP, last);
      all.at[i] = LINES ? corner(batch, index) : shift(batch, index);
    }
    return all;
  }

  // Rows beyond the last repeat it: they are never stored.
  template <class Share> __forceinline__ auto open(int index, Range range) const {
    constexpr bool K_MAJOR = C::K_MAJOR;
    const auto batch = phases[index];
    const auto fixed = parts<Share, K_MAJOR>(batch, range.first, rows - (K_MAJOR ? 1 : C::WIDTH));
    return [this, batch, fixed](Range depths) {
      const auto moving = parts<Share, !K_MAJOR>(batch, depths.first, ~0u);
      return [this, &fixed, moving, depths](int i, int j) {
        const Part p = fixed.at[K_MAJOR ? i : j], q = moving.at[K_MAJOR ? j : i];
        const bool in_depth = (K_MAJOR ? j * Share::SPAN_STEP : i * Share::LINE_STEP) < depths.count;
        bool exists = true;
#pragma unroll
        for (int d = 0; d < DIMS; ++d) exists &= p.along[d] + q.along[d] < (d > 0 || in_depth ? axes[d].inputs : 0);
        return Source<T>{stepped(data, Index(p.offset + q.offset), Index(sizeof(T))), exists, C::WIDTH};
      };
    };
  }
};

// A line for each filter, with the taps of one phase.
template <class C, class Index, int DIMS, int PHASES> struct Filters : C {
  using T = typename C::T;
  using Offset = Unsigned<Index>;
  static_assert(C::K_MAJOR);
  const T* data;
  Phases<DIMS, PHASES> phases;
  Divisor channels;
  struct { Index pitch, step; } axes[DIMS];  // between two taps of the filter, and of a phase
  Index filter_pitch, group_pitch;
  int rows;

  template <class Share> __forceinline__ auto open(int index, Range range) const {
    const auto batch = phases[index];
    Offset first = Offset(batch.group) * group_pitch + Offset(range.first) * filter_pitch;
#pragma unroll
    for (int d = 0; d < DIMS; ++d) first += Offset(batch.along[d].first_tap) * axes[d].pitch;
    return [=, this](Range depths) {
      return [=, this](int i, int j) {
        const int down = i * Share::LINE_STEP, across = j * Share::SPAN_STEP;
        u32 element = u32(depths.first) + across;
        Offset offset = first + channels.peel(element);
        const auto tap = batch.tap(element);
#pragma unroll
        for (int d = 0; d < DIMS; ++d) offset += Offset(tap.along[d]) * axes[d].step;
        const T* const address = stepped(data, Index(offset + Offset(down) * filter_pitch), Index(sizeof(T)));
        return Source<T>{address, down < (across < depths.count ? range.count : 0), C::WIDTH};
      };
    };
  }
};

// Takes all the depth of a tile's phase, which may be none.
template <int DIMS, int PHASES> struct PhaseWalk {
  Phases<DIMS, PHASES> phases;
  int channels;

  __forceinline__ Range depths(Tile tile) const { return {0, phases[tile.batch].taps * channels}; }
};
