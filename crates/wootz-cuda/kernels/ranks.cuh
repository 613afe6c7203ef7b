// A stable sort of each row of a source (entries.cuh) in one launch, by counting the entries that go before each.
// Work:     one entry in every `spacing` is a sample, and has a block. That reads the whole row, keeps the entries from
//           its sample up to the next greater one, and ranks those among themselves. No block waits for another.
// Cost:     quadratic, in the row and in a block's share. Positions break ties, so shares are short whatever the keys,
//           unless those are made to suit the samples.
// Requires: rows of up to LONGEST entries. `Out` is the entry, or its payload.
#pragma once
#include "radix.cuh"

template <class Source, class Out> struct CountRanks {
  static constexpr int THREADS = 512, RESIDENT = 2, LONGEST = 32 * THREADS, BATCH = 8;
  Source source;
  Out* output;
  Divisor blocks;  // of a row: at most THREADS
  u32 length, spacing;

  struct alignas(8) Order {
    u32 position;
    decltype(ordered(Source::Entry::key)) key;

    __forceinline__ bool operator<(Order other) const {
      if constexpr (sizeof(key) == 4) return bit_cast<u64>(*this) < bit_cast<u64>(other);
      else return (key < other.key) | (key == other.key & position < other.position);
    }
  };

  __forceinline__ Order order_at(u32 row, u32 position) const {
    position = min(position, length - 1);
    return {position, ordered(source.load(row, position).key)};
  }

  // At a scrambled place in its stretch, or keys with a period would give alike samples.
  __forceinline__ Order sample(u32 row, u32 block) const {
    return order_at(row, block * spacing + __umulhi(block * 0x9e3779b9, spacing));
  }

  static __forceinline__ Order least_of_lanes(Order order) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
      if (const Order other = shuffle_xor(order, distance); other < order) order = other;
    return order;
  }

  __forceinline__ void run() const {
    __shared__ u16 members[LONGEST];
    __shared__ Order orders[THREADS];
    __shared__ u32 found, earlier;
    u32 row = blockIdx.x;
    const u32 block = blocks.peel(row);
    constexpr Order BEYOND = {NO_POSITION, ~decltype(Order::key){}};
    const Order own = sample(row, block), other = sample(row, min(threadIdx.x, u32(blocks.value) - 1));
    const Order next_in_warp = least_of_lanes(own < other ? other : BEYOND);
    if (lane_id() == 0) orders[threadIdx.x / 32] = next_in_warp;
    if (threadIdx.x == 0) found = earlier = 0;
    // The least sample's block takes what lies below it too.
    const Order low = __syncthreads_or(other < own) ? own : Order{};
    const Order high = least_of_lanes(orders[lane_id() % (THREADS / 32)]);

    u32 below = 0;
    for (u32 first = threadIdx.x; first < length; first += BATCH * THREADS) {
      Order batch[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) batch[i] = order_at(row, first + i * THREADS);
      u32 under_low = 0, under_high = 0;
#pragma unroll
      for (int i = 0; i < BATCH; ++i) under_low |= (batch[i] < low) << i, under_high |= (batch[i] < high) << i;
      const u32 existing = (1 << min((length - first - 1) / THREADS + 1, BATCH)) - 1;
      below += __popc(under_low & existing);
      for (u32 hits = under_high & ~under_low & existing; hits; hits &= hits - 1)
        members[atomicAdd(&found, 1)] = first + (__ffs(hits) - 1) * THREADS;
    }
    atomicAdd(&earlier, below);
    __syncthreads();

    for (u32 first = 0; first < found; first += THREADS) {
      const bool is_member = first + threadIdx.x < found;
      const u32 position = members[is_member ? first + threadIdx.x : 0];
      const auto entry = source.load(row, position);
      const Order mine = {position, ordered(entry.key)};
      u32 rank = earlier;
      for (u32 others = 0; others < found; others += THREADS) {
        orders[threadIdx.x] = others == first ? mine : order_at(row, members[min(others + threadIdx.x, found - 1)]);
        __syncthreads();
        const u32 count = is_member ? min(found - others, THREADS) : 0;
#pragma unroll 8
        for (u32 i = 0; i < count; ++i) rank += orders[i] < mine;
        __syncthreads();
      }
      store_entry(output + u64(row) * length + rank, entry, is_member);
      if (is_member && source.is_bad(entry)) source.report(position);
    }
  }
};
