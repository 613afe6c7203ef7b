// Sort of short rows by a bitonic network. Each element's place is part of its key, which makes the sort stable.
// Work:     a team of 2^team_bits neighbouring threads owns a row, padded to 8 elements a thread. They compare in
//           registers, by shuffle, and only between warps through shared memory.
// Cost:     n log^2 n comparisons for a row of n; memory is read and written once.
// Requires: blocks of whole teams and whole warps, with 8 items of dynamic shared memory a thread.
#pragma once
#include "entries.cuh"

// An element's order and its place, in one number where they fit.
template <class T> struct Ranked {
  static constexpr int PLACE_BITS = sizeof(T) == 4 ? 32 : 16;
  Either<sizeof(T) == 4, u64, u32> both;

  static Ranked of(u32 order, u32 place) { return {decltype(both)(order) << PLACE_BITS | place}; }
  u32 place() const { return u16(both); }
  bool operator<(Ranked other) const { return both < other.both; }
};
template <class T> requires(sizeof(T) == 8) struct Ranked<T> {
  u64 order;
  u32 at;

  static Ranked of(u64 order, u32 place) { return {order, place}; }
  u32 place() const { return at; }
  bool operator<(Ranked other) const { return (order < other.order) | ((order == other.order) & (at < other.at)); }
};

template <class Lines> struct Bitonic {
  static constexpr int THREADS = 512, RESIDENT = 1, ITEMS = 8;
  using T = typename Lines::Element;
  using Count = typename Lines::Count;
  using Item = Ranked<T>;

  Lines lines;
  Either<Lines::GIVES_PLACES, u32, T>* output;
  u64 rows;
  u32 length, team_bits;

  // Orders each pair of a thread's items whose numbers differ by the bits of MASK.
  template <int MASK> static __forceinline__ void order_own(Item (&items)[ITEMS]) {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i)
      if (i < (i ^ MASK)) {
        const Item low = items[i], high = items[i ^ MASK];
        items[i] = high < low ? high : low, items[i ^ MASK] = high < low ? low : high;
      }
  }

  // The same with the thread whose number differs by `mask`. With MIRRORED, its items are taken from last to first.
  template <bool MIRRORED> static __forceinline__ void order_with(Item (&items)[ITEMS], u32 mask, Item* exchange) {
    const u32 partner = threadIdx.x ^ mask;
    Item theirs[ITEMS];
    if (mask < 32) {
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) theirs[i] = shuffle_xor(items[i], mask);
    } else {
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) exchange[i * blockDim.x + threadIdx.x] = items[i];
      __syncthreads();
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) theirs[i] = exchange[i * blockDim.x + partner];
      __syncthreads();  // `exchange` is written again
    }
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      const Item other = theirs[MIRRORED ? ITEMS - 1 - i : i];
      if ((other < items[i]) == (threadIdx.x < partner)) items[i] = other;
    }
  }

  __forceinline__ void sort(Item (&items)[ITEMS], Item* exchange) const {
    order_own<1>(items);
    order_own<3>(items), order_own<1>(items);
    order_own<7>(items), order_own<2>(items), order_own<1>(items);
#pragma unroll 1
    for (u32 threads = 2; threads <= 1 << team_bits; threads *= 2) {
      order_with<true>(items, threads - 1, exchange);
#pragma unroll 1
      for (u32 distance = threads / 4; distance > 0; distance /= 2) order_with<false>(items, distance, exchange);
      order_own<4>(items), order_own<2>(items), order_own<1>(items);
    }
  }

  __forceinline__ void run() const {
    const u32 shared = dynamic_shared(), member = threadIdx.x & ((1 << team_bits) - 1);
    const Count first_row = Count(blockIdx.x) * (blockDim.x >> team_bits), last_row = Count(rows) - 1;
    Item items[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      const u32 place = (i << team_bits) + member;
      const T element = lines.element(min(first_row + (threadIdx.x >> team_bits), last_row), min(place, length - 1));
      items[i] = Item::of(place < length ? ordered(element) : ~Unsigned<T>(0), place);
    }
    sort(items, &shared_at<Item>(shared));

    // Through shared memory, so that neighbouring threads write neighbouring elements.
    const auto places = make_vector<ITEMS>([&](int i) { return u16(items[i].place()); });
    shared_at<Vector<u16, ITEMS>>(shared + sizeof(places) * threadIdx.x) = places;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      const u32 slot = i * blockDim.x + threadIdx.x, column = slot & ((ITEMS << team_bits) - 1);
      const Count row = first_row + (slot / ITEMS >> team_bits);
      const u32 place = shared_at<u16>(shared + 2 * slot);
      const bool wanted = row <= last_row && column < length;
      const auto to = output + (row * length + column);
      if constexpr (Lines::GIVES_PLACES) store_if(to, place, wanted);
      else store_if(to, lines.element(min(row, last_row), min(place, length - 1)), wanted);
    }
  }
};
