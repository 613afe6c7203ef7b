// Gather and Scatter: reading and updating rows by index.
// Edges:    a position with an index out of range is skipped, and the first such index is reported to the host.
// Numerics: Scatter adds to each element in the order of the positions, with no atomics.
#pragma once
#include "operands.cuh"
#include "ops.cuh"

// Four words of host memory that start as all ones. Each takes the index's rank in its high bits and a quarter of its
// value in the low ones, so that all four minima come from the same index.
struct Report {
  u64* words;

  void record(u64 rank, u64 value) const {
    for (int i = 0; i < 4; ++i) {
      const u64 word = rank << 16 | u16(value >> 16 * i);
      if (word < static_cast<volatile u64*>(words)[i]) atomicMin(words + i, word);
    }
  }
};

template <class Index, int RANK> struct IndexArray {
  const void* data;
  Strides<Index, RANK> strides;
  i64 length, step;  // of the axis that it indexes
  u32 bytes, is_signed;

  __forceinline__ i64 read(Point<Index, RANK> at) const {
    const auto as = [&]<class T>(T) { return i64(static_cast<const T*>(data)[strides.offset(at)]); };
    if (bytes == 4) return is_signed ? as(i32()) : as(u32());
    if (bytes == 8) return as(i64());
    if (bytes == 2) return is_signed ? as(i16()) : as(u16());
    return is_signed ? as(i8()) : as(u8());
  }
};

template <class Index, int RANK, int COUNT> struct Indices {
  Axes<Index, RANK> axes;
  IndexArray<Index, RANK> arrays[COUNT];
  Report report;

  // Adds up index * step over the arrays, unless an index is out of range.
  __forceinline__ bool find(Unsigned<Index> position, bool reports, i64& offset) const {
    const auto at = axes.locate(position);
    offset = 0;
#pragma unroll
    for (int j = 0; j < COUNT; ++j) {
      const i64 given = arrays[j].read(at), index = arrays[j].is_signed && given < 0 ? given + arrays[j].length : given;
      if (u64(index) >= u64(arrays[j].length)) {
        if (reports) report.record(u64(position) * COUNT + j, given);
        return false;
      }
      offset += index * arrays[j].step;
    }
    return true;
  }
};

// Work: a thread copies WIDTH neighbours of a row. Cost: bound by memory bandwidth.
template <class T, int WIDTH, class Index, int ROW_RANK, class Indices> struct Gather {
  static constexpr int THREADS = 256, RESIDENT = 0;
  using Count = Unsigned<Index>;

  Indices indices;
  Axes<Index, ROW_RANK> row_axes;
  Operand<T, (WIDTH > 1 ? Access::Packed : Access::Strided), Index, ROW_RANK> first_row;
  Vector<T, WIDTH>* output;
  u64 vectors;
  Divisor vectors_per_row;

  __forceinline__ void run() const {
    const Count vector = Count(blockIdx.x) * THREADS + threadIdx.x;
    if (vector >= Count(vectors)) return;
    Count position = vector;
    const Count column = vectors_per_row.peel(position) * WIDTH;
    Vector<T, WIDTH> values = {};
    if (i64 offset; indices.find(position, column == 0, offset))
      values = *reinterpret_cast<const Vector<T, WIDTH>*>(first_row.address(row_axes.locate(column)) + offset);
    output[vector] = values;
  }
};

// Work: a warp owns 32 columns of every `owners`th row of the target. It reads all the indices, 32 at a time, and
// applies the updates that are its own one after another. Cost: bound by the latency of that chain.
template <class T, class Index, int RANK, class Indices> struct Scatter {
  static constexpr int THREADS = 32, RESIDENT = 0;
  using Count = Unsigned<Index>;

  Indices indices;  // whose steps count rows
  Axes<Index, RANK> update_axes;
  Operand<T, Access::Strided, Index, RANK> updates;
  T* target;
  u64 positions, row_length;

  __forceinline__ void run() const {
    const Count column = Count(blockIdx.x) * 32 + lane_id();
    const u32 owner = blockIdx.y, owners = gridDim.y;  // a power of two
    for (Count first = 0; first < Count(positions); first += 32) {
      i64 row = 0;
      const Count position = first + lane_id();
      const bool valid = position < Count(positions) && indices.find(position, blockIdx.x == 0 && owner == 0, row);
      for (u32 mine = __ballot_sync(ALL_LANES, valid && (row & (owners - 1)) == owner); mine; mine &= mine - 1) {
        const int lane = __ffs(mine) - 1;
        T* const element = target + shuffle_from(row, lane) * row_length + column;
        const auto update = update_axes.locate((first + lane) * Count(row_length) + column);
        if (column < Count(row_length)) *element = op::Add::of(*element, *updates.address(update));
      }
    }
  }
};
