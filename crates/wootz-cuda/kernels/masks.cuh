// Block masks: the kernel that lists the live work of a tiled product, and the one that scales an operand.
#pragma once
#include "items.cuh"

// T is bool, or the type of a mask that multiplies. Along K, an operand's mask has its columns.
template <class T, int BLOCK_, int BATCH_RANK> struct Mask {
  static constexpr int BLOCK = BLOCK_;
  static constexpr bool EXISTS = true, SCALES = !is_same<T, bool>;
  const T* data;
  Batches<BATCH_RANK> batches;
  i64 row_stride, column_stride;
  u32 last_row, last_column;

  // Of the block that holds an element, or of the nearest block: with no branch, several loads overlap.
  __forceinline__ Wide<T> factor(int batch, u32 row, u32 column) const {
    const i64 offset = min(row / BLOCK, last_row) * row_stride + min(column / BLOCK, last_column) * column_stride;
    return widen(load_if<1>(data + batches.offset(batch) + offset, true)[0]);
  }
  __forceinline__ bool is_on(int batch, u32 row, u32 column) const { return factor(batch, row, column) != 0; }
};

// Work:     a warp lists one tile. Its lanes stand first for the tile's cells, then for the steps along K.
// Requires: an operand's mask has one entry for each part and step; a tile has at most 32 cells.
template <class Cut, class MaskA, class MaskB, class MaskOut> struct ListMasked {
  static constexpr int THREADS = 128, RESIDENT = 1, AHEAD = 4;
  static constexpr int CELLS_ACROSS = Cut::N / CELL, CELLS = Cut::M / CELL * CELLS_ACROSS;
  static_assert(CELLS <= 32 && Cut::VISITS == (MaskA::EXISTS || MaskB::EXISTS));

  MaskA a;
  MaskB b;
  MaskOut output;
  DenseWalk walk;
  TileOrder order;
  Items list;
  Visit* visits;
  // From one tile's visits to the next one's. Along an axis on which no mask depends, tiles share them.
  u64 plane_stride, row_stride, column_stride;
  int rows, columns;

  static constexpr u32 cells_of(u32 part) {
    u32 cells = 0;
    for (int i = 0; i < CELLS; ++i)
      if (part & (Cut::band_at(i / CELLS_ACROSS * CELL) | Cut::strip_at(i % CELLS_ACROSS * CELL))) cells |= 1u << i;
    return cells;
  }

  static __forceinline__ u32 parts_with(u32 cells) {
    u32 parts = 0;
    unrolled<MOST_STRIPS + Cut::BANDS>([&]<int bit>() {
      constexpr u32 CELLS_OF_PART = cells_of(1 << bit);
      if (cells & CELLS_OF_PART) parts |= 1 << bit;
    });
    return parts;
  }

  // Under an output mask, strips of which the same bands are live come together, wherever they lie. So a tile is
  // full, and its strips share what is fetched of A. Returns the strip that takes a place in that order.
  __forceinline__ u32 packed_strip(Tile tile, u32 place) const {
    constexpr int CHUNKS = 8, WINDOW = 32 * CHUNKS;  // strips stay within their window
    const u32 first = place / WINDOW * WINDOW;
    constexpr int DOWN = lesser(MaskOut::BLOCK, Cut::BAND), ALL = (1 << Cut::BANDS) - 1;
    u32 bands[CHUNKS] = {};
#pragma unroll
    for (int i = 0; i < CHUNKS * (Cut::M / DOWN); ++i) {
      const u32 down = i / CHUNKS * DOWN, column = (first + i % CHUNKS * 32 + lane_id()) * Cut::STRIP;
      const u32 row = tile.m * Cut::M + down;
      if (output.is_on(tile.batch, row, column) & (row < rows) & (column < columns))
        bands[i % CHUNKS] |= 1 << down / Cut::BAND;
    }
    // Lane i stands for one kind of strip in one chunk, the fullest kinds first.
    static_assert(CHUNKS << Cut::BANDS <= 32);
    const u32 kind = ALL - lane_id() / CHUNKS;
    u32 alike = 0;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      const u32 lanes = matching_lanes<Cut::BANDS>(bands[chunk], kind);
      if (lane_id() % CHUNKS == chunk && kind <= ALL) alike = lanes;
    }
    const u32 start = first + sum_of_earlier_lanes(__popc(alike));
    u32 holder = 0;  // the last lane that starts at or before the place
#pragma unroll
    for (int half = 16; half > 0; half /= 2) holder += shuffle_from(start, holder + half) <= place ? half : 0;
    const u32 chunk = holder % CHUNKS;
    u32 found = shuffle_from(alike, holder), skipped = place - shuffle_from(start, holder);
    for (; skipped > 0; --skipped) found &= found - 1;
    return first + 32 * chunk + __ffs(found) - 1;
  }

  // The parts of the step at depth k.
  __forceinline__ u32 parts_at(const Item& item, u32 k) const {
    u32 cells = item.cells;
    unrolled<Cut::BANDS>([&]<int band>() {
      constexpr u32 ITS_CELLS = cells_of(Cut::band_at(band * Cut::BAND));
      if (!a.is_on(item.matrices[0], item.rows.first + band * Cut::BAND, k)) cells &= ~ITS_CELLS;
    });
    unrolled<Cut::STRIPS>([&]<int strip>() {
      constexpr u32 ITS_CELLS = cells_of(1 << strip);
      if (!b.is_on(item.matrices[1], item.columns[strip], k)) cells &= ~ITS_CELLS;
    });
    return parts_with(cells);
  }

  __forceinline__ void list_visits(Tile tile, Item& item) const {
    Visit* const mine = visits + tile.plane * plane_stride + tile.m * row_stride + tile.n * column_stride;
    const bool writes = (row_stride || tile.m == 0) && (column_stride || tile.n == 0);
    int steps = 0, whole_steps = 0, missing = 0;
    for (Range rest = item.depths; rest.count > 0; rest = rest.after(AHEAD * 32 * Cut::DEPTH)) {
      const auto step = [&](int i) { return rest.after((32 * i + lane_id()) * Cut::DEPTH); };
      u32 parts[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) parts[i] = parts_at(item, step(i).first);
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) {
        const bool is_live = parts[i] && step(i).count > 0;
        const u32 live = __ballot_sync(ALL_LANES, is_live);
        if (is_live && writes) mine[steps + count_before(live)] = {step(i).first, parts[i]};
        if (__any_sync(ALL_LANES, is_live && step(i).count < Cut::DEPTH)) missing = -item.depths.count & Cut::DEPTH - 1;
        steps += __popc(live);
        whole_steps += __popc(__ballot_sync(ALL_LANES, is_live && !(~parts[i] & Cut::ALL_STRIPS)));
      }
    }
    if (2 * whole_steps < steps) item.parts |= THIN;
    item.steps = steps, item.depths = {0, int(u32(steps) * Cut::DEPTH - missing)}, item.visits = mine;
  }

  __forceinline__ void run() const {
    const u32 index = blockIdx.x * (THREADS / 32) + warp_id();
    if (index >= order.size) return;
    const Tile tile = order[index];
    u32 strip = tile.n * Cut::STRIPS + lane_id() % Cut::STRIPS;
    if constexpr (Cut::PACKED) strip = packed_strip(tile, strip);

    Item item = {tile.plane, {tile.batch, tile.batch}, Range{0, rows}.after(tile.m * Cut::M), walk.depths(tile)};
#pragma unroll
    for (int i = 0; i < Cut::STRIPS; ++i) item.columns[i] = shuffle_from(strip, i) * Cut::STRIP;
    const u32 row = item.rows.first + lane_id() / CELLS_ACROSS * CELL, across = lane_id() % CELLS_ACROSS * CELL;
    const u32 column = shuffle_from(strip, across / Cut::STRIP) * Cut::STRIP + across % Cut::STRIP;
    const bool exists = lane_id() < CELLS && row < rows && column < columns;
    item.cells = __ballot_sync(ALL_LANES, exists && output.is_on(tile.batch, row, column));
    item.parts = parts_with(item.cells);

    if (!item.cells) item.depths.count = 0;
    if constexpr (Cut::VISITS) list_visits(tile, item);
    else item.steps = u32(item.depths.count + Cut::DEPTH - 1) / Cut::DEPTH;
    if (lane_id() > 0) return;
    list.put<Cut>(index, item);
    if (index == 0) *list.tally = {order.size, order.size};
  }
};

// Copies the live blocks of an operand into aligned lines, times their entries. The others stay unwritten.
// Work: a block of threads takes a block of the mask, which is seen with its columns along the lines.
template <class T, class Mask, int BLOCK, int BATCH_RANK> struct CopyLiveBlocks {
  static constexpr int THREADS = 256, RESIDENT = 1, DOWN = THREADS / BLOCK;

  Mask mask;
  const T* from;
  Batches<BATCH_RANK> from_batches;
  i64 line_stride;
  T* to;
  Batches<BATCH_RANK> to_batches;
  i64 pitch, element_stride;
  Axes<int, BATCH_RANK> distinct;  // the batch, with length 1 where the copy would repeat
  Divisor blocks_across, blocks_down;
  u32 lines, length;

  __forceinline__ void run() const {
    u32 matrix = blockIdx.x;
    const u32 along = blocks_across.peel(matrix) * BLOCK + threadIdx.x % BLOCK;
    const u32 first = blocks_down.peel(matrix) * BLOCK + threadIdx.x / BLOCK;
    const auto at = distinct.locate(matrix);
    int batch = 0;
#pragma unroll
    for (int axis = 0; axis < BATCH_RANK; ++axis)
      batch = batch * int(to_batches.axes.lengths[axis].value) + at.along[axis];

    const auto factor = mask.factor(batch, first, along);
    if (factor == 0 || along >= length) return;
    const T* const source = from + from_batches.offset(batch) + first * line_stride + along * element_stride;
    T* const target = to + to_batches.offset(batch) + first * pitch + along;
    T values[BLOCK / DOWN];
#pragma unroll
    for (int i = 0; i < BLOCK; i += DOWN) values[i / DOWN] = load_if<1>(source + i * line_stride, first + i < lines)[0];
#pragma unroll
    for (int i = 0; i < BLOCK; i += DOWN)
      store_if(target + i * pitch, narrow<T>(widen(values[i / DOWN]) * factor), first + i < lines);
  }
};
