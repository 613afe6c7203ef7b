// The kernels that list the tiles of gathered and segmented products, and the one that orders any list (items.cuh).
// Edges: a position with an index out of range is reported, and its product is zero.
#pragma once
#include "indices.cuh"
#include "items.cuh"

// What a position multiplies.
struct Pick {
  int matrices[2];
  Range depths;
};

// The places that the first and the last index array name at a position, or -1 if either is out of range.
template <class Indices> __forceinline__ int2 places_at(const Indices& indices, u32 position, bool reports) {
  const auto at = indices.axes.locate(position);
  const auto first = indices.template follow_one<0>(at), last = indices.template follow_one<Indices::COUNT - 1>(at);
  if (first.valid && last.valid) return {int(first.offset), int(last.offset)};
  if (reports) indices.report(position);
  return {-1, -1};
}

// The last index array picks the matrix of B, and any before it that of A.
template <class Indices> struct PicksMatrices {
  Indices indices;

  __forceinline__ Pick operator()(u32 position, Range depths, bool reports) const {
    const int2 places = places_at(indices, position, reports);
    if (places.y < 0) return {};
    return {{Indices::COUNT == 2 ? places.x : int(position), places.y}, depths};
  }
};

// The index arrays are starts and ends.
template <class Indices> struct PicksDepths {
  Indices indices;

  __forceinline__ Pick operator()(u32 position, Range, bool reports) const {
    const int2 places = places_at(indices, position, reports);
    return {{int(position), int(position)}, {max(places.x, 0), max(places.y - places.x, 0)}};
  }
};

// A tile whose strips are all live and side by side, and whose bands are live as far as its rows go.
template <class Cut> __forceinline__ Item whole_item(int plane, Pick pick, Range rows, int column) {
  const int steps = u32(pick.depths.count + Cut::DEPTH - 1) / Cut::DEPTH;
  Item item = {plane, {pick.matrices[0], pick.matrices[1]}, rows, pick.depths, steps, Cut::ALL_STRIPS};
#pragma unroll
  for (int row = 0; row < Cut::M; row += Cut::BAND) item.parts |= row < rows.count ? Cut::band_at(row) : 0;
#pragma unroll
  for (int strip = 0; strip < Cut::STRIPS; ++strip) item.columns[strip] = column + strip * Cut::STRIP;
  return item;
}

// Work: a thread lists one tile of one position.
template <class Cut, class Picks> struct ListPositions {
  static constexpr int THREADS = 128, RESIDENT = 1;

  Picks picks;
  TileOrder order;
  Items list;
  int rows, depth;
  u32 splits;

  __forceinline__ void run() const {
    const u32 index = blockIdx.x * THREADS + threadIdx.x;
    if (index >= order.size) return;
    const Tile tile = order[index];
    Pick pick = picks(tile.batch, {0, depth}, tile.m == 0 && tile.n == 0 && tile.split == 0);

    // A split takes its share of the position's own depths.
    const u32 count = pick.depths.count, share = (count / splits + Cut::DEPTH) / Cut::DEPTH * Cut::DEPTH;
    const u32 skipped = min(u64(tile.split) * share, u64(count));
    pick.depths = {int(pick.depths.first + skipped), int(min(share, count - skipped))};

    list.put<Cut>(index, whole_item<Cut>(tile.plane, pick, Range{0, rows}.after(tile.m * Cut::M), tile.n * Cut::N));
    if (index == 0) *list.tally = {order.size, order.size};
  }
};

// ---- Runs of positions that share a matrix of B, each of which is one taller product

// Work: a thread checks one position, and a warp writes a word with a bit for each that starts a run.
template <class Indices> struct MarkRuns {
  static constexpr int THREADS = 256, RESIDENT = 1;

  Indices indices;
  int* matrices;
  u32* heads;
  u32 positions;

  __forceinline__ void run() const {
    const u32 position = blockIdx.x * THREADS + threadIdx.x, inside = min(position, positions - 1);
    const int previous = places_at(indices, max(inside, 1u) - 1, false).y, matrix = places_at(indices, inside, true).y;
    const u32 word = __ballot_sync(ALL_LANES, position < positions && (position == 0 || matrix != previous));
    if (position >= positions) return;
    matrices[position] = matrix;
    if (lane_id() == 0) heads[position / 32] = word;
  }
};

// A block of 32 warps gives each of `count` entries room(i) places in a row, and calls fill(i, its first place).
// Returns the number of places, once all are filled.
__forceinline__ u32 deal_places(u32 count, auto room, auto fill) {
  __shared__ u32 of_warp[32];
  u32 dealt = 0;
  for (u32 first = 0; first < count; first += 1024) {
    const u32 i = first + threadIdx.x, mine = i < count ? room(i) : 0, in_warp = sum_of_earlier_lanes(mine);
    if (lane_id() == 31) of_warp[threadIdx.x / 32] = in_warp + mine;
    __syncthreads();
    const u32 total = of_warp[lane_id()], before = sum_of_earlier_lanes(total);
    const u32 place = dealt + shuffle_from(before, threadIdx.x / 32) + in_warp;
    dealt += shuffle_from(before + total, 31);
    if (i < count) fill(i, place);
    __syncthreads();
  }
  return dealt;
}

// Work: one block finds where the runs start, cuts them into rows of tiles, and lists those in bands, column by column.
template <class Cut> struct ListRuns {
  static constexpr int THREADS = 1024, RESIDENT = 1, BAND = 16;
  struct alignas(16) TileRow {
    Range rows;
    int matrix;
  };

  const int* matrices;
  const u32* heads;
  u32* starts;
  TileRow* tile_rows;
  Items list;
  u32 positions, rows_of_position, columns;
  int depth;

  __forceinline__ void run() const {
    const u32 runs = deal_places((positions + 31) / 32, [&](u32 word) { return __popc(heads[word]); },
                                 [&](u32 word, u32 run) {
      for (u32 bits = heads[word]; bits; bits &= bits - 1) starts[run++] = 32 * word + __ffs(bits) - 1;
    });
    const auto rows_of = [&](u32 run) {
      const u32 first = starts[run], end = run + 1 < runs ? starts[run + 1] : positions;
      return Range{int(first * rows_of_position), int((end - first) * rows_of_position)};
    };
    const u32 height = deal_places(runs, [&](u32 run) { return ceil_div(rows_of(run).count, Cut::M); },
                                   [&](u32 run, u32 row) {
      TileRow rest = {rows_of(run), matrices[starts[run]]};
      for (; rest.rows.count > 0; rest.rows = rest.rows.after(Cut::M)) tile_rows[row++] = rest;
    });
    for (u32 i = threadIdx.x; i < height * columns; i += THREADS) {
      const u32 top = i / columns / BAND * BAND, band_height = min(BAND, height - top), in_band = i - top * columns;
      const TileRow row = tile_rows[top + in_band % band_height];
      const Pick pick = row.matrix < 0 ? Pick{} : Pick{{0, row.matrix}, {0, depth}};
      list.put<Cut>(i, whole_item<Cut>(0, pick, row.rows, in_band / band_height * Cut::N));
    }
    if (threadIdx.x == 0) *list.tally = {height * columns, height * columns};
  }
};

// Puts the costly items first, so that the blocks finish together, and those without steps last.
// It tells costs apart only by factors of two, and is stable, because neighbours in a list share operands in L2.
// Work: one block. Each warp takes a stretch of the list, and its lane r counts the items of rank r.
struct OrderItems {
  static constexpr int THREADS = 1024, RESIDENT = 1, DEAD = 5;

  Items list;
  u32 size;

  __forceinline__ void run() const {
    __shared__ float greatest_of_warp[32];
    __shared__ u32 counts[DEAD + 1][33], totals[DEAD + 1];
    const u32 warp = warp_id(), stretch = (size + 1023) / 1024 * 32;
    const u32 first = warp * stretch, end = min(first + stretch, size);
    const auto greatest_of_lanes = [](float cost) {
      for (int distance = 1; distance < 32; distance *= 2) cost = fmaxf(cost, shuffle_xor(cost, distance));
      return cost;
    };
    float top = 0;
#pragma unroll 4
    for (u32 i = first + lane_id(); i < end; i += 32) top = fmaxf(top, list.costs[i]);
    top = greatest_of_lanes(top);
    if (lane_id() == 0) greatest_of_warp[warp] = top;
    __syncthreads();
    top = greatest_of_lanes(greatest_of_warp[lane_id()]);

    // Moves `place` past the warp's items, and calls found(item, place) for each.
    const auto sweep = [&](u32 place, auto found) {
      for (u32 chunk = first; chunk < end; chunk += 32) {
        const u32 i = chunk + lane_id();
        const float cost = i < end ? list.costs[i] : 0;
        int rank = i < end ? cost == 0 : 2;
#pragma unroll
        for (int halvings = 1; halvings < DEAD; ++halvings) rank += cost * (1 << halvings) < top || cost == 0;
        const u32 next = shuffle_from(place, rank) + count_before(matching_lanes<3>(rank));
        if (i < end) found(i, next);
        place += __popc(matching_lanes<3>(rank, lane_id()));
      }
      return place;
    };
    const u32 count = sweep(0, [](u32, u32) {});
    if (lane_id() <= DEAD) counts[lane_id()][warp] = count;
    __syncthreads();

    if (warp <= DEAD) {
      const u32 of_warp = counts[warp][lane_id()], earlier = sum_of_earlier_lanes(of_warp);
      counts[warp][lane_id()] = earlier;
      if (lane_id() == 31) totals[warp] = earlier + of_warp;
    }
    __syncthreads();
    const int rank = min(lane_id(), DEAD);
    const u32 place = sum_of_earlier_lanes(totals[rank]) + counts[rank][warp];
    if (threadIdx.x == DEAD) list.tally->live = place;
    sweep(place, [&](u32 i, u32 to) { list.order[to] = i; });
  }
};
