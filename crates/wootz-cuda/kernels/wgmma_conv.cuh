// Convolution on wgmma.cuh: a walk over the taps, and loaders for the filters and for the input.
// Work:     a step is one block of BLOCK channels under one tap, or with Strips under one column of taps. TMA always
//           fetches a whole line of 64 channels, of which the rest is not multiplied.
// Cost:     Windows fetches every pixel once for each tap, which makes L2 the limit unless there are many filters.
//           Strips fetches it once for each column.
// Requires: what TMA asks of the maps (see conv/tma.rs). With several groups, channels in whole blocks.
// Edges:    TMA fills the padding, and the rest of a last block of channels, with zeros.
#pragma once
#include "phases.cuh"
#include "wgmma.cuh"

constexpr int LINE_CHANNELS = 64;

// What a step multiplies. The filters' map has a matrix for each tap of each group.
template <int DIMS> struct Tap {
  int channel, input_channel, matrix;
  int shift[DIMS];  // from the least corner of any phase
};

template <int DIMS, int PHASES, int BLOCK> struct TapWalk {
  Phases<DIMS, PHASES> phases;
  Divisor blocks;
  struct { int least_corner, dilation, matrix_pitch, matrix_step; } axes[DIMS];
  int first_matrix, group_matrices, group_channels, all_channels, split_steps;

  // A phase without taps takes one step, beyond the last channel, which makes its sums zero.
  template <int> __forceinline__ int count(Tile tile) const {
    return max(1, min(split_steps, phases[tile.batch].taps * int(blocks.value) - tile.split * split_steps));
  }

  template <int DEPTH> __forceinline__ void for_each(Tile tile, auto visit) const {
    const auto batch = phases[tile.batch];
    Tap<DIMS> first = {batch.taps ? 0 : all_channels};
    first.input_channel = first.channel + batch.group * group_channels;
    first.matrix = first_matrix + batch.group * group_matrices;
#pragma unroll
    for (int d = 0; d < DIMS; ++d) {
      first.shift[d] = batch.along[d].corner - axes[d].least_corner;
      first.matrix += batch.along[d].first_tap * axes[d].matrix_pitch;
    }
#pragma unroll 1
    for (u32 step = tile.split * split_steps, end = step + count<DEPTH>(tile); step < end; ++step) {
      u32 index = step;
      const int channel = blocks.peel(index) * BLOCK;
      const auto at = batch.tap(index);
      Tap<DIMS> tap = first;
      tap.channel += channel, tap.input_channel += channel;
#pragma unroll
      for (int d = 0; d < DIMS; ++d)
        tap.shift[d] += at.along[d] * axes[d].dilation, tap.matrix += at.along[d] * axes[d].matrix_step;
      visit(tap);
    }
  }
};

// ROWS filters under TAPS taps, one block after another, each as `Matrix` loads it.
template <class Matrix, int ROWS, int TAPS, int BLOCK> struct FilterBlocks : Matrix {
  int matrix_step;

  template <int> static u64 descriptor(u32 tile) { return Matrix::template descriptor<LINE_CHANNELS>(tile); }
  template <int> static constexpr u32 offset(int row, int k) {
    return k / BLOCK * ROWS * 128 + Matrix::template offset<LINE_CHANNELS>(row, k % BLOCK);
  }

  template <class S> __forceinline__ auto open(S slice, int row, int) const {
    const Slice<ROWS, LINE_CHANNELS, S::PARTS> lines = {slice.part};
    return [=, this](auto tap, auto to) {
#pragma unroll
      for (int i = 0; i < TAPS; ++i)
        Matrix::open(lines, row, tap.matrix + i * matrix_step)(tap.channel, to + i * lines.BYTES);
    };
  }
};

// The im2col matrix, by TMA's mode of that name: a row for each output pixel. In shared memory: [pixel][channel].
template <int DIMS> struct Windows {
  static constexpr bool TRANSPOSED = false;
  TensorMap map;
  struct { Divisor outputs; int stride, least_corner; } axes[DIMS];

  template <int> static u64 descriptor(u32 tile) { return matrix_descriptor<128>(tile, 0, 8 * 128); }
  template <int> static constexpr u32 offset(int row, int k) { return row * 128 + k * 2; }

  __forceinline__ auto open(auto, int row, int) const {
    u32 image = row;
    Point<int, DIMS> corner;
#pragma unroll
    for (int d = 0; d < DIMS; ++d)
      corner.along[d] = axes[d].outputs.peel(image) * axes[d].stride + axes[d].least_corner;
    return [=, this](Tap<DIMS> tap, auto to) {
      map.load_windows(to, tap.input_channel, corner.along, image, tap.shift);
    };
  }
};

// At stride 1, an image can be cut into upright strips of STRIP pixels, each a batch whose rows run along its lines.
// The windows of the tap below then are the same rows, STRIP further on: a column of taps shares one fetch.
constexpr int STRIP = 8;

template <int BLOCK> struct Strips {
  static constexpr bool TRANSPOSED = false;
  TensorMap map;  // (channel, x, y, z, image)
  Divisor strips, planes;
  int corner[3];

  template <int> static u64 descriptor(u32 tile) { return matrix_descriptor<128>(tile, 0, 8 * 128); }
  template <int> static constexpr u32 offset(int row, int k) {
    return (row + k / BLOCK * STRIP) * 128 + k % BLOCK * 2;
  }

  __forceinline__ auto open(auto, int row, u32 image) const {
    const int x = strips.peel(image) * STRIP + corner[0], y = row / STRIP + corner[1];
    const int z = planes.peel(image) + corner[2];
    return [=, this](Tap<3> tap, auto to) {
      map.load(to, tap.channel, x + tap.shift[0], y, z + tap.shift[2], image);
    };
  }
};

struct StripPlaces {
  Divisor strips;
  u32 width, height;

  __forceinline__ Place operator()(Place place) const {
    u32 plane = place.plane;
    const u32 x = strips.peel(plane) * STRIP + u32(place.row) % STRIP, y = u32(place.row) / STRIP;
    return {0, x < width && y < height ? int((plane * height + y) * width + x) : NO_ROW, place.column};
  }
};

// Tiling C with stages for a column of TAPS taps.
template <class C, int TAPS, int BLOCK> struct ConvTiling : C {
  static constexpr int K = TAPS * BLOCK;
  template <int ROWS> using OfInput = Slice<ROWS + (TAPS - 1) * STRIP, LINE_CHANNELS, 1>;
  template <int ROWS> using OfFilters = Slice<ROWS, TAPS * LINE_CHANNELS, C::CLUSTER>;
  using SliceA = Either<C::SWAP, OfFilters<C::M>, OfInput<C::M>>;
  using SliceB = Either<C::SWAP, OfInput<C::N>, OfFilters<C::N>>;
  static constexpr int STAGE_BYTES = SliceA::BYTES + SliceB::BYTES;
  static_assert((C::SWAP ? C::CLUSTER_M : C::CLUSTER_N) == 1, "a cluster shares filters only");
};
