// A step of gemv.cuh for one row of bfloat16 and affine codes of 4 bits, in groups of 64 or 128 along K.
// Work:     a warp holds a slice of x, 512 deep, and multiplies it by a tile of 16 lines at a time. All goes straight into
//           registers and is asked for at once, so a tile costs one trip to memory and waits for no other warp.
// Requires: at least 16 lines, less than 2 GB apart. Splits are multiples of 128 deep, and the first holds a slice.
//           The codes, the scales and the biases of 128 weights are aligned vectors.
// Numerics: scales and biases apply to float sums of codes times x, so no weight is rounded.
#pragma once
#include "gemv_walks.cuh"
#include "quantized.cuh"

// The codes are the 16-row operand of mma.sync, and each of its rows takes a piece of 128 from some line. A lone row of x
// would leave seven columns of the other operand free. Instead column c has the c-th 64 of the slice, and zeros for the
// other half of their piece. So the lanes of quarter q get the two sums of piece q, and what the others get is dropped.
template <class F, int GROUP, int COLUMNS_> struct QuantizedRow {
  using T = typename F::T;
  static_assert(F::NIBBLES && is_same<T, bf16>);
  static constexpr int ROWS = 1, COLUMNS = COLUMNS_;
  static constexpr u32 PIECE = 4 * F::RUN, SLICE = 4 * PIECE, GROUPS = PIECE / GROUP;
  // A code in the low bits of this number adds to it, so it costs only a shift and a mask.
  static constexpr float LEAD = 128;
  static constexpr u32 LEADS = 0x43004300;

  static u32 row() { return u32(lane_id()) / 4; }
  static u32 quarter() { return u32(lane_id()) % 4; }
  // In turn t, four rows share line t of their four, so that a load covers whole cache lines.
  // The pieces go round, so that each lane has one turn in which its row holds the piece of its quarter.
  static u32 piece_in(u32 turn) { return turn ^ row() % 4; }
  static u32 own_turn() { return quarter() ^ row() % 4; }

  struct Slice {
    uint2 inputs[8];
    float leads[4];  // LEAD times the sums of its columns

    // One mask takes codes j and j + 4 from a word, so those inputs go side by side.
    static __forceinline__ Slice of(const Vector<T, 8> (&run)[4]) {
      Slice slice = {};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const u32 low = run[i / 2].words[i % 2], high = run[i / 2].words[i % 2 + 2];
        slice.inputs[i] = {__byte_perm(low, high, 0x5410), __byte_perm(low, high, 0x7632)};
        mma<T>(slice.leads, uint4{LEADS, LEADS, LEADS, LEADS}, slice.inputs[i]);
      }
      return slice;
    }
  };

  // Each pair is for the upper and the lower eight lines.
  struct Tile {
    typename F::Codes codes[4][2];
    Vector<T, GROUPS> scales[2], biases[2];

    static __forceinline__ Tile fetch(const QuantizedMatrix<F>& w, u32 first_line, u32 k) {
      const u32 line = first_line + row() / 4 * 4, group = k / GROUP + quarter() * GROUPS;
      Tile tile;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto read = [&](const T* all) {
          return load_if<GROUPS>(stepped(all + group, int(w.scale_pitch), line + 8 * half + own_turn()), true);
        };
        tile.scales[half] = read(w.scales), tile.biases[half] = read(w.biases);
      }
      const u32* const runs = stepped(w.codes + (k / F::RUN + quarter()) * F::WORDS, int(w.code_pitch), line);
#pragma unroll
      for (int turn = 0; turn < 4; ++turn) {
        const u32* const run = stepped(runs, piece_in(turn), PIECE / 2);
#pragma unroll
        for (int half = 0; half < 2; ++half)
          tile.codes[turn][half] = F::Codes::load(stepped(run, int(w.code_pitch), 8 * half + turn), 0, true);
      }
      return tile;
    }

    // The lanes of quarter 0 get the sums of their row's two lines.
    __forceinline__ Vector<float, 2> times(const Slice& x) const {
      float own[4];
#pragma unroll
      for (int turn = 0; turn < 4; ++turn) {
        float dots[4] = {};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const auto pair = [&](int half, int j) {
            return and_or(codes[turn][half].word(i / 2) >> 4 * (i % 2 * 2 + j), 0xf000f, LEADS);
          };
          mma<T>(dots, {pair(0, 0), pair(1, 0), pair(0, 1), pair(1, 1)}, x.inputs[i]);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i)
          if (turn == 0 || turn == own_turn()) own[i] = dots[i];
      }
      return make_vector<2>([&](int half) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          sum = fmaf(x.leads[i] / LEAD, widen(biases[half][i % GROUPS]), sum);
          sum = fmaf(own[2 * half + i] - x.leads[i], widen(scales[half][i % GROUPS]), sum);
        }
        sum += shuffle_xor(sum, 0b0101);  // these lanes have the same turn, and so the same line
        return sum + shuffle_xor(sum, 0b1010);
      });
    }
  };

  // A slice or a tile that would cross the end starts earlier, and leaves out what another has done.
  static __forceinline__ void sum(Lines<T> x, const QuantizedMatrix<F>& w, u32 column, AllDepths depths, auto& to) {
    const u32 end = min(column + COLUMNS, w.lines);
#pragma unroll
    for (int c = 0; c < COLUMNS; c += 8)
      if (quarter() == 0) to[0][c + row()] = 0;
    __syncwarp();
#pragma unroll 1
    for (u32 k = depths.first + warp_id() * SLICE; k < depths.end; k += blockDim.x / 32 * SLICE) {
      const u32 first = min(k, depths.end - SLICE), input = first + row() / 2 * PIECE + quarter() * F::RUN;
      Vector<T, 8> run[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) run[i] = load_if<8>(x.data + input + 8 * i, quarter() / 2 == row() % 2 & input >= k);
      // At the top of the loop, the compiler would move a tile's loads down among its products, to wait one by one.
      Tile tile = Tile::fetch(w, min(column, end - 16), first);
      const Slice slice = Slice::of(run);
#pragma unroll 1
      for (u32 line = column;; tile = Tile::fetch(w, min(line, end - 16), first)) {
        const auto sums = tile.times(slice);
#pragma unroll
        for (int half = 0; half < 2; ++half)
          if (const u32 mine = min(line, end - 16) + 8 * half + row(); quarter() == 0 && mine >= line)
            to[0][mine - column] += sums[half];
        line += 16;
        if (line >= end) break;
      }
    }
  }
};
