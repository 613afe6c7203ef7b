// How the consumers of wgmma_items.cuh multiply a stage of which only some parts are live.
// Numerics: the product of a dead part never reaches a sum that is kept, so it may be NaN.
#pragma once
#include "items.cuh"
#include "wgmma.cuh"

// What the producers tell the consumers. It follows the pipeline in shared memory.
struct Board {
  static constexpr int SLOTS = 32, END = -1;  // END stands for the steps of what is no item
  u64 barriers[SLOTS];                        // see `posted` in wgmma_items.cuh
  Item items[SLOTS];
  u32 parts[SLOTS];  // of each stage
};

// What the steppers share. `OneStrip` is the wgmma instruction for a single strip.
template <class C, class A, class B, class Cut_, class OneStrip> struct PartedSteps {
  using Cut = Cut_;
  using Sums = float[C::SLABS][C::N / 2];
  static constexpr int SLABS = C::SLABS, PER_STRIP = Cut::STRIP / 2, BANDS = Cut::BANDS / C::CONSUMERS;

  const Board& board;

  // The parts of a stage, with the bands counted from the consumer's first. None, if all of its bands are dead.
  __forceinline__ u32 parts_of(int stage, int warp) const {
    const u32 parts = shuffle_from(board.parts[stage], 0);
    const u32 bands = parts >> MOST_STRIPS >> warp / 4 * BANDS & (1 << BANDS) - 1;
    return bands ? bands << MOST_STRIPS | parts & Cut::ALL_STRIPS : 0;
  }

  static __forceinline__ void issue_whole(Sums& sums, u64 a, u64 b) { issue_stage<C, A, B>(sums, a, b, true); }

  template <int STRIP, int FIRST> static __forceinline__ void issue_strip(auto& sums, u64 a, u64 b, bool accumulate) {
    b = advance(b, B::template offset<C::K>(STRIP * Cut::STRIP, 0));
    issue_stage<C, A, B, OneStrip, PER_STRIP, FIRST>(sums, a, b, accumulate);
  }
};

// Multiplies dead strips too, for an output mask to drop.
template <class S> struct WholeRows : S {
  static constexpr bool DRAINS = false;

  __forceinline__ void multiply(typename S::Sums& sums, u64 a, u64 b, int stage, int warp, bool) const {
    if (S::parts_of(stage, warp)) S::issue_whole(sums, a, b);
    else wgmma_commit();
  }
};

// For an item whose steps mostly have dead strips. A consumer has one band.
template <class S> struct SingleStrips : S {
  static constexpr bool DRAINS = false;

  __forceinline__ void multiply(typename S::Sums& sums, u64 a, u64 b, int stage, int warp, bool) const {
    const u32 parts = S::parts_of(stage, warp);
    unrolled<S::Cut::STRIPS>([&]<int strip>() {
      if (parts >> strip & 1) S::template issue_strip<strip, strip * S::PER_STRIP>(sums, a, b, true);
    });
    if (!parts) wgmma_commit();
  }
};

// The wide instruction where all is live, as narrow ones are bound by shared memory. Other steps go by way of spare
// registers, because ptxas serialises every wgmma once two shapes share accumulators. That also lets a warp drop its
// rows, and so a band may be lower than the instruction.
template <class S> struct WholeOrStrips : S {
  static constexpr bool DRAINS = true;
  using Cut = typename S::Cut;

  __forceinline__ void multiply(typename S::Sums& sums, u64 a, u64 b, int stage, int warp, bool) const {
    const u32 parts = S::parts_of(stage, warp);
    constexpr u32 ALL_PARTS = (1 << S::BANDS) - 1 << MOST_STRIPS | Cut::ALL_STRIPS;
    if (parts == ALL_PARTS) return S::issue_whole(sums, a, b), wgmma_wait<0>();
    unrolled<Cut::STRIPS>([&]<int strip>() {
      if (!(parts >> strip & 1)) return;
      float product[S::SLABS][S::PER_STRIP];
      S::template issue_strip<strip, 0>(product, a, b, false);
      wgmma_wait<0>();
      pin(product);
#pragma unroll
      for (int slab = 0; slab < S::SLABS; ++slab) {
        if (S::BANDS > 1 && !(parts & Cut::band_at(64 * slab + warp % 4 * 16))) continue;
#pragma unroll
        for (int i = 0; i < S::PER_STRIP; ++i) sums[slab][strip * S::PER_STRIP + i] += product[slab][i];
      }
    });
  }
};
