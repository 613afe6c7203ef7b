// The steps of gemv.cuh for packed weights, which they unpack in registers.
// Cost:     bound by memory once a block has started. At 4 bits, starting is a good part of its life.
// Requires: a split starts with a group. Where the groups run along K, the rows of x are aligned vectors.
#pragma once
#include "quantized_row.cuh"

// For half types, with groups along K. As in TensorDots, the weights are the 16-row operand of mma.sync, and K is in the
// order that the loads give: in each step, a lane takes one run from each of its LINES lines, AHEAD steps early.
// Fetched in that order, x and the scales would touch more cache lines than L1 can serve. So the block first copies its
// whole split of them to shared memory, which later holds the sums.
template <class F, int ROWS_, int COLUMNS_, int AHEAD> struct QuantizedTensorDots {
  using T = typename F::T;
  using Scaling = typename F::Scaling;
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, LINES = COLUMNS / 8;
  static constexpr bool LEAN = COLUMNS * AHEAD <= 32;  // whether half of the registers will do
  static constexpr u32 STEP = 4 * F::RUN, EIGHTS = F::RUN / 8;
  static constexpr u32 GROUP_BYTES = 4 * COLUMNS + 16;  // padded against bank conflicts, as are the rows of x

  // Within a step, the vectors that four lanes read together are put side by side.
  static u32 place_of(u32 i) { return i / (4 * EIGHTS) * (4 * EIGHTS) + i % EIGHTS * 4 + i / EIGHTS % 4; }

  static __forceinline__ void stage_inputs(Lines<T> x, u32 first, u32 count, u32 padded, u32 to, u32 pitch) {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < padded / 8; i += blockDim.x) {
      const T* from = x.data + first + 8 * i;
#pragma unroll 1
      for (u32 row = 0; row < u32(x.rows); ++row, from += x.row_stride)
        copy_async<16, true>(to + row * pitch + 16 * place_of(i), from, 8 * i < count);
    }
    commit_copies();
  }

  // As [group][column], a word each. A thread takes 8 columns, and half a warp 16 groups.
  static __forceinline__ void stage_scalings(const QuantizedMatrix<F>& w, u32 column, u32 first, u32 count, u32 padded,
                                             u32 to) {
    const u32 groups = (padded + (16 << w.group_shift) - 1) >> w.group_shift & ~15u;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < groups * LINES; i += blockDim.x) {
      const u32 group = i / (16 * LINES) * 16 + i % 16, line = i / 16 % LINES * 8;
      Scaling loaded[8];
#pragma unroll
      for (int j = 0; j < 8; ++j)
        loaded[j] = w.scaling(column + line + j, (first >> w.group_shift) + group,
                              group << w.group_shift < count & column + line + j < w.lines);
      shared_at<Vector<u32, 8>>(to + group * GROUP_BYTES + 4 * line) =
          make_vector<8>([&](int j) { return u32(bit_cast<Bits<Scaling>>(loaded[j])); });
    }
  }

  // For a lone row: puts inputs i and i + 4 side by side, and notes each run's sum in the padding of its group.
  // A thread takes the vectors that it has copied itself.
  static __forceinline__ void arrange_inputs(u32 inputs, u32 padded, u32 scalings, u32 group_shift) {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < padded / 8; i += blockDim.x) {
      auto& eight = shared_at<Vector<T, 8>>(inputs + 16 * place_of(i));
      const Vector<T, 8> v = eight;
      eight = make_vector<8>([&](int j) { return v[j / 2 + j % 2 * 4]; });
      float sum = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) sum += widen(v[j]);
      for (int distance = 1; distance < 4; distance *= 2)
        sum += __shfl_xor_sync(0xffffu << (lane_id() & 16), sum, distance);
      if (i % 4 == 0) shared_at<float>(scalings + (8 * i >> group_shift) * GROUP_BYTES + 4 * COLUMNS + i % 16) = sum;
    }
  }

  static __forceinline__ void sum(Lines<T> x, const QuantizedMatrix<F>& w, u32 column, AllDepths depths, auto& to) {
    const u32 count = depths.end - depths.first, padded = (count + STEP - 1) / STEP * STEP, pitch = 2 * padded + 64;
    const u32 inputs = dynamic_shared(), scalings = inputs + u32(x.rows) * pitch;
    const u32 row = lane_id() / 4, quarter = lane_id() % 4, lap = blockDim.x / 32 * AHEAD * STEP;

    const u32* lines[LINES];
#pragma unroll
    for (int c = 0; c < LINES; ++c)
      lines[c] = w.codes_of(min(column + LINES * row + c, w.lines - 1)) + (depths.first / F::RUN + quarter) * F::WORDS;
    typename F::Codes codes[AHEAD][LINES];
    const auto fetch = [&](int u, u32 k) {
#pragma unroll
      for (int c = 0; c < LINES; ++c)
        codes[u][c] = F::Codes::load(stepped(lines[c], int(k / F::RUN), 4 * F::WORDS), 4 * u,
                                     k + u * STEP + quarter * F::RUN < count);
    };

    u32 k = warp_id() * AHEAD * STEP;
#pragma unroll
    for (int u = 0; u < AHEAD; ++u) fetch(u, k);
    stage_inputs(x, depths.first, count, padded, inputs, pitch);
    stage_scalings(w, column, depths.first, count, padded, scalings);
    wait_for_copies<0>();

    const auto for_each_step = [&](auto multiply) {
      __syncthreads();
#pragma unroll 1
      for (; k < count; k += lap)
        unrolled<AHEAD>([&]<int u>() {
          if (u == 0 || k + u * STEP < count) multiply(u, k + u * STEP), fetch(u, k + lap);
        });
      __syncthreads();
    };

    // A lone row leaves columns of the instruction free, so each of four lanes has its own, and gets the sum over its
    // own run. The scale and the bias then apply to that sum, and a code costs only a shift and a mask.
    if constexpr (F::NIBBLES && is_same<T, bf16> && LEAN) {
      if (x.rows == 1) {
        arrange_inputs(inputs, padded, scalings, w.group_shift);
        float sums[LINES] = {};
        uint4 v[EIGHTS] = {};
        for_each_step([&](int u, u32 at) {
          const u32 group = scalings + (at + quarter * F::RUN >> w.group_shift) * GROUP_BYTES;
          const auto words = shared_at<Vector<u32, LINES>>(group + 4 * LINES * row);
          const float total = shared_at<float>(group + 4 * COLUMNS + 4 * quarter);
#pragma unroll
          for (int i = 0; i < EIGHTS; ++i)
            if (row == 2 * quarter) v[i] = shared_at<uint4>(inputs + 2 * at + 16 * quarter + 64 * i);
#pragma unroll
          for (int c = 0; c < LINES; c += 2) {
            float dots[4] = {};
#pragma unroll
            for (int i = 0; i < EIGHTS; ++i) {
              const auto pair = [&](int line, int j) {  // 128 + code, for codes j and j + 4
                return and_or(codes[u][c + line].word(i) >> 4 * j, 0xf000f, 0x43004300);
              };
              mma<T>(dots, {pair(0, 0), pair(1, 0), pair(0, 1), pair(1, 1)}, {v[i].x, v[i].y});
              mma<T>(dots, {pair(0, 2), pair(1, 2), pair(0, 3), pair(1, 3)}, {v[i].z, v[i].w});
            }
#pragma unroll
            for (int line = 0; line < 2; ++line) {
              const auto by = from_word<Scaling>(words[c + line]);
              const float dot = fmaf(total, -128, dots[2 * line]);
              sums[c + line] = fmaf(dot, widen(by.scale), fmaf(total, widen(by.bias), sums[c + line]));
            }
          }
        });
#pragma unroll
        for (int c = 0; c < LINES; ++c) {
          sums[c] += shuffle_xor(sums[c], 1), sums[c] += shuffle_xor(sums[c], 2);
          if (quarter == 0) to[0][LINES * row + c] = sums[c];
        }
        return;
      }
    }

    float sums[ROWS / 8][LINES / 2][4] = {};
    for_each_step([&](int u, u32 at) {
      const u32 group = at + quarter * F::RUN >> w.group_shift;
      const auto words = shared_at<Vector<u32, LINES>>(scalings + group * GROUP_BYTES + 4 * LINES * row);
      unrolled<EIGHTS>([&]<int i>() {
        uint4 v[ROWS / 8];
#pragma unroll
        for (int r = 0; r < ROWS / 8; ++r)
          v[r] = shared_at<uint4>(inputs + min(8 * r + row, u32(x.rows) - 1) * pitch + 2 * at + 16 * quarter + 64 * i);
#pragma unroll
        for (int c = 0; c < LINES; c += 2) {
          const auto a = bit_cast<uint4>(codes[u][c].eight(i, from_word<Scaling>(words[c])));
          const auto b = bit_cast<uint4>(codes[u][c + 1].eight(i, from_word<Scaling>(words[c + 1])));
#pragma unroll
          for (int r = 0; r < ROWS / 8; ++r) {
            mma<T>(sums[r][c / 2], {a.x, b.x, a.y, b.y}, {v[r].x, v[r].y});
            mma<T>(sums[r][c / 2], {a.z, b.z, a.w, b.w}, {v[r].z, v[r].w});
          }
        }
      });
    });
#pragma unroll
    for (int r = 0; r < ROWS / 4; ++r)
#pragma unroll
      for (int c = 0; c < LINES; ++c)
        to[r / 2 * 8 + 2 * quarter + r % 2][LINES * row + c] = sums[r / 2][c / 2][c % 2 * 2 + r % 2];
  }
};

// For any type, with groups along K. The lanes span K, a run each.
template <class F, int ROWS_> struct QuantizedDots {
  using T = typename F::T;
  static constexpr int ROWS = ROWS_, COLUMNS = 4, WIDTH = 16 / sizeof(T);

  static __forceinline__ void sum(Lines<T> x, const QuantizedMatrix<F>& w, u32 column, AllDepths depths, auto& to) {
    float sums[ROWS][COLUMNS] = {};
#pragma unroll 1
    for (u32 k = depths.first + threadIdx.x * F::RUN; k < depths.end; k += blockDim.x * F::RUN) {
      Run<F> runs[COLUMNS];
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) runs[c] = w.run(column + c, k, true);
      unrolled<F::RUN / WIDTH>([&]<int v>() {
        Vector<T, WIDTH> inputs[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) inputs[r] = load_if<WIDTH>(x.row(r) + k + v * WIDTH, true);
#pragma unroll
        for (int j = 0; j < WIDTH * COLUMNS; ++j) {
          const int i = j / COLUMNS, c = j % COLUMNS;
          const float weight = runs[c][v * WIDTH + i];
#pragma unroll
          for (int r = 0; r < ROWS; ++r) sums[r][c] = fmaf(widen(inputs[r][i]), weight, sums[r][c]);
        }
      });
    }
#pragma unroll
    for (int j = 0; j < ROWS * COLUMNS; ++j) {
      const float sum = sum_lanes<1>(sums[j / COLUMNS][j % COLUMNS]);
      if (lane_id() == 0) to[j / COLUMNS][j % COLUMNS] = sum;
    }
  }
};

// For any type, with groups along N. Four lanes span the strip, a run each. A run's sums leave a lane no registers for a
// second row of x, so each row has its own four lanes. Together they take DEPTH lines at a time.
template <class F, int ROWS_> struct QuantizedLines {
  using T = typename F::T;
  static constexpr int ROWS = ROWS_, COLUMNS = 4 * F::RUN, LANES = 4 * ROWS, DEPTH = 4;

  static __forceinline__ void sum(Lines<T> x, const QuantizedMatrix<F>& w, u32 column, AllDepths depths, auto& to) {
    const u32 in_strip = threadIdx.x % 4 * F::RUN, row = threadIdx.x / 4 % ROWS;
    float sums[F::RUN] = {};
#pragma unroll 1
    for (u32 k = depths.first + threadIdx.x / LANES * DEPTH; k < depths.end; k += blockDim.x / LANES * DEPTH) {
      Run<F> runs[DEPTH];
      Vector<T, 1> inputs[DEPTH];
#pragma unroll
      for (int d = 0; d < DEPTH; ++d) {
        runs[d] = w.run(k + d, column + in_strip, k + d < depths.end);
        inputs[d] = load_if<1>(x.row(row) + (k + d) * x.k_stride, k + d < depths.end);
      }
      unrolled<DEPTH * F::RUN / 8>([&]<int j>() {
        constexpr int d = j / (F::RUN / 8), i = j % (F::RUN / 8);
        const auto weights = runs[d].eight(i);
#pragma unroll
        for (int c = 0; c < 8; ++c) sums[8 * i + c] = fmaf(widen(inputs[d][0]), widen(weights[c]), sums[8 * i + c]);
      });
    }
#pragma unroll
    for (int c = 0; c < F::RUN; ++c) {
      const float sum = sum_lanes<LANES>(sums[c]);
      if (lane_id() < LANES) to[row][in_strip + c] = sum;
    }
  }
};
