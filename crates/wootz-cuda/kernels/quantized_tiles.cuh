// The loader of packed weights for multistage.cuh. It unpacks each tile on its way into shared memory, where the steps
// find an ordinary operand.
// Work:     a thread loads its runs one stage early, and unpacks them between the multiplies of the next.
// Requires: a tile's lines hold whole runs, and a split starts with one.
#pragma once
#include "multistage_items.cuh"
#include "quantized.cuh"

// K_MAJOR says whether the groups run along K.
template <class F, bool K_MAJOR_, int BATCH_RANK> struct QuantizedLoader : QuantizedBatch<F, BATCH_RANK> {
  static constexpr bool K_MAJOR = K_MAJOR_;
};

template <class F, bool K_MAJOR, int BATCH_RANK, class Tile, int THREADS>
struct Fetcher<QuantizedLoader<F, K_MAJOR, BATCH_RANK>, Tile, THREADS> {
  using T = typename F::T;
  static constexpr int LINES = K_MAJOR ? Tile::ROWS : Tile::DEPTH, SPAN = K_MAJOR ? Tile::DEPTH : Tile::ROWS;
  static constexpr int LANES = SPAN / F::RUN, LINE_STEP = THREADS / LANES, RUNS = ceil_div(LINES, LINE_STEP);
  static constexpr int EIGHTS = F::RUN / 8;
  static_assert(SPAN % F::RUN == 0 && THREADS % LANES == 0);

  QuantizedMatrix<F> matrix;
  u32 first_row;
  Run<F> held[RUNS], next[RUNS];

  __forceinline__ Fetcher(const QuantizedBatch<F, BATCH_RANK>& loader, int batch, int tile_row)
      : matrix(loader[batch]), first_row(tile_row) {}

  static int line(int run) { return threadIdx.x / LANES + run * LINE_STEP; }
  static int along() { return threadIdx.x % LANES * F::RUN; }
  static bool has(int run) { return LINES % LINE_STEP == 0 || line(run) < LINES; }

  __forceinline__ void load(Range depths) {
#pragma unroll
    for (int i = 0; i < RUNS; ++i) {
      const int k = K_MAJOR ? along() : line(i);
      const u32 row = first_row + (K_MAJOR ? line(i) : along()), depth = u32(depths.first) + k;
      next[i] = matrix.run(K_MAJOR ? row : depth, K_MAJOR ? depth : row, has(i) & k < depths.count);
    }
  }

  __forceinline__ void prime(Range depths) { load(depths), finish(0); }

  __forceinline__ void start(u32 tile, Range depths, int part, int parts, auto) {
    if (part == 0) load(depths.after(Tile::DEPTH));
    const u32 first = K_MAJOR ? Tile::offset(line(0), along()) : Tile::offset(along(), line(0));
    const auto place = [&](int down, int across) {
      return tile + Tile::moved(first, K_MAJOR ? down : across, K_MAJOR ? across : down);
    };
    unrolled<RUNS * EIGHTS>([&]<int n>() {
      constexpr int i = n / EIGHTS, across = n % EIGHTS * 8;
      if (n * parts / (RUNS * EIGHTS) != part || !has(i)) return;
      const Vector<T, 8> weights = held[i].eight(n % EIGHTS);
      if constexpr (K_MAJOR == Tile::K_MAJOR) {
        shared_at<Vector<T, 8>>(place(i * LINE_STEP, across)) = weights;
      } else {
#pragma unroll
        for (int j = 0; j < 8; ++j) shared_at<T>(place(i * LINE_STEP, across + j)) = weights[j];
      }
    });
  }

  __forceinline__ void finish(u32) {
#pragma unroll
    for (int i = 0; i < RUNS; ++i) held[i] = next[i];
  }
};
