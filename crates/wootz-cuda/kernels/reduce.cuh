// Reduce: combines [outer, length, inner] along the middle.
// Work:     a team takes one segment of the length, its members stepping through it in turn. A member reads GROUP
//           neighbours at a time: ALONG the length if inner is 1, else for GROUP outputs. With several segments, the
//           totals go to scratch memory, and a second launch combines them.
// Cost:     bound by memory bandwidth.
// Requires: GROUP divides the length and the segments if ALONG, else inner.
// Numerics: the order follows from the team, the segments and GROUP, which the host takes from the extents alone.
#pragma once
#include "formula.cuh"
#include "team.cuh"

// The reducer that gives the combined value.
template <class Op, class T> struct Fold {
  using Total = Wide<T>;
  using Result = T;
  static Total identity() { return Op::template identity<Total>(); }
  static Total start(T x, u32) { return widen(x); }
  static Total join(Total x, Total y) { return Op::of(x, y); }
  static Result finish(Total total) { return narrow<T>(total); }
};

// The reducer that gives the first place of the value that Op prefers.
template <class Op, class T> struct Search {
  struct Total { Wide<T> value; u32 place; };
  using Result = u32;
  static Total identity() { return {Op::template identity<Wide<T>>(), ~0u}; }
  static Total start(T x, u32 place) { return {widen(x), place}; }
  static Total join(Total x, Total y) {
    const bool first = Op::prefers(x.value, y.value), second = Op::prefers(y.value, x.value);
    return (first == second ? x.place < y.place : first) ? x : y;
  }
  static Result finish(Total total) { return total.place; }
};

// The source of the second launch, in place of a formula.
struct Totals {
  using Index = int;
  const void* data;
};

template <class Reducer, class Source, int GROUP, bool ALONG> struct Reduce {
  static constexpr int THREADS = 256, RESIDENT = 4, AHEAD = 4, OUTPUTS = ALONG ? 1 : GROUP, STEPS = ALONG ? GROUP : 1;
  using Count = Unsigned<typename Source::Index>;
  using Total = typename Reducer::Total;

  Source source;
  void* output;  // [outer, segments, inner]
  u64 jobs, length, segment_length;
  Divisor jobs_per_line, segments;
  Team team;

  __forceinline__ auto read(Count position) const {
    if constexpr (is_same<Source, Totals>) return static_cast<const Total*>(source.data)[position];
    else return evaluate<GROUP>(source, position);
  }

  static __forceinline__ void take(Total (&totals)[OUTPUTS], auto values, u32 place) {
    if constexpr (is_same<Source, Totals>) {
      totals[0] = Reducer::join(totals[0], values);
    } else {
#pragma unroll
      for (int i = 0; i < GROUP; ++i)
        totals[i % OUTPUTS] = Reducer::join(totals[i % OUTPUTS], Reducer::start(values[i], place + i % STEPS));
    }
  }

  __forceinline__ void run() const {
    const Count job = team.job<Count>(), inner = ALONG ? 1 : Count(jobs_per_line.value) * OUTPUTS;
    Count outer = min(job, Count(jobs - 1));
    const Count column = ALONG ? 0 : jobs_per_line.peel(outer) * OUTPUTS;
    const Count first = segments.peel(outer) * Count(segment_length);
    const Count end = job < Count(jobs) ? min(first + Count(segment_length), Count(length)) : 0;

    Total totals[OUTPUTS];
#pragma unroll
    for (Total& total : totals) total = Reducer::identity();
    const auto read_at = [&](Count place) { return read((outer * Count(length) + place) * inner + column); };
    const Count stride = team.size() * STEPS;
    Count place = first + team.member() * STEPS;
#pragma unroll 1
    for (; place + (AHEAD - 1) * stride < end; place += AHEAD * stride) {
      decltype(read_at(0)) values[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) values[i] = read_at(place + i * stride);
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) take(totals, values[i], place + i * stride);
    }
#pragma unroll 1
    for (; place < end; place += stride) take(totals, read_at(place), place);

#pragma unroll
    for (int i = 0; i < OUTPUTS; ++i) {
      const Total total = team.combine<THREADS>(totals[i], [](Total x, Total y) { return Reducer::join(x, y); });
      if (team.member() > 0 || job >= Count(jobs)) continue;
      if (segments.value > 1) static_cast<Total*>(output)[job * OUTPUTS + i] = total;
      else static_cast<typename Reducer::Result*>(output)[job * OUTPUTS + i] = Reducer::finish(total);
    }
  }
};
