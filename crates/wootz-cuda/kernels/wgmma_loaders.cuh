// Loaders for wgmma.cuh. Any loader can feed either side of the product.
//
// open(slice, row, batch) returns fetch(k, destination), which copies this block's part of the tile that starts at that
// row (along M for A, along N for B) and depth. A loader also says how the tile lies in shared memory.
// Edges: what lies outside the matrix loads as zero.
#pragma once
#include "ptx_hopper.cuh"
#include "schedule.cuh"

// A ROWS x DEPTH operand tile that PARTS blocks need: each fetches one part and multicasts it.
template <int ROWS_, int DEPTH_, int PARTS_> struct Slice {
  static constexpr int ROWS = ROWS_, DEPTH = DEPTH_, PARTS = PARTS_, BYTES = ROWS * DEPTH * 2;
  static_assert(ROWS / PARTS % 8 == 0, "a part starts on a swizzle atom");
  int part;
};

// The maps have one batch axis, whose stride divides those of all the real ones; `batches` counts in that stride.

// A matrix with K contiguous. Map (k, row, batch), box (DEPTH, ROWS / PARTS, 1).
// In shared memory: [row][k], each row one swizzle span.
template <int BATCH_RANK> struct KMajorMatrix {
  static constexpr bool TRANSPOSED = false;
  TensorMap map;
  Batches<BATCH_RANK> batches;

  template <int DEPTH> static u64 descriptor(u32 tile) { return matrix_descriptor<DEPTH * 2>(tile, 0, 8 * DEPTH * 2); }
  template <int DEPTH> static constexpr u32 offset(int row, int k) { return (row * DEPTH + k) * 2; }

  template <class S> __forceinline__ auto open(S slice, int row, int batch) const {
    const int first = slice.part * (S::ROWS / S::PARTS), matrix = batches.offset(batch);
    return [=, this](int k, auto to) { map.load(to + offset<S::DEPTH>(first, 0), k, row + first, matrix); };
  }
};

// A matrix with M or N contiguous. Map (row, k, batch), box (LINE, DEPTH / PARTS, 1).
// In shared memory: [row / LINE][k][row % LINE], each line one swizzle span.
template <int BATCH_RANK, int LINE = 64> struct MnMajorMatrix {
  static constexpr bool TRANSPOSED = true;
  TensorMap map;
  Batches<BATCH_RANK> batches;

  static constexpr int SPAN = 2 * LINE;
  template <int DEPTH> static u64 descriptor(u32 tile) { return matrix_descriptor<SPAN>(tile, DEPTH * SPAN, 8 * SPAN); }
  template <int DEPTH> static constexpr u32 offset(int row, int k) { return (row / LINE * DEPTH + k) * SPAN; }

  template <class S> __forceinline__ auto open(S slice, int row, int batch) const {
    static_assert(S::ROWS % LINE == 0);
    const int first = slice.part * (S::DEPTH / S::PARTS), matrix = batches.offset(batch);
    return [=, this](int k, auto to) {
#pragma unroll
      for (int r = 0; r < S::ROWS; r += LINE) map.load(to + offset<S::DEPTH>(r, first), row + r, k + first, matrix);
    };
  }
};
