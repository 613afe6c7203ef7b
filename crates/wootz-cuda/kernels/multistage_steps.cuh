// The multiply steps of multistage.cuh. A step owns the sums, and the layout of its tiles in shared memory.
//
// load(a, b, k) reads the fragments of a slice SLICE deep, and multiply(fragments, rows, columns) adds their product
// to those of the warp's sums: constant multiples of 16 and 32. unload(slab, to) writes 16 rows from 16 * slab on.
// The next tile's copies are spread over the first COPY_PARTS slices.
// In a tile, moved(offset(r, k), dr, dk) is offset(r + dr, k + dk), for constant steps that cause no carry.
#pragma once
#include "schedule.cuh"

template <class T_, int M_, int N_, int K_, int WARPS_M, int WARPS_N, int STAGES_, int RESIDENT_> struct Tiling {
  using T = T_;
  static constexpr int M = M_, N = N_, K = K_, STAGES = STAGES_, RESIDENT = RESIDENT_;
  static constexpr int WARPS = WARPS_M * WARPS_N, THREADS = 32 * WARPS, WARP_M = M / WARPS_M, WARP_N = N / WARPS_N;
  using Slab = Wide<T>[16][WARP_N + 8];  // padded against bank conflicts
  static_assert((WARPS & (WARPS - 1)) == 0 && M % WARPS_M == 0 && N % WARPS_N == 0);

  static int warp_row() { return threadIdx.x / 32 / WARPS_N * WARP_M; }
  static int warp_column() { return threadIdx.x / 32 % WARPS_N * WARP_N; }
};

// [row][k] if K_MAJOR, else [k][row], with PADDING elements after each line.
template <class T, int ROWS_, int DEPTH_, bool K_MAJOR_, int PADDING> struct PlainTile {
  static constexpr bool K_MAJOR = K_MAJOR_;
  static constexpr int ROWS = ROWS_, DEPTH = DEPTH_, PITCH = (K_MAJOR ? DEPTH : ROWS) + PADDING;
  static constexpr int BYTES = PITCH * (K_MAJOR ? ROWS : DEPTH) * sizeof(T);
  static constexpr u32 offset(u32 row, u32 k) { return (K_MAJOR ? row * PITCH + k : k * PITCH + row) * sizeof(T); }
  static constexpr u32 moved(u32 from, u32 row, u32 k) { return from + offset(row, k); }
};

// ---- Any type, by multiply-adds in registers

// A warp's lanes form a 4 x 8 grid, and a lane owns 4 x 4 outputs of each 16 x 32.
template <class C, bool A_K_MAJOR, bool B_K_MAJOR> struct Fma : C {
  using T = typename C::T;
  static constexpr int SLICE = 1, COPY_PARTS = 1, ROWS = C::WARP_M / 4, COLUMNS = C::WARP_N / 8;
  static_assert(C::WARP_M % 16 == 0 && C::WARP_N % 32 == 0);
  // Copies transpose an operand that runs along K; the padding spreads their 8 depths of 4 rows over all banks.
  using TileA = PlainTile<T, C::M, C::K, false, 4 * A_K_MAJOR>;
  using TileB = PlainTile<T, C::N, C::K, false, 4 * B_K_MAJOR>;
  using Four = Vector<T, 4>;
  struct Fragments { Four a[ROWS / 4], b[COLUMNS / 4]; };

  Wide<T> sums[ROWS][COLUMNS] = {};

  // Lanes l and l ^ 1 read the same of A, and l and l ^ 2 of B, which lets shared memory serve 16 lanes at once.
  static int lane_row() { return 4 * ((lane_id() >> 1 & 1) | (lane_id() >> 3 & 2)); }
  static int lane_column() { return 4 * ((lane_id() & 1) | (lane_id() >> 1 & 6)); }

  static __forceinline__ Fragments load(u32 a, u32 b, int k) {
    a += TileA::offset(C::warp_row() + lane_row(), 0), b += TileB::offset(C::warp_column() + lane_column(), 0);
    Fragments f;
#pragma unroll
    for (int i = 0; i < ROWS / 4; ++i) f.a[i] = shared_at<Four>(TileA::moved(a, 16 * i, k));
#pragma unroll
    for (int j = 0; j < COLUMNS / 4; ++j) f.b[j] = shared_at<Four>(TileB::moved(b, 32 * j, k));
    return f;
  }

  __forceinline__ void multiply(const Fragments& f, Range rows, Range columns) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
#pragma unroll
      for (int step = 0; step < COLUMNS; ++step) {
        const int j = i % 2 ? COLUMNS - 1 - step : step;  // back and forth, so that each FMA reuses an operand
        if (rows.holds(4 * i) && columns.holds(8 * j))
          sums[i][j] = multiply_add(widen(f.a[i / 4][i % 4]), widen(f.b[j / 4][j % 4]), sums[i][j]);
      }
  }

  // Floats go one by one: a vector store would pin each sum to the register bank of its own B value.
  __forceinline__ void unload(int slab, typename C::Slab& to) const {
    using Cell = Either<is_same<T, float>, volatile float, Wide<T>>;
#pragma unroll
    for (int i = 0; i < 4; ++i)
#pragma unroll
      for (int j = 0; j < COLUMNS; ++j)
        static_cast<Cell&>(to[lane_row() + i][lane_column() + j / 4 * 32 + j % 4]) = sums[4 * slab + i][j];
  }
};

// ---- The half types and TF32, by mma.sync

// A tile's read(blocks, tile, row, k, row_half, k_half) fetches blocks of 16 rows by one slice. A block has four
// quarters, one to a register: quarter q is half row_half(q) of its rows, and half k_half(q) of its depth.

// Lines of halves run as they do in global memory. They are cut into panels of at most 128 bytes, each swizzled.
template <int ROWS_, int DEPTH_, bool K_MAJOR_> struct SwizzledTile {
  static constexpr bool K_MAJOR = K_MAJOR_;
  static constexpr int ROWS = ROWS_, DEPTH = DEPTH_, BYTES = ROWS * DEPTH * 2;
  static constexpr int LINES = K_MAJOR ? ROWS : DEPTH, LINE_BYTES = BYTES / LINES, PANEL = lesser(LINE_BYTES, 128);
  static_assert((ROWS & (ROWS - 1)) == 0, "or moved() would carry");

  static constexpr u32 offset(u32 row, u32 k) {
    const u32 line = K_MAJOR ? row : k, byte = 2 * (K_MAJOR ? k : row);
    return byte / PANEL * (LINES * PANEL) + swizzle<PANEL>(line * PANEL + byte % PANEL);
  }
  static constexpr u32 moved(u32 from, u32 row, u32 k) {
    return (from ^ offset(row, k) % PANEL) + offset(row, k) / PANEL * PANEL;
  }

  template <int COUNT>
  static __forceinline__ void read(uint4 (&blocks)[COUNT], u32 tile, int row, int k, auto row_half, auto k_half) {
    const int line = lane_id() % 8, quarter = lane_id() / 8;
    const u32 first = offset(row + 8 * row_half(quarter) + K_MAJOR * line, 8 * k_half(quarter) + !K_MAJOR * line);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) blocks[i] = load_matrices<!K_MAJOR>(tile + moved(first, 16 * i, k));
  }
};

// The padding spreads a quarter's 8 rows by 4 depths over all banks.
template <int ROWS, int DEPTH, bool K_MAJOR> struct Tf32Tile : PlainTile<float, ROWS, DEPTH, K_MAJOR, K_MAJOR ? 4 : 8> {
  template <int COUNT>
  static __forceinline__ void read(uint4 (&blocks)[COUNT], u32 tile, int row, int k, auto row_half, auto k_half) {
    const u32 first = tile + Tf32Tile::offset(row + lane_id() / 4, lane_id() % 4);
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      blocks[i] = bit_cast<uint4>(make_vector<4>([&](int quarter) {
        const u32 from = Tf32Tile::moved(first, 16 * i + 8 * row_half(quarter), k + 4 * k_half(quarter));
        return round_to_tf32(shared_at<float>(from));
      }));
  }
};

template <class C, bool A_K_MAJOR, bool B_K_MAJOR> struct Mma : C {
  using T = typename C::T;
  static constexpr int SLICE = 32 / sizeof(T), COPY_PARTS = C::K / SLICE - 1;
  static constexpr int ROWS = C::WARP_M / 16, COLUMNS = C::WARP_N / 8;
  static_assert(C::WARP_M % 16 == 0 && C::WARP_N % 16 == 0);
  using TileA = Either<Half<T>, SwizzledTile<C::M, C::K, A_K_MAJOR>, Tf32Tile<C::M, C::K, A_K_MAJOR>>;
  using TileB = Either<Half<T>, SwizzledTile<C::N, C::K, B_K_MAJOR>, Tf32Tile<C::N, C::K, B_K_MAJOR>>;
  struct Fragments { uint4 a[ROWS], b[COLUMNS / 2]; };

  float sums[ROWS][COLUMNS][4] = {};

  static __forceinline__ Fragments load(u32 a, u32 b, int k) {
    const auto low_bit = [](int quarter) { return quarter % 2; };
    const auto high_bit = [](int quarter) { return quarter / 2; };
    Fragments f;
    TileA::read(f.a, a, C::warp_row(), k, low_bit, high_bit);
    TileB::read(f.b, b, C::warp_column(), k, high_bit, low_bit);
    return f;
  }

  __forceinline__ void multiply(const Fragments& f, Range rows, Range columns) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
#pragma unroll
      for (int step = 0; step < COLUMNS; ++step) {
        const int j = i % 2 ? COLUMNS - 1 - step : step;
        const uint4 b = f.b[j / 2];
        if (rows.holds(16 * i) && columns.holds(8 * j))
          mma<T>(sums[i][j], f.a[i], j % 2 ? uint2{b.z, b.w} : uint2{b.x, b.y});
      }
  }

  __forceinline__ void unload(int slab, typename C::Slab& to) const {
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j)
#pragma unroll
      for (int half = 0; half < 2; ++half)
        reinterpret_cast<float2&>(to[lane_id() / 4 + 8 * half][8 * j + lane_id() % 4 * 2]) =
            {sums[slab][j][2 * half], sums[slab][j][2 * half + 1]};
  }
};
