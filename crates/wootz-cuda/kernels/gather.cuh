// Gather: output[p] = source[p], moved by the indices at p.
// Work:     a thread copies ITEMS words, a block's width apart. A Word is WIDTH neighbours of a row, up to 16 bytes.
// Cost:     bound by memory bandwidth for rows, and by the rate of random accesses for single elements.
// Requires: every word is aligned, in the source and in the output, and lies within one row.
// Edges:    a position with an index out of range reads nothing and gives zeros, and the first is reported.
#pragma once
#include "indices.cuh"

template <class T, int WIDTH, int THREADS_, int ITEMS, class Indices> struct Gather {
  static constexpr int THREADS = THREADS_, RESIDENT = 0;
  using Index = typename Indices::Index;
  using Count = Unsigned<Index>;
  using Word = Vector<T, WIDTH>;

  Indices indices;  // over the positions and then a row's axes
  Operand<T, (WIDTH > 1 ? Access::Packed : Access::Strided), Index, Indices::RANK> source;
  Word* output;
  u64 words;

  __forceinline__ void run() const {
    const Count first = Count(blockIdx.x) * (THREADS * ITEMS) + threadIdx.x, last = Count(words) - 1;
    const T* from[ITEMS];
    bool valid[ITEMS];
    Word values[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      const auto at = indices.axes.locate(min(first + i * THREADS, last) * WIDTH);
      const Move<Index> move = indices.follow(at);
      from[i] = source.address(at) + move.offset, valid[i] = move.valid;
    }
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) values[i] = load_if<WIDTH>(from[i], valid[i]);
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) store_if(output + (first + i * THREADS), values[i], first + i * THREADS <= last);

    Count first_bad = last + 1;
#pragma unroll
    for (int i = ITEMS - 1; i >= 0; --i) first_bad = valid[i] ? first_bad : first + i * THREADS;
    if (first_bad <= last) indices.report(first_bad * WIDTH);
  }
};
