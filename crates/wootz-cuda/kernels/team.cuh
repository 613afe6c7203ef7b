// Threads of a block that share one job, such as the sum of a row.
// Requires: blocks of whole warps, and a whole number of teams; every thread of the block calls combine.
// Numerics: the order of combining depends on the team's two numbers alone.
#pragma once
#include "ptx.cuh"

// 2^size_bits threads that are 2^spacing_bits apart. Those in between belong to neighbouring jobs.
struct alignas(8) Team {
  u32 size_bits, spacing_bits;

  u32 size() const { return 1 << size_bits; }
  u32 member() const { return threadIdx.x >> spacing_bits & (size() - 1); }

  template <class Count> Count job() const {
    const u32 spacing = 1 << spacing_bits;
    const u32 in_block = (threadIdx.x >> size_bits & -spacing) | (threadIdx.x & (spacing - 1));
    return Count(blockIdx.x) * (blockDim.x >> size_bits) + in_block;
  }

  // Gives every member the combination of all their values, in a block of at most THREADS.
  template <int THREADS, class V> __forceinline__ V combine(V value, auto join) const {
    const u32 end = 1 << (spacing_bits + size_bits);
    u32 distance = 1 << spacing_bits;
    for (; distance < min(end, 32u); distance *= 2) value = join(value, shuffle_xor(value, distance));
    if (distance == end) return value;

    __shared__ V values[THREADS];
    values[threadIdx.x] = value;
    __syncthreads();
    const V* const partners = values + (threadIdx.x & ~(end - distance));
    value = partners[0];
    for (u32 other = distance; other < end; other += distance) value = join(value, partners[other]);
    __syncthreads();  // the next call writes `values` again
    return value;
  }
};
