// Stable sorts of each row of a source (entries.cuh) by digits, the lowest first.
// Work:     a pass over one digit is CountDigits, ScanCounts and MoveEntries. A block owns one tile of one row, and
//           waits for no other block. If rows have few tiles, MoveEntries adds up their counts in place of ScanCounts.
// Cost:     a pass reads the entries twice and writes them once.
// Requires: rows of fewer than 2^31 entries; digits of 8 to 10 bits. `Out` is the entry, or its payload.
#pragma once
#include "entries.cuh"

// As sum_of_earlier_lanes, over the threads of a block. At most one call a kernel.
template <int STRIDE, class Int> __forceinline__ Int sum_before(Int value) {
  __shared__ Int of_warp[32][STRIDE];
  Int sum = sum_of_earlier_lanes<STRIDE>(value);
  if (lane_id() >= 32 - STRIDE) of_warp[threadIdx.x / 32][lane_id() % STRIDE] = sum + value;
  __syncthreads();
  for (u32 warp = 0; warp < threadIdx.x / 32; ++warp) sum += of_warp[warp][lane_id() % STRIDE];
  return sum;
}

template <class Out, class Entry> __forceinline__ void store_entry(Out* to, Entry entry, bool wanted) {
  if constexpr (is_same<Out, Entry>) store_if(to, entry, wanted);
  else store_if(to, entry.payload, wanted);
}

// What the kernels of one pass share.
template <int BITS_, int THREADS_, int ITEMS_> struct Pass {
  static constexpr int BITS = BITS_, THREADS = THREADS_, ITEMS = ITEMS_, DIGITS = 1 << BITS, TILE = THREADS * ITEMS;

  Divisor tiles;  // of a row
  u32* counts;    // [row][tile][digit]
  u32* totals;    // [row][digit], or null if the counts are not scanned
  u32 length, shift;

  __forceinline__ u32 digit_of(auto entry) const { return u32(ordered(entry.key) >> shift) % DIGITS; }
};

template <class Pass, class Source> struct CountDigits {
  static constexpr int THREADS = Pass::THREADS, ITEMS = Pass::ITEMS, DIGITS = Pass::DIGITS;
  static constexpr int RESIDENT = (ARCH >= 80 ? 1536 : 1024) / THREADS;
  Pass pass;
  Source source;

  __forceinline__ void run() const {
    __shared__ u32 seen[DIGITS];
    u32 row = blockIdx.x, first_bad = NO_POSITION;
    const u32 first = pass.tiles.peel(row) * Pass::TILE + threadIdx.x;
    typename Source::Entry entries[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) entries[i] = source.load(row, min(first + i * THREADS, pass.length - 1));
    for (u32 digit = threadIdx.x; digit < DIGITS; digit += THREADS) seen[digit] = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ITEMS; ++i)
      if (first + i * THREADS < pass.length) {
        atomicAdd(seen + pass.digit_of(entries[i]), 1);
        if (source.is_bad(entries[i])) first_bad = min(first_bad, first + i * THREADS);
      }
    __syncthreads();
    for (u32 digit = threadIdx.x; digit < DIGITS; digit += THREADS)
      pass.counts[u64(blockIdx.x) * DIGITS + digit] = seen[digit];
    source.report(first_bad);
  }
};

// Replaces each count by the sum over the row's earlier tiles. A block owns 8 digits, and a thread a strip of tiles.
template <class Pass> struct ScanCounts {
  static constexpr int THREADS = 1024, RESIDENT = 1, STRIPS = THREADS / 8, BATCH = 8, DIGITS = Pass::DIGITS;
  Pass pass;

  __forceinline__ void run() const {
    const u32 row = blockIdx.x / (DIGITS / 8), digit = blockIdx.x % (DIGITS / 8) * 8 + threadIdx.x % 8;
    const u32 tiles = pass.tiles.value, strip = threadIdx.x / 8, length = ceil_div(tiles, STRIPS);
    const u32 begin = strip * length, end = min(begin + length, tiles);
    u32* const counts = pass.counts + u64(row) * tiles * DIGITS + digit;
    const auto for_each_tile = [&](auto visit) {
      for (u32 first = begin; first < end; first += BATCH) {
        u32 batch[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) batch[i] = counts[min(first + i, end - 1) * DIGITS];
#pragma unroll
        for (int i = 0; i < BATCH; ++i)
          if (first + i < end) visit(first + i, batch[i]);
      }
    };
    u32 sum = 0;
    for_each_tile([&](u32, u32 here) { sum += here; });
    u32 before = sum_before<8>(sum);
    if (strip == STRIPS - 1) pass.totals[u64(row) * DIGITS + digit] = before + sum;
    for_each_tile([&](u32 tile, u32 here) { counts[tile * DIGITS] = before, before += here; });
  }
};

// Sorts a tile in shared memory, so that the entries of each digit leave as one contiguous piece.
template <class Pass, class Source, class Out> struct MoveEntries {
  static constexpr int THREADS = Pass::THREADS, RESIDENT = 1024 / THREADS, ITEMS = Pass::ITEMS, DIGITS = Pass::DIGITS;
  static constexpr int WARPS = THREADS / 32, PAIRS = DIGITS / 2, OWNED = ceil_div(PAIRS, THREADS);
  using Entry = typename Source::Entry;

  Pass pass;
  Source source;
  Out* output;
  u32* starts;  // null, or for a single row: where each digit's entries begin

  // In dynamic shared memory.
  union Shared {
    u16 seen[WARPS][DIGITS];
    u32 seen_pairs[WARPS][PAIRS];
    uint4 seen_vectors[WARPS][DIGITS / 8];
    Entry sorted[Pass::TILE];
  };

  // Of the two digits of a pair.
  struct Occurrences { uint2 in_earlier_tiles, in_row; };

  __forceinline__ Occurrences occurrences(u32 row, u32 tile, u32 pair) const {
    const uint2* const counts = reinterpret_cast<const uint2*>(pass.counts) + u64(blockIdx.x - tile) * PAIRS + pair;
    if (pass.totals)
      return {counts[tile * PAIRS], reinterpret_cast<const uint2*>(pass.totals)[u64(row) * PAIRS + pair]};
    Occurrences sum = {};
#pragma unroll 4
    for (u32 other = 0; other < u32(pass.tiles.value); ++other) {
      const uint2 there = counts[other * PAIRS];
      sum.in_row.x += there.x, sum.in_row.y += there.y;
      if (other < tile) sum.in_earlier_tiles = sum.in_row;
    }
    return sum;
  }

  // Turns each warp's count of a digit into its first slot, and finds how far the digit's slots lie from the output's.
  // Two digits share a word of `seen`, and are added at once.
  __forceinline__ void allot(u32 row, u32 tile, u32 (&seen)[WARPS][PAIRS], u32 (&displacements)[DIGITS]) const {
    const u32 first_pair = threadIdx.x * OWNED;
    // One scan over the digits serves twice: its low half counts in this tile, and its high half in the row.
    u64 size = 0;
    u32 in_tile[OWNED] = {};
    Occurrences found[OWNED] = {};
#pragma unroll
    for (int i = 0; i < OWNED; ++i)
      if (first_pair < PAIRS) {
        found[i] = occurrences(row, tile, first_pair + i);
        for (int warp = 0; warp < WARPS; ++warp) in_tile[i] += seen[warp][first_pair + i];
        size += u64(found[i].in_row.x + found[i].in_row.y) << 32 | (u16(in_tile[i]) + (in_tile[i] >> 16));
      }
    const u64 before = sum_before<1>(size);
    u32 slot = before, place = before >> 32;
#pragma unroll
    for (int i = 0; i < OWNED; ++i)
      if (first_pair < PAIRS) {
        const auto [in_earlier_tiles, in_row] = found[i];
        const u32 pair = first_pair + i, second_slot = slot + u16(in_tile[i]);
        displacements[2 * pair] = place + in_earlier_tiles.x - slot;
        displacements[2 * pair + 1] = place + in_row.x + in_earlier_tiles.y - second_slot;
        u32 slots = second_slot << 16 | slot;
        for (int warp = 0; warp < WARPS; ++warp) {
          const u32 here = seen[warp][pair];
          seen[warp][pair] = slots;
          slots += here;
        }
        slot = slots >> 16, place += in_row.x + in_row.y;
      }
  }

  __forceinline__ void run() const {
    Shared& shared = shared_at<Shared>(dynamic_shared());
    __shared__ u32 displacements[DIGITS];
    u16* const seen = shared.seen[threadIdx.x / 32];
    u32 row = blockIdx.x;
    const u32 tile = pass.tiles.peel(row), first = tile * Pass::TILE + threadIdx.x / 32 * (32 * ITEMS) + lane_id();

    // A warp takes consecutive entries. Those past the end get the highest digit, and so the last slots.
    Entry entries[ITEMS];
    u32 slots[ITEMS];  // with the digit in the high half
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) entries[i] = source.load(row, min(first + 32 * i, pass.length - 1));
#pragma unroll
    for (int i = 0; i < DIGITS / 8; i += 32) shared.seen_vectors[threadIdx.x / 32][i + lane_id()] = {};
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      const u32 digit = first + 32 * i < pass.length ? pass.digit_of(entries[i]) : DIGITS - 1;
      const u32 peers = matching_lanes<Pass::BITS>(digit);
      __syncwarp();
      const u32 slot = seen[digit] + count_before(peers);
      __syncwarp();
      if (is_highest_of(peers)) seen[digit] = slot + 1;
      slots[i] = digit << 16 | slot;
    }
    __syncthreads();
    allot(row, tile, shared.seen_pairs, displacements);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) slots[i] = u16(slots[i]) + seen[slots[i] >> 16];
#pragma unroll 1
    for (u32 digit = threadIdx.x; starts && blockIdx.x == 0 && digit < DIGITS; digit += THREADS)
      starts[digit] = displacements[digit] + shared.seen[0][digit];
    __syncthreads();  // `sorted` overwrites `seen`
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) shared.sorted[slots[i]] = entries[i];
    __syncthreads();
    Out* const line = output + u64(row) * pass.length;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      const u32 slot = i * THREADS + threadIdx.x;
      const Entry entry = shared.sorted[slot];
      store_entry(line + (displacements[pass.digit_of(entry)] + slot), entry, tile * Pass::TILE + slot < pass.length);
    }
  }
};
