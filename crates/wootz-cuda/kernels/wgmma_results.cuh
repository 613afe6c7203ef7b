// How wgmma.cuh hands a finished tile to the epilogue.
//
// Of each 64-row slab, lane l of warp w holds in pair 2j + h row 16w + l / 4 + 8h, columns 8j + 2(l % 4) and the next.
// The pairs are rounded at once, which frees the accumulators for the next tile. They then leave in chunks of up to
// 64 columns, through a buffer of the warp's own that turns them into whole lines. Partial sums skip the buffer.
// With C::SWAP the tile is of the transposed product.
#pragma once
#include "epilogue.cuh"
#include "ptx_hopper.cuh"

constexpr int STAGING_BYTES = 16 * 64 * 2;  // for each warp

template <class C, class Epilogue> struct Results {
  using Value = typename Epilogue::Value;
  static constexpr int CHUNK = lesser(C::N, 64), PER_SLAB = ceil_div(C::N, CHUNK), CHUNKS = C::SLABS * PER_SLAB;
  static constexpr bool IN_PAIRS = Epilogue::WIDTH > 1 && !C::SWAP;  // whether a pair is an aligned part of a line

  const Epilogue& epilogue;
  u32 staging;
  Place corner;  // of this warp's part, in the tile's own orientation
  int stored = CHUNKS;
  Vector<Value, 2> pairs[C::SLABS][C::N / 4];

  __forceinline__ Place place(int down, int across) const {
    const int row = corner.row + down, column = corner.column + across;
    return {corner.plane, C::SWAP ? column : row, C::SWAP ? row : column};
  }
  __forceinline__ Place place_of(int slab, int pair, int half) const {
    return place(64 * slab + lane_id() / 4 + pair % 2 * 8, pair / 2 * 8 + lane_id() % 4 * 2 + half);
  }

  __forceinline__ Vector<Value, 2> addend(int slab, int pair) const {
    if constexpr (IN_PAIRS) return epilogue.template addend<2>(place_of(slab, pair, 0));
    else return make_vector<2>([&](int half) { return epilogue.template addend<1>(place_of(slab, pair, half))[0]; });
  }

  static __forceinline__ void for_each_pair(auto visit) {
    unrolled<C::SLABS>([&]<int slab>() {
#pragma unroll
      for (int pair = 0; pair < C::N / 4; ++pair) visit(slab, pair);
    });
  }

  // Turns to the part at `next`, and reads its `c` if there is room. All earlier chunks have been stored.
  __forceinline__ void open(Place next) {
    corner = next, stored = 0;
    if constexpr (C::ROOMY) for_each_pair([&](int slab, int pair) { pairs[slab][pair] = addend(slab, pair); });
  }

  // Waits for the last multiplies, calls finished(), and rounds the sums.
  __forceinline__ void take(float (&sums)[C::SLABS][C::N / 2], auto finished) {
    wgmma_wait<0>();
    finished();
    pin_registers(sums);
    for_each_pair([&](int slab, int pair) {
      const Vector<float, 2> two = {sums[slab][2 * pair], sums[slab][2 * pair + 1]};
      pairs[slab][pair] = epilogue.round(two, C::ROOMY ? pairs[slab][pair] : addend(slab, pair));
    });
  }

  // The buffer is [row][CHUNK], or with SWAP [column][16].
  static constexpr int LINE = C::SWAP ? 16 : CHUNK;
  __forceinline__ u32 staged(int line, int along) const {
    return staging + swizzle<2 * LINE>(2 * (line * LINE + along));
  }

  template <int INDEX> __forceinline__ void stage() const {
    constexpr int FIRST = INDEX % PER_SLAB * CHUNK;
    const int lane = lane_id();
#pragma unroll
    for (int column = 0; column < lesser(CHUNK, C::N - FIRST); column += 16) {
      const auto* const four = pairs[INDEX / PER_SLAB] + (FIRST + column) / 4;
      const u32 to = C::SWAP ? staged(column + lane / 16 * 8 + lane % 8, lane & 8)
                             : staged(lane % 16, column + lane / 16 * 8);
      store_matrices<C::SWAP>(to, {four[0].words[0], four[1].words[0], four[2].words[0], four[3].words[0]});
    }
  }

  // Only the staging is unrolled, because registers cannot be indexed: the epilogue's code is there once.
  template <int AHEAD> __forceinline__ void store_chunk() {
    unrolled<CHUNKS>([&]<int i>() { if (i == stored) stage<i>(); });
    __syncwarp();
    const int down = u32(stored) / PER_SLAB * 64, across = u32(stored) % PER_SLAB * CHUNK;
    const int wanted = C::N % CHUNK ? C::N - across : CHUNK;
    const auto product = [&](int line, int along, Place) {
      return shared_at<Vector<Value, Epilogue::WIDTH>>(staged(line, along));
    };
    store_patch<C::SWAP ? CHUNK : 16, LINE, AHEAD, C::SWAP>(epilogue, place(down, across), wanted, product);
    __syncwarp();
    ++stored;
  }

  template <int AHEAD> __forceinline__ void store_rest() {
    if constexpr (Half<Value>) {
#pragma unroll 1
      while (stored < CHUNKS) store_chunk<AHEAD>();
    } else {
      for_each_pair([&](int slab, int pair) {
        const Vector<Value, 2> two = pairs[slab][pair];
        if constexpr (IN_PAIRS) epilogue.finish(place_of(slab, pair, 0), two);
        else for (int half = 0; half < 2; ++half) epilogue.finish(place_of(slab, pair, half), splat<1>(two[half]));
      });
    }
  }
};
