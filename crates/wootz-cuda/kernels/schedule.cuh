// Which tile of a product a block computes, and which part of K.
// Requires: fewer than 2^31 tiles, batches and splits counted in.
#pragma once
#include "operands.cuh"

struct Tile {
  int m, n;  // count tiles
  int batch, split;
  int plane;  // split * batches + batch: the output matrix that it belongs to
};

// Numbers the tiles so that those in flight together share operands in L2:
// bands of tile rows, each walked column by column, alternate bands in opposite directions.
struct TileOrder {
  Divisor plane_tiles, band_tiles, band_height, last_band_height, batches;
  u32 columns, whole_bands, size;

  __forceinline__ Tile operator[](u32 index) const {
    u32 band = plane_tiles.peel(index), column = band_tiles.peel(band), split = index;
    const Divisor height = band < whole_bands ? band_height : last_band_height;
    const u32 row = band * u32(band_height.value) + height.peel(column), batch = batches.peel(split);
    return {int(row), int(band % 2 ? columns - 1 - column : column), int(batch), int(split), int(index)};
  }
};

// `count` rows or depths from `first` on. A count of zero or less is empty.
struct Range {
  int first, count;
  Range after(int skipped) const { return {int(u32(first) + skipped), count - skipped}; }
  constexpr bool holds(int i) const { return i >= first && i - first < count; }
};

// A walk says which depths a tile sums over. This one takes its whole split, which the host never leaves empty.
struct alignas(8) DenseWalk {
  int k, split_depth;

  Range depths(Tile tile) const { return {tile.split * split_depth, min(split_depth, k - tile.split * split_depth)}; }

  // In blocks of DEPTH: how many there are, and the first k of each.
  template <int DEPTH> int count(Tile tile) const { return u32(depths(tile).count + DEPTH - 1) / DEPTH; }
  template <int DEPTH> __forceinline__ void for_each(Tile tile, auto visit) const {
#pragma unroll 1
    for (Range rest = depths(tile); rest.count > 0; rest = rest.after(DEPTH)) visit(rest.first);
  }
};

// Where each matrix of an operand starts.
template <int RANK> struct Batches {
  Axes<int, RANK> axes;
  i64 strides[RANK];

  __forceinline__ i64 offset(int batch) const {
    const auto at = axes.locate(batch);
    i64 sum = 0;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) sum += at.along[axis] * strides[axis];
    return sum;
  }
};
