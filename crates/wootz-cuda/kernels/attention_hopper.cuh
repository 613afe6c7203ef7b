// Attention of half types on Hopper, with a band but no mask: TMA into rings of keys and values, then wgmma.
// Work:     persistent blocks take tiles of 128 queries of one head. A producer warp fills the rings. Two consumer
//           warpgroups take turns at the tensor cores: each starts the scores of one block of keys together with the
//           values of the one before, and then does its softmax while the other's products run.
// Cost:     bound by the tensor cores and the card's power. Blocks of keys outside the band are never read.
// Requires: maps (feature, line, head, batch, 1) with boxes of 64 features; a plane for each head of queries.
// Edges:    any lengths, and any features up to DEPTH and WIDTH.
// Numerics: float sums over rising keys, of weights that are rounded to the type.
#pragma once
#include "attention_wgmma.cuh"
#include "wgmma.cuh"

// STAGES buffers for blocks of lines, and one warp's position among them.
template <int LINES, int FEATURES, int STAGES> struct Channel {
  static constexpr int STAGE_BYTES = LINES * FEATURES * 2, BYTES = STAGES * STAGE_BYTES, BARRIERS = 2 * STAGES;
  u32 first;
  Barrier full, empty = full[STAGES];
  Ring<STAGES> ring, held;  // the next buffer to send or receive, and the next to release

  void init() const {
    for (int s = 0; s < STAGES; ++s) full[s].init(1), empty[s].init(8);
  }

  __forceinline__ void send(const TensorMap& map, Plane plane, int line) {
    empty[ring.stage].wait(ring.parity ^ 1);
    if (elect_one()) {
      full[ring.stage].arrive_expecting(STAGE_BYTES);
      const Destination<false> to = {first + ring.stage * STAGE_BYTES, full[ring.stage]};
#pragma unroll
      for (int feature = 0; feature < FEATURES; feature += 64)
        map.load(to + feature * LINES * 2, feature, line, plane.head, plane.batch, 0);
    }
    ring.next();
  }

  // Every consumer warp receives and releases every buffer.
  __forceinline__ u32 receive() {
    const u32 stage = ring.stage;
    full[stage].wait(ring.parity);
    ring.next();
    return first + stage * STAGE_BYTES;
  }
  __forceinline__ void release() {
    if (lane_id() == 0) empty[held.stage].arrive();
    held.next();
  }
};

template <class Multiply, class A, int N, int DEPTH, int WIDTH, int STAGES, int SHARED_BYTES> struct Pipelined {
  using T = typename A::T;
  static constexpr int THREADS = 384, RESIDENT = 1, M = 128;

  struct Channels {
    using Queries = Channel<M, DEPTH, 1>;
    using Keys = Channel<N, DEPTH, STAGES>;
    using Values = Channel<N, WIDTH, STAGES>;
    static constexpr int BUFFERS = Queries::BYTES + Keys::BYTES + Values::BYTES;
    static_assert(SHARED_BYTES >= BUFFERS + 8 * (2 + Queries::BARRIERS + Keys::BARRIERS + Values::BARRIERS));

    u32 base = dynamic_shared();
    Barrier turn = {base + BUFFERS};  // per consumer: the other has started its products
    Queries q = {base, turn[2]};
    Keys k = {q.first + Queries::BYTES, q.full[Queries::BARRIERS]};
    Values v = {k.first + Keys::BYTES, k.full[Keys::BARRIERS]};
  };

  TensorMap q_map, k_map, v_map;
  A attended;
  Attention<T, false> outputs;
  Divisor group;

  // Tiles come in the order of their work. Dealing them out back and forth evens out the blocks' shares.
  __forceinline__ void for_each_tile(auto visit) const {
#pragma unroll 1
    for (u32 round = 0;; ++round) {
      const u32 index = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
      if (index >= attended.order.size) return;
      const auto task = attended.template task<M>(index);
      visit(task, attended.template band<false>(task.first, M));
    }
  }

  __forceinline__ void produce(Channels channels) const {
    for_each_tile([&](auto task, Span keys) {
      Plane shared = task.plane;
      group.peel(shared.head);
      channels.k.send(k_map, shared, keys.first);
      channels.q.send(q_map, task.plane, task.first);
#pragma unroll 1
      for (int key = keys.first; key < keys.end; key += N) {
        if (key + N < keys.end) channels.k.send(k_map, shared, key + N);
        channels.v.send(v_map, shared, key);
      }
    });
  }

  __forceinline__ void consume(Channels channels, int warp) const {
    const int me = warp / 4;
    u32 parity = me == 0;
    const auto take_turn = [&] { channels.turn[me].wait(parity), parity ^= 1; };
    const auto pass_turn = [&] { if (lane_id() == 0) channels.turn[1 - me].arrive(); };

    for_each_tile([&](auto task, Span keys) {
      const int line = task.first + 16 * warp + lane_id() / 4;
      const Scorer<A, false> score(attended, task.plane, line);
      Softmax<A> softmax = {attended};
      float sums[WIDTH / 2] = {}, scores[N / 2];
      const u32 q = channels.q.receive() + me * 64 * 128;
      const auto start_scores = [&] {
        const u32 k = channels.k.receive();
        take_turn();
        start_dot<Multiply, M, DEPTH>(scores, q, k);
      };
      const auto weigh = [&](int key) {
        channels.k.release();
        if (key + N >= keys.end) channels.q.release();
        score(scores, key);
        return softmax.absorb(scores);
      };

      start_scores();
      pass_turn();
      await_sums<0>(scores);
      weigh(keys.first);
      Packed<N / 2> weights = packed<T>(scores);
      u32 v = channels.v.receive();
#pragma unroll 1
      for (int key = keys.first + N; key < keys.end; key += N) {
        start_scores();
        start_accumulating<Multiply>(sums, weights, v);
        pass_turn();
        await_sums<1>(scores);
        const Vector<float, 2> factors = weigh(key);
        pin(scores);
        v = channels.v.receive();  // its loop also keeps ptxas from moving the next wait above the softmax
        await_sums<0>(sums);
        channels.v.release();
        rescale(sums, factors);
        weights = packed<T>(scores);
      }
      start_accumulating<Multiply>(sums, weights, v);
      await_sums<0>(sums);
      channels.v.release();
      softmax.finish(sums, outputs, task.plane, line);
    });
  }

  __forceinline__ void run() const {
    const Channels channels = {};
    const int warp = warp_id();
    if (threadIdx.x == 0) {
      channels.q.init(), channels.k.init(), channels.v.init();
      channels.turn[0].init(4), channels.turn[1].init(4);
      Barrier::publish_inits();
    }
    if (threadIdx.x == 32) q_map.prefetch(), k_map.prefetch(), v_map.prefetch();
    __syncthreads();

    if (warp >= 8) {
      shrink_registers<40>();
      if (warp == 8) produce(channels);
    } else {
      grow_registers<232>();
      consume(channels, warp);
    }
  }
};
