// Scatter of a few updates in one launch, with no sort and no scratch memory.
// Work:     a block owns 32 vectors of one target, and searches all the indices for that target. Each warp takes a
//           segment of the positions, and folds the updates that it finds. There are blocks for every target or, in
//           place, for every position, of which the first with each target does the work.
// Cost:     the number of blocks times the number of positions.
// Requires: a segment is a multiple of 32 positions, and at most LONGEST.
// Numerics: the old value, then each segment's total in the order of the positions; rounded once.
#pragma once
#include "scatter.cuh"

template <class Op, class Targets, class Updates, int WARPS> struct Search {
  static constexpr int THREADS = 32 * WARPS, RESIDENT = 1024 / THREADS / (WARPS > 1 ? 1 : 2), N = Updates::N;
  static constexpr int LONGEST = 512, KEYS = 8, BATCH = sizeof(typename Updates::Sum) > 16 ? 4 : 8;
  using T = typename Updates::T;
  using Count = typename Updates::Count;
  using Sum = typename Updates::Sum;
  using Key = typename Targets::Key;

  Targets targets;
  Updates updates;
  Table<T> table;
  Divisor blocks_per_row;
  u32 count, segment, is_by_target;

  // Lists the positions of this warp's segment that have `target`, and returns how many they are.
  __forceinline__ u32 search(Key target, u16* hits) const {
    const u32 begin = threadIdx.x / 32 * segment + lane_id(), end = min(begin - lane_id() + segment, count);
    u32 found = 0;
#pragma unroll 1
    for (u32 done = 0; done < segment; done += 32 * KEYS) {
      Key keys[KEYS];
#pragma unroll
      for (int i = 0; i < KEYS; ++i) keys[i] = targets.load(0, min(begin + done + 32 * i, count - 1)).key;
      bool has_hit = false;
#pragma unroll
      for (int i = 0; i < KEYS; ++i) has_hit |= keys[i] == target;
      if (WARPS > 2 && !__any_sync(ALL_LANES, has_hit)) continue;  // which pays only in a long search
#pragma unroll
      for (int i = 0; i < KEYS; ++i) {
        const u32 position = begin + done + 32 * i;
        const bool is_hit = keys[i] == target && position < end;
        const u32 lanes = __ballot_sync(ALL_LANES, is_hit);
        if (is_hit) hits[found + __popc(lanes & lower_lanes())] = position;
        found += __popc(lanes);
      }
    }
    __syncwarp();
    return found;
  }

  __forceinline__ void run() const {
    __shared__ u16 all_hits[WARPS][LONGEST];
    __shared__ u32 all_found[WARPS];
    __shared__ Sum totals[WARPS][32];
    u32 owner = blockIdx.x;
    const u32 warp = threadIdx.x / 32, part = blocks_per_row.peel(owner);
    // The grid has blocks beyond the last owner, which check the indices.
    if (const u32 checker = gridDim.x - 1 - blockIdx.x; checker * u64(THREADS) < count) {
      if (const u32 position = checker * THREADS + threadIdx.x; position < count) targets.report(position);
      return;
    }
    const Key target = is_by_target ? owner : targets.load(0, owner).key;
    const Count columns = updates.columns.value, lanes_column = Count(part) * 32 + lane_id();
    const Count column = min(lanes_column, columns - 1), at = (Count(target) * columns + column) * N;
    const bool writes = warp == 0 && lanes_column < columns && target != Key(targets.skipped);
    const auto old = table.template old<N>(at, writes);

    const u16* const hits = all_hits[warp];
    const u32 found = search(target, all_hits[warp]);
    if (!is_by_target && __syncthreads_or(found > 0 && hits[0] < owner)) return;
    if (found > 0) {
      const u32 first = is_same<Op, op::Set> ? found - 1 : 0;
      Sum sum = widened(updates.load(hits[first], column));
      updates.template fold<Op, BATCH>(sum, first + 1, found, column, [&](u32 i) { return hits[i]; });
      totals[warp][lane_id()] = sum;
    }
    if (lane_id() == 0) all_found[warp] = found;
    if (!__syncthreads_or(found > 0)) return store_if(table.output + at, old, writes && !table.is_in_place());
    if (!writes) return;
    Sum sum = widened(old);
#pragma unroll
    for (int other = 0; other < WARPS; ++other)
      if (all_found[other] > 0) sum = each<Op>(sum, totals[other][lane_id()]);
    store_if(table.output + at, rounded<T>(sum), true);
  }
};
