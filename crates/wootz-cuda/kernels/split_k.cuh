// The second half of split-K, on every path: adds the partial sums, then runs the epilogue.
// Work:     a team shares each vector of outputs, and takes the splits in turn.
// Requires: partial sums [splits, planes, rows, columns], fewer than 2^31 in all.
// Numerics: the order follows from the number of splits alone.
#pragma once
#include "epilogue.cuh"
#include "team.cuh"

template <class Epilogue> struct SumSplits {
  static constexpr int THREADS = 128, RESIDENT = 1, AHEAD = 8, WIDTH = Epilogue::WIDTH;
  using Sum = Wide<typename Epilogue::Value>;
  using Sums = Vector<Sum, WIDTH>;

  Epilogue epilogue;
  const Sum* partials;
  Divisor vectors_per_row, rows;
  Team team;
  u32 vectors, splits;

  __forceinline__ void run() const {
    const u32 job = team.job<u32>(), vector = min(job, vectors - 1);
    u32 plane = vector;
    const int column = vectors_per_row.peel(plane) * WIDTH, row = rows.peel(plane);
    const Place place = {int(plane), row, column};
    const auto inputs = epilogue.template inputs<WIDTH>(place);
    const auto addend = epilogue.template addend<WIDTH>(place);

    const auto add = [](Sums x, Sums y) { return each<op::Add>(x, y); };
    Sums sums = {};
#pragma unroll 1
    for (u32 first = team.member(); first < splits; first += AHEAD * team.size()) {
      Sums parts[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) {
        const u32 split = first + i * team.size();
        parts[i] = load_if<WIDTH>(partials + (split * vectors + vector) * WIDTH, split < splits);
      }
#pragma unroll
      for (const Sums& part : parts) sums = add(sums, part);
    }
    sums = team.combine<THREADS>(sums, add);
    if (team.member() == 0 && job < vectors) epilogue.store(place, inputs, epilogue.round(sums, addend));
  }
};
