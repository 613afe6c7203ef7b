// The two products of attention by wgmma, and the engine of attention_tiled.cuh that uses them.
// Requires: blocks that lie as [feature / 64][line][feature % 64] under the 128-byte swizzle, on 1024-byte boundaries.
//           `Multiply` has the instruction for each number of sums (see multiply.rs).
#pragma once
#include "attention.cuh"
#include "ptx_hopper.cuh"

template <int PENDING, int COUNT> __forceinline__ void await_sums(float (&sums)[COUNT]) {
  wgmma_wait<PENDING>();
  pin(sums);
}

// Starts scores = own x transposed other, for the 64 lines at `own` of a block of OWN_LINES.
template <class Multiply, int OWN_LINES, int FEATURES, int COUNT>
__forceinline__ void start_dot(float (&scores)[COUNT], u32 own, u32 other) {
  const u64 a = matrix_descriptor<128>(own, 0, 1024), b = matrix_descriptor<128>(other, 0, 1024);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < FEATURES; k += 16) {
    const int panel = k / 64 * 128, along = k % 64 * 2;
    Multiply::template issue<0, 0>(scores, advance(a, panel * OWN_LINES + along), advance(b, panel * 2 * COUNT + along),
                                   k > 0);
  }
  wgmma_commit();
}

// Starts sums += weights x other.
template <class Multiply, int COUNT, int WEIGHTS>
__forceinline__ void start_accumulating(float (&sums)[COUNT], Packed<WEIGHTS>& weights, u32 other) {
  constexpr int LINES = 2 * WEIGHTS;
  const u64 b = matrix_descriptor<128>(other, LINES * 128, 1024);
  pin(sums), pin(weights.words);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < LINES; k += 16) Multiply::template issue<0, 1>(sums, weights.at(k), advance(b, k * 128), true);
  wgmma_commit();
}

// Fetches as the engine `Mma` does. While one block works on its scores, its neighbours keep the tensor cores busy.
template <class Mma, class Multiply> struct WgmmaEngine : Mma {
  static_assert(Mma::WARPS == 4);

  template <int PENDING> static void publish() {
    wait_for_copies<PENDING>();
    publish_to_wgmma();
    __syncthreads();
  }
  template <int PENDING> static __forceinline__ void await(auto& sums) { await_sums<PENDING>(sums); }

  template <class Own> static __forceinline__ void dot(auto& scores, const Own& own, const auto& other) {
    start_dot<Multiply, Own::LINES, Own::FEATURES>(scores, own.address, other.address);
  }

  static __forceinline__ void accumulate(auto& sums, const auto& weights, const auto& other) {
    auto rounded = packed<typename Mma::T>(weights);
    start_accumulating<Multiply>(sums, rounded, other.address);
  }
};
