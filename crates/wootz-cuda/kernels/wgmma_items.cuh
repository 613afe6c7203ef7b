// A sparse product on wgmma.cuh: the schedule that follows a list of items (items.cuh).
// Work:     a block claims one item after another, so none idles while there is work. Its producers tell the consumers
//           of each item and step through shared memory. Items that are all zeros are written beside the pipeline.
// Cost:     a step with few live parts is bound by L2, as its operands are used less often.
// Requires: whole bands for each consumer; neither clusters nor pingpong.
#pragma once
#include "masks.cuh"
#include "wgmma_steppers.cuh"

// The depths from a step on. Most loaders need only the first.
struct Front : Range {
  operator int() const { return first; }
};

// An MnMajorMatrix that is read up to any depth, and has zeros beyond: what lies there may be NaN.
// Map (row, k within the step, first k), with one stride for both. A short step starts before the map does.
struct SegmentedMatrix : MnMajorMatrix<1> {
  template <class S> __forceinline__ auto open(S, int row, int) const {
    return [=, this](Front depths, auto to) {
#pragma unroll
      for (int r = 0; r < S::ROWS; r += 64)
        map.load(to + offset<S::DEPTH>(r, 0), row + r, min(depths.count - S::DEPTH, 0), depths.first);
    };
  }
};

// `OneStrip` is void if an output mask drops the products of dead parts, or if there are none.
template <class C, class A, class B, class Cut, class OneStrip, int PRODUCERS> struct ItemSchedule {
  using Steps = PartedSteps<C, A, B, Cut, OneStrip>;
  static constexpr bool SKIPS = true, CROWDS = !is_same<OneStrip, void>;
  static constexpr int MOST_CLAIMED = 4, PIECES = sizeof(Item) / 16;
  static_assert(Cut::DEPTH == C::K && C::CLUSTER == 1 && !C::PINGPONG);
  static_assert(PRODUCERS <= C::STAGES, "or a producer could be two laps ahead, which a parity cannot tell");
  // A tile takes a stage at least. Items are written ahead of the ring, and a consumer stores one behind it.
  static_assert(Board::SLOTS >= MOST_CLAIMED + PRODUCERS + C::STAGES + 2);

  const Pipeline<C>& pipe;
  Board& board;

  // Per slot: every piece of its item is on the board.
  Barrier posted(u32 slot) const { return Barrier{pipe.base + Pipeline<C>::BYTES}[slot % Board::SLOTS]; }

  // Copies `count` items from `first` on to the board, 16 bytes to a lane.
  __forceinline__ void pin_up(const Items& list, u32 live, u32 first, u32 count, u32 slot) const {
    const u32 i = lane_id() / PIECES, piece = lane_id() % PIECES;
    if (i >= count) return;
    Item& item = board.items[(slot + i) % Board::SLOTS];
    if (first + i < live)
      reinterpret_cast<uint4*>(&item)[piece] = reinterpret_cast<const uint4*>(&list[first + i])[piece];
    else if (piece == 0)
      item.steps = Board::END;
    posted(slot + i).arrive();
  }

  __forceinline__ void fetch(const A& a, const B& b, const Item& item, Front depths, u32 parts, int stage) const {
    const Destination<false> to = {pipe.tile_a(stage), pipe.full[stage]};
    const int row = item.rows.first, of_a = item.matrices[0], of_b = item.matrices[1];
    board.parts[stage] = parts;
    to.full.arrive_expecting(Cut::lines(parts) * C::K * 2);
#pragma unroll
    for (int down = 0; down < C::M; down += Cut::BAND)
      if (parts & Cut::band_at(down))
        a.open(Slice<Cut::BAND, C::K, 1>{}, row + down, of_a)(depths, to + A::template offset<C::K>(down, 0));
#pragma unroll
    for (int across = 0; across < C::N; across += Cut::STRIP)
      if (parts & Cut::strip_at(across))
        b.open(Slice<Cut::STRIP, C::K, 1>{}, item.column<Cut>(across), of_b)(
            depths, to + (C::SliceA::BYTES + B::template offset<C::K>(across, 0)));
  }

  // Issuing a step takes a warp longer than multiplying a sparse one, so the producers take the steps in turn.
  // The first of them claims items, `claimed` at a time, which is a power of two.
  __forceinline__ void produce(const A& a, const B& b, const Items& list, u32 claimed, int me) const {
    constexpr int CLAIMS_AHEAD = 4 + PRODUCERS;  // steps, which hide the claim's trip to memory
    const u32 live = list.tally->live;
    u32 claim = blockIdx.x - gridDim.x;
    bool has_claim = true;
    const auto make_claim = [&] {
      if (!has_claim && me == 0 && lane_id() == 0) claim = atomicInc(&list.tally->taken, ~0u);
      has_claim = true;
    };
    Ring<C::STAGES> ring = {u32(me)};
    int step = me;

    for (u32 slot = 0;; ++slot) {
      if ((slot & claimed - 1) == 0) {
        make_claim();
        if (me == 0) pin_up(list, live, (gridDim.x + shuffle_from(claim, 0)) * claimed, claimed, slot);
        has_claim = false;
        sync_warps<1, PRODUCERS>();
      }
      const Item& item = board.items[slot % Board::SLOTS];
      const int steps = item.steps;
      if (steps == Board::END) return;
      const u32 all_parts = steps > 0 ? item.parts : 0;
      const auto visit_at = [&](int turns) {
        const int at = step + turns * PRODUCERS;
        return Cut::VISITS && at < steps ? item.visits[at] : Visit{};
      };
      Visit mine, next = visit_at(lane_id());

      // An empty sum takes a step without parts.
#pragma unroll 1
      for (int turn = 0; step < max(steps, 1); step += PRODUCERS, turn = (turn + 1) % 32, ring.skip(PRODUCERS)) {
        if (steps - step <= CLAIMS_AHEAD) make_claim();
        Front depths = {item.depths.after(step * C::K)};
        u32 parts = all_parts;
        if constexpr (Cut::VISITS) {
          if (turn == 0) mine = next, next = visit_at(32 + lane_id());
          const Visit visit = shuffle_from(mine, turn);
          depths.first = visit.k, parts &= visit.parts;
        }
        pipe.empty[ring.stage].wait(ring.parity ^ 1);
        if (elect_one()) fetch(a, b, item, depths, parts, ring.stage);
      }
      step -= max(steps, 1);
    }
  }

  static bool is_last(u32) { return false; }

  __forceinline__ void for_each_sum(auto visit) const {
    for (u32 seen = 0;; ++seen) {
      const int slot = seen % Board::SLOTS;
      posted(slot).wait(seen / Board::SLOTS % 2);
      const int steps = shuffle_from(board.items[slot].steps, 0);
      if (steps == Board::END) return;
      const auto sum_with = [&](auto stepper) { visit(Place{slot, 0, 0}, max(steps, 1), stepper); };
      if constexpr (is_same<OneStrip, void>) sum_with(WholeRows<Steps>{board});
      else if constexpr (Steps::BANDS > 1) sum_with(WholeOrStrips<Steps>{board});
      else if (shuffle_from(board.items[slot].parts, 0) & THIN) sum_with(SingleStrips<Steps>{board});
      else sum_with(WholeOrStrips<Steps>{board});
    }
  }
};

template <class C, class A, class B, class Cut, class OneStrip, class Mask, class Epilogue, int SHARED_BYTES>
struct WgmmaItems {
  static constexpr int THREADS = 32 * C::WARPS, RESIDENT = 1;
  // An output mask makes many zeros, which then get warps of their own.
  static constexpr int PRODUCERS = Mask::EXISTS ? 2 : 4, ZEROERS = PRODUCERS;
  static_assert(SHARED_BYTES >= Pipeline<C>::BYTES + sizeof(Board));

  A a;
  B b;
  Items list;
  Mask mask;
  Epilogue epilogue;
  u32 claimed;

  // The warps share each item's lines, so that a few items keep many of them busy.
  __forceinline__ void write_zeros(int warp) const {
    constexpr int WIDTH = Epilogue::WIDTH, LINES = C::SWAP ? C::N : C::M, LENGTH = C::SWAP ? C::M : C::N;
    constexpr int LANES = lesser(32, LENGTH / WIDTH), DOWN = 32 / LANES;
    const Tally tally = {list.tally->size, list.tally->live};
    for (u32 index = tally.live + blockIdx.x; index < tally.size; index += gridDim.x) {
      const Item& item = list[index];
      const int plane = item.plane, first_line = C::SWAP ? item.columns[0] : item.rows.first;
#pragma unroll 1
      for (int along = lane_id() % LANES * WIDTH; along < LENGTH; along += LANES * WIDTH) {
        const int column = C::SWAP ? item.rows.first + along : item.column<Cut>(along);
#pragma unroll 2
        for (int line = warp * DOWN + lane_id() / LANES; line < LINES; line += ZEROERS * DOWN)
          epilogue.finish({plane, first_line + line, column}, Vector<float, WIDTH>{});
      }
    }
  }

  __forceinline__ void run() const {
    const Pipeline<C> pipe = {};
    Board& board = shared_at<Board>(pipe.base + Pipeline<C>::BYTES);
    const ItemSchedule<C, A, B, Cut, OneStrip, PRODUCERS> schedule = {pipe, board};
    const ItemEpilogue<Epilogue, Cut, Mask, C::SWAP> ending = {epilogue, mask, board.items};
    // The lanes of one warp would take turns at this.
    for (int slot = warp_id(); slot < Board::SLOTS; slot += C::WARPS)
      if (elect_one()) schedule.posted(slot).init(schedule.PIECES);
    run_roles(pipe, a, b, schedule, ending, [&](int warp) {
      if (warp < PRODUCERS) schedule.produce(a, b, list, claimed, warp);
      if (warp >= 4 - ZEROERS) write_zeros(warp - (4 - ZEROERS));
    });
  }
};
