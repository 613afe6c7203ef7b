// Loaders for multistage.cuh, and the Fetcher that moves their tiles. Any loader can feed either side.
//
// An operand has rows (along M for A, along N for B) and a depth (along K). In memory it is a set of lines: a line is a
// row if K_MAJOR, otherwise one k of every row. A thread copies from a grid of places in each tile, its Share, and a
// loader only says where those are: open<Share>(batch, rows)(depths)(i, j) is the j-th place on the thread's i-th line.
// Edges: what lies beyond `rows` or `depths` counts as zero. A copy may reach past the last row, within its alignment.
#pragma once
#include "schedule.cuh"

template <class T> struct Source {
  const T* address;
  bool exists;
  int count;  // of elements from there to the end of the line
};

// LANES neighbouring threads each copy WIDTH aligned elements of a line. If RAGGED, WIDTH need not divide K.
template <class T_, bool K_MAJOR_, int WIDTH_, int LANES_, bool RAGGED_> struct Copies {
  using T = T_;
  static constexpr bool K_MAJOR = K_MAJOR_, RAGGED = RAGGED_;
  static constexpr int WIDTH = WIDTH_, LANES = LANES_;
};

template <class C, class Pitch, int BATCH_RANK> struct Matrix : C {
  const typename C::T* data;
  Batches<BATCH_RANK> batches;
  Pitch line_bytes;
  int rows;

  template <class Share> __forceinline__ auto open(int batch, Range rows) const {
    return [rows, this, matrix = data + batches.offset(batch)](Range depths) {
      const Range lines = C::K_MAJOR ? rows : depths, span = C::K_MAJOR ? depths : rows;
      const auto* first = stepped(matrix + span.first, lines.first, line_bytes);
      return [=, this](int i, int j) {
        const int down = i * Share::LINE_STEP, across = j * Share::SPAN_STEP;
        const bool exists = down < (across < span.count ? lines.count : 0);
        return Source<typename C::T>{stepped(first, line_bytes, down) + across, exists, span.count - across};
      };
    };
  }
};

template <class Loader, class Tile, int THREADS> struct Share {
  static constexpr bool K_MAJOR = Loader::K_MAJOR;
  static constexpr int TILE_LINES = K_MAJOR ? Tile::ROWS : Tile::DEPTH, TILE_SPAN = K_MAJOR ? Tile::DEPTH : Tile::ROWS;
  static constexpr int LINE_STEP = THREADS / Loader::LANES, SPAN_STEP = Loader::LANES * Loader::WIDTH;
  static constexpr int LINES = ceil_div(TILE_LINES, LINE_STEP), PER_LINE = TILE_SPAN / SPAN_STEP;
  static constexpr int COPIES = LINES * PER_LINE;
  static_assert(TILE_SPAN % SPAN_STEP == 0 && (K_MAJOR == Tile::K_MAJOR || Loader::WIDTH == 1));

  static int line() { return threadIdx.x / Loader::LANES; }
  static int along() { return threadIdx.x % Loader::LANES * Loader::WIDTH; }
  static int row() { return K_MAJOR ? line() : along(); }
  static int k() { return K_MAJOR ? along() : line(); }

  // Calls visit(i, j, address in the tile) for one of `parts` parts of the share.
  static __forceinline__ void for_each(u32 tile, int part, int parts, auto visit) {
#pragma unroll
    for (int n = 0; n < COPIES; ++n) {
      const int i = n / PER_LINE, j = n % PER_LINE, down = i * LINE_STEP, across = j * SPAN_STEP;
      if (n * parts / COPIES == part && (down + LINE_STEP <= TILE_LINES || line() + down < TILE_LINES))
        visit(i, j, tile + Tile::moved(Tile::offset(row(), k()), K_MAJOR ? down : across, K_MAJOR ? across : down));
    }
  }
};

// cp.async needs sm_80 and moves at least 4 bytes. Other copies wait in registers between start() and finish().
template <class Loader, class Tile, int THREADS> struct Fetcher {
  using T = typename Loader::T;
  using Mine = Share<Loader, Tile, THREADS>;
  using Copy = Vector<T, Loader::WIDTH>;
  static constexpr bool ASYNC = ARCH >= 80 && sizeof(Copy) >= 4;
  static_assert(!Loader::RAGGED || (ASYNC && sizeof(Copy) == 16));

  decltype(Loader{}.template open<Mine>(0, {})) at_depth;
  Copy held[Mine::LINES][Mine::PER_LINE];

  __forceinline__ Fetcher(const Loader& loader, int batch, int tile_row)
      : at_depth(loader.template open<Mine>(batch, Range{0, loader.rows}.after(tile_row + Mine::row()))) {}

  // Starts one of `parts` parts of the tile at the front of `depths`. Loads into registers all go with the first.
  // A row of the tile is read only if is_live(row).
  __forceinline__ void start(u32 tile, Range depths, int part, int parts, auto is_live) {
    if (!ASYNC && part > 0) return;
    const auto locate = at_depth(depths.after(Mine::k()));
    Mine::for_each(tile, part, ASYNC ? parts : 1, [&](int i, int j, u32 to) {
      Source<T> from = locate(i, j);
      from.exists &= is_live(Mine::row() + (Mine::K_MAJOR ? i * Mine::LINE_STEP : j * Mine::SPAN_STEP));
      const int count = from.exists ? min(from.count, Loader::WIDTH) : 0;
      if constexpr (Loader::RAGGED) copy_async_part(to, from.address, count * sizeof(T));
      else if constexpr (ASYNC) copy_async<sizeof(Copy)>(to, from.address, from.exists);
      else held[i][j] = load_if<Loader::WIDTH>(from.address, from.exists);
    });
  }

  __forceinline__ void finish(u32 tile) const {
    if constexpr (!ASYNC) Mine::for_each(tile, 0, 1, [&](int i, int j, u32 to) { shared_at<Copy>(to) = held[i][j]; });
  }
};
