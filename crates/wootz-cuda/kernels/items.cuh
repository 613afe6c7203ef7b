// The schedule of a sparse product: a list of tiles that an earlier launch has written (listing.cuh, masks.cuh).
// The tiled loops follow such a list, and so know nothing of masks, indices or segments.
// Layout: the host knows the sizes of Visit, Item and Tally, and writes Items field by field (see sparse/items.rs).
#pragma once
#include "epilogue.cuh"
#include "schedule.cuh"

constexpr int CELL = 32;  // the side of the least block of a mask
constexpr int MOST_STRIPS = 8;
constexpr u32 THIN = 1u << 31;  // among an item's parts: most of its steps lack a strip

// How a tile of M x N is cut: its rows into bands, and its columns into strips. Both are parts, and have a bit each.
// Each step of DEPTH fetches the parts that are live, and multiplies every live band by every live strip.
// With VISITS, the steps and their parts come from a list. With PACKED, the strips may lie anywhere.
template <int M_, int N_, int DEPTH_, int BAND_, int STRIP_, bool VISITS_, bool PACKED_> struct Cuts {
  static constexpr int M = M_, N = N_, DEPTH = DEPTH_, BAND = BAND_, STRIP = STRIP_;
  static constexpr int BANDS = M / BAND, STRIPS = N / STRIP;
  static constexpr bool VISITS = VISITS_, PACKED = PACKED_;
  static constexpr u32 ALL_STRIPS = (1 << STRIPS) - 1, ALL_BANDS = (1 << BANDS) - 1 << MOST_STRIPS;
  static_assert(BANDS <= 8 && STRIPS <= MOST_STRIPS);

  static constexpr u32 strip_at(u32 column) { return 1 << column / STRIP; }
  static constexpr u32 band_at(u32 row) { return 1 << MOST_STRIPS << row / BAND; }
  static constexpr int cell_at(u32 row, u32 column) { return row / CELL * (N / CELL) + column / CELL; }
  static int lines(u32 parts) { return __popc(parts & ALL_BANDS) * BAND + __popc(parts & ALL_STRIPS) * STRIP; }
};

struct alignas(8) Visit {
  int k;
  u32 parts;
};

struct alignas(16) Item {
  int plane, matrices[2];  // of the output, of A and of B
  Range rows;              // what lies beyond them is not stored
  Range depths;            // with visits, as if the dead ones were cut out
  int steps;
  u32 parts;  // those that any step may need
  u32 cells;  // a bit for each one that the output mask leaves on
  const Visit* visits;
  int columns[MOST_STRIPS];  // where each strip starts

  template <class Cut> int column(u32 in_tile) const { return columns[in_tile / Cut::STRIP] + in_tile % Cut::STRIP; }
};

struct alignas(16) Tally {
  u32 size;
  u32 live;   // the items beyond these have no steps
  u32 taken;  // counts the claims of persistent blocks
};

static_assert(sizeof(Visit) == 8 && sizeof(Item) == 80 && sizeof(Tally) == 16);

struct Items {
  Tally* tally;
  Item* items;
  u32* order;    // or null, if they are taken as they come
  float* costs;  // from which the order is made

  __forceinline__ const Item& operator[](u32 i) const { return items[order ? order[i] : i]; }

  template <class Cut> __forceinline__ void put(u32 i, const Item& item) const {
    items[i] = item;
    if (order) costs[i] = float(item.steps) * Cut::lines(item.parts);
  }
};

// Says that no mask covers the output.
struct NoMask {
  static constexpr bool EXISTS = false, SCALES = false;
  u64 unused;
  static constexpr bool is_on(int, u32, u32) { return true; }
};

// Ends the tiles of a list. Its places count from a tile's corner, and their plane picks the item.
// With SWAP the items and the mask are of the transposed product.
template <class Inner, class Cut, class Mask, bool SWAP> struct ItemEpilogue {
  using Value = typename Inner::Value;
  static constexpr int WIDTH = Inner::WIDTH, INPUT_WORDS = 4;
  static constexpr bool LIGHT = true, COMPUTES = false, ADDS_MATRIX = false;

  const Inner& inner;  // which only stores
  const Mask& mask;
  const Item* items;

  struct Target {
    Place place;
    bool is_on;
    Wide<Value> factor;
  };

  template <int N> __forceinline__ Target inputs(Place in_tile) const {
    const Item& item = items[in_tile.plane];
    const int down = SWAP ? in_tile.column : in_tile.row, across = SWAP ? in_tile.row : in_tile.column;
    const int row = down < item.rows.count ? item.rows.first + down : greatest<int>();
    const int column = item.column<Cut>(across);
    Target target = {{item.plane, SWAP ? column : row, SWAP ? row : column}, true};
    if constexpr (Mask::EXISTS) target.is_on = item.cells >> Cut::cell_at(down, across) & 1;
    if constexpr (Mask::SCALES) target.factor = mask.factor(item.matrices[0], row, column);
    return target;
  }

  template <int N> static Vector<Value, N> addend(Place) { return {}; }
  template <int N> static __forceinline__ auto round(Vector<Wide<Value>, N> sums, Vector<Value, N>) {
    return rounded<Value>(sums);
  }

  template <int N>
  __forceinline__ void store(Place, const Target& target, Vector<Value, N> product, bool wanted = true) const {
    if constexpr (Mask::SCALES)
      product = rounded<Value>(make_vector<N>([&](int i) { return widen(product[i]) * target.factor; }));
    if (!target.is_on) product = {};
    inner.store(target.place, inner.template inputs<N>(target.place), product, wanted);
  }

  template <int N> __forceinline__ void finish(Place place, Vector<Wide<Value>, N> sums) const {
    store(place, inputs<N>(place), rounded<Value>(sums));
  }
};
