// GEMV: x W for up to eight rows of x.
// Work:     a block owns a strip of Step::COLUMNS outputs over one split of K. Its warps, as many as it was launched
//           with, take K in turn; their sums meet in shared memory.
// Cost:     bound by memory bandwidth: W is read once, straight into registers.
// Requires: where a step reads vectors, they are aligned, and a vector along K does not cross its end.
// Numerics: wide sums in a fixed order, alike for every output.
#pragma once
#include "epilogue.cuh"
#include "schedule.cuh"

// A matrix whose rows run along K: x itself, or W transposed.
template <class T> struct Lines {
  const T* data;
  i64 row_stride, k_stride;
  u64 rows;

  // Rows past the end repeat the last one.
  const T* row(u32 i) const { return data + min(i, u32(rows) - 1) * row_stride; }
};

template <class T, int BATCH_RANK> struct LineBatch {
  Lines<T> first;
  Batches<BATCH_RANK> batches;

  __forceinline__ Lines<T> operator[](int batch) const {
    return {first.data + batches.offset(batch), first.row_stride, first.k_stride, first.rows};
  }
};

// The depths that a block sums over, numbered from `first` to `end`. Calling it turns a number into a depth.
// Those of gemv_walks.cuh leave some out, and may scale the others.
struct AllDepths {
  static constexpr bool SCALES = false, STREAMS = true;
  u32 first, end;

  static AllDepths of(Range depths) { return {u32(depths.first), u32(depths.first + depths.count)}; }
  u32 operator()(u32 at) const { return at; }
  u64 operator()(u32 at, int further) const { return u64(at) + further; }
  static auto scaled(auto value, u32) { return value; }
};

// A step's sum(x, w, column, depths, to) has a whole warp add its share of those depths into to[ROWS][COLUMNS].

// For half types with K contiguous. A dot product does not care how K is ordered, so 16-byte loads go straight into
// mma.sync fragments: no conversions, and eight rows of x for the price of one.
// Four lanes fetch half a cache line. With two PARTS, a row of x or W takes two of the instruction's, one for either
// half, so that each load is of whole lines. The products of unlike halves are dropped.
template <class T, int PARTS, int UNROLL> struct TensorDots {
  static constexpr int ROWS = 8 / PARTS, COLUMNS = 16 / PARTS, RUN = 32 * PARTS, DEPTH = 2 * UNROLL * RUN;
  static_assert(PARTS <= 2);

  template <class Depths> static __forceinline__ void sum(Lines<T> x, Lines<T> w, u32 column, Depths depths, auto& to) {
    const u32 first = depths.first, end = depths.end;
    const u32 row = lane_id() / (4 * PARTS), quarter = lane_id() % 4;
    const T *const upper = w.row(column + row), *const lower = w.row(column + row + ROWS), *const input = x.row(row);
    float sums[4] = {};
#pragma unroll 1
    for (u32 k = first + warp_id() * DEPTH; k < end; k += blockDim.x / 32 * DEPTH) {
      const u32 at = k + lane_id() % (4 * PARTS) * 8;
      uint4 a[2 * UNROLL], b[2 * UNROLL], v[2 * UNROLL];
#pragma unroll
      for (int u = 0; u < 2 * UNROLL; ++u) {
        const bool exists = RUN * u < int(end - at);
        const auto depth = depths(at, RUN * u);
        a[u] = bit_cast<uint4>(load_if<8, Depths::STREAMS>(upper + depth, exists));
        b[u] = bit_cast<uint4>(load_if<8, Depths::STREAMS>(lower + depth, exists));
        v[u] = bit_cast<uint4>(load_if<8>(input + depth, exists));
      }
#pragma unroll
      for (int u = 0; u < 2 * UNROLL; ++u) {
        float unscaled[4] = {};
        mma<T>(Depths::SCALES ? unscaled : sums, {a[u].x, b[u].x, a[u].y, b[u].y}, {v[u].x, v[u].y});
        mma<T>(Depths::SCALES ? unscaled : sums, {a[u].z, b[u].z, a[u].w, b[u].w}, {v[u].z, v[u].w});
#pragma unroll
        for (int i = 0; i < 4 * Depths::SCALES; ++i) sums[i] += depths.scaled(unscaled[i], (at & ~31) + RUN * u);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; i += PARTS) {
      if constexpr (PARTS == 2) sums[i] += shuffle_xor(sums[i + 1], 4);
      if (lane_id() / 4 % PARTS == 0) to[(2 * quarter + i % 2) / PARTS][row + i / 2 * ROWS] = sums[i];
    }
  }
};

// The sum over the lanes that are a multiple of FIRST apart.
template <int FIRST, class W> __forceinline__ W sum_lanes(W sum) {
#pragma unroll
  for (int distance = FIRST; distance < 32; distance *= 2) sum = op::Add::of(sum, shuffle_xor(sum, distance));
  return sum;
}

// For any type, with W running along K. The lanes span K, WIDTH elements each.
template <class T, int ROWS_, int WIDTH, int UNROLL> struct Dots {
  static constexpr int ROWS = ROWS_, COLUMNS = 4;

  template <class Depths> static __forceinline__ void sum(Lines<T> x, Lines<T> w, u32 column, Depths depths, auto& to) {
    const u32 first = depths.first, end = depths.end;
    Wide<T> sums[ROWS][COLUMNS] = {};
    for (u32 k = first + threadIdx.x * WIDTH; k < end; k += UNROLL * blockDim.x * WIDTH) {
      Vector<T, WIDTH> weights[UNROLL][COLUMNS], inputs[UNROLL][ROWS];
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) {
        const u32 at = k + u * blockDim.x * WIDTH, depth = depths(at);
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c)
          weights[u][c] =
              load_if<WIDTH, Depths::STREAMS>(w.row(column + c) + depth * (WIDTH > 1 ? 1 : w.k_stride), at < end);
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
          inputs[u][r] = load_if<WIDTH>(x.row(r) + depth * (WIDTH > 1 ? 1 : x.k_stride), at < end);
      }
#pragma unroll
      for (int i = 0; i < UNROLL * WIDTH; ++i)
#pragma unroll
        for (int j = 0; j < ROWS * COLUMNS; ++j) {
          const int u = i / WIDTH, r = j / COLUMNS, c = j % COLUMNS;
          const Wide<T> input = depths.scaled(widen(inputs[u][r][i % WIDTH]), k + u * blockDim.x * WIDTH);
          sums[r][c] = multiply_add(input, widen(weights[u][c][i % WIDTH]), sums[r][c]);
        }
    }
#pragma unroll
    for (int j = 0; j < ROWS * COLUMNS; ++j) {
      const Wide<T> sum = sum_lanes<1>(sums[j / COLUMNS][j % COLUMNS]);
      if (lane_id() == 0) to[j / COLUMNS][j % COLUMNS] = sum;
    }
  }
};

// For any type, with W running along N. LANES lanes span the strip, and each such group takes DEPTH lines of W at a
// time. x is read element by element, so it may have any length and strides, as attention's weights do.
template <class T, int ROWS_, int WIDTH, int LANES, int DEPTH> struct ScaledLines {
  static constexpr int ROWS = ROWS_, COLUMNS = WIDTH * LANES;

  template <class Depths> static __forceinline__ void sum(Lines<T> x, Lines<T> w, u32 column, Depths depths, auto& to) {
    const u32 first = depths.first, end = depths.end;
    const u32 in_strip = threadIdx.x % LANES * WIDTH;
    const T* const strip = w.row(column + in_strip < u32(w.rows) ? column + in_strip : column);
    Wide<T> sums[ROWS][WIDTH] = {};
    for (u32 k = first + threadIdx.x / LANES * DEPTH; k < end; k += blockDim.x / LANES * DEPTH) {
      Vector<T, WIDTH> weights[DEPTH];
      Vector<T, 1> inputs[DEPTH][ROWS];
      const u32 depth = depths(k);
      const T* line = strip + depth * w.k_stride;
#pragma unroll
      for (int d = 0; d < DEPTH; ++d, line += w.k_stride) weights[d] = load_if<WIDTH, true>(line, k + d < end);
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const T* input = x.row(r) + depth * x.k_stride;
#pragma unroll
        for (int d = 0; d < DEPTH; ++d, input += x.k_stride) inputs[d][r] = load_if<1>(input, k + d < end);
      }
#pragma unroll
      for (int d = 0; d < DEPTH; ++d)
#pragma unroll
        for (int j = 0; j < ROWS * WIDTH; ++j) {
          const int r = j / WIDTH, c = j % WIDTH;
          sums[r][c] = multiply_add(depths.scaled(widen(inputs[d][r][0]), k + d), widen(weights[d][c]), sums[r][c]);
        }
    }
#pragma unroll
    for (int j = 0; j < ROWS * WIDTH; ++j) {
      const Wide<T> sum = sum_lanes<LANES>(sums[j / WIDTH][j % WIDTH]);
      if (lane_id() < LANES) to[j / WIDTH][in_strip + j % WIDTH] = sum;
    }
  }
};

// What a block sums: which matrices, and which of their depths.
template <class Depths> struct StripSum {
  int x_matrix, w_matrix;
  Depths depths;
  static auto finished(auto sum) { return sum; }
};

// A walk's open(batch, split, column) gives that, and is called by the whole block.
struct WholeSplits : DenseWalk {
  __forceinline__ StripSum<AllDepths> open(int batch, int split, u32) const {
    return {batch, batch, AllDepths::of(depths({.split = split}))};
  }
};

template <class T, class Step, int BATCH_RANK, class Walk, class Epilogue, class Weights = LineBatch<T, BATCH_RANK>>
struct Gemv {
  static constexpr int THREADS = 512, RESIDENT = requires { requires Step::LEAN; } ? 2 : 1;

  LineBatch<T, BATCH_RANK> x;
  Weights w;
  Walk walk;
  Epilogue epilogue;
  Divisor strips, batches;
  u32 transposed;  // whether x is the product's second operand, so that its rows are the output's columns

  __forceinline__ void run() const {
    u32 plane = blockIdx.x;
    const u32 first_column = strips.peel(plane) * Step::COLUMNS;
    u32 split = plane;
    const int batch = batches.peel(split);
    const auto mine = walk.open(batch, split, first_column);

    using Sums = Wide<T>[Step::ROWS][Step::COLUMNS];
    Sums* const by_warp = &shared_at<Sums>(dynamic_shared());
    Step::sum(x[mine.x_matrix], w[mine.w_matrix], first_column, mine.depths, by_warp[threadIdx.x / 32]);
    __syncthreads();

#pragma unroll 1
    for (u32 i = threadIdx.x; i < u32(x.first.rows) * Step::COLUMNS; i += blockDim.x) {
      const int row = i / Step::COLUMNS, in_strip = i % Step::COLUMNS;
      Wide<T> sum = by_warp[0][row][in_strip];
#pragma unroll 4
      for (u32 warp = 1; warp < blockDim.x / 32; ++warp) sum = op::Add::of(sum, by_warp[warp][row][in_strip]);
      const int column = first_column + in_strip;
      const Place place = {int(plane), transposed ? column : row, transposed ? row : column};
      epilogue.finish(place, splat<1>(mine.finished(sum)));
    }
  }
};
