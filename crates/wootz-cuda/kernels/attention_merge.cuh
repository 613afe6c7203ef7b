// The second half of attention over split keys: the mean of the splits' results, weighted by their softmax totals.
// Work:     a team shares each output, and takes the splits in turn.
// Requires: contiguous results [splits, outputs] and statistics [splits, outputs / width], fewer than 2^31 in all.
// Numerics: the order follows from the number of splits alone.
#pragma once
#include "schedule.cuh"
#include "team.cuh"

template <class T> struct MergeSplits {
  using Real = Wide<T>;
  using Pair = Vector<Real, 2>;
  static constexpr int THREADS = 256, RESIDENT = 1, AHEAD = 8;

  const Real *split_results, *split_statistics;
  T* result;
  Real* statistics;   // null if they are not wanted
  Batches<4> places;  // of the result's elements
  Team team;
  u32 outputs, lines, splits;

  struct Part { Real maximum, total, sum; };

  static __forceinline__ Part join(Part x, Part y) {
    const Real maximum = fmax(x.maximum, y.maximum), of_x = exp(x.maximum - maximum), of_y = exp(y.maximum - maximum);
    return {maximum, x.total * of_x + y.total * of_y, x.sum * of_x + y.sum * of_y};
  }

  __forceinline__ void run() const {
    constexpr Part NOTHING = {-3e38f, 0, 0};
    const u32 job = team.job<u32>(), output = min(job, outputs - 1);
    u32 line = output;
    const u32 feature = places.axes.lengths[3].peel(line);

    Part all = NOTHING;
#pragma unroll 1
    for (u32 first = team.member(); first < splits; first += AHEAD * team.size()) {
      Pair pairs[AHEAD];
      Real means[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) {
        const u32 split = first + i * team.size();
        pairs[i] = load_if<2>(split_statistics + 2 * (split * lines + line), split < splits);
        means[i] = load_if<1>(split_results + split * outputs + output, split < splits)[0];
      }
#pragma unroll
      for (int i = 0; i < AHEAD; ++i)
        all = join(all, pairs[i][1] == 0 ? NOTHING : Part{pairs[i][0], pairs[i][1], pairs[i][1] * means[i]});
    }
    all = team.combine<THREADS>(all, join);
    if (team.member() > 0 || job >= outputs) return;
    result[places.offset(output)] = narrow<T>(all.sum / all.total);
    if (statistics && feature == 0) statistics[2 * line] = all.maximum, statistics[2 * line + 1] = all.total;
  }
};
