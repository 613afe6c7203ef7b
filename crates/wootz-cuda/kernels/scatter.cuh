// What the methods of scattering share: the array that is updated, and the rows of updates.
// Layout: the host writes these structs field by field (see scatter/operands.rs).
#pragma once
#include "ops.cuh"
#include "radix.cuh"

namespace op {
// It is given unsigned integers in place of every other type, so no bit changes.
struct Set { template <class T> static T of(T, T y) { return y; } };
}  // namespace op

// Where a range of `count` sorted entries begins and ends: the first i that is not before(i, false), and the first that
// is not before(i, true). Each half of a warp searches for one of those, 16 ways at a step.
__forceinline__ uint2 search_both(u32 count, auto before) {
  u32 low = 0, high = count;
  for (u32 span = count; span > 0; span /= 16) {
    const u32 step = (high - low) / 16 + 1, probe = low + (lane_id() % 16 + 1) * step - 1;
    const bool is_before = (probe < high) & before(min(probe, count - 1), lane_id() >= 16);
    low += step * __popc(u16(__ballot_sync(ALL_LANES, is_before) >> (lane_id() & 16)));
    high = min(high, low + step - 1);
  }
  return {shuffle_from(low, 0), shuffle_from(low, 16)};
}

// The old values, which are contiguous or all one element, and the contiguous output.
template <class T> struct Table {
  const T* source;
  T* output;
  u64 step;  // of the source: 1 or 0

  bool is_in_place() const { return source == output; }

  template <int N, class Count> __forceinline__ Vector<T, N> old(Count at, bool wanted) const {
    if (N > 1 && step) return load_if<N>(source + at, wanted);
    return splat<N>(load_if<1>(source + at * Count(step), wanted)[0]);
  }
};

// A strided row for each position, read in vectors of N. A column is one such vector.
template <class T_, int N_, Access ACCESS, class Index, int POSITION_RANK, int ROW_RANK> struct Updates {
  using T = T_;
  using Count = Unsigned<Index>;
  static constexpr int N = N_;
  using Data = Vector<T, N>;
  using Sum = Vector<Wide<T>, N>;

  Axes<Index, POSITION_RANK> position_axes;
  Axes<Index, ROW_RANK> row_axes;
  Operand<T, ACCESS, Index, POSITION_RANK + ROW_RANK> elements;
  Divisor columns;

  __forceinline__ Data load(u32 position, Count column) const {
    const auto outer = position_axes.locate(position);
    const auto inner = row_axes.locate(column * N);
    Point<Index, POSITION_RANK + ROW_RANK> at;
#pragma unroll
    for (int axis = 0; axis < POSITION_RANK; ++axis) at.along[axis] = outer.along[axis];
#pragma unroll
    for (int axis = 0; axis < ROW_RANK; ++axis) at.along[POSITION_RANK + axis] = inner.along[axis];
    return elements.template load<N>(at);
  }

  // Applies to `sum`, in order, the updates at `position(i)` for i from `begin` to `end`.
  template <class Op, int BATCH>
  __forceinline__ void fold(Sum& sum, u32 begin, u32 end, Count column, auto position) const {
#pragma unroll 1
    for (; begin < end; begin += BATCH) {
      Data values[BATCH];  // past the end the last is loaded again, as a branch would put the loads in series
#pragma unroll
      for (int i = 0; i < BATCH; ++i) values[i] = load(position(min(begin + i, end - 1)), column);
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        if (begin + i < end) sum = each<Op>(sum, widened(values[i]));
    }
  }
};
