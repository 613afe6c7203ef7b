// The tiled product of half types on Hopper: TMA into a ring of stages, then wgmma.
// Work:     persistent blocks. One producer warp fills the ring, and one or two consumer warpgroups multiply. Two keep
//           the tensor cores busy during the epilogue in one of two ways: they split each tile's rows and store its
//           results during the next tile's first steps (DEFERS), or they take whole tiles in turn (PINGPONG).
// Cost:     large products are bound by the card's power.
// Requires: what its loaders (wgmma_loaders.cuh) and its epilogue ask for; m, n and k at most 2^30.
// Edges:    any m, n and k.
// Numerics: float sums over rising k, alike for every output and every tile shape.
#pragma once
#include "wgmma_loaders.cuh"
#include "wgmma_results.cuh"

// `Multiply` is the wgmma instruction for 64 x N x 16 in the operands' type.
template <class Multiply_, int M_, int N_, int K_, int STAGES_, int CONSUMERS_, bool PINGPONG_,
          int CLUSTER_M_, int CLUSTER_N_, bool SWAP_>
struct Tiling {
  using Multiply = Multiply_;
  static constexpr int M = M_, N = N_, K = K_, STAGES = STAGES_, CONSUMERS = CONSUMERS_;
  static constexpr bool PINGPONG = PINGPONG_, SWAP = SWAP_;
  static constexpr int CLUSTER_M = CLUSTER_M_, CLUSTER_N = CLUSTER_N_, CLUSTER = CLUSTER_M * CLUSTER_N;

  static constexpr int WARPS = 4 * (CONSUMERS + 1);
  static constexpr int TEAM = PINGPONG ? 1 : CONSUMERS;  // warpgroups working on one tile
  static constexpr int SLABS = M / 64 / TEAM;            // 64-row slabs per warpgroup
  static constexpr bool MOVES_REGISTERS = CONSUMERS == 2 && SLABS * N >= 160;
  static constexpr bool ROOMY = SLABS * N <= 256;  // the registers hold a rounded tile beside the sums
  static constexpr int LEAD = lesser(5, STAGES - 1);  // the steps that one warpgroup may take while the other waits
  static constexpr int FOR_PRODUCER = PINGPONG && !ROOMY ? 24 : 40;  // of the 504 registers that three threads share

  // Blocks side by side along N need the same A tile, and along M the same B tile.
  using SliceA = Slice<M, K, CLUSTER_N>;
  using SliceB = Slice<N, K, CLUSTER_M>;
  static constexpr int STAGE_BYTES = SliceA::BYTES + SliceB::BYTES;

  static_assert(M % (64 * TEAM) == 0 && N % 16 == 0 && (K == 32 || K == 64) && STAGES >= 2);
  static_assert(!PINGPONG || CONSUMERS == 2);

  static int rank_m() { return blockIdx.x % CLUSTER_M; }
  static int rank_n() { return blockIdx.x / CLUSTER_M % CLUSTER_N; }
};

// A position in a ring of STAGES buffers, with the parity of the current lap.
template <int STAGES> struct Ring {
  u32 stage = 0, parity = 0;
  void next() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
  void skip(u32 count) {
    parity ^= (stage + count) / STAGES & 1;
    stage = (stage + count) % STAGES;
  }
};

// Dynamic shared memory: the stages, each consumer warp's staging buffer, then the barriers.
template <class C> struct Pipeline {
  static constexpr int BYTES = C::STAGES * (C::STAGE_BYTES + 16) + 4 * C::CONSUMERS * STAGING_BYTES + 16;
  u32 base = dynamic_shared();
  Barrier full = {staging(4 * C::CONSUMERS)};  // per stage: the tiles have landed
  Barrier empty = full[C::STAGES];             // per stage: every reader in the cluster is done
  Barrier turn = empty[C::STAGES];             // per consumer: the other has issued its last multiply

  u32 tile_a(int stage) const { return base + stage * C::STAGE_BYTES; }
  u32 tile_b(int stage) const { return tile_a(stage) + C::SliceA::BYTES; }
  u32 staging(int warp) const { return tile_a(C::STAGES) + warp * STAGING_BYTES; }

  void init() const {
    for (int s = 0; s < C::STAGES; ++s) full[s].init(1), empty[s].init(4 * C::TEAM * C::CLUSTER);
    if (C::CONSUMERS == 2) turn[0].init(4), turn[1].init(4);
    Barrier::publish_inits();
  }

  // Called by each consumer warp.
  void release(int stage) const {
    if (lane_id() >= C::CLUSTER) return;
    if constexpr (C::CLUSTER > 1) empty[stage].arrive_on_peer(lane_id());
    else empty[stage].arrive();
  }
};

// Issues sums (+)= a * b for one stage. `Multiply` may cover only COUNT of a slab's registers, from FIRST on.
template <class C, class A, class B, class Multiply = typename C::Multiply, int COUNT = C::N / 2, int FIRST = 0>
__forceinline__ void issue_stage(auto& sums, u64 a, u64 b, bool accumulate) {
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < C::K; k += 16)
#pragma unroll
    for (int slab = 0; slab < C::SLABS; ++slab)
      Multiply::template issue<A::TRANSPOSED, B::TRANSPOSED>(
          reinterpret_cast<float(&)[COUNT]>(sums[slab][FIRST]), advance(a, A::template offset<C::K>(64 * slab, k)),
          advance(b, B::template offset<C::K>(0, k)), accumulate || k > 0);
  wgmma_commit();
}

// The consumers' loop. Its schedule has
//   for_each_sum(visit)  calls visit(corner, steps, stepper) for each of the block's tiles
//   is_last(index)       whether the tile with that number among them is known to be the last
//   SKIPS   whether a step may leave sums alone, which must then start as zeros
//   CROWDS  whether a step may use the registers in which a finished tile could wait
// and a stepper has
//   multiply(sums, a, b, stage, warp, accumulate)  issues a step, as at least one wgmma group
//   DRAINS  whether that also waits for the step
template <class C, class A, class B, class Schedule, class Epilogue>
__forceinline__ void consume(const Pipeline<C>& pipe, const Schedule& schedule, const Epilogue& epilogue, int warp) {
  constexpr int WORDS = Epilogue::INPUT_WORDS;
  constexpr bool DEFERS =
      C::TEAM == 2 && C::ROOMY && !Schedule::CROWDS && Half<typename Epilogue::Value> && Epilogue::LIGHT && WORDS <= 8;
  // Beside the sums there is room for the inputs of fewer vectors.
  constexpr bool IS_TIGHT = DEFERS || !C::ROOMY;
  constexpr int AHEAD = WORDS <= (IS_TIGHT ? 0 : 8) ? 4 : WORDS <= (IS_TIGHT ? 4 : 16) ? 2 : 1;
  const int me = warp / 4, first_row = C::PINGPONG ? 0 : me * C::SLABS * 64;
  const u64 first_a = A::template descriptor<C::K>(pipe.tile_a(0) + A::template offset<C::K>(first_row, 0));
  const u64 first_b = B::template descriptor<C::K>(pipe.tile_b(0));
  Ring<C::STAGES> ring;
  u32 tiles_seen = 0;
  float sums[C::SLABS][C::N / 2];
  Results<C, Epilogue> results = {epilogue, pipe.staging(warp)};
  if constexpr (DEFERS) clear_registers(sums);  // or NVRTC 12.4 serialises the multiplies

  schedule.for_each_sum([&]<class Stepper>(Place of_tile, int steps, const Stepper& stepper) {
    const u32 index = tiles_seen++;
    if (C::PINGPONG && index % 2 != me) return ring.skip(steps);

    const Place corner = {of_tile.plane, of_tile.row + first_row + warp % 4 * 16, of_tile.column};
    if constexpr (!DEFERS) results.open(corner);
    // Even where the first multiply ignores the sums, only this frees their registers for the epilogue before it.
    if constexpr (!DEFERS || Schedule::SKIPS) clear_registers(sums);
    // Also what keeps this warpgroup within one lap of the ring, as a parity wait requires.
    if constexpr (C::PINGPONG) pipe.turn[me].wait((index / 2 + me + 1) % 2);

    // Nothing follows to hide the last tile's stores, so one warpgroup ends first and stores as the other multiplies.
    const bool staggers = C::TEAM == 2 && schedule.is_last(index);
    const int pause = staggers && me == 1 ? max(steps - C::LEAD, DEFERS ? results.CHUNKS : 0) : -1;

    u32 previous = 0;
    int step = 0;
    const auto take_step = [&] {
      pipe.full[ring.stage].wait(ring.parity);
      const u32 stage = ring.stage * C::STAGE_BYTES;
      stepper.multiply(sums, advance(first_a, stage), advance(first_b, stage), ring.stage, warp, step > 0);
      if constexpr (!Stepper::DRAINS) wgmma_wait<1>();
      if (Stepper::DRAINS || step > 0) pipe.release(Stepper::DRAINS ? ring.stage : previous);
      previous = ring.stage, ++step, ring.next();
    };
    if constexpr (DEFERS) {
#pragma unroll 1
      while (results.stored < results.CHUNKS) {
        if (step < steps) take_step();
        results.template store_chunk<AHEAD>();
      }
      results.open(corner);
    }
#pragma unroll 1
    while (step < steps) {
      if (step == pause) pipe.turn[me].wait(0);
      take_step();
    }
    if ((C::PINGPONG || staggers && me == 0) && lane_id() == 0) pipe.turn[1 - me].arrive();
    results.take(sums, [&] { if (!Stepper::DRAINS) pipe.release(previous); });
    if constexpr (!DEFERS) results.template store_rest<AHEAD>();
  });
  if constexpr (DEFERS) results.template store_rest<AHEAD>();
}

// Starts the consumers, and calls assist(0) to assist(3) in the warps of the last warpgroup.
template <class C, class A, class B>
__forceinline__ void run_roles(const Pipeline<C>& pipe, const A& a, const B& b, const auto& schedule,
                               const auto& epilogue, auto assist) {
  const int warp = warp_id();
  if (threadIdx.x == 0) pipe.init();
  if (threadIdx.x == 32) a.map.prefetch(), b.map.prefetch();
  if constexpr (C::CLUSTER > 1) cluster_sync();
  else __syncthreads();

  if (warp >= 4 * C::CONSUMERS) {
    if constexpr (C::MOVES_REGISTERS) shrink_registers<C::FOR_PRODUCER>();
    assist(warp - 4 * C::CONSUMERS);
  } else {
    if constexpr (C::MOVES_REGISTERS) grow_registers<(504 - C::FOR_PRODUCER) / 2>();
    consume<C, A, B>(pipe, schedule, epilogue, warp);
  }
}

// The schedule of a dense product: tiles in a fixed order, and all of each. wgmma_items.cuh has the sparse one.
template <class C, class A, class B, class Walk, class Epilogue, int SHARED_BYTES> struct Wgmma {
  static constexpr int THREADS = 32 * C::WARPS, RESIDENT = 1;
  static constexpr bool SKIPS = false, CROWDS = false, DRAINS = false;
  static_assert(SHARED_BYTES >= Pipeline<C>::BYTES);

  A a;
  B b;
  Walk walk;
  TileOrder order;  // of whole clusters
  Epilogue epilogue;
  // TMA is slow to fill rows with zeros, so the last tile along an axis may move back to start here. What it then
  // shares with its neighbour is stored twice, with the same bits.
  int last_row, last_column;

  // Calls visit(tile, row, column) for this block's tiles.
  __forceinline__ void for_each_tile(auto visit) const {
    for (u32 i = blockIdx.x / C::CLUSTER; i < order.size; i += gridDim.x / C::CLUSTER) {
      const Tile tile = order[i];
      visit(tile, min((tile.m * C::CLUSTER_M + C::rank_m()) * C::M, last_row),
            min((tile.n * C::CLUSTER_N + C::rank_n()) * C::N, last_column));
    }
  }

  bool is_last(u32 index) const { return (blockIdx.x + (index + 1) * gridDim.x) / C::CLUSTER >= order.size; }

  __forceinline__ void produce(const Pipeline<C>& pipe) const {
    u16 sharing_a = 0;
    for (int n = 0; n < C::CLUSTER_N; ++n) sharing_a |= 1 << (n * C::CLUSTER_M + C::rank_m());
    const u16 sharing_b = ((1 << C::CLUSTER_M) - 1) << C::rank_n() * C::CLUSTER_M;

    Ring<C::STAGES> ring;
    for_each_tile([&](Tile tile, int row, int column) {
      const auto fetch_a = a.open(typename C::SliceA{C::rank_n()}, row, tile.batch);
      const auto fetch_b = b.open(typename C::SliceB{C::rank_m()}, column, tile.batch);
      walk.template for_each<C::K>(tile, [&](auto k) {
        pipe.empty[ring.stage].wait(ring.parity ^ 1);
        if (elect_one()) {
          const Barrier full = pipe.full[ring.stage];
          full.arrive_expecting(C::STAGE_BYTES);  // the parts that peers multicast count too
          fetch_a(k, Destination<(C::CLUSTER_N > 1)>{pipe.tile_a(ring.stage), full, sharing_a});
          fetch_b(k, Destination<(C::CLUSTER_M > 1)>{pipe.tile_b(ring.stage), full, sharing_b});
        }
        ring.next();
      });
    });

    // Peers arrive on this block's barriers, so it must outlive their last release.
    if constexpr (C::CLUSTER > 1)
      for (int s = 0; s < C::STAGES; ++s, ring.next()) pipe.empty[ring.stage].wait(ring.parity ^ 1);
  }

  __forceinline__ void for_each_sum(auto visit) const {
    for_each_tile([&](Tile tile, int row, int column) {
      visit(Place{tile.plane, row, column}, walk.template count<C::K>(tile), *this);
    });
  }

  static __forceinline__ void multiply(float (&sums)[C::SLABS][C::N / 2], u64 a, u64 b, int, int, bool accumulate) {
    issue_stage<C, A, B>(sums, a, b, accumulate);
  }

  __forceinline__ void run() const {
    const Pipeline<C> pipe = {};
    run_roles(pipe, a, b, *this, epilogue, [&](int warp) { if (warp == 0) produce(pipe); });
  }
};
