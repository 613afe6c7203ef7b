// Scan: running totals of [outer, length, inner] along the middle.
// Work:     LANES threads (a warp, or one thread) take a segment of the length. With several segments the host launches
//           three times: for each segment's total, for the scan of those, and for the results, which start from that.
// Cost:     bound by memory bandwidth; with several segments the input is read twice.
// Numerics: the order follows from LANES and the segments, which the host takes from the extents alone.
#pragma once
#include "formula.cuh"

template <class Op, class T, class Source, int LANES> struct Scan {
  static constexpr int THREADS = 128, RESIDENT = 0, AHEAD = 4;
  using Count = Unsigned<typename Source::Index>;
  using Total = Wide<T>;

  Source source;
  T* output;             // or null
  const Total* carries;  // [outer, segments, inner]: what each segment starts from; or null
  Total* totals;         // likewise, what it ends with; or null
  u64 jobs, length, segment_length;
  Divisor inner, segments;
  u32 reverse, inclusive;

  // Takes in one element from each lane, and returns this lane's result.
  __forceinline__ Total advance(Total& carry, Total value) const {
    const int lane = threadIdx.x % LANES;
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2) {
      const Total earlier = shuffle_from(value, lane - distance);
      if (lane >= distance) value = Op::of(earlier, value);
    }
    Total before = carry;
    carry = value = Op::of(carry, value);
    if constexpr (LANES > 1) {
      const Total previous = shuffle_from(value, lane - 1);
      if (lane > 0) before = previous;
      carry = shuffle_from(value, LANES - 1);
    }
    return inclusive ? value : before;
  }

  __forceinline__ void run() const {
    const Count job = Count(blockIdx.x) * (THREADS / LANES) + threadIdx.x / LANES, lane = threadIdx.x % LANES;
    if (job >= Count(jobs)) return;
    Count outer = job;
    const Count column = inner.peel(outer), first = segments.peel(outer) * Count(segment_length);
    const Count end = min(first + Count(segment_length), Count(length));
    const auto position = [&](Count step) {
      return (outer * Count(length) + (reverse ? Count(length) - 1 - step : step)) * Count(inner.value) + column;
    };

    const Total identity = Op::template identity<Total>();
    Total carry = carries ? carries[job] : identity;
    for (Count start = first; start < end; start += AHEAD * LANES) {
      Total values[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; ++i)
        values[i] = widen(evaluate<1>(source, position(min(start + i * LANES + lane, end - 1)))[0]);
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) {
        const Count step = start + i * LANES + lane;
        const Total result = advance(carry, step < end ? values[i] : identity);
        if (output && step < end) output[position(step)] = narrow<T>(result);
      }
    }
    if (totals && lane == 0) totals[job] = carry;
  }
};
