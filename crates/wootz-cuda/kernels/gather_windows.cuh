// Gather of single elements from a source that is larger than L2, and is hit so densely that neighbours are wanted too.
// Work:     the card's registers hold millions of offsets at once. All warps then sweep the source, a window at a time,
//           and swap each offset in it for its element. They keep in step as those behind find their elements in L2.
// Cost:     a wave of blocks fetches a piece of the source at most once, where gather.cuh does for each element in it.
// Requires: elements of up to 4 bytes; offsets that fit an int.
// Edges:    as gather.cuh.
#pragma once
#include "indices.cuh"

template <class T, class Indices> struct GatherInWindows {
  static constexpr int THREADS = 1024, RESIDENT = 1, ITEMS = 32, BATCH = 8;
  static constexpr u32 NEAR = 32;  // bytes

  Indices indices;
  Operand<T, Access::Strided, int, Indices::RANK> source;
  T* output;
  u32 count, window_bits;

  // Their numbers wrap around, so that a word has a bit for each.
  u32 window_of(u32 offset) const { return offset >> window_bits & 31; }

  __forceinline__ void run() const {
    const u32 first = (blockIdx.x * blockDim.x + threadIdx.x - lane_id()) * ITEMS + lane_id();
    u32 slots[ITEMS], pending = 0, windows = 0;
    unrolled<ITEMS / BATCH>([&]<int batch>() {
#pragma unroll
      for (int i = batch * BATCH; i < (batch + 1) * BATCH; ++i) {
        const auto at = indices.axes.locate(min(first + 32 * i, count - 1));
        const Move<int> move = indices.follow(at);
        slots[i] = move.valid ? source.strides.offset(at) + move.offset : 0;
        pending |= u32(move.valid) << i, windows |= 1u << window_of(slots[i]);
      }
      __syncwarp();  // or ptxas starts every load of an index at once, and spills
    });
    if (~pending) indices.report(min(first + 32 * (__ffs(~pending) - 1), count - 1));

    // A warp visits only its own windows. Where its lanes mostly want neighbours, it takes all windows as one.
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) windows |= shuffle_xor(windows, distance);
    const bool is_near = (slots[0] - shuffle_xor(slots[0], 1)) * u32(sizeof(T)) + NEAR <= 2 * NEAR;
    const u32 bits = __popc(__ballot_sync(ALL_LANES, is_near)) > 16 ? 0 : 31u << window_bits;
#pragma unroll 1
    for (windows = bits ? windows : 1; windows; windows &= windows - 1) {
      const u32 start = __ffs(windows) - 1 << window_bits;
      u32 due = 0;
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) due |= u32((slots[i] & bits) == start) << i;
      due &= pending, pending ^= due;
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) reload_if<sizeof(T)>(slots[i], source.data + int(slots[i]), due >> i & 1);
    }
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) store_if(output + first + 32 * i, T(slots[i]), first + 32 * i < count);
  }
};
