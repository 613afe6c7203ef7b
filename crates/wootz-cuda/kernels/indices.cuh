// How a kernel reads index arrays, checks them, and tells the host of the first index that is out of range.
// Requires: `Index` is int only where the host has shown that every position and moved offset is below 2^31.
// Layout:   the host writes `Indices` field by field (see indices.rs).
#pragma once
#include "operands.cuh"

// An ordinary load, in one piece. It stays before a barrier, while ptxas moves a read-only one down to its use.
template <class T> __forceinline__ T load_global(const T* from) {
  __builtin_assume(__isGlobal(from));
  using Word = Either<sizeof(T) == 16, uint4, Either<sizeof(T) == 8, uint2, Bits<T>>>;
  return bit_cast<T>(*reinterpret_cast<const Word*>(from));
}

// Four words of host memory that start as all ones. Each takes the index's rank in its high bits and a quarter of its
// value in the low ones, so that all four minima come from the same index.
struct Report {
  u64* words;

  void record(u64 rank, u64 value) const {
    // Looking first keeps a million bad indices from queueing at one address.
    if (*static_cast<volatile u64*>(words) >> 16 < rank) return;
    for (int i = 0; i < 4; ++i) atomicMin(words + i, rank << 16 | u16(value >> 16 * i));
  }
};

// How far indices move an offset. That means nothing unless they are all in range.
template <class Index> struct Move {
  Index offset;
  bool valid;
};

template <class Index, int RANK> struct IndexArray {
  const void* data;
  Strides<Index, RANK> strides;
  u64 wrap, places;  // what a negative index gains, and how many places it may then name
  i64 step;

  template <class T> __forceinline__ T read(Point<Index, RANK> at) const {
    return load_global(static_cast<const T*>(data) + strides.offset(at));
  }

  // In unsigned numbers, as a bad index may overflow.
  template <class T> __forceinline__ Move<Index> follow(T index) const {
    using Place = Either<sizeof(T) == 8, u64, Unsigned<Index>>;
    Place place = index;
    if constexpr (Signed<T>) place += index < 0 ? Place(wrap) : 0;
    return {Index(Unsigned<Index>(place) * Unsigned<Index>(step)), place < Place(places)};
  }
};

template <int J, class First, class... Rest> struct Nth : Nth<J - 1, Rest...> {};
template <class First, class... Rest> struct Nth<0, First, Rest...> { using Type = First; };

// Index arrays with elements of types T, and the shape that they share with the kernel's other operands.
// Following has no branch, so that the loads of several calls overlap.
template <class Index_, int RANK_, class... T> struct Indices {
  using Index = Index_;
  static constexpr int RANK = RANK_, COUNT = sizeof...(T);

  Axes<Index, RANK> axes;
  IndexArray<Index, RANK> arrays[COUNT];
  Report first_bad;

  // The move of array J alone.
  template <int J> __forceinline__ Move<Index> follow_one(Point<Index, RANK> at) const {
    return arrays[J].follow(arrays[J].template read<typename Nth<J, T...>::Type>(at));
  }

  // The moves of all the arrays together.
  __forceinline__ Move<Index> follow(Point<Index, RANK> at) const {
    Move<Index> sum = {0, true};
    unrolled<COUNT>([&]<int J>() {
      const Move<Index> move = follow_one<J>(at);
      sum = {Index(Unsigned<Index>(sum.offset) + Unsigned<Index>(move.offset)), sum.valid && move.valid};
    });
    return sum;
  }

  __forceinline__ void prefetch(Point<Index, RANK> at) const {
    unrolled<COUNT>([&]<int J>() {
      prefetch_to_l2(static_cast<const typename Nth<J, T...>::Type*>(arrays[J].data) + arrays[J].strides.offset(at));
    });
  }

  // Reports the bad indices at a position, if it has any. Any number of threads may do so.
  __forceinline__ void report(Unsigned<Index> position) const {
    const auto at = axes.locate(position);
    unrolled<COUNT>([&]<int J>() {
      const auto index = arrays[J].template read<typename Nth<J, T...>::Type>(at);
      if (!arrays[J].follow(index).valid) first_bad.record(u64(position) * COUNT + J, index);
    });
  }
};
