// A patch of an image with few channels in shared memory, and how lanes read windows of it for the tensor cores.
// Edges: slots of K that hold no tap are cleared, since a zero weight alone would let a neighbour's NaN in.
#pragma once
#include "ptx.cuh"

template <int TAPS_, int STRIDE_, int DILATION_> struct Window {
  static constexpr int TAPS = TAPS_, STRIDE = STRIDE_, DILATION = DILATION_;
  static constexpr int reach(int outputs) { return (outputs - 1) * STRIDE + (TAPS - 1) * DILATION + 1; }
};

// The input under HEIGHT x WIDTH pixels, and where each slot of K lies in it. Its rows start with a whole copy, LEAD
// elements before the first window.
// A run is the taps that are adjacent in memory: a filter row, or one pixel if it is dilated.
// If PAIRED, every run starts at the same parity, and is widened to whole words so that two slots load as one.
template <int CHANNELS_, class Z_, class Y_, class X_, int HEIGHT_, int WIDTH_, int COPY_, int LEAD_, bool PAIRED_>
struct Patch {
  using Z = Z_;
  using Y = Y_;
  using X = X_;
  static constexpr int CHANNELS = CHANNELS_, HEIGHT = HEIGHT_, WIDTH = WIDTH_, COPY = COPY_, LEAD = LEAD_;
  static constexpr bool PAIRED = PAIRED_;
  static constexpr int PLANE_ROWS = Y::reach(HEIGHT), ROW_COPIES = ceil_div(LEAD + X::reach(WIDTH) * CHANNELS, COPY);
  static constexpr int ROW_BYTES = 2 * COPY * ROW_COPIES, BYTES = Z::TAPS * PLANE_ROWS * ROW_BYTES;
  static constexpr int DOWN = Y::STRIDE * ROW_BYTES, ACROSS = X::STRIDE * CHANNELS * 2;  // to the next window

  static constexpr int ROW_RUNS = X::DILATION == 1 ? 1 : X::TAPS, RUN = X::TAPS * CHANNELS / ROW_RUNS;
  static constexpr int SKEW = PAIRED ? LEAD % 2 : 0, RUN_SLOTS = PAIRED ? (SKEW + RUN + 1) / 2 * 2 : RUN;
  static constexpr int SLOTS = Z::TAPS * Y::TAPS * ROW_RUNS * RUN_SLOTS, STEPS = ceil_div(SLOTS, 16);

  struct Slot {
    bool real;
    int z, y, x, channel;  // the element of the filter, if it is real
    u32 offset;            // from the window's first row
  };
  static constexpr Slot slot(u32 k) {
    if (k >= SLOTS) return {};
    const int run = k / RUN_SLOTS % ROW_RUNS, row = k / RUN_SLOTS / ROW_RUNS, along = int(k % RUN_SLOTS) - SKEW;
    const int z = row / Y::TAPS, y = row % Y::TAPS;
    const int across = LEAD + run * X::DILATION * CHANNELS + along;
    const u32 offset = (z * PLANE_ROWS + y * Y::DILATION) * ROW_BYTES + 2 * across;
    return {u32(along) < RUN, z, y, run + along / CHANNELS, along % CHANNELS, offset};
  }
  static constexpr u32 mask(u32 k) { return (slot(k).real ? 0xffff : 0) | (slot(k + 1).real ? 0xffff0000 : 0); }

  // This lane's among the values of a quad. Few sets of values recur, and the compiler keeps each in a register.
  template <u32 A, u32 B, u32 C, u32 D> static __forceinline__ u32 of_lane() {
    return lane_id() & 2 ? (lane_id() & 1 ? D : C) : (lane_id() & 1 ? B : A);
  }

  // Where slot K + 2t of a window lies, for lane t of a quad.
  template <u32 K> static __forceinline__ u32 address(u32 window) {
    constexpr u32 FIRST = slot(K).offset;
    constexpr u32 SECOND = slot(K + 2).offset, THIRD = slot(K + 4).offset, FOURTH = slot(K + 6).offset;
    return window + of_lane<0, SECOND - FIRST, THIRD - FIRST, FOURTH - FIRST>() + FIRST;
  }

  // This lane's pair among the 8 slots from K on, of the window that is `shift` bytes further.
  template <u32 K> static __forceinline__ u32 read_pair(u32 window, u32 shift) {
    if constexpr (K >= SLOTS) return 0;
    const u32 low = address<K>(window) + shift, high = address<K + 1>(window) + shift;
    const u32 pair = PAIRED ? shared_at<u32>(low) : __byte_perm(shared_at<u16>(low), shared_at<u16>(high), 0x5410);
    return pair & of_lane<mask(K), mask(K + 2), mask(K + 4), mask(K + 6)>();
  }
};
