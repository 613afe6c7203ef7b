// Scatter of a few updates in one launch, with no sort and no scratch memory.
// Work:     a block owns 32 vectors of GROUP neighbouring targets, and searches all the indices for those. Each warp
//           takes a segment of the positions, and folds the updates that it finds. There are blocks for every group or,
//           in place, for every position, of which the first with each target does the work.
// Cost:     the number of blocks times the number of positions.
// Requires: a segment is a multiple of 32 positions, and at most LONGEST; GROUP is 1 for positions.
// Numerics: the old value, then each segment's total in the order of the positions; rounded once.
#pragma once
#include "scatter.cuh"

template <class Op, class Targets, class Updates, int WARPS, int LONGEST, int GROUP> struct Search {
  static constexpr int THREADS = 32 * WARPS, RESIDENT = 1024 / THREADS / (WARPS > 1 && GROUP == 1 ? 1 : 2);
  static constexpr int KEYS = lesser(LONGEST / 32, GROUP > 1 ? 16 : 8);
  static constexpr int BATCH = sizeof(typename Updates::Sum) > 16 || LONGEST <= 128 ? 4 : 8;
  static constexpr int N = Updates::N, POSITIONS = LONGEST * WARPS;
  static_assert(GROUP <= WARPS && GROUP * POSITIONS <= 1 << 16);
  using T = typename Updates::T;
  using Count = typename Updates::Count;
  using Sum = typename Updates::Sum;
  using Key = typename Targets::Key;

  Targets targets;
  Updates updates;
  Table<T> table;
  Divisor blocks_per_row;
  u32 count, segment, is_by_target;

  // Lists the positions of this warp's segment that have a target of the group, and returns how many they are.
  // A hit is a position, plus POSITIONS for each target before its own.
  __forceinline__ u32 search(Key first_target, u16* hits) const {
    const u32 begin = threadIdx.x / 32 * segment + lane_id(), end = min(begin - lane_id() + segment, count);
    u32 found = 0;
#pragma unroll 1
    for (u32 done = 0; done < segment; done += 32 * KEYS) {
      Key keys[KEYS];
#pragma unroll
      for (int i = 0; i < KEYS; ++i)
        keys[i] = targets.load(0, min(begin + done + 32 * i, count - 1)).key - first_target;
      bool has_hit = false;
#pragma unroll
      for (int i = 0; i < KEYS; ++i) has_hit |= keys[i] < GROUP;
      if (WARPS > 2 && !__any_sync(ALL_LANES, has_hit)) continue;  // which pays only in a long search
#pragma unroll
      for (int i = 0; i < KEYS; ++i) {
        const u32 position = begin + done + 32 * i;
        const bool is_hit = keys[i] < GROUP && position < end;
        const u32 lanes = __ballot_sync(ALL_LANES, is_hit);
        if (is_hit) hits[found + count_before(lanes)] = u32(keys[i]) * POSITIONS + position;
        found += __popc(lanes);
      }
    }
    __syncwarp();
    return found;
  }

  // Returns a bit for each target that has a total.
  __forceinline__ u32 fold(Sum (&sums)[GROUP], const u16* hits, u32 found, Count column) const {
    u32 seen = 0;
#pragma unroll 1
    for (u32 first = is_same<Op, op::Set> && GROUP == 1 ? max(found, 1u) - 1 : 0; first < found; first += BATCH) {
      typename Updates::Data values[BATCH];  // past the end the last is loaded again, as in Updates::fold
#pragma unroll
      for (int i = 0; i < BATCH; ++i) values[i] = updates.load(hits[min(first + i, found - 1)] % POSITIONS, column);
      __syncwarp();  // keeps ptxas from moving each load down to its use
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (first + i >= found) break;
        const u32 member = GROUP > 1 ? hits[first + i] / POSITIONS : 0;
#pragma unroll
        for (int m = 0; m < GROUP; ++m)
          if (m == member) sums[m] = seen >> m & 1 ? each<Op>(sums[m], widened(values[i])) : widened(values[i]);
        seen |= 1 << member;
      }
    }
    return seen;
  }

  __forceinline__ void run() const {
    __shared__ u16 all_hits[WARPS][LONGEST];
    __shared__ u32 all_seen[WARPS];
    __shared__ Sum totals[WARPS][GROUP][32];
    u32 owner = blockIdx.x;
    const u32 warp = threadIdx.x / 32, part = blocks_per_row.peel(owner);
    // The grid has blocks beyond the last owner, which check the indices.
    if (const u32 checker = gridDim.x - 1 - blockIdx.x; checker * u64(THREADS) < count) {
      if (const u32 position = checker * THREADS + threadIdx.x; position < count) targets.report(position);
      return;
    }
    const Key first_target = is_by_target ? Key(owner) * GROUP : targets.load(0, owner).key;
    const Key target = first_target + warp;
    const Count columns = updates.columns.value, lanes_column = Count(part) * 32 + lane_id();
    const Count column = min(lanes_column, columns - 1), at = (Count(target) * columns + column) * N;
    const bool writes = warp < GROUP && lanes_column < columns && target < Key(targets.skipped);
    const auto old = table.template old<N>(at, writes);

    const u16* const hits = all_hits[warp];
    const u32 found = search(first_target, all_hits[warp]);
    if (!is_by_target && __syncthreads_or(found > 0 && hits[0] < owner)) return;
    Sum sums[GROUP] = {};
    const u32 seen = fold(sums, hits, found, column);
#pragma unroll
    for (int member = 0; member < GROUP; ++member)
      if (seen >> member & 1) totals[warp][member][lane_id()] = sums[member];
    if (lane_id() == 0) all_seen[warp] = seen;
    __syncthreads();
    if (!writes) return;
    Sum sum = widened(old);
    bool is_updated = false;
#pragma unroll
    for (int other = 0; other < WARPS; ++other)
      if (all_seen[other] >> warp & 1) sum = each<Op>(sum, totals[other][warp][lane_id()]), is_updated = true;
    store_if(table.output + at, is_updated ? rounded<T>(sum) : old, is_updated || !table.is_in_place());
  }
};
