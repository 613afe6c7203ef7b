// Map: a formula at every element of its outputs.
// Work:     a thread takes ITEMS vectors of Formula::WIDTH neighbours, a block's width apart. With TILED, a block
//           covers 64 lines by 4 vectors, so that an input which runs across the lines is read in whole sectors too.
// Cost:     bound by memory bandwidth.
// Edges:    any shape; the last partial vector of a line goes element by element.
// Aliasing: an element's inputs are all read before its outputs are written.
#pragma once
#include "formula.cuh"

template <class Formula, int ITEMS, bool TILED> struct Map {
  static constexpr int THREADS = 256, RESIDENT = 0, WIDTH = Formula::WIDTH;
  using Count = Unsigned<typename Formula::Index>;
  static_assert(ITEMS == 1 || (WIDTH == 1 && !TILED));

  Formula formula;
  Divisor per_line;  // vectors, or tiles
  u64 lines, length;

  struct Place { Count line, column; };

  __forceinline__ Place place(u32 block, int item) const {
    Count index = TILED ? block : (Count(block) * ITEMS + item) * THREADS + threadIdx.x;
    if constexpr (Formula::RANK == 1) return {index * WIDTH >= Count(length), index * WIDTH};
    const Count across = per_line.peel(index);
    if constexpr (TILED) return {index * 64 + threadIdx.x / 4, (across * 4 + threadIdx.x % 4) * WIDTH};
    return {index, across * WIDTH};
  }

  template <int N> __forceinline__ void apply(Place place) const {
    const auto at = formula.axes.locate(place.line, place.column);
    formula.template apply<N>(at, formula.template load<N>(at));
  }

  __forceinline__ void run(u32 block = blockIdx.x) const {
    Place first = place(block, 0);
    if (first.line >= Count(lines)) return;
    if constexpr (ITEMS > 1) {
      typename Formula::template Inputs<1> inputs[ITEMS];
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) {
        const Place from = place(block, i).line < Count(lines) ? place(block, i) : first;
        inputs[i] = formula.template load<1>(formula.axes.locate(from.line, from.column));
      }
#pragma unroll
      for (int i = 0; i < ITEMS; ++i)
        if (const Place to = place(block, i); to.line < Count(lines))
          formula.template apply<1>(formula.axes.locate(to.line, to.column), inputs[i]);
    } else if (first.column + WIDTH <= Count(length)) {
      apply<WIDTH>(first);
    } else if constexpr (WIDTH > 1) {
#pragma unroll 1
      for (; first.column < Count(length); ++first.column) apply<1>(first);
    }
  }
};

// Two maps in one launch, which spares them the time in which the card runs dry and fills again.
template <class First, class Second> struct TwoMaps {
  static constexpr int THREADS = First::THREADS, RESIDENT = 0;
  First first;
  Second second;
  u64 first_blocks;

  __forceinline__ void run() const {
    if (blockIdx.x < first_blocks) first.run();
    else second.run(blockIdx.x - first_blocks);
  }
};
