// Masked and gathered GEMV, as walks for gemv.cuh. Each block reads its own masks or indices: one launch does it all.
// Requires: with masks, a strip lies within one block, and a split has at most MOST_BLOCKS.
#pragma once
#include "gemv.cuh"
#include "listing.cuh"
#include "masks.cuh"

// The live blocks of a split, numbered as if the dead ones were cut out. So the warps share them evenly.
template <class Factor, int BLOCK, bool SCALES_, bool STREAMS_> struct LiveBlocks {
  static constexpr bool SCALES = SCALES_, STREAMS = STREAMS_;
  static constexpr u32 first = 0;
  u32 end;
  const u32* starts;
  const Factor* factors;

  __forceinline__ u32 operator()(u32 at) const { return starts[min(at, end) / BLOCK] + at % BLOCK; }
  __forceinline__ u32 operator()(u32 at, int further) const { return (*this)(at + further); }
  __forceinline__ Factor scaled(Factor value, u32 at) const {
    return SCALES && at < end ? value * factors[at / BLOCK] : value;
  }
};

// The masks' rows run along x and W, and the output mask's columns along W.
template <class T, int BLOCK, class MaskX, class MaskW, class MaskOut> struct MaskedWalk {
  static constexpr int MOST_BLOCKS = 1024, AHEAD = 8;
  static constexpr bool SCALES = MaskX::SCALES || MaskW::SCALES;
  // Along K, a streaming load draws in the rest of its cache line, which may be a dead block.
  static constexpr bool STREAMS = BLOCK * sizeof(T) >= 128;

  MaskX x;
  MaskW w;
  MaskOut output;
  DenseWalk splits;

  template <class Mask> static __forceinline__ Wide<T> factor(const Mask& mask, int batch, u32 row, u32 column) {
    if constexpr (Mask::EXISTS) return mask.factor(batch, row, column);
    else return 1;
  }

  __forceinline__ auto live_blocks(Range depths, int batch, u32 column) const {
    __shared__ u32 starts[MOST_BLOCKS + 1], end;
    __shared__ Wide<T> factors[SCALES ? MOST_BLOCKS : 1];
    if (threadIdx.x < 32) {
      u32 count = 0, missing = 0;
      for (Range rest = depths; rest.count > 0; rest = rest.after(AHEAD * 32 * BLOCK)) {
        const auto block = [&](int i) { return rest.after((32 * i + lane_id()) * BLOCK); };
        Wide<T> of_x[AHEAD], of_w[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; ++i)
          of_x[i] = factor(x, batch, 0, block(i).first), of_w[i] = factor(w, batch, column, block(i).first);
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
          const bool is_live = of_x[i] != 0 && of_w[i] != 0 && block(i).count > 0;
          const u32 live = __ballot_sync(ALL_LANES, is_live), place = count + count_before(live);
          if (is_live) starts[place] = block(i).first, missing = max(BLOCK - block(i).count, 0);
          if (is_live && SCALES) factors[place] = of_x[i] * of_w[i];
          count += __popc(live);
        }
      }
      const bool is_ragged = __any_sync(ALL_LANES, missing);
      if (threadIdx.x == 0) end = count * BLOCK - (is_ragged ? -depths.count & BLOCK - 1 : 0), starts[count] = 0;
    }
    __syncthreads();
    return LiveBlocks<Wide<T>, BLOCK, SCALES, STREAMS>{end, starts, factors};
  }

  template <class Depths> struct Sum : StripSum<Depths> {
    Wide<T> factor;
    __forceinline__ Wide<T> finished(Wide<T> sum) const { return MaskOut::SCALES && factor != 0 ? sum * factor : sum; }
  };

  __forceinline__ auto open(int batch, int split, u32 column) const {
    const Wide<T> of_output = factor(output, batch, 0, column);
    Range depths = splits.depths({.split = split});
    if (of_output == 0) depths.count = 0;
    const auto with = [&]<class Depths>(Depths live) { return Sum<Depths>{{batch, batch, live}, of_output}; };
    if constexpr (MaskX::EXISTS || MaskW::EXISTS) return with(live_blocks(depths, batch, column));
    else return with(AllDepths::of(depths));
  }
};

// With TRANSPOSED, x is the product's second operand.
template <class Indices, bool TRANSPOSED> struct GatheredWalk {
  PicksMatrices<Indices> picks;
  DenseWalk splits;

  __forceinline__ StripSum<AllDepths> open(int position, int split, u32 column) const {
    const Pick pick = picks(position, splits.depths({.split = split}), threadIdx.x == 0 && column == 0);
    return {pick.matrices[TRANSPOSED], pick.matrices[!TRANSPOSED], AllDepths::of(pick.depths)};
  }
};
